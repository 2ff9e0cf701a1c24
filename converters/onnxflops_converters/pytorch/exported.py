"""What torch.export made, whether it was read from a file or is in memory."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch.export.graph_signature import InputKind, OutputKind

from onnxflops_converters.common.inputs import DeclaredInput
from onnxflops_converters.pytorch.internals import export_guards, tree_leaves
from onnxflops_converters.pytorch.program import Tensors, first_names
from onnxflops_converters.pytorch.recording.callers import ExportedModule
from onnxflops_converters.pytorch.recording.recorder import Recorder
from onnxflops_converters.pytorch.replay import Replay
from onnxflops_converters.pytorch.tensors import dtype_name, widened
from onnxflops_ir.errors import ModelError
from onnxflops_ir.names import STATE_PREFIX


@dataclass(frozen=True)
class Placeholder:
    """What one placeholder stands for. A "size" is an integer argument that the export left open."""

    kind: Literal["parameter", "stored", "input", "size", "literal"]
    name: str
    value: Any = None  # the tensor, the DeclaredInput or the literal


@dataclass(frozen=True)
class Exported:
    holder: Any  # has the `graph`, and its subgraphs as submodules
    operands: Sequence[Placeholder]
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

    def call(self, recorder: Recorder, inputs: Tensors, widen: bool) -> Tensors:
        stored, first = self.tensors()[0], self._first_names()
        placeholders = self.holder.graph.find_nodes(op="placeholder")
        owners = {
            node: ExportedModule(tuple(item.name.split(".")[:-1]), "")
            for node, item in zip(placeholders, self.operands, strict=True)
            if item.kind == "parameter"
        }

        def value_of(item: Placeholder) -> Any:
            if item.kind == "literal":
                return item.value
            if item.kind in ("input", "size"):
                return inputs[item.name]
            return widened(stored[first[item.name]]) if widen else stored[first[item.name]]

        operands, replay = (
            list(map(value_of, self.operands)),
            Replay(self.holder, _modules(self.holder, owners), recorder),
        )
        with recorder.active():
            results = replay.run(*operands, enable_io_processing=False)
        count = sum(self.returned)
        own = iter(["output"] if count == 1 else [f"output.{index}" for index in range(count)])
        names = [next(own) if is_own else f"{STATE_PREFIX}{index}" for index, is_own in enumerate(self.returned)]
        buffers = {
            STATE_PREFIX + item.name: x
            for item, x in zip(self.operands, operands, strict=True)
            if item.kind == "stored"
        }
        return dict(zip(names, results, strict=True)) | buffers


def _module_of(node: Any) -> ExportedModule:
    """The innermost module that was running. The later calls of one module are numbered as in `block@1`."""
    path, kind = list((node.meta.get("nn_module_stack") or {"": ("", "")}).values())[-1]
    path = "" if path == "_empty_nn_module_stack_from_metadata_hook" else re.sub(r"@\d+", "", path)
    path = re.sub(r"getattr\(|L\['(self|fn)'\]|'\)", "", path).replace(", '", ".")  # PyTorch 2.6 writes it as code
    return ExportedModule(tuple(filter(None, path.split("."))), str(kind).rpartition(".")[2])


def _modules(
    holder: Any, owners: Mapping[Any, ExportedModule], outer: ExportedModule | None = None
) -> dict[Any, ExportedModule]:
    """The export records no modules inside a branch or a loop: an op there goes with the parameter that it reads."""
    paths = {}
    for node in holder.graph.nodes:
        paths[node] = _module_of(node)
        if outer is not None and not paths[node].path:
            paths[node] = next((owners[x] for x in node.all_input_nodes if x in owners), outer)
        operands = [x for x in tree_leaves(node.args) if isinstance(x, torch.fx.Node)]
        for body in (getattr(holder, x.target) for x in operands if x.op == "get_attr"):
            if isinstance(body, torch.nn.Module):
                bound = zip(reversed(body.graph.find_nodes(op="placeholder")), reversed(operands), strict=False)
                passed = {inner: owners[x] for inner, x in bound if x in owners}
                paths |= _modules(body, passed, paths[node])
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
        export_guards(program),
    )


def _operand(spec: Any, described: Any, held: Tensors) -> Placeholder:
    name = spec.arg.name
    if spec.kind in (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR):
        return Placeholder(
            "parameter" if spec.kind == InputKind.PARAMETER else "stored", spec.target, held[spec.target]
        )
    if spec.kind != InputKind.USER_INPUT:
        raise ModelError(
            f"The model keeps '{spec.target or name}' in an object that is not a tensor, as eager-mode quantization "
            "does. Count the float model instead: it has the same MACs."
        )
    if isinstance(described, torch.Tensor):
        shape = tuple(int(str(size)) if str(size).isdigit() else str(size) for size in described.shape)
        return Placeholder("input", name, DeclaredInput(name, shape, dtype_name(described.dtype)))
    if isinstance(described, torch.SymInt):
        return Placeholder("size", name, DeclaredInput(name, (), "int64"))
    return Placeholder("literal", name, spec.arg.value)
