"""The norms and the rotation that a fused attention applies to its new queries and keys."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set
from typing import NamedTuple

from onnxflops._ops.attention import ROTATION, Sizes, attend_backward
from onnxflops._ops.gradients import summed
from onnxflops._ops.normalization import RMS_NORM, RMS_NORM_BACKWARD
from onnxflops._ops.unit_cost import ARITHMETIC
from onnxflops_ir.cost import FREE, Cost
from onnxflops_ir.graph import Node
from onnxflops_ir.record import Gradient


def _queries_and_keys(sizes: Sizes) -> tuple[int, int]:
    return sizes.batch * sizes.heads * sizes.queries, sizes.batch * sizes.key_heads * sizes.new_keys


def new_vectors(sizes: Sizes) -> int:
    """The queries and keys of one head each that this call brings."""
    return sum(_queries_and_keys(sizes))


class Preparation(NamedTuple):
    """Where an op has the inputs for it."""

    cosines: int
    scales: tuple[int, ...] = ()  # of the queries' norm, and of the keys'

    def forward(self, node: Node, sizes: Sizes) -> Cost:
        norms = RMS_NORM.on(heads=new_vectors(sizes), width=sizes.key_width) if self._has_norms(node) else FREE
        return norms + self._rotation(node, new_vectors(sizes))

    def gradient(self, sizes_of: Callable[[Node], Sequence[Sizes]]) -> Gradient:
        """Of the whole op, over the sequences that it holds."""

        def price(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
            packed = not node.has_input(2) and not wanted.isdisjoint((0, 1))  # one input holds several of the three
            sequences, wanted = sizes_of(node), wanted | {0, 1, 2} if packed else wanted
            # A norm's scale gets its gradient by way of the queries' or the keys'.
            reached = {self.scales.index(index) if index in self.scales else index for index in wanted}
            cost = sum((attend_backward(node, sizes, reached) for sizes in sequences), FREE)
            for side in sorted(reached & {0, 1}):
                vectors = sum(_queries_and_keys(sizes)[side] for sizes in sequences)
                cost += self._rotation(node, vectors)
                if self._has_norms(node):
                    elements, scale = vectors * sequences[0].key_width, self.scales[side]
                    cost += ((side in wanted) * RMS_NORM_BACKWARD + (scale in wanted) * ARITHMETIC).on(normed=elements)
                    cost += summed(node, scale, elements) if scale in wanted else FREE
            return cost

        return Gradient(
            price, f"As ai.onnx's Attention and RotaryEmbedding{', and RMSNormalization' * bool(self.scales)}."
        )

    def _has_norms(self, node: Node) -> bool:
        return any(map(node.has_input, self.scales))

    def _rotation(self, node: Node, vectors: int) -> Cost:
        if not node.attribute("do_rotary"):
            return FREE
        return ROTATION.on(heads=vectors, rotated=2 * node.inputs[self.cosines].shape[-1])
