"""Models given as FILE.py:NAME. Naming the file is the user's consent to run it."""

from __future__ import annotations

import importlib.util
import inspect
import sys
import traceback
from functools import reduce
from pathlib import Path
from typing import Any

from onnxflops_converters.common.errors import first_line
from onnxflops_ir.errors import ModelError


def load_script_model(path: Path, attribute: str) -> tuple[Any, Any]:
    """The model and its example inputs, if any. NAME is a model, or a function or class that makes one."""
    sys.path.insert(0, str(path.resolve().parent))  # as `python FILE.py` would, for its neighbours' sake
    name = path.stem if path.stem not in sys.modules else f"_onnxflops_script_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ModelError(f"{path} cannot be imported. Give a file that ends in .py.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.argv = [str(path)]
    try:
        spec.loader.exec_module(module)
        found = _look_up(module, path, attribute)
        if inspect.isclass(found) or (inspect.isroutine(found) and not _is_jax_function(found, module)):
            found = found()
    except ModelError:
        raise
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == spec.origin]
        where = f"{path}, line {lines[-1]}" if lines else f"{path}:{attribute}"
        raise ModelError(
            f"{where} raised {type(error).__name__}: {first_line(error)}. "
            "NAME must be a model, or a function without arguments that returns one."
        ) from None
    return found if isinstance(found, tuple) and len(found) == 2 else (found, None)


def _is_jax_function(function: Any, module: Any) -> bool:
    """One that needs arguments, in a file that uses JAX, is the model itself."""
    try:
        inspect.signature(function).bind()
    except TypeError:
        items = vars(module).values()
        sources = (x.__name__ if inspect.ismodule(x) else getattr(x, "__module__", None) for x in items)
        return any(str(source).partition(".")[0] in ("equinox", "flax", "jax") for source in sources)
    return False


def _look_up(module: Any, path: Path, attribute: str) -> Any:
    try:
        return reduce(getattr, attribute.split("."), module)
    except AttributeError:
        names = [name for name, value in vars(module).items() if name[0] != "_" and not inspect.ismodule(value)]
        raise ModelError(f"{path} defines no '{attribute}'. It defines: {', '.join(names) or 'nothing'}.") from None
