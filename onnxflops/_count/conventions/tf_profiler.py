"""tf.profiler: the ops for which TensorFlow registers a `flops` statistic."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from math import prod

from onnxflops._count.conventions.source_ops import SourceOp
from onnxflops._count.conventions.tool import Convention, ToolCost, backward_pass, has_rule, missed, products
from onnxflops._count.pricing import Priced
from onnxflops._ops.activation import SOFTMAX
from onnxflops._ops.pricing import price_of
from onnxflops._ops.unit_cost import ARITHMETIC, COMPARISON, TRANSCENDENTAL, UnitCost
from onnxflops._trace.prepared import PreparedModel
from onnxflops_ir.cost import FREE, Cost
from onnxflops_ir.graph import TENSORFLOW, Node

Statistic = Callable[[Node, SourceOp], ToolCost]


def _once(formula: Callable[[SourceOp], Cost]) -> Statistic:
    """For the op as a whole, however many nodes compute it."""
    return lambda node, source: ToolCost(formula(source) if node is source.main else FREE)


def _per_element(work: UnitCost) -> Statistic:
    return _once(lambda source: work.on(elements=source.result.size))


def _per_pair(work: UnitCost) -> Statistic:
    return _once(lambda source: work.on(pairs=max(source.data.size - source.result.size, 0)))


def _per_window(work: UnitCost, *, operand: int | None = None, extra: int = 0) -> Statistic:
    """For each window, of which there are as many as the result or the given operand has elements."""

    def formula(source: SourceOp) -> Cost:
        node = source.main
        if not _has_channels_last(source):  # the statistic refuses any other layout
            return FREE
        windows = (source.result if operand is None else node.inputs[operand]).size
        return work.on(
            windows=windows, elements=prod(node.attribute("ksize") or node.attribute("kernel_shape")) + extra
        )

    return _once(formula)


def _has_channels_last(source: SourceOp) -> bool:
    if source.main.domain == TENSORFLOW:
        return bool(source.main.attribute("data_format", "NHWC") == "NHWC")
    is_equivalent = source.main.origin.op != source.op  # of another framework, with a layout of its own
    return is_equivalent or any(node.op == "Transpose" and not node.outputs[0].constant for node in source.nodes)


def _as_our_rule(node: Node, source: SourceOp) -> ToolCost:
    return ToolCost(price_of(node))


def _contraction(node: Node, source: SourceOp) -> ToolCost:
    return ToolCost(products(node))


def _convolution(node: Node, source: SourceOp) -> ToolCost:
    if node.origin.variant == "compiled" and node.attribute("group", 1) > 1:
        return missed(products(node), "grouped convolutions, where Keras hides them in a compiled function")
    return ToolCost(products(node))


def _convolution_gradient(node: Node, source: SourceOp) -> ToolCost:
    """The statistic divides the image by the strides, and so ignores what VALID padding leaves out."""
    cost = products(node)
    if not cost.macs:
        return ToolCost()
    if not _has_channels_last(source):
        return missed(cost, "gradients of convolutions that have their channels first")
    if source.op == "Conv2DBackpropFilter":
        image, kernel = node.inputs[0], node.outputs[0]
    else:
        image, kernel = source.result, node.inputs[1]
    channels = image.shape[-1] if node.domain == TENSORFLOW else node.outputs[0].shape[1]
    pixels, stride = image.size // channels, prod(node.attribute("strides", ()))
    macs, odd = divmod(2 * pixels * kernel.size // stride, 2)
    return ToolCost(Cost(macs, odd, formula=f"{pixels:,} pixels × {kernel.size:,} weights / {stride} stride MACs"))


def _dilation(source: SourceOp) -> Cost:
    return (ARITHMETIC + COMPARISON).on(outputs=source.result.size, window=prod(source.main.inputs[1].shape[:2]))


STATISTICS: dict[str, Statistic] = {
    **dict.fromkeys(["Add", "AddV2", "BiasAdd", "Mul", "Neg", "RealDiv", "Sub"], _per_element(ARITHMETIC)),
    **dict.fromkeys(["AssignAdd", "AssignSub", "Reciprocal", "Square"], _per_element(ARITHMETIC)),
    **dict.fromkeys(["Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual"], _per_element(COMPARISON)),
    **dict.fromkeys(["Maximum", "Minimum"], _per_element(COMPARISON)),
    **dict.fromkeys(["Log", "Pow"], _per_element(TRANSCENDENTAL)),
    "Rsqrt": _per_element(TRANSCENDENTAL + ARITHMETIC),
    "RsqrtGrad": _per_element(4 * ARITHMETIC),
    "Softmax": _per_element(SOFTMAX),
    "SquaredDifference": _per_element(2 * ARITHMETIC),
    "AddN": _as_our_rule,
    **dict.fromkeys(["ArgMax", "ArgMin"], _per_pair(COMPARISON)),
    **dict.fromkeys(["BiasAddGrad", "Sum"], _per_pair(ARITHMETIC)),
    "L2Loss": _once(lambda source: ARITHMETIC.on(steps=max(3 * source.data.size - 1, 0))),
    "Mean": _once(lambda source: ARITHMETIC.on(inputs=source.data.size)),
    "AvgPool": _per_window(ARITHMETIC),
    "AvgPoolGrad": _per_window(2 * ARITHMETIC, operand=1),
    "MaxPool": _per_window(COMPARISON),
    "MaxPoolGrad": _per_window(COMPARISON, operand=1, extra=1),
    "Dilation2D": _once(_dilation),
    **dict.fromkeys(["BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "MatMul"], _contraction),
    "DepthwiseConv2dNative": _contraction,
    **dict.fromkeys(["Conv2D", "Conv3D"], _convolution),
    **dict.fromkeys(["Conv2DBackpropFilter", "Conv2DBackpropInput"], _convolution_gradient),
}

_EQUIVALENTS = {
    **{op: op for op in ("Add", "ArgMax", "ArgMin", "Equal", "Greater", "Less", "Log", "MaxPool", "Mul", "Neg")},
    **{op: op for op in ("NotEqual", "Pow", "Reciprocal", "Softmax", "Sub")},
    **dict.fromkeys(["GlobalAveragePool", "QLinearGlobalAveragePool", "ReduceMean"], "Mean"),
    "AveragePool": "AvgPool",
    "Div": "RealDiv",
    "GreaterOrEqual": "GreaterEqual",
    "LessOrEqual": "LessEqual",
    "Max": "Maximum",
    "Min": "Minimum",
    "QLinearAdd": "Add",
    "QLinearMul": "Mul",
    "QLinearSoftmax": "Softmax",
    "ReduceSum": "Sum",
    "Sum": "AddN",
}
_WITHOUT_STATISTIC = ("Attention", "Einsum", "GRU", "LSTM", "RNN")
_HOLDS_OTHER_OPS = ("Case", "If", "PartitionedCall", "While")


def _price(node: Node, source: SourceOp) -> ToolCost:
    if has_rule(node) and source.op in STATISTICS:
        return STATISTICS[source.op](node, source)
    might_count = source.op in STATISTICS or source.op.endswith(_HOLDS_OTHER_OPS) or node.domain != TENSORFLOW
    return missed(products(node), source.op) if has_rule(node) or might_count else ToolCost()


def _price_equivalent(node: Node) -> ToolCost:
    cost = products(node)
    if node.op in _EQUIVALENTS:
        source = SourceOp(_EQUIVALENTS[node.op], [node])
        is_3d_pool = source.op.endswith("Pool") and len(node.outputs[0].shape) > 4
        return ToolCost() if is_3d_pool else STATISTICS[source.op](node, source)
    if node.op.endswith(_WITHOUT_STATISTIC):
        return missed(cost, node.op)
    # Where TensorFlow would have a BiasAdd of its own.
    has_bias = cost.macs and (bias := node.record.bias) is not None and node.has_input(bias)
    return ToolCost(cost + ARITHMETIC.on(bias_additions=node.outputs[0].size) if has_bias else cost)


def _doubt(prepared: PreparedModel, priced: Sequence[Priced], misses: Set[str]) -> str:
    if lost := sorted(prepared.lost_ops & STATISTICS.keys()):
        return f"{lost[0]} ops that are unused, or that work on shapes or small constants"
    return backward_pass(priced)


CONVENTION = Convention(
    "tf-profiler",
    "the flops statistics that TensorFlow registers",
    "tf.profiler",
    "tensorflow",
    _price,
    _price_equivalent,
    sees_loops=False,
    doubt=_doubt,
)
