"""Where a node came from. The backend reads this, and never parses a name."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

Phase = Literal["forward", "backward", "optimizer"]
LayerPath = tuple[str, ...]  # from the outermost layer in


@dataclass(slots=True, unsafe_hash=True)
class Origin:
    """A plain ONNX file has only the path. It is never changed; freezing it would triple the time to make one."""

    framework: str = ""  # "tensorflow", "tflite", "pytorch" or "jax"
    op: str = ""  # as the framework calls it: "Conv2D", "CONV_2D", "aten.conv2d"
    node: str = ""  # shared by all the ONNX nodes of one source op
    path: LayerPath = ()
    layer_class: str = ""  # where the format keeps it
    phase: Phase = "forward"
    # PyTorch's overload; "compiled" for a TensorFlow op inside a compiled function; "helper" for a node that is free,
    # since only ONNX needs it to express the source op; "parametrization" for one that only prepares a weight.
    variant: str = ""
    recomputed: bool = False  # forward work that a checkpoint does again in the backward pass
    trips: int = 1  # of a recorded loop that was folded, that the node is counted for; it may be 0
    layer: str = field(init=False, compare=False)

    def __post_init__(self) -> None:
        self.layer = ("." if self.framework == "pytorch" else "/").join(self.path)


NO_ORIGIN = Origin()
