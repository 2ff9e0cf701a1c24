"""The commands, and how their errors end the process."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from onnxflops._api.model_files import holds_several, identified
from onnxflops._api.running import Launcher
from onnxflops._api.syntax import parse_bandwidth, parse_peak_flops, parse_percentage
from onnxflops._cli import console
from onnxflops._cli.flags import Columns, Counting, Limits, Model, NoValidate, Reading, Rows, Writing
from onnxflops._cli.groups import with_option_groups
from onnxflops._compare.gates import Gates
from onnxflops._count.method import ProfileSettings
from onnxflops._render.blocks import Fact, Facts
from onnxflops._render.rows import View
from onnxflops._render.words import printable
from onnxflops._report.results import Report, Validation
from onnxflops._version import VERSION
from onnxflops_ir.errors import ModelError, describe_bug

FAILED, UNUSABLE = 1, 2
_DIFF_FORMATS = ("table", "json", "csv", "markdown")

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"onnxflops {VERSION}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Count the MACs, FLOPs and parameters of a Keras, TensorFlow, TFLite, PyTorch, JAX or ONNX model.

    \b
    Examples:
      onnxflops count model.pb --input-shape 1,224,224,3
      onnxflops compare model.keras model.pt2 -o report.html

    Exit status: 0 counted; 1 a validation, a gate or one model of several failed; 2 wrong usage or an unusable file.
    """


def _finish(reports: Sequence[Report], gates: Gates, failed: bool = False) -> None:
    """After the result is out: say what failed, and set the exit status."""
    for report in reports:
        failed |= _say_problems(report, gates)
    if failed:
        raise typer.Exit(FAILED)


def _say_problems(report: Report, gates: Gates) -> bool:
    problems = [f"gate failed: {breach}" for breach in gates.breaches(report)]
    if report.validation.status == "failed":
        problems.append(f"validation failed, so do not rely on the count: {report.validation.detail}")
    for problem in problems:
        console.say(f"{report.model.name}: {problem}.")
    return bool(problems)


def _validation_line(validation: Validation) -> str:
    return printable(f"Validation {validation.status}: {validation.detail}.")


@app.command()
@with_option_groups
def count(
    model: Model, reading: Reading, writing: Writing, rows: Rows, columns: Columns, counting: Counting, limits: Limits
) -> None:
    """Count one model, layer by layer.

    \b
    Examples:
      onnxflops count model.pb --input-shape 1,224,224,3
      onnxflops count bert.onnx --dim sequence_length=128 --depth 2
      onnxflops count models.py:build --max-macs 600M -o report.html
    """
    if holds_several(file := identified(model)):
        _compare([model], reading, writing, columns, counting, limits)
        return
    options, view = counting.options(reading), columns.applied(rows.view(), writing)
    gates = limits.gates(options.method)
    console.check_output(writing.output, [model], reading.input_data, limits.baseline)
    with console.stage_line(model) as report_stage:
        report = Launcher(report_stage).count(file, options)
    console.show(report, writing, view)
    _finish([report], gates)


@app.command()
@with_option_groups
def compare(
    models: Annotated[list[str], Argument(metavar="[LABEL=]MODEL...", help="Models, folders or JSON reports.")],
    reading: Reading,
    writing: Writing,
    columns: Columns,
    counting: Counting,
    limits: Limits,
    jobs: Annotated[int | None, Option(metavar="N", help="Models at once; by default the cores, up to 4.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Count on this Dask cluster.")] = None,
) -> None:
    """Put several models in one table, and explain the differences.

    \b
    Examples:
      onnxflops compare model.keras model.pt2 -o report.html
      onnxflops compare model.pb@1,224,224,3 net.py:build@1,3,224,224
      onnxflops compare R50=timm:resnet50 B0=timm:efficientnet_b0 --round -o t.tex
      onnxflops compare candidates/ --jobs 8 -o zoo.csv
    """
    _compare(models, reading, writing, columns, counting, limits, jobs, scheduler)


