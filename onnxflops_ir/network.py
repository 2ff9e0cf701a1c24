"""A model's main graph, with all that ONNX cannot say about it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from onnxflops_ir.origin import LayerPath

if TYPE_CHECKING:
    from onnxflops_ir.calls import Call
    from onnxflops_ir.graph import Array, Shape
    from onnxflops_ir.program import Body


@dataclass(frozen=True)
class Input:
    name: str
    shape: Shape
    dtype: str
    value: Array | None = None  # the count may rely on it
    data: Array | None = None  # a real sample, for validation and measuring
    resized: bool = False  # the shape differs from one fixed in the file
    declared: tuple[int | None, ...] = ()  # the sizes that the file fixes, and None for those that it leaves open
    is_constant: bool = False  # its value follows from the sizes alone, as positions do

    @property
    def own_shape(self) -> Shape:
        """With the sizes that the file fixes."""
        sizes = zip(self.declared or self.shape, self.shape, strict=True)
        return tuple(given if fixed is None else fixed for fixed, given in sizes)

    @property
    def open_axes(self) -> list[int]:
        """Without the batch."""
        return [axis for axis, fixed in enumerate(self.declared) if fixed is None and (axis or len(self.shape) == 1)]

    def at(self, shape: Shape) -> Input:
        return self if shape == self.shape else replace(self, shape=shape, value=None, data=None)

    def with_open_sizes(self, change: Callable[[int], int]) -> Input:
        """A size of 1 stays: it may be a batch that does not come first."""
        axes = [axis for axis in self.open_axes if self.shape[axis] > 1]
        return self.at(tuple(change(size) if axis in axes else size for axis, size in enumerate(self.shape)))


@dataclass(eq=False, slots=True)
class Weight:
    """One parameter tensor of the source model. A tied one is listed once, and a buffer has bytes but no `elements`."""

    name: str
    layer: str
    elements: int
    dtype: str
    stored_bytes: int
    trainable: bool | None = None  # None where the format does not say
    is_statistic: bool = False  # a batch norm's moving mean or variance
    tensors: tuple[str, ...] = ()  # the ONNX initializers or inputs that hold it, where they are known
    path: LayerPath = ()  # `layer`, part by part
    repacked: bool = False  # it is stored in another type than the graph holds it in
    product_type: str = ""  # the type that a repacked weight is multiplied in, if that is not the graph's


class Buffer(NamedTuple):
    """The memory of one activation, from the step that writes it to the last that reads it."""

    name: str  # in the source
    tensor: str  # in the ONNX graph
    shape: tuple[int, ...] | None  # None if it depends on the data
    dtype: str
    first: int
    last: int


class Schedule(NamedTuple):
    """The steps of one run, each by its layer, and the buffers that they use."""

    layers: tuple[str, ...]
    buffers: tuple[Buffer, ...]


class Repeat(NamedTuple):
    """A block that is left out of the graph, since it does exactly what another one does."""

    path: LayerPath
    like: LayerPath
    after: LayerPath  # the last block before it that is in the graph
    source_nodes: Mapping[str, str]  # its own names for the source nodes of `like`


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Network:
    main: Body
    inputs: tuple[Input, ...]  # named as the graph's are; one with a value may be built into the graph instead
    weights: tuple[Weight, ...]
    weights_from_framework: bool  # or else `weights` are the file's weight tensors
    weight_bytes_known: bool = True
    # The graph's inputs that stand for weights, and a way to the values of those that have any.
    weightless_inputs: tuple[str, ...] = ()
    held: Mapping[str, Callable[[], Array]] = field(default_factory=dict)
    measured_at: str = ""  # where the source code read its data, if the graph holds for that data alone
    from_configuration: bool = False  # it is counted as its architecture needs, and not as its code runs
    steady_routing: bool = False  # it read only its routers' choices, and other choices gave the same products
    widened: bool = False  # the original runs bfloat16 as float32
    single_run: bool = False  # the original can give only the run on the inputs' `data`
    only_start: bool = False  # the original gives inner tensors from the start of its run, and no outputs
    repeats: tuple[Repeat, ...] = ()
    calls: tuple[Call, ...] | None = None  # the outermost ones, where Python ran modules
    lost_ops: frozenset[str] = frozenset()  # the kinds of source ops that left no node: unused, or worked out by us
    cache_tensors: frozenset[str] = frozenset()  # the inputs and outputs that are a decoder's cache, and no activations
    layer_separator: str = "/"
    cut_names: Mapping[str, str] = field(default_factory=dict)  # by tensor, the name by which --output-node ends there
    schedule: Schedule | None = None  # of a format that fixes its operators and their order
    notes: tuple[str, ...] = ()  # on choices made for the user, one sentence each
