"""Which layer of one model is which layer of the other.

Names cannot simply be trusted: frameworks number their layers, so that after an insertion a name means another layer.
The pairing is the one with the fewest and smallest edits, and there a name's words count for much and its numbers only
break ties.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Hashable, Sequence, Set

from onnxflops._compare.edit_path import cheapest_path
from onnxflops._compare.layers import Layer

Pair = tuple[Layer | None, Layer | None]

_UNPAIRED = 10  # the cost of an added or a removed layer, against which those below are set
_WEIGHTS = {"family": 2 * _UNPAIRED + 1, "surviving stem": 9, "work": 5, "params": 2, "sizes": 1, "op": 1, "stem": 1}


def aligned(old: Sequence[Layer], new: Sequence[Layer]) -> list[Pair]:
    """Every layer once, with its counterpart or None, in the order of the models."""
    surviving = {layer.stem for layer in old} & {layer.stem for layer in new}
    ours, theirs = ([_features(layer, surviving) for layer in layers] for layers in (old, new))
    steps = cheapest_path(ours, theirs, list(_WEIGHTS.values()), _UNPAIRED)
    in_order = [(None if i is None else old[i], None if j is None else new[j]) for i, j in steps]
    pairs = [(one, other) for one, other in in_order if one and other]

    partners = _edited_in_place(old, new)
    settled = set(partners.values())
    partners |= {
        one: other
        for one, other in pairs
        if (one.name == other.name or one.work == other.work) and one not in partners and other not in settled
    }
    # Formats list parallel branches in different orders.
    _pair_rest(partners, old, new, lambda layer: (layer.name, layer.work))
    renumbered = _renumbered_stems(partners, old, new)
    _pair_rest(partners, old, new, lambda layer: layer if layer.stem in renumbered else (layer.name, layer.family))
    _pair_rest(partners, old, new, lambda layer: layer.content)
    _pair_rest(partners, old, new, lambda layer: layer.work)
    taken = set(partners.values())
    partners |= {one: other for one, other in pairs if one not in partners and other not in taken}
    _pair_rest(partners, old, new, lambda layer: layer.name)
    # The order above may have given up two products for the sake of their activations.
    places = _after_which_product(old, {one: one for one in partners})
    places |= _after_which_product(new, {other: one for one, other in partners.items()})
    _pair_rest(partners, old, new, lambda layer: (layer.family, places[layer]) if layer.count.macs else layer)

    taken = set(partners.values())
    result: list[Pair] = []
    for before, after in in_order:
        if before:
            result.append((before, partners.get(before)))
        if after and after not in taken:
            result.append((None, after))
    return result


def _features(layer: Layer, surviving: Set[str]) -> tuple[Hashable, ...]:
    """In the order of `_WEIGHTS`, and then the name."""
    count = layer.count
    return (
        layer.family,
        layer.stem if layer.stem in surviving else None,
        count.macs or count.flops,
        count.params,
        layer.sizes,
        layer.main and layer.main.op,
        layer.stem,
        layer.name,
    )


def _edited_in_place(old: Sequence[Layer], new: Sequence[Layer]) -> dict[Layer, Layer]:
    """Where a stem keeps all its names, nothing was renumbered, even if a widened `fc1` looks like the old `fc2`."""
    stems: dict[str, tuple[list[Layer], list[Layer]]] = {}
    for side, layers in enumerate((old, new)):
        for layer in layers:
            stems.setdefault(layer.stem, ([], []))[side].append(layer)
    partners: dict[Layer, Layer] = {}
    for ours, theirs in stems.values():
        keeps_names = [(x.name, x.family) for x in ours] == [(x.name, x.family) for x in theirs]
        if keeps_names and Counter(x.work for x in ours) != Counter(x.work for x in theirs):
            partners.update(zip(ours, theirs, strict=True))
    return partners


def _after_which_product(layers: Sequence[Layer], paired: dict[Layer, Layer]) -> dict[Layer, Layer | None]:
    """For each layer, what `paired` gives for the last one with MACs before it."""
    places: dict[Layer, Layer | None] = {}
    last = None
    for layer in layers:
        places[layer] = last
        last = paired.get(layer, last) if layer.count.macs else last
    return places


def _renumbered_stems(partners: dict[Layer, Layer], old: Sequence[Layer], new: Sequence[Layer]) -> set[str]:
    one_sided = {layer.name for layer in old} ^ {layer.name for layer in new}
    shifted = {one.stem for one, other in partners.items() if one.name != other.name}
    return shifted | {layer.stem for layer in (*old, *new) if layer.name in one_sided}


def _pair_rest(
    partners: dict[Layer, Layer], old: Sequence[Layer], new: Sequence[Layer], key: Callable[[Layer], Hashable]
) -> None:
    taken = set(partners.values())
    waiting: dict[Hashable, deque[Layer]] = {}
    for layer in new:
        if layer not in taken:
            waiting.setdefault(key(layer), deque()).append(layer)
    for layer in old:
        if layer not in partners and (alike := waiting.get(key(layer))):
            partners[layer] = alike.popleft()
