"""From any PyTorch model to its Conversion."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import torch

from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_converters.common.samples import sample_input
from onnxflops_converters.pytorch.assembly import Assembly, in_graph
from onnxflops_converters.pytorch.experts import is_steady
from onnxflops_converters.pytorch.exported import Exported, from_exported_program
from onnxflops_converters.pytorch.exported_inputs import record_exported
from onnxflops_converters.pytorch.generators import measured_note
from onnxflops_converters.pytorch.modules import record_module
from onnxflops_converters.pytorch.original import TorchOriginal, is_widened
from onnxflops_converters.pytorch.program import Program, Recorded, Run
from onnxflops_converters.pytorch.recording.abstract import is_abstract
from onnxflops_converters.pytorch.recording.loops import Loops
from onnxflops_converters.pytorch.running import is_given
from onnxflops_converters.pytorch.tensors import to_numpy
from onnxflops_converters.pytorch.training.adapters import with_adapters
from onnxflops_ir.network import Input

_LEAST_EVENTS_TO_FOLD = 10_000  # a shorter run keeps a row for each op


def convert(model: Any, request: Request, example_inputs: Any) -> Conversion:
    if isinstance(model, torch.export.ExportedProgram):
        model = from_exported_program(model)
    if request.lora:
        model = with_adapters(model, request.lora)
    record = record_exported if isinstance(model, Exported) else record_module
    return from_recorded(record(model, request, example_inputs), request)


def from_recorded(recorded: Recorded, request: Request, steady: bool | None = None) -> Conversion:
    """`steady` is given for a run that is only a stretch of the program's."""
    program, run, why = recorded
    may_shorten = request.allows_repeats and bool(why or not request.validate)
    loop_notes = _fold_scans(run) if may_shorten and not request.training else []
    assembly = Assembly(run, allows_repeats=may_shorten)
    inputs = [in_graph(_with_data(item, program, run)) for item in program.inputs]
    steady = is_steady(program, run, request.training) if steady is None else steady
    given = all(is_given(program, item) for item in program.tensor_inputs)
    sample = "the given inputs" if given else "a made-up input (give a real one with --input-data)"
    conversion = assembly.conversion(
        inputs,
        None if why else TorchOriginal(program, assembly, request.training),
        why,
        [*program.notes, *loop_notes, *(() if steady else measured_note(run.tape.reads.measured_at, sample))],
    )
    if request.training and program.bind and not isinstance(program.root, torch.jit.ScriptModule):
        from onnxflops_converters.pytorch.training.repeats import alike_in_training
        from onnxflops_converters.pytorch.training.simulation import Simulation

        logits = run.outputs["logits"].shape if "logits" in run.outputs else None
        repeats = alike_in_training(program.root, conversion.repeats)
        conversion = replace(conversion, step=Simulation(program, repeats, logits))
    return replace(conversion, steady_routing=steady, widened=not why and is_widened(run.tape))


def _fold_scans(run: Run) -> list[str]:
    """Fold the loops of a long run, such as Mamba's over its tokens. Returns the notes on that."""
    if len(run.tape.events) < _LEAST_EVENTS_TO_FOLD or not run.is_eager or run.tape.reads.measured_at:
        return []
    loops = Loops(run.tape, only_scans=True)
    loops.fold(run.outputs.values(), held=run.kept)
    loops.close(run.outputs.values())
    return loops.notes


def _with_data(item: Input, program: Program, run: Run) -> Input:
    """A measured graph holds only for the input that it was recorded on, even if we made that up."""
    if item.name not in run.inputs or item.data is not None or item.value is not None:
        return item
    example = program.examples.get(item.name)
    if example is None:
        return replace(item, data=sample_input(item)) if run.tape.reads.measured_at else item
    return item if is_abstract(example) else replace(item, data=to_numpy(example, copy=False))
