"""The growing record: events, and the tensors from outside."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from onnxflops_converters.pytorch.internals import (
    address_of,
    is_forward_grad_enabled,
    no_dispatch_modes,
    no_function_modes,
)
from onnxflops_converters.pytorch.recording.abstract import Evaluator, NoValueError, is_abstract
from onnxflops_converters.pytorch.recording.callers import Callers, line_of_the_model
from onnxflops_converters.pytorch.recording.calls import CallLog
from onnxflops_converters.pytorch.recording.events import (
    AS_DATA,
    STOP_GRADIENT,
    UNSEEN,
    VIEW,
    Event,
    Layout,
    SourceCall,
    Symbol,
)
from onnxflops_converters.pytorch.recording.expert_choices import ExpertChoices
from onnxflops_converters.pytorch.recording.layouts import plain_parts
from onnxflops_converters.pytorch.recording.memory import Contents, TensorMemory, has_storage
from onnxflops_converters.pytorch.recording.python_values import SharedMemory
from onnxflops_converters.pytorch.recording.reads import Reads
from onnxflops_converters.pytorch.recording.retention import Retention, may_be_read
from onnxflops_converters.pytorch.recording.undo import Undo
from onnxflops_ir.errors import ModelError
from onnxflops_ir.limits import MOST_NODES
from onnxflops_ir.origin import Phase

_OUT_OF_SIGHT = "a kernel outside PyTorch, another thread, a pickle or DLPack gave this tensor its values"
_MOST_CONSTANT_ELEMENTS = 4096  # of a tensor that a block makes from Python's numbers; a larger one is a batch


class TooManyOpsError(ModelError):
    """The tape has reached its `most_events`."""


@dataclass(eq=False, slots=True)
class Leaf:
    """A tensor from before the recording, or one that Python made from its own numbers."""

    tensor: Any
    contents: Contents | None
    made_by: SourceCall | None = None  # of one from Python's numbers

    @property
    def has_values(self) -> bool:
        """FSDP frees the memory of the weights that it gathered."""
        is_freed = has_storage(self.tensor) and self.tensor.numel() and not self.tensor.untyped_storage().nbytes()
        return not is_abstract(self.tensor) and not is_freed

    def value(self) -> Any:
        """As it was at the start."""
        tensor = self.tensor
        if not self.has_values:
            raise NoValueError
        if self.contents is not None and self.contents.saved is not None:
            before = tensor.new_empty(0, device="cpu")
            return before.set_(self.contents.saved, tensor.storage_offset(), tensor.shape, tensor.stride())
        return tensor.detach()


class Tape:
    def __init__(
        self, callers: Callers, *, retention: Retention | None = None, follows_gradients: bool = False
    ) -> None:
        """A recorded block has a `retention`. A tensor from before is then an input unless it is a weight."""
        self.callers = callers
        self.events: list[Event] = []
        self.most_events = MOST_NODES
        self.calls: CallLog | None = None
        self.leaves: dict[Symbol, Leaf] = {}
        self.gradients: dict[Symbol, Symbol] = {}  # what a parameter's `grad` has held, with the parameter
        self.memory = TensorMemory(self.leaf, self.derive)
        self.choices = ExpertChoices(callers)
        self.reads = Reads(self.choices)
        self.evaluator = Evaluator(self._leaf_value, self.choices.results)
        self.undo = Undo()
        self.states: set[Symbol] = set()  # stored tensors that the run replaced with data, for its next call
        self.shared = SharedMemory()
        self.source: SourceCall | None = None  # of the op that is being recorded
        self.external_tensors: set[Any] = set()  # the storages of floats from outside that the model does not hold
        self.lasting: set[Any] | None = None  # those of an earlier run; any other was made out of sight in this one
        self.real_device: Any = None  # where the inputs would lie, in a run that has only their shapes
        self.is_sharded = False  # other processes do a part of the work
        self.gathered: dict[Symbol, tuple[Any, str]] = {}  # the whole weights that FSDP put in, by module and name
        self.retention, self.outside_is_input = retention, retention is not None
        self.follows_gradients = follows_gradients
        self.keeps_layers_whole = False  # recurrent ones, although gradients are on
        self._held: set[Any] = set()  # the storages of the weights and the modules' other tensors
        self._roots_held = len(callers.roots)
        self._stopped: dict[Symbol, Symbol] = {}
        self._has_gathered = False
        self.uses: Counter[str] = Counter()  # of each op, by which calls are named

    def new_source(self, op: str, variant: str = "default", module: Any = None, phase: Phase = "forward") -> SourceCall:
        name = op.rpartition(".")[2]
        self.uses[name] = (use := self.uses.get(name, 0)) + 1
        return SourceCall(op, variant, numbered(name, use), module, phase)

    def _leaf_value(self, symbol: Symbol) -> Any:
        leaf = self.leaves[symbol]
        # What depends on the weights is sooner had from a real run.
        is_withheld = bool(self.real_device) and isinstance(leaf.tensor, torch.nn.Parameter)
        self.reads.wanted_values |= is_withheld or is_abstract(leaf.tensor)  # the code may catch the error
        if is_withheld:
            raise NoValueError
        return leaf.value()

    def log_calls(self) -> None:
        self.calls = CallLog(self.events)

    def restart_names(self) -> None:
        """So that the calls of one step have the names of those of another."""
        self.uses.clear()

    def add_input(self, tensor: Any, value: Any = None, *, sampled: bool = True) -> Symbol:
        """`value` is what an input on the meta device stands for."""
        symbol = Symbol(tuple(tensor.shape), tensor.dtype, varies=True, sampled=sampled, abstract=is_abstract(tensor))
        self.memory.hold(tensor, symbol, is_external=True)
        self.leaves[symbol] = Leaf(tensor if value is None else value, self._contents(tensor))
        return symbol

    def hold_roots(self) -> None:
        """Make a leaf of each weight of the models found so far, so that a view of one is known for that."""
        for root in self.callers.roots[self._roots_held :]:
            self.hold(x for x in (*root.parameters(), *root.buffers()) if not torch.nn.parameter.is_lazy(x))
        self._roots_held = len(self.callers.roots)
        if self._has_gathered and self.callers.roots:
            self._has_gathered = False
            for module in (part for root in self.callers.roots for part in root.modules()):
                for name, weight in module._parameters.items():
                    if type(weight) is torch.nn.Parameter:
                        self.hold([weight])
                        self.gathered[self.memory.read(weight)] = module, name

    def note_gathering(self) -> None:
        self.is_sharded = self._has_gathered = True
        if self.retention:
            self.retention.validates = False

    def hold(self, tensors: Iterable[Any]) -> None:
        for part in (part for tensor in tensors for part in plain_parts(tensor)):
            self._held.add(identity(part))
            self.memory.read(part)

    def result(self, tensor: Any) -> Symbol:
        """The symbol of a tensor that leaves the recorded code."""
        return self.written(self.operand(plain_parts(tensor)[0]))

    def written(self, symbol: Symbol) -> Symbol:
        """Memory that is read although no op wrote it was filled by a kernel that we did not see."""
        if not symbol.blank or not symbol.size:
            return symbol
        return self.unseen(symbol, _OUT_OF_SIGHT)

    def unseen(self, symbol: Symbol, cause: str) -> Symbol:
        self.reads.wanted_values |= symbol.abstract  # the meta device skips some ops that a real run shows
        unseen = self.derive(UNSEEN, [self.as_data(symbol), cause], symbol)
        unseen.blank = False
        return unseen

    def note_pointer(self, tensor: Any) -> None:
        """A kernel that PyTorch does not dispatch may read the tensor, and write to it unless it is a weight."""
        cause = f"a kernel outside PyTorch may work on a tensor whose pointer is taken at {line_of_the_model()}"
        self.save_before_write(tensor)
        if identity(tensor) in self._held:
            self.reads.seen[self.unseen(self.memory.read(tensor), cause)] = None
        else:
            self.memory.revise(tensor, lambda symbol: self.unseen(symbol, cause))
            self.reads.seen[self.memory.read(tensor)] = None

    def leaf(self, tensor: Any, made_by: SourceCall | None = None) -> Symbol:
        is_weight = identity(tensor) in self._held or isinstance(tensor, torch.nn.Parameter)
        symbol = Symbol(tuple(tensor.shape), tensor.dtype, learned=tensor.requires_grad, abstract=is_abstract(tensor))
        symbol.varies = symbol.sampled = self.outside_is_input and not is_weight and made_by is None
        symbol.sampled &= self.source is None or self.source.phase != "optimizer"  # its count of steps decides no work
        self.leaves[symbol] = self._retained(Leaf(tensor, self._contents(tensor), made_by), symbol, is_weight=is_weight)
        if not is_weight and made_by is None and _is_continuous(tensor.dtype):
            self.external_tensors.add(identity(tensor))
            if self.lasting is not None and identity(tensor) not in self.lasting:
                return self.unseen(symbol, _OUT_OF_SIGHT)
        return self.as_data(symbol) if self.reads.has_numbers and not is_weight else symbol

    def _retained(self, leaf: Leaf, symbol: Symbol, *, is_weight: bool) -> Leaf:
        if self.retention is None or symbol.abstract:
            return leaf
        is_state = self.source is not None and self.source.phase == "optimizer"
        if is_weight:
            self.retention.add_weight(leaf.tensor)
        elif symbol.varies and not may_be_read(leaf.tensor):
            # A copy on the host, so that the tensor itself is freed when the caller lets go of it.
            with no_dispatch_modes(), no_function_modes():
                if self.retention.keeps_input(leaf.tensor, is_state=is_state):
                    kept = leaf.tensor.detach()
                    return Leaf(kept.clone() if kept.is_cpu else kept.cpu(), None)
                return Leaf(torch.empty(symbol.shape, device="meta"), None)
        if leaf.contents is not None:
            leaf.contents.is_retained = True
        return leaf

    def is_made_outside(self, symbol: Symbol) -> bool:
        """Whether code outside any module made this constant, and not from weights."""
        while symbol.event is not None and symbol.event.name == VIEW:
            symbol = symbol.event.operands[0]
        maker = symbol.event.source if symbol.event else self.leaves[symbol].made_by
        return maker is not None and maker.module is None and not symbol.learned

    def _contents(self, tensor: Any) -> Contents | None:
        return self.memory.contents_of(tensor) if has_storage(tensor) else None

    def add_literal(self, tensor: Any) -> None:
        """A tensor from a list, or from an array that may change later."""
        is_shared = has_storage(tensor) and not tensor.untyped_storage().resizable() and self.shared.watch(tensor)
        is_outside = (
            self.outside_is_input and has_storage(tensor) and self.source is not None and self.source.module is None
        )
        is_batch = is_outside and (not tensor.untyped_storage().resizable() or tensor.numel() > _MOST_CONSTANT_ELEMENTS)
        kept = tensor.detach().clone() if is_shared else tensor
        self.memory.write(tensor, self.leaf(kept, None if is_batch else self.source))

    def note_write(self, tensor: Any, symbol: Symbol) -> None:
        self.memory.write(tensor, symbol)
        if self.shared.copies and self.shared.changed(tensor) is not None and symbol.varies:
            self.reads.seen[symbol] = None  # the array shows it

    def operand(self, tensor: Any) -> Symbol:
        if self.shared.copies and (changed := self.shared.changed(tensor)) is not None:
            with no_dispatch_modes():
                self.add_literal(changed)
        symbol = self.memory.read(tensor)
        if not self.follows_gradients or not symbol.learned or tensor.requires_grad:
            return symbol
        # Autograd knows where a gradient stops, except inside the forward of a custom Function, where it is off.
        if not is_forward_grad_enabled() and not torch.is_inference_mode_enabled():
            return symbol
        if symbol not in self._stopped:
            self._stopped[symbol] = self.derive(STOP_GRADIENT, [symbol], symbol)
            self._stopped[symbol].learned = False
        return self._stopped[symbol]

    def as_data(self, symbol: Symbol) -> Symbol:
        if symbol.varies:
            return symbol
        result = self.derive(AS_DATA, [symbol], symbol)
        result.varies = result.sampled = True
        return result

    def derive(self, name: str, args: list[Any], like: Layout | Symbol) -> Symbol:
        """An event of our own. It belongs to the layer that is running, but is no part of its op."""
        operands = [item for item in args if isinstance(item, Symbol)]
        reader = self.source or self.new_source("output")
        source = SourceCall(name, "", reader.name, reader.module, reader.phase, reader.recomputed, reader.row)
        event = Event(name, None, args, {}, operands, source)
        (symbol,) = self.add(event, [like])
        assert symbol is not None
        symbol.blank = bool(operands) and all(operand.blank for operand in operands)
        return symbol

    def add(
        self, event: Event, results: Sequence[Any], *, random: bool = False, abstract: bool = False
    ) -> list[Symbol | None]:
        """`results` have a shape and a type, or are None."""
        varies, sampled, learned = random, random, False
        for operand in event.operands:
            varies |= operand.varies
            sampled |= operand.sampled
            learned |= operand.learned
            abstract |= operand.abstract
        event.results = [
            None
            if x is None
            else Symbol(tuple(x.shape), x.dtype, event, varies, sampled, learned and _is_continuous(x.dtype), abstract)
            for x in results
        ]
        self.events.append(event)
        if len(self.events) > self.most_events:
            raise TooManyOpsError(f"The code runs more than {MOST_NODES:,} ops, the limit. Count a shorter run of it.")
        return event.results

    def note_read(self, symbols: Sequence[Symbol], *, numbers: bool) -> None:
        self.reads.note(symbols, self.source and self.source.module, numbers=numbers)

    def note_numbers(self, symbols: Sequence[Symbol], value: Any) -> None:
        self.reads.note_numbers(symbols, self.source and self.source.module, value)

    def save_before_write(self, tensor: Any) -> None:
        """To the host, since the device's memory is what training runs out of."""
        contents = self._contents(tensor)
        if contents is None or not contents.is_external or contents.saved is not None or is_abstract(tensor):
            return
        if self.retention is None or (contents.is_retained and (self.retention.validates or may_be_read(tensor))):
            storage = tensor.untyped_storage()
            contents.saved = storage.clone() if tensor.is_cpu else storage.cpu()
            if self.retention is None:
                self.undo.saved.append((storage, contents))

    def note_states(self, stored: Mapping[str, Any], now: Mapping[str, Any]) -> None:
        """Both give a model's tensors by name, from before the run and from after it."""
        names = [name for name, x in now.items() if name in stored and self.memory.read(plain_parts(x)[0]).varies]
        replaced = {id(stored[name]) for name in names}
        self.states.update(symbol for symbol, leaf in self.leaves.items() if id(leaf.tensor) in replaced)

    def before_assignment(self, tensor: Any) -> None:
        """The tensor is about to get another `data`. Its leaf stands for the one that it has now."""
        if torch.nn.parameter.is_lazy(tensor) or identity(tensor) not in self._held:
            return
        if not self.outside_is_input:
            self.undo.assigned.append((tensor, tensor.data))
            return
        for leaf in self.leaves.values():
            if leaf.tensor is tensor:
                leaf.tensor = tensor.data


def numbered(name: str, use: int) -> str:
    return f"{name}_{use}" if use else name


def _is_continuous(dtype: Any) -> bool:
    return bool(dtype.is_floating_point or dtype.is_complex)


def identity(tensor: Any) -> Any:
    return address_of(tensor.untyped_storage()) if has_storage(tensor) else id(tensor)
