"""Time and peak memory of whole processes."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]
ONNXFLOPS = [sys.executable, "-m", "onnxflops"]

# pip compiles the peers as it installs them, but not an editable checkout.
for package in ("onnxflops", "onnxflops_ir", "converters"):
    compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)


@dataclass(frozen=True)
class Measurement:
    seconds: float
    megabytes: float


def made(name: str) -> Path:
    """The folder of these models, which are made on first use and kept under build/."""
    folder = Path(__file__).parents[1] / "build" / "benchmarks" / name
    if not (folder / ".complete").exists():
        folder.mkdir(parents=True, exist_ok=True)
        run([sys.executable, Path(__file__).with_name("models.py"), name, folder])
        (folder / ".complete").touch()
    return folder


def run(*commands: Command) -> Measurement:
    """The commands one after another. Memory is that of the largest single process."""
    start, peak = time.perf_counter(), 0
    for command in commands:
        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(command, stdout=log, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = status
            if status:
                log.seek(0)
                sys.exit(f"{command} failed:\n{log.read().decode(errors='replace')[-2000:]}")
        peak = max(peak, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
    return Measurement(time.perf_counter() - start, peak / 1e6)


def side_by_side(contenders: Mapping[str, Sequence[Command]], rounds: int) -> dict[str, Measurement]:
    """Medians after one warm-up. The contenders take turns, so that a busy moment hits them alike."""
    runs = [{name: run(*commands) for name, commands in contenders.items()} for _ in range(1 + rounds)][1:]
    medians = {}
    for name in contenders:
        seconds = [turn[name].seconds for turn in runs]
        medians[name] = Measurement(
            statistics.median(seconds), statistics.median(turn[name].megabytes for turn in runs)
        )
        spread = f"({min(seconds):.2f} to {max(seconds):.2f})"
        print(f"{name:28} {medians[name].seconds:7.2f} s {spread:18} {medians[name].megabytes:6.0f} MB", flush=True)
    return medians
