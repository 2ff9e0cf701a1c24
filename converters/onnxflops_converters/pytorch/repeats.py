"""Leave out of a run the blocks that do exactly what another one does, so that each kind is translated and priced once.

A block is a numbered layer, such as `layers.7`. Two are alike if they ran the same ops, with the same arguments, on
tensors of the same shapes, and share the very same tensors with the rest of the model, such as a mask. A cost also
depends on the neighbours (a norm folds into a convolution), so only turns of an unbroken pattern are left out.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle, groupby
from operator import itemgetter
from typing import Any

from onnxflops_converters.pytorch.program import Run
from onnxflops_converters.pytorch.recording.callers import ExportedModule
from onnxflops_converters.pytorch.recording.events import Event, Symbol
from onnxflops_ir.network import Repeat
from onnxflops_ir.origin import LayerPath
from onnxflops_ir.training import block_in

_KEPT_TURNS = 3  # the first, the second and the last
_PERIODS = range(1, 9)  # blocks in one turn of a pattern, such as a sliding window and a full one


@dataclass(eq=False)
class _Block:
    path: LayerPath
    events: list[Event]
    taken: list[Symbol] = field(default_factory=list)  # the activations that it alone reads
    given: list[Symbol] = field(default_factory=list)  # those that it hands on
    kind: int | None = None  # the same for blocks that are alike


def without_repeats(run: Run, events: list[Event]) -> tuple[list[Event], tuple[Repeat, ...]]:
    """The graph that remains has other values than the model, so it is for counting alone."""
    if not events or run.tape.reads.measured_at or any(event.dynamic for event in events):
        return events, ()
    paths = run.tape.callers.paths()
    blocks = [_Block(path, list(stretch)) for path, stretch in groupby(events, partial(block_of, paths=paths))]
    if sum(bool(block.path) for block in blocks) <= _KEPT_TURNS:
        return events, ()
    readers: defaultdict[Symbol, set[_Block | None]] = defaultdict(set)
    for symbol in run.outputs.values():
        readers[symbol].add(None)
    for block in blocks:
        for event in block.events:
            for symbol in event.operands:
                readers[symbol].add(block)

    inputs, kept_symbols = set(run.inputs.values()), set(run.kept)
    calls = Counter(block.path for block in blocks)
    signatures: list[Any] = []
    for block in blocks:
        if (
            block.path
            and calls[block.path] == 1
            and (signature := _signature(block, run, paths, readers, inputs, kept_symbols))
        ):
            signatures += [] if signature in signatures else [signature]
            block.kind = signatures.index(signature)

    left_out: set[_Block] = set()
    passed_on: dict[Symbol, Symbol] = {}
    repeats = []
    for pattern, copies in _repetitions(blocks):
        left_out.update(copies)
        passed_on |= zip(copies[-1].given, pattern[-1].given, strict=True)
        for block, like in zip(copies, cycle(pattern)):
            names = {a.source.name: b.source.name for a, b in zip(like.events, block.events, strict=True)}
            repeats.append(Repeat(block.path, like.path, pattern[-1].path, names))
    kept = [_reading(event, passed_on) for block in blocks if block not in left_out for event in block.events]
    return kept, tuple(repeats)


def _repetitions(blocks: list[_Block]) -> Iterator[tuple[list[_Block], list[_Block]]]:
    """Each turn of a pattern that stands for later turns, and the blocks of those.

    What lies before the first turn and after the last may fuse with them, so they stay, and the second is the model.
    """
    start = 0
    while start < len(blocks):
        chain = blocks[start : start + 1]
        for block in blocks[start + 1 :]:
            if chain[-1].kind is None or block.kind is None or set(block.taken) != set(chain[-1].given):
                break
            chain.append(block)
        count, period = max(((_spare(chain, period), period) for period in _PERIODS), key=itemgetter(0))
        if count:
            yield chain[period : 2 * period], chain[2 * period : 2 * period + count]
        start += 2 * period + count if count else 1


def _spare(chain: list[_Block], period: int) -> int:
    """How many blocks lie in whole turns between the second and the last."""
    length = next((i for i in range(period, len(chain)) if chain[i].kind != chain[i - period].kind), len(chain))
    return max(length // period - _KEPT_TURNS, 0) * period


def block_of(event: Event, paths: Mapping[Any, LayerPath]) -> LayerPath:
    """The numbered layer that ran the event; no path for one outside any."""
    return block_in(_path_of(event, paths))


def _path_of(event: Event, paths: Mapping[Any, LayerPath]) -> LayerPath:
    module = event.source.module
    return module.path if isinstance(module, ExportedModule) else paths.get(module, ())


def _signature(
    block: _Block,
    run: Run,
    paths: Mapping[Any, LayerPath],
    readers: Mapping[Symbol, set[_Block | None]],
    inputs: set[Symbol],
    kept: set[Symbol],
) -> list[Any] | None:
    """None for a block that cannot be left out. Fills in what it takes and gives."""
    alone, numbers = {block}, dict[Symbol, int]()
    signature: list[Any] = [run.block_settings.get(block.path)]

    def described(value: Any) -> Any:
        if isinstance(value, Symbol):
            return numbers.get(value, value if value in readers else (value.shape, value.dtype))
        return [*map(described, value)] if type(value) in (list, tuple) else value

    for event in block.events:
        for symbol in event.operands:
            if symbol in numbers:
                continue
            if readers[symbol] != alone:
                if symbol.learned and run.tape.follows_gradients:  # each reader adds to its gradient
                    return None
                continue
            numbers[symbol] = len(numbers)
            signature.append((_kind(symbol), _telling_values(symbol, run)))
            if symbol.event and symbol not in inputs:
                block.taken.append(symbol)
        source = event.source
        signature.append(
            (event.name, event.func, event.trips, described(event.args), described([*event.kwargs.items()]))
        )
        signature.append((source.op, source.variant, source.phase, _path_of(event, paths)[len(block.path) :]))
        for symbol in filter(None, event.results):
            if None in readers.get(symbol, alone):  # an output
                return None
            numbers[symbol] = len(numbers)
            signature.append((_kind(symbol), symbol in kept, is_given := bool(readers.get(symbol, alone) - alone)))
            block.given += [symbol] if is_given else []
    return signature


def _kind(symbol: Symbol) -> tuple[Any, ...]:
    return symbol.shape, symbol.dtype, symbol.varies, symbol.learned


def _telling_values(symbol: Symbol, run: Run) -> Any:
    """A scalar or a table of integers can decide a cost. Where weights' values do, the run is not shortened."""
    leaf = run.tape.leaves.get(symbol)
    if leaf is None or symbol.varies or not leaf.has_values:
        return None
    if symbol.size == 1:
        return leaf.value().item()
    return None if symbol.learned or (symbol.dtype.is_floating_point and symbol.ndim == 1) else symbol


def _reading(event: Event, passed_on: Mapping[Symbol, Symbol]) -> Event:
    def standing_in(value: Any) -> Any:
        if isinstance(value, Symbol):
            return passed_on.get(value, value)
        return [*map(standing_in, value)] if type(value) in (list, tuple) else value

    if passed_on.keys().isdisjoint(event.operands):
        return event
    keywords = {name: standing_in(value) for name, value in event.kwargs.items()}
    return replace(event, args=standing_in(event.args), kwargs=keywords, operands=standing_in(event.operands))
