"""The bytes of weights or of a cache in a type other than their own."""

from __future__ import annotations

import re

from onnxflops_ir.errors import ModelError

_SHORT_NAMES = {"fp32": 32, "f32": 32, "fp16": 16, "f16": 16, "bf16": 16, "fp8": 8, "fp6": 6, "fp4": 4, "nf4": 4}
_PLAIN = re.compile(r"(?:b?float|u?int|complex)(\d+)(?:_e\w+)?")
# Formats that store values in blocks, with their scales: a block's bytes, and its values.
_BLOCKS = {
    "q4_0": (18, 32), "q4_1": (20, 32), "q5_0": (22, 32), "q5_1": (24, 32), "q8_0": (34, 32),
    "q2_k": (84, 256), "q3_k": (110, 256), "q4_k": (144, 256), "q5_k": (176, 256), "q6_k": (210, 256),
    "iq4_nl": (18, 32), "iq4_xs": (136, 256), "mxfp4": (17, 32), "nvfp4": (9, 16),
}  # fmt: skip


def bytes_as(elements: int, name: str) -> int:
    size, values = _block(name) or (1, 1)  # a boolean takes a byte
    return -(-elements * size // values)


def product_type(name: str) -> str:
    """Weights in 8-bit or 4-bit floats are multiplied in that type. Others are widened to the model's own."""
    return f"float{narrow.group(1)}" if (narrow := re.search(r"(?:fp|float)([48])", name)) else ""


def checked_type(name: str | None, option: str) -> str | None:
    if name is None:
        return None
    name = str(name).lower().removeprefix("torch.")
    if _block(name) is None:
        mixed = " A name such as Q4_K_M stands for a mix of types; count the GGUF file for that." * name.startswith("q")
        names = ", ".join(["fp32", "fp16", "bf16", "fp8", "fp4", "int8", "int4", *_BLOCKS])
        raise ModelError(f"{option} does not know the type '{name}'. Give one of: {names}.{mixed}")
    return name


def _block(name: str) -> tuple[int, int] | None:
    bits = int(plain.group(1)) if (plain := _PLAIN.fullmatch(name)) else _SHORT_NAMES.get(name, 0)
    return (bits, 8) if 0 < bits <= 128 else _BLOCKS.get(name)
