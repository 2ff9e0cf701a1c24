"""Equations that JAX adds in spelling what is one op elsewhere. They are part of that op's cost."""

from __future__ import annotations

from collections.abc import Iterator

from onnxflops_converters.jax.program import Body, Equation, Value, is_float


def free_idioms(body: Body) -> None:
    for equation in body.walk():
        for idiom in (_wrapped_index, _pool_division, _centring):
            for part in idiom(equation):
                part.free = True


def _private(value: Value, name: str) -> Equation | None:
    """The equation that makes a value which only one other reads."""
    return value.made_by(name) if len(value.readers) == 1 else None


def _wrapped_index(equation: Equation) -> Iterator[Equation]:
    """`where(i < 0, i + length, i)` precedes every look-up."""
    if equation.name == "select_n" and len(equation.inputs) == 3 and not is_float(equation.outputs[0].dtype):
        condition, index, shifted = equation.inputs
        test, shift = _private(condition, "lt"), _private(shifted, "add")
        if test and shift and test.inputs[0] is shift.inputs[0] is index and test.inputs[1].number == 0:
            yield from (test, shift)


def _pool_division(equation: Equation) -> Iterator[Equation]:
    """The sum of a window is priced as its average already."""
    if equation.name == "div" and not equation.inputs[1].varies:
        total = equation.inputs[0]
        while reshape := _private(total, "squeeze") or _private(total, "reshape"):
            total = reshape.inputs[0]
        if _private(total, "reduce_window_sum"):
            yield equation


def _centring(equation: Equation) -> Iterator[Equation]:
    """A batch norm, `(x - mean) * scale + bias` with constants, is one scale and one shift."""
    step: Equation | None = equation if equation.name == "add" else None
    for name in ("mul", "sub"):
        step = _private(step.inputs[0], name) if step and _by_stored(step) else None
    if step and _by_stored(step):
        yield step


def _by_stored(equation: Equation) -> bool:
    data, other = equation.inputs
    is_stored = other.stored is not None or (not other.varies and other.number is None)
    return data.varies and is_stored and sum(size > 1 for size in other.shape) <= 1
