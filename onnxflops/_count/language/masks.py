"""The MACs of attention scores that a mask hides.

A mask is found by what it does, whatever its decomposition: it leaves a score very negative on the way to a softmax.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from itertools import pairwise
from math import prod

import numpy as np

from onnxflops._count.language.mask_values import MOST_AT_ONCE, Indexer, MaskValues, Row, positions
from onnxflops._count.language.steps import Figures, knots, summed
from onnxflops._count.pricing import Priced
from onnxflops._passes.attention import attention_at, multiplies_activations, ranked_scores
from onnxflops._trace.dataflow import readers_of
from onnxflops_ir.graph import Array, Graph, Node, Shape, Tensor, UncountableError, Value, data_inputs
from onnxflops_ir.record import JOINS, REARRANGES, Masking, has_trait

_STRETCHES = 16  # of a mask's rows, in each of which it is checked to change linearly


class Masks:
    def __init__(self, written: Graph) -> None:
        self.notes: list[str] = []
        self._readers = readers_of(written.nodes)
        self._values = MaskValues(written, self._note)
        self.indexer_shapes = self._values.indexer_shapes
        self._shares: dict[Value, Fraction] = {}  # of a product's MACs, by its result
        self._indexer: Indexer | None = None  # the latest
        self._masked_operands: dict[Tensor, tuple[int, Fraction]] = {}  # keys and values, with their number
        for node in written.nodes:
            try:
                if self._indexer:
                    self._values.follow_picks(node, self._indexer)
                if path := ranked_scores(node):
                    self._in_indexer(path, node)
                elif (masking := node.record.masking) is not None:
                    self._shares[node.outputs[0].value] = self._in_fused(node, masking(node))
                elif node.op == "Softmax":
                    self._in_decomposed(node)
                elif node.record.family == "attention" and node.op != "LinearAttention":
                    self._note(f"Masks are not looked for in {node.op} nodes.")
            except UncountableError:
                self._note("A mask has no values to look at, so its scores count in full.")

    def unmasked_macs(self, priced: Sequence[Priced]) -> int:
        """A gradient's product leaves out the same share."""
        products = [(item.node.forward or item.node, int(item.cost.macs)) for item in priced if item.cost.macs]
        if any(node.origin.phase == "backward" for node, _ in products):
            self._note("Masked scores are left out of the forward pass alone, since the backward pass was recorded.")
        return int(sum(macs * (1 - self._shares.get(node.outputs[0].value, 0)) for node, macs in products))

    def unread_share(self, cache: Sequence[Tensor]) -> float:
        """Of the elements of a step's cache, those that only masked scores read."""
        unread: dict[Tensor, Fraction] = {}
        for operand, (keys, share) in self._masked_operands.items() if cache else ():
            unread |= {x: share for x in _inputs_behind(operand) if keys - 1 in (x.dims or ())}
        return float(sum(x.size * unread[x] for x in cache if x in unread) / (sum(x.size for x in cache) or 1))

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def _in_fused(self, node: Node, masking: Masking) -> Fraction:
        queries, keys = masking.scores[-2:]

        def hidden(row: Row) -> Array:
            distance = np.arange(keys) - positions(queries, row) - masking.offset
            found = (distance < -masking.before) | (distance > masking.after)
            if (mask := masking.mask) is not None:
                own = ~self._values.value(mask, row) if mask.dtype == "bool" else self._values.hidden(mask, row)
                missing = keys - mask.shape[-1] if mask.shape[-1] > 1 else 0  # a short mask hides the rest
                own = np.broadcast_to(own, (*own.shape[:-1], mask.shape[-1]))
                found = found | np.pad(own, [(0, 0)] * (own.ndim - 1) + [(0, missing)], constant_values=True)
            return np.asarray(found)

        price = node.record.price
        macs = price(node).macs if price else 0
        return self._share(hidden, masking.scores) * masking.macs / macs if macs else Fraction(0)

    def _in_decomposed(self, softmax: Node) -> None:
        if (attention := attention_at(softmax, self._readers)) is None:
            return
        path = attention.to_softmax
        # Views on the way to the softmax change no share, nor does a column that is joined to the scores.
        masked = [node.outputs[0] for node in path if not has_trait(node, REARRANGES)]
        joined = next((index for index, node in enumerate(path) if has_trait(node, JOINS)), len(path))
        scores = next(tensor for tensor in reversed(masked) if tensor.producer in path[:joined])
        if len(scores.shape) > 1 and scores.size:
            share = self._share(lambda row: self._values.hidden(scores, row), scores.shape)
            for product in (path[0], *attention.with_values):
                self._shares[product.outputs[0].value] = share
                if share and scores.shape[-2] == 1:
                    self._masked_operands[product.inputs[1]] = scores.shape[-1], share

    def _in_indexer(self, path: Sequence[Node], top_k: Node) -> None:
        ranked, indices = top_k.inputs[0], top_k.outputs[1]
        if len(ranked.shape) > 1 and ranked.size:
            # Scores are masked before they are pooled into blocks.
            unpooled = ranked.shape[-2], path[0].outputs[0].shape[-1]
            scores = next((x.outputs[0] for x in reversed(path) if x.outputs[0].shape[-2:] == unpooled), ranked)
            self._indexer = Indexer(path, scores, ranked, self._block_size(indices, len(ranked.shape)))
            share = self._share(lambda row: self._values.hidden(scores, row), scores.shape)
            self._shares |= {node.outputs[0].value: share for node in path if node.record.contracts}

    def _block_size(self, indices: Tensor, axes: int) -> int:
        """The keys for each pick. A block's index becomes theirs on a new axis: `index[..., None] * n + arange(n)`."""
        results = (x for node in self._readers[indices] for x in node.outputs if x.dtype == indices.dtype)
        later = (self._block_size(x, axes) for x in results if x.dims and x.shape[:axes] == indices.shape[:axes])
        return max([prod(indices.shape[axes:]), *later])

    def _share(self, hidden: Callable[[Row], Array], scores: Shape) -> Fraction:
        queries, keys = scores[-2:]
        self._values.forget()
        if queries * keys <= MOST_AT_ONCE:
            found = hidden(None)
            return Fraction(int(np.count_nonzero(found)), found.size)

        @cache
        def in_row(row: int) -> Figures:
            self._values.forget()
            found = hidden(row)
            return {"hidden": int(np.count_nonzero(found)) * (prod(scores) // queries // found.size)}

        ends = sorted({(queries - 1) * index // _STRETCHES for index in range(_STRETCHES + 1)})
        rows = sorted({0, *(row for start, end in pairwise(ends) for row in knots(in_row, start, end))})
        return Fraction(summed(in_row, rows)["hidden"], prod(scores))


def _inputs_behind(tensor: Tensor) -> list[Tensor]:
    """Those that it follows from without any attention between."""
    found, pending = {tensor}, [tensor]
    while pending:
        if (node := pending.pop().producer) is not None and not multiplies_activations(node):
            pending += (earlier := {x for x in data_inputs(node) if not x.constant} - found)
            found |= earlier
    return [x for x in found if x.producer is None]
