"""Tell whether a loop over experts costs the same whichever experts its router chooses."""

from __future__ import annotations

from onnxflops_converters.pytorch.faults import stop_if_our_bug
from onnxflops_converters.pytorch.program import Program, Run
from onnxflops_converters.pytorch.recording.expert_choices import PRODUCTS
from onnxflops_converters.pytorch.running import run_without_values


def is_steady(program: Program, run: Run, training: bool) -> bool:
    """A second run sends every token to the same experts. A capacity, or padding to a block size, then shows."""
    if not run.tape.reads.measured_at or not run.tape.reads.only_routing:
        return False
    try:
        crowded = run_without_values(program, training, "same")
    except Exception as error:  # it needs values, or has an op that the meta device lacks
        stop_if_our_bug(error)
        return False
    return _work_on_weights(crowded) == _work_on_weights(run)


def _work_on_weights(run: Run) -> int:
    """The elements that products with weights give, which does not depend on the device's kernels."""
    products = (event for event in run.tape.events if event.name in PRODUCTS and event.source.phase == "forward")
    return sum(
        event.results[0].size
        for event in products
        if event.results[0] and not all(operand.varies for operand in event.operands[-2:])
    )
