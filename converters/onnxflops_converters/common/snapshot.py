"""The Python state of a model's layers: their attributes, and the containers and helper objects among those."""

from __future__ import annotations

import inspect
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from operator import is_not
from types import SimpleNamespace
from typing import Any

import numpy as np

_MAPPINGS = (OrderedDict, dict)
_CONTAINERS = (*_MAPPINGS, list, set, deque)
_WITHOUT_STATE = frozenset({bool, int, float, str, type(None)})
_HELPER_DEPTH = 2  # a cache and its layers; what those refer to is no longer the model's own
_MOST_ITEMS = 4096  # a larger container holds data, such as a vocabulary
_MOST_ARRAY_ELEMENTS = 256  # a larger array is data too, such as a frame in a replay buffer


class Snapshot:
    """The state is put back in place, since a hook or a closure may refer to the very container."""

    def __init__(self, layers: Iterable[Any], layer_class: type, is_foreign: Callable[[type], bool]) -> None:
        """`is_foreign` tells the classes whose objects have a state that is the framework's, and not the model's."""
        self._layers = list(layers)  # it gains those that the framework does not register, as in a plain list
        self._layer_class, self._is_foreign = layer_class, is_foreign
        self._containers: dict[int, tuple[Any, Any, list[Any]]] = {}  # each with its base class and its items
        self._empty: list[Any] = []
        self._arrays: list[tuple[Any, Any]] = []
        self._slots: list[tuple[Any, dict[str, Any]]] = []
        for state in map(vars, self._layers):
            if id(state) not in self._containers:
                self._containers[id(state)] = state, dict, _items(state, dict)
                self._add(list(state.values()), _HELPER_DEPTH, are_attributes=True)

    def _add(self, values: Iterable[Any], depth: int, *, are_attributes: bool = False) -> None:
        """`depth` is how many helper objects to enter."""
        for value in values:
            kind: type = type(value)
            if kind in _WITHOUT_STATE:
                continue
            if kind in _CONTAINERS and not value:  # a PyTorch module has a dozen, for its hooks
                self._empty.append(value)
                continue
            base, is_helper = _kind_of(kind, self._layer_class, self._is_foreign)
            if base in _CONTAINERS:
                size = base.__len__(value)
                if id(value) not in self._containers and (size <= _MOST_ITEMS or are_attributes):
                    self._containers[id(value)] = value, base, (items := _items(value, base))
                    self._add(items if size <= _MOST_ITEMS else (), depth)
            elif base is self._layer_class:
                self._layers.append(value)
            elif base is tuple:
                self._add(value, depth)
            elif base is np.ndarray and value.size <= _MOST_ARRAY_ELEMENTS:
                self._arrays.append((value, value.copy()))
            if is_helper and depth:
                self._slots.append((value, slots := slots_of(value)))
                self._add([attributes_of(value), *slots.values()], depth - 1)

    def values(self) -> Iterator[Any]:
        """All that the containers held."""
        return (item for _, _, items in self._containers.values() for item in items)

    def restore(self) -> None:
        for container in filter(None, self._empty):
            container.clear()
        for container, base, items in self._containers.values():
            if _differ(_items(container, base), items):
                _refill(container, base, items)
        for array, copy in self._arrays:
            if array.tobytes() != copy.tobytes():
                array[...] = copy
        for helper, slots in self._slots:
            if _differ(_items(now := slots_of(helper), dict), _items(slots, dict)):
                for name in now:
                    object.__delattr__(helper, name)
                for name, value in slots.items():
                    object.__setattr__(helper, name, value)


def _items(container: Any, base: Any) -> list[Any]:
    """A mapping's keys and values alternate. A subclass may have changed any method, so those of `base` are called."""
    return [*(chain.from_iterable(base.items(container)) if base in _MAPPINGS else base.__iter__(container))]


def _differ(items: list[Any], others: list[Any]) -> bool:
    return len(items) != len(others) or any(map(is_not, items, others))


def _refill(container: Any, base: Any, items: list[Any]) -> None:
    base.clear(container)
    if base in _MAPPINGS:
        for key, value in zip(items[::2], items[1::2], strict=True):
            base.__setitem__(container, key, value)
    else:
        (base.update if base is set else base.extend)(container, items)


@lru_cache(1024)
def _kind_of(kind: type, layer_class: type, is_foreign: Callable[[type], bool]) -> tuple[Any, bool]:
    """The base class as which its objects are kept, if any, and whether their attributes are the model's state.

    Python's own objects, such as a logger or a queue, are shared with other threads. A `Meter` follows the runs.
    """
    base = next((base for base in (layer_class, np.ndarray, tuple, *_CONTAINERS) if issubclass(kind, base)), None)
    is_shared = (_is_pythons(kind) and kind is not SimpleNamespace) or kind.__module__.startswith("onnxflops")
    return base, base in (None, *_CONTAINERS) and not is_shared and not is_foreign(kind)


def _is_pythons(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in sys.stdlib_module_names


def attributes_of(value: Any) -> Mapping[str, Any]:
    """Its `__dict__`, for which an object without one would ask its own `__getattr__`."""
    return getattr(value, "__dict__", {}) if type(value).__dictoffset__ else {}


def slots_of(value: Any) -> dict[str, Any]:
    """Those that are set. Python's own classes, such as Path, keep their insides in slots, which are left out."""
    classes = (kind for kind in type(value).__mro__ if "__slots__" in vars(kind) and not _is_pythons(kind))
    found = {}
    for name, member in (item for kind in classes for item in vars(kind).items()):
        if inspect.ismemberdescriptor(member):
            with suppress(AttributeError):  # `getattr` would go on to the object's own `__getattr__`
                found[name] = member.__get__(value)
    return found
