"""Fit the speed estimate's constants: `python benchmarks/fit_serving.py FOLDER`.

The folder has a configuration for each model, and `measured.csv` with the columns model, device, gpus, weight_type,
cache_type, batch, prompt, generate and tokens_per_second. docs/serving.md says where the measurements are published.
"""

import csv
import pickle
import sys
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from onnxflops._api import tasks
from onnxflops._api.options import read_options
from onnxflops._count.method import Method
from onnxflops._planning.devices import read_device
from onnxflops._planning.estimate import COSTS, amounts_of
from onnxflops._planning.on_device import on_device
from onnxflops._planning.roofline import peaks_for
from onnxflops._planning.target import Target

CACHE = Path(__file__).parents[1] / "build" / "benchmarks" / "serving"


def counted(folder: Path, row: dict[str, str]):
    """One sequence, since the estimate scales a count to any batch."""
    sizes = {name: int(row[name]) for name in ("prompt", "generate")}
    types = {name: row[name] or None for name in ("weight_type", "cache_type")}
    file = CACHE / "-".join(map(str, (row["model"], *sizes.values(), *types.values())))
    if not file.exists():
        report = tasks.count(str(folder / row["model"]), read_options(device="h100", **sizes, **types), lambda _: None)
        file.write_bytes(pickle.dumps(report))
    return pickle.loads(file.read_bytes()), Method(**types)


def fitted(amounts, seconds):
    """Least squares of the logarithms, so that a run that is twice too fast weighs as one twice too slow."""
    scale = np.array(COSTS)
    return scale * np.exp(least_squares(lambda x: np.log(amounts @ (scale * np.exp(x)) / seconds), 0 * scale).x)


def main(folder: Path) -> None:
    CACHE.mkdir(parents=True, exist_ok=True)
    with (folder / "measured.csv").open() as file:
        rows = list(csv.DictReader(file))
    found, too_many = [], 0
    for row in rows:
        (report, method), device = counted(folder, row), read_device(row["device"])
        batch, gpus = int(row["batch"]), int(row["gpus"])
        found.append(amounts_of(report, batch, gpus, peaks_for(report, device, method).mean, device.bandwidth))
        too_many += batch > on_device(report, Target(device, gpus=gpus), method).device.most_sequences
    amounts, models = np.array(found), np.array([row["model"] for row in rows])
    seconds = np.array([int(row["batch"]) / float(row["tokens_per_second"]) for row in rows])
    memory, compute, *latencies = fitted(amounts, seconds)
    print(f"{len(rows)} runs, of which {too_many} would not fit")
    print(f"shares of the bandwidth and the peak: {1 / memory:.2f}, {1 / compute:.2f}")
    print("microseconds for a block, a doubling and routing:", np.round(1e6 * np.array(latencies)))
    ratios = np.empty(len(rows))  # of the measured speed to the expected
    for model in dict.fromkeys(models):
        own = models == model
        ratios[own] = amounts[own] @ fitted(amounts[~own], seconds[~own]) / seconds[own]
        print(f"{model} left out: {own.sum()} runs, median error {np.median(abs(ratios[own] - 1)):.0%}")
    print(
        f"all: median error {np.median(abs(ratios - 1)):.0%}, nine in ten in", np.percentile(ratios, (5, 95)).round(2)
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
