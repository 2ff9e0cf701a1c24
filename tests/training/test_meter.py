import copy
import io
import queue
import random
import warnings
from collections.abc import Mapping, MutableMapping

import peft
import pytest
import torch
import transformers
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import onnxflops

WIDTH = 16


class Attention(nn.Module):
    def __init__(self, padded_to=1):
        super().__init__()
        self.inner, self.dropout, self.padded_to = nn.Linear(WIDTH, WIDTH), nn.Dropout(), padded_to
        self.counts = []

    def forward(self, x):
        self.counts.append(x.shape)
        x = self.dropout(self.inner(nn.functional.pad(x, (0, 0, 0, -x.shape[1] % self.padded_to))))
        return x @ x.mT @ x


def counted(model, x):
    return onnxflops.count(model, example_inputs=x, training=True, validate=False).totals.flops


def test_a_plain_loop_with_accumulation():
    model, x = Attention(), torch.ones(2, 8, WIDTH)
    wanted = counted(model, x)
    meter = onnxflops.Meter(model, device={"peak_flops": 1e12})
    for calls in (1, 3):
        for _ in range(calls):
            model(x).sum().backward()
        rate = meter.step()
        assert rate.flops == calls * wanted
        assert rate.mfu == pytest.approx(rate.flops / rate.seconds / 1e12)


@pytest.mark.parametrize(("batches", "padded_to", "most_counts"), [([4], 1, 7), ([2, 3, 5, 8], 1, 16), ([4], 16, 60)])
def test_changing_lengths_do_not_cost_a_count_each(batches, padded_to, most_counts):
    runs = []

    class Counting(Attention):
        def forward(self, x):
            runs.append(x.is_meta)
            return super().forward(x)

    model, draw = Counting(padded_to), random.Random(0)
    twin, meter = Attention(padded_to), onnxflops.Meter(model)
    for _ in range(60):
        x = torch.ones(draw.choice(batches), draw.randrange(10, 60), WIDTH)
        model(x).sum().backward()
        assert meter.step().flops == counted(twin, x)
    assert sum(runs) <= most_counts


def test_round_sizes_do_not_vouch_for_those_between_them():
    model = nn.Sequential(*(nn.Conv2d(4, 4, 3, stride=2, padding=1) for _ in range(4)))
    twin, meter = copy.deepcopy(model), onnxflops.Meter(model)
    for side in (64, 96, 128, 160, 192, 224, 100, 33):
        model(x := torch.ones(1, 4, side, side)).sum().backward()
        assert meter.step().flops == counted(twin, x)


def test_a_number_that_decides_the_work_counts_and_one_that_does_not_costs_few_counts():
    runs = []

    class Masking(nn.Linear):
        def forward(self, x, keep=1.0, temperature=1.0):
            runs.append(x.is_meta)
            return super().forward(x[: int(keep * len(x))]).softmax(-1) / temperature

    model, x = Masking(WIDTH, WIDTH, bias=False), torch.ones(8, WIDTH)
    meter, flops = onnxflops.Meter(model), []
    for keep in (0.25, 0.5, 1.0):
        model(x, keep=keep)
        flops.append(meter.step().flops)
    assert flops == [flops[0], 2 * flops[0], 4 * flops[0]]
    for step in range(200):
        model(x, temperature=2 + step / 100)
        meter.step()
    assert sum(runs) < 20


def test_it_follows_which_weights_and_inputs_need_a_gradient():
    class Pair(nn.Sequential):
        def forward(self, fake, real):
            return super().forward(fake), super().forward(real)

    model = Pair(*(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(3)))
    meter = onnxflops.Meter(model)
    for frozen, input_needs_one in ((2, False), (0, False), (3, True), (1, True)):
        for layer in list(model)[:frozen]:
            layer.requires_grad_(False)
        with FlopCounterMode(display=False) as peer:
            fake = torch.ones(4, WIDTH, requires_grad=input_needs_one).clone()
            sum(model(fake, real=torch.ones(4, WIDTH))).sum().backward()
        model.requires_grad_()  # as a GAN's loop does before its step ends
        assert meter.step().flops == peer.get_total_flops()


def test_a_head_that_only_training_runs_counts():
    class WithAuxiliaryHead(nn.Sequential):
        def forward(self, x):
            return (self[0](x), self[1](x)) if self.training else (self[0](x),)

    model = WithAuxiliaryHead(*(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2)))
    meter = onnxflops.Meter(model)
    for rows in (4, 5):
        with FlopCounterMode(display=False) as peer:
            sum(model(torch.ones(rows, WIDTH))).sum().backward()
        assert meter.step().flops == peer.get_total_flops()
    assert model.training


