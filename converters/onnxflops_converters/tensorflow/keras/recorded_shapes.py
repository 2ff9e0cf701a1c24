"""What a model's config records about the inputs and outputs of one of its layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from onnxflops_converters.tensorflow.keras.missing import MissingLayer
from onnxflops_converters.tensorflow.keras.wiring import nested, references


def _keras_tensors(item: Any) -> list[dict[str, Any]]:
    return [
        part["config"]
        for part in nested(item)
        if isinstance(part, dict) and part.get("class_name") == "__keras_tensor__"
    ]


def _built_for(layer: dict[str, Any]) -> list[tuple[int | None, ...]]:
    lists = [part for part in nested((layer.get("build_config") or {}).get("input_shape")) if isinstance(part, list)]
    return [tuple(part) for part in lists if part and all(isinstance(size, int | None) for size in part)]


def fill_in(
    missing: MissingLayer, layer: dict[str, Any], siblings: Sequence[dict[str, Any]], model: dict[str, Any]
) -> None:
    name = layer.get("name") or layer["config"].get("name")
    inputs = [tuple(tensor["shape"]) for tensor in _keras_tensors(layer.get("inbound_nodes"))] or _built_for(layer)
    missing.input_shape = next(iter(inputs), None)
    if "inbound_nodes" not in layer:  # a Sequential model: the next layer was built for this one's output
        following = siblings[[id(item) for item in siblings].index(id(layer)) + 1 :]
        if following and (shapes := _built_for(following[0])):
            missing.outputs[0] = (shapes[0], None)
        return
    for reader in siblings:
        read = references(reader.get("inbound_nodes"))
        if len(shapes := _built_for(reader)) == len(read):
            pairs = zip(read, shapes, strict=True)
            missing.outputs |= {item[2]: (shape, None) for item, shape in pairs if item[0] == name}
    readers = [[sibling.get("inbound_nodes") for sibling in siblings], model.get("output_layers")]
    for tensor in _keras_tensors(readers):
        if tensor["keras_history"][0] == name:
            missing.outputs[tensor["keras_history"][2]] = (tuple(tensor["shape"]), tensor["dtype"])
    missing.output_count = 1 + max((item[2] for item in references(readers) if item[0] == name), default=0)
