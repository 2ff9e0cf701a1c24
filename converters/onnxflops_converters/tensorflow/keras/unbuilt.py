"""Build the user's unbuilt model for a while, and hand it back unbuilt.

A copy would not do: Keras copies a model from its config, which lacks a subclass's positional arguments.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

# Each mutable container of the layers with its base type and a shallow copy of its contents.
Snapshot = list[tuple[Any, Any, Any]]
Built = Callable[[], AbstractContextManager[None]]  # a block in which the model has its variables


class TemporaryBuild:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._unbuilt = _snapshot(model)
        self._built: Snapshot = []
        self._is_inside = False

    @contextmanager
    def built(self) -> Iterator[None]:
        """Inside, the model is as the previous such block left it."""
        if self._is_inside:
            yield
            return
        _restore(self._built)
        self._is_inside = True
        try:
            yield
        finally:
            self._is_inside = False
            self._built = _snapshot(self._model)
            _restore(self._unbuilt)


@contextmanager
def left_unchanged(model: Any) -> Iterator[None]:
    """Undo what a call leaves in the layers' attributes, such as losses."""
    before = _snapshot(model)
    try:
        yield
    finally:
        _restore(before)


def _snapshot(model: Any) -> Snapshot:
    saved: dict[int, tuple[Any, Any, Any]] = {}
    pending = [vars(layer) for layer in model._flatten_layers()]
    while pending:
        item = pending.pop()
        # Keras 3's record of a layer's variables and sublayers, and a preprocessing layer's choice of backend.
        if type(item).__name__ in ("Tracker", "DynamicBackend"):
            item = vars(item)
        base: Any = next((kind for kind in (OrderedDict, dict, list, set) if issubclass(type(item), kind)), None)
        if base is not None and id(item) not in saved:
            saved[id(item)] = item, base, base(item)
            pending.extend(item.values() if issubclass(base, dict) else item)
    return list(saved.values())


def _restore(snapshot: Snapshot) -> None:
    # In place, since layers hold closures over these containers; by the base type, whose methods track nothing.
    for container, base, contents in snapshot:
        base.clear(container)
        (base.extend if base is list else base.update)(container, contents)
