"""Input sizes, signatures, opaque operators, and layer names."""

import json
import struct
from itertools import groupby

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import onnxflops
from converters.tflite.flatbuffer import (
    C,
    Op,
    W,
    X,
    assert_matches_litert,
    convert,
    options,
    totals,
    write,
)
from converters.tflite.networks import convolution, dense, network
from onnxflops_converters import tflite
from onnxflops_ir.errors import ModelError
from onnxflops_ir.file_origins import metadata_of
from onnxflops_ir.origin import Origin
from onnxflops_ir.writing import write_model


def test_a_new_size_moves_the_padding(tmp_path):
    conversion = convert(write(tmp_path, network()), (2, 9, 12, 3))
    assert_matches_litert(conversion)
    assert totals(conversion).macs == 2 * 5 * 6 * 4 * 27


def test_open_sizes_must_be_given(tmp_path):
    with pytest.raises(ModelError, match=r"image=1,\?,\?,3"):
        convert(write(tmp_path, network(shapeSignature=[-1, -1, -1, 3])))


POOL = options("Pool2D", padding=1, strideH=1, strideW=1, filterHeight=4, filterWidth=4)
HOLDS_THE_SIZE = {
    "reshapes to 1,64": ("RESHAPE", [C([1, 64])], (1, 64), None),
    "do not fit": ("ADD", [W(4, 4, 4)], (1, 4, 4, 4), options("Add")),
    "padding is fixed": ("SPACE_TO_BATCH_ND", [C([3, 3]), C([[1, 1], [1, 1]])], (9, 2, 2, 4), None),
}


@pytest.mark.parametrize("cause, tail", HOLDS_THE_SIZE.items(), ids=HOLDS_THE_SIZE)
def test_a_graph_that_holds_the_old_size_says_where(cause, tail, tmp_path):
    path = write(tmp_path, network(tail))
    assert_matches_litert(convert(path))
    with pytest.raises(ModelError, match=rf"layer 'tail', {tail[0]} .*1,8,8,4.*{cause}.*--input-shape 1,8,8,3"):
        convert(path, (1, 16, 16, 3))


SILENTLY_HOLDS_THE_SIZE = {
    "reshape": ("RESHAPE", [C([-1, 64])], (1, 64), None),
    "dense": ("FULLY_CONNECTED", [W(5, 64), None], (1, 5), options("FullyConnected")),
    "pool": ("AVERAGE_POOL_2D", [], (1, 1, 1, 4), POOL),
    "resize": ("RESIZE_BILINEAR", [C([6, 6])], (1, 6, 6, 4), options("ResizeBilinear")),
}


@pytest.mark.parametrize("tail", SILENTLY_HOLDS_THE_SIZE.values(), ids=SILENTLY_HOLDS_THE_SIZE)
def test_a_graph_that_would_run_but_holds_the_old_size_is_refused(tail, tmp_path):
    with pytest.raises(onnxflops.ModelError, match=rf"{tail[0]}.* of layer 'tail'.* fixed"):
        onnxflops.count(write(tmp_path, network(tail)), input_shapes=(1, 16, 16, 3))


def test_a_dense_layer_does_not_take_more_features_for_more_rows(tmp_path):
    with pytest.raises(onnxflops.ModelError, match=r"FULLY_CONNECTED.* fixed \[-1, 4\]"):
        onnxflops.count(write(tmp_path, [dense(X(1, 4), 4)]), input_shapes=(1, 8))


def test_more_channels_do_not_become_groups(tmp_path):
    with pytest.raises(ModelError, match="weights are for 3 channels"):
        convert(write(tmp_path, network()), (1, 8, 8, 6))


def signature(key, subgraph, output):
    return schema.SignatureDefT([schema.TensorMapT("x", 0)], [schema.TensorMapT("y", output)], key, subgraph)


def test_signatures(tmp_path):
    graphs = [dense(X(1, 4, name="encode_x:0"), 4)], [dense(X(1, 7, name="decode_x:0"), 7)]
    path = write(tmp_path, *graphs, signatures=[signature("encode", 0, 2), signature("decode", 1, 2)])
    with pytest.raises(ModelError, match="--signature: encode, decode"):
        convert(path)
    with pytest.raises(ModelError, match="no signature 'train'"):
        convert(path, signature="train")
    report = onnxflops.count(path, signature="decode", input_shapes={"x": (3, 7)})
    assert (report.totals.macs, report.totals.params, report.validation.status) == (3 * 5 * 7, 5 * 7, "passed")


