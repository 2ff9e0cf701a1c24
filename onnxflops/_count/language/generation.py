"""From the report of the pass over a prompt, and a way to count any one step, to the report of the whole generation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from math import gcd
from typing import Any, TypeVar

from onnxflops._count.language.steps import Figures, knots, knots_around, summed
from onnxflops._count.memory.precision import bytes_as
from onnxflops._count.method import Method
from onnxflops._passes.architecture import NOTES
from onnxflops._passes.attention import ranked_scores, score_shapes
from onnxflops._report.results import DtypeMacs, LayerCount, NodeCount, Report, Totals
from onnxflops._report.serving import CacheGroup, Context, Tokens, Work
from onnxflops_ir.graph import Graph
from onnxflops_ir.language import Decoder, Language

Row = TypeVar("Row", LayerCount, Totals)
_WORK = ("macs", "flops", "nonzero_macs", "unmasked_macs", "tool_flops")
_TRAFFIC = ("bytes_read", "bytes_written", "weight_bytes_read")
_NODE_WORK = ("macs", "flops", "arithmetic", "comparisons", "transcendentals")
_FAMILY_WORK = ("default_flops", "convention_flops")
_CACHE = "cache"
_BYTES = ("least_bytes", "dense_bytes", "expert_bytes", "active_expert_bytes")
_MOST_GUESSES = 6
_FAR = 2**17  # tokens, for a model that names no longest context
_CERTAINTIES = ("exact", "measured", "lower_bound")


def with_tokens(prefill: Report, graph: Graph, language: Language[Report], method: Method) -> Report:
    """Add the decoding steps to the prefill's report, and fill in `tokens`. `graph` is that of the prefill."""
    report, decoder = prefill, language.decoder
    cache = decoder.cache(decoder.start) if decoder else {}
    tokens = Tokens(
        language.prompt,
        language.generated,
        language.batch,
        flops_per_token=0,
        prefill=work_of(prefill, 0),
        decode=Work(),
        heads=gcd(*(shape[1] for shape in score_shapes(graph) if len(shape) == 4)),
        state_bytes=sum(bytes_as(elements, part.dtype) for part, elements in cache.items() if part.is_state),
        has_sparse_attention=any(map(ranked_scores, graph.nodes)),
        has_encoder=language.has_encoder,
        cache_type=method.cache_type,
        prefill_length=_prefill_length(graph, language),
    )
    if decoder and not method.training:
        report, tokens = _Generation(decoder, method.cache_type).add_to(prefill, tokens, method.for_device)
    read, totals = tokens.batch * (tokens.prompt + max(tokens.generated - 1, 0)), report.totals
    unmasked = None if totals.unmasked_macs is None else totals.flops - 2 * (totals.macs - totals.unmasked_macs)
    per_token = replace(
        tokens,
        flops_per_token=totals.flops // read,
        unmasked_flops_per_token=None if unmasked is None or report.convention != "default" else unmasked // read,
    )
    return replace(report, tokens=per_token)


def _prefill_length(graph: Graph, language: Language[Report]) -> int:
    """The length with which the activations grow. Mamba 2 pads a prompt to whole chunks."""
    pads = ((node.inputs[0].dims, node.outputs[0].dims) for node in graph.nodes if node.op == "Pad")
    padded = (new for x, y in pads if x and y for old, new in zip(x, y, strict=True) if old == language.prompt)
    encoded = (shape[-1] for shape in score_shapes(graph)) if language.has_encoder else ()
    return max([language.prompt, *padded, *encoded])


