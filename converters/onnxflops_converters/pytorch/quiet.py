"""Keep PyTorch, its exporter and the model itself off the caller's terminal and logs."""

from __future__ import annotations

import io
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import TextIO


class _Sink(io.StringIO):
    """A library imported meanwhile may keep its stream for a log handler, so the sink reopens onto the real one."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._stream = stream
        self.muted = True

    def write(self, text: str) -> int:
        return len(text) if self.muted else self._stream.write(text)


@contextmanager
def quietly() -> Iterator[None]:
    disabled = logging.root.manager.disable
    out, err = _Sink(sys.stdout), _Sink(sys.stderr)
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stdout(out), redirect_stderr(err):
            warnings.simplefilter("ignore")
            yield
    finally:
        out.muted = err.muted = False
        logging.disable(disabled)
