"""The result of a count. Its fields are the JSON format, so a field is never removed and a new one has a default."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeVar

from onnxflops._report import records
from onnxflops_ir.errors import ModelError

SCHEMA_VERSION = 1
DEFAULT_RULE = "FLOPs = 2 × MACs + other arithmetic, comparisons and transcendentals"
Certainty = Literal["exact", "measured", "lower_bound"]
_AnyReport = TypeVar("_AnyReport", bound="Report")


@dataclass(frozen=True, slots=True)
class ModelInfo:
    path: str | None  # None for a model in memory
    format: str | None  # None where a file could not be recognised
    name: str = ""


@dataclass(frozen=True, slots=True)
class TensorInfo:
    name: str
    shape: tuple[int, ...] | None
    dtype: str


@dataclass(frozen=True, slots=True)
class DtypeMacs:
    dtype: str
    macs: int


@dataclass(frozen=True, slots=True)
class Memory:
    """Of the forward pass, in bytes."""

    weight_bytes: int | None = 0  # None under a quantization whose layout is not known
    bytes_read: int = 0
    bytes_written: int = 0
    peak_activation_bytes: int = 0
    arithmetic_intensity: float = 0.0  # FLOPs for each byte read or written
    weight_bytes_read: int = 0  # among `bytes_read`


@dataclass(frozen=True, slots=True)
class LiveTensor(TensorInfo):
    bytes: int


@dataclass(frozen=True, slots=True)
class Peak:
    """Where the activations take most. The tensors' bytes add up to `peak_activation_bytes`."""

    layer: str
    tensors: tuple[LiveTensor, ...]
    fused_bytes: int | None = None  # the peak without attention's scores and masks; only with a device


@dataclass(frozen=True, slots=True)
class Totals:
    macs: int
    flops: int
    params: int
    trainable_params: int | None
    batch_norm_statistics: int = 0  # the moving means and variances among `params`
    memory: Memory = Memory()
    macs_by_dtype: tuple[DtypeMacs, ...] = ()
    nonzero_macs: int | None = None  # with zero weights skipped, if that was asked for
    active_params: int | None = None  # less the experts that one token does not use; None in reports from before it
    unmasked_macs: int | None = None  # without the attention scores that a mask hides, if that was asked for
    tool_flops: int | None = None  # what the tool of the convention would itself print, where that can be known
    unread_cache_share: float = 0.0  # of the cache that the graph is given, the part that only masked scores read


@dataclass(frozen=True, slots=True)
class Work:
    macs: int = 0
    flops: int = 0
    least_bytes: int = 0  # that must move: in each pass the unmasked cache, and once the weights that one token uses
    dense_bytes: int = 0  # of the weights that a pass reads whatever the routing
    expert_bytes: int = 0  # of all routed experts, in each pass
    active_expert_bytes: int = 0  # of those that one token uses
    unmasked_macs: int | None = None


@dataclass(frozen=True, slots=True)
class Context:
    """The step that brings each sequence of the batch to this many tokens."""

    tokens: int
    cache_bytes: int
    activation_bytes: int
    step: Work


@dataclass(frozen=True, slots=True)
class Tokens:
    """A language model's figures. All but those per token are for the whole batch."""

    prompt: int
    generated: int
    batch: int
    flops_per_token: int  # of those that the model reads: the prompt, and all that it writes but the last
    prefill: Work
    decode: Work
    cache_bytes: int = 0  # after the last step
    cache_bytes_per_token: int = 0  # while no window is full
    unmasked_flops_per_token: int | None = None
    context: int = 0  # the tokens that the decoder has read after the last step
    positions: int | None = None  # the longest context that the model is made for
    contexts: tuple[Context, ...] = ()  # between two of them, the cache and a step's work are linear
    heads: int = 0  # the greatest common divisor of the attentions' numbers of heads; 0 without attention
    cache_heads: int = 0  # the fewest in the cache; 0 without keys and values
    state_bytes: int = 0  # of recurrent layers, which are a part of `cache_bytes`
    has_sparse_attention: bool = False  # an indexer picks the keys that a query sees
    has_encoder: bool = False  # contexts are then those of the decoder alone


@dataclass(frozen=True, slots=True)
class Speed:
    """Tokens written a second, by all requests of a batch."""

    batch: int
    expected: float
    low: float
    high: float


