"""thop 0.1.1: a rule for each of a few classes, and none for their subclasses or for functions."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from onnxflops._count.conventions import layers
from onnxflops._count.conventions.by_call import CallConvention, Charge, Rule, charge
from onnxflops._count.conventions.layers import ranks
from onnxflops_ir.calls import Call, NoFigureError

_UPSAMPLING = {"nearest": 1, "linear": 5, "bilinear": 11, "bicubic": 259}


def _convolution(call: Call) -> int:
    """A transposed one too is charged for each output."""
    channels: int = call.operand(rank=2)[1] // call.setting("groups")
    return call.outputs * channels * int(prod(call.setting("weight")[2:]))


def _adaptive_pool(call: Call) -> int:
    sizes = zip(call.operand()[2:], call.output()[2:], strict=True)
    return int((prod(before / after for before, after in sizes) + 1) * call.outputs)


def _softmax(call: Call) -> int:
    if call.setting("dim") is None:
        raise NoFigureError("a Softmax without `dim`")
    return layers.softmax(call, call.setting("dim"))


def _recurrent(call: Call) -> int:
    if layers.is_packed(call):  # as if every sequence were the longest
        state = call.result[1][0] if isinstance(call.result[1], list) else call.result[1]
        steps = call.argument(0, "input")[1][0] * state[1]
    else:
        steps = prod(call.operand(rank=2)[:2])
    return int(steps * layers.recurrent_step(call, projects=False)[0])


_RULES: dict[str, Rule] = {
    **dict.fromkeys(ranks("nn.Conv", "nn.ConvTranspose"), _convolution),
    "nn.Linear": lambda call: call.outputs * call.setting("in_features"),
    **dict.fromkeys(
        [*ranks("nn.BatchNorm", "nn.InstanceNorm"), "nn.LayerNorm", "nn.SyncBatchNorm"], layers.normalization
    ),
    "nn.PReLU": layers.inputs,
    "nn.Softmax": _softmax,
    **dict.fromkeys(ranks("nn.AvgPool"), lambda call: call.outputs),
    **dict.fromkeys(ranks("nn.AdaptiveAvgPool"), _adaptive_pool),
    **dict.fromkeys(
        ["nn.Upsample", "nn.UpsamplingBilinear2d", "nn.UpsamplingNearest2d"],
        lambda call: call.outputs * _UPSAMPLING.get(call.setting("mode"), 0),
    ),
    **dict.fromkeys(layers.RECURRENT, _recurrent),
    **dict.fromkeys(
        layers.CELLS, lambda call: call.operand(rank=1)[0] * layers.recurrent_step(call, projects=False)[0]
    ),
    "nn.TransformerEncoder": layers.packs_its_input,
}


def _charges(model: Call) -> Iterator[Charge]:
    for call in layers.modules_of(model):
        if rule := _RULES.get(call.name):
            # A module with several parents is hooked once for each, and then added up once for each.
            yield charge(call, rule, times=call.places**2)


CONVENTION = CallConvention("thop", "1 FLOP per MAC of torch's own layers, plus norms and pools", "thop", _charges)
