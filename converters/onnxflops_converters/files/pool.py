"""Workers that are kept between models, so that each pays for a framework's import once."""

from __future__ import annotations

import os
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from onnxflops_converters.files.worker import Worker
from onnxflops_ir.errors import ModelError

_IDLE_SECONDS = 10


class WorkerPool:
    """Lends each thread a worker of its own. One that is not borrowed again soon is ended."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: dict[Worker, tuple[Hashable, threading.Timer]] = {}
        self._lent: set[Worker] = set()
        self._closed = False

    @contextmanager
    def borrow(self, owner: Hashable) -> Iterator[Worker]:
        """A worker is lent again only to the same `owner`. Another's that is idle is ended, to bound their number."""
        with self._lock:
            if self._closed:
                raise ModelError("The run was interrupted.")
            own = next((worker for worker, (other, _) in self._idle.items() if other == owner), None)
            if (idle := own or next(iter(self._idle), None)) is not None:
                self._idle.pop(idle)[1].cancel()
                if own is None:
                    idle.close()
            self._lent.add(worker := own or Worker())
        try:
            yield worker
        finally:
            with self._lock:
                self._lent.discard(worker)
                if self._closed:
                    worker.close()
                else:
                    self._keep(worker, owner)

    def _keep(self, worker: Worker, owner: Hashable) -> None:
        def expire() -> None:
            with self._lock:
                if self._idle.get(worker) == (owner, timer):
                    del self._idle[worker]
                    worker.close()

        timer = threading.Timer(_IDLE_SECONDS, expire)
        timer.daemon = True
        timer.start()
        self._idle[worker] = owner, timer

    def close(self) -> None:
        """Ends the workers that are busy too."""
        with self._lock:
            self._closed = True
            for worker, (_, timer) in self._idle.items():
                timer.cancel()
                worker.close()
            for worker in self._lent:
                worker.close()


_BY_PROCESS: dict[int, WorkerPool] = {}  # a forked process must not share its parent's workers


def pool_of_this_process() -> WorkerPool:
    """For tasks on somebody else's executor, which gives no notice when a run is over."""
    return _BY_PROCESS.setdefault(os.getpid(), WorkerPool())