@dataclass(frozen=True, slots=True)
class OnDevice:
    """Bytes and peaks are those of one device. A figure is None if the device or the model does not give it."""

    name: str
    peak_flops_per_second: float | None  # in `peak_type`
    peak_type: str  # that of most of the model's MACs
    bytes_per_second: float | None
    memory_bytes: int | None
    needed_bytes: int | None  # weights, cache and activations, as an engine holds them; in training, the step's peak
    fits: bool | None = None
    least_seconds: float | None = None  # of one pass; for a generation, until each request has its first token
    most_tokens_per_second: float | None = None  # written, by the whole batch
    longest_context: int | None = None
    context_limit: Literal["memory", "positions"] | None = None
    tokens_per_second: float | None = None  # as it was given
    mfu: float | None = None
    unmasked_mfu: float | None = None
    gpus: int = 1
    sold_memory_gb: int | None = None
    least_gpus: int | None = None  # on which it would fit, if it does not
    most_sequences: int | None = None
    expected_tokens_per_second: float | None = None
    expected_range: tuple[float, ...] | None = None  # low and high
    unmeasured: tuple[str, ...] = ()  # what the estimate has no measurements of, which widens its range
    speeds: tuple[Speed, ...] = ()  # at other batches that fit
    bound_type: str = ""  # whose peak the bounds take, if quantized weights allow a faster one


@dataclass(frozen=True, slots=True)
class Held:
    """The bytes that a training step holds at one moment."""

    phase: Literal["forward", "backward", "optimizer"]
    layer: str
    weight_bytes: int
    gradient_bytes: int
    optimizer_bytes: int  # with what its step makes for a moment
    activation_bytes: int  # with their gradients, autocast's copies of weights, and cuBLAS's workspaces
    buffer_bytes: int  # DDP's buckets, and the whole weights and gradients that FSDP holds for a while

    @property
    def total(self) -> int:
        return (
            self.weight_bytes + self.gradient_bytes + self.optimizer_bytes + self.activation_bytes + self.buffer_bytes
        )


@dataclass(frozen=True, slots=True)
class Saved:
    """What a layer made in the forward pass that is still held when the backward pass begins."""

    layer: str
    bytes: int


@dataclass(frozen=True, slots=True)
class Alternative:
    options: str  # to add to the command
    peak_bytes: int
    fits: bool


@dataclass(frozen=True, slots=True)
class TrainingStep:
    """The memory of any step after the first, on one device. Each part is given at its own largest."""

    optimizer: str
    precision: str
    gpus: int
    shard: str
    peak_bytes: int
    peak_phase: Literal["forward", "backward", "optimizer"]
    weight_bytes: int
    gradient_bytes: int
    optimizer_bytes: int  # of its state
    activation_bytes: int
    communicated_bytes: int | None = 0  # that one device sends; None for a recording of several processes
    largest_batch: int | None = None
    gpu_hours: float | None = None
    source: Literal["recorded", "simulated", "graph"] = "simulated"
    checkpointing: bool = False
    lora: int | None = None
    train_tokens: int | None = None
    mfu: float | None = None  # that `gpu_hours` assumes
    timeline: tuple[Held, ...] = ()  # the step in even stretches, each at its fullest
    saved: tuple[Saved, ...] = ()  # from the largest down
    alternatives: tuple[Alternative, ...] = ()  # if it does not fit


@dataclass(frozen=True, slots=True)
class Uncounted:
    node: str
    op: str
    reason: str


@dataclass(frozen=True, slots=True)
class Validation:
    status: Literal["passed", "failed", "inconclusive", "skipped"]
    detail: str


@dataclass(frozen=True, slots=True)
class LayerCount:
    name: str
    macs: int
    flops: int
    params: int
    memory: Memory = Memory()
    macs_by_dtype: tuple[DtypeMacs, ...] = ()
    nonzero_macs: int | None = None
    path: tuple[str, ...] = ()  # the levels of `name` in the layer tree, outermost first
    active_params: int | None = None


