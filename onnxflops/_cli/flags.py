"""The groups of options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Unpack, get_args

from typer import Argument, Option

from onnxflops._api.options import CountOptions, Options, read_options
from onnxflops._api.syntax import (
    parse_bandwidth,
    parse_bytes,
    parse_device_memory,
    parse_dim,
    parse_peak_flops,
    parse_percentage,
    parse_size,
    parse_value,
)
from onnxflops._compare.gates import Gates
from onnxflops._count.method import ConventionName, Method
from onnxflops._render import VIEWERS
from onnxflops._render.rows import TREE_ROWS, By, View
from onnxflops_ir.errors import ModelError
from onnxflops_ir.limits import DEFAULT_TIMEOUT
from onnxflops_ir.training import Optimizer, Precision, Shard

Format = Literal["table", "json", "csv", "markdown", "latex", "html", "netron", "model-explorer"]
_NOT_WRITTEN = (".docx", ".jpg", ".pdf", ".png", ".svg", ".xls", ".xlsx")  # any other ending gets the plain table
_FORMATS_BY_SUFFIX: dict[str, Format] = {
    ".md": "markdown",
    ".tex": "latex",
    ".htm": "html",
    **{f".{f}": f for f in get_args(Format)},
}
_TOOLS = ", ".join(get_args(ConventionName)[1:])

Model = Annotated[
    str, Argument(metavar="MODEL", help="A file or folder, FILE.py:NAME, or hf:, timm: or torchvision:NAME.")
]
NoValidate = Annotated[bool, Option("--no-validate", help="Do not compare with the original model.")]
Many = list[str] | None


def _of_training(metavar: str | None, text: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=f"With --training: {text[0].lower()}{text[1:]}")


class Reading(NamedTuple):
    input_shape: Annotated[Many, Option(metavar="SHAPE", help="[NAME=]1,224,224,3[:int64]. Repeatable.")] = None
    dim: Annotated[Many, Option(metavar="NAME=N", help="Bind a named dimension. Repeatable.")] = None
    batch: Annotated[int | None, Option(metavar="N", help="The batch size; an unknown one is 1.")] = None
    input_value: Annotated[Many, Option(metavar="NAME=VALUE", help="Fill an input, as in sr=16000.")] = None
    input_data: Annotated[Path | None, Option(metavar="NPZ", help="Real inputs, for validating and measuring.")] = None
    output_node: Annotated[Many, Option(metavar="NAME", help="Where the graph ends. Repeatable.")] = None
    signature: Annotated[str | None, Option(metavar="NAME", help="Of a SavedModel or a TFLite file.")] = None
    trust_code: Annotated[bool, Option("--trust-code", help="Load files that can run code.")] = False
    timeout: Annotated[float, Option(metavar="S", help="Seconds for one model.")] = DEFAULT_TIMEOUT

    def options(self, **more: Unpack[CountOptions]) -> Options:
        """Each option is the keyword of `count` that has its name, once it is parsed."""
        own = self._asdict()
        own["input_shapes"], own["output_nodes"] = own.pop("input_shape") or None, own.pop("output_node")
        own["dims"] = dict(map(parse_dim, own.pop("dim") or ()))
        own["input_values"] = dict(map(parse_value, own.pop("input_value") or ()))
        return read_options(**own, **more)


class Counting(NamedTuple):
    convention: Annotated[ConventionName, Option(metavar="NAME", help=f"Count as {_TOOLS} would.")] = "default"
    training: Annotated[bool, Option("--training", help="Count a training step, with its memory.")] = False
    skip_zeros: Annotated[bool, Option("--skip-zeros", help="Also give the MACs without zero weights.")] = False
    skip_masked: Annotated[bool, Option("--skip-masked", help="Also give the MACs without masked scores.")] = False
    prompt: Annotated[int | None, Option(metavar="N", help="Tokens that a language model reads.")] = None
    generate: Annotated[int | None, Option(metavar="M", help="Tokens that it writes, with its cache.")] = None
    weight_type: Annotated[str | None, Option(metavar="TYPE", help="The weights' bytes as bf16, int4, q4_k…")] = None
    cache_type: Annotated[str | None, Option(metavar="TYPE", help="The cache's bytes in another type.")] = None
    device: Annotated[str | None, Option(metavar="NAME", help="Whether it fits, and how fast: h100, auto…")] = None
    gpus: Annotated[int | None, Option(metavar="N", help="Split it over N such devices.")] = None
    peak_flops: Annotated[str | None, Option(metavar="SIZE", help="Your own device's FLOP/s, such as 2T.")] = None
    bandwidth: Annotated[str | None, Option(metavar="SIZE", help="Its bytes per second, such as 50G.")] = None
    device_memory: Annotated[str | None, Option(metavar="SIZE", help="Its memory, such as 16GiB.")] = None
    tokens_per_second: Annotated[float | None, Option(metavar="N", help="A measured rate, for the MFU.")] = None
    optimizer: Annotated[Optimizer | None, _of_training("NAME", f"{', '.join(get_args(Optimizer))}.")] = None
    precision: Annotated[Precision | None, _of_training("NAME", f"{', '.join(get_args(Precision))}.")] = None
    checkpointing: Annotated[bool, _of_training(None, "Compute each block again.", "--checkpointing")] = False
    lora: Annotated[int | None, _of_training("RANK", "Train adapters on the linear layers.")] = None
    shard: Annotated[Shard | None, _of_training("NAME", f"Over --gpus: {', '.join(get_args(Shard))}.")] = None
    train_tokens: Annotated[str | None, _of_training("SIZE", "Give the GPU-hours for so many, such as 1T.")] = None
    mfu: Annotated[str | None, _of_training("PERCENT", "For those hours; 40% by default.")] = None
    no_validate: NoValidate = False
    no_cache: Annotated[bool, Option("--no-cache", help="Neither read nor write the cache.")] = False

    def options(self, reading: Reading) -> Options:
        """Each option is the keyword of `count` that has its name, but for a device's figures and the negations."""
        own = self._asdict()
        device = {
            "name": own["device"],
            "peak_flops": parse_peak_flops(own.pop("peak_flops")),
            "bandwidth": parse_bandwidth(own.pop("bandwidth")),
            "memory": parse_device_memory(own.pop("device_memory")),
        }
        own["device"] = {key: figure for key, figure in device.items() if figure is not None} or None
        own["validate"], own["cache"] = not own.pop("no_validate"), not own.pop("no_cache")
        return reading.options(**own)


