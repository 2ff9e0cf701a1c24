import dataclasses

import numpy as np
import onnx
import pytest

import onnxflops
from graphs import ints, model, scalar

CONV_MACS = 6 * 6 * 4 * 3 * 9
OUTPUTS = 6 * 6 * 4


def after_conv(nodes, outputs="float[] y", **constants):
    text = f"(float[1,3,8,8] x) => ({outputs}) {{ c = Conv(x, k)  {nodes} }}"
    return onnxflops.count(model(text, k=(4, 3, 3, 3), **constants))


BATCH_NORM = dict.fromkeys("sbmv", (4,))


@pytest.mark.parametrize(
    ("nodes", "constants", "extra"),
    [
        pytest.param("y = BatchNormalization(c, s, b, m, v)", BATCH_NORM, 0, id="batch norm"),
        pytest.param("t = Mul(c, s)  y = Add(b, t)", {"s": (4, 1, 1), "b": (1, 4, 1, 1)}, 0, id="spelled out"),
        pytest.param("t = Transpose<perm=[0,2,3,1]>(c)  y = Add(t, b)", {"b": (4,)}, 0, id="after a transpose"),
        pytest.param(
            "t = Reshape(c, to)  y = Add(t, b)", {"to": ints(2, 2, 36), "b": (2, 2, 1)}, 0, id="channels split in two"
        ),
        pytest.param(
            "d = Conv(x, k)  t = Add(c, d)  y = Add(t, b)", {"b": (4, 1, 1)}, 2 * CONV_MACS + OUTPUTS, id="a sum of two"
        ),
        pytest.param(
            "t = Add(c, p)  y = Mul(t, b)", {"p": (6, 6), "b": (4, 1, 1)}, 2 * OUTPUTS, id="after another sum"
        ),
        pytest.param("y = Div(c, s)", {"s": scalar(2)}, 0, id="scalar"),
        pytest.param("y = Div(s, c)", {"s": scalar(2)}, OUTPUTS, id="a reciprocal is no scale"),
        pytest.param("y = Add(c, b)", {"b": (6,)}, OUTPUTS, id="per position"),
        pytest.param(
            "t = Reshape(c, to)  y = Add(t, b)", {"to": ints(36, 4), "b": (4,)}, OUTPUTS, id="not the channels"
        ),
        pytest.param("r = Relu(c)  y = BatchNormalization(r, s, b, m, v)", BATCH_NORM, 3 * OUTPUTS, id="after a ReLU"),
        pytest.param(
            "n = BatchNormalization(c, s, b, m, v)  y = Add(n, c)", BATCH_NORM, 3 * OUTPUTS, id="the result is shared"
        ),
    ],
)
def test_what_folds_into_a_convolution_is_free(nodes, constants, extra):
    assert after_conv(nodes, **constants).totals.flops == 2 * CONV_MACS + extra


def test_a_scalar_scale_on_an_operand_is_free():
    text = "(float[4,8] q, float[4,8] k) => (float[] y) { s = Mul(k, c)  t = Transpose(s)  y = MatMul(q, t) }"
    assert onnxflops.count(model(text, c=scalar(0.5))).totals.flops == 2 * 4 * 4 * 8


def test_a_product_of_constants_counts_and_dead_work_does_not():
    text = """(float[2,8] x) => (float[] y) {
        w = MatMul(a, b)  size = Shape(x)  as_float = Cast<to=1>(size)  root = Sqrt(as_float)
        dead = MatMul(x, w)  h = MatMul(x, w)  y = Max(h, root)
    }"""
    report = onnxflops.count(model(text, a=(8, 3), b=(3, 2)))
    assert report.totals.flops == 2 * (8 * 3 * 2 + 2 * 8 * 2) + 2 * 2
    assert f"Of the MACs, {8 * 3 * 2} depend on no input" in report.notes[0]


def test_pointwise_work_and_outer_products_on_constants_are_free():
    text = "(float[2,8] x) => (float[] y) { angles = MatMul(a, b)  w = Sin(angles)  y = MatMul(x, w) }"
    report = onnxflops.count(model(text, a=(8, 1), b=(1, 2)))
    assert (report.totals.flops, report.notes) == (2 * (2 * 8 * 2), ())


