"""The one record of each op. Other code asks it, and never tests an op's name to learn what the op is."""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Callable, Collection, Container, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeVar

from onnxflops_ir.cost import Cost

if TYPE_CHECKING:
    from onnxflops_ir.graph import Array, Node, Tensor

Family = Literal[
    "convolution", "matmul", "attention", "recurrent", "normalization", "activation",
    "elementwise", "reduction", "pooling", "signal", "other", "free",
]  # fmt: skip
Facts = dict[str, Any]  # fields of a record that several ops share
Price = Callable[["Node"], Cost]
Kernel = Callable[..., Any]  # takes the node, and an array or None for each of its inputs
# The shape and data type of each output, in order. Outputs past the end of the list, or with None, stay unknown.
OutputTypes = Sequence[tuple[tuple[int, ...] | None, str]]
EVERY_INPUT = range(sys.maxsize)

# Traits are bits of a plain integer, which is ten times as quick to test as an enum.Flag.
RESHAPES = 1 << 0  # its first output holds the elements of its first input, in the same order
TRANSPOSES = 1 << 1  # the same elements, with the axes in another order
CONVERTS = 1 << 2  # the same numbers in another type
QUANTIZES = 1 << 3
DEQUANTIZES = 1 << 4
COPIES = 1 << 5  # its outputs hold parts or repeats of its first input, by a fixed pattern
JOINS = 1 << 6  # its output holds all its inputs
SELECTS = 1 << 7  # it reads only the part of its first input that it passes on
IN_PLACE = 1 << 8  # a runtime need not move its data
KEEPS_INDICES = 1 << 9  # an index that goes in is still one when it comes out
SCALES = 1 << 10  # it multiplies by its other input; see `Op.affine`
SHIFTS = 1 << 11
POINTWISE = 1 << 12  # each output element follows from the input elements at its place
CLAMPS = 1 << 13  # an activation that a quantized op applies as it writes its result
SATURATES = 1 << 14  # it hides errors in its input, or magnifies them
RANDOM = 1 << 15
CONVOLVES = 1 << 16  # an ordinary convolution: one kernel's work for each output element
SEVERAL_PRODUCTS = 1 << 17  # so its weights are not all used equally often
INTEGER_SUMS = 1 << 18  # its int32 result is dequantized as it is written
INTEGER_WEIGHTS = 1 << 19  # a constant of 8 bits or fewer that it reads is a weight
LEARNS = 1 << 20  # it has weights of its own, like a contraction or a norm
HAS_AFFINE = 1 << 21  # a norm whose cost includes a scale and a shift
COMPUTES_SCALE = 1 << 22  # its second output is the scale with which it quantized its input
SHUFFLES = 1 << 23  # it moves blocks between the channels and the image
PLUMBING = 1 << 24  # the tracer's own, and no row of a report
STANDS_FOR_DATA = 1 << 25  # its result came from the data, although its input is a constant to the graph

CASTS = CONVERTS | QUANTIZES | DEQUANTIZES
VIEWS = RESHAPES | TRANSPOSES | CASTS
REARRANGES = VIEWS | COPIES | JOINS


class Gradient(NamedTuple):
    # Takes the forward node, its cost, and the positions of the inputs that need a gradient.
    price: Callable[[Node, Cost, Set[int]], Cost]
    formula: str


class Routed(NamedTuple):
    """Of an op that multiplies each row by the weights of some experts only."""

    stacks: list[Tensor]  # its inputs that hold something for each expert, along their first axis
    visits: int  # of rows to experts
    chosen: int = 0  # experts for each token, if the op itself says so
    route: Tensor | None = None  # the input that tells which


class Masking(NamedTuple):
    """Of a fused attention: the keys that a query sees, by their distance from its own place among them."""

    scores: tuple[int, ...]  # their shape
    macs: int  # of both products
    offset: int  # the place of the first query
    before: float  # may be infinite
    after: float
    mask: Tensor | None  # true where a score stays, or a number to add to it


