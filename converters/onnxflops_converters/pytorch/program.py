"""The one form that modules, exported programs and TorchScript share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import torch

from onnxflops_converters.common.inputs import PinnedInput
from onnxflops_converters.common.origin import Origin
from onnxflops_converters.pytorch.tensors import storage_key

Tensors = Mapping[str, Any]
_SOURCE = "onnxflops"


@dataclass(frozen=True)
class NodeSource:
    """The op, as the author's model has it, that a traced node spells out. An empty field is not known."""

    module: str = ""
    node: str = ""
    op: str = ""

    @property
    def layer(self) -> str:
        return self.module or self.node

    def origin(self, layer_classes: Mapping[str, str]) -> Origin:
        op, _, overload = self.op.rpartition(".") if self.op.count(".") == 2 else (self.op, "", "")
        path = tuple(self.layer.split("."))
        return Origin(
            "pytorch", op, self.node, path, layer_classes.get(self.layer, "") if self.module else "", variant=overload
        )


@dataclass(frozen=True)
class Program:
    inputs: tuple[PinnedInput, ...]
    stored: Tensors  # parameters, buffers and constants; a tied one once
    parameters: Collection[str]
    # From stand-ins for `stored` and for the inputs to the outputs, with each op under `coming_from`.
    call: Callable[[Tensors, Tensors], Tensors]
    # The user's own module, from the inputs and the stored tensors that it writes to, where `call` is only its trace.
    run_module: Callable[[Tensors, Collection[Any]], Tensors] | None = None
    # Inputs that the model takes as Python numbers, and that the graph has built in.
    built_in: Collection[str] = ()
    notes: tuple[str, ...] = ()
    layer_classes: Mapping[str, str] = field(default_factory=dict)  # by module path


def coming_from(source: NodeSource) -> AbstractContextManager[None]:
    context: AbstractContextManager[None] = torch.fx.traceback.annotate({_SOURCE: source})
    return context


def traced_source(node: Any) -> NodeSource:
    source: NodeSource = node.meta.get("custom", {}).get(_SOURCE, NodeSource())
    return source


def op_name(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target)
    return f"higher_order.{target.name()}" if isinstance(target, torch._ops.HigherOrderOperator) else target.__name__


def first_names(named: Iterable[tuple[str, Any]]) -> dict[str, str]:
    """For each name, the first one under which its tensor is known."""
    first: dict[Any, str] = {}
    return {name: first.setdefault(storage_key(tensor), name) for name, tensor in named}
