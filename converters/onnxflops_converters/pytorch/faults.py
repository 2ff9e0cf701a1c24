"""Tell our own bugs from the model's errors, where our code and the model's run inside one another."""

from __future__ import annotations

import traceback
from pathlib import Path

from onnxflops_ir.errors import ModelError, our_fault

_SLIPS = (LookupError, TypeError, AttributeError, NameError, AssertionError)


def is_our_bug(error: BaseException | None) -> bool:
    if not isinstance(error, _SLIPS):
        return False
    raised_in = traceback.extract_tb(error.__traceback__)[-1]
    # We pass on the model's calls of builtins, such as indexing, which have no frame of their own.
    passes_on = (raised_in.line or "").startswith(("return func(*args, **kwargs)", "return target(*args, **kwargs)"))
    return Path(raised_in.filename).is_relative_to(Path(__file__).parents[1]) and not passes_on


def stop_if_our_bug(error: Exception) -> None:
    if is_our_bug(error):
        raise ModelError(f"The model was not converted: {our_fault(error)}.") from error
