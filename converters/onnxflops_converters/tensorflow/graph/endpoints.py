"""Find a graph's inputs and outputs, cut it where the user asks, and pin its inputs."""

from __future__ import annotations

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import tensorflow as tf

from onnxflops_converters.common.conversion import Request
from onnxflops_converters.common.inputs import DeclaredInput, describe_inputs, find_input, pin_inputs
from onnxflops_converters.tensorflow.graph import own_gradients, switches
from onnxflops_converters.tensorflow.graph.functions import Library
from onnxflops_converters.tensorflow.graph.opaque import output_types
from onnxflops_converters.tensorflow.graph.ops import (
    TfOp,
    ancestors,
    declared_shape,
    in_running_order,
    node_of,
    placeholder,
    port_of,
    recorded_shape,
    short_name,
    tensor_name,
)
from onnxflops_converters.tensorflow.graph.source import Feed, SourceGraph
from onnxflops_ir.errors import ModelError

_PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2"})
_PIPELINE = re.compile(r"IteratorGetNext(Sync)?|QueueDequeue(Many|UpTo)?(V2)?")
_NOT_A_RESULT = re.compile(r"Placeholder.*|Assign.*|.*Summary|Save.*|Restore.*|Shape|Size|Rank|Switch|NextIteration")
_OPTIMIZER = re.compile(r"(Resource)?(Sparse)?Apply[A-Z].*")
_LIKELY_OUTPUT = re.compile(r"(?i)out|pred|logit|prob|softmax|sigmoid|score|argmax")
_FIRST_VERSION_WITH_SCALAR_PLACEHOLDERS = 22  # before it, a shape of [] also meant unknown
_MOST_CANDIDATES = 8


def prepare(
    graph_def: Any,
    ops: dict[str, TfOp],
    request: Request,
    named_inputs: Mapping[str, str] | None = None,
    named_outputs: Mapping[str, str] | None = None,
) -> SourceGraph:
    """`named_inputs` and `named_outputs` are a signature's tensors."""
    if request.training:
        own_gradients.refuse_in_a_file(graph_def)
    ancestors(ops, ops)  # finds dangling inputs, which also leave their source looking like an output
    outputs = _chosen_outputs(ops, request.output_nodes, named_outputs or {}) or _unconsumed(ops)
    names = {tensor: name for name, tensor in (named_inputs or {}).items()}
    unknown = [name for name in request.inputs.names if name not in names.values()]
    asked = [tensor for tensor in map(tensor_name, unknown) if node_of(tensor) in ops]
    cuts = {*names, *(tensor for tensor in asked if not request.inputs.shared or _is_input(ops[node_of(tensor)]))}
    values = switches.inference_values(ops)
    tensors = _input_tensors(ops, outputs.values(), cuts | {f"{name}:0" for name in values})
    tensors.sort(key=lambda tensor: list(names).index(tensor) if tensor in names else len(names))
    declared = [_declare(graph_def, ops, tensor, names.get(tensor)) for tensor in tensors]
    for tensor in asked:
        if tensor not in tensors and not request.inputs.shared:
            raise ModelError(
                f"The outputs do not depend on '{short_name(tensor)}'. Their inputs are: {describe_inputs(declared)}."
            )
    settled = {
        item.name for name in (*request.inputs.values, *request.inputs.data) if (item := find_input(declared, name))
    }
    automatic = {
        item.name: values[node_of(tensor)]
        for tensor, item in zip(tensors, declared, strict=True)
        if node_of(tensor) in values and item.name not in settled
    }
    inputs = replace(request.inputs, values={**automatic, **request.inputs.values})
    pinned = pin_inputs(declared, inputs, ordered=False)
    notes = [f"'{name}' was set to {str(value).lower()} for inference." for name, value in automatic.items()]
    feeds = [Feed(tensor.replace(":", "/_fed_"), item) for tensor, item in zip(tensors, pinned.inputs, strict=True)]
    fed = {tensor: f"{feed.node}:0" for tensor, feed in zip(tensors, feeds, strict=True)}
    return SourceGraph(
        _rewired(ops, fed, feeds),
        Library(graph_def.library),
        graph_def.versions,
        tuple(feeds),
        {name: fed.get(tensor, tensor) for name, tensor in outputs.items()},
        notes=(*pinned.notes, *notes),
        trusted=request.trust_code,
    )


def _rewired(ops: Mapping[str, TfOp], fed: Mapping[str, str], feeds: Iterable[Feed]) -> dict[str, TfOp]:
    cut_off = set(map(node_of, fed))
    placeholders = {feed.node: placeholder(feed.node, tf.as_dtype(feed.input.dtype), None) for feed in feeds}
    return placeholders | {
        name: replace(
            op,
            inputs=[fed.get(tensor, tensor) for tensor in op.inputs],
            after=[source for source in op.after if source not in cut_off],
        )
        for name, op in ops.items()
    }


def _is_input(op: TfOp) -> bool:
    return op.type in _PLACEHOLDERS or bool(_PIPELINE.fullmatch(op.type)) or _is_data_with_default(op)


def _is_data_with_default(op: TfOp) -> bool:
    """A default for something of open size is a sample, or an input pipeline; any other is a setting."""
    if op.type != "PlaceholderWithDefault" or "shape" not in op.attr:
        return False
    shape = declared_shape(op.attr["shape"].shape) or ()
    return len(shape) > 1 and None in shape


