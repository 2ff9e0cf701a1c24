"""The mode that fills a tape: it sees each op as it is dispatched."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from operator import attrgetter
from typing import Any

import torch

from onnxflops_converters.pytorch.internals import (
    FakeTensor,
    HigherOrderOperator,
    TorchDispatchMode,
    call_kernel,
    hooks_saved_tensors,
    is_forward_grad_enabled,
    no_dispatch_modes,
    no_function_modes,
    overload_name,
    packet_of,
    tree_map_only,
)
from onnxflops_converters.pytorch.recording.abstract import is_abstract, run_on_constants, run_on_meta, tensors_in
from onnxflops_converters.pytorch.recording.allocations import Allocations
from onnxflops_converters.pytorch.recording.events import LITERAL, PARAMETRIZATION, Event, SourceCall, Symbol, mapped
from onnxflops_converters.pytorch.recording.fast_paths import fast_paths_kept
from onnxflops_converters.pytorch.recording.foreach import one_by_one, takes_lists
from onnxflops_converters.pytorch.recording.higher_order import run_higher_order
from onnxflops_converters.pytorch.recording.layouts import SPARSE_LAYOUTS
from onnxflops_converters.pytorch.recording.memory import has_storage
from onnxflops_converters.pytorch.recording.nested import NESTED_MAKERS, record_nested
from onnxflops_converters.pytorch.recording.packed import is_packed, note_grids, packed_operands
from onnxflops_converters.pytorch.recording.phases import Phases
from onnxflops_converters.pytorch.recording.schemas import (
    COMPOSITE,
    RECURRENT,
    Schema,
    has_dynamic_shape,
    schema_of,
)
from onnxflops_converters.pytorch.recording.sharding import (
    COLLECTIVES,
    is_bookkeeping,
    is_distributed,
    record_collective,
)
from onnxflops_converters.pytorch.recording.sparse import SPARSE_MAKERS, record_sparse
from onnxflops_converters.pytorch.recording.substitutes import SPECTRA, substituted, without_needless_vectors
from onnxflops_converters.pytorch.recording.tape import Tape
from onnxflops_converters.pytorch.recording.written_calls import WrittenCalls

Watch = Callable[[Event, Sequence[Any]], None]  # sees each event with its real results

_Tensor = torch.Tensor
_PICKS = ("aten.select", "aten.narrow")
_PLAIN = frozenset({int, float, bool, str, type(None), torch.dtype, torch.device})
_is_uncomputed, _is_blank = attrgetter("abstract"), attrgetter("blank")
_COPIES = ("_to_copy", "cat", "clone", "copy", "repeat", "stack")


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled during a recording, so PyTorch need not wrap each dispatch to prevent it."""
        return False

    def __init__(self, tape: Tape, watch: Watch | None = None, *, widen: bool = False) -> None:
        """With `widen`, an op that is asked for bfloat16 gives float32."""
        super().__init__()
        self.tape = tape
        self.written_call: tuple[str, str] | None = None  # the op and the variant that the author is calling
        self.call_source: SourceCall | None = None  # its SourceCall, once it has run an op
        self.has_own_gradient = False  # by a checkpoint or a hook, which autograd's graph does not show
        self.after_forward: Callable[[Any], None] | None = None  # runs while the model is still borrowed
        self.allocations: Allocations | None = None
        self.phases = Phases(tape)
        self._watch, self._widen = watch, widen
        self._is_distributed = is_distributed()

    @contextmanager
    def active(self) -> Iterator[None]:
        calls = self.tape.calls
        # Both compilers would fuse ops out of sight.
        with (
            torch.jit.optimized_execution(False),
            torch.compiler.set_stance("force_eager"),
            fast_paths_kept(),
            WrittenCalls(self),
            self,
            calls.watching() if calls else nullcontext(),
        ):
            yield

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if types and any(hasattr(kind, "__tensor_flatten__") for kind in types):
            return NotImplemented  # the subclass runs the op on its plain parts, and those come here
        kwargs = kwargs or {}
        with no_function_modes():
            is_aside = self._is_distributed and is_bookkeeping(self)
            try:
                result = func(*args, **kwargs) if is_aside else self._dispatch(func, args, kwargs)
            except Exception:
                self.tape.reads.wanted_values = True  # the model may catch what only the meta device raises
                raise
            if self.allocations is not None:
                self.allocations.note(func, (args, *kwargs.values()), result, moves_weights=is_aside)
            return result

    def _dispatch(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if isinstance(func, HigherOrderOperator):
            with self:
                return run_higher_order(func, args, kwargs)
        schema = schema_of(func)
        if schema.name.startswith(COLLECTIVES):
            return record_collective(self, func, schema, args, kwargs)
        layouts = _unusual_layouts(args)
        if "nested" in layouts or schema.name in NESTED_MAKERS:
            return record_nested(self, func, schema, args, kwargs)
        if schema.decomposes:
            if schema.name in RECURRENT:  # the sizes of a packed sequence's steps, which C++ reads unseen
                self.begin(schema.qualified_name)
                self.tape.note_read([self.tape.memory.read(args[1])], numbers=False)
            with self.calling(schema.qualified_name, overload_name(func)), self:
                if substitute := substituted(schema.qualified_name, func, args):
                    return substitute(*args, **kwargs)
                return call_kernel(func, COMPOSITE, *args, **kwargs)
        if not SPARSE_LAYOUTS.isdisjoint((*layouts, kwargs.get("layout"))) or schema.name.startswith(SPARSE_MAKERS):
            return record_sparse(self, func, schema, args, kwargs)
        if schema.name == "_conj" and type(args[0]) is complex:  # a factor, in the backward pass of a product
            with self:
                return torch.tensor(args[0].conjugate(), dtype=torch.complex128, device="cpu")
        if schema.name in SPECTRA:
            args = without_needless_vectors(schema.name, args, self.written_call)
        if schema.is_view and has_storage(args[0]):
            return self._view(func, schema, args, kwargs)
        if not (schema.returns_tensors or schema.written or schema.reads_values):
            return func(*args, **kwargs)
        if takes_lists(schema.name, args):
            return one_by_one(func, args, lambda own: self._record_part(func, schema, own, kwargs))
        return self.record(func, schema, args, kwargs)

    def _record_part(self, func: Any, schema: Schema, args: Any, kwargs: dict[str, Any]) -> Any:
        self.call_source = None
        return self.record(func, schema, args, kwargs)

    @contextmanager
    def calling(self, op: str, variant: str) -> Iterator[None]:
        """The ops that run meanwhile are the parts of this one, unless they do so for an outer one already."""
        if self.written_call is not None:
            yield
            return
        self.written_call = op, variant
        try:
            yield
        finally:
            self.written_call = self.call_source = None

    def finish_forward(self, results: Any) -> None:
        if self.after_forward is not None:
            self.after_forward(results)

    def begin(self, op: str, variant: str = "default") -> SourceCall:
        """Settle the source of the op that is about to be recorded."""
        tape = self.tape
        if (source := self.call_source) is None:
            owner = tape.callers.owner()
            tape.hold_roots()
            source = tape.new_source(*self.written_call or (op, variant), owner)
            if tape.callers.in_parametrization:
                source.variant = PARAMETRIZATION
            self.phases.place(source)
            self.call_source = source if self.written_call else None
        if torch.is_grad_enabled() or not is_forward_grad_enabled():
            self.phases.note_node(source)
            self.has_own_gradient |= hooks_saved_tensors()
        tape.source = source
        return source

    def _view(self, func: Any, schema: Schema, args: Any, kwargs: dict[str, Any]) -> Any:
        picks = (
            self.tape.reads.has_numbers and self._picks(schema, args) and not self.tape.choices.holds_experts(args[0])
        )
        if picks and not self.tape.memory.read(args[0]).varies:
            # Python may have had the index from the data.
            self.begin(schema.qualified_name)
            self.tape.memory.revise(args[0], self.tape.as_data)
        if args[0].requires_grad and torch.is_grad_enabled():  # its backward pass may be work
            self.begin(schema.qualified_name)
        return func(*args, **kwargs)

    @staticmethod
    def _picks(schema: Schema, args: Any) -> bool:
        if schema.qualified_name == "aten.slice":
            return len(args) > 2 and bool(args[2])
        return schema.qualified_name in _PICKS

    def record(self, func: Any, schema: Schema, args: Any, kwargs: dict[str, Any], made: Any = None) -> Any:
        """Runs the op, unless its result was `made` already."""
        tape = self.tape
        source = self.begin(schema.qualified_name, overload_name(func))
        if schema.name == "lift_fresh":
            return self._literal(args[0], func(*args))
        event, on_meta = self._event(func, schema, args, kwargs, source)
        operands = event.operands
        written = [
            tensor
            for index, name in schema.written
            for tensor in tensors_in(args[index] if index < len(args) else kwargs.get(name))
            if tensor is not None
        ]
        statistics = _running_statistics(schema, args) if schema.keeps_statistics else ()
        for tensor in (*written, *statistics):
            tape.save_before_write(tensor)
        if schema.random and not tape.outside_is_input:
            tape.undo.keep_generators([x for x in (*args, *kwargs.values()) if isinstance(x, torch.Generator)])

        if made is not None:
            result = made
        elif schema.reads_values and all(getattr(x, "constant", None) is not None for x in args if torch.is_tensor(x)):
            result = func(*args, **kwargs)  # a fake tensor knows a number from Python, such as an optimizer's step
        elif (schema.reads_values or event.dynamic) and any(map(_is_uncomputed, operands)):
            result = self._run_on_values(event, args)
        elif tape.real_device and not (
            schema.written or schema.reads_values or event.dynamic or any(map(_is_uncomputed, operands))
        ):
            result = run_on_constants(func, schema, args, kwargs, tape.real_device)
            on_meta = False
        elif on_meta:
            result = run_on_meta(func, schema, args, kwargs)
        elif self._widen and kwargs.get("dtype") is torch.bfloat16:
            result = func(*args, **kwargs | {"dtype": torch.float32})
        else:
            result = func(*args, **kwargs)

        if schema.reads_values:
            tape.note_read(operands, numbers=not isinstance(result, bool))
            tape.note_numbers(operands, result)
            return result
        if func.namespace != "aten":
            event.flops = _registered_flops(func, args, kwargs, result)
        if event.dynamic:
            tape.note_read(operands[1:] if schema.name == "index" else operands, numbers=False)
        tensors = tensors_in(result) if schema.returns_tensors else []
        if written:
            tensors += [tensor for tensor in written if not _is_among(tensor, tensors)]
        is_abstract_now = self._hold_results(event, schema, tensors, written, on_meta)
        if tape.outside_is_input and not is_abstract_now:  # a later pass in evaluation mode reads them as they are now
            for tensor in statistics:
                tape.memory.write(tensor, tape.leaf(tensor.detach().clone(), source))
        if self._watch is not None:
            self._watch(event, tensors)
        return result

    def _event(
        self, func: Any, schema: Schema, args: Any, kwargs: dict[str, Any], source: SourceCall
    ) -> tuple[Event, bool]:
        """The call with symbols in place of its tensors, and whether it has to run on the meta device."""
        event, shape_only_inputs = Event(schema.name, func, (), {}, [], source), schema.shape_only_inputs
        unreal: list[Any] = []
        event.args = arguments = [
            value if type(value) in _PLAIN else self._symbolic(value, index not in shape_only_inputs, event, unreal)
            for index, value in enumerate(args)
        ]
        for name, value in kwargs.items():
            event.kwargs[name] = self._symbolic(value, name not in shape_only_inputs, event, unreal)
        for index in schema.lengths:
            if index < len(args) and args[index] is not None:
                self.tape.note_read([symbol := arguments[index]], numbers=False)
                arguments[index] = (self.value_of(symbol) if symbol.abstract else args[index]).tolist()
        if any(map(_is_blank, event.operands)):
            self._note_unseen_writes(event, schema)
        event.dynamic = schema.dynamic and has_dynamic_shape(schema, arguments, kwargs)
        return event, bool(unreal) and not all(isinstance(tensor, FakeTensor) for tensor in unreal)

    def _symbolic(self, value: Any, is_read: bool, event: Event, unreal: list[Any]) -> Any:
        """Adds what is read to the event's operands, and each tensor that has no values to `unreal`."""
        if isinstance(value, _Tensor):
            if is_read:
                event.operands.append(symbol := self._operand(value, event.source))
            else:
                symbol = Symbol(tuple(value.shape), value.dtype)
            if symbol.abstract or value.is_meta:
                unreal.append(value)
            return symbol
        if type(value) in (list, tuple):
            return [item if type(item) is int else self._symbolic(item, is_read, event, unreal) for item in value]
        if is_packed(value):
            value = packed_operands(self.tape, value)
            event.operands += (x for x in value if isinstance(x, Symbol))
        return value

    def _hold_results(
        self, event: Event, schema: Schema, tensors: Sequence[Any], written: Sequence[Any], abstract: bool
    ) -> bool:
        """Put the event on the tape, and its results in memory. Returns whether they were left uncomputed."""
        tape = self.tape
        is_data = schema.random or (tape.reads.has_numbers and self._takes_a_number_read(event, schema, tensors))
        for tensor in tensors:
            abstract = abstract or (tensor is not None and is_abstract(tensor))
        is_blank = schema.blank or (schema.name in _COPIES and all(map(_is_blank, event.operands)))
        symbols = tape.add(event, tensors, random=schema.random, abstract=abstract)
        for tensor, symbol in zip(tensors, symbols, strict=True):
            if symbol is not None:
                symbol.blank = is_blank
                hold = tape.note_write if written and _is_among(tensor, written) else tape.memory.hold
                hold(tensor, tape.as_data(symbol) if is_data else symbol)
        if tensors and tensors[0] is not None and tensors[0].is_quantized:
            note_grids(event, tensors)
        return abstract

    def _operand(self, tensor: Any, source: SourceCall) -> Symbol:
        symbol = self.tape.operand(tensor)
        if symbol.varies or not self.tape.outside_is_input or source.module is None or source.phase != "forward":
            return symbol
        # What the block makes and hands to a model, such as a tensor of ones, is that model's input.
        return self.tape.as_data(symbol) if self.tape.is_made_outside(symbol) else symbol

    def _note_unseen_writes(self, event: Event, schema: Schema) -> None:
        """An op may well copy blank memory, write into it, or add none of it to a product."""
        spared = (
            event.args[:1]
            if schema.written or event.kwargs.get("beta") == 0 or "scatter" in event.name or "index" in event.name
            else []
        )
        if event.name not in _COPIES and event.source.op != "aten.ctc_loss":  # which writes its lengths in C++
            revised = {x: self.tape.written(x) for x in event.operands if x not in spared}
            event.args, event.operands = (
                mapped(lambda x: revised.get(x, x), list(xs)) for xs in (event.args, event.operands)
            )

    def _literal(self, tensor: Any, result: Any) -> Any:
        """A tensor from a list or an array. The result is that tensor, or among fake tensors a fake one."""
        self.tape.add_literal(tensor)
        if result is not tensor:
            self.tape.memory.write(result, self.tape.memory.read(tensor))
        if self._widen and self._watch is not None:
            self._watch(Event(LITERAL, None, (), {}, [], self.begin("aten.lift_fresh")), [tensor])
        return result

    def _takes_a_number_read(self, event: Event, schema: Schema, results: Sequence[Any]) -> bool:
        if any(operand.varies for operand in event.operands) or not results or results[0] is None:
            return False
        return self.tape.reads.numbers.may_be_among(
            [event.args[i] for i in schema.values if i < len(event.args)], results[0]
        )

    def _run_on_values(self, event: Event, args: Any) -> Any:
        """For an op whose result, or its shape, needs values that were never computed."""

        def needed(symbol: Symbol) -> Any:
            if event.name == "index" and symbol is event.args[0]:
                return torch.empty((), dtype=symbol.dtype, device="cpu").expand(symbol.shape)
            return self.value_of(symbol)

        with no_dispatch_modes():
            result = event.func(*mapped(needed, list(event.args)), **event.kwargs)
        like = next(tensor for tensor in tensors_in(args) if tensor is not None and is_abstract(tensor))
        return tree_map_only(_Tensor, lambda x: like.new_empty(x.shape, dtype=x.dtype), result)

    def value_of(self, symbol: Symbol) -> Any:
        with no_dispatch_modes():
            return self.tape.evaluator.value(symbol)


def _unusual_layouts(args: Sequence[Any]) -> list[Any]:
    """Those of the tensors that are not plainly strided. The first tensor of a list stands for the rest."""
    layouts = []
    for value in args:
        tensor = value[0] if type(value) is list and value else value
        if type(tensor) not in _PLAIN and isinstance(tensor, _Tensor) and not has_storage(tensor):
            layouts.append("nested" if tensor.is_nested else tensor.layout)
    return layouts


def _is_among(tensor: Any, others: Sequence[Any]) -> bool:
    return id(tensor) in map(id, others)


def _running_statistics(schema: Schema, args: Any) -> list[Any]:
    """Those that a batch norm updates, as it does in training."""
    updates = "gather_stats" in schema.name or args[5]
    return [tensor for tensor in args[3:5] if tensor is not None] if updates else []


def _registered_flops(func: Any, args: Any, kwargs: dict[str, Any], result: Any) -> int | None:
    counter = sys.modules.get("torch.utils.flop_counter")
    formula = counter and counter.flop_registry.get(packet_of(func))
    return int(formula(*args, **kwargs, out_val=result)) if formula else None
