"""Translate events, each by the first way that works, so that one failure stays local.

The ways are a translator of ours, a decomposition of ours, the translation of PyTorch's exporter, and PyTorch's own
decomposition. What has none stays as an opaque node.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.pytorch.internals import (
    DispatchKey,
    call_kernel,
    decomposition_table,
    has_kernel_for_key,
    native_schema,
    overload_name,
)
from onnxflops_converters.pytorch.recording.abstract import NoValueError, is_abstract, tensors_in
from onnxflops_converters.pytorch.recording.callers import Callers
from onnxflops_converters.pytorch.recording.events import Event, Symbol, mapped
from onnxflops_converters.pytorch.recording.recorder import Recorder
from onnxflops_converters.pytorch.recording.schemas import COMPOSITE, RECURRENT, functional, schema_of
from onnxflops_converters.pytorch.recording.tape import Tape
from onnxflops_converters.pytorch.tensors import to_numpy
from onnxflops_converters.pytorch.translation.emitter import (
    DECOMPOSITIONS,
    TRANSLATORS,
    Emitter,
    held_shape,
    numpy_type,
)
from onnxflops_ir.dtypes import name_of_numpy
from onnxflops_ir.errors import SLIPS, our_fault
from onnxflops_ir.reading import subgraphs

# They say where a result lies, and not what it holds.
_PLACEMENT = {"device", "generator", "layout", "memory_format", "non_blocking", "pin_memory"}
_MOST_DEPTH = 12  # of decompositions inside decompositions


class Decomposed(NamedTuple):
    operands: list[Symbol]
    constants: dict[Symbol, Any]
    events: list[Event]
    results: list[Symbol | None]


def translate(g: Emitter, event: Event, depth: int = 0) -> None:
    """Names the event's results."""
    g.event, start = event, len(g.steps)
    if event.func is not None and event.results and not any(symbol and symbol.size for symbol in event.results):
        results = [symbol and g.filled(symbol.shape, 0, symbol.dtype) for symbol in event.results]
        return _name_results(g, event, results)
    reason = ""
    for way in (_directly, _by_our_decomposition, _by_exporter, _by_their_decomposition) if depth < _MOST_DEPTH else ():
        try:
            return _name_results(g, event, way(g, event, depth))
        except UnsupportedError as error:
            reason = reason or str(error)
        except SLIPS as error:
            reason = our_fault(error)
            g.event = event
            del g.steps[start:]
            break
        g.event = event
        del g.steps[start:]
    if depth:
        raise UnsupportedError(reason)
    return _opaque(g, event, reason)


def _is_complex(event: Event) -> bool:
    return any(symbol is not None and symbol.dtype.is_complex for symbol in (*event.operands, *event.results))


def _name_results(g: Emitter, event: Event, results: Any) -> None:
    named = zip(
        event.results,
        [*(results if isinstance(results, list) else [results]), *[None] * len(event.results)],
        strict=False,
    )
    for symbol, result in named:
        if symbol is not None and result is not None:
            g.tensors[symbol] = name = g.rounded(result, symbol.grid)
            g.set_type(name, held_shape(symbol), name_of_numpy(numpy_type(symbol.dtype)))
        elif symbol is not None and not symbol.size:
            g.tensors[symbol] = g.array(np.zeros(held_shape(symbol), numpy_type(symbol.dtype)))


def _found(table: Mapping[str, Callable[..., Any]], event: Event) -> Callable[..., Any]:
    overload = "" if event.func is None else overload_name(functional(event.func))
    names = [f"{event.name}.{overload}", event.name]
    if _is_complex(event):  # a decomposition in other ops holds for complex numbers too, and a translator does not
        names = [f"complex.{name}" for name in names] + names * (table is DECOMPOSITIONS)
    for name in names:
        if name in table:
            return table[name]
    raise UnsupportedError


def _keywords(event: Event) -> dict[str, Any]:
    if not event.kwargs:
        return event.kwargs
    shape_only_inputs = schema_of(event.func).shape_only_inputs
    ignored = _PLACEMENT | shape_only_inputs
    return {name: value for name, value in event.kwargs.items() if name not in ignored}


