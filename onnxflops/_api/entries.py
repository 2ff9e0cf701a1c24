"""From the arguments of `compare` to one entry for each model: folders searched, shapes split off, reports read."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import isclose
from pathlib import Path
from typing import Any

from onnxflops._api.model_files import files_of, identified, info_of, is_path
from onnxflops._api.options import Options, given_shape
from onnxflops._api.saved_reports import read_saved
from onnxflops._api.syntax import is_shape
from onnxflops._count.memory.precision import bytes_as
from onnxflops._planning.target import Target
from onnxflops._report.comparison import Comparison, Failure
from onnxflops._report.results import ModelInfo, Report
from onnxflops_converters.files.bundle import bundled_sources
from onnxflops_converters.files.foreign import why_foreign_in
from onnxflops_converters.files.kinds import HUB_PREFIX
from onnxflops_converters.files.search import find_models
from onnxflops_ir.errors import ModelError
from onnxflops_ir.training import Recipe


@dataclass(frozen=True)
class Entry:
    """A model that is still to be counted."""

    model: Any  # a `Detected`, or a model in memory
    options: Options
    label: str = ""

    @property
    def info(self) -> ModelInfo:
        info = info_of(self.model)
        return replace(info, name=self.label or info.name)


def entries_of(models: Sequence[Any] | Mapping[str, Any], options: Options) -> list[Entry | Report | Failure]:
    entries: list[Entry | Report | Failure] = []
    for label, model in models.items() if isinstance(models, Mapping) else map(_split_label, models):
        found = list(_entries(model, options))
        entries += [_labelled(entry, str(label), is_alone=len(found) == 1) for entry in found] if label != "" else found
    if not entries:
        raise ModelError("There is nothing to compare. Give at least one model, folder or report.")
    return entries


def _split_label(model: Any) -> tuple[str, Any]:
    """`LABEL=MODEL`. A path that exists as it is written keeps its =, and so does a shape after an @."""
    source = _split_shapes(model)[0] if isinstance(model, str) else ""
    label, equals, _ = source.partition("=")
    paths = (source, source.rpartition(":")[0], str(Path(source).parent))
    if not equals or any("=" in path and os.path.lexists(path) for path in paths):
        return "", model
    return label.strip(), model[len(label) + 1 :]


def _labelled(entry: Entry | Report | Failure, label: str, *, is_alone: bool) -> Entry | Report | Failure:
    info = entry.info if isinstance(entry, Entry) else entry.model
    label = label if is_alone else f"{label}/{info.name}"
    return replace(entry, label=label) if isinstance(entry, Entry) else replace(entry, model=replace(info, name=label))


def input_files(argument: str) -> Iterator[Path]:
    """Every file that counting this argument would read."""
    source = _split_shapes(_split_label(argument)[1])[0]
    path = Path(source)
    for model in find_models(path) if path.is_dir() else [path]:
        yield model
        with contextlib.suppress(ModelError):  # counting says what is wrong
            yield from files_of(identified(model))


def _split_shapes(argument: str) -> tuple[str, list[str]]:
    """`MODEL@SHAPE`, once for each input. A path that exists as it is written keeps its @."""
    shapes: list[str] = []
    while not os.path.lexists(argument):
        path, at, shape = argument.rpartition("@")
        if not (path and at and is_shape(shape)):
            break
        if path.startswith(HUB_PREFIX) and shape.isdigit():  # a revision
            break
        argument, shapes = path, [shape, *shapes]
    return argument, shapes


def _entries(model: Any, options: Options) -> Iterator[Entry | Report | Failure]:
    if isinstance(model, Report | Comparison):
        yield from [model] if isinstance(model, Report) else model.models
        return
    source, shapes = _split_shapes(os.fspath(model)) if is_path(model) else (model, [])
    inputs = replace(options.request.inputs, shared=True)
    if shapes:
        inputs = replace(inputs, shapes=tuple(map(given_shape, shapes)))
    options = replace(options, request=replace(options.request, inputs=inputs))
    yield from _entries_at(source, options, bool(shapes)) if is_path(source) else [Entry(source, options)]


def _entries_at(
    source: str, options: Options, resized: bool, search: bool = True
) -> Iterator[Entry | Report | Failure]:
    try:
        if search and (folder := Path(source)).is_dir():
            if not (found := list(find_models(folder, configs_first=bool(options.request.tokens)))):
                raise ModelError(why_foreign_in(folder) or f"There is no model in the folder {source}.")
            for path in found:
                yield from _entries_at(str(path), options, resized, search=False)
        elif (file := identified(source)).kind == "report" and search:
            if resized:
                raise ModelError(f"{source} is a saved report, whose input size is settled. Give the model instead.")
            yield from (_as_asked(saved, options) for saved in read_saved(file.path))
        elif len(bundled := bundled_sources(file)) > 1:
            yield from (Entry(identified(member), options) for member in bundled)
        else:
            yield Entry(file, options)
    except ModelError as error:
        yield Failure(info_of(source), str(error))
    except OSError as error:
        yield Failure(info_of(source), f"Cannot read {error.filename}: {error.strerror}.")


def _as_asked(saved: Report | Failure, options: Options) -> Report | Failure:
    """A saved report cannot be counted again in a way that the user asks for."""
    if isinstance(saved, Failure):
        return saved
    method, asked, tokens, gpus = options.method, options.request.tokens, saved.tokens, options.target.gpus
    if (
        method.convention not in ("default", saved.convention)
        or (method.training and not (saved.training and _has_recipe(saved, options.target)))
        or (
            (device := options.target.device)
            and (saved.device and (saved.device.name, saved.device.gpus)) != (device.name, gpus)
        )
        or (method.weight_type and not _has_weight_type(saved, method.weight_type))
        or (tokens and method.cache_type not in (None, tokens.cache_type))
        or (asked and tokens and (tokens.prompt, tokens.generated) != (asked.prompt or 1, asked.generate or 0))
    ):
        return Failure(saved.model, "The saved report was counted in another way. Give the model instead.")
    return saved


def _has_weight_type(saved: Report, weight_type: str) -> bool:
    """A report does not name it, but its bytes show it. Those of each weight are rounded up."""
    return isclose(saved.totals.memory.weight_bytes or 0, bytes_as(saved.totals.params, weight_type), rel_tol=0.01)


def _has_recipe(saved: Report, target: Target) -> bool:
    recipe, step = target.recipe, saved.step
    if step is None or step.source == "recorded":
        return recipe._replace(frozen_type=None) == Recipe()
    own = (step.optimizer, recipe.precision and step.precision, step.checkpointing, step.lora, step.shard, step.gpus)
    return own == (recipe.optimizer, recipe.precision, recipe.checkpointing, recipe.lora, recipe.shard, target.gpus)
