"""Quantized ops: each is its float form, between quantizing and dequantizing, which are free."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.nn import functional

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.pytorch.recording.events import DEQUANTIZE, Grid, Symbol
from onnxflops_converters.pytorch.translation.emitter import Emitter, Operand, decomposition, translates
from onnxflops_converters.pytorch.translation.fused import whole


@translates(DEQUANTIZE)
def weight(g: Emitter, stored: Symbol, grid: Grid | None) -> str:
    if grid is None:
        return g.typed(stored, torch.float32)
    scale = g.constant(grid.scale, torch.float32)
    if isinstance(grid.zero_point, tuple) and isinstance(grid.zero_point[0], float):  # of an embedding's rows
        shift = g("Unsqueeze", g("Mul", g.constant(grid.zero_point, torch.float32), scale), [1])
        return g("Sub", g("DequantizeLinear", stored, scale, axis=0), shift)
    return g("DequantizeLinear", stored, scale, g.constant(grid.zero_point, grid.dtype), axis=grid.axis)


@translates("quantize_per_tensor quantize_per_channel dequantize.self quantized.dropout")
def unchanged(g: Emitter, x: Symbol, *_: Any, **__: Any) -> str:
    """The result's own grid does the rounding."""
    if not isinstance(x, Symbol):
        raise UnsupportedError
    return g("Identity", x)


def _on_the_grid(g: Emitter, x: Symbol, scale: Any, zero_point: Any, axis: int | None, low: int, high: int) -> str:
    dtype = torch.int8 if low < 0 else torch.uint8
    limits = torch.iinfo(dtype)
    if low < limits.min or high > limits.max:
        raise UnsupportedError
    grid = _grid(g, scale, zero_point, axis, dtype)
    steps = g("QuantizeLinear", g.typed(x, torch.float32), *grid, axis=axis)
    is_whole = (low, high) == (limits.min, limits.max)
    return steps if is_whole else g("Clip", steps, g.constant(low, dtype), g.constant(high, dtype))


def _grid(g: Emitter, scale: Any, zero_point: Any, axis: int | None, dtype: Any) -> list[Operand]:
    def typed(value: Any, wanted: Any) -> str:
        name = g.typed(value, wanted)
        return g.reshape(name, (), value.shape) if isinstance(value, Symbol) and axis is None else name

    return [typed(scale, torch.float32), None if zero_point is None else typed(zero_point, dtype)]


@translates("quantized_decomposed.quantize_per_tensor quantized_decomposed.quantize_per_channel")
def quantize(g: Emitter, x: Symbol, scale: Any, zero_point: Any, *options: Any) -> str:
    *axis, low, high, dtype = options
    steps = _on_the_grid(g, x, scale, zero_point, next(iter(axis), None), low, high)
    return g.cast(steps, torch.int8 if low < 0 else torch.uint8, dtype)


@translates("quantized_decomposed.dequantize_per_tensor quantized_decomposed.dequantize_per_channel")
def dequantize(g: Emitter, x: Symbol, scale: Any, zero_point: Any, *options: Any, out_dtype: Any = None) -> str:
    axis = options[0] if "channel" in g.event.name else None
    values = g("DequantizeLinear", x, *_grid(g, scale, zero_point, axis, x.dtype), axis=axis)
    return g.cast(values, torch.float32, g.out.dtype)


@translates(
    "fake_quantize_per_tensor_affine_cachemask _fake_quantize_per_tensor_affine_cachemask_tensor_qparams "
    "fake_quantize_per_channel_affine_cachemask"
)
def fake_quantize(g: Emitter, x: Symbol, scale: Any, zero_point: Any, *options: Any) -> list[str]:
    axis, (low, high) = options[0] if "channel" in g.event.name else None, options[-2:]
    steps = _on_the_grid(g, x, scale, zero_point, axis, low, high)
    grid = _grid(g, scale, zero_point, axis, torch.int8 if low < 0 else torch.uint8)
    values = g("DequantizeLinear", steps, *grid, axis=axis)
    if not g.wants(1):
        return [g.cast(values, torch.float32, x.dtype)]
    # The gradient passes where nothing was clipped.
    step = g.reshape(g.typed(scale, torch.float32), (-1, *[1] * (x.ndim - 1 - (x.ndim - 1 if axis is None else axis))))
    error = g("Abs", g("Sub", values, g.typed(x, torch.float32)))
    kept = g("LessOrEqual", error, g("Mul", step, g.constant(0.5, torch.float32)))
    return [g.cast(values, torch.float32, x.dtype), g.reshape(kept, x.shape)]


def _convolution(x: Any, packed: Sequence[Any], *_: Any) -> Any:
    """A 1D convolution is packed as a 2D one."""
    if x.ndim == packed[0].ndim:
        return torch.convolution(x, *packed)
    options = (option[1:] if isinstance(option, list) else option for option in packed[1:])
    return torch.convolution(x, packed[0].squeeze(2), *options)


def _linear(x: Any, packed: Sequence[Any], *_: Any, **__: Any) -> Any:
    return whole(functional.linear, x, *packed)


