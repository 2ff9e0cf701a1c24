"""What follows a node whose result is unknown, or whose first output is left out."""

import pytest

import onnxflops
from graphs import model


def on_weights(first):
    text = f"(float[1,8] x) => (float[1,8] y) <float[8,8] m> {{ {first}  w = MatMul(m, b)  y = MatMul(x, w) }}"
    return model(text, a=(8, 8), b=(8, 8))


@pytest.mark.parametrize(
    "first",
    ["m = custom.Mystery(a)", "m = custom.Mystery()", "u = custom.Mystery(x)  s = Shape(u)  m = Expand(a, s)"],
)
def test_a_bound_has_the_products_after_an_unknown_op(first):
    report = onnxflops.count(on_weights(first))
    assert (report.totals.macs, report.certainty) == (8 * 8 * 8 + 8 * 8, "lower_bound")
    assert [item.op for item in report.uncounted] == ["Mystery"]


def test_random_numbers_are_no_weights():
    report = onnxflops.count(on_weights("n = RandomNormalLike(a)  m = Relu(n)"))
    assert (report.totals.flops, report.notes) == (8 * 8 + 2 * (8 * 8 * 8 + 8 * 8), ())


def test_pointwise_work_on_constants_is_free_by_the_callers_rule_too():
    rules = {"Mystery": lambda _: onnxflops.Cost(arithmetic=5)}
    report = onnxflops.count(on_weights("m = custom.Mystery(a)"), rules=rules)
    assert (report.totals.flops, report.certainty) == (2 * (8 * 8 * 8 + 8 * 8), "exact")


def test_a_product_of_constants_counts_by_the_callers_rule():
    report = onnxflops.count(on_weights("m = custom.Mystery(a)"), rules={"Mystery": lambda _: onnxflops.Cost(macs=5)})
    assert report.totals.macs == 5 + 8 * 8 * 8 + 8 * 8


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("op, gates", [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
def test_a_recurrence_counts_the_same_without_its_sequence(op, gates, training):
    def count(sequence):
        text = f"(float[5,1,3] x) => (float[1,1,4] y) {{ {sequence}, y = {op} <hidden_size = 4> (x, w, r) }}"
        return onnxflops.count(model(text, w=(1, gates * 4, 3), r=(1, gates * 4, 4)), training=training)

    named, left_out = count("unused"), count('""')
    assert (left_out.totals.flops, left_out.notes) == (named.totals.flops, named.notes)
    assert training or left_out.totals.macs == 5 * gates * 4 * (3 + 4)
