"""Record whatever a block of the caller's own code runs."""

from __future__ import annotations

import sys
import weakref
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import FrameType
from typing import Any

import torch
from numpy.typing import NDArray

from onnxflops_converters.common.conversion import Conversion
from onnxflops_converters.common.guest import as_guest
from onnxflops_converters.pytorch.assembly import Assembly, in_graph
from onnxflops_converters.pytorch.draws import Draws
from onnxflops_converters.pytorch.generators import draws_noted, measured_note
from onnxflops_converters.pytorch.internals import no_dispatch_modes, no_function_modes
from onnxflops_converters.pytorch.program import Run, first_names
from onnxflops_converters.pytorch.recording.allocations import Allocations
from onnxflops_converters.pytorch.recording.callers import Callers, class_name
from onnxflops_converters.pytorch.recording.events import Event, Symbol, unread_results
from onnxflops_converters.pytorch.recording.expert_choices import RANKINGS
from onnxflops_converters.pytorch.recording.loops import Loops
from onnxflops_converters.pytorch.recording.memory import has_storage
from onnxflops_converters.pytorch.recording.packed import packed_parameters
from onnxflops_converters.pytorch.recording.recorder import Recorder
from onnxflops_converters.pytorch.recording.retention import Retention
from onnxflops_converters.pytorch.recording.sharding import is_distributed
from onnxflops_converters.pytorch.recording.tape import Leaf, Tape
from onnxflops_converters.pytorch.recording.threads import OtherThreads
from onnxflops_converters.pytorch.running import why_too_heavy
from onnxflops_converters.pytorch.tensors import dtype_name, to_numpy
from onnxflops_converters.pytorch.translation.backward_lstm import open_workspaces
from onnxflops_converters.pytorch.updates import place_updates
from onnxflops_ir.errors import ModelError
from onnxflops_ir.limits import MOST_VALIDATED_NODES
from onnxflops_ir.names import STATE_PREFIX
from onnxflops_ir.network import Input
from onnxflops_ir.training import StepTrace

_MOST_SAMPLES = 32  # inner tensors that are copied for validation
_MOST_CHOICES = 1024
_MOST_CHOICE_ELEMENTS = 2**17
_MOST_OUTPUTS = 8
_MOST_LATEST = 256  # results among which the outputs are looked for
_MOST_SAMPLE_ELEMENTS = 2**24


