"""Fill in the sizes that are still open: named dimensions, and the batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from onnxflops_converters.common.inputs import dimensions
from onnxflops_converters.common.inputs.dimensions import Dim
from onnxflops_converters.common.inputs.model import DeclaredInput, InputRequest
from onnxflops_converters.common.inputs.wording import describe_inputs, what_to_give
from onnxflops_ir.errors import ModelError


def bind_symbols(
    declared: Sequence[DeclaredInput], shapes: Mapping[str, tuple[Dim, ...] | None], request: InputRequest
) -> dict[str, int]:
    symbols = [dim for item in declared for dim in item.shape or () if isinstance(dim, str)]
    known = dimensions.names_to_bind(symbols)
    for name in request.dims:
        if name not in symbols and name not in known and not request.shared:
            listed = f"Its named dimensions are: {', '.join(known)}." if known else "It names none; use --input-shape."
            raise ModelError(f"The model has no dimension '{name}'. {listed}")
    bound = dict(request.dims)
    for item in declared:
        for symbol, size in zip(item.shape or (), shapes[item.name] or (), strict=False):
            if isinstance(symbol, str) and isinstance(size, int):
                if request.dims.get(symbol, size) != size and not request.shared:
                    raise ModelError(
                        f"--dim {symbol}={request.dims[symbol]} contradicts the size {size} given for '{item.name}'. "
                        "Drop one of the two."
                    )
                bound.setdefault(symbol, size)
    return bound


def batch_of(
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
        raise ModelError(
            f"--batch {asked} contradicts the batch of {max(sizes - {asked})} that is given too. Drop one of the two."
        )
    return asked if asked is not None else sizes.pop() if len(sizes) == 1 else None


def with_fixed_batch_replaced(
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
        raise ModelError(f"--batch {batch} contradicts the shape given for '{first_name}'. Drop one of the two.")
    # Recurrent layers put the time, or their number, in front of the batch.
    if any(len(shape) == 3 and shape[1] == 1 and (shape[0] != 1 or len(full) > 1) for shape in full.values()):
        raise ModelError(
            f"It is not clear which axis is the batch in {describe_inputs(declared)}. "
            "Give --input-shape in place of --batch."
        )
    notes.append(f"The model is fixed to a leading size of {first}, which was taken for the batch and set to {batch}.")
    return shapes | {name: (batch, *s[1:]) for name, s in full.items() if s[0] == first and name not in asked}


def fill_unknown(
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
        raise ModelError(what_to_give(missing, dims))
    return {name: tuple(dim for dim in shape or () if isinstance(dim, int)) for name, shape in filled.items()}
