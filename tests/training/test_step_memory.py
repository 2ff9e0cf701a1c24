"""The memory of a training step, against PyTorch's allocator and against formulas."""

import copy
import itertools
from collections import OrderedDict
from functools import partial

import numpy as np
import peft
import pytest
import torch
import transformers
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.profiler import ProfilerActivity, profile
from torch.testing._internal.distributed.fake_pg import FakeStore
from torch.utils.checkpoint import checkpoint_sequential

import onnxflops
from graphs import model as onnx_model
from onnxflops import ModelError

WIDTH, HIDDEN = 128, 512
BLOCK = 2 * WIDTH * HIDDEN
OPTIMIZERS = {
    "adamw": lambda weights: torch.optim.AdamW(weights, foreach=True),
    "sgd": torch.optim.SGD,
    "momentum": lambda weights: torch.optim.SGD(weights, momentum=0.9),
    "adafactor": torch.optim.Adafactor,
}


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, HIDDEN, bias=False), nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x):
        return x + self.down(torch.relu(self.up(x)))


def network(blocks=4):
    return nn.Sequential(*(Block() for _ in range(blocks)), nn.Linear(WIDTH, WIDTH, bias=False))


class HalfCheckpointed(nn.Sequential):
    def forward(self, x):
        return checkpoint_sequential(self, 2, x, use_reentrant=False) if self.training else super().forward(x)


def with_late_dropout():
    blocks = [nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Dropout(0.1 * (index > 2))) for index in range(12)]
    return nn.Sequential(*blocks)


def llama(layers=2):
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=512, num_hidden_layers=layers, use_cache=False, **sizes)
    return transformers.LlamaForCausalLM(config)


def planned(model, rows=256, **options):
    return onnxflops.count(model, input_shapes=(rows, WIDTH), training=True, validate=False, **options)


def step_of(model, optimizer, x):
    def step():
        outputs = model(x)
        outputs.pow(2).mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    step()
    return step


def recorded(step):
    with onnxflops.record(validate=False) as recording:
        step()
    return recording.report.step