@dataclass(frozen=True, slots=True)
class Window:
    """Of a convolution or a pool."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int


@dataclass(frozen=True, slots=True)
class NodeCount:
    name: str
    op: str
    layer: str
    macs: int
    flops: int
    formula: str
    family: str = "other"
    arithmetic: int = 0
    comparisons: int = 0
    transcendentals: int = 0
    output_shape: tuple[int, ...] | None = None
    phase: Literal["forward", "backward", "optimizer"] = "forward"
    window: Window | None = None
    # The node of the file's main graph that it is or lies in: a TFLite operator's index, or a unique ONNX name.
    file_node: str = ""
    file_output: str = ""  # that node's first output, where `file_node` is made up or also names something else
    recomputed: bool = False  # forward work that a checkpoint does again in the backward pass


@dataclass(frozen=True, slots=True)
class FamilyFlops:
    """One op family's FLOPs by our rule and by the report's convention."""

    family: str
    default_flops: int
    convention_flops: int


@dataclass(frozen=True, slots=True)
class Timing:
    """Of one inference. The quartiles give the spread."""

    runtime: str
    runs: int
    median_seconds: float
    lower_quartile_seconds: float
    upper_quartile_seconds: float
    flops_per_second: float


@dataclass(frozen=True, slots=True)
class LayerTime:
    """One layer, or several that the runtime fused and so timed as one."""

    name: str
    fused_layers: tuple[str, ...]  # besides `name`
    flops: int
    bytes_moved: int
    median_seconds: float
    spread_seconds: float  # between the quartiles
    flops_per_second: float
    bound: Literal["compute", "memory"]


@dataclass(frozen=True, slots=True)
class Profile:
    threads: int
    timings: tuple[Timing, ...]
    peak_flops_per_second: float
    bytes_per_second: float
    peak_flops_given: bool  # or else measured on this machine
    bandwidth_given: bool
    layers: tuple[LayerTime, ...]
    unattributed_seconds: float  # of kernels that belong to no layer, such as changes of layout
    stall_seconds: float = 0.0  # by which all kernels of the median run exceed the sum of their own medians


@dataclass(frozen=True, slots=True, repr=False)
class Report:
    """What one model costs. The attributes are the fields of the JSON report."""

    schema_version: int
    model: ModelInfo
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    convention: str
    totals: Totals
    certainty: Certainty
    uncounted: tuple[Uncounted, ...]
    validation: Validation
    layers: tuple[LayerCount, ...]
    nodes: tuple[NodeCount, ...]
    params_from: Literal["framework", "weight_tensors"] = "weight_tensors"
    layer_separator: str = "/"
    notes: tuple[str, ...] = ()
    rule: str = DEFAULT_RULE
    training: bool = False
    reconciliation: tuple[FamilyFlops, ...] = ()  # under another tool's convention
    profile: Profile | None = None
    file_graph: str | None = None  # the name of the counted graph, if the file has several
    peak: Peak | None = None
    tokens: Tokens | None = None
    device: OnDevice | None = None
    step: TrainingStep | None = None

    def to_dict(self) -> dict[str, Any]:
        """The JSON report, as plain dictionaries and lists."""
        return records.to_dict(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Read a JSON report of this or any earlier release."""
        return _with_layer_paths(_read(cls, data))

    def __repr__(self) -> str:
        totals = self.totals
        return (
            f"<Report of {self.model.name}: {totals.macs:,} MACs, {totals.flops:,} FLOPs, {totals.params:,} parameters"
            f" ({self.certainty}, validation {self.validation.status})>"
        )


@dataclass(frozen=True, slots=True)
class Failure:
    """A model of a comparison that could not be counted."""

    model: ModelInfo
    error: str


@dataclass(frozen=True, slots=True)
class Comparison:
    """Several models, in the order given, and in words what explains their differences."""

    schema_version: int
    models: tuple[Report | Failure, ...]
    findings: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()  # why the figures may not be comparable

    def to_dict(self) -> dict[str, Any]:
        """The JSON comparison, as plain dictionaries and lists."""
        return records.to_dict(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Read a JSON comparison of this or any earlier release."""
        read = _read(cls, data)
        return replace(read, models=tuple(_with_layer_paths(m) if isinstance(m, Report) else m for m in read.models))


def _with_layer_paths(report: _AnyReport) -> _AnyReport:
    """Earlier releases stored a layer's levels only in its name."""
    if any(layer.path for layer in report.layers) or not report.layer_separator:
        return report
    layers = (
        replace(layer, path=tuple(layer.name.split(report.layer_separator))) if layer.name else layer
        for layer in report.layers
    )
    return replace(report, layers=tuple(layers))


def _read(kind: type[records.Record], data: Mapping[str, Any]) -> records.Record:
    version = data.get("schema_version")
    if version != SCHEMA_VERSION:
        raise ModelError(
            f"The report has schema_version {version!r}; this onnxflops reads {SCHEMA_VERSION}. Upgrade it."
        )
    try:
        return records.from_dict(kind, data)
    except records.RecordError as error:
        raise ModelError(f"This is not a whole onnxflops report: {error}. Count the model again.") from None
