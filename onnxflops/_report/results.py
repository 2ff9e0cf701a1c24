"""The result of a count. Its fields are the JSON format, so a field is never removed and a new one has a default."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from onnxflops import _report
from onnxflops._report import records

if TYPE_CHECKING:
    from onnxflops._report import profile, serving, training  # noqa: F401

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
    profile: _report.profile.Profile | None = None
    file_graph: str | None = None  # the name of the counted graph, if the file has several
    peak: Peak | None = None
    tokens: _report.serving.Tokens | None = None
    device: _report.serving.OnDevice | None = None
    step: _report.training.TrainingStep | None = None

    def to_dict(self) -> dict[str, Any]:
        """The JSON report, as plain dictionaries and lists."""
        return records.to_dict(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Read a JSON report of this or any earlier release."""
        return with_layer_paths(records.read_stored(cls, data))

    def __repr__(self) -> str:
        totals = self.totals
        return (
            f"<Report of {self.model.name}: {totals.macs:,} MACs, {totals.flops:,} FLOPs, {totals.params:,} parameters"
            f" ({self.certainty}, validation {self.validation.status})>"
        )


def with_layer_paths(report: _AnyReport) -> _AnyReport:
    """Earlier releases stored a layer's levels only in its name."""
    if any(layer.path for layer in report.layers) or not report.layer_separator:
        return report
    layers = (
        replace(layer, path=tuple(layer.name.split(report.layer_separator))) if layer.name else layer
        for layer in report.layers
    )
    return replace(report, layers=tuple(layers))
