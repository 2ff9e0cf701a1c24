"""A node's origin in an ONNX file: what `convert` recorded, or else the layer that its name shows."""

from __future__ import annotations

import json
import re
from collections.abc import Container, Mapping, Sequence
from functools import lru_cache

import onnx

from onnxflops_ir.origin import Origin, Phase

# Exporters end a node's name with its op: in CamelCase, or as one of TensorFlow's default names.
_OP_NAME = re.compile(r"([A-Z][a-z]+\w*|[A-Z]{3,4}|add|sub|mul|truediv|convolution|depthwise|concat|transpose)(_+\d+)*")
_WEIGHT_NAME = re.compile(r"(.+)[./_](weight|kernel)s?(:0)?")
_PHASES: dict[str, Phase] = {"backward": "backward", "optimizer": "optimizer"}
_KEYS = ("framework", "source_op", "source_node", "layer_class", "source_variant")


def metadata_of(origin: Origin) -> dict[str, str]:
    """The entries of a node's `metadata_props`."""
    entries = dict(
        zip(_KEYS, (origin.framework, origin.op, origin.node, origin.layer_class, origin.variant), strict=True)
    )
    entries |= {"layer": origin.layer, "path": json.dumps(origin.path), "phase": _PHASES.get(origin.phase, "")}
    return {f"onnxflops.{key}": value for key, value in entries.items() if value or key == "layer"}


def origin_of(node: onnx.NodeProto, name: str, inputs: Sequence[str], constants: Container[str]) -> Origin:
    if node.metadata_props:
        recorded = {entry.key: str(entry.value) for entry in node.metadata_props}
        if "onnxflops.layer" in recorded:
            return _recorded(recorded)
        # "['', 'features', 'features.0', 'conv2d']"
        modules = re.findall(r"'([^']*)'", recorded.get("pkg.torch.onnx.name_scopes", ""))[:-1]
        if modules and modules[-1]:
            return _in_layer(modules[-1].replace(".", "/"))
    scope, _, last = name.strip("/").rpartition("/")
    if scope:
        return _in_layer(scope if _OP_NAME.fullmatch(last) else f"{scope}/{last}")
    if name.startswith(f"{node.op_type}_"):  # numbered by the exporter: the weight's name says more
        for tensor in inputs:
            if tensor in constants and (match := _WEIGHT_NAME.fullmatch(tensor)):
                return _in_layer(match.group(1))
    return _in_layer(last or name)


@lru_cache(256)  # the nodes of one layer come in a run
def _in_layer(layer: str) -> Origin:
    return Origin(path=tuple(layer.split("/")))


def _recorded(recorded: Mapping[str, str]) -> Origin:
    framework, op, source, layer_class, variant = [recorded.get(f"onnxflops.{key}", "") for key in _KEYS]
    try:
        levels = json.loads(recorded.get("onnxflops.path", ""))
    except (RecursionError, ValueError):
        levels = None
    path = tuple(map(str, levels) if isinstance(levels, list) else recorded["onnxflops.layer"].split("/"))
    phase = _PHASES.get(recorded.get("onnxflops.phase", ""), "forward")
    return Origin(framework, op, source, path, layer_class, phase, variant)
