"""Ultralytics' fork of thop, 2.2.3: the rule of a module's nearest class, and functions' products outside those."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import prod

from onnxflops._count.conventions import layers
from onnxflops._count.conventions.by_call import CallConvention, Charge, Rule, charge
from onnxflops._count.conventions.layers import ranks
from onnxflops_ir.calls import Call, NoFigureError
from onnxflops_ir.graph import Shape

_UPSAMPLING = {"linear": 5, "bilinear": 11, "bicubic": 259, "trilinear": 31}


def _data(call: Call) -> Shape:
    """The first argument, whatever a subclass calls it."""
    return call.operand(0, next(iter(call.keywords), ""))


def _weights_per_channel(call: Call, channels: str) -> int:
    if weight := call.settings.get("weight"):
        return int(prod(weight[1:]))
    return int(call.setting(channels) // call.setting("groups") * prod(call.setting("kernel_size")))


def _softmax(per_element: int) -> Rule:
    def rule(call: Call) -> int:
        axis = call.settings.get("dim", -3)
        return layers.softmax(call, int(len(_data(call)) not in (0, 1, 3)) if axis is None else axis, per_element)

    return rule


def _per_axis(call: Call, name: str, rank: int) -> Sequence[int]:
    value = call.setting(name)
    if isinstance(value, list) and len(value) != rank:  # it then pools along fewer axes than PyTorch does
        raise NoFigureError(f"a {call.class_name} whose `{name}` is a tuple of one size")
    return value if isinstance(value, list) else [value] * rank


def _pool(rank: int, call: Call) -> int:
    """One for each element of each window, and one for each output."""
    before, after = _data(call)[-rank:], call.output(rank)[-rank:]
    windows = (_per_axis(call, name, rank) for name in ("kernel_size", "stride", "padding"))
    elements = prod(call.output()[:-rank])
    for size, outputs, kernel, stride, padding in zip(before, after, *windows, strict=True):
        margin = padding if call.setting("count_include_pad") else 0
        starts = range(-padding, outputs * stride - padding, stride)
        elements *= sum(min(start + kernel, size + margin) - max(start, -margin) for start in starts)
    return elements + call.outputs


def _adaptive_pool(rank: int, call: Call) -> int:
    elements = prod(call.output()[:-rank])
    for size, outputs in zip(_data(call)[-rank:], call.output(rank)[-rank:], strict=True):
        elements *= sum(-(-(index + 1) * size // outputs) - index * size // outputs for index in range(outputs))
    return elements + call.outputs


def _recurrent(call: Call) -> int:
    steps = call.argument(0, "input")[0][0] if layers.is_packed(call) else prod(_data(call)[:-1])
    flops, states = layers.recurrent_step(call, projects=True)
    return int(steps * (flops + states * call.settings.get("proj_size", 0)))


def _attention(query: Shape, key: Shape, value: Shape, keys: int, heads: int) -> int:
    """Four projections, two products and a softmax."""
    width, queries = query[-1], prod(query[:-1])
    projections = width * (2 * prod(query) + prod(key) + prod(value))
    return projections + queries * (2 * keys * width + heads * (3 * keys - 1))


def _query_key_value(call: Call) -> list[Shape]:
    return [call.operand(index, name, rank=2) for index, name in enumerate(("query", "key", "value"))]


def _attention_module(call: Call) -> int:
    query, key, value = _query_key_value(call)
    keys = key[-2 if call.setting("batch_first") else 0] + bool(call.settings.get("bias_k"))
    return _attention(query, key, value, keys + call.setting("add_zero_attn"), call.setting("num_heads"))


def _attention_function(call: Call) -> int:
    query, key, value = _query_key_value(call)
    keys = key[0] + bool(call.argument(7, "bias_k")) + bool(call.argument(9, "add_zero_attn"))
    return _attention(query, key, value, keys, call.argument(4, "num_heads"))


def _dot_product_attention(call: Call) -> int:
    query, key, value = _query_key_value(call)
    return prod(call.output()[:-1]) * key[-2] * (query[-1] + value[-1])


def _einsum(call: Call) -> int:
    """Only of two operands. An axis that one of them has alone, and the result lacks, is summed first for free."""
    equation, *operands = call.args
    if not isinstance(equation, str):
        raise NoFigureError("an einsum without an equation")
    operands = operands[0] if isinstance(operands[0], list) else operands
    if len(operands) != 2:
        return 0
    terms, arrow, kept = equation.replace(" ", "").partition("->")
    left, right = (_axes(term, shape) for term, shape in zip(terms.split(","), operands, strict=True))
    summed = (axis for axis in left.keys() & right.keys() if (axis[0] not in kept if arrow else axis[0] != "."))
    return call.outputs * prod(min(left[axis], right[axis]) for axis in summed)


def _axes(term: str, shape: Shape) -> dict[str, int]:
    before, _, after = term.partition("...")
    unnamed = (f".{index}" for index in range(len(shape) - len(before) - len(after), 0, -1))
    return dict(zip([*before, *unnamed, *after], shape, strict=True))


def _pools(stem: str, rule: Callable[[int, Call], int]) -> dict[str, Rule]:
    return {f"{stem}{rank}d": partial(rule, rank) for rank in (1, 2, 3)}


_MODULES: dict[str, Rule] = {
    **dict.fromkeys(ranks("nn.Conv"), lambda call: call.outputs * _weights_per_channel(call, "in_channels")),
    **dict.fromkeys(
        ranks("nn.ConvTranspose"), lambda call: prod(_data(call)) * _weights_per_channel(call, "out_channels")
    ),
    "nn.Linear": lambda call: call.outputs * call.setting("in_features"),
    "nn.Bilinear": lambda call: call.outputs * (call.setting("in1_features") + 1) * call.setting("in2_features"),
    **dict.fromkeys([*ranks("nn.BatchNorm", "nn.InstanceNorm"), "nn.SyncBatchNorm"], layers.normalization),
    **dict.fromkeys(["nn.GroupNorm", "nn.LayerNorm", "nn.RMSNorm"], layers.normalization),
    "nn.PReLU": layers.inputs,
    **dict.fromkeys(["nn.Softmax", "nn.Softmax2d"], _softmax(3)),
    "nn.Softmin": _softmax(4),
    "nn.LogSoftmax": lambda call: 3 * layers.inputs(call),
    **_pools("nn.AvgPool", _pool),
    **_pools("nn.AdaptiveAvgPool", _adaptive_pool),
    "nn.Upsample": lambda call: call.outputs * _UPSAMPLING.get(call.setting("mode"), 0),
    **dict.fromkeys([*layers.RECURRENT, *layers.CELLS], _recurrent),
    "nn.MultiheadAttention": _attention_module,
}
_FUNCTIONS: dict[str, Rule] = {
    **dict.fromkeys(
        ["torch.matmul", "Tensor.matmul", "Tensor.__matmul__", "torch.bmm", "Tensor.bmm", "F.linear"],
        lambda call: call.outputs * call.operand(0, "input", rank=1)[-1],
    ),
    "torch.einsum": _einsum,
    "F.scaled_dot_product_attention": _dot_product_attention,
    "F.multi_head_attention_forward": _attention_function,
}


def _charges(call: Call, sees_functions: bool = True) -> Iterator[Charge]:
    if call.is_function:
        rule = _FUNCTIONS.get(call.name) if sees_functions else None
    else:
        rule = next((_MODULES[name] for name in call.names if name in _MODULES and call.places), None)
    for inner in call.inner:
        yield from _charges(inner, sees_functions and not (rule or call.is_function))
    if rule:
        yield charge(call, rule)


CONVENTION = CallConvention(
    "ultralytics", "1 FLOP per MAC, plus norms and pools; YOLO prints twice this", "ultralytics-thop", _charges
)
