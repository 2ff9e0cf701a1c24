"""The least time that a device's peaks allow. No real run is faster."""

from __future__ import annotations

from typing import NamedTuple

from onnxflops._count.memory.precision import bytes_as
from onnxflops._count.method import Method
from onnxflops._planning.devices import Device
from onnxflops._report.results import Report
from onnxflops._report.serving import Tokens, Work


class Peaks(NamedTuple):
    """In FLOPs a second."""

    main_type: str = ""  # that of most MACs
    main: float | None = None
    mean: float | None = None  # for all the MACs, each at its own type's peak
    fastest: float | None = None  # with the narrowest unit that the stored weights or the cache allow
    narrow_type: str = ""  # that unit, if it is faster than the mean


class Roofline(NamedTuple):
    peak: float | None
    bandwidth: float | None
    gpus: int

    def seconds(self, work: Work) -> float | None:
        """Communication, other arithmetic, and activations that stay on the chip may take no time of their own."""
        times = [work.least_bytes / self.bandwidth] if self.bandwidth else []
        times += [2 * needed_macs(work) / self.peak] if self.peak else []
        return max(times) / self.gpus if times else None


def needed_macs(work: Work) -> int:
    return work.macs if work.unmasked_macs is None else work.unmasked_macs


def decode_work(tokens: Tokens) -> tuple[Work, int]:
    """The work of the steps that ran, and their number; or else of the one that would come next."""
    if tokens.generated > 1:
        return tokens.decode, tokens.generated - 1
    return next((x for x in tokens.contexts if x.tokens > tokens.context), tokens.contexts[-1]).step, 1


def peaks_for(report: Report, device: Device, method: Method, compute_type: str | None) -> Peaks:
    """`compute_type` is that of every product, where a training step's precision is given."""
    if not device.peaks:
        return Peaks()
    totals = report.totals
    is_narrowed = method.weight_type is not None and _bits(method.weight_type) <= 16
    macs = {item.dtype: item.macs for item in totals.macs_by_dtype if item.macs} or {"float32": 1}
    macs = {compute_type: sum(macs.values())} if compute_type else macs
    by_cudnn = sum(node.macs for node in report.nodes if node.family in ("convolution", "recurrent"))
    if "tfloat32" in device.peaks and not is_narrowed and (tf32 := min(by_cudnn, macs.get("float32", 0))):
        macs |= {"float32": macs["float32"] - tf32, "tfloat32": tf32}
    peaks = {dtype: device.peak_for("bfloat16" if is_narrowed and dtype == "float32" else dtype) for dtype in macs}
    mean = sum(macs.values()) / sum(macs[dtype] / rate for dtype, (_, rate) in peaks.items())
    # Scales, and the layers that stay wide, add a few bits to the mean.
    stored = 8 * (totals.memory.weight_bytes or 0) / max(totals.params, 1) or 16
    bits = min(stored, _bits(method.cache_type) if method.cache_type else 16)
    units = ["float8", "int8", *(["float4", "int4"] if bits < 8 else [])] if bits < 14 else []
    units = [] if compute_type and report.training else units  # a frozen weight is unpacked for its product
    rates = {"": mean} | {unit: device.peaks.get(unit, 0) for unit in units}
    narrow = max(rates, key=rates.__getitem__)
    return Peaks(*peaks[max(macs, key=macs.__getitem__)], mean, rates[narrow], narrow)


def _bits(dtype: str) -> float:
    return bytes_as(256, dtype) / 32
