"""A child process that contains a framework's crashes, log noise, temporary files and endless runs."""

from __future__ import annotations

import contextlib
import gc
import os
import pickle
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from typing import IO, Any, Self, TypeVar

from onnxflops_converters.common.stages import ReportStage
from onnxflops_ir.collector import collect_seldom
from onnxflops_ir.errors import ModelError

Result = TypeVar("Result")

_SETTINGS = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "PYTHONWARNINGS": "ignore",
}
_MOST_TASKS = 250  # for one child: TensorFlow keeps about a megabyte of each model for good
# On Windows, importing NumPy hangs while a thread reads descriptor 0 (numpy issue 24290): hence the duplicate.
_START = (
    "import os, pickle, sys; requests = os.fdopen(os.dup(0), 'rb'); sys.path[:] = pickle.load(requests); "
    "from {} import serve; serve(requests)"
)


class Worker:
    """Starts on the first call, and afresh after a crash, a time-out or very many calls."""

    def __init__(self) -> None:
        self._child: _Child | None = None
        self._lock = threading.RLock()
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(
        self,
        task: Callable[[ReportStage], Result],
        *,
        timeout: float | None,
        report_stage: ReportStage,
        is_script: bool = False,
    ) -> Result:
        """Run a picklable task in the child. Its exceptions are raised here."""
        with self._lock:
            if self._closed:
                raise ModelError("The run was interrupted.")
            if self._child is None or self._child.process.poll() is not None or self._child.tasks >= _MOST_TASKS:
                self._end_child()
                self._child = _Child(is_script)
            child = self._child
            child.tasks += 1
        child.send(pickle.dumps(task))  # unpacked by the main thread, since that can import a lot
        end, stage = time.monotonic() + (timeout or threading.TIMEOUT_MAX / 2), "starting"
        while True:
            try:
                kind, payload = child.messages.get(timeout=max(0.0, end - time.monotonic()))
            except queue.Empty:
                self._end_child()
                raise ModelError(
                    f"Timed out after {timeout:g} s while {stage}. Raise --timeout if it needs longer."
                ) from None
            if kind == "stage":
                report_stage(stage := payload)
            elif kind == "result":
                result: Result = payload
                return result
            elif kind == "error":
                raise payload
            else:
                cause = child.cause_of_death()
                self._end_child()
                raise ModelError(
                    f"The converter crashed while {stage} ({cause}). The file may be corrupt or too large for this "
                    "machine's memory; export it again" + (", or use --no-validate." if stage == "validating" else ".")
                )

    def close(self) -> None:
        """Safe to call from another thread, whose call then ends as a crash."""
        with self._lock:
            self._closed = True
            self._end_child()

    def _end_child(self) -> None:
        with self._lock:
            child, self._child = self._child, None
            if child is not None:
                child.end()


class _Child:
    def __init__(self, is_script: bool) -> None:
        self.messages: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self.tasks = 0
        self._folder = tempfile.mkdtemp(prefix="onnxflops-")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the child
        scratch = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), self._folder)
        # A file counts alike for everybody, whatever their GPU or keras.json. A script runs as it does for its author.
        alike: dict[str, str] = {
            "CUDA_VISIBLE_DEVICES": "-1",
            "KERAS_BACKEND": "tensorflow",
            "KERAS_HOME": self._folder,
        }
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START.format(__name__)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **_SETTINGS, **scratch, **({} if is_script else alike)},
            start_new_session=True,  # Ctrl-C reaches only the parent, which then ends the child
        )
        # Without the working folder, where a user's `keras.py` would shadow the real one.
        self.send([entry for entry in sys.path if entry])
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, message: object) -> None:
        assert self.process.stdin is not None
        with contextlib.suppress(OSError):  # the listener reports a dead child
            _write(self.process.stdin, message)

    def _listen(self) -> None:
        assert self.process.stdout is not None
        with self.process.stdout as replies, contextlib.suppress(Exception):  # whatever it is, the caller must hear
            while True:
                self.messages.put(pickle.load(replies))
        self.messages.put(("ended", None))

    def cause_of_death(self) -> str:
        try:
            status = self.process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            return "its reply could not be read"
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        with contextlib.suppress(ValueError):  # closed by another thread
            self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 2000))
            lines = self._log.read().decode(errors="replace").splitlines()
            fatal = [line for line in lines if "Check failed" in line or "Error" in line or "bad_alloc" in line]
            return f"{cause}: {fatal[-1].strip()[-200:]}" if fatal else str(cause)
        return str(cause)

    def end(self) -> None:
        with contextlib.suppress(AttributeError, OSError):  # Windows has no groups
            os.killpg(self.process.pid, signal.SIGKILL)  # with whatever a user's script started
        self.process.kill()
        self.process.wait()
        with contextlib.suppress(OSError):
            assert self.process.stdin is not None
            self.process.stdin.close()
        self._log.close()
        shutil.rmtree(self._folder, ignore_errors=True)


def serve(requests: IO[bytes]) -> None:
    """The child's side. The pipes move to other descriptors, so that no library's print can disturb them."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    tasks: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_receive, args=(requests, tasks), daemon=True).start()
    usual_pace = gc.get_threshold()
    collect_seldom()  # for the first task, which imports the framework
    while True:
        try:
            task = pickle.loads(tasks.get())
            _write(replies, ("result", task(lambda stage: _write(replies, ("stage", stage)))))
        except Exception as error:
            _write(replies, ("error", _portable(error)))
        gc.set_threshold(*usual_pace)


def _receive(requests: IO[bytes], tasks: queue.SimpleQueue[bytes]) -> None:
    """Also ends the child once the parent is gone, however that came about."""
    with contextlib.suppress(EOFError, OSError):
        while True:
            tasks.put(pickle.load(requests))
    shutil.rmtree(os.environ["TMPDIR"], ignore_errors=True)
    os._exit(0)


def _write(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _portable(error: Exception) -> Exception:
    """Only the text. TensorFlow makes an error's causes picklable, and unpickling those would import it."""
    if type(error).__module__.startswith("onnxflops"):
        return type(error)(str(error))
    portable = RuntimeError(f"{type(error).__name__}: {error}")
    portable.add_note("".join(traceback.format_exception(error)))
    return portable
