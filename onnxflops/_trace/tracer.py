"""One pass over a model that fixes every shape and lists the nodes that run."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import onnx

from onnxflops._onnx.execute import execute
from onnxflops._onnx.inference import NOT_A_TENSOR, fixed_shape
from onnxflops._onnx.load import OnnxModel
from onnxflops._onnx.validity import invalid, why_invalid
from onnxflops._ops.pricing import price_of
from onnxflops._ops.shapes import Inference, check_sizes
from onnxflops_ir import dtypes, values
from onnxflops_ir.errors import SLIPS, ModelError, our_fault
from onnxflops_ir.graph import ABSENT, INTERNAL, Array, Node, Tensor, UncountableError, Value, data_inputs
from onnxflops_ir.limits import MOST_NODES, Deadline
from onnxflops_ir.origin import Origin
from onnxflops_ir.program import Body, Step, Stored
from onnxflops_ir.record import RANDOM, has_trait

_STEPS_BETWEEN_CHECKS = 16
Scope = MutableMapping[str, Tensor]


@dataclass(eq=False, repr=False)
class Segment:
    """What a stretch of tracing produced."""

    nodes: list[Node] = field(default_factory=list)
    carried: list[tuple[Tensor, Tensor]] = field(default_factory=list)


@dataclass(eq=False, repr=False, slots=True)
class Site:
    """A step at one place in the trace: a function's steps have a site for each call."""

    step: Step
    inputs: list[Tensor]
    scope: Scope
    body: Body
    caller: Site | None
    outer: str  # the first output of the main graph's step that it is, or lies in

    @property
    def name(self) -> str:
        return f"{self.caller.name}/{self.step.name}" if self.caller else self.step.name

    @property
    def origin(self) -> Origin:
        return self.caller.origin if self.caller else self.step.origin

    def node(self, inputs: Sequence[Tensor] | None = None, outputs: Sequence[Tensor] | None = None) -> Node:
        """The step as a node; by default with its own inputs, and with fresh outputs."""
        step = self.step
        results = [Tensor(name) if name else ABSENT for name in step.outputs] if outputs is None else list(outputs)
        sources = self.inputs if inputs is None else list(inputs)
        name, origin = (self.name, self.origin) if self.caller else (step.name, step.origin)
        return Node(
            name, step.op, step.domain, sources, results, step.opset, step.attributes, origin, self.outer,
            origin.trips, why_opaque=step.why_opaque,
        )  # fmt: skip


# Traces an op that is more than one node with tensor outputs; raises UncountableError if it cannot.
Handler = Callable[["Tracer", Site], Sequence[Tensor]]


