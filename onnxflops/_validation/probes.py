"""Choose the tensors on which two models are compared."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from onnxflops._trace.dataflow import downstream, made_from
from onnxflops._validation.judge import Probe
from onnxflops._validation.layers import piece_of
from onnxflops_ir.graph import SOURCE_DOMAINS, Graph, Node, Tensor
from onnxflops_ir.names import STATE_PREFIX
from onnxflops_ir.record import CASTS, CLAMPS, QUANTIZES, RANDOM, REARRANGES, RESHAPES, SATURATES, SHIFTS, has_trait
from onnxflops_ir.values import known_value

_INNER_PROBES = 8


def outputs_of(graph: Graph) -> dict[str, Tensor]:
    """The outputs that two runs can be expected to agree on."""
    unfit = _incomparable(graph)
    return {
        name: tensor
        for name, tensor in graph.outputs.items()
        if not name.startswith(STATE_PREFIX) and tensor.items is None and tensor not in unfit
    }


def conversion_probes(graph: Graph, inner_tensors: Sequence[str]) -> list[Probe]:
    """The outputs, their logits, and tensors spread along the network, which show errors that fade before its end."""
    offered = _offered(graph, inner_tensors)
    names = list(offered)
    chosen = {names[(len(names) - 1) * step // _INNER_PROBES] for step in range(1, _INNER_PROBES + 1) if names}
    return _probes(graph, offered, chosen | _last_before_incomparable(graph, offered))


def layer_probes(graph: Graph, inner_tensors: Sequence[str]) -> list[Probe]:
    """The outputs and every inner tensor, for a comparison in which the graph is cut at all of the latter."""
    offered = _offered(graph, inner_tensors)
    tensors = tensors_by_name(graph)
    return [
        replace(
            probe,
            saturated=False,
            stepped=True,
            plain_product=_is_plain_product(piece_of(tensors[probe.name], offered)),
        )
        for probe in _probes(graph, offered, offered)
    ]


def tensors_by_name(graph: Graph) -> dict[str, Tensor]:
    """A loop's slice of a tensor has its name too, and comes later."""
    return {tensor.name: tensor for node in reversed(graph.nodes) for tensor in node.outputs} | graph.outputs


def _offered(graph: Graph, inner_tensors: Sequence[str]) -> dict[str, str]:
    """The inner tensors that can be compared, with their layers."""
    # onnxruntime gives float8 as bare bytes.
    unfit = _incomparable(graph) | {t for node in graph.nodes for t in node.outputs if t.dtype.startswith("float8")}
    varying = {t.name: node.layer for node in graph.nodes for t in node.outputs if not t.constant and t not in unfit}
    return {name: varying[name] for name in inner_tensors if name in varying and name not in graph.outputs}


def _probes(graph: Graph, offered: dict[str, str], chosen: Collection[str]) -> list[Probe]:
    outputs = {name: logits_of(tensor, offered) for name, tensor in outputs_of(graph).items()}
    logits = {tensor.name for tensor in outputs.values() if tensor is not None}
    after_macs = {tensor.name for tensor in downstream(graph, lambda node: node.record.contracts)}
    inner = [
        Probe(name, name, name in logits, layer, precedes_macs=bool(after_macs) and name not in after_macs)
        for name, layer in offered.items()
        if name in chosen or name in logits
    ]
    return inner + [Probe(name, name, is_output=True, saturated=found is not None) for name, found in outputs.items()]


def _last_before_incomparable(graph: Graph, offered: Collection[str]) -> set[str]:
    """These stand in for the outputs, as the heads of a detector do."""
    tails = _incomparable(graph).intersection(graph.results())
    read = (tensor for tail in tails for node in piece_of(tail, offered) for tensor in node.inputs)
    return {tensor.name for tensor in read if tensor.name in offered}


def _is_plain_product(piece: Collection[Node]) -> bool:
    """One convolution or matrix product, with its bias and clamp, rounded once."""
    work = [node for node in piece if not has_trait(node, REARRANGES | SHIFTS | CLAMPS)]
    roundings = sum(has_trait(node, QUANTIZES) for node in piece)
    return len(work) == roundings == 1 and work[0].record.family in ("convolution", "matmul")


def logits_of(output: Tensor, among: Collection[str] | None = None) -> Tensor | None:
    """The real-valued input of the softmax or sigmoid that makes `output`."""
    node = made_from(output).producer
    if node is None or not has_trait(node, SATURATES):
        return None
    candidates = _same_elements(node.inputs[0])
    return next((t for t in candidates if "float" in t.dtype and (among is None or t.name in among)), None)


def _incomparable(graph: Graph) -> set[Tensor]:
    """What is drawn at random, or has no ONNX form, and all that follows from it, also in a loop's later trips."""
    entries: set[Node | None] = set()

    def is_source(node: Node) -> bool:
        return node in entries or _is_random(node) or node.domain in SOURCE_DOMAINS

    while True:
        found = downstream(graph, is_source)
        if not (more := {entry.producer for entry, result in graph.carried if result in found} - entries):
            return found
        entries |= more


def _is_random(node: Node) -> bool:
    if node.op == "Dropout" and node.has_input(2):
        return (training := known_value(node.inputs[2])) is not None and bool(training.any())
    return has_trait(node, RANDOM)


def _same_elements(tensor: Tensor) -> Iterator[Tensor]:
    yield tensor
    while (node := tensor.producer) is not None and has_trait(node, RESHAPES | CASTS):
        yield (tensor := node.inputs[0])
