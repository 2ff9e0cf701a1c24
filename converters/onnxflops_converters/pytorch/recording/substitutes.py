"""Calls that PyTorch decomposes into ops which cost something else than the call does. They run in other ops here."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

_CONVOLUTIONS = frozenset(f"aten.conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3))
SPECTRA = {"_linalg_svd": False, "_linalg_eigh": "L"}  # with the default of the option before the one for the vectors
_NEED_NO_VECTORS = {
    *(f"aten.linalg_{name}" for name in ("cond", "eigvalsh", "matrix_norm", "matrix_rank", "norm", "svdvals")),
    "aten.nuclear_norm",
}


def substituted(op: str, func: Callable[..., Any], args: Any) -> Callable[..., Any] | None:
    if op in _CONVOLUTIONS and len(args) > 1 and args[1].is_complex() and args[0].is_complex():
        return partial(_complex_convolution, func, "transpose" in op)
    if op == "aten.scaled_dot_product_attention" and args and args[0].is_meta and torch.is_grad_enabled():
        return partial(_attention_in_its_own_type, func)
    if op in ("aten.tensor", "aten.as_tensor") and args and not torch.is_tensor(args[0]):
        return partial(_literal, func)
    if op == "aten.linalg_eigvals" and args and not _needs_gradient(args[0]):
        return partial(torch.ops.aten._linalg_eigvals)
    if op == "aten.linalg_vecdot":
        return _dot_products
    if op == "aten._pad_packed_sequence":
        return partial(_padded_with_lengths, func)
    return None


def without_needless_vectors(name: str, args: Any, call: tuple[str, str] | None) -> Any:
    """Under any dispatch mode, PyTorch computes the vectors too, in case the mode wants a gradient."""
    if call is None or call[0] not in _NEED_NO_VECTORS or _needs_gradient(args[0]):
        return args
    return args[0], args[1] if args[1:] else SPECTRA[name], False


def _needs_gradient(tensor: Any) -> bool:
    return bool(tensor.requires_grad and torch.is_grad_enabled())


def _dot_products(x: Any, y: Any, *, dim: int = -1, out: Any = None) -> Any:
    """PyTorch multiplies and sums, which would not count as MACs."""
    x, y = (operand.movedim(dim, -1) for operand in torch.broadcast_tensors(x.conj(), y))
    result = (x[..., None, :] @ y[..., None])[..., 0, 0]
    return result if out is None else out.resize_(result.shape).copy_(result)


def _padded_with_lengths(func: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """C++ writes the lengths into blank memory, which no op shows."""
    padded, lengths = func(*args, **options)
    return padded, torch.tensor(lengths.tolist(), device="cpu")


def _attention_in_its_own_type(func: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """The meta device has no fused kernel, and the plain decomposition would multiply 16-bit operands in float32."""
    backend = torch.backends.cuda
    allowed = backend.fp16_bf16_reduction_math_sdp_allowed()
    backend.allow_fp16_bf16_reduction_math_sdp(True)
    try:
        return func(*args, **options)
    finally:
        backend.allow_fp16_bf16_reduction_math_sdp(allowed)


def _literal(func: Callable[..., Any], *args: Any, device: Any = None, **options: Any) -> Any:
    """One that is made on the meta device would have no values, should Python ask for them."""
    if device is None or torch.device(device).type != "meta" or options.get("requires_grad"):
        return func(*args, device=device, **options)
    if isinstance(items := args[0], list | tuple) and items and all(torch.is_tensor(x) and x.is_meta for x in items):
        return torch.stack([x.detach().reshape(()) for x in items]).to(options.get("dtype"))
    return func(*args, device="cpu", **options).to(device)


def _complex_convolution(
    func: Callable[..., Any], transposed: bool, x: Any, weight: Any, bias: Any = None, *args: Any, **options: Any
) -> Any:
    """One real convolution with a channel for each part. PyTorch trades one of the four products for additions."""
    channels = x.ndim - weight.ndim + 1
    real, imaginary = weight.real, weight.imag
    rows = [(real, imaginary), (-imaginary, real)] if transposed else [(real, -imaginary), (imaginary, real)]
    blocks = torch.stack([torch.stack(row, 2).flatten(1, 2) for row in rows], 1).flatten(0, 1)
    parts = torch.view_as_real(x.resolve_conj()).movedim(-1, channels + 1).flatten(channels, channels + 1)
    shift = None if bias is None else torch.view_as_real(bias.resolve_conj()).flatten()
    result = func(parts, blocks, shift, *args, **options)
    return torch.complex(*result.unflatten(channels, (-1, 2)).unbind(channels + 1))
