"""From a model that is ready for the backend to its report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from onnxflops._canonical import canonicalize
from onnxflops._cost import Cost, repeated
from onnxflops._graph import values
from onnxflops._graph.ir import Graph
from onnxflops._pricing import (
    FROM_CONSTANTS,
    CustomRules,
    Priced,
    custom_rule_for,
    default_price,
    first_output_shape,
    price_nodes,
)
from onnxflops._report import (
    SCHEMA_VERSION,
    LayerCount,
    NodeCount,
    Report,
    TensorInfo,
    Totals,
    Uncounted,
    Validation,
)
from onnxflops._subject import Subject, Weight


@dataclass(frozen=True)
class Method:
    """How to count."""

    rules: CustomRules = field(default_factory=dict)


def count_graph(subject: Subject, graph: Graph, validation: Validation, method: Method) -> Report:
    """Brings `graph` to its canonical form on the way."""
    canonicalize(graph, keep=lambda node: custom_rule_for(node, method.rules) is not None)
    priced = price_nodes(graph.nodes, partial(default_price, custom=method.rules))
    nodes = _node_rows(priced)
    uncounted = dict.fromkeys(Uncounted(p.node.name, p.node.op, p.why_uncounted) for p in priced if p.why_uncounted)
    measured = values.current().measured
    return Report(
        schema_version=SCHEMA_VERSION,
        model=subject.info,
        inputs=tuple(TensorInfo(item.name, item.shape, item.dtype) for item in subject.inputs),
        outputs=tuple(TensorInfo(name, tensor.dims, tensor.dtype) for name, tensor in graph.outputs.items()),
        convention="default",
        totals=_totals(nodes, subject),
        certainty="lower_bound" if uncounted else "measured" if measured else "exact",
        uncounted=tuple(uncounted),
        validation=validation,
        layers=_layer_rows(nodes, subject.weights),
        nodes=nodes,
        params_from="framework" if subject.weights_from_framework else "weight_tensors",
        layer_separator=subject.layer_separator,
        notes=(*subject.notes, *_notes(subject, graph, measured)),
    )


def _node_rows(priced: Sequence[Priced]) -> tuple[NodeCount, ...]:
    """One row for a node that ran several times at one cost, as in a loop that was traced trip by trip."""
    first: dict[tuple[object, ...], Priced] = {}
    times: Counter[tuple[object, ...]] = Counter()
    for item in priced:
        key = (item.node.name, item.node.op, item.node.layer, item.cost, item.why_uncounted)
        first.setdefault(key, item)
        times[key] += 1
    return tuple(_node_row(item, repeated(item.cost, runs=times[key])) for key, item in first.items())


def _node_row(item: Priced, cost: Cost) -> NodeCount:
    return NodeCount(
        name=item.node.name,
        op=item.node.op,
        layer=item.node.layer,
        macs=int(cost.macs),
        flops=int(cost.flops),
        formula=f"uncounted: {item.why_uncounted}" if item.why_uncounted else cost.formula or "free",
        family=item.family,
        arithmetic=int(cost.arithmetic),
        comparisons=int(cost.comparisons),
        transcendentals=int(cost.transcendentals),
        output_shape=first_output_shape(item.node),
    )


def _layer_rows(nodes: Sequence[NodeCount], weights: Sequence[Weight]) -> tuple[LayerCount, ...]:
    macs: Counter[str] = Counter()
    flops: Counter[str] = Counter()
    params: Counter[str] = Counter()
    for node in nodes:
        macs[node.layer] += node.macs
        flops[node.layer] += node.flops
    for weight in weights:
        params[weight.layer] += weight.elements
    # A layer stands where it first works, not where an exporter prepares its weights.
    working = [node.layer for node in nodes if node.formula != FROM_CONSTANTS.formula]
    return tuple(LayerCount(name, macs[name], flops[name], params[name]) for name in dict.fromkeys([*working, *params]))


def _totals(nodes: Sequence[NodeCount], subject: Subject) -> Totals:
    weights = subject.weights
    knows_trainable = subject.weights_from_framework and all(weight.trainable is not None for weight in weights)
    return Totals(
        macs=sum(node.macs for node in nodes),
        flops=sum(node.flops for node in nodes),
        params=sum(weight.elements for weight in weights),
        trainable_params=sum(weight.elements for weight in weights if weight.trainable) if knows_trainable else None,
        batch_norm_statistics=sum(weight.elements for weight in weights if weight.is_statistic),
    )


def _notes(subject: Subject, graph: Graph, measured: Sequence[str]) -> list[str]:
    notes = []
    if measured:
        given = all(item.data is not None or item.value is not None for item in subject.inputs)
        sample = "the given inputs" if given else "a seeded random input (give a real one with --input-data)"
        notes.append(
            f"Shapes, trips or branches depend on the data, first at '{measured[0]}', so the model ran on {sample}."
        )
    if all(tensor.constant for tensor in graph.results()):
        notes.append("No output depends on an input, so all of the graph's work is on constants, which is free.")
    return notes
