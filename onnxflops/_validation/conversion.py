"""Validate our own conversion, and what that shares with validating somebody else's."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np

from onnxflops._report.results import Validation
from onnxflops._trace import samples
from onnxflops._trace.dataflow import downstream
from onnxflops._trace.footprint import why_too_large
from onnxflops._trace.prepared import PreparedModel
from onnxflops._validation import metrics, rounding, ties
from onnxflops._validation.judge import Probe, judge
from onnxflops._validation.layers import LayerRunner, cut_at, piece_of
from onnxflops._validation.probes import conversion_probes, layer_probes, tensors_by_name
from onnxflops._validation.runners import OnnxRunner, Runner
from onnxflops_ir.errors import ModelError
from onnxflops_ir.graph import SOURCE_DOMAINS, Array, Graph, Node, Tensor
from onnxflops_ir.limits import MOST_VALIDATED_NODES
from onnxflops_ir.record import QUANTIZES, has_trait

Feeds = Mapping[str, Array]
_SAMPLES = 2
_MAGNIFIED = "each layer agrees on the original's own values, but the model magnifies rounding from end to end"


def validate_conversion(prepared: PreparedModel, graph: Graph, original: Runner) -> Validation:
    if why := why_too_large(graph):  # before `inner_tensors`, which may run the original
        return Validation("skipped", why)
    nodes = list(takewhile(lambda node: node.origin.trips == 1, graph.nodes[:MOST_VALIDATED_NODES]))
    if len(nodes) < len(graph.nodes) and prepared.info.format == "pytorch":
        result = _validate(prepared, replace(graph, nodes=nodes, outputs={}), original, is_whole=False)
        return with_caveat(result, f"only the first {len(nodes):,} nodes were run")
    if prepared.only_start:
        return _validate(prepared, replace(graph, outputs={}), original, is_whole=False)
    return _validate(prepared, graph, original, is_whole=True)


def _validate(prepared: PreparedModel, graph: Graph, original: Runner, *, is_whole: bool) -> Validation:
    opaque = [node for node in graph.nodes if node.domain in SOURCE_DOMAINS]
    probes = conversion_probes(graph, original.inner_tensors)
    cannot_run = f"onnxruntime cannot run {opaque[0].op}, which has no ONNX form" if opaque else ""
    if opaque and not probes:
        return Validation("skipped", cannot_run)
    try:
        result = _compare(prepared, graph, probes, original, is_whole=is_whole and not opaque)
        if result.status == "failed" and prepared.single_run and not opaque:
            result = _without_noise(prepared, graph, probes, original) or result
    except ModelError as error:
        return Validation("skipped", str(error).rstrip("."))
    if not opaque or result.status == "skipped":
        return result
    if result.status != "failed" and _contracts_after_opaque(graph):
        return Validation("skipped", f"{cannot_run}, and MACs follow it; before it, {result.detail}")
    return with_caveat(result, f"{opaque[0].op} and what follows it have no ONNX form to check")


def _compare(
    prepared: PreparedModel, graph: Graph, probes: Sequence[Probe], original: Runner, *, is_whole: bool
) -> Validation:
    """From end to end, except where rounding would build up or has tipped a choice."""
    bound = precision_bound(prepared, graph)
    result, may_tie = None, any(map(ties.chooses, graph.nodes))
    if not probes or not any("int" in dtype for dtype in _precisions(prepared, graph)):
        model = prepared.model if is_whole else cut_at(prepared.model, [probe.onnx_name for probe in probes])
        try:
            result = compare_runs(prepared, graph, probes, original, OnnxRunner(model).run, bound)
        except ModelError:  # another choice need not fit the shapes that were recorded
            if not (may_tie and prepared.measured_at):
                raise
        if result and (result.status != "failed" or not (may_tie or bound == metrics.FLOAT_BOUND)):
            return result
    layers = layer_probes(graph, original.inner_tensors)
    try:
        by_layer = _compare_layers(prepared, graph, layers, original, bound)
    except ModelError:
        if result is None:
            raise
        return result
    if result is None or (may_tie and by_layer.status != "skipped"):
        return by_layer
    if by_layer.status == "passed":
        return Validation("inconclusive", f"{_MAGNIFIED}: {result.detail}")
    return result


def _without_noise(
    prepared: PreparedModel, graph: Graph, probes: Sequence[Probe], original: Runner
) -> Validation | None:
    """None unless all that differs is rounding error, which a made-up loss can leave of every gradient."""
    if precision_bound(prepared, graph) != metrics.FLOAT_BOUND:
        return None
    names = [probe.name for probe in probes]
    runner = OnnxRunner(cut_at(prepared.model, names))
    feeds = {name: read() for name, read in prepared.model.held.items()} | samples.draw_all(prepared.inputs, graph, 0)

    def run(values: Feeds) -> Feeds:
        return dict(zip(names, runner.run(values, names), strict=True))

    try:
        wanted, got = dict(zip(names, original.run(feeds, names), strict=True)), run(feeds)
        noise = rounding.decided_by_rounding(run, feeds, wanted, got)
    except ModelError:  # another choice need not fit the shapes that were recorded
        return None
    rest = [probe for probe in probes if probe.name not in noise]
    if not noise or judge(rest, [wanted], [got], metrics.FLOAT_BOUND, original.runtime).status == "failed":
        return None
    first = next(probe for probe in probes if probe.name in noise)
    return Validation("inconclusive", f"rounding decides {first}, where terms cancel, and the rest agrees")


def _compare_layers(
    prepared: PreparedModel, graph: Graph, probes: Sequence[Probe], original: Runner, bound: float
) -> Validation:
    names = [probe.name for probe in probes]
    cuts = set(names) - graph.outputs.keys()
    runner, tensors = LayerRunner(prepared.model, cuts), tensors_by_name(graph)
    choices = [name for name in names if any(map(ties.chooses, piece_of(tensors[name], cuts)))]
    settings = [item.name for item in prepared.inputs if item.value is not None]

    expected, actual, undecided = [], [], []
    for variant in range(1 if prepared.single_run else _SAMPLES):
        feeds = samples.draw_all(prepared.inputs, graph, variant)
        try:
            wanted = dict(zip(names, map(np.asarray, original.run(feeds, names)), strict=True))
        except ModelError as error:
            return _did_not_run(error)
        feeds |= {name: wanted[name] for name in cuts}
        got = runner.run(feeds, names)
        differing = [name for name in choices if _differs(wanted[name], got[name], bound)]
        for name in _tied(differing, tensors, runner, feeds, wanted, got):
            got[name] = wanted[name]
            differing.remove(name)
        nudged = [runner.run(moved, differing) for moved in ties.nudged(feeds, settings, bound)] if differing else []
        for name in differing:
            settled = ties.settled(wanted[name], got[name], [other[name] for other in nudged], bound)
            got[name] = wanted[name] if settled is None else settled
            undecided += [name] if settled is None else []
        expected.append(wanted)
        actual.append(got)
    result = _judge_runs(graph, probes, expected, actual, bound, original.runtime)
    if result.status == "failed" or not undecided:
        return result
    tied = next(probe for probe in probes if probe.name in undecided)
    return Validation(
        "inconclusive", f"rounding decides {tied}, where a choice sits on a tie, and the rest agrees; try --input-data"
    )


def _tied(
    names: Sequence[str], tensors: Mapping[str, Tensor], runner: LayerRunner, feeds: Feeds, wanted: Feeds, got: Feeds
) -> list[str]:
    """The results of rankings in which both runtimes made a right choice."""
    rankings = {name: node for name in names if (node := ties.ranking_behind(tensors[name]))}
    missing = list({node.inputs[0].name for node in rankings.values()} & runner.computed - feeds.keys())
    scores = {**feeds, **(runner.run(feeds, missing) if missing else {})}
    return [
        name
        for name, node in rankings.items()
        if node.inputs[0].name in scores
        and ties.is_as_good(tensors[name], node, scores[node.inputs[0].name], wanted[name], got[name])
    ]


def _differs(wanted: Array, got: Array, bound: float) -> bool:
    exact = bound == metrics.FLOAT_BOUND
    is_judged = wanted.dtype.kind in "biuf" and (exact or not metrics.is_discrete(wanted) or wanted.shape != got.shape)
    return is_judged and metrics.distance(wanted, got, centred=exact) > bound


def _did_not_run(error: ModelError) -> Validation:
    return Validation("skipped", f"the original did not run: {str(error).rstrip('.')}")


def _contracts_after_opaque(graph: Graph) -> bool:
    """If not, as with a detector's post-processing, the part that onnxruntime can run holds all the MACs."""
    beyond = downstream(graph, lambda node: node.domain in SOURCE_DOMAINS)
    return any(node.record.contracts for node in graph.nodes if not beyond.isdisjoint(node.outputs))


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

    def run_original(feeds: Feeds) -> Feeds:
        return dict(zip(names, original.run(feeds, names), strict=True))

    inputs, expected, actual = [], [], []
    for variant in range(1 if prepared.single_run else _SAMPLES):
        inputs.append(feeds := samples.draw_all(prepared.inputs, graph, variant))
        try:
            expected.append(run_original(feeds))
        except ModelError as error:
            if not expected:
                return _did_not_run(error)
            break  # the second input is one that we made up, and may be a singular matrix
        actual.append(dict(zip(names, run_onnx(feeds, onnx_names), strict=True)))
    result = _judge_runs(graph, probes, expected, actual, bound, original.runtime)
    if result.status != "failed" or prepared.single_run or bound != metrics.FLOAT_BOUND:
        return result
    try:
        sound = [
            run[1:]
            for run in zip(inputs, expected, actual, strict=False)
            if not rounding.is_ill_conditioned(run_original, *run)
        ]
    except ModelError:
        return result
    if not sound:
        return Validation("inconclusive", f"the last digits of the input change the original as much: {result.detail}")
    return _judge_runs(graph, probes, [run[0] for run in sound], [run[1] for run in sound], bound, original.runtime)


