"""Matrix products and convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.jax.program import Value, is_float
from onnxflops_converters.jax.translation.emitter import Emitter, compute_type, translates
from onnxflops_converters.jax.translation.movement import padded

_NARROW = (
    "float4_e2m1fn",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "int4",
    "int8",
    "uint4",
    "uint8",
)


def _factors(g: Emitter, x: Value, y: Value) -> tuple[str, str, Any]:
    """Cast both operands to the type in which ONNX multiplies them. Returns them and that type."""
    if any(map(_is_narrow, (x, y))):
        return _dequantized(g, x), _dequantized(g, y), np.dtype(np.float32)
    dtype = x.dtype if x.dtype == y.dtype and x.dtype.name in ("bfloat16", "float16") else compute_type(g.out.dtype)
    return g.typed(x, dtype), g.typed(y, dtype), dtype


def _is_narrow(value: Value) -> bool:
    return value.dtype.name in _NARROW


def _dequantized(g: Emitter, value: Value) -> str:
    """Widen to float32. With DequantizeLinear, the report still lists the product under the narrow type."""
    return g("DequantizeLinear", value, g.constant(1, np.float32)) if _is_narrow(value) else g.typed(value, np.float32)


def _is_quantized(g: Emitter, x: Value, y: Value) -> bool:
    return {x.dtype.name, y.dtype.name} <= {"int8", "uint8"} and g.out.dtype == np.int32


@translates("dot_general")
def product(g: Emitter, x: Value, y: Value) -> str:
    numbers = g["dimension_numbers"]
    if _is_quantized(g, x, y) and _is_matmul(numbers, y):
        return _contracted(g, numbers, (x, y), (g.name(x), g.name(y)), "MatMulInteger")
    left, right, dtype = _factors(g, x, y)
    return g.cast(_contracted(g, numbers, (x, y), (left, right)), dtype, g.out.dtype)


def _is_matmul(numbers: Any, y: Value) -> bool:
    (left_summed, _), (left_batch, _) = numbers
    return len(left_summed) == 1 and not left_batch and y.ndim <= 2


def _contracted(g: Emitter, numbers: Any, values: Sequence[Value], names: Sequence[str], plain: str = "MatMul") -> str:
    (left_summed, right_summed), (x, y), (left, right) = numbers[0], values, names
    if _is_matmul(numbers, y):
        left = g.transpose(left, [*(axis for axis in range(x.ndim) if axis not in left_summed), *left_summed])
        return g(plain, left, g.transpose(right, [1, 0]) if right_summed[0] else right)
    if not x.shape or not y.shape:
        return g("Mul", left, right)
    return g.dot_general(left, right, (x.ndim, y.ndim), *numbers)


@translates("scaled_dot scaled_matmul scaled_matmul_wrapper")
def scaled_product(g: Emitter, x: Value, y: Value, *scales: Value) -> str:
    """Each operand has a scale for each block along the contracted axis."""
    numbers = g.equation.params.get("dimension_numbers", (((2,), (2,)), ((0,), (0,))))

    def scaled(value: Value, scale: Value, axis: int) -> str:
        block = value.shape[axis] // scale.shape[axis]
        if not _is_narrow(value):
            each = g(
                "Gather", g.typed(scale, np.float32), [place // block for place in range(value.shape[axis])], axis=axis
            )
            return g.helper("Mul", _dequantized(g, value), each)
        return g("DequantizeLinear", value, g.typed(scale, np.float32), axis=axis, block_size=block)

    names = [scaled(value, scale, axes[0]) for value, scale, axes in zip((x, y), scales, numbers[0], strict=True)]
    return g.cast(_contracted(g, numbers, (x, y), names), np.float32, g.out.dtype)


@translates("bcoo_dot_general bcsr_dot_general")
def sparse_product(g: Emitter, stored: Value, *others: Value) -> list[str]:
    (_, summed), (_, batch) = g["dimension_numbers"]
    *places, dense = others
    width = prod(size for axis, size in enumerate(dense.shape) if axis not in (*summed, *batch))
    return g.opaque("sparse_dot_general", [stored, dense, *places], [g.out], width=width)


@translates("ragged_dot_general")
def ragged_product(g: Emitter, rows: Value, other: Value, sizes: Value) -> str:
    """Groups of rows, each with its weights; or groups along the summed axis, which give those weights' gradient."""
    numbers = g["ragged_dot_dimension_numbers"]
    (left_summed, right_summed), (batch, _) = numbers.dot_dimension_numbers
    groups = list(numbers.rhs_group_dimensions)
    if (rows.ndim, other.ndim, sizes.ndim, len(left_summed)) != (2, 2 + len(groups), 1, 1) or batch:
        raise UnsupportedError("only groups in a matrix are known")
    if g["group_offset"] is not None:
        raise UnsupportedError("with an offset")
    left, right, dtype = _factors(g, rows, other)
    left = g.transpose(left, [1 - left_summed[0], *left_summed])
    right = g.transpose(right, list(dict.fromkeys([*groups, *right_summed, *range(other.ndim)])))
    name = "RoutedMatMul" if groups else "RoutedMatMulWeightGradient"
    ends = g.helper("CumSum", sizes, g.constant(0, np.int64))
    return g.cast(g.function(name, left, right, ends), dtype, g.out.dtype)


