import os
import subprocess
import sys

import pytest
from hypothesis import settings

os.environ["ONNXFLOPS_DEBUG"] = "1"  # our own bugs are raised, also in the processes that the tests start

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("ONNXFLOPS_CACHE_DIR", str(folder))
    return folder


@pytest.fixture
def cli():
    """Run the command as a user would, and check what holds for every run."""

    def run(*arguments, status=0, env=None, **options):
        command = [sys.executable, "-m", "onnxflops", *map(str, arguments)]
        environment = os.environ | {"COLUMNS": "80"} | (env or {})
        done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300, **options)
        assert "Traceback" not in done.stderr
        assert "should not" not in done.stderr, done.stderr
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def small_cnn(tmp_path_factory):
    """One network in a folder, as cnn.keras, cnn.h5, saved/, cnn.pb, cnn.tflite and int8.tflite."""
    import networks

    folder = tmp_path_factory.mktemp("small_cnn")
    networks.save_small_cnn(folder)
    return folder
