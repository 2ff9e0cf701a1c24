"""Rules for JAX primitives that have no ONNX form."""

from __future__ import annotations

from onnxflops._ops.declarations import CHANGES_TYPE, declare_free, declare_pointwise
from onnxflops._ops.gradients import contraction
from onnxflops._ops.unit_cost import ARITHMETIC, TRANSCENDENTAL
from onnxflops_ir.cost import Cost, macs
from onnxflops_ir.graph import JAX, Node
from onnxflops_ir.record import op

declare_free("bitcast_convert_type", reason=CHANGES_TYPE, domain=JAX)
declare_free("collective", "join_shards", "take_shard", reason="moves data between devices", domain=JAX)
declare_pointwise("clz", "nextafter", "population_count", work=ARITHMETIC, family="elementwise", domain=JAX)
declare_pointwise(
    *("bessel_i0e", "bessel_i1e", "digamma", "erf_inv", "lgamma"), work=TRANSCENDENTAL, family="elementwise", domain=JAX
)


@op("sparse_dot_general", family="matmul", domain=JAX, operands=(0, 1), weights=(0, 1), gradient=contraction)
def sparse_product(node: Node) -> Cost:
    """Stored elements × the dense operand's width MACs."""
    return macs(stored_elements=node.inputs[0].size, width=node.attribute("width"))
