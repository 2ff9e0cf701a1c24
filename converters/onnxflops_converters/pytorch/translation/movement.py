"""Making, copying, joining and padding tensors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import torch

from onnxflops_converters.pytorch.recording.events import Symbol
from onnxflops_converters.pytorch.translation.emitter import Emitter, Operand, decomposition, onnx_type, translates

CONVERSIONS = (
    "clone _to_copy alias_copy detach_copy lift_fresh_copy _to_dense to_dense prims.convert_element_type prims.clone"
)
ZEROS = (
    "zeros zeros_like new_zeros zero empty empty_like empty_permuted empty_strided "
    "new_empty new_empty_strided _efficientzerotensor"
)


@translates(CONVERSIONS)
def converted(g: Emitter, x: Symbol, *_: Any, **__: Any) -> str:
    return g.typed(x, g.out.dtype)


def _copy_of_view(view: str, *args: Any, **options: Any) -> Any:
    result = getattr(torch.ops.aten, view)(*args, **options)
    return [part.clone() for part in result] if isinstance(result, list) else result.clone()


for _view in ("select", "slice", "split", "split_with_sizes", "unbind"):
    decomposition(f"{_view}_copy")(partial(_copy_of_view, _view))


@translates("copy fill.Tensor")
def copied(g: Emitter, target: Symbol, x: Symbol, non_blocking: bool = False) -> str:
    kept = x.shape[max(x.ndim - target.ndim, 0) :]
    return g.expand(g.reshape(g.typed(x, target.dtype), kept, x.shape), target.shape, kept)


@translates(ZEROS)
def zeros(g: Emitter, *_: Any, **__: Any) -> str:
    return g.filled(g.out.shape, 0, g.out.dtype)


@translates("ones ones_like new_ones")
def ones(g: Emitter, *_: Any, **__: Any) -> str:
    return g.filled(g.out.shape, 1, g.out.dtype)


@translates("full full_like new_full fill.Scalar scalar_tensor")
def full(g: Emitter, *args: Any, **_: Any) -> str:
    return g.filled(g.out.shape, args[-1], g.out.dtype)


@translates("arange")
def arange(g: Emitter, *bounds: Any, **_: Any) -> str:
    start, step = bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1
    if isinstance(start, int) and isinstance(step, int):
        return g.cast(g.arange(start, start + step * g.out.size, step), torch.int64, g.out.dtype)
    counted = g("Range", *(g.constant(x, torch.float64) for x in (0, g.out.size, 1)))
    scaled = g("Add", g("Mul", counted, g.constant(step, torch.float64)), g.constant(start, torch.float64))
    return g.cast(scaled, torch.float64, g.out.dtype)


@translates("cat")
def concatenate(g: Emitter, tensors: Sequence[Symbol], dim: int = 0) -> str:
    parts = [g.typed(x, g.out.dtype) for x in tensors if x.size]
    return parts[0] if len(parts) == 1 else g("Concat", *parts, axis=dim)


@translates("stack")
def stack(g: Emitter, tensors: Sequence[Symbol], dim: int = 0) -> str:
    return g.stack((g.typed(x, g.out.dtype) for x in tensors), dim)


@translates("repeat")
def repeat(g: Emitter, x: Symbol, repeats: Sequence[int]) -> str:
    return g("Tile", g.reshape(x, (*[1] * (len(repeats) - x.ndim), *x.shape)), repeats)


_PADDING = {"constant": "constant", "reflection": "reflect", "replication": "edge"}


@translates(
    "constant_pad_nd " + " ".join(f"{kind}_pad{rank}d" for kind in ("reflection", "replication") for rank in (1, 2, 3))
)
def pad(g: Emitter, x: Symbol, pads: Sequence[int], value: Any = 0) -> str:
    """PyTorch lists the last axis first, with both of its sides."""
    whole = [*pads, *[0] * (2 * x.ndim - len(pads))]
    mode = _PADDING[g.event.name.partition("_")[0]]
    return g("Pad", x, [*whole[-2::-2], *whole[::-2]], g.constant(value, x.dtype), mode=mode)


@translates("tril triu")
def triangle(g: Emitter, x: Symbol, diagonal: int = 0) -> str:
    return g("Trilu", x, g.constant(diagonal, torch.int64), upper=int(g.event.name == "triu"))


@translates("flip")
def flip(g: Emitter, x: Symbol, dims: Sequence[int]) -> Operand:
    return g.flip(x, dims) if x.shape else x


@decomposition("roll")
def roll(x: Any, shifts: Sequence[int], dims: Sequence[int] = ()) -> Any:
    result = x if dims else x.flatten()
    for shift, dim in zip(shifts, dims or [0], strict=True):
        result = torch.cat(result.tensor_split([-shift % result.shape[dim]], dim)[::-1], dim)
    return result.reshape(x.shape)


def _drawn(g: Emitter, op_type: str, **attributes: float) -> str:
    shape = g.out.shape or (1,)
    return g.reshape(g(op_type, shape=list(shape), **attributes), g.out.shape, shape)


@translates("rand rand_like uniform randn randn_like normal.default normal.float_float")
def noise(g: Emitter, *args: Any, **_: Any) -> str:
    """`args` may end in the two bounds, or in the mean and the deviation."""
    given = [float(x) for x in args if isinstance(x, int | float)]
    first, second = (*given, *(0.0, 1.0)[len(given) :])
    is_normal = g.event.name.startswith(("randn", "normal"))
    drawn = (
        _drawn(g, "RandomNormal", mean=first, scale=second)
        if is_normal
        else _drawn(g, "RandomUniform", low=first, high=second)
    )
    return g.cast(drawn, torch.float32, g.out.dtype)


@translates("bernoulli")
def bernoulli(g: Emitter, x: Symbol, p: Any = None, **_: Any) -> str:
    chance = p if p is not None else x if x in g.event.operands else 0.5
    return g.cast(g("Less", _drawn(g, "RandomUniform"), g.typed(chance, torch.float32)), torch.bool, g.out.dtype)


@translates("exponential")
def exponential(g: Emitter, x: Symbol, rate: float = 1.0, **_: Any) -> str:
    drawn = g("Div", g("Log", _drawn(g, "RandomUniform", low=1e-30)), g.constant(-rate, torch.float32))
    return g.cast(drawn, torch.float32, g.out.dtype)


@translates("multinomial")
def multinomial(g: Emitter, x: Symbol, samples: int, replacement: bool = False, **_: Any) -> str:
    logits = g("Log", g.reshape(g.typed(x, torch.float32), (prod(x.shape[:-1]), x.shape[-1]), x.shape))
    if replacement:
        return g.reshape(g("Multinomial", logits, sample_size=samples, dtype=onnx_type(torch.int64)), g.out.shape)
    # Without replacement, the largest of the logits plus Gumbel noise.
    gumbel = g("Log", g("Neg", g("Log", g("RandomUniformLike", logits, low=1e-30))))
    return g.reshape(g.several(2, "TopK", g("Sub", logits, gumbel), [samples])[1], g.out.shape)


@decomposition("native_dropout")
def dropout(x: Any, p: float, train: bool | None) -> Any:
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    kept = torch.empty_like(x, dtype=torch.bool).bernoulli_(1 - p)
    return torch.where(kept, x * (1 / (1 - p) if p < 1 else 0), 0), kept
