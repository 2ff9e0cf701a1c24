"""Training steps under `record()`."""

import copy
from collections import Counter
from contextlib import nullcontext

import pytest
import torch
from torch import nn, optim
from torch._subclasses import FakeTensorMode
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode

import onnxflops
from converters.pytorch.torch_parts import Net, assert_counted, count
from onnxflops_converters.pytorch.translation.emitter import DECOMPOSITIONS, TRANSLATORS


def recorded(step, **options):
    with onnxflops.record(**options) as recording:
        step()
    return recording.report


def by_layer(report, phase, figure="macs"):
    sums = Counter()
    for node in report.nodes:
        sums[node.layer] += getattr(node, figure) * (node.phase == phase)
    return dict(+sums)


def mlp():
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 3))


def cnn():
    layers = [nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(8, 8, 3, stride=2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(8, 5)]
    return nn.Sequential(*layers), torch.randn(4, 3, 12, 12)


def transformer(reentrant):
    def forward(m, ids):
        x = m.embed(ids)
        for block in m.blocks:
            x = checkpoint(block, x, use_reentrant=reentrant)
        return m.head(x)[:, 0]

    blocks = nn.ModuleList(nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True) for _ in range(2))
    return Net(forward, embed=nn.Embedding(20, 16), blocks=blocks, head=nn.Linear(16, 5)), torch.randint(20, (4, 6))


def lora():
    def adapted(inputs, outputs):
        parts = {"down": nn.Linear(inputs, 2, bias=False), "up": nn.Linear(2, outputs, bias=False)}
        frozen = nn.Linear(inputs, outputs).requires_grad_(False)
        return Net(lambda m, x: m.base(x) + m.up(m.down(x)) * 0.5, base=frozen, **parts)

    return nn.Sequential(adapted(8, 16), nn.SiLU(), adapted(16, 5)), torch.randn(4, 8)


MODELS = {"CNN": cnn, "reentrant": lambda: transformer(True), "checkpointed": lambda: transformer(False), "LoRA": lora}


def training_step(model, x):
    optimizer, target = optim.AdamW(model.parameters()), torch.arange(len(x))

    def step():
        torch.manual_seed(1)
        with sdpa_kernel(SDPBackend.MATH):  # FlopCounterMode does not see into the CPU's fused attention
            functional.cross_entropy(model(x), target).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        optimizer.zero_grad()

    return step


