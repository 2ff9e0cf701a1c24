"""Mixtures of experts: which weights are experts, and how many of them one token uses."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

from onnxflops._count.pricing import Priced
from onnxflops._count.repeats import repeated_weights
from onnxflops._passes.routing import Router, Routing
from onnxflops._trace.prepared import PreparedModel
from onnxflops_ir.graph import Graph, Node, Shape, Tensor, data_inputs, operands_of
from onnxflops_ir.network import Weight
from onnxflops_ir.record import PLUMBING, VIEWS, has_trait

Path = tuple[str, ...]
_LOOPED = (
    "The code loops over its experts at {}. The MACs hold whichever are chosen; the bytes, each expert's row and the "
    "loop's own bookkeeping are those of one choice."
)
_MEASURED = "What runs depends on a choice that the model makes, first at {}, so the count holds for this run."


@dataclass(eq=False, repr=False)
class _Bank:
    """Experts that the graph names one by one, or all at once: modules side by side, or stacked weights."""

    weights: tuple[Weight, ...]
    alike: bool = True
    routers: list[Router] = field(default_factory=list)


class Experts:
    def __init__(self, graph: Graph, prepared: PreparedModel, priced: Sequence[Priced]) -> None:
        """`priced` is the forward pass of `graph`."""
        self.notes: list[str] = []
        self.picked: dict[Tensor, Tensor] = {}  # experts' weights that were looked up, and their stack
        self._graph, self._weights, self._priced = graph, prepared.weights, priced
        self._originals = repeated_weights(prepared)
        self._repeats = Counter(self._originals.values())
        self._active: dict[Weight, int] = {}
        self._behind: dict[Tensor, frozenset[Weight]] = {}
        self._fixed_cost: set[Router] = set()
        self._masked: list[tuple[int, int]] = []  # the MACs and the parameters that only masking throws away
        self._routing = routing = Routing(graph)
        self._chosen_by_ops()
        self._chosen_by_look_ups()
        for bank in self._banks(r for r in routing.routers if r not in self._fixed_cost and r.chosen < r.options):
            self._judge(bank)
        self.notes = list(dict.fromkeys(self.notes))
        self.measured_at = prepared.measured_at  # unless what the code read there cannot change the MACs
        if prepared.steady_routing:
            read = {router for router in routing.routers if router.is_read}
            is_fixed = bool(read) and read <= self._fixed_cost
            self.notes.append((_LOOPED if is_fixed else _MEASURED).format(prepared.measured_at))
            self.measured_at = "" if is_fixed else prepared.measured_at
        if self._masked:
            macs, params = map(sum, zip(*self._masked, strict=True))
            self.notes.append(
                "The model runs every expert on every token and masks the results, and is counted as written. With "
                f"only the chosen experts, a forward pass would take {macs:,} MACs less, and {params:,} fewer "
                "parameters would be active."
            )

    def active_elements(self, weight: Weight) -> int:
        return (
            self._active.get(self._originals.get(weight, weight), weight.elements) if self._active else weight.elements
        )

    def _share(self, weights: Iterable[Weight], chosen: int, experts: int) -> None:
        """Of experts that lie in weights of their own, each gets an equal share, rounded so that the sum is right."""
        remainder = 0
        for weight in weights:
            share, remainder = divmod(weight.elements * min(chosen, experts) + remainder, experts)
            self._active[weight] = max(share, self._active.get(weight, 0))

    def _chosen_by_ops(self) -> None:
        for node in self._graph.nodes:
            if (routed := node.record.routed) is None or any(tensor.dims is None for tensor in node.inputs):
                continue
            stacks, _, chosen, route = routed(node)
            if router := None if route is None else self._routing.routes.get(route):
                chosen = chosen or router.chosen
                self._fixed_cost.add(router)
            if chosen:
                self._share((w for t in stacks for w in self._weights_behind(t)), chosen, stacks[0].shape[0])
            else:
                self.notes.append("No router shows how many experts a token uses, so all count as active.")

    def _chosen_by_look_ups(self) -> None:
        picks = self._routing.picks
        for node in self._graph.nodes if picks else ():
            operands = operands_of(node).values()
            if any(not tensor.constant and tensor not in picks for tensor in operands):
                matrices = (pick for t in operands for pick in picks.get(t, ()) if len(pick.table.shape) > 2)
                self._fixed_cost.update(pick.router for pick in matrices)
        for tensor, sources in picks.items():  # with their biases and scales
            if all(pick.router in self._fixed_cost and self._weights_behind(pick.table) for pick in sources):
                self.picked[tensor] = max((pick.table for pick in sources), key=lambda table: table.size)
                for pick in sources:
                    self._share(self._weights_behind(pick.table), pick.router.chosen, pick.options)

    def _banks(self, routers: Iterable[Router]) -> Iterable[_Bank]:
        """A router's experts lie in its own layer, or else beside it."""
        banks: dict[tuple[Weight, ...], _Bank] = {}
        bank_in = cache(self._bank_in)
        for router in routers:
            if router.is_read or router.weighs:
                path, count = router.node.origin.path, router.options
                own = path if path in self._below else path[:-1]  # a row of one op is no layer
                if bank := bank_in(own, own, count) or bank_in(path[:-1], own, count):
                    banks.setdefault(bank.weights, bank).routers.append(router)
        return banks.values()

    def _bank_in(self, scope: Path, router: Path, count: int) -> _Bank | None:
        inside = self._below.get(scope, [])
        if matrices := [weight for weight in inside if self._stacks_matrices(weight, count)]:
            biases = (weight for weight in inside if weight not in self._products)
            return _Bank((*matrices, *(w for w in biases if self._shapes.get(w, ())[:-1] == (count,))))
        siblings = [experts for experts in _families(inside, len(scope), router) if len(experts) == count]
        weights = dict.fromkeys(weight for experts in siblings for expert in experts for weight in expert)
        alike = all(len({tuple(w.elements for w in expert) for expert in experts}) == 1 for experts in siblings)
        return _Bank(tuple(weights), alike) if weights else None

    def _stacks_matrices(self, weight: Weight, count: int) -> bool:
        """It is multiplied one expert's part at a time, or else whole, with the experts as a batch."""
        products = self._products.get(weight, ())
        parts = {t.size for node in products for t in operands_of(node).values() if weight in self._weights_behind(t)}
        shape = self._shapes.get(weight, (0,))
        is_batch = len(shape) == 3 and shape[0] == count and all(n.record.family != "convolution" for n in products)
        return bool(parts) and (is_batch or (parts == {weight.elements // count} and shape[0] % count == 0))

    def _judge(self, bank: _Bank) -> None:
        routers = bank.routers
        chosen, experts = max(router.chosen for router in routers), routers[0].options
        used = {node: weight for weight in bank.weights for node in self._products.get(weight, ())}
        macs = sum(self._macs[node] for node in used)
        if not macs:
            return
        elements = sum(weight.elements for weight in bank.weights)
        # What one expert multiplies a token by. An expert that did not run has matrices where the others have.
        ran = set(used.values())
        sizes = {weight.elements for weight in ran}
        matrices = [weight.elements for weight in bank.weights if weight.elements in sizes]
        each = max(sum(matrices) // experts, 1)
        everything = sum(router.tokens * router.node.runs for router in routers) * experts * each
        # A router that chooses for a whole image or sequence sends more than one row with each choice.
        is_selective = any(router.is_read and (router.selects or len(ran) < len(matrices)) for router in routers)
        if macs == everything or (macs > everything and not is_selective):
            spared = macs - macs * chosen // experts, elements - elements * chosen // experts
            blocks = 1 + self._repeats[bank.weights[0]]
            self._masked += [spared] * blocks if any(router.weighs for router in routers) else []
            return
        if min(map(self._places.__getitem__, used)) < self._places[routers[0].node]:
            return
        self._share(bank.weights, chosen, experts)
        if not bank.alike:
            self.notes.append("The experts differ in size, so the active parameters are those of an average choice.")
        elif macs % (sum(r.tokens * r.chosen * r.node.runs for r in routers) * each) == 0:
            self._fixed_cost.update(routers)

    def _weights_behind(self, tensor: Tensor) -> frozenset[Weight]:
        """Those from which a constant was made."""
        if tensor not in self._behind:
            found, pending, visited = set(), [tensor], {tensor}
            while pending:
                source = pending.pop()
                if source.name in self._named:
                    found.add(self._named[source.name])
                elif (node := source.producer) and (source.constant or has_trait(node, VIEWS | PLUMBING)):
                    pending += (earlier := set(data_inputs(node)) - visited)
                    visited |= earlier
            self._behind[tensor] = frozenset(found)
        return self._behind[tensor]

    @cached_property
    def _named(self) -> dict[str, Weight]:
        return {name: weight for weight in self._weights for name in weight.tensors}

    @cached_property
    def _shapes(self) -> dict[Weight, Shape]:
        tensors = (tensor for node in self._graph.nodes for tensor in node.inputs)
        return {self._named[t.name]: t.dims for t in tensors if t.name in self._named and t.dims is not None}

    @cached_property
    def _places(self) -> dict[Node, int]:
        return {node: place for place, node in enumerate(self._graph.nodes)}

    @cached_property
    def _macs(self) -> dict[Node, int]:
        return {item.node: item.cost.macs for item in self._priced if item.cost.macs and item.node in self._places}

    @cached_property
    def _products(self) -> dict[Weight, list[Node]]:
        products = defaultdict(list)
        for node in self._macs:
            for tensor in operands_of(node).values():
                for weight in self._weights_behind(tensor):
                    products[weight].append(node)
        return products

    @cached_property
    def _below(self) -> dict[Path, list[Weight]]:
        below = defaultdict(list)
        for weight in self._weights:
            for depth in range(len(weight.path) + 1):
                below[weight.path[:depth]].append(weight)
        return below


def _families(weights: Sequence[Weight], depth: int, router: Path) -> Iterator[list[list[Weight]]]:
    """The weights of each set of layers that have one parent and differ only in a number, the outermost first."""
    children: defaultdict[str, list[Weight]] = defaultdict(list)
    for weight in weights:
        if len(weight.path) > depth:
            children[weight.path[depth]].append(weight)
    families: defaultdict[str, list[list[Weight]]] = defaultdict(list)
    for name, own in children.items():
        if name[-1:].isdigit() and own[0].path[: depth + 1] != router[: depth + 1]:
            families[name.rstrip("0123456789")].append(own)
    yield from families.values()
    for name, own in children.items():
        if not name[-1:].isdigit():
            yield from _families(own, depth + 1, router)
