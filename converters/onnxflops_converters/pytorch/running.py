"""Run a program once under the recorder, and leave its tensors as they were."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import torch

from onnxflops_converters.common.conversion import Request
from onnxflops_converters.common.errors import first_line
from onnxflops_converters.common.guest import generators_kept
from onnxflops_converters.common.samples import sample_input
from onnxflops_converters.pytorch.faults import stop_if_our_bug
from onnxflops_converters.pytorch.generators import draws_noted, generators_of
from onnxflops_converters.pytorch.own_gradients import differentiate
from onnxflops_converters.pytorch.program import Program, Run, Tensors
from onnxflops_converters.pytorch.recording.abstract import is_abstract
from onnxflops_converters.pytorch.recording.callers import Callers
from onnxflops_converters.pytorch.recording.events import AS_DATA, unread_results
from onnxflops_converters.pytorch.recording.expert_choices import Spread
from onnxflops_converters.pytorch.recording.layouts import plain_parts
from onnxflops_converters.pytorch.recording.memory import has_storage
from onnxflops_converters.pytorch.recording.recorder import Recorder, Watch
from onnxflops_converters.pytorch.recording.recurrent import NeedsStepsError
from onnxflops_converters.pytorch.recording.retention import MOST_WEIGHT_BYTES
from onnxflops_converters.pytorch.recording.sharding import is_distributed
from onnxflops_converters.pytorch.recording.tape import Tape, TooManyOpsError, identity
from onnxflops_converters.pytorch.tensors import from_numpy, torch_dtype
from onnxflops_converters.pytorch.translation.backward_lstm import open_workspaces
from onnxflops_ir.errors import ModelError
from onnxflops_ir.names import STATE_PREFIX
from onnxflops_ir.network import Input

_MOST_REAL_ELEMENTS = 2**28  # of one tensor, in a run that only validation needs
_PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
_NEEDS_GRADIENTS = re.compile(r"does not require grad|grad_fn|doesn't require grad")
_ONLY_FOR_INFERENCE = re.compile(r"in-?place|grad\b|differentiation|inference tensor", re.IGNORECASE)


def record_program(program: Program, request: Request) -> tuple[Run, str]:
    """The run, and why it cannot be validated, if there is a reason.

    Inputs that are only shapes first go to the meta device, where their size costs nothing. Examples really run, since
    a model's code can tell a meta tensor from a real one in ways that we cannot see.
    """
    held = [part for tensor in program.stored.values() for part in plain_parts(tensor)]
    inputs = {item.name: sample_of(program, item) for item in program.tensor_inputs if is_given(program, item)}
    if any(map(is_abstract, (*held, *inputs.values()))):
        return run_without_values(
            program, request.training, "even"
        ), "the model is on the meta device, so it has no weights to run with"
    # Processes must all take part in each collective, so none of them may start over.
    if (len(inputs) < len(program.tensor_inputs) or not program.examples) and not _is_sharded(program):
        blanks = {item.name: _blank(item, "meta") for item in program.tensor_inputs}
        device = on_its_device(program, next(iter(blanks), ""), torch.empty(0, device="cpu")).device
        # `generate` looks at its tokens, which is no reason to run a long context on the weights.
        tokens = (item for item in program.tensor_inputs if request.tokens and "float" not in item.dtype)
        values = {item.name: sample_of(program, item).cpu() for item in tokens}
        try:
            run = _counted_run(program, blanks, request.training, real_device=device, values=values)
        except TooManyOpsError:
            raise
        except Exception as error:  # it needs values, or has an op that the meta device lacks
            stop_if_our_bug(error)
        else:
            if not run.tape.reads.wanted_values:
                return _for_validation(program, request, run)
    run = _counted_run(program, _real_inputs(program), request.training)
    return run, why_too_heavy(run)


def _is_sharded(program: Program) -> bool:
    kinds = {type(x).__name__ for x in program.stored.values()} if is_distributed() else set()
    return "DTensor" in kinds or any(hasattr(x, "_unpadded_unsharded_size") for x in program.stored.values() if kinds)


def _counted_run(program: Program, inputs: Tensors, training: bool, **options: Any) -> Run:
    """Only a second run tells a global constant from what another thread, a pickle or DLPack hands in each time."""
    run = run_once(program, inputs, training, **options)
    return (
        run_once(program, inputs, training, lasting=run.tape.external_tensors, **options)
        if run.tape.external_tensors
        else run
    )


def is_given(program: Program, item: Input) -> bool:
    return item.name in program.examples or item.data is not None or item.value is not None


def sample_of(program: Program, item: Input) -> Any:
    if item.name in program.examples:
        return program.examples[item.name].detach().clone()
    return from_numpy(sample_input(item))


def _blank(item: Input, device: Any) -> Any:
    return torch.empty(item.shape, dtype=torch_dtype(item.dtype), device=device)


def _real_inputs(program: Program) -> Tensors:
    return {item.name: on_its_device(program, item.name, sample_of(program, item)) for item in program.tensor_inputs}


def on_its_device(program: Program, name: str, tensor: Any) -> Any:
    like = program.examples.get(name, next(iter(program.stored.values()), None) if program.root else None)
    return tensor if like is None else tensor.to(like.device)


def _for_validation(program: Program, request: Request, run: Run) -> tuple[Run, str]:
    """The CPU's kernels may differ from the meta device's, so the graph that is validated is that of a real run."""
    if not request.validate:
        return run, "it was turned off"
    if why := why_too_heavy(run):
        return run, why
    if any(
        symbol and symbol.size > _MOST_REAL_ELEMENTS
        for event in run.tape.events
        if event.func
        for symbol in event.results
    ):
        return run, "the input is too large to run; use a smaller one"
    try:
        return _counted_run(program, _real_inputs(program), request.training), ""
    except Exception as error:
        stop_if_our_bug(error)
        return run, f"the original did not run: {first_line(error)}"


def run_without_values(program: Program, training: bool, spread: Spread) -> Run:
    """Python may still read masks and lengths, so the inputs keep their values beside them."""
    held = (part for tensor in program.stored.values() for part in plain_parts(tensor))
    given = {item.name: sample_of(program, item) for item in program.tensor_inputs if is_given(program, item)}
    like = next(filter(is_abstract, (*held, *given.values())), torch.empty(0, device="meta"))
    inputs, values = {}, {}
    for item in program.tensor_inputs:
        example = given.get(item.name)
        if example is not None and is_abstract(example):
            inputs[item.name] = example
            continue
        with getattr(like, "fake_mode", None) or nullcontext():
            inputs[item.name] = _blank(item, like.device)
        if example is not None or "float" not in item.dtype:
            values[item.name] = sample_of(program, item).cpu()
    with getattr(like, "fake_mode", None) or nullcontext():
        return run_once(program, inputs, training, values=values, spread=spread)


def run_once(program: Program, inputs: Tensors, training: bool, *, tries_whole: bool = True, **options: Any) -> Run:
    """Without gradients unless `training`, and the other way where the model insists."""

    def copies() -> Tensors:
        return {name: tensor if is_abstract(tensor) else tensor.clone() for name, tensor in inputs.items()}

    try:
        with suppress(NeedsStepsError):
            return _run(program, copies(), training, training, keeps_layers_whole=training and tries_whole, **options)
        return _run(program, copies(), training, training, **options)
    except RuntimeError as error:
        if not (_ONLY_FOR_INFERENCE if training else _NEEDS_GRADIENTS).search(str(error)):
            raise
    return _run(program, inputs, not training, False, **options)


def _run(
    program: Program, inputs: Tensors, with_gradients: bool, training: bool, *, values: Tensors | None = None,
    watch: Watch | None = None, keep: Callable[[Tensors], None] | None = None, widen: bool = False,
    spread: Spread | None = None, lasting: set[Any] | None = None, real_device: Any = None,
    keeps_layers_whole: bool = False,
) -> Run:  # fmt: skip
    tape = Tape(Callers(inspect.currentframe(), program.root or torch.nn.Module()), follows_gradients=training)
    tape.choices.spread, tape.lasting, tape.real_device = spread, lasting, real_device
    tape.keeps_layers_whole = keeps_layers_whole
    recorder = Recorder(tape, watch, widen=widen)
    fixed = {item.name for item in program.inputs if item.value is not None}
    symbols = {
        name: tape.add_input(x, (values or {}).get(name), sampled=name not in fixed) for name, x in inputs.items()
    }
    tape.hold(program.stored.values())
    with ExitStack() as undo:
        undo.callback(tape.undo.restore)
        undo.enter_context(generators_kept())  # so that validation's runs draw the same numbers
        undo.enter_context(draws_noted(tape, generators_of(program.root) if program.root is not None else ()))
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.set_grad_enabled(with_gradients))
        undo.enter_context(_gradients_kept(program))
        undo.enter_context(_layouts_kept(program))
        recorder.after_forward = partial(differentiate, recorder) if training else None
        results = program.call(recorder, inputs, widen)
        tape.source = tape.real_device = None
        if keep is not None:  # before a buffer that it returns is put back
            keep(results)
        outputs = {name: tape.result(x) for name, x in results.items() if torch.is_tensor(x)}
        states = {name: x for name, x in outputs.items() if name.startswith(STATE_PREFIX)}
        tape.note_states(program.stored, {name.removeprefix(STATE_PREFIX): results[name] for name in states})
        outputs = {
            name: x
            for name, x in outputs.items()
            if name not in states or (x.event and x.varies and x.event.name != AS_DATA)
        }
        if not outputs and not tape.reads.seen:  # it works in place
            written = {name: tape.result(tensor) for name, tensor in inputs.items()}
            outputs = {STATE_PREFIX + name: symbol for name, symbol in written.items() if symbol.event}
    if training:
        open_workspaces(tape.events)
    ends, is_eager = set(outputs.values()), program.root is not None
    unread = [x for x in unread_results(tape.events) if x not in ends] if is_eager else []
    if not outputs and not tape.reads.seen and not unread:
        raise ModelError("The model returns no tensor, so there is nothing to count. Return its results from forward.")
    return Run(tape, symbols, outputs, program.stored, program.parameters, [*tape.reads.seen, *unread], is_eager)


@contextmanager
def _gradients_kept(program: Program) -> Iterator[None]:
    flags = [(tensor, tensor.requires_grad) for tensor in program.stored.values() if tensor.is_leaf]
    gradients = [(tensor, tensor.grad) for tensor, is_trained in flags if is_trained]
    try:
        for tensor, _ in gradients:
            tensor.grad = None
        yield
    finally:
        for tensor, gradient in gradients:
            tensor.grad = gradient
        for tensor, is_trained in flags:
            if tensor.requires_grad != is_trained:
                tensor.requires_grad_(is_trained)


@contextmanager
def _layouts_kept(program: Program) -> Iterator[None]:
    """An op may resize or transpose a tensor in place, as a quantization observer does with its statistics."""
    plain = (x for x in program.stored.values() if type(x) in _PLAIN_TENSORS and has_storage(x))
    before = [(tensor, tensor.data) for tensor in plain]
    try:
        yield
    finally:
        for tensor, data in before:
            if (tensor.shape, tensor.stride()) != (data.shape, data.stride()) and identity(tensor) == identity(data):
                tensor.data = data


def why_too_heavy(run: Run) -> str:
    if run.tape.is_sharded:
        return "other processes hold a part of the model or of its data"
    products = (event.args for event in run.tape.events if event.name == "onnxflops.sparse_product")
    if any(values.size * dense.shape[1] > _MOST_REAL_ELEMENTS for values, dense, *_ in products):
        return "a sparse product is too large for onnxruntime, which has none of its own"
    size = sum(symbol.size * symbol.dtype.itemsize for symbol in run.tape.leaves if not symbol.varies)
    return (
        f"the weights take {size / 1e9:.1f} GB, and validation copies at most 2 GB" if size > MOST_WEIGHT_BYTES else ""
    )
