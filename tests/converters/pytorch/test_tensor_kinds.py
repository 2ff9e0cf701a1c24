"""Nested and packed tensors, fused kernels, and writes through views."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import rnn

import torchscript
from converters.pytorch.torch_parts import Net, assert_counted, count, recorded

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*(deprecated|prototype|beta|invariant)")


def assert_both_ways(model, inputs, macs, certainty="exact"):
    for report in (count(model, example_inputs=inputs), recorded(model, *inputs)):
        assert (report.totals.macs, report.certainty) == (macs, certainty)
        assert report.validation.status == "passed", report.validation.detail


def attend(m, x):
    heads = m.norm(functional.gelu(m.fc(x)))
    if x.layout is torch.jagged:
        heads = heads.unflatten(-1, (2, 8)).transpose(1, 2)
    else:
        heads = heads.reshape(2, -1, 2, 8).transpose(1, 2).contiguous()
    return torch.nested.to_padded_tensor(functional.scaled_dot_product_attention(heads, heads, heads), 0.5)


@pytest.mark.parametrize("layout", [torch.jagged, torch.strided], ids=["jagged", "strided"])
def test_nested_sequences_count_at_their_own_lengths(layout):
    sequences = torch.nested.nested_tensor([torch.randn(3, 8), torch.randn(5, 8)], layout=layout)
    model = Net(attend, fc=nn.Linear(8, 16), norm=nn.LayerNorm(16))
    macs = 8 * 8 * 16 + 2 * 16 * (3 * 3 + 5 * 5)
    assert_counted(count(model, example_inputs=sequences), macs)
    report = recorded(model, sequences)
    assert (report.totals.macs, report.uncounted, report.validation.status) == (macs, (), "passed")


def test_an_unknown_op_on_nested_sequences_is_listed():
    sequences = torch.nested.nested_tensor([torch.randn(3, 8), torch.randn(5, 8)])
    report = recorded(lambda x: torch.cat([x.relu(), x]), sequences)
    assert (report.certainty, [item.op for item in report.uncounted]) == ("lower_bound", ["nested.cat"])


@pytest.mark.parametrize(("kind", "gates"), [(nn.LSTM, 4), (nn.GRU, 3)])
def test_packed_sequences_count_their_own_steps(kind, gates):
    def forward(m, x, lengths):
        return rnn.pad_packed_sequence(m.rnn(rnn.pack_padded_sequence(x, lengths, enforce_sorted=False))[0])[0]

    inputs = torch.randn(4, 3, 2), torch.tensor([2, 4, 1])
    assert_both_ways(Net(forward, rnn=kind(2, 5, bidirectional=True)), inputs, 2 * 7 * gates * 5 * 7, "measured")


def encoder(**options):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options)
    return nn.TransformerEncoder(layer, 1, enable_nested_tensor=not options).eval()


def encoder_macs(*lengths):
    return sum(length * (4 * 8 * 8 + 2 * 8 * 16) + 2 * length * length * 8 for length in lengths)


PADDING = torch.arange(5) >= torch.tensor([[5], [3]])


@torch.no_grad()
def test_a_fused_encoder_layer_has_the_cost_of_the_plain_one():
    model, x = encoder(norm_first=True, activation="gelu"), torch.randn(2, 5, 8)
    traced = torchscript.trace(model, x)
    assert "_transformer_encoder_layer_fwd" in str(traced.inlined_graph)
    report = count(traced, example_inputs=x)
    assert_counted(report, encoder_macs(5, 5))
    assert report.totals.flops == count(model, example_inputs=x).totals.flops


@torch.no_grad()
def test_a_scripted_encoder_that_drops_its_padding_is_measured():
    report = recorded(torchscript.script(encoder()), torch.randn(2, 5, 8), None, PADDING)
    assert (report.totals.macs, report.certainty, report.validation.status) == (
        encoder_macs(5, 3),
        "measured",
        "passed",
    )


def test_an_encoder_takes_nested_sequences():
    sequences = torch.nested.nested_tensor([torch.randn(3, 8), torch.randn(5, 8)])
    assert_counted(count(encoder(), example_inputs=sequences), encoder_macs(3, 5))


def test_fused_attention_with_a_mask():
    def forward(m, x):
        weights = m.layer.in_proj_weight, m.layer.in_proj_bias, m.layer.out_proj.weight, m.layer.out_proj.bias
        return torch._native_multi_head_attention(x, x, x, 8, 2, *weights, PADDING, mask_type=1)

    model = Net(forward, layer=nn.MultiheadAttention(8, 2))
    assert_counted(count(model, example_inputs=torch.randn(2, 5, 8)), 2 * (5 * 4 * 64 + 2 * 25 * 8))


@pytest.mark.parametrize("rows", [5, 30])  # above 25, PyTorch takes a product of padded matrices
@pytest.mark.parametrize(("p", "macs"), [(0, 4), (1, 4), (2, 4), (3, 4), (torch.inf, 0)])
def test_distances_cost_their_width(rows, p, macs):
    model = Net(lambda m, x, y: (torch.cdist(x.round(), y.round(), p), functional.pdist(y.round(), p)))
    report = count(model, example_inputs=(torch.randn(2, rows, 4), torch.randn(6, 4)))
    assert_counted(report, (2 * rows * 6 + 15) * macs)


@pytest.mark.parametrize(("mode", "padding"), [("sum", None), ("mean", 2), ("max", None)])
def test_embedding_bags(mode, padding):
    layer = nn.EmbeddingBag(9, 4, mode=mode, padding_idx=padding)
    model = Net(lambda m, ids: m.bags(ids, torch.tensor([0, 3, 3, 4])), bags=layer)
    assert_counted(count(model, example_inputs=torch.tensor([1, 2, 8, 5, 0, 7])), 0)


def fill_rows(m, x):
    result = torch.empty(3, 4)
    for index in range(3):
        result[index] = m.fc(x[index])
    return result


def write_through_a_chain(m, x):
    y = x.clone()
    view = y.T[1:].diagonal()
    view += m.fc(x)[:, 0]
    y.view(-1)[::5].mul_(2)
    return y


@pytest.mark.parametrize("function", [fill_rows, write_through_a_chain])
def test_work_that_ends_in_a_write_through_a_view_counts(function):
    assert_both_ways(Net(function, fc=nn.Linear(4, 4)), (torch.randn(3, 4),), 3 * 4 * 4)


def test_a_scripted_cell_counts_its_first_step_and_takes_an_int():
    class Detector(nn.Module):
        def __init__(self):
            super().__init__()
            self.cell = nn.LSTMCell(4, 3)

        def forward(self, x, rate: int):
            return self.cell(x[:, :: rate // 8000])[0]

    report = count(torchscript.script(Detector()), input_shapes=(1, 8), input_values={"rate": 16000})
    assert_counted(report, 4 * 3 * (4 + 3))
