"""Run an fx graph node by node, on real or fake tensors. No code is generated from it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from onnxflops_converters.pytorch.program import Source, coming_from, op_name

_CPU = torch.device("cpu")
# These describe the sizes and the device of the export, and compute nothing.
_STALE_CHECKS = {torch.ops.aten._assert_tensor_metadata.default, torch.ops.aten._assert_async.msg}


class OpError(Exception):
    """An op refused its arguments."""


class Replay(torch.fx.Interpreter):  # type: ignore[misc]
    """`holder` has a `graph`, and its subgraphs as submodules. `module_of` gives a node's module path."""

    def __init__(self, holder: Any, module_of: Callable[[Any], str], keep: Collection[str] = ()) -> None:
        super().__init__(holder, graph=holder.graph)
        self.extra_traceback = False
        self._module_of = module_of
        self._keep = keep
        self.kept: dict[str, Any] = {}

    def _source(self, node: Any) -> Source:
        return Source(self._module_of(node), node.name, op_name(node.target))

    def _set_current_node(self, node: Any) -> AbstractContextManager[None]:
        return coming_from(self._source(node)) if node.op == "call_function" else nullcontext()

    def run_node(self, node: Any) -> Any:
        try:
            result = super().run_node(node)
        except OpError:
            raise
        except Exception as error:
            source = self._source(node) if node.op == "call_function" else Source(node=node.name, op=node.op)
            raise OpError(f"{source.op} in '{source.layer}': {error}") from error
        if node.name in self._keep:
            self.kept[node.name] = result
        return result

    def get_attr(self, target: str, args: Any, kwargs: Any) -> Any:
        found = self.fetch_attr(target)
        if not isinstance(found, torch.nn.Module):
            return found

        def subgraph(*operands: Any) -> Any:
            return Replay(found, self._module_of).run(*operands, enable_io_processing=False)

        return subgraph

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target in _STALE_CHECKS:
            return None
        if target is torch.ops.aten._assert_scalar.default:
            return torch._check(args[0], lambda: args[1])
        if target is torch.ops.higher_order.wrap_with_set_grad_enabled:
            return args[1](*args[2:])
        args, kwargs = torch.fx.node.map_aggregate((args, kwargs), lambda x: _CPU if isinstance(x, torch.device) else x)
        return target(*args, **kwargs)
