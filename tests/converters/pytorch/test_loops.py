"""Recorded loops that are folded. Each must count as it does when every trip is translated."""

import random

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

import onnxflops
from converters.pytorch.torch_parts import Net
from onnxflops_converters.pytorch import blocks
from onnxflops_converters.pytorch.recording import loops

WIDTH, HIDDEN, WORDS, PROMPT, TRIPS = 16, 24, 50, 5, 21
UNFOLDED = {"rules": {"NoSuchOp": lambda node: onnxflops.Cost()}}  # a caller's rule may look at any node


def recorded(work, **options):
    torch.manual_seed(0)
    with onnxflops.record(**{"validate": False} | options) as recording:
        _results = work()
    return recording.report


def is_folded(report):
    return any("trips of a loop" in note for note in report.notes)


def folded_like_whole(work):
    folded, whole = recorded(work), recorded(work, **UNFOLDED)
    assert not is_folded(whole)
    for field in ("totals", "certainty", "uncounted", "inputs", "outputs", "step"):
        assert getattr(folded, field) == getattr(whole, field), field
    assert [x for x in folded.layers if x.params] == [x for x in whole.layers if x.params]
    assert sum(node.flops for node in folded.nodes) == sum(x.flops for x in folded.layers) == folded.totals.flops
    return folded


def decoder(kind="Llama", **settings):
    config = getattr(transformers, f"{kind}Config")(
        vocab_size=WORDS, hidden_size=WIDTH, intermediate_size=HIDDEN, num_hidden_layers=1, num_attention_heads=2,
        num_key_value_heads=2, **settings,
    )  # fmt: skip
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def writing(model, tokens=TRIPS, **options):
    prompt = torch.randint(3, WORDS, (1, PROMPT))
    return lambda: model.generate(prompt, min_new_tokens=tokens, max_new_tokens=tokens, **options)


def macs_without_rotary(report):
    """Before transformers 5 the positions follow from the data, and so their table counts."""
    return sum(layer.macs for layer in report.layers if "rotary" not in layer.name)


def llama_macs(tokens):
    def step(new, seen):
        return new * (4 * WIDTH * WIDTH + 3 * WIDTH * HIDDEN + 2 * seen * WIDTH) + WIDTH * WORDS

    return step(PROMPT, PROMPT) + sum(step(1, PROMPT + n) for n in range(1, tokens))


@pytest.mark.parametrize("tokens", [20, 21, 60])
def test_generate_has_as_many_rows_for_any_length(tokens):
    model = decoder()
    report = folded_like_whole(writing(model, tokens))
    assert macs_without_rotary(report) == llama_macs(tokens)
    assert len(report.nodes) <= len(recorded(writing(model, 10)).nodes)


GENERATIONS = {
    "eager attention": ({"attn_implementation": "eager"}, {}, True),
    "sampling": ({}, {"do_sample": True, "top_p": 0.9}, True),
    "a static cache": ({}, {"cache_implementation": "static"}, True),
    "kept scores": ({}, {"output_scores": True, "return_dict_in_generate": True}, True),
    "a window that fills": ({"kind": "Mistral", "sliding_window": 22}, {"tokens": 40}, True),
    "experts": ({"kind": "Mixtral", "num_local_experts": 4}, {}, True),
    "beams": ({}, {"num_beams": 2}, True),
    "no cache, which is quadratic": ({}, {"use_cache": False}, False),
}


@pytest.mark.parametrize(("settings", "options", "folds"), GENERATIONS.values(), ids=GENERATIONS)
def test_ways_to_generate(settings, options, folds):
    assert is_folded(folded_like_whole(writing(decoder(**settings), **options))) == folds


def looping(body, start=lambda x: x, end=lambda states: states[-1]):
    """`body` takes a linear layer, the states so far and the trip's number, and gives the next state."""
    layer, x = nn.Linear(8, 8), torch.randn(4, 8)

    @torch.no_grad()
    def work():
        states = [start(x)]
        for trip in range(TRIPS):
            states.append(body(layer, states, trip))
        return end(states)

    return work


def growing(product):
    def body(layer, states, trip):
        return torch.cat([states[-1], layer(product(states[-1])[:1])])

    return looping(body)


def decaying(rate):
    def body(layer, states, trip):
        x, factor = states[-1]
        return layer(x).relu().add(x).mul(factor).sin(), factor * rate

    return looping(body, lambda x: (x, torch.ones(())))


