"""Make a step on the meta device hold what it would on a GPU: CUDA's autocast, fused attention and fused dropout."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from onnxflops_converters.pytorch.internals import redispatch_function, tree_map_only
from onnxflops_ir.training import AttentionKernel

# The lists of ATen/autocast_mode.h, under the names of their Python functions.
_IN_16_BITS = {
    "__matmul__", "__rmatmul__", "addbmm", "addmm", "addmv", "addr", "baddbmm", "bmm", "conv1d", "conv2d", "conv3d",
    "conv_tbc", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "convolution", "einsum", "gru", "gru_cell",
    "linalg_multi_dot", "linalg_vecdot", "linear", "lstm", "lstm_cell", "matmul", "mm", "mv", "prelu", "rnn_relu",
    "rnn_relu_cell", "rnn_tanh", "rnn_tanh_cell", "scaled_dot_product_attention",
}  # fmt: skip
_IN_32_BITS = {
    "__pow__", "acos", "asin", "binary_cross_entropy_with_logits", "cdist", "cosh", "cosine_embedding_loss",
    "cosine_similarity", "cross_entropy_loss", "cumprod", "cumsum", "dist", "erfinv", "exp", "expm1", "group_norm",
    "hinge_embedding_loss", "huber_loss", "kl_div", "l1_loss", "layer_norm", "linalg_matrix_norm", "linalg_vector_norm",
    "log", "log10", "log1p", "log2", "log_softmax", "logsumexp", "margin_ranking_loss", "mse_loss", "multi_margin_loss",
    "multilabel_margin_loss", "nll_loss_nd", "pdist", "poisson_nll_loss", "pow", "prod", "reciprocal", "renorm",
    "rms_norm", "rsqrt", "sinh", "smooth_l1_loss", "soft_margin_loss", "softmax", "softplus", "sum", "tan",
    "triplet_margin_loss", "upsample_bicubic2d", "upsample_bilinear2d", "upsample_linear1d", "upsample_nearest1d",
    "upsample_nearest2d", "upsample_nearest3d", "upsample_trilinear3d",
}  # fmt: skip
_MOST_FLASH_HEAD_SIZE = 256


class GpuKernels(TorchFunctionMode):  # type: ignore[misc]
    """PyTorch's autocast passes over the meta device. Its flags still tell where the model has turned it off."""

    def __init__(self, attention: AttentionKernel, autocast_type: Any) -> None:
        super().__init__()
        self._attention, self._autocast_type = attention, autocast_type
        self._cast_weights: dict[int, Any] | None = None
        self._entered: Any = None

    @contextmanager
    def active(self) -> Iterator[None]:
        was_enabled = torch.is_autocast_enabled("cuda")
        torch.set_autocast_enabled("cuda", self._autocast_type is not None)
        try:
            with self:
                yield
        finally:
            torch.set_autocast_enabled("cuda", was_enabled)

    @contextmanager
    def autocast(self) -> Iterator[None]:
        """Until its end, autocast keeps its copy of each trained weight. A checkpoint restores the CPU's flag."""
        self._cast_weights = {}
        try:
            with torch.autocast("cpu", torch.bfloat16, enabled=self._autocast_type is not None):
                yield
        finally:
            self._cast_weights = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if func is functional.dropout:
            return _dropout(*args, **kwargs)
        if func is torch.rand and args in (([],), ((),)):  # LayerDrop asks so, and at the peak it drops no layer
            return func(*args, **kwargs).fill_(1)
        # A method that wraps its C++ namesake arrives twice as itself.
        if type(func) is FunctionType and func is not self._entered:
            outer, self._entered = self._entered, func
            try:
                with self:
                    return redispatch_function(func, types, args, kwargs)
            finally:
                self._entered = outer
        is_listed = name in _IN_16_BITS or name in _IN_32_BITS
        if is_listed and torch.is_autocast_enabled("cpu") and torch.is_autocast_enabled("cuda"):
            dtype = self._autocast_type if name in _IN_16_BITS else torch.float32
            args, kwargs = tree_map_only(torch.Tensor, lambda x: self._cast(x, dtype), (args, kwargs))
        if func is functional.scaled_dot_product_attention:
            return _attention(self._attention, *args, **kwargs)
        return func(*args, **kwargs)

    def _cast(self, tensor: Any, dtype: Any) -> Any:
        if tensor.dtype in (dtype, torch.float64) or not tensor.is_floating_point():
            return tensor
        if self._cast_weights is None or not (tensor.is_leaf and tensor.requires_grad) or dtype is torch.float32:
            return tensor.to(dtype)
        if id(tensor) not in self._cast_weights:
            self._cast_weights[id(tensor)] = tensor.to(dtype)
        return self._cast_weights[id(tensor)]


