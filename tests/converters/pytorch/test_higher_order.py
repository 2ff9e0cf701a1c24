"""Functions that PyTorch is handed to run: by a compiler, or as the argument of an op."""

import pytest
import torch
from torch import nn
from torch._higher_order_ops import associative_scan, scan
from torch._higher_order_ops.map import map as map_rows
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import onnxflops
import torchscript
from converters.pytorch.torch_parts import Net, assert_counted, count, rows


def attend(m, q, k, v):
    mask = create_block_mask(lambda b, h, i, j: i >= j, None, None, 8, 12, device=q.device)
    return m.attend(q, k, v, lambda score, b, h, i, j: score + m.slopes[h] * (j - i), mask, enable_gqa=True)


@pytest.mark.parametrize("compiled", [False, True])
def test_flex_attention_is_dense(compiled):
    function = torch.compile(flex_attention, fullgraph=True) if compiled else flex_attention
    model = Net(attend, attend=function, slopes=nn.Parameter(torch.rand(4)))
    inputs = torch.randn(1, 4, 8, 16), torch.randn(1, 2, 12, 16), torch.randn(1, 2, 12, 16)
    assert_counted(count(model, example_inputs=inputs), 2 * 4 * 8 * 12 * 16)


def test_flex_attention_trains():
    model = Net(lambda m, x: flex_attention(*[m.fc(x)] * 3), fc=nn.Linear(16, 16))
    report = count(model, input_shapes=(1, 2, 8, 16), training=True)
    assert report.totals.macs == 2 * 16 * 16 * 16 + 3 * 2 * 2 * 8 * 8 * 16


def step(m, state, x):
    state = m.fc(state + x)
    return state, state.clone()


LOOPS = {
    "scan": (lambda m, x: scan(lambda state, row: step(m, state, row), x[0].clone(), x)[1], 5 * 16),
    "map": (lambda m, x: map_rows(m.fc, x), 5 * 16),
    "associative scan": (lambda m, x: associative_scan(torch.add, m.fc(x), 0, combine_mode="generic"), 5 * 16),
    "vmap": (lambda m, x: torch.vmap(m.fc)(x), 5 * 16),
    "grad": (lambda m, x: torch.func.grad(lambda y: m.fc(y).sin().sum())(x), 2 * 5 * 16),
}


@pytest.mark.parametrize(("function", "macs"), LOOPS.values(), ids=LOOPS)
def test_the_function_inside_counts(function, macs):
    assert_counted(count(Net(function, fc=nn.Linear(4, 4)), input_shapes=(5, 4)), macs)


def block():
    return nn.Sequential(nn.Linear(4, 4), nn.ReLU())


def compiled_in_place():
    module = block()
    module.compile()
    return module


def test_compiled_and_scripted_submodules_keep_their_rows():
    traced = torchscript.trace(block(), torch.rand(2, 4))
    model = nn.Sequential(
        torch.compile(block(), fullgraph=True), compiled_in_place(), torchscript.script(block()), traced
    )
    expected = {f"{index}.0": (2 * 16, 20) for index in range(4)}
    report = count(model, input_shapes=(2, 4))
    assert_counted(report, 4 * 2 * 16)
    assert rows(report) == expected
    x = torch.rand(2, 4)
    with onnxflops.record() as recording:
        model(x)
    assert [recording.report.layer(str(index)).macs for index in range(4)] == [2 * 16] * 4


def test_a_compiled_module_still_compiles_afterwards():
    graphs = []
    model = nn.Sequential(torch.compile(block(), backend=lambda graph, _: graphs.append(graph) or graph))
    count(model, input_shapes=(2, 4))
    assert not graphs
    model(torch.rand(2, 4))
    assert len(graphs) == 1
