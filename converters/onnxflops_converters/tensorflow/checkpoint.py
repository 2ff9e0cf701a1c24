"""TF1 checkpoints: a `.meta` graph beside the files of its variables."""

from __future__ import annotations

import re
from pathlib import Path

from tensorflow.core.protobuf import meta_graph_pb2

from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_converters.tensorflow.graph import endpoints, meta_graph, weights
from onnxflops_converters.tensorflow.graph.convert import convert
from onnxflops_converters.tensorflow.graph.functions import read_ops
from onnxflops_converters.tensorflow.graph.protos import read_message
from onnxflops_ir.errors import ModelError

_PART = re.compile(r"(?i)\.(meta|index|data-\d+-of-\d+)$")
_LATEST = re.compile(r'^model_checkpoint_path: *"(?:.*[/\\])?(.+)"', re.MULTILINE)


def convert_file(path: Path, request: Request) -> Conversion:
    request.report_stage("loading")
    meta_file = _meta_file(path)
    meta = read_message(meta_file, meta_graph_pb2.MetaGraphDef(), "TensorFlow checkpoint graph")
    ops = read_ops(meta.graph_def)
    source = endpoints.prepare(meta.graph_def, ops, request)
    used = meta_graph.variable_nodes(source.inlined)
    prefix = meta_file.with_name(_PART.sub("", meta_file.name))
    has_values = any(file.name.startswith(f"{prefix.name}.data-") for file in prefix.parent.iterdir())
    has_values |= prefix != meta_file and prefix.is_file()  # before TensorFlow 0.12, one file without a suffix
    if has_values:
        source = meta_graph.restored(source, meta.saver_def, ops, prefix, used)
    else:
        source = meta_graph.with_stand_ins(source, used)
    values = source.variables
    trainable = [node for node in meta_graph.trainable_nodes(meta) if node in ops]
    parameters = [
        weights.describe(
            node, values[node] if node in values else meta_graph.zeros(ops[node]), node, bool(trainable) or None
        )
        for node in trainable or used
    ]
    request.report_stage("converting")
    return convert(source, "checkpoint", parameters)


def _meta_file(path: Path) -> Path:
    if path.name == "checkpoint" and path.is_file():
        path = path.parent
    if path.is_dir():
        graphs = sorted(file for file in path.iterdir() if file.suffix.lower() == ".meta")
        state = path / "checkpoint"
        latest = _LATEST.search(state.read_text(errors="replace")) if state.is_file() else None
        graphs = [file for file in graphs if latest and file.stem == latest[1]] or graphs
        if len(graphs) > 1:
            raise ModelError(f"{path} holds several checkpoints. Name one: {', '.join(g.name for g in graphs)}.")
    else:
        sibling = path.with_name(_PART.sub("", path.name) + ".meta")
        is_graph = path.is_file() and (path.suffix.lower() == ".meta" or not _PART.search(path.name))
        graphs = [sibling] if sibling.is_file() else [path] if is_graph else []
    if not graphs:
        raise ModelError(
            f"{path} holds only weights: there is no .meta file with the graph. "
            "Export a SavedModel, or give the code that builds the model as FILE.py:NAME."
        )
    return graphs[0]
