"""Trace a whole model at fixed inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from onnxflops._onnx.inference import fixed_shape
from onnxflops._onnx.load import OnnxModel
from onnxflops._trace import control_flow, samples, structure_ops
from onnxflops._trace.dataflow import live_nodes
from onnxflops._trace.tracer import Tracer
from onnxflops_ir import dtypes, values
from onnxflops_ir.errors import SizeError
from onnxflops_ir.graph import Array, Graph, Tensor
from onnxflops_ir.limits import Deadline
from onnxflops_ir.names import KEPT_PREFIX
from onnxflops_ir.network import Input, Network

_HANDLERS = control_flow.HANDLERS | structure_ops.HANDLERS


def trace(network: Network, file: OnnxModel | None, dims: Mapping[str, int] | None, deadline: Deadline) -> Graph:
    """`file` holds the stored tensors' data. `dims` binds the stored shapes' symbols, or is None if those are stale."""
    main, inputs, weightless = network.main, network.inputs, frozenset(network.weightless_inputs)
    tracer = Tracer(file, _HANDLERS, dims, deadline)
    tensors = {item.name: _input_tensor(item, inputs, tracer) for item in inputs if item.name in main.inputs}
    for name in network.weightless_inputs:
        declared = main.declared[name]
        dtype = dtypes.name_of(declared.tensor_type.elem_type)
        why = f"it needs the values of '{name}', and the model has no weights"
        tensors[name] = Tensor(name, fixed_shape(declared, {}), dtype, constant=True, why_unknown=why)
        if name in network.held:
            values.derive([tensors[name]], [], partial(lambda read, _: [read()], network.held[name]))
    try:
        outputs = tracer.run(main, [tensors[name] for name in main.inputs])
    except SizeError as error:  # perhaps in a branch that a made-up value chose
        raise SizeError(" ".join([str(error), *samples.made_up_values(inputs, tensors.values())])) from None
    graph = Graph(
        tracer.segment.nodes,
        [tensor for name, tensor in tensors.items() if name not in weightless],
        dict(zip(main.outputs, outputs, strict=True)),
        tracer.segment.carried,
        values.first_measured(tracer.segment.nodes)
        or tracer.measured_aside
        or next((name for name, tensor in tensors.items() if tensor.value.measured), ""),
    )
    graph.nodes = live_nodes(graph)
    graph.kept = frozenset(tensor.name for name, tensor in graph.outputs.items() if name.startswith(KEPT_PREFIX))
    graph.outputs = {name: tensor for name, tensor in graph.outputs.items() if not name.startswith(KEPT_PREFIX)}
    return graph


def _input_tensor(item: Input, inputs: Sequence[Input], tracer: Tracer) -> Tensor:
    if item.value is not None:
        return values.literal(item.name, item.value, constant=item.is_constant)
    tensor = Tensor(item.name, item.shape, item.dtype)
    traced_so_far = tracer.segment.nodes

    def sample(_: object) -> list[Array]:
        return [samples.draw(item, 0, samples.index_bounds([tensor], traced_so_far)[item.name], inputs)]

    values.derive([tensor], [], sample)
    tensor.constant = tensor.value.static = False
    return tensor
