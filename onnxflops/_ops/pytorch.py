"""Rules for PyTorch ops that have no ONNX form. Their attributes are named as in PyTorch's schemas."""

from __future__ import annotations

from math import prod

from onnxflops._ops.declarations import declare_free, declare_pointwise
from onnxflops._ops.pooling import MAX_POOL
from onnxflops._ops.selection import search_depth
from onnxflops._ops.unit_cost import ARITHMETIC, COMPARISON, TRANSCENDENTAL
from onnxflops_ir.cost import Cost
from onnxflops_ir.graph import PYTORCH, Node
from onnxflops_ir.record import RANDOM, op


def _aten(names: str) -> list[str]:
    return [f"aten.{name}" if "." in name else f"aten.{name}.default" for name in names.split()]


declare_free("collective", reason="moves data between processes", domain=PYTORCH)
declare_free(
    "unpack",
    *_aten("_convert_weight_to_int4pack _cslt_compress _cudnn_rnn_flatten_weight _to_sparse_semi_structured"),
    reason="changes a kernel's own layout",
    domain=PYTORCH,
)
declare_free("gap", reason="stands for the trips that are left out of a folded loop", domain=PYTORCH)
declare_free("reinterpret", reason="reads the same bytes as another type", domain=PYTORCH)
declare_free(
    *_aten("_fused_moving_avg_obs_fq_helper"),
    *_aten("_fake_quantize_learnable_per_tensor_affine _fake_quantize_learnable_per_channel_affine"),
    reason="quantizes and dequantizes",
    domain=PYTORCH,
)
declare_free(
    *_aten("random random_ randperm randperm.generator binomial poisson _sample_dirichlet _standard_gamma"),
    *_aten("_cudnn_init_dropout_state _fill_mem_eff_dropout_mask_"),
    reason="draws random numbers",
    traits=RANDOM,
    domain=PYTORCH,
)
declare_pointwise(
    *_aten("digamma erfinv i0 lgamma polygamma special_airy_ai special_bessel_y0 special_bessel_y1"),
    *(f"aten.special_modified_bessel_{kind}.default" for kind in ("i0", "i1", "k0", "k1")),
    *_aten("special_scaled_modified_bessel_k0 special_scaled_modified_bessel_k1 _standard_gamma_grad _dirichlet_grad"),
    work=TRANSCENDENTAL,
    family="elementwise",
    domain=PYTORCH,
)


@op(*_aten("cumprod cummax cummin"), family="reduction", domain=PYTORCH)
def running(node: Node) -> Cost:
    """1 arithmetic or comparison for each output that combines two or more elements."""
    data = node.inputs[0]
    rows = data.size // max((data.shape or (1,))[node.attribute("dim")], 1)
    return (ARITHMETIC if "prod" in node.op else COMPARISON).on(steps=data.size - rows)


@op(*_aten("searchsorted.Tensor searchsorted.Scalar"), family="other", domain=PYTORCH)
def search(node: Node) -> Cost:
    """O × ceil(log2 places) comparisons."""
    return (search_depth(node.inputs[0].shape[-1] + 1) * COMPARISON).on(values=node.outputs[0].size)


@op(*_aten("fractional_max_pool2d fractional_max_pool3d"), like=MAX_POOL, domain=PYTORCH)
def fractional_max_pool(node: Node) -> Cost:
    """(window − 1) × O comparisons."""
    return ((prod(node.attribute("kernel_size")) - 1) * COMPARISON).on(outputs=node.outputs[0].size)


@op("registered_formula", family="matmul", domain=PYTORCH)
def registered_formula(node: Node) -> Cost:
    """A custom op's FLOPs by its `register_flop_formula`, as half as many MACs."""
    flops = node.attribute("registered_flops")
    return Cost(flops // 2, flops % 2, formula=f"{flops:,} FLOPs by the formula of {node.attribute('custom_op')}")
