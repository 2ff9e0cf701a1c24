"""Take the packages from the checkout around this folder, or from the sdist that this file came in."""

import sysconfig
from importlib import metadata
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGES = ("onnxflops", "onnxflops_ir", "converters/onnxflops_converters")


class Packages(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        source = root if (root / "PKG-INFO").exists() else root.parent
        in_wheel = self.target_name == "wheel"
        for path in PACKAGES:
            build_data["force_include"][str(source / path)] = Path(path).name if in_wheel else path
        build_data["extra_metadata" if in_wheel else "force_include"][str(source / "LICENSE")] = "LICENSE"
        if in_wheel and _is_built_beside_numpy_1():
            build_data["dependencies"].append("ml_dtypes<0.6")


def _is_built_beside_numpy_1() -> bool:
    """pip would replace NumPy 1 to take ml_dtypes 0.6 or later. A bound for all would replace others' ml_dtypes.

    pip builds with the Python of the environment that it installs into. It hides that one's packages from `sys.path`.
    """
    installed = metadata.distributions(name="numpy", path=[sysconfig.get_path("platlib")])
    return any(numpy.version.startswith("1.") for numpy in installed)
