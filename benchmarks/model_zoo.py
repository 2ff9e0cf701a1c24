"""200 small Keras models: one `compare` against a loop of single counts. `model_zoo.py N` loops over only N of them."""

import contextlib
import sys
import threading

import psutil

from measure import ONNXFLOPS, made, run

zoo = made("zoo")
models = sorted(zoo.glob("*.keras"))
resident: list[int] = []
finished = threading.Event()


def watch_memory() -> None:
    while not finished.wait(0.5):
        with contextlib.suppress(psutil.NoSuchProcess):
            resident.append(sum(child.memory_info().rss for child in psutil.Process().children(recursive=True)))


threading.Thread(target=watch_memory, daemon=True).start()
together = run([*ONNXFLOPS, "compare", zoo, "--jobs", "2", "--no-cache", "--format", "csv"]).seconds
finished.set()
quarters = [max(resident[len(resident) * part // 4 : len(resident) * (part + 1) // 4]) / 1e6 for part in range(4)]
print(f"compare --jobs 2: {together:.1f} s")
print(f"peak of all its processes in each quarter of the run: {', '.join(f'{size:.0f}' for size in quarters)} MB")

wanted = int(sys.argv[1]) if len(sys.argv) > 1 else len(models)
sample = [models[index * len(models) // wanted + index % (len(models) // wanted)] for index in range(wanted)]
looped = run(*([*ONNXFLOPS, "count", model, "--no-cache"] for model in sample)).seconds
print(f"a loop over {len(sample)} of them: {looped:.1f} s")
print(f"the loop's time for each model over compare's: {looped / len(sample) / (together / len(models)):.1f}")