def _compare(
    models: list[str],
    reading: Reading,
    writing: Writing,
    columns: Columns,
    counting: Counting,
    limits: Limits,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> None:
    from onnxflops._api.many import compare_models, dask_executor
    from onnxflops._report.comparison import Failure, reports_of

    writing.refuse_viewers()
    if scheduler and jobs:
        raise ModelError("With --scheduler, the cluster's workers set how many models run at once. Leave --jobs out.")
    options, view = counting.options(reading), columns.applied(View(), writing)
    gates = limits.gates(options.method)
    console.check_output(writing.output, models, reading.input_data, limits.baseline)
    with dask_executor(scheduler) if scheduler else nullcontext() as executor, console.progress_bar() as progress:
        comparison = compare_models(models, options, jobs, executor, progress)
    console.show(comparison, writing, view)
    failures = [model for model in comparison.models if isinstance(model, Failure)]
    for failure in failures:
        console.say(f"Error: {failure.model.name}: {failure.error}")
    if len(models) > 1 and any("--input-shape" in failure.error for failure in failures):
        console.say("--input-shape is for every model. Give one model its own as in MODEL@1,3,224,224.")
    if len(failures) == len(comparison.models):
        raise typer.Exit(UNUSABLE)
    _finish(reports_of(comparison), gates, failed=bool(failures))


@app.command()
@with_option_groups
def diff(
    before: Annotated[str, Argument(metavar="BEFORE", help="A model or a JSON report.")],
    after: Annotated[str, Argument(metavar="AFTER", help="Another one. The gates apply to it.")],
    reading: Reading,
    writing: Writing,
    counting: Counting,
    limits: Limits,
) -> None:
    """Show the layers that changed, and what each adds to the difference.

    The formats are table, json, csv and markdown. --max-growth needs no --baseline: it is BEFORE.

    \b
    Examples:
      onnxflops diff model.keras model.tflite
      onnxflops diff baseline.json model.onnx --max-growth 5% -o cost.md
    """
    from onnxflops._api.many import diff_models

    if writing.chosen_format not in _DIFF_FORMATS:
        raise ModelError(f"diff writes no {writing.chosen_format}. Choose {', '.join(_DIFF_FORMATS)}, or use compare.")
    options = counting.options(reading)
    growth = None if limits.baseline or limits.max_growth is None else parse_percentage(limits.max_growth)
    gates = (limits if growth is None else limits._replace(max_growth=None)).gates(options.method)
    console.check_output(writing.output, [before, after], reading.input_data, limits.baseline)
    with console.progress_bar() as progress:
        result = diff_models(before, after, options, progress)
    if growth is not None:
        gates = replace(gates, baseline=result.before, growth=growth)
        gates.check_baseline()
    console.show(result, writing, View())
    _finish([result.after], gates, failed=_say_problems(result.before, Gates()))


@app.command()
@with_option_groups
def convert(
    model: Model,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The ONNX file to write.")],
    reading: Reading,
    no_validate: NoValidate = False,
) -> None:
    """Write the ONNX model that would be counted.

    \b
    Example:
      onnxflops convert model.keras -o model.onnx
    """
    options = reading.options(validate=not no_validate)
    console.check_output(output, [model], reading.input_data)
    with console.stage_line(model) as report_stage:
        serialized, validation, notes = Launcher(report_stage).run("convert", model, options)
    console.deliver(serialized, output)
    console.say("\n".join([*notes, _validation_line(validation)]))
    raise typer.Exit(FAILED if validation.status == "failed" else 0)


@app.command()
@with_option_groups
def validate(
    model: Model,
    reading: Reading,
    onnx: Annotated[Path | None, Argument(metavar="[ONNX]", help="A conversion that you made.")] = None,
) -> None:
    """Check that an ONNX graph computes what the original does.

    \b
    Examples:
      onnxflops validate model.tflite
      onnxflops validate model.keras exported.onnx --input-data batch.npz
    """
    with console.stage_line(model) as report_stage:
        validation = Launcher(report_stage).run("validate", model, reading.options(), candidate=onnx)
    console.deliver(_validation_line(validation) + "\n", None)
    raise typer.Exit(FAILED if validation.status == "failed" else 0)


@app.command()
@with_option_groups
def profile(
    model: Model,
    reading: Reading,
    writing: Writing,
    no_validate: NoValidate = False,
    threads: Annotated[int | None, Option(metavar="N", min=1, help="By default, one for each core.")] = None,
    runs: Annotated[int | None, Option(metavar="N", min=1, help="By default, what fits in a second or two.")] = None,
    peak_flops: Annotated[str | None, Option(metavar="SIZE", help="A target device's FLOP/s, such as 2T.")] = None,
    bandwidth: Annotated[str | None, Option(metavar="SIZE", help="Its bytes per second, such as 50G.")] = None,
) -> None:
    """Run the model, and put each layer's time beside its work.

    \b
    Examples:
      onnxflops profile model.tflite -o profile.html
      onnxflops profile model.onnx --peak-flops 2T --bandwidth 50G
    """
    writing.refuse_viewers()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    settings = ProfileSettings(threads or cores, runs, parse_peak_flops(peak_flops), parse_bandwidth(bandwidth))
    options = reading.options(validate=not no_validate)
    console.check_output(writing.output, [model], reading.input_data)
    with console.stage_line(model) as report_stage:
        report = Launcher(report_stage).run("profile", model, options, settings=settings)
    console.show(report, writing, View())
    _finish([report], Gates())


@app.command()
def ops(
    op: Annotated[str | None, Argument(metavar="[OP]", help="One op, such as Conv.")] = None,
    format: Annotated[Literal["table", "markdown"], Option(help="Markdown gives the whole list.")] = "table",
) -> None:
    """List the counting rules and their formulas.

    \b
    Example:
      onnxflops ops ConvTranspose
    """
    from onnxflops._ops import catalog
    from onnxflops._render.terminal import draw

    if format == "markdown":
        console.encode_for(format)
        console.deliver(catalog.markdown(), None)
        return
    rules = [Fact(rule.qualified_name, [rule.formula]) for rule in catalog.entries(op)]
    console.deliver(draw([Facts(rules)], console.fitted(View(), None)), None)


def run() -> int:
    """Run the command that the arguments name, and return its exit status."""
    if not os.environ.get("ONNXFLOPS_DEBUG"):
        warnings.simplefilter("ignore")  # those of the libraries are not for the command's user
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=console.IN_ASCII)
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # unwinds, which ends the workers
    # Typer builds the options of every command that it holds, so it is left only the one that is asked for.
    if asked := [item for item in app.registered_commands if item.callback and item.callback.__name__ in sys.argv[1:2]]:
        app.registered_commands = asked
    try:
        app(prog_name="onnxflops")
    except SystemExit as ending:  # typer always ends in one
        return int(ending.code or 0)
    except ModelError as error:
        console.say(f"Error: {error}")
    except Exception as error:
        if os.environ.get("ONNXFLOPS_DEBUG"):
            raise
        console.say(f"Error: {describe_bug(error)}")
    return UNUSABLE