def test_a_backward_pass_counts_if_it_runs_and_when_it_runs():
    model, x = nn.Linear(WIDTH, WIDTH, bias=False), torch.ones(1, 2, WIDTH)
    meter, product = onnxflops.Meter(model), 2 * 2 * WIDTH**2
    model(x).detach()
    model(x).div_(2).sum().backward()
    assert meter.step().flops == 3 * product
    loss = model(x).sum()
    assert meter.step().flops == product
    loss.backward()
    assert meter.step().flops == product


def _stashed(model, x):
    kept = []
    with model[1].register_forward_hook(lambda _, __, y: kept.append(y)):
        model(x)
    kept[0].sum().backward()
    torch.optim.SGD(model.parameters()).step()


def _twice(model, x):
    loss = model(x).sum()
    loss.backward(retain_graph=True)
    loss.backward()


def _reentrant(model, x):
    checkpoint(model, x.requires_grad_(), use_reentrant=True).sum().backward()


def _adversarial(model, x):
    loss = model(x.requires_grad_()).sum()
    torch.autograd.grad(loss, x, retain_graph=True)
    loss.backward(inputs=[x], retain_graph=True)
    torch.autograd.grad(loss, [x, *model.parameters()])


def _with_other_weights(model, x):
    weights = {name: weight.clone() for name, weight in model.named_parameters()}
    torch.autograd.grad(torch.func.functional_call(model, weights, x).sum(), list(weights.values()))


@pytest.mark.parametrize(
    ("loop", "products"),
    [(_stashed, 5), (_twice, 2 + 3 + 3), (_reentrant, 6), (_adversarial, 2 + 2 + 2 + 4), (_with_other_weights, 5)],
)
def test_other_ways_to_a_backward_pass(loop, products):
    class Copying(nn.Sequential):
        def forward(self, x):
            return super().forward(x).clone()

    model = Copying(*(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2)))
    meter = onnxflops.Meter(model)
    loop(model, torch.ones(2, WIDTH))
    assert meter.step().flops == products * 2 * 2 * WIDTH**2


class Twice(nn.Linear):
    has_graph_break, error = False, None

    def forward(self, x, again=True):
        if self.has_graph_break:
            torch._dynamo.graph_break()
        if self.error:
            raise self.error
        return self(self(x, False), False) if again else super().forward(x)


def test_a_forward_that_calls_itself_counts_once():
    model = Twice(WIDTH, WIDTH, bias=False)
    meter = onnxflops.Meter(model)
    for call in (model, model.forward):
        call(torch.ones(2, WIDTH)).sum().backward()
        assert meter.step().flops == 5 * 2 * 2 * WIDTH**2


def test_a_forward_that_calls_itself_counts_once_in_a_reentrant_checkpoint():
    model, flops = Twice(WIDTH, WIDTH, bias=False), []
    meter = onnxflops.Meter(model)
    for call in (model, lambda x: checkpoint(model, x, use_reentrant=True)):
        call(torch.ones(2, WIDTH, requires_grad=True)).sum().backward()
        flops.append(meter.step().flops)
    assert flops == [6 * 2 * 2 * WIDTH**2] * 2


@pytest.mark.parametrize("has_graph_break", [False, True])
@pytest.mark.parametrize("compiles", ["module", "forward", "caller"])
def test_a_compiled_forward_that_calls_itself_counts_once(compiles, has_graph_break):
    torch.compiler.reset()
    model = Twice(WIDTH, WIDTH, bias=False)
    model.has_graph_break = has_graph_break
    meter, options = onnxflops.Meter(model), {"backend": "eager", "fullgraph": not has_graph_break}
    if compiles == "forward":
        model.forward, call = torch.compile(model.forward, **options), model
    else:
        call = torch.compile(model if compiles == "module" else lambda x: model(x), **options)
    for calls in (1, 2):
        for _ in range(calls):
            call(torch.ones(2, WIDTH)).sum().backward()
        assert meter.step().flops == calls * 5 * 2 * 2 * WIDTH**2


@pytest.mark.parametrize(
    ("error", "is_compiled"), [(MemoryError, True), (MemoryError, False), (KeyboardInterrupt, False)]
)
def test_a_call_after_one_that_raised_is_no_inner_call(error, is_compiled):
    torch.compiler.reset()
    model = Twice(WIDTH, WIDTH, bias=False)
    meter, call = onnxflops.Meter(model), torch.compile(model, backend="eager") if is_compiled else model
    model.error = error
    with pytest.raises(error), torch.no_grad():
        call(torch.ones(2, WIDTH))
    model.error = None
    call(torch.ones(2, WIDTH)).sum().backward()
    assert meter.step().flops >= 5 * 2 * 2 * WIDTH**2


