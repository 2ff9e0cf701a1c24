"""A Flax transformer of Llama-7B's sizes, from shapes alone: our count against XLA's cost analysis."""

import sys

import jax
import jax.numpy as jnp
from flax import linen

LAYERS, WIDTH, HEADS, HIDDEN, WORDS, TOKENS = 32, 4096, 32, 11008, 32000, 128
IDS = jax.ShapeDtypeStruct((1, TOKENS), jnp.int32)
MACS = TOKENS * (LAYERS * (4 * WIDTH**2 + 2 * TOKENS * WIDTH + 3 * WIDTH * HIDDEN) + WIDTH * WORDS)


class Block(linen.Module):
    @linen.compact
    def __call__(self, x, mask):
        x = x + linen.MultiHeadDotProductAttention(HEADS, use_bias=False)(linen.RMSNorm()(x), mask=mask)
        y = linen.RMSNorm()(x)
        gate, up = (linen.Dense(HIDDEN, use_bias=False)(y) for _ in range(2))
        return x + linen.Dense(WIDTH, use_bias=False)(linen.silu(gate) * up), None


class Transformer(linen.Module):
    scanned: bool

    @linen.compact
    def __call__(self, ids):
        x, mask = linen.Embed(WORDS, WIDTH)(ids), linen.make_causal_mask(ids)
        if self.scanned:
            stack = {"variable_axes": {"params": 0}, "split_rngs": {"params": True}, "in_axes": linen.broadcast}
            x, _ = linen.scan(Block, length=LAYERS, **stack)()(x, mask)
        else:
            for _ in range(LAYERS):
                x, _ = Block()(x, mask)
        return linen.Dense(WORDS, use_bias=False)(linen.RMSNorm()(x))


def ours(model):
    import onnxflops

    totals = onnxflops.count(model, example_inputs=IDS).totals
    assert totals.macs == MACS, totals.macs
    return f"{totals.flops:,} FLOPs, {totals.params:,} parameters"


def xla(model):
    variables = jax.eval_shape(model.init, jax.random.key(0), IDS)
    return f"{jax.jit(model.apply).lower(variables, IDS).cost_analysis()['flops']:,.0f} FLOPs"


if __name__ == "__main__":
    if sys.argv[1:]:
        print({"ours": ours, "xla": xla}[sys.argv[1]](Transformer(sys.argv[2] == "scanned")))
        sys.exit()
    from measure import side_by_side

    for form in ("unrolled", "scanned"):
        contenders = {f"{name}, {form}": [[sys.executable, __file__, name, form]] for name in ("ours", "xla")}
        our_run, their_run = side_by_side(contenders, rounds=3).values()
        print(f"our time over cost_analysis's: {our_run.seconds / their_run.seconds:.2f}")
    for scanned in (False, True):  # last, since a child's peak memory starts from its parent's
        print(f"{scanned=}: ours {ours(Transformer(scanned))}; cost_analysis {xla(Transformer(scanned))}")
