"""Prefixes of a graph's inputs and outputs. They are part of what `convert` writes, and of a report."""

STATE_PREFIX = "state:"  # of the inputs and outputs that stand for a model's inner state
KEPT_PREFIX = "kept:"  # of an output that is there only so that the work behind it counts
