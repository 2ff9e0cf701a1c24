"""Keep Python's cycle collector from searching a whole framework's objects again and again during a count."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_SELDOM = 2_000_000  # new objects between two searches


def collect_seldom() -> None:
    """For a process of our own. A count makes many objects and frees few, and so does a framework's import."""
    gc.set_threshold(_SELDOM, 20, 100)


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """What the block leaves is then still young, and is freed without a search of the old objects."""
    usual = gc.get_threshold()
    if not gc.isenabled() or not 0 < usual[0] < _SELDOM:  # the caller's choice, or another thread's count
        yield
        return
    gc.set_threshold(_SELDOM, *usual[1:])
    try:
        yield
    finally:
        gc.collect(1)
        gc.set_threshold(*usual)