def _directly(g: Emitter, event: Event, depth: int) -> Any:
    return _found(TRANSLATORS, event)(g, *event.args, **_keywords(event))


def _by_our_decomposition(g: Emitter, event: Event, depth: int) -> Any:
    return _decomposed(g, event, _found(DECOMPOSITIONS, event), depth)


def _by_their_decomposition(g: Emitter, event: Event, depth: int) -> Any:
    if event.func is None:
        raise UnsupportedError
    func = functional(event.func)
    if func in decomposition_table():
        return _decomposed(g, event, decomposition_table()[func], depth)
    for key in (
        COMPOSITE,
        DispatchKey.CompositeExplicitAutogradNonFunctional,
        DispatchKey.CompositeExplicitAutograd,
    ):
        if func.namespace == "aten" and has_kernel_for_key(func.name(), key):
            return _decomposed(g, event, _kernel(func, key), depth)
    raise UnsupportedError


@cache
def _kernel(func: Any, key: Any) -> Callable[..., Any]:
    return partial(call_kernel, func, key)


class _Signature:
    """An event's arguments without its symbols' identity, as the key to what was worked out for an equal one."""

    def __init__(self, event: Event) -> None:
        self.args, self.kwargs = list(event.args), _keywords(event)
        self.symbols: list[Symbol] = []
        self._key = repr(mapped(self._described, [self.args, list(self.kwargs.items())]))

    def _described(self, symbol: Symbol) -> tuple[Any, ...]:
        if symbol not in self.symbols:
            self.symbols.append(symbol)
        return self.symbols.index(symbol), symbol.shape, symbol.dtype, symbol.varies

    def on_meta(self) -> tuple[list[Any], list[Any], dict[str, Any]]:
        """A tensor for each symbol, and the arguments with those in place."""
        tensors = {x: torch.empty(x.shape, dtype=x.dtype, device="meta") for x in self.symbols}
        keywords = {name: mapped(tensors.__getitem__, value) for name, value in self.kwargs.items()}
        return list(tensors.values()), mapped(tensors.__getitem__, self.args), keywords

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Signature) and self._key == other._key

    def forget_symbols(self) -> None:
        """A key that is kept must not keep a whole recording alive."""
        self.args, self.kwargs, self.symbols = [], {}, []


@lru_cache(4096)
def _recorded(function: Callable[..., Any], call: _Signature) -> Decomposed:
    tape = Tape(Callers(inspect.currentframe(), torch.nn.Module()))
    tensors, args, kwargs = call.on_meta()
    operands = [tape.add_input(tensor) for tensor in tensors]
    for operand, symbol in zip(operands, call.symbols, strict=True):
        operand.varies = symbol.varies
    call.forget_symbols()
    try:
        with torch.no_grad(), torch.device("meta"), Recorder(tape):
            returned = function(*args, **kwargs)
    except (NoValueError, NotImplementedError, RuntimeError) as error:  # it does not run without values
        raise UnsupportedError from error
    if returned is NotImplemented:
        raise UnsupportedError
    results = [None if tensor is None else tape.memory.read(tensor) for tensor in tensors_in(returned)]
    others = {symbol: leaf.tensor for symbol, leaf in tape.leaves.items() if symbol not in operands}
    if any(map(is_abstract, others.values())):
        raise UnsupportedError
    return Decomposed(operands, {symbol: to_numpy(tensor) for symbol, tensor in others.items()}, tape.events, results)


