"""A node's origin: what a converter recorded or, in other people's files, the layer that its name shows."""

from __future__ import annotations

import json
import re
from collections.abc import Container
from functools import lru_cache

import onnx

from onnxflops._ir.graph import Origin, Phase

# Exporters end a node's name with its op: in CamelCase, or as one of TensorFlow's default names.
_OP_NAME = re.compile(r"([A-Z][a-z]+\w*|[A-Z]{3,4}|add|sub|mul|truediv|convolution|depthwise|concat|transpose)(_+\d+)*")
_WEIGHT_NAME = re.compile(r"(.+)[./_](weight|kernel)s?(:0)?")


_PHASES: dict[str, Phase] = {"backward": "backward", "optimizer": "optimizer"}
_KEYS = [f"onnxflops.{key}" for key in ("framework", "source_op", "source_variant", "source_node", "layer_class")]


def origin_of(node: onnx.NodeProto, name: str, constants: Container[str], outer: str) -> Origin:
    recorded = {entry.key: str(entry.value) for entry in node.metadata_props}
    if (layer := recorded.get("onnxflops.layer")) is None:
        layer = _layer_of(node, name, constants)
        return Origin(layer, _path("", layer), outer=outer)
    framework, op, variant, source, layer_class = [recorded.get(key, "") for key in _KEYS]
    phase = _PHASES.get(recorded.get("onnxflops.phase", ""), "forward")
    path = _path(recorded.get("onnxflops.path", ""), layer)
    return Origin(layer, path, framework, op, variant, source, layer_class, phase, outer)


@lru_cache(4096)
def _path(recorded: str, layer: str) -> tuple[str, ...]:
    try:
        levels = json.loads(recorded) if recorded else None
    except (RecursionError, ValueError):
        levels = None
    return tuple(map(str, levels) if isinstance(levels, list) else layer.split("/"))


def _layer_of(node: onnx.NodeProto, name: str, constants: Container[str]) -> str:
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":  # "['', 'features', 'features.0', 'conv2d']"
            modules = re.findall(r"'([^']*)'", str(entry.value))[:-1]
            if modules and modules[-1]:
                return str(modules[-1]).replace(".", "/")
    scope, _, last = name.strip("/").rpartition("/")
    if scope:
        return scope if _OP_NAME.fullmatch(last) else f"{scope}/{last}"
    if name.startswith(f"{node.op_type}_"):  # numbered by the exporter: the weight's name says more
        for tensor in node.input:
            if tensor in constants and (match := _WEIGHT_NAME.fullmatch(tensor)):
                return match.group(1)
    return last or name
