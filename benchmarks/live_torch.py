"""Live PyTorch models beside FlopCounterMode in one process. Arguments: any of zoo, llama, generate and step."""

import gc
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial

import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

import onnxflops
from torch_models import FULL_SIZE, TINY


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def medians(*contenders: Callable[[], object], rounds: int) -> list[float]:
    """Seconds, after one warm-up. The contenders take turns, so that a busy moment hits them alike."""
    gc.collect()
    turns = [[seconds(call) for call in contenders] for _ in range(1 + rounds)][1:]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def flop_counter(call: Callable[..., object], inputs: dict[str, torch.Tensor]) -> None:
    with torch.no_grad(), FlopCounterMode(display=False):
        call(**inputs)


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def zoo() -> None:
    print(f"{'':28}{'FlopCounterMode':>16}{'first':>9}{'again':>9}{'validated':>11}")
    ratios: dict[str, list[list[float]]] = {"tiny": [], "full-size": []}
    for found, models, rounds in zip(ratios.values(), (TINY, FULL_SIZE), (9, 3), strict=True):
        for name, build in models.items():
            model, inputs = build()
            peer, count = partial(flop_counter, model, inputs), partial(onnxflops.count, model, example_inputs=inputs)
            plain = partial(count, validate=False)
            peer()  # PyTorch's own first run is slow for both sides
            first = seconds(plain)
            if (validation := count().validation).status != "passed":
                sys.exit(f"{name}: validation {validation.status}: {validation.detail}")
            theirs, *ours = medians(peer, plain, count, rounds=rounds)
            found.append([own / theirs for own in (first, *ours)])
            print(f"{name:28}{1000 * theirs:13.1f} ms{columns(found[-1])}", flush=True)
    for size, found in (ratios | {"all": ratios["tiny"] + ratios["full-size"]}).items():
        print(f"{f'median of {len(found)}, {size}':44}{columns(map(statistics.median, zip(*found, strict=True)))}")


def columns(ratios: Iterable[float]) -> str:
    return "".join(f"{ratio:{width}.1f}×" for ratio, width in zip(ratios, (8, 8, 10), strict=True))


def llama() -> None:
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig()).eval()
        inputs = {"input_ids": torch.zeros(1, 128, dtype=torch.int64)}
    peer, ours = medians(
        partial(flop_counter, model, inputs), partial(onnxflops.count, model, input_shapes=(1, 128)), rounds=5
    )
    print(f"Llama-7B on the meta device: {ours:.2f} s, {ours / peer:.1f}× its time; peak {peak_megabytes():.0f} MB")


def generate() -> None:
    model, inputs = TINY["llama"]()

    def write(tokens: int, **prompt: torch.Tensor) -> None:
        model.generate(**prompt, min_new_tokens=tokens, max_new_tokens=tokens)

    def record(tokens: int) -> None:
        with onnxflops.record(validate=False):
            write(tokens, **inputs)

    record(2)
    before = peak_megabytes()
    for tokens in (100, 1000):
        gc.collect()
        peer = seconds(partial(flop_counter, partial(write, tokens), inputs))
        ours = seconds(partial(record, tokens))
        each = f"{1000 * ours / tokens:.0f} ms and {(peak_megabytes() - before) / tokens:.2f} MB a token"
        print(f"{tokens:5} generated tokens: {each}, {ours / peer:.1f}× its time", flush=True)


def step() -> None:
    model, inputs = TINY["llama"]()
    optimizer = torch.optim.AdamW(model.train().requires_grad_().parameters())

    def train(watching: Callable[[], AbstractContextManager[object]]) -> None:
        with watching():
            model(**inputs, labels=inputs["input_ids"]).loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    counters = partial(FlopCounterMode, display=False), partial(onnxflops.record, validate=False)
    peer, ours = medians(*(partial(train, counter) for counter in counters), rounds=9)
    print(f"A training step: {1000 * ours:.0f} ms, {ours / peer:.1f}× its time")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("zoo", "llama", "generate", "step"):  # each in a fresh process, for its peak memory
        process = multiprocessing.get_context("spawn").Process(target=globals()[part])
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(process.exitcode)
