"""For a graph that came without its calls: the call of one of torch's layers that is nearest to a node."""

from __future__ import annotations

from math import prod
from typing import Any

from onnxflops._count.conventions.layers import ranks
from onnxflops_ir.calls import Call
from onnxflops_ir.graph import Node, UncountableError, operands_of

_PLAIN = {"Elu": "ELU", "Gelu": "GELU", "LeakyRelu": "LeakyReLU", "PRelu": "PReLU", "Relu": "ReLU"}
_NORMS = {
    "BatchNormalization": ("BatchNorm2d", "affine"),
    "GroupNormalization": ("GroupNorm", "affine"),
    "InstanceNormalization": ("InstanceNorm2d", "affine"),
    "LayerNormalization": ("LayerNorm", "elementwise_affine"),
}
# What the layer calls in its turn, where ptflops charges both.
_FUNCTIONS = {
    **{name: name.lower() for name in ("ELU", "GELU", "PReLU", "ReLU", "Softmax")},
    **dict(
        zip(
            ranks("AdaptiveAvgPool", "AvgPool", "MaxPool"),
            ranks("adaptive_avg_pool", "avg_pool", "max_pool"),
            strict=True,
        )
    ),
    "Upsample": "interpolate",
}
_MODES = {("linear", 2): "bilinear", ("linear", 3): "trilinear", ("cubic", 2): "bicubic"}


def equivalent_call(node: Node) -> Call | None:
    try:
        return _call(node) if node.inputs and node.outputs else None
    except UncountableError:  # it is listed when it is priced
        return None


def _call(node: Node) -> Call | None:
    before, after = node.inputs[0].shape, node.outputs[0].shape
    rank, record = len(after) - 2, node.record

    def layer(name: str, sizes: dict[str, int] | None = None, /, **settings: Any) -> Call:
        function = Call((f"F.{_FUNCTIONS.get(name)}",), [before], {"size": list(after[2:])}, after, looked_up=1)
        inner = (function,) if name in _FUNCTIONS else ()
        return Call((f"nn.{name}", "nn.Module"), [before], {}, after, settings, sizes or {}, places=1, inner=inner)

    if record.family in ("convolution", "matmul") and len(operands := [*operands_of(node).values()]) == 2:
        weight, has_bias = operands[1], record.bias is not None and node.has_input(record.bias)
        if record.family == "matmul" and weight.constant and len(weight.shape) == 2 and before and after:
            sizes = {"weight": before[-1] * after[-1], "bias": after[-1] * has_bias}
            return layer("Linear", sizes, in_features=before[-1], bias=has_bias)
        if record.family == "convolution" and not node.domain:
            return layer(
                f"Conv{'Transpose' * (node.op == 'ConvTranspose')}{rank}d",
                {"weight": weight.size, "bias": after[1] * has_bias},
                in_channels=before[1],
                out_channels=after[1],
                kernel_size=weight.shape[2:],
                weight=weight.shape,
                groups=node.attribute("group", 1),
                bias=has_bias,
            )
        if node.op == "MatMul":
            return Call(("torch.matmul",), [before, weight.shape], {}, after, looked_up=1)
    if node.op in _NORMS and node.has_input(1):
        name, flag = _NORMS[node.op]
        size = node.inputs[1].size
        return layer(name, {"weight": size, "bias": size * node.has_input(2)}, **{flag: True})
    if node.op in ("AveragePool", "MaxPool"):
        return layer(
            f"{'Max' if node.op == 'MaxPool' else 'Avg'}Pool{rank}d",
            kernel_size=node.attribute("kernel_shape"),
            stride=node.attribute("strides") or 1,
            padding=node.attribute("pads", [])[:rank] or 0,
            count_include_pad=node.attribute("count_include_pad", 0),
        )
    if node.op in ("GlobalAveragePool", "ReduceMean") and after[:2] == before[:2] and rank > 0 and prod(after[2:]) == 1:
        return layer(f"AdaptiveAvgPool{rank}d")
    if node.op in ("Resize", "Upsample"):
        mode = node.attribute("mode", "nearest")
        return layer("Upsample", mode=_MODES.get((mode, rank), mode))
    if node.op == "Softmax":
        return layer("Softmax", dim=node.attribute("axis", -1))
    return layer(_PLAIN[node.op]) if node.op in _PLAIN else None
