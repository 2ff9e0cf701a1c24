"""torchinfo 1.8.0: the parameters of each leaf module, times some axes of its result."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from onnxflops._count.conventions import layers
from onnxflops._count.conventions.by_call import CallConvention, Charge, charge
from onnxflops_ir.calls import Call, NoFigureError


def _mult_adds(call: Call) -> int:
    flops = 0
    if isinstance(call.result, dict) and call.result:
        call = replace(call, result=list(call.result.values())[-1])
    for name, elements in call.parameters.items():
        if elements is None:
            raise NoFigureError("a pruned layer whose mask has no values")
        if name in ("weight", "bias"):  # so a Linear is charged for one token of each sequence
            shape = call.output(1)
            flops += elements * shape[0] * (prod(shape[2:]) if "Conv" in call.class_name else 1)
        elif "weight" in name or "bias" in name:
            flops += elements * prod(call.output()[:2])
    return flops


def _charges(model: Call) -> Iterator[Charge]:
    for call in layers.modules_of(model):
        if call.is_leaf:
            yield charge(call, _mult_adds)
        elif "nn.TransformerEncoder" in call.names:
            yield charge(call, layers.packs_its_input)


CONVENTION = CallConvention(
    "torchinfo", "each leaf module's parameters × the batch, or × a convolution's map", "torchinfo", _charges
)