class Block:
    """The block cannot be run a second time, so validation compares with tensors that were kept from it."""

    runtime = "PyTorch"

    def __init__(self, boundary: FrameType | None, *, keeps_values: bool, logs_calls: bool, folds_loops: bool) -> None:
        self._retention = Retention(validates=keeps_values)
        self._tape = Tape(Callers(boundary), retention=self._retention)
        self._tape.choices.spread = "even"
        if logs_calls:
            self._tape.log_calls()
        self._recorder = Recorder(self._tape, self._watch)
        self._recorder.allocations = self._allocations = Allocations(self._tape)
        self._loops = Loops(self._tape, MOST_VALIDATED_NODES if keeps_values else 0) if folds_loops else None
        self._threads = OtherThreads()
        self._draws = Draws()
        self._samples: dict[Symbol, Any] = {}
        self._choices: dict[Symbol, Any] = {}  # all are kept, since on a tie another runtime may choose otherwise
        self._latest: deque[tuple[Symbol, weakref.ref[Any]]] = deque(maxlen=_MOST_LATEST)
        self._seen, self._stride = 0, 1
        self._in_16_bits = False  # then rounding tips so many ReLUs that right gradients differ
        self._values: dict[str, NDArray[Any]] = {}
        self.inner_tensors: list[str] = []

    @contextmanager
    def active(self) -> Iterator[None]:
        with draws_noted(self._tape), self._threads.watching(), self._recorder.active():
            yield

    @property
    def _keeps_values(self) -> bool:
        return self._retention.validates and not self._retention.is_full

    def _watch(self, event: Event, tensors: Sequence[Any]) -> None:
        if self._loops and len(self._tape.events) > self._loops.next_look:
            self._fold_meanwhile(self._loops)
        if not tensors:
            return
        if self._keeps_values and event.name in RANKINGS and len(self._choices) < _MOST_CHOICES:
            pairs = zip(event.results, tensors, strict=True)
            self._choices |= {
                x: t.detach().to("cpu", copy=True)
                for x, t in pairs
                if x and x.varies and not x.abstract and x.size <= _MOST_CHOICE_ELEMENTS
            }
        symbol, tensor = event.results[0], tensors[0]
        if symbol is None or not symbol.varies or not has_storage(tensor):
            return
        self._draws.watch(event, tensor, keep=self._keeps_values)
        if event.source.phase == "forward":
            self._in_16_bits |= symbol.dtype in (torch.bfloat16, torch.float16)
            if not tensor.is_quantized:  # whose storage alone does not give its values
                self._latest.append((symbol, weakref.ref(tensor.untyped_storage())))
        elif self._in_16_bits or event.source.phase == "optimizer" or sum(size > 1 for size in symbol.shape) < 2:
            return  # a bias before a norm has only rounding errors for a gradient, and Adam blows those up
        self._seen += 1
        if (
            self._keeps_values
            and not symbol.abstract
            and self._seen % self._stride == 0
            and len(self._tape.events) <= MOST_VALIDATED_NODES
            and symbol.size <= _MOST_SAMPLE_ELEMENTS
        ):
            self._samples[symbol] = tensor.detach().to("cpu", copy=True)
            if len(self._samples) > _MOST_SAMPLES:  # keep them spread evenly
                self._samples, self._stride = dict(list(self._samples.items())[1::2]), 2 * self._stride

    def _fold_meanwhile(self, loops: Loops) -> None:
        """Training's phases are told from the whole tape, and a value on the meta device is worked out from it."""
        if self._recorder.phases.may_train or any(symbol.abstract for symbol in self._tape.leaves):
            loops.next_look = sys.maxsize
        else:
            loops.fold(held=self._tape.memory.held_symbols(), spared=4 * _MOST_LATEST)
            self._tape.memory.forget_folded_views()

    @property
    def name(self) -> str:
        return " + ".join(dict.fromkeys(map(class_name, self._tape.callers.roots))) or "recording"

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Our own work after the block is none of the caller's modes' business, nor of an outer recording's."""
        with as_guest(), no_dispatch_modes(), no_function_modes(), torch.no_grad():
            yield

    def conversion(self) -> Conversion:
        tape, step = self._tape, self._step()
        place_updates(tape)
        open_workspaces(tape.events)
        drawn = self._draws.feed(tape)
        if work := self._threads.first_work:
            tape.source = None
            nothing = tape.derive("zeros", [], Symbol((), torch.float32))
            tape.unseen(nothing, f"another thread ran {work}, and only the thread of the block is recorded")
        ends = unread_results(tape.events)
        alive = self._still_held(set(ends) - tape.reads.seen.keys())
        notes = measured_note(tape.reads.measured_at, "this run")
        if self._loops:
            self._loops.fold(alive)
            self._loops.close(alive)
            if self._loops.left_out:
                ends = unread_results(tape.events)
                notes += self._loops.notes
        read = {operand for event in tape.events for operand in event.operands}
        if not ends and not tape.reads.seen:
            raise ModelError("The block ran no PyTorch op on an input in this thread, so there is nothing to count.")
        outputs = {f"output.{index}" if len(alive) > 1 else "output": symbol for index, symbol in enumerate(alive)}
        inputs = self._inputs(read | tape.reads.seen.keys(), drawn)
        stored, parameters = self._stored()
        run = Run(tape, inputs, outputs, stored, parameters, [*tape.reads.seen, *(x for x in ends if x not in alive)])
        assembly = Assembly(run)
        why = self._why_unchecked(run, has_outputs=bool(alive))
        is_partial = not why and self._retention.is_full
        if not why:
            self._keep_values(assembly, {name: alive[outputs[own]] for name, own in assembly.outputs.items()})
        pinned = [
            in_graph(Input(name, x.shape, dtype_name(x.dtype), data=None if why else _data(x, tape.leaves[x])))
            for name, x in inputs.items()
        ]
        return replace(
            assembly.conversion(pinned, None if why else self, why, notes),
            step=step,
            single_run=True,
            only_start=is_partial,
            validation_caveat="only the start of the block was kept to compare" if is_partial else "",
        )

    def _step(self) -> StepTrace | None:
        if not self._allocations.has_backward:
            return None
        held = [x for root in self._tape.callers.roots for x in (*root.parameters(), *root.buffers())]
        self._allocations.mark((x for x in held if not torch.nn.parameter.is_lazy(x)), "weight")
        return self._allocations.trace()._replace(
            optimizer=self._recorder.phases.optimizer.lower(),
            processes=torch.distributed.get_world_size() if is_distributed() else 1,
            shard="fsdp" if self._tape.gathered else "ddp",
        )

    def _why_unchecked(self, run: Run, *, has_outputs: bool) -> str:
        if any(symbol.abstract for symbol in self._tape.leaves):
            return "the tensors have no values to run with"
        if not self._retention.validates:
            return why_too_heavy(run) or "it was turned off"
        if self._retention.is_full and not self._samples:
            return "the inputs are too large to keep"
        if not self._draws.are_kept:
            return "it draws too many random numbers to keep"
        return why_too_heavy(run) or ("" if has_outputs or self._samples else "the block left no result to compare")

    def _still_held(self, ends: set[Symbol]) -> dict[Symbol, Any]:
        """The last results that the caller still has, unchanged."""
        found = {}
        for symbol, reference in self._latest:
            if symbol in ends and _phase(symbol) == "forward" and (storage := reference()) is not None:
                for layout in self._tape.memory.layouts_of(symbol, storage):
                    found[symbol] = torch.empty(0, dtype=layout.dtype, device=storage.device).set_(storage, *layout[:3])
        return dict(list(found.items())[-_MOST_OUTPUTS:])

    def _inputs(self, read: set[Symbol], drawn: set[Symbol]) -> dict[str, Symbol]:
        """What only the optimizer reads is a state, and so are the random numbers."""
        forward = {x for event in self._tape.events if event.source.phase != "optimizer" for x in event.operands}
        forward -= drawn
        symbols = [symbol for symbol in self._tape.leaves if symbol.varies and symbol in read]
        return {
            f"{'' if symbol in forward or symbol in self._tape.reads.seen else STATE_PREFIX}input_{index}": symbol
            for index, symbol in enumerate(symbols)
        }

    def _stored(self) -> tuple[dict[str, Any], set[str]]:
        named: list[tuple[str, Any]] = []
        for kind in ("_parameters", "_buffers"):
            for module, path in self._tape.callers.paths().items():
                own = (
                    [*module.named_parameters(recurse=False), *packed_parameters(module)]
                    if kind == "_parameters"
                    else module.named_buffers(recurse=False)
                )
                named += [(".".join((*path, name)), x) for name, x in own if not torch.nn.parameter.is_lazy(x)]
            if kind == "_parameters":
                leaves = (leaf for x, leaf in self._tape.leaves.items() if x not in self._tape.gathered)
                loose = (leaf.tensor for leaf in leaves if isinstance(leaf.tensor, torch.nn.Parameter))
                known = {id(tensor) for _, tensor in named}
                named += [(f"parameter_{index}", x) for index, x in enumerate(x for x in loose if id(x) not in known)]
                parameters = {name for name, _ in named}
        first = first_names(named)
        return {name: tensor for name, tensor in named if first[name] == name}, parameters

    def _keep_values(self, assembly: Assembly, outputs: Mapping[str, Any]) -> None:
        events = [event for event in self._tape.events if event.func]
        # Only now is it known that clipping is the optimizer's work.
        self._samples = {x: kept for x, kept in self._samples.items() if _phase(x) != "optimizer"}
        inner = {name: events[place].results[index] for name, (place, index) in assembly.inner.items()}
        unfilled = _partly_blank(self._tape.events)
        samples = {x: kept for x, kept in self._samples.items() if x not in unfilled} | self._choices
        kept = {name: samples[symbol] for name, symbol in inner.items() if symbol in samples}
        self.inner_tensors = list(kept)
        self._values = {name: to_numpy(tensor, copy=False) for name, tensor in (kept | dict(outputs)).items()}

    def run(self, feeds: Mapping[str, NDArray[Any]], tensors: Sequence[str]) -> list[NDArray[Any]]:
        return [self._values[name] for name in tensors]


def _partly_blank(events: Sequence[Event]) -> set[Symbol]:
    """What code writes into `torch.empty`, piece by piece, lies among whatever that memory held."""
    found: set[Symbol] = set()
    for event in events:
        is_move = event.func is None or any(word in event.name for word in ("index", "scatter", "put", "copy"))
        if is_move and any(x.blank or x in found for x in event.operands):
            found.update(filter(None, event.results))
    return found


def _phase(symbol: Symbol) -> str:
    return symbol.event.source.phase if symbol.event else ""


def _data(symbol: Symbol, leaf: Leaf) -> NDArray[Any]:
    """No tensor that is compared depends on an input that was not kept."""
    return to_numpy(
        leaf.value() if leaf.has_values else torch.zeros((), dtype=symbol.dtype).expand(symbol.shape), copy=False
    )
