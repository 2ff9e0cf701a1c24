"""Tokens, precisions and devices, on a decoder small enough to work out by hand."""

import json
import tomllib
from pathlib import Path

import pytest
import torch
import transformers

import onnxflops
from onnxflops._planning import devices
from onnxflops._render import render
from onnxflops._render.rows import View

WIDTH, INNER, LAYERS, VOCABULARY, POSITIONS = 32, 64, 2, 100, 1000
LAYER = 2 * WIDTH * WIDTH + 2 * WIDTH * WIDTH // 2 + 3 * WIDTH * INNER  # half as many key heads as query heads
MATRICES = LAYERS * LAYER + WIDTH * VOCABULARY
NORMS = (2 * LAYERS + 1) * WIDTH
PARAMS = MATRICES + NORMS + VOCABULARY * WIDTH
PER_TOKEN = LAYERS * 2 * (WIDTH // 2) * 2  # bytes of keys and values


def decoder(kind="llama", **more):
    config = transformers.AutoConfig.for_model(
        kind, hidden_size=WIDTH, intermediate_size=INNER, num_hidden_layers=LAYERS, num_attention_heads=4, head_dim=8,
        num_key_value_heads=2, vocab_size=VOCABULARY, max_position_embeddings=POSITIONS, **more,
    )  # fmt: skip
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)


def step_macs(context):
    return MATRICES + LAYERS * 2 * WIDTH * context


@pytest.fixture(scope="module")
def report():
    device = {"peak_flops": 10**6, "bandwidth": 10**5, "memory": 150_000}
    return onnxflops.count(decoder(), prompt=20, generate=11, device=device, tokens_per_second=2)


def test_the_bounds_are_the_rooflines(report):
    prefill = 20 * LAYERS * LAYER + WIDTH * VOCABULARY + LAYERS * 2 * WIDTH * 20 * 20
    assert report.tokens.prefill.macs == prefill
    assert report.tokens.decode.macs == sum(map(step_macs, range(21, 31)))
    masked = LAYERS * 2 * WIDTH * 20 * 19 // 2
    assert report.device.least_seconds == pytest.approx(2 * (prefill - masked) / 10**6)  # bound by compute
    # A step reads one row of the embedding, and is bound by memory. A norm's scale folds away.
    moved = sum(2 * (MATRICES + WIDTH) + PER_TOKEN * context for context in range(21, 31))
    assert report.device.most_tokens_per_second == pytest.approx(10 / (moved / 10**5))
    assert report.device.mfu == pytest.approx(2 * report.tokens.decode.flops / 10 / 10**6)


def test_the_longest_context_is_the_last_that_fits(report):
    assert report.device.needed_bytes == 2 * PARAMS + 30 * PER_TOKEN + report.peak.fused_bytes
    assert (report.device.fits, report.device.context_limit) == (True, "memory")
    longest = report.device.longest_context
    fits = [
        onnxflops.count(decoder(), prompt=20, generate=context - 19, device={"memory": 150_000}).device.fits
        for context in (longest, longest + 1)
    ]
    assert fits == [True, False]


def test_a_window_that_fills_after_the_run_lifts_the_limit():
    report = onnxflops.count(decoder("mistral", sliding_window=64), prompt=20, device={"memory": 150_000})
    assert (report.device.longest_context, report.device.context_limit) == (POSITIONS, "positions")
    assert max(context.cache_bytes for context in report.tokens.contexts) == 63 * PER_TOKEN


def test_other_types_change_the_bytes_and_not_the_work(report):
    narrow = onnxflops.count(decoder(), prompt=20, generate=11, weight_type="int4", cache_type="q8_0")
    assert narrow.totals.memory.weight_bytes == PARAMS // 2
    assert narrow.totals.memory.weight_bytes_read == report.totals.memory.weight_bytes_read // 4
    assert narrow.tokens.cache_bytes == 30 * PER_TOKEN // 2 * 34 // 32
    assert (narrow.totals.macs, narrow.totals.flops) == (report.totals.macs, report.totals.flops)


def test_block_types_have_ggmls_sizes():
    import gguf

    from onnxflops._count.memory.precision import _BLOCKS, bytes_as

    for name in _BLOCKS:
        values, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name.upper()]]
        assert bytes_as(256, name) == 256 // values * size


def test_training_has_an_mfu():
    report = onnxflops.count(decoder(), prompt=20, batch=3, training=True, device="H100", tokens_per_second=1e6)
    assert report.tokens.flops_per_token == report.totals.flops // 60
    assert report.device.mfu == pytest.approx(1e6 * report.tokens.flops_per_token / 989.5e12)
    assert report.device.fits


@pytest.mark.parametrize(("weight_type", "peak"), [(None, 82.6e12), ("int8", 660.6e12)])
def test_any_model_takes_a_device(weight_type, peak):
    model = torch.nn.Linear(4096, 4096, bias=False, device="meta")
    report = onnxflops.count(model, input_shapes=(2048, 4096), device="RTX 4090", weight_type=weight_type)
    assert report.device.least_seconds == pytest.approx(2 * 2048 * 4096**2 / peak)
    assert (report.tokens, report.device.fits, report.device.most_tokens_per_second) == (None, True, None)


def test_every_device_has_a_source_and_peaks_that_rise_as_types_narrow():
    for name, entry in tomllib.loads(Path(devices.__file__).with_suffix(".toml").read_text()).items():
        device = devices.read_device(name)
        rates = [device.peak_for(dtype)[1] for dtype in ("float32", "bfloat16", "int8")]
        assert entry["source"] and rates == sorted(rates)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": 0}, "from 1 to"),
        ({"prompt": 8, "generate": 2, "training": True}, "Training writes no tokens"),
        ({"prompt": 8, "weight_type": "q4_k_m"}, "mix of types"),
        ({"prompt": 8, "device": "h1000"}, "Did you mean h100. Choose one of: auto, t4"),
        ({"prompt": 8, "device": {"bandwidth": 0}}, "from 1 up"),
        ({"prompt": 8, "tokens_per_second": 5}, "Add --device"),
        ({"prompt": 8, "input_shapes": (1, 8)}, "gives the shape of input_ids"),
        ({"cache_type": "fp8"}, "Add --prompt"),
    ],
)
def test_options_that_cannot_be_used(options, message):
    with pytest.raises(onnxflops.ModelError, match=message):
        onnxflops.count(decoder(), **options)


def test_a_prompt_is_refused_for_a_model_without_tokens():
    with pytest.raises(onnxflops.ModelError, match="give --input-shape"):
        onnxflops.count(torch.nn.Linear(2, 2), input_shapes=(1, 2), prompt=4)


def test_the_figures_are_stored_and_shown(report):
    assert onnxflops.Report.from_dict(json.loads(json.dumps(report.to_dict()))) == report
    assert "no real run is faster" in str(report)
    assert f"longest context: {report.device.longest_context:,} tokens with this prompt" in str(report)
    comparison = onnxflops.compare([report, onnxflops.count(decoder(), prompt=20)])
    assert "Longest context" in str(comparison)
    assert any("writing 11" in warning for warning in comparison.warnings)
    assert f",{report.tokens.cache_bytes}," in render(comparison, "csv", View())
