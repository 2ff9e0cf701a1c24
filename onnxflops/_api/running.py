"""Decide where a task runs: a file that needs a framework in a worker, anything else in this process."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from onnxflops._api.bounded import run_bounded
from onnxflops._api.model_files import identified, is_onnx
from onnxflops._api.options import Options
from onnxflops._count.method import Method
from onnxflops._report.results import Report
from onnxflops_converters.common.stages import ReportStage, ignore_stage
from onnxflops_converters.files.detect import Detected
from onnxflops_converters.files.kinds import KINDS
from onnxflops_ir.collector import collecting_seldom
from onnxflops_ir.errors import ModelError
from onnxflops_ir.limits import Deadline

if TYPE_CHECKING:
    from onnxflops_converters.files.pool import WorkerPool

_NEED_WEIGHTS = ("convert", "profile", "validate")


@dataclass(frozen=True, eq=False, repr=False)
class Launcher:
    report_stage: ReportStage = ignore_stage
    pool: WorkerPool | None = None  # with one, every file goes to a worker; without, only those that need a framework
    run_id: str = ""  # tells the calls of `compare` apart, since a pool can outlive one

    def count(self, model: Any, options: Options) -> Report:
        model = identified(model)
        if options.method.rules and self._needs_worker(model):
            return self._count_with_rules(model, options)
        slot = None
        if options.caches(model):
            from onnxflops._api.caching import slot_for

            slot = slot_for(model, options)
        if cached := slot and slot.read():
            return cached
        report: Report = self.run("count", model, options)
        if slot:
            slot.write(report)
        return report

    def _count_with_rules(self, file: Detected, options: Options) -> Report:
        """The caller's rules cannot be sent to a worker, so the worker only converts, and this process counts."""
        from onnxflops._api import tasks

        method = options.method
        # Nor can a decoder or a module's training step be sent back from one.
        is_module = file.kind == "code" or KINDS[file.kind].module in ("catalogs", "huggingface", "pytorch")
        if options.request.tokens or (method.training and is_module):
            with user_errors():
                return tasks.count(file, options, self.report_stage)
        without_rules = replace(options, method=Method(method.convention, method.training))
        prepared, validation = self.run("prepare", file, without_rules)
        return tasks.count_prepared(prepared, validation, options)

    def run(self, task: str, model: Any, options: Options, **arguments: Any) -> Any:
        """Run the function of tasks.py with this name. By name, so that a parent need not import the backend."""
        model = identified(model)
        if task in _NEED_WEIGHTS and isinstance(model, Detected) and not KINDS[model.kind].has_weights:
            raise ModelError(
                f"{model.source} is counted from its sizes alone, so there are no weights to {task}. Use `count`, "
                f"whose --device bounds the time; or load the model in a script, and {task} FILE.py:NAME."
            )
        if is_onnx(model) and not self._needs_worker(model):
            deadline = Deadline(options.timeout)
            call = partial(_call, task, model, replace(options, deadline=deadline), arguments)
            return run_bounded(call, deadline, self.report_stage)
        call = partial(_call, task, model, options, arguments)
        if not self._needs_worker(model):
            with collecting_seldom():
                return call(self.report_stage)
        from onnxflops_converters.files.worker import Worker

        with user_errors():
            is_script = model.kind == "code"
            # Code could change what later models give, so its worker serves only the same script in the same run.
            owner = (model.path, self.run_id) if is_script else object() if options.request.trust_code else None
            with self.pool.borrow(owner) if self.pool else Worker() as worker:
                return worker.call(call, timeout=options.timeout, report_stage=self.report_stage, is_script=is_script)

    def _needs_worker(self, model: Any) -> bool:
        return isinstance(model, Detected) and (model.kind != "onnx" or self.pool is not None)


@contextmanager
def user_errors() -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(str(error)) from None
    except MemoryError:
        raise ModelError("The machine ran out of memory. Use a smaller input, or --no-validate.") from None


def _call(task: str, model: Any, options: Options, arguments: dict[str, Any], report_stage: ReportStage) -> Any:
    from onnxflops._api import tasks

    with user_errors():
        return getattr(tasks, task)(model, options, report_stage, **arguments)
