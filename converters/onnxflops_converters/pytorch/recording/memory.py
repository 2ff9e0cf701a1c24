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
class Contents:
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


class TensorMemory:
    def __init__(self, leaf: Callable[[Any], Symbol], derive: Derive) -> None:
        """`leaf` gives the symbol of a tensor from before the recording."""
        self._leaf, self._derive = leaf, derive
        self._storages: WeakKeyDictionary[Any, Contents] = WeakKeyDictionary()
        self._whole = WeakIdKeyDictionary()  # tensors without strides, such as MKLDNN's, which have no views

    def contents_of(self, tensor: Any) -> Contents:
        storage = tensor.untyped_storage()
        if (contents := self._storages.get(storage)) is None:
            contents = self._storages[storage] = Contents(is_external=True)
        return contents

    def layouts_of(self, symbol: Symbol, storage: Any) -> list[Layout]:
        """Where a storage that is known still holds the symbol."""
        return [layout for layout, held in self._storages[storage].views.items() if held is symbol]

    def held_symbols(self) -> list[Symbol]:
        """What the tensors that still exist hold."""
        return [*self._whole.values(), *(x for contents in self._storages.values() for x in contents.parts.values())]

    def forget_folded_views(self) -> None:
        """Drop the views that a loop's left-out trips derived. They are derived again if an op reads them."""
        for contents in self._storages.values():
            contents.views = {layout: symbol for layout, symbol in contents.views.items() if not symbol.is_made_by(GAP)}

    def knows(self, tensor: Any) -> bool:
        return tensor.untyped_storage() in self._storages if has_storage(tensor) else tensor in self._whole

    def read(self, tensor: Any) -> Symbol:
        if not has_storage(tensor):
            if tensor not in self._whole:
                self._whole[tensor] = self._leaf(tensor)
            whole: Symbol = self._whole[tensor]
            return whole
        contents, layout = self.contents_of(tensor), layout_of(tensor)
        if (symbol := contents.views.get(layout)) is not None:
            return symbol
        if not layout.span:
            return self._derive("zeros", [], layout)
        if (part := _container(contents, layout)) is None and contents.is_external:
            written = {other: symbol for other, symbol in _overlapping(contents, layout).items() if symbol.event}
            contents.parts = {layout: self._leaf(tensor)} | contents.parts
            part = None if written else layout
        # Reading it as another type leaves the storage in its own.
        held = Contents(False, {part: contents.parts[part]}) if part and not _alike(part, layout) else contents
        if part != layout:
            part = part if part and part.is_dense and _alike(part, layout) else self._flatten(held, layout)
        symbol = held.parts[part] if part == layout else self._derive(VIEW, [held.parts[part], part, layout], layout)
        contents.views[layout] = symbol
        return symbol

    def hold(self, tensor: Any, symbol: Symbol, *, is_external: bool = False) -> None:
        """The tensor, which may share its storage with others that were made with it, holds the symbol."""
        if not has_storage(tensor):
            self._whole[tensor] = symbol
            return
        storage, layout = tensor.untyped_storage(), layout_of(tensor)
        if (contents := self._storages.get(storage)) is None:
            self._storages[storage] = Contents(is_external, {layout: symbol}, {layout: symbol})
        else:
            contents.parts[layout] = contents.views[layout] = symbol

    def write(self, tensor: Any, symbol: Symbol) -> None:
        if not has_storage(tensor):
            self._whole[tensor] = symbol
            return
        contents, layout = self.contents_of(tensor), layout_of(tensor)
        overlapping = _overlapping(contents, layout)
        if all(other == layout or (layout.is_dense and _within(other, layout)) for other in overlapping):
            for other in overlapping:
                del contents.parts[other]
            contents.parts[layout] = symbol
        else:
            flat = self._flatten(contents, layout)
            contents.parts[flat] = self._derive(WRITE, [contents.parts[flat], flat, symbol, layout], flat)
        contents.views = {layout: symbol}

    def revise(self, tensor: Any, revised: Callable[[Symbol], Symbol]) -> None:
        """Replace the content of the tensor's whole storage."""
        self.read(tensor)
        contents = self.contents_of(tensor)
        contents.parts = {layout: revised(symbol) for layout, symbol in contents.parts.items()}
        contents.views = dict(contents.parts)

    def _flatten(self, contents: Contents, layout: Layout) -> Layout:
        """Merge all the parts that overlap the layout into one vector of its type, which holds it whole."""
        parts = _overlapping(contents, layout)
        width = layout.dtype.itemsize
        bounds = [bound for each in (layout, *parts) for bound in _bytes(each)]
        start, end = min(bounds) // width, -(-max(bounds) // width)
        flat, symbol = layout._replace(offset=start, shape=(end - start,), strides=(1,)), None
        for part, content in parts.items():  # the oldest first
            del contents.parts[part]
            if not _alike(part, layout):
                part, content = self._reinterpreted(part, content, layout)
            if part.is_dense and part.span == flat.span:
                symbol = content if part == flat else self._derive(VIEW, [content, part, flat], flat)
            else:
                symbol = self._derive(WRITE, [symbol or self._derive("zeros", [], flat), flat, content, part], flat)
        contents.parts[flat] = symbol or self._derive("zeros", [], flat)
        return flat

    def _reinterpreted(self, part: Layout, content: Symbol, like: Layout) -> tuple[Layout, Symbol]:
        alone = Contents(False, {part: content})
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


def _overlapping(contents: Contents, layout: Layout) -> dict[Layout, Symbol]:
    start, end = _bytes(layout)
    return {
        part: symbol for part, symbol in contents.parts.items() if (span := _bytes(part))[0] < end and start < span[1]
    }


def _container(contents: Contents, layout: Layout) -> Layout | None:
    """A part that holds all of the layout. Of an external storage, one with gaps does not tell what lies in them."""
    if layout in contents.parts:
        return layout
    for part, symbol in contents.parts.items():
        if _within(layout, part) and (part.is_dense or 0 in part.strides or symbol.event):
            return part
    return None
