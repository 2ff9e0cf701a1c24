"""Comparing layer by layer forgives rounding and ties, and nothing else."""

import dataclasses

import numpy as np
import onnx
import pytest

import onnxflops
from converters.tflite.flatbuffer import C, Graph, Op, T, W, X, options, write
from converters.tflite.networks import dense
from graphs import model
from onnxflops._api.opening import open_model
from onnxflops._onnx.load import OnnxModel
from onnxflops._validation.conversion import validate_conversion
from onnxflops._validation.runners import OnnxRunner
from onnxflops_converters.common.conversion import Request

DEPTH = 24


def validate(opened, proto):
    prepared = dataclasses.replace(opened.prepared, file=OnnxModel(proto))
    return validate_conversion(prepared, opened.prepared.trace(), opened.original)


def corrupted(proto, name, change=np.flip):
    broken = onnx.ModelProto.FromString(proto.SerializeToString())
    tensor = next(tensor for tensor in broken.graph.initializer if tensor.name == name)
    tensor.CopyFrom(onnx.numpy_helper.from_array(change(onnx.numpy_helper.to_array(tensor).copy()), name))
    return broken


def deep_int8_network():
    random, ops = np.random.default_rng(0), []
    data = X(1, 6, 6, 8, dtype="int8", scale=0.05)
    for at in range(DEPTH):
        is_depthwise = at % 3 == 1
        shape, scale = ((1, 3, 3, 8), 0.005) if is_depthwise else ((8, 3, 3, 8), 0.002)
        kernel = T(shape, "int8", random.integers(-127, 128, shape, np.int8), scale, name=f"m/layer{at}/kernel")
        bias = C(random.normal(0, 0.5 / (0.05 * scale), 8), scale=0.05 * scale, name=f"m/layer{at}/bias")
        result = X(1, 6, 6, 8, dtype="int8", scale=0.05, name=f"m/layer{at}/Conv2D")
        if is_depthwise:
            kind, table = "DEPTHWISE_CONV_2D", options("DepthwiseConv2D", strideH=1, strideW=1, depthMultiplier=1)
        else:
            kind, table = "CONV_2D", options("Conv2D", strideH=1, strideW=1)
        ops.append(Op(kind, [data, kernel, bias], [result], table))
        data = result
    return [*ops, Op("LOGISTIC", [data], [X(1, 6, 6, 8, dtype="int8", scale=1 / 256, zero_point=-128)])]


def test_any_one_corrupted_weight_of_a_deep_int8_model_fails_at_its_layer(tmp_path):
    with open_model(write(tmp_path, deep_int8_network()), Request()) as opened:
        proto, weights = opened.prepared.model.proto, opened.prepared.weights
        assert validate(opened, proto).status == "passed"
        assert len(weights) == 2 * DEPTH
        for weight in weights:
            validation = validate(opened, corrupted(proto, weight.tensors[0]))
            assert validation.status == "failed", weight.name
            assert f"layer '{weight.layer}'" in validation.detail


def test_a_single_wrong_number_in_an_int8_kernel_fails(tmp_path):
    def change(kernel):
        kernel[0, 1, 1, 0] ^= 64
        return kernel

    with open_model(write(tmp_path, deep_int8_network()), Request()) as opened:
        broken = corrupted(opened.prepared.model.proto, "m/layer12/kernel", change)
        assert "layer 'layer12' differs" in validate(opened, broken).detail


@pytest.mark.parametrize("activations", ["int8", "float32"])
def test_two_bit_weights(tmp_path, activations):
    scale = 0.05 if activations == "int8" else None
    weights = T((8, 64), "int2", np.random.default_rng(0).integers(0, 256, 128, np.uint8), np.full(8, 0.05), name="w")
    data, result = X(2, 64, dtype=activations, scale=scale), X(2, 8, dtype=activations, scale=scale)
    path = write(tmp_path, [Op("FULLY_CONNECTED", [data, weights, None], [result], options("FullyConnected"))])
    with open_model(path, Request()) as opened:
        proto = opened.prepared.model.proto
        assert (validation := validate(opened, proto)).status == "passed", validation.detail
        assert validate(opened, corrupted(proto, "w")).status == "failed"


