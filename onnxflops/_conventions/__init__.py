"""Other tools' ways of counting, from the same graph and the same rules."""

from __future__ import annotations

from onnxflops._conventions.convention import Convention

CONVENTIONS: dict[str, Convention] = {}
