"""Run an fx graph node by node, on real or fake tensors. No code is generated from it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from onnxflops_converters.common.errors import ConversionError
from onnxflops_converters.pytorch.faults import stop_if_our_bug
from onnxflops_converters.pytorch.program import NodeSource, coming_from, op_name

_CPU = torch.device("cpu")
_GRAD_MODE_BLOCK = torch.ops.higher_order.wrap_with_set_grad_enabled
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

    def _source(self, node: Any) -> NodeSource:
        return NodeSource(self._module_of(node), node.name, op_name(node.target))

    def _set_current_node(self, node: Any) -> AbstractContextManager[None]:
        return coming_from(self._source(node)) if node.op == "call_function" else nullcontext()

    def run_node(self, node: Any) -> Any:
        try:
            result = super().run_node(node)
            if node.target is _GRAD_MODE_BLOCK and not node.args[0]:
                result = self._detached(node, result)
        except (OpError, ConversionError):
            raise
        except Exception as error:
            stop_if_our_bug(error)
            source = self._source(node) if node.op == "call_function" else NodeSource(node=node.name, op=node.op)
            raise OpError(f"{source.op} in '{source.layer}': {error}") from error
        if node.name in self._keep:
            self.kept[node.name] = result
        return result

    def _detached(self, block: Any, results: Any) -> Any:
        """What a `no_grad` block made has no gradient. An operand that it changed in place keeps its own."""
        operands = {id(self.env[node]) for node in block.all_input_nodes}
        tensors = [x for x in torch.utils._pytree.tree_leaves(results) if isinstance(x, torch.Tensor)]
        views = {id(x) for view in tensors if view._base is not None for x in (view, view._base)}

        def detach(tensor: Any) -> Any:
            if id(tensor) in operands or not (tensor.is_floating_point() or tensor.is_complex()):
                return tensor
            # Without the copy, what is later added in place would be traced as detached too.
            return tensor.detach() if id(tensor) in views else tensor.detach().clone()

        with coming_from(NodeSource(self._module_of(block), block.name, op_name(torch.ops.aten.detach.default))):
            return torch.utils._pytree.tree_map_only(torch.Tensor, detach, results)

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
        if target is _GRAD_MODE_BLOCK:
            return args[1](*args[2:])
        args, kwargs = torch.fx.node.map_aggregate((args, kwargs), lambda x: _CPU if isinstance(x, torch.device) else x)
        return target(*args, **kwargs)
