"""The device that the user names or describes."""

from __future__ import annotations

import math
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib import resources
from numbers import Real
from typing import Any

from onnxflops_ir.errors import ModelError

_FIGURES = ("peak_flops", "bandwidth", "memory")
_EVERY_TYPE = "any type"


@dataclass(frozen=True)
class Device:
    name: str = "the device"
    peaks: Mapping[str, float] = field(default_factory=dict)  # FLOPs a second, by data type
    bandwidth: float | None = None
    memory: int | None = None

    def peak_for(self, dtype: str) -> tuple[str, float]:
        """For a type that it lacks, the best peak of the narrowest types that hold it, or else of its widest."""
        if (plain := dtype.partition("_")[0]) in self.peaks:
            return plain, self.peaks[plain]
        is_float = "float" in dtype
        widths = {name: _bits(name) for name in self.peaks if name != "tfloat32" and not (is_float and "int" in name)}
        width = min((bits for bits in widths.values() if bits >= _bits(dtype)), default=max(widths.values()))
        name = max((name for name, bits in widths.items() if bits == width), key=self.peaks.__getitem__)
        return name, self.peaks[name]


def _bits(dtype: str) -> int:
    return int(width.group()) if (width := re.search(r"\d+", dtype)) else 8


def read_device(given: str | Mapping[str, Any] | None) -> Device | None:
    """A name, or a mapping with a `name`, figures that replace its own, or both."""
    if given is None:
        return None
    figures: dict[str, Any] = dict(given) if isinstance(given, Mapping) else {"name": given}
    device = Device() if (name := figures.pop("name", None)) is None else _named(str(name))
    for key, figure in figures.items():
        if key not in _FIGURES:
            raise ModelError(f"A device has no '{key}'. Give any of: name, {', '.join(_FIGURES)}.")
        if not isinstance(figure, Real) or not 1 <= float(figure) < math.inf:
            raise ModelError(f"The device's {key.replace('_', ' ')} must be a number from 1 up, not {figure!r}.")
    return replace(
        device,
        peaks={_EVERY_TYPE: figures["peak_flops"]} if "peak_flops" in figures else device.peaks,
        bandwidth=figures.get("bandwidth", device.bandwidth),
        memory=int(figures["memory"]) if "memory" in figures else device.memory,
    )


def _named(given: str) -> Device:
    known = tomllib.loads(resources.files(__package__).joinpath("devices.toml").read_text("utf-8"))
    plain = re.sub(r"[\W_]|nvidia|geforce|amd", "", given.lower())
    matches = [name for name in known if plain in (name.replace("-", ""), name.replace("-", "").removeprefix("apple"))]
    if not matches:
        raise ModelError(
            f"There is no device '{given}'. Choose one of: {', '.join(known)}; or give --peak-flops, --bandwidth and "
            "--device-memory."
        )
    entry = known[matches[0]]
    peaks = {dtype: float(round(peak * 1e12)) for dtype, peak in entry["peaks"].items()}
    return Device(matches[0], peaks, float(round(entry["bandwidth"] * 1e9)), entry["memory"] * 2**20)
