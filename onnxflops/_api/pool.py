"""Workers that are kept between models, so that each pays for a framework's import once."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from onnxflops_converters.files.worker import Worker
from onnxflops_ir.errors import ModelError

_IDLE_SECONDS = 10


class WorkerPool:
    """Lends each thread a worker of its own. One that is not borrowed again soon is ended."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[tuple[Worker, threading.Timer]] = []
        self._lent: set[Worker] = set()
        self._closed = False

    @contextmanager
    def borrow(self, *, fresh: bool) -> Iterator[Worker]:
        """A `fresh` worker is used only this once: for code, which could change what later models give."""
        with self._lock:
            if self._closed:
                raise ModelError("The run was interrupted.")
            if self._idle and not fresh:
                worker, timer = self._idle.pop()
                timer.cancel()
            else:
                worker = Worker()
            self._lent.add(worker)
        try:
            yield worker
        finally:
            with self._lock:
                self._lent.discard(worker)
                if fresh or self._closed:
                    worker.close()
                else:
                    self._keep(worker)

    def _keep(self, worker: Worker) -> None:
        def expire() -> None:
            with self._lock:
                if (worker, timer) in self._idle:
                    self._idle.remove((worker, timer))
                    worker.close()

        timer = threading.Timer(_IDLE_SECONDS, expire)
        timer.daemon = True
        timer.start()
        self._idle.append((worker, timer))

    def close(self) -> None:
        """Ends the workers that are busy too."""
        with self._lock:
            self._closed = True
            for worker, timer in self._idle:
                timer.cancel()
                worker.close()
            for worker in self._lent:
                worker.close()


_BY_PROCESS: dict[int, WorkerPool] = {}  # a forked process must not share its parent's workers


def pool_of_this_process() -> WorkerPool:
    """For tasks on somebody else's executor, which gives no notice when a run is over."""
    return _BY_PROCESS.setdefault(os.getpid(), WorkerPool())
