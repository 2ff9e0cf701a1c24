"""One pass over a model that fixes every shape and lists the nodes that run."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import onnx

from onnxflops._graph.shape_checks import check_sizes
from onnxflops._ir import dtypes, values
from onnxflops._ir.errors import ModelError
from onnxflops._ir.graph import ABSENT, Node, Tensor, UncountableError
from onnxflops._ir.limits import MOST_NODES
from onnxflops._onnx.execute import RANDOM_OPS
from onnxflops._onnx.inference import NOT_A_TENSOR, Inference, fixed_shape
from onnxflops._onnx.load import OnnxModel
from onnxflops._onnx.program import Body, Step, Stored

Scope = MutableMapping[str, Tensor]


@dataclass
class Recording:
    """What a stretch of tracing produced."""

    nodes: list[Node] = field(default_factory=list)
    carried: list[tuple[Tensor, Tensor]] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Site:
    """A step at one place in the trace: a function's steps have a site for each call."""

    step: Step
    inputs: list[Tensor]
    scope: Scope
    body: Body
    caller: Site | None

    @property
    def name(self) -> str:
        return f"{self.caller.name}/{self.step.name}" if self.caller else self.step.name

    @property
    def layer(self) -> str:
        return self.caller.layer if self.caller else self.step.layer

    def node(self, inputs: Sequence[Tensor] | None = None, outputs: Sequence[Tensor] | None = None) -> Node:
        """The step as a node; by default with its own inputs, and with fresh outputs."""
        step = self.step
        results = [Tensor(name) if name else ABSENT for name in step.outputs] if outputs is None else list(outputs)
        sources = self.inputs if inputs is None else list(inputs)
        return Node(self.name, step.op, step.domain, sources, results, step.opset, step.proto, self.layer)


# Traces an op that is more than one node with tensor outputs; raises UncountableError if it cannot.
Handler = Callable[["Tracer", Site], Sequence[Tensor]]


class Tracer:
    def __init__(self, model: OnnxModel, handlers: Mapping[str, Handler], dims: Mapping[str, int] | None) -> None:
        """`dims` binds the symbols in the file's stored shapes; None says that those shapes are stale."""
        self.recording = Recording()
        self.deadline = values.current().deadline
        self._model = model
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
        for step in body.steps if steps is None else steps:
            results = self._trace(Site(step, [scope[name] for name in step.inputs], scope, body, caller))
            if len(results) < len(step.outputs):
                raise ModelError(f"Node '{step.name}' has more outputs than it computes. Export the model again.")
            local.update(zip(step.outputs, results, strict=False))
            local[""] = ABSENT
        return [scope.get(name, ABSENT) for name in body.outputs]

    def emit(self, node: Node) -> None:
        for tensor in node.outputs:
            if tensor is not ABSENT:
                tensor.producer = node
        self.recording.nodes.append(node)
        if len(self.recording.nodes) > MOST_NODES:
            raise ModelError(
                f"The model runs more than {MOST_NODES:,} nodes, the limit, at '{node.name}'. "
                "If that is in a loop, give inputs with which it ends sooner."
            )

    @contextmanager
    def aside(self) -> Iterator[Recording]:
        """Record apart from the trace, for an attempt that may be thrown away."""
        kept, self.recording = self.recording, Recording()
        try:
            yield self.recording
        finally:
            self.recording = kept

    def adopt(self, recording: Recording, times: int) -> None:
        """Add what was recorded aside to the trace, as running so many times."""
        for node in recording.nodes:
            node.runs *= times
        self.recording.nodes += recording.nodes
        self.recording.carried += recording.carried

    def _trace(self, site: Site) -> Sequence[Tensor]:
        step = site.step
        if step.function is not None:
            return self.run(step.function, site.inputs, caller=site)
        handler = None if step.domain else self._handlers.get(step.op)
        if handler is None:
            return self._trace_plain(site)
        try:
            return handler(self, site)
        except UncountableError as error:
            node = site.node([site.scope[name] for name in step.needs])
            node.why_uncounted = str(error)
            return self._finish_unresolved(node, site.body, f"it follows '{node.name}', which is uncounted")

    def _trace_plain(self, site: Site) -> Sequence[Tensor]:
        node = site.node()
        if site.step.bodies or not self._inference.knows(node):
            node.inputs = [site.scope[name] for name in site.step.needs]
            why = f"it follows the {node.op} node '{node.name}', whose result is unknown"
            return self._finish_unresolved(node, site.body, why)
        outputs = [tensor for tensor in node.outputs if tensor is not ABSENT]
        values.derive(outputs, _values_read(node), node)
        if node.op in RANDOM_OPS:
            for tensor in outputs:
                tensor.constant = tensor.static = False
        unknown = next((tensor for tensor in node.inputs if tensor.dims is None), None)
        try:
            for tensor, (shape, dtype) in zip(node.outputs, self._inference.output_types(node), strict=False):
                if tensor is not ABSENT:
                    tensor.dims, tensor.dtype = shape, dtype
            for tensor in outputs:
                if tensor.dims is None and tensor.dtype != NOT_A_TENSOR:
                    value = values.required_value(tensor)
                    tensor.dims, tensor.dtype = value.shape, dtypes.name_of_numpy(value.dtype)
            check_sizes(node)
        except UncountableError as error:
            if any(tensor.dims is None for tensor in outputs):
                # A stored shape of a data-dependent tensor is that of the exporter's sample, so it is not used.
                why = unknown.why_unknown if unknown else str(error)
                return self._finish_unresolved(node, site.body if unknown else None, why)
        self.emit(node)
        return node.outputs

    def _finish_unresolved(self, node: Node, body: Body | None, why: str) -> Sequence[Tensor]:
        """Take the outputs' shapes from the file, where it has them."""
        for tensor in node.outputs:
            if tensor is ABSENT or tensor.dims is not None:
                continue
            tensor.why_unknown, tensor.recipe, tensor.static, tensor.measurable = why, None, False, False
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
        if isinstance(stored, onnx.TensorProto):
            tensor = Tensor(name, tuple(stored.dims), dtypes.name_of(stored.data_type), stored=stored)
            values.derive([tensor], [], lambda _: [self._model.read(stored)])
        else:
            tensor = Tensor(name, tuple(stored.dims), dtypes.name_of(stored.values.data_type), stored=stored.values)
            values.derive([tensor], [], lambda _: [self._model.read_sparse(stored)])
        return tensor


def _values_read(node: Node) -> list[Tensor]:
    """The node's inputs, with a constant in place of one that lends only its shape or type."""
    index = {"CastLike": 1, "EyeLike": 0}.get(node.op, len(node.inputs))
    if not node.has_input(index) or (lender := node.inputs[index]).dims is None or not dtypes.code_of(lender.dtype):
        return node.inputs
    zeros = np.broadcast_to(np.zeros((), dtypes.to_numpy(lender.dtype)), lender.shape if index == 0 else ())
    return [values.literal(lender.name, zeros) if i == index else tensor for i, tensor in enumerate(node.inputs)]
