"""Small random graphs. Each maker draws one node for an input of a given shape; onnxruntime says if it is valid."""

from math import prod

import numpy as np
from onnx import helper
from onnx.numpy_helper import from_array

from graphs import ints

OPSETS = [7, 8, 9, 10, 11, 12, 13, 15, 17, 18, 19, 21, 22]


def ones(*shape):
    return np.ones(shape, np.float32)


def some(draw, **attributes):
    return {name: value for name, value in attributes.items() if draw.random() < 0.6}


def numbers(draw, count, low, high):
    return [draw.randint(low, high) for _ in range(count)]


def axes_of(draw, rank):
    return [axis - rank * draw.randint(0, 1) for axis in draw.sample(range(rank), draw.randint(1, rank))]


def given(as_inputs, **lists):
    """Lists of integers as the inputs of newer opsets, or as the attributes of older ones."""
    return ([ints(*values) for values in lists.values()], {}) if as_inputs else ([], lists)


def window(draw, rank):
    kernel = numbers(draw, rank, 1, 4)
    padding = draw.choice(["pads", "pads", "SAME_UPPER", "SAME_LOWER", "VALID"])
    pads = {"pads": [draw.randrange(size) for size in kernel * 2]} if padding == "pads" else {"auto_pad": padding}
    steps = some(draw, strides=numbers(draw, rank, 1, 4), dilations=numbers(draw, rank, 1, 3))
    return {"kernel_shape": kernel, **pads, **steps}


