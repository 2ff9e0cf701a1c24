"""Which symbol a tensor holds, through views and writes in place.

A view is no event. It is told from its layout when an op reads it, so every kind of view, and every write through one,
takes the same path.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch.utils.weak import WeakIdKeyDictionary

from onnxflops_converters.pytorch.recording.events import GAP, REINTERPRET, VIEW, WRITE, Layout, Symbol

# Makes an event of our own from its name, its arguments, and the layout of its result.
Derive = Callable[[str, list[Any], Layout], Symbol]


@dataclass(eq=False, slots=True)
class Buffer:
    """What is known of one storage."""

    is_external: bool  # it is from before the recording
    parts: dict[Layout, Symbol] = field(default_factory=dict)
    views: dict[Layout, Symbol] = field(default_factory=dict)  # the parts, and what has been derived from them
    is_retained: bool = False  # validation needs the values that it had then
    saved: Any = None  # a copy of an external storage from before its first write


def layout_of(tensor: Any) -> Layout:
    flipped = tensor.is_conj() or tensor.is_neg()
    return Layout(tensor.storage_offset(), tuple(tensor.shape), tensor.stride(), tensor.dtype, flipped)


def has_storage(tensor: Any) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


class Memory:
    def __init__(self, leaf: Callable[[Any], Symbol], derive: Derive) -> None:
        """`leaf` gives the symbol of a tensor from before the recording."""
        self._leaf, self._derive = leaf, derive
        self._buffers: WeakKeyDictionary[Any, Buffer] = WeakKeyDictionary()
        self._whole = WeakIdKeyDictionary()  # tensors without strides, such as MKLDNN's, which have no views

    def buffer_of(self, tensor: Any) -> Buffer:
        storage = tensor.untyped_storage()
        if (buffer := self._buffers.get(storage)) is None:
            buffer = self._buffers[storage] = Buffer(is_external=True)
        return buffer

    def layouts_of(self, symbol: Symbol, storage: Any) -> list[Layout]:
        """Where a storage that is known still holds the symbol."""
        return [layout for layout, held in self._buffers[storage].views.items() if held is symbol]

    def contents(self) -> list[Symbol]:
        """What the tensors that still exist hold."""
        return [*self._whole.values(), *(x for buffer in self._buffers.values() for x in buffer.parts.values())]

    def forget_folded_views(self) -> None:
        """Drop the views that a loop's left-out trips derived. They are derived again if an op reads them."""
        for buffer in self._buffers.values():
            buffer.views = {layout: symbol for layout, symbol in buffer.views.items() if not symbol.is_made_by(GAP)}

    def knows(self, tensor: Any) -> bool:
        return tensor.untyped_storage() in self._buffers if has_storage(tensor) else tensor in self._whole

    def read(self, tensor: Any) -> Symbol:
        if not has_storage(tensor):
            if tensor not in self._whole:
                self._whole[tensor] = self._leaf(tensor)
            whole: Symbol = self._whole[tensor]
            return whole
        buffer, layout = self.buffer_of(tensor), layout_of(tensor)
        if (symbol := buffer.views.get(layout)) is not None:
            return symbol
        if not layout.span:
            return self._derive("zeros", [], layout)
        if (part := _container(buffer, layout)) is None and buffer.is_external:
            written = {other: symbol for other, symbol in _overlapping(buffer, layout).items() if symbol.event}
            buffer.parts = {layout: self._leaf(tensor)} | buffer.parts
            part = None if written else layout
        # Reading it as another type leaves the buffer in its own.
        held = Buffer(False, {part: buffer.parts[part]}) if part and not _alike(part, layout) else buffer
        if part != layout:
            part = part if part and part.is_dense and _alike(part, layout) else self._flatten(held, layout)
        symbol = held.parts[part] if part == layout else self._derive(VIEW, [held.parts[part], part, layout], layout)
        buffer.views[layout] = symbol
        return symbol

    def hold(self, tensor: Any, symbol: Symbol, *, is_external: bool = False) -> None:
        """The tensor, which may share its storage with others that were made with it, holds the symbol."""
        if not has_storage(tensor):
            self._whole[tensor] = symbol
            return
        storage, layout = tensor.untyped_storage(), layout_of(tensor)
        if (buffer := self._buffers.get(storage)) is None:
            self._buffers[storage] = Buffer(is_external, {layout: symbol}, {layout: symbol})
        else:
            buffer.parts[layout] = buffer.views[layout] = symbol

    def write(self, tensor: Any, symbol: Symbol) -> None:
        if not has_storage(tensor):
            self._whole[tensor] = symbol
            return
        buffer, layout = self.buffer_of(tensor), layout_of(tensor)
        overlapping = _overlapping(buffer, layout)
        if all(other == layout or (layout.is_dense and _within(other, layout)) for other in overlapping):
            for other in overlapping:
                del buffer.parts[other]
            buffer.parts[layout] = symbol
        else:
            flat = self._flatten(buffer, layout)
            buffer.parts[flat] = self._derive(WRITE, [buffer.parts[flat], flat, symbol, layout], flat)
        buffer.views = {layout: symbol}

    def revise(self, tensor: Any, revised: Callable[[Symbol], Symbol]) -> None:
        """Replace the content of the tensor's whole storage."""
        self.read(tensor)
        buffer = self.buffer_of(tensor)
        buffer.parts = {layout: revised(symbol) for layout, symbol in buffer.parts.items()}
        buffer.views = dict(buffer.parts)

    def _flatten(self, buffer: Buffer, layout: Layout) -> Layout:
        """Merge all the parts that overlap the layout into one vector of its type, which holds it whole."""
        parts = _overlapping(buffer, layout)
        width = layout.dtype.itemsize
        bounds = [bound for each in (layout, *parts) for bound in _bytes(each)]
        start, end = min(bounds) // width, -(-max(bounds) // width)
        flat, symbol = layout._replace(offset=start, shape=(end - start,), strides=(1,)), None
        for part, content in parts.items():  # the oldest first
            del buffer.parts[part]
            if not _alike(part, layout):
                part, content = self._reinterpreted(part, content, layout)
            if part.is_dense and part.span == flat.span:
                symbol = content if part == flat else self._derive(VIEW, [content, part, flat], flat)
            else:
                symbol = self._derive(WRITE, [symbol or self._derive("zeros", [], flat), flat, content, part], flat)
        buffer.parts[flat] = symbol or self._derive("zeros", [], flat)
        return flat

    def _reinterpreted(self, part: Layout, content: Symbol, like: Layout) -> tuple[Layout, Symbol]:
        alone = Buffer(False, {part: content})
        flat, width = self._flatten(alone, part), like.dtype.itemsize
        start, end = _bytes(flat)
        layout = like._replace(offset=start // width, shape=((end - start) // width,), strides=(1,))
        return layout, self._derive(REINTERPRET, [alone.parts[flat], part.conjugated, like.conjugated], layout)


def _alike(one: Layout, other: Layout) -> bool:
    return (one.dtype, one.conjugated) == (other.dtype, other.conjugated)


def _bytes(layout: Layout) -> tuple[int, int]:
    return layout.offset * layout.dtype.itemsize, (layout.offset + layout.span) * layout.dtype.itemsize


def _within(inner: Layout, outer: Layout) -> bool:
    (start, end), (low, high) = _bytes(inner), _bytes(outer)
    return low <= start and end <= high


def _overlapping(buffer: Buffer, layout: Layout) -> dict[Layout, Symbol]:
    start, end = _bytes(layout)
    return {
        part: symbol for part, symbol in buffer.parts.items() if (span := _bytes(part))[0] < end and start < span[1]
    }


def _container(buffer: Buffer, layout: Layout) -> Layout | None:
    """A part that holds all of the layout. Of an external storage, one with gaps does not tell what lies in them."""
    if layout in buffer.parts:
        return layout
    for part, symbol in buffer.parts.items():
        if _within(layout, part) and (part.is_dense or 0 in part.strides or symbol.event):
            return part
    return None
