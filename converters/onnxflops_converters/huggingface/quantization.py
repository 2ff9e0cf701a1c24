"""The bytes of a checkpoint's weights, and the type of its cache, under its quantization config."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from onnxflops_converters.common.errors import first_line
from onnxflops_converters.huggingface.configs import Source
from onnxflops_converters.huggingface.matrices import among, matrices
from onnxflops_converters.huggingface.packings import METHODS, Settings, UnknownSchemeError
from onnxflops_converters.huggingface.storage import CheckpointStorage, StoredWeight
from onnxflops_ir.errors import ModelError

_LEFT_OUT_KEYS = (
    *("modules_to_not_convert", "llm_int8_skip_modules", "ignored_layers", "ignore", "exclude_modules", "exclude"),
    *("skip_modules", "linear_weights_not_to_quantize"),
)
_ALIASES = {"modelopt_fp4": "modelopt", "auto_round": "auto-round", "intel/auto-round": "auto-round"}


def quantized(model: Any, source: Source) -> CheckpointStorage:
    plain = _in_the_configured_type(model)
    if not (settings := source.quantization):
        return CheckpointStorage(plain)
    try:
        storage = _storage(model, settings)
        return replace(storage, weights={**plain, **storage.weights})
    except UnknownSchemeError as error:
        note = f"The quantization method '{error}' is not known, so the weights' bytes are unknown"
        return CheckpointStorage(
            notes=(f"{note}, and the bytes read are those before it. Give --weight-type.",), is_known=False
        )
    except (ArithmeticError, AttributeError, LookupError, StopIteration, TypeError, ValueError, re.error) as error:
        raise ModelError(
            f"The quantization_config of {source.name} cannot be read ({type(error).__name__}: {first_line(error)}). "
            "Mend it, or remove it and give --weight-type."
        ) from None


def _in_the_configured_type(model: Any) -> dict[str, StoredWeight]:
    """The model's code may widen a few weights as it loads them, such as a router's."""
    dtype = model.config.dtype
    return {
        name: StoredWeight(str(dtype).removeprefix("torch."), parameter.numel() * dtype.itemsize)
        for name, parameter in model.named_parameters()
        if parameter.is_floating_point() and parameter.dtype != dtype
    }


def _storage(model: Any, settings: Settings) -> CheckpointStorage:
    name = _method_name(settings)
    if (method := METHODS.get(name)) is None:
        raise UnknownSchemeError(name)
    is_left_out = among(tuple(entry for key in _LEFT_OUT_KEYS for entry in settings.get(key) or ()))
    kinds = [*method.kinds.split(), *(["head"] if settings.get("lm_head") else [])]
    weights = {
        matrix.parameter: packing.stored(matrix)
        for matrix in matrices(model)
        if matrix.kind in kinds and not is_left_out(matrix) and (packing := method.packing(settings, matrix))
    }
    sizes = {name: parameter.numel() for name, parameter in model.named_parameters()}
    share = sum(sizes[name] for name in weights) / max(sum(sizes.values()), 1)
    notes = [f"The {name} quantization covers {share:.1%} of the parameters. It changes their bytes, not the MACs."]
    if cache_type := _cache_type(settings):
        notes.append(f"The configuration keeps the cache's keys and values in {cache_type}.")
    return CheckpointStorage(weights, tuple(notes), cache_type)


def _method_name(settings: Settings) -> str:
    if name := str(settings.get("quant_method") or "").lower():
        return _ALIASES.get(name, name)
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        return "bitsandbytes"
    return "modelopt" if "quant_algo" in settings else "mlx" if {"bits", "group_size"} <= settings.keys() else "unnamed"


def _cache_type(settings: Settings) -> str:
    scheme = settings.get("kv_cache_scheme") or settings.get("kv_cache_quant_algo")
    if isinstance(scheme, dict):
        bits, kind = scheme["num_bits"], scheme.get("type", "float")
        return "nvfp4" if (kind, bits) == ("float", 4) else f"{'fp' if kind == 'float' else 'int'}{int(bits)}"
    if scheme is None and (
        settings.get("kv_cache_quant_config") or (settings.get("export") or {}).get("kv_cache_group")
    ):
        return "fp8"  # the only type that Quark gives a cache
    return named.group() if (named := re.search("nvfp4|fp8|int8", str(scheme).lower())) else ""
