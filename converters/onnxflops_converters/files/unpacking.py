"""From a model that may lie in an archive to a file that its front end can open."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from onnxflops_converters.files.archive import check_zip, unpack
from onnxflops_converters.files.bundle import bundled_sources
from onnxflops_converters.files.detect import Detected, detect
from onnxflops_converters.files.foreign import why_foreign_in
from onnxflops_converters.files.search import find_models
from onnxflops_ir.errors import ModelError


@contextmanager
def unpacked(file: Detected) -> Iterator[Detected]:
    """An archive's model, in a temporary folder. Any other file as it is, once a zip format has passed our limits."""
    if file.kind != "archive":
        if file.kind not in ("onnx", "code") and file.path.is_file():
            check_zip(file.path)
        yield file
        return
    with tempfile.TemporaryDirectory() as folder:
        unpack(file.path, Path(folder))
        try:
            with unpacked(_model_in(file, Path(folder))) as inner:
                yield inner
        except ModelError as error:
            raise ModelError(str(error).replace(folder, str(file.path))) from None


def _model_in(archive: Detected, folder: Path) -> Detected:
    if archive.member:
        if (named := detect(str(folder / archive.member))).kind == "code":
            raise ModelError(f"{archive.source} is code in an archive. Unpack it, and name the script.")
        return named
    models = list(find_models(folder))
    detected = cache(lambda path: detect(str(path)))
    # Model zoos ship a checkpoint and a frozen graph of the same network beside the SavedModel.
    alike = all(detected(path).kind in ("checkpoint", "graphdef", "saved_model") for path in models)
    chosen = [path for path in models if alike and (path / "saved_model.pb").exists()] or models
    if not chosen:
        raise ModelError(why_foreign_in(folder) or f"{archive.path} holds no model. Unpack it, and name a model file.")
    if len(chosen) > 1 or (inner := detected(chosen[0])).kind == "archive":
        names = [path.relative_to(folder).as_posix() for path in models[:8]]
        every = ", or count them all with `compare`" if len(bundled_sources(archive)) > 1 else ""
        raise ModelError(f"{archive.path} holds {', '.join(names)}. Name one, as in {archive.path}/{names[0]}{every}.")
    return inner
