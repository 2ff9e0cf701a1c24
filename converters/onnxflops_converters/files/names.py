"""Models that are named in place of a path: timm:NAME, torchvision:NAME and package.module:NAME."""

from __future__ import annotations

import difflib
import importlib.util
import re
from collections.abc import Mapping
from pathlib import Path

CATALOGS = ("torchvision", "timm")
_IN_PACKAGE = re.compile(r"(?P<package>[^\W\d]\w+)(\.\w+)*(?<!\.py):[^\W\d][\w.]*")
_REGISTERED = re.compile(r"^@register_model\b.*?^def (\w+)", re.MULTILINE | re.DOTALL)


def in_catalog(source: str) -> Path | None:
    """The name itself, as one file name."""
    catalog, colon, _ = source.partition(":")
    return Path(source.replace("/", "_")) if colon and catalog in CATALOGS else None


def in_package(source: str) -> Path | None:
    """The module's name. Only the package's folder is looked for, so nothing runs yet."""
    found = _IN_PACKAGE.fullmatch(source)
    return (
        Path(source.partition(":")[0]) if found and not in_catalog(source) and _is_installed(found["package"]) else None
    )


def _is_installed(package: str) -> bool:
    try:
        return importlib.util.find_spec(package) is not None
    except ValueError:  # a module that was made at run time
        return False


def advice_for_bare_name(source: str) -> str:
    """What to type for a name that a catalog has, or nearly has."""
    if not re.fullmatch(r"[\w-]+", source):
        return ""
    known = {catalog: _names_in(catalog) for catalog in CATALOGS}
    if commands := [f"onnxflops count {catalog}:{source}" for catalog, names in known.items() if source in names]:
        return "To count the model of that name, run:\n" + "\n".join(commands)
    return nearest(source, {name: f"{catalog}:{name}" for catalog in CATALOGS[::-1] for name in known[catalog]}, 0.8)


def nearest(name: str, choices: Mapping[str, str], cutoff: float = 0.5) -> str:
    lowered = {known.lower(): text for known, text in choices.items()}
    near = difflib.get_close_matches(name.lower(), lowered, cutoff=cutoff)
    return f"Did you mean {' or '.join(lowered[item] for item in near)}?" if near else ""


def _names_in(catalog: str) -> set[str]:
    """Read from its source, since importing it takes seconds."""
    spec = importlib.util.find_spec(catalog) if _is_installed(catalog) else None
    files = Path(spec.origin).with_name("models").rglob("*.py") if spec and spec.origin else ()
    return {name for file in files for name in _REGISTERED.findall(file.read_text("utf-8"))}
