"""The GPU of this machine, for `--device auto`."""

from __future__ import annotations

import os
import sys

from onnxflops_ir.errors import ModelError

METAL_SHARE = 0.75  # of a Mac's memory, which its GPU may use


def this_machines_gpu() -> tuple[str, int | None]:
    """Its name, and its memory in bytes. PyTorch is asked only if the caller has imported it."""
    first = os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    if answer := _output("nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader,nounits", "-i", first):
        name, _, mebibytes = answer.rpartition(", ")
        return name, int(mebibytes) * 2**20 if mebibytes.isdigit() else None  # unified memory has no size there
    if sys.platform == "darwin" and (answer := _output("sysctl", "-n", "machdep.cpu.brand_string", "hw.memsize")):
        name, size = answer.splitlines()
        return name, int(int(size) * METAL_SHARE)
    if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
        properties = torch.cuda.get_device_properties(0)
        return properties.name, properties.total_memory
    raise ModelError("--device auto finds no GPU on this machine. Name one, such as --device h100.")


def _output(*command: str) -> str:
    import subprocess

    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=20).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""
