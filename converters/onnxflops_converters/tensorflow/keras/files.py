"""`.keras` and `.h5` files. The architecture is built first, so that weights that will not load cost no count."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_converters.common.errors import first_line, stop_if_ours
from onnxflops_converters.tensorflow.graph import harmless, weights
from onnxflops_converters.tensorflow.keras import archive, frameworks, guesses, names
from onnxflops_converters.tensorflow.keras.archive import Archive
from onnxflops_converters.tensorflow.keras.config import Rebuilder
from onnxflops_converters.tensorflow.keras.missing import MissingLayer
from onnxflops_converters.tensorflow.keras.models import convert_model
from onnxflops_ir.network import Weight


def convert_file(path: Path, request: Request) -> Conversion:
    request.report_stage("loading")
    with tempfile.TemporaryDirectory() as scratch:
        stored = archive.read(path, Path(scratch))
        keras = frameworks.for_version(stored.major_version)
        with names.numbered_afresh(keras):
            return _convert(keras, stored, Path(scratch), request)


def _convert(keras: Any, stored: Archive, scratch: Path, request: Request) -> Conversion:
    rebuilder = Rebuilder(keras, stored, request.trust_code)
    model = rebuilder.build(stored.config)
    problem = _load_weights(keras, model, stored, scratch)
    missing = rebuilder.missing_layers
    if problem and model.built:
        for index, variable in enumerate(model.weights):
            variable.assign(weights.stand_in(f"{index}/{variable.name}", np.asarray(variable.numpy())))
    conversion = convert_model(
        model, request, before_tracing=partial(guesses.settle, model, stored, missing), trusted=request.trust_code
    )
    return replace(
        conversion,
        weights=(*conversion.weights, *(weight for layer in missing for weight in _stored_weights(stored, layer))),
        validation_caveat=problem
        and f"the file's weights would not load ({problem}), so both sides ran with random ones",
        notes=(*conversion.notes, *guesses.notes(missing), *harmless.notes(rebuilder.withheld)),
    )


def _load_weights(keras: Any, model: Any, stored: Archive, scratch: Path) -> str:
    """Returns why they would not load, if so."""
    if stored.weights_file is None or not model.built:
        return "there are none"
    try:
        if stored.is_h5:
            h5_format = frameworks.internal(keras, "legacy.saving.legacy_h5_format", "saving.legacy.hdf5_format")
            with h5py.File(stored.weights_file) as file:
                h5_format.load_weights_from_hdf5_group(file["model_weights"], model)
        else:
            _load_archive(model, stored, stored.weights_file, scratch)
    except Exception as error:  # Keras raises every kind
        stop_if_ours(error)
        return first_line(error, 120).rstrip(".:")
    return ""


def _load_archive(model: Any, stored: Archive, weights_file: Path, scratch: Path) -> None:
    # Keras goes by the extension. Only a whole archive has the assets of lookup layers.
    if any(hasattr(layer, "get_vocabulary") for layer in model._flatten_layers()) and stored.path.is_file():
        model.load_weights(shutil.copyfile(stored.path, scratch / "copy.keras"))
    else:
        model.load_weights(archive.with_portable_paths(weights_file, scratch / "portable.weights.h5"))


def _stored_weights(stored: Archive, layer: MissingLayer) -> Iterator[Weight]:
    outermost, own = layer.path.partition("/")[0], layer.path.rpartition("/")[2]
    for name, (shape, dtype) in stored.sizes.items():
        if stored.is_h5:
            is_own = name.startswith(f"{outermost}/") and own in name.split("/")
        else:
            is_own = name.startswith(f"{layer.stored_under}/")
        if is_own and "seed_generator" not in name:
            yield weights.describe(name, np.broadcast_to(np.zeros((), dtype), shape), None, None, layer.path)
