"""Run parts of a graph in a TensorFlow session."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from onnxflops_converters.common.errors import first_line
from onnxflops_converters.tensorflow.graph import harmless
from onnxflops_converters.tensorflow.graph.ops import TfOp, ancestors, node_of, placeholder
from onnxflops_converters.tensorflow.graph.source import SourceGraph
from onnxflops_ir.complex_numbers import as_floats
from onnxflops_ir.errors import ModelError

Feeds = Mapping[str, NDArray[Any]]
RunOutputs = Callable[[Feeds], Sequence[Any]]
_STALE_ATTRIBUTES = frozenset({"_class", "_output_shapes", "_XlaMustCompile"})


class RefusedError(Exception):
    """TensorFlow will not load or run a graph. The message is its reason."""


@contextmanager
def refusals() -> Iterator[None]:
    """Goes round TensorFlow's calls alone, so that the same kinds of error from our code stay ours."""
    try:
        yield
    except (tf.errors.OpError, ValueError, TypeError) as error:
        raise RefusedError(reason(error)) from None


def open_session(
    ops: Collection[TfOp], source: SourceGraph, fetched: Iterable[str] = (), own_files: Path | None = None
) -> Any:
    """A session on the CPU that runs these ops as they are written, as far as the source is trusted.

    No other code hands a file's graph to TensorFlow: importing one already evaluates the parts that decide shapes.
    """
    graph_def = tf.compat.v1.GraphDef(versions=source.versions)
    for op in ops:
        node = graph_def.node.add(name=op.name, op=op.type, input=[*op.inputs, *(f"^{name}" for name in op.after)])
        for key, value in op.attr.items():
            if key not in _STALE_ATTRIBUTES:
                node.attr[key].CopyFrom(value)
    graph_def.library.function.extend(source.library.needed_by(ops))
    if not source.trusted:
        harmless.disarm(graph_def, fetched, own_files)
    with refusals(), tf.Graph().as_default() as graph:
        tf.graph_util.import_graph_def(graph_def, name="")
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    with refusals():
        return tf.compat.v1.Session(graph=graph, config=config)


def read_variable(handle: Any) -> Any:
    if handle.dtype != tf.resource:
        return handle
    return tf.raw_ops.ReadVariableOp(resource=handle, dtype=handle.op.get_attr("dtype"))


class SessionCallable:
    """Computes some tensors, from the variables' stored values each time."""

    def __init__(self, source: SourceGraph, ops: Mapping[str, TfOp], tensors: Sequence[str]) -> None:
        self._tensors = list(tensors)
        self._feeds = [feed for feed in source.feeds if feed.node in ops]
        fed = {
            feed.node: placeholder(feed.node, tf.as_dtype(feed.input.dtype), feed.input.shape) for feed in self._feeds
        }
        variables = {name: _own_variable(ops[name], array) for name, array in source.variables.items() if name in ops}
        needed = ancestors({**ops, **fed, **variables}, [*map(node_of, tensors), *fed])
        self._session = open_session(needed.values(), source, tensors)
        self._stored, self._resets = {}, []
        with self._session.graph.as_default() as graph:
            for name in variables.keys() & needed.keys():
                handle, array = graph.get_tensor_by_name(f"{name}:0"), source.variables[name]
                value = tf.compat.v1.placeholder(tf.as_dtype(array.dtype), array.shape)
                self._stored[value] = array
                if handle.dtype == tf.resource:
                    self._resets.append(tf.raw_ops.AssignVariableOp(resource=handle, value=value))
                else:
                    self._resets.append(tf.raw_ops.Assign(ref=handle, value=value).op)

    def __call__(self, feeds: Feeds) -> list[Any]:
        fed = {f"{feed.node}:0": feeds[feed.input.name] for feed in self._feeds}
        with refusals():
            if self._resets:
                self._session.run(self._resets, self._stored)
            return list(self._session.run(self._tensors, fed))


def _own_variable(op: TfOp, array: NDArray[Any]) -> TfOp:
    """A variable that shares its storage with no other, also in place of a function's captured handle."""
    attr = dict(placeholder(op.name, tf.as_dtype(array.dtype), array.shape).attr)
    attr["shared_name"] = tf.compat.v1.AttrValue(s=op.name.encode())
    return replace(op, type="VariableV2" if op.type.startswith("Variable") else "VarHandleOp", attr=attr)


@dataclass
class TensorFlowOriginal:
    """Outputs come from the model as it was given; inner tensors from its graph with the calls inlined."""

    source: SourceGraph
    inner: Mapping[str, str]  # TensorFlow's tensors, by their ONNX names
    outputs: Mapping[str, str]  # likewise, starting with the source's own
    run_outputs: RunOutputs | None
    runtime: str
    _runners: dict[tuple[str, ...], SessionCallable] = field(default_factory=dict)

    @property
    def inner_tensors(self) -> list[str]:
        return list(self.inner)

    def run(self, feeds: Feeds, tensors: Sequence[str]) -> list[NDArray[Any]]:
        source, by_name = self.source, {**self.inner, **self.outputs}
        outputs = list(self.outputs)[: len(source.outputs)]
        try:
            if self.run_outputs is None and not source.inlined.keys() <= source.ops.keys():
                self.run_outputs = SessionCallable(source, source.ops, list(source.outputs.values()))
            results = {}
            if self.run_outputs is not None and not set(tensors).isdisjoint(outputs):
                results = dict(zip(outputs, self.run_outputs(feeds), strict=True))
            if rest := tuple(name for name in tensors if name not in results):
                if rest not in self._runners:
                    self._runners[rest] = SessionCallable(source, source.inlined, [by_name[name] for name in rest])
                results.update(zip(rest, self._runners[rest](feeds), strict=True))
        except harmless.WithheldError as error:
            raise ModelError(str(error)) from None
        except RefusedError as error:
            raise ModelError(f"{self.runtime} cannot run the model: {error}") from None
        return [as_floats(np.asarray(results[name])) for name in tensors]


def reason(error: Exception) -> str:
    """TensorFlow's message without its preamble and stack."""
    message = error.message if isinstance(error, tf.errors.OpError) else str(error)
    if message.startswith("Graph execution error"):
        lines = message.split("\n\nOriginal stack trace")[0].splitlines()[1:]
        noise = (" ", "\t", "Detected at node", "Node: ", "<stack traces")
        message = "\n".join(line for line in lines if not line.startswith(noise)) or message
    elif message.startswith("in user code"):  # AutoGraph's stack comes first
        message = message.split("\n\n", 2)[-1].strip()
    return first_line(Exception(message))