class _Generation:
    def __init__(self, decoder: Decoder[Report], cache_type: str | None) -> None:
        self._decoder = decoder
        self._cache_type = cache_type or decoder.cache_type
        self._counted: dict[int, tuple[Report, Figures]] = {}
        self._steady: int | None = None

    def add_to(self, report: Report, tokens: Tokens, every_context: bool) -> tuple[Report, Tokens]:
        """With `every_context`, steps are sampled up to the model's longest context, and not only those that run."""
        decoder, count = self._decoder, max(tokens.generated - 1, 0)
        tokens = replace(tokens, prefill=work_of(report, self._cache_bytes(decoder.start)))
        last = decoder.start + max(count - 1, 0)
        contexts = (
            knots_around(self._figures_at, decoder.start, last, decoder.odd_steps) if count or every_context else []
        )
        if count:
            sums = summed(self._figures_at, contexts)
            report = _with_decode(report, [self._step(context)[0] for context in contexts], sums, count)
            report = replace(report, notes=(*report.notes, *self._rework_note(contexts, sums, tokens.batch)))
            unmasked = None if report.totals.unmasked_macs is None else sums[None, "unmasked_macs"]
            moved = {name: sums[name] for name in _BYTES}
            moved["least_bytes"] -= summed(lambda at: {_CACHE: self._unread_bytes(at)}, contexts)[_CACHE]
            decode = Work(sums[None, "macs"], sums[None, "flops"], **moved, unmasked_macs=unmasked)
            tokens = replace(tokens, decode=decode)
        if contexts:
            contexts = [*self._outline(1, decoder.start), *contexts]
        if every_context:
            limits = [limit for limit in (decoder.positions, decoder.reach()) if limit]
            contexts += self._outline(last, max(min(limits, default=_FAR) - 1, last))
        groups = self._context(last).cache_groups if count else self._cache_groups(decoder.start)
        return report, replace(
            tokens,
            cache_bytes=sum(group.bytes for group in groups),
            cache_groups=groups,
            cache_bytes_per_token=self._growth() // tokens.batch,
            context=decoder.start + count,
            positions=decoder.positions,
            contexts=tuple(map(self._context, sorted(set(contexts)))),
        )

    def _cache_bytes(self, context: int) -> int:
        return sum(group.bytes for group in self._cache_groups(context))

    def _cache_groups(self, context: int) -> tuple[CacheGroup, ...]:
        """Keys with no axis for heads, such as an indexer's, go with those that have the fewest."""
        cache = self._decoder.cache(context)
        fewest = min((part.heads for part in cache if part.heads), default=0)
        return tuple(
            CacheGroup(0, bytes_as(elements, part.dtype))
            if part.is_state
            else CacheGroup(part.heads or fewest, bytes_as(elements, self._cache_type or part.dtype))
            for part, elements in cache.items()
        )

    def _growth(self) -> int:
        """The bytes that the second token adds to the cache. A cache that is linear in its context saves a run."""
        start = self._decoder.start
        first = self._cache_bytes(1)
        is_in_proportion = start > 1 and self._cache_bytes(start) == start * first
        return first if is_in_proportion else self._cache_bytes(2) - first

    def _step(self, context: int) -> tuple[Report, Figures]:
        """Once a step leaves every figure as it was, the cache's size too, all later ones are alike."""
        context = min(context, self._steady or context)
        if context not in self._counted:
            report = self._decoder.step(context)
            cache = self._cache_bytes(context + 1)
            work = work_of(report, cache)
            figures = dict([*_figures_of(report), (_CACHE, cache), *((name, getattr(work, name)) for name in _BYTES)])
            self._counted[context] = report, figures
            if context - 1 in self._counted and self._counted[context - 1][1] == figures:
                self._steady = context
        return self._counted[context]

    def _figures_at(self, context: int) -> Figures:
        return self._step(context)[1]

    def _unread_bytes(self, context: int) -> int:
        """It is rounded, and so no figure that must be linear."""
        report, figures = self._step(context)
        return round(report.totals.unread_cache_share * figures[_CACHE])

    def _outline(self, first: int, last: int) -> list[int]:
        """The knots of contexts that do not run, of which only the sizes are shown."""

        def sizes_at(context: int) -> Figures:
            return {key: self._figures_at(context).get(key, 0) for key in (_CACHE, (None, "macs"))}

        return knots(sizes_at, first, last, _MOST_GUESSES)

    def _context(self, context: int) -> Context:
        report, figures = self._step(context)
        totals, cache = report.totals, figures[_CACHE]
        work = work_of(report, cache - self._unread_bytes(context))
        groups = self._cache_groups(min(context, self._steady or context) + 1)
        return Context(context + 1, cache, totals.memory.peak_activation_bytes, work, groups)

    def _rework_note(self, contexts: Sequence[int], sums: Counter[Hashable], batch: int) -> Iterator[str]:
        """A layer whose MACs grow by its own size with each token multiplies the whole cache by its weights."""
        first = contexts[0] - (len(contexts) == 1 and contexts[0] > 1)
        (report, before), after = self._step(first), self._figures_at(first + 1)
        growth = {row: after.get((row.name, "macs"), 0) - before.get((row.name, "macs"), 0) for row in report.layers}
        layers = [row.name for row, macs in growth.items() if row.params // 2 < macs // batch <= row.params]
        if layers:
            share = sum(sums[name, "macs"] for name in layers) / sums[None, "macs"]
            yield (
                f"Each step multiplies its whole cache by weights again, first in '{layers[0]}'. That is {share:.0%} "
                "of the decode's MACs. It is counted as the code is written; serving engines avoid it."
            )


def work_of(report: Report, cache_bytes: int) -> Work:
    """Of one pass."""
    totals, experts, active, read = report.totals, 0, 0, 0
    for layer in report.layers:
        if layer.active_params is not None and layer.active_params < layer.params:
            size = layer.memory.weight_bytes or 0
            experts, read = experts + size, read + layer.memory.weight_bytes_read
            active += size * layer.active_params // layer.params
    dense = min(totals.memory.weight_bytes_read - read, (totals.memory.weight_bytes or 0) - experts)
    active = min(active, read)  # an encoder's experts do not run in a decoder's step
    least = dense + active + cache_bytes
    return Work(totals.macs, totals.flops, least, dense, experts if read else 0, active, totals.unmasked_macs)


def _figures_of(report: Report) -> Iterator[tuple[Hashable, int]]:
    """All that adds up over steps. The totals are the row without a name."""
    rows: list[tuple[str | None, Any]] = [(None, report.totals), *((row.name, row) for row in report.layers)]
    for name, row in rows:
        yield from (((name, field), figure) for field in _WORK if (figure := getattr(row, field, None)))
        yield from (((name, field), getattr(row.memory, field)) for field in _TRAFFIC)
        yield from (((name, "in", item.dtype), item.macs) for item in row.macs_by_dtype)
    for node in report.nodes:
        yield from (((_key(node), field), getattr(node, field)) for field in _NODE_WORK if node.flops)
    for family in report.reconciliation:
        yield from (((family.family, field), getattr(family, field)) for field in _FAMILY_WORK)


def _key(node: NodeCount) -> Hashable:
    return node.name, node.op, node.layer


def _with_decode(prefill: Report, steps: Sequence[Report], sums: Counter[Hashable], count: int) -> Report:
    """`steps` are the ones at the knots."""
    layers: dict[str, list[LayerCount]] = {layer.name: [layer] for layer in prefill.layers}
    for layer in (layer for step in steps for layer in step.layers):
        layers.setdefault(layer.name, [_without_work(layer)]).append(layer)
    nodes = {_key(node): node for step in steps for node in step.nodes if node.flops}
    families = {item.family: replace(item, default_flops=0, convention_flops=0) for item in steps[-1].reconciliation}
    families |= {item.family: item for item in prefill.reconciliation}
    passes = [prefill, *steps]
    peak = max(passes, key=lambda report: report.totals.memory.peak_activation_bytes).peak
    if any(step.totals.tool_flops is None for step in steps):
        passes[0] = replace(prefill, totals=replace(prefill.totals, tool_flops=None))
    return replace(
        prefill,
        totals=_added([report.totals for report in passes], None, sums),
        layers=tuple(_added(rows, name, sums) for name, rows in layers.items()),
        nodes=(*prefill.nodes, *(_decode_row(node, sums, count) for node in nodes.values())),
        reconciliation=tuple(
            replace(item, **{field: getattr(item, field) + sums[name, field] for field in _FAMILY_WORK})
            for name, item in families.items()
        ),
        certainty=max((report.certainty for report in passes), key=_CERTAINTIES.index),
        uncounted=tuple(dict.fromkeys(item for report in passes for item in report.uncounted)),
        peak=peak and replace(peak, fused_bytes=prefill.peak.fused_bytes if prefill.peak else None),
        notes=tuple(dict.fromkeys([*prefill.notes, *(x for x in steps[-1].notes if x in NOTES)])),
    )


def _without_work(layer: LayerCount) -> LayerCount:
    work: dict[str, Any] = {field: 0 for field in _WORK if getattr(layer, field, None)}
    memory = replace(layer.memory, bytes_read=0, bytes_written=0, weight_bytes_read=0)
    return replace(layer, **work, memory=memory, macs_by_dtype=())


def _added(rows: Sequence[Row], name: str | None, sums: Counter[Hashable]) -> Row:
    """The first row is the prefill's."""
    row = rows[0]
    work = {field: own + sums[name, field] for field in _WORK if (own := getattr(row, field, None)) is not None}
    traffic = {field: getattr(row.memory, field) + sums[name, field] for field in _TRAFFIC}
    moved = traffic["bytes_read"] + traffic["bytes_written"]
    before = {item.dtype: item.macs for item in row.macs_by_dtype}
    dtypes = sorted({item.dtype for other in rows for item in other.macs_by_dtype})
    memory = replace(
        row.memory,
        **traffic,
        peak_activation_bytes=max(other.memory.peak_activation_bytes for other in rows),
        arithmetic_intensity=round(work["flops"] / moved, 3) if moved else 0.0,
    )
    by_dtype = tuple(DtypeMacs(dtype, before.get(dtype, 0) + sums[name, "in", dtype]) for dtype in dtypes)
    return replace(row, **work, memory=memory, macs_by_dtype=by_dtype)


def _decode_row(node: NodeCount, sums: Counter[Hashable], count: int) -> NodeCount:
    work: dict[str, Any] = {field: sums[_key(node), field] for field in _NODE_WORK}
    formula = node.formula if count == 1 else f"the sum of {count:,} steps, the last of them {node.formula}"
    return replace(node, name=f"decode/{node.name}", formula=formula, **work)
