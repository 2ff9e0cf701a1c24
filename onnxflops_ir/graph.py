"""The traced graph: tensors with fixed shapes, and the nodes that run, with control flow resolved."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

from numpy.typing import NDArray

from onnxflops_ir.attributes import NO_ATTRIBUTES, Attributes
from onnxflops_ir.origin import NO_ORIGIN, Origin
from onnxflops_ir.record import OPS, Op

Shape = tuple[int, ...]
Array = NDArray[Any]

MICROSOFT = "com.microsoft"
ONNX_ML = "ai.onnx.ml"
# Domains of opaque nodes: source ops without an ONNX form. Such a node keeps its source type and its plain
# attributes, and its outputs are declared with the shapes that the source knows.
TENSORFLOW = "org.tensorflow"
TFLITE = "org.tensorflow.lite"
KERAS = "io.keras"
PYTORCH = "org.pytorch"
JAX = "dev.jax"
SOURCE_DOMAINS = (TENSORFLOW, TFLITE, KERAS, PYTORCH, JAX)
# Ops of our own: those that ONNX lacks, which runtimes run by their expansions, and the tracer's and the passes'.
INTERNAL = "onnxflops"


class UncountableError(Exception):
    """A node cannot be priced. It is listed as uncounted, with this message as the reason."""


@dataclass(eq=False, slots=True)
class Value:
    """A tensor's elements, computed only when something needs them; see values.py. Copies of a tensor share it."""

    array: Array | None = None
    thunk: Thunk | None = None
    static: bool = False  # it can be had without running the model on a sample
    measurable: bool = False  # it can be had by running the model
    measured: bool = False  # it came from a sample, and decided a shape, a branch or a cost
    failure: str = ""  # why computing it failed


@dataclass(eq=False, slots=True)
class Tensor:
    """What flows between nodes. Rules may rely on `name`, `shape`, `size` and `dtype`."""

    name: str
    dims: Shape | None = None  # None if not fully known
    dtype: str = "undefined"
    constant: bool = False  # depends on no input, no recurrent state and no contraction that is counted
    producer: Node | None = field(default=None, repr=False)
    items: list[Tensor] | None = None  # of a sequence
    why_unknown: str = ""

    value: Value = field(default_factory=Value, repr=False)

    @property
    def shape(self) -> Shape:
        if self.dims is None:
            raise UncountableError(self.why_unknown or f"the shape of '{self.name}' is unknown")
        return self.dims

    @property
    def size(self) -> int:
        return prod(self.shape if self.dims is None else self.dims)


@dataclass(eq=False, slots=True)
class Thunk:
    """How to get the values of `outputs` from those of `inputs`."""

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    compute: Callable[[list[Any]], Sequence[Array]]


# Stands for an optional input or output that is left out.
ABSENT = Tensor("", (0,), constant=True, value=Value(static=True, measurable=True))


