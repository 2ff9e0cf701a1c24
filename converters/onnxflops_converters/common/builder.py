"""Build an ONNX graph node by node. A front end adds its own way to follow types and shapes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from onnxflops_converters.common.onnx_graphs import all_nodes
from onnxflops_converters.common.origin import Origin

OPSET = 22  # has 4-bit and blockwise quantization, and bfloat16 for every op
IR_VERSION = 10  # the first with metadata on nodes
# onnxruntime has these only up to opset 21, in which every op is written as in 22.
_NO_KERNEL_IN_OPSET = ("Random", "Multinomial", "RoiAlign", "MaxRoiPool")


class Namespace:
    """The names and constants that a graph shares with its subgraphs."""

    def __init__(self) -> None:
        self.constants: dict[str, NDArray[Any]] = {}
        self._taken: set[str] = set()
        self._repeats: Counter[str] = Counter()

    def unique(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            name = self.repeated(wanted, self._repeats[wanted])
        self._taken.add(name)
        return name

    def repeated(self, name: str, repeat: int) -> str:
        return f"{name}_{repeat}"

    def store(self, wanted: str, array: NDArray[Any]) -> str:
        """Name a constant. It becomes an initializer if a node reads it."""
        name = self.unique(wanted)
        self.constants[name] = array
        return name


@dataclass
class GraphBuilder:
    """Appends nodes to one graph. `replace(builder, origin=...)` appends to the same one."""

    names: Namespace = field(default_factory=Namespace)
    origin: Origin | None = None  # of the nodes to come; None leaves them to `tag`
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    value_info: list[onnx.ValueInfoProto] = field(default_factory=list)

    def add(self, node: onnx.NodeProto) -> None:
        node.name = node.name or node.output[0]
        if self.origin is not None:
            tag(node, self.origin)
        self.nodes.append(node)

    def add_node(
        self,
        op_type: str,
        inputs: Iterable[str],
        outputs: Iterable[str],
        attributes: Mapping[str, Any] | None = None,
        domain: str | None = None,
    ) -> onnx.NodeProto:
        """An attribute that is None is left out."""
        node = onnx.NodeProto(op_type=op_type, input=inputs, output=outputs, domain=domain)
        if attributes:
            node.attribute.extend(helper.make_attribute(*item) for item in attributes.items() if item[1] is not None)
        self.add(node)
        return node

    def add_opaque(
        self,
        domain: str,
        op_type: str,
        inputs: Iterable[str],
        outputs: Sequence[onnx.ValueInfoProto],
        options: Mapping[str, Any],
        reason: str = "",
    ) -> onnx.NodeProto:
        """Keep a source op that has no ONNX form, with its plain options and the shapes that the source knows."""
        node = self.add_node(op_type, inputs, [info.name for info in outputs], plain_attributes(options), domain)
        if reason:
            node.doc_string = reason
        self.value_info.extend(outputs)
        return node

    def model(self, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]) -> onnx.ModelProto:
        """The finished model, with the constants that it reads."""
        model = onnx.ModelProto(ir_version=IR_VERSION, producer_name="onnxflops")
        graph = model.graph  # filled in place, so that the weights are copied only once
        graph.name = "main"
        graph.input.extend(inputs)
        graph.node.extend(self.nodes)
        graph.output.extend(outputs)
        graph.value_info.extend(self.value_info)
        nodes = list(all_nodes(self.nodes))
        read = {name for node in nodes for name in node.input[:]} | {info.name for info in outputs}
        for name, array in self.names.constants.items():
            if name in read:
                graph.initializer.append(numpy_helper.from_array(array, name))
        domains = sorted({node.domain for node in nodes} | {""})
        opset = 21 if any(node.op_type.startswith(_NO_KERNEL_IN_OPSET) for node in nodes) else OPSET
        model.opset_import.extend(helper.make_opsetid(domain, 1 if domain else opset) for domain in domains)
        return model


def tag(node: onnx.NodeProto, origin: Origin) -> None:
    node.MergeFrom(_tags(origin))


@lru_cache(maxsize=16)  # the nodes of one source op come in a run
def _tags(origin: Origin) -> onnx.NodeProto:
    node = onnx.NodeProto()
    helper.set_metadata_props(node, origin.metadata())
    return node


def plain_attributes(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that an attribute can hold: a number, a string, or a list of one of these kinds."""
    plain = {}
    for name, option in options.items():
        value = option.tolist() if isinstance(option, np.ndarray | np.generic) else option
        items = value if isinstance(value, list | tuple) else [value]
        kinds = {type(item) for item in items}
        fits = kinds != {int} or all(-(2**63) <= item < 2**63 for item in items)
        if name and kinds in ({bool}, {int}, {float}, {str}, {bytes}) and fits:
            plain[name] = value
    return plain
