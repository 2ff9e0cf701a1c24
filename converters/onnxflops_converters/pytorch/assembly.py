"""From a recorded run to its Conversion."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray

from onnxflops_converters.common.conversion import Conversion, Original
from onnxflops_converters.pytorch.program import Run
from onnxflops_converters.pytorch.recording.callers import ExportedModule, class_name, layer_of
from onnxflops_converters.pytorch.recording.events import (
    AS_DATA,
    GAP,
    PARAMETRIZATION,
    Event,
    SourceCall,
    Symbol,
    behind,
)
from onnxflops_converters.pytorch.recording.expert_choices import PRODUCTS
from onnxflops_converters.pytorch.recording.layouts import is_sparse, plain_parts
from onnxflops_converters.pytorch.recording.sharding import whole_size
from onnxflops_converters.pytorch.recording.tape import Leaf
from onnxflops_converters.pytorch.repeats import without_repeats
from onnxflops_converters.pytorch.tensors import dtype_name, storage_key, to_numpy
from onnxflops_converters.pytorch.translation.emitter import Emitter, described
from onnxflops_converters.pytorch.translation.translate import needed, translate
from onnxflops_ir.complex_numbers import input_as_floats
from onnxflops_ir.graph import PYTORCH
from onnxflops_ir.names import KEPT_PREFIX
from onnxflops_ir.network import Input, Weight
from onnxflops_ir.origin import LayerPath, Origin
from onnxflops_ir.program import Port

_MOST_EMBEDDED_ELEMENTS = 256  # a larger weight stays where it is, and is read only if something needs its values
_MADE_UP = "Without weights the router cannot choose, so the tokens were spread evenly over the experts."
_SHARDED = (
    "This is the work of one of {} processes, without their collectives. The parameters are the whole model's, and "
    "their bytes those that this process holds."
)
_CONTRACTS = re.compile("attention|cholesky|conv|geqrf|linalg|linear|lstm|mm(_|$)|rnn|solve")
_MOVES = ("_to_copy", "cat", "clone", "copy", "stack")


class Assembly:
    """The ONNX model of a run, and how its tensors answer to the run's."""

    def __init__(self, run: Run, *, allows_repeats: bool = False) -> None:
        self.run = run
        self.held: dict[str, Callable[[], NDArray[Any]]] = {}
        self.weightless: list[str] = []
        self.inner: dict[str, tuple[int, int]] = {}  # by ONNX name, the place of an event and of its result
        self._paths = run.tape.callers.paths()
        self._emitter = g = Emitter()
        self._stored = self._stored_leaves()
        self._computed: list[Port] = []
        self._first_readers: dict[Symbol, LayerPath] = {}
        events = needed(run.tape.events, [*run.outputs.values(), *run.kept], g.read)
        self._unused = frozenset(event.source.op for event in set(run.tape.events).difference(events) if event.func)
        self._repeats = run.skipped
        if allows_repeats and not run.skipped:
            events, self._repeats = without_repeats(run, events)
            made = {symbol for event in events for symbol in event.results}
            self.run = run = replace(run, kept=[symbol for symbol in run.kept if symbol in made or not symbol.event])
            g.read = {*run.outputs.values(), *run.kept, *(x for event in events for x in event.operands)}
        inputs = [self._name(symbol, name) for name, symbol in run.inputs.items()]
        for symbol, leaf in run.tape.leaves.items():
            if symbol in g.read and symbol not in g.tensors:
                inputs += self._constant(symbol, leaf)
        self._translate(events)
        inputs += self._computed
        taken = {item.name for item in inputs} | g.names.constants.keys()
        self.outputs = {f"output.{name}" if name in taken else name: name for name in run.outputs}
        ends = {name: run.outputs[own] for name, own in self.outputs.items()}
        unused = (x for event in events for x in event.operands if x.event and x not in g.used)
        kept = dict.fromkeys(x for x in (*run.kept, *(unused if run.is_eager else ())) if x in g.tensors)
        ends |= {f"{KEPT_PREFIX}{index}": symbol for index, symbol in enumerate(kept)}
        self.main = g.main_graph(inputs, [self._output(name, symbol) for name, symbol in ends.items()])

    def _stored_leaves(self) -> dict[Symbol, str]:
        by_key = {storage_key(leaf.tensor): symbol for symbol, leaf in self.run.tape.leaves.items()}
        gathered = {x: ".".join((*self._paths[module], name)) for x, (module, name) in self.run.tape.gathered.items()}
        return gathered | {
            by_key[key]: name + f":{index}" * bool(index)
            for name, tensor in reversed(list(self.run.stored.items()))
            for index, key in enumerate(map(storage_key, plain_parts(tensor)))
            if key in by_key
        }

    def _name(self, symbol: Symbol, wanted: str) -> Port:
        name = self._emitter.tensors[symbol] = self._emitter.names.unique(wanted)
        return described(name, symbol)

    def _constant(self, symbol: Symbol, leaf: Leaf) -> list[Port]:
        """Returns the graph input that stands for it, if it is too large to embed or has no values."""
        g, wanted = self._emitter, self._stored.get(symbol, "constant:")
        if symbol.size <= _MOST_EMBEDDED_ELEMENTS and leaf.has_values:
            g.tensors[symbol] = g.names.store(wanted, to_numpy(leaf.value()))
            return []
        item = self._name(symbol, wanted)
        self.weightless.append(item.name)
        if leaf.has_values:
            self.held[item.name] = lambda: to_numpy(leaf.value(), copy=False)
        return [item]

    def _translate(self, events: Sequence[Event]) -> None:
        g, tape = self._emitter, self.run.tape
        places = {event: index for index, event in enumerate(event for event in tape.events if event.func)}
        trains = any(event.source.phase != "forward" and not event.source.recomputed for event in events)
        for event in events:
            self._enter(event.source, event.trips)
            first, start = next(iter(event.operands), None), len(g.steps)
            changing = [
                *(x for x in event.operands if x in tape.states),
                *(_new_in_every_step(event) if trains else ()),
            ]
            constants = {x: g.tensors[x] for x in changing if x in g.tensors}
            g.tensors.update({symbol: g.marked(symbol, AS_DATA) for symbol in constants})
            translate(g, event)
            g.tensors.update(constants)
            for operand in event.operands:
                if operand.event is None:
                    self._first_readers.setdefault(operand, g.origin.path)
            made = {name for step in g.steps[start:] for name in step.outputs} if event.func else ()
            for index, symbol in enumerate(event.results):
                if symbol in g.read and symbol is not None and g.tensors.get(symbol) in made and event in places:
                    self.inner[g.tensors[symbol]] = places[event], index
            if first and not any(x.varies or (x.learned and tape.follows_gradients) for x in event.operands):
                self._replace_opaque_constant(event, start)

    def _replace_opaque_constant(self, event: Event, start: int) -> None:
        """Pointwise work on constants is free also without an ONNX form, and PyTorch can give its result."""
        g, tape = self._emitter, self.run.tape
        if len(g.steps) == start or g.steps[-1].domain != PYTORCH or event.func is None:
            return
        may_contract = event.source.variant != PARAMETRIZATION and _CONTRACTS.search(event.name)
        if event.func.namespace == "aten" and not may_contract and not any(x and x.varies for x in event.results):
            del g.steps[start:]
            for symbol in filter(None, event.results):
                self._computed.append(item := self._name(symbol, "constant:"))
                self.weightless.append(item.name)
                earlier = list(behind([symbol], lambda _: False))
                read = (x for step in earlier for x in step.operands if not x.event)
                has_values = not symbol.abstract or all(x in tape.leaves and tape.leaves[x].has_values for x in read)
                if has_values and all(step.name != GAP for step in earlier):
                    self.held[item.name] = partial(lambda x: to_numpy(tape.evaluator.value(x)), symbol)

    def _enter(self, source: SourceCall, trips: int = 1) -> None:
        g = self._emitter
        if source is not g.source or trips != g.origin.trips:
            module = source.module
            path = module.path if isinstance(module, ExportedModule) else self._paths.get(module, ())
            # The root module has no row of its own: each op in its forward has one.
            layer_class = class_name(module) if module is not None else ""
            g.source, path = source, path or (source.row or source.name,)
            g.origin = Origin(
                "pytorch", source.op, source.name, path, layer_class, source.phase, source.variant, source.recomputed,
                trips,
            )  # fmt: skip

    def _output(self, name: str, symbol: Symbol) -> Port:
        """Each needs a name of its own, also one that is an input or is returned twice."""
        g = self._emitter
        self._enter(symbol.event.source if symbol.event else SourceCall("output", "", "output"))
        g.source, g.origin = None, replace(g.origin, op="output", variant="")
        g.add_step("Identity", [g.name(symbol)], [name]).name = g.fresh("Identity")
        return described(name, symbol)

    def weights(self) -> Iterator[Weight]:
        symbols: defaultdict[str, list[Symbol]] = defaultdict(list)
        for symbol, name in self._stored.items():
            symbols[name if name in self.run.stored else name.rpartition(":")[0]].append(symbol)
        names, buffers = self._emitter.tensors, set(_matrix_buffers(self.run, self._stored))
        for name, tensor in self.run.stored.items():
            if (is_parameter := name in self.run.parameters) or not buffers.isdisjoint(symbols[name]):
                # The root module has no row of its own, so its parameters go with the op that reads them.
                readers = (self._first_readers[x] for x in symbols[name] if x in self._first_readers)
                path = layer_of(name.split(".")[:-1]) or next(readers, (name,))
                parts = plain_parts(tensor)
                size = sum(part.numel() * part.element_size() for part in parts)
                size = -(-size // 2) if getattr(tensor, "is_4_bit", False) else size  # we unpacked it into bytes
                tensors = tuple(names[symbol] for symbol in symbols[name] if symbol in names)
                dtype = dtype_name((tensor if is_sparse(tensor) else max(parts, key=lambda part: part.numel())).dtype)
                elements = whole_size(tensor) if is_parameter else 0  # a buffer takes bytes, and is no parameter
                yield Weight(name, ".".join(path), elements, dtype, size, tensor.requires_grad, False, tensors, path)

    def conversion(
        self, inputs: Sequence[Input], original: Original | None, why_no_original: str, notes: Sequence[str]
    ) -> Conversion:
        return Conversion(
            main=self.main,
            format="pytorch",
            inputs=tuple(inputs),
            weights=tuple(self.weights()),
            weights_from_framework=True,
            original=original,
            why_no_original=why_no_original,
            weightless_inputs=tuple(self.weightless),
            held=self.held,
            repeats=self._repeats,
            calls=None if (log := self.run.tape.calls) is None else log.outermost(self.run.tape.callers.roots),
            lost_ops=self._unused,
            layer_separator=".",
            measured_at=self.run.tape.reads.measured_at,
            notes=(
                *notes,
                *([_MADE_UP] if self.run.tape.choices.made_up else []),
                *([_SHARDED.format(torch.distributed.get_world_size())] if self._is_shared() else []),
            ),
        )

    def _is_shared(self) -> bool:
        kinds = {type(x).__name__ for x in (*self.run.stored.values(), *self._paths)}
        return self.run.tape.is_sharded or not kinds.isdisjoint(("DTensor", "DistributedDataParallel"))


def _matrix_buffers(run: Run, stored: Mapping[Symbol, str]) -> Iterator[Symbol]:
    """The buffers from which a layer makes its matrix or table, as a quantized layer does.

    One that is only sliced, or that masks or shifts a parameter, is none.
    """
    if all(x.ndim < 2 or name in run.parameters for x, name in stored.items()):
        return
    for event in run.tape.events:
        is_layer = event.name in (*PRODUCTS, "embedding") or (event.func and event.func.namespace != "aten")
        factors = event.operands[event.name in ("addmm", "baddbmm") :] if is_layer else []
        for matrix in factors if any(x.varies for x in factors) else ():
            if not matrix.varies and matrix.ndim > 1 and (event.name == "convolution" or 1 not in matrix.shape[-2:]):
                steps = behind([matrix], lambda x: x.event is not None and x.event.name in PRODUCTS)
                sources = [x for x in (matrix, *(x for step in steps for x in step.operands)) if x in stored]
                if not any(x.ndim > 1 and stored[x] in run.parameters for x in sources):
                    yield from (x for x in sources if x.size <= matrix.size)


def _new_in_every_step(event: Event) -> list[Symbol]:
    """The operands that are constant to the graph, although the work on them is done again in every training step."""
    source, operands = event.source, event.operands
    if source.phase == "forward" or source.recomputed:
        on_weights = any(x.learned for x in operands) and not any(x.varies for x in operands)
        operands = [x for x in operands if x.learned] if on_weights else []
    elif source.phase == "backward":
        operands = operands[:1]  # the gradient
    return [x for x in operands if not x.varies] if event.func and event.name not in _MOVES else []


def in_graph(item: Input) -> Input:
    """A quantized input is one of floats, and so is a complex one, with a last axis for the two parts."""
    return replace(item, dtype="float32") if item.dtype.startswith("q") else input_as_floats(item)
