"""The device that the user names or describes."""

from __future__ import annotations

import difflib
import math
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import resources
from numbers import Real
from typing import Any

from onnxflops._planning.this_machine import METAL_SHARE, this_machines_gpu
from onnxflops_ir.errors import ModelError

_FIGURES = ("peak_flops", "bandwidth", "memory")
_EVERY_TYPE = "any type"


@dataclass(frozen=True)
class Device:
    name: str = "the device"
    peaks: Mapping[str, float] = field(default_factory=dict)  # FLOPs a second, by data type
    bandwidth: float | None = None
    memory: int | None = None
    sold_gb: int | None = None
    kind: str = ""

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
        sold_gb=None if "memory" in figures else device.sold_gb,
    )


def _named(given: str) -> Device:
    if given.lower() == "auto":
        name, memory = this_machines_gpu()
        return reported_device(name, memory)
    if (device := _known(given)) is None:
        near = difflib.get_close_matches(_plain(given), _table(), cutoff=0.5)
        raise ModelError(
            f"There is no device '{given}'. {f'Did you mean {near[0]}? ' if near else ''}Choose one of: auto, "
            f"{', '.join(_table())}; or give --peak-flops, --bandwidth and --device-memory."
        )
    return device


def reported_device(name: str, memory: int | None) -> Device:
    """By the name and the memory that its driver gives. One that is not in the table has only its memory."""
    device = _known(name) or Device(name)
    is_as_listed = not memory or abs(memory - (device.memory or 0)) < memory / 20
    return replace(device, memory=memory or device.memory, sold_gb=device.sold_gb if is_as_listed else None)


def _known(given: str) -> Device | None:
    plain = _plain(given)
    mac = re.fullmatch(r"(m\d(?:pro|max|ultra)?)(\d+)gb", plain)
    for name, entry in _table().items():
        if re.fullmatch(entry.get("names", _plain(name)), mac[1] if mac else plain):
            like = _table().get(entry.get("like"), entry)
            scale = entry.get("float32", 1) / like["peaks"]["float32"] if "float32" in entry else 1
            peaks = {dtype: float(round(peak * scale, 2) * 1e12) for dtype, peak in like["peaks"].items()}
            sold = int(mac[2]) if mac else entry["sold"]
            memory = entry.get("memory", sold * 1024 * (METAL_SHARE if name.startswith("apple") else 1))
            name += f"-{sold}gb" if mac else ""
            return Device(name, peaks, entry["bandwidth"] * 1e9, int(memory * 2**20), sold, like.get("kind", ""))
    return None


def _plain(name: str) -> str:
    return re.sub(r"[\W_]|nvidia|geforce|tesla|amd|instinct|apple|google", "", name.lower())


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("devices.toml").read_text("utf-8"))
