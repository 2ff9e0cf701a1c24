"""Recognise ops that JAX or Flax write with extra steps, so that they cost what they do in other frameworks."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax import lax

from onnxflops_converters.jax.program import Body, Equation, Value, is_float


def mark_idioms(body: Body) -> None:
    for equation in body.walk():
        for idiom in (_wrapped_index, _patches, _pool_division, _batch_norm):
            for part in idiom(equation):
                part.free = True
        if equation.name == "eigh" and not equation.outputs[0].readers:  # eigvalsh drops the vectors
            equation.params = {**equation.params, "compute_v": False}
        equation.decomposition = _group_norm(equation) or _mapped_softmax(equation)


def _single_use(value: Value, *names: str) -> Equation | None:
    """The equation that makes a value which only one other reads."""
    return value.made_by(*names) if len(value.readers) == 1 else None


def _before(value: Value, *names: str) -> Value:
    while equation := value.made_by(*names):
        value = equation.inputs[0]
    return value


def _wrapped_index(equation: Equation) -> Iterator[Equation]:
    """`where(i < 0, i + length, i)` precedes every look-up."""
    if equation.name == "select_n" and len(equation.inputs) == 3 and not is_float(equation.outputs[0].dtype):
        condition, index, shifted = equation.inputs
        test, shift = _single_use(condition, "lt"), _single_use(shifted, "add")
        if test and shift and test.inputs[0] is shift.inputs[0] is index and test.inputs[1].number == 0:
            yield from (test, shift)


def _patches(equation: Equation) -> Iterator[Equation]:
    """ConvLocal gathers each window with a convolution whose kernel is all zeros and ones."""
    if equation.name == "conv_general_dilated" and "conv_general_dilated_patches" in equation.callers:
        yield equation


def _pool_division(equation: Equation) -> Iterator[Equation]:
    """The sum of a window is priced as its average already."""
    if equation.name == "div" and not equation.inputs[1].varies:
        total = equation.inputs[0]
        while step := _single_use(total, "reshape", "squeeze", "transpose"):
            total = step.inputs[0]
        if _single_use(total, "reduce_window_sum"):
            yield equation


def _batch_norm(equation: Equation) -> Iterator[Equation]:
    """`(x - mean) / deviation * scale + bias` with constants is one scale and one shift."""
    steps: list[Equation] = []  # from the last back
    step = equation if equation.name == "add" else None
    while step and (data := _scaled_or_shifted(step)):
        steps.append(step)
        if step.name == "sub":
            yield from steps[2:]
            return
        step = _single_use(data, "mul", "div", "sub")


def _scaled_or_shifted(equation: Equation) -> Value | None:
    """The data, if the other operand is a stored number for each channel."""
    data, other = equation.inputs
    data, other = (other, data) if equation.name in ("add", "mul") and other.varies else (data, other)
    is_vector = sum(size > 1 for size in _before(other, "broadcast_in_dim").shape) <= 1
    return data if data.varies and other.stored and not other.varies and is_vector else None


def _group_norm(equation: Equation) -> tuple[Any, list[Value]] | None:
    """Flax repeats each group's statistics for its channels, and takes `(x - mean) * (rsqrt(variance + e) * scale)`."""
    if equation.name != "mul" or not (centring := _single_use(equation.inputs[0], "sub")):
        return None
    scaling = _single_use(equation.inputs[1], "mul")
    root = _single_use((scaling.inputs[0] if scaling else equation.inputs[1]), "rsqrt")
    if not root or not (total := _single_use(root.inputs[0], "add")) or total.inputs[1].number is None:
        return None
    mean, variance = _repeated(centring.inputs[1]), _repeated(total.inputs[0])
    division = mean.made_by("div") if mean else None
    if not mean or not variance or not division or not (summing := division.inputs[0].made_by("reduce_sum")):
        return None
    (groups,), axes, data = summing.inputs, summing.params["axes"], centring.inputs[0]
    sources = {_before(value, "convert_element_type", "reshape") for value in (groups, data)}
    kept = [1 if axis in axes else size for axis, size in enumerate(groups.shape[:-2])]
    shapes = {value.shape for value in (centring.inputs[1], total.inputs[0])}
    if len(sources) > 1 or groups.shape[:-2] != data.shape[:-1] or shapes != {(*kept, data.shape[-1])}:
        return None
    if groups.ndim - 1 not in axes or groups.ndim - 2 in axes or mean.shape != variance.shape:
        return None

    def in_groups(x: Any, mean: Any, variance: Any, epsilon: Any, *scale: Any) -> Any:
        mean, variance = jnp.expand_dims(mean, axes), jnp.expand_dims(variance, axes)
        result = ((x - mean) * lax.rsqrt(variance + epsilon)).reshape(data.shape)
        return result * scale[0] if scale else result

    return in_groups, [groups, mean, variance, total.inputs[1], *(scaling.inputs[1:] if scaling else ())]


def _repeated(value: Value) -> Value | None:
    """What `jnp.repeat` lengthened along its last axis."""
    joining = _before(value, "broadcast_in_dim").made_by("reshape")
    copying = _before(joining.inputs[0], "reshape").made_by("broadcast_in_dim") if joining else None
    if not copying or list(copying.params["broadcast_dimensions"]) != list(range(copying.outputs[0].ndim - 1)):
        return None
    return copying.inputs[0]


def _mapped_softmax(equation: Equation) -> tuple[Any, list[Value]] | None:
    """Under vmap, as in grouped attention, the scores and their maximum are each transposed before they meet."""
    if equation.name != "sub" or not (moving := equation.inputs[0].made_by("transpose")):
        return None
    scores, highest = equation.inputs
    flipping = _before(highest, "stop_gradient", "broadcast_in_dim").made_by("transpose")
    start = flipping.inputs[0].made_by("max") if flipping else None
    search = start.inputs[1].made_by("reduce_max") if start and start.inputs[0].number == -jnp.inf else None
    if not flipping or not search or search.inputs != moving.inputs or not highest.made_by("stop_gradient"):
        return None
    order, searched = list(moving.params["permutation"]), search.params["axes"]
    others = [axis for axis in range(scores.ndim) if axis not in searched]
    if [others[axis] for axis in flipping.params["permutation"]] != [axis for axis in order if axis in others]:
        return None
    return partial(_subtract_max, tuple(map(order.index, searched))), [scores]


def _subtract_max(axes: tuple[int, ...], x: Any) -> Any:
    return x - lax.stop_gradient(x.max(axes, keepdims=True))
