"""Bounds on what a file can make us do, each well above any real model. docs/untrusted-files.md lists them."""

from __future__ import annotations

import math
import time

from onnxflops_ir.errors import ModelError

MOST_NODES = 1_000_000  # in the file, and again with functions and uneven loops unrolled
MOST_VALIDATED_NODES = 10_000  # of a recording, whose later steps repeat its first ones
MOST_NESTING = 24  # subgraphs and function calls inside one another
MOST_STRUCTURE_BYTES = 512 * 2**20  # of an ONNX file without its weights
MOST_TENSOR_ELEMENTS = 2**28  # of one tensor that we compute
MOST_LIVE_BYTES = 4 * 2**30  # of the activations that a run of the whole model holds at once
MOST_EMBEDDED_BYTES = 2**31 - 2**26  # of the weights in one protobuf, with room for the nodes
DEFAULT_TIMEOUT = 900.0


class Deadline:
    """The time left for one model."""

    def __init__(self, seconds: float | None = None) -> None:
        self.seconds = math.inf if seconds is None else seconds
        self._end = time.monotonic() + self.seconds

    @property
    def remaining(self) -> float:
        return self._end - time.monotonic()

    def expire(self) -> None:
        """Ends, at its next check, work that nobody waits for any more."""
        self._end = -math.inf

    def check(self, activity: str) -> None:
        if self.remaining < 0:
            raise ModelError(f"Timed out after {self.seconds:g} s {activity}. Raise --timeout if it needs longer.")
