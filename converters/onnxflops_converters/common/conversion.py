"""What every converter takes and returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from onnxflops_converters.common.inputs import InputRequest, PinnedInput
from onnxflops_converters.common.language import Language, TokenRequest
from onnxflops_converters.common.origin import LayerPath

if TYPE_CHECKING:
    import onnx
    from numpy.typing import NDArray

# Domains of opaque nodes: source ops without an ONNX form. Such a node keeps its source type as `op_type` and its
# plain attributes, and its outputs have `value_info` with the shapes that the source knows.
TENSORFLOW_DOMAIN = "org.tensorflow"
TFLITE_DOMAIN = "org.tensorflow.lite"
KERAS_DOMAIN = "io.keras"
PYTORCH_DOMAIN = "org.pytorch"
JAX_DOMAIN = "dev.jax"
STATE_PREFIX = "state:"  # of the inputs and outputs that stand for a model's inner state
KEPT_PREFIX = "kept:"  # of an output that is there only so that the work behind it counts
OWN_DOMAIN = "onnxflops"  # of functions that the backend prices by a record, and that runtimes run by their body


def ignore_stage(stage: str) -> None:
    pass


@dataclass(frozen=True)
class Request:
    """The user's options, as far as they bear on conversion."""

    inputs: InputRequest = field(default_factory=InputRequest)
    output_nodes: tuple[str, ...] = ()
    signature: str | None = None
    trust_code: bool = False
    report_stage: Callable[[str], None] = ignore_stage
    validate: bool = True
    training: bool = False
    tokens: TokenRequest = field(default_factory=TokenRequest)
    allows_repeats: bool = False  # the graph is only to be counted, and by its shapes
    logs_calls: bool = False  # for `Conversion.calls`


@dataclass(frozen=True)
class Weight:
    """One parameter tensor of the source model. A tied one is listed once."""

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


@dataclass(frozen=True)
class Repeat:
    """A block that is left out of the graph, since it does exactly what another one does."""

    path: LayerPath
    like: LayerPath
    after: LayerPath  # the last block before it that is in the graph
    source_nodes: Mapping[str, str]  # its own names for the source nodes of `like`


@dataclass(frozen=True, eq=False)
class Call:
    """Of a PyTorch module or function. The backend's class of this name explains the fields."""

    names: tuple[str, ...]
    args: Sequence[Any]
    keywords: Mapping[str, Any]
    result: Any
    settings: Mapping[str, Any] = field(default_factory=dict)
    parameters: Mapping[str, int | None] = field(default_factory=dict)
    is_leaf: bool = True
    is_frozen: bool = False
    places: int = 0
    looked_up: int | None = 0
    sources: frozenset[str] = frozenset()
    inner: tuple[Call, ...] = ()


class Original(Protocol):
    """The source model in its own runtime."""

    @property
    def runtime(self) -> str:
        """Its name for the report, such as "TensorFlow"."""

    @property
    def inner_tensors(self) -> Sequence[str]:
        """Tensors of the main ONNX graph, in graph order, that `run` can also give, in the same layout and units."""

    def run(self, feeds: Mapping[str, NDArray[Any]], tensors: Sequence[str]) -> list[NDArray[Any]]:
        """Compute ONNX graph outputs or `inner_tensors`, from the initial state each time.

        `feeds` holds every entry of `Conversion.inputs`. Raises ConversionError if the runtime cannot run the model.
        """


@dataclass(frozen=True)
class Conversion:
    """A model as ONNX at fixed input shapes, with what ONNX cannot say about it."""

    model: onnx.ModelProto
    format: str
    # Named as the graph's inputs are. One with a value may be built into the graph instead.
    inputs: tuple[PinnedInput, ...]
    weights: tuple[Weight, ...]
    # True if `weights` is the framework's own list of parameters, False if it is the file's weight tensors.
    weights_from_framework: bool
    original: Original | None
    why_no_original: str = ""
    weight_bytes_known: bool = True
    # A limit on what agreement shows, such as weights that would not load.
    validation_caveat: str = ""
    # Graph inputs that stand for weights, and a way to the values of those that have any.
    weightless_inputs: tuple[str, ...] = ()
    held: Mapping[str, Callable[[], NDArray[Any]]] = field(default_factory=dict)
    measured_at: str = ""  # where the source code read its data, if the graph holds for that data alone
    steady_routing: bool = False  # it read only its routers' choices, and other choices gave the same products
    widened: bool = False  # `original` runs bfloat16 as float32
    single_run: bool = False  # `original` can give only the run on the inputs' `data`
    only_start: bool = False  # `original` can give its inner tensors, and not the outputs
    repeats: tuple[Repeat, ...] = ()
    calls: tuple[Call, ...] | None = None  # the outermost ones, where Python ran modules
    lost_ops: frozenset[str] = frozenset()  # the kinds of source ops that left no node: unused, or worked out by us
    language: Language[Conversion] | None = None
    cache_tensors: frozenset[str] = frozenset()  # the inputs and outputs that are a decoder's cache, and no activations
    layer_separator: str = "/"
    # By ONNX tensor, the name in `Request.output_nodes` that ends the model there.
    cut_names: Mapping[str, str] = field(default_factory=dict)
    # Of a format that fixes its operators and their order. The peak of activations then follows it.
    schedule: Schedule | None = None
    # Where viewers read the source file itself: by ONNX tensor, the index of the operator behind it, with that
    # operator's output if a tensor has the index as its name; and the name of their subgraph if the file has several.
    operators: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    subgraph: str | None = None
    # Choices made for the user, one sentence each.
    notes: tuple[str, ...] = ()


ConvertObject = Callable[[Any, Request, Any], Conversion]  # given a model in memory, a request and example inputs


class HandOver(Exception):
    """The model needs another front end, which its own may not import. `finish` is given the way to it."""

    def __init__(self, finish: Callable[[ConvertObject], Conversion]) -> None:
        self.finish = finish
