"""Run the model in PyTorch, for validation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from onnxflops_converters.common.errors import ConversionError, first_line
from onnxflops_converters.pytorch.faults import stop_if_our_bug
from onnxflops_converters.pytorch.isolation import inference
from onnxflops_converters.pytorch.lowering import Lowered
from onnxflops_converters.pytorch.program import Tensors, traced_source
from onnxflops_converters.pytorch.replay import Replay
from onnxflops_converters.pytorch.tensors import from_numpy, to_numpy
from onnxflops_converters.pytorch.tracing import Traced


class TorchOriginal:
    """Outputs come from the model itself. Inner tensors, which it does not give out, come from running its trace."""

    runtime = "PyTorch"

    def __init__(self, traced: Traced, lowered: Lowered) -> None:
        self._traced = traced
        self._outputs = lowered.outputs
        self._inner = lowered.inner

    @property
    def inner_tensors(self) -> Sequence[str]:
        return list(self._inner)

    def run(self, feeds: Mapping[str, NDArray[Any]], tensors: Sequence[str]) -> list[NDArray[Any]]:
        inner = {name: self._inner[name] for name in tensors if name not in self._outputs}
        try:
            with inference():
                returned = self._run_model(self._inputs(feeds))
                kept = self._run_trace(self._inputs(feeds), set(inner.values())) if inner else {}
        except Exception as error:
            stop_if_our_bug(error)
            raise ConversionError(f"{type(error).__name__}: {first_line(error)}") from error
        results = [kept[inner[name]] if name in inner else returned[self._outputs[name]] for name in tensors]
        return [to_numpy(torch.view_as_real(x) if torch.is_tensor(x) and x.is_complex() else x) for x in results]

    def _inputs(self, feeds: Mapping[str, NDArray[Any]]) -> Tensors:
        return {name: from_numpy(feeds[name]) for name in self._traced.inputs}

    def _stored(self) -> Tensors:
        written = self._traced.written
        return {name: x.detach().to("cpu", copy=name in written) for name, x in self._traced.program.stored.items()}

    def _run_model(self, inputs: Tensors) -> Tensors:
        program = self._traced.program
        if program.run_module is None:
            return program.call(self._stored(), inputs)
        return program.run_module(inputs, [program.stored[name] for name in self._traced.written])

    def _run_trace(self, inputs: Tensors, nodes: set[str]) -> Tensors:
        replay = Replay(self._traced.module, lambda node: traced_source(node).module, nodes)
        replay.run(*self._stored().values(), *inputs.values(), enable_io_processing=False)
        return replay.kept
