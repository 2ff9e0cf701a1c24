import re

import numpy as np
import pytest

import onnxflops
from graphs import ints, model
from onnxflops import ModelError


def image_model(declared="N,H,W,3"):
    text = f"(float[{declared}] image) => (float[a,b,c,d] y) {{ t = Transpose<perm=[0,3,1,2]>(image)  y = Conv(t, k) }}"
    return model(text, k=(4, 3, 1, 1))


@pytest.mark.parametrize(
    ("options", "batch"),
    [
        ({"input_shapes": (2, 8, 8, 3)}, 2),
        ({"input_shapes": "[None,8,8,3]"}, 1),
        ({"input_shapes": {"image:0": [None, 8, 8, 3]}, "batch": 5}, 5),
        ({"dims": {"H": 8, "W": 8, "N": 3}}, 3),
        ({"input_data": {"image": np.zeros((4, 8, 8, 3))}}, 4),
        ({"input_shapes": (1, 8, 8, 3), "input_values": {"image": 1}}, 1),
    ],
)
def test_ways_to_give_a_shape(options, batch):
    report = onnxflops.count(image_model(), **options)
    assert (report.totals.macs, report.inputs[0].shape) == (batch * 8 * 8 * 4 * 3, (batch, 8, 8, 3))


def test_an_assumed_batch_is_reported_and_a_fixed_one_can_be_changed():
    assert "taken as 1" in onnxflops.count(image_model("N,8,8,3")).notes[0]
    assert onnxflops.count(image_model("1,8,8,3"), batch=2).totals.macs == 2 * 8 * 8 * 4 * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--dim H=N --dim W=N.*--input-shape image=1,H,W,3"),
        ({"input_shapes": {"img": (1, 8, 8, 3)}}, r"no input 'img'.*image \(N,H,W,3\)"),
        ({"input_shapes": (1, 3, 8, 8)}, "channels-last.*--input-shape 1,8,8,3"),
        ({"input_shapes": (8, 8, 3)}, "--input-shape 1,8,8,3"),
        ({"input_shapes": (1, 8, 8, 5)}, "Conv.*fixed to 3 input channels"),
        ({"input_shapes": "1,8,8,3:int64"}, "is float32, not int64"),
        ({"input_shapes": (1, 8, 8, 3), "batch": 2}, "contradicts"),
        ({"input_shapes": (0, 8, 8, 3), "batch": 0}, "from 1 up"),
        ({"dims": {"height": 8}}, "no dimension 'height'.*N, H, W"),
        ({"input_shapes": (1, 8, 8, 3), "input_values": {"image": "red"}}, "does not fit"),
    ],
)
def test_bad_inputs_name_the_way_out(options, message):
    with pytest.raises(ModelError, match=message):
        onnxflops.count(image_model(), **options)


@pytest.mark.parametrize("target", [(1, 48), (-1, 48)])
def test_a_size_that_the_graph_holds_is_refused(target):
    text = "(float[1,3,4,4] x) => (float[1,5] y) { [flatten] flat = Reshape(x, target)  y = MatMul(flat, w) }"
    proto = model(text, target=ints(*target), w=(48, 5))
    assert onnxflops.count(proto).totals.macs == 48 * 5
    with pytest.raises(ModelError, match="node 'flatten'"):
        onnxflops.count(proto, input_shapes=(1, 3, 8, 8))


def test_an_input_smaller_than_the_kernel_is_refused():
    proto = model("(float[1,1,n] x) => (float[1,1,m] y) { y = Conv<strides=[4]>(x, k) }", k=(1, 1, 5))
    with pytest.raises(ModelError, match="smaller than the kernel"):
        onnxflops.count(proto, input_shapes=(1, 1, 3))