def allocators_peak(model, optimizer, step):
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as run:
        step()
    events = sorted(run.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    changes = [event.nbytes() for event in events if event.name() == "[memory]"]
    states = [x for state in optimizer.state.values() for x in state.values() if torch.is_tensor(x)]
    return sum(x.nbytes for x in (*model.parameters(), *states)) + max(itertools.accumulate(changes))


@pytest.mark.parametrize("rows", [2, 1024])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_recorded_and_a_planned_peak_are_the_allocators(name, rows):
    model, x = network(), torch.ones(rows, WIDTH)
    optimizer = OPTIMIZERS[name](model.parameters())
    step = step_of(model, optimizer, x)
    wanted = allocators_peak(model, optimizer, step) + x.nbytes
    as_it_ran, ahead = recorded(step), planned(model, rows, optimizer=name).step
    assert as_it_ran.peak_bytes == pytest.approx(wanted, rel=0.01)
    assert ahead.peak_bytes == pytest.approx(wanted, rel=0.01)
    assert ahead.optimizer_bytes == pytest.approx(as_it_ran.optimizer_bytes, abs=100)  # its counts of steps
    assert (as_it_ran.source, ahead.source, ahead.peak_phase) == ("recorded", "simulated", as_it_ran.peak_phase)
    assert as_it_ran.weight_bytes == as_it_ran.gradient_bytes == 4 * (4 * BLOCK + WIDTH**2)


@pytest.mark.parametrize("rows", [2, 1024])
def test_gradients_that_are_cleared_after_the_forward_pass_count_until_then(rows):
    model, critic, x = network(), nn.Linear(WIDTH, 1), torch.ones(rows, WIDTH)
    optimizer, critics = torch.optim.SGD(model.parameters()), torch.optim.SGD(critic.parameters())

    def step():
        made = model(x)
        critic(made.detach()).mean().backward()
        critics.step()
        optimizer.zero_grad()
        critic(made).mean().backward()
        optimizer.step()

    step()
    with onnxflops.record() as recording:
        step()
    optimizer.zero_grad()
    wanted = allocators_peak(model, optimizer, lambda: (step(), step())) + x.nbytes
    assert recording.report.step.peak_bytes == pytest.approx(wanted, rel=0.01)


def test_a_batch_that_the_loop_lets_go_of_is_freed_although_validation_needs_it():
    model = nn.Linear(WIDTH, 4, bias=False)
    with onnxflops.record() as recording:
        for seed in range(8):
            batch = np.random.default_rng(seed).random((1024, WIDTH), np.float32)
            model(torch.from_numpy(batch)).pow(2).sum().backward()
    assert recording.report.validation.status == "passed"
    assert recording.report.step.peak_bytes // (4 * 1024 * WIDTH) == 1


def test_a_recorded_first_step_gives_the_peak_of_the_later_ones():
    model, x, reports = network(), torch.ones(1024, WIDTH), []
    optimizer = OPTIMIZERS["adamw"](model.parameters())
    for _ in range(2):
        with onnxflops.record(validate=False) as recording:
            model(x).pow(2).mean().backward()
            optimizer.step()
        optimizer.zero_grad()
        reports.append(recording.report)
    first, second = reports
    assert second.step.peak_bytes - first.step.peak_bytes == pytest.approx(8 * (4 * BLOCK + WIDTH**2), rel=0.01)
    assert f"later steps peak at {second.step.peak_bytes:,} bytes" in " ".join(first.notes)
    assert not second.notes


def test_a_language_model_is_trained_on_its_own_loss():
    model, ids = llama(), torch.ones(8, 64, dtype=torch.int64)
    optimizer = torch.optim.SGD(model.parameters())

    def step():
        outputs = model(ids, labels=ids)
        outputs.loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    report = onnxflops.count(model, prompt=64, batch=8, training=True, optimizer="sgd")
    assert report.step.peak_bytes == pytest.approx(allocators_peak(model.train(), optimizer, step), rel=0.02)
    assert report.tokens.cache_bytes == 0


def test_a_block_without_a_backward_pass_has_no_step():
    with onnxflops.record() as recording:
        network()(torch.ones(2, WIDTH))
    assert recording.report.step is None


@pytest.mark.parametrize(
    ("precision", "each"), [("32-true", 4), ("bf16-mixed", 4), ("16-mixed", 4), ("bf16-true", 2), (None, 4)]
)
def test_the_bytes_of_a_parameter(precision, each):
    step, size = planned(network(), precision=precision).step, each * (4 * BLOCK + WIDTH**2)
    assert (step.weight_bytes, step.gradient_bytes, step.optimizer_bytes) == (size, size, 2 * size)
    assert step.precision == (precision or "32-true")


def test_autocast_saves_its_copies_and_dropout_a_byte_for_each_element():
    model = nn.Sequential(nn.Linear(WIDTH, HIDDEN, bias=False), nn.Dropout(), nn.LayerNorm(HIDDEN))
    saved = {item.layer: item.bytes for item in planned(model, precision="bf16-mixed").step.saved}
    assert saved["0"] == (4 + 2) * 256 * WIDTH  # the input and its copy; no gradient needs the weight
    assert saved["1"] == 256 * HIDDEN
    assert saved["2"] == 2 * 4 * 256 * HIDDEN + 2 * 4 * 256  # its input and its result in float32, and two statistics


def test_only_a_device_without_a_fused_kernel_holds_the_scores():
    def saved(device):
        step = onnxflops.count(llama(1), prompt=2048, training=True, precision="bf16-true", device=device).step
        return next(item.bytes for item in step.saved if item.layer.endswith("self_attn"))

    scores = 4 * 2 * 2048**2
    assert saved("h100") < scores / 10 < scores < saved("t4") < 1.2 * scores


def test_checkpointing_holds_what_pytorchs_does_and_its_work_counts():
    model, x = network(), torch.ones(1024, WIDTH)
    report, plain = planned(model, 1024, checkpointing=True, optimizer="sgd"), planned(model, 1024, optimizer="sgd")
    assert report.totals.macs == plain.totals.macs + 1024 * 4 * BLOCK
    for block in model[:-1]:
        block.forward = lambda x, run=block.forward: torch.utils.checkpoint.checkpoint(run, x, use_reentrant=False)
    optimizer = torch.optim.SGD(model.parameters())
    wanted = allocators_peak(model, optimizer, step_of(model, optimizer, x)) + x.nbytes
    assert report.step.peak_bytes == pytest.approx(wanted, rel=0.01)
    assert report.step.peak_bytes < plain.step.peak_bytes


@pytest.mark.parametrize("options", [{}, {"checkpointing": True, "precision": "bf16-mixed"}, {"lora": 4}])
def test_skipping_like_blocks_changes_nothing(options):
    """A rule of the caller's makes every block run."""
    model = llama(7)
    skipping, whole = (
        onnxflops.count(model, prompt=32, batch=2, training=True, rules=rules, **options)
        for rules in (None, {"Unused": lambda node: None})
    )
    assert skipping.totals.macs == whole.totals.macs
    assert sorted(skipping.step.saved, key=str) == sorted(whole.step.saved, key=str)
    for name in ("peak_bytes", "weight_bytes", "gradient_bytes", "optimizer_bytes", "activation_bytes"):
        assert getattr(skipping.step, name) == getattr(whole.step, name)


def test_lora_trains_adapters_on_all_but_the_head_and_leaves_the_model_alone():
    model = network()
    before = copy.deepcopy(model.state_dict())
    report, adapters = planned(model, lora=8), 4 * 2 * 8 * (WIDTH + HIDDEN)
    assert (report.totals.trainable_params, report.step.gradient_bytes) == (adapters, 4 * adapters)
    assert list(model.state_dict()) == list(before)
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())
    packed = planned(model, lora=8, weight_type="nf4").step
    assert packed.weight_bytes == 4 * BLOCK * (1 / 2 + 1 / 64) + 4 * WIDTH**2 + 4 * adapters