class Tracer:
    def __init__(
        self,
        file: OnnxModel | None,
        handlers: Mapping[str, Handler],
        dims: Mapping[str, int] | None,
        deadline: Deadline,
    ) -> None:
        """`dims` binds the symbols in the file's stored shapes; None says that those shapes are stale."""
        self.segment = Segment()
        self.deadline = deadline
        self.measured_aside = ""  # the first measured tensor among what was recorded aside
        self._file = file or OnnxModel(onnx.ModelProto())
        self._outer = ""
        self._handlers = handlers
        self._dims = dims
        self._inference = Inference()
        self._constants: dict[Body, dict[str, Tensor]] = {}

    def run(
        self,
        body: Body,
        inputs: Sequence[Tensor],
        outer: Scope | None = None,
        caller: Site | None = None,
        steps: Sequence[Step] | None = None,
    ) -> list[Tensor]:
        """Trace a body, or only the given steps of it, and return its outputs; those not reached are ABSENT."""
        local = {"": ABSENT, **self._constants_of(body), **dict.fromkeys(body.inputs, ABSENT)}
        local.update(zip(body.inputs, inputs, strict=False))
        scope: Scope = local if outer is None else ChainMap(local, outer)
        is_main = outer is None and caller is None
        for number, step in enumerate(body.steps if steps is None else steps):
            if not number % _STEPS_BETWEEN_CHECKS:
                self.deadline.check("while resolving shapes and loops")
            if is_main:
                self._outer = step.outputs[0] or next(filter(None, step.outputs))
            results = self._trace(Site(step, [*map(scope.__getitem__, step.inputs)], scope, body, caller, self._outer))
            if len(results) < len(step.outputs):
                raise ModelError(f"Node '{step.name}' has more outputs than it computes. Export the model again.")
            for name, tensor in zip(step.outputs, results, strict=False):
                if name:
                    local[name] = tensor
        return [scope.get(name, ABSENT) for name in body.outputs]

    def emit(self, node: Node) -> None:
        is_work = node.outputs and node.outputs[0].constant and _contracts_at_run_time(node)
        for tensor in node.outputs:
            if tensor is not ABSENT:
                tensor.producer = node
                tensor.constant = tensor.constant and not is_work
        (nodes := self.segment.nodes).append(node)
        if len(nodes) > MOST_NODES:
            raise ModelError(
                f"The model runs more than {MOST_NODES:,} nodes, the limit, at '{node.name}'. "
                "If that is in a loop, give inputs with which it ends sooner."
            )

    @contextmanager
    def aside(self) -> Iterator[Segment]:
        """Record apart from the trace, for an attempt that may be thrown away."""
        kept, self.segment = self.segment, Segment()
        try:
            yield self.segment
        finally:
            self.measured_aside = self.measured_aside or values.first_measured(self.segment.nodes)
            self.segment = kept

    def adopt(self, segment: Segment, times: int) -> None:
        """Add what was recorded aside to the trace, as running so many times."""
        for node in segment.nodes:
            node.runs *= times
        self.segment.nodes += segment.nodes
        self.segment.carried += segment.carried

    def _trace(self, site: Site) -> Sequence[Tensor]:
        step = site.step
        if step.function is not None:
            return self.run(step.function, site.inputs, caller=site)
        handler = None if step.domain else self._handlers.get(step.op)
        try:
            return self._trace_plain(site) if handler is None else handler(self, site)
        except UncountableError as error:
            why = str(error)
        except SLIPS as error:
            if objection := why_invalid(site.node(), step.bodies):
                raise invalid(site.node(), objection) from None
            why = our_fault(error)
        node = site.node([site.scope[name] for name in step.needs])
        node.why_uncounted = why
        return self._finish_unresolved(node, site.body, f"it follows '{node.name}', which is uncounted")

    def _trace_plain(self, site: Site) -> Sequence[Tensor]:
        node = site.node()
        if site.step.bodies or not self._inference.knows(node):
            node.inputs = [site.scope[name] for name in site.step.needs]
            why = f"it follows the {node.op} node '{node.name}', whose result is unknown"
            return self._finish_unresolved(node, site.body, why)
        if node.origin.variant == "helper":
            node.why_free = f"part of the source's {node.origin.op}"
        record, outputs = node.record, node.outputs
        if ABSENT in outputs:
            outputs = [tensor for tensor in outputs if tensor is not ABSENT]
        values.derive(
            outputs,
            _values_read(node) if record.shape_only_inputs else node.inputs,
            partial(_execute, node, self.deadline),
        )
        if record.traits & RANDOM:
            for tensor in outputs:
                tensor.constant = tensor.value.static = False
        try:
            types = site.step.types or self._inference.output_types(node)
            for tensor, (shape, dtype) in zip(node.outputs, types, strict=False):
                if tensor is not ABSENT:
                    tensor.dims, tensor.dtype = shape, dtype or node.inputs[0].dtype
            for tensor in outputs:
                if tensor.dims is None:
                    _find_shape(tensor, node, site.body)
            check_sizes(node)
        except UncountableError as error:
            if any(tensor.dims is None for tensor in outputs):
                # A stored shape of a data-dependent tensor is that of the exporter's sample, so it is not used.
                unknown = next((tensor for tensor in node.inputs if tensor.dims is None), None)
                why = unknown.why_unknown if unknown else str(error)
                return self._finish_unresolved(node, site.body if unknown else None, why)
        self.emit(node)
        return node.outputs

    def _finish_unresolved(self, node: Node, body: Body | None, why: str) -> Sequence[Tensor]:
        """Take the outputs' shapes from the file, where it has them."""
        # Even if the op is unknown: were the work after it charged, a lower bound could exceed the truth.
        constant = not has_trait(node, RANDOM) and all(tensor.constant for tensor in data_inputs(node))
        for tensor in node.outputs:
            if tensor is ABSENT or tensor.dims is not None:
                continue
            tensor.why_unknown, tensor.value, tensor.constant = why, Value(), constant
            if declared := body and body.declared.get(tensor.name):
                tensor.dtype = dtypes.name_of(declared.tensor_type.elem_type)
                shape = None if self._dims is None else fixed_shape(declared, self._dims)
                tensor.dims = shape if shape is None or min(shape, default=0) >= 0 else None
        self.emit(node)
        return node.outputs

    def _constants_of(self, body: Body) -> dict[str, Tensor]:
        if body not in self._constants:
            self._constants[body] = {name: self._constant(name, stored) for name, stored in body.constants.items()}
        return self._constants[body]

    def _constant(self, name: str, stored: Stored) -> Tensor:
        if isinstance(stored, np.ndarray):
            return values.literal(name, stored)
        is_dense = isinstance(stored, onnx.TensorProto)
        code = (stored if isinstance(stored, onnx.TensorProto) else stored.values).data_type
        read = partial(_read, self._file.read if is_dense else self._file.read_sparse, stored)
        return values.stored(name, tuple(stored.dims[:]), dtypes.name_of(code), read)