@pytest.mark.parametrize(
    ("order", "back", "positions"),
    [
        pytest.param("[2,0,3,1]", "[1,3,0,2]", 7, id="interleaved: a dilated convolution"),
        pytest.param("[1,0,3,2]", "[1,0,3,2]", 9, id="windows: the padding is really convolved"),
    ],
)
def test_space_to_batch_counts_as_written(order, back, positions):
    text = f"""(float[1,7,2] x) => (float[] y) {{
        padded = Pad(x, pads)  blocks = Reshape(padded, split)  moved = Transpose<perm={order}>(blocks)
        batch = Reshape(moved, batched)  c = Conv<pads=[1,1]>(batch, k)
        unbatched = Reshape(c, unsplit)  returned = Transpose<perm={back}>(unbatched)  line = Reshape(returned, joined)
        y = Slice(line, zero, seven, one)
    }}"""
    shapes = {"split": ints(1, 3, 3, 2), "batched": ints(3, 2, 3), "unsplit": ints(3, 1, 4, 3), "joined": ints(1, 9, 4)}
    proto = model(text, k=(4, 2, 3), pads=ints(0, 0, 0, 0, 2, 0), zero=ints(0), seven=ints(7), one=ints(1), **shapes)
    assert onnxflops.count(proto).totals.macs == positions * 4 * 2 * 3


MYSTERY = """(float[1,8] x) => (float[1,2] y) {declared} {{
    h = MatMul(x, w)  [odd] m = custom.Mystery(h)  y = MatMul(m, v)
}}"""


def test_an_unknown_op_is_named_and_its_neighbours_count():
    report = onnxflops.count(model(MYSTERY.format(declared="<float[1,4] m>"), w=(8, 4), v=(4, 2)))
    assert (report.totals.macs, report.certainty) == (8 * 4 + 4 * 2, "lower_bound")
    assert [(item.node, item.op) for item in report.uncounted] == [("odd", "Mystery")]


def test_stored_shapes_are_not_trusted_after_a_resize():
    proto = model(MYSTERY.format(declared="<float[1,4] m>"), w=(8, 4), v=(4, 2))
    report = onnxflops.count(proto, input_shapes=(3, 8))
    assert report.totals.macs == 3 * 8 * 4
    assert [item.op for item in report.uncounted] == ["Mystery", "MatMul"]


def test_rules_are_added_and_overridden_for_one_call():
    proto = model(MYSTERY.format(declared="<float[1,4] m>"), w=(8, 4), v=(4, 2))
    rules = {
        "custom::Mystery": lambda node: onnxflops.Cost(arithmetic=3 * node.outputs[0].size),
        "MatMul": lambda node: onnxflops.Cost(macs=1),
    }
    report = onnxflops.count(proto, rules=rules)
    assert (report.totals.flops, report.certainty) == (2 * 2 + 3 * 4, "exact")
    assert onnxflops.count(proto).certainty == "lower_bound"


def test_parameters_are_the_weights_once_each():
    text = """(int64[5] ids) => (float[] y) {
        table = DequantizeLinear<axis=0>(packed, scales, zeros)  e = Gather(table, ids)
        shifted = Add(e, epsilon)  clipped = Clip(shifted, low)  r = Reshape(clipped, shape)
        head = Transpose(table)  logits = MatMul(r, head)  one = MatMul(logits, w)  y = Add(one, bias)
    }"""
    constants = {"packed": np.ones((10, 4), np.int8), "scales": (10,), "zeros": np.zeros(10, np.int8), "unused": (9,)}
    constants |= {"epsilon": (1,), "low": scalar(0), "shape": ints(5, 4), "w": (10, 1), "bias": (1,)}
    assert onnxflops.count(model(text, **constants)).totals.params == 10 * 4 + 10 + 1


@pytest.mark.parametrize("hidden", [-np.inf, -100])
def test_an_attention_mask_is_no_parameter_and_a_learned_bias_is(hidden, tmp_path):
    text = "(float[64,64] x) => (float[] y) { cast = Cast<to=1>(term)  masked = Add(x, cast)  y = Softmax(masked) }"
    onnx.save(model(text, term=np.triu(np.full((64, 64), hidden, np.float32), 1)), tmp_path / "masked.onnx")
    assert onnxflops.count(tmp_path / "masked.onnx").totals.params == 0
    for learned in ((64, 64), np.zeros((64, 64), np.float32)):
        assert onnxflops.count(model(text, term=learned)).totals.params == 64 * 64


