"""Where an ONNX node came from. The backend reads this, and never parses a name."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Literal

Framework = Literal["tensorflow", "tflite", "pytorch", "jax"]
Phase = Literal["forward", "backward", "optimizer"]
LayerPath = tuple[str, ...]  # from the outermost layer in


def layer_separator(framework: Framework) -> str:
    return "." if framework == "pytorch" else "/"


@dataclass(frozen=True)
class Origin:
    framework: Framework
    op: str  # as the framework calls it: "Conv2D", "CONV_2D", "aten.conv2d"
    node: str  # shared by all the ONNX nodes that spell out one source op
    path: LayerPath
    layer_class: str = ""  # where the format keeps it
    phase: Phase = "forward"
    # PyTorch's overload; "compiled" for a TensorFlow op inside a compiled function; "helper" for a node that is free,
    # since only ONNX needs it to spell the source op; "parametrization" for one that only prepares a weight.
    variant: str = ""

    @property
    def layer(self) -> str:
        return layer_separator(self.framework).join(self.path)

    def metadata(self) -> dict[str, str]:
        """The entries of a node's `metadata_props`."""
        entries = {
            "framework": self.framework,
            "source_op": self.op,
            "source_variant": self.variant,
            "source_node": self.node,
            "layer": self.layer,
            "path": json.dumps(self.path),
            "layer_class": self.layer_class,
            "phase": "" if self.phase == "forward" else self.phase,
        }
        return {f"onnxflops.{key}": value for key, value in entries.items() if value or key == "layer"}
