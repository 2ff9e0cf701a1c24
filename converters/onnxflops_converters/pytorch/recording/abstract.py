"""Run ops without values, on the meta device, and work a value out afterwards where Python asks for one."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch

from onnxflops_converters.pytorch.internals import FakeTensor, native_schema, tree_map_only
from onnxflops_converters.pytorch.recording.events import (
    REINTERPRET,
    VIEW,
    WRITE,
    Event,
    Layout,
    Symbol,
    behind,
    mapped,
)
from onnxflops_converters.pytorch.recording.memory import has_storage, layout_of
from onnxflops_converters.pytorch.recording.schemas import Schema, schema_of

_MOST_BASES = 4
_MOST_COUNTERS = 256
_MOST_CONSTANT_ELEMENTS = 2**26
_MOST_REMEMBERED = 20_000
_layouts: dict[Any, Any] = {}  # of the results of each call; PyTorch works many of them out in Python, slowly


class NoValueError(Exception):
    """Python needs the value of a tensor that was never computed."""

    def __str__(self) -> str:
        return "The code needs the values in a tensor that has none. Run it with real weights, which may be random."


def is_abstract(tensor: Any) -> bool:
    return bool(tensor.is_meta or isinstance(tensor, FakeTensor))


def run_on_meta(func: Any, schema: Schema, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Real tensors among the arguments give only their layouts, and are not written to."""
    if schema.written and len(native_schema(func).returns) == 1 and schema.written[0][0] == 0:
        if (key := _key(func, args, kwargs)) not in _layouts:
            on_meta, keywords = _on_meta(args, kwargs)
            func(*on_meta, **keywords)  # to check its sizes
            _layouts[key] = None
        return args[0]
    key = None if schema.written else _key(func, args, kwargs)
    if (layouts := _layouts.get(key)) is not None:
        return _blank(layouts) if isinstance(layouts, Layout) else type(layouts)(map(_blank, layouts))
    args, kwargs = _on_meta(args, kwargs)
    result = _SHAPES_ONLY.get(schema.name, func)(*args, **kwargs)
    several = isinstance(result, list | tuple)
    if key is not None and all(torch.is_tensor(x) and has_storage(x) for x in (result if several else [result])):
        if len(_layouts) > _MOST_REMEMBERED:
            _layouts.clear()
        _layouts[key] = type(result)(map(layout_of, result)) if several else layout_of(result)
    return result


def run_on_constants(func: Any, schema: Schema, args: Sequence[Any], kwargs: dict[str, Any], device: Any) -> Any:
    """What needs only the shape of a meta input is really made, as on `device`, since the model may keep it."""
    with suppress(NotImplementedError):
        shaped = run_on_meta(func, schema, args, kwargs)
        if any(x is not None and x.numel() > _MOST_CONSTANT_ELEMENTS for x in tensors_in(shaped)):
            return shaped

    def real(like: Any) -> Any:
        if not like.is_meta:
            return like
        shape, strides = ((0,), (1,)) if schema.name.startswith("new_") else (like.shape, like.stride())
        return torch.empty_strided(shape, strides, dtype=like.dtype, device=device)

    moved = {"device": device} if str(kwargs.get("device")) == "meta" else {}
    return func(*tree_map_only(torch.Tensor, real, args), **kwargs | moved)


def _on_meta(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Sequence[Any], dict[str, Any]]:
    def moved(tensor: Any) -> Any:
        if tensor.is_meta:
            return tensor
        return (
            _blank(layout_of(tensor))
            if has_storage(tensor)
            else torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
        )

    args, kwargs = tree_map_only(torch.Tensor, moved, (args, kwargs))
    return args, kwargs | {"device": "meta"} if "device" in kwargs else kwargs


def _blank(layout: Layout) -> Any:
    return torch.empty_strided(layout.shape, layout.strides, dtype=layout.dtype, device="meta")


