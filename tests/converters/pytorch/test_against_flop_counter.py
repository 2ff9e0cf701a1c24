"""The architectures of the benchmark. The full-size ones are on the meta device."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from converters.pytorch.torch_parts import count
from torch_models import FULL_SIZE, TINY

# Our MACs less FlopCounterMode's.
DIFFERENCES = {
    # It has no formula for the grouped product: layers × tokens × chosen experts × three matrices.
    "mixtral": 2 * 16 * 2 * 3 * 32 * 64,
}


def their_macs(model, inputs):
    """Less the rotary table, an outer product that older releases of transformers write as a matmul."""
    if hasattr(model, "config") and model.device.type == "meta":  # which lacks the tokens and masks that these read
        for part in model.modules():
            part.warn_if_padding_and_no_attention_mask = lambda *_: None
            part.attn_implementation = model.config._attn_implementation = "eager"
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model(**inputs)
    rotary = sum(sum(row.values()) for name, row in counter.get_flop_counts().items() if name.endswith("rotary_emb"))
    return (counter.get_total_flops() - rotary) // 2


@pytest.mark.parametrize("name", [*TINY, *FULL_SIZE])
def test_macs_equal_flop_counter_modes(name):
    pytest.importorskip("timm" if name.startswith("timm/") else "transformers")
    with torch.device("cpu" if name in TINY else "meta"):
        model, inputs = (TINY | FULL_SIZE)[name]()
    report = count(model, example_inputs=inputs)
    with sdpa_kernel(SDPBackend.MATH):  # see the next test
        assert report.totals.macs - their_macs(model, inputs) == DIFFERENCES.get(name, 0)
    assert report.totals.params == sum(weight.numel() for weight in model.parameters())
    assert report.certainty == "exact"
    assert report.validation.status == ("passed" if name in TINY else "skipped"), report.validation.detail


@pytest.mark.skipif(torch.__version__ >= "2.16", reason="it has a formula for that kernel")
def test_flop_counter_mode_misses_the_cpus_fused_attention():
    model, inputs = TINY["bert"]()
    layers, tokens, width = 2, 16, 32
    ours = count(model, example_inputs=inputs, validate=False).totals.macs
    assert ours - their_macs(model, inputs) == layers * 2 * tokens * tokens * width
