"""From a model that is ready for the backend to its report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain

from onnxflops._count.checkpoints import coverage_notes, with_recomputation
from onnxflops._count.experts import Experts
from onnxflops._count.memory.peak import fused_peak, with_traced_shapes
from onnxflops._count.memory.precision import bytes_as, product_type
from onnxflops._count.method import Method
from onnxflops._count.post_processing import cut_notes
from onnxflops._count.pricing import Priced, custom_rule_for, price_graph
from onnxflops._count.repeats import with_repeats
from onnxflops._count.tally import Tally, node_rows
from onnxflops._ops.pricing import price_of
from onnxflops._passes.attention import score_shapes
from onnxflops._passes.backward import tensors_with_gradients, with_backward
from onnxflops._passes.canonical import Keep, canonical, folded, fused
from onnxflops._report.records import SCHEMA_VERSION
from onnxflops._report.results import DEFAULT_RULE, FamilyFlops, Report, TensorInfo, Uncounted, Validation
from onnxflops._trace.prepared import PreparedModel
from onnxflops._trace.samples import made_up_values
from onnxflops_ir.graph import ABSENT, INTERNAL, Graph, Node, data_inputs
from onnxflops_ir.network import Weight
from onnxflops_ir.record import RANDOM, SCALES, STANDS_FOR_DATA, has_trait
from onnxflops_ir.values import first_measured


def count_graph(prepared: PreparedModel, traced: Graph, validation: Validation, method: Method) -> Report:
    if method.weight_type:
        prepared = replace(prepared, weights=tuple(_stored_as(w, method.weight_type) for w in prepared.weights))
    if prepared.from_configuration and method.convention == "default":
        from onnxflops._passes.architecture import as_architecture_needs

        traced, differences = as_architecture_needs(traced)
        prepared = replace(prepared, notes=(*prepared.notes, *differences))
    keep = partial(_has_custom_rule, method)
    graph = canonical(traced, keep)
    ours = forward = _priced(graph, prepared, method)
    # A front end lets the framework differentiate a model that has a gradient of its own.
    has_backward = any(node.origin.phase == "backward" for node in traced.nodes)
    differentiates = method.training and not has_backward
    if differentiates:
        ours = _priced(_training_step(traced, prepared.weights, keep), prepared, method)
    priced, rule, flops_per_mac, notes = ours, DEFAULT_RULE, 2, list(prepared.notes)
    tool_flops = None
    if method.convention != "default":
        from onnxflops._count.conventions import CONVENTIONS
        from onnxflops._count.conventions.tool import tool_gradient

        convention = CONVENTIONS[method.convention]
        pricer = convention.pricer(traced, prepared)
        step = with_backward(traced, prepared.weights) if differentiates else traced
        priced = _in_families_of(graph, price_graph(step, pricer.price, method.rules, tool_gradient))
        rule, flops_per_mac = convention.rule, convention.flops_per_mac
        tool_flops = pricer.tool_flops(priced)
        notes += pricer.notes()

    if method.checkpointing:
        is_ours, ours = priced is ours, with_recomputation(ours, prepared.weights)
        priced = ours if is_ours else with_recomputation(priced, prepared.weights)
        notes += coverage_notes(ours)

    if prepared.schedule:
        prepared = replace(prepared, schedule=with_traced_shapes(prepared.schedule, traced))
    inference = graph
    if method.training and has_backward:
        inference = replace(graph, nodes=[node for node in graph.nodes if node.origin.phase == "forward"])
        forward = [item for item in forward if item.node.origin.phase == "forward"]
    experts = Experts(inference, prepared, forward)
    tally = Tally(prepared, inference, forward, priced, flops_per_mac, method.skip_zeros, experts)
    uncounted = dict.fromkeys(Uncounted(p.node.name, p.node.op, p.why_uncounted) for p in priced if p.why_uncounted)
    measured = traced.measured_at or first_measured(graph.nodes)
    totals, peak, mask_notes = replace(tally.totals(), tool_flops=tool_flops), tally.peak, []
    if method.skip_masked or method.for_device:
        from onnxflops._count.language.masks import Masks

        masks = Masks(traced)  # only now, since a look at a mask's values does not make the count measured
        unread = masks.unread_share([x for x in traced.inputs if x.name in prepared.cache_tensors])
        totals = replace(totals, unmasked_macs=masks.unmasked_macs(priced), unread_cache_share=unread)
        mask_notes = masks.notes
        if peak and method.for_device:
            scores = score_shapes(traced)
            peak = replace(peak, fused_bytes=fused_peak(tally.schedule, scores and scores | masks.indexer_shapes))
    return Report(
        schema_version=SCHEMA_VERSION,
        model=prepared.info,
        inputs=tuple(TensorInfo(item.name, item.shape, item.dtype) for item in prepared.inputs),
        outputs=tuple(TensorInfo(name, tensor.dims, tensor.dtype) for name, tensor in graph.outputs.items()),
        convention=method.convention,
        totals=totals,
        certainty="lower_bound" if uncounted else "measured" if measured or experts.measured_at else "exact",
        uncounted=tuple(uncounted),
        validation=validation,
        layers=tally.layers(),
        nodes=node_rows(priced, flops_per_mac, prepared.file_graph.by_step(prepared.main)),
        params_from="framework" if prepared.weights_from_framework else "weight_tensors",
        layer_separator=prepared.layer_separator,
        notes=(
            *notes,
            *tally.notes,
            *experts.notes,
            *(mask_notes if method.skip_masked else ()),
            *cut_notes(prepared, traced, uncounted),
            *_notes(prepared, graph, measured, forward),
            *(_training_notes(prepared, ours) if method.training else ()),
        ),
        peak=peak,
        rule=rule,
        training=method.training or has_backward,
        file_graph=prepared.file_graph.name,
        reconciliation=() if priced is ours else _reconcile(ours, priced, flops_per_mac),
    )


def _stored_as(weight: Weight, dtype: str) -> Weight:
    if not weight.elements:  # a buffer, which may hold several values in each element already
        return weight
    size = bytes_as(weight.elements, dtype)
    return replace(weight, dtype=dtype, stored_bytes=size, repacked=True, product_type=product_type(dtype))


def _priced(graph: Graph, prepared: PreparedModel, method: Method) -> list[Priced]:
    return with_repeats(price_graph(graph, price_of, method.rules), prepared)


def _has_custom_rule(method: Method, node: Node) -> bool:
    return custom_rule_for(node, method.rules) is not None


def _training_step(written: Graph, weights: Sequence[Weight], keep: Keep) -> Graph:
    """Functions are recognised first, so that their backward cost does not depend on the decomposition."""
    # A fusion would take a trainable scalar for a constant of the function.
    learned = {
        t.name for t in tensors_with_gradients(written, weights) if t.constant and t.dims is not None and t.size == 1
    }

    def stays(node: Node) -> bool:
        return keep(node) or (has_trait(node, SCALES) and any(tensor.name in learned for tensor in node.inputs))

    return folded(with_backward(fused(written, stays), weights), stays)


def _in_families_of(graph: Graph, priced: Sequence[Priced]) -> list[Priced]:
    """The nodes as written, each in the family of the canonical node that it became part of."""
    families = {
        traced: node.family or node.record.family
        for node in graph.nodes
        if node.family or len(node.stands_for) > 1 or node.domain == INTERNAL
        for traced in node.stands_for
    }
    nodes = (item.node.forward or item.node for item in priced)
    return [
        replace(item, family=families.get(next(iter(node.stands_for), node), item.family))
        for item, node in zip(priced, nodes, strict=True)
    ]


def _reconcile(ours: Sequence[Priced], theirs: Sequence[Priced], flops_per_mac: int) -> tuple[FamilyFlops, ...]:
    default: Counter[str] = Counter()
    convention: Counter[str] = Counter()
    for item in ours:
        default[item.family] += item.flops(2)
    for item in theirs:
        convention[item.family] += item.flops(flops_per_mac)
    families = [family for family, _ in (default + convention).most_common()]
    return tuple(FamilyFlops(family, default[family], convention[family]) for family in families)


def _macs_without_inputs(graph: Graph, priced: Sequence[Priced]) -> int:
    """Those of the products that depend on no input, no state and no random number."""
    data = {*graph.inputs, *(entry for entry, _ in graph.carried)}
    for node in graph.nodes:
        record = node.record
        if record.traits & (RANDOM | STANDS_FOR_DATA) or not data.isdisjoint(
            data_inputs(node) if record.shape_only_inputs else node.inputs
        ):
            data.update(node.outputs)
            data.discard(ABSENT)
    return sum([item.cost.macs for item in priced if item.cost.macs and data.isdisjoint(item.node.outputs)])


def _notes(prepared: PreparedModel, graph: Graph, measured: str, priced: Sequence[Priced]) -> list[str]:
    notes = made_up_values(prepared.inputs, graph.inputs) if measured else []
    if measured:
        given = all(item.data is not None or item.value is not None for item in prepared.inputs)
        sample = "the given inputs" if given else "a seeded random input (give a real one with --input-data)"
        notes.append(
            f"Shapes, trips or branches depend on the data, first at '{measured}', so the model ran on {sample}."
        )
    if ahead := _macs_without_inputs(graph, priced):
        notes.append(f"Of the MACs, {ahead:,} depend on no input, so an exporter could compute them ahead.")
    elif not measured and all(x.constant for x in chain(graph.results(), *(node.outputs for node in graph.nodes))):
        notes.append("No output depends on an input, and pointwise work on constants is free.")
    return notes


def _training_notes(prepared: PreparedModel, priced: Sequence[Priced]) -> Iterator[str]:
    if any(item.node.origin.phase == "backward" for item in priced):
        yield (
            "The work is forward plus backward of the graph as it runs at inference: no loss, optimizer, dropout, or "
            "branch that only training mode takes."
        )
    else:
        yield "No output depends differentiably on a trainable weight, so there is no backward pass."
    if any(weight.trainable is None for weight in prepared.weights):
        yield "The format does not say which weights are frozen, so all were taken as trainable."
