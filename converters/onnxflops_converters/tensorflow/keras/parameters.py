"""What `count_params` adds up."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from onnxflops_converters.tensorflow.graph import weights
from onnxflops_ir.network import Weight


def parameters_of(
    model: Any, paths: Mapping[int, str], node_of: Callable[[Any], str | None]
) -> list[tuple[Any, Weight]]:
    """Each variable as a weight of the innermost layer around it that has a path. `paths` is by a layer's id."""
    seen: set[int] = set()

    def visit(layer: Any, path: str) -> Iterator[tuple[Any, Weight]]:
        path = paths.get(id(layer), path)
        for child in list(layer._flatten_layers(include_self=False, recursive=False)):
            yield from visit(child, path)
        if not layer.built and hasattr(layer, "_assert_weights_created"):  # Keras 2 refuses to list an unbuilt model's
            return
        metrics = {id(variable) for metric in getattr(layer, "_metrics", ()) for variable in metric.variables}
        trainable = {id(variable) for variable in layer.trainable_weights}
        for variable in layer.weights:
            is_tensor = hasattr(variable, "assign")  # Keras 2 lists vocabularies too
            if is_tensor and id(variable) not in seen and id(variable) not in metrics:
                seen.add(id(variable))
                name = f"{path}/{variable.name.rpartition('/')[2].removesuffix(':0')}"
                array = np.broadcast_to(np.zeros((), tf.as_dtype(variable.dtype).as_numpy_dtype), variable.shape)
                yield variable, weights.describe(name, array, node_of(variable), id(variable) in trainable, path)

    return list(visit(model, model.name))
