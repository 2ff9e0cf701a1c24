"""The tests at the corners of the supported releases: `nox -s oldest`, `nox -s newest`. Arguments go to pytest."""

from pathlib import Path

import nox

TOOLS = [
    *("build", "dask[distributed]", "equinox", "flax", "fvcore", "hatchling", "hypothesis", "jsonschema"),
    *("markdown-it-py", "optax", "pandas", "playwright", "psutil", "pydantic", "pytest", "pytest-xdist", "scipy"),
    *("lightning", "ptflops==0.7.5", "thop==0.1.1.post2209072238", "timm", "torchinfo==1.8.0"),
]
OLDEST = ["numpy==1.26.*", "onnx==1.19.*", "onnxruntime==1.20.*", "transformers==4.57.*"]
OLDEST_OTHERS = ["ai-edge-litert==2.1.0", "jax==0.7.0", "keras==3.9.*", "tensorflow==2.19.*", "tf-keras==2.19.*"]
EVERYTHING = "./slim[huggingface,jax,tensorflow,tflite]"
IN_PYTORCH = ["tests/converters/pytorch", "tests/converters/huggingface"]
IN_PYTORCH += ["tests/api/test_names.py", "tests/test_manual.py::test_the_opening_example[tables]"]  # they need timm


def install_oldest_pytorch(session: nox.Session) -> None:
    """conda-forge's build for the CPU takes a fifth of the space of PyPI's, and has torchvision."""
    session.conda_install("pytorch=2.6.0=cpu_generic*", "torchvision", "numpy<2", channel="conda-forge")


def run_tests(session: nox.Session, *paths: str) -> None:
    for folder, package in (("ultralytics-thop", "ultralytics-thop==2.2.3"), ("torchao", "torchao==0.18.0")):
        target = str(Path(session.virtualenv.location, folder))
        session.install("--no-deps", "--upgrade", "--target", target, package)
    session.run("python", "-m", "pip", "list")
    session.run("python", "-m", "pytest", "-n", "2", *(session.posargs or paths))


@nox.session(python="3.11", venv_backend="micromamba|mamba|conda", venv_params=["-c", "conda-forge"])
def oldest(session: nox.Session) -> None:
    install_oldest_pytorch(session)
    session.install(EVERYTHING, *OLDEST, *OLDEST_OTHERS, *TOOLS)
    run_tests(session)


@nox.session(python="3.11", venv_backend="micromamba|mamba|conda", venv_params=["-c", "conda-forge"], default=False)
def oldest_pytorch(session: nox.Session) -> None:
    install_oldest_pytorch(session)
    session.install("./slim[huggingface]", *OLDEST, "hypothesis", "pytest", "pytest-xdist", "psutil", "timm")
    run_tests(session, *IN_PYTORCH)


@nox.session(python="3.13")
def newest(session: nox.Session) -> None:
    session.install("--upgrade", EVERYTHING, "torch", "torchvision", *TOOLS)
    run_tests(session)
