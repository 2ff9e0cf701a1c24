"""Which module is running, read off Python's stack. That needs no hooks, and so changes nothing outside the thread."""

from __future__ import annotations

import os
import sys
import traceback
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

_TORCH, _OURS = (f"{folder}{os.sep}" for folder in (Path(torch.__file__).parent, Path(__file__).parents[2]))
_LAYERS = f"{_TORCH}nn{os.sep}"
_PARAMETRIZATIONS = {
    str(Path(_LAYERS, "utils", f"{name}.py")) for name in ("parametrize", "spectral_norm", "weight_norm")
}
_UNNAMED = ("", "_orig_mod")  # torch.compile wraps a module in one that the author never named
_HOLDERS = {"_packed_params", "_all_weight_values", "parametrizations"}
# Each code object, whether it is a method, and whether of a parametrization. By id, since hashing code is slow.
_CODES: dict[int, tuple[CodeType, bool, bool]] = {}


class ExportedModule(NamedTuple):
    """All that an exported program keeps of a module."""

    path: tuple[str, ...]
    class_name: str


class Callers:
    def __init__(self, boundary: FrameType | None, root: Any = None) -> None:
        """Frames from `boundary` outward are not the recorded code's. Without `root`, any module that runs is one."""
        self.roots = [] if root is None else [root]
        self._boundary = boundary
        self._finds_roots = root is None
        self._known = set() if root is None else _layers(root)
        self.running: Any = None  # where no frame shows it, as in TorchScript: a module, or an ExportedModule
        self.sets_mode = False  # the model's own `train` is running
        self.in_parametrization = False  # as `owner` last found it
        self._paths: tuple[int, dict[Any, tuple[str, ...]]] = 0, {}  # for so many roots

    def owner(self) -> Any:
        """The innermost module or optimizer whose method is running, or None."""
        self.in_parametrization = self.sets_mode
        if self.running is not None:
            self.in_parametrization = (
                isinstance(self.running, ExportedModule) and "parametrizations" in self.running.path
            )
            return self.running
        frame, outermost, in_closure = sys._getframe(2), None, False
        while frame is not None and frame is not self._boundary:
            code = frame.f_code
            _, is_method, parametrizes = _CODES.get(id(code)) or _describe(code)
            if is_method:
                self.in_parametrization |= parametrizes
                owner = frame.f_locals.get("self")
                if id(owner) in self._known:
                    return owner
                if isinstance(owner, torch.optim.Optimizer) and not (in_closure := in_closure or _runs_closure(frame)):
                    return owner
                if self._finds_roots and isinstance(owner, torch.nn.Module) and code.co_name != "__init__":
                    outermost = owner
            frame = frame.f_back  # type: ignore[assignment]
        if outermost is None:
            return None
        self.roots.append(outermost)
        self._known.update(_layers(outermost))
        return self.owner()

    def paths(self) -> dict[Any, tuple[str, ...]]:
        """The path of every module. Where several models ran, each one's begins with the name of its class."""
        if self._paths[0] != len(self.roots):
            self._paths = len(self.roots), self._find_paths()
        return self._paths[1]

    def _find_paths(self) -> dict[Any, tuple[str, ...]]:
        inner = {id(part) for root in self.roots for part in root.modules() if part is not root}
        roots = [root for root in self.roots if id(root) not in inner]
        models = [root for root in roots if next(root.parameters(), None) is not None] or roots
        uses: Counter[str] = Counter()
        paths: dict[Any, tuple[str, ...]] = {}
        for root in roots:
            uses[name := class_name(root)] += 1
            prefix = () if models == [root] else (name if uses[name] == 1 else f"{name}_{uses[name] - 1}",)
            for path, part in root.named_modules():
                paths.setdefault(part, (*prefix, *(level for level in path.split(".") if level not in _UNNAMED)))
        return paths


def _layers(root: Any) -> set[int]:
    """The modules that can have a row. What a holder of weights computes belongs to the layer that it serves."""
    return {id(part) for path, part in root.named_modules() if _HOLDERS.isdisjoint(path.split("."))}


def layer_of(levels: Sequence[str]) -> tuple[str, ...]:
    """The row of the module with this path."""
    named = takewhile(lambda level: level not in _HOLDERS, levels)
    return tuple(level for level in named if level not in _UNNAMED)


def _runs_closure(frame: FrameType) -> bool:
    """An optimizer's step may call back for the loss and its gradients."""
    return torch.is_grad_enabled() and frame.f_locals.get("closure") is not None


def _describe(code: CodeType) -> tuple[CodeType, bool, bool]:
    is_method = code.co_varnames[:1] == ("self",) and not code.co_filename.startswith(_OURS)
    return _CODES.setdefault(id(code), (code, is_method, code.co_filename in _PARAMETRIZATIONS))


def class_name(module: Any) -> str:
    if isinstance(module, ExportedModule):
        return module.class_name
    name: str = getattr(module, "original_name", "") if isinstance(module, torch.jit.ScriptModule) else ""
    return name or type(module).__name__


def is_library_code(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith((_TORCH, _OURS))


def line_of_the_model() -> str:
    """Where the innermost code of the model's author stands, as "model.py, line 3", or else that of PyTorch's layer."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
    layers = [frame for frame in frames if frame.f_code.co_filename.startswith(_LAYERS)]
    for frame in frames:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package == "onnxflops":  # which called the model
            break
        if not is_library_code(frame) and package not in ("contextlib", "triton"):
            return _line(frame)
    return _line(layers[0]) if layers else "a node of the model's graph"


def _line(frame: FrameType) -> str:
    return f"{Path(frame.f_code.co_filename).name}, line {frame.f_lineno}"
