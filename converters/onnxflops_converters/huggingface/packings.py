"""How each quantization method stores one matrix, with its scales, zero points and codebooks."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from onnxflops_converters.huggingface.matrices import Matrix, among, entry_for
from onnxflops_converters.huggingface.storage import StoredWeight

Settings = Mapping[str, Any]
_WHOLE = 2**62  # a block that spans its axis


class UnknownSchemeError(Exception):
    """The configuration names a method or a format whose layout we do not know. The message is that name."""


@dataclass(frozen=True)
class Packing:
    dtype: str
    bits: float
    block: tuple[int, int] = (_WHOLE, _WHOLE)  # the outputs and inputs that share a scale
    block_bits: float = 0  # for the scale and zero point
    extra_bytes: int = 0  # for each matrix
    product_type: str = ""  # the type that it is multiplied in, if the activations are quantized too

    def stored(self, matrix: Matrix) -> StoredWeight:
        if isinstance(self.bits, str) or not 0 <= self.bits <= 32:
            raise ValueError(f"{self.bits!r} is no number of bits")
        rows, columns = (size if size > 0 else _WHOLE for size in self.block)
        blocks = -(-matrix.outputs // rows) * -(-matrix.inputs // columns)
        size = math.ceil((matrix.outputs * matrix.inputs * self.bits + int(blocks * self.block_bits)) / 8)
        return StoredWeight(self.dtype, matrix.count * (size + self.extra_bytes), self.product_type)


def _integers(bits: int, group: int | None, block_bits: float, extra_bytes: int = 0) -> Packing:
    """Without a group, each output has one scale."""
    return Packing(f"int{bits}", bits, (1, group or _WHOLE), block_bits, extra_bytes)


def _float8(block: tuple[int, int] = (_WHOLE, _WHOLE)) -> Packing:
    return Packing("fp8", 8, block, 32, product_type="float8")


_BLOCK_FLOATS = {
    "mxfp4": Packing("mxfp4", 4, (1, 32), 8, product_type="float4"),
    "mxfp8": Packing("mxfp8", 8, (1, 32), 8, product_type="float8"),
    "nvfp4": Packing("nvfp4", 4, (1, 16), 8, product_type="float4"),
}


def _block_floats(name: str) -> Packing:
    if name not in _BLOCK_FLOATS:
        raise UnknownSchemeError(name)
    return _BLOCK_FLOATS[name]


def _gptq(settings: Settings, matrix: Matrix) -> Packing | None:
    chosen = [name for group in settings.get("modules_in_block_to_quantize") or () for name in group]
    if not (matrix.in_text_block or matrix.kind == "head") or (chosen and not among(tuple(chosen))(matrix)):
        return None
    for rule, changes in (settings.get("dynamic") or {}).items():
        if any(re.match(re.sub(r"^[+-]:", "", rule), name) for name in matrix.names):
            if rule.startswith("-:"):
                return None
            settings = {**settings, **changes}
            break
    bits = settings["bits"]
    return _integers(bits, settings.get("group_size", 128), 16 + bits, extra_bytes=4 * matrix.inputs)


def _awq(settings: Settings, matrix: Matrix) -> Packing:
    bits = settings.get("bits", 4)
    return _integers(bits, settings.get("group_size", 128), 16 + bits * settings.get("zero_point", 1))


def _auto_round(settings: Settings, matrix: Matrix) -> Packing | None:
    own = entry_for(matrix, settings.get("extra_config"))
    given = {"bits": 4, "group_size": 128, "data_type": "int", **settings, **(own or {})}
    bits, kind = given["bits"], str(given["data_type"])
    if bits >= 16 or not (own or matrix.in_text_block):
        return None
    if not kind.startswith("int"):
        return _block_floats(f"{kind[:2]}fp{bits}")
    return _integers(bits, given["group_size"], 16 + bits)


def _bitsandbytes(settings: Settings, matrix: Matrix) -> Packing:
    if not settings.get("load_in_4bit"):
        return replace(_integers(8, None, 32), product_type="int8")
    scale = 8 + 32 / 256 if settings.get("bnb_4bit_use_double_quant") else 32
    return Packing(settings.get("bnb_4bit_quant_type", "fp4"), 4, (1, 64), scale)


def _fp8(settings: Settings, matrix: Matrix) -> Packing:
    if matrix.kind == "experts" and settings.get("expert_dtype") == "fp4":
        return _BLOCK_FLOATS["mxfp4"]
    rows, columns = settings.get("weight_block_size") or (_WHOLE, _WHOLE)
    return _float8((rows, columns))


def _compressed_tensors(settings: Settings, matrix: Matrix) -> Packing | None:
    groups = sorted((settings.get("config_groups") or {}).values(), key=lambda group: "Linear" in group["targets"])
    fitting = (x for x in groups if "Linear" in x["targets"] or among(tuple(x["targets"]))(matrix))
    group: Settings = next(fitting, {})
    if not (weights := group.get("weights")) or (group.get("format") or settings.get("format")) == "dense":
        return None
    bits, size, is_float = weights["num_bits"], weights.get("group_size"), weights.get("type") == "float"
    rows, columns = weights.get("block_structure") or (
        _WHOLE if weights.get("strategy") == "tensor" else 1,
        size or _WHOLE,
    )
    scale = 8 if is_float and (bits == 4 or size == 32) else 16
    zero = 0 if weights.get("symmetric", True) else bits
    activations = group.get("input_activations") or {}
    product_type = f"{activations.get('type', 'int')}{activations['num_bits']}" if activations else ""
    return Packing(f"{'fp' if is_float else 'int'}{bits}", bits, (rows, columns), scale + zero, 0, product_type)


def _modelopt(settings: Settings, matrix: Matrix) -> Packing | None:
    if str(settings.get("quant_algo")).upper() == "MIXED_PRECISION":
        settings = entry_for(matrix, settings["quantized_layers"]) or {"quant_algo": None}
    elif "quant_algo" not in settings:
        return _compressed_tensors(settings, matrix)
    match algorithm := str(settings["quant_algo"]).upper():
        case "NONE":
            return None
        case "FP8":
            return _float8()
        case "FP8_PER_CHANNEL_PER_TOKEN":
            return _float8((1, _WHOLE))
        case "FP8_PB_WO" | "FP8_BLOCK_SCALES":
            return _float8((128, 128))
        case "W8A8_SQ_PER_CHANNEL":
            return replace(_integers(8, None, 32), product_type="int8")
        case "W8A16":
            return _integers(8, None, 32)
        case "W4A16_AWQ" | "W4A8_AWQ":
            packing = _integers(4, settings.get("group_size", 128), 32)
            return replace(packing, product_type="float8") if algorithm == "W4A8_AWQ" else packing
    if (named := re.search("NVFP4|MXFP[48]", algorithm)) is None:
        raise UnknownSchemeError(algorithm)
    packing = _BLOCK_FLOATS[named.group().lower()]
    return replace(
        packing, product_type={"W4A16": "", "W4A8": "float8"}.get(algorithm.split("_")[0], packing.product_type)
    )


def _mlx(settings: Settings, matrix: Matrix) -> Packing | None:
    """An entry under a module's path is false, or that module's own settings."""
    own = entry_for(matrix, settings)
    settings = own if isinstance(own, Mapping) else settings
    if own is False or not matrix.in_text_model or matrix.inputs % settings.get("group_size", 64):
        return None
    if (mode := settings.get("mode", "affine")) != "affine":
        return replace(_block_floats(mode), product_type="")
    return _integers(settings.get("bits", 4), settings.get("group_size", 64), 16 + 16)


def _quark(settings: Settings, matrix: Matrix) -> Packing | None:
    own = entry_for(matrix, settings.get("layer_quant_config")) or settings["global_quant_config"]
    if not (weight := own.get("weight")):
        return None
    weight = weight[-1] if isinstance(weight, list) else weight  # it was quantized in stages
    if (named := re.match(r"(fp|u?int)(\d+)", weight["dtype"])) is None:
        raise UnknownSchemeError(weight["dtype"])
    is_float, bits = named.group(1) == "fp", int(named.group(2))
    block = (_WHOLE if weight.get("qscheme") == "per_tensor" else 1, weight.get("group_size") or _WHOLE)
    scale = 8 if weight.get("scale_format") == "e8m0" else 16
    product_type = f"{'float' if is_float else 'int'}{bits}" if own.get("input_tensors") else ""
    return Packing(weight["dtype"], bits, block, scale + (0 if is_float else bits), 0, product_type)


def _torchao(settings: Settings, matrix: Matrix) -> Packing:
    """Old releases name the scheme, as `int4_weight_only`. Later ones give its class, as `Int4WeightOnlyConfig`."""
    scheme, options = settings["quant_type"], settings.get("quant_type_kwargs") or {}
    if isinstance(scheme, Mapping):
        scheme, options = scheme["default"]["_type"], scheme["default"].get("_data") or {}
    name = scheme.replace("_", "").lower()
    if name.startswith("nvfp4"):
        return _BLOCK_FLOATS["nvfp4"]
    if (named := re.search(r"(?:(\w+\d)dynamicactivation)?(int|float)(\d)weight", name)) is None:
        raise UnknownSchemeError(scheme)
    activations, kind, bits = named.group(1) or "", named.group(2), int(named.group(3))
    group = options.get("group_size") or (128 if bits == 4 else _WHOLE)
    return Packing(f"{kind}{bits}", bits, (1, group), 32, 0, activations)


def _quanto(settings: Settings, matrix: Matrix) -> Packing:
    name = settings.get("weights", "int8")
    if (bits := int(name[-1])) == 8:
        return Packing(name, 8, (1, _WHOLE), 16, 0, settings.get("activations") or "")
    groups = (size for size in (128, 96, 64, 32) if matrix.inputs > 128 and matrix.inputs % size == 0)
    return _integers(bits, next(groups, None), 16 + 16)


def _hqq(settings: Settings, matrix: Matrix) -> Packing | None:
    given = settings["quant_config"]
    if (own := given if "weight_quant_params" in given else entry_for(matrix, given)) is None:
        return None
    bits, group = own["weight_quant_params"]["nbits"], own["weight_quant_params"]["group_size"]
    held = {1.58: 2, 3: 3.2, 5: 8, 6: 8}.get(bits, bits)  # ten 3-bit values share 32 bits
    return replace(_integers(bits, group, 16 + 16), bits=held)


def _aqlm(settings: Settings, matrix: Matrix) -> Packing:
    books, bits = settings.get("num_codebooks", 1), settings.get("nbits_per_codebook", 16)
    rows = settings.get("out_group_size", 1)
    vector = rows * settings.get("in_group_size", 8)
    code = next(width for width in (8, 16, 32) if width >= bits)
    return Packing("aqlm", books * code / vector, (rows, _WHOLE), 16, 2 * books * 2**bits * vector)


def _vptq(settings: Settings, matrix: Matrix) -> Packing | None:
    own = entry_for(matrix, settings.get("config_for_layers")) or entry_for(matrix, settings.get("shared_layer_config"))
    if own is None:
        return None
    (outlier_length, length), (outlier_centroids, centroids) = own["vector_lens"], own["num_centroids"]
    books = [size for size in (centroids, own["num_res_centroids"][1]) if size > 0]
    words = math.ceil(own["group_size"] * sum(map(math.log2, books)) / 32)
    size = own["group_num"] * (4 * words * math.ceil(matrix.outputs / length) + 2 * length * sum(books))
    if outlier_length > 1 and outlier_centroids > 0:
        size += 2 * (
            outlier_centroids * outlier_length + math.ceil(matrix.outputs / outlier_length) * own["outlier_size"]
        )
    size += matrix.inputs * (4 * own.get("enable_norm", True) + 2 * own.get("enable_perm", True))
    return Packing("vptq", 0, extra_bytes=size)


def _spqr(settings: Settings, matrix: Matrix) -> Packing | None:
    """The configuration lists the length of each of a layer's arrays."""
    widths = {"dense_weights": 8, "row_offsets": 4, "col_vals": 4, "in_perm": 4}
    sizes = (settings["shapes"].get(f"{matrix.names[0]}.{name}.shape", 0) * width for name, width in widths.items())
    return Packing("spqr", 0, extra_bytes=size) if (size := sum(sizes)) else None


