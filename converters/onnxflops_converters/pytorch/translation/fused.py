"""PyTorch's fused transformer kernels, which TorchScript still reaches. Their sequences may lack a batch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from onnxflops_converters.pytorch.internals import below_autograd
from onnxflops_converters.pytorch.translation.emitter import decomposition


def whole(function: Callable[..., Any], *args: Any) -> Any:
    with below_autograd():  # which would take the op apart
        return function(*args)


def _linear(*args: Any) -> Any:
    return whole(functional.linear, *args)


@decomposition("_native_multi_head_attention")
def attention(
    query: Any, key: Any, value: Any, width: int, heads: int, weights: Any, biases: Any, out_weight: Any, out_bias: Any,
    mask: Any = None, need_weights: bool = True, average: bool = True, mask_type: int | None = None,
) -> Any:  # fmt: skip
    """Any value of the mask but 0 hides a score. One of type 1 has a row of keys for each sequence."""
    query, key, value = (
        _linear(*operands).unflatten(-1, (heads, -1)).transpose(-3, -2)
        for operands in zip((query, key, value), weights.chunk(3), biases.chunk(3), strict=True)
    )
    scores = whole(torch.matmul, query, key.mT) * (width // heads) ** -0.5
    if mask is not None:
        scores = scores.masked_fill((mask[:, None, None] if mask_type == 1 else mask).bool(), -torch.inf)
    shares = scores.softmax(-1)
    result = _linear(whole(torch.matmul, shares, value).transpose(-3, -2).flatten(-2), out_weight, out_bias)
    return result, (shares.mean(-3) if average else shares) if need_weights else None


@decomposition("_transformer_encoder_layer_fwd")
def encoder_layer(x: Any, width: int, heads: int, *args: Any) -> Any:
    (gelu, norm_first, eps), norms, dense = args[4:7], args[7:11], args[11:15]
    mask, mask_type = (*args[15:], None, None)[:2]

    def attend(y: Any) -> Any:
        return attention(y, y, y, width, heads, args[0], args[1], args[2], args[3], mask, mask_type=mask_type)[0]

    def feed_forward(y: Any) -> Any:
        return _linear((functional.gelu if gelu else functional.relu)(_linear(y, *dense[:2])), *dense[2:])

    for block, (scale, shift) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norm_first:
            x = x + block(functional.layer_norm(x, (width,), scale, shift, eps))
        else:
            x = functional.layer_norm(x + block(x), (width,), scale, shift, eps)
    return x
