import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import onnxflops
from networks import CNN_MACS

MACS = {
    "functional": 2 * (8 * 8 * 4 * 27 + 4 * 3 * 2 * (64 + 2)),
    "subclassed": 6 * (4 * 8 * 8 + 2 * 6 * 8 + 8 * 5),
}


def scenes_on(backend):
    script, environment = Path(__file__).with_name("backend_scenes.py"), os.environ | {"KERAS_BACKEND": backend}
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, env=environment, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def on_tensorflow():
    from converters.tensorflow.backend_scenes import scenes

    return json.loads(scenes())


@pytest.mark.parametrize(("backend", "title", "library"), [("jax", "JAX", "jaxlib"), ("torch", "PyTorch", "torch")])
def test_a_model_gets_one_report_on_every_backend(on_tensorflow, backend, title, library):
    results = scenes_on(backend)
    for name, macs in MACS.items():
        report = results[name]
        assert (report["totals"]["macs"], report["validation"]["status"]) == (macs, "passed")
        assert f"Keras on {title}" in report["validation"]["detail"]
        assert report | {"validation": None} == on_tensorflow[name] | {"validation": None}
    assert "layer 'reshape'" in results["misfit"]
    assert (results["unchanged"], results["seen_by_others"]) == (True, [library])

    assert backend != "jax" or results["wrapped"]["totals"]["macs"] == 4 * 3
    report = results["own_ops"]
    assert any(f"Layer 'own' runs on {title}" in note for note in report["notes"])
    rows = [(layer["name"], layer["macs"], layer["params"]) for layer in report["layers"] if layer["params"]]
    assert (rows, report["validation"]["status"]) == (
        [("first", 2 * 20, 25), ("own", 3 * 15, 15)],
        "passed",
    )  # training


def test_a_file_ignores_the_users_settings_and_a_script_follows_them(small_cnn, tmp_path, monkeypatch):
    (tmp_path / "keras.json").write_text('{"backend": "jax", "floatx": "none that Keras knows"}')
    (tmp_path / "m.py").write_text("import os\nraise ValueError(os.environ['KERAS_BACKEND'], os.environ['KERAS_HOME'])")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    assert onnxflops.count(small_cnn / "cnn.keras", validate=False).totals.macs == CNN_MACS
    with pytest.raises(onnxflops.ModelError, match=f"torch.*{tmp_path.name}"):
        onnxflops.count(f"{tmp_path}/m.py:net")