@pytest.mark.parametrize("other", ["encode", "serving_default"])
def test_profile_times_the_chosen_signature(other, cli, tmp_path):
    graphs = [dense(X(1, 4, name="other_x:0"), 4)], [dense(X(1, 7, name="decode_x:0"), 7)]
    path = write(tmp_path, *graphs, signatures=[signature(other, 0, 2), signature("decode", 1, 2)])
    peaks = ["--peak-flops", "1T", "--bandwidth", "1G"]
    report = json.loads(cli("profile", path, "--signature", "decode", "--runs", 2, *peaks, "--format", "json").stdout)
    assert (report["totals"]["macs"], report["profile"]["timings"][-1]["runtime"]) == (5 * 7, "LiteRT")


@pytest.mark.parametrize("subgraph", [0, 1])
def test_latencies_run_the_signature_on_the_feeds_at_their_size(subgraph, tmp_path):
    """Row 5 exists only at the new size, and LiteRT refuses a row that does not exist."""
    rows = [Op("GATHER", [X(2, 3, name="table"), X(1, dtype="int32", name="row")], [X(1, 3)], options("Gather"))]
    graphs = [[dense(X(1, 4), 4)], rows][:: 1 if subgraph else -1]
    lookup = schema.SignatureDefT(
        [schema.TensorMapT("table", 0), schema.TensorMapT("row", 1)], [schema.TensorMapT("y", 2)], "lookup", subgraph
    )
    path = write(tmp_path, *graphs, signatures=[lookup, signature("serving_default", 1 - subgraph, 2)])

    def latencies(row):
        feeds = {"table": np.ones((6, 3), np.float32), "row": np.array([row], np.int32)}
        return tflite.latencies(path, (), feeds, warmup=2, runs=3, threads=1, signature="lookup")

    assert len(latencies(5)) == 3
    with pytest.raises(ModelError, match="out of bounds"):
        latencies(6)


def test_a_cut_leaves_out_later_work_and_weights(tmp_path):
    hidden = X(1, 5, name="hidden;more")
    conversion = convert(write(tmp_path, [dense(X(1, 4), 4, hidden), dense(hidden, 5)]), output_nodes=("hidden",))
    assert_matches_litert(conversion)
    assert totals(conversion).macs == sum(weight.elements for weight in conversion.weights) == 5 * 4


def test_all_around_an_unknown_operator_counts(tmp_path):
    mystery = ("Mystery", [], (1, 6), flexbuffers.Dumps({"gain": 2.5, "mode": "fast", "nested": {"a": 1}}))
    ops = network(mystery)
    path = write(tmp_path, [*ops, dense(ops[-1].outputs[0], 6)])
    node = next(node for node in write_model(convert(path).main).graph.node if node.domain)
    assert (node.op_type, [attribute.name for attribute in node.attribute]) == ("Mystery", ["gain", "mode"])
    report = onnxflops.count(path)
    assert (report.totals.macs, report.certainty) == (4 * 4 * 4 * 27 + 5 * 6, "lower_bound")
    assert ["Mystery" in item.op for item in report.uncounted] == [True]
    # At another size, the shape stored for its result no longer holds.
    assert onnxflops.count(write_model(convert(path, (1, 16, 16, 3)).main)).totals.macs == 8 * 8 * 4 * 27


def test_work_after_a_hash_table_counts(tmp_path):
    table, ids, rows = X(dtype="resource"), X(dtype="int64"), X()
    ops = [
        Op("HASHTABLE", [], [table], options("Hashtable")),
        Op("HASHTABLE_FIND", [table, X(6, dtype="string"), C(0, "int64")], [ids]),
        Op("GATHER", [W(9, 4), ids], [rows], options("Gather")),
        dense(rows, 4),
    ]
    assert totals(convert(write(tmp_path, ops))).macs == 6 * 5 * 4


def detection(**settings):
    settings |= {"max_detections": 10, "max_classes_per_detection": 1, "num_classes": 3}
    inputs = [X(1, 32, 4), X(1, 32, 4), W(32, 4)]
    return Op("TFLite_Detection_PostProcess", inputs, [X() for _ in range(4)], flexbuffers.Dumps(settings))


def stablehlo_convolution(result, **more):
    table = options("StablehloConvolution", inputFeatureDimension=3, kernelOutputFeatureDimension=3, **more)
    return Op("STABLEHLO_CONVOLUTION", [X(1, 4, 4, 2), W(3, 3, 2, 5)], [X(*result)], table)