@pytest.mark.parametrize("mask", ["total_sequence_length", "past_sequence_length + 1"])
@pytest.mark.parametrize(("past", "new"), [(0, 6), (6, 1)])
def test_a_language_model_with_a_cache_needs_only_its_dimensions(mask, past, new):
    text = f"""(float[batch_size,sequence_length,8] x, float[batch_size,"{mask}"] mask,
               float[batch_size,past_sequence_length,8] past) => (float[a,b,c] y) {{
        keys = Concat<axis=1>(past, x)  turned = Transpose<perm=[0,2,1]>(keys)
        scores = MatMul(x, turned)  y = Add(scores, mask)
    }}"""
    report = onnxflops.count(model(text), dims={"past_sequence_length": past, "sequence_length": new})
    assert (report.totals.macs, report.inputs[1].shape) == (new * (past + new) * 8, (1, past + new))


def test_a_sequence_axis_in_front_is_not_taken_for_the_batch():
    proto = model("(float[seq_len,batch,4] x) => (float[a,b,c] y) { y = Relu(x) }")
    with pytest.raises(ModelError, match="--dim seq_len=N,"):
        onnxflops.count(proto)


ATTEND = "h = Reshape(x, to)  t = Transpose<perm=[0,2,1]>(h)  y = MatMul(h, t)"
HOLDS_THE_OLD_SIZE = {
    "a batch that becomes a sequence": ("1,6,4", ATTEND, (1, -1, 4), {"batch": 4}),
    "a sequence that becomes a batch": ("1,6,4", ATTEND, (-1, 6, 4), {"input_shapes": (1, 12, 4)}),
    "a sequence that becomes features": ("1,6,4", ATTEND, (1, 6, -1), {"input_shapes": (1, 12, 4)}),
    "a flatten to the new area": ("1,4,2,2", "y = Reshape(x, to)", (-1, 16), {"input_shapes": (1, 4, 4, 4)}),
    "a resize that drops the batch": ("1,2,4,4", 'y = Resize(x, "", "", to)', (1, 2, 8, 8), {"batch": 4}),
    "a decoder's resize": (
        "1,2,4,4",
        'c = Conv(x, k)  y = Resize(c, "", "", to)',
        (1, 2, 8, 8),
        {"input_shapes": (1, 2, 6, 6)},
    ),
    "a decoder's resize with an open batch": (
        "1,2,4,4",
        'c = Conv(x, k)  s = Shape<end=2>(c)  size = Concat<axis=0>(s, to)  y = Resize(c, "", "", size)',
        (8, 8),
        {"input_shapes": (1, 2, 6, 6)},
    ),
    "a pool of the whole image": (
        "1,2,4,4",
        "y = AveragePool<kernel_shape=[4,4]>(x)",
        (),
        {"input_shapes": (1, 2, 6, 6)},
    ),
}
TAKES_THE_NEW_SIZE = {
    "an open batch": ("1,6,4", ATTEND, (-1, 6, 4), {"batch": 4}, 4 * 6 * 6 * 4),
    "an open sequence": ("1,6,4", ATTEND, (1, -1, 4), {"input_shapes": (1, 12, 4)}, 12 * 12 * 4),
    "a copied batch": ("1,6,4", ATTEND, (0, -1, 4), {"input_shapes": (2, 12, 4)}, 2 * 12 * 12 * 4),
    "preprocessing": (
        "1,2,4,4",
        'r = Resize(x, "", "", to)  y = Conv(r, k)',
        (1, 2, 8, 8),
        {"input_shapes": (1, 2, 6, 6)},
        64 * 4,
    ),
}


def fixed_model(declared, nodes, target):
    return model(f"(float[{declared}] x) => (float[] y) {{ {nodes} }}", to=ints(*target), k=(2, 2, 1, 1))


@pytest.mark.parametrize("case", HOLDS_THE_OLD_SIZE)
def test_a_graph_that_would_run_but_holds_the_old_size_is_refused(case):
    *graph, options = HOLDS_THE_OLD_SIZE[case]
    with pytest.raises(ModelError, match=r"at node .* fixed"):
        onnxflops.count(fixed_model(*graph), **options)


@pytest.mark.parametrize("case", TAKES_THE_NEW_SIZE)
def test_a_graph_that_leaves_the_size_open_takes_a_new_one(case):
    *graph, options, macs = TAKES_THE_NEW_SIZE[case]
    assert onnxflops.count(fixed_model(*graph), **options).totals.macs == macs