def test_rows_carry_the_exporters_layer_names_and_add_up():
    proto = model(
        "(float[1,8] x) => (float[] y) { h = MatMul(x, w)  r = Relu(h)  y = MatMul(r, v) }", w=(8, 4), v=(4, 2)
    )
    for node, name in zip(proto.graph.node, ["/body/fc/MatMul", "/body/fc/Relu_1", "head"], strict=True):
        node.name = name
    rows = [(layer.name, layer.macs, layer.flops, layer.params) for layer in onnxflops.count(proto).layers]
    assert rows == [("body/fc", 32, 2 * 32 + 4, 32), ("head", 8, 2 * 8, 8)]


def test_the_report_is_immutable_and_the_model_untouched():
    proto = model("(float[n,8] x) => (float[] y) { y = MatMul(x, w) }", w=(8, 4))
    before = proto.SerializeToString()
    report = onnxflops.count(proto, batch=2**40)
    assert report.totals.macs == 2**40 * 8 * 4
    assert proto.SerializeToString() == before
    assert onnxflops.Report.from_dict(report.to_dict()) == report
    with pytest.raises(dataclasses.FrozenInstanceError):
        report.totals.macs = 0


def test_nodes_out_of_order_are_sorted():
    proto = model("(float[1,8] x) => (float[] y) { y = Relu(h)  h = MatMul(x, w) }", w=(8, 4))
    assert onnxflops.count(proto).totals.flops == 2 * 8 * 4 + 4


def test_what_onnxruntime_runs_is_counted_even_if_the_specification_refuses_it():
    text = "(float[1,64] x) => (float[] y) { y = STFT(x, step, window) }"  # the signal should have rank 3
    report = onnxflops.count(model(text, step=np.int64(8), window=(16,)))
    assert (report.outputs[0].shape, report.certainty) == ((1, (64 - 16) // 8 + 1, 16 // 2 + 1, 2), "exact")


def test_dynamic_quantization_changes_neither_flops_nor_parameters():
    text = """(float[2,8] x) => (float[] y) {
        q, scale, zero = DynamicQuantizeLinear(x)  sums = MatMulInteger(q, w, zero)  both = Mul(scale, scales)
        cast = Cast<to=1>(sums)  product = Mul(cast, both)  h = Add(product, bias)  t = Transpose(h)  y = MatMul(h, t)
    }"""
    totals = onnxflops.count(model(text, w=np.ones((8, 4), np.int8), scales=(4,), bias=(4,))).totals
    assert (totals.flops, totals.params) == (2 * (2 * 8 * 4 + 2 * 4 * 2), 8 * 4 + 4)
    assert [(item.dtype, item.macs) for item in totals.macs_by_dtype] == [("float32", 2 * 4 * 2), ("int8", 2 * 8 * 4)]


@pytest.mark.parametrize(
    ("nodes", "params"),
    [
        pytest.param("t = custom.Turn(w)  y = MatMul(x, t)", 16, id="from a function"),
        pytest.param(
            "t = If(flag) <then_branch = a () => (float[] p) { p = Identity(w) },"
            " else_branch = b () => (float[] q) { q = Identity(v) }>  y = MatMul(x, t)",
            32,
            id="from a branch",
        ),
        pytest.param("c = Cast<to=1>(bytes)  t = Mul(c, scale)  y = MatMul(x, t)", 16, id="dequantized by hand"),
    ],
)
def test_weights_are_followed_to_their_use(nodes, params):
    turn = '<domain: "custom", opset_import: ["" : 18]> Turn (a) => (b) { b = Transpose(a) }'
    text = f"(float[1,4] x, bool flag) => (float[] y) {{ {nodes} }} {turn}"
    proto = model(text, w=(4, 4), v=(4, 4), bytes=np.ones((4, 4), np.uint8), scale=scalar(2))
    assert onnxflops.count(proto).totals.params == params


def test_a_copy_of_the_embedding_that_may_be_tied_is_pointed_out():
    text = "(int64[3] ids) => (float[] y) { e = Gather(table, ids)  y = MatMul(e, head) }"
    assert "40 fewer parameters" in onnxflops.count(model(text, table=(10, 4), head=(4, 10))).notes[0]


@pytest.mark.parametrize(
    ("scopes", "layer"), [("['', 'body', 'body.0', 'relu']", "body/0"), ("['', 'relu']", "node_relu")]
)
def test_rows_of_a_pytorch_export_are_its_modules(scopes, layer):
    proto = model("(float[2] x) => (float[] y) { [node_relu] y = Relu(x) }")
    proto.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    assert onnxflops.count(proto).layers[0].name == layer
