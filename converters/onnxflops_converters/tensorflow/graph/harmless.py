"""The ops that TensorFlow may run from a file that is not trusted: those that touch nothing but memory.

An op's `is_stateful` does not tell: a variable is stateful, and DebugIdentity, which writes files, is not.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from onnxflops_converters.tensorflow.graph.ops import MISSING_CLASS_ATTRIBUTE
from onnxflops_converters.tensorflow.internals import generated_ops, op_def_registry

# As TensorFlow groups them. Left out are files, summaries, logging, datasets, queues, Python, debugging, collectives,
# sending and receiving, and the samplers and proto decoders, which open the files that their attributes name.
_FAMILIES = (
    *("array", "audio", "bitwise", "count", "ctc", "cudnn_rnn", "image", "linalg", "list", "lookup", "manip", "map"),
    *("math", "nn", "optional", "parsing", "ragged_array", "ragged_conversion", "ragged_math", "random", "rnn"),
    *("resource_variable", "set", "sparse", "special_math", "spectral", "state", "stateful_random"),
    *("stateless_random", "string", "uniform_quant"),
)
_READ_FILES = frozenset({"ImmutableConst", "InitializeTableFromTextFile", "InitializeTableFromTextFileV2"})
_FROM_MIXED_FAMILIES = (
    *("Enter", "Exit", "Merge", "NextIteration", "Switch", "LoopCond", "ControlTrigger", "NoOp", "Assert"),
    *("RefEnter", "RefExit", "RefMerge", "RefNextIteration", "RefSwitch", "DeviceIndex", "FakeParam", "ToBool"),
    *("Case", "If", "While", "StatelessCase", "StatelessIf", "StatelessWhile"),
    *("PartitionedCall", "StatefulPartitionedCall", "DynamicPartition", "DynamicStitch", "ParallelDynamicStitch"),
    "SummaryWriter",  # only a handle: other ops open the file
)
_RESTORING = frozenset({"Restore", "RestoreSlice", "RestoreV2"})
# Each hands its first input on, and writes about it.
LOGGING_TYPES = frozenset({"Print", "DebugIdentity", "DebugIdentityV2", "DebugIdentityV3"})


def _ops_of(module: str) -> set[str]:
    return set(dir(generated_ops(module))) & set(dir(tf.raw_ops))


HARMLESS = frozenset(
    {name for family in _FAMILIES for name in _ops_of(f"{family}_ops") if name[0].isupper()} - _READ_FILES
).union(
    _FROM_MIXED_FAMILIES,
    (name for name in _ops_of("stateless_random_ops_v2") if name.startswith("Stateless")),
    (name for name in _ops_of("data_flow_ops") if name.startswith(("TensorArray", "Stack"))),
)


class WithheldError(Exception):
    """The result depends on an op that may not run."""


def is_harmless(op_type: str, attr: Any) -> bool:
    """Whether the op may run. Functions are checked apart, but an attribute can name an op in a function's place."""
    return op_type in HARMLESS and not _names_an_op(attr)


def _names_an_op(attr: Any) -> bool:
    called = [item for value in attr.values() for item in ([value.func] if value.HasField("func") else value.list.func)]
    return any(op_def_registry.get(item.name) or _names_an_op(item.attr) for item in called)


def disarm(graph_def: Any, fetched: Iterable[str] = (), own_files: Path | None = None) -> None:
    """Leave only harmless ops in the graph and its functions. Restoring ops stay if they can be given `own_files`."""
    functions = graph_def.library.function
    names = {function.signature.name for function in functions}
    _disarm_nodes(graph_def.node, fetched, names, own_files, ":0")
    for function in functions:
        _disarm_nodes(function.node_def, function.ret.values(), names, own_files, ":output:0")


def _disarm_nodes(nodes: Any, results: Iterable[str], functions: set[str], own_files: Path | None, port: str) -> None:
    withheld = {}
    for node in [node for node in nodes if _is_withheld(node.op, node.attr, functions)]:
        if own_files and node.op in _RESTORING and node.input:
            path = nodes.add(name=f"{node.name}/_own_files", op="Const")
            path.attr["dtype"].type = tf.string.as_datatype_enum
            path.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(str(own_files)))
            node.input[0] = path.name + port
            continue
        data = node.input[:1] if node.op in LOGGING_TYPES else []
        if not data:
            withheld[node.name] = node.op
        # The other inputs still order it, and keep it in its TF1 loop.
        after = {f"^{name.lstrip('^').partition(':')[0]}" for name in node.input[len(data) :]}
        node.op, node.input[:] = "Identity" if data else "NoOp", [*data, *sorted(after)]
        node.ClearField("experimental_type")
        for key in set(node.attr) - ({"T"} if data else set()):
            del node.attr[key]
    for tensor in (*results, *(name for node in nodes for name in node.input)):
        if op_type := withheld.get(tensor.partition(":")[0]):
            raise WithheldError(f"it needs the result of {op_type}, which runs only with --trust-code")


def _is_withheld(op_type: str, attr: Any, functions: set[str]) -> bool:
    if op_type in functions and op_def_registry.get(op_type) is None:
        return _names_an_op(attr)
    return not is_harmless(op_type, attr)


def withheld_types(ops: Iterable[Any], functions: Iterable[Any], *, restoring: bool = False) -> Iterator[str]:
    """What `disarm` takes out, less what TensorFlow could not run anyway."""
    nodes = [(op.type, op.attr) for op in ops] + [(n.op, n.attr) for function in functions for n in function.node_def]
    for op_type, attr in nodes:
        is_real = MISSING_CLASS_ATTRIBUTE not in attr and op_def_registry.get(op_type)
        if is_real and not is_harmless(op_type, attr) and not (restoring and op_type in _RESTORING):
            yield op_type


def notes(withheld: Iterable[str]) -> tuple[str, ...]:
    if not (names := ", ".join(sorted(set(withheld)))):
        return ()
    return (f"Not run without --trust-code, as they may touch files, the network or Python: {names}.",)
