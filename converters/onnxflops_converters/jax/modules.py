"""Flax and Equinox modules: their tree, and a named scope around each of their calls. Neither library is imported."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import jax

from onnxflops_ir.origin import LayerPath

NNX, LINEN, EQUINOX = "flax.nnx", "flax.linen", "equinox"


def is_instance(item: Any, library: str, name: str = "Module") -> bool:
    return isinstance(item, getattr(sys.modules.get(library), name, ()))


def submodules(item: Any, path: LayerPath = (), seen: set[int] | None = None) -> Iterator[tuple[LayerPath, Any]]:
    """The NNX or Equinox modules in a tree, itself included, each once."""
    seen = set() if seen is None else seen
    if id(item) in seen:
        return
    children: Any = ()
    if is_wrapper(type(item)):
        for child in vars(item).values():
            yield from submodules(child, path, seen)
    elif is_instance(item, NNX) or is_instance(item, EQUINOX):
        seen.add(id(item))
        yield path, item
        children = vars(item).items()
    elif isinstance(item, Mapping):
        children = item.items()
    elif isinstance(item, list | tuple):
        children = enumerate(item)
    for key, child in children:
        yield from submodules(child, (*path, str(key)), seen)


class ModuleScope(str):
    """The name of the scope of one call of a module, which reaches the jaxpr as this very object.

    `path` starts at `root`. That is the call of a module whose own place is unknown, because it is the outermost, or
    a copy that a transformation made. A Linen module knows its whole path, and has no `root`.
    """

    kind: type
    path: LayerPath
    root: ModuleScope | None

    @classmethod
    def of(cls, module: Any, path: LayerPath, root: ModuleScope | None) -> ModuleScope:
        scope = cls(type(module).__name__)
        scope.kind, scope.path, scope.root = type(module), path, root
        return scope


@contextmanager
def module_scopes() -> Iterator[Callable[[Any], Any]]:
    """Open a named scope in each module's `__call__`. Yields a function that opens one for any other method."""
    places: dict[int, tuple[Any, LayerPath, ModuleScope]] = {}  # the module is held so that its id stays its own
    thread = threading.current_thread()

    @contextmanager
    def enter(module: Any) -> Iterator[None]:
        added = {}
        if id(module) in places:
            scope = ModuleScope.of(module, *places[id(module)][1:])
        else:
            scope = ModuleScope.of(module, (), None)
            scope.root = scope
            added = {id(item): (item, path, scope) for path, item in submodules(module) if id(item) not in places}
        places.update(added)
        try:
            with jax.named_scope(scope):
                yield
        finally:
            for key in added:
                del places[key]

    def scoped(call: Any) -> Any:
        @functools.wraps(call)
        def in_scope(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            if threading.current_thread() is not thread:
                return call(module, *args, **kwargs)
            with enter(module):
                return call(module, *args, **kwargs)

        return in_scope

    with ExitStack() as undo:
        if linen := sys.modules.get(LINEN):
            undo.enter_context(linen.intercept_methods(_in_linen_scope))
        for kind in {
            kind for name in (NNX, EQUINOX) if name in sys.modules for kind in _kinds(sys.modules[name].Module)
        }:
            if callable(call := vars(kind).get("__call__")) and not is_wrapper(kind):
                type.__setattr__(kind, "__call__", scoped(call))
                undo.callback(type.__setattr__, kind, "__call__", call)
        yield enter


def _kinds(base: type) -> Iterator[type]:
    kind: type
    for kind in type.__subclasses__(base):
        yield kind
        yield from _kinds(kind)


def is_wrapper(kind: type) -> bool:
    """Equinox makes modules of its transformations and of bound methods too."""
    is_own = kind.__module__.startswith(("equinox._", "equinox.internal"))
    return is_own and issubclass(kind, sys.modules[EQUINOX].Module)


def _in_linen_scope(method: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    if context.module.scope is None:
        return method(*args, **kwargs)
    with jax.named_scope(ModuleScope.of(context.module, tuple(context.module.path), None)):
        return method(*args, **kwargs)
