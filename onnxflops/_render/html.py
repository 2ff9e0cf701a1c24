"""One HTML file that needs no network. Jinja escapes the text, and the script draws the charts from embedded JSON."""

from __future__ import annotations

import html
from dataclasses import asdict
from operator import attrgetter
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from onnxflops._render import words
from onnxflops._render.comparison_blocks import findings, totals_table
from onnxflops._render.language_blocks import serving_table
from onnxflops._render.profile_blocks import profile_facts, time_sums, whole_seconds
from onnxflops._render.report_blocks import heading, phase_table, reconciliation_table, resources, verdicts
from onnxflops._render.rows import View
from onnxflops._render.training_blocks import PARTS, saved_table
from onnxflops._render.tree import folded_paths
from onnxflops._report.comparison import Comparison
from onnxflops._report.profile import Profile
from onnxflops._report.results import Report
from onnxflops._report.serving import Context, bytes_on_one
from onnxflops._report.summaries import flops_by_family, shape_text
from onnxflops._report.training import TrainingStep
from onnxflops._version import VERSION

_SCRIPTS = ("dom.js", "model.js", "plot.js", "charts.js", "planning.js", "treemap.js", "table.js", "page.js")
_MOST_IN_DETAIL = 40  # models whose nodes are embedded; the table of totals holds all
_MOST_SAVED = 8
_bytes_of = attrgetter("weight_bytes", "bytes_read", "bytes_written", "peak_activation_bytes", "arithmetic_intensity")


def render(result: Report | Comparison, view: View) -> str:
    loader = PackageLoader("onnxflops._render", "page")
    environment = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    comparison = result if isinstance(result, Comparison) else None
    models = [result] if isinstance(result, Report) else result.models
    reports = [(place, model) for place, model in enumerate(models, 1) if isinstance(model, Report)]
    detailed = reports[:_MOST_IN_DETAIL]
    return environment.get_template("page.html.jinja").render(
        title=f"{len(result.models):,} models compared" if isinstance(result, Comparison) else result.model.name,
        version=VERSION,
        style=loader.get_source(environment, "page.css")[0],
        script="".join(loader.get_source(environment, name)[0] for name in _SCRIPTS),
        totals=comparison and totals_table(comparison),
        serving=comparison and serving_table(comparison),
        has_contexts=any(report.tokens and report.tokens.contexts for _, report in detailed),
        has_speeds=any(report.device and report.device.speeds for _, report in detailed),
        findings=comparison and findings(comparison),
        failed=len(models) - len(reports),
        left_out=len(reports) - len(detailed),
        models=[_section(report) for _, report in detailed],
        data=[_data(report, place if comparison else None) for place, report in detailed],
    )


def notebook_frame(result: Report | Comparison) -> str:
    """In a frame of its own, so that the page's style and script leave the notebook alone."""
    page = html.escape(render(result, View()))
    return f'<iframe sandbox="allow-scripts" srcdoc="{page}" style="width:100%;height:720px;border:0"></iframe>'


def _section(report: Report) -> dict[str, Any]:
    totals, bound = report.totals, words.at_least(report)
    figures = [("MACs", totals.macs, bound), ("FLOPs", totals.flops, bound), ("Parameters", totals.params, "")]
    if totals.active_params not in (None, totals.params):
        figures.append(("Active parameters", totals.active_params or 0, ""))
    if totals.unmasked_macs is not None:
        figures.append(("MACs without masked scores", totals.unmasked_macs, bound))
    if totals.tool_flops is not None:
        figures.append((f"What {report.convention} prints{words.tool_remark(report)}", totals.tool_flops, ""))
    if totals.nonzero_macs is not None:
        figures.append(("MACs without zero weights", totals.nonzero_macs, bound))
    return {
        "cards": [
            (label, sign + (words.parameters if "arameters" in label else words.rounded)(count), f"{sign}{count:,}")
            for label, count, sign in figures
        ],
        "saved": report.step and saved_table(report.step, _MOST_SAVED),
        "params": words.params_line(report),
        "facts": [*heading(report), *resources(report), *verdicts(report)],
        "phases": phase_table(report, "{:,}".format),
        "reconciliation": reconciliation_table(report) if report.reconciliation else None,
        "timing": report.profile and profile_facts(report.profile),
        "time_sums": report.profile and time_sums(report.profile),
    }


def _data(report: Report, place: int | None) -> dict[str, Any]:
    """Counts are strings, which the script reads as BigInt: a JavaScript number is exact only up to 2**53."""
    name, device = words.printable(report.model.name), report.device
    return {
        "name": name,
        "place": place,
        "label": f"#{place} {name}" if place else name,
        "partial": report.certainty == "lower_bound",
        "separator": report.layer_separator,
        "families": flops_by_family(report),
        "layers": [
            [
                words.printable(layer.name),
                [words.printable(level) for level in layer.path or (layer.name,)],
                [words.printable(level) for level in folded],
                *map(str, (layer.macs, layer.flops, layer.params)),
                *_bytes_of(layer.memory),
            ]
            for layer, folded in zip(report.layers, folded_paths(report), strict=True)
        ],
        "nodes": [
            [
                *map(words.printable, (n.name, n.layer, n.op)),
                n.family,
                shape_text(n.output_shape),
                str(n.macs),
                str(n.flops),
                words.printable(n.formula),
                "decode" if report.tokens and n.name.startswith("decode/") else n.phase,
            ]
            for n in report.nodes
        ],
        "contexts": [
            {
                "tokens": context.tokens,
                "bytes": _held_by_one(weight_bytes, context, device.gpus if device else 1),
                "flops": context.step.flops,
            }
            for context in (report.tokens.contexts if report.tokens else ())
            if (weight_bytes := report.totals.memory.weight_bytes) is not None
        ],
        "capacity": device and device.memory_bytes and [words.printable(device.name), device.memory_bytes],
        "speeds": [asdict(speed) for speed in (device.speeds if device else ())],
        "step": report.step and _step_data(report.step),
        "profile": report.profile and _profile_data(report.profile),
    }


def _held_by_one(weight_bytes: int, context: Context, gpus: int) -> int:
    cache = context.cache_bytes if gpus == 1 else round(bytes_on_one(context.cache_groups, gpus))
    return weight_bytes // gpus + cache + context.activation_bytes


def _step_data(step: TrainingStep) -> dict[str, Any]:
    moments = [
        {"phase": held.phase, "layer": words.printable(held.layer), "sizes": [getattr(held, part) for part in PARTS]}
        for held in step.timeline
    ]
    return {"parts": list(PARTS.values()), "moments": moments}


def _profile_data(profile: Profile) -> dict[str, Any]:
    layers = [
        asdict(layer)
        | {"name": words.printable(layer.name), "fused_layers": list(map(words.printable, layer.fused_layers))}
        for layer in profile.layers
    ]
    return asdict(profile) | {"layers": layers, "whole_seconds": whole_seconds(profile)}