def _dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """CUDA's kernel saves a mask of bytes, where the CPU's saves floats."""
    if training and 0 < p < 1 and not inplace:
        return torch.native_dropout(input, p, True)[0]
    return functional.dropout(input, p, training, inplace)


def _attention(
    kernel: AttentionKernel, query: Any, key: Any, value: Any, attn_mask: Any = None, dropout_p: float = 0.0,
    is_causal: bool = False, *, scale: float | None = None, enable_gqa: bool = False,
) -> Any:  # fmt: skip
    """Chooses as `select_sdp_backend` does. Before Ampere there is no flash kernel, and none for bfloat16."""
    if attn_mask is not None and attn_mask.dtype is torch.bool:
        attn_mask = attn_mask.to(query.dtype)
    groups = query.shape[-3] // key.shape[-3] if enable_gqa else 1
    fits_flash = attn_mask is None and query.dtype.itemsize == 2 and query.shape[-1] <= _MOST_FLASH_HEAD_SIZE
    fits_efficient = groups == 1 and (kernel == "flash" or query.dtype is not torch.bfloat16)
    if query.ndim == 4 and kernel != "math" and ((kernel == "flash" and fits_flash) or fits_efficient):
        return _FusedAttention.apply(query, key, value, attn_mask)

    dtype = query.dtype
    query, key, value = (x.float() if x.dtype.itemsize == 2 else x for x in (query, key, value))
    if is_causal:
        attn_mask = query.new_zeros(query.shape[-2], key.shape[-2])
    if groups > 1:
        key, value = (x.repeat_interleave(groups, -3) for x in (key, value))
    weights = (query * 0.5) @ (key.transpose(-2, -1) * 0.5)
    if attn_mask is not None:
        weights.add_(attn_mask)
    weights = weights.softmax(-1)
    weights = _dropout(weights, dropout_p)
    return (weights @ value).to(dtype)


class _FusedAttention(torch.autograd.Function):  # type: ignore[misc]
    """It holds no scores. It saves its inputs, its result, and one float32 number for each query."""

    @staticmethod
    def forward(context: Any, query: Any, key: Any, value: Any, mask: Any) -> Any:
        batch, heads, length, _ = query.shape
        result = _by_position(query, (batch, heads, length, value.shape[-1]))
        log_sums = query.new_zeros((batch, heads, length), dtype=torch.float32)
        context.save_for_backward(query, key, value, mask, result, log_sums)
        return result

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        query, key, value, mask, *_ = context.saved_tensors
        workspace = query.new_zeros(query.shape, dtype=torch.float32)  # in which the queries' gradient is summed
        gradients = [_by_position(x, x.shape) for x in (query, key, value)]
        del workspace
        return *gradients, torch.zeros_like(mask) if context.needs_input_grad[3] else None


def _by_position(like: Any, shape: tuple[int, ...]) -> Any:
    """The kernels lay their results out with the heads of one position together."""
    _, heads, length, size = shape
    strides = (length * heads * size, size, heads * size, 1)
    return like.new_empty_strided(shape, strides)