@dataclass(frozen=True)
class _Array:
    name: str
    shape: tuple[int, ...]

    def regrouped(self, g: Emitter, split: Sequence[int], order: Sequence[int], joined: Sequence[int]) -> _Array:
        """Split the first two axes in three, permute those, and merge them into two again."""
        image = self.shape[2:]
        data = g.transpose(g.reshape(self.name, [*split, *image]), [*order, *range(3, 3 + len(image))])
        return _Array(g.reshape(data, [*joined, *image]), (*joined, *image))

    def groups_to_channels(self, g: Emitter, groups: int) -> _Array:
        rows, channels = self.shape[0] // groups, self.shape[1]
        return self.regrouped(g, [groups, rows, channels], [1, 0, 2], [rows, groups * channels])

    def groups_to_rows(self, g: Emitter, groups: int) -> _Array:
        rows, channels = self.shape[0], self.shape[1] // groups
        return self.regrouped(g, [rows, groups, channels], [1, 0, 2], [groups * rows, channels])

    def swapped_in_groups(self, g: Emitter, groups: int) -> _Array:
        rows, channels = self.shape[0] // groups, self.shape[1]
        return self.regrouped(g, [groups, rows, channels], [0, 2, 1], [groups * channels, rows])


@dataclass(frozen=True)
class _Convolution:
    """A convolution in ONNX's channels-first layout. Each list has an entry for each spatial axis."""

    data: _Array
    kernel: _Array
    groups: int
    strides: list[int]
    before: list[int]  # padding
    after: list[int]
    spacings: list[int]  # of the data
    dilations: list[int]  # of the kernel
    image: list[int]  # of the result

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * step for size, step in zip(self.kernel.shape[2:], self.dilations, strict=True)]

    def plain(self, g: Emitter, op_type: str = "Conv") -> str:
        crops = [(0, 0, 0)] * 2 + [(min(lo, 0), min(hi, 0), 0) for lo, hi in zip(self.before, self.after, strict=True)]
        data, pads = padded(g, self.data.name, self.data.shape, crops), [max(n, 0) for n in self.before + self.after]
        window = {"strides": self.strides, "pads": pads, "dilations": self.dilations}
        return g(op_type, data, self.kernel.name, group=self.groups, **window)

    def transposed(self, g: Emitter) -> str:
        """As ConvTranspose, whose `pads` crop the fully padded result. Any padding beyond that adds zeros."""
        rank = len(self.image)
        kernel = g.flip(self.kernel.swapped_in_groups(g, self.groups).name, range(2, 2 + rank))
        before, after = (
            [pad - span for pad, span in zip(side, self.spans, strict=True)] for side in (self.before, self.after)
        )
        extra = [min(max(count, 0), step - 1) for count, step in zip(after, self.spacings, strict=True)]
        result = g(
            "ConvTranspose", self.data.name, kernel, group=self.groups, strides=self.spacings,
            dilations=self.dilations, pads=[max(-count, 0) for count in before + after], output_padding=extra,
        )  # fmt: skip
        zeros = [max(count, 0) for count in before] + [max(n - e, 0) for n, e in zip(after, extra, strict=True)]
        axes = range(2, 2 + rank)
        result = g("Pad", result, zeros, None, axes) if any(zeros) else result
        ends = [size * step for size, step in zip(self.image, self.strides, strict=True)]
        return g("Slice", result, [0] * rank, ends, axes, self.strides) if max(self.strides) > 1 else result

    def with_operands_swapped(self, g: Emitter) -> str:
        """As a Conv with the data as its kernel, which skips the data's gaps and padding, followed by a flip."""
        axes = zip(
            self.image,
            self.strides,
            self.before,
            self.data.shape[2:],
            self.spacings,
            self.kernel.shape[2:],
            strict=True,
        )
        pads = [
            ((count - 1) * stride - lo, (size - 1) * gap + 1 + lo - length)
            for count, stride, lo, size, gap, length in axes
        ]
        data, kernel = self.kernel.groups_to_channels(g, self.groups), self.data.groups_to_rows(g, self.groups)
        before, after = map(list, zip(*pads, strict=True))
        other = replace(self, data=data, kernel=kernel, before=before, after=after, dilations=self.spacings)
        rows, channels = self.data.shape[0], data.shape[0]
        result = _Array(g.flip(other.plain(g), range(2, 2 + len(pads))), (channels, self.groups * rows, *self.image))
        return result.regrouped(g, [channels, self.groups, rows], [2, 1, 0], [rows, self.groups * channels]).name


