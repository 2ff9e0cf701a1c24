"""The calls that `onnxflops` exports. None of them changes the user's model, prints, or exits."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from typing import Any, Unpack

from onnxflops._api.model_files import is_path
from onnxflops._api.options import CountOptions, read_options
from onnxflops._api.results import Comparison, Diff, Report
from onnxflops._api.running import Launcher


def count(model: Any, **options: Unpack[CountOptions]) -> Report:
    """Count a model's MACs, FLOPs and parameters.

    `model` is a path, a name such as "timm:resnet50", a Keras model, a `tf.function`, a `torch.nn.Module`, a PyTorch or
    JAX function, a Flax or Equinox module or an `onnx.ModelProto`.

    Options:
        input_shapes: one shape, or a mapping from input names to shapes.
        input_values: input names to values that the count may rely on, such as `{"sr": 16000}`.
        input_data: input names to real arrays, or an .npz file, for validation and measured counts.
        example_inputs: what a model in memory is called with: a tensor, a tuple of arguments or a dict of keywords.
        dims, batch: sizes for symbolic dimensions.
        output_nodes, signature: the part of the model to count.
        rules: op names to functions from a `Node` to a `Cost`, which add or override rules for this call.
        convention: "default", "tf-profiler", "torch", "fvcore", "tflite-flops", "thop", "ultralytics", "ptflops" or
            "torchinfo".
        training: count the backward pass too, and give the memory of the step in `step`.
        optimizer, precision, checkpointing, lora, shard: how that step is run.
        train_tokens, mfu: with a device, for `step.gpu_hours`.
        skip_zeros: also give the MACs that remain without zero weights.
        skip_masked: also give the MACs that remain without the attention scores that a mask hides.
        prompt, generate: the tokens that a language model reads, and writes with its cache.
        weight_type, cache_type: their bytes at another precision, such as "int4".
        device: a name such as "h100", or a mapping with any of `name`, `peak_flops`, `bandwidth` and `memory`.
        gpus: the number of such devices.
        tokens_per_second: a measured rate, for the share of the device's peak that it uses.
        cache: reuse the report of an unchanged file (default True).
        validate: compare the conversion with the original (default True).
        trust_code: load files that can run code (default False).
        timeout: in seconds (default 900), or None.

    Raises `ModelError` if the model or the options cannot be used.
    """
    return Report._of(Launcher().count(model, read_options(**options)))


def compare(
    models: Iterable[Any] | Mapping[str, Any],
    *,
    jobs: int | None = None,
    executor: Executor | None = None,
    **options: Unpack[CountOptions],
) -> Comparison:
    """Count several models by one rule, and explain their differences.

    Each item is what `count` takes, a folder of models, `"MODEL@1,3,224,224"`, a `Report` or a saved JSON report. One
    that cannot be counted becomes an item of `models` with an `error`. The options are those of `count`, for all.

    The keys of a mapping are the rows' names. Files are counted `jobs` at a time, or on `executor`, whose machines
    must see them under the same paths.
    """
    from onnxflops._api.many import compare_models

    items = models if isinstance(models, Mapping) else [models] if is_path(models) else list(models)
    return Comparison._of(compare_models(items, read_options(**options), jobs, executor, lambda done, in_all: None))


def diff(before: Any, after: Any, **options: Unpack[CountOptions]) -> Diff:
    """Find the layers that were added, removed or changed, and what each adds to the difference of the totals.

    Each side is one item of `compare`, and the options are those of `count`, for both.

    Raises `ModelError` if either cannot be counted.
    """
    from onnxflops._api.many import diff_models

    return Diff._of(diff_models(before, after, read_options(**options), lambda done, in_all: None))
