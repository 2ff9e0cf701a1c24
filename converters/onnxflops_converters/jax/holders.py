"""Take the arrays out of a module or a tree of parameters, and put others in their places."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np

from onnxflops_converters.jax.modules import EQUINOX, NNX, is_instance, submodules
from onnxflops_converters.jax.program import Stored, is_key, may_be_weights
from onnxflops_ir.origin import LayerPath

_WRAPPED = jax.tree_util.GetAttrKey("_fun")  # the module inside a transformation of Equinox


@dataclass(frozen=True)
class Holder:
    stored: list[Stored]
    rebuild: Callable[[Sequence[Any]], Any]  # a copy, with these arrays


def is_array(item: Any) -> bool:
    if isinstance(item, np.ndarray | np.generic):
        return item.dtype.kind not in "OSUMm"
    return isinstance(item, jax.Array | jax.ShapeDtypeStruct)


def dtype_of(array: Any) -> Any:
    """The array's type in JAX: without 64-bit mode, float64 becomes float32."""
    return jax.dtypes.canonicalize_dtype(array.dtype, allow_extended_dtype=True)


def path_of(keys: Sequence[Any]) -> LayerPath:
    return tuple(jax.tree_util.keystr([key], simple=True) for key in keys if key != _WRAPPED)


def is_variables(tree: Any) -> bool:
    """Whether the tree is a Linen module's dict of variable collections."""
    return isinstance(tree, Mapping) and isinstance(tree.get("params"), Mapping)


def is_holder(item: Any) -> bool:
    kinds = ((NNX, "Module"), (NNX, "State"), (EQUINOX, "Module"), (f"{EQUINOX}.nn", "State"))
    return any(is_instance(item, *kind) for kind in kinds)


def is_optimizer_state(item: Any) -> bool:
    """Optax keeps its moments in copies of the model, which are no parameters."""
    return type(item).__module__.startswith("optax.") and type(item).__name__.endswith("State")


def take_apart(holder: Any, prefix: LayerPath = (), values: Callable[[], Any] | None = None) -> Holder:
    """`values` makes the same tree with real arrays, for one that has only shapes."""
    finish: Callable[[Any], Any]
    tree, finish = holder, lambda tree: tree
    if is_instance(holder, NNX):
        structure, tree = sys.modules[NNX].split(holder)
        finish = partial(sys.modules[NNX].merge, structure)
    modules = {path: type(module) for path, module in submodules(holder)}
    leaves, treedef = jax.tree.flatten(tree)
    stored: dict[int, Stored] = {}  # by leaf: an array in two places gets two gradients, and is two parameters
    for index, (path, is_parameter) in enumerate(_roles(tree)):
        if not is_array(leaf := leaves[index]):
            continue
        has_values = values or not isinstance(leaf, jax.ShapeDtypeStruct)
        read = partial(_leaf, values or (lambda: leaves), index) if has_values else None
        layer = (*prefix, *path[is_variables(tree) : -1])
        owners = [(modules[path[:end]], (*prefix, *path[:end])) for end in range(len(path)) if path[:end] in modules]
        # The root has no row, and the keys of an argument say nothing of the function's scopes.
        known = layer if layer and (modules or not prefix) else None
        name = "/".join((*prefix, *path))
        stored[index] = Stored(name, leaf.shape, dtype_of(leaf), read, is_parameter, known, owners)

    def rebuild(arrays: Sequence[Any]) -> Any:
        given = dict(zip(stored, arrays, strict=True))
        return finish(treedef.unflatten([given.get(index, leaf) for index, leaf in enumerate(leaves)]))

    return Holder(list(stored.values()), rebuild)


def _leaf(tree: Callable[[], Any], index: int) -> Any:
    return jax.tree.leaves(tree())[index]


def _roles(tree: Any) -> Iterator[tuple[LayerPath, bool]]:
    """For each leaf, its path and whether it is a parameter."""

    def is_box(item: Any) -> bool:
        boxes = ((NNX, "Variable"), ("flax.core.meta", "AxisMetadata"), (f"{EQUINOX}.nn", "StateIndex"))
        return is_optimizer_state(item) or any(is_instance(item, *box) for box in boxes)

    for keys, box in jax.tree.leaves_with_path(tree, is_leaf=is_box):
        path = path_of(keys)
        for inner, leaf in jax.tree.leaves_with_path(box):
            if is_optimizer_state(box):
                yield (*path, *path_of(inner)), False
            elif not is_array(leaf) or is_key(leaf.dtype):
                yield path, False
            elif is_instance(tree, NNX, "State"):
                yield path, is_instance(box, NNX, "Param")
            elif is_variables(tree):
                yield path, path[0] == "params"
            else:
                is_state = is_instance(tree, f"{EQUINOX}.nn", "State") or is_instance(
                    box, f"{EQUINOX}.nn", "StateIndex"
                )
                yield path, not is_state and may_be_weights(dtype_of(leaf))


def arrays_in(tree: Any) -> list[Any]:
    """The tree's current arrays, including those of NNX modules, which a call may change in place."""
    parts = jax.tree.leaves(tree, is_leaf=lambda item: is_instance(item, NNX))
    return list(jax.tree.leaves([sys.modules[NNX].state(x) if is_instance(x, NNX) else x for x in parts]))