def _gemma(settings: Settings, matrix: Matrix) -> Packing | None:
    if matrix.kind == "table" and not settings.get("quantize_embeddings"):
        return None
    rules = (settings.get("module_quant_configs") or {}).items()
    own: Settings = next((changes for pattern, changes in rules if re.search(pattern, matrix.names[0])), {})
    return _integers(own.get("num_bits", settings.get("num_bits", 4)), None, 32)


def _bitnet(settings: Settings, matrix: Matrix) -> Packing | None:
    is_packed = settings.get("quantization_mode", "offline") == "offline"
    return Packing("int2", 2, block_bits=16, product_type="int8") if is_packed else None


@dataclass(frozen=True)
class Quantizer:
    packing: Callable[[Settings, Matrix], Packing | None]
    kinds: str = "linear experts"  # of the matrices that it looks at


# A method that transformers applies as it loads a model replaces only nn.Linear, so fused experts keep their type.
METHODS: Mapping[str, Quantizer] = {
    "aqlm": Quantizer(_aqlm),
    "auto-round": Quantizer(_auto_round, "linear experts head"),
    "awq": Quantizer(_awq),
    "bitnet": Quantizer(_bitnet, "linear"),
    "bitsandbytes": Quantizer(_bitsandbytes, "linear"),
    "compressed-tensors": Quantizer(_compressed_tensors, "linear experts head"),
    "eetq": Quantizer(lambda *_: _integers(8, None, 16), "linear"),
    "fbgemm_fp8": Quantizer(lambda *_: _float8((1, _WHOLE))),
    "fouroversix": Quantizer(lambda given, _: _block_floats(given.get("weight_dtype") or given.get("dtype", "nvfp4"))),
    "fp8": Quantizer(_fp8),
    "fp_quant": Quantizer(
        lambda given, _: (
            None if given.get("pseudoquantization") else _block_floats(given.get("forward_dtype", "nvfp4"))
        ),
        "linear",
    ),
    "gemma": Quantizer(_gemma, "linear head table"),
    "gptq": Quantizer(_gptq),
    "higgs": Quantizer(lambda given, _: _integers(given.get("bits", 4), given.get("group_size", 256), 16), "linear"),
    "hqq": Quantizer(_hqq, "linear"),
    "metal": Quantizer(
        lambda given, _: _integers(given.get("bits", 4), given.get("group_size", 64), 32 + 32), "linear"
    ),
    "mlx": Quantizer(_mlx, "linear experts head table"),
    "modelopt": Quantizer(_modelopt, "linear experts head"),
    "mxfp4": Quantizer(lambda *_: _BLOCK_FLOATS["mxfp4"], "experts"),
    "mxfp8": Quantizer(lambda *_: _BLOCK_FLOATS["mxfp8"]),
    "nvfp4": Quantizer(lambda *_: _BLOCK_FLOATS["nvfp4"], "linear"),
    "quanto": Quantizer(_quanto, "linear"),
    "quark": Quantizer(_quark, "linear experts head"),
    "sinq": Quantizer(
        lambda given, matrix: _integers(given.get("nbits", 4), given.get("group_size", 64), 32, 2 * matrix.inputs),
        "linear",
    ),
    "spqr": Quantizer(_spqr),
    "torchao": Quantizer(_torchao, "linear"),
    "vptq": Quantizer(_vptq),
}
