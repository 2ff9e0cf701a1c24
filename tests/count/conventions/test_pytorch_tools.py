"""`torch` and `fvcore` against the tools themselves, and `training=True` against FlopCounterMode."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode, flop_registry

import torchscript
from count.conventions.tools import count, missed


class Call(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def flop_counter(model, x, backward=False):
    with FlopCounterMode(display=False) as counter:
        result = model(x)
        if backward:
            result.sum().backward()
    return counter.get_total_flops()


def fvcore(model, x):
    vars(torch.jit).setdefault("script", torchscript.script)  # fvcore calls it as it is imported
    from fvcore.nn import FlopCountAnalysis

    return FlopCountAnalysis(model, x).unsupported_ops_warnings(False).uncalled_modules_warnings(False).total()


def cnn():
    return nn.Sequential(
        *(nn.Conv2d(4, 6, 3, stride=2), nn.BatchNorm2d(6), nn.ReLU(), nn.ConvTranspose2d(6, 4, 2, stride=2)),
        *(nn.MaxPool2d(2), nn.Conv2d(4, 8, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5)),
    )


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.LayerNorm(16), nn.Linear(16, 12), nn.Tanh(), nn.Linear(12, 3))


def norms(affine):
    return nn.Sequential(
        *(nn.BatchNorm2d(4, affine=affine), nn.BatchNorm2d(4, affine=affine, track_running_stats=False)),
        *(nn.GroupNorm(2, 4, affine=affine), nn.InstanceNorm2d(4, affine=affine)),
        nn.LayerNorm(9, elementwise_affine=affine),
    )


def resampling(x):
    x = functional.interpolate(functional.interpolate(x, scale_factor=2), size=(6, 6), mode="bilinear")
    return functional.adaptive_avg_pool2d(functional.grid_sample(x, x[..., :2], align_corners=False), 2).mean((2, 3))


def products(x):
    square = torch.bmm(x, x.transpose(1, 2))
    return torch.einsum("abc,abd->acd", square @ x, x) + torch.addmm(x[0, 0], x[0].T, x[1])


IMAGE, TOKENS = (2, 4, 9, 9), (2, 5, 8)
ATTENTION, LSTM, GRU = 2 * 5 * 5 * (8 + 8), 2 * 5 * 4 * 3 * (8 + 3), 2 * 5 * 3 * 3 * (8 + 3)
SEES_FUSED_ATTENTION = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu in flop_registry
# A model, its input, and the MACs that FlopCounterMode and fvcore miss.
MODELS = {
    "cnn": (cnn, IMAGE, 0, 0),
    "mlp": (mlp, TOKENS, 0, 0),
    "grouped": (lambda: nn.Conv1d(4, 6, 3, groups=2, padding=1), (2, 4, 9), 0, 0),
    "named padding": (lambda: nn.Conv1d(4, 6, 3, padding="same"), (2, 4, 9), 0, 2 * 6 * 9 * 3 * 4),
    "norms": (lambda: norms(affine=True), IMAGE, 0, 0),
    "plain norms": (lambda: norms(affine=False), IMAGE, 0, 0),
    "resampling": (lambda: Call(resampling), IMAGE, 0, 0),
    "products": (lambda: Call(products), TOKENS, 0, 0),
    "broadcast": (lambda: Call(lambda x: x[0].T @ x), TOKENS, 0, 8 * 5 * 8),
    "baddbmm": (lambda: Call(lambda x: torch.baddbmm(x, x[..., :5], x)), TOKENS, 0, 2 * 5 * 5 * 8),
    "vector": (lambda: Call(lambda x: torch.mv(x[0], x[1, 0])), TOKENS, 5 * 8, 5 * 8),
    "attention": (
        lambda: Call(lambda x: functional.scaled_dot_product_attention(x[None], x[None], x[None])),
        *(TOKENS, 0 if SEES_FUSED_ATTENTION else ATTENTION, ATTENTION),
    ),
    "attention without heads": (
        lambda: Call(lambda x: functional.scaled_dot_product_attention(x, x, x)),
        TOKENS,
        ATTENTION if torch.__version__ >= "2.14" and not SEES_FUSED_ATTENTION else 0,
        ATTENTION,
    ),
    "attention of two widths": (
        lambda: Call(lambda x: functional.scaled_dot_product_attention(x[None], x[None], x[None, ..., :3])),
        *(TOKENS, 0, 2 * 5 * 5 * (8 + 3)),
    ),
    "projected lstm": (
        lambda: Call(lambda x, cell: cell(x)[0], nn.LSTM(8, 3, proj_size=2)),
        *(TOKENS, 0, 2 * 5 * (4 * 3 * (8 + 2) + 3 * 2)),
    ),
    "cells": (
        lambda: Call(
            lambda x, *cells: cells[3](cells[2](cells[1](cells[0](x))))[0],
            *(nn.RNNCell(8, 3), nn.RNNCell(3, 3, nonlinearity="relu"), nn.GRUCell(3, 4), nn.LSTMCell(4, 2)),
        ),
        *((2, 8), 0, 0),
    ),
    "lstm": (lambda: Call(lambda x, cell: cell(x)[0], nn.LSTM(8, 3)), TOKENS, LSTM, LSTM),
    "gru": (lambda: Call(lambda x, cell: cell(x)[0], nn.GRU(8, 3)), TOKENS, 0, GRU),
    "op without a rule": (lambda: Call(lambda x, last: last(torch.lgamma(x)), nn.Linear(8, 3)), TOKENS, 0, 0),
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("convention", ["torch", "fvcore"])
def test_forward(name, convention):
    build, shape, by_counter, by_fvcore = MODELS[name]
    model, x = build().eval(), torch.ones(shape)
    report = count(model, convention, example_inputs=x)
    theirs, misses = (
        (flop_counter(model, x), 2 * by_counter) if convention == "torch" else (fvcore(model, x), by_fvcore)
    )
    assert (report.totals.flops, missed(report), report.certainty) == (theirs + misses, misses, "exact")
    assert report.totals.tool_flops == (None if (name, convention) == ("products", "fvcore") else theirs)


@pytest.mark.parametrize("convention, tool", [("torch", flop_counter), ("fvcore", fvcore)])
def test_the_tools_figure_has_the_products_of_weights_alone(convention, tool):
    model, x = Call(lambda x, layer: x @ layer(layer.weight), nn.Linear(8, 8)), torch.ones(TOKENS)
    totals = count(model, convention, example_inputs=x).totals
    assert totals.flops == totals.tool_flops == tool(model, x)


@pytest.mark.parametrize("training", [False, True])
def test_the_counters_figure_of_a_transformer_layer_is_its_own_or_unknown(training):
    model, x = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True).eval(), torch.ones(TOKENS)
    figure = count(model, "torch", example_inputs=x, training=training).totals.tool_flops
    assert figure == (None if training else flop_counter(model, x))


def test_an_unused_product_is_nothing_to_fvcore_and_work_to_the_counter():
    model, x = Call(lambda x, layer: (layer(x), layer(x))[0], nn.Linear(8, 8)), torch.ones(TOKENS)
    assert count(model, "fvcore", example_inputs=x).totals.tool_flops == fvcore(model, x)
    assert count(model, "torch", example_inputs=x).totals.tool_flops == flop_counter(model, x)


def freeze(model, *layers):
    for index in layers:
        model[index].requires_grad_(False)
    return model


def without_gradients(x, first, second):
    with torch.no_grad():
        x = first(x)
    return second(x)


def with_gradients_again(x, first, second):
    with torch.no_grad():
        x = first(x)
        with torch.enable_grad():
            x = second(x)
    return second(x)


def adapted_in_place(x, base, adapter):
    with torch.no_grad():
        result = base(x) * 2
    result += adapter(x)
    return result


def scaled_in_place(x, first, second):
    x = first(x)
    with torch.no_grad():
        x.mul_(2)
    return second(x)


def self_attention(x, query, value):
    return torch.softmax(query(x) @ x.transpose(1, 2), -1) @ value(x)


TRAINED = {
    "cnn": (cnn, IMAGE),
    "mlp": (mlp, TOKENS),
    "frozen stem": (lambda: freeze(cnn(), 0, 1, 3), IMAGE),
    "frozen but for a norm": (lambda: freeze(cnn(), 0, 3, 5, 8), IMAGE),
    "frozen middle": (lambda: freeze(mlp(), 3), TOKENS),
    "only a bias": (lambda: Call(lambda x, a, b: b(x + a.bias), nn.Linear(8, 8), nn.Linear(8, 3)), TOKENS),
    "detached": (lambda: Call(lambda x, a, b: b(a(x).detach()), nn.Linear(8, 8), nn.Linear(8, 3)), TOKENS),
    "shared layer": (lambda: Call(lambda x, a: a(a(x)), nn.Linear(8, 8)), TOKENS),
    "attention": (lambda: Call(self_attention, nn.Linear(8, 8), nn.Linear(8, 3)), TOKENS),
}


@pytest.mark.parametrize("name", TRAINED)
def test_training(name):
    build, shape = TRAINED[name]
    model, x = build().eval(), torch.ones(shape)
    expected = flop_counter(model, x, backward=True)
    assert 2 * count(model, example_inputs=x, training=True).totals.macs == expected


NO_GRAD = [without_gradients, with_gradients_again, adapted_in_place, scaled_in_place]


@pytest.mark.parametrize("forward", NO_GRAD)
def test_training_stops_at_no_grad(forward):
    model, x = Call(forward, nn.Linear(8, 8), nn.Linear(8, 8)), torch.ones(TOKENS)
    expected = flop_counter(model, x, backward=True)
    with torch.no_grad():  # the caller's mode is not the model's
        assert 2 * count(model, example_inputs=x, training=True).totals.macs == expected


def test_a_model_that_runs_only_without_gradients_still_counts():
    def doubles_its_weight(x, layer):
        layer.weight.mul_(2)
        return layer(x)

    assert count(Call(doubles_its_weight, nn.Linear(8, 3)), example_inputs=torch.ones(2, 8)).totals.macs == 2 * 8 * 3


def test_an_exported_program_keeps_no_grad(tmp_path):
    model, x = Call(without_gradients, nn.Linear(8, 8), nn.Linear(8, 3)), torch.ones(TOKENS)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "m.pt2")
    assert 2 * count(tmp_path / "m.pt2", training=True).totals.macs == flop_counter(model, x, backward=True)


def test_training_under_the_convention_is_the_counters_total():
    model, x = cnn().eval(), torch.ones(IMAGE)
    totals = count(model, "torch", example_inputs=x, training=True).totals
    assert totals.flops == totals.tool_flops == flop_counter(model, x, backward=True)


def test_the_counter_overstates_the_weight_gradient_of_a_grouped_convolution():
    """Its formula for that gradient ignores the groups, and so is too large by their number."""
    model, x, groups = nn.Conv2d(4, 6, 3, groups=2), torch.ones(IMAGE), 2
    forward = 2 * (2 * 6 * 7 * 7) * 9 * 2
    totals = count(model, "torch", example_inputs=x, training=True).totals
    assert (totals.flops, totals.tool_flops) == (forward + forward, None)
    assert flop_counter(model, x, backward=True) == forward + groups * forward
