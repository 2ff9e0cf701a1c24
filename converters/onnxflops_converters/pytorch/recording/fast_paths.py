"""nn.MultiheadAttention and nn.TransformerEncoder leave their fused paths under any function mode, ours too.

Mostly that changes only how the work is laid out. With nested or padded sequences it changes the result.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from onnxflops_converters.pytorch.internals import function_modes

_has_torch_function = torch.overrides.has_torch_function
_LOCK = threading.Lock()
_recordings: list[None] = []  # one entry for each that is running, in any thread


@contextmanager
def fast_paths_kept() -> Iterator[None]:
    """PyTorch has no hook for this, so the function that those layers ask is replaced."""
    try:
        with _LOCK:
            _recordings.append(None)
            torch.overrides.has_torch_function = _apart_from_our_mode
        yield
    finally:
        with _LOCK:
            _recordings.pop()
            if not _recordings:
                torch.overrides.has_torch_function = _has_torch_function


def _apart_from_our_mode(args: Sequence[Any]) -> bool:
    if not _has_torch_function(args):
        return False
    modes = function_modes()
    if not modes or not all(hasattr(mode, "keeps_results") for mode in modes):
        return True
    drops_padding = modes[-1].keeps_results and sys._getframe(1).f_code is torch.nn.TransformerEncoder.forward.__code__
    if not drops_padding and not any(torch.is_tensor(x) and x.is_nested for x in args):
        return True
    return any(torch.is_tensor(x) and type(x) not in (torch.Tensor, torch.nn.Parameter) for x in args)
