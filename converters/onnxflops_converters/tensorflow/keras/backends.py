"""Trace a Keras 3 model with TensorFlow's ops while Keras runs on another backend.

Keras looks up each op in its backend module when a layer is called. So one thread can be shown TensorFlow's module, and
a TensorFlow copy of each variable. The model itself is not copied, which would take a complete `get_config`.
Keras's own `set_backend` is of no use here: it reloads Keras for the whole process, and leaves existing models broken.
"""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

import tensorflow as tf

from onnxflops_converters.common.errors import first_line
from onnxflops_converters.tensorflow.graph.session import RefusedError
from onnxflops_converters.tensorflow.keras import frameworks
from onnxflops_converters.tensorflow.keras.calls import replaced
from onnxflops_converters.tensorflow.keras.isolation import left_unchanged
from onnxflops_ir.network import Input

_TITLES = {"jax": "JAX", "torch": "PyTorch"}
_OP_MODULES = ("core", "math", "nn", "numpy")


class OtherBackend:
    def __init__(self, keras: Any, model: Any) -> None:
        self.name: str = keras.backend.backend()
        self.title = _TITLES.get(self.name, self.name)
        self._keras = keras
        self._model = model
        self._own = frameworks.internal(keras, "backend")
        self._ops = _ops_of(self._own)
        self.is_tensor: Callable[[Any], bool] = self._ops.is_tensor
        self._tensorflow = frameworks.internal(keras, "backend.tensorflow")
        self._copies: dict[int, tuple[Any, Any]] = {}  # by id: a variable, which keeps that id in use, and its copy

    def as_arrays(self, examples: Any) -> Any:
        return tf.nest.map_structure(lambda x: self._ops.convert_to_numpy(x) if self._ops.is_tensor(x) else x, examples)

    def build(self, call: Callable[..., Any], inputs: Sequence[Input]) -> None:
        """Create the missing variables on the model's own backend, where validation needs them. Computes nothing."""
        if not all(layer.built for layer in self._model._flatten_layers()):
            self._own.compute_output_spec(call, *(self._keras.KerasTensor(item.shape, item.dtype) for item in inputs))

    def run(self, call: Callable[..., Any], arrays: Sequence[Any]) -> dict[str, Any]:
        """On the model's own backend, dropping what it writes to its variables."""
        try:
            with left_unchanged(self._model), self._keras.StatelessScope():
                return dict(self.as_arrays(call(*map(self._tensor, arrays))))
        except Exception as error:  # a layer may raise anything
            raise RefusedError(first_line(error)) from None

    def _tensor(self, array: Any) -> Any:
        return array if array.dtype.kind in "OSU" else self._ops.convert_to_tensor(array)

    @contextmanager
    def as_tensorflow(self) -> Iterator[None]:
        """The patches are global, but other threads see through them to their own backend."""
        keras, thread, variable_class = self._keras, threading.get_ident(), self._own.Variable
        named = {"backend": lambda: "tensorflow"}
        public = {name: value for name, value in vars(self._tensorflow).items() if not name.startswith("_")}
        shown = {
            self._own: public | named,
            self._own.config: named,
            keras.backend: named,
            keras.config: named,
            keras: {name: public[name] for name in ("Variable", "name_scope")},
        }
        look_up, counterparts = variable_class.__getattribute__, self._counterparts()

        def from_copy(variable: Any, name: str) -> Any:
            copy = self._copy(variable) if threading.get_ident() == thread else None
            return look_up(variable, name) if copy is None else getattr(copy, name)

        def with_counterpart(operation: Any, name: str) -> Any:
            found = super(keras.Operation, operation).__getattribute__(name)
            return counterparts.get(found, found) if name == "call_fn" and threading.get_ident() == thread else found

        with left_unchanged(self._model), ExitStack() as patches:
            for module, names in shown.items():
                patches.enter_context(replaced(module, "__class__", _showing(names, thread)))
            patches.enter_context(replaced(variable_class, "__getattribute__", from_copy))
            patches.enter_context(replaced(keras.Operation, "__getattribute__", with_counterpart))
            yield

    def _counterparts(self) -> dict[Any, Any]:
        """The classes of elementwise ops, such as a functional model's `+`, hold their backend's function."""
        modules = ((getattr(self._ops, name), getattr(_ops_of(self._tensorflow), name)) for name in _OP_MODULES)
        return {
            function: getattr(other, name)
            for own, other in modules
            for name, function in vars(own).items()
            if inspect.isroutine(function) and hasattr(other, name)
        }

    def _copy(self, variable: Any) -> Any:
        if id(variable) not in self._copies:
            self._copies[id(variable)] = variable, None  # it answers for itself while it is read
            value = variable._value
            options = {name: getattr(variable, f"_{name}") for name in ("dtype", "trainable", "autocast", "name")}
            with tf.init_scope(), tf.device("CPU:0"):
                copy = self._tensorflow.Variable(self._ops.convert_to_numpy(value), **options)
            self._copies[id(variable)] = variable, copy
        return self._copies[id(variable)][1]


def _ops_of(backend: ModuleType) -> Any:
    """Older releases of Keras keep the ops in the backend's own module."""
    return getattr(backend, "ops", backend)


def _showing(names: Mapping[str, Any], thread: int) -> type:
    class Module(ModuleType):
        def __getattribute__(self, name: str) -> Any:
            return names[name] if name in names and threading.get_ident() == thread else super().__getattribute__(name)

    return Module
