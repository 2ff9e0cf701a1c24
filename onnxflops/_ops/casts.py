"""Casts, quantizing and packing."""

from __future__ import annotations

import re
from math import prod

import numpy as np

from onnxflops._ops.declarations import CHANGES_TYPE, declare_free, of_values
from onnxflops._ops.movement import reshaped
from onnxflops_ir import dtypes
from onnxflops_ir.graph import Node
from onnxflops_ir.record import COMPUTES_SCALE, CONVERTS, DEQUANTIZES, QUANTIZES


def _unpacked_by_format(node: Node, index: int) -> tuple[int, str] | None:
    if index or not (code := re.search(r"(fp|q)(\d)", node.attribute("format", ""))):
        return None
    return prod(node.attribute("shape")), "float4_e2m1fn" if code[1] == "fp" else f"int{code[2]}"


def _unpacked_codes(node: Node, index: int) -> tuple[int, str] | None:
    """Codes that only pad a row's last word are included."""
    packed, group = node.inputs[0], node.attribute("group_size", 1)
    bits = node.attribute("bits") or (node.attribute("radix") ** group - 1).bit_length()
    groups = packed.size * dtypes.bits(packed.dtype) // bits
    return None if index else (groups * group, f"int{-(-bits // group)}")


# A kernel's result is cast to the inferred type, which is all that these need.
declare_free("Cast", reason=CHANGES_TYPE, traits=CONVERTS, kernel=of_values(np.asarray), least_opset=24)  # for e8m0
declare_free("CastLike", reason=CHANGES_TYPE, weights=(0,), traits=CONVERTS, shape_only_inputs=(1,), kernel=reshaped)
declare_free("QuantizeLinear", reason=CHANGES_TYPE, weights=(0,), traits=QUANTIZES)
declare_free("DynamicQuantizeLinear", reason=CHANGES_TYPE, traits=QUANTIZES | COMPUTES_SCALE)
declare_free("DequantizeLinear", reason=CHANGES_TYPE, weights=(0,), traits=DEQUANTIZES, least_opset=23)  # for float4
declare_free("DequantizePacked", reason=CHANGES_TYPE, unpacked=_unpacked_by_format)
declare_free("Unpack", reason=CHANGES_TYPE, weights=(0,), unpacked=_unpacked_codes)
declare_free("BitCast", "Pack", reason=CHANGES_TYPE)
