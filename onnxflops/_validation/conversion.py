"""Validate our own conversion, and what that shares with validating somebody else's."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx

from onnxflops._ir.errors import ModelError
from onnxflops._ir.graph import SOURCE_DOMAINS, Array, Graph
from onnxflops._onnx.load import OnnxModel
from onnxflops._onnx.program import compile_model
from onnxflops._ops.record import QUANTIZES, has_trait, op_of
from onnxflops._report.results import Validation
from onnxflops._trace import samples
from onnxflops._trace.dataflow import downstream
from onnxflops._trace.footprint import why_too_large
from onnxflops._trace.prepared import PreparedModel
from onnxflops._validation import metrics
from onnxflops._validation.judge import Probe, judge
from onnxflops._validation.probes import conversion_probes
from onnxflops._validation.runners import OnnxRunner, Runner

Feeds = Mapping[str, Array]
_SAMPLES = 2


def validate_conversion(prepared: PreparedModel, graph: Graph, original: Runner) -> Validation:
    if why := why_too_large(graph):  # before `inner_tensors`, which may run the original
        return Validation("skipped", why)
    opaque = [node for node in graph.nodes if node.domain in SOURCE_DOMAINS]
    probes = conversion_probes(graph, original.inner_tensors)
    if opaque and (not probes or _contracts_after_opaque(graph)):
        return Validation("skipped", f"onnxruntime cannot run {opaque[0].op}, which has no ONNX form")
    model = _cut_at(prepared.model, [probe.onnx_name for probe in probes]) if opaque else prepared.model
    try:
        result = compare_runs(
            prepared, graph, probes, original, OnnxRunner(model).run, precision_bound(prepared, graph)
        )
    except ModelError as error:
        return Validation("skipped", str(error).rstrip("."))
    return with_caveat(result, f"{opaque[0].op} and what follows it have no ONNX form to check" if opaque else "")


def _contracts_after_opaque(graph: Graph) -> bool:
    """If not, as with a detector's post-processing, the part that onnxruntime can run holds all the MACs."""
    beyond = downstream(graph, lambda node: node.domain in SOURCE_DOMAINS)
    return any(op_of(node).contracts for node in graph.nodes if not beyond.isdisjoint(node.outputs))


def _cut_at(model: OnnxModel, tensors: Sequence[str]) -> OnnxModel:
    cut = onnx.ModelProto()
    cut.CopyFrom(model.proto)
    needed = {name for step in compile_model(model, tensors).steps for name in step.outputs}
    del cut.graph.node[:], cut.graph.output[:], cut.graph.value_info[:]
    cut.graph.node.extend(
        n for n in model.proto.graph.node if n.op_type == "Constant" or not needed.isdisjoint(n.output)
    )
    return OnnxModel(cut)


def compare_runs(
    prepared: PreparedModel,
    graph: Graph,
    probes: Sequence[Probe],
    original: Runner,
    run_onnx: Callable[[Feeds, Sequence[str]], list[Array]],
    bound: float,
) -> Validation:
    """Raises what `run_onnx` raises."""
    if not probes:
        return Validation("inconclusive", "the model's results are random, so two runs cannot be compared")
    names, onnx_names = [probe.name for probe in probes], [probe.onnx_name for probe in probes]
    expected, actual = [], []
    for variant in range(_SAMPLES):
        feeds = samples.draw_all(prepared.inputs, graph, variant)
        try:
            expected.append(dict(zip(names, original.run(feeds, names), strict=True)))
        except ModelError as error:
            return Validation("skipped", f"the original did not run: {str(error).rstrip('.')}")
        actual.append(dict(zip(names, run_onnx(feeds, onnx_names), strict=True)))
    traced = {t.name: t.dims for node in graph.nodes for t in node.outputs} | {
        n: t.dims for n, t in graph.outputs.items()
    }
    for probe in probes if not graph.measured_at else ():
        if traced.get(probe.name) not in (None, ran := np.shape(expected[0][probe.name])):
            return Validation(
                "failed",
                f"{probe} was counted with the shape {traced[probe.name]}, but has {ran} in {original.runtime}",
            )
    return judge(probes, expected, actual, bound, original.runtime)


def precision_bound(prepared: PreparedModel, graph: Graph) -> float:
    """Float inputs do not mean float weights, and float16 weights do not mean float16 arithmetic."""
    weights = [weight.dtype for weight in prepared.weights if weight.dtype in ("int4", "uint4", "int8", "uint8")]
    results = [(node, node.outputs[0]) for node in graph.nodes if node.outputs and not node.outputs[0].constant]
    computed = [result.dtype for node, result in results if "float" in result.dtype or has_trait(node, QUANTIZES)]
    return metrics.bound_for([*weights, *computed])


def with_caveat(validation: Validation, caveat: str) -> Validation:
    return replace(validation, detail=f"{validation.detail}; {caveat.rstrip('.')}") if caveat else validation
