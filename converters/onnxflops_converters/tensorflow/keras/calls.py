"""Watch the layers of a model being called, without changing them.

Name scopes would not do for layer names: TensorFlow numbers and sanitises them.
"""

from __future__ import annotations

import copy
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import tensorflow as tf

from onnxflops_converters.tensorflow.graph.ops import LAYER_ATTRIBUTE, LAYER_CLASS_ATTRIBUTE
from onnxflops_converters.tensorflow.keras import frameworks


class Calls:
    def __init__(self, keras: Any, model: Any) -> None:
        self.paths: dict[int, str] = {}  # by id of the layer, at its first call
        self.failed_in = ""
        self._keras = keras
        self._model = model
        self._stack: list[Any] = []

    @contextmanager
    def watched(self) -> Iterator[None]:
        """Mark each op with its layer, and let layers take other sizes than they were built for.

        The patches are global: in a caller's process, `as_guest` holds the lock for them.
        """
        keras = self._keras
        classes = [keras.layers.Layer, *([keras.Operation] if frameworks.is_keras_3(keras) else [])]
        thread = threading.get_ident()
        with any_size(keras), ExitStack() as patches:
            for cls in classes:
                patches.enter_context(replaced(cls, "__call__", self._marking(cls.__call__, thread)))
            for layer in self._model._flatten_layers():
                if getattr(layer, "use_cudnn", False):  # Keras 3 takes any GPU as a reason for cuDNN's fused op
                    patches.enter_context(replaced(layer, "use_cudnn", False))
            yield

    def _marking(self, call: Any, thread: int) -> Any:
        def marked(layer: Any, *args: Any, **kwargs: Any) -> Any:
            if threading.get_ident() != thread or tf.executing_eagerly() or self._is_part_of_caller(layer):
                return call(layer, *args, **kwargs)
            self._stack.append(layer)
            path = "/".join(item.name for item in self._stack[1:]) or self._model.name
            self.paths.setdefault(id(layer), path)
            texts = {LAYER_ATTRIBUTE: path, LAYER_CLASS_ATTRIBUTE: getattr(layer, "stands_for", type(layer).__name__)}
            mark = {key: tf.compat.v1.AttrValue(s=text.encode()) for key, text in texts.items()}
            try:
                with tf.compat.v1.get_default_graph()._attr_scope(mark):
                    return call(layer, *args, **kwargs)
            except Exception:
                self.failed_in = self.failed_in or path
                raise
            finally:
                self._stack.pop()

        marked.autograph_info__ = None  # type: ignore[attr-defined]  # AutoGraph passes over it, yet stays on within
        return marked

    def _is_part_of_caller(self, layer: Any) -> bool:
        """Whether the author would not see `layer` as one: an RNN's cell, or an op inside a layer's own code."""
        if not self._stack:
            return False
        caller = self._stack[-1]
        if layer is caller or hasattr(caller, "cell"):
            return True
        return not isinstance(layer, self._keras.layers.Layer) and layer not in getattr(caller, "operations", ())


def any_size(keras: Any) -> AbstractContextManager[None]:
    """Let this thread's layers take other sizes than they were built for."""
    checks = frameworks.internal(keras, "layers.input_spec", "engine.input_spec")
    check, thread = checks.assert_input_compatibility, threading.get_ident()

    def check_without_shape(specs: Any, *args: Any, **kwargs: Any) -> None:
        check(
            tf.nest.map_structure(_without_shape, specs) if threading.get_ident() == thread else specs, *args, **kwargs
        )

    return replaced(checks, "assert_input_compatibility", check_without_shape)


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    is_inherited = isinstance(owner, type) and name not in vars(owner)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if is_inherited:
            delattr(owner, name)
        else:
            setattr(owner, name, before)


def _without_shape(spec: Any) -> Any:
    """What a layer's weights fix is in a spec's `axes`; its `shape` only records the size at which it was built."""
    if getattr(spec, "shape", None) is None:
        return spec
    relaxed = copy.copy(spec)
    relaxed.shape = (None,) * len(spec.shape)
    return relaxed