def _judge_runs(
    graph: Graph,
    probes: Sequence[Probe],
    expected: Sequence[Feeds],
    actual: Sequence[Feeds],
    bound: float,
    runtime: str,
) -> Validation:
    traced = {name: tensor.dims for name, tensor in tensors_by_name(graph).items()}
    for probe in probes if not graph.measured_at else ():
        if traced.get(probe.name) not in (None, ran := np.shape(expected[0][probe.name])):
            return Validation(
                "failed",
                f"{probe} was counted with the shape {traced[probe.name]}, but has {ran} in {runtime}",
            )
    return judge(probes, expected, actual, bound, runtime)


def precision_bound(prepared: PreparedModel, graph: Graph) -> float:
    return metrics.bound_for(_precisions(prepared, graph))


def _precisions(prepared: PreparedModel, graph: Graph) -> list[str]:
    """Float inputs do not mean float weights, and float16 weights do not mean float16 arithmetic."""
    weights = [
        x.dtype for x in prepared.weights if x.elements and x.dtype in ("int2", "int4", "uint4", "int8", "uint8")
    ]
    results = [(node, result) for node in graph.nodes for result in node.outputs if not result.constant]
    computed = [result.dtype for node, result in results if "float" in result.dtype or _rounds_to_integers(node)]
    in_float32 = prepared.widened
    return [dtype for dtype in (*weights, *computed) if not (in_float32 and dtype == "bfloat16")]


def _rounds_to_integers(node: Node) -> bool:
    """Each runtime interpolates between integers in a fixed-point arithmetic of its own."""
    return has_trait(node, QUANTIZES) or (node.op == "Resize" and node.attribute("mode", "nearest") != "nearest")


def with_caveat(validation: Validation, caveat: str) -> Validation:
    return replace(validation, detail=f"{validation.detail}; {caveat.rstrip('.')}") if caveat else validation
