"""Which of the author's layers an ONNX node belongs to. Levels are joined by "/" unless a converter says otherwise."""

from __future__ import annotations

import re
from collections.abc import Container

import onnx

# Exporters end a node's name with its op: in CamelCase, or as one of TensorFlow's default names.
_OP_NAME = re.compile(r"([A-Z][a-z]+\w*|[A-Z]{3,4}|add|sub|mul|truediv|convolution|depthwise|concat|transpose)(_+\d+)*")
_WEIGHT_NAME = re.compile(r"(.+)[./_](weight|kernel)s?(:0)?")


def layer_of(node: onnx.NodeProto, name: str, constants: Container[str]) -> str:
    for entry in node.metadata_props:
        if entry.key == "onnxflops.layer":
            return str(entry.value)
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