LOOPS = {
    "a scale that folds into the trip before": (looping(lambda f, xs, n: f((xs[-1] * 3).relu())), True),
    "an activation across two trips": (looping(lambda f, xs, n: (y := f(xs[-1][0] * xs[-1][1]), y.sigmoid()),
                                               lambda x: (x, x)), True),
    "states that are stacked": (looping(lambda f, xs, n: f(xs[-1] * 3), end=torch.stack), True),
    "columns that are stacked": (looping(lambda f, xs, n: f(xs[-1] * 3),
                                         end=lambda xs: torch.stack([x[:, 0] for x in xs]) * 2), True),
    "columns that are scaled": (looping(lambda f, xs, n: f(xs[0].tanh()),
                                        end=lambda xs: [x[:, :].T / 3 for x in xs]), False),
    "joins of one tensor": (looping(lambda f, xs, n: f(xs[0].tanh()),
                                    end=lambda xs: [torch.cat([x.T]) * 3 for x in xs]), False),
    "one state that is read again": (looping(lambda f, xs, n: f(xs[-1] * 3), end=lambda xs: xs[-1] + xs[3]), True),
    "the state before the last": (looping(lambda f, xs, n: f(xs[-1]) + xs[max(n - 1, 0)]), False),
    "casts that are stacked": (looping(lambda f, xs, n: f(xs[-1].float()).half(), end=torch.stack), False),
    "scales after the loop": (looping(lambda f, xs, n: f(xs[0].tanh()), end=lambda xs: [x / 3 for x in xs]), False),
    "a factor near 1": (looping(lambda f, xs, n: f(xs[-1].float()).tanh().bfloat16() * (1 + n / 3000)), False),
    "a factor that changes": (looping(lambda f, xs, n: f(xs[-1]).tanh() * (n + 0.5)), True),
    "a factor that is 1 once": (looping(lambda f, xs, n: f(xs[-1]).tanh() * (n / 4)), True),
    "a tensor that is 1 once": (looping(lambda f, xs, n: f(xs[-1]).tanh() * torch.tensor(n / 4)), True),
    "a carried factor": (decaying(0.9), True),
    "a carried factor of 1": (decaying(1.0), False),
    "an exponent that changes": (looping(lambda f, xs, n: f(xs[-1]).tanh() ** (n + 2)), False),
    "a growing batch": (growing(lambda x: x.tanh()), True),
    "a growing square": (growing(lambda x: x @ x.T @ x), False),
    "a growing transform": (growing(lambda x: torch.fft.fft(x, dim=0).real), False),
    "growing self-attention": (growing(lambda x: functional.scaled_dot_product_attention(x, x, x)), False),
    "a shrinking batch": (looping(lambda f, xs, n: f(xs[-1][1:]), lambda x: x.repeat(9, 1)), False),
    "uneven growth": (looping(lambda f, xs, n: f(xs[-1][:1].expand(n * n + 2, 8) + 2)), False),
    "no product": (looping(lambda f, xs, n: xs[-1] * 3 if n else f(xs[-1])), False),
}  # fmt: skip


@pytest.mark.parametrize(("work", "folds"), LOOPS.values(), ids=LOOPS)
def test_loops(work, folds):
    assert is_folded(folded_like_whole(work)) == folds


@pytest.mark.parametrize("seed", range(20))
def test_random_loops(seed):
    draw = random.Random(seed)
    steps = [
        lambda f, x, xs, n: f(x),
        lambda f, x, xs, n: x * 2,
        lambda f, x, xs, n: x + n - 3,
        lambda f, x, xs, n: x * x.sigmoid(),
        lambda f, x, xs, n: x.half().float(),
        lambda f, x, xs, n: x.clone().relu_(),
        lambda f, x, xs, n: x + torch.randn(8),
        lambda f, x, xs, n: x + xs[max(n - 2, 0)].mean(0),
        lambda f, x, xs, n: torch.cat([x, x[-1:]]),
        lambda f, x, xs, n: x / x.square().mean(-1, keepdim=True).add(1e-5).sqrt(),
        lambda f, x, xs, n: x.softmax(-1),
    ]
    chosen = [steps[0], *draw.choices(steps, k=4)]
    draw.shuffle(chosen)

    def body(layer, states, trip):
        x = states[-1]
        for step in chosen:
            x = step(layer, x, states, trip)
        return x

    folded_like_whole(looping(body, end=draw.choice([torch.cat, lambda xs: xs[-1], lambda xs: xs])))


@pytest.mark.parametrize("foreach", [False, True])
def test_training_steps(foreach):
    model = nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.1), nn.GELU(), nn.Linear(16, 2))
    optimizer = torch.optim.AdamW(model.parameters(), foreach=foreach)
    batches = [torch.randn(4, 8) for _ in range(TRIPS)]

    def train():
        for batch in batches:
            model(batch).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()

    with FlopCounterMode(display=False) as counter:
        train()
    report = folded_like_whole(train)
    assert is_folded(report)
    assert 2 * report.totals.macs == counter.get_total_flops()


