"""Bring a traced graph to one form, so that its count does not depend on how an exporter spelled it."""

from __future__ import annotations

from collections.abc import Callable

from onnxflops._ir.graph import Graph, Node
from onnxflops._passes.canonical.attention import fuse_attention
from onnxflops._passes.canonical.editor import Editor
from onnxflops._passes.canonical.fold_affine import fold_affine
from onnxflops._passes.canonical.gelu import fuse_gelu
from onnxflops._passes.canonical.hard_swish import fuse_hard_swish
from onnxflops._passes.canonical.l2_norm import fuse_l2_norm
from onnxflops._passes.canonical.layer_norm import fuse_layer_norm
from onnxflops._passes.canonical.norm_affine import absorb_norm_affine
from onnxflops._passes.canonical.prelu import fuse_prelu
from onnxflops._passes.canonical.rms_norm import fuse_rms_norm
from onnxflops._passes.canonical.silu import fuse_silu
from onnxflops._passes.canonical.softmax import fuse_softmax
from onnxflops._passes.canonical.space_to_batch import undo_space_to_batch
from onnxflops._passes.canonical.unit_scale import drop_unit_scales

# In order. Folding comes after the fusions, since it would take their constants for biases and scales.
_REWRITES: tuple[Callable[[Editor], None], ...] = (
    fuse_layer_norm,
    fuse_rms_norm,
    fuse_l2_norm,
    absorb_norm_affine,
    fuse_softmax,
    fuse_gelu,
    fuse_silu,
    fuse_hard_swish,
    fuse_prelu,
    fuse_attention,
    drop_unit_scales,
    fold_affine,
    undo_space_to_batch,
)


def canonicalize(graph: Graph, keep: Callable[[Node], bool]) -> None:
    """Rewrite `graph` in place. Nodes for which `keep` holds are neither fused nor folded."""
    editor = Editor(graph, keep)
    for rewrite in _REWRITES:
        rewrite(editor)
        editor.settle()