def _decomposed(g: Emitter, event: Event, function: Callable[..., Any], depth: int) -> list[Any]:
    call = _Signature(event)
    symbols = call.symbols
    parts = _recorded(function, call)
    for inner, outer in zip(parts.operands, symbols, strict=True):
        g.tensors.pop(inner, None)
        if outer in g.tensors or outer not in event.operands:  # one that is read only for its shape has no values
            g.tensors[inner] = g.name(outer) if outer in g.tensors else g.filled(outer.shape, 0, outer.dtype)
    g.tensors.update({symbol: g.array(array) for symbol, array in parts.constants.items()})
    pairs = list(zip(parts.results, event.results, strict=False))
    wanted = [inner for inner, outer in pairs if inner is not None and outer in g.read]
    for inner_event in needed(parts.events, wanted, g.read):
        translate(g, inner_event, depth + 1)
    return [
        g.reshape(g.typed(inner, outer.dtype), held_shape(outer), held_shape(inner))
        if inner in wanted and inner and outer
        else None
        for inner, outer in pairs
    ]


def needed(events: Sequence[Event], results: Sequence[Symbol], read: set[Symbol]) -> list[Event]:
    """The events that lead to the results, in their order. What they read is added to `read`."""
    wanted, kept = set(results), []
    for event in reversed(events):
        if not wanted.isdisjoint(event.results):
            wanted.update(event.operands)
            kept.append(event)
    read |= wanted
    return kept[::-1]


@lru_cache(1024)
def _exported(func: Any, call: _Signature, results: tuple[Any, ...]) -> onnx.GraphProto:
    from onnxflops_converters.pytorch.translation.exporter import exported

    tensors, args, kwargs = call.on_meta()
    call.forget_symbols()
    made = [torch.empty(shape, dtype=dtype, device="meta") for shape, dtype in results]
    return exported(
        func, args, kwargs, tensors, made[0] if len(native_schema(func).returns) == len(made) == 1 else made
    )


def _by_exporter(g: Emitter, event: Event, depth: int) -> list[Any]:
    if event.func is None or "backward" in event.name or event.name in RECURRENT or None in event.results:
        raise UnsupportedError  # it has no backward ops, and it drops an LSTM's projection without a word
    if _is_complex(event):
        raise UnsupportedError
    func, call = functional(event.func), _Signature(event)
    symbols = call.symbols
    if torch.Tag.pointwise in func.tags and any(
        x.dtype != g.out.dtype and g.out.dtype is not torch.bool for x in symbols
    ):
        raise UnsupportedError  # it expects the types promoted, which PyTorch's decomposition does
    graph = _exported(func, call, tuple((x.shape, x.dtype) for x in event.results if x))
    names = {
        item.name: g.name(symbol) if symbol in event.operands else g.filled(symbol.shape, 0, symbol.dtype)
        for item, symbol in zip(graph.input, symbols, strict=True)
    }
    prefix = g.fresh("exported")

    def renamed(name: str) -> str:
        return name and names.get(name, f"{prefix}:{name}")

    for original in graph.node:
        node = onnx.NodeProto()
        node.CopyFrom(original)
        for inner in _with_inner_nodes(node):
            inner.name, inner.input[:], inner.output[:] = (
                g.fresh(inner.op_type),
                [*map(renamed, inner.input)],
                [*map(renamed, inner.output)],
            )
            del inner.metadata_props[:]
            for body in subgraphs(inner):
                items: list[Any] = [*body.input, *body.output, *body.value_info, *body.initializer]
                for item in items:
                    item.name = renamed(item.name)
        g.add_proto(node)
    results = zip(graph.output, event.results, strict=False)
    return [
        g.reshape(renamed(item.name), x.shape) if x and event.dynamic else renamed(item.name) for item, x in results
    ]


def _with_inner_nodes(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    return [node, *(each for body in subgraphs(node) for inner in body.node for each in _with_inner_nodes(inner))]


def _opaque(g: Emitter, event: Event, reason: str) -> None:
    op_type = event.name if event.func is None else str(functional(event.func))
    op_type = event.args[1] if event.name == "onnxflops.unknown" else op_type
    options = g.arguments
    if any(symbol.dtype.is_complex for symbol in event.operands[:1]):
        options["is_complex"] = True
    if event.flops is not None:
        op_type, options = "registered_formula", options | {"custom_op": op_type, "registered_flops": event.flops}
    results = list(filter(None, event.results))
    made = g.opaque(op_type, event.operands, results, options, reason)
    g.tensors.update(zip(results, made, strict=True))
