"""Choose among a model's entry points."""

from __future__ import annotations

from collections.abc import Collection

from onnxflops_ir.errors import ModelError

_DEFAULT = "serving_default"
_KERAS_TWIN = "serve"  # Keras 3 exports the default under this name too


def choose_signature(names: Collection[str], wanted: str | None) -> tuple[str | None, list[str]]:
    """The signature to count, or None if the model has none, and a note if it was chosen for the user."""
    if wanted is not None and wanted not in names:
        listed = f"It has: {', '.join(names)}." if names else "It has none; leave --signature out."
        raise ModelError(f"The model has no signature '{wanted}'. {listed}")
    if wanted is not None or len(names) < 2:
        return next(iter(names), None) if wanted is None else wanted, []
    if _DEFAULT not in names:
        raise ModelError(f"The model has several signatures. Choose with --signature: {', '.join(names)}.")
    others = ", ".join(name for name in names if name not in (_DEFAULT, _KERAS_TWIN))
    return _DEFAULT, [f"The signature '{_DEFAULT}' was counted; --signature chooses {others}."] if others else []
