"""What every converter takes and returns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from onnxflops_converters.common.inputs import InputRequest
from onnxflops_converters.common.language import TokenRequest
from onnxflops_converters.common.stages import ReportStage, ignore_stage
from onnxflops_ir.network import Network
from onnxflops_ir.training import Simulate, StepTrace

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from onnxflops_ir.language import Language


@dataclass(frozen=True, eq=False, repr=False)
class Request:
    """The user's options, as far as they bear on conversion."""

    inputs: InputRequest = field(default_factory=InputRequest)
    output_nodes: tuple[str, ...] = ()
    signature: str | None = None
    trust_code: bool = False
    report_stage: ReportStage = ignore_stage
    validate: bool = True
    training: bool = False
    lora: int | None = None  # the rank of the adapters to add
    tokens: TokenRequest = field(default_factory=TokenRequest)
    on_device: bool = False  # the count is to say whether it fits, and how fast it runs
    allows_repeats: bool = False  # the graph is only to be counted, and by its shapes
    logs_calls: bool = False  # for `Conversion.calls`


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

        `feeds` holds every entry of `Conversion.inputs`. Raises ModelError if the runtime cannot run the model.
        """


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Conversion(Network):
    """A model at fixed input shapes, with the way to check it against its source."""

    format: str
    original: Original | None
    why_no_original: str = ""
    validation_caveat: str = ""  # a limit on what agreement shows, such as weights that would not load
    language: Language[Conversion] | None = None
    step: StepTrace | Simulate | None = None  # a training step as it ran, or a way to run one
    # Where viewers read the source file itself: by ONNX tensor, the index of the operator behind it, with that
    # operator's output if a tensor has the index as its name; and the name of their subgraph if the file has several.
    operators: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    subgraph: str | None = None


ConvertObject = Callable[[Any, Request, Any], Conversion]  # given a model in memory, a request and example inputs


class HandOver(Exception):
    """The model needs another front end, which its own may not import. `finish` is given the way to it."""

    def __init__(self, finish: Callable[[ConvertObject], Conversion]) -> None:
        self.finish = finish
