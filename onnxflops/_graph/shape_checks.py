"""Sizes that do not fit together, which ONNX's inference lets pass and which would be priced wrongly."""

from __future__ import annotations

from collections.abc import Callable

from onnxflops._ir.errors import ModelError
from onnxflops._ir.graph import ABSENT, Node, Shape


def misfit(node: Node, why: str) -> ModelError:
    where = f"node '{node.name}' ({node.op})" + ("" if node.layer in node.name else f" of layer '{node.layer}'")
    shapes = "; ".join(_spell(tensor.dims) for tensor in node.inputs[:4] if tensor is not ABSENT)
    return ModelError(
        f"The graph cannot take these input sizes: at {where}, {why.rstrip('.')} (its inputs are {shapes}). "
        "Use the size that the model was built for, or export it again at the size you want."
    )


def check_sizes(node: Node) -> None:
    """Raise ModelError unless the node could really run. Its input and output shapes are known."""
    if any(size < 0 for tensor in node.outputs for size in tensor.dims or ()):
        raise misfit(node, "the input is too small")
    if not node.domain and (check := _CHECKS.get(node.op)) and (why := check(node)):
        raise misfit(node, why)


def _spell(shape: Shape | None) -> str:
    return "unknown" if shape is None else f"[{','.join(map(str, shape))}]"


def _reshape(node: Node) -> str:
    data, result = node.inputs[0], node.outputs[0]
    return "" if data.size == result.size else f"the graph reshapes to the fixed {_spell(result.shape)}"


def _convolution(node: Node) -> str:
    data, weight = node.inputs[0].shape, node.inputs[3 if node.op == "QLinearConv" else 1].shape
    if min(len(data), len(weight)) < 3:
        return "a convolution needs a batch, a channel and a spatial axis"
    channels = weight[0] if node.op == "ConvTranspose" else weight[1] * node.attribute("group", 1)
    if data[1] != channels:
        return f"the weights are fixed to {channels} input channels"
    if node.op == "ConvTranspose" or node.attribute("auto_pad", "").startswith("SAME"):
        return ""
    rank = len(data) - 2
    pads, dilations = node.attribute("pads") or [0] * 2 * rank, node.attribute("dilations") or [1] * rank
    spans = zip(data[2:], pads[:rank], pads[rank:], weight[2:], dilations, strict=False)
    fits = all(size + before + after > (kernel - 1) * step for size, before, after, kernel, step in spans)
    return "" if fits else "the input is smaller than the kernel"


def _pool(node: Node) -> str:
    return "the input is smaller than the window" if node.inputs[0].size and not node.outputs[0].size else ""


def _gemm(node: Node) -> str:
    depth = node.inputs[1].shape[-1 if node.attribute("transB") else -2]
    fits = node.inputs[0].shape[-2 if node.attribute("transA") else -1] == depth
    return "" if fits else f"the weights are fixed to {depth:,} input features"


def _recurrent(node: Node) -> str:
    data, features = node.inputs[0].shape, node.inputs[1].shape[-1:]
    if data[-1:] != features:
        return f"the weights are fixed to {_spell(features)} input features"
    batch = 0 if node.attribute("layout") else 1
    fits = not node.has_input(5) or node.inputs[5].shape[batch] == data[batch]
    return "" if fits else f"the initial state {_spell(node.inputs[5].shape)} has another batch size"


_CHECKS: dict[str, Callable[[Node], str]] = {
    "Gemm": _gemm,
    "Reshape": _reshape,
    **dict.fromkeys(["AveragePool", "LpPool", "MaxPool"], _pool),
    **dict.fromkeys(["Conv", "ConvInteger", "ConvTranspose", "QLinearConv"], _convolution),
    **dict.fromkeys(["GRU", "LSTM", "RNN"], _recurrent),
}
