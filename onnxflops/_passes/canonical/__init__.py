"""Bring a traced graph to one form, so that its count does not depend on how an exporter wrote it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from onnxflops._passes.canonical.activations import fuse_activations
from onnxflops._passes.canonical.attention import fuse_attention
from onnxflops._passes.canonical.editor import Editor
from onnxflops._passes.canonical.fold_affine import fold_affine
from onnxflops._passes.canonical.log_sum_exp import fuse_log_sum_exp
from onnxflops._passes.canonical.norm_affine import absorb_norm_affine
from onnxflops._passes.canonical.norms import fuse_l2_norm, fuse_layer_norm, fuse_rms_norm, fuse_softmax
from onnxflops._passes.canonical.not_equal import fuse_not_equal
from onnxflops._passes.canonical.preprocessing import merge_preprocessing
from onnxflops._passes.canonical.selection import fuse_select
from onnxflops._passes.canonical.shape_only import drop_shape_only_work
from onnxflops._passes.canonical.space_to_batch import undo_space_to_batch
from onnxflops._passes.canonical.unit_scale import drop_unit_scales
from onnxflops_ir.graph import Graph, Node

_Rewrite = Callable[[Editor], None]
Keep = Callable[[Node], bool]  # nodes for which it holds are neither fused nor folded

# Each in order. Folding comes after the fusions, since it would take their constants for biases and scales.
_FUSIONS = (
    fuse_select,
    fuse_not_equal,
    fuse_layer_norm,
    fuse_rms_norm,
    fuse_l2_norm,
    absorb_norm_affine,
    fuse_softmax,
    fuse_log_sum_exp,
    fuse_activations,
    fuse_attention,
)
_FOLDS = (drop_unit_scales, merge_preprocessing, fold_affine, undo_space_to_batch, drop_shape_only_work)


def fused(graph: Graph, keep: Keep) -> Graph:
    """With one node for each function that was decomposed."""
    return _rewritten(graph, keep, _FUSIONS)


def folded(graph: Graph, keep: Keep) -> Graph:
    """With the nodes marked free that fold into a neighbour. A scale that the graph trains does not."""
    return _rewritten(graph, keep, _FOLDS)


def canonical(graph: Graph, keep: Keep) -> Graph:
    return _rewritten(graph, keep, _FUSIONS + _FOLDS)


def _rewritten(graph: Graph, keep: Keep, rewrites: Sequence[_Rewrite]) -> Graph:
    editor = Editor(graph.copy(), keep)
    for rewrite in rewrites:
        rewrite(editor)
        editor.settle()
    return editor.graph
