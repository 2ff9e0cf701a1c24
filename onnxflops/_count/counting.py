"""From a model that is ready for the backend to its report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial

from onnxflops._count.method import Method
from onnxflops._count.pricing import FROM_CONSTANTS, Priced, custom_rule_for, price_nodes, price_with, registered_price
from onnxflops._count.storage import operands_of
from onnxflops._count.tally import Tally, node_rows
from onnxflops._ir import values
from onnxflops._ir.cost import Cost
from onnxflops._ir.graph import Graph, Node, Tensor
from onnxflops._ops.registry import Price
from onnxflops._passes.backward import tensors_with_gradients, with_backward
from onnxflops._passes.canonical import canonicalize
from onnxflops._report.results import (
    DEFAULT_RULE,
    SCHEMA_VERSION,
    FamilyFlops,
    Report,
    TensorInfo,
    Uncounted,
    Validation,
)
from onnxflops._trace.prepared import PreparedModel
from onnxflops._trace.resizing import grown_batch_notes


def count_graph(prepared: PreparedModel, graph: Graph, validation: Validation, method: Method) -> Report:
    """Brings `graph` to its canonical form on the way."""
    gradients = tensors_with_gradients(graph, prepared.weights) if method.training else None
    rule, flops_per_mac, as_written, notes = DEFAULT_RULE, 2, None, list(prepared.notes)
    if method.convention != "default":
        from onnxflops._count.conventions import CONVENTIONS

        convention = CONVENTIONS[method.convention]
        pricing = convention.prepare(graph)
        as_written = _price(graph, pricing.price, method, gradients)
        rule, flops_per_mac = convention.rule, convention.flops_per_mac
        notes += pricing.notes()
    canonicalize(graph, keep=lambda node: custom_rule_for(node, method.rules) is not None)
    forward = _price(graph, registered_price, method, None)
    canonical = forward if gradients is None else _price(graph, registered_price, method, gradients)
    priced = canonical if as_written is None else as_written
    tally = Tally(prepared, graph, forward, priced, flops_per_mac, method.skip_zeros)
    uncounted = dict.fromkeys(Uncounted(p.node.name, p.node.op, p.why_uncounted) for p in priced if p.why_uncounted)
    measured = values.current().measured
    return Report(
        schema_version=SCHEMA_VERSION,
        model=prepared.info,
        inputs=tuple(TensorInfo(item.name, item.shape, item.dtype) for item in prepared.inputs),
        outputs=tuple(TensorInfo(name, tensor.dims, tensor.dtype) for name, tensor in graph.outputs.items()),
        convention=method.convention,
        totals=tally.totals(),
        certainty="lower_bound" if uncounted else "measured" if measured else "exact",
        uncounted=tuple(uncounted),
        validation=validation,
        layers=tally.layers(),
        nodes=node_rows(priced, flops_per_mac),
        params_from="framework" if prepared.weights_from_framework else "weight_tensors",
        layer_separator=prepared.layer_separator,
        notes=(*notes, *tally.notes, *_notes(prepared, graph, measured, gradients)),
        rule=rule,
        training=method.training,
        reconciliation=() if as_written is None else _reconcile(canonical, as_written, flops_per_mac),
    )


def _price(graph: Graph, price: Price, method: Method, gradients: set[Tensor] | None) -> list[Priced]:
    forward = partial(price_with, price, method.rules)

    def training(node: Node) -> Cost:
        assert gradients is not None
        cost = forward(node)
        # Work on trainable weights alone, such as a merged low-rank update, is done again in every step.
        if cost is FROM_CONSTANTS and not gradients.isdisjoint(node.outputs):
            cost = price(node)
        return with_backward(node, cost, gradients)

    return price_nodes(graph.nodes, forward if gradients is None else training)


def _reconcile(ours: Sequence[Priced], theirs: Sequence[Priced], flops_per_mac: int) -> tuple[FamilyFlops, ...]:
    default: Counter[str] = Counter()
    convention: Counter[str] = Counter()
    for item in ours:
        default[item.family] += item.flops(2)
    for item in theirs:
        convention[item.family] += item.flops(flops_per_mac)
    families = [family for family, _ in (default + convention).most_common()]
    return tuple(FamilyFlops(family, default[family], convention[family]) for family in families)


def _macs_on_constants(graph: Graph, counted: set[Tensor]) -> int:
    """Worth a word, since a backward pass from a constant seed can be large."""
    constant = (node for node in graph.nodes if operands_of(node) and node.outputs[0].constant)
    return sum(p.cost.macs for p in price_nodes(constant, registered_price) if p.node.outputs[0] not in counted)


def _notes(prepared: PreparedModel, graph: Graph, measured: Sequence[str], gradients: set[Tensor] | None) -> list[str]:
    notes = grown_batch_notes(graph)
    if measured:
        given = all(item.data is not None or item.value is not None for item in prepared.inputs)
        sample = "the given inputs" if given else "a seeded random input (give a real one with --input-data)"
        notes.append(
            f"Shapes, trips or branches depend on the data, first at '{measured[0]}', so the model ran on {sample}."
        )
    if not measured and all(tensor.constant for tensor in graph.results()):
        notes.append("No output depends on an input, so all of the graph's work is on constants, which is free.")
    elif hidden := _macs_on_constants(graph, gradients or set()):
        notes.append(f"A further {hidden:,} MACs depend on no input, and so are free.")
    if gradients is not None:
        notes.append(
            "Forward plus backward of the graph as it runs at inference: no loss, optimizer, dropout, or branch that "
            "only training mode takes. Backward work other than MACs is estimated as equal to its forward."
            if gradients
            else "No output depends differentiably on a trainable weight, so there is no backward pass."
        )
        if any(weight.trainable is None for weight in prepared.weights):
            notes.append("The format does not say which weights are frozen, so all were taken as trainable.")
    return notes
