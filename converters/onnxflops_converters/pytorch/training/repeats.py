"""Run a step without the blocks that repeat others, and put their allocations back afterwards."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from onnxflops_converters.pytorch.stock import is_stock, settings_of
from onnxflops_ir.network import Repeat
from onnxflops_ir.origin import LayerPath
from onnxflops_ir.training import MemoryEvent, StepTrace, block_in


def alike_in_training(module: Any, repeats: Sequence[Repeat]) -> Sequence[Repeat]:
    """The repeats of a run in evaluation mode, or none if checkpoints or dropout might tell those blocks apart."""
    if not repeats or not is_stock(module):
        return ()
    settings = cache(partial(settings_of, module))
    return repeats if all(settings(x.path) == settings(x.like) for x in repeats) else ()


def skip_repeats(module: Any, repeats: Sequence[Repeat]) -> None:
    """In a borrowed module. A skipped block hands on the result of the last one that ran, and keeps it no longer."""
    results: list[Any] = []

    def run(forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        results.append(forward(*args, **kwargs))
        return results[-1]

    def skip(is_last: bool, /, *args: Any, **kwargs: Any) -> Any:
        return results.pop() if is_last else results[-1]

    last = {repeat.after: repeat for repeat in repeats}
    for path in last:
        block = module.get_submodule(".".join(path))
        block.forward = partial(run, block.forward)
    for repeat in repeats:
        module.get_submodule(".".join(repeat.path)).forward = partial(skip, last[repeat.after] is repeat)


def with_repeats(trace: StepTrace, repeats: Sequence[Repeat]) -> StepTrace:
    """Each skipped block allocates and frees what its like does, in the forward and in the backward pass."""
    places: defaultdict[tuple[LayerPath, str], list[int]] = defaultdict(list)
    paths = {*trace.saved, *(x.path for x in trace.changes), *(x.path for x in trace.parameters)}
    blocks = {path: block_in(path) for path in paths}
    for index, change in enumerate(trace.changes):
        places[blocks[change.path], change.phase].append(index)

    def moved(path: LayerPath, repeat: Repeat) -> LayerPath:
        return repeat.path + path[len(repeat.like) :] if blocks[path] == repeat.like else path

    inserted: defaultdict[int, list[MemoryEvent]] = defaultdict(list)
    for phase, ordered in (("forward", repeats), ("backward", repeats[::-1])):
        for repeat in ordered:
            if (like := places[repeat.like, phase]) and (after := places[repeat.after, phase]):
                inserted[after[-1] + 1 if phase == "forward" else after[0]] += [
                    MemoryEvent(x.phase, moved(x.path, repeat), x.part, x.size)
                    for x in trace.changes[like[0] : like[-1] + 1]
                ]
    saved, parameters = dict(trace.saved), list(trace.parameters)
    for repeat in repeats:
        saved |= {moved(path, repeat): size for path, size in trace.saved.items() if blocks[path] == repeat.like}
        parameters += [
            x._replace(path=moved(x.path, repeat)) for x in trace.parameters if blocks[x.path] == repeat.like
        ]
    changes = [x for index, change in enumerate(trace.changes) for x in (*inserted.get(index, ()), change)]
    return trace._replace(changes=changes, saved=saved, parameters=parameters)
