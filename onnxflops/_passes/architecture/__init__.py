"""Rewrite a model that was built from its configuration to what its architecture needs, as engines run it."""

from __future__ import annotations

from onnxflops._passes.architecture.latent_attention import absorb_latent_attention
from onnxflops._passes.architecture.routed_experts import route_experts
from onnxflops_ir.graph import Graph

_REWRITES = {
    route_experts: "Each token is counted for the experts that it is sent to. transformers' own code runs every "
    "expert on every token and masks the results.",
    absorb_latent_attention: "A step attends to the cache's latents directly, as serving engines do. transformers' own "
    "code expands the whole cache into keys and values in every step.",
}
NOTES = frozenset(_REWRITES.values())


def as_architecture_needs(written: Graph) -> tuple[Graph, list[str]]:
    """The graph, and a note for each way in which it differs from the code."""
    graph = written.copy()
    notes = [note for rewrite, note in _REWRITES.items() if rewrite(graph)]
    if not notes:
        return written, []
    for node in graph.nodes:
        node.stands_for = ()  # it is the graph as written from here on
    return graph, notes
