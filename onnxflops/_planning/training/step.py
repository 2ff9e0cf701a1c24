"""A report's `step`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from math import prod
from operator import attrgetter
from typing import cast

from onnxflops._planning.devices import Device
from onnxflops._planning.target import Target
from onnxflops._planning.training.fitting import alternatives, largest_batch, needed_bytes
from onnxflops._planning.training.timeline import Timeline, timeline_of
from onnxflops._report.results import Report
from onnxflops._report.training import Saved, TrainingStep
from onnxflops_ir.errors import ModelError
from onnxflops_ir.network import Weight
from onnxflops_ir.training import AttentionKernel, Precision, Recipe, Shard, Simulate, StepTrace, blocks_among

# PyTorch gives cuBLAS a workspace in the thread of each pass: 32 MiB from Hopper on, and before it 8⅛.
_WORKSPACES, _LARGE_WORKSPACES = 2 * 8320 * 2**10, 2 * 32 * 2**20
_HOPPER_AND_LATER = ("h100", "h200", "h20", "b200", "b300", "gb200")
_NO_BFLOAT16 = "The device has no bfloat16 unit. Its peak here is that of float16, which --precision 16-mixed uses."
_PRECISIONS = {"float32": "32", "float16": "16", "bfloat16": "bf16", "float64": "64"}


def with_recorded_step(report: Report, trace: StepTrace, weights: Sequence[Weight]) -> Report:
    timeline = Timeline(trace.changes, None if trace.processes > 1 else 0)
    own = _precision_of(report, weights)
    step = _step_with_memory(report, timeline, trace)(
        optimizer=trace.optimizer or "none", precision=own, gpus=trace.processes, shard=trace.shard, source="recorded"
    )
    return replace(report, step=step, notes=(*report.notes, *_first_step_note(timeline)))


def _first_step_note(timeline: Timeline) -> Iterator[str]:
    """An optimizer makes its state in its first step, and holds it through the passes of all later ones."""
    states = timeline.parts["optimizer"]
    passes = (i for i, change in enumerate(timeline.changes) if change.phase == "backward")
    later = max((timeline.totals[i] + states[-1] - states[i] for i in passes), default=0)
    if later > 1.01 * timeline.peak:
        yield f"The optimizer made its state in this step. With it, later steps peak at {later:,} bytes or more."


def with_planned_step(
    report: Report,
    simulate: Simulate | None,
    from_graph: Callable[[], Simulate],
    weights: Sequence[Weight],
    target: Target,
) -> Report:
    """The graph stands in for a model that has no code, or whose code does not train without weights."""
    device, gpus = target.device, target.gpus
    recipe = target.recipe._replace(attention=_attention_kernel(device))
    packed = {
        x.name.replace(".base_layer", ""): x.stored_bytes / x.elements for x in weights if x.repacked and x.elements
    }
    traces, own = cache(simulate or from_graph()), _own_precision(weights)
    if simulate is None and (policy := _precision_of(report, weights)) != own:  # as Keras's mixed_float16
        recipe, own = recipe._replace(precision=recipe.precision or cast(Precision, policy)), ""

    def trace_of(recipe: Recipe, batch: int | None) -> StepTrace:
        """Only what changes the forward and the backward pass costs another run."""
        if recipe.checkpointing and not blocks_among(weight.path for weight in weights):
            raise ModelError("it has no blocks to checkpoint")
        precision = None if recipe.precision == own else recipe.precision
        packs = "nf4" if recipe.autocasts and (recipe.frozen_type or packed) else None
        shard: Shard = "fsdp" if recipe.is_mixed and not recipe.autocasts else "ddp"
        return traces(recipe._replace(optimizer="adamw", precision=precision, shard=shard, frozen_type=packs), batch)

    def plan(recipe: Recipe, devices: int, batch: int | None) -> Timeline:
        return timeline_of(trace_of(recipe, batch), recipe, devices, packed, _workspaces(device))

    try:
        trace = trace_of(recipe, None)
    except ModelError as error:
        if simulate is None:
            raise
        note = f"The step's memory comes from the graph, since the model did not train without weights: {error}"
        adapted = replace(target, recipe=recipe._replace(lora=None))  # the graph has its adapters already
        return with_planned_step(replace(report, notes=(*report.notes, note)), None, from_graph, weights, adapted)
    step = _step_with_memory(report, plan(recipe, gpus, None), trace)(
        source="graph" if simulate is None else "simulated",
        optimizer=recipe.optimizer,
        precision=recipe.precision or own,
        gpus=gpus,
        shard=recipe.shard,
        checkpointing=recipe.checkpointing,
        lora=recipe.lora,
    )
    if device and device.memory:
        largest = _largest_batch(report, trace.batch_axis, partial(plan, recipe, gpus), device.memory)
        step = replace(step, largest_batch=largest)
        if needed_bytes(step.peak_bytes) > device.memory:
            step = replace(step, alternatives=alternatives(plan, recipe, gpus, device.memory))
    lacks_type = device and "float16" in device.peaks and "bfloat16" not in device.peaks and "bf16" in step.precision
    return replace(report, step=step, notes=(*report.notes, *[_NO_BFLOAT16] * bool(lacks_type)))


def _largest_batch(report: Report, axis: int | None, plan: Callable[[int | None], Timeline], memory: int) -> int | None:
    shapes = [item.shape for item in report.inputs if item.shape]
    if axis is None or not shapes or not (batch := shapes[0][axis]):
        return None
    elements = sum(map(prod, shapes)) // batch
    try:
        return largest_batch(lambda size: plan(None if size == batch else size), batch, elements, memory)
    except ModelError:  # its code holds for one batch size
        return None


def _step_with_memory(report: Report, timeline: Timeline, trace: StepTrace) -> partial[TrainingStep]:
    """A `TrainingStep` that still takes the settings with which it ran."""
    parts, separator = timeline.parts, report.layer_separator
    saved = sorted(trace.saved.items(), key=lambda item: -item[1])
    return partial(
        TrainingStep,
        peak_bytes=timeline.peak,
        peak_phase=timeline.changes[timeline.totals.index(timeline.peak)].phase,
        weight_bytes=max(parts["weight"]),
        gradient_bytes=max(parts["gradient"]),
        optimizer_bytes=parts["optimizer"][-1],
        activation_bytes=max(parts["activation"]),
        communicated_bytes=timeline.communicated_bytes,
        timeline=timeline.outline(separator),
        saved=tuple(Saved(separator.join(path), size) for path, size in saved),
    )


def _precision_of(report: Report, weights: Sequence[Weight]) -> str:
    """Float32 weights that are multiplied in 16 bits are mixed precision."""
    own = _own_precision(weights)
    products = max(report.totals.macs_by_dtype, key=attrgetter("macs"), default=None)
    is_mixed = own == "32-true" and products and products.dtype in ("float16", "bfloat16")
    return f"{_PRECISIONS[products.dtype]}-mixed" if products and is_mixed else own


def _own_precision(weights: Sequence[Weight]) -> str:
    floats = (weight for weight in weights if weight.dtype in _PRECISIONS)
    largest = max(floats, key=attrgetter("elements"), default=None)
    return f"{_PRECISIONS[largest.dtype if largest else 'float32']}-true"


def _attention_kernel(device: Device | None) -> AttentionKernel:
    """Metal's fused attention has no backward pass. A GPU without bfloat16 is older than FlashAttention."""
    if device and device.name.startswith("apple"):
        return "math"
    return "efficient" if device and "float16" in device.peaks and "bfloat16" not in device.peaks else "flash"


def _workspaces(device: Device | None) -> int:
    if device is None or not device.peaks or device.name.startswith(("apple", "tpu", "the device")):
        return 0
    return _LARGE_WORKSPACES if device.name.startswith(_HOPPER_AND_LATER) else _WORKSPACES
