"""Inputs and shapes as they appear in messages."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from onnxflops_converters.common.inputs import dimensions
from onnxflops_converters.common.inputs.dimensions import Dim
from onnxflops_converters.common.inputs.model import DeclaredInput

_MOST_NAMES_LISTED = 12


def format_shape(shape: Iterable[Dim] | None) -> str:
    return "any shape" if shape is None else ",".join("?" if dim is None else str(dim) for dim in shape) or "scalar"


def describe_inputs(declared: Sequence[DeclaredInput]) -> str:
    return _abridged([f"{item.name} ({format_shape(item.shape)})" for item in declared], ", ") or "none"


def _abridged(items: Sequence[str], separator: str) -> str:
    more = len(items) - _MOST_NAMES_LISTED
    return separator.join(items[:_MOST_NAMES_LISTED]) + (f" and {more} more" if more > 0 else "")


def what_to_give(missing: Mapping[str, tuple[Dim, ...] | None], bound: Mapping[str, int]) -> str:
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
