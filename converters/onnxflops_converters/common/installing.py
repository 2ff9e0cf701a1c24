"""The command that adds what a feature needs to the distribution that is installed."""

from __future__ import annotations

_ALWAYS_IN_FULL = ("tensorflow", "tflite")


def install_command(extra: str) -> str:
    """pip takes the name of a distribution that is installed, and fetches only the extra's packages."""
    from importlib import metadata

    if any(metadata.distributions(name="onnxflops-slim")):
        return f'pip install "onnxflops-slim[{extra}]"'
    wanted = "" if extra in _ALWAYS_IN_FULL else f"[{extra}]"
    return f'pip install "{"onnxflops" if any(metadata.distributions(name="onnxflops")) else "."}{wanted}"'
