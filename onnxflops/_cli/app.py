"""The commands, and how their errors end the process."""

from __future__ import annotations

import io
import os
import signal
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from onnxflops._api.model_files import files_of
from onnxflops._api.options import CountOptions, Options, read_options
from onnxflops._api.running import Runner
from onnxflops._cli import console, flags
from onnxflops._errors import ModelError, describe_bug
from onnxflops._limits import DEFAULT_TIMEOUT
from onnxflops._render import render_report
from onnxflops._render.words import printable
from onnxflops._version import VERSION

FAILED, UNUSABLE = 1, 2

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
    """Count the MACs, FLOPs and parameters of a Keras, TensorFlow, TFLite, PyTorch or ONNX model.

    \b
    Examples:
      onnxflops count model.pb --input-shape 1,224,224,3
      onnxflops compare model.keras model.pt2 -o report.html

    Exit status: 0 counted; 1 a validation, a gate or one model of several failed; 2 wrong usage or an unusable file.
    """


def _options(arguments: dict[str, Any]) -> Options:
    return read_options(CountOptions, **flags.keywords(arguments))


@app.command()
def count(
    model: flags.Model,
    input_shape: flags.InputShape = None,
    dim: flags.Dim = None,
    batch: flags.Batch = None,
    input_value: flags.InputValue = None,
    input_data: flags.InputData = None,
    output_node: flags.OutputNode = None,
    signature: flags.Signature = None,
    format: flags.OutputFormat = None,
    output: flags.Output = None,
    by: flags.GroupBy = flags.By.layer,
    depth: flags.Depth = None,
    convention: flags.Convention = "default",
    training: flags.Training = False,
    skip_zeros: flags.SkipZeros = False,
    no_cache: flags.NoCache = False,
    no_validate: flags.NoValidate = False,
    trust_code: flags.TrustCode = False,
    timeout: flags.Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Count one model, layer by layer.

    \b
    Examples:
      onnxflops count model.pb --input-shape 1,224,224,3
      onnxflops count bert.onnx --dim sequence_length=128 --depth 2
      onnxflops count models.py:build -o report.json
    """
    options = _options(locals())
    console.check_output(output, files_of(model, input_data))
    with console.stage_line(model) as report_stage:
        report = Runner(report_stage).count(model, options)
    view = console.view_for(output, by, depth)
    console.deliver(render_report(report, console.chosen_format(format, output), view), output)
    if report.validation.status == "failed":
        console.say(f"Validation failed: {report.validation.detail}. Do not rely on this count.")
        raise typer.Exit(FAILED)


@app.command()
def convert(
    model: flags.Model,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The ONNX file to write.")],
    input_shape: flags.InputShape = None,
    dim: flags.Dim = None,
    batch: flags.Batch = None,
    input_value: flags.InputValue = None,
    input_data: flags.InputData = None,
    output_node: flags.OutputNode = None,
    signature: flags.Signature = None,
    no_validate: flags.NoValidate = False,
    trust_code: flags.TrustCode = False,
    timeout: flags.Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Write the ONNX model that would be counted.

    \b
    Example:
      onnxflops convert model.keras -o model.onnx
    """
    options = _options(locals())
    console.check_output(output, files_of(model, input_data))
    with console.stage_line(model) as report_stage:
        serialized, validation, notes = Runner(report_stage).run("convert", model, options)
    console.deliver(serialized, output)
    console.say("\n".join([*notes, f"Validation {validation.status}: {validation.detail}."]))
    if validation.status == "failed":
        raise typer.Exit(FAILED)


@app.command()
def validate(
    model: flags.Model,
    onnx: Annotated[Path | None, typer.Argument(metavar="[ONNX]", help="A conversion that you made.")] = None,
    input_shape: flags.InputShape = None,
    dim: flags.Dim = None,
    batch: flags.Batch = None,
    input_value: flags.InputValue = None,
    input_data: flags.InputData = None,
    output_node: flags.OutputNode = None,
    signature: flags.Signature = None,
    trust_code: flags.TrustCode = False,
    timeout: flags.Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Check that an ONNX graph computes what the original does.

    \b
    Examples:
      onnxflops validate model.tflite
      onnxflops validate model.keras exported.onnx --input-data batch.npz
    """
    options = _options(locals())
    with console.stage_line(model) as report_stage:
        validation = Runner(report_stage).run("validate", model, options, candidate=onnx)
    console.deliver(printable(f"Validation {validation.status}: {validation.detail}.") + "\n", None)
    if validation.status == "failed":
        raise typer.Exit(FAILED)


@app.command()
def ops(
    op: Annotated[str | None, typer.Argument(metavar="[OP]", help="One op, such as Conv.")] = None,
    format: Annotated[Literal["table", "markdown"], typer.Option(help="Markdown gives the whole list.")] = "table",
) -> None:
    """List the counting rules and their formulas.

    \b
    Example:
      onnxflops ops ConvTranspose
    """
    from onnxflops._render.terminal import facts, plain, to_text
    from onnxflops._rules import catalog
    from onnxflops._rules.registry import qualified_name

    if format == "markdown":
        console.deliver(catalog.markdown(), None)
        return
    rules = [(qualified_name(rule.domain, rule.op), plain(rule.description)) for rule in catalog.entries(op)]
    console.deliver(to_text([facts(rules)], console.view_for(None)), None)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # unwinds, which ends the workers
    try:
        app(prog_name="onnxflops")
    except ModelError as error:
        console.say(f"Error: {error}")
        sys.exit(UNUSABLE)
    except Exception as error:
        if os.environ.get("ONNXFLOPS_DEBUG"):
            raise
        console.say(f"Error: {describe_bug(error)}")
        sys.exit(UNUSABLE)
