"""Which of the given shapes is for which input, and in which layout."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxflops_converters.common.inputs.dimensions import Dim
from onnxflops_converters.common.inputs.model import DeclaredInput, GivenShape, InputRequest, find_input
from onnxflops_converters.common.inputs.wording import describe_inputs, format_shape
from onnxflops_ir.errors import ModelError

_MOST_CHANNELS = 4  # of an image; tells the two layouts apart where the model fixes no dimension that would


def by_input(declared: Sequence[DeclaredInput], named: Mapping[str, Any], shared: bool) -> dict[str, Any]:
    found = {}
    for name, value in named.items():
        item = find_input(declared, name)
        if item is None and name == "arr_0" and len(declared) == 1:  # numpy.savez's name for an unnamed array
            item = declared[0]
        if item is not None:
            found[item.name] = value
        elif not shared:
            raise ModelError(f"The model has no input '{name}'. Its inputs are: {describe_inputs(declared)}.")
    return found


def assign_shapes(
    declared: Sequence[DeclaredInput], request: InputRequest, settled: set[str], ordered: bool
) -> dict[str, GivenShape]:
    named = [shape for shape in request.shapes if shape.name is not None]
    given: dict[str, GivenShape] = by_input(declared, {str(shape.name): shape for shape in named}, request.shared)
    if not request.shared and len(given) < len(named):
        raise ModelError("--input-shape names one input twice. Give each input one shape.")
    unnamed = [shape for shape in request.shapes if shape.name is None]
    free = [item for item in declared if item.name not in given]
    if len(unnamed) < len(free):
        free = [item for item in free if item.name not in settled]
    if len(unnamed) == len(free) and (ordered or len(free) == 1):
        return given | {item.name: shape for item, shape in zip(free, unnamed, strict=True)}
    for shape in unnamed:
        same_rank = [item for item in free if item.shape is None or len(item.shape) == len(shape.shape)]
        fitting = [item for item in same_rank if fits(item.shape, shape.shape)] or same_rank
        if len(fitting) != 1:
            raise ModelError(
                f"It is not clear which input the shape {format_shape(shape.shape)} is for. Name it, as in "
                f"--input-shape NAME={format_shape(shape.shape)}. The inputs are: {describe_inputs(declared)}."
            )
        given[fitting[0].name] = shape
        free.remove(fitting[0])
    return given


def fits(declared: Sequence[Dim] | None, asked: Sequence[int | None]) -> bool:
    return declared is None or all(
        not isinstance(fixed, int) or size in (None, fixed) for fixed, size in zip(declared, asked, strict=True)
    )


def asked_shape(
    item: DeclaredInput, given: GivenShape | None, value: Any, data: NDArray[Any] | None
) -> tuple[int | None, ...] | None:
    if given is not None:
        return given.shape
    if data is not None:
        return data.shape
    if value is not None and (np.ndim(value) > 0 or item.shape is None):
        return tuple(np.shape(value))
    return None


def merge_shapes(item: DeclaredInput, asked: tuple[int | None, ...], shared: bool, notes: list[str]) -> tuple[Dim, ...]:
    if item.shape is None:
        return asked
    if len(asked) != len(item.shape):
        with_batch = len(asked) + 1 == len(item.shape)
        hint = f" With the batch, that is --input-shape {format_shape((1, *asked))}." if with_batch else ""
        raise ModelError(
            f"Input '{item.name}' has {len(item.shape)} dimensions ({format_shape(item.shape)}), but the shape "
            f"{format_shape(asked)} has {len(asked)}.{hint or ' Give --input-shape one size for each.'}"
        )
    if other := _in_other_layout(item.shape, asked):
        layout, moved = other
        if not shared:
            raise ModelError(
                f"Input '{item.name}' is {layout} ({format_shape(item.shape)}), but the shape {format_shape(asked)} "
                f"is not. Use --input-shape {format_shape(moved)}."
            )
        notes.append(f"Input '{item.name}' is {layout}, so {format_shape(asked)} was read as {format_shape(moved)}.")
        asked = moved
    return tuple(fixed if size is None else size for fixed, size in zip(item.shape, asked, strict=True))


def _in_other_layout(
    declared: tuple[Dim, ...], asked: tuple[int | None, ...]
) -> tuple[str, tuple[int | None, ...]] | None:
    """The model's layout and `asked` in it, if `asked` has its channels at the wrong end."""
    if len(asked) < 3 or fits(declared[1:], asked[1:]):
        return None
    options = [
        ("channels-last", -1, (asked[0], *asked[2:], asked[1])),
        ("channels-first", 1, (asked[0], asked[-1], *asked[1:-1])),
    ]
    found = [
        (layout, moved)
        for layout, axis, moved in options
        if isinstance(channels := declared[axis], int)
        and asked[axis] != channels == moved[axis]
        and (fits(declared[1:], moved[1:]) or channels <= _MOST_CHANNELS)
    ]
    if len(found) == 2:  # at rank 3 both moves are the same swap; the channels are the shorter axis
        return found[0] if (found[0][1][-1] or 0) <= (found[0][1][1] or 0) else found[1]
    return next(iter(found), None)