@dataclass(slots=True, eq=False, repr=False)
class Op:
    """All that is known of one op. It is never changed, but a frozen class would make the start slower."""

    name: str
    domain: str = ""
    family: Family = "other"
    price: Price | None = None  # None is unknown, which is not the same as free
    formula: str = ""
    gradient: Gradient | None = None
    saves: Literal["inputs", "result", "nothing"] = "inputs"  # for its gradient, unless that needs no values
    traits: int = 0
    expansion: str = ""  # of an op of our own: its signature and its body in standard ONNX, in ONNX's text format

    # Shapes
    shape: Callable[[Node], OutputTypes | None] | None = None  # a result of None leaves it to ONNX's inference
    shaping: Collection[int] = ()  # the inputs whose values decide the shape
    least_opset: int = 0  # of ONNX's inference, where that of earlier ones is wrong
    # The shape of its one result from its inputs' shapes, or None to leave that to ONNX. It only saves time.
    quick_shape: Callable[..., tuple[int, ...] | None] | None = None
    check: Callable[[Node], str] | None = None  # why sizes that the inference let pass do not fit
    shape_only_inputs: Container[int] = ()  # the inputs of which only the shape or the type is read
    table_size: Callable[[Node, Tensor], int | None] | None = None  # the bound on an input that is an index

    # Weights
    operands: Container[int] = ()  # of a contraction: the inputs that it multiplies
    bias: int | None = None
    weights: Container[int] = EVERY_INPUT  # may hold parameters; the rest are scales, axes, masks, states and the like
    statistics: Container[int] = ()  # the moving means and variances among them
    weight_attributes: Collection[str] = ()  # lists of float32 parameters
    zero_points: Mapping[int, int] = field(default_factory=dict)  # by operand
    unpacked: Callable[[Node, int], tuple[int, str] | None] | None = None  # the true size and type of a packed input
    nonzero: Callable[[Node, Array], Array] | None = None  # which of its packed weights are not zero

    # Experts
    choice: Callable[[Node], tuple[int, int, int] | None] | None = None  # as a router: tokens, options, and how many
    routed: Callable[[Node], Routed] | None = None

    masking: Callable[[Node], Masking] | None = None

    # The canonical form
    absorbs_scale: Callable[[Node], Container[int]] | None = None  # the result's axes along which a scale folds in
    affine: Collection[tuple[int, int]] = ()  # each input that can be scaled or shifted, with the one that does it
    function: Kernel | None = None  # on sample numbers, to recognise what a subgraph computes
    statistic: Callable[[Array, int], Any] | None = None  # the same for a reduction: of samples, and the real length
    kernel: Kernel | None = None  # for the ops of shape computations: far quicker to start than an evaluator

    contracts: bool = field(init=False)

    @property
    def qualified_name(self) -> str:
        return qualified_name(self.domain, self.name)

    def __post_init__(self) -> None:
        self.contracts = self.family in ("convolution", "matmul", "attention", "recurrent")


class Registry(dict[tuple[str, str], Op]):
    """The records by domain and name. An unknown op has one that says nothing."""

    deferred: Sequence[str] = ()  # modules that declare ops, and are imported once an op is not found

    def __missing__(self, key: tuple[str, str]) -> Op:
        return self.complete().get(key, UNKNOWN_OP)

    def complete(self) -> Self:
        for module in self.deferred:
            importlib.import_module(module)
        return self


OPS = Registry()
UNKNOWN_OP = Op("")
_Rule = TypeVar("_Rule", bound=Price)


def has_trait(node: Node, traits: int) -> bool:
    """Whether it has any of them."""
    return node.record.traits & traits != 0


def declare(*names: str, like: Facts | None = None, **facts: Any) -> None:
    """`facts` are the fields of `Op`, and override those of `like`."""
    for name in names:
        record = Op(name, **(like or {}) | facts)
        if OPS.setdefault((record.domain, name), record) is not record:
            raise ValueError(f"{record.qualified_name} already has a record")


def op(*names: str, **facts: Any) -> Callable[[_Rule], _Rule]:
    """Declare ops with this function as their price. The first paragraph of its docstring is the published formula."""

    def register(price: _Rule) -> _Rule:
        declare(*names, price=price, formula=_summary(price), **facts)
        return price

    return register


def gradient(price: Callable[[Node, Cost, Set[int]], Cost]) -> Gradient:
    """The function's docstring is the published formula."""
    return Gradient(price, _summary(price))


def _summary(function: Callable[..., Cost]) -> str:
    return " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split())


def qualified_name(domain: str, name: str) -> str:
    return f"{domain}::{name}" if domain else name
