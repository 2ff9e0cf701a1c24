"""The convolutions and pools of an ONNX file whose exporter worked out their windows for one input size."""

from __future__ import annotations

import re
from typing import Literal

import onnx

Window = Literal["same", "adaptive", "stored"]
_ADAPTIVE = re.compile("adaptive_?(avg|max)_?pool", re.IGNORECASE)


def stored_windows(model: onnx.ModelProto) -> dict[str, Window]:
    """By a node's first output, what its window was in the source: `stored` where the file does not show it."""
    opset = max((item.version for item in model.opset_import if item.domain in ("", "ai.onnx")), default=0)
    windows: dict[str, Window] = {}
    for node in model.graph.node:
        if node.op_type not in ("Conv", "ConvInteger", "QLinearConv", "AveragePool", "MaxPool") or not node.output:
            continue
        attributes = {item.name for item in node.attribute}
        recorded = {entry.key: str(entry.value) for entry in node.metadata_props}
        # PyTorch's TorchScript exporter leaves out of an adaptive pool an attribute that it gives every other pool.
        telling = {"AveragePool": "pads", "MaxPool": "ceil_mode" if opset >= 10 else ""}.get(node.op_type)
        is_bare = model.producer_name == "pytorch" and bool(telling) and telling not in attributes
        from_tensorflow = model.producer_name == "tf2onnx" or recorded.get("onnxflops.framework") in (
            "tensorflow",
            "tflite",
        )
        if telling is not None and (is_bare or _ADAPTIVE.search(" ".join([node.name, *recorded.values()]))):
            windows[node.output[0]] = "adaptive"
        else:  # tf2onnx writes paddings for SAME, and none for VALID
            windows[node.output[0]] = "same" if from_tensorflow and "pads" in attributes else "stored"
    return windows
