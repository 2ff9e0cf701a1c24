"""200 small Keras models: one `compare` against single counts, with the same number of jobs on both sides.

`model_zoo.py N` counts only N of them singly.
"""

import contextlib
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from measure import ONNXFLOPS, made, run

JOBS = 2

zoo = made("zoo")
models = sorted(zoo.glob("*.keras"))
resident: list[int] = []
finished = threading.Event()


def watch_memory() -> None:
    while not finished.wait(0.5):
        with contextlib.suppress(psutil.NoSuchProcess):
            resident.append(sum(child.memory_info().rss for child in psutil.Process().children(recursive=True)))


threading.Thread(target=watch_memory, daemon=True).start()
together = run([*ONNXFLOPS, "compare", zoo, "--jobs", str(JOBS), "--no-cache", "--format", "csv"]).seconds
finished.set()
quarters = [max(resident[len(resident) * part // 4 : len(resident) * (part + 1) // 4]) / 1e6 for part in range(4)]
print(f"compare --jobs {JOBS}: {together:.1f} s")
print(f"peak of all its processes in each quarter of the run: {', '.join(f'{size:.0f}' for size in quarters)} MB")

wanted = int(sys.argv[1]) if len(sys.argv) > 1 else len(models)
sample = [models[index * len(models) // wanted + index % (len(models) // wanted)] for index in range(wanted)]
start = time.perf_counter()
with ThreadPoolExecutor(JOBS) as pool:
    list(pool.map(run, ([*ONNXFLOPS, "count", model, "--no-cache"] for model in sample)))
singly = time.perf_counter() - start
print(f"single counts of {len(sample)} of them, {JOBS} at a time: {singly:.1f} s")
print(f"their time for each model over compare's: {singly / len(sample) / (together / len(models)):.1f}")