def test_it_says_what_it_cannot_follow():
    model, x = nn.Linear(WIDTH, 1), torch.ones(2, WIDTH, requires_grad=True)
    meter = onnxflops.Meter(model)
    torch.autograd.grad(model(x).sum(), x, create_graph=True)
    with pytest.warns(UserWarning, match="second derivative"):
        meter.step()
    torch.vmap(model)(x)
    with pytest.warns(UserWarning, match="torch.func"):
        assert meter.step().flops is None


def test_a_batch_in_a_mapping_of_the_callers_own_is_left_as_it_was():
    class Batch(Mapping):
        def __init__(self, **items):
            self.held = items

        def __getitem__(self, key):
            return self.held[key]

        def __iter__(self):
            return iter(self.held)

        def __len__(self):
            return len(self.held)

    class Writable(Batch, MutableMapping):
        def __setitem__(self, key, value):
            self.held[key] = value

        def __delitem__(self, key):
            del self.held[key]

    class Reading(nn.Linear):
        def forward(self, batch):
            return super().forward(batch["x"])

    model, batch = Reading(WIDTH, WIDTH, bias=False), Writable(x=(x := torch.ones(2, WIDTH)))
    wanted, meter = counted(model, (batch,)), onnxflops.Meter(model)
    model(batch).sum().backward()
    assert meter.step().flops == wanted == 2 * 2 * 2 * WIDTH**2
    assert batch["x"] is x


def test_a_cache_counts_as_it_was_when_the_model_got_it():
    config = transformers.GPT2Config(n_embd=32, n_layer=1, n_head=2, vocab_size=64, bos_token_id=0, eos_token_id=0)
    model = transformers.GPT2LMHeadModel._from_config(config, attn_implementation="eager").eval()

    def write():
        model.generate(torch.ones(1, 200, dtype=torch.int64), min_new_tokens=3, max_new_tokens=3)

    with onnxflops.record(validate=False) as recording:
        write()
    meter = onnxflops.Meter(model)
    write()
    assert meter.step().flops == pytest.approx(recording.report.totals.flops, rel=0.001)  # the choice of tokens


def test_adapters_that_are_turned_off_do_no_work():
    layers = nn.Sequential(nn.Linear(WIDTH, WIDTH, bias=False))
    model, x = peft.get_peft_model(layers, peft.LoraConfig(r=4, target_modules=["0"])), torch.ones(2, WIDTH)
    meter = onnxflops.Meter(model)
    with torch.no_grad(), model.disable_adapter():
        model(x)
    assert meter.step().flops == 2 * 2 * WIDTH**2
    with torch.no_grad():
        model(x)
    assert meter.step().flops >= 2 * 2 * WIDTH * (WIDTH + 2 * 4)


def test_it_changes_no_result():
    def trained(watch):
        torch.manual_seed(0)
        model = nn.Sequential(Attention(), nn.Flatten(0, 1), nn.BatchNorm1d(WIDTH))
        optimizer, meter = torch.optim.AdamW(model.parameters()), watch and onnxflops.Meter(model)
        for length in (3, 4, 5):
            model(torch.randn(2, length, WIDTH)).pow(3).sum().backward()
            optimizer.step()
            assert not meter or meter.step().flops
        return model.state_dict(), model[0].counts == [(2, length, WIDTH) for length in (3, 4, 5)]

    torch.testing.assert_close(trained(True), trained(False), rtol=0, atol=0)


def test_recomputation_is_no_work_of_the_models():
    class Checkpointed(nn.Sequential):
        def forward(self, x):
            return checkpoint(self[1], self[0](x), use_reentrant=False)

    layers, x = [nn.Linear(256, 256, bias=False) for _ in range(3)], torch.ones(8, 256)
    with FlopCounterMode(display=False) as peer:
        nn.Sequential(*layers)(x).sum().backward()
    model = Checkpointed(layers[0], nn.Sequential(*layers[1:]))
    meter = onnxflops.Meter(model)
    model(x).sum().backward()
    assert meter.step().flops == peer.get_total_flops()


