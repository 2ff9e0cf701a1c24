"""The one error that users are meant to see. Any other exception is a bug of ours."""

import os


class ModelError(Exception):
    """The model or the options cannot be used. The message names the cause and the way out."""


class SizeError(ModelError):
    """The graph cannot take the sizes of its inputs, and might take others."""


def describe_bug(error: Exception) -> str:
    text = " ".join(str(error).split())[:300]
    return (
        f"onnxflops failed on this model in a way that it should not ({type(error).__name__}: {text}). "
        "Set ONNXFLOPS_DEBUG=1 for the details, and please report it."
    )


# What a slip in a rule raises. A malformed node can raise these too, so they are never taken at face value.
SLIPS = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)


def raises_bugs() -> bool:
    """Whether a fault of ours ends the run, as under the tests. Otherwise it costs the user one node."""
    return bool(os.environ.get("ONNXFLOPS_DEBUG"))


def our_fault(error: Exception) -> str:
    """The reason to give for a node on which our own code failed. With ONNXFLOPS_DEBUG, the error is raised."""
    if raises_bugs():
        raise error
    text = str(error).strip().partition("\n")[0][:120]
    return f"a bug in onnxflops, not in the model ({type(error).__name__}: {text}); please report it"
