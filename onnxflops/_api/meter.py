"""`Meter`: the FLOPs, the time and the MFU of a training loop's steps, as it runs."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from onnxflops._api.options import read_options
from onnxflops._api.running import Launcher, user_errors
from onnxflops._planning.devices import Device, read_device, reported_device
from onnxflops._planning.training.interpolation import FlopsBySize
from onnxflops._report.results import Report
from onnxflops_ir.errors import ModelError


class Rate:
    """Of the stretch between two calls of `Meter.step`. On a GPU, only reading its time waits for the device."""

    def __init__(self, flops: int | None, seconds: Callable[[], float], peak: float | None) -> None:
        self.flops = flops  # None if the model cannot be counted
        self._seconds, self._peak = seconds, peak

    @cached_property
    def seconds(self) -> float:
        return self._seconds()

    @property
    def flops_per_second(self) -> float | None:
        return None if self.flops is None or not self.seconds else self.flops / self.seconds

    @property
    def mfu(self) -> float | None:
        """The share of the device's peak, from 0 to 1. None if that peak is not known."""
        return rate / self._peak if self._peak and (rate := self.flops_per_second) is not None else None

    def __repr__(self) -> str:
        return f"Rate(flops={self.flops}, seconds={self.seconds:.4g}, mfu={self.mfu and round(self.mfu, 4)})"


class _Counts(FlopsBySize):
    """Of one form of call."""

    def __init__(self) -> None:
        super().__init__()
        self.keeps_mode = False  # the model has a branch that only training takes
        self.runs_every_hook = False  # one that returns nothing takes part in the computation
        self.traces: dict[Hashable, int] = {}  # by the sizes, a hash of the layers that ran and of their inputs' sizes


class Meter:
    """Measure a PyTorch model's training as it runs.

        meter = onnxflops.Meter(model)
        for batch in loader:
            ...
            print(meter.step().mfu)

    The FLOPs are those of this process's calls of the model, as `count(training=True)` gives them, without
    recomputation. `device` is as for `count`, and by default the GPU that holds the model.
    """

    def __init__(self, model: Any, *, device: str | Mapping[str, Any] | None = None) -> None:
        from onnxflops_converters.pytorch.training import clock, watching

        self._clock = clock
        with user_errors():
            self._device = read_device(device)
            self._watcher = watching.Watcher(model)
        self._flops: defaultdict[Hashable, _Counts] = defaultdict(_Counts)
        self._erratic: set[bool] = set()  # the values of `trains` at which a count ran other layers than the call
        self._product_type = "float32"
        self._is_counting = True
        self._said: set[str] = set()
        self._start = clock.mark(self._watcher.device)

    def step(self) -> Rate:
        """The rate since the last call. The time that counting takes is left out."""
        place = self._watcher.device
        end, flops = self._clock.mark(place), None
        seconds, self._start = self._clock.between(self._start, end), end
        calls, late, has_changed = self._watcher.take()
        if has_changed:
            self._flops.clear()
        if self._is_counting:
            try:
                flops = sum(map(self._flops_of, calls))
                for call in late:
                    flops += self._flops_of(call) - self._flops_of(call._replace(trains=False))
            except Exception as error:  # whatever it is, the training goes on
                flops = None
                self.close()
                self._say_once("failed", f"cannot count this model, so it gives only the time: {error}")
            if self._watcher.has_second_derivative:
                self._say_once("second", "leaves out the work of a second derivative. onnxflops.record() counts it.")
            if not calls and not self._flops:
                self._say_once("idle", "saw no call of the model. Give it the module that the loop calls.")
        if self._device is None and self._is_counting:
            self._device = self._device_at(place)
        peak = self._device.peak_for(self._product_type)[1] if self._device and self._device.peaks else None
        return Rate(flops, seconds, peak)

    def close(self) -> None:
        """Take the hooks off the model."""
        for handle in self._watcher.handles:
            handle.remove()
        self._watcher.stop_listing()
        self._is_counting = False

    def _flops_of(self, call: Any) -> int:
        if self._watcher.is_transformed:
            raise ModelError("it runs under torch.func, which hides the batch")
        if call.trains in self._erratic:  # or each step would cost a count
            call = call._replace(layers=None)
        (form, sizes), trace = call.form_and_sizes(), hash(tuple(call.layers or ()))
        if self._flops[form].traces.setdefault(sizes, trace) != trace:  # a setting has changed the sizes inside
            self._flops[form] = _Counts()
            self._flops[form].traces[sizes] = trace
        if (known := (counts := self._flops[form]).at(sizes)) is not None:
            return known
        is_alike = False
        if not counts.runs_every_hook:
            with suppress(ModelError):
                report, flops, is_alike = self._count_in_its_mode(call, counts)
        if not is_alike:
            counts.runs_every_hook = True
            report, flops, is_alike = self._count_in_its_mode(call, counts)
        if not is_alike:
            self._erratic.add(call.trains)
            self._say_once("erratic", "may be off: it cannot repeat which layers a call ran, and on what sizes.")
        if report.uncounted:
            self._say_once("bound", f"gives a lower bound, since '{report.uncounted[0].node}' is uncounted.")
        elif report.certainty == "measured":
            self._say_once("measured", "counts a new size once, although this model's work depends on its data.")
        counts.add(sizes, flops)
        self._start = self._clock.mark(self._watcher.device)
        return flops

    def _count_in_its_mode(self, call: Any, counts: _Counts) -> tuple[Report, int, bool]:
        """The first count of a form tries training mode too."""
        count = partial(self._count, call, runs_every_hook=counts.runs_every_hook)
        report, flops, is_alike = count(keeps_mode=counts.keeps_mode)
        if (call.trains or not is_alike) and not counts:
            with suppress(ModelError):  # what only training does may need values
                other, more, is_other_alike = count(keeps_mode=True)
                if (is_other_alike, other.totals.macs) > (is_alike, report.totals.macs):
                    report, flops, is_alike, counts.keeps_mode = other, more, is_other_alike, True
                elif call.layers is None:  # compiled code hides whether training skips layers, as LayerDrop does
                    is_alike = (other.totals.macs, other.certainty) == (report.totals.macs, report.certainty)
        return report, flops, is_alike

    def _count(self, call: Any, *, keeps_mode: bool, runs_every_hook: bool) -> tuple[Report, int, bool]:
        """With the FLOPs, and whether the count ran the same layers on the same sizes as the call."""
        with self._watcher.weightless(call, keeps_mode=keeps_mode, runs_every_hook=runs_every_hook) as blank:
            options = read_options(example_inputs=blank.examples, training=call.trains, validate=False)
            report = Launcher().count(blank.model, replace(options, plans_step=False))
        for name in blank.failed_hooks[:1]:
            self._say_once("hook", f"may be off: it counts the hook '{name}' only up to where it reads a value.")
        if call.trains or len(self._flops) == 1:
            self._product_type = blank.product_types[-1]
        flops = report.totals.flops - blank.added_flops - sum(x.flops for x in report.nodes if x.recomputed)
        return report, flops, call.layers in (None, blank.layers)

    def _device_at(self, place: Any) -> Device | None:
        if name := self._clock.gpu_name(place):
            if not (device := reported_device(name, None)).peaks:
                self._say_once("peak", f"does not know the peak of {name}. Give device={{'peak_flops': ...}}.")
            return device
        with suppress(ModelError):
            return read_device("auto") if place.type == "mps" else None
        return Device()

    def _say_once(self, kind: str, text: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            with suppress(Warning):  # a filter may turn it into an error
                warnings.warn(f"onnxflops.Meter {text}", stacklevel=3)
