"""What converters raise besides ModelError, and how they tell a framework's error from a bug of ours."""

import traceback
from collections.abc import Sequence
from typing import Any

from onnxflops_ir.errors import ModelError, our_fault


class InputSizeError(ModelError):
    """The graph cannot take the sizes of its inputs, and might take others."""

    inputs: Sequence[Any] = ()  # as they were pinned


class UnsupportedError(Exception):
    """This use of an op has no ONNX form here, so it stays opaque."""


def first_line(error: BaseException, limit: int = 300) -> str:
    """A framework's error, cut down to what fits in a message of ours."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    text = lines[0] if lines else type(error).__name__
    return text if len(text) <= limit else text[: limit - 1] + "…"


def stop_if_ours(error: Exception) -> None:
    """For a handler round a framework's call that calls back into our code, whose slips are not the model's."""
    first: BaseException = error
    # Keras raises a copy without its own frames, which then seems to end in the wrapper that called the layer.
    while first.__suppress_context__ and isinstance(first.__context__, type(error)):
        first = first.__context__
    *_, (frame, _line) = traceback.walk_tb(first.__traceback__)
    is_slip = isinstance(error, LookupError | TypeError | AttributeError)
    if is_slip and frame.f_globals.get("__name__", "").startswith("onnxflops_converters."):
        raise ModelError(f"The conversion failed: {our_fault(error)}.")
