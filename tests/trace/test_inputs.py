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


@pytest.mark.parametrize(("side", "notes"), [(2, 0), (4, 1)])
def test_an_open_size_that_a_fixed_flatten_turns_into_a_batch_is_pointed_out(side, notes):
    report = onnxflops.count(fixed_model("1,4,h,w", "y = Reshape(x, to)", (-1, 16)), input_shapes=(1, 4, side, side))
    assert ["turns a batch of 1 into 4" in note for note in report.notes] == [True] * notes
