"""One architecture has the same MACs and FLOPs in every format, as the stock exporters write them."""

import numpy as np
import pytest
import tensorflow as tf

import onnxflops
from architectures import ARCHITECTURES
from networks import frozen
from onnxflops._api import tasks
from onnxflops._api.options import read_options

FILES = ("model.keras", "saved", "model.pb", "model.tflite", "model.onnx")


def export(model, folder):
    model(np.ones(model.input.shape, model.input.dtype))  # the ONNX exporter wants a model that has been called
    model.save(folder / "model.keras")
    # TFLite converts a recurrent layer only at a fixed batch size.
    recurrent = any(hasattr(layer, "cell") for layer in model.layers)
    signature = [tf.TensorSpec(model.input.shape, model.input.dtype)] if recurrent else None
    model.export(folder / "saved", input_signature=signature, verbose=False)
    (folder / "model.pb").write_bytes(frozen(model).graph.as_graph_def().SerializeToString())
    (folder / "model.tflite").write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(folder / "saved")).convert())
    model.export(folder / "model.onnx", format="onnx", verbose=False)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_format_gives_the_same_count(name, tmp_path):
    export(ARCHITECTURES[name](), tmp_path)
    # In this process, since a worker for each file would import TensorFlow again.
    options = read_options(validate=False)
    reports = {file: tasks.count(str(tmp_path / file), options, lambda stage: None) for file in FILES}
    counts = {file: (report.certainty, report.totals.macs, report.totals.flops) for file, report in reports.items()}
    _, macs, flops = counts["model.keras"]
    assert flops > 2 * macs > 0
    assert counts == dict.fromkeys(FILES, ("exact", macs, flops))
    for file in FILES[1:]:
        changes = onnxflops.diff(reports["model.keras"], reports[file]).changes
        assert [change for change in changes if change.macs or change.flops] == [], file
