"""shard_map, and pmap through it: the body runs once on each device of the mesh. Collectives are free."""

from __future__ import annotations

from onnxflops_converters.jax.program import Value
from onnxflops_converters.jax.translation.control_flow import TRIP, run_body, subgraph
from onnxflops_converters.jax.translation.emitter import Emitter, translates


@translates("shard_map")
def on_each_device(g: Emitter, *inputs: Value) -> list[str]:
    (body,), devices = g.equation.bodies, g["devices"]
    shards = [g.opaque("take_shard", [whole], [shard])[0] for whole, shard in zip(inputs, body.inputs, strict=True)]
    graph = subgraph(g, [TRIP], body.outputs, lambda _: run_body(g, body, shards))
    stacks = g.several(len(body.outputs), "Scan", g.count_along(0, devices, 1), body=graph, num_scan_inputs=1)
    return [g.opaque("join_shards", [x], [whole])[0] for x, whole in zip(stacks, g.equation.outputs, strict=True)]


@translates(
    "all_gather all_gather_invariant all_gather_reduced all_to_all ragged_all_to_all axis_index pbroadcast "
    "ppermute psum_invariant reduce_scatter unreduced_psum unreduced_reduce_scatter"
)
def collective(g: Emitter, *inputs: Value) -> list[str]:
    return g.opaque("collective", inputs, g.equation.outputs)
