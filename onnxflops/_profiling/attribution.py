"""Which of our nodes each of the runtime's kernels stands for, after it fused, renamed and dropped them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import onnx

from onnxflops_ir.graph import Node, Tensor, data_inputs

# What onnxruntime adds to the name of the node or tensor from which it made a kernel.
_DECORATION = re.compile(r"^fused |(_(bn|mul))?_nchwc$|_token_\d+$|_quant$|/\w+Fusion/?$")
_INLINED = "_inlfunc_"  # begins the names that it gives to the inside of an op's expansion


def kernels_in(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """A loop or a branch is not one: the profiler records its body's kernels."""
    for node in graph.node:
        bodies = [attribute.g for attribute in node.attribute if attribute.type == attribute.GRAPH]
        yield from (kernel for body in bodies for kernel in kernels_in(body)) if bodies else [node]


def attribute(kernels: Sequence[onnx.NodeProto], nodes: Sequence[Node]) -> dict[str, list[Node]]:
    """`nodes` is the graph as written. A kernel that the runtime added, such as a change of layout, gets none."""
    working = [node for node in nodes if not node.is_constant]
    named = {node.name: node for node in nodes if node.outputs}  # a loop's counter is constant, and yet it runs
    makers = {tensor.name: node for node in working for tensor in node.outputs}
    order: dict[Node | None, int] = {node: index for index, node in enumerate(nodes)}
    owner: dict[Node, str] = {}
    inlined: list[onnx.NodeProto] = []
    for kernel in kernels:
        name = kernel.name
        while name not in named and name not in makers and (plainer := _DECORATION.sub("", name)) != name:
            name = plainer
        # A blocked convolution is named after its output tensor, and other kernels after their node.
        found = makers.get(name) if "_nchwc" in kernel.name else named.get(name)
        ends = [] if kernel.op_type.startswith("Reorder") else [makers.get(output) for output in kernel.output]
        if kernel.name.startswith(_INLINED) and not any(ends):
            inlined.append(kernel)
        for node in (found, *ends):
            if node is not None:
                owner.setdefault(node, kernel.name)
    _claim_fused(kernels, owner)
    for node in working:  # what is left was fused into the kernel before it, as an activation or a residual add is
        if node not in owner and (earlier := [t.producer for t in data_inputs(node) if t.producer in owner]):
            owner[node] = owner[max(earlier, key=order.__getitem__)]
    covered: dict[str, list[Node]] = {kernel.name: [] for kernel in kernels}
    for node in nodes:
        if node in owner:
            covered[owner[node]].append(node)
    readers = {name: kernel for kernel in kernels for name in kernel.input if name.startswith(_INLINED)}
    for kernel in inlined:  # each goes with the last kernel of its expansion
        last = kernel
        while last.output[0] in readers:
            last = readers[last.output[0]]
        covered[kernel.name] = covered[last.name][:1]
    return covered


def _claim_fused(kernels: Sequence[onnx.NodeProto], owner: dict[Node, str]) -> None:
    """A kernel that is known by its last node also holds the dropped nodes back to its inputs or its contraction."""
    by_name = {kernel.name: kernel for kernel in kernels}
    surviving = {name for kernel in kernels for name in kernel.input}
    for last, name in list(owner.items()):
        if last.op == by_name[name].op_type:
            continue
        pending: list[Tensor] = [] if last.record.operands else data_inputs(last)
        while pending:
            tensor = pending.pop()
            node = tensor.producer
            if node is None or tensor.constant or tensor.name in surviving or node in owner:
                continue
            owner[node] = name
            if not node.record.operands or "Attention" in by_name[name].op_type:
                pending += data_inputs(node)
