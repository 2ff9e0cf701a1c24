"""Mixtures of experts cost the router and the chosen experts, however they are written, with weights or without."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import onnxflops
from converters.pytorch.torch_parts import Net, count

TOKENS, WIDTH, UNITS, EXPERTS, CHOSEN = 12, 8, 16, 6, 2
ROUTER, EXPERT = WIDTH * EXPERTS, 2 * WIDTH * UNITS


def modules(units=(UNITS,) * EXPERTS):
    experts = (nn.Sequential(nn.Linear(WIDTH, n, False), nn.ReLU(), nn.Linear(n, WIDTH, False)) for n in units)
    return {"experts": nn.ModuleList(experts)}


def stacks():
    shapes = {"up": (EXPERTS, WIDTH, UNITS), "down": (EXPERTS, UNITS, WIDTH)}
    return {name: nn.Parameter(torch.randn(shape)) for name, shape in shapes.items()}


def route(m, x):
    return m.router(x).softmax(-1).topk(CHOSEN)


def looped(m, x, capacity=None):
    gates, chosen = route(m, x)
    result = torch.zeros_like(x)
    for index, expert in enumerate(m.experts):
        rows, slots = (places[:capacity] for places in torch.where(chosen == index))
        if len(rows):
            result.index_add_(0, rows, expert(x[rows]) * gates[rows, slots, None])
    return result


def by_masks(m, x):
    gates, chosen = route(m, x)
    result = torch.zeros_like(x)
    for slot in range(CHOSEN):
        for index, expert in enumerate(m.experts):
            if (mask := chosen[:, slot] == index).any():
                result[mask] += expert(x[mask]) * gates[mask, slot, None]
    return result


def token_by_token(m, x):
    gates, chosen = route(m, x)
    rows = enumerate(chosen.tolist())
    return torch.stack([sum(m.experts[e](x[t]) * gates[t, i] for i, e in enumerate(own)) for t, own in rows])


def sorted_and_split(m, x):
    scores = m.router(x).softmax(-1)
    chosen = scores.argsort(descending=True)[:, :CHOSEN]
    order = chosen.flatten().argsort()
    parts = x[order // CHOSEN].split(chosen.flatten().bincount(minlength=EXPERTS).tolist())
    results = torch.cat([(part @ m.up[e]).relu() @ m.down[e] for e, part in enumerate(parts)])
    return torch.zeros_like(x).index_add(0, order // CHOSEN, results * scores.gather(1, chosen).flatten()[order, None])


def chosen_twice(m, x):
    scores = m.router(x).softmax(-1)
    first = functional.one_hot(scores.argmax(-1), EXPERTS).bool()
    both = first | functional.one_hot(scores.masked_fill(first, -1).argmax(-1), EXPERTS).bool()
    result = torch.zeros_like(x)
    for index, expert in enumerate(m.experts):
        rows = both[:, index].nonzero()[:, 0]
        result = result.index_add(0, rows, expert(x[rows]) * scores[rows, index, None])
    return result


def flat_stacks():
    flat = {name: nn.Parameter(torch.randn(EXPERTS * UNITS, WIDTH)) for name in ("up", "down")}
    return flat | {"num_experts": EXPERTS}


def sliced(m, x):
    gates, chosen = route(m, x)
    result = torch.zeros_like(x)
    for index in chosen.unique():
        rows, slots = torch.where(chosen == index)
        up, down = (stack.view(EXPERTS, UNITS, WIDTH)[index] for stack in (m.up, m.down))
        result.index_add_(0, rows, (x[rows] @ up.T).relu() @ down * gates[rows, slots, None])
    return result


def grouped(m, x):
    gates, chosen = route(m, x)
    experts, order = chosen.flatten().sort()
    ends = functional.one_hot(experts, EXPERTS).sum(0).cumsum(0).int()
    rows = torch._grouped_mm(torch._grouped_mm(x[order // CHOSEN], m.up, ends).relu(), m.down, ends)
    return (rows[order.argsort()].view(len(x), CHOSEN, WIDTH) * gates[..., None]).sum(1)


def batched(m, x):
    gates, chosen = route(m, x)
    hidden = torch.einsum("tw,tcwu->tcu", x, m.up[chosen]).relu()
    return (torch.einsum("tcu,tcuw->tcw", hidden, m.down[chosen]) * gates[..., None]).sum(1)


def all_gates(m, x):
    gates, chosen = route(m, x)
    return x.new_zeros(len(x), EXPERTS).scatter(1, chosen, gates)


def masked_modules(m, x):
    gates = all_gates(m, x)
    return sum(expert(x) * gates[:, index, None] for index, expert in enumerate(m.experts))


def masked_stacks(m, x):
    return (((x @ m.up).relu() @ m.down) * all_gates(m, x).T[..., None]).sum(0)


def mixture(forward, parts, device="cpu", tokens=TOKENS, **options):
    with torch.device(device):
        model = Net(forward, router=nn.Linear(WIDTH, EXPERTS, bias=False), **parts())
    return count(model, example_inputs=torch.randn(tokens, WIDTH), **options)


ROUTED = [
    *((forward, modules) for forward in (looped, by_masks, token_by_token, chosen_twice)),
    *((forward, stacks) for forward in (sorted_and_split, grouped, batched)),
    (sliced, flat_stacks),
]


@pytest.mark.parametrize(("forward", "parts"), ROUTED)
@pytest.mark.parametrize(("device", "tokens"), [("cpu", TOKENS), ("meta", TOKENS), ("cpu", 1), ("meta", 1)])
def test_a_token_costs_the_router_and_its_experts(forward, parts, device, tokens):
    report, active = mixture(forward, parts, device, tokens), ROUTER + CHOSEN * EXPERT
    assert (report.totals.macs, report.certainty) == (tokens * active, "exact")
    assert (report.totals.params, report.totals.active_params) == (ROUTER + EXPERTS * EXPERT, active)
    assert report.validation.status == ("passed" if device == "cpu" else "skipped"), report.validation.detail
    if tokens == 1:  # the weights that it uses, and less than one more expert's worth of activations
        assert 4 * active < report.totals.memory.bytes_read < 4 * (active + 1.5 * EXPERT)


@pytest.mark.parametrize(("forward", "parts"), ROUTED)
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_training_goes_through_the_experts(forward, parts, device):
    report = mixture(forward, parts, device, training=True, validate=False)
    # The input needs no gradient, so the router and each first layer lack one of their three products.
    assert (report.totals.macs, report.certainty) == (TOKENS * (2 * ROUTER + CHOSEN * 5 * EXPERT // 2), "exact")


def test_a_checkpoint_gets_the_same_made_up_routing_again():
    report = mixture(lambda m, x: checkpoint(looped, m, x, use_reentrant=False), modules, "meta", 5, training=True)
    assert report.totals.macs == 5 * (3 * ROUTER + CHOSEN * 7 * EXPERT // 2)


@pytest.mark.parametrize(("forward", "parts"), [(masked_modules, modules), (masked_stacks, stacks)])
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_masking_is_counted_as_written_with_a_note(forward, parts, device):
    report = mixture(forward, parts, device)
    assert report.totals.macs == TOKENS * report.totals.active_params == TOKENS * (ROUTER + EXPERTS * EXPERT)
    (note,) = report.notes
    assert f"{TOKENS * (EXPERTS - CHOSEN) * EXPERT:,} MACs less" in note


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_capacity_is_measured_even_where_it_drops_nothing(device):
    report = mixture(lambda m, x: looped(m, x, capacity=TOKENS - 1), modules, device)
    assert (report.totals.macs, report.certainty) == (TOKENS * (ROUTER + CHOSEN * EXPERT), "measured")
    assert any("spread evenly" in note for note in report.notes) == (device == "meta")


def test_experts_of_several_sizes_are_measured():
    assert mixture(looped, lambda: modules(range(4, 4 + EXPERTS))).certainty == "measured"


def test_a_threshold_is_measured_and_is_not_made_up():
    def forward(m, x):
        wanted = m.router(x).softmax(-1) > 0.1
        return [expert(x[wanted[:, index]]) for index, expert in enumerate(m.experts)]

    assert mixture(forward, modules).certainty == "measured"
    with pytest.raises(onnxflops.ModelError, match="meta device"):
        mixture(forward, modules, "meta")


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize("decides_first", [True, False])
def test_as_many_layers_as_classes_are_no_experts(rows, decides_first):
    def forward(m, x):
        if decides_first and m.router(x.mean(0)).argmax() == 99:
            return x
        for layer in m.experts:
            x = layer(x)
        return x if decides_first else m.router(x.mean(0)).argmax().item()

    report = mixture(forward, modules, tokens=rows)
    assert (report.certainty, report.totals.active_params) == ("measured", report.totals.params)
    assert not any("expert" in note.replace("test_experts", "") for note in report.notes)


@pytest.mark.parametrize("images", [1, 7])
def test_a_router_for_whole_images(images):
    def forward(m, x):
        chosen = m.router(x.mean((2, 3))).argmax(-1)
        return torch.cat([expert(x[chosen == index]) for index, expert in enumerate(m.experts)])

    model = Net(forward, router=nn.Linear(2, 3), experts=nn.ModuleList(nn.Conv2d(2, 4, 3) for _ in range(3)))
    report = count(model, example_inputs=torch.randn(images, 2, 6, 6))
    assert (report.totals.macs, report.certainty) == (images * (6 + 16 * 72), "exact")
    assert report.totals.active_params == 9 + 76


def test_a_recorded_block_on_the_meta_device():
    with torch.device("meta"):
        model, x = Net(looped, router=nn.Linear(WIDTH, EXPERTS, bias=False), **modules()), torch.empty(TOKENS, WIDTH)
    with onnxflops.record() as recording:
        model(x)
    assert recording.report.totals.macs == TOKENS * recording.report.totals.active_params
    assert recording.report.totals.active_params == ROUTER + CHOSEN * EXPERT


@pytest.mark.parametrize("implementation", ["eager", "grouped_mm", "batched_mm"])
@pytest.mark.parametrize(("device", "layers"), [("cpu", 1), ("meta", 6)])
def test_mixtral(implementation, device, layers):
    transformers = pytest.importorskip("transformers")
    config = transformers.MixtralConfig(
        vocab_size=50, hidden_size=16, intermediate_size=24, num_hidden_layers=layers, num_attention_heads=2,
        num_key_value_heads=2, num_local_experts=8, num_experts_per_tok=2, experts_implementation=implementation,
        use_cache=False,
    )  # fmt: skip
    with torch.device(device):
        model = transformers.MixtralForCausalLM(config)
    report, expert = count(model, example_inputs={"input_ids": torch.arange(20)[None]}), 3 * 16 * 24
    layer = 4 * 16 * 16 + 2 * 20 * 16 + 16 * 8 + 2 * expert
    assert (report.totals.macs, report.certainty) == (20 * (layers * layer + 16 * 50), "exact")
    assert report.totals.params - report.totals.active_params == layers * 6 * expert
    assert report.validation.status == ("passed" if device == "cpu" else "skipped"), report.validation.detail