def test_a_cut_model_is_validated(tmp_path):
    hidden, middle = X(1, 5, name="hidden"), X(1, 5)
    path = write(tmp_path, [dense(X(1, 4), 4, hidden), dense(hidden, 5, middle), dense(middle, 5)])
    assert onnxflops.count(path, output_nodes=["hidden"]).validation.status == "passed"


@pytest.mark.parametrize("custom", ["Mystery", "FlexDigamma"])
def test_every_head_before_an_operator_that_litert_lacks_is_validated(tmp_path, custom):
    data, heads = X(1, 4), [X(1, 5) for _ in range(12)]
    ops = [*(dense(data, 4, head) for head in heads), Op(custom, heads, [X(1, 2)])]
    with open_model(write(tmp_path, Graph(ops)), Request()) as opened:
        proto = opened.prepared.model.proto
        assert validate(opened, proto).status == "passed"
        broken = [corrupted(proto, weight.tensors[0]) for weight in opened.prepared.weights]
        assert [validate(opened, item).status for item in broken] == ["failed"] * len(heads)


def test_a_fault_before_an_opaque_node_fails_although_macs_follow(tmp_path):
    hidden, decoded = X(1, 5), X(1, 5)
    first = Op("FULLY_CONNECTED", [X(1, 4), W(5, 4, name="w"), None], [hidden], options("FullyConnected"))
    with open_model(
        write(tmp_path, [first, Op("Mystery", [hidden], [decoded]), dense(decoded, 5)]), Request()
    ) as opened:
        proto = opened.prepared.model.proto
        assert validate(opened, proto).status == "skipped"
        assert validate(opened, corrupted(proto, "w")).status == "failed"


# Three rows have two equal best scores, which the original ranks the other way round, as another runtime may.
ROUTER = """(float[16,6] x) => (float[16,5] y) {
    product = MatMul(x, router)  open = Mul(product, untied)  scores = Add(open, tied)
    best = ArgMax<axis=1, keepdims=0, select_last_index=LAST>(scores)
    rows = Gather(table, best)  mixed = Mul(rows, x)  y = MatMul(mixed, head)
}"""


def router(last, tied_rows):
    proto = model(ROUTER.replace("LAST", str(last)), router=(6, 4), table=(4, 6), head=(6, 5))
    untied = np.float32(np.arange(16) >= tied_rows)[:, None]
    arrays = {"untied": untied, "tied": (1 - untied) * np.float32([1, 1, 0, 0])}
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in arrays.items())
    return proto


class RealTensorsOnly(OnnxRunner):
    inner_tensors = ("product", "open", "scores", "rows", "mixed")


@pytest.mark.parametrize(("tied_rows", "status"), [(3, "passed"), (16, "inconclusive")])
def test_a_tie_does_not_fail_and_a_corrupted_weight_beside_it_does(tied_rows, status):
    ours = router(0, tied_rows)
    with open_model(ours, Request()) as opened:
        opened = opened._replace(original=RealTensorsOnly(OnnxModel(router(1, tied_rows))))
        assert validate(opened, ours).status == status
        assert [validate(opened, corrupted(ours, name)).status for name in ("router", "head")] == ["failed"] * 2
        assert validate(opened, corrupted(ours, "table")).status == ("failed" if status == "passed" else status)


def test_agreement_before_the_first_macs_is_inconclusive():
    proto = model("(float[1,4] x) => (float[1,3] y) { e = Exp(x)  m = MatMul(e, w)  y = Sub(m, m) }", w=(4, 3))

    class Preprocessing(OnnxRunner):
        inner_tensors = ("e",)

    with open_model(proto, Request()) as opened:
        opened = opened._replace(original=Preprocessing(OnnxModel(proto)))
        assert validate(opened, proto).status == "inconclusive"
