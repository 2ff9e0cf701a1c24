"""From a jaxpr to a `Body`: calls are inlined, loops and branches keep their bodies, and dead work is dropped."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from onnxflops_converters.jax.internals import interpret_pallas_call, manual_axes, scan_sizes
from onnxflops_converters.jax.program import (
    Body,
    Equation,
    Place,
    Scope,
    Stored,
    Value,
    is_complex,
    is_key,
    may_be_weights,
)
from onnxflops_converters.jax.resizing import as_resampling, as_resize
from onnxflops_ir.errors import ModelError
from onnxflops_ir.limits import MOST_NODES

# Primitives that only call a jaxpr, with the parameter that holds it.
_CALLS = {
    **dict.fromkeys(["jit", "remat2", "checkpoint", "eval_jaxpr", "composite", "xla_metadata_call"], "jaxpr"),
    **dict.fromkeys(["call", "closed_call", "custom_jvp_call", "custom_vjp_call"], "call_jaxpr"),
    **dict.fromkeys(["custom_vmap_call", "custom_partitioning"], "call"),
}
# JAX's own functions that are one op in other frameworks.
_ACTIVATIONS = ("celu", "elu", "hard_tanh", "leaky_relu", "log_softmax", "mish", "selu", "soft_sign", "softplus")
# For each pointwise function, a primitive that it has and its derivative lacks.
_POINTWISE = {
    "floor_divide": "rem", "hypot": "sqrt", "isinf": "abs", "logaddexp": "log1p", "remainder": "rem", "trunc": "ceil",
    "xlogy": "log",
}  # fmt: skip
_DRAWS = ("_normal", "_truncated_normal", "_uniform")
_MOVES_DATA = ("_one_hot", "_take", "take_along_axis")
# These only say how a value lies on a mesh.
_TYPE_CHANGES = ("pvary", "vary_unreduced_cast", "reduced_vary_cast", "preduced")
JAX_FOLDER = str(Path(jax.__file__).parent / "_src")


def inlined(closed: Any, inputs: Sequence[Value], place: Place | None = None) -> Body:
    return _Inliner().body(closed, [], list(inputs), place or Place())


def value_like(aval: Any, **facts: Any) -> Value:
    """A value of this abstract type. Tokens and gradients of integers hold nothing, and become booleans."""
    dtype = getattr(aval, "dtype", jax.dtypes.float0)
    return Value(tuple(getattr(aval, "shape", ())), np.dtype(bool) if dtype == jax.dtypes.float0 else dtype, **facts)


class _Inliner:
    def __init__(self) -> None:
        self._constants: dict[int, Value] = {}
        self._count = 0

    def body(self, closed: Any, captured: Sequence[Value], inputs: list[Value], place: Place) -> Body:
        equations: list[Equation] = []
        outputs = self._call(closed, [*captured, *inputs], place, equations)
        needed, live = set(outputs), []
        for value in outputs:
            value.readers.append(None)
        for equation in reversed(equations):
            if not needed.isdisjoint(equation.outputs):
                live.append(equation)
                needed.update(equation.inputs)
                for value in equation.inputs:
                    value.readers.append(equation)
        return Body(inputs, live[::-1], outputs)

    def _call(self, closed: Any, inputs: Sequence[Value], place: Place, equations: list[Equation]) -> list[Value]:
        jaxpr = getattr(closed, "jaxpr", closed)
        values = dict(zip(jaxpr.invars, inputs, strict=True))
        for variable, array in zip(jaxpr.constvars, getattr(closed, "consts", ()), strict=True):
            values[variable] = self._constant(variable.aval, array)
        entered: dict[int, Scope] = {}

        def read(atom: Any) -> Value:
            return self._constant(atom.aval, atom.val) if isinstance(atom, Literal) else values[atom]

        for source in jaxpr.eqns:
            inner = _within(place, source.source_info.name_stack.stack, entered)
            results = self._equation(source, list(map(read, source.invars)), inner, equations)
            values.update(zip(source.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _constant(self, aval: Any, array: Any) -> Value:
        """An array that is closed over twice is one weight."""
        if not aval.shape:
            return value_like(aval, array=array)
        if id(array) not in self._constants:
            value = self._constants[id(array)] = value_like(aval, array=array)
            if value.size > 1 and may_be_weights(value.dtype):
                value.stored = Stored("weight", value.shape, value.dtype, lambda: array, is_parameter=False)
        return self._constants[id(array)]

    def _equation(self, source: Any, inputs: list[Value], place: Place, equations: list[Equation]) -> list[Value]:
        name, params, source_inputs = source.primitive.name, source.params, inputs
        if name == "custom_linear_solve":
            lengths = params["const_lengths"]
            start = lengths.matvec + lengths.vecmat
            operands = inputs[start : start + lengths.solve] + inputs[sum(lengths) :]
            return self._call(params["jaxprs"].solve, operands, place, equations)
        if name in _TYPE_CHANGES:
            return inputs
        if name == "pallas_call" and (interpreted := _interpreted(source)):
            start = len(equations)
            results = self._call(interpreted, inputs, replace(place, function=place.function or Scope(name)), equations)
            _mark_grid_arithmetic_free(equations[start:])
            return results
        if name == "scan":
            params = {**params, **scan_sizes(params)}
        if name == "shard_map":
            params = {**params, "devices": prod(params["mesh"].shape[axis] for axis in manual_axes(params))}
            if params["devices"] == 1:
                return self._call(params["jaxpr"], inputs, place, equations)
        if name in _CALLS:
            function = _library_function(source)
            if function:
                place = replace(place, function=place.function or Scope(function.strip("_")))
            place = replace(place, free=True) if function in _MOVES_DATA and not place.transposed else place
            start = len(equations)
            results = self._call(params[_CALLS[name]], inputs, place, equations)
            steps = equations[start:]
            if not (
                whole := _as_one_op(function, inputs, steps, results) or _as_pointwise(source, inputs, steps, results)
            ):
                return results
            del equations[start:]
            name, params = whole
        elif name == "dot_general" and (found := as_resampling(Equation(name, inputs, [], params, source, place))):
            name, inputs, params = "image.resample", [found[0]], found[1]
        self._count += 1
        if self._count > MOST_NODES:
            raise ModelError(
                f"The model has more than {MOST_NODES:,} primitives, the limit. Write its Python loops with lax.scan."
            )
        equation = Equation(name, inputs, [], params, source, place, self._bodies(name, params, inputs, place))
        varies = bool(source.effects) or any(value.varies for value in inputs) or name.startswith(("random", "rng"))
        stored = None if varies else next((value.stored for value in inputs if value.stored), None)
        equation.outputs = [value_like(v.aval, varies=varies, equation=equation, stored=stored) for v in source.outvars]
        equation.free, equation.source_inputs = place.free, source_inputs
        equations.append(equation)
        return equation.outputs

    def _bodies(self, name: str, params: Any, inputs: list[Value], place: Place) -> list[Body]:
        if name == "shard_map":
            shards = zip(params["jaxpr"].invars, inputs, strict=True)
            own = [value_like(variable.aval, varies=whole.varies, stored=whole.stored) for variable, whole in shards]
            return [self.body(params["jaxpr"], [], own, place)]
        if name == "cond":
            return [self.body(branch, inputs[1:], [], place) for branch in params["branches"]]
        if name == "scan":
            first, last = params["num_consts"], params["num_consts"] + params["num_carry"]
            slices = [Value(x.shape[1:], x.dtype, x.varies, stored=x.stored) for x in inputs[last:]]
            return [self.body(params["jaxpr"], inputs[:first], [*_states(inputs[first:last]), *slices], place)]
        if name == "while":
            first, last = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
            return [
                self.body(params["cond_jaxpr"], inputs[:first], _states(inputs[last:]), place),
                self.body(params["body_jaxpr"], inputs[first:last], _states(inputs[last:]), place),
            ]
        return []


def _interpreted(source: Any) -> Any:
    """A Pallas kernel as a loop over its grid, by Pallas's own interpreter. None for one that it cannot run."""
    params = {name: value for name, value in source.params.items() if name != "interpret"}
    specs = [jax.ShapeDtypeStruct(atom.aval.shape, atom.aval.dtype) for atom in source.invars]
    try:
        return jax.make_jaxpr(partial(interpret_pallas_call, **params))(*specs)
    except Exception:  # it has a primitive of one accelerator, and stays uncounted
        return None


