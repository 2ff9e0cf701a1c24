"""Find the choices in a graph that may send tokens to experts, and what follows from each."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from onnxflops._trace.dataflow import made_from
from onnxflops_ir.graph import Graph, Node, Tensor, data_inputs
from onnxflops_ir.record import POINTWISE, REARRANGES, SCALES, SELECTS, has_trait

_MOST_STEPS_BETWEEN_CHOICES = 3


@dataclass(eq=False)
class Router:
    node: Node
    tokens: int
    options: int  # 0 where a table holds the choices
    chosen: int  # for each token
    is_read: bool = False  # by the model's own code, or by a shape
    selects: bool = False  # it picks rows of the data
    weighs: bool = False  # it multiplies the data


class Pick(NamedTuple):
    """A look-up in a constant by a router's choice."""

    node: Node
    router: Router

    @property
    def table(self) -> Tensor:
        return self.node.inputs[0]

    @property
    def options(self) -> int:
        return int(self.table.shape[self.node.attribute("axis", 0)])


class Routing:
    def __init__(self, graph: Graph) -> None:
        self.routers: list[Router] = []
        self.routes: dict[Tensor, Router] = {}  # the choices, and what is made of them alone: masks, counts, weights
        self.picks: dict[Tensor, tuple[Pick, ...]] = {}  # what was looked up, also once it is cast or scaled
        self._fixed: set[Tensor] = set()  # constants that a converter marked as data
        for node in graph.nodes:
            if (self.routers or node.record.choice) and all(t.dims is not None for t in (*node.inputs, *node.outputs)):
                self._visit(node)
        for tensor, router in self.routes.items():
            router.is_read |= tensor.name in graph.kept

    def _visit(self, node: Node) -> None:
        record = node.record
        varying = [t for t in data_inputs(node) if not t.constant and t not in self._fixed]
        if not varying:
            self._fixed.update(node.outputs)
            return
        routers = [self.routes[tensor] for tensor in varying if tensor in self.routes]
        if router := self._choice(node):
            self.routes.update(dict.fromkeys(node.outputs, router))
        elif routers and record.table_size and self._looks_up_weights(node):
            self.picks[node.outputs[0]] = (Pick(node, routers[0]),)
        elif all(tensor in self.picks for tensor in varying):
            if record.traits & (REARRANGES | POINTWISE | SCALES):
                picks = tuple(dict.fromkeys(pick for tensor in varying for pick in self.picks[tensor]))
                self.picks.update(dict.fromkeys(node.outputs, picks))
        elif routers:
            self._follow(node, routers[-1], alone=len(routers) == len(varying))

    def _follow(self, node: Node, router: Router, *, alone: bool) -> None:
        record = node.record
        router.is_read |= node.op in ("NonZero", "Compress")
        router.selects |= not alone and has_trait(node, SELECTS)
        router.weighs |= not alone and (record.contracts or has_trait(node, SCALES) or node.op == "Where")
        if (
            record.traits & SELECTS
            and router.chosen == router.options
            and made_from(node.inputs[0]).producer is router.node
        ):
            router.chosen = node.outputs[0].size // router.tokens or router.chosen  # the head of a full sort
        if record.contracts:
            return
        # Gates that are put in their experts' places, or are taken from them, belong to the choice too.
        is_gate = node.op in ("ScatterElements", "GatherElements") or record.traits & SCALES
        for tensor in node.outputs:
            is_small = tensor.size <= router.tokens * router.options and tensor.shape[-1:] in (
                (router.options,),
                (router.chosen,),
            )
            if alone or "float" not in tensor.dtype or (is_gate and is_small):
                self.routes[tensor] = router

    def _looks_up_weights(self, node: Node) -> bool:
        table = node.inputs[0]
        return (table.constant or table in self._fixed) and bool(table.shape) and has_trait(node, SELECTS)

    def _choice(self, node: Node) -> Router | None:
        choice = node.record.choice
        if (sizes := choice(node) if choice else None) is None or not all(sizes[::2]):
            return None
        router = Router(node, *sizes)
        if earlier := self._earlier_round(node.inputs[0], router):
            earlier.chosen += router.chosen
            return earlier
        self.routers.append(router)
        return router

    def _earlier_round(self, scores: Tensor, router: Router) -> Router | None:
        """Some routers take the best expert, hide it, and choose again."""
        for _ in range(_MOST_STEPS_BETWEEN_CHOICES):
            if (node := made_from(scores).producer) is None or node.record.contracts:
                return None
            for earlier in filter(None, map(self.routes.get, node.inputs)):
                fits = (earlier.tokens, earlier.options) == (router.tokens, router.options)
                if fits and earlier.chosen + router.chosen < router.options:
                    return earlier
            scores = next((t for t in node.inputs if not t.constant and "float" in t.dtype), scores)
        return None