def test_the_batch_is_not_guessed_in_a_time_major_model():
    with pytest.raises(ModelError, match="which axis is the batch"):
        onnxflops.count(model("(float[7,1,5] x) => (float[] y) { y = Relu(x) }"), batch=1)


def test_inputs_share_one_batch_and_one_size_for_each_name():
    proto = model("(float[?,n] a, float[?,n] b) => (float[] y, float[] z) { y = Relu(a)  z = Relu(b) }")
    assert onnxflops.count(proto, input_shapes={"a": (8, 3)}).totals.flops == 2 * 8 * 3
    for options in ({"dims": {"n": 100}}, {"batch": 2}):
        with pytest.raises(ModelError, match="contradicts"):
            onnxflops.count(proto, input_shapes={"a": (8, 3)}, **options)


@pytest.mark.parametrize(("past", "flops"), [(0, 4), (10, 10 * 4)])
def test_a_merged_decoder_takes_the_branch_that_its_cache_calls_for(past, flops):
    text = """(float[1,4] x, float[1,past_sequence_length,4] past, bool[1] use_cache_branch) => (float[] y) {
        y = If(use_cache_branch) <then_branch = later () => (float[] a) { a = Add(past, x) },
                                  else_branch = first () => (float[] b) { b = Relu(x) }> }"""
    report = onnxflops.count(model(text), dims={"past_sequence_length": past})
    assert (report.totals.flops, report.certainty) == (flops, "exact")


def open_classifier(nodes, features):
    text = f"(float[N,2,h,w] x) => (float[] y) {{ c = Conv(x, k)  {nodes}  y = MatMul(flat, dense) }}"
    return model(text, k=(4, 2, 1, 1), to=ints(-1, features), dense=(features, 3))


@pytest.mark.parametrize("side", [8, 12, 64])  # the features happen to be one channel at 8, and one row at 64
def test_an_open_image_size_does_not_become_a_batch(side):
    proto = open_classifier("[flatten] flat = Reshape(c, to)", 4 * 4 * 4)
    assert onnxflops.count(proto, input_shapes=(2, 2, 4, 4)).totals.macs == 2 * (16 * 4 * 2 + 64 * 3)
    with pytest.raises(ModelError, match=r"node 'flatten'.* a batch of 1 into.* --input-shape x=1,2,4,4$"):
        onnxflops.count(proto, input_shapes=(1, 2, side, side))


def test_an_open_image_size_does_not_make_a_last_pool_slide():
    proto = open_classifier("[pool] p = AveragePool<kernel_shape=[4,4]>(c)  flat = Reshape(p, to)", 4)
    assert onnxflops.count(proto, input_shapes=(1, 2, 4, 4)).totals.macs == 16 * 4 * 2 + 4 * 3
    with pytest.raises(ModelError, match="node 'pool'"):
        onnxflops.count(proto, input_shapes=(1, 2, 6, 6))


def test_frames_of_a_sequence_may_become_rows():
    text = "(float[1,t,2] x) => (float[] y) { flat = Reshape(x, to)  y = MatMul(flat, dense) }"
    report = onnxflops.count(model(text, to=ints(-1, 6), dense=(6, 3)), input_shapes=(1, 12, 2))
    assert report.totals.macs == 4 * 6 * 3
    assert "turns a batch of 1 into 4" in report.notes[0]


def test_windows_may_become_a_batch():
    text = """(float[1,h,4,2] x) => (float[] y) {
        cut = Reshape(x, grid)  turned = Transpose<perm=[0,1,3,2,4,5]>(cut)
        windows = Reshape(turned, to)  y = MatMul(windows, dense) }"""
    for declared in (text, text.replace("1,h,", "1,4,")):
        proto = model(declared, grid=ints(1, -1, 2, 2, 2, 2), to=ints(-1, 4, 2), dense=(2, 3))
        assert onnxflops.count(proto, input_shapes=(1, 8, 4, 2)).totals.macs == 8 * 4 * 2 * 3


