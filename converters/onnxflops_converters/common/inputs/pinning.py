"""From declared inputs and the user's options to full shapes, types and values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxflops_converters.common.inputs.matching import asked_shape, assign_shapes, by_input, fits, merge_shapes
from onnxflops_converters.common.inputs.model import DeclaredInput, GivenShape, InputRequest, Pinned, find_input
from onnxflops_converters.common.inputs.sizes import batch_of, bind_symbols, fill_unknown, with_fixed_batch_replaced
from onnxflops_converters.common.inputs.wording import format_shape
from onnxflops_ir.errors import ModelError
from onnxflops_ir.network import Input

_CACHE_SWITCH = "use_cache_branch"


def pin_inputs(declared: Sequence[DeclaredInput], request: InputRequest, *, ordered: bool = True) -> Pinned:
    """Give every input a full shape, or say what is missing.

    `ordered` is whether the author chose the order of `declared`, so that unnamed shapes may follow it.
    """
    notes: list[str] = []
    if request.shared:
        unused = [name for name in request.names if find_input(declared, name) is None]
        notes += [f"There is no input '{name}', so what was given for it was not used." for name in unused]
    values = by_input(declared, request.values, request.shared)
    data = by_input(declared, request.data, request.shared)
    given = assign_shapes(declared, request, settled={*values, *data}, ordered=ordered)
    shapes = {}
    for item in declared:
        asked = asked_shape(item, given.get(item.name), values.get(item.name), data.get(item.name))
        shapes[item.name] = item.shape if asked is None else merge_shapes(item, asked, request.shared, notes)
    dims = bind_symbols(declared, shapes, request)
    batch = batch_of(declared, shapes, dims, request.batch)
    if request.batch is not None:
        shapes = with_fixed_batch_replaced(declared, shapes, request.batch, {*given, *data, *values}, notes)
    full = fill_unknown(shapes, dims, batch, notes)
    if _CACHE_SWITCH not in values | data:
        values |= _cache_switch(declared, dims, notes)
    inputs = tuple(
        _pin(item, full[item.name], given.get(item.name), values.get(item.name), data.get(item.name))
        for item in declared
    )
    _refuse_all_empty(inputs)
    return Pinned(inputs, dims, tuple(notes))


def _refuse_all_empty(inputs: Sequence[Input]) -> None:
    """Beside other data an empty input may be a cache, which only the graph can tell."""
    emptied = [item for item in inputs if 0 in item.shape and 0 not in item.declared]
    if emptied and all(0 in item.shape for item in inputs if item.shape):
        raise ModelError(
            f"Input '{emptied[0].name}' would be empty ({format_shape(emptied[0].shape)}), which leaves nothing to "
            "count. Give a size from 1 up in place of the 0."
        )


def _cache_switch(declared: Sequence[DeclaredInput], dims: Mapping[str, int], notes: list[str]) -> dict[str, bool]:
    """A merged decoder holds both its first step and its later ones, and this input chooses."""
    pasts = [size for name, size in dims.items() if name.startswith("past_") and name.isidentifier()]
    if len(pasts) != 1 or find_input(declared, _CACHE_SWITCH) is None:
        return {}
    notes.append(f"'{_CACHE_SWITCH}' was set to {str(pasts[0] > 0).lower()}, since the cache holds {pasts[0]} tokens.")
    return {_CACHE_SWITCH: pasts[0] > 0}


def _pin(
    item: DeclaredInput, shape: tuple[int, ...], given: GivenShape | None, value: Any, data: NDArray[Any] | None
) -> Input:
    asked_dtype = given.dtype if given else None
    if asked_dtype and item.dtype and asked_dtype != item.dtype:
        raise ModelError(f"Input '{item.name}' is {item.dtype}, not {asked_dtype}. Leave the type out.")
    dtype = item.dtype or asked_dtype or (data.dtype.name if data is not None else "float32")
    if data is not None and data.shape != shape:
        raise ModelError(
            f"The data for '{item.name}' has the shape {format_shape(data.shape)}, but the input is "
            f"{format_shape(shape)}. Make the two agree, or leave --input-shape out."
        )
    fixed = tuple(dim if isinstance(dim, int) else None for dim in item.shape or [None] * len(shape))
    pinned = Input(item.name, shape, dtype, resized=not fits(item.shape, shape), declared=fixed)
    return replace(pinned, value=_as_input(pinned, value), data=_as_input(pinned, data))


def _as_input(item: Input, value: Any) -> NDArray[Any] | None:
    if value is None:
        return None
    try:
        array = np.asarray(value)
        converted = array.astype(object if item.dtype == "string" else item.dtype, copy=False)
        if converted.dtype.kind in "iub" and not np.array_equal(converted, array):
            raise ValueError
        return np.broadcast_to(converted, item.shape)
    except (TypeError, ValueError, OverflowError):
        raise ModelError(
            f"The value given for '{item.name}' does not fit it. Give {item.dtype} values of the shape "
            f"{format_shape(item.shape)}, or one such value."
        ) from None
