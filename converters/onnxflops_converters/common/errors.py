"""The error that a converter raises for the user to act on."""

import os


class ConversionError(Exception):
    """The model or the options cannot be used. The message names the cause and the way out."""


class UnsupportedError(Exception):
    """This use of an op has no ONNX form here, so it stays opaque."""


def first_line(error: BaseException, limit: int = 300) -> str:
    """A framework's error, cut down to what fits in a message of ours."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    text = lines[0] if lines else type(error).__name__
    return text if len(text) <= limit else text[: limit - 1] + "…"


def raises_bugs() -> bool:
    """Whether a fault of ours ends the run, as under the tests. Otherwise it costs the user one node."""
    return bool(os.environ.get("ONNXFLOPS_DEBUG"))


def our_fault(error: Exception) -> str:
    """The reason to give for a node on which our own code failed."""
    if raises_bugs():
        raise error
    return f"a bug in onnxflops, not in the model ({type(error).__name__}: {first_line(error, 120)}); please report it"