def _input_tensors(ops: Mapping[str, TfOp], outputs: Iterable[str], cuts: set[str]) -> list[str]:
    found: set[str] = set()
    cut_off = set(map(node_of, cuts))

    def beyond(tensors: Iterable[str]) -> list[str]:
        tensors = list(tensors)
        found.update(tensor for tensor in tensors if tensor in cuts or _is_input(ops[node_of(tensor)]))
        return [node_of(tensor) for tensor in tensors if tensor not in found]

    ancestors(ops, beyond(outputs), lambda op: [*beyond(op.inputs), *(set(op.after) - cut_off)])
    position = {name: index for index, name in enumerate(ops)}
    return sorted(found, key=lambda tensor: (position[node_of(tensor)], port_of(tensor)))


def _declared_shape(graph_def: Any, ops: Mapping[str, TfOp], tensor: str) -> tuple[int | None, ...] | None:
    op, port = ops[node_of(tensor)], port_of(tensor)
    if op.type.startswith("Placeholder") and "shape" in op.attr:
        shape = declared_shape(op.attr["shape"].shape)
        is_old = graph_def.versions.producer < _FIRST_VERSION_WITH_SCALAR_PLACEHOLDERS
        if shape or (shape == () and (not is_old or output_types(op) == [tf.string.as_datatype_enum])):
            return shape
    return recorded_shape(op, port)


def _declare(graph_def: Any, ops: Mapping[str, TfOp], tensor: str, name: str | None) -> DeclaredInput:
    op = ops[node_of(tensor)]
    types = output_types(op)
    if types and port_of(tensor) >= len(types):
        raise ModelError(f"Node '{op.name}' has no output {port_of(tensor)}.")
    dtype = tf.as_dtype(types[port_of(tensor)]).base_dtype.name if types else None
    if dtype in ("resource", "variant"):
        raise ModelError(f"The input '{op.name}' is a {dtype} handle. Cut behind it with --input-shape NAME=SHAPE.")
    return DeclaredInput(name or short_name(tensor), _declared_shape(graph_def, ops, tensor), dtype, (tensor,))


def _chosen_outputs(ops: Mapping[str, TfOp], names: Iterable[str], signature: Mapping[str, str]) -> dict[str, str]:
    chosen = {short_name(name): signature.get(name) or tensor_name(name) for name in names}
    for name, tensor in chosen.items():
        if node_of(tensor) not in ops:
            likely = list(signature) or difflib.get_close_matches(name, ops) or _candidates(ops)
            raise ModelError(f"The graph has no node '{name}'. Give --output-node one like: {', '.join(likely)}.")
    return chosen or dict(signature)


def _downstream_of_inputs(ops: Mapping[str, TfOp]) -> list[TfOp]:
    readers = defaultdict(list)
    for op in ops.values():
        for tensor in op.inputs:
            readers[node_of(tensor)].append(op.name)
    inputs = [name for name, op in ops.items() if _is_input(op) or op.type == "PlaceholderWithDefault"]
    return in_running_order(ancestors(ops, inputs, lambda op: readers[op.name]).values())


def _is_result(ops: Mapping[str, TfOp], op: TfOp) -> bool:
    is_pivot = op.type == "Identity" and ops[node_of(op.inputs[0])].type == "Switch"
    is_saver = re.match(r"save(_\d+)?/", op.name)
    has_outputs = bool(output_types(op)) or not hasattr(tf.raw_ops, op.type)
    return has_outputs and not (is_pivot or is_saver or _NOT_A_RESULT.fullmatch(op.type) or _is_input(op))


def _unconsumed(ops: Mapping[str, TfOp]) -> dict[str, str]:
    if any(_OPTIMIZER.fullmatch(op.type) for op in ops.values()):
        raise ModelError(
            "This is a training graph, whose last nodes are not its prediction. Name that with --output-node. "
            f"Candidates: {', '.join(_candidates(ops))}."
        )
    consumed = {source for op in ops.values() for source in op.sources}
    ends = [op for op in _downstream_of_inputs(ops) if op.name not in consumed and _is_result(ops, op)]
    ends = [op for op in ends if op.type != "Exit"] or ends  # a loop has an exit for every variable, used or not
    if not ends:
        raise ModelError("The graph computes nothing from an input. Name its outputs with --output-node.")
    tensors = [f"{op.name}:{port}" for op in ends for port in range(_result_count(op))]
    return {short_name(tensor): tensor for tensor in tensors}


def _result_count(op: TfOp) -> int:
    return 1 if op.type == "Merge" or op.type.startswith("FusedBatchNorm") else max(len(output_types(op)), 1)


def _candidates(ops: Mapping[str, TfOp]) -> list[str]:
    """Nodes of the forward pass, the likeliest predictions first."""
    forward = [op for op in _downstream_of_inputs(ops) if "gradients" not in op.name and _is_result(ops, op)]
    forward = [op for op in forward if not _OPTIMIZER.fullmatch(op.type)][::-1]
    forward.sort(key=lambda op: not _LIKELY_OUTPUT.search(op.name.rpartition("/")[2]))
    return [op.name for op in forward[:_MOST_CANDIDATES]]
