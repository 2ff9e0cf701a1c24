"""The true number of channels of the tensors that onnxruntime has padded to whole blocks.

The file states it only where a tensor enters or leaves the blocked layout. In between, a channel is padding if its
filter, its bias and every weight that reads it are zero.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from onnxflops._onnx.execute import dry_run
from onnxflops._onnx.load import NCHWC
from onnxflops_ir.graph import Array, Node, Tensor, UncountableError

_BLOCKS = (16, 8)  # with AVX-512 or NEON, and on other x86 processors
_ALIGNMENT = 4  # of the channels that ReorderInput takes
_NAMED_AS_A_SCALE = re.compile(r"_(bn|mul)_nchwc(_token_\d+)?$")

Read = Callable[[str], Array]  # a stored tensor, by name


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


@dataclass(eq=False)
class _Width:
    """Shared by the tensors that must have the same number of channels."""

    stated: int = 0
    used: int = 0  # up to the last channel that has a weight
    padded: int = 0
    multiple: int = 1

    @property
    def channels(self) -> int:
        return self.stated or -(-self.used // self.multiple) * self.multiple


class Channels:
    """Of one graph, on the assumption of one block size."""

    def __init__(self, graph: onnx.GraphProto, read: Read, block: int) -> None:
        self._read, self.block = read, block
        self._widths: dict[str, _Width] = {}
        self._declared = {info.name: info.type.tensor_type.shape.dim for info in (*graph.input, *graph.value_info)}
        for node in graph.node:
            self._visit(node)
        for name, width in self._widths.items():
            if width.padded and not max(width.padded - block + 1, width.used) <= width.channels <= width.padded:
                raise UncountableError(f"the weights of '{name}' do not show which channels are padding")

    def __contains__(self, name: str) -> bool:
        return name in self._widths

    def __getitem__(self, name: str) -> int:
        return self._widths[name].channels

    def padding(self) -> int:
        return sum(width.padded - width.channels for width in set(self._widths.values()) if width.padded)

    def rests_on_zeros(self) -> bool:
        return any(not width.stated and width.channels < width.padded for width in self._widths.values())

    def filters(self, conv: onnx.NodeProto) -> Array:
        """As [outputs, inputs per group, height, width], still padded."""
        stored, block = self._read(conv.input[1]), self.block
        if stored.ndim != 4:
            raise UncountableError(f"'{conv.input[1]}' is not the filter of a 2D convolution")
        outputs, inputs, *kernel = stored.shape
        inner = block if conv.input[0] in self and inputs > 1 else 1
        if outputs % block or inputs % inner:
            raise UncountableError(f"'{conv.input[1]}' is not made of whole blocks")
        blocks = stored.reshape(outputs // block, inputs // inner, *kernel, inner, block)
        return blocks.transpose(0, 5, 1, 4, 2, 3).reshape(stored.shape)

    def was_a_scale(self, conv: onnx.NodeProto) -> bool:
        """The optimiser turns a batch norm or a scale into a depthwise convolution, and says so only in the name."""
        per_channel = conv.input[0] in self and self._read(conv.input[1]).shape[1:] == (1, 1, 1)
        return per_channel and bool(_NAMED_AS_A_SCALE.search(conv.name))

    def _visit(self, node: onnx.NodeProto) -> None:
        op = node.op_type if node.domain == NCHWC else ""
        blocked = [name for name in node.input if name in self]
        if op == "ReorderInput":
            dims = self._declared.get(node.input[0], ())
            stated = dims[3 if attributes_of(node).get("channels_last") else 1].dim_value if len(dims) == 4 else 0
            self._widths[node.output[0]] = _Width(stated, multiple=_ALIGNMENT)
        elif op == "ReorderOutput":
            self._join(node.input[0]).stated = attributes_of(node).get("channels", 0)
        elif op == "Conv":
            self._visit_conv(node)
        elif blocked and node.op_type == "Concat":  # only of whole blocks
            for width in map(self._join, blocked):
                width.multiple = self.block
            self._join(node.output[0]).multiple = self.block
        elif blocked:
            self._join(*blocked, node.output[0])

    def _visit_conv(self, conv: onnx.NodeProto) -> None:
        data, _, bias, residual = (*conv.input, "", "")[:4]
        nonzero = (self.filters(conv) != 0).any(axis=(2, 3))
        groups, (outputs, inputs) = attributes_of(conv).get("group", 1), nonzero.shape
        depthwise = data in self and inputs == 1
        result = self._join(conv.output[0], *[data] * depthwise, *[residual] * bool(residual))
        if self.was_a_scale(conv):  # padded with ones
            return
        _saw(result, nonzero.any(axis=1) | (self._read(bias) != 0 if bias else False))
        if groups > 1 and not depthwise:  # only of whole blocks
            result.stated, self._join(data).stated = outputs, inputs * groups
        elif data in self and not depthwise:
            _saw(self._join(data), nonzero.any(axis=0))

    def _join(self, *names: str) -> _Width:
        first, *others = (self._widths.setdefault(name, _Width()) for name in names)
        for other in others:
            vars(first).update({key: max(value, vars(other)[key]) for key, value in vars(first).items()})
        self._widths.update({name: first for name, width in self._widths.items() if width in others})
        return first


def _saw(width: _Width, nonzero: Array) -> None:
    width.padded, width.used = len(nonzero), max(width.used, len(np.trim_zeros(nonzero, "b")))


def true_channels(graph: onnx.GraphProto, read: Read) -> Channels:
    """The block size is not stored. Read with the wrong one, the zeros scatter, so the right one finds most padding."""
    readings, errors = [], []
    for block in _BLOCKS:
        try:
            readings.append(Channels(graph, read, block))
        except UncountableError as error:
            errors.append(error)
    if not readings:
        raise errors[-1]
    most = max(reading.padding() for reading in readings)
    best = [reading for reading in readings if reading.padding() == most]
    # A tie leaves only the order of the weights open. Such a file is meant for the processor that saved it.
    return best[0] if len(best) == 1 else max(best, key=lambda reading: reading.block == _local_block())


def _local_block() -> int:
    image = Tensor("image", (1, _ALIGNMENT, 1, 1), "float32")
    results = dry_run(Node("probe", "ReorderInput", NCHWC, [image], [Tensor("blocked")], opset=1), {})
    return 0 if isinstance(results, str) else results[0].size
