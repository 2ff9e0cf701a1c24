"""Run the model in JAX, for validation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from onnxflops_converters.common.errors import first_line, stop_if_ours
from onnxflops_converters.common.guest import as_guest
from onnxflops_converters.jax.models import Model
from onnxflops_converters.jax.program import Body, Value, evaluate
from onnxflops_ir.complex_numbers import as_floats, from_floats
from onnxflops_ir.errors import ModelError


class JaxOriginal:
    """The outputs come from the model itself, and inner tensors from its jaxpr."""

    runtime = "JAX"

    def __init__(self, model: Model, body: Body, outputs: Mapping[str, str], inner: Mapping[str, Value]) -> None:
        self._model, self._body, self._outputs, self._inner = model, body, outputs, inner
        self._compiled = cache(lambda tensors: jax.jit(lambda *given: self._compute(tensors, *given)))
        self.inner_tensors = list(inner)

    def run(self, feeds: Mapping[str, NDArray[Any]], tensors: Sequence[str]) -> list[NDArray[Any]]:
        inputs = [_from_graph(feeds[item.name], item.dtype) for item in self._model.call.inputs]
        try:
            # An accelerator would multiply in fewer bits.
            with as_guest(), jax.default_matmul_precision("highest"):
                arrays = [item.read() for item in self._model.stored if item.read]
                results = [as_in_graph(result) for result in self._compiled(tuple(tensors))(arrays, inputs)]
        except Exception as error:
            stop_if_ours(error)
            raise ModelError(f"{type(error).__name__}: {first_line(error)}") from error
        return [array.astype(np.float32) if array.dtype.name == "bfloat16" else array for array in results]

    def _compute(self, tensors: Sequence[str], arrays: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
        named = {item.name: array for item, array in zip(self._model.call.inputs, inputs, strict=True)}
        results = self._model.run(arrays, named).results
        inner = [name for name in tensors if name not in self._outputs]
        given = dict(zip(self._body.inputs, [*arrays, *inputs], strict=True))
        found = dict(zip(inner, evaluate((self._inner[name] for name in inner), given), strict=True))
        return [found[name] if name in found else results[self._outputs[name]] for name in tensors]


def as_in_graph(array: Any) -> NDArray[Any]:
    """A complex array is held as floats, and the gradient of an integer as booleans."""
    array = np.asarray(array)
    return np.zeros(array.shape, bool) if array.dtype == jax.dtypes.float0 else as_floats(array)


def _from_graph(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    return np.asarray(from_floats(array) if dtype.startswith("complex") else array, dtype)
