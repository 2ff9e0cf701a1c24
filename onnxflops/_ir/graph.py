"""The traced graph: tensors with fixed shapes, and the nodes that run, with control flow resolved."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import onnx
from numpy.typing import NDArray

Shape = tuple[int, ...]
Array = NDArray[Any]

MICROSOFT = "com.microsoft"
ONNX_ML = "ai.onnx.ml"
# Converters keep source ops without an ONNX form under these domains.
TENSORFLOW = "org.tensorflow"
TFLITE = "org.tensorflow.lite"
SOURCE_DOMAINS = (TENSORFLOW, TFLITE, "io.keras", "org.pytorch")
# Nodes of our own, made by the tracer and by the canonical rewrites.
INTERNAL = "onnxflops"


class UncountableError(Exception):
    """A node cannot be priced. It is listed as uncounted, with this message as the reason."""


@dataclass(eq=False, slots=True)
class Tensor:
    """A value in the graph. Rules may rely on `name`, `shape`, `size` and `dtype`."""

    name: str
    dims: Shape | None = None  # None if not fully known
    dtype: str = "undefined"
    constant: bool = False  # follows from weights and shapes alone
    producer: Node | None = field(default=None, repr=False)
    stored: onnx.TensorProto | None = field(default=None, repr=False)  # of an initializer or a Constant
    items: list[Tensor] | None = None  # of a sequence
    why_unknown: str = ""

    # Values are computed only when a shape or a branch needs them; see values.py.
    value: Array | None = field(default=None, repr=False)
    recipe: Recipe | None = field(default=None, repr=False)
    static: bool = False  # the value can be had without running the model on a sample
    measurable: bool = False  # the value can be had by running the model

    @property
    def shape(self) -> Shape:
        if self.dims is None:
            raise UncountableError(self.why_unknown or f"the shape of '{self.name}' is unknown")
        return self.dims

    @property
    def size(self) -> int:
        return prod(self.shape)


@dataclass(eq=False, slots=True)
class Recipe:
    """How to get the values of `outputs`: by running a node on the values of `inputs`, or by a function of them."""

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    compute: Node | Callable[[list[Any]], Sequence[Array]]


# Stands for an optional input or output that is left out.
ABSENT = Tensor("", (0,), constant=True, static=True, measurable=True)


@dataclass(eq=False, slots=True)
class Node:
    """One operation. Rules may rely on `name`, `op`, `domain`, `inputs`, `outputs`, `has_input` and `attribute`."""

    name: str
    op: str
    domain: str  # "" for ai.onnx
    inputs: list[Tensor] = field(repr=False)
    outputs: list[Tensor] = field(repr=False)
    opset: int = 0
    proto: onnx.NodeProto = field(default_factory=onnx.NodeProto, repr=False)
    layer: str = ""
    runs: int = 1  # the trips of all enclosing loops
    why_uncounted: str = ""
    why_free: str = ""
    family: str = ""  # where the node's place in the graph says more than its op: a product inside attention

    def has_input(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not ABSENT

    def has_output(self, index: int) -> bool:
        return index < len(self.outputs) and self.outputs[index] is not ABSENT

    def attribute(self, name: str, default: Any = None) -> Any:
        """The attribute's value, with strings decoded, or `default` if the node does not set it."""
        for attribute in self.proto.attribute:
            if attribute.name == name:
                value = onnx.helper.get_attribute_value(attribute)
                if attribute.type == attribute.STRINGS:
                    return [item.decode(errors="replace") for item in value]
                return value.decode(errors="replace") if isinstance(value, bytes) else value
        return default

    def label(self, key: str) -> str:
        """What a converter recorded about the node's origin: `layer`, `source_node` or `source_op`."""
        return next((entry.value for entry in self.proto.metadata_props if entry.key == f"onnxflops.{key}"), "")


@dataclass(eq=False)
class Graph:
    """The live nodes in execution order. Functions are inlined, and so are taken branches and loop bodies."""

    nodes: list[Node]
    inputs: list[Tensor]
    outputs: dict[str, Tensor]
    # For each loop-carried value, the tensor that a trip reads and the one that it hands to the next trip.
    carried: list[tuple[Tensor, Tensor]] = field(default_factory=list)

    def results(self) -> list[Tensor]:
        """The output tensors, with sequences spelled out."""
        return [item for tensor in self.outputs.values() for item in flatten(tensor)]


def flatten(tensor: Tensor) -> list[Tensor]:
    return [tensor] if tensor.items is None else [leaf for item in tensor.items for leaf in flatten(item)]
