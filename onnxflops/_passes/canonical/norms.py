"""Functions of a group of elements: the norms and softmax."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from onnxflops._passes.canonical.editor import Editor
from onnxflops._passes.canonical.sampling import SampleRun, Term, Terms, agree
from onnxflops_ir.graph import Array, Node, Tensor
from onnxflops_ir.record import CASTS, has_trait

_MOST_STEPS_BACK = 12  # from a reduction to the function's input
_SAMPLES = np.array([0.3, -1.1, 2.9, 0.8, 1.7, -0.2, 4.1])
_LARGE_SAMPLES = 1e4 * _SAMPLES  # so that no epsilon matters


def fuse_layer_norm(editor: Editor) -> None:
    """And with it group and instance norm, which differ only in their axes."""
    _fuse(editor, "LayerNormalization", _LARGE_SAMPLES, lambda x, _: (x - x.mean()) / x.std(), affine=True)


def fuse_rms_norm(editor: Editor) -> None:
    """It comes after layer norm, whose second half is one."""
    _fuse(editor, "RMSNormalization", _LARGE_SAMPLES, lambda x, _: x / np.sqrt(np.mean(x * x)), affine=True)


def fuse_l2_norm(editor: Editor) -> None:
    _fuse(editor, "LpNormalization", _LARGE_SAMPLES, lambda x, length: x / np.sqrt(np.mean(x * x) * length))


def fuse_softmax(editor: Editor) -> None:
    """With or without the subtraction of the maximum, which is the earlier reduction and so is tried first."""
    _fuse(editor, "Softmax", _SAMPLES, lambda x, length: np.exp(x) / (np.exp(x).mean() * length))


def _fuse(
    editor: Editor, op: str, samples: Array, function: Callable[[Array, int], Array], *, affine: bool = False
) -> None:
    """`function` takes samples and their group's length. With `affine`, its result may be scaled and shifted."""
    terms = Terms(samples)

    @cache
    def matches(term: Term, length: int) -> bool:
        scale = terms.weight("Mul").value if "Mul" in term.roles else 1
        shift = terms.weight("Add").value if "Add" in term.roles else 0
        agrees = agree(term.value, function(samples, length) * scale + shift, 1e-6)
        return (affine or not term.roles) and bool(agrees.all())

    tried: set[Tensor] = set()
    for reduction in [node for node in editor.working_nodes() if node.record.statistic]:
        for start in _upstream(editor, reduction):
            if editor.producer(reduction.outputs[0]) is not reduction:
                break
            if start in tried:
                continue
            tried.add(start)
            run = SampleRun(editor, start, terms)
            for result, term in run.results():
                if matches(term, run.group_length) and (found := run.match(result, comparisons=(0,))):
                    editor.fuse(found.nodes, op, found.inputs, result)
                    break


def _upstream(editor: Editor, node: Node) -> Iterator[Tensor]:
    for _ in range(_MOST_STEPS_BACK):
        tensor = next(tensor for tensor in node.inputs if not tensor.constant)
        yield tensor
        earlier = editor.producer(tensor)
        if (
            earlier is None
            or not (earlier.record.function or has_trait(earlier, CASTS))
            or earlier.outputs[0].shape != tensor.shape
        ):
            return
        node = earlier
