"""How the layers of a stored config read one another's results."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from onnxflops_ir.errors import ModelError

MODELS = frozenset({"Sequential", "Functional", "Model"})


def nested(item: Any) -> Iterator[Any]:
    """Every list and dict in a config."""
    if isinstance(item, dict | list):
        yield item
        for child in item.values() if isinstance(item, dict) else item:
            yield from nested(child)


def references(item: Any) -> list[list[Any]]:
    """Lists of the form [layer name, call, output, ...]."""
    lists = [part for part in nested(item) if isinstance(part, list) and len(part) >= 3]
    return [
        part for part in lists if isinstance(part[0], str) and isinstance(part[1], int) and isinstance(part[2], int)
    ]


def is_model(layer: dict[str, Any]) -> bool:
    """A subclass that only wires layers together, as keras_cv's and keras_hub's do, may store the wiring."""
    return layer["class_name"] in MODELS or {"layers", "input_layers"} <= set(layer["config"])


def check_calls(layers: Sequence[dict[str, Any]]) -> None:
    """Keras 2 would wait for ever for the result of a call that no layer makes."""
    waiting = {layer.get("name"): deque(map(references, layer.get("inbound_nodes", ()))) for layer in layers}
    # A nested model counts its own construction as its first call.
    made = {x.get("name"): math.inf if x["class_name"] == "InputLayer" else int(is_model(x)) for x in layers}
    while waiting := {name: calls for name, calls in waiting.items() if calls}:
        left = sum(map(len, waiting.values()))
        for name, calls in waiting.items():
            while calls and all(call < made.get(source, math.inf) for source, call, *_ in calls[0]):
                calls.popleft()
                made[name] += 1
        if sum(map(len, waiting.values())) == left:
            raise ModelError(
                f"The file is damaged: the layer '{next(iter(waiting))}' reads a tensor that no layer gives. "
                "Save it again."
            )
