"""What a Meter adds to 500 steps of a small transformer with 50 lengths: `python benchmarks/meter.py`.

Each batch is trained on by a watched model and by a plain twin, in changing order, so that a busy moment hits both.
"""

import copy
import random
import time

import torch
import transformers

import onnxflops

STEPS, WARM_UP, BATCH, LENGTHS = 500, 10, 8, range(15, 65)


def main() -> None:
    config = transformers.GPT2Config(n_embd=128, n_layer=2, n_head=4, vocab_size=1000, bos_token_id=0, eos_token_id=0)
    plain = transformers.GPT2LMHeadModel(config).train()
    watched = copy.deepcopy(plain)
    optimizers = {model: torch.optim.AdamW(model.parameters()) for model in (plain, watched)}
    meter, draw = onnxflops.Meter(watched), random.Random(0)
    seconds, in_meter, flops = dict.fromkeys(optimizers, 0.0), 0.0, {}
    for step in range(STEPS):
        ids = torch.randint(1000, (BATCH, draw.choice(LENGTHS)))
        for model in draw.sample([plain, watched], 2):
            start = time.perf_counter()
            model(input_ids=ids, labels=ids).loss.backward()
            optimizers[model].step()
            optimizers[model].zero_grad()
            trained = time.perf_counter()
            if model is watched:
                flops[ids.shape[1]] = meter.step().flops
            if step >= WARM_UP:
                seconds[model] += time.perf_counter() - start
                in_meter += time.perf_counter() - trained
    errors = []
    for length, metered in flops.items():
        ids = torch.ones(BATCH, length, dtype=torch.int64)
        count = onnxflops.count(plain, example_inputs={"input_ids": ids, "labels": ids}, training=True, validate=False)
        errors.append(abs(metered / count.totals.flops - 1))
    print(
        f"{STEPS - WARM_UP} steps take {seconds[plain]:.1f} s, and {seconds[watched] / seconds[plain]:.3f} times that"
    )
    print(f"with the meter, whose own calls take {in_meter / seconds[plain]:.2%}")
    print(f"Its FLOPs differ from a count of each of {len(errors)} lengths by at most {max(errors):.4%}")


if __name__ == "__main__":
    main()