def _key(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    def described(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.shape, value.stride() if has_storage(value) else None, value.dtype
        return tuple(map(described, value)) if isinstance(value, list | tuple) else (type(value), value)

    return func, described(args), tuple(kwargs), described(list(kwargs.values())), torch.get_default_dtype()


def _grouped_product(rows: Any, weights: Any, offs: Any = None, bias: Any = None, out_dtype: Any = None) -> Any:
    groups = offs.shape if rows.ndim == weights.ndim == 2 else rows.shape[:-2] if weights.ndim == 3 else ()
    return rows.new_empty((*groups, rows.shape[-2], weights.shape[-1]), dtype=out_dtype)


# PyTorch's own meta functions for these insist on what its GPU kernels need.
_SHAPES_ONLY: dict[str, Callable[..., Any]] = {
    "histc": lambda values, bins=100, *_, **__: values.new_empty(bins),
    "_grouped_mm": _grouped_product,
}


class Evaluator:
    """Runs the events behind a symbol again, on the CPU."""

    def __init__(self, leaf_value: Callable[[Symbol], Any], made_up: Callable[[Event], list[Any] | None]) -> None:
        """`leaf_value` raises NoValueError for a tensor without values. `made_up` may stand in for an event."""
        self._leaf_value, self._made_up = leaf_value, made_up
        self.known: dict[Symbol | None, Any] = {}
        self._bases: deque[Symbol] = deque()  # known for a while: a loop reads one slice after another

    def value(self, symbol: Symbol) -> Any:
        values: dict[Symbol | None, Any] = {}

        def value_of(operand: Symbol) -> Any:
            found = values.get(operand, self.known.get(operand))
            return self._leaf_value(operand) if found is None else found

        for event in behind([symbol], self._is_known):
            values.update(zip(event.results, _run(event, value_of), strict=False))
        value = value_of(symbol)
        # A loop's next trip goes on from its counters.
        counters = (x for x in values if x and x.size <= _MOST_COUNTERS and not x.is_made_by(VIEW))
        self.known |= {x: values[x] for x in counters}
        if symbol.event is None or symbol.event.name != VIEW:
            self.known[symbol] = value
        elif (base := symbol.event.operands[0]) not in self.known:
            self.known[base] = value_of(base)
            self._bases.append(base)
            if len(self._bases) > _MOST_BASES:
                del self.known[self._bases.popleft()]
        return value

    def _is_known(self, symbol: Symbol) -> bool:
        if symbol not in self.known and symbol.event and (results := self._made_up(symbol.event)):
            self.known.update(zip(symbol.event.results, results, strict=True))
        return symbol in self.known


def _run(event: Event, value_of: Callable[[Symbol], Any]) -> list[Any]:
    def argument(symbol: Symbol) -> Any:
        if symbol not in event.operands:
            return torch.zeros(symbol.shape, dtype=symbol.dtype, device="cpu")
        return value_of(symbol).clone() if event.func and schema_of(event.func).written else value_of(symbol)

    args, kwargs = mapped(argument, list(event.args)), {name: mapped(argument, x) for name, x in event.kwargs.items()}
    if event.func is not None:
        return tensors_in(event.func(*args, **kwargs | {"device": "cpu"} if "device" in kwargs else kwargs))
    result = event.results[0]
    assert result is not None
    if event.name == "zeros":
        return [torch.zeros(result.shape, dtype=result.dtype, device="cpu")]
    if event.name in (VIEW, WRITE):
        base, layout = args[1], args[-1]
        memory = args[0]
        if (
            event.name == WRITE
            or not has_storage(memory)
            or not memory.is_cpu
            or layout_of(memory) != base._replace(offset=0, conjugated=False)
        ):
            memory = torch.empty_strided(base.shape, base.strides, dtype=base.dtype, device="cpu").copy_(memory)
        view = memory.as_strided(layout.shape, layout.strides, layout.offset - base.offset)
        return [view if event.name == VIEW else (view.copy_(args[2]), memory)[1]]
    if event.name == REINTERPRET:
        value = (_flipped(args[0]) if args[1] else args[0]).contiguous().view(result.dtype)
        return [_flipped(value) if args[2] else value]
    if not args:  # what other processes sent, or an op without a known form
        raise NoValueError
    return [args[0]]


def _flipped(tensor: Any) -> Any:
    return tensor.conj_physical() if tensor.is_complex() else -tensor


def tensors_in(result: Any) -> list[Any]:
    """An op's results in a flat list, with None for one that is no tensor."""
    if isinstance(result, list | tuple):
        return [tensor for item in result for tensor in tensors_in(item)]
    return [result if isinstance(result, torch.Tensor) else None]
