"""The calls that `onnxflops` exports. None of them changes the user's model, prints, or exits."""

from __future__ import annotations

from typing import Any, Unpack

from onnxflops._api.options import CountOptions, read_options
from onnxflops._api.running import Runner
from onnxflops._report import Report


def count(model: Any, **options: Unpack[CountOptions]) -> Report:
    """Count a model's MACs, FLOPs and parameters.

    `model` is a path, a Keras model, a `tf.function`, a `torch.nn.Module` or an `onnx.ModelProto`.

    Options:
        input_shapes: one shape, or a mapping from input names to shapes.
        input_values: input names to values that the count may rely on, such as `{"sr": 16000}`.
        input_data: input names to real arrays, or an .npz file, for validation and measured counts.
        example_inputs: what a model in memory is called with: a tensor, a tuple of arguments or a dict of keywords.
        dims, batch: sizes for symbolic dimensions.
        output_nodes, signature: the part of the model to count.
        rules: op names to functions from a `Node` to a `Cost`, which add or override rules for this call.
        validate: compare the conversion with the original (default True).
        trust_code: load files that can run code (default False).
        timeout: in seconds (default 900), or None.

    Raises `ModelError` if the model or the options cannot be used.
    """
    return Runner().count(model, read_options(CountOptions, **options))
