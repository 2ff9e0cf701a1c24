"""Bound work in this process by the timeout. A worker could be killed, but its start would double a usual count."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable
from typing import TypeVar

from onnxflops_converters.common.stages import ReportStage
from onnxflops_ir.limits import Deadline

Result = TypeVar("Result")
_GRACE_SECONDS = 0.25  # for the work's own check of the deadline, whose message names the node


def run_bounded(task: Callable[[ReportStage], Result], deadline: Deadline, report_stage: ReportStage) -> Result:
    """The task gets a thread, since nothing interrupts a kernel of onnxruntime. Given up, it ends at its next check."""
    stage, done = "starting", threading.Event()
    results: list[Result] = []  # a Future would import logging
    errors: list[BaseException] = []

    def enter(next_stage: str) -> None:
        nonlocal stage
        deadline.check(f"while {stage}")
        report_stage(stage := next_stage)

    def work() -> None:
        try:
            results.append(task(enter))
        except BaseException as error:
            errors.append(error)
        finally:
            done.set()

    thread = threading.Thread(target=contextvars.copy_context().run, args=(work,), name="onnxflops-bounded")
    try:
        thread.start()
        while not done.wait(_GRACE_SECONDS):  # in steps, since Ctrl-C does not end a wait on Windows
            if deadline.remaining < -_GRACE_SECONDS:
                deadline.check(f"while {stage}")
    finally:
        deadline.expire()
    thread.join()
    if errors:
        raise errors.pop()
    return results[0]