def test_a_long_loop_is_folded_while_it_runs(monkeypatch):
    monkeypatch.setattr(loops, "_LEAST_EVENTS", 1000)
    layer, x = nn.Linear(8, 8), torch.randn(4, 8)

    def work():
        history = x.abs()
        with torch.no_grad():
            for _ in range(3000):
                history = torch.cat([history, layer(history[-1:] * history.mean(0)).tanh()])
        return history

    whole = recorded(work, **UNFOLDED)
    monkeypatch.setattr("onnxflops_converters.pytorch.recording.tape.MOST_NODES", 5000)
    assert recorded(work).totals == whole.totals
    assert whole.totals.macs == 3000 * 8 * 8


def test_results_that_the_caller_keeps_are_not_folded_early(monkeypatch):
    monkeypatch.setattr(loops, "_LEAST_EVENTS", 500)
    layer, x = nn.Linear(8, 8), torch.randn(4, 8)

    @torch.no_grad()
    def work():
        state, kept = x, []
        for _ in range(1000):
            kept.append(layer(state))
            state = (kept[-1] * 0.5).tanh()
        return torch.stack(kept[2::10])

    folded_like_whole(work)


def test_a_module_that_counts_its_calls():
    model = Net(lambda m, x: m.fc(x).tanh() * m.rates[m.calls.add_(1) - 1], fc=nn.Linear(8, 8))
    model.register_buffer("rates", torch.linspace(0.9, 0.1, TRIPS))
    model.register_buffer("calls", torch.zeros(1, dtype=torch.int64))
    loop = looping(lambda _, states, trip: model(states[-1]))
    assert recorded(loop).totals.macs == TRIPS * 4 * 8 * 8


def test_a_training_step_after_a_long_loop(monkeypatch):
    monkeypatch.setattr(loops, "_LEAST_EVENTS", 1000)
    layer, x = nn.Linear(8, 8), torch.randn(4, 8)

    def work():
        layer.zero_grad()
        state, _buffer = x.abs(), x.repeat(1000, 1)
        with torch.no_grad():
            for _ in range(1000):
                state = layer(state + torch.randn(8)).tanh()
        layer(state).square().sum().backward()

    folded, whole = recorded(work), recorded(work, **UNFOLDED)
    assert (folded.totals.macs, folded.totals.flops) == (1002 * 4 * 8 * 8, whole.totals.flops)
    assert folded.step == whole.step


def test_backward_through_a_loop():
    cell, x = nn.LSTM(8, 8), torch.randn(TRIPS, 1, 2, 8)

    def work():
        cell.zero_grad()
        state = None
        for step in x:
            output, state = cell(step, state)
        output.sum().backward()

    assert not folded_like_whole(work).uncounted


def test_validation_runs_the_start_which_is_not_folded(monkeypatch):
    work = writing(decoder(), 40)
    assert not is_folded(recorded(work, validate=True))
    monkeypatch.setattr(blocks, "MOST_VALIDATED_NODES", 500)
    report = recorded(work, validate=True)
    assert is_folded(report)
    assert macs_without_rotary(report) == llama_macs(40)
    assert report.validation.status == "passed", report.validation.detail


def test_masks_are_read_in_every_trip():
    assert not is_folded(recorded(writing(decoder()), skip_masked=True))


def scan(step):
    def forward(model, tokens):
        state, outputs = tokens.new_zeros(4, 8), []
        for token in tokens:
            state = step(model.fc, state, token)
            outputs.append(state[:, 0])
        return torch.stack(outputs)

    return nn.Sequential(Net(forward, fc=nn.Linear(8, 8)))


SCANS = {
    "a recurrent cell": (scan(lambda f, h, x: f(h + x).tanh()), 4 * 8 * 8, True),
    "attention": (scan(lambda f, h, x: (f(x) @ (h + x).T).softmax(-1) @ x), 4 * 8 * 8 + 2 * 4 * 4 * 8, False),
    "in the root, whose ops have rows": (scan(lambda f, h, x: f(h + x).tanh())[0], 4 * 8 * 8, False),
    "a mask": (scan(lambda f, h, x: f(h + x) * torch.ones(8).cumsum(0)), 4 * 8 * 8, False),
}


@pytest.mark.parametrize(("model", "macs", "folds"), SCANS.values(), ids=SCANS)
def test_count_folds_the_scans_of_a_long_run(model, macs, folds, monkeypatch):
    monkeypatch.setattr("onnxflops_converters.pytorch.convert._LEAST_EVENTS_TO_FOLD", 0)
    folded, whole = (
        onnxflops.count(model, input_shapes=(TRIPS, 4, 8), validate=validate) for validate in (False, True)
    )
    assert (is_folded(folded), is_folded(whole), whole.validation.status) == (folds, False, "passed")
    assert (folded.totals, folded.layers) == (whole.totals, whole.layers)
    assert folded.totals.macs == TRIPS * macs
    step = onnxflops.count(model, input_shapes=(TRIPS, 4, 8), validate=False, training=True)
    assert not is_folded(step)
