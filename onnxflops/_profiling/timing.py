"""Time a model in onnxruntime, whole and kernel by kernel."""

from __future__ import annotations

import json
import statistics
import tempfile
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx

from onnxflops._onnx import runtime
from onnxflops._onnx.load import OnnxModel, load
from onnxflops_ir.graph import Array
from onnxflops_ir.reading import name_nodes

WARM_UP = 3
_SECONDS = 1.5  # to aim for, where the user sets no number of runs
_FEWEST_RUNS, _MOST_RUNS = 10, 200
_MOST_EVENTS = 300_000  # onnxruntime stops recording at a million


@dataclass(frozen=True)
class KernelTimes:
    graph: onnx.GraphProto  # as the runtime optimised it
    seconds: Mapping[str, Sequence[float]]  # of each kernel, in each run


def quartiles(seconds: Sequence[float]) -> tuple[float, float, float]:
    low, median, high = statistics.quantiles(seconds, method="inclusive") if len(seconds) > 1 else [seconds[0]] * 3
    return low, median, high


def time_calls(call: Callable[[], object], runs: int | None) -> list[float]:
    def once() -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    quickest = min(once() for _ in range(WARM_UP))
    return [once() for _ in range(runs or max(_FEWEST_RUNS, min(_MOST_RUNS, int(_SECONDS / quickest))))]


def time_model(model: OnnxModel, feeds: Mapping[str, Array], threads: int, runs: int | None) -> list[float]:
    """Without the profiler, which adds to every kernel."""
    session = runtime.open_model(model, runtime.session_options(optimize=True, threads=threads))
    wanted = runtime.feeds_for(session, feeds)
    return time_calls(lambda: session.run(None, wanted), runs)


def time_kernels(model: OnnxModel, feeds: Mapping[str, Array], threads: int, runs: int, executions: int) -> KernelTimes:
    """`executions` is how many nodes one run executes."""
    with tempfile.TemporaryDirectory() as folder:
        options = runtime.session_options(optimize=True, threads=threads)
        options.enable_profiling = True
        options.profile_file_prefix = str(Path(folder, "profile"))
        options.optimized_model_filepath = str(Path(folder, "optimized.onnx"))
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
        session = runtime.open_model(model, options, lambda proto: name_nodes(proto.graph))
        wanted = runtime.feeds_for(session, feeds)
        affordable = _MOST_EVENTS // max(executions, 1)
        warm_up = WARM_UP if affordable > 2 * WARM_UP else 1
        for _ in range(warm_up + max(1, min(runs, affordable))):
            session.run(None, wanted)
        events = json.loads(Path(session.end_profiling()).read_bytes(), strict=False)
        return KernelTimes(load(Path(options.optimized_model_filepath)).proto.graph, _by_kernel(events, warm_up))


def _by_kernel(events: Sequence[dict[str, Any]], warm_up: int) -> dict[str, list[float]]:
    starts = sorted(event["ts"] for event in events if event["name"] == "model_run")[warm_up:]
    seconds: defaultdict[str, list[float]] = defaultdict(lambda: [0.0] * len(starts))
    for event in events:
        if event["name"].endswith("_kernel_time") and (run := bisect_right(starts, event["ts"])):
            seconds[event["name"].removesuffix("_kernel_time")][run - 1] += event["dur"] / 1e6
    return seconds
