"""Take the packages from the checkout around this folder, or from the sdist that this file came in."""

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
