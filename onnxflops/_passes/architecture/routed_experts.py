"""Run a stack of experts on the tokens that are sent to them, where the code runs all of them on every token."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from onnxflops._passes.routing import Router, Routing
from onnxflops._trace.dataflow import readers_of
from onnxflops_ir.graph import INTERNAL, Graph, Node, Tensor, data_inputs
from onnxflops_ir.record import POINTWISE, REARRANGES, SCALES, SELECTS, has_trait


def route_experts(graph: Graph) -> bool:
    """Edits the graph, and returns whether it changed."""
    routers = {router.node: router for router in Routing(graph).routers if router.weighs}
    readers = readers_of(graph.nodes) if routers else {}
    products: dict[Node, Router] = {}
    router = None
    for node in graph.nodes if routers else ():
        router = routers.get(node, router)
        if router and _runs_every_expert(node, router):
            products[node] = router
    narrowed: set[Tensor] = set()
    for product, router in products.items():
        for tensor in _with_expert_axis(product, router, readers, narrowed):
            first, *rest = tensor.shape
            tensor.dims = (first // router.options * router.chosen, *rest)
        graph.nodes[graph.nodes.index(product)] = routed = Node(
            product.name, "RoutedMatMul", INTERNAL, [*product.inputs, router.node.outputs[-1]], product.outputs,
            origin=product.origin, outer=product.outer, runs=product.runs,
        )  # fmt: skip
        routed.outputs[0].producer = routed
    return bool(products)


def _runs_every_expert(node: Node, router: Router) -> bool:
    if node.op != "MatMul" or node.is_constant or router.chosen >= router.options:
        return False
    rows, stack = node.inputs
    is_stack = stack.constant and len(stack.dims or ()) == 3 and stack.shape[0] == router.options
    return is_stack and (rows.dims or ())[:-1] == (router.options, router.tokens)


def _with_expert_axis(
    product: Node, router: Router, readers: Mapping[Tensor, Sequence[Node]], found: set[Tensor]
) -> Iterator[Tensor]:
    """The activations around the product that hold a row for each expert and token. They are added to `found`."""
    rows = router.options * router.tokens
    pending = [product.inputs[0], product.outputs[0]]
    while pending:
        tensor = pending.pop()
        if tensor in found or tensor.constant or len(tensor.dims or ()) < 2:
            continue
        if tensor.shape[0] % router.options or tensor.size // tensor.shape[-1] != rows or tensor.shape[-1] == 1:
            continue
        found.add(tensor)
        for node in (tensor.producer, *readers.get(tensor, ())):
            if node is not None and has_trait(node, POINTWISE | REARRANGES | SCALES | SELECTS):
                pending += (*data_inputs(node), *node.outputs)
        yield tensor