@translates("conv_general_dilated")
def convolution(g: Emitter, x: Value, y: Value) -> str:
    data_axes, kernel_axes, result_axes = g["dimension_numbers"]
    quantized = _is_quantized(g, x, y) and set(g["lhs_dilation"]) == {1}
    left, right, dtype = (g.name(x), g.name(y), np.int32) if quantized else _factors(g, x, y)
    if x.ndim < 3:
        raise UnsupportedError("without an image")
    if not quantized and not is_float(dtype):
        left, right, dtype = g.cast(left, dtype, np.float32), g.cast(right, dtype, np.float32), np.float32
    data = _Array(g.transpose(left, data_axes), tuple(x.shape[axis] for axis in data_axes))
    kernel = _Array(g.transpose(right, kernel_axes), tuple(y.shape[axis] for axis in kernel_axes))
    if g["batch_group_count"] > 1:
        data = data.groups_to_channels(g, g["batch_group_count"])
    lists = (g["window_strides"], *zip(*g["padding"], strict=True), g["lhs_dilation"], g["rhs_dilation"])
    strides, before, after, spacings, dilations = ([int(number) for number in numbers] for numbers in lists)
    groups, image = int(g["feature_group_count"] * g["batch_group_count"]), [g.out.shape[i] for i in result_axes[2:]]
    conv = _Convolution(data, kernel, groups, strides, before, after, spacings, dilations, image)
    result = conv.plain(g, "ConvInteger") if quantized else _as_layer(g, conv, y)
    return g.cast(g.untranspose(result, result_axes), dtype, g.out.dtype)


def _as_layer(g: Emitter, conv: _Convolution, kernel: Value) -> str:
    """JAX has one primitive for a convolution, a transposed one, and the gradients of both.

    Each takes the form that has the MACs of the layer. With a stride of 1, only the caller tells them apart.
    """
    is_spaced = max(conv.spacings) > 1
    is_transposed = "ConvTranspose" in g.origin.layer_class or "conv_transpose" in g.equation.callers
    if not g.equation.place.transposed:
        return conv.transposed(g) if is_spaced or is_transposed else conv.plain(g)
    while cast := kernel.made_by("convert_element_type"):
        kernel = cast.inputs[0]
    if kernel.made_by("rev"):  # the gradient of the data
        return conv.transposed(g) if is_spaced or not (is_transposed or max(conv.strides) > 1) else conv.plain(g)
    if (is_spaced or is_transposed) and max(conv.dilations) == 1:
        return conv.with_operands_swapped(g)
    return conv.transposed(g) if is_spaced else conv.plain(g)
