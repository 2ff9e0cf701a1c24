"""Use the caller's Keras model, and hand it back as it was: unbuilt, and without the tensors of a trace.

A copy would not do: Keras copies a model from its config, which lacks a subclass's positional arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from onnxflops_converters.common.snapshot import Snapshot
from onnxflops_converters.tensorflow.keras import frameworks

Built = Callable[[], AbstractContextManager[None]]  # a block in which the model has its variables
_FRAMEWORKS = ("jax", "jaxlib", "keras", "tensorflow", "tf_keras", "torch")
# Keras 3's record of a layer's variables, a preprocessing layer's choice of backend, and Keras 2's form of a list.
_LAYER_STATE = ("Tracker", "DynamicBackend", "ListWrapper")


class TemporaryBuild:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._given = self._built = _snapshot(model)
        self._is_inside = False

    @contextmanager
    def built(self) -> Iterator[None]:
        """Inside, the model has the variables that an earlier such block created."""
        if self._is_inside:
            yield
            return
        self._built.restore()
        self._is_inside = True
        try:
            yield
        finally:
            self._is_inside = False
            if _variables_in(now := _snapshot(self._model)) > _variables_in(self._built):
                self._built = now
            self._given.restore()


@contextmanager
def left_unchanged(model: Any) -> Iterator[None]:
    """Undo what a call leaves in the layers' attributes, such as losses."""
    before = _snapshot(model)
    try:
        yield
    finally:
        before.restore()


def _snapshot(model: Any) -> Snapshot:
    return Snapshot(model._flatten_layers(), frameworks.of_model(model).layers.Layer, _is_foreign)


def _is_foreign(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in _FRAMEWORKS and kind.__name__ not in _LAYER_STATE


def _variables_in(snapshot: Snapshot) -> int:
    return sum(hasattr(type(value), "assign") for value in snapshot.values())
