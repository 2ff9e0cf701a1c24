"""The variables of a MetaGraph: what a SavedModel and a TF1 checkpoint share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.core.framework import variable_pb2

from onnxflops_converters.tensorflow.graph import harmless, weights
from onnxflops_converters.tensorflow.graph.ops import (
    VARIABLE_TYPES,
    TfOp,
    ancestors,
    declared_shape,
    node_of,
    tensor_name,
)
from onnxflops_converters.tensorflow.graph.session import RefusedError, open_session, read_variable, refusals
from onnxflops_converters.tensorflow.graph.source import SourceGraph
from onnxflops_ir.errors import ModelError

_NO_VALUES = "the file holds no values for its variables, so both sides ran with random ones"


def variable_nodes(ops: Mapping[str, TfOp]) -> list[str]:
    return [name for name, op in ops.items() if op.type in VARIABLE_TYPES]


def trainable_nodes(meta_graph: Any) -> list[str]:
    """TF1's collection of trainable variables."""
    if "trainable_variables" not in meta_graph.collection_def:
        return []
    entries = meta_graph.collection_def["trainable_variables"].bytes_list.value
    return [node_of(tensor_name(variable_pb2.VariableDef.FromString(entry).variable_name)) for entry in entries]


def restored(
    source: SourceGraph, saver: Any, ops: Mapping[str, TfOp], prefix: Path, nodes: Sequence[str]
) -> SourceGraph:
    """Add the values of the variables `nodes` to the source.

    They are read with the graph's own saver, which alone knows their keys in the files.
    """
    try:
        if not saver.restore_op_name:
            with refusals():
                reader = tf.compat.v1.train.NewCheckpointReader(str(prefix))
                return replace(source, variables={node: np.asarray(reader.get_tensor(node)) for node in nodes})
        restorer, filename = node_of(tensor_name(saver.restore_op_name)), tensor_name(saver.filename_tensor_name)
        if not {restorer, node_of(filename)} <= ops.keys():
            raise RefusedError("The graph lacks the ops of its saver.")
        needed = ancestors(ops, [restorer, node_of(filename), *nodes]).values()
        if not source.trusted:
            withheld = harmless.withheld_types(needed, source.library.needed_by(needed), restoring=True)
            source = replace(source, withheld=tuple(withheld))
        with open_session(needed, source, own_files=prefix) as session, refusals():
            reads = {node: read_variable(session.graph.get_tensor_by_name(f"{node}:0")) for node in nodes}
            session.run(restorer, {filename: str(prefix)})
            return replace(source, variables={node: np.array(value) for node, value in _saved(session, reads, ops)})
    except harmless.WithheldError as error:
        return with_stand_ins(
            source, nodes, f"both sides ran with random weights, since the saver did not run: {error}"
        )
    except RefusedError as error:
        raise ModelError(
            f"The variables in {prefix}.* cannot be read: {error} Copy or download the files again."
        ) from None


def with_stand_ins(source: SourceGraph, nodes: Iterable[str], caveat: str = _NO_VALUES) -> SourceGraph:
    variables = {node: weights.stand_in(node, zeros(source.ops[node])) for node in nodes}
    return replace(source, variables=variables, validation_caveat=caveat if variables else "")


def _saved(session: Any, reads: Mapping[str, Any], ops: Mapping[str, TfOp]) -> Iterable[tuple[str, Any]]:
    try:
        yield from session.run(reads).items()
    except tf.errors.FailedPreconditionError:  # local variables, such as a recurrent state, are not saved
        for node, read in reads.items():
            try:
                yield node, session.run(read)
            except tf.errors.FailedPreconditionError:
                yield node, zeros(ops[node])


def zeros(op: TfOp) -> NDArray[Any]:
    shape = declared_shape(op.attr["shape"].shape)
    if shape is None or None in shape:
        raise ModelError(f"The variable '{op.name}' has neither a value nor a shape. Give the checkpoint's files.")
    return np.zeros([size or 0 for size in shape], tf.as_dtype(op.attr["dtype"].type).as_numpy_dtype)
