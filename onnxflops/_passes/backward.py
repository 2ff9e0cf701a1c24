"""Add the backward pass to a graph, from each op's gradient and from what really needs one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from onnxflops._ops.gradients import STOPS
from onnxflops_ir import dtypes
from onnxflops_ir.graph import INTERNAL, Graph, Node, Tensor, data_inputs
from onnxflops_ir.network import Weight
from onnxflops_ir.record import INTEGER_SUMS, SELECTS, has_trait


def with_backward(graph: Graph, weights: Sequence[Weight]) -> Graph:
    """The forward nodes, and then in reverse order one node for each that passes a gradient on."""
    needed = tensors_with_gradients(graph, weights)
    # What each reader of a tensor adds to its gradient. A result's comes from the loss, or from the next trip.
    parts: defaultdict[Tensor, list[Tensor]] = defaultdict(list)
    for tensor in (*graph.results(), *(result for _, result in graph.carried)):
        parts[tensor] = [_gradient_of(tensor)]
    backward = []
    for node in reversed(graph.nodes):
        if not (outputs := [tensor for tensor in node.outputs if tensor in needed]):
            continue
        origin = replace(node.origin, phase="backward")
        for tensor in outputs:
            if len(parts[tensor]) > 1 and not tensor.constant:
                total = [_gradient_of(tensor)]
                backward.append(
                    Node(
                        f"{node.name}/backward",
                        "GradientSum",
                        INTERNAL,
                        parts[tensor],
                        total,
                        origin=origin,
                        outer=node.outer,
                        runs=node.runs,
                    )
                )
                parts[tensor] = total
        record = node.record
        wanted = [
            index
            for index, tensor in enumerate(node.inputs)
            if tensor in needed and index not in record.shape_only_inputs
        ]
        # A look-up adds only to the part that it read.
        results = [_gradient_of(node.outputs[0] if record.traits & SELECTS else node.inputs[index]) for index in wanted]
        for index, result in zip(wanted, results, strict=True):
            parts[node.inputs[index]].append(result)
        sources = [part for tensor in outputs for part in parts[tensor]]
        backward.append(
            Node(
                f"{node.name}/backward",
                f"{node.op}Grad",
                INTERNAL,
                sources,
                results,
                origin=origin,
                outer=node.outer,
                runs=node.runs,
                forward=node,
                wanted=frozenset(wanted),
            )
        )
    for node in backward:
        for tensor in node.outputs:
            tensor.producer = node
    return replace(graph, nodes=graph.nodes + backward)


def _gradient_of(tensor: Tensor) -> Tensor:
    return Tensor(f"gradient of {tensor.name}", tensor.dims, tensor.dtype, why_unknown=tensor.why_unknown)


def tensors_with_gradients(graph: Graph, weights: Sequence[Weight]) -> set[Tensor]:
    """Those that depend on a trainable weight and that an output depends on, both differentiably."""
    wanted = _trainable_tensors(graph, weights)
    while True:  # once more for as long as a loop carries something new round
        for node in graph.nodes:
            if node.record.gradient is not STOPS and not wanted.isdisjoint(data_inputs(node)):
                wanted.update(t for t in node.outputs if not _is_discrete(t) or has_trait(node, INTEGER_SUMS))
        carried = {entry for entry, result in graph.carried if result in wanted}
        if carried <= wanted:
            break
        wanted |= carried
    reached: set[Tensor] = set()
    pending, next_trip = graph.results(), dict(graph.carried)
    while pending:
        if (tensor := pending.pop()) in wanted and tensor not in reached:
            reached.add(tensor)
            pending += data_inputs(tensor.producer) if tensor.producer else []
            pending += [next_trip[tensor]] if tensor in next_trip else []
    return reached


def _is_discrete(tensor: Tensor) -> bool:
    return tensor.dtype in ("bool", "string") or ("int" in tensor.dtype and dtypes.bits(tensor.dtype) > 16)


def _trainable_tensors(graph: Graph, weights: Sequence[Weight]) -> set[Tensor]:
    """By name; or, for a weight whose tensor the converter lost track of, by its layer."""
    trainable = [w for w in weights if w.trainable or (w.trainable is None and not w.is_statistic)]
    names = {name for weight in trainable for name in weight.tensors}
    stored = [
        (node, index, tensor)
        for node in graph.nodes
        for index, tensor in enumerate(node.inputs)
        if (tensor.constant or tensor.name in names) and tensor.producer is None and tensor.name
    ]
    present = {tensor.name for _, _, tensor in stored}
    known = {name for weight in weights for name in weight.tensors}
    lost = {weight.layer for weight in trainable if present.isdisjoint(weight.tensors)}
    return {
        tensor
        for node, index, tensor in stored
        if tensor.name in names
        or (
            tensor.name not in known
            and node.layer in lost
            and index in node.record.weights
            and _looks_like_weights(tensor)
        )
    }


def _looks_like_weights(tensor: Tensor) -> bool:
    return bool(tensor.dims) and not _is_discrete(tensor)
