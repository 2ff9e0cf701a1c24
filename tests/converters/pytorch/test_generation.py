"""Loops around models, under `record`."""

import pytest
import torch
import transformers
from torch import nn

import onnxflops

WIDTH, HIDDEN, WORDS, PROMPT, NEW = 16, 24, 50, 5, 4


def llama():
    config = transformers.LlamaConfig(
        vocab_size=WORDS, hidden_size=WIDTH, intermediate_size=HIDDEN, num_hidden_layers=1, num_attention_heads=2
    )
    return transformers.LlamaForCausalLM(config).eval()


def step(tokens, seen):
    """One sequence's tokens through the layer, and the last one through the head."""
    return tokens * (4 * WIDTH * WIDTH + 3 * WIDTH * HIDDEN + 2 * seen * WIDTH) + WIDTH * WORDS


CACHED = step(PROMPT, PROMPT) + sum(step(1, PROMPT + n) for n in range(1, NEW))
LONGEST = PROMPT + NEW - 1
WAYS = {
    "cache": ({}, CACHED),
    "no cache": ({"use_cache": False}, sum(step(PROMPT + n, PROMPT + n) for n in range(NEW))),
    "static cache": ({"cache_implementation": "static"}, step(PROMPT, PROMPT) + (NEW - 1) * step(1, LONGEST)),
    "beams": ({"num_beams": 3}, 3 * CACHED),
    "sampling": ({"do_sample": True, "top_p": 0.9, "repetition_penalty": 1.2}, CACHED),
}


@pytest.mark.parametrize(("options", "macs"), WAYS.values(), ids=WAYS)
def test_generate(options, macs):
    model, prompt = llama(), torch.randint(3, WORDS, (1, PROMPT))

    def generate():
        torch.manual_seed(1)
        return model.generate(prompt, min_new_tokens=NEW, max_new_tokens=NEW, **options)

    expected = generate()
    with onnxflops.record() as recording:
        tokens = generate()
    report = recording.report
    assert torch.equal(tokens, expected)
    assert (report.certainty, report.validation.status) == ("measured", "passed"), report.validation.detail
    assert report.totals.macs == macs
    assert report.totals.params == model.num_parameters()


def test_the_graph_grows_in_proportion_to_the_tokens():
    model, prompt = llama(), torch.randint(3, WORDS, (1, PROMPT))

    def nodes(tokens):
        with onnxflops.record(validate=False) as recording:
            model.generate(prompt, min_new_tokens=tokens, max_new_tokens=tokens)
        return len(recording.report.nodes)

    few, more, most = map(nodes, (3, 6, 9))
    assert most - more == more - few > 0


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.time, self.text = nn.Linear(4, 8), nn.Linear(6, 8)
        self.down, self.norm, self.up = nn.Conv2d(2, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.Conv2d(8, 2, 1)

    def forward(self, latents, time, text):
        waves = (time.float() * torch.arange(1, 5) / 1000).sin().expand(len(latents), -1)
        condition = self.time(waves) + self.text(text).mean(1)
        return self.up(nn.functional.silu(self.norm(self.down(latents) + condition[..., None, None])))


def test_a_diffusion_pipeline():
    encoder = nn.Sequential(nn.Embedding(9, 6), nn.Linear(6, 6))
    denoiser, decoder = Denoiser(), nn.ConvTranspose2d(2, 3, 2, stride=2)
    kept = torch.linspace(0.99, 0.5, 1000)

    @torch.no_grad()
    def paint():
        text = encoder(torch.tensor([[0, 0, 0], [4, 7, 2]]))
        latents = torch.randn(1, 2, 4, 4, generator=torch.Generator().manual_seed(0))
        for time in torch.tensor([900, 500, 100]):
            plain, guided = denoiser(torch.cat([latents] * 2), time, text).chunk(2)
            latents = (latents - (1 - kept[time]).sqrt() * (plain + 7.5 * (guided - plain))) / kept[time].sqrt()
        return decoder(latents).clamp(0, 1).numpy()

    with onnxflops.record() as recording:
        picture = paint()
    report = recording.report
    assert (picture == paint()).all()
    assert {name: report.layer(name).macs for name in ("Sequential", "Denoiser", "ConvTranspose2d")} == {
        "Sequential": 2 * 3 * 6 * 6,
        "Denoiser": 3 * 2 * (4 * 8 + 3 * 6 * 8 + 16 * 8 * 2 * 9 + 16 * 2 * 8),
        "ConvTranspose2d": 2 * 16 * 4 * 3,
    }
    assert not report.uncounted
    assert report.validation.status == "passed", report.validation.detail
