"""The full and the slim distribution hold the same code, and ask for the same things apart from TensorFlow."""

import os
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import onnxflops

ROOT = Path(__file__).parents[2]
FULL, SLIM = (tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"] for folder in (".", "slim"))


def lower_bounds(requirements):
    parsed = list(map(Requirement, requirements))
    bounds = {x.name: None for x in parsed}
    return bounds | {x.name: part.version for x in parsed for part in x.specifier if part.operator == ">="}


def test_the_metadata_is_in_step():
    extras = SLIM["optional-dependencies"]
    assert SLIM["version"] == onnxflops.__version__
    assert all(SLIM[key] == FULL[key] for key in ("requires-python", "license", "scripts"))
    whole = [*SLIM["dependencies"], *extras["tensorflow"], *extras["tflite"]]
    assert lower_bounds(whole) == lower_bounds(FULL["dependencies"])
    assert not any(sign in text for text in SLIM["dependencies"] for sign in ("<", "!="))
    own = {name: x for name, x in FULL["optional-dependencies"].items() if name not in ("benchmark", "dev")}
    assert {name: [x.replace("-slim", "") for x in extras[name]] for name in own} == own


@pytest.mark.parametrize(("numpy", "is_bounded"), [("1.26.4", True), ("2.4.6", False)])
def test_ml_dtypes_is_held_back_only_where_it_would_replace_numpy(tmp_path, numpy, is_bounded):
    venv.create(tmp_path)
    paths = sysconfig.get_paths("venv", vars={"base": tmp_path, "platbase": tmp_path})
    (installed := Path(paths["platlib"], f"numpy-{numpy}.dist-info")).mkdir()
    (installed / "METADATA").write_text(f"Name: numpy\nVersion: {numpy}\n")
    build = [Path(paths["scripts"], "python"), "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT / "slim", env=os.environ | {"PYTHONPATH": sysconfig.get_path("purelib")}, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    text = zipfile.Path(wheel, f"onnxflops_slim-{onnxflops.__version__}.dist-info/METADATA").read_text()
    assert ("dtypes<0.6" in text) == is_bounded


def test_the_slim_wheel_is_built_from_its_sdist_and_counts_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "-q", "--no-isolation", "-o", tmp_path, ROOT / "slim"], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site := tmp_path / "site")
    for package in ("onnxflops", "onnxflops_ir", "converters/onnxflops_converters"):
        files = [x for x in (ROOT / package).rglob("*") if x.is_file() and "__pycache__" not in x.parts]
        assert [x for x in files if not (site / x.relative_to((ROOT / package).parent)).exists()] == []
    script = "import sys; sys.modules['tensorflow'] = None; import onnxflops; from graphs import dense; "
    script += "print(onnxflops.__file__, onnxflops.count(dense('m.onnx')).totals.macs); "
    script += "from onnxflops_converters.common.installing import install_command; print(install_command('tflite'))"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), str(ROOT / "tests")])}
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout.splitlines() == [
        f"{site / 'onnxflops' / '__init__.py'} 32",
        'pip install "onnxflops-slim[tflite]"',
    ]
