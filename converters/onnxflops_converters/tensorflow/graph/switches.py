"""Recognise the placeholders that switch a graph between training and inference."""

from __future__ import annotations

import re
from collections.abc import Mapping

import tensorflow as tf

from onnxflops_converters.tensorflow.graph.ops import TfOp, declared_shape, node_of

_TRAINING = re.compile(r"(?i)train|phase")
_TESTING = re.compile(r"(?i)test|infer|eval|deterministic")
_KEEP_PROBABILITY = re.compile(r"(?i)keep_?(prob|rate)")
_TRANSPARENT = frozenset({"Identity", "Cast", "Enter", "Switch"})


def inference_values(ops: Mapping[str, TfOp]) -> dict[str, bool | float]:
    """The value for inference of each such placeholder, by node."""
    values: dict[str, bool | float] = {}
    for op in filter(_is_scalar_placeholder, ops.values()):
        dtype, name = tf.as_dtype(op.attr["dtype"].type), op.name.rpartition("/")[2]
        if dtype.is_floating and _KEEP_PROBABILITY.search(name):
            values[op.name] = 1.0
        elif name.startswith("keras_learning_phase") or (dtype.is_bool and _TRAINING.search(name)):
            values[op.name] = False
        elif dtype.is_bool and _TESTING.search(name):
            values[op.name] = True
    # A name like "dropout" is given to the rate and to its complement alike; only the mask's formula tells which.
    for op in ops.values():
        if op.type == "GreaterEqual" and _is_uniform(ops, op.inputs[0]):
            values |= _setting(ops, op.inputs[1], 0.0)
        elif op.type == "Floor" and (total := ops[node_of(op.inputs[0])]).type in ("Add", "AddV2"):
            for noise, keep in (total.inputs, total.inputs[::-1]):
                if _is_uniform(ops, noise):
                    values |= _setting(ops, keep, 1.0)
    return values


def _is_scalar_placeholder(op: TfOp) -> bool:
    if not op.type.startswith("Placeholder") or "dtype" not in op.attr:
        return False
    return "shape" not in op.attr or declared_shape(op.attr["shape"].shape) in (None, (), (1,))


def _is_uniform(ops: Mapping[str, TfOp], tensor: str) -> bool:
    op = ops[node_of(tensor)]
    for scaling in (("Add", "AddV2"), ("Mul",)):
        if op.type in scaling:
            op = ops[node_of(op.inputs[0])]
    return op.type == "RandomUniform"


def _setting(ops: Mapping[str, TfOp], tensor: str, wanted: float) -> dict[str, float]:
    """The placeholder and its value that make `tensor` equal `wanted`, if there is one."""
    op = ops[node_of(tensor)]
    for _ in ops:  # ends even where the graph has a cycle
        if op.type in _TRANSPARENT:
            op = ops[node_of(op.inputs[0])]
        elif op.type == "Sub" and (minuend := ops[node_of(op.inputs[0])]).type == "Const":
            wanted = float(tf.make_ndarray(minuend.attr["value"].tensor).flat[0]) - wanted
            op = ops[node_of(op.inputs[1])]
        else:
            break
    return {op.name: wanted} if _is_scalar_placeholder(op) else {}