def _read(read: Callable[[Any], Array], stored: Stored, _: object) -> list[Array]:
    return [read(stored)]


def _find_shape(tensor: Tensor, node: Node, body: Body) -> None:
    """For a result whose shape the data decides."""
    if node.origin.framework == "pytorch" and tensor.name in body.declared:
        tensor.dims = fixed_shape(body.declared[tensor.name], {})  # as it was when it was recorded
    if tensor.dims is None and tensor.dtype != NOT_A_TENSOR:
        value = values.required_value(tensor)
        tensor.dims, tensor.dtype = value.shape, dtypes.name_of_numpy(value.dtype)


def _contracts_at_run_time(node: Node) -> bool:
    """A contraction of constants is work, unless it is an outer product or a weight's declared parametrization."""
    record = node.record
    if not (record.operands or record.contracts) or node.why_free or node.origin.variant == "parametrization":
        return False
    if record.family == "convolution" and node.origin.framework != "pytorch" and _is_zero(node.inputs[1]):
        return False  # Keras 2 makes a ConvLSTM's initial state by convolving zeros with zeros
    try:
        return (
            price_of(node).macs not in (0, node.outputs[0].size) or node.domain == INTERNAL or record.family != "matmul"
        )
    except UncountableError:
        return True


def _is_zero(tensor: Tensor) -> bool:
    return (value := values.known_value(tensor)) is not None and not value.any()


def _execute(node: Node, deadline: Deadline, arrays: list[Any]) -> list[Array]:
    deadline.check(f"computing '{node.name}', which decides a shape, a branch or a loop")
    return execute(node, arrays)


def _values_read(node: Node) -> list[Tensor]:
    """The node's inputs, with a constant in place of one of which only the shape or the type is read."""
    return [_stand_in(t, index) if index in node.record.shape_only_inputs else t for index, t in enumerate(node.inputs)]


def _stand_in(like: Tensor, index: int) -> Tensor:
    """The shape matters only of a first input."""
    if like is ABSENT or like.dims is None or not dtypes.code_of(like.dtype):
        return like
    zero = np.zeros((), dtypes.to_numpy(like.dtype))
    return values.literal(like.name, np.broadcast_to(zero, () if index else like.shape))
