import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import onnxflops
from graphs import ints, model, scalar


class MergedLowRank(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.frozen = torch.nn.Parameter(torch.rand(16, 16), requires_grad=False)
        self.down, self.up = torch.nn.Parameter(torch.rand(16, 2)), torch.nn.Parameter(torch.rand(2, 16))

    def forward(self, x):
        return x @ (self.frozen + self.down @ self.up)


def test_work_on_trainable_weights_alone_counts_in_training():
    network, x = MergedLowRank(), torch.rand(6, 16)
    with FlopCounterMode(display=False) as counter:
        network(x).sum().backward()
    assert 2 * onnxflops.count(network, example_inputs=x, training=True).totals.macs == counter.get_total_flops()
    assert onnxflops.count(network, example_inputs=x).totals.macs == 6 * 16 * 16 + 16 * 2 * 16


def trained(text, opset=18, **weights):
    report = onnxflops.count(model(text, opset, **weights), training=True)
    assert report.certainty == "exact"
    return report.totals


def other_work(totals):
    return totals.flops - 2 * totals.macs


def test_an_einsum_of_three_trains_like_its_two_products():
    weights = {"a": (16, 32), "b": (32, 8)}
    chained = trained('(float[4,16] x) => (y) { y = Einsum<equation="ij,jk,kl->il">(x, a, b) }', **weights)
    apart = trained("(float[4,16] x) => (y) { h = MatMul(x, a)  y = MatMul(h, b) }", **weights)
    assert chained.macs == apart.macs == 2 * (4 * 16 * 32) + 3 * (4 * 32 * 8)


@pytest.mark.parametrize("frozen", [False, True])
def test_a_batch_norm_folds_in_training_only_if_it_is_frozen(frozen):
    network = torch.nn.Sequential(torch.nn.Conv2d(2, 4, 3, bias=False), torch.nn.BatchNorm2d(4))
    network[1].requires_grad_(not frozen)
    outputs, sums = 4 * 6 * 6, 4 * 6 * 6 - 4
    totals = onnxflops.count(network, input_shapes=(1, 2, 8, 8), training=True).totals
    assert totals.macs == 2 * outputs * 18
    # Scale and shift; then products for the data's and the scale's gradient, and sums for the scale and the shift.
    assert other_work(totals) == (0 if frozen else 2 * outputs + 2 * outputs + 2 * sums)


def test_a_batch_norm_trains_at_one_cost_fused_or_as_scale_and_shift():
    start = "(float[1,2,8,8] x) => (y) { h = Conv(x, w) "
    fused = trained(start + "y = BatchNormalization(h, a, b, m, v) }", w=(4, 2, 3, 3), a=(4,), b=(4,), m=(4,), v=(4,))
    spelled = trained(start + "s = Mul(h, a)  y = Add(s, b) }", w=(4, 2, 3, 3), a=(4, 1, 1), b=(4, 1, 1))
    assert fused.flops == spelled.flops


N = 2 * 6 * 4 * 4  # the elements of h below
BACKWARD = {  # the nodes after h, and their work in both passes
    "relu": ("y = Relu(h)", N + N),
    "sigmoid": ("y = Sigmoid(h)", N + 3 * N),
    "gelu": ("y = Gelu(h)", 5 * N + 11 * N),
    "silu, spelled out": ("s = Sigmoid(h)  y = Mul(h, s)", 2 * N + 6 * N),
    "softmax": ("y = Softmax(h)", 5 * N + 4 * N),
    "softmax, spelled out": ("e = Exp(h)  s = ReduceSum(e, last)  y = Div(e, s)", 5 * N + 4 * N),
    "layer norm": ("y = LayerNormalization(h, gain, shift)", 7 * N + 8 * N + N + 2 * (N - 4)),
    "layer norm, spelled out": (
        "m = ReduceMean(h, last)  d = Sub(h, m)  q = Mul(d, d)  v = ReduceMean(q, last)  e = Add(v, tiny)  s = Sqrt(e) "
        "n = Div(d, s)  g = Mul(n, gain)  y = Add(g, shift)",
        7 * N + 8 * N + N + 2 * (N - 4),
    ),
    "max pool": ("y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(h)", 3 * N // 4 + N // 4),
    "average pool": ("y = AveragePool<kernel_shape=[3,3]>(h)", 9 * 48 + 48 + (9 * 48 - N)),
    "global pool": ("y = GlobalAveragePool(h)", N + 12),
    "residual": ("r = Relu(h)  y = Add(h, r)", 2 * N + N + N),  # the two gradients of h are added
}


@pytest.mark.parametrize("name", BACKWARD)
def test_the_stated_backward_formulas(name):
    nodes, work = BACKWARD[name]
    constants = {"w": (6, 3, 1, 1), "gain": (4,), "shift": (4,), "last": ints(-1), "tiny": scalar(1e-5)}
    assert other_work(trained(f"(float[2,3,4,4] x) => (y) {{ h = Conv(x, w)  {nodes} }}", 20, **constants)) == work


def test_a_bias_trains_at_one_cost_inside_or_after_its_product():
    inside = trained("(float[5,8] x) => (y) { y = Gemm(x, w, b) }", w=(8, 3), b=(3,))
    after = trained("(float[5,8] x) => (y) { h = MatMul(x, w)  y = Add(h, b) }", w=(8, 3), b=(3,))
    assert other_work(inside) == other_work(after) == 5 * 3 - 3


class Unrolled(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = torch.nn.LSTMCell(6, 4)

    def forward(self, x, state):
        outputs = []
        for step in x:
            state = self.cell(step, state)
            outputs.append(state[0])
        return torch.stack(outputs)


def test_an_lstm_trains_like_its_cells():
    """FlopCounterMode sees the cells' products, which the fused layer hides."""
    first, x = torch.nn.Linear(3, 6), torch.rand(5, 2, 3)
    state = tuple(torch.zeros(2, 4, requires_grad=True) for _ in "hc")
    with FlopCounterMode(display=False) as counter:
        Unrolled()(first(x), state).sum().backward()
    text = "(float[5,2,3] x) => (y) { h = MatMul(x, f)  y = LSTM<hidden_size=4>(h, w, r) }"
    totals = trained(text, f=(3, 6), w=(1, 16, 6), r=(1, 16, 4))
    assert 2 * totals.macs == counter.get_total_flops()
    assert other_work(totals) == 5 * 2 * 4 * ((8 + 5) + (8 + 5 * 3))


@pytest.mark.parametrize("learned", ["q", "v", "qkv"])
def test_attention_trains_like_its_spelling(learned):
    inputs = {name: torch.rand(1, 2, 5, 4) for name in "qkv"}
    with FlopCounterMode(display=False) as counter:
        q, k, v = (x @ torch.rand(4, 4, requires_grad=True) if name in learned else x for name, x in inputs.items())
        ((q @ k.mT).softmax(-1) @ v).sum().backward()
    projections = "  ".join(f"{n} = MatMul({n}0, w{n})" if n in learned else f"{n} = Identity({n}0)" for n in "qkv")
    start = f"(float[1,2,5,4] q0, float[1,2,5,4] k0, float[1,2,5,4] v0) => (y) {{ {projections} "
    weights = {f"w{name}": (4, 4) for name in learned}
    fused = trained(start + "y = Attention(q, k, v) }", 23, **weights)
    spelled = trained(
        start + "t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)  p = Softmax(s)  y = MatMul(p, v) }", **weights
    )
    assert 2 * fused.macs == counter.get_total_flops()
    assert fused.flops == spelled.flops


def test_an_op_without_a_gradient_makes_training_a_lower_bound():
    report = onnxflops.count(model("(float[3,3] x) => (y) { h = MatMul(x, w)  y = Det(h) }", w=(3, 3)), training=True)
    assert [row.reason for row in report.uncounted] == ["there is no rule for the backward pass of Det"]
