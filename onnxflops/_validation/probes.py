"""Choose the tensors on which two models are compared."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from onnxflops._ir.graph import SOURCE_DOMAINS, Graph, Tensor
from onnxflops._ops.record import CASTS, RANDOM, RESHAPES, SATURATES, has_trait
from onnxflops._report.results import STATE_PREFIX
from onnxflops._trace.dataflow import downstream, made_from
from onnxflops._validation.judge import Probe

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
    unfit = _incomparable(graph)
    varying = {t.name: node.layer for node in graph.nodes for t in node.outputs if not t.constant and t not in unfit}
    offered = [name for name in inner_tensors if name in varying and name not in graph.outputs]
    chosen = {offered[(len(offered) - 1) * step // _INNER_PROBES] for step in range(1, _INNER_PROBES + 1) if offered}
    outputs = {name: logits_of(tensor, offered) for name, tensor in outputs_of(graph).items()}
    logits = {tensor.name for tensor in outputs.values() if tensor is not None}
    inner = [Probe(name, name, name in logits, varying[name]) for name in offered if name in chosen or name in logits]
    return inner + [Probe(name, name, is_output=True, saturated=found is not None) for name, found in outputs.items()]


def logits_of(output: Tensor, among: Collection[str] | None = None) -> Tensor | None:
    """The real-valued input of the softmax or sigmoid that makes `output`."""
    node = made_from(output).producer
    if node is None or not has_trait(node, SATURATES):
        return None
    candidates = _same_elements(node.inputs[0])
    return next((t for t in candidates if "float" in t.dtype and (among is None or t.name in among)), None)


def _incomparable(graph: Graph) -> set[Tensor]:
    """What is drawn at random, or has no ONNX form, and all that follows from it."""
    return downstream(graph, lambda node: has_trait(node, RANDOM) or node.domain in SOURCE_DOMAINS)


def _same_elements(tensor: Tensor) -> Iterator[Tensor]:
    yield tensor
    while (node := tensor.producer) is not None and has_trait(node, RESHAPES | CASTS):
        yield (tensor := node.inputs[0])
