"""Pin a model's declared inputs to fixed shapes, from what the user gave. One set of rules for every format."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxflops_converters import dimensions
from onnxflops_converters.dimensions import Dim
from onnxflops_converters.errors import ConversionError

_MOST_CHANNELS = 4  # of an image; tells the two layouts apart where the model fixes no dimension that would
_MOST_NAMES_LISTED = 12
_CACHE_SWITCH = "use_cache_branch"


@dataclass(frozen=True)
class GivenShape:
    name: str | None
    shape: tuple[int | None, ...]
    dtype: str | None = None


@dataclass(frozen=True)
class InputRequest:
    """What the user said about the inputs."""

    shapes: tuple[GivenShape, ...] = ()
    dims: Mapping[str, int] = field(default_factory=dict)
    batch: int | None = None
    values: Mapping[str, Any] = field(default_factory=dict)
    data: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    # The options serve several models: move the channels to where this one has them, and pass over names it lacks.
    shared: bool = False

    @property
    def names(self) -> list[str]:
        """Every tensor name that the user mentioned."""
        named = [given.name for given in self.shapes if given.name is not None]
        return list(dict.fromkeys([*named, *self.values, *self.data]))


@dataclass(frozen=True)
class DeclaredInput:
    """An input as the model declares it. A dimension is a size, a symbol or None; `shape` is None for any rank."""

    name: str
    shape: tuple[Dim, ...] | None
    dtype: str | None
    aliases: tuple[str, ...] = ()


@dataclass(frozen=True)
class PinnedInput:
    name: str
    shape: tuple[int, ...]
    dtype: str
    value: NDArray[Any] | None = None  # the count may rely on it; has `shape`
    data: NDArray[Any] | None = None  # a real sample, for validation and measuring
    resized: bool = False  # the shape differs from one fixed in the file


@dataclass(frozen=True)
class Pinned:
    inputs: tuple[PinnedInput, ...]
    dims: Mapping[str, int]
    notes: tuple[str, ...]


def pin_inputs(declared: Sequence[DeclaredInput], request: InputRequest, *, ordered: bool = True) -> Pinned:
    """Give every input a full shape, or say what is missing.

    `ordered` is whether the author chose the order of `declared`, so that unnamed shapes may follow it.
    """
    notes: list[str] = []
    if request.shared:
        unused = [name for name in request.names if find_input(declared, name) is None]
        notes += [f"There is no input '{name}', so what was given for it was not used." for name in unused]
    values = _by_input(declared, request.values, request.shared)
    data = _by_input(declared, request.data, request.shared)
    given = _assign_shapes(declared, request, settled={*values, *data}, ordered=ordered)
    shapes = {}
    for item in declared:
        asked = _asked_shape(item, given.get(item.name), values.get(item.name), data.get(item.name))
        shapes[item.name] = item.shape if asked is None else _merge(item, asked, request.shared, notes)
    dims = _bind_symbols(declared, shapes, request)
    batch = _batch_of(declared, shapes, dims, request.batch)
    if request.batch is not None:
        shapes = _with_fixed_batch_replaced(declared, shapes, request.batch, {*given, *data, *values}, notes)
    full = _fill_unknown(shapes, dims, batch, notes)
    if _CACHE_SWITCH not in values | data:
        values |= _cache_switch(declared, dims, notes)
    inputs = tuple(
        _pin(item, full[item.name], given.get(item.name), values.get(item.name), data.get(item.name))
        for item in declared
    )
    return Pinned(inputs, dims, tuple(notes))


def find_input(declared: Sequence[DeclaredInput], name: str) -> DeclaredInput | None:
    """The input that the user means by `name`; TensorFlow's `x` and `x:0` are the same."""
    exact = [item for item in declared if item.name == name]
    loose = [
        item
        for item in declared
        if name.removesuffix(":0") in [known.removesuffix(":0") for known in (item.name, *item.aliases)]
    ]
    return next(iter(exact or loose), None)


def format_shape(shape: Iterable[Dim] | None) -> str:
    return "any shape" if shape is None else ",".join("?" if dim is None else str(dim) for dim in shape) or "scalar"


