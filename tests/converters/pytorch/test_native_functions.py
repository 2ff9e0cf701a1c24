"""Every op with a kernel for CUDA, ROCm or MPS has a price, or is listed here as left out. ROCm uses CUDA's key."""

import fnmatch
from pathlib import Path

import torch
import torchgen
import yaml
from torch._decomp import decomposition_table

from onnxflops_converters.pytorch.recording.schemas import functional, schema_of
from onnxflops_converters.pytorch.translation.emitter import DECOMPOSITIONS, TRANSLATORS
from onnxflops_converters.pytorch.translation.exporter import _registry
from onnxflops_ir.graph import PYTORCH
from onnxflops_ir.record import OPS

# The recorder takes these apart itself, or they run only inside another kernel.
NEVER_RECORDED = """
    _to_sparse* _nested_* _copy_from* _cum*_helper _cholesky_solve_helper _embedding_bag_dense_backward
    _transform_bias_rescale_qkv adaptive_avg_pool3d_backward _histogramdd_* _native_batch_norm_legit
"""
# These make a count a lower bound.
LEFT_OUT = {
    "the work depends on the values": "linalg_matrix_exp linalg_ldl_* mode nanmedian unique_dim_consecutive histogram",
    "a degree that is a tensor": "special_*_polynomial_*",
    "rare gradients": """
        _embedding_bag_per_sample_weights_backward _pdist_backward grid_sampler_3d_backward glu*_jvp
        _fake_quantize_learnable_*_backward _segment_reduce_backward
    """,
    "private or deprecated": """
        _aminmax _compute_linear_combination batch_norm_update_stats _philox_key_* _triton_* _make_per_*
        _sparse_semi_structured_apply* _sparse_semi_structured_tile _*_attention_forward_no_dropout_inplace
        _quantize_tensor*
    """,
    "not written yet": """
        __?shift__ hash_tensor nonzero_static ormqr quantize_per_tensor_dynamic segment_reduce linalg_polar
        linalg_matrix_sqrth
    """,
}


def gpu_ops():
    path = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = {entry["func"].partition("(")[0]: entry for entry in yaml.load(path.read_text(), yaml.CSafeLoader)}
    for name, entry in entries.items():
        kernels = entries[entry.get("structured_delegate", name)]
        keys = {key.strip() for keys in kernels.get("dispatch", ()) for key in keys.split(",")}
        if keys & {"CUDA", "MPS"} or "ufunc_inner_loop" in kernels:
            packet, _, overload = name.partition(".")
            yield getattr(getattr(torch.ops.aten, packet), overload or "default")


def has_a_price(op):
    schema, plain = schema_of(op), functional(op)
    does_no_work = schema.is_view or schema.reads_values or not (schema.returns_tensors or schema.written)
    composites = ("CompositeImplicitAutograd", "CompositeExplicitAutograd")
    return (
        does_no_work
        or not {schema.name, f"{schema.name}.{plain._overloadname}"}.isdisjoint(
            TRANSLATORS.keys() | DECOMPOSITIONS.keys()
        )
        or (PYTORCH, str(plain)) in OPS.complete()
        or plain in decomposition_table
        or ("backward" not in schema.name and _registry().is_registered(plain))
        or any(torch._C._dispatch_has_kernel_for_dispatch_key(plain.name(), key) for key in composites)
    )


def test_each_op_is_priced_or_knowingly_left_out():
    unpriced = {schema_of(op).name for op in gpu_ops() if not has_a_price(op)}
    patterns = " ".join([NEVER_RECORDED, *LEFT_OUT.values()]).split()
    assert {name for name in unpriced if not any(fnmatch.fnmatch(name, pattern) for pattern in patterns)} == set()
    known = {schema_of(op).name for op in gpu_ops()}  # another release has other ops
    stale = [x for x in patterns if fnmatch.filter(known, x) and not fnmatch.filter(unpriced, x)]
    assert stale == []
