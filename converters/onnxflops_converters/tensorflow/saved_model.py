"""SavedModels. Those of TF1 and TF2 alike hold a graph with signatures and a saver, which is how a server runs them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_converters.common.inputs import DeclaredInput
from onnxflops_converters.common.signatures import choose_signature
from onnxflops_converters.tensorflow.graph import endpoints, meta_graph, tracing, weights
from onnxflops_converters.tensorflow.graph.convert import convert
from onnxflops_converters.tensorflow.graph.functions import read_ops
from onnxflops_converters.tensorflow.graph.ops import node_of, tensor_name
from onnxflops_converters.tensorflow.graph.protos import read_message
from onnxflops_converters.tensorflow.graph.source import SourceGraph
from onnxflops_ir.errors import ModelError
from onnxflops_ir.network import Weight

_INTERNAL_SIGNATURES = frozenset({"__saved_model_init_op", "__saved_model_train_op"})


def convert_file(folder: Path, request: Request) -> Conversion:
    request.report_stage("loading")
    file = folder if folder.is_file() else _graph_file(folder)
    meta = _serving_graph(file)
    is_tf2 = meta.HasField("object_graph_def")
    ops = read_ops(meta.graph_def)
    name, notes = choose_signature(sorted(meta.signature_def.keys() - _INTERNAL_SIGNATURES), request.signature)
    if name is None and is_tf2:
        raise ModelError(
            "The SavedModel has no signature. Save it with `signatures=`, or load it in FILE.py:NAME and return the "
            "function to count."
        )
    ends = (meta.signature_def[name].inputs, meta.signature_def[name].outputs) if name else ({}, {})
    source = endpoints.prepare(meta.graph_def, ops, request, *map(_tensors, ends))
    if is_tf2:
        declared = [DeclaredInput(feed.input.name, feed.input.declared, None) for feed in source.feeds]
        tracing.refuse_resizing(declared, [feed.input for feed in source.feeds], f"the signature '{name}'")
        described = dict(_bound_variables(meta, source))
        source = replace(source, trainable=dict(_trainable(meta, source)))
    else:
        trainable = set(meta_graph.trainable_nodes(meta))
        nodes = meta_graph.variable_nodes(source.inlined)
        described = {node: (node, node in trainable if trainable else None) for node in nodes}
    if described:
        source = meta_graph.restored(source, meta.saver_def, ops, _variables_prefix(file.parent), [*described])
    values = source.variables
    parameters = [
        weights.describe(label, values[node], node, trainable)
        for node, (label, trainable) in described.items()
        if not weights.is_random_state(label, values[node])
    ]
    parameters += _baked_in_variables(meta, source)
    request.report_stage("converting")
    source = replace(source, traced=is_tf2, notes=(*notes, *source.notes))
    return convert(source, "saved_model", parameters)


def _graph_file(folder: Path) -> Path:
    for name in ("saved_model.pb", "saved_model.pbtxt"):
        if (folder / name).is_file():
            return folder / name
    raise ModelError(f"{folder} has no saved_model.pb. Give the folder that holds it.")


def _serving_graph(file: Path) -> Any:
    graphs = read_message(file, saved_model_pb2.SavedModel(), "SavedModel").meta_graphs
    if not graphs:
        raise ModelError(f"{file} is empty or truncated: it holds no graph. Copy or download it again.")
    # TF Hub's TF1 modules tag their inference graph with nothing at all.
    return min(graphs, key=lambda graph: ("serve" not in graph.meta_info_def.tags, len(graph.meta_info_def.tags)))


def _tensors(signature_part: Mapping[str, Any]) -> dict[str, str]:
    for name, info in signature_part.items():
        if not info.name:
            raise ModelError(f"'{name}' in the signature is sparse or ragged. Export one with dense tensors.")
    return {name: tensor_name(signature_part[name].name) for name in sorted(signature_part)}


def _captured_objects(meta: Any, source: SourceGraph) -> dict[str, int]:
    """The place in the object graph of all that the signature captures, by node."""
    objects = meta.object_graph_def
    captured = {}
    for call in {source.ops[node_of(tensor)] for tensor in source.outputs.values()}:
        function = call.attr["f"].func.name if "f" in call.attr else ""
        bound = objects.concrete_functions[function].bound_inputs if function in objects.concrete_functions else []
        for tensor, index in zip(call.inputs[::-1], bound[::-1], strict=False):
            captured[node_of(tensor)] = index
    return captured


def _bound_variables(meta: Any, source: SourceGraph) -> Iterator[tuple[str, tuple[str, bool | None]]]:
    """The name of each variable that the signature captures, and its own `trainable` flag, by node."""
    objects = meta.object_graph_def.nodes
    known = _captured_objects(meta, source)
    for node in meta_graph.variable_nodes(source.ops):
        if node in known:
            variable = objects[known[node]].variable
            yield node, (variable.name or node, variable.trainable)
        elif node in source.inlined:
            yield node, (node, None)


def _trainable(meta: Any, source: SourceGraph) -> Iterator[tuple[str, bool | None]]:
    """What the saved layers say of each variable whose own flag is true, by node."""
    objects = meta.object_graph_def.nodes
    layers = [item for item in objects if any(child.local_name == "trainable_variables" for child in item.children)]
    owners = [(_listed(objects, item, "variables"), _listed(objects, item, "trainable_variables")) for item in layers]
    for node, index in _captured_objects(meta, source).items():
        if objects[index].variable.trainable:
            yield node, weights.is_trained(objects[index].variable.name, index, owners)


def _listed(objects: Any, owner: Any, name: str) -> set[int]:
    """The places in the object graph of what the owner lists under this name."""
    lists = [child.node_id for child in owner.children if child.local_name == name]
    return {child.node_id for index in lists for child in objects[index].children}


def _baked_in_variables(meta: Any, source: SourceGraph) -> Iterator[Weight]:
    """Keras counts a Normalization layer's statistics, although its graph holds them as constants."""
    objects = meta.object_graph_def.nodes
    listed = _listed(objects, objects[0], "variables") if objects else set()
    for index in sorted(listed - set(_captured_objects(meta, source).values())):
        variable = objects[index].variable
        if variable.name.rpartition("/")[2] in ("mean", "variance", "count") and _is_not_a_metric(variable):
            array = np.zeros([dim.size for dim in variable.shape.dim], tf.as_dtype(variable.dtype).as_numpy_dtype)
            yield weights.describe(variable.name, array, None, variable.trainable)


def _is_not_a_metric(variable: Any) -> bool:
    return not variable.name.endswith("count") or bool(tf.as_dtype(variable.dtype).is_integer)


def _variables_prefix(folder: Path) -> Path:
    if not (folder / "variables" / "variables.index").is_file():
        raise ModelError(
            f"The SavedModel in {folder} lacks its variables (variables/variables.index). Copy the whole folder."
        )
    return folder / "variables" / "variables"
