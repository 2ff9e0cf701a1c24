"""Quantized, packed and sparse weights, and which tensors count as weights."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import onnxflops
from converters.tflite.flatbuffer import (
    C,
    Graph,
    Op,
    Q,
    T,
    W,
    X,
    assert_matches_litert,
    convert,
    options,
    run_onnx,
    sample,
    state,
    totals,
    write,
)
from onnxflops_ir.writing import write_model

SCALES = np.linspace(0.002, 0.004, 8)


def convolution(data, kernel, bias, result):
    return Op("CONV_2D", [data, kernel, bias], [result], options("Conv2D", strideH=1, strideW=1))


def dense(weights, bias=None, data=None, result=None):
    return Op("FULLY_CONNECTED", [data or X(2, 8), weights, bias], [result or X()], options("FullyConnected"))


def quantized_convolution(dtype, weights, scale, bias_dtype="int32", zero_point=0):
    data = X(1, 6, 6, 4, dtype=dtype, scale=scale, zero_point=zero_point)
    bias = Q(8, dtype=bias_dtype, scale=scale * np.asarray(weights.scale))
    return [convolution(data, weights, bias, X(dtype=dtype, scale=4 * scale, zero_point=zero_point))]


def four_bits(*shape):
    nibbles = Q(*shape, low=-7, high=8).data.ravel().view(np.uint8) & 0xF
    return T(shape, "int4", nibbles[::2] | nibbles[1::2] << 4, scale=10 * SCALES)


def half_precision():
    kernel, stored = X(8, 3, 3, 4), W(8, 3, 3, 4).data
    return [Op("DEQUANTIZE", [C(stored, "float16")], [kernel]), convolution(X(1, 6, 6, 4), kernel, W(8), X())]


def signed_in_unsigned():
    weights = Q(8, 3, 3, 4)
    weights.dtype = "uint8"
    return [convolution(X(1, 6, 6, 4), weights, W(8), X())]


KERNEL = 8 * 3 * 3 * 4
# fmt: off
ENCODINGS = {
    "float16": (half_precision(), "float16", 2 * KERNEL),
    "dynamic range": ([convolution(X(1, 6, 6, 4), Q(8, 3, 3, 4, scale=SCALES), W(8), X())], "int8", KERNEL),
    "dynamic range, typed uint8": (signed_in_unsigned(), "int8", KERNEL),
    "int8": (quantized_convolution("int8", Q(8, 3, 3, 4, scale=SCALES), 0.05, zero_point=-3), "int8", KERNEL),
    "uint8": (
        quantized_convolution("uint8", Q(8, 3, 3, 4, dtype="uint8", low=0, high=256, zero_point=120, scale=0.003), 0.05,
                              zero_point=131), "uint8", KERNEL),
    "16x8": (quantized_convolution("int16", Q(8, 3, 3, 4, scale=SCALES), 1e-4, "int64"), "int8", KERNEL),
    "int4": (quantized_convolution("int8", four_bits(8, 3, 3, 4), 0.05), "int4", KERNEL // 2),
}
# fmt: on


@pytest.mark.parametrize("ops, dtype, stored_bytes", ENCODINGS.values(), ids=ENCODINGS)
def test_encoding(ops, dtype, stored_bytes, tmp_path):
    conversion = convert(write(tmp_path, ops))
    assert_matches_litert(conversion, relative_error=0.02)
    kernel, bias = conversion.weights
    assert (kernel.elements, kernel.dtype, kernel.stored_bytes, bias.elements) == (KERNEL, dtype, stored_bytes, 8)
    stored = next(tensor for tensor in write_model(conversion.main).graph.initializer if tensor.name in kernel.tensors)
    assert len(stored.raw_data) == stored_bytes
    count = totals(conversion)
    assert (count.macs, count.flops) == (6 * 6 * KERNEL, 2 * 6 * 6 * KERNEL)


def test_blockwise_scales(tmp_path):
    weights, scales = four_bits(8, 64), np.linspace(0.01, 0.05, 16).astype(np.float16).reshape(8, 2)
    holder = C(scales, "float16")
    details = schema.BlockwiseQuantizationT(scales=1, zeroPoints=-1, blockSize=32)
    kind = schema.QuantizationDetails.BlockwiseQuantization
    weights.fields = {"quantization": schema.QuantizationParametersT(detailsType=kind, details=details)}
    data, result = X(2, 64, name="x"), X(name="y")
    conversion = convert(
        write(tmp_path, [Op("SHAPE", [holder], [X(dtype="int32")]), dense(weights, None, data, result)])
    )
    nibbles = np.stack([weights.data << 4, weights.data], axis=1).view(np.int8) >> 4
    feeds = sample(conversion)
    wanted = feeds["x"] @ (nibbles.reshape(8, 64) * np.repeat(scales.astype(np.float32), 32, axis=1)).T
    np.testing.assert_allclose(run_onnx(conversion, feeds, ["y"])[0], wanted, atol=1e-4)


def sparse(dense_values, block):
    """Rows are dense, and columns are compressed in blocks of 1 × `block`."""
    rows = dense_values.reshape(len(dense_values), -1, block)
    kept = rows.any(axis=2)

    def level(size):
        return schema.DimensionMetadataT(format=schema.DimensionType.DENSE, denseSize=size)

    columns = schema.DimensionMetadataT(format=schema.DimensionType.SPARSE_CSR)
    columns.arraySegmentsType = columns.arrayIndicesType = schema.SparseIndexVector.Int32Vector
    columns.arraySegments = schema.Int32VectorT([0, *np.cumsum(kept.sum(axis=1)).tolist()])
    columns.arrayIndices = schema.Int32VectorT(np.nonzero(kept)[1].tolist())
    levels = [level(len(rows)), columns] + [level(block)] * (block > 1)
    sparsity = schema.SparsityParametersT(list(range(len(levels))), [1] if block > 1 else None, levels)
    return T(dense_values.shape, data=rows[kept], fields={"sparsity": sparsity})


@pytest.mark.parametrize("block", [1, 4])
def test_sparse_weights_count_as_dense(block, tmp_path):
    values = W(3, 8).data * np.repeat([[1, 0], [0, 0], [0, 1]], 4, axis=1).astype(np.float32)
    weights = X(3, 8)
    conversion = convert(write(tmp_path, [Op("DENSIFY", [sparse(values, block)], [weights]), dense(weights)]))
    assert_matches_litert(conversion)
    assert totals(conversion).macs == 2 * 3 * 8
    assert [(weight.elements, weight.stored_bytes) for weight in conversion.weights] == [(3 * 8, 8 * 4)]


def test_shapes_and_scalars_are_no_weights_and_a_tied_one_counts_once(tmp_path):
    tied, (first, second, scaled, flat) = W(8, 8), (X() for _ in range(4))
    ops = [
        dense(tied, result=first),
        dense(tied, data=first, result=second),
        Op("MUL", [second, C([0.5], "float32")], [scaled], options("Mul")),
        Op("RESHAPE", [scaled, C([1, 16])], [flat]),
        dense(W(1, 16), W(1), data=flat),
    ]
    assert onnxflops.count(write(tmp_path, ops)).totals.params == 8 * 8 + 16 + 1


def test_a_file_that_litert_refuses_is_counted(tmp_path):
    ops = quantized_convolution("int8", Q(8, 3, 3, 4, scale=SCALES), 0.05)
    ops[0].inputs[2].axis = 3  # old converters gave a bias the axis of a depthwise kernel
    report = onnxflops.count(write(tmp_path, ops))
    assert (report.totals.macs, report.validation.status) == (6 * 6 * KERNEL, "skipped")
    assert "quantized_dimension" in report.validation.detail


def test_tensors_that_span_few_steps_pass(tmp_path):
    data = X(2, 8, dtype="int8", scale=0.05)
    fine, coarse, logits = (X(dtype="int8", scale=scale) for scale in (0.2, 20.0, 100.0))
    layers = [dense(Q(8, 8), data=a, result=b) for a, b in ((data, fine), (fine, coarse), (coarse, logits))]
    last = Op("LOGISTIC", [logits], [X(dtype="int8", scale=1 / 256, zero_point=-128)])
    assert onnxflops.count(write(tmp_path, Graph([*layers, last]))).validation.status == "passed"


def test_single_numbers_that_are_a_layers_own_are_weights(tmp_path):
    """An LSTM of one unit, and the 64-bit bias of a 16x8 layer with one output."""
    gates = [*(W(1, 3) for _ in range(4)), *(W(1, 1) for _ in range(4)), *[None] * 3, *(W(1) for _ in range(4))]
    inputs = [X(1, 5, 3), *gates, None, None, state(1, 1), state(1, 1)]
    table = options("UnidirectionalSequenceLSTM", fusedActivationFunction=4)
    lstm = Op("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, [X(1, 5, 1)], table)
    inputs = [X(1, 3, dtype="int16", scale=0.1), Q(1, 3), Q(1, dtype="int64", scale=0.001)]
    wide = Op("FULLY_CONNECTED", inputs, [X(1, 1, dtype="int16", scale=0.1)], options("FullyConnected"))
    for op, parameters in ((lstm, 4 * (3 + 1 + 1)), (wide, 3 + 1)):
        assert sum(weight.elements for weight in convert(write(tmp_path, [op])).weights) == parameters
