"""The bytes of a checkpoint's weights under its quantization_config, with their scales and zero points."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.pytorch_utils import Conv1D

from onnxflops_converters.common.errors import ConversionError, first_line
from onnxflops_converters.huggingface.configs import Source
from onnxflops_converters.huggingface.storage import Storage, Stored

Settings = Mapping[str, Any]
_LEFT_OUT_KEYS = ("modules_to_not_convert", "llm_int8_skip_modules", "ignored_layers", "ignore")
_WHOLE = 2**62  # a block that spans its axis


@dataclass(frozen=True)
class _Matrix:
    """The weight of a linear layer, or a stack of experts' weights."""

    parameter: str
    names: tuple[str, ...]  # of its module, in the model and in checkpoints
    count: int
    outputs: int
    inputs: int
    is_head: bool
    in_text_block: bool


@dataclass(frozen=True)
class _Packing:
    dtype: str
    bits: int
    block: tuple[int, int]  # the outputs and inputs that share a scale
    block_bits: float  # for the scale and zero point
    input_bytes: int = 0  # for each input

    def stored(self, matrix: _Matrix) -> Stored:
        if not (isinstance(self.bits, int) and 0 < self.bits <= 32):
            raise ValueError(f"{self.bits!r} is no number of bits")
        rows, columns = (size if size > 0 else _WHOLE for size in self.block)
        blocks = -(-matrix.outputs // rows) * -(-matrix.inputs // columns)
        bits = matrix.outputs * matrix.inputs * self.bits + int(blocks * self.block_bits)
        return Stored(self.dtype, matrix.count * (-(-bits // 8) + matrix.inputs * self.input_bytes))


_MXFP4 = _Packing("mxfp4", 4, (1, 32), 8)


def _gptq(settings: Settings, matrix: _Matrix) -> _Packing | None:
    chosen = [name for group in settings.get("modules_in_block_to_quantize") or () for name in group]
    if not (matrix.in_text_block or matrix.is_head) or (chosen and not _among(tuple(chosen))(matrix)):
        return None
    for rule, changes in (settings.get("dynamic") or {}).items():
        if any(re.match(re.sub(r"^[+-]:", "", rule), name) for name in matrix.names):
            if rule.startswith("-:"):
                return None
            settings = {**settings, **changes}
            break
    bits = settings["bits"]
    return _Packing(f"int{bits}", bits, (1, settings.get("group_size", 128)), 16 + bits, input_bytes=4)


def _awq(settings: Settings, matrix: _Matrix) -> _Packing:
    bits = settings.get("bits", 4)
    return _Packing(f"int{bits}", bits, (1, settings.get("group_size", 128)), 16 + bits * settings.get("zero_point", 1))


def _bitsandbytes(settings: Settings, matrix: _Matrix) -> _Packing:
    if not settings.get("load_in_4bit"):
        return _Packing("int8", 8, (1, _WHOLE), 32)
    scale = 8 + 32 / 256 if settings.get("bnb_4bit_use_double_quant") else 32
    return _Packing(settings.get("bnb_4bit_quant_type", "fp4"), 4, (1, 64), scale)


def _fp8(settings: Settings, matrix: _Matrix) -> _Packing:
    if matrix.count > 1 and settings.get("expert_dtype") == "fp4":
        return _MXFP4
    rows, columns = settings.get("weight_block_size") or (_WHOLE, _WHOLE)
    return _Packing("fp8", 8, (rows, columns), 32)


def _compressed(settings: Settings, matrix: _Matrix) -> _Packing | None:
    groups = sorted((settings.get("config_groups") or {}).values(), key=lambda group: "Linear" in group["targets"])
    fitting = (x for x in groups if "Linear" in x["targets"] or _among(tuple(x["targets"]))(matrix))
    group: Settings = next(fitting, {})
    if not (weights := group.get("weights")) or (group.get("format") or settings.get("format")) == "dense":
        return None
    bits, size, is_float = weights["num_bits"], weights.get("group_size"), weights.get("type") == "float"
    rows, columns = weights.get("block_structure") or (
        _WHOLE if weights.get("strategy") == "tensor" else 1,
        size or _WHOLE,
    )
    scale = 8 if is_float and bits == 4 else 16
    zero = 0 if weights.get("symmetric", True) else bits
    return _Packing(f"{'fp' if is_float else 'int'}{bits}", bits, (rows, columns), scale + zero)


_METHODS: Mapping[str, Callable[[Settings, _Matrix], _Packing | None]] = {
    "gptq": _gptq,
    "awq": _awq,
    "bitsandbytes": _bitsandbytes,
    "fp8": _fp8,
    "fbgemm_fp8": lambda _, __: _Packing("fp8", 8, (1, _WHOLE), 32),
    "mxfp4": lambda _, matrix: _MXFP4 if matrix.count > 1 else None,
    "compressed-tensors": _compressed,
}


def quantized(model: Any, source: Source) -> Storage:
    places = (source.settings, source.settings.get("text_config") or {})
    found = (place.get(key) for place in places for key in ("quantization_config", "compression_config"))
    if not (settings := next(filter(None, found), None)):
        return Storage(_in_the_configured_type(model))
    try:
        storage = _storage(model, settings)
        return Storage({**_in_the_configured_type(model), **storage.weights}, storage.notes)
    except (ArithmeticError, AttributeError, KeyError, TypeError, ValueError, re.error) as error:
        raise ConversionError(
            f"The quantization_config of {source.name} cannot be read ({type(error).__name__}: {first_line(error)}). "
            "Mend it, or remove it and give --weight-type."
        ) from None


def _in_the_configured_type(model: Any) -> dict[str, Stored]:
    """The code may widen a few as it loads them, such as a router's."""
    dtype = model.config.dtype
    return {
        name: Stored(str(dtype).removeprefix("torch."), parameter.numel() * dtype.itemsize)
        for name, parameter in model.named_parameters()
        if parameter.is_floating_point() and parameter.dtype != dtype
    }


def _storage(model: Any, settings: Settings) -> Storage:
    is_bitsandbytes = settings.get("load_in_4bit") or settings.get("load_in_8bit")
    method = str(settings.get("quant_method") or ("bitsandbytes" if is_bitsandbytes else "unnamed")).lower()
    if method not in _METHODS:
        note = f"The quantization method '{method}' is not known, so the weights' bytes are those before it."
        return Storage(notes=(f"{note} --weight-type gives others.",))
    is_left_out = _among(tuple(name for key in _LEFT_OUT_KEYS for name in settings.get(key) or ()))
    with_head = settings.get("lm_head") or method == "compressed-tensors"  # which lists all that it leaves out
    weights = {
        matrix.parameter: packing.stored(matrix)
        for matrix in _matrices(model)
        if (with_head or not matrix.is_head) and not is_left_out(matrix)
        if (packing := _METHODS[method](settings, matrix))
    }
    sizes = {name: parameter.numel() for name, parameter in model.named_parameters()}
    share = sum(sizes[name] for name in weights) / max(sum(sizes.values()), 1)
    notes = [f"The {method} quantization covers {share:.1%} of the parameters. It changes their bytes, not the MACs."]
    if settings.get("kv_cache_scheme"):
        notes.append("The configuration also quantizes the cache; give --cache-type to count that.")
    return Storage(weights, tuple(notes))


def _matrices(model: Any) -> Iterator[_Matrix]:
    """A tied head is stored as the embedding, which no method packs."""
    parts = dict(model.named_modules())
    renamings = [item.reverse_transform() for item in get_model_conversion_mapping(model, add_legacy=False)[::-1]]
    head = model.get_output_embeddings() or next(reversed(parts.values()))
    text = set((model.get_decoder() if hasattr(model.config, "text_config") else model).modules())
    for name, parameter in model.named_parameters():
        path, _, own = name.rpartition(".")
        part = parts[path]
        if isinstance(part, torch.nn.Linear | Conv1D) and own == "weight":
            count, (outputs, inputs) = 1, parameter.shape[:: -1 if isinstance(part, Conv1D) else 1]
        elif parameter.ndim == 3 and "expert" in (name + type(part).__name__).lower():
            count, (outputs, inputs) = (
                len(parameter),
                parameter.shape[1:][:: -1 if getattr(part, "is_transposed", 0) else 1],
            )
            if own == "gate_up_proj":  # two matrices, each with its own scales
                count, outputs = 2 * count, outputs // 2
        else:
            continue
        saved = name
        for renaming in renamings:
            saved = renaming.rename_source_key(saved)[0].replace("*", "0")
        names = tuple(dict.fromkeys(x.removesuffix(".weight") for x in (name, saved)))
        in_block = part in text and any(word.isdigit() for word in path.split("."))
        yield _Matrix(name, names, count, outputs, inputs, part is head, in_block)


@lru_cache(maxsize=16)
def _among(entries: tuple[str, ...]) -> Callable[[_Matrix], bool]:
    """An entry is a part of a module's path, in which a star stands for anything, or a pattern after `re:`."""
    plain = set(entries)
    patterns = [
        re.compile(entry[3:] if entry.startswith("re:") else rf"(.*\.)?(?:{_starred(entry)})(\.|$)")
        for entry in entries
        if entry.startswith("re:") or "*" in entry
    ]
    return lambda matrix: any(
        not plain.isdisjoint(_stretches(name)) or any(pattern.match(name) for pattern in patterns)
        for name in matrix.names
    )


def _starred(entry: str) -> str:
    return re.sub(r"(?<!\.)\*", ".*", entry)


def _stretches(name: str) -> Iterable[str]:
    words = name.split(".")
    return (".".join(words[start:end]) for start in range(len(words)) for end in range(start + 1, len(words) + 1))
