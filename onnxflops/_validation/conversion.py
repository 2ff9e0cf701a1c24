"""Validate our own conversion, and what that shares with validating somebody else's."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from onnxflops._errors import ModelError
from onnxflops._graph import samples
from onnxflops._graph.footprint import why_too_large
from onnxflops._graph.ir import Array, Graph
from onnxflops._report import Validation
from onnxflops._subject import Subject
from onnxflops._validation import metrics
from onnxflops._validation.judge import Probe, judge
from onnxflops._validation.probes import conversion_probes
from onnxflops._validation.runners import OnnxRunner, Runner

Feeds = Mapping[str, Array]
_SAMPLES = 2


def validate_conversion(subject: Subject, graph: Graph, original: Runner) -> Validation:
    opaque = [step for body in subject.main.walk() for step in body.steps if step.domain.startswith(("org.", "io."))]
    if opaque:
        return Validation("skipped", f"onnxruntime cannot run {opaque[0].op}, which has no ONNX form")
    probes = conversion_probes(graph, original.inner_tensors)
    converted = OnnxRunner(subject.model)
    try:
        return compare_runs(subject, graph, probes, original, converted.run, precision_bound(subject, graph))
    except ModelError as error:
        return Validation("skipped", str(error).rstrip("."))


def compare_runs(
    subject: Subject,
    graph: Graph,
    probes: Sequence[Probe],
    original: Runner,
    run_onnx: Callable[[Feeds, Sequence[str]], list[Array]],
    bound: float,
) -> Validation:
    """Raises what `run_onnx` raises."""
    if why := why_too_large(graph):
        return Validation("skipped", why)
    if not probes:
        return Validation("inconclusive", "the model's results are random, so two runs cannot be compared")
    bounds = samples.index_bounds(graph.inputs, graph.nodes)
    names, onnx_names = [probe.name for probe in probes], [probe.onnx_name for probe in probes]
    expected, actual = [], []
    for variant in range(_SAMPLES):
        feeds = {i.name: samples.draw(i, variant, bounds.get(i.name), subject.inputs) for i in subject.inputs}
        try:
            expected.append(dict(zip(names, original.run(feeds, names), strict=True)))
        except ModelError as error:
            return Validation("skipped", f"the original did not run: {str(error).rstrip('.')}")
        actual.append(dict(zip(names, run_onnx(feeds, onnx_names), strict=True)))
    return judge(probes, expected, actual, bound, original.runtime)


def precision_bound(subject: Subject, graph: Graph) -> float:
    """Float inputs do not mean float weights, and float16 weights do not mean float16 arithmetic."""
    weights = [weight.dtype for weight in subject.weights if weight.dtype in ("int4", "uint4", "int8", "uint8")]
    results = [(node, node.outputs[0]) for node in graph.nodes if node.outputs and not node.outputs[0].constant]
    computed = [result.dtype for node, result in results if "float" in result.dtype or "Quantize" in node.op]
    return metrics.bound_for([*weights, *computed])


def with_caveat(validation: Validation, caveat: str) -> Validation:
    return replace(validation, detail=f"{validation.detail}; {caveat.rstrip('.')}") if caveat else validation