def convolution(draw, shape, opset):
    attributes, group = window(draw, len(shape) - 2), draw.choice([1, shape[1]])
    return "Conv", [ones(2 * group, shape[1] // group, *attributes["kernel_shape"])], attributes | {"group": group}


def transposed_convolution(draw, shape, opset):
    rank = len(shape) - 2
    attributes = window(draw, rank) | {"group": draw.choice([1, shape[1]])}
    strides = attributes.get("strides", [1] * rank)
    attributes |= some(draw, output_padding=[draw.randrange(stride) for stride in strides])
    if draw.random() < 0.3:
        # Only sizes that the forward convolution could start from: others are refused as those of another input.
        axes = zip(shape[2:], strides, attributes["kernel_shape"], strict=True)
        attributes["output_shape"] = [(n - 1) * s + 1 + draw.randint(1 - k, k + s - 2) for n, s, k in axes]
    return "ConvTranspose", [ones(shape[1], 2, *attributes["kernel_shape"])], attributes


def pool(draw, shape, opset):
    op = draw.choice(["MaxPool", "AveragePool", "LpPool"])
    attributes = window(draw, len(shape) - 2) | some(draw, ceil_mode=1)
    if "SAME" in attributes.get("auto_pad", ""):
        attributes.pop("dilations", None)  # onnxruntime then pads too little, against the specification
    return op, [], attributes


def resize(draw, shape, opset):
    scales = np.float32([1, 1, *(draw.randint(3, 30) / 10 for _ in shape[2:])])
    if opset < 9:
        return "Upsample", [], {"scales": scales.tolist()}
    if opset < 11:
        return "Upsample" if opset == 9 else "Resize", [scales], {}
    if opset < 18 or draw.random() < 0.3:
        sizes = ints(*shape[:2], *numbers(draw, len(shape) - 2, 1, 12))
        return "Resize", draw.choice([[ones(0), scales], [ones(0), ones(0), sizes]]), {}
    axes, policy = axes_of(draw, len(shape)), draw.choice(["stretch", "not_larger", "not_smaller"])
    positive = [axis % len(shape) for axis in axes]  # with sizes, onnxruntime passes over a negative axis
    order = draw.sample(range(len(shape)), len(shape))  # with scales for only some axes, onnxruntime can abort
    sized = (
        [None, None, ints(*numbers(draw, len(axes), 1, 12))],
        {"axes": positive, "keep_aspect_ratio_policy": policy},
    )
    return "Resize", *draw.choice([sized, ([None, scales[order]], {"axes": order})])


def sliced(draw, shape, opset):
    axes = axes_of(draw, len(shape))
    starts, ends = ([draw.choice([*range(-12, 13), 2**63 - 1, -(2**63)]) for _ in axes] for _ in range(2))
    steps = {"steps": [draw.choice([-3, -1, 1, 2]) for _ in axes]} if opset >= 10 else {}
    return "Slice", *given(opset >= 10, starts=starts, ends=ends, axes=axes, **steps)


def padded(draw, shape, opset):
    if opset < 18:
        return "Pad", *given(opset >= 11, pads=numbers(draw, 2 * len(shape), -1, 3))
    axes = axes_of(draw, len(shape))
    return "Pad", [ints(*numbers(draw, 2 * len(axes), -1, 3)), None, ints(*axes)], {}


def reduction(draw, shape, opset):
    op = draw.choice(["ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2", "ReduceProd"])
    inputs, attributes = given(opset >= (13 if op == "ReduceSum" else 18), **some(draw, axes=axes_of(draw, len(shape))))
    return op, inputs, attributes | some(draw, keepdims=0) | (some(draw, noop_with_empty_axes=1) if opset >= 18 else {})


def broadcast_with(draw, shape):
    sizes = [draw.choice([1, size if size > 1 else 3]) for size in (1, *shape)]
    return sizes[draw.randint(0, len(sizes)) :]


def broadcast(draw, shape, opset):
    op, other = draw.choice(["Add", "Mul", "Pow", "Max", "Sum", "Mean", "PRelu", "Expand"]), broadcast_with(draw, shape)
    return op, [ints(*other) if op == "Expand" else ones(*other)], {}


def product(draw, shape, opset):
    if len(shape) == 2 and draw.random() < 0.5:
        return "Gemm", [ones(3, shape[0]), ones(3)], {"transA": 1, "transB": 1}
    return "MatMul", [draw.choice([ones(shape[-1]), ones(*broadcast_with(draw, shape[:-2]), shape[-1], 3)])], {}


def einsum(draw, shape, opset):
    hidden = draw.randint(0, len(shape) - 1)
    dots, sizes = "..." * bool(hidden), dict(zip("aBcdefgh", shape[hidden:], strict=False))
    second = draw.sample([*sizes, "Z"], draw.randint(1, len(sizes) + 1))
    other = [
        draw.choice([1, size if size > 1 else 3]) for size in (*shape[:hidden], *(sizes.get(s, 2) for s in second))
    ]
    labels = sorted({*sizes, *second})
    result = draw.choice(["", f"->{dots}{''.join(draw.sample(labels, draw.randint(0, len(labels))))}"])
    return "Einsum", [ones(*other)], {"equation": f"{dots}{''.join(sizes)},{dots}{''.join(second)}{result}"}


def rearranged(draw, shape, opset):
    rank = len(shape)
    axis = draw.randrange(-rank, rank)
    return draw.choice([
        ("Transpose", [], some(draw, perm=draw.sample(range(rank), rank))),
        ("Flatten", [], {"axis": draw.randint(-rank, rank)}),
        ("Reshape", [ints(*draw.choice([(0, -1), (-1, 1, shape[-1]), (0, 0, -1, 1), (1, 1, prod(shape))]))], {}),
        ("Squeeze", *given(opset >= 13, **some(draw, axes=[axis]))),
        ("Unsqueeze", *given(opset >= 13, axes=axes_of(draw, rank + 1)[:2])),
        ("Tile", [ints(*numbers(draw, rank, 1, 2))], {}),
        ("Concat", [ones(*shape)], {"axis": axis}),
        ("Split", [], {"axis": axis} | ({"num_outputs": 2} if opset >= 18 else {})),
        ("DepthToSpace", [], {"blocksize": 2}),
        ("SpaceToDepth", [], {"blocksize": 2}),
        ("CenterCropPad", [ints(draw.randint(1, 9))], {"axes": [axis]}),
    ])  # fmt: skip


def selected(draw, shape, opset):
    axis, k = draw.randrange(-len(shape), len(shape)), draw.randint(1, 3)
    return draw.choice([
        ("Gather", [np.zeros(numbers(draw, draw.randint(0, 2), 1, 3), np.int64)], {"axis": axis}),
        ("GatherElements", [np.zeros([1] * len(shape), np.int64)], {"axis": axis}),
        ("GatherND", [np.zeros((shape[0], 2, k), np.int64)], some(draw, batch_dims=1)),
        ("Compress", [np.array([True, False, True])], some(draw, axis=axis)),
        ("TopK", [ints(k)], {"axis": axis}) if opset >= 10 else ("TopK", [], {"axis": axis, "k": k}),
        ("GlobalAveragePool", [], {}),
        ("GridSample", [ones(shape[0], *numbers(draw, len(shape) - 2, 1, 4), len(shape[2:]))], {}),
    ])  # fmt: skip


def sequential(draw, shape, opset):
    op, gates = draw.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    direction, count = draw.choice([("forward", 1), ("reverse", 1), ("bidirectional", 2)])
    weights = [ones(count, 2 * gates, shape[-1]), ones(count, 2 * gates, 2)]
    return op, weights, {"hidden_size": 2, "direction": direction}


def spectrum(draw, shape, opset):
    length, onesided = np.int64(draw.randint(2, 7)), {"onesided": draw.randint(0, 1)}
    frames = ("STFT", [np.int64(draw.randint(1, 3)), None, length], onesided)
    return draw.choice([frames, ("DFT", draw.choice([[], [length]]), onesided)])


ON_IMAGES = [convolution, transposed_convolution, pool, resize, sequential, spectrum]
ON_ANYTHING = [sliced, padded, reduction, broadcast, product, einsum, rearranged, rearranged, selected]


def extended(draw, proto, shape):
    """A copy of the model with one more node, which reads its last output, of this shape."""
    makers = ON_ANYTHING + (2 * ON_IMAGES if len(shape) > 2 else [])
    op, constants, attributes = draw.choice(makers)(draw, shape, proto.opset_import[0].version)
    longer = type(proto).FromString(proto.SerializeToString())
    graph, name = longer.graph, f"n{len(proto.graph.node)}"
    inputs = ["" if constant is None else f"{name}_in{index}" for index, constant in enumerate(constants)]
    graph.initializer.extend(from_array(np.asarray(c), n) for c, n in zip(constants, inputs, strict=True) if n)
    outputs = [f"{name}_out{index}" for index in range(2 if op in ("Split", "TopK", "RNN", "GRU", "LSTM") else 1)]
    graph.node.append(helper.make_node(op, [graph.output[-1].name, *inputs], outputs, name, **attributes))
    graph.output.extend(helper.make_empty_tensor_value_info(output) for output in reversed(outputs))
    return longer
