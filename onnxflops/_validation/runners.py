"""One interface over the runtimes that validation compares."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import onnx

from onnxflops._ir.errors import ModelError
from onnxflops._ir.graph import Array
from onnxflops._onnx import runtime
from onnxflops._onnx.load import OnnxModel


class Runner(Protocol):
    @property
    def runtime(self) -> str: ...

    @property
    def inner_tensors(self) -> Sequence[str]:
        """What `run` can give besides the outputs, in graph order."""

    def run(self, feeds: Mapping[str, Array], tensors: Sequence[str]) -> list[Array]:
        """Raises ModelError if the model cannot run."""


class OnnxRunner:
    """Runs without optimisations, which would change what a quantized graph computes."""

    runtime = "onnxruntime"

    def __init__(self, model: OnnxModel) -> None:
        self._model = model
        self._sessions: dict[tuple[str, ...], Any] = {}

    @property
    def inner_tensors(self) -> Sequence[str]:
        return [name for node in self._model.proto.graph.node for name in node.output]

    def run(self, feeds: Mapping[str, Array], tensors: Sequence[str]) -> list[Array]:
        try:
            if tuple(tensors) not in self._sessions:
                self._sessions[tuple(tensors)] = self._open(tensors)
            session = self._sessions[tuple(tensors)]
            return list(session.run(list(tensors), runtime.feeds_for(session, feeds)))
        except Exception as error:  # onnxruntime's errors share no base class
            raise ModelError(f"onnxruntime cannot run the ONNX graph: {runtime.summary_of(error)}") from None

    def _open(self, tensors: Sequence[str]) -> Any:
        def add_outputs(proto: onnx.ModelProto) -> None:
            known = {item.name for item in proto.graph.output}
            proto.graph.output.extend(onnx.ValueInfoProto(name=n) for n in dict.fromkeys(tensors) if n not in known)

        return runtime.open_model(self._model, runtime.session_options(optimize=False), add_outputs)
