"""A result as flat records: one for each layer, op, node or model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

from onnxflops._render.rows import View, layer_rows, op_rows
from onnxflops._report.comparison import Comparison, Failure, reports_of
from onnxflops._report.difference import Diff
from onnxflops._report.results import LayerCount, NodeCount, Report, Totals
from onnxflops._report.summaries import shape_text

Record = Mapping[str, Any]


def records_of(result: Report | Comparison | Diff, view: View) -> list[Record]:
    if isinstance(result, Diff):
        return [asdict(change) for change in result.changes]
    if isinstance(result, Comparison):
        return list(_models(result))
    return [{**record, "certainty": result.certainty} for record in _rows(result, view)]


def columns_of(records: Sequence[Record]) -> list[str]:
    return list(dict.fromkeys(column for record in records for column in record)) or ["name", "macs", "flops"]


def _rows(report: Report, view: View) -> Iterable[Record]:
    if report.profile is not None:
        return [asdict(row) | {"fused_layers": " ".join(row.fused_layers)} for row in report.profile.layers]
    if view.by == "node":
        return map(_node, report.nodes)
    if view.by == "op":
        return [row._asdict() for row in op_rows(report)]
    return [{"name": layer.name, **_figures(layer)} for layer in layer_rows(report, view.depth)]


def _node(node: NodeCount) -> Record:
    record = {
        field.name: getattr(node, field.name) for field in fields(node) if field.name not in ("window", "recomputed")
    }
    return record | {"output_shape": shape_text(node.output_shape)}


def _figures(item: LayerCount | Totals) -> Record:
    nonzero = {} if item.nonzero_macs is None else {"nonzero_macs": item.nonzero_macs}
    types = " ".join(entry.dtype for entry in item.macs_by_dtype)
    return {
        "macs": item.macs,
        "flops": item.flops,
        "params": item.params,
        **{name: size for name, size in asdict(item.memory).items() if name != "weight_bytes_read"},
        "dtypes": types,
        **nonzero,
    }


def _models(comparison: Comparison) -> Iterator[Record]:
    reports = reports_of(comparison)
    for model in comparison.models:
        identity = {"name": model.model.name, "path": model.model.path, "format": model.model.format}
        if isinstance(model, Failure):
            yield identity | {"error": model.error}
            continue
        ratios = {
            f"{key}_ratio": round(getattr(model.totals, key) / base, 6)
            if (base := getattr(reports[0].totals, key))
            else None
            for key in ("macs", "flops", "params")
        }
        yield {
            **identity,
            "error": "",
            "inputs": " ".join(shape_text(item.shape) for item in model.inputs),
            **_figures(model.totals),
            **ratios,
            "convention": model.convention,
            "training": model.training,
            "certainty": model.certainty,
            "validation": model.validation.status,
            **({} if model.totals.tool_flops is None else {"tool_flops": model.totals.tool_flops}),
            **_serving(model),
        }


def _serving(report: Report) -> Record:
    unmasked = report.totals.unmasked_macs
    record: dict[str, Any] = {} if unmasked is None else {"unmasked_macs": unmasked}
    if tokens := report.tokens:
        names = ("prompt", "generated", "flops_per_token", "cache_bytes", "cache_bytes_per_token")
        record |= {"active_params": report.totals.active_params, **{name: getattr(tokens, name) for name in names}}
        record |= {"prefill_flops": tokens.prefill.flops, "decode_flops": tokens.decode.flops}
    if step := report.step:
        record |= {name: getattr(step, name) for name in ("peak_bytes", "largest_batch", "gpu_hours")}
    if device := report.device:
        names = ("needed_bytes", "fits", "longest_context", "least_seconds", "most_tokens_per_second")
        record |= {"device": device.name, **{name: getattr(device, name) for name in names}}
    return record