@pytest.mark.parametrize("watches_wrapper", [True, False])
def test_it_causes_no_recompilation(watches_wrapper):
    torch.compiler.reset()
    graphs, model, x = [], nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU()), torch.ones(2, WIDTH)
    wanted = counted(model, x)
    compiled = torch.compile(model, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
    meter = onnxflops.Meter(compiled if watches_wrapper else model)
    for calls in (1, 2, 3):
        for _ in range(calls):
            compiled(x).sum().backward()
        assert meter.step().flops == calls * wanted
    assert len(graphs) == 1


def test_it_says_once_that_it_cannot_count_and_the_training_goes_on():
    class Reading(nn.Linear):
        def forward(self, x):
            return super().forward(x) if x.sum() > 0 else x

    model = Reading(WIDTH, WIDTH)
    meter = onnxflops.Meter(model)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for _ in range(3):
            model(torch.ones(2, WIDTH)).sum().backward()
            rate = meter.step()
            assert (rate.flops, rate.mfu, rate.seconds > 0) == (None, None, True)
    assert ["cannot count" in str(warning.message) for warning in said] == [True]


def test_the_runs_of_a_count_are_no_steps_but_a_recorded_step_is():
    model, x = nn.Linear(WIDTH, WIDTH, bias=False), torch.ones(2, WIDTH)
    meter = onnxflops.Meter(model)
    with onnxflops.record():
        model(x).sum().backward()
    onnxflops.count(model, example_inputs=x, training=True, device="h100")
    onnxflops.count(lambda x: model(x), example_inputs=x)
    assert meter.step().flops == 2 * 2 * 2 * WIDTH**2


def linears(count):
    return [nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(count)]


def test_hooks_that_take_part_in_the_computation_count():
    class Probing(nn.Sequential):
        def forward(self, x):
            self[0](x)
            return self[2](features["first"])

    model, features = Probing(*linears(3)), {}
    model.register_forward_pre_hook(lambda _, args: args[0].repeat(4, 1))
    model[0].register_forward_hook(lambda _, __, y: model[1](y))
    model[0].register_forward_hook(lambda _, __, y: features.update(first=y))
    meter = onnxflops.Meter(model)
    model(torch.ones(2, WIDTH)).sum().backward()
    assert meter.step().flops == (2 + 3 + 3) * 2 * 8 * WIDTH**2
    assert not features["first"].is_meta


LOGGED = []


def test_hooks_that_log_keep_nothing_of_a_count():
    def keep(_, __, y):
        nonlocal last
        LOGGED.append(last := y)
        return y

    def send(_, __, y):
        print(y[0, 0].item(), file=sent)
        return y

    model, last, sent = nn.Sequential(*linears(1)), None, io.StringIO()
    model[0].register_forward_hook(keep)
    model[0].register_forward_hook(send)
    meter = onnxflops.Meter(model)
    (y := model(torch.ones(2, WIDTH))).sum().backward()
    with pytest.warns(UserWarning, match="hook '.*send'"):
        assert meter.step().flops == 2 * 2 * 2 * WIDTH**2
    assert LOGGED.pop() is last is y
    assert (LOGGED, sent.getvalue().count("\n")) == ([], 1)


def test_a_hook_that_returns_nothing_is_left_out():
    def log(_, __, y):
        sent.put(y)
        y.register_hook(lambda gradient: sent.put(gradient.norm().item()))

    model, sent = nn.Sequential(*linears(1)), queue.Queue()
    model[0].register_forward_hook(log)
    model[0].register_forward_hook(lambda _, __, y: sent.put(y.std().item()))
    meter = onnxflops.Meter(model)
    model(torch.ones(2, WIDTH)).sum().backward()
    assert (meter.step().flops, sent.qsize()) == (2 * 2 * 2 * WIDTH**2, 3)


def test_a_hook_that_returns_nothing_runs_if_the_model_reads_what_it_captured():
    class Probing(nn.Sequential):
        def forward(self, x):
            self[0](x)
            return self[1](features["first"])

    def capture(_, __, y):
        features["first"] = y

    model, features = Probing(*linears(2)), {}
    model[0].register_forward_hook(capture)
    meter = onnxflops.Meter(model)
    model(torch.ones(2, WIDTH)).sum().backward()
    assert meter.step().flops == (2 + 3) * 2 * 2 * WIDTH**2


def test_hidden_states_that_transformers_collects_by_hooks():
    class Probed(transformers.BertModel):
        def forward(self, ids):
            return super().forward(ids, output_hidden_states=True).hidden_states[-2]

    config = transformers.BertConfig(vocab_size=8, hidden_size=WIDTH, num_hidden_layers=2, num_attention_heads=2)
    model, ids = Probed(config), torch.ones(2, 4, dtype=torch.int64)
    meter = onnxflops.Meter(model)
    model(ids).sum().backward()
    assert meter.step().flops == counted(model, ids)


class Stack(nn.Sequential):
    depth = rows = None
    layerdrop = 0.0

    def forward(self, x):
        for layer in list(self)[: self.depth]:
            if not (self.training and self.layerdrop and torch.rand(()) < self.layerdrop):
                x = layer(x[: self.rows])
        return x


@pytest.mark.filterwarnings("error:onnxflops")
@pytest.mark.parametrize("is_compiled", [False, True])
def test_it_follows_a_model_that_changes(is_compiled):
    torch.compiler.reset()
    model = Stack(*linears(3))
    meter, call = onnxflops.Meter(model), torch.compile(model, backend="eager") if is_compiled else model

    def row_products():
        call(torch.ones(4, WIDTH)).sum().backward()
        return meter.step().flops / (2 * WIDTH**2)

    for model.depth, model.rows in ((1, 4), (3, 4), (3, 2)):
        assert row_products() == (3 * model.depth - 1) * model.rows
    model.requires_grad_(False)
    model[2] = nn.Linear(WIDTH, 5 * WIDTH, bias=False)
    assert row_products() == (1 + 1 + 2 * 5) * 2


@pytest.mark.parametrize("is_compiled", [False, True])
def test_it_says_that_it_cannot_follow_layerdrop(is_compiled):
    torch.compiler.reset()
    torch.manual_seed(0)
    model = Stack(*linears(12))
    meter, model.layerdrop = onnxflops.Meter(model), 0.5
    (torch.compile(model, backend="eager") if is_compiled else model)(torch.ones(2, WIDTH)).sum().backward()
    with pytest.warns(UserWarning, match="which layers"):
        assert meter.step().flops == (3 * 12 - 1) * 2 * 2 * WIDTH**2


def test_a_copy_of_the_model_is_not_watched():
    model, x = nn.Linear(WIDTH, WIDTH, bias=False), torch.ones(2, WIDTH)
    meter = onnxflops.Meter(model)
    torch.save(model, io.BytesIO())
    copy.deepcopy(model)(x)
    model(x).sum().backward()
    assert meter.step().flops == 2 * 2 * 2 * WIDTH**2


def test_in_hugging_faces_trainer(tmp_path):
    config = transformers.GPT2Config(n_embd=32, n_layer=1, n_head=2, vocab_size=64, bos_token_id=0, eos_token_id=0)
    model, ids, rates = transformers.GPT2LMHeadModel(config), torch.ones(8, dtype=torch.int64), []
    wanted = onnxflops.count(model, prompt=8, batch=2, training=True).totals.flops
    meter = onnxflops.Meter(model, device="h100")

    class Mfu(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            rates.append(meter.step())

    sizes = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "max_steps": 2}
    arguments = transformers.TrainingArguments(tmp_path, use_cpu=True, save_strategy="no", report_to=[], **sizes)
    data = [{"input_ids": ids, "labels": ids}] * 8
    transformers.Trainer(model, arguments, train_dataset=data, callbacks=[Mfu()]).train()
    assert [rate.flops for rate in rates] == pytest.approx([2 * wanted] * 2, rel=0.01)  # the loss adds a little
    assert 0 < rates[-1].mfu < 1


def test_in_lightning():
    lightning, rates = pytest.importorskip("lightning"), []

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = nn.Linear(WIDTH, WIDTH, bias=False)

        def training_step(self, batch):
            return self.model(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

        def on_train_start(self):
            self.meter = onnxflops.Meter(self.model, device="h100")

        def on_train_batch_end(self, *args):
            rates.append(self.meter.step())

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", precision="bf16-mixed", max_epochs=1, **quiet)
    trainer.fit(Task(), torch.utils.data.DataLoader(torch.ones(4, WIDTH), 2))
    assert [rate.flops for rate in rates] == [2 * 2 * 2 * WIDTH**2] * 2
    assert rates[0].mfu == pytest.approx(rates[0].flops_per_second / 989.5e12)


@pytest.mark.parametrize(
    "make",
    [lambda: torch.eye(WIDTH).to_sparse(), lambda: torch.nested.nested_tensor([torch.ones(n, WIDTH) for n in (3, 5)])],
    ids=["sparse", "nested"],
)
def test_an_input_that_is_not_dense_is_not_counted_as_if_it_were(make):
    model = nn.Linear(WIDTH, WIDTH)
    meter = onnxflops.Meter(model)
    model(make())
    with pytest.warns(UserWarning, match="cannot count this model"):
        assert meter.step().flops is None
