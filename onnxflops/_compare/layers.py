"""A report's layers with their nodes, and with the marks by which a counterpart is recognised."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass

from onnxflops._report.results import LayerCount, NodeCount, Report

_NUMBER = re.compile(r"_?\d+")
_WEIGHTS_ALONE = "weights"


@dataclass(frozen=True, slots=True, eq=False)
class Layer:
    count: LayerCount
    stem: str  # the name without its numbers, which an inserted layer shifts
    nodes: tuple[NodeCount, ...]  # those that cost something
    free_nodes: tuple[NodeCount, ...]
    uncounted: tuple[NodeCount, ...]
    main: NodeCount | None  # the costliest

    @property
    def name(self) -> str:
        return self.count.name

    @property
    def is_free(self) -> bool:
        return not (self.count.flops or self.count.params or self.uncounted)

    @property
    def family(self) -> str:
        return self.main.family if self.main else _WEIGHTS_ALONE

    @property
    def sizes(self) -> tuple[int, ...]:
        """Of its output, in any layout."""
        node = self.main or (self.free_nodes[-1] if self.free_nodes else None)
        shape = node.output_shape if node else None
        return tuple(sorted(size for size in shape or () if size != 1))

    @property
    def uncounted_ops(self) -> tuple[tuple[str, tuple[int, ...] | None], ...]:
        return tuple((node.op, node.output_shape) for node in self.uncounted)

    @property
    def work(self) -> tuple[object, ...]:
        """What stays when an activation is fused into the layer, or a format counts other weights."""
        return self.family, self.count.macs or self.count.flops, self.sizes or self.count.params, self.uncounted_ops

    @property
    def content(self) -> tuple[object, ...]:
        return self.work, self.count.flops, self.count.params


def layers_of(before: Report, after: Report) -> tuple[list[Layer], list[Layer]]:
    """Exporters add and drop free layers at will, so one takes part only if it is sure to cost on the other side."""
    ours, theirs = _all_layers(before), _all_layers(after)
    return _that_matter(ours, theirs), _that_matter(theirs, ours)


def _that_matter(layers: list[Layer], others: list[Layer]) -> list[Layer]:
    costly = {other.name for other in others if not other.is_free}
    stems = Counter(layer.stem for layer in layers)
    return [layer for layer in layers if not layer.is_free or (layer.name in costly and stems[layer.stem] == 1)]


def _all_layers(report: Report) -> list[Layer]:
    nodes: dict[str, list[NodeCount]] = {}
    for node in report.nodes:
        nodes.setdefault(node.layer, []).append(node)
    unpriced = {(item.node, item.op) for item in report.uncounted}
    layers = []
    for count in report.layers:
        own = nodes.get(count.name, [])
        costly, free = tuple(node for node in own if node.flops), tuple(node for node in own if not node.flops)
        uncounted = tuple(node for node in free if (node.name, node.op) in unpriced)
        main = max(costly or uncounted, key=lambda node: (node.macs, node.flops), default=None)
        layers.append(Layer(count, _NUMBER.sub("", count.name), costly, free, uncounted, main))
    return layers