def _mark_grid_arithmetic_free(equations: Sequence[Equation]) -> None:
    """The interpreter's counters and offsets are no work of the kernel."""
    for equation in Body([], list(equations), []).walk():
        equation.free |= all(not x.shape and x.dtype.kind in "biu" for x in (*equation.inputs, *equation.outputs))


def _states(starts: Sequence[Value]) -> list[Value]:
    return [Value(start.shape, start.dtype, varies=True) for start in starts]


def _within(place: Place, stack: Sequence[Any], entered: dict[int, Scope]) -> Place:
    if not stack:
        return place
    scopes, backward, transposed = list(place.scopes), place.backward, place.transposed
    for entry in stack:
        if type(entry).__name__ == "Transform":
            if entry.name == "transpose":
                backward = transposed = True
        elif entry.name == "rematted_computation":
            transposed = False
        elif entry.name != "checkpoint" and "->" not in entry.name:  # einsum names a scope after its equation
            scopes.append(entered.setdefault(id(entry), Scope(entry.name)))
    return Place(tuple(scopes), place.function, backward, transposed, place.free)


def _library_function(source: Any) -> str:
    """The name of the function that a `jit` calls, if it is JAX's own."""
    if source.primitive.name != "jit":
        return ""
    return str(source.params["name"]) if JAX_FOLDER in source.params["jaxpr"].jaxpr.debug_info.func_src_info else ""


