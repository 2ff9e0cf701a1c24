"""A model is counted as its own code would run it, and is left as it was."""

from collections import Counter, OrderedDict

import numpy as np
import pytest
import torch
import transformers
from torch import nn

from converters.pytorch.torch_parts import Net, assert_counted, count

ROWS, WIDTH, RANK = 4, 8, 2
LAYER = ROWS * WIDTH * WIDTH


class LowRank(nn.Linear):
    """It merges its update into its weight for evaluation, as loralib does."""

    def __init__(self):
        super().__init__(WIDTH, WIDTH)
        self.down, self.up = nn.Parameter(torch.randn(RANK, WIDTH)), nn.Parameter(torch.randn(WIDTH, RANK))
        self.merged = False

    def train(self, mode=True):
        if mode == self.merged:
            self.weight.data += (-1 if mode else 1) * self.up @ self.down
            self.merged = not mode
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + (0 if self.merged else x @ self.down.t() @ self.up.t())


def test_a_models_own_train_method_is_called_and_undone():
    model = nn.Sequential(layer := LowRank())
    weight = layer.weight.clone()
    assert_counted(count(model, example_inputs=torch.randn(ROWS, WIDTH)), LAYER)
    assert (layer.training, layer.merged, torch.equal(layer.weight, weight)) == (True, False, True)


def test_a_branch_on_the_device_takes_the_real_side():
    model = Net(lambda m, x: m.fc(m.fc(x)) if x.device.type == "cpu" else m.fc(x), fc=nn.Linear(WIDTH, WIDTH))
    assert count(model, input_shapes=(ROWS, WIDTH), validate=False).totals.macs == 2 * LAYER


def test_a_global_cache_keeps_real_tensors():
    cache = {}
    model = Net(lambda m, x: m.fc(x + cache.setdefault(0, torch.ones(WIDTH, device=x.device))), fc=nn.Linear(WIDTH, 2))
    count(model, input_shapes=(ROWS, WIDTH))
    assert cache[0].sum() == WIDTH


def test_a_hook_that_removes_itself_is_put_back():
    model = nn.Linear(WIDTH, WIDTH, bias=False)

    def initialize(module, _):
        nn.init.eye_(module.weight)
        handle.remove()

    handle = model.register_forward_pre_hook(initialize)
    assert_counted(count(model, example_inputs=(x := torch.randn(ROWS, WIDTH))), LAYER)
    assert torch.equal(model(x), x)


@pytest.mark.parametrize("entries", [0, 5000])
def test_a_model_reads_what_its_hooks_put_into_a_container_that_it_shares_with_them(entries):
    def forward(m, x):
        return m.backbone(x) + sum(m.head(y) for y in m.features.values() if y is not None)

    features = dict.fromkeys(range(entries))
    model = Net(forward, backbone=nn.Linear(WIDTH, WIDTH), head=nn.Linear(WIDTH, WIDTH), features=features)
    model.backbone.register_forward_hook(lambda _, __, y: features.update(last=y))
    assert_counted(count(model, example_inputs=torch.randn(ROWS, WIDTH)), 2 * LAYER)
    assert model.features is features
    assert features == dict.fromkeys(range(entries))


class AttributeDict(dict):
    __getattr__, __setattr__ = dict.get, dict.__setitem__


class WithSlots:
    __slots__ = ("previous",)

    def __getattr__(self, name):
        return None


class ReadOnlyUpdate(OrderedDict):
    update = clear = None


HOLDERS = {
    "a dict with attributes": AttributeDict,
    "slots": WithSlots,
    "a subclass without the usual methods": ReadOnlyUpdate,
    "a module that is not registered": nn.Identity,
}


@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
@pytest.mark.parametrize("inputs", [{"input_shapes": (ROWS, WIDTH)}, {"example_inputs": torch.rand(ROWS, WIDTH)}])
def test_a_state_that_grows_is_put_back_whatever_holds_it(holder, inputs):
    def forward(m, x):
        (state,) = m.states
        previous = getattr(state, "previous", None)
        state.previous = x if previous is None else torch.cat([previous, x])
        return m.fc(state.previous)

    model = Net(forward, fc=nn.Linear(WIDTH, WIDTH), states=[holder()])
    assert_counted(count(model, **inputs), LAYER)
    assert model(torch.rand(ROWS, WIDTH)).shape == (ROWS, WIDTH)


@pytest.mark.parametrize("calls", [np.zeros(1, int), Counter(), ReadOnlyUpdate({0: 0})], ids=lambda x: type(x).__name__)
def test_a_count_of_calls_is_put_back(calls):
    def forward(m, x):
        m.calls[0] += 1
        return m.fc(x.repeat(m.calls[0], 1))

    assert_counted(count(Net(forward, fc=nn.Linear(WIDTH, WIDTH), calls=calls), input_shapes=(ROWS, WIDTH)), LAYER)
    assert calls[0] == 0


def test_a_models_own_generator_is_put_back():
    generator = torch.Generator().manual_seed(1)
    before = generator.get_state()
    count(Net(lambda m, x: x + torch.rand(WIDTH, generator=m.own), own=generator), example_inputs=torch.ones(WIDTH))
    assert torch.equal(generator.get_state(), before)


def test_a_script_sees_the_users_gpus(cli, tmp_path):
    script = tmp_path / "model.py"
    script.write_text(
        "import os, torch\n"
        "def build():\n"
        "    assert os.environ['CUDA_VISIBLE_DEVICES'] == '3'\n"
        "    return torch.nn.Linear(2, 2)\n"
    )
    assert cli("count", f"{script}:build", "--input-shape", "1,2", env={"CUDA_VISIBLE_DEVICES": "3"}).returncode == 0


@pytest.mark.parametrize("change", [torch.Tensor.t_, lambda x: x.resize_(5, 5).zero_(), lambda x: x.unsqueeze_(0)])
def test_a_layout_that_is_changed_in_place(change):
    model = Net(lambda m, x: m.fc(x) + change(m.table).sum(), fc=nn.Linear(4, 4))
    model.register_buffer("table", torch.arange(6.0).reshape(2, 3))
    assert count(model, example_inputs=torch.ones(3, 4)).totals.macs == 3 * 4 * 4
    assert model.table.tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize("inputs", [{"example_inputs": torch.ones(1, 1, 2, 4)}, {"input_shapes": (1, 1, 2, 4)}])
def test_a_cache_with_layers_of_its_own(inputs):
    model = Net(lambda m, x: m.fc(m.cache.update(x, x, 0)[0]), fc=nn.Linear(4, 4), cache=transformers.DynamicCache())
    model(torch.ones(1, 1, 3, 4))
    assert count(model, **inputs).totals.macs == (3 + 2) * 4 * 4
    assert model(torch.ones(1, 1, 1, 4)).shape == (1, 1, 3 + 1, 4)
