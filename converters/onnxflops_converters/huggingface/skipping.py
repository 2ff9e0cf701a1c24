"""Record a decoder's later passes without running the blocks that its first step showed to be repeats."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

from onnxflops_converters.pytorch.recording.tape import Tape, numbered
from onnxflops_converters.pytorch.stock import number_of, settings_of
from onnxflops_ir.network import Repeat
from onnxflops_ir.origin import LayerPath
from onnxflops_ir.training import block_in

_FEW = 7  # a list in a configuration that is longer may have an entry for each block


def block_settings(model: Any) -> dict[LayerPath, Hashable]:
    """For each numbered block, all that could make it differ from another at a longer context, such as a window."""
    config = vars(model.config.get_text_config(decoder=True))
    lists = {key: x for key, x in config.items() if isinstance(x, list | tuple)}
    blocks = filter(None, {block_in(tuple(name.split("."))) for name, _ in model.named_modules()})
    return {
        block: (*(_entry(key, items, number_of(block)) for key, items in lists.items()), settings_of(model, block))
        for block in blocks
    }


def _entry(key: str, items: Sequence[Any], index: int) -> Hashable:
    """What a list in the configuration says of a block: its own entry, and whether it is among the listed layers."""
    return len(items) > _FEW and repr(items[index : index + 1]), "layer" in key and index in items


class Skipping:
    """Holds for one recording. The model is borrowed, so the replaced `forward`s do not stay."""

    def __init__(self, model: Any, tape: Tape, repeats: Sequence[Repeat]) -> None:
        self.skipped: list[Repeat] = []  # so far, each with the names that its calls would have had
        self.copies = Counter(repeat.like for repeat in repeats)
        self._tape = tape
        self._uses: dict[LayerPath, tuple[Mapping[str, int], Mapping[str, int]]] = {}  # before and after a block
        self._result: Any = None
        for path in self.copies:
            block = model.get_submodule(".".join(path))
            block.forward = partial(self._run, path, block.forward)
        for repeat in repeats:
            model.get_submodule(".".join(repeat.path)).forward = partial(self._skip, repeat)

    def _run(self, path: LayerPath, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        before = self._tape.uses.copy()
        self._result = forward(*args, **kwargs)
        self._uses[path] = before, self._tape.uses.copy()
        return self._result

    def _skip(self, repeat: Repeat, /, *args: Any, **kwargs: Any) -> Any:
        (before, after), uses, names = self._uses[repeat.like], self._tape.uses, {}
        for op, end in after.items():
            for use in range(before.get(op, 0), end):
                names[numbered(op, use)] = numbered(op, uses[op])
                uses[op] += 1
        self.skipped.append(repeat._replace(source_nodes=names))
        return self._result
