"""Run the file in LiteRT."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from timeit import timeit
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from onnxflops_converters.common.errors import first_line
from onnxflops_converters.tflite.model import FLEX_PREFIX, Array, LiteTensor, Model, Subgraph, entry_point, input_names
from onnxflops_converters.tflite.quantization import dequantize_array
from onnxflops_converters.tflite.reader import read_model
from onnxflops_ir.complex_numbers import as_floats, from_floats
from onnxflops_ir.errors import ModelError
from onnxflops_ir.network import Input

_CUSTOM_CODE_FIELD = 6  # its offset in the vtable of an operator code
_OPERATORS_FIELD = 10  # its offset in the vtable of a subgraph
_CELL_CLIP_FIELD = 6  # its offset in the vtable, the same in the options of all three LSTM operators


@dataclass(frozen=True)
class LiteRT:
    path: Path
    model: Model
    main: Subgraph  # the part that is to run
    outputs: Mapping[str, LiteTensor]
    inner: Mapping[str, LiteTensor]
    dequantized: Collection[str]  # those of `inner` that are wanted as real numbers
    unclipped_lstms: Collection[tuple[int, int]] = ()
    runtime: str = "LiteRT"

    @property
    def inner_tensors(self) -> Sequence[str]:
        return list(self.inner)

    def run(self, feeds: Mapping[str, Array], tensors: Sequence[str]) -> list[Array]:
        if any(name in self.outputs and self.outputs[name] not in self.main.outputs for name in tensors):
            raise ModelError("An output takes its shape from an operator for which LiteRT has no kernel.")
        kept_anyway = self.model.subgraphs[self.main.index].outputs
        with _refusals():
            # A new interpreter, because resetting one leaves its resource variables as they are.
            interpreter = self.interpreter(keep_all=any(self.outputs.get(name) not in kept_anyway for name in tensors))
            _prepare(interpreter, self.model, self.main, feeds)()
            return [self._read(interpreter, name) for name in tensors]

    def why_refused(self) -> str:
        """Why LiteRT does not load the file, if so. Nothing is allocated, so `run` may still fail."""
        try:
            with _refusals():
                self.interpreter(keep_all=False)
        except ModelError as error:
            return str(error)
        return ""

    def interpreter(self, *, keep_all: bool) -> Any:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        # Only the default delegate has kernels for MediaPipe's operators.
        has_custom = any(operator.is_custom for item in self.model.reachable(self.main) for operator in item.operators)
        kernels = OpResolverType.AUTO if has_custom else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        return Interpreter(
            model_content=_without_flex(self._content()),
            experimental_op_resolver_type=kernels,
            experimental_preserve_all_tensors=keep_all,
        )

    def _content(self) -> bytes:
        content = _without_cell_clip(self.path.read_bytes(), self.unclipped_lstms)
        is_whole = self.main.operators == self.model.subgraphs[self.main.index].operators
        return content if is_whole else _with_only(content, self.main)

    def _read(self, interpreter: Any, name: str) -> Array:
        tensor = self.outputs.get(name) or self.inner[name]
        array: Array = interpreter.get_tensor(tensor.index, self.main.index)
        if tensor.quantization and name in self.dequantized:
            return dequantize_array(array, tensor.quantization)
        return as_floats(array)


def latencies(
    path: Path,
    inputs: Sequence[Input],
    feeds: Mapping[str, Array],
    *,
    warmup: int,
    runs: int,
    threads: int,
    signature: str | None,
) -> list[float]:
    """Seconds for each of `runs` invocations, with the default delegate."""
    from ai_edge_litert.interpreter import Interpreter

    model = read_model(path)
    main, _ = entry_point(model, signature)
    pinned = {item.name: item.value for item in inputs if item.value is not None} | dict(feeds)
    seconds = []
    with _refusals():
        invoke = _prepare(
            Interpreter(model_content=_without_flex(path.read_bytes()), num_threads=threads), model, main, pinned
        )
        for _ in range(warmup + runs):
            seconds.append(invoke())
    return seconds[warmup:]


def _prepare(interpreter: Any, model: Model, main: Subgraph, feeds: Mapping[str, Array]) -> Callable[[], float]:
    """Size the interpreter for `feeds`. The result runs it on them and gives the seconds taken."""
    arrays = {
        tensor: _for_litert(feeds[name], tensor) for tensor, name in zip(main.inputs, input_names(main), strict=True)
    }
    if main.index:  # other subgraphs are reached only through their signature
        signature = next(item for item in model.signatures if item.subgraph == main.index)
        runner = interpreter.get_signature_runner(signature.key)
        named = {signature.input_names[tensor.index]: array for tensor, array in arrays.items()}
        return lambda: timeit(lambda: runner(**named), number=1)
    for tensor, array in arrays.items():
        if array.shape != tensor.shape:
            interpreter.resize_tensor_input(tensor.index, array.shape)
    interpreter.allocate_tensors()

    def invoke() -> float:
        for tensor, array in arrays.items():
            interpreter.set_tensor(tensor.index, array)
        return timeit(interpreter.invoke, number=1)

    return invoke


def _for_litert(array: Array, tensor: LiteTensor) -> Array:
    return np.array(from_floats(array) if tensor.is_complex else array, order="C")


def _without_flex(content: bytes) -> bytes:
    """Keep LiteRT from running TensorFlow's ops, which can write files.

    LiteRT has no Flex kernels, but borrows those of any TensorFlow that it finds in the process.
    It goes by the prefix, so in lower case they are custom operators that nothing resolves.
    """
    model = schema.Model.GetRootAs(content)
    codes = map(model.OperatorCodes, range(model.OperatorCodesLength()))
    tables = [code._tab for code in codes if (code.CustomCode() or b"").startswith(FLEX_PREFIX.encode())]
    if not tables:
        return content
    patched = bytearray(content)
    for table in tables:
        patched[table.Vector(table.Offset(_CUSTOM_CODE_FIELD))] = ord("f")
    return bytes(patched)


def _without_cell_clip(content: bytes, lstms: Collection[tuple[int, int]]) -> bytes:
    if not lstms:
        return content
    patched = bytearray(content)
    for subgraph, operator in lstms:
        options = schema.Model.GetRootAs(content).Subgraphs(subgraph).Operators(operator).BuiltinOptions()
        struct.pack_into("<f", patched, options.Pos + options.Offset(_CELL_CLIP_FIELD), 0.0)
    return bytes(patched)


def _with_only(content: bytes, part: Subgraph) -> bytes:
    """Shorten the subgraph's list of operators in place, since writing the file anew would move appended weights."""
    subgraph = schema.Model.GetRootAs(content).Subgraphs(part.index)
    start = subgraph._tab.Vector(subgraph._tab.Offset(_OPERATORS_FIELD))
    patched = bytearray(content)
    struct.pack_into("<I", patched, start - 4, len(part.operators))
    for position, operator in enumerate(part.operators):
        entry = start + 4 * position
        struct.pack_into("<I", patched, entry, subgraph.Operators(operator.index)._tab.Pos - entry)
    return bytes(patched)


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except (ValueError, RuntimeError, MemoryError) as error:
        first_fault = re.split(r"(?<=\.)(?=[A-Z])", first_line(error))[0]  # it joins its messages without a space
        raise ModelError(f"LiteRT cannot run this file: {first_fault}") from None
