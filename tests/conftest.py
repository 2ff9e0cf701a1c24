import os
import re
import subprocess
import sys
from importlib import metadata

import pytest
from hypothesis import settings
from packaging.version import Version

from releases import NEEDS

os.environ["ONNXFLOPS_DEBUG"] = "1"  # our own bugs are raised, also in the processes that the tests start

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# These import a framework, or start a process for each case.
SLOW = ("converters/", "api/", "cli/", "validation/", "profiling/", "render/test_page", "render/test_viewers")
SLOW += (
    "count/conventions/",
    "count/test_masks",
    "count/test_serving",
    "ops/test_complex_prices",
    "ops/test_one_price",
    "trace/test_stored_windows",
    "packaging/",
    "training/",
    "test_manual",
)


def is_older(package, release):
    try:
        return Version(metadata.version(package)).release < Version(release).release
    except metadata.PackageNotFoundError:
        return False


collect_ignore = ["converters/pytorch/test_gpu_kernels.py"] if is_older("torch", "2.13") else []


def pytest_collection_modifyitems(items):
    lacking = [entry for entry in NEEDS if is_older(*entry[:2])]
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(SLOW):
            item.add_marker(pytest.mark.slow)
        for package, release, reason, parts in lacking:
            if any(re.search(".*".join(map(re.escape, part.split("*"))), item.nodeid) for part in parts):
                item.add_marker(pytest.mark.skip(f"before {package} {release}, {reason}"))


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
