"""Why a layer's cost changed, in words."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from math import prod

from onnxflops._compare.layers import Layer
from onnxflops._compare.regrouping import Delta
from onnxflops._report.results import NodeCount, Report, Window
from onnxflops._report.summaries import shape_text

_FACTOR = re.compile(r"(\d[\d,]*) ([a-z][a-z ]*?)(?= ×| MACs)")  # as `Cost.formula` writes it: "9 kernel"
_OF_THE_OUTPUT = {"outputs", "elements", "inputs", "scores"}  # its shape says more
_FACTOR_NAMES = {"channels": "input channels", "depth": "input features", "kernel": "kernel elements"}
_MOST_PHRASES = 3


def reason(row: Delta, before: Report, after: Report) -> str:
    if row.before and row.after:
        phrases = list(dict.fromkeys(_changed(row, row.before, row.after, before, after)))
        words = "; ".join(phrases[:_MOST_PHRASES])
    elif row.flops and row.old_nodes and row.new_nodes:  # its counterpart is part of another layer
        phrases = list(_nodes(row, before.model.format == after.model.format))
        words = "; ".join(phrases[:_MOST_PHRASES]) or "work that the other model divides differently"
    else:
        layer, lacking = (row.before, after) if row.before else (row.after, before)
        assert layer is not None
        words = _unpaired(row, layer, lacking, alike=before.model.format == after.model.format)
    unpriced = _ops(node for layer in (row.before, row.after) if layer for node in layer.uncounted)
    return "; ".join(filter(None, [words, unpriced and f"{unpriced} is uncounted"]))


def _unpaired(row: Delta, layer: Layer, lacking: Report, alike: bool) -> str:
    if layer.main is None and not alike and lacking.params_from == "weight_tensors":
        return f"weights that {lacking.model.name} folds into another layer, or leaves out"
    if layer.nodes and not (row.macs or row.flops or layer.uncounted):
        return f"the weights of work that {lacking.model.name} has in another layer"
    what = "weights, and no counted work"
    if main := layer.main:
        kernel = f" {shape_text(main.window.kernel)}" if main.window else ""
        output = f", output {shape_text(main.output_shape)}" if main.output_shape else ""
        others = _ops(node for node in layer.nodes if node.op != main.op)
        what = f"{main.op}{kernel}{others and f' with {others}'}{output}"
    return f"{'a new layer' if row.after else 'removed'}: {what}"


def _changed(row: Delta, old: Layer, new: Layer, before: Report, after: Report) -> Iterator[str]:
    if (row.macs or row.flops) and (before.convention, before.training) != (after.convention, after.training):
        yield "counted by another rule"
    elif row.macs or row.flops:
        yield from list(_work(row, old, new, before.model.format == after.model.format)) or [
            f"{old.main.formula if old.main else 'free'} → {new.main.formula if new.main else 'free'}"
        ]
    elif row.params:
        yield _parameters(old, new, before, after)


def _parameters(old: Layer, new: Layer, before: Report, after: Report) -> str:
    ours, theirs = old.count.params, new.count.params
    larger, smaller = (after, before) if theirs > ours else (before, after)
    only_one_counts_them = larger.totals.batch_norm_statistics and not smaller.totals.batch_norm_statistics
    if only_one_counts_them and max(ours, theirs) == 2 * min(ours, theirs) and not (old.count.macs or new.count.macs):
        return f"batch-norm statistics, which only {larger.model.name} counts as parameters"
    cause = "" if before.params_from == after.params_from else ", as exporters fold and drop weights"
    return f"other weights for the same work{cause}: {ours:,} → {theirs:,}"


def _work(row: Delta, old: Layer, new: Layer, same_format: bool) -> Iterator[str]:
    if not (old.nodes and new.nodes):
        if not (old.uncounted or new.uncounted):
            free = (old if new.nodes else new).free_nodes
            yield f"{'was' if new.nodes else 'now'} {free[-1].formula if free else 'free'}"
        else:
            yield f"{_ops(old.nodes or new.nodes)} is counted on one side only"
    else:
        yield from _nodes(row, same_format)


def _nodes(row: Delta, same_format: bool) -> Iterator[str]:
    # Exporters write one product as MatMul, Gemm or Einsum, so across formats only the family says what a node is.
    ours, theirs = (_by_kind(nodes, row, same_format) for nodes in (row.old_nodes, row.new_nodes))
    lost, gained = (
        [node for kind in one for node in one[kind][len(other.get(kind, ())) :]]
        for one, other in ((ours, theirs), (theirs, ours))
    )
    pairs = [pair for kind in ours for pair in zip(ours[kind], theirs.get(kind, ()), strict=False)]
    if lost and gained:
        yield f"{_ops(gained)} in place of {_ops(lost)}"
    elif (lost or gained) and ours.keys() == theirs.keys():
        yield f"{_ops(lost or gained)} runs {'more' if gained else 'less'} often"
    elif lost or gained:
        yield f"now with {_ops(gained)}" if gained else f"now without {_ops(lost)}"
    if changed := [(one, other) for one, other in pairs if one.flops != other.flops]:
        yield from _node(*max(changed, key=lambda pair: abs(pair[0].flops - pair[1].flops)))


def _by_kind(own: Iterable[NodeCount], row: Delta, same_format: bool) -> dict[str, list[NodeCount]]:
    only_products = not same_format and row.macs and row.flops in (row.macs, 2 * row.macs)
    nodes: dict[str, list[NodeCount]] = {}
    for node in own:
        if node.macs or not only_products:
            nodes.setdefault(node.family if node.macs or not same_format else node.op, []).append(node)
    return nodes


def _ops(nodes: Iterable[NodeCount]) -> str:
    ops = list(dict.fromkeys(node.op for node in nodes))
    return ", ".join(ops[:_MOST_PHRASES]) + (", …" if len(ops) > _MOST_PHRASES else "")


def _node(old: NodeCount, new: NodeCount) -> Iterator[str]:
    output = list(_output(old, new))
    known = set(_OF_THE_OUTPUT if output else ())
    phrases: list[str] = []
    if old.window and new.window:
        phrases += _window(old.window, new.window)
        known |= {"kernel", "channels"} if old.window.groups != new.window.groups else {"kernel"}
    ours, theirs = _factors(old), _factors(new)
    for name, size in ours.items():
        if name not in known and theirs.get(name, size) != size:
            phrases.append(_more_or_fewer(_FACTOR_NAMES.get(name, name), size, theirs[name]))
    phrases += output
    if not phrases and old.op != new.op:
        phrases.append(f"{new.op} in place of {old.op}")
    yield from phrases or [f"{old.formula} → {new.formula}"]


def _factors(node: NodeCount) -> dict[str, int]:
    return {name: int(size.replace(",", "")) for size, name in _FACTOR.findall(node.formula)}


def _more_or_fewer(what: str, old: int, new: int) -> str:
    return f"{'more' if new > old else 'fewer'} {what}, {old:,} → {new:,}"


def _window(old: Window, new: Window) -> Iterator[str]:
    growth = prod(new.kernel) - prod(old.kernel)
    kernel = "a wider kernel" if growth > 0 else "a narrower kernel" if growth else "another kernel"
    for words, ours, theirs in (
        (kernel, old.kernel, new.kernel),
        ("another stride", old.stride, new.stride),
        ("another dilation", old.dilation, new.dilation),
    ):
        # TensorFlow runs a convolution of one axis as one of two.
        if ours != theirs and (len(ours) == len(theirs) or prod(ours) != prod(theirs)):
            yield f"{words}, {shape_text(ours)} → {shape_text(theirs)}"
    if old.groups != new.groups:
        yield _more_or_fewer("groups", old.groups, new.groups)


def _output(old: NodeCount, new: NodeCount) -> Iterator[str]:
    ours, theirs = old.output_shape, new.output_shape
    if not (ours and theirs) or prod(ours) == prod(theirs):
        return
    if old.family == new.family == "matmul" and prod(ours[:-1]) == prod(theirs[:-1]):
        yield _more_or_fewer("output features", ours[-1], theirs[-1])
    elif old.macs and old.window and new.window and (ours[0], ours[2:]) == (theirs[0], theirs[2:]):
        yield _more_or_fewer("output channels", ours[1], theirs[1])
    else:
        size = "larger" if prod(theirs) > prod(ours) else "smaller"
        yield f"a {size} output, {shape_text(ours)} → {shape_text(theirs)}"