def _as_one_op(
    function: str, inputs: Sequence[Value], steps: Sequence[Equation], results: Sequence[Value]
) -> tuple[str, dict[str, Any]] | None:
    """The op and options for a call of an activation, a draw, an inverse or a resize, but not of its derivative."""
    if function == "_resize":
        return ("image.resize", options) if (options := as_resize(inputs, steps, results)) else None
    if function == "inv" and len(inputs) == len(results) == 1 and inputs[0].shape == results[0].shape:
        return None if is_complex(inputs[0].dtype) else ("jnp.inv", {})
    if function not in (*_ACTIVATIONS, *_DRAWS) or len(results) != 1 or not inputs:
        return None
    first, numbers = inputs[0], [value.number for value in inputs[1:]]
    if None in numbers:
        return None
    if function in _DRAWS:
        return (f"random.{function[1:]}", {"numbers": numbers}) if is_key(first.dtype) else None
    order = _order(results[0], first)
    if order is None or first.dtype != results[0].dtype:
        return None
    if function != "log_softmax":
        return f"nn.{function}", {"order": order, "alpha": float(numbers[0]) if numbers else None}
    search = next((step for step in steps if step.name == "reduce_max"), None)
    if numbers or not search or len(search.params["axes"]) != 1 or not (searched := _order(search.inputs[0], first)):
        return None
    return "nn.log_softmax", {"order": order, "axis": searched[search.params["axes"][0]]}


def _as_pointwise(
    source: Any, inputs: Sequence[Value], steps: Sequence[Equation], results: Sequence[Value]
) -> tuple[str, dict[str, Any]] | None:
    """The op for a call such as `jnp.hypot`, unless vmap has moved axes so that ONNX would broadcast differently."""
    called = source.params[_CALLS[source.primitive.name]]
    info = getattr(called, "jaxpr", called).debug_info
    if info.func_name not in _POINTWISE or JAX_FOLDER not in info.func_src_info or len(results) != 1:
        return None
    names, rank = {step.name for step in steps}, results[0].ndim
    spread = (step for step in steps if step.name == "broadcast_in_dim")
    is_aligned = all(
        list(x.params["broadcast_dimensions"]) == list(range(rank - x.inputs[0].ndim, rank)) for x in spread
    )
    is_plain = len(inputs) == 2 - (info.func_name in ("isinf", "trunc")) and not any(
        is_complex(x.dtype) for x in inputs
    )
    fits = is_plain and is_aligned and _POINTWISE[info.func_name] in names and "transpose" not in names
    return (f"jnp.{info.func_name}", {}) if fits else None


def _order(value: Value, start: Value) -> list[int] | None:
    """For each axis of a value, the axis of `start` that it comes from. Under vmap, a function may transpose."""
    order = list(range(value.ndim))
    while value is not start:
        if (step := value.equation) is None:
            return None
        if step.name == "transpose":
            order = [int(step.params["permutation"][axis]) for axis in order]
        alike = [x for x in step.inputs if step.name == "transpose" or x.shape == value.shape]
        if not (sources := [x for x in alike if x is start or x.number is None]):
            return None
        value = sources[0]
    return order
