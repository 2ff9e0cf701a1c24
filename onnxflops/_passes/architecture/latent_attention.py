"""Attend to a cache of latents directly, where the code first multiplies all of it into keys and values.

With keys = latents × Wk, the scores are (queries × Wk transposed) × latents, and likewise for the values. So the
weights meet each query once, and every head works on the same latents.
"""

from __future__ import annotations

from dataclasses import replace

from onnxflops._passes.attention import attention_at
from onnxflops._trace.dataflow import live_nodes, readers_of
from onnxflops_ir.graph import Graph, Node, Tensor, data_inputs


def absorb_latent_attention(graph: Graph) -> bool:
    """Edits the graph, and returns whether it changed."""
    readers = readers_of(graph.nodes)
    replacements: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if node.op == "Softmax" and (attention := attention_at(node, readers)) and attention.with_values:
            replacements |= _absorbed(attention.to_softmax[0], attention.with_values[0])
    if replacements:
        graph.nodes = [new for node in graph.nodes for new in replacements.get(node, [node])]
        graph.nodes = live_nodes(graph)
    return bool(replacements)


def _absorbed(scoring: Node, mixing: Node) -> dict[Node, list[Node]]:
    """The nodes to put in place of attention's two products, where that is the cheaper order."""
    if scoring.op != "MatMul" or mixing.op != "MatMul":
        return {}
    (query, key), (weights, value) = scoring.inputs, mixing.inputs
    if any(len(tensor.dims or ()) != 4 for tensor in (query, key, value)):
        return {}
    (batch, heads, queries, key_width), (_, _, keys, value_width) = query.shape, value.shape
    expanded, *others = _sources(value) or [value]
    expansion = expanded.producer
    if others or expansion is None or expansion.op not in ("MatMul", "Gemm") or not expansion.inputs[1].constant:
        return {}
    latents, key_parts = expansion.inputs[0], _sources(key)
    rank, columns = latents.shape[-1], expanded.shape[-1]
    if expanded not in key_parts or latents.size != batch * keys * rank:
        return {}
    width = key_width - (columns // heads - value_width) + rank  # the key's own part, such as a rotary one, stays
    as_written = keys * rank * columns + heads * queries * keys * (key_width + value_width)
    if queries * rank * columns + heads * queries * keys * (width + rank) >= as_written:
        return {}
    nodes: list[Node] = []

    def add(like: Node, inputs: list[Tensor], result: Tensor) -> Tensor:
        nodes.append(replace(like, inputs=inputs, outputs=[result]))
        result.producer = nodes[-1]
        return result

    def tensor(name: str, *shape: int) -> Tensor:
        return Tensor(f"{scoring.name}/{name}", shape, query.dtype)

    def view(result: Tensor, *parts: Tensor) -> Tensor:
        return add(
            Node(result.name, "Identity", "", [], [], origin=scoring.origin, outer=scoring.outer), [*parts], result
        )

    rows = view(tensor("rows", batch * queries, rank), query)
    product = add(expansion, [rows, *expansion.inputs[1:]], tensor("absorbed", batch * queries, columns))
    wide_query = view(tensor("queries", batch, heads, queries, width), product)
    shared_key = view(tensor("keys", batch, 1, width, keys), latents, *(x for x in key_parts if x is not expanded))
    add(scoring, [wide_query, shared_key], scoring.outputs[0])
    scoring_nodes = len(nodes)
    shared_value = view(tensor("values", batch, 1, keys, rank), latents)
    view(mixing.outputs[0], add(mixing, [weights, shared_value], tensor("mixed", batch, heads, queries, rank)))
    return {scoring: nodes[:scoring_nodes], mixing: nodes[scoring_nodes:]}


def _sources(tensor: Tensor) -> list[Tensor]:
    """The activations from which this one is made by moving data alone."""
    found, pending = {tensor: None}, [tensor]
    while pending:
        if (node := pending.pop().producer) is not None and _only_moves(node):
            parts = [part for part in data_inputs(node) if not part.constant and part not in found]
            found.update(dict.fromkeys(parts))
            pending += parts
    return [part for part in found if part.producer is None or not _only_moves(part.producer)]


def _only_moves(node: Node) -> bool:
    """A write into a part of a tensor is a scatter."""
    return node.record.family == "free" or node.op.startswith("Scatter")
