"""Run the model in PyTorch again, for validation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from onnxflops_converters.common.errors import ConversionError, first_line
from onnxflops_converters.common.guest import as_guest
from onnxflops_converters.pytorch.assembly import Assembly
from onnxflops_converters.pytorch.faults import stop_if_our_bug
from onnxflops_converters.pytorch.program import Program, Tensors
from onnxflops_converters.pytorch.recording.events import Event
from onnxflops_converters.pytorch.recording.tape import plain_parts
from onnxflops_converters.pytorch.running import on_its_device, run_once
from onnxflops_converters.pytorch.tensors import like_example, to_numpy, widened


class TorchOriginal:
    """A bfloat16 model runs in float32, as its graph does in onnxruntime."""

    runtime = "PyTorch"

    def __init__(self, program: Program, assembly: Assembly, training: bool) -> None:
        self._program, self._assembly, self._training = program, assembly, training
        self._ops = [event.name for event in assembly.run.tape.events if event.func]
        self._widen = any(symbol.dtype is torch.bfloat16 for symbol in assembly.run.tape.leaves)

    @property
    def inner_tensors(self) -> Sequence[str]:
        return [] if self._widen else list(self._assembly.inner)

    def run(self, feeds: Mapping[str, NDArray[Any]], tensors: Sequence[str]) -> list[NDArray[Any]]:
        program, assembly = self._program, self._assembly
        wanted = {assembly.inner[name]: name for name in tensors if name not in assembly.outputs}
        found: dict[str, NDArray[Any]] = {}
        places: dict[Event, int] = {}

        def watch(event: Event, results: Sequence[Any]) -> None:
            place = places.setdefault(event, len(places))
            for index, tensor in enumerate(results):
                if (name := wanted.get((place, index))) and self._ops[place] == event.name:
                    found[name] = to_numpy(tensor)

        def keep(results: Tensors) -> None:
            found.update(
                {
                    name: to_numpy(plain_parts(results[own])[0])
                    for name, own in assembly.outputs.items()
                    if name in tensors and own in results
                }
            )

        inputs = {
            name: on_its_device(program, name, like_example(feeds[name], program.examples.get(name)))
            for name in assembly.run.inputs
        }
        try:
            with as_guest():
                widened_inputs = {name: widened(tensor) for name, tensor in inputs.items()}
                run_once(program, widened_inputs, self._training, watch=watch, keep=keep, widen=self._widen)
        except Exception as error:
            stop_if_our_bug(error)
            raise ConversionError(f"{type(error).__name__}: {first_line(error)}") from error
        if missing := [name for name in tensors if name not in found]:
            raise ConversionError(f"a second run took another path before '{missing[0]}'")
        return [found[name] for name in tensors]