def _batch_norm(x: Any, scale: Any, shift: Any, mean: Any, variance: Any, eps: float, *_: Any) -> Any:
    return functional.batch_norm(x, mean, variance, scale, shift, eps=eps)


def _look_up_bags(
    table: Sequence[Any], indices: Any, offsets: Any = None, _scale: bool = False, _mode: int = 0,
    _pruned: bool = False, weights: Any = None, _mapping: Any = None, include_last_offset: bool = False,
) -> Any:  # fmt: skip
    """These always sum."""
    options = {"per_sample_weights": weights, "include_last_offset": include_last_offset}
    return functional.embedding_bag(indices, table[0], offsets, mode="sum", **options)


def _each(pattern: str, *fillers: Any) -> str:
    return " ".join(pattern.format(filler) for filler in fillers)


# Each may also end in a ReLU, which has its place at the "*" in the name. The result's scale and zero point come last.
_FLOAT_FORMS: dict[str, Callable[..., Any]] = {
    _each("conv{0}d* conv{0}d_dynamic conv_transpose{0}d conv_transpose{0}d_dynamic", 1, 2, 3): _convolution,
    "conv2d_add*": lambda x, added, packed, *_: _convolution(x, packed) + added,
    "linear* linear*_dynamic linear*_dynamic_fp16": _linear,
    "linear_tanh": lambda x, packed, *_: _linear(x, packed).tanh(),
    "linear_leaky_relu": lambda x, packed, *options: functional.leaky_relu(_linear(x, packed), options[-1]),
    "matmul": lambda x, y, *_: whole(torch.matmul, x, y),
    "add* add_scalar*": lambda x, y, *_: x + y,
    "mul* mul_scalar*": lambda x, y, *_: x * y,
    "cat*": lambda tensors, dim, *_: torch.cat(tensors, dim),
    _each("batch_norm{}*", "", "1d", "2d", "3d"): _batch_norm,
    "layer_norm": lambda x, *options: functional.layer_norm(x, *options[:-2]),
    "group_norm": lambda x, *options: functional.group_norm(x, *options[:-2]),
    "instance_norm": lambda x, scale, shift, eps, *_: functional.group_norm(x, x.shape[1], scale, shift, eps),
    "relu6": lambda x, *_: functional.relu6(x),
    "hardswish": lambda x, *_: functional.hardswish(x),
    "sigmoid": lambda x, *_: x.sigmoid(),
    "softmax": lambda x, dim, *_: x.softmax(dim),
    "leaky_relu": lambda x, slope, *_: functional.leaky_relu(x, slope),
    "prelu": lambda x, slopes, *_: functional.prelu(x, slopes),
    "elu": lambda x, _scale, _zero_point, *options: torch.ops.aten.elu(x, *options),
    "celu": lambda x, _scale, _zero_point, *options: torch.celu(x, *options),
    "clamp": torch.clamp,
    "threshold": torch.threshold,
    "max_pool1d": torch.max_pool1d,
    "max_pool2d": torch.max_pool2d,
    "embedding_byte embedding_4bit": lambda table, indices, *_: functional.embedding(indices, table[0]),
    "embedding_bag_byte embedding_bag_4bit": _look_up_bags,
}


def _then_relu(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **options: function(*args, **options).relu()


for _names, _form in _FLOAT_FORMS.items():
    for _name in _names.split():
        decomposition(f"quantized.{_name.replace('*', '')}")(_form)
        if "*" in _name:
            decomposition(f"quantized.{_name.replace('*', '_relu')}")(_then_relu(_form))
for _rank in (1, 2, 3):
    decomposition(f"quantized_max_pool{_rank}d")(getattr(torch, f"max_pool{_rank}d"))
decomposition("quantized_batch_norm")(_batch_norm)


def _weights(cells: Sequence[Sequence[Any]]) -> tuple[list[Any], bool]:
    """And whether there are biases."""
    weights = [tensor for cell in cells for tensor in cell if tensor is not None]
    return weights, len(weights) == 4 * len(cells)


def _layers(function: Callable[..., Any], x: Any, states: Any, cells: Any, *options: Any, **_: Any) -> Any:
    return whole(function, x, states, *_weights(cells), *options[1:])


def _layers_on_packed_steps(
    function: Callable[..., Any], x: Any, sizes: Sequence[int], states: Any, cells: Any, *options: Any, **_: Any
) -> Any:
    return function(x, torch.tensor(sizes, device="cpu"), states, *_weights(cells), *options[1:])


def _cell(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, states, first, second, *_: whole(function, x, states, first[0], second[0], first[1], second[1])


for _kind in ("lstm", "gru"):
    decomposition(f"quantized_{_kind}.input")(partial(_layers, getattr(torch, _kind)))
    decomposition(f"quantized_{_kind}.data")(partial(_layers_on_packed_steps, getattr(torch, _kind)))
for _kind in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
    decomposition(f"quantized.quantized_{_kind}_cell_dynamic")(_cell(getattr(torch, f"{_kind}_cell")))
