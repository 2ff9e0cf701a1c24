"""Use a framework inside the caller's process, whose other threads go on meanwhile."""

from __future__ import annotations

import logging
import random
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

_TURN = threading.RLock()  # tracing patches the frameworks' classes, and changes the model for a while
_this_thread = threading.local()
_LATE_LOGGERS = ("tensorflow", "absl")  # they get their handlers only when they first log


@contextmanager
def as_guest() -> Iterator[None]:
    """One thread at a time, with that thread's warnings and log records dropped, and no other's."""
    with _TURN:
        if is_guest():
            yield
            return
        _this_thread.is_guest = True
        try:
            with _warnings_dropped(), _records_dropped(), generators_kept():
                yield
        finally:
            _this_thread.is_guest = False


def is_guest() -> bool:
    return getattr(_this_thread, "is_guest", False)


class _MatchesInGuest(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return is_guest()


class _GuestWarning(Warning, metaclass=_MatchesInGuest):
    """As a filter's category: every warning of the guest's thread."""


@contextmanager
def _warnings_dropped() -> Iterator[None]:
    """`catch_warnings` would silence every thread, and undo the filters that they add."""
    warnings.simplefilter("ignore", _GuestWarning)
    filters: Any = warnings.filters
    imported = sys.modules.copy()
    try:
        yield
    finally:
        current: Any = warnings.filters  # another list, if a thread has entered `catch_warnings` since
        for held in (filters, current):
            for entry in list(held):
                # A library that the count imports may add a filter for a category of its own, as SymPy does.
                module = getattr(entry[2], "__module__", "")
                if entry[2] is _GuestWarning or (module in sys.modules and module not in imported):
                    with suppress(ValueError):
                        held.remove(entry)


def _is_from_host(record: logging.LogRecord) -> bool:
    return not is_guest()


@contextmanager
def _records_dropped() -> Iterator[None]:
    loggers = [logging.root, *logging.root.manager.loggerDict.copy().values()]
    handlers = [handler for logger in loggers for handler in getattr(logger, "handlers", ())]
    with ExitStack() as undo:
        for gate in filter(None, {*handlers, logging.lastResort, *map(logging.getLogger, _LATE_LOGGERS)}):
            gate.addFilter(_is_from_host)
            undo.callback(gate.removeFilter, _is_from_host)
        yield


@contextmanager
def generators_kept() -> Iterator[None]:
    """Undo the model's draws, unless another thread may have drawn too: it would get the same numbers again."""
    generators: list[tuple[Any, Any]] = [(random.getstate, random.setstate), (np.random.get_state, np.random.set_state)]
    if torch := sys.modules.get("torch"):
        generators.append((torch.get_rng_state, torch.set_rng_state))
        if torch.cuda.is_initialized():
            generators.append((torch.cuda.get_rng_state_all, torch.cuda.set_rng_state_all))
    with ExitStack() as undo:
        # Daemons are taken not to draw: a notebook and a progress bar always have some.
        if all(thread.daemon or thread is threading.current_thread() for thread in threading.enumerate()):
            for read, put_back in generators:
                undo.callback(put_back, read())
        yield
