"""Rules for JAX primitives that have no ONNX form."""

from __future__ import annotations

from onnxflops._ir.graph import JAX
from onnxflops._ops.declarations import CHANGES_TYPE, declare_free, declare_pointwise
from onnxflops._ops.work import ARITHMETIC, TRANSCENDENTAL

declare_free("bitcast_convert_type", reason=CHANGES_TYPE, domain=JAX)
declare_pointwise("clz", "nextafter", "population_count", work=ARITHMETIC, family="elementwise", domain=JAX)
declare_pointwise(
    *("bessel_i0e", "bessel_i1e", "digamma", "erf_inv", "lgamma"), work=TRANSCENDENTAL, family="elementwise", domain=JAX
)
