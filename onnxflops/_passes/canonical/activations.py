"""Functions of single elements. Every run of pointwise ops is tried, whichever ops it holds."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from onnxflops._ops.activation import sigmoid
from onnxflops._ops.elementwise import erf
from onnxflops._passes.canonical.editor import Editor
from onnxflops._passes.canonical.sampling import SampleRun, Term, Terms, agree
from onnxflops_ir.graph import Array, Tensor
from onnxflops_ir.record import SATURATES, SCALES, SHIFTS, VIEWS, has_trait

# The far ones show a smooth departure, such as a soft cap.
_FAR = np.array([30, 1e2, 1e3, 1e5, 1e9])
_X = np.concatenate([np.linspace(-5, 5, 41), [-12, 7, 12], _FAR, -_FAR])
_AT_MINUS_ONE, _AT_A_QUARTER, _AT_FARTHEST = 16, 21, int(_X.argmax())
_ROUNDED = 1.5e-3  # wide enough for constants that were rounded to float16
_EXACT = 1e-6
_MOST_STEPS_OF_HARD_SIGMOID = 4  # before its scale


class KnownFunction(NamedTuple):
    op: str
    values: Array
    tolerance: float = _ROUNDED
    comparisons: tuple[int, ...] = (0,)  # how many a decomposition may make for one element
    roles: frozenset[str] = frozenset()
    alpha: float | None = None
    after_contraction: bool = False


def _hard_sigmoid(x: Array) -> Array:
    return np.asarray(np.clip(x / 6 + 0.5, 0, 1))


# One that holds another comes before it.
_FIXED = (
    KnownFunction("Gelu", 0.5 * _X * (1 + erf(_X / np.sqrt(2)))),
    KnownFunction("Gelu", 0.5 * _X * (1 + np.tanh(np.sqrt(2 / np.pi) * (_X + 0.044715 * _X**3)))),
    KnownFunction("HardSwish", _X * _hard_sigmoid(_X), comparisons=(1, 2)),
    KnownFunction("HardSigmoid", _hard_sigmoid(_X), comparisons=(1, 2)),
    # TFLite moves the shift by 3 into the bias.
    KnownFunction("HardSigmoid", _hard_sigmoid(_X - 3), comparisons=(1, 2), after_contraction=True),
    KnownFunction("Swish", _X * sigmoid(_X), _EXACT),
)


def fuse_activations(editor: Editor) -> None:
    terms = Terms(_X)
    function_of = cache(lambda term: _function_of(term, terms))
    found = []
    for start in _starts(editor):
        run = SampleRun(editor, start, terms)
        for result, term in run.results():
            if (match := function_of(term)) is None:
                continue
            rank, function = match
            if function.after_contraction and not _follows_contraction(editor, start):
                continue
            if subgraph := run.match(result, function.comparisons):
                found.append((rank, len(subgraph.nodes), function, subgraph))
    # The shortest first, which leaves the casts at either end where they are.
    for _, _, function, (nodes, inputs, result) in sorted(found, key=lambda item: item[:2]):
        attributes = {} if function.alpha is None else {"alpha": function.alpha}
        editor.fuse(nodes, function.op, inputs, result, "", **attributes)


def _starts(editor: Editor) -> list[Tensor]:
    pointwise = (node for node in editor.working_nodes() if node.record.function)
    read = [tensor for node in pointwise for tensor in node.inputs if not tensor.constant]
    # Each reader may have a cast of its own.
    starts = dict.fromkeys([source for tensor in dict.fromkeys(read) for source in _through_casts(editor, tensor)])
    return [start for start in starts if _may_start(editor, start)]


def _may_start(editor: Editor, tensor: Tensor) -> bool:
    """Each function here reads its input twice, except for a hard sigmoid, which scales it by one number."""
    for _ in range(_MOST_STEPS_OF_HARD_SIGMOID):
        if len(readers := editor.readers(tensor)) != 1:
            return bool(readers)
        (node,) = readers
        if node.record.traits & (SCALES | VIEWS) or node.op == "HardSigmoid" or node.inputs.count(tensor) > 1:
            return True
        if not node.record.function or node.record.traits & SATURATES:
            return False
        tensor = node.outputs[0]
    return True


def _through_casts(editor: Editor, tensor: Tensor) -> list[Tensor]:
    found = [tensor]
    while (node := editor.producer(tensor)) and node.record.traits & VIEWS and node.inputs[0].dims == tensor.dims:
        found.append(tensor := node.inputs[0])
    return found


def _function_of(term: Term, terms: Terms) -> tuple[int, KnownFunction] | None:
    # At large inputs each function here tends to its input or to 1, which rules most terms out at once.
    far = float(term.value[_AT_FARTHEST])
    if abs(far - 1) > 0.01 and abs(far / _FAR[-1] - 1) > 0.01:
        return None
    overflowed = np.isnan(term.value) & (np.abs(_X) >= _FAR[0])  # as exp(x) / (1 + exp(x)) does
    with np.errstate(all="ignore"):
        for rank, function in enumerate(_candidates(term, terms)):
            agrees = agree(term.value, function.values, function.tolerance)
            if function.roles == term.roles and (agrees | overflowed).all():
                return rank, function
    return None


def _candidates(term: Term, terms: Terms) -> Iterator[KnownFunction]:
    yield from _FIXED
    for sign in (1, -1):  # the stored weight may be the slope or its negative
        values = np.maximum(_X, 0) + sign * terms.weight("Mul").value * np.minimum(_X, 0)
        yield KnownFunction("PRelu", values, _EXACT, comparisons=(1, 2), roles=frozenset(["Mul"]))
    slope = -float(term.value[_AT_MINUS_ONE])  # of a PReLU that has only one
    if slope:
        leaky = np.maximum(_X, 0) + slope * np.minimum(_X, 0)
        yield KnownFunction("LeakyRelu", leaky, _EXACT, comparisons=(2,), alpha=slope)
    if 0.5 < (gate := term.value[_AT_A_QUARTER] * 4) < 1:  # x * sigmoid(alpha * x), solved for alpha
        alpha = 4 * float(np.log(gate / (1 - gate)))
        yield KnownFunction("Swish", _X * sigmoid(alpha * _X), _EXACT, alpha=alpha)


def _follows_contraction(editor: Editor, tensor: Tensor) -> bool:
    """With nothing between them that an exporter does not fold."""
    while (node := editor.producer(tensor)) is not None:
        if node.record.absorbs_scale:
            return True
        varying = [item for item in node.inputs if not item.constant]
        if len(varying) > 1 or not (has_trait(node, VIEWS | SCALES | SHIFTS) or node.record.statistics):
            return False
        tensor = varying[0]
    return False
