"""Validate an ONNX model that somebody else made from the original, with names and perhaps a layout of its own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from onnxflops._count.parameters import weights_of
from onnxflops._onnx.load import OnnxModel
from onnxflops._report.results import Validation
from onnxflops._trace.footprint import why_too_large
from onnxflops._trace.inputs import declared_inputs
from onnxflops._trace.prepared import PreparedModel
from onnxflops._validation.conversion import Feeds, compare_runs, precision_bound
from onnxflops._validation.judge import Probe
from onnxflops._validation.probes import logits_of, outputs_of
from onnxflops._validation.runners import OnnxRunner, Runner
from onnxflops_ir import dtypes
from onnxflops_ir.errors import ModelError
from onnxflops_ir.graph import Array, Graph, Tensor
from onnxflops_ir.network import Input
from onnxflops_ir.reading import read_model

Dims = Sequence[int | str | None] | None


def validate_candidate(prepared: PreparedModel, graph: Graph, original: Runner, candidate: OnnxModel) -> Validation:
    if why := why_too_large(graph):
        return Validation("skipped", why)
    main = read_model(candidate.proto)
    declared = {name: (shape, dtype) for name, shape, dtype in declared_inputs(main)}
    ours = {item.name: item for item in prepared.inputs}
    try:
        sources = _pair({name: shape for name, (shape, _) in declared.items()}, _ranked_inputs(prepared), "input")
        orders = {name: _axis_order(name, declared[name][0], ours[source]) for name, source in sources.items()}
        inputs = tuple(_adapted(ours[sources[name]], name, orders[name], declared[name][1]) for name in declared)
        theirs = PreparedModel(
            info=prepared.info,
            file=candidate,
            main=main,
            inputs=inputs,
            weights=weights_of(main),
            weights_from_framework=False,
            deadline=prepared.deadline,
        )
        their_graph = theirs.trace()
        probes = _probes(outputs_of(graph), their_graph.outputs, original)
        runner = OnnxRunner(candidate)

        def run(feeds: Feeds, tensors: Sequence[str]) -> list[Array]:
            moved = {i.name: _convert(feeds[sources[i.name]], orders[i.name], i.dtype) for i in inputs}
            results = zip(runner.run(moved, tensors), probes, strict=True)
            return [_laid_out_as(result, graph.outputs.get(probe.name)) for result, probe in results]

        bound = max(precision_bound(prepared, graph), precision_bound(theirs, their_graph))
        return compare_runs(prepared, graph, probes, original, run, bound)
    except ModelError as error:
        return Validation("failed", str(error).rstrip("."))


def _ranked_inputs(prepared: PreparedModel) -> dict[str, Dims]:
    """Inputs with a value come last: they are switches or states, which an export may have built in."""
    return {item.name: item.shape for item in sorted(prepared.inputs, key=lambda item: item.value is not None)}


def _pair(wanted: Mapping[str, Dims], offered: Mapping[str, Dims], kind: str) -> dict[str, str]:
    """A partner among `offered` for each of `wanted`: by name, or else the first that fits, or else the next."""
    plain = {_plain(name): name for name in offered}
    pairs = {name: plain[_plain(name)] for name in wanted if _plain(name) in plain}
    for name, shape in wanted.items():
        if name in pairs:
            continue
        free = [other for other in offered if other not in pairs.values()]
        if not free:
            raise ModelError(f"the {kind} '{name}' has no counterpart in the other model")
        pairs[name] = next((other for other in free if _fits(shape, offered[other])), free[0])
    return pairs


def _plain(name: str) -> str:
    return name.removeprefix("serving_default_").removesuffix(":0")


def _fits(declared: Dims, shape: Dims) -> bool:
    if declared is None or shape is None:
        return True
    sizes = zip(declared, shape, strict=False)
    return len(declared) == len(shape) and all(not isinstance(fixed, int) or fixed == size for fixed, size in sizes)


def _order_to_fit(declared: Dims, shape: Sequence[int]) -> tuple[int, ...] | None:
    """Exporters can move an image's channels to the other end."""
    axes = tuple(range(len(shape)))
    orders = (axes, (*axes[:1], *axes[-1:], *axes[1:-1]), (*axes[:1], *axes[2:], *axes[1:2]))
    return next((o for o in orders if len(o) == len(axes) and _fits(declared, [shape[axis] for axis in o])), None)


def _axis_order(name: str, declared: Dims, source: Input) -> tuple[int, ...]:
    if (order := _order_to_fit(declared, source.shape)) is None:
        raise ModelError(
            f"the ONNX input '{name}' is {list(declared or ())}, but the original's is {list(source.shape)}"
        )
    return order


def _laid_out_as(result: Array, original: Tensor | None) -> Array:
    order = _order_to_fit(original.dims, result.shape) if original is not None and result.ndim > 2 else None
    return result if order is None else np.transpose(result, order)


def _adapted(source: Input, name: str, order: tuple[int, ...], dtype: str | None) -> Input:
    dtype = dtype or source.dtype
    value, data = (None if array is None else _convert(array, order, dtype) for array in (source.value, source.data))
    shape = tuple(source.shape[axis] for axis in order)
    return replace(source, name=name, shape=shape, dtype=dtype, value=value, data=data, resized=False, declared=())


def _convert(array: Array, order: tuple[int, ...], dtype: str) -> Array:
    return np.transpose(array, order).astype(dtypes.to_numpy(dtype), copy=False)


def _probes(ours: Mapping[str, Tensor], theirs: Mapping[str, Tensor], original: Runner) -> list[Probe]:
    shapes = [{name: tensor.dims for name, tensor in outputs.items()} for outputs in (ours, theirs)]
    inner, outputs = [], []
    for name, partner in _pair(shapes[0], shapes[1], "output").items():
        logits, their_logits = logits_of(ours[name], original.inner_tensors), logits_of(theirs[partner])
        paired = logits is not None and their_logits is not None and logits.dims == their_logits.dims
        if logits and their_logits and paired:
            inner.append(Probe(logits.name, their_logits.name, is_output=True))
        outputs.append(Probe(name, partner, is_output=True, saturated=paired))
    return inner + outputs
