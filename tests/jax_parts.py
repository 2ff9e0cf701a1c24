"""What the tests of the JAX front end share."""

import numpy as np

import onnxflops


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def count(model, *examples, **options):
    return onnxflops.count(model, example_inputs=examples or None, **options)


def work(report):
    """The MACs and the other FLOPs of a count that is exact, and that agrees with JAX."""
    assert (report.certainty, report.validation.status) == ("exact", "passed"), report.validation.detail
    return report.totals.macs, report.totals.flops - 2 * report.totals.macs


def rows(report, field="macs"):
    return {layer.name: getattr(layer, field) for layer in report.layers if getattr(layer, field)}
