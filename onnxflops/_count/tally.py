"""Add priced nodes up into a report's rows and totals."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter
from typing import Any

from onnxflops._count.experts import Experts
from onnxflops._count.memory.peak import Occupancy, graph_schedule
from onnxflops._count.memory.storage import Storage
from onnxflops._count.memory.traffic import traffic_of
from onnxflops._count.pricing import FROM_CONSTANTS, Priced
from onnxflops._count.repeats import original_of
from onnxflops._count.sparsity import nonzero_macs
from onnxflops._onnx.file_graph import FileNode
from onnxflops._report.results import DtypeMacs, LayerCount, Memory, NodeCount, Totals, Window
from onnxflops._trace.prepared import PreparedModel
from onnxflops_ir.cost import repeated
from onnxflops_ir.graph import ABSENT, Graph, Node, operands_of


@dataclass(eq=False, repr=False, slots=True)
class _Sums:
    macs: int = 0
    flops: int = 0
    params: int = 0
    active_params: int = 0
    nonzero_macs: int = 0
    forward_flops: int = 0  # by our own rule, whatever the report's convention
    weight_bytes: int = 0
    read: int = 0
    written: int = 0
    weights_read: int = 0
    live: int = 0
    by_dtype: dict[str, int] = field(default_factory=dict)

    def memory(self) -> Memory:
        moved = self.read + self.written
        intensity = round(self.forward_flops / moved, 3) if moved else 0.0
        return Memory(self.weight_bytes, self.read, self.written, self.live, intensity, self.weights_read)

    def macs_by_dtype(self) -> tuple[DtypeMacs, ...]:
        return tuple([DtypeMacs(*item) for item in sorted(self.by_dtype.items())])


_ADDED = [item.name for item in fields(_Sums)][:-2]


class Tally:
    def __init__(
        self,
        prepared: PreparedModel,
        graph: Graph,
        forward: Sequence[Priced],
        priced: Sequence[Priced],
        flops_per_mac: int,
        skip_zeros: bool,
        experts: Experts,
    ) -> None:
        """`priced` is what the report counts; `forward` is the canonical forward pass, which the memory describes."""
        self.notes: list[str] = []
        self._prepared = prepared
        self._skip_zeros = skip_zeros
        self._layers: defaultdict[str, _Sums] = defaultdict(_Sums)
        self._paths = {weight.layer: weight.path for weight in prepared.weights}
        self._paths |= {node.origin.layer: node.origin.path for node in graph.nodes}
        self._paths |= {item.node.origin.layer: item.node.origin.path for item in priced}
        storage, layers = Storage(graph, experts.picked, prepared.weights), self._layers
        for item in priced:
            # A layer stands where it first works, not where an exporter prepares its weights.
            if (cost := item.cost) is not FROM_CONSTANTS:
                sums = layers[item.node.origin.layer]
                sums.flops += int(cost.flops)
                if cost.macs:
                    self._add_products(sums, item, storage, flops_per_mac)
        for item in forward:
            if item.cost.flops:
                layers[item.node.origin.layer].forward_flops += int(item.cost.flops)
        for node, (read, written, weights_read) in traffic_of(graph, storage).items():
            sums = layers[node.origin.layer]
            sums.read += read
            sums.written += written
            sums.weights_read += weights_read
        self.schedule = prepared.schedule or graph_schedule(graph, storage, prepared.cache_tensors)
        occupancy = Occupancy(self.schedule)
        self.peak = occupancy.peak()
        held = occupancy.by_layer()
        like = {repeat.path: repeat.like for repeat in prepared.repeats}
        for layer, sums in layers.items():
            original = prepared.layer_separator.join(original_of(self._paths[layer], like)) if like else layer
            sums.live = held.get(layer) or held.get(original, 0)
            if original != layer and (own := layers.get(original)):
                sums.read, sums.written, sums.weights_read = own.read, own.written, own.weights_read
        for weight in prepared.weights:
            sums = layers[weight.layer]
            sums.params += weight.elements
            sums.active_params += experts.active_elements(weight)
            sums.weight_bytes += weight.stored_bytes
        totals: dict[str, Any] = {name: sum(map(attrgetter(name), layers.values())) for name in _ADDED}
        self._total = _Sums(**totals, live=max(held.values(), default=0))
        for sums in layers.values():
            for dtype, macs in sums.by_dtype.items():
                self._total.by_dtype[dtype] = self._total.by_dtype.get(dtype, 0) + macs

    def _add_products(self, sums: _Sums, item: Priced, storage: Storage, flops_per_mac: int) -> None:
        macs, dtype = int(item.cost.macs), storage.product_dtype(item.node.forward or item.node)
        nonzero = nonzero_macs(item.node, macs) if self._skip_zeros else 0
        if nonzero is None and (note := f"Zero weights are not looked for in {item.node.op} nodes.") not in self.notes:
            self.notes.append(note)
        sums.macs += macs
        sums.flops += (flops_per_mac - 2) * macs
        sums.nonzero_macs += macs if nonzero is None else nonzero
        sums.by_dtype[dtype] = sums.by_dtype.get(dtype, 0) + macs

    def layers(self) -> tuple[LayerCount, ...]:
        return tuple(
            LayerCount(
                name,
                s.macs,
                s.flops,
                s.params,
                s.memory(),
                s.macs_by_dtype(),
                self._nonzero(s),
                self._paths[name],
                active_params=s.active_params,
            )
            for name, s in self._layers.items()
        )

    def totals(self) -> Totals:
        total, weights = self._total, self._prepared.weights
        knows_trainable = self._prepared.weights_from_framework and all(w.trainable is not None for w in weights)
        return Totals(
            macs=total.macs,
            flops=total.flops,
            params=total.params,
            trainable_params=sum(w.elements for w in weights if w.trainable) if knows_trainable else None,
            batch_norm_statistics=sum(weight.elements for weight in weights if weight.is_statistic),
            memory=total.memory(),
            macs_by_dtype=total.macs_by_dtype(),
            nonzero_macs=self._nonzero(total),
            active_params=total.active_params,
        )

    def _nonzero(self, sums: _Sums) -> int | None:
        return sums.nonzero_macs if self._skip_zeros else None


def node_rows(priced: Sequence[Priced], flops_per_mac: int, in_file: Mapping[str, FileNode]) -> tuple[NodeCount, ...]:
    """One row for a node that ran several times at one cost, as in a loop that was traced trip by trip."""
    if len({item.node.name for item in priced}) < len(priced):
        first: dict[tuple[object, ...], Priced] = {}
        times: Counter[tuple[object, ...]] = Counter()
        for item in priced:
            key = (item.node.name, item.node.op, item.node.layer, item.node.outer, item.cost, item.why_uncounted)
            first.setdefault(key, item)
            times[key] += 1
        priced = [
            x if times[key] == 1 else replace(x, cost=repeated(x.cost, runs=times[key])) for key, x in first.items()
        ]
    return tuple([_node_row(item, flops_per_mac, in_file) for item in priced])


def _node_row(item: Priced, flops_per_mac: int, in_file: Mapping[str, FileNode]) -> NodeCount:
    node, cost = item.node, item.cost
    # A repeated block is not in this graph. In the whole one, its nodes have the names of their outputs.
    file_node, file_output = in_file.get(node.outer) or (node.outer, "")
    results = node.outputs if ABSENT not in node.outputs else [x for x in node.outputs if x is not ABSENT]
    return NodeCount(
        node.name,
        node.op,
        node.origin.layer,
        int(cost.macs),
        int(cost.flops + (flops_per_mac - 2) * cost.macs),
        f"uncounted: {item.why_uncounted}" if item.why_uncounted else cost.formula or "free",
        item.family,
        int(cost.arithmetic),
        int(cost.comparisons),
        int(cost.transcendentals),
        results[0].dims if results else None,
        node.origin.phase,
        _window(node) if item.family in ("convolution", "pooling") else None,
        file_node,
        file_output,
        node.origin.recomputed,
    )


def _window(node: Node) -> Window | None:
    """Only where the node says it in ONNX's own terms."""
    kernel = node.attribute("kernel_shape")
    if not kernel and not node.domain and node.record.family == "convolution":
        *_, weight = operands_of(node).values()
        kernel = (weight.dims or ())[2:]
    if not kernel:
        return None
    stride, dilation = (tuple(node.attribute(name) or [1] * len(kernel)) for name in ("strides", "dilations"))
    return Window(tuple(kernel), stride, dilation, node.attribute("group", 1))
