"""The weight matrices of a model, under the names by which a quantization config picks them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import torch
from transformers.pytorch_utils import Conv1D

from onnxflops_converters.huggingface.internals import checkpoint_namer

Kind = Literal["linear", "experts", "head", "table"]  # a table is an embedding, or a router that is no nn.Linear


@dataclass(frozen=True)
class Matrix:
    """The weight of a layer, or a stack of experts' weights."""

    parameter: str
    names: tuple[str, ...]  # of its module, in the model and in checkpoints
    kind: Kind
    count: int
    outputs: int
    inputs: int
    in_text_model: bool
    in_text_block: bool


def matrices(model: Any) -> Iterator[Matrix]:
    """A tied head is listed as the embedding."""
    parts = dict(model.named_modules())
    saved_name = checkpoint_namer(model)
    head = model.get_output_embeddings() or next(reversed(parts.values()))
    text = {head, *(model.get_decoder() if hasattr(model.config, "text_config") else model).modules()}
    for name, parameter in model.named_parameters():
        path, _, own = name.rpartition(".")
        part = parts[path]
        kind: Kind
        if parameter.ndim == 2 and own == "weight":
            kind = "head" if part is head else "linear" if isinstance(part, torch.nn.Linear | Conv1D) else "table"
            count, (outputs, inputs) = 1, parameter.shape[:: -1 if isinstance(part, Conv1D) else 1]
        elif parameter.ndim == 3 and "expert" in (name + type(part).__name__).lower():
            kind, count = "experts", len(parameter)
            outputs, inputs = parameter.shape[1:][:: -1 if getattr(part, "is_transposed", 0) else 1]
            if own == "gate_up_proj":  # two matrices, each with its own scales
                count, outputs = 2 * count, outputs // 2
        else:
            continue
        names = tuple(dict.fromkeys(x.removesuffix(".weight") for x in (name, saved_name(name))))
        in_block = part in text and any(word.isdigit() for word in path.split("."))
        yield Matrix(name, names, kind, count, outputs, inputs, part in text, in_block)


@lru_cache(maxsize=16)
def among(entries: tuple[str, ...]) -> Callable[[Matrix], bool]:
    """An entry is a part of a module's path, in which a star stands for anything, or a pattern after `re:`."""
    plain = {entry.removesuffix(".weight") for entry in entries}
    patterns = [_pattern(entry) for entry in entries if entry.startswith("re:") or "*" in entry]
    return lambda matrix: (
        not plain.isdisjoint(_sub_paths(matrix))
        or any(pattern.match(name) for pattern in patterns for name in matrix.names)
    )


def entry_for(matrix: Matrix, table: Mapping[str, Any] | None) -> Any:
    """The value under the longest key that names the matrix, as in `among`, or None."""
    if not table:
        return None
    if keys := [path for path in _sub_paths(matrix) if path in table]:
        return table[max(keys, key=len)]
    fitting = (key for key in table if "*" in key and any(map(_pattern(key).match, matrix.names)))
    return table.get(next(fitting, ""))


def _pattern(entry: str) -> re.Pattern[str]:
    starred = re.sub(r"(?<!\.)\*", ".*", entry)
    return re.compile(entry[3:] if entry.startswith("re:") else rf"(.*\.)?(?:{starred})(\.|$)")


def _sub_paths(matrix: Matrix) -> Iterator[str]:
    for words in (name.split(".") for name in matrix.names):
        yield from (
            ".".join(words[start:end]) for start in range(len(words)) for end in range(start + 1, len(words) + 1)
        )
