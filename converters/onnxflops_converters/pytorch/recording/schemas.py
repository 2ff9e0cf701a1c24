"""What an op's schema says about how to record it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from onnxflops_converters.pytorch.internals import DispatchKey, has_any_kernel, native_schema, overload_name

COMPOSITE = DispatchKey.CompositeImplicitAutograd
RECURRENT = frozenset(f"{kind}{form}" for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu") for form in ("", "_cell"))
# Ops that PyTorch decomposes into others, and that we take whole wherever no gradient has to pass through them.
WHOLE = RECURRENT | {"isfinite", "linear", "matmul", "one_hot", "scaled_dot_product_attention"}
# These read only the shape and the type of their first argument.
_READ_ONLY_SHAPE = {
    *("bernoulli_", "cauchy_", "copy", "copy_", "exponential_", "fill", "fill_", "geometric_", "log_normal_"),
    *("normal_", "random_", "uniform_", "zero", "zero_"),
}
_BLANKS = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}
_BATCH_NORMS = {
    *("native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm"),
    *("batch_norm_gather_stats", "batch_norm_gather_stats_with_counts"),
}
_LENGTHS = {"batch_sizes", "cu_seqlens_k", "cu_seqlens_q", "cum_seq_k", "cum_seq_q"}


@dataclass(frozen=True, slots=True)
class Schema:
    name: str
    qualified_name: str
    decomposes: bool
    is_view: bool  # or it changes only a tensor's layout, or its stream
    written: tuple[tuple[int, str], ...]  # the position and the name of each argument that it writes to
    shape_only_inputs: frozenset[int | str]
    values: tuple[int, ...]  # the positions at which a Python number is an operand, and not a size or an axis
    lengths: tuple[int, ...]  # the positions of tensors that C++ reads as the lengths of sequences
    returns_tensors: bool
    reads_values: bool  # into Python
    dynamic: bool
    random: bool
    blank: bool
    keeps_statistics: bool  # a batch norm, whose schema does not say that it writes to them


@cache
def schema_of(func: Any) -> Schema:
    namespace, _, name = native_schema(func).name.partition("::")
    arguments, returns, tags = native_schema(func).arguments, native_schema(func).returns, func.tags
    written = [(index, x) for index, x in enumerate(arguments) if x.alias_info and x.alias_info.is_write]
    plain = name[:-1] if written and name.endswith("_") and not name.endswith("__") else name
    reads_only_shape = namespace == "aten" and (
        name in _READ_ONLY_SHAPE or name.endswith("_like") or name.startswith("new_")
    )
    has_kernel = has_any_kernel(func.name())
    composite = has_kernel and func.has_kernel_for_dispatch_key(COMPOSITE)
    aliases = any(x.alias_info and not x.alias_info.is_write for x in returns) or name.startswith(
        ("_unsafe_view", "unsafe_split")
    )
    return Schema(
        plain if namespace == "aten" else f"{namespace}.{plain}",
        f"{namespace}.{name}",
        decomposes=composite
        and (name not in WHOLE or overload_name(func) == "data")
        and not func.has_kernel_for_dispatch_key(DispatchKey.CPU),
        is_view=(aliases and name != "lift_fresh") or name == "record_stream" or torch.Tag.inplace_view in tags,
        written=tuple((index, x.name) for index, x in written),
        shape_only_inputs=frozenset(
            [0] * reads_only_shape + [1] * (plain == "rrelu_with_noise") + [x.name for _, x in written if x.is_out]
        ),
        values=tuple(index for index, x in enumerate(arguments) if str(x.type) in ("Tensor", "number")),
        lengths=tuple(index for index, x in enumerate(arguments) if x.name in _LENGTHS and _reads_lengths(name, x)),
        returns_tensors=any("Tensor" in str(x.type) for x in returns),
        reads_values=torch.Tag.data_dependent_output in tags,
        dynamic=torch.Tag.dynamic_output_shape in tags
        or name in ("_pack_padded_sequence", "_unsafe_index", "nms", "one_hot"),
        random=torch.Tag.nondeterministic_seeded in tags
        and name not in WHOLE
        and "attention" not in name
        and "rnn" not in name
        and "lstm" not in name,
        blank=namespace == "aten" and name in _BLANKS,
        keeps_statistics=namespace == "aten" and name in _BATCH_NORMS,
    )


def _reads_lengths(name: str, argument: Any) -> bool:
    is_kernel = name.startswith(("quantized_", "_flash_attention", "_efficient_attention", "_cudnn_attention"))
    return is_kernel and "Tensor" in str(argument.type)


def has_dynamic_shape(schema: Schema, args: Any, kwargs: dict[str, Any]) -> bool:
    """For an op whose schema is `dynamic`, which says only that its result's shape may depend on values."""
    if schema.name in ("index", "_unsafe_index"):
        return any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in args[1])
    if schema.name == "one_hot":
        return len(args) < 2 or args[1] < 0
    return kwargs.get("output_size") is None


@cache
def functional(func: Any) -> Any:
    """The overload that returns what this one writes in place or to `out`, or itself if there is none."""
    schema = schema_of(func)
    packet = getattr(getattr(torch.ops, func.namespace), schema.name.rpartition(".")[2], None)
    if not schema.written or packet is None:
        return func

    def types(op: Any) -> list[str]:
        return [str(x.type) for x in native_schema(op).arguments if not x.is_out and not x.kwarg_only]

    others = (getattr(packet, overload) for overload in packet.overloads())
    return next((other for other in others if types(other) == types(func) and not schema_of(other).written), func)
