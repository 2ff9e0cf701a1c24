"""ptflops 0.7.5: rules for a few classes, and on top of those for the functions that it replaces while it runs."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest
from math import prod

from onnxflops._count.conventions import layers
from onnxflops._count.conventions.by_call import CallConvention, Charge, Rule, charge
from onnxflops._count.conventions.layers import ranks
from onnxflops_ir.calls import Call, NoFigureError, every_call
from onnxflops_ir.graph import Shape

_ATTENTION = "nn.MultiheadAttention"
_DEFORMING = 24  # for each sampled position


def _positions(call: Call, shape: Shape) -> int:
    return call.operand(rank=1)[0] * prod(shape[2:])


def _convolution(call: Call) -> int:
    outputs = _positions(call, call.output(2))
    filters = call.setting("out_channels")
    weights = prod(call.setting("kernel_size")) * call.setting("in_channels") * (filters // call.setting("groups"))
    positions = _positions(call, call.operand()) if "Transpose" in call.name else outputs
    return int(positions * weights + outputs * call.output()[1] * layers.has_bias(call))


def _deformable_convolution(call: Call) -> int:
    samples: int = _positions(call, call.output(2)) * prod(call.setting("kernel_size"))
    return _convolution(call) + samples * (_DEFORMING + (call.argument(2) is not None))


def _linear(call: Call) -> int:
    return call.outputs * (call.operand(rank=1)[-1] + layers.has_bias(call))


def _recurrent(call: Call) -> int:
    flops, states = layers.recurrent_step(call, projects=True)
    steps = prod(call.operand(rank=2)[: 1 if call.name in layers.CELLS else 2])
    return steps * (flops + 2 * states * ("LSTM" in call.name))


def _attention(call: Call) -> int:
    query, key, value = (call.operand(index, rank=3) for index in range(3))
    heads, is_batch_first = call.setting("num_heads"), call.setting("batch_first")
    if call.is_frozen and is_batch_first and heads % 2 == 0 and any(x.name == "F.softmax" for x in every_call([call])):
        raise NoFigureError("a frozen MultiheadAttention that returns its weights")  # it may run as one kernel
    batch, queries, keys = (*query[:2], key[1]) if is_batch_first else (query[1], query[0], key[0])
    width, value_width = query[2], value[2]
    projections = queries * width**2 + keys * (key[2] ** 2 + value_width**2) + queries * value_width * (value_width + 1)
    biases = (queries + 2 * keys) * width if call.settings.get("in_proj_bias") else 0
    scores = heads * queries * keys * (width // heads + 1 + value_width // heads)
    return int(batch * (queries * width + projections + biases + scores))


def _timm_attention(call: Call) -> int:
    batch, tokens = call.operand(rank=3)[:2]
    width = call.setting("head_dim")
    return int(batch * call.setting("num_heads") * tokens * (width + tokens * (2 * width + 1)))


def _interpolation(call: Call) -> float:
    shape, size, scale = call.operand(0, "input"), call.argument(1, "size"), call.argument(2, "scale_factor")
    if size is not None:
        return call.outputs
    if isinstance(scale, list):  # it drops the fractions
        return prod(shape) * prod(map(int, scale))
    if not isinstance(scale, int | float):
        raise NoFigureError("an interpolation by a tensor")
    return prod(shape) * scale ** (len(shape) - 2)


def _product(call: Call, first: int = 0) -> int:
    names = ("input", "mat1", "mat2") if first else ("input", "other" if "matmul" in call.name else "mat2")
    return prod(call.operand(first, names[first])) * call.operand(first + 1, names[first + 1], rank=1)[-1]


def _pointwise(call: Call) -> int:
    """It lines the two shapes up from the left."""
    shapes = (x for x in (call.argument(0, "input"), call.argument(1, "other")) if isinstance(x, tuple))
    return prod(map(max, zip_longest(*shapes, fillvalue=1)))


_MODULES: dict[str, Rule] = {
    **dict.fromkeys(ranks("nn.Conv", "nn.ConvTranspose"), _convolution),
    "torchvision.ops.deform_conv.DeformConv2d": _deformable_convolution,
    "nn.Linear": _linear,
    **dict.fromkeys(["nn.ELU", "nn.GELU", "nn.LeakyReLU", "nn.PReLU", "nn.ReLU", "nn.ReLU6"], layers.inputs),
    **dict.fromkeys(ranks("nn.AdaptiveAvgPool", "nn.AdaptiveMaxPool", "nn.AvgPool", "nn.MaxPool"), layers.inputs),
    **dict.fromkeys(
        [*ranks("nn.BatchNorm", "nn.InstanceNorm"), "nn.GroupNorm", "nn.LayerNorm"],
        lambda call: layers.inputs(call) * (1 + bool(call.settings.get("affine"))),
    ),
    "nn.Upsample": lambda call: prod(call.output()[1:]),
    **dict.fromkeys([*layers.RECURRENT, *layers.CELLS], _recurrent),
    _ATTENTION: _attention,
    "timm.layers.attention.Attention": _timm_attention,
}
_POOLS = ranks("F.adaptive_avg_pool", "F.adaptive_max_pool", "F.avg_pool", "F.max_pool")
_FUNCTIONS: dict[str, Rule] = {
    **dict.fromkeys(["F.elu", "F.gelu", "F.prelu", "F.relu", "F.relu6", "F.silu", "F.softmax"], layers.inputs),
    **dict.fromkeys([*_POOLS, *(f"{name}_with_indices" for name in _POOLS)], layers.inputs),
    "F.interpolate": _interpolation,
    **dict.fromkeys(["torch.matmul", "torch.mm", "torch.bmm", "Tensor.matmul", "Tensor.mm", "Tensor.bmm"], _product),
    **dict.fromkeys(
        ["torch.addmm", "torch.baddbmm", "Tensor.addmm"], lambda call: _product(call, 1) + layers.inputs(call)
    ),
    **dict.fromkeys(["torch.add", "torch.mul", "Tensor.add", "Tensor.mul"], _pointwise),
}


def _within(call: Call, samples: int, sees_modules: bool) -> Iterator[Charge]:
    rule = _MODULES.get(call.name) if sees_modules and call.places else None
    for inner in call.inner:
        yield from _within(inner, samples, sees_modules and not rule)
    if rule:
        yield charge(call, rule, times=call.places, samples=samples)
    elif call.looked_up is None and call.name in _FUNCTIONS:
        yield Charge(call, 0, 0, "code that Python compiled with -X no_debug_ranges")
    elif call.looked_up and call.name in _FUNCTIONS:
        yield charge(call, _FUNCTIONS[call.name], times=call.looked_up)


def _charges(model: Call) -> Iterator[Charge]:
    """The batch is the length of the first positional argument."""
    first = model.argument(0)
    samples = first[0] if isinstance(first, tuple) and first else len(first) if isinstance(first, list | dict) else 1
    return _within(model, samples or 1, sees_modules=True)


CONVENTION = CallConvention("ptflops", "1 FLOP per MAC, plus biases, norms, activations and pools", "ptflops", _charges)