def describe_inputs(declared: Sequence[DeclaredInput]) -> str:
    return _abridged([f"{item.name} ({format_shape(item.shape)})" for item in declared], ", ") or "none"


def _abridged(items: Sequence[str], separator: str) -> str:
    more = len(items) - _MOST_NAMES_LISTED
    return separator.join(items[:_MOST_NAMES_LISTED]) + (f" and {more} more" if more > 0 else "")


def _by_input(declared: Sequence[DeclaredInput], named: Mapping[str, Any], shared: bool) -> dict[str, Any]:
    found = {}
    for name, value in named.items():
        item = find_input(declared, name)
        if item is None and name == "arr_0" and len(declared) == 1:  # numpy.savez's name for an unnamed array
            item = declared[0]
        if item is not None:
            found[item.name] = value
        elif not shared:
            raise ConversionError(f"The model has no input '{name}'. Its inputs are: {describe_inputs(declared)}.")
    return found


def _assign_shapes(
    declared: Sequence[DeclaredInput], request: InputRequest, settled: set[str], ordered: bool
) -> dict[str, GivenShape]:
    named = [shape for shape in request.shapes if shape.name is not None]
    given: dict[str, GivenShape] = _by_input(declared, {str(shape.name): shape for shape in named}, request.shared)
    if not request.shared and len(given) < len(named):
        raise ConversionError("--input-shape names one input twice. Give each input one shape.")
    unnamed = [shape for shape in request.shapes if shape.name is None]
    free = [item for item in declared if item.name not in given]
    if len(unnamed) < len(free):
        free = [item for item in free if item.name not in settled]
    if len(unnamed) == len(free) and (ordered or len(free) == 1):
        return given | {item.name: shape for item, shape in zip(free, unnamed, strict=True)}
    for shape in unnamed:
        same_rank = [item for item in free if item.shape is None or len(item.shape) == len(shape.shape)]
        fitting = [item for item in same_rank if _fits(item.shape, shape.shape)] or same_rank
        if len(fitting) != 1:
            raise ConversionError(
                f"It is not clear which input the shape {format_shape(shape.shape)} is for. Name it, as in "
                f"--input-shape NAME={format_shape(shape.shape)}. The inputs are: {describe_inputs(declared)}."
            )
        given[fitting[0].name] = shape
        free.remove(fitting[0])
    return given


def _fits(declared: Sequence[Dim] | None, asked: Sequence[int | None]) -> bool:
    return declared is None or all(
        not isinstance(fixed, int) or size in (None, fixed) for fixed, size in zip(declared, asked, strict=True)
    )


def _asked_shape(
    item: DeclaredInput, given: GivenShape | None, value: Any, data: NDArray[Any] | None
) -> tuple[int | None, ...] | None:
    if given is not None:
        return given.shape
    if data is not None:
        return data.shape
    if value is not None and (np.ndim(value) > 0 or item.shape is None):
        return tuple(np.shape(value))
    return None


def _merge(item: DeclaredInput, asked: tuple[int | None, ...], shared: bool, notes: list[str]) -> tuple[Dim, ...]:
    if item.shape is None:
        return asked
    if len(asked) != len(item.shape):
        with_batch = len(asked) + 1 == len(item.shape)
        hint = f" With the batch, that is --input-shape {format_shape((1, *asked))}." if with_batch else ""
        raise ConversionError(
            f"Input '{item.name}' has {len(item.shape)} dimensions ({format_shape(item.shape)}), but the shape "
            f"{format_shape(asked)} has {len(asked)}.{hint or ' Give --input-shape one size for each.'}"
        )
    if other := _in_other_layout(item.shape, asked):
        layout, moved = other
        if not shared:
            raise ConversionError(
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
    if len(asked) < 3 or _fits(declared[1:], asked[1:]):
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
        and (_fits(declared[1:], moved[1:]) or channels <= _MOST_CHANNELS)
    ]
    if len(found) == 2:  # at rank 3 both moves are the same swap; the channels are the shorter axis
        return found[0] if (found[0][1][-1] or 0) <= (found[0][1][1] or 0) else found[1]
    return next(iter(found), None)


