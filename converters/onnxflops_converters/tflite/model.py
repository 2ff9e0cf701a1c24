"""A TFLite file as plain objects."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxflops_converters.common.signatures import choose_signature

Array = NDArray[Any]
Dims = tuple[int | None, ...]

FLEX_PREFIX = "Flex"
_CONTRACTION = re.compile("CONV_|_CONV$|Conv|FULLY_CONNECTED|MATMUL|LSTM|RNN|SVDF")


@dataclass(frozen=True)
class Quantization:
    """real = scale × (stored − zero point), for the whole tensor, along `axis`, or in blocks along `axis`."""

    scale: Array
    zero_point: Array
    axis: int = 0
    block_size: int = 0


@dataclass(eq=False)
class LiteTensor:
    index: int
    name: str
    dtype: str
    shape: tuple[int, ...]
    declared: Dims  # `shape`, with None where the author left the size open
    has_rank: bool  # old files do not tell a scalar from a tensor of unknown rank
    is_variable: bool
    external_buffer: int  # of a weight that lies in another file, or else 0
    buffer: int
    stored: NDArray[np.uint8] | None = field(repr=False)
    sparsity: Any = field(repr=False)
    quantization: Quantization | None = field(default=None, repr=False)
    has_unknown_encoding: bool = False

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_external(self) -> bool:
        return bool(self.external_buffer)

    @property
    def is_constant(self) -> bool:
        return self.stored is not None and not self.is_variable

    @property
    def is_complex(self) -> bool:
        return self.dtype.startswith("complex")

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype


@dataclass(eq=False)
class Operator:
    index: int
    type: str  # the builtin's name, such as CONV_2D, or a custom op's own
    is_custom: bool
    inputs: list[LiteTensor | None]
    outputs: list[LiteTensor]
    options: Mapping[str, Any]
    custom_options: bytes

    @property
    def is_flex(self) -> bool:
        return self.is_custom and self.type.startswith(FLEX_PREFIX)

    @property
    def is_contraction(self) -> bool:
        return _CONTRACTION.search(self.type) is not None

    @property
    def operands(self) -> list[LiteTensor]:
        return [tensor for tensor in self.inputs if tensor is not None]

    @property
    def called_subgraphs(self) -> list[int]:
        return [
            int(index)
            for name, value in self.options.items()
            if "subgraph" in name.lower() and value is not None
            for index in np.ravel(value)
        ]


@dataclass(eq=False)
class Subgraph:
    index: int
    inputs: list[LiteTensor]
    outputs: list[LiteTensor]
    operators: list[Operator]
    name: str = ""

    @cached_property
    def producers(self) -> dict[LiteTensor, Operator]:
        return {tensor: operator for operator in self.operators for tensor in operator.outputs}

    @cached_property
    def sort_negations(self) -> set[Operator]:
        """`tf.sort` ascends by taking all of `-x` from the largest down, and negating that."""

        def source(operator: Operator) -> Operator | None:
            maker = self.producers.get(operator.operands[0]) if operator.operands else None
            is_moved = maker and maker.type == "TRANSPOSE" and maker.operands
            return self.producers.get(maker.operands[0]) if maker and is_moved else maker

        sorts = {
            item: first
            for item in self.operators
            if item.type == "TOPK_V2" and (first := source(item)) and first.type == "NEG"
            if item.outputs and item.outputs[0].declared == item.operands[0].declared
        }
        return {*sorts.values(), *(item for item in self.operators if item.type == "NEG" and source(item) in sorts)}


@dataclass(frozen=True)
class Signature:
    key: str
    subgraph: int
    input_names: Mapping[int, str]  # by tensor index


@dataclass(eq=False)
class Model:
    subgraphs: list[Subgraph]
    signatures: list[Signature]

    def reachable(self, start: Subgraph, *, initializers: bool = True) -> list[Subgraph]:
        """`start` and all that it calls, with or without what CALL_ONCE runs."""
        found = [start]
        for subgraph in found:
            for operator in subgraph.operators:
                if initializers or operator.type != "CALL_ONCE":
                    called = dict.fromkeys(self.subgraphs[index] for index in operator.called_subgraphs)
                    found += [item for item in called if item not in found]
        return found


def entry_point(model: Model, wanted: str | None) -> tuple[Subgraph, list[str]]:
    """The subgraph of the signature `wanted`, and a note if one was chosen for the user."""
    by_key = {signature.key: model.subgraphs[signature.subgraph] for signature in model.signatures}
    key, notes = choose_signature(by_key, wanted)
    return model.subgraphs[0] if key is None else by_key[key], notes


def input_names(subgraph: Subgraph) -> list[str]:
    """Distinct names for the inputs; files for microcontrollers often have none."""
    names = [tensor.name for tensor in subgraph.inputs]
    return [
        name if name and names.count(name) == 1 else f"{name or 'input'}_{position}"
        for position, name in enumerate(names)
    ]
