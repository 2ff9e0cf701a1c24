"""TensorFlow and JAX compute `logsumexp(x)` as `log(sum(exp(x - m))) + m`, where m is the maximum with some guards."""

from __future__ import annotations

from itertools import islice

from onnxflops._passes.canonical.editor import Editor
from onnxflops_ir.graph import Node, Tensor
from onnxflops_ir.record import COPIES, VIEWS, has_trait

_GUARDS = ("Abs", "And", "Identity", "IsFinite", "IsInf", "IsNaN", "Max", "Not", "Or", "Where")


def fuse_log_sum_exp(editor: Editor) -> None:
    for logarithm in editor.working_nodes("Log"):
        before = _chain_back(editor, logarithm.inputs[0], ["ReduceSum", "Exp", "Sub"])
        after = [node for _, node in islice(editor.chain_after(logarithm.outputs[0]), 4)]
        added = next((place for place, node in enumerate(after) if not has_trait(node, VIEWS)), None)
        if before is None or added is None or after[added].op != "Add":
            continue
        (data, shift), total = before[0].inputs, after[added]
        back = next(tensor for tensor in total.inputs if tensor.producer not in (logarithm, *after))
        if _viewed(back) is _viewed(shift) and (maximum := _maximum(editor, data, [shift, back])):
            nodes = dict.fromkeys([*maximum, *before, logarithm, *after[: added + 1]])
            editor.fuse(nodes, "ReduceLogSumExp", [data], total.outputs[0])


def _chain_back(editor: Editor, tensor: Tensor, ops: list[str]) -> list[Node] | None:
    """The nodes back to the last of these ops, in the order in which they run. Views and an Abs may lie between."""
    nodes: list[Node] = []
    while ops and (node := editor.producer(tensor)):
        if node.op == ops[0]:
            ops = ops[1:]
        elif node.op != "Abs" and not has_trait(node, VIEWS):
            break
        nodes.insert(0, node)
        tensor = node.inputs[0]
    return None if ops else nodes


def _viewed(tensor: Tensor) -> Tensor:
    while (node := tensor.producer) and (node.op == "Identity" or has_trait(node, VIEWS | COPIES)):
        tensor = node.inputs[0]
    return tensor


def _maximum(editor: Editor, data: Tensor, pending: list[Tensor]) -> list[Node]:
    """The nodes that make these tensors from the maximum of `data`, or none if they do anything else."""
    nodes: dict[Node, None] = {}
    while pending:
        if (node := editor.producer(pending.pop())) is None:
            return []
        if node.op == "ReduceMax" and node.inputs[0] is data:
            nodes[node] = None
        elif node.op not in _GUARDS and not has_trait(node, VIEWS | COPIES):
            return []
        elif node not in nodes:
            nodes[node] = None
            pending += [tensor for tensor in node.inputs if not tensor.constant]
    return list(reversed(nodes))