def _bind_symbols(
    declared: Sequence[DeclaredInput], shapes: Mapping[str, tuple[Dim, ...] | None], request: InputRequest
) -> dict[str, int]:
    symbols = [dim for item in declared for dim in item.shape or () if isinstance(dim, str)]
    known = dimensions.names_to_bind(symbols)
    for name in request.dims:
        if name not in symbols and name not in known and not request.shared:
            listed = f"Its named dimensions are: {', '.join(known)}." if known else "It names none; use --input-shape."
            raise ConversionError(f"The model has no dimension '{name}'. {listed}")
    bound = dict(request.dims)
    for item in declared:
        for symbol, size in zip(item.shape or (), shapes[item.name] or (), strict=False):
            if isinstance(symbol, str) and isinstance(size, int):
                if request.dims.get(symbol, size) != size and not request.shared:
                    raise ConversionError(
                        f"--dim {symbol}={request.dims[symbol]} contradicts the size {size} given for '{item.name}'. "
                        "Drop one of the two."
                    )
                bound.setdefault(symbol, size)
    return bound


def _batch_of(
    declared: Sequence[DeclaredInput],
    shapes: Mapping[str, tuple[Dim, ...] | None],
    dims: Mapping[str, int],
    asked: int | None,
) -> int | None:
    """The batch that --batch, --dim or the shape of one input sets for all."""
    open_batches = [(item.shape[0], shapes[item.name]) for item in declared if item.shape and len(item.shape) > 1]
    sizes = {
        size
        for dim, shape in open_batches
        if shape and dimensions.could_be_batch(dim) and isinstance(size := dims.get(str(shape[0]), shape[0]), int)
    }
    if asked is not None and sizes - {asked}:
        raise ConversionError(
            f"--batch {asked} contradicts the batch of {max(sizes - {asked})} that is given too. Drop one of the two."
        )
    return asked if asked is not None else sizes.pop() if len(sizes) == 1 else None


def _with_fixed_batch_replaced(
    declared: Sequence[DeclaredInput],
    shapes: dict[str, tuple[Dim, ...] | None],
    batch: int,
    asked: set[str],
    notes: list[str],
) -> dict[str, tuple[Dim, ...] | None]:
    """Apply --batch to a model that has no unknown batch: it replaces the leading size that the inputs share."""
    full = {name: shape for name, shape in shapes.items() if shape and len(shape) > 1}
    if not full or any(not isinstance(s[0], int) or any(map(dimensions.is_named_batch, s)) for s in full.values()):
        return shapes
    first_name, (first, *_) = next(iter(full.items()))
    if first == batch:
        return shapes
    if first_name in asked:
        raise ConversionError(f"--batch {batch} contradicts the shape given for '{first_name}'. Drop one of the two.")
    # Recurrent layers put the time, or their number, in front of the batch.
    if any(len(shape) == 3 and shape[1] == 1 and (shape[0] != 1 or len(full) > 1) for shape in full.values()):
        raise ConversionError(
            f"It is not clear which axis is the batch in {describe_inputs(declared)}. "
            "Give --input-shape in place of --batch."
        )
    notes.append(f"The model is fixed to a leading size of {first}, which was taken for the batch and set to {batch}.")
    return shapes | {name: (batch, *s[1:]) for name, s in full.items() if s[0] == first and name not in asked}


def _cache_switch(declared: Sequence[DeclaredInput], dims: Mapping[str, int], notes: list[str]) -> dict[str, bool]:
    """A merged decoder holds both its first step and its later ones, and this input chooses."""
    pasts = [size for name, size in dims.items() if name.startswith("past_") and name.isidentifier()]
    if len(pasts) != 1 or find_input(declared, _CACHE_SWITCH) is None:
        return {}
    notes.append(f"'{_CACHE_SWITCH}' was set to {str(pasts[0] > 0).lower()}, since the cache holds {pasts[0]} tokens.")
    return {_CACHE_SWITCH: pasts[0] > 0}


