"""Numbers and sentences that every format shares."""

from __future__ import annotations

import unicodedata

from onnxflops._report.results import Report, TensorInfo
from onnxflops._report.summaries import shape_text

_PREFIXES = ("", "K", "M", "G", "T", "P", "E")
_TOOL_HEADINGS = {
    "tf-profiler": "tf.profiler float_ops",
    "torch": "FlopCounterMode FLOPs",
    "fvcore": "fvcore FLOPs",
    "tflite-flops": "tflite-flops FLOPS",
    "thop": "thop MACs",
    "ultralytics": "ultralytics-thop MACs",
    "ptflops": "ptflops MACs",
    "torchinfo": "torchinfo mult-adds",
}


def printable(text: str) -> str:
    """A name from a model, with control and direction characters escaped so that they cannot act."""
    if text.isprintable():
        return text
    return "".join(ascii(char)[1:-1] if unicodedata.category(char)[0] in "CZ" else char for char in text)


def rounded(number: float, unit: str = "", digits: int = 4) -> str:
    """With a decimal prefix: 300.8 M."""
    for prefix in _PREFIXES:
        if abs(number) < 1000 - 500 / 10**digits or prefix == _PREFIXES[-1]:
            break
        number /= 1000
    text = f"{number:.0f}" if not prefix and number == int(number) else f"{number:#.{digits}g}".removesuffix(".")
    return f"{text} {prefix}{unit}".rstrip()


def size(count: float) -> str:
    return rounded(count, "B")


def parameters(count: int, digits: int = 4) -> str:
    """Billions are B, as in a model's name."""
    return rounded(count, digits=digits).replace("G", "B")


def roughly(number: float, digits: int = 2) -> str:
    """For an estimate: 1,300."""
    return f"{float(f'{number:.{digits}g}'):,.10g}"


def share(part: float, whole: float) -> str:
    if not part:
        return ""
    return "<0.1%" if part / whole < 0.0005 else f"{part / whole:.1%}"


def tensor_text(tensor: TensorInfo) -> str:
    return f"{tensor.name} {shape_text(tensor.shape)} {tensor.dtype}"


def at_least(report: Report) -> str:
    return "≥ " if report.certainty == "lower_bound" else ""


def certainty_line(report: Report) -> str:
    if report.certainty == "lower_bound":
        count = len(report.uncounted)
        return f"lower bound: {count:,} {'node is' if count == 1 else 'nodes are'} uncounted"
    return "exact" if report.certainty == "exact" else "measured: it holds for the input that was run"


def rule_line(report: Report) -> str:
    rule = report.rule if report.convention == "default" else f"as {report.convention} counts: {report.rule}"
    return f"{rule}; forward and backward" if report.training else rule


def params_line(report: Report) -> str:
    trainable = report.totals.trainable_params
    if report.params_from == "weight_tensors":
        return "from the file's weight tensors"
    return "the framework's own" + ("" if trainable is None else f"; {trainable:,} trainable")


def tool_remark(report: Report) -> str:
    """Follows the tool's own figure, which people set beside the GFLOPs of YOLO's summary."""
    return " (YOLO's summary prints twice this)" if report.convention == "ultralytics" else ""


def tool_heading(convention: str) -> str:
    """The tool's name, and its own word for the figure."""
    return _TOOL_HEADINGS.get(convention, convention)
