"""Run a model, and put each layer's time beside its work."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import onnx.inliner

from onnxflops._count.memory.storage import Storage
from onnxflops._count.memory.traffic import traffic_of
from onnxflops._count.method import ProfileSettings
from onnxflops._onnx import runtime
from onnxflops._onnx.load import OnnxModel
from onnxflops._passes.canonical import canonical
from onnxflops._profiling import machine
from onnxflops._profiling.attribution import attribute, kernels_in
from onnxflops._profiling.timing import quartiles, time_kernels, time_model
from onnxflops._report.profile import LayerTime, Profile, Timing
from onnxflops._report.results import Report
from onnxflops._trace import samples
from onnxflops._trace.footprint import why_too_large
from onnxflops._trace.prepared import PreparedModel
from onnxflops_ir.errors import ModelError
from onnxflops_ir.graph import INTERNAL, Array, Graph
from onnxflops_ir.reading import read_model
from onnxflops_ir.record import VIEWS, has_trait


@dataclass
class _Group:
    """The kernels whose main work lies in one layer."""

    seconds: list[Sequence[float]] = field(default_factory=list)
    layers: dict[str, None] = field(default_factory=dict)
    flops: int = 0
    moved: int = 0


def without_functions(prepared: PreparedModel) -> PreparedModel:
    """The runtime would inline them under names of its own, which no row could be matched with."""
    if all(function.domain == INTERNAL for function in prepared.model.proto.functions):
        return prepared
    model = OnnxModel(onnx.inliner.inline_local_functions(prepared.model.in_memory().proto))
    return replace(prepared, file=model, main=read_model(model.proto, prepared.main.outputs))


def feeds_of(prepared: PreparedModel, graph: Graph) -> dict[str, Array]:
    if why := why_too_large(graph):
        raise ModelError(f"The model cannot be profiled: {why}.")
    return samples.draw_all(prepared.inputs, graph, variant=0)


def timing_of(name: str, seconds: Sequence[float], flops: int) -> Timing:
    low, median, high = quartiles(seconds)
    return Timing(name, len(seconds), median, low, high, flops / median)


def profile(
    prepared: PreparedModel, written: Graph, report: Report, feeds: Mapping[str, Array], settings: ProfileSettings
) -> Profile:
    if prepared.weightless_inputs:
        raise ModelError("The model has no weights, so it cannot run. `onnxflops count` needs none.")
    try:
        seconds = time_model(prepared.model, feeds, settings.threads, settings.runs)
        executions = sum(node.runs for node in written.nodes)
        kernels = time_kernels(prepared.model, feeds, settings.threads, len(seconds), executions)
    except Exception as error:  # onnxruntime's errors share no base class
        raise ModelError(
            f"onnxruntime cannot run this model, so it cannot be profiled: {runtime.summary_of(error)}. "
            "`onnxflops count` does not need to run it."
        ) from None
    flops: Counter[str] = Counter()
    for row in report.nodes:
        flops[row.name] += row.flops
    moved: Counter[str] = Counter()
    counted = canonical(written, keep=lambda node: False)
    for node, traffic in traffic_of(counted, Storage(counted)).items():
        moved[node.name] += traffic.read + traffic.written
    shown = {layer.name for layer in report.layers if layer.flops or layer.params}
    groups: dict[str, _Group] = {}
    unattributed = 0.0
    timed = []
    added: set[str] = set()
    for kernel, nodes in attribute(list(kernels_in(kernels.graph)), written.nodes).items():
        if kernel not in kernels.seconds:  # in a branch that was not taken
            continue
        timed.append(kernels.seconds[kernel])
        if not nodes:
            unattributed += quartiles(kernels.seconds[kernel])[1]
            continue
        main = max(nodes, key=lambda node: flops[node.name])
        group = groups.setdefault(main.layer, _Group())
        group.seconds.append(kernels.seconds[kernel])
        group.layers |= dict.fromkeys(
            node.layer for node in nodes if node.layer in shown and not has_trait(node, VIEWS)
        )
        group.flops += sum(flops[name] for name in {node.name for node in nodes} - added)
        added.update(node.name for node in nodes)  # the kernels of an expansion share their node
        group.moved += moved.pop(main.name, 0)  # what is fused into it stays in registers
    peak = settings.peak_flops or machine.peak_flops_per_second(settings.threads)
    bandwidth = settings.bandwidth or machine.peak_bytes_per_second(settings.threads)
    order = {layer.name: index for index, layer in enumerate(report.layers)}
    layers = [_row(name, groups[name], peak / bandwidth) for name in sorted(groups, key=lambda n: order.get(n, 0))]
    # A stall hits another kernel in each run, so it is in every run's sum and in no kernel's median.
    in_a_run = quartiles([sum(run) for run in zip(*timed, strict=True)] or [0.0])[1]
    return Profile(
        threads=settings.threads,
        timings=(timing_of("onnxruntime", seconds, report.totals.flops),),
        peak_flops_per_second=float(peak),
        bytes_per_second=float(bandwidth),
        peak_flops_given=settings.peak_flops is not None,
        bandwidth_given=settings.bandwidth is not None,
        layers=tuple(layers),
        unattributed_seconds=unattributed,
        stall_seconds=max(0.0, in_a_run - unattributed - sum(layer.median_seconds for layer in layers)),
    )


def _row(name: str, group: _Group, ridge: float) -> LayerTime:
    low, median, high = quartiles([sum(run) for run in zip(*group.seconds, strict=True)])
    return LayerTime(
        name=name,
        fused_layers=tuple(layer for layer in group.layers if layer != name),
        flops=group.flops,
        bytes_moved=group.moved,
        median_seconds=median,
        spread_seconds=high - low,
        flops_per_second=group.flops / median if median else 0.0,
        bound="compute" if group.flops > ridge * group.moved else "memory",
    )