def _fill_unknown(
    shapes: Mapping[str, tuple[Dim, ...] | None], dims: dict[str, int], batch: int | None, notes: list[str]
) -> dict[str, tuple[int, ...]]:
    batched = [shape for shape in shapes.values() if shape and len(shape) > 1]
    # A lone vector of unknown length is more likely a waveform than a batch of scalars.
    leading = [shape[0] for shape in shapes.values() if shape and batched and dimensions.could_be_batch(shape[0])]
    named = [dim for shape in shapes.values() for dim in shape or () if dimensions.is_named_batch(dim)]
    batch_dims = {dim for dim in (*leading, *named) if dim not in dims}
    if batch_dims and batch is None:
        batch = 1
        notes.append("The batch size is not fixed, so it was taken as 1 (see --batch).")
    dims.update({dim: batch for dim in batch_dims if dim is not None and batch is not None and isinstance(dim, str)})

    def size_of(axis: int, dim: Dim) -> Dim:
        if isinstance(dim, str):
            size = dimensions.evaluate(dim, dims)
            return dim if size is None else size
        return batch if dim is None and axis == 0 and None in batch_dims else dim

    filled = {
        name: None if shape is None else tuple(size_of(axis, dim) for axis, dim in enumerate(shape))
        for name, shape in shapes.items()
    }
    missing = {
        name: shape for name, shape in filled.items() if shape is None or not all(isinstance(d, int) for d in shape)
    }
    if missing:
        raise ConversionError(_what_to_give(missing, dims))
    return {name: tuple(dim for dim in shape or () if isinstance(dim, int)) for name, shape in filled.items()}


def _what_to_give(missing: Mapping[str, tuple[Dim, ...] | None], bound: Mapping[str, int]) -> str:
    by_shape = _abridged(
        [
            f"--input-shape {name}={'SHAPE' if shape is None else format_shape(shape)}"
            for name, shape in missing.items()
        ],
        " ",
    )
    unknown = [dim for shape in missing.values() for dim in shape or (None,) if not isinstance(dim, int)]
    message = "The count depends on input sizes that the model leaves open."
    if None in unknown:
        return f"{message} Fill in: {by_shape}"
    names = [name for name in dimensions.names_to_bind(map(str, unknown)) if name not in bound]
    by_dim = " ".join(f"--dim {name}=N" for name in names)
    return f"{message} Give {by_dim}, or " + (f"fill in: {by_shape}" if len(missing) <= 3 else "an --input-shape each.")


def _pin(
    item: DeclaredInput, shape: tuple[int, ...], given: GivenShape | None, value: Any, data: NDArray[Any] | None
) -> PinnedInput:
    asked_dtype = given.dtype if given else None
    if asked_dtype and item.dtype and asked_dtype != item.dtype:
        raise ConversionError(f"Input '{item.name}' is {item.dtype}, not {asked_dtype}. Leave the type out.")
    dtype = item.dtype or asked_dtype or (data.dtype.name if data is not None else "float32")
    if data is not None and data.shape != shape:
        raise ConversionError(
            f"The data for '{item.name}' has the shape {format_shape(data.shape)}, but the input is "
            f"{format_shape(shape)}. Make the two agree, or leave --input-shape out."
        )
    pinned = PinnedInput(item.name, shape, dtype, resized=not _fits(item.shape, shape))
    return replace(pinned, value=_as_input(pinned, value), data=_as_input(pinned, data))


def _as_input(item: PinnedInput, value: Any) -> NDArray[Any] | None:
    if value is None:
        return None
    try:
        array = np.asarray(value)
        converted = array.astype(object if item.dtype == "string" else item.dtype, copy=False)
        if converted.dtype.kind in "iub" and not np.array_equal(converted, array):
            raise ValueError
        return np.broadcast_to(converted, item.shape)
    except (TypeError, ValueError, OverflowError):
        raise ConversionError(
            f"The value given for '{item.name}' does not fit it. Give {item.dtype} values of the shape "
            f"{format_shape(item.shape)}, or one such value."
        ) from None
