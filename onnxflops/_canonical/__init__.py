"""Bring a traced graph to one form, so that its count does not depend on how an exporter spelled it."""

from __future__ import annotations

from collections.abc import Callable

from onnxflops._canonical.editor import Editor
from onnxflops._canonical.fold_affine import fold_affine
from onnxflops._canonical.space_to_batch import undo_space_to_batch
from onnxflops._graph.ir import Graph, Node

# In order. Folding comes after the fusions, since it would take their constants for biases and scales.
_REWRITES: tuple[Callable[[Editor], None], ...] = (
    fold_affine,
    undo_space_to_batch,
)


def canonicalize(graph: Graph, keep: Callable[[Node], bool]) -> None:
    """Rewrite `graph` in place. Nodes for which `keep` holds are neither fused nor folded."""
    editor = Editor(graph, keep)
    for rewrite in _REWRITES:
        rewrite(editor)