def test_lora_adapts_the_experts_that_peft_adapts():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.MixtralConfig(vocab_size=64, num_hidden_layers=6, num_local_experts=4, **sizes)
    model, options = transformers.MixtralForCausalLM(config), {"prompt": 16, "training": True}
    ours = onnxflops.count(model, lora=4, **options)
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules="all-linear"))
    assert ours.totals.trainable_params == adapted.get_nb_trainable_parameters()[0]
    assert ours.step.peak_bytes == onnxflops.count(adapted, **options).step.peak_bytes
    with onnxflops.record(validate=False) as recording:
        adapted(torch.ones(1, 16, dtype=torch.int64)).logits.sum().backward()
    forward = [
        sum(node.macs for node in report.nodes if node.phase == "forward") for report in (ours, recording.report)
    ]
    assert forward[0] == forward[1]


@pytest.mark.parametrize("rows", [1, 4096])
@pytest.mark.parametrize("is_cubic", [False, True])
def test_the_largest_batch_from_far_below_and_far_above(rows, is_cubic):
    class Triplets(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            return ((d := y @ y.T)[:, :, None] - d[:, None]) if is_cubic else y

    def planned_at(rows):
        options = {"training": True, "validate": False, "device": {"memory": 2 * 10**8}}
        return onnxflops.count(Triplets(20, 8, device="meta"), input_shapes=(rows, 20), **options)

    largest = planned_at(rows).step.largest_batch
    assert [planned_at(rows).device.fits for rows in (largest, largest + 1)] == [True, False]


@pytest.mark.parametrize(("rows", "width"), [(4, WIDTH), (5000, WIDTH), (4, 2**13)])
def test_the_largest_batch_of_a_model_that_compares_its_samples(rows, width):
    class Contrastive(nn.Linear):
        def forward(self, x):
            return (y := super().forward(x)) @ y.T

    def planned_at(rows):
        options = {"training": True, "validate": False, "device": {"memory": 2 * 10**9}}
        return onnxflops.count(Contrastive(width, 8, device="meta"), input_shapes=(rows, width), **options)

    largest = planned_at(rows).step.largest_batch
    assert [planned_at(rows).device.fits for rows in (largest, largest + 1)] == [True, False]


@pytest.mark.parametrize("precision", [None, "bf16-mixed"])
def test_the_largest_batch_fits_and_the_next_does_not(precision):
    model, options = network(), {"device": {"memory": 200_000_000}, "precision": precision}
    largest = planned(model, 1, **options).step.largest_batch
    assert [planned(model, rows, **options).device.fits for rows in (largest, largest + 1)] == [True, False]
    assert planned(model, 10 * largest, **options).step.largest_batch == largest


@pytest.mark.parametrize(
    "layer", [partial(nn.LSTM, 32, 32), partial(nn.TransformerEncoderLayer, 32, 2, 64)], ids=["lstm", "attention"]
)
def test_the_batch_is_the_second_axis_where_a_layer_takes_it_there(layer):
    def largest(batch_first, shape):
        options = {"training": True, "validate": False, "device": {"memory": 10**9}}
        return onnxflops.count(layer(batch_first=batch_first), input_shapes=shape, **options).step.largest_batch

    assert largest(False, (12, 4, 32)) == pytest.approx(largest(True, (4, 12, 32)), rel=0.25)  # a swap costs copies
    assert largest(False, (4, 4, 32)) is None


def test_each_remedy_has_the_peak_that_its_options_give():
    model, device = network(), {"memory": 150_000_000}
    step = planned(model, 8, device=device).step
    found = {item.options: item for item in step.alternatives}
    assert step.largest_batch == 0
    assert found["--lora 16"].peak_bytes == planned(model, 8, lora=16).step.peak_bytes
    assert found["--precision bf16-true"].peak_bytes == planned(model, 8, precision="bf16-true").step.peak_bytes
    assert found["--optimizer adafactor"].fits == planned(model, 8, optimizer="adafactor", device=device).device.fits


@pytest.mark.parametrize(
    ("shard", "shares"), [("ddp", (1, 1, 1)), ("zero1", (1, 1, 4)), ("zero2", (1, 4, 4)), ("fsdp", (4, 4, 4))]
)
def test_what_each_kind_of_sharding_divides_and_sends(shard, shares):
    step, size = planned(network(), gpus=4, shard=shard).step, 4 * (4 * BLOCK + WIDTH**2)
    assert (step.weight_bytes, step.gradient_bytes, step.optimizer_bytes // 2) == tuple(size // n for n in shares)
    assert step.communicated_bytes == (2 * size + 4 * 4 * BLOCK * (shard == "fsdp")) * 3 // 4


@pytest.mark.parametrize("rows", [2, 256])
def test_fsdps_peak_is_that_of_a_recording(rows):
    model = network(6)
    ahead = planned(model, rows, gpus=8, shard="fsdp").step
    distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=8)
    try:
        mesh = init_device_mesh("cpu", (8,))
        for part in (*model[:-1], model):
            fully_shard(part, mesh=mesh)
        as_it_ran = recorded(step_of(model, OPTIMIZERS["adamw"](model.parameters()), torch.ones(rows, WIDTH)))
    finally:
        distributed.destroy_process_group()
    assert (as_it_ran.gpus, as_it_ran.shard, as_it_ran.weight_bytes) == (8, "fsdp", ahead.weight_bytes)
    assert ahead.peak_bytes == pytest.approx(as_it_ran.peak_bytes, rel=0.03)


def test_gpu_hours_leave_out_recomputation():
    options = {"prompt": 16, "training": True, "device": {"peak_flops": 1e12}, "train_tokens": "1B", "mfu": "50%"}
    plain, again = (onnxflops.count(llama(), checkpointing=again, **options) for again in (False, True))
    assert plain.step.gpu_hours == pytest.approx(plain.totals.flops / 16 * 1e9 / 0.5e12 / 3600)
    assert again.step.gpu_hours == pytest.approx(plain.step.gpu_hours)


def two_layers():
    text = "(float[64,8] x) => (float[64,4] y) { h = MatMul(x, w)  a = Relu(h)  y = MatMul(a, v) }"
    return onnx_model(text, w=(8, 32), v=(32, 4))


def test_a_graph_saves_what_its_gradients_read():
    step = onnxflops.count(two_layers(), training=True, optimizer="sgd").step
    x, hidden, y, w, v = (4 * size for size in (64 * 8, 64 * 32, 64 * 4, 8 * 32, 32 * 4))
    assert sum(item.bytes for item in step.saved) == x + hidden + y
    # At the ReLU's backward pass: its result, and the gradients of that and of its input. The output is still held.
    assert (step.source, step.peak_bytes) == ("graph", w + v + v + x + y + 3 * hidden)


@pytest.mark.parametrize("precision", [None, "bf16-mixed", "bf16-true"])
@pytest.mark.skipif(torch.__version__ >= "2.16", reason="its gradient of a mean takes one tensor fewer")
def test_a_graphs_step_has_the_loss_that_the_modules_has(precision):
    model = nn.Sequential(nn.Linear(WIDTH, 8), nn.ReLU(), nn.Linear(8, 4096))
    program = torch.export.export(model, (torch.ones(256, WIDTH),))
    ran, from_graph = (planned(source, precision=precision).step for source in (model, program))
    assert (ran.source, from_graph.source) == ("simulated", "graph")
    assert from_graph.peak_bytes == pytest.approx(ran.peak_bytes, rel=0.01)


def test_a_model_that_does_not_train_without_weights_falls_back_on_its_graph():
    model = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH))
    report = planned(model, 1)
    assert report.step.source == "graph"
    assert any("more than 1 value" in note for note in report.notes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "sgd"}, "Add --training"),
        ({"training": True, "optimizer": "lion"}, "Give one of: adamw"),
        ({"training": True, "shard": "fsdp"}, "Add --gpus"),
        ({"training": True, "lora": 0}, "rank"),
        ({"training": True, "lora": 4}, "needs a torch.nn.Module"),
        ({"training": True, "checkpointing": True}, "numbered blocks"),
        ({"training": True, "train_tokens": "1T"}, "Add --device"),
        ({"training": True, "train_tokens": "1T", "device": "t4", "mfu": "140%"}, "share"),
    ],
)
def test_options_that_cannot_hold(options, message):
    with pytest.raises(ModelError, match=message):
        onnxflops.count(two_layers(), **options)


