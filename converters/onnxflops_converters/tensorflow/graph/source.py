"""A TensorFlow graph that is ready to convert."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from onnxflops_converters.tensorflow.graph.functions import Library
from onnxflops_converters.tensorflow.graph.ops import TfOp, ancestors, node_of
from onnxflops_ir.network import Input


@dataclass(frozen=True)
class Feed:
    node: str  # a placeholder
    input: Input


@dataclass(frozen=True)
class SourceGraph:
    ops: Mapping[str, TfOp]
    library: Library
    versions: Any
    feeds: tuple[Feed, ...]
    outputs: Mapping[str, str]  # tensors, by the names that users know
    variables: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # by node
    trainable: Mapping[str, bool | None] = field(default_factory=dict)  # by node, where it overrides TensorFlow's flag
    gradients: tuple[str, ...] = ()  # the tensors in which a backward pass ends
    traced: bool = False  # made by tf.function
    notes: tuple[str, ...] = ()
    trusted: bool = False  # any of its ops may run
    withheld: tuple[str, ...] = ()  # what was not run while the model was loaded
    validation_caveat: str = ""  # says why `variables` are random stand-ins, if they are

    @cached_property
    def inlined(self) -> dict[str, TfOp]:
        """What the outputs need, without calls."""
        wanted = [*map(node_of, (*self.outputs.values(), *self.gradients))]
        expanded = {op.name: op for op in self.library.expand(ancestors(self.ops, wanted).values())}
        return ancestors(expanded, wanted)
