"""Mixtures of experts: which weights are experts, and how many of them one token uses."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

from onnxflops._count.pricing import Priced
from onnxflops._count.repeats import repeated_weights
from onnxflops._count.routing import Router, Routing
from onnxflops._ir.graph import Graph, Node, Tensor
from onnxflops._ops.record import PLUMBING, VIEWS, data_inputs, has_trait, op_of, operands_of
from onnxflops._trace.dataflow import readers_of
from onnxflops._trace.prepared import PreparedModel, Weight

Path = tuple[str, ...]


@dataclass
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
        self._shares: dict[Weight, tuple[int, int]] = {}  # the experts that one token uses, and all of them
        self._behind: dict[Tensor, frozenset[Weight]] = {}
        self._fixed_cost: set[Router] = set()
        self._masked: list[tuple[int, int]] = []  # the MACs and the parameters that only masking throws away
        self._routing = routing = Routing(graph)
        self._chosen_by_ops()
        self._chosen_by_look_ups()
        for bank in self._banks(r for r in routing.routers if r not in self._fixed_cost and r.chosen < r.options):
            self._judge(bank)
        self.notes = list(dict.fromkeys(self.notes))
        if self._masked:
            macs, params = map(sum, zip(*self._masked, strict=True))
            self.notes.append(
                "The model runs every expert on every token and masks the results, and is counted as written. With "
                f"only the chosen experts, a forward pass would take {macs:,} MACs less, and {params:,} fewer "
                "parameters would be active."
            )

    def active_elements(self, weight: Weight) -> int:
        chosen, experts = self._shares.get(self._originals.get(weight, weight), (1, 1))
        return weight.elements * chosen // experts

    @property
    def cost_is_fixed(self) -> bool:
        """Whether each choice that the model's code read sends a fixed number of tokens to experts of one size."""
        read = {router for router in self._routing.routers if router.is_read}
        return bool(read) and read <= self._fixed_cost

    def _share(self, weights: Iterable[Weight], chosen: int, experts: int) -> None:
        for weight in weights:
            self._shares[weight] = min(max(chosen, self._shares.get(weight, (0, 0))[0]), experts), experts

    def _chosen_by_ops(self) -> None:
        for node in self._graph.nodes:
            if (routed := op_of(node).routed) is None or any(tensor.dims is None for tensor in node.inputs):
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
        stacks = [weight for weight in inside if self._is_stack(weight, count)]
        if any(len(self._stored[weight].shape) > 2 for weight in stacks):
            return _Bank(tuple(stacks))
        siblings = [experts for experts in _families(inside, len(scope), router) if len(experts) == count]
        weights = dict.fromkeys(weight for experts in siblings for expert in experts for weight in expert)
        alike = all(len({tuple(w.elements for w in expert) for expert in experts}) == 1 for experts in siblings)
        return _Bank(tuple(weights), alike) if weights else None

    def _is_stack(self, weight: Weight, count: int) -> bool:
        """A router's own matrix has a row for each expert too, but is multiplied whole."""
        if (tensor := self._stored.get(weight)) is None or len(tensor.shape) < 2 or tensor.shape[0] != count:
            return False
        products = [op_of(node).family for node in self._final_readers(tensor) if op_of(node).contracts]
        return not products or (len(tensor.shape) == 3 and "convolution" not in products)

    def _final_readers(self, tensor: Tensor) -> Iterator[Node]:
        for node in self._readers[tensor]:
            if has_trait(node, VIEWS | PLUMBING) and node.outputs:
                yield from self._final_readers(node.outputs[0])
            else:
                yield node

    def _judge(self, bank: _Bank) -> None:
        routers = bank.routers
        chosen, experts = max(router.chosen for router in routers), routers[0].options
        used = {node: weight for weight in bank.weights for node in self._products.get(weight, ())}
        macs = sum(self._macs[node] for node in used)
        if not macs:
            return
        elements = sum(weight.elements for weight in bank.weights)
        # What one expert multiplies a token by. An expert that did not run has matrices where the others have.
        sizes = {weight.elements for weight in used.values()}
        each = sum(weight.elements for weight in bank.weights if weight.elements in sizes) // experts
        if macs == (everything := sum(r.tokens * r.node.runs for r in routers) * experts * each) or (
            macs > everything and not any(router.is_read for router in routers)
        ):
            spared = macs - macs * chosen // experts, elements - elements * chosen // experts
            self._masked += [spared] * (1 + self._repeats[bank.weights[0]])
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
    def _stored(self) -> dict[Weight, Tensor]:
        return {self._named[t.name]: t for t in self._readers if t.name in self._named and t.dims is not None}

    @cached_property
    def _readers(self) -> defaultdict[Tensor, list[Node]]:
        return readers_of(self._graph.nodes)

    @cached_property
    def _macs(self) -> dict[Node, int]:
        return {item.node: item.cost.macs for item in self._priced if item.cost.macs}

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