class Writing(NamedTuple):
    format: Annotated[
        Format | None,
        Option("--format", metavar="NAME", help=f"{', '.join(get_args(Format))}; or by the ending of -o."),
    ] = None
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write the result to FILE.")] = None

    @property
    def chosen_format(self) -> Format:
        suffix = self.output.suffix.lower() if self.output else ""
        if suffix in _NOT_WRITTEN and not self.format:
            raise ModelError(f"There is no {suffix} output. End -o in {', '.join(_FORMATS_BY_SUFFIX)} or .txt.")
        return self.format or _FORMATS_BY_SUFFIX.get(suffix, "table")

    def refuse_viewers(self) -> None:
        if self.chosen_format in VIEWERS:
            raise ModelError(f"--format {self.format} holds one model's count. Use it with `onnxflops count`.")


class Rows(NamedTuple):
    by: Annotated[By | None, Option(metavar="ROWS", help="List every layer, op or node.")] = None
    depth: Annotated[int | None, Option(metavar="N", min=1, help="Add up the layers below this level.")] = None
    memory: Annotated[bool, Option("--memory", help="Show each layer's bytes in place of its work.")] = False

    def view(self) -> View:
        if self.by not in (None, "layer") and (self.memory or self.depth):
            raise ModelError(f"--memory and --depth are for rows by layer. Leave them out, or --by {self.by}.")
        return View(self.by or "layer", self.depth, self.memory, tree_rows=None if self.by or self.depth else TREE_ROWS)


class Columns(NamedTuple):
    columns: Annotated[str | None, Option(metavar="NAMES", help="A table of these alone, such as params,macs.")] = None
    round: Annotated[bool, Option("--round", help="Write 25.6 M for 25,557,032 in that table.")] = False

    def applied(self, view: View, writing: Writing) -> View:
        if writing.chosen_format not in ("table", "latex", "markdown", "csv") and (self.columns or self.round):
            raise ModelError("--columns and --round are for LaTeX, Markdown and CSV. Leave them out.")
        rows = view.tree_rows if writing.chosen_format == "table" else None
        if self.columns:
            from onnxflops._render.columns import read_columns

            view = view._replace(columns=read_columns(self.columns))
        return view._replace(tree_rows=rows, round=self.round)


class Limits(NamedTuple):
    max_macs: Annotated[str | None, Option(metavar="SIZE", help="Fail above this, such as 600M.")] = None
    max_flops: Annotated[str | None, Option(metavar="SIZE", help="Fail above this, such as 1.5G.")] = None
    max_params: Annotated[str | None, Option(metavar="SIZE", help="Fail above this, such as 4M.")] = None
    max_memory: Annotated[str | None, Option(metavar="BYTES", help="Of peak activations, or of a training step.")] = (
        None
    )
    max_weight_bytes: Annotated[str | None, Option(metavar="BYTES", help="Of the weights, such as 1MB.")] = None
    strict: Annotated[bool, Option("--strict", help="Fail if any node is uncounted.")] = False
    baseline: Annotated[Path | None, Option(metavar="JSON", help="Fail on growth against this report.")] = None
    max_growth: Annotated[str | None, Option(metavar="PERCENT", help="The growth to allow; 0% by default.")] = None

    def gates(self, method: Method) -> Gates:
        if self.max_growth is not None and self.baseline is None:
            raise ModelError("--max-growth needs something to grow from. Add --baseline REPORT.json.")
        baseline = None
        if self.baseline is not None:
            from onnxflops._api.saved_reports import read_baseline

            baseline = read_baseline(self.baseline)
        in_bytes = {"memory": self.max_memory, "weight-bytes": self.max_weight_bytes}
        sizes = {"macs": self.max_macs, "flops": self.max_flops, "params": self.max_params}
        gates = Gates(
            {measure: parse_size(size) for measure, size in sizes.items() if size is not None}
            | {measure: parse_bytes(size) for measure, size in in_bytes.items() if size is not None},
            method,
            self.strict,
            baseline,
            parse_percentage(self.max_growth or "0"),
        )
        gates.check_baseline()
        return gates