@dataclass(eq=False, slots=True)
class Node:
    """One operation. Rules may rely on `name`, `op`, `domain`, `inputs`, `outputs`, `has_input` and `attribute`."""

    name: str
    op: str
    domain: str  # "" for ai.onnx
    inputs: list[Tensor] = field(repr=False)
    outputs: list[Tensor] = field(repr=False)
    opset: int = 0
    attributes: Attributes = field(default_factory=lambda: NO_ATTRIBUTES, repr=False)
    origin: Origin = field(default=NO_ORIGIN, repr=False)
    outer: str = ""  # the first output of the main graph's step that it is, or lies in
    runs: int = 1  # the trips of all enclosing loops
    why_uncounted: str = ""
    why_free: str = ""
    family: str = ""  # where the node's place in the graph says more than its op: a product inside attention
    stands_for: tuple[Node, ...] = field(default=(), repr=False)  # the traced nodes, once a pass has copied or fused it
    # Of a node of the backward pass: the node that it differentiates, and the inputs that get a gradient.
    forward: Node | None = field(default=None, repr=False)
    wanted: frozenset[int] = frozenset()
    why_opaque: str = ""  # of a source op that has an ONNX form for other arguments
    record: Op = field(init=False, repr=False)

    def __post_init__(self) -> None:
        self.record = OPS[self.domain, self.op]

    @property
    def layer(self) -> str:
        return self.origin.layer

    @property
    def is_constant(self) -> bool:
        """Whether all its results are, if it has any."""
        outputs = self.outputs
        return outputs[0].constant if len(outputs) == 1 else all(tensor.constant for tensor in outputs)

    def has_input(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not ABSENT

    def has_output(self, index: int) -> bool:
        return index < len(self.outputs) and self.outputs[index] is not ABSENT

    def attribute(self, name: str, default: Any = None) -> Any:
        """The attribute's value, with strings decoded, or `default` if the node does not set it."""
        value = self.attributes.get(name, default)
        return value.copy() if type(value) is list else value


@dataclass(eq=False)
class Graph:
    """The live nodes in execution order. Functions are inlined, and so are taken branches and loop bodies."""

    nodes: list[Node]
    inputs: list[Tensor]
    outputs: dict[str, Tensor]
    # For each loop-carried value, the tensor that a trip reads and the one that it hands to the next trip.
    carried: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    measured_at: str = ""  # the first tensor whose sampled value decided a shape, a branch or a loop
    kept: frozenset[str] = frozenset()  # tensors that are no outputs and count all the same, as when Python read them

    def results(self) -> list[Tensor]:
        """The output tensors, with sequences flattened."""
        return [item for tensor in self.outputs.values() for item in flatten(tensor)]

    def copy(self) -> Graph:
        """With nodes and tensors of its own, for a pass to edit."""
        tensors = _Copies({ABSENT: ABSENT})
        own = tensors.__getitem__
        nodes: dict[Node | None, Node] = {}
        for old in self.nodes:  # field by field, since dataclasses.replace takes five times as long
            nodes[old] = new = Node(
                old.name, old.op, old.domain, [*map(own, old.inputs)], [*map(own, old.outputs)], old.opset,
                old.attributes, old.origin, old.outer, old.runs, old.why_uncounted, old.why_free, old.family,
                old.stands_for or (old,), old.forward and nodes.get(old.forward), old.wanted, old.why_opaque,
            )  # fmt: skip
            for tensor in new.outputs:
                if tensor is not ABSENT:
                    tensor.producer = new
        return Graph(
            list(nodes.values()),
            list(map(own, self.inputs)),
            {name: own(tensor) for name, tensor in self.outputs.items()},
            [(own(entry), own(result)) for entry, result in self.carried],
            self.measured_at,
            self.kept,
        )


class _Copies(dict[Tensor, Tensor]):
    def __missing__(self, old: Tensor) -> Tensor:
        items = old.items and [self[item] for item in old.items]
        new = self[old] = Tensor(old.name, old.dims, old.dtype, old.constant, None, items, old.why_unknown, old.value)
        return new


def flatten(tensor: Tensor) -> list[Tensor]:
    return [tensor] if tensor.items is None else [leaf for item in tensor.items for leaf in flatten(item)]


def data_inputs(node: Node) -> list[Tensor]:
    """The inputs whose elements the node reads, and not just their shape or type."""
    if shape_only_inputs := node.record.shape_only_inputs:
        return [
            tensor
            for index, tensor in enumerate(node.inputs)
            if tensor is not ABSENT and index not in shape_only_inputs
        ]
    return [tensor for tensor in node.inputs if tensor is not ABSENT] if ABSENT in node.inputs else node.inputs[:]


def operands_of(node: Node) -> dict[int, Tensor]:
    """What a contraction multiplies, by input position."""
    operands = node.record.operands
    return {index: tensor for index, tensor in enumerate(node.inputs) if index in operands and tensor is not ABSENT}


def unpacked_weight(node: Node, index: int) -> tuple[int, str] | None:
    """The true element count and data type of an input that packs several weights into a byte, or None."""
    unpacked = node.record.unpacked
    return unpacked(node, index) if unpacked and node.has_input(index) and node.inputs[index].dims is not None else None
