"""A transformer block counts the same after onnxruntime's own optimisers and quantizers."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization

import onnxflops
from graphs import ints, model, scalar

TOKENS, WIDTH, HIDDEN, HEADS = 6, 32, 64, 4
MACS = TOKENS * (4 * WIDTH * WIDTH + 2 * WIDTH * HIDDEN) + 2 * TOKENS * TOKENS * WIDTH
SCORES, FEATURES = HEADS * TOKENS * TOKENS, TOKENS * WIDTH
# Mask and softmax; GELU; three layer norms and two residual sums.
FLOPS = 2 * MACS + SCORES * (1 + 5) + TOKENS * HIDDEN * 5 + FEATURES * (3 * 7 + 2)


def linear(source, name):
    return f"{name}_product = MatMul({source}, {name}_weight)  {name} = Add({name}_product, {name}_bias)"


def heads(name, order):
    return f"""{linear("x", name)}
        {name}_split = Reshape({name}, split)  {name}_heads = Transpose <perm = {order}> ({name}_split)"""


def block():
    text = f"""(float[1,{TOKENS},{WIDTH}] tokens, float[1,1,{TOKENS},{TOKENS}] mask) => (float[1,{TOKENS},{WIDTH}] y) {{
        x = LayerNormalization(tokens, scale0, shift0)
        {heads("q", [0, 2, 1, 3])} {heads("k", [0, 2, 3, 1])} {heads("v", [0, 2, 1, 3])}
        scores = MatMul(q_heads, k_heads)  scaled = Div(scores, root)  masked = Add(scaled, mask)
        shares = Softmax <axis = 3> (masked)  mixed = MatMul(shares, v_heads)
        moved = Transpose <perm = [0, 2, 1, 3]> (mixed)  joined = Reshape(moved, join)
        {linear("joined", "out")}
        sum1 = Add(out, x)  middle = LayerNormalization(sum1, scale1, shift1)
        {linear("middle", "up")}
        active = Gelu(up)
        {linear("active", "down")}
        sum2 = Add(down, middle)  y = LayerNormalization(sum2, scale2, shift2)
    }}"""
    sizes = dict.fromkeys(["q", "k", "v", "out"], (WIDTH, WIDTH)) | {"up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH)}
    return model(
        text,
        opset=21,
        split=ints(0, 0, HEADS, WIDTH // HEADS),
        join=ints(0, 0, WIDTH),
        root=scalar(np.sqrt(WIDTH / HEADS)),
        **{f"{name}_weight": shape for name, shape in sizes.items()},
        **{f"{name}_bias": shape[1:] for name, shape in sizes.items()},
        **{f"{kind}{index}": (WIDTH,) for kind in ("scale", "shift") for index in range(3)},
    )


def optimise(source, target):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options)


def quantize_dynamically(source, target):
    quantization.quantize_dynamic(source, target)
    optimise(target, target)


def quantize_statically(source, target):
    class Calibration(quantization.CalibrationDataReader):
        samples = iter([{"tokens": np.ones((1, TOKENS, WIDTH), "f"), "mask": np.ones((1, 1, TOKENS, TOKENS), "f")}])

        def get_next(self):
            return next(self.samples, None)

    quantization.quantize_static(source, target, Calibration(), quant_format=quantization.QuantFormat.QOperator)


def quantize_to_four_bits(source, target):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=16)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


@pytest.mark.parametrize(
    "transform, made",
    [
        (optimise, {"SkipLayerNormalization", "FusedMatMul"}),
        (quantize_dynamically, {"DynamicQuantizeMatMul", "MatMulIntegerToFloat"}),
        (quantize_statically, {"QLinearMatMul", "QLinearAdd", "QLinearSoftmax"}),
        (quantize_to_four_bits, {"MatMulNBits"}),
    ],
)
def test_the_count_survives(transform, made, tmp_path):
    source, target = tmp_path / "source.onnx", tmp_path / "target.onnx"
    onnx.save(block(), source)
    transform(source, target)
    assert made <= {node.op_type for node in onnx.load(target).graph.node}
    report = onnxflops.count(target)
    assert (report.certainty, report.totals.macs) == ("exact", MACS)
    assert report.totals.params == 4 * (WIDTH + 1) * WIDTH + 2 * WIDTH * HIDDEN + HIDDEN + WIDTH + 3 * 2 * WIDTH
    assert report.totals.flops == FLOPS
