"""The attention kernels that take [batch, tokens, heads, width], or sequences of several lengths end to end."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch.nn import functional

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.pytorch.translation.emitter import decomposition_by_name
from onnxflops_converters.pytorch.translation.fused import whole

_FROM_THE_TOP = 1  # the efficient kernel's causal mask of this type; that of type 2 ends at the last key


def _sequences(name: str, given: dict[str, Any], *tensors: tuple[str, str]) -> Iterator[list[Any]]:
    """The named tensors with their heads before their tokens, once for each sequence. Each is a query's or a key's."""
    if any(given.get(option) is not None for option in ("alibi_slopes", "block_table", "seqlen_k", "seqused_k")):
        raise UnsupportedError("it has a paged cache, ALiBi or unused keys")
    starts: dict[str, Any] = {side: given.get(f"cum_seq_{side}") or given.get(f"cu_seqlens_{side}") for side in "qk"}
    if not starts["q"]:
        yield [given[tensor] if "cudnn" in name else given[tensor].transpose(1, 2) for tensor, _ in tensors]
        return
    for spans in zip(pairwise(starts["q"]), pairwise(starts["k"]), strict=True):
        rows = {side: slice(*span) for side, span in zip("qk", spans, strict=True)}
        yield [given[tensor].flatten(0, -3)[None, rows[side]].transpose(1, 2) for tensor, side in tensors]


def _mask(name: str, given: dict[str, Any], queries: int, keys: int) -> Any:
    """To add to the scores."""
    kind, window = given.get("custom_mask_type", 0), given.get("window_size")
    before, after = (given.get(f"window_size_{side}") for side in ("left", "right"))
    before, after = window - 1 if window else before, 0 if kind or given.get("is_causal") else after
    offset = 0 if kind == _FROM_THE_TOP or "cudnn" in name else keys - queries
    bias = given.get("bias", given.get("attn_bias"))
    hidden = torch.full((queries, keys), -torch.inf, dtype=given["query"].dtype)
    parts = [] if bias is None else [bias]
    parts += [hidden.triu(offset + after + 1)] if after is not None and after >= 0 else []
    parts += [hidden.tril(offset - before - 1)] if before is not None and before >= 0 else []
    return sum(reversed(parts[:-1]), parts[-1]) if parts else None


def _joined(name: str, given: dict[str, Any], parts: list[Any]) -> Any:
    is_plain_cudnn = "cudnn" in name and not given.get("cum_seq_q")
    return parts[0] if is_plain_cudnn else torch.cat([part.transpose(1, 2) for part in parts], 1)


@decomposition_by_name("_flash_attention_forward _efficient_attention_forward _cudnn_attention_forward")
def attention(name: str, given: dict[str, Any]) -> Any:
    def attend(query: Any, key: Any, value: Any) -> Any:
        mask, rate = _mask(name, given, query.shape[2], key.shape[2]), given.get("dropout_p", 0.0)
        return functional.scaled_dot_product_attention(
            query, key, value, mask, rate, scale=given.get("scale"), enable_gqa=True
        )

    sequences = _sequences(name, given, ("query", "q"), ("key", "k"), ("value", "k"))
    return _joined(name, given, [whole(attend, *operands) for operands in sequences])


@decomposition_by_name("_flash_attention_backward _efficient_attention_backward _cudnn_attention_backward")
def attention_gradients(name: str, given: dict[str, Any]) -> Any:
    gradient = "grad_out" if "grad_out" in given else "grad_out_"
    parts = [
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward(
            of_result, query, key, value, result, query.new_zeros(query.shape[:-1]), given["dropout_p"], False,
            attn_mask=_mask(name, given, query.shape[2], key.shape[2]), scale=given.get("scale"),
        )
        for of_result, query, key, value, result in _sequences(
            name, given, (gradient, "q"), ("query", "q"), ("key", "k"), ("value", "k"), ("out", "q")
        )
    ]  # fmt: skip
    return [_joined(name, given, list(each)) for each in zip(*parts, strict=True)]
