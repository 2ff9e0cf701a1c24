"""Run the model in PyTorch again, for validation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import Any

import torch
from numpy.typing import NDArray

from onnxflops_converters.common.errors import first_line
from onnxflops_converters.common.guest import as_guest
from onnxflops_converters.pytorch.assembly import Assembly
from onnxflops_converters.pytorch.faults import stop_if_our_bug
from onnxflops_converters.pytorch.program import Program, Tensors
from onnxflops_converters.pytorch.recording.events import LITERAL, Event, behind
from onnxflops_converters.pytorch.recording.layouts import plain_parts
from onnxflops_converters.pytorch.recording.tape import Tape
from onnxflops_converters.pytorch.running import on_its_device, run_once
from onnxflops_converters.pytorch.tensors import like_example, to_numpy, widened
from onnxflops_ir.errors import ModelError


class TorchOriginal:
    """A bfloat16 model runs in float32 where it can, as its graph does in onnxruntime."""

    runtime = "PyTorch"

    def __init__(self, program: Program, assembly: Assembly, training: bool) -> None:
        self._program, self._assembly, self._training = program, assembly, training
        self._widen = is_widened(assembly.run.tape)

    @property
    def inner_tensors(self) -> Sequence[str]:
        return list(self._inner)

    @cached_property
    def _inner(self) -> dict[str, tuple[str, int, int]]:
        """Each by its op, which call of that op it is, and which result. In float32, fewer casts and copies run."""
        calls: Counter[str] = Counter()
        places = []
        for event in self._assembly.run.tape.events:
            if event.func:
                calls[event.name] += 1
                places.append((event.name, calls[event.name]))
        return {
            name: (*places[place], index)
            for name, (place, index) in self._assembly.inner.items()
            if not (self._widen and places[place][0] in ("_to_copy", "clone", "copy"))
        }

    def run(self, feeds: Mapping[str, NDArray[Any]], tensors: Sequence[str]) -> list[NDArray[Any]]:
        program, assembly = self._program, self._assembly
        wanted = {self._inner[name]: name for name in tensors if name not in assembly.outputs}
        found: dict[str, NDArray[Any]] = {}
        calls: Counter[str] = Counter()
        literals = (symbol for symbol, leaf in assembly.run.tape.leaves.items() if leaf.made_by)

        def watch(event: Event, results: Sequence[Any]) -> None:
            # The graph holds such a tensor as it was rounded.
            if event.name == LITERAL and (literal := next(literals, None)) and literal.dtype is torch.bfloat16:
                results[0].copy_(results[0].bfloat16())
            calls[event.name] += 1
            for index, tensor in enumerate(results):
                if name := wanted.get((event.name, calls[event.name], index)):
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
            name: on_its_device(program, name, like_example(feeds[name], program.examples.get(name), symbol.dtype))
            for name, symbol in assembly.run.inputs.items()
        }
        try:
            with as_guest(), _in_full_precision(on_gpu=any(x.is_cuda for x in inputs.values())):
                widened_inputs = {name: widened(x) if self._widen else x for name, x in inputs.items()}
                options = {"widen": self._widen, "tries_whole": assembly.run.tape.keeps_layers_whole}
                run_once(program, widened_inputs, self._training, watch=watch, keep=keep, **options)
        except Exception as error:
            stop_if_our_bug(error)
            raise ModelError(f"{type(error).__name__}: {first_line(error)}") from error
        if missing := [name for name in tensors if name not in found]:
            raise ModelError(f"a second run took another path before '{missing[0]}'")
        return [found[name] for name in tensors]


@contextmanager
def _in_full_precision(*, on_gpu: bool) -> Iterator[None]:
    """TF32, which a GPU's convolutions use by default, rounds by as much as validation allows."""
    with ExitStack() as undo:
        with suppress(RuntimeError):  # PyTorch gives neither setting once they were made for each backend apart
            if (precision := torch.get_float32_matmul_precision()) != "highest":
                undo.callback(torch.set_float32_matmul_precision, precision)
                torch.set_float32_matmul_precision("highest")
            if on_gpu and torch.backends.cudnn.allow_tf32:
                undo.callback(setattr, torch.backends.cudnn, "allow_tf32", True)
                torch.backends.cudnn.allow_tf32 = False
        yield


def is_widened(tape: Tape) -> bool:
    """Not if Python read something that bfloat16's rounding went into: in float32 it could take another path."""

    def is_narrow(event: Event) -> bool:
        return any(x is not None and x.dtype is torch.bfloat16 for x in (*event.operands, *event.results))

    return any(map(is_narrow, tape.events)) and not any(
        map(is_narrow, behind([*tape.reads.seen], lambda symbol: not symbol.sampled))
    )
