"""Decide which of the sizes guessed for missing layers the rest of the model confirms.

Only those are counted on: a size that could be smaller would make a lower bound too large.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from onnxflops_converters.tensorflow.keras.archive import Archive
from onnxflops_converters.tensorflow.keras.missing import MissingLayer
from onnxflops_ir.errors import ModelError

_MOST_TRIALS = 24  # each traces the model
_WAY_OUT = "Give the code that loads the model as FILE.py:NAME."


def settle(model: Any, stored: Archive, layers: Sequence[MissingLayer], can_be_traced: Callable[[], bool]) -> None:
    """Keep a guessed size if the model rejects smaller ones, and leave every other open."""

    def fits() -> bool:
        try:
            return can_be_traced()
        finally:
            for layer in layers:
                layer.calls = 0

    for layer in layers:
        layer.calls, layer.guesses = 0, {}
    if not layers or not fits():
        return
    # From here on each guess is fixed, so that no layer hands a trial size on to the weights behind a later one.
    guesses = [(layer, place, size) for layer in layers for place, size in layer.guesses.items()]
    if not guesses:
        return
    _check_weights(model, stored, guesses[0][0])
    trials = _MOST_TRIALS if stored.sizes else 0  # weights that were built on the guess confirm nothing
    unconfirmed = []
    for layer, place, size in guesses:
        for smaller in sorted({1, size // 2, size - 1} - {0, size}) if size else ():
            layer.guesses[place], trials = smaller, trials - 1
            if trials < 0 or fits():
                unconfirmed.append((layer, place))
                break
        layer.guesses[place] = size
    for layer, place in unconfirmed:
        layer.guesses[place] = None
    if unconfirmed and not fits():
        raise _shape_is_needed(unconfirmed[0][0])


def notes(layers: Sequence[MissingLayer]) -> Iterator[str]:
    for layer in layers:
        start = f"The class {layer.class_name} of layer '{layer.path}' is missing"
        if None in layer.guesses.values():
            yield f"{start}, and its output size is unknown, so the work that depends on it is uncounted. {_WAY_OUT}"
        elif layer.guesses:
            yield f"{start}; its output was taken to keep its input's sizes, as the layers behind it need."


def _check_weights(model: Any, stored: Archive, layer: MissingLayer) -> None:
    """A wrong guess at a missing layer's output may show in the weights of the layers behind it."""
    shapes = Counter(shape for shape, _ in stored.sizes.values())
    if shapes and Counter(tuple(variable.shape) for variable in model.weights) - shapes:
        raise _shape_is_needed(layer)


def _shape_is_needed(layer: MissingLayer) -> ModelError:
    return ModelError(
        f"The class {layer.class_name} of layer '{layer.path}' is missing, and the file does not record the shape "
        f"of its output. {_WAY_OUT}"
    )
