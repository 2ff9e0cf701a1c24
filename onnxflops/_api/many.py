"""Count many models on an executor. One that fails becomes a row with its error, and the rest finish."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any
from uuid import uuid4

from onnxflops._api.caching import Slot, slot_for
from onnxflops._api.entries import Entry, entries_of
from onnxflops._api.model_files import info_of
from onnxflops._api.options import Options
from onnxflops._api.running import Launcher
from onnxflops._compare.difference import diff_reports
from onnxflops._compare.findings import findings_for, warnings_for
from onnxflops._compare.names import with_distinct_names
from onnxflops._report.comparison import Comparison, Failure
from onnxflops._report.difference import Diff
from onnxflops._report.records import SCHEMA_VERSION
from onnxflops._report.results import Report
from onnxflops_converters.common.installing import install_command
from onnxflops_converters.files.detect import Detected
from onnxflops_converters.files.pool import WorkerPool, pool_of_this_process
from onnxflops_ir.errors import ModelError, describe_bug, raises_bugs

Progress = Callable[[int, int], None]  # models done, and in all
Outcome = Report | str | Exception  # a report, an error for its row, or a bug of ours to raise
_MOST_DEFAULT_JOBS = 4  # each may hold a framework and a model


def compare_models(
    models: Sequence[Any] | Mapping[str, Any],
    options: Options,
    jobs: int | None,
    executor: Executor | None,
    progress: Progress,
) -> Comparison:
    if jobs is not None and jobs < 1:
        raise ModelError(f"The number of jobs must be 1 or more, not {jobs}.")
    rows = _counted(entries_of(models, options), jobs, executor, progress)
    reports = [row for row in rows if isinstance(row, Report)]
    words = (tuple(findings_for(reports)), tuple(warnings_for(reports))) if reports else ()
    return Comparison(SCHEMA_VERSION, tuple(rows), *words)


def diff_models(before: Any, after: Any, options: Options, progress: Progress) -> Diff:
    entries = []
    for model in (before, after):
        if len(found := entries_of([model], options)) > 1:
            raise ModelError(f"{info_of(model).name} holds {len(found):,} models. Give diff one, or use compare.")
        entries += found
    # A missing file is reported before the other model is counted.
    rows = [entry for entry in entries if isinstance(entry, Failure)] or _counted(entries, None, None, progress)
    if errors := [f"{row.model.name}: {row.error}" for row in rows if isinstance(row, Failure)]:
        raise ModelError("\n".join(errors))
    return diff_reports(*(row for row in rows if isinstance(row, Report)))


def _counted(
    entries: Sequence[Entry | Report | Failure], jobs: int | None, executor: Executor | None, progress: Progress
) -> list[Report | Failure]:
    results = {index: entry for index, entry in enumerate(entries) if not isinstance(entry, Entry)}
    with ExitStack() as stack:
        pool, run_id = None, uuid4().hex
        if executor is None:
            executor = stack.enter_context(ThreadPoolExecutor(jobs or min(os.cpu_count() or 1, _MOST_DEFAULT_JOBS)))
            pool = WorkerPool()
            stack.callback(pool.close)  # before the executor waits for its threads, which wait for the workers
        pending: dict[Future[Outcome], tuple[int, Entry, Slot | None]] = {}
        stack.callback(lambda: [future.cancel() for future in pending if not future.done()])
        for index, entry in enumerate(entries):
            if not isinstance(entry, Entry):
                continue
            slot = slot_for(entry.model, entry.options)
            if cached := slot and slot.read():
                results[index] = _row(entry, cached)
            elif isinstance(file := entry.model, Detected):
                if pool is None:  # another machine has another working folder
                    file = replace(file, path=file.path.absolute())
                pending[executor.submit(_count, file, entry.options, pool, run_id)] = index, entry, slot
            else:
                results[index] = _row(entry, _count(entry.model, entry.options, pool, run_id))
            progress(len(results), len(entries))
        for future in as_completed(pending):
            index, entry, slot = pending[future]
            results[index] = row = _row(entry, _outcome(future))
            if slot and isinstance(row, Report):
                slot.write(row)
            progress(len(results), len(entries))
    return with_distinct_names([results[index] for index in range(len(entries))])


def _count(model: Any, options: Options, pool: WorkerPool | None, run_id: str) -> Outcome:
    """This is all that runs on the executor."""
    try:
        return Launcher(pool=pool or pool_of_this_process(), run_id=run_id).count(model, replace(options, cache=False))
    except ModelError as error:
        return str(error)
    except Exception as error:
        return error if raises_bugs() else describe_bug(error)  # raised here, it would pass for a lost model


def _outcome(future: Future[Outcome]) -> Outcome:
    try:
        return future.result()
    except Exception as error:
        return f"The executor lost this model ({type(error).__name__}: {str(error)[:200]}). Run it again."


def _row(entry: Entry, outcome: Outcome) -> Report | Failure:
    if isinstance(outcome, Exception):
        raise outcome
    info = entry.info
    if isinstance(outcome, str):
        return Failure(info, outcome)
    return replace(outcome, model=replace(info, format=outcome.model.format))


@contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    try:
        from distributed import Client
    except ImportError:
        raise ModelError(f"--scheduler needs Dask. Run: {install_command('dask')}") from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ModelError(
            f"No Dask scheduler answers at {address} ({error}). Give an address such as tcp://127.0.0.1:8786."
        ) from None
    with client:
        if not client.nthreads():
            raise ModelError(f"The Dask scheduler at {address} has no workers. Start one with `dask worker {address}`.")
        yield client.get_executor(pure=False)
