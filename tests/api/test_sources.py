"""How a source finds its front end."""

import sys

import pytest

import onnxflops
from graphs import dense
from onnxflops_converters.common.conversion import Request
from onnxflops_converters.dispatch import convert_file
from onnxflops_converters.files import detect, kinds, search
from onnxflops_ir.errors import ModelError


@pytest.mark.parametrize("call", [onnxflops.count, onnxflops.compare])
def test_a_file_is_detected_once(tmp_path, monkeypatch, call):
    seen, file_kind = [], detect._file_kind
    monkeypatch.setattr(detect, "_file_kind", lambda path: seen.append(path) or file_kind(path))
    monkeypatch.setattr("onnxflops._api.running.Launcher._needs_worker", lambda *_: False)
    call(dense(tmp_path / "m.onnx"), skip_zeros=True)  # which is cached
    assert seen == [tmp_path / "m.onnx"]


def test_a_framework_that_does_not_import_is_named_as_the_cause(cli, small_cnn, tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise AttributeError('built for another NumPy')")
    done = cli("count", small_cnn / "cnn.keras", status=2, env={"PYTHONPATH": str(tmp_path)})
    assert "`import tensorflow` fails in this environment" in done.stderr
    assert "built for another NumPy" in done.stderr


def test_one_entry_adds_a_kind_that_is_found_and_names_its_extra(tmp_path, monkeypatch):
    (tmp_path / "made_up.py").write_text("import absent_framework")
    package = sys.modules["onnxflops_converters"]
    monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path)])
    kind = kinds.Kind("Made-up", "made_up", ("absent_framework",), "made", head=b"MADE", suffixes=(".made",))
    monkeypatch.setitem(kinds.KINDS, "made_up", kind)
    (tmp_path / "m.made").write_bytes(b"MADE")
    (found,) = search.find_models(tmp_path)
    with pytest.raises(
        ModelError, match=r'Made-up models need absent_framework.*pip install "onnxflops(-slim)?\[made\]"'
    ):
        convert_file(detect.detect(str(found)), Request())
