"""Small networks that several test files use."""

from converters.tflite.flatbuffer import Op, W, X, options


def convolution(data, result, name="", stride=1, channels=3):
    table = options("Conv2D", strideH=stride, strideW=stride)
    return Op("CONV_2D", [data, W(4, 3, 3, channels, name=name), W(4)], [result], table)


def dense(data, depth, result=None):
    return Op("FULLY_CONNECTED", [data, W(5, depth), None], [result or X(1, 5)], options("FullyConnected"))


def network(*tail, **fields):
    """An 8 × 8 image, a convolution of stride 2, and operators as (type, further inputs, result shape, options)."""
    ops = [convolution(X(1, 8, 8, 3, name="image", fields=fields), X(1, 4, 4, 4), stride=2)]
    for op_type, inputs, shape, table in tail:
        ops.append(Op(op_type, [*ops[-1].outputs, *inputs], [X(*shape, name="model/tail/op")], table))
    return ops
