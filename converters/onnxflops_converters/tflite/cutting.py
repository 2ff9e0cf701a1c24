"""Take a part of the main subgraph: the one that the user asks for, or the one that LiteRT can run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from onnxflops_converters.tflite.model import LiteTensor, Operator, Subgraph
from onnxflops_ir.errors import ModelError


def end_names(main: Subgraph) -> dict[LiteTensor, str]:
    """A name for --output-node of each tensor that an operator writes, also where the file gives it none of its own."""
    if any(operator.type == "ASSIGN_VARIABLE" for operator in main.operators):
        return {}
    written = [tensor for operator in main.operators for tensor in operator.outputs]
    uses = Counter(tensor.name for tensor in written)
    return {tensor: tensor.name if tensor.name and uses[tensor.name] == 1 else _by_index(tensor) for tensor in written}


def with_outputs(main: Subgraph, wanted: Sequence[str]) -> Subgraph:
    """The subgraph, cut down to what the tensors named in `wanted` need."""
    if not wanted:
        return main
    written = [tensor for operator in main.operators for tensor in operator.outputs]
    outputs = []
    for name in wanted:
        found = [tensor for tensor in written if name == tensor.name] or [
            tensor for tensor in written if name in (tensor.name.split(";")[0], _by_index(tensor))
        ]
        if not found:
            listed = ", ".join(tensor.name for tensor in main.outputs)
            raise ModelError(f"No operator of the model writes a tensor '{name}'. Its outputs are: {listed}.")
        outputs.append(found[-1])
    needed, operators = set(outputs), []
    for operator in reversed(main.operators):
        if operator.type == "CALL_ONCE" or needed.intersection(operator.outputs):
            needed.update(operator.operands)
            operators.append(operator)
        elif operator.type == "ASSIGN_VARIABLE":
            raise ModelError("A TFLite model with resource variables cannot be cut. Leave --output-node out.")
    return replace(main, outputs=outputs, operators=operators[::-1])


def without(main: Subgraph, dropped: Collection[Operator]) -> Subgraph:
    """The subgraph without these operators and all that follows from them."""
    lost: set[LiteTensor] = set()
    operators = []
    for operator in main.operators:
        if operator in dropped or not lost.isdisjoint(operator.operands):
            lost.update(operator.outputs)
        else:
            operators.append(operator)
    return replace(main, outputs=[tensor for tensor in main.outputs if tensor not in lost], operators=operators)


def _by_index(tensor: LiteTensor) -> str:
    return f"tensor:{tensor.index}"
