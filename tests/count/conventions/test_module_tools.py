"""`thop`, `ultralytics`, `ptflops` and `torchinfo` against the tools themselves."""

import threading
from operator import methodcaller

import pytest
import torch
from torch import nn

import onnxflops
from count.conventions.module_tools import TOOLS, printed_by
from count.conventions.tools import count, missed, noted
from count.conventions.vision_models import IMAGE, MODELS, Net, gpt2, resnet, vit

pytestmark = pytest.mark.filterwarnings("ignore:This API is being deprecated", "ignore:distutils Version")


@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("name", MODELS)
def test_the_figure_is_the_tools(name, tool):
    build, x = MODELS[name]
    model = build()
    report = count(model, tool, example_inputs=x)
    totals, theirs = report.totals, printed_by(tool, model, x)
    assert totals.tool_flops == theirs > 0
    assert sum(row.convention_flops for row in report.reconciliation) == totals.flops
    if tool != "ptflops" or len(x) == 1:
        assert totals.flops - missed(report) + noted(report, r"leaves out ([\d,]+) FLOPs") == theirs


@pytest.mark.parametrize("tool", TOOLS)
def test_shapes_alone_and_a_recording_give_the_same_figure(tool):
    model = vit().eval()
    with onnxflops.record(convention=tool, validate=False) as recording:
        model(IMAGE).sum().backward()
    model.zero_grad()
    by_shape = count(model, tool, input_shapes=IMAGE.shape)
    assert recording.report.totals.tool_flops == by_shape.totals.tool_flops == printed_by(tool, model, IMAGE)


def test_each_charge_stands_in_its_layer_and_family():
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.BatchNorm2d(4), nn.ReLU())
    report, elements = count(model, "ptflops", example_inputs=IMAGE), 4 * 16 * 20
    assert [(layer.macs, layer.flops) for layer in report.layers] == [
        (3 * elements, 4 * elements),
        (0, 2 * elements),
        (0, 2 * elements),
    ]
    families = {row.family: row.convention_flops for row in report.reconciliation}
    assert families == {"convolution": 4 * elements, "normalization": 2 * elements, "activation": 2 * elements}


def test_products_that_the_tool_misses_stay_in_the_total():
    report = count(vit(), "torchinfo", example_inputs=IMAGE)
    assert report.totals.macs == count(vit(), example_inputs=IMAGE).totals.macs
    assert any("products in MultiheadAttention" in note for note in report.notes)


def test_there_is_no_figure_where_the_tool_fails():
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Softmax())
    with pytest.raises(TypeError):
        printed_by("thop", model, IMAGE)
    report = count(model, "thop", example_inputs=IMAGE)
    assert report.totals.tool_flops is None
    assert any("Softmax without `dim`" in note for note in report.notes)


def test_there_is_no_figure_where_the_tool_misreads_a_pool():
    report = count(nn.Sequential(nn.Conv2d(3, 4, 1), nn.AvgPool2d((3,))), "ultralytics", example_inputs=IMAGE)
    assert report.totals.tool_flops is None


@pytest.mark.parametrize("tool", ["torch", "fvcore"])
def test_there_is_no_figure_where_a_frozen_layer_may_run_as_one_kernel(tool):
    layer, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), torch.ones(1, 3, 8)
    assert count(layer, tool, example_inputs=x).totals.tool_flops
    assert count(layer.requires_grad_(False), tool, example_inputs=x).totals.tool_flops is None


def test_an_exported_program_is_priced_by_its_ops_and_has_no_figure():
    model = resnet().eval()
    totals = count(torch.export.export(model, (IMAGE,)), "thop").totals
    assert (totals.flops, totals.tool_flops) == (printed_by("thop", model, IMAGE), None)


def test_other_threads_are_not_counted_and_no_hook_stays():
    def forward(x, layer):
        other = threading.Thread(target=layer, args=(IMAGE,))
        other.start()
        other.join()
        return layer(x)

    assert count(Net(forward, nn.Conv2d(3, 1, 1)), "thop", example_inputs=IMAGE).totals.tool_flops == IMAGE.numel()
    assert not torch.nn.modules.module._has_any_global_hook()


@pytest.mark.parametrize("show", [str, methodcaller("_repr_html_")])
def test_the_figure_is_shown(show):
    model = vit()
    report = count(model, "torchinfo", example_inputs=IMAGE)
    assert f"{printed_by('torchinfo', model, IMAGE):,}" in show(report)
    assert f"{report.totals.tool_flops:,}" in show(onnxflops.compare([report, report], convention="torchinfo"))


@pytest.mark.parametrize("tool", ["ultralytics", "ptflops", "torchinfo"])
def test_a_generation_adds_up_the_figures_of_its_steps(tool, tmp_path):
    model, prompt = gpt2().eval(), torch.full((1, 3), 2)
    model.save_pretrained(tmp_path)

    def generate(x, model):
        return model.generate(x, min_new_tokens=4, max_new_tokens=4, use_cache=True)

    report = count(tmp_path, tool, prompt=3, generate=4)
    assert report.totals.tool_flops == printed_by(tool, Net(generate, model), prompt)