BOXES, SUPPRESSION = 32 * (18 + 3), 32 * 5
POOL_STRUCT = struct.pack("<5i", 1, 2, 2, 2, 2)
SOFT_NMS = [X(8, 4), X(8), C(3), *(C(value, "float32") for value in (0.5, 0.1, 0.5))]
SPARSE_LOOKUP = [X(3, dtype="int32"), X(3, 2, dtype="int32"), C([2, 2]), X(3), W(9, 4)]
# fmt: off
OPAQUE = {
    "detection": (detection(), BOXES + SUPPRESSION + 10 * 31 * 13),
    "detection by class": (detection(use_regular_nms=True, detections_per_class=2),
                           BOXES + 3 * (SUPPRESSION + 2 * 31 * 13)),
    "soft suppression": (Op("NON_MAX_SUPPRESSION_V5", SOFT_NMS, [X(3, dtype="int32"), X(3), X(dtype="int32")]),
                         8 * 3 + 3 * 7 * (13 + 4)),
    "pool with positions": (Op("MaxPoolingWithArgmax2D", [X(1, 6, 6, 2)], [X(), X()], POOL_STRUCT), 3 * 3 * 2 * 3),
    "unpool": (Op("MaxUnpooling2D", [X(1, 3, 3, 2), X(1, 3, 3, 2)], [X()], POOL_STRUCT), 0),
    "buckets": (Op("BUCKETIZE", [X(5)], [X(5, dtype="int32")], options("Bucketize", boundaries=[0.0, 1, 2])), 5 * 2),
    "sparse lookup": (Op("EMBEDDING_LOOKUP_SPARSE", SPARSE_LOOKUP, [X(2, 4)]), 2 * 3 * 4),
    "convolution": (stablehlo_convolution((1, 2, 2, 5)), 2 * (2 * 2 * 5) * (3 * 3 * 2)),
    "transposed convolution": (stablehlo_convolution((1, 8, 8, 5), lhsDilation=[2, 2]), 2 * (4 * 4 * 2) * (3 * 3 * 5)),
}
# fmt: on


@pytest.mark.parametrize("op, flops", OPAQUE.values(), ids=OPAQUE)
def test_opaque_operators_with_a_rule(op, flops, tmp_path):
    assert totals(convert(write(tmp_path, [op]))).flops == flops


# fmt: off
NAMES = {
    "the contraction, not what is fused into it": (
        ["m/relu/Relu;m/bn/FusedBatchNormV3;m/other/Conv2D;m/stem/Conv2D1", "m/head/BiasAdd;m/head/Conv2D"],
        ["stem", "head"]),
    "an output takes its weights' name": (["m/stem/Conv2D", "StatefulPartitionedCall:0"], ["stem", "kernel_owner"]),
    "Keras 3's suffixes": (["m_1/conv2d_1/convolution", "m_1/conv2d_1_2/convolution"], ["conv2d", "conv2d_1"]),
    "Keras 2's numbers": (["m_1/conv2d/Conv2D", "m_1/conv2d_1/Conv2D"], ["conv2d", "conv2d_1"]),
    "TF-Slim": (
        ["Net/Net/Conv2d_0/Relu6;Net/Net/Conv2d_0/Conv2D", "Net/Logits/1x1/Conv2D"], ["Conv2d_0", "Logits/1x1"]),
    "no model name": (["block1/conv/Conv2D", "block2/conv/Conv2D"], ["block1/conv", "block2/conv"]),
}
# fmt: on


@pytest.mark.parametrize("tensors, layers", NAMES.values(), ids=NAMES)
def test_layer_names(tensors, layers, tmp_path):
    first, second = (X(name=name) for name in tensors)
    ops = [convolution(X(1, 4, 4, 3), first), convolution(first, second, "m/kernel_owner/Conv2D", channels=4)]
    conversion = convert(write(tmp_path, ops))
    tags = [
        {entry.key: entry.value for entry in node.metadata_props} for node in write_model(conversion.main).graph.node
    ]
    assert [tag for tag, _ in groupby(tags)] == [
        metadata_of(Origin("tflite", "CONV_2D", f"CONV_2D:{at}", tuple(name.split("/"))))
        for at, name in enumerate(layers)
    ]
    assert [weight.layer for weight in conversion.weights][::2] == layers
