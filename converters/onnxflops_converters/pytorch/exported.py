"""What torch.export made, whether it was read from a file or is in memory."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch.export.graph_signature import InputKind, OutputKind

from onnxflops_converters.common.conversion import STATE_PREFIX
from onnxflops_converters.common.errors import ConversionError
from onnxflops_converters.common.inputs import DeclaredInput
from onnxflops_converters.pytorch.program import Tensors, first_names
from onnxflops_converters.pytorch.replay import Replay
from onnxflops_converters.pytorch.tensors import dtype_name


@dataclass(frozen=True)
class Operand:
    """What one placeholder stands for. A "size" is an integer argument that the export left open."""

    kind: Literal["parameter", "stored", "input", "size", "literal"]
    name: str
    value: Any = None  # the tensor, the DeclaredInput or the literal


@dataclass(frozen=True)
class Exported:
    holder: Any  # has the `graph`, and its subgraphs as submodules
    operands: Sequence[Operand]
    returned: Sequence[bool]  # for each result of the graph: True for the model's own, False for a buffer's update
    ranges: Mapping[str, tuple[float, float]]
    guards: Sequence[str]
    notes: Sequence[str] = ()

    def tensors(self) -> tuple[Tensors, Collection[str]]:
        """The stored tensors, tied ones once, and which of them are parameters."""
        first = self._first_names()
        unique = [
            item for item in self.operands if item.kind in ("parameter", "stored") and first[item.name] == item.name
        ]
        return {item.name: item.value for item in unique}, {item.name for item in unique if item.kind == "parameter"}

    def _first_names(self) -> dict[str, str]:
        held = [item for kind in ("parameter", "stored") for item in self.operands if item.kind == kind]
        return first_names((item.name, item.value) for item in held)

    def caller(
        self, module_of: Callable[[Any], str], output_names: Sequence[str] | None = None
    ) -> Callable[[Tensors, Tensors], Tensors]:
        first = self._first_names()
        placeholders = self.holder.graph.find_nodes(op="placeholder")
        owners = {
            node: item.name.rpartition(".")[0]
            for node, item in zip(placeholders, self.operands, strict=True)
            if item.kind == "parameter"
        }
        paths = _module_paths(self.holder, module_of, owners)
        count = sum(self.returned)
        if output_names is None:
            output_names = ["output"] if count == 1 else [f"output.{index}" for index in range(count)]
        own = iter(output_names)
        names = [next(own) if is_own else f"{STATE_PREFIX}{index}" for index, is_own in enumerate(self.returned)]

        def call(stored: Tensors, inputs: Tensors) -> Tensors:
            def value_of(item: Operand) -> Any:
                if item.kind == "literal":
                    return item.value
                return inputs[item.name] if item.kind in ("input", "size") else stored[first[item.name]]

            results = Replay(self.holder, paths.__getitem__).run(
                *map(value_of, self.operands), enable_io_processing=False
            )
            named = zip(names, results, strict=True)
            return {name: result for name, result in named if result is not None and not isinstance(result, str)}

        return call


def module_path(node: Any) -> str:
    """The innermost module that was running. The later calls of one module are numbered as in `block@1`."""
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    path = re.sub(r"@\d+", "", stack[-1][0]) if stack else ""
    return "" if path == "_empty_nn_module_stack_from_metadata_hook" else path


def module_class(node: Any) -> str:
    stack = list((node.meta.get("nn_module_stack") or {}).values())
    return str(stack[-1][1]).rpartition(".")[2] if stack else ""


def _module_paths(
    holder: Any, module_of: Callable[[Any], str], owners: Mapping[Any, str], outer: str | None = None
) -> dict[Any, str]:
    """The export records no modules inside a branch or a loop: an op there goes with the parameter that it reads."""
    paths = {}
    for node in holder.graph.nodes:
        paths[node] = module_of(node)
        if outer is not None and not paths[node]:
            paths[node] = next((owners[x] for x in node.all_input_nodes if x in owners), outer)
        operands = [x for x in torch.utils._pytree.tree_leaves(node.args) if isinstance(x, torch.fx.Node)]
        for body in (getattr(holder, x.target) for x in operands if x.op == "get_attr"):
            if isinstance(body, torch.nn.Module):
                bound = zip(reversed(body.graph.find_nodes(op="placeholder")), reversed(operands), strict=False)
                passed = {inner: owners[x] for inner, x in bound if x in owners}
                paths |= _module_paths(body, module_of, passed, paths[node])
    return paths


def from_exported_program(program: Any) -> Exported:
    held = {**program.constants, **program.state_dict}
    placeholders = program.graph.find_nodes(op="placeholder")
    signature = program.graph_signature
    return Exported(
        program.graph_module,
        [
            _operand(spec, node.meta.get("val"), held)
            for spec, node in zip(signature.input_specs, placeholders, strict=True)
        ],
        [spec.kind == OutputKind.USER_OUTPUT for spec in signature.output_specs],
        {str(symbol): (float(span.lower), float(span.upper)) for symbol, span in program.range_constraints.items()},
        program._guards_code,
    )


def _operand(spec: Any, described: Any, held: Tensors) -> Operand:
    name = spec.arg.name
    if spec.kind in (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR):
        return Operand("parameter" if spec.kind == InputKind.PARAMETER else "stored", spec.target, held[spec.target])
    if spec.kind != InputKind.USER_INPUT:
        raise ConversionError(
            f"The model keeps '{spec.target or name}' in an object that is not a tensor, as eager-mode quantization "
            "does. Count the float model instead: it has the same MACs."
        )
    if isinstance(described, torch.Tensor):
        shape = tuple(int(str(size)) if str(size).isdigit() else str(size) for size in described.shape)
        return Operand("input", name, DeclaredInput(name, shape, dtype_name(described.dtype)))
    if isinstance(described, torch.SymInt):
        return Operand("size", name, DeclaredInput(name, (), "int64"))
    return Operand("literal", name, spec.arg.value)