@pytest.mark.parametrize("build", [lambda: HalfCheckpointed(*network(12)), with_late_dropout])
def test_blocks_that_differ_only_in_training_mode_all_run(build):
    short, whole = (
        onnxflops.count(build(), example_inputs=torch.rand(512, WIDTH), training=True, validate=validate).step
        for validate in (False, True)
    )
    assert (short.activation_bytes, short.peak_bytes) == (whole.activation_bytes, whole.peak_bytes)


def test_a_weight_that_no_gradient_reaches_has_no_state():
    class Probe(nn.Module):
        def __init__(self):
            super().__init__()
            self.backbone, self.head = network(), nn.Linear(WIDTH, 2, bias=False)

        def forward(self, x):
            return self.head(torch.no_grad()(self.backbone)(x))

    step = onnxflops.count(Probe(), input_shapes=(4, WIDTH), training=True, optimizer="momentum").step
    assert step.optimizer_bytes == step.gradient_bytes == 4 * WIDTH * 2


def test_a_layer_that_chance_skips_has_its_state():
    class LayerDrop(nn.Sequential):
        def forward(self, x):
            return self[0](x) if self.training and np.random.rand() < 1 else super().forward(x)

    step = onnxflops.count(
        LayerDrop(Block(), Block()), input_shapes=(4, WIDTH), training=True, optimizer="momentum"
    ).step
    assert step.optimizer_bytes == 4 * 2 * BLOCK


@pytest.mark.parametrize("head", [nn.Linear(WIDTH, 2), nn.Sequential(nn.Linear(WIDTH, 2))], ids=["plain", "nested"])
@pytest.mark.parametrize("options", [{"checkpointing": True}, {"gpus": 4, "shard": "fsdp"}, {"lora": 2}], ids=str)
def test_the_blocks_of_an_encoder_in_a_sequential(head, options):
    named = nn.Sequential(OrderedDict(encoder=network(8), head=head))
    numbered, expected = (
        onnxflops.count(model, input_shapes=(256, WIDTH), training=True, **options).step.peak_bytes
        for model in (nn.Sequential(*named), named)
    )
    assert numbered == pytest.approx(expected, rel=0.01)
