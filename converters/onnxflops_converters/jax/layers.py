"""The row of each equation: its module, or else its named scopes, or else a row of its own."""

from __future__ import annotations

from collections.abc import Sequence

from onnxflops_converters.jax.modules import ModuleScope
from onnxflops_converters.jax.program import Body, Equation, Scope, Stored
from onnxflops_ir.builder import Namespace
from onnxflops_ir.origin import LayerPath, Origin, Phase

_UNNAMED_FUNCTIONS = ("avg_pool", "dot_product_attention", "gelu", "max_pool", "softmax")


def origins_of(body: Body, is_module: bool) -> dict[Equation, Origin]:
    """With `is_module`, the outermost module is the model, and adds no level."""
    held: dict[Scope, dict[Stored, None]] = {}
    for equation in body.walk():
        if not equation.bodies and (stored := [value.stored for value in equation.inputs if value.stored]):
            for scope in equation.place.scopes:
                held.setdefault(scope, {}).update(dict.fromkeys(stored))
    names, origins = Namespace(), {}
    layers: dict[tuple[Scope, ...], tuple[LayerPath, str]] = {}
    function: Scope | None = None
    rows: dict[Scope, str] = {}
    for equation in body.walk():
        place = equation.place
        if place.scopes not in layers:
            layers[place.scopes] = _layer(place.scopes, held, is_module)
        path, layer_class = layers[place.scopes]
        node = names.unique(equation.name)
        if not path:
            caller = _caller(equation)
            function = (
                (function if function and function.name == caller else Scope(caller)) if caller else place.function
            )
            if function and function not in rows:
                rows[function] = names.unique(function.name)
            path = (rows[function] if function else node,)
        phase: Phase = "backward" if place.backward else "forward"
        recomputed = place.backward and not place.transposed
        origins[equation] = Origin("jax", equation.name, node, path, layer_class, phase, recomputed=recomputed)
    return origins


def _caller(equation: Equation) -> str:
    """The function that wrote the equation, if that is one whose name the jaxpr lacks."""
    return next((name for name in reversed(equation.callers) if name in _UNNAMED_FUNCTIONS), "")


def _layer(scopes: Sequence[Scope], held: dict[Scope, dict[Stored, None]], is_module: bool) -> tuple[LayerPath, str]:
    path: LayerPath = ()
    layer_class = ""
    roots: dict[int, LayerPath] = {}
    for scope in scopes:
        module = scope.name
        if not isinstance(module, ModuleScope):
            path = path if layer_class else (*path, *filter(None, module.split("/")))
            continue
        if is_module and not layer_class:
            path = roots[id(module.root)] = ()
        if id(module.root) not in roots:
            roots[id(module.root)] = _root_path(module, path, held.get(scope, {}))
        path, layer_class = (*roots[id(module.root)], *module.path), module.kind.__name__
    return path, layer_class


def _root_path(module: ModuleScope, outer: LayerPath, read: dict[Stored, None]) -> LayerPath:
    """A copy of a module is known by the weights that it reads."""
    if module.root is None:
        return outer
    owners = (path for stored in read for kind, path in stored.owners if kind is module.kind and path != outer)
    if module.root is module and (path := next(owners, None)) is not None:
        return path
    is_outer = any((module.kind, outer) in stored.owners for stored in read)
    return outer if is_outer else (*outer, module.root.kind.__name__)
