"""An ONNX file at another size than its own, whose exporter worked out paddings and windows for that one."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import onnxflops


def convolution(pads, kernel=3, producer="", before=()):
    nodes = [helper.make_node("Conv", ["x", "w"], ["y"], "down", pads=pads, strides=[2, 2])]
    weights = [numpy_helper.from_array(np.ones((8, 3, kernel, kernel), "float32"), "w")]
    if before:
        nodes[0].input[0] = "padded"
        nodes.insert(0, helper.make_node("Pad", ["x", "amounts"], ["padded"]))
        weights.append(numpy_helper.from_array(np.array(before), "amounts"))
    ends = [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in (("x", [1, 3, 32, 32]), ("y", None))]
    return helper.make_model(helper.make_graph(nodes, "g", ends[:1], ends[1:], weights), producer_name=producer)


@pytest.mark.parametrize(
    "model",
    [
        convolution([0, 0, 1, 1]),
        convolution([0, 0, 0, 0], before=[0, 0, 0, 0, 0, 0, 1, 1]),
        convolution([1, 1, 1, 1], kernel=4, producer="tf2onnx"),
    ],
)
def test_same_padding_holds_only_where_it_gives_the_same_size(model):
    kernel = model.graph.initializer[0].dims[-1]
    assert onnxflops.count(model, input_shapes=(1, 3, 64, 64)).totals.macs == 32 * 32 * 8 * 3 * kernel**2
    with pytest.raises(onnxflops.ModelError, match=r"'down'.*SAME padding"):
        onnxflops.count(model, input_shapes=(1, 3, 33, 33))


def test_an_authors_own_padding_holds_at_any_size():
    report = onnxflops.count(convolution([1, 1, 1, 1], kernel=4, producer="pytorch"), input_shapes=(1, 3, 33, 33))
    assert report.totals.macs == 16 * 16 * 8 * 3 * 4 * 4


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("pool", ["AdaptiveAvgPool2d", "AdaptiveMaxPool2d", "AvgPool2d", "MaxPool2d"])
def test_an_adaptive_pool_is_told_from_a_plain_one(pool, dynamo, tmp_path):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(getattr(torch.nn, pool)(4), torch.nn.Conv2d(3, 5, 1)).eval()
    torch.onnx.export(model, (torch.ones(1, 3, 16, 16),), path := tmp_path / "pool.onnx", dynamo=dynamo, verbose=False)
    if pool.startswith("Adaptive"):
        with pytest.raises(onnxflops.ModelError, match="adaptive pool"):
            onnxflops.count(path, input_shapes=(1, 3, 32, 32))
    else:
        assert onnxflops.count(path, input_shapes=(1, 3, 32, 32)).totals.macs == 8 * 8 * 3 * 5
