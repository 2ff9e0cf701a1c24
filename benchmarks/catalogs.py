"""One model of each timm module, and all of torchvision's classifiers, beside their published MACs and parameters.

timm_published.csv has figures from timm's results/benchmark-infer-amp-nchw-pt291-cu128-4090.csv. torchvision's are
those of each model's default weights. A model that differs by over 2% is counted again as fvcore would.
"""

import csv
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import timm
from torchvision import models

import onnxflops

WITHIN = 0.02


class Published(NamedTuple):
    name: str
    shape: tuple[int, ...] | None
    params: float
    macs: float
    last_digit: float  # of the MACs


def published() -> Iterator[Published]:
    with Path(__file__).with_name("timm_published.csv").open() as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        shape = (1, 3, int(row["side"]), int(row["side"]))
        yield Published(
            f"timm:{row['model']}", shape, float(row["million_params"]) * 1e6, float(row["gmacs"]) * 1e9, 1e7
        )
    listed = {row["model"] for row in rows}
    for module in timm.models.list_modules():
        if listed.isdisjoint(names := timm.list_models(module=module)):
            yield Published(f"timm:{names[0]}", None, 0, 0, 0)
    for name in models.list_models(models):
        weights = models.get_model_weights(name).DEFAULT
        meta, side = weights.meta, weights.transforms().crop_size[0]
        yield Published(f"torchvision:{name}", (1, 3, side, side), meta["num_params"], meta["_ops"] * 1e9, 1e6)


def cause(item: Published, report: onnxflops.Report) -> str:
    if abs(report.totals.macs - item.macs) <= item.last_digit / 2:
        return "the published figure is rounded"
    printed = onnxflops.count(item.name, input_shapes=item.shape, convention="fvcore", validate=False).totals.tool_flops
    attention = sum(node.macs for node in report.nodes if node.family == "attention")
    for figure, source in ((printed or 0, "fvcore's"), ((printed or 0) + attention, "fvcore's with unfused attention")):
        if abs(figure - item.macs) <= item.last_digit / 2:
            return f"the published figure is {source}"
    return "unexplained"


def main() -> None:
    items, outcomes = list(published()), Counter[str]()
    arguments = [item.name + (f"@{','.join(map(str, item.shape))}" if item.shape else "") for item in items]
    for item, report in zip(items, onnxflops.compare(arguments, jobs=2).models, strict=True):
        if not isinstance(report, onnxflops.Report):
            outcome = f"failed: {report.error}"
        elif not item.macs:
            outcome = "nothing is published"
        else:
            totals = report.totals
            outcome = "within 2%" if abs(totals.macs / item.macs - 1) <= WITHIN else cause(item, report)
            if abs(totals.params / item.params - 1) > WITHIN:
                outcome += f"; {totals.params:,} parameters for {item.params:,.0f}"
            print(f"{item.name}: {totals.macs / 1e9:.3f} G for {item.macs / 1e9:g}, {report.certainty}: {outcome}")
        outcomes[f"{item.name.partition(':')[0]}: {outcome}"] += 1
    print("\n".join(f"{count:3} {outcome}" for outcome, count in sorted(outcomes.items())))


if __name__ == "__main__":
    main()
