"""MediaPipe's .task bundles: zip files of TFLite models, and of other bundles."""

from __future__ import annotations

import re
import zipfile
import zlib
from collections.abc import Iterator

from onnxflops_converters.files.archive import check_zip
from onnxflops_converters.files.detect import Detected
from onnxflops_converters.files.kinds import KINDS

_MODEL = re.compile(r"[^./\\][^/\\]*\.tflite|TF_LITE_\w+")  # the second in a language model's bundle
_BUNDLE = re.compile(r"[^./\\][^/\\]*\.task")


def bundled_sources(file: Detected) -> list[str]:
    """A bundle's models, each as a user would name it. Empty for any other file, also an archive of mixed formats."""
    if file.kind != "archive" or file.member:
        return []
    check_zip(file.path)
    others = tuple(suffix for name, kind in KINDS.items() if name != "tflite" for suffix in kind.suffixes)
    try:
        with zipfile.ZipFile(file.path) as bundle:
            names = list(_names(bundle))
    except (EOFError, OSError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error):
        return []  # unpacking says what is wrong
    models = [f"{file.source}/{inside}{name}" for inside, name in names if _MODEL.fullmatch(name)]
    rest = (name.lower() for _, name in names if not _MODEL.fullmatch(name) and not name.startswith("__MACOSX/"))
    return [] if any(name.endswith((*others, ".tflite")) for name in rest) else models


def _names(bundle: zipfile.ZipFile) -> Iterator[tuple[str, str]]:
    """Each file by the inner bundle that it lies in, and its name."""
    for name in bundle.namelist():
        if _BUNDLE.fullmatch(name):
            with zipfile.ZipFile(bundle.open(name)) as inner:
                yield from ((f"{name}/", member) for member in inner.namelist())
        else:
            yield "", name