@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_a_step_equals_pytorchs_count_and_runs_as_without_us(build):
    model, x = build()
    counted, alone = copy.deepcopy(model), copy.deepcopy(model)
    with FlopCounterMode(display=False) as counter:
        training_step(counted, x)()
    training_step(alone, x)()
    random_state = torch.get_rng_state()

    report = recorded(training_step(model, x))

    assert (2 * report.totals.macs, report.certainty) == (counter.get_total_flops(), "exact")
    assert report.validation.status == "passed", report.validation.detail
    torch.testing.assert_close(model.state_dict(), alone.state_dict(), rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_an_input_that_the_block_draws_is_validated(monkeypatch):
    model = mlp()
    assert recorded(lambda: model(torch.randn(2, 4))).validation.status == "passed"
    monkeypatch.setitem(TRANSLATORS, "tanh", lambda g, x: g("Sigmoid", x))
    assert recorded(lambda: model(torch.randn(2, 4))).validation.status == "failed"


def test_the_noise_of_a_sampler_takes_memory_one_step_at_a_time():
    model = nn.Linear(8, 8)

    def sample():
        x = torch.randn(100, 8)
        for _ in range(20):
            x = model(x) + torch.randn(100, 8)

    assert recorded(sample).totals.memory.peak_activation_bytes == 3 * 100 * 8 * 4


def test_validation_catches_a_wrong_gradient_behind_a_dropout(monkeypatch):
    model, x = mlp().insert(0, nn.Dropout()), torch.randn(2, 4)
    monkeypatch.setitem(DECOMPOSITIONS, "tanh_backward", lambda gradient, y: gradient * (1 + y * y))
    assert recorded(lambda: model(x).sum().backward()).validation.status == "failed"


@pytest.mark.parametrize(("reads", "seed"), [("floats", 0), ("floats", 198), ("floats", 222), ("tokens", 0)])
def test_a_loss_that_is_all_rounding_error_does_not_fail(reads, seed, monkeypatch):
    torch.manual_seed(seed)
    first = nn.Embedding(20, 16) if reads == "tokens" else nn.Linear(1, 16)
    model = nn.Sequential(first, nn.Tanh(), nn.Linear(16, 16), nn.LayerNorm(16))
    x = torch.arange(20) if isinstance(first, nn.Embedding) else torch.randn(20, 1)
    assert recorded(lambda: model(x).sum().backward()).validation.status == "inconclusive"
    monkeypatch.setitem(TRANSLATORS, "tanh", lambda g, x: g("Sigmoid", x))
    assert recorded(lambda: model(x).sum().backward()).validation.status == "failed"


class Surrogate(torch.autograd.Function):
    @staticmethod
    def forward(context, step, x):
        return step(x)

    @staticmethod
    def backward(context, gradient):
        return None, gradient


STEPS = {
    "sign": torch.sign,
    "levels": lambda x: (x * 4).round().clamp(-3, 3) / 4,
    "spikes": lambda x: (x > 0).float(),
    "scaled sign": lambda x: x.sign() * x.abs().mean(),
}


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_a_custom_function_passes_a_gradient_through_a_step(step):
    def forward(model, x):
        return Surrogate.apply(step, model.first(x)) @ Surrogate.apply(step, model.second.weight).T

    model = Net(forward, first=nn.Linear(4, 6), second=nn.Linear(6, 3))
    assert_counted(count(model, input_shapes=(5, 4), training=True), 2 * 5 * 4 * 6 + 3 * 5 * 6 * 3)


def test_a_loop_over_shuffled_batches_that_replaces_its_weights():
    model, batches = nn.Linear(4, 3), DataLoader(torch.randn(6, 4), batch_size=2, shuffle=True)

    def epoch():
        for x in batches:
            model(x).square().sum().backward()
            model.weight.data = model.weight.data - 0.1 * model.weight.grad

    report = recorded(epoch)
    assert (report.totals.macs, report.uncounted, report.validation.status) == (2 * 6 * 4 * 3, (), "passed")


def test_gradients_for_each_sample():
    model, x = mlp(), torch.randn(2, 4)
    gradient = torch.func.grad(lambda weights, row: torch.func.functional_call(model, weights, (row,)).sum())
    report = recorded(lambda: torch.func.vmap(gradient, (None, 0))(dict(model.named_parameters()), x))
    assert by_layer(report, "forward") == {"0": 48, "2": 36}
    assert by_layer(report, "backward") == {"0": 48, "2": 2 * 36}
    assert not report.uncounted


def test_dropout_inside_attention_is_not_compared():
    model = Net(lambda m, x: functional.scaled_dot_product_attention(*[m.fc(x)] * 3, dropout_p=0.5), fc=nn.Linear(4, 4))
    with torch.no_grad():
        x = torch.randn(1, 5, 4)
        assert_counted(recorded(lambda: model(x).sum()), 5 * 16 + 2 * 25 * 4)


def test_the_torch_convention_gives_pytorchs_count():
    step = training_step(*cnn())
    with FlopCounterMode(display=False) as counter:
        step()
    report = recorded(step, convention="torch", validate=False)
    assert (report.totals.flops, report.notes) == (counter.get_total_flops(), ())


@pytest.mark.parametrize("reentrant", [True, False])
def test_work_lands_on_its_layer_and_phase(reentrant):
    def forward(m, x):
        return checkpoint(m.block, x @ m.stem, use_reentrant=reentrant)

    model = Net(forward, stem=nn.Parameter(torch.randn(5, 4)), block=mlp().append(nn.Tanh()))
    x, optimizer = torch.randn(2, 5), optim.SGD(model.parameters(), lr=0.1)
    report = recorded(lambda: (model(x).sum().backward(), optimizer.step()))

    assert by_layer(report, "forward") == {"matmul": 40, "block.0": 48, "block.2": 36}
    assert by_layer(report, "backward") == {"matmul": 40, "block.0": 3 * 48, "block.2": 3 * 36}
    assert by_layer(report, "optimizer", "flops") == {"matmul": 2 * 20, "block.0": 2 * 30, "block.2": 2 * 21}
    assert report.training
    table = [line.split()[:2] for line in str(report).splitlines()]
    assert ["forward", "124"] in table
    assert ["backward", "292"] in table


def test_gradients_of_a_plain_sum_count_without_an_optimizer():
    model, x = nn.Sequential(nn.Conv1d(2, 3, 1), nn.Conv1d(3, 4, 1), nn.Conv1d(4, 5, 1)), torch.randn(1, 2, 7)
    report = recorded(lambda: model(x).sum().backward())
    assert by_layer(report, "backward") == {"0": 7 * 6, "1": 2 * 7 * 12, "2": 2 * 7 * 20}


def test_accumulating_adds_each_gradient_on_its_layer():
    model, x = mlp(), torch.randn(2, 4)
    once, twice = (by_layer(recorded(lambda: model(x).sum().backward()), "backward", "flops") for _ in range(2))
    assert dict(Counter(twice) - Counter(once)) == {"0": 30, "2": 21}


# With the FLOPs for each parameter. A moving average takes 3, that of the squares 4, and Adam's update 6.
OPTIMIZERS = {
    "SGD": (lambda weights, **form: optim.SGD(weights, 0.1, 0.9, weight_decay=0.1, nesterov=True, **form), 8),
    "Adam": (lambda weights, **form: optim.Adam(weights, 0.1, amsgrad=True, maximize=True, **form), 15),
    "AdamW": (lambda weights, **form: optim.AdamW(weights, 0.1, weight_decay=0.5, **form), 14),
}


@pytest.mark.parametrize("form", [{"foreach": False}, {"foreach": True}, {"fused": True}], ids=str)
@pytest.mark.parametrize(("build", "flops"), OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_optimizers_cost_the_same_in_every_form(build, flops, form):
    model, x = mlp(), torch.randn(2, 4)
    optimizer = build(model.parameters(), **form)
    model(x).square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()

    with onnxflops.record() as recording:
        model(x).square().sum().backward()
        optimizer.step()
        weights = nn.utils.parameters_to_vector(model.parameters())  # for validation to compare

    report = recording.report
    assert_counted(report, 2 * 48 + 3 * 36)
    assert weights.shape in [output.shape for output in report.outputs]
    work = by_layer(report, "optimizer", "flops")
    assert work.keys() <= {"0", "2", "optimizer"}
    assert work["0"] - work["2"] == flops * (30 - 21)  # the work on each tensor's count of steps cancels


def test_clipping_and_an_update_by_hand_are_the_optimizers_work():
    model, x = mlp(), torch.randn(2, 4)

    def step():
        model(x).sum().backward()
        nn.utils.clip_grad_value_(model.parameters(), 0.1)
        with torch.no_grad():
            for weight in model.parameters():
                weight -= 0.1 * weight.grad

    report = recorded(lambda: (step(), step()))
    assert by_layer(report, "forward") == {"0": 2 * 48, "2": 2 * 36}
    assert by_layer(report, "optimizer", "flops") == {"0": 2 * 4 * 30, "2": 2 * 4 * 21}


def test_a_closure_is_no_work_of_the_optimizer():
    model, x = mlp(), torch.randn(2, 4)
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    report = recorded(lambda: optimizer.step(lambda: (model(x) @ x[:1, :3].T).sum().backward()))
    assert by_layer(report, "forward") == {"0": 48, "2": 36, "matmul": 6}
    assert by_layer(report, "optimizer", "flops") == {"0": 2 * 30, "2": 2 * 21}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_with_a_scaler(dtype):
    model, x = mlp(), torch.randn(2, 4)
    optimizer, scaler = optim.SGD(model.parameters(), lr=0.1), torch.amp.GradScaler("cpu", init_scale=4.0)

    def step():
        with torch.autocast("cpu", dtype):
            loss = model(x).float().square().mean()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()

    report = recorded(step)
    assert not report.uncounted
    assert report.validation.status == "passed", report.validation.detail
    assert [(f"torch.{item.dtype}", item.macs) for item in report.totals.macs_by_dtype] == [(str(dtype), 204)]


@pytest.mark.parametrize("without_values", [lambda: torch.device("meta"), FakeTensorMode], ids=["meta", "fake"])
def test_steps_without_values(without_values):
    with without_values():
        model, x = mlp(), torch.randn(2, 4)
    optimizer = optim.AdamW(model.parameters())
    with getattr(x, "fake_mode", nullcontext()):
        reports = [recorded(lambda: (model(x).sum().backward(), optimizer.step())) for _ in range(2)]
    assert [(report.totals.macs, report.certainty) for report in reports] == [(2 * 48 + 3 * 36, "exact")] * 2


@pytest.mark.parametrize("reentrant", [True, False])
def test_count_with_training_sees_recomputation(reentrant):
    block = nn.Sequential(nn.Linear(64, 128), nn.Tanh(), nn.Linear(128, 64), nn.Tanh())
    model = Net(
        lambda m, x: checkpoint(m.block, m.stem(x), use_reentrant=reentrant), stem=nn.Linear(192, 64), block=block
    )
    report = count(model, example_inputs=torch.randn(16, 192), training=True)
    assert_counted(report, 2 * 16 * 192 * 64 + 4 * 2 * 16 * 64 * 128)
    assert all(weight.grad is None for weight in model.parameters())


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize(("kind", "gates"), [(nn.GRU, 3), (nn.LSTM, 4), (nn.RNN, 1)])
def test_a_recurrent_layer_trains_at_one_price_on_any_device(kind, gates, device):
    model = Net(lambda m, x: m.layer(x)[0].relu_(), layer=kind(8, 6)).to(device)
    report = count(model, input_shapes=(5, 2, 8), training=True)
    assert report.totals.macs == 5 * 2 * gates * 6 * (2 * 8 + 3 * 6)  # the input needs no gradient
    assert report.validation.status == ("passed" if device == "cpu" else "skipped")


def test_autograd_still_passes_through_a_recurrent_layer_in_a_checkpoint():
    model = Net(lambda m, x: checkpoint(m.layer, x, use_reentrant=False)[0], layer=nn.GRU(8, 6))
    with FlopCounterMode(display=False) as counter:
        model(x := torch.randn(5, 2, 8)).sum().backward()
    assert_counted(count(model, example_inputs=x, training=True), counter.get_total_flops() // 2)


def test_a_fused_lstm_counts_in_full_beside_a_checkpoint():
    model = Net(lambda m, x: checkpoint(torch.neg, m.layer(x)[0], use_reentrant=False), layer=nn.LSTM(8, 6))
    report = count(model, example_inputs=torch.randn(5, 2, 8), training=True)
    assert report.certainty == "exact"
    assert report.totals.macs >= 5 * 2 * 4 * 6 * (2 * 8 + 3 * 6) - 2 * 4 * 6 * 6  # kernels differ in what they spare