@pytest.mark.parametrize(("declared", "to"), [("1,2,h,w", 16), ("1,2,12,12", 3)], ids=["open", "adaptive pool"])
def test_a_resize_that_may_be_meant_to_be_fixed_gets_a_note(declared, to):
    proto = fixed_model(declared, 'c = Conv(x, k)  [up] r = Resize(c, "", "", to)  y = Conv(r, k)', (1, 2, to, to))
    report = onnxflops.count(proto, input_shapes=(1, 2, 20, 20))
    assert report.totals.macs == (20 * 20 + to * to) * 4
    assert f"Node 'up' resizes to [1,2,{to},{to}] whatever" in report.notes[-1]


@pytest.mark.parametrize("declared", ["1,2,4,4", "1,2,h,w"])
def test_a_transposed_convolution_with_a_stored_output_size(declared):
    text = f"(float[{declared}] x) => (float[] y) {{ [up] y = ConvTranspose<strides=[2,2], output_shape=[8,8]>(x, k) }}"
    proto = model(text, k=(2, 2, 3, 3))
    assert onnxflops.count(proto, input_shapes=(1, 2, 4, 4)).totals.macs == 32 * 9 * 2
    with pytest.raises(ModelError, match="node 'up'"):
        onnxflops.count(proto, input_shapes=(1, 2, 8, 8))


def test_an_open_size_that_fails_gets_a_near_one_that_works():
    text = """(float[1,2,h,w] x) => (float[] y) {
        down = MaxPool<kernel_shape=[8,8], strides=[8,8]>(x)  up = ConvTranspose<strides=[8,8]>(down, k)
        y = Add(up, x) }"""
    with pytest.raises(ModelError, match=r"works: --input-shape x=1,2,24,48$"):
        onnxflops.count(model(text, k=(2, 2, 8, 8)), input_shapes=(1, 2, 27, 51))


CACHED = """(float[batch,new,4] x, float[batch,old,4] k_0) => (float[] y) {
    key = MatMul(x, w)  keys = Concat<axis=1>(k_0, key)  y = Relu(keys) }"""


@pytest.mark.parametrize("dims", [{"new": 0, "old": 3}, {"new": 0, "old": 0}, {"batch": 0, "new": 2, "old": 3}])
def test_a_size_of_zero_is_refused(dims):
    with pytest.raises(ModelError, match=r"'x' would be empty.* in place of the 0"):
        onnxflops.count(model(CACHED, w=(4, 4)), dims=dims)


def test_a_cache_of_any_name_may_be_empty():
    assert onnxflops.count(model(CACHED, w=(4, 4)), dims={"new": 2, "old": 0}).totals.macs == 2 * 4 * 4


@pytest.mark.parametrize("name", ["p2o.DynamicDimension.0", "unk__123", "batch-size", "batch size", "?"])
def test_an_oddly_named_first_axis_is_the_batch(name):
    assert onnxflops.count(image_model(f'"{name}",8,8,3'), batch=3).totals.macs == 3 * 8 * 8 * 4 * 3


def test_a_made_up_value_that_picks_a_branch_is_named():
    text = """(float[1,8] x, int64 sr) => (float[] y) { wide = Equal(sr, rate)
        y = If(wide) <then_branch = high () => (float[] a) { a = MatMul(x, w) },
                      else_branch = low () => (float[] b) { b = Relu(x) }> }"""
    proto = model(text, rate=np.array(16000), w=(8, 8))
    assert re.search(r"input 'sr'.* value [01] .* --input-value sr=", onnxflops.count(proto).notes[0])
    assert onnxflops.count(proto, input_values={"sr": 16000}).notes == ()


def test_a_made_up_value_is_named_when_its_branch_does_not_fit():
    text = """(float[1,8] x, int64 sr) => (float[] y) { wide = Equal(sr, rate)
        y = If(wide) <then_branch = high () => (float[] a) { a = Relu(x) },
                      else_branch = low () => (float[] b) { b = MatMul(x, w) }> }"""
    with pytest.raises(ModelError, match="--input-value sr="):
        onnxflops.count(model(text, rate=np.array(16000), w=(4, 4)))
