"""Models given as FILE.py:NAME or package.module:NAME. Naming the code is the user's consent to run it."""

from __future__ import annotations

import importlib.util
import inspect
import sys
import traceback
from functools import reduce
from pathlib import Path
from typing import Any

from onnxflops_converters.common.errors import first_line
from onnxflops_converters.files.names import nearest
from onnxflops_ir.errors import ModelError

_MOST_LISTED = 20


def load_script_model(path: Path, attribute: str) -> tuple[Any, Any]:
    """The model and its example inputs, if any. NAME is a model, or a function or class that makes one."""
    sys.argv = [str(path)]
    is_script = path.suffix.lower() == ".py"
    path = path if is_script else Path(path.name)
    try:
        module = _run_script(path) if is_script else importlib.import_module(path.name)
        found = _look_up(module, path, attribute)
        if inspect.isclass(found) or (inspect.isroutine(found) and not _is_jax_function(found, module)):
            found = found()
    except ModelError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if Path(frame.filename).resolve() == path.resolve()]
        where = f"{path}, line {lines[-1]}" if lines else f"{path}:{attribute}"
        raise ModelError(
            f"{where} raised {type(error).__name__}: {first_line(error)}. "
            "NAME must be a model, or a function without arguments that returns one."
        ) from None
    return found if isinstance(found, tuple) and len(found) == 2 else (found, None)


def _run_script(path: Path) -> Any:
    sys.path.insert(0, str(path.resolve().parent))  # as `python FILE.py` would, for its neighbours' sake
    name = path.stem if path.stem not in sys.modules else f"_onnxflops_script_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ModelError(f"{path} cannot be imported. Give a file that ends in .py.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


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
        near = nearest(attribute, {name: name for name in names}) if len(names) > _MOST_LISTED else ""
        listed = f"It defines: {', '.join(names[:_MOST_LISTED]) or 'nothing'}{', ...' if names[_MOST_LISTED:] else '.'}"
        raise ModelError(f"{path} defines no '{attribute}'. {near or listed}") from None
