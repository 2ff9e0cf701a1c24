"""Loops, branches, and shard_map as a loop over the devices."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from onnxflops_converters.jax.program import Body, Value
from onnxflops_converters.jax.translation.emitter import Emitter, described, translates
from onnxflops_converters.jax.translation.translate import translate
from onnxflops_ir import program

_FLAG, _TRIP = Value((), np.dtype(bool)), Value((), np.dtype(np.int64))


def _subgraph(
    g: Emitter, inputs: Sequence[Value], outputs: Sequence[Value], write: Callable[[list[str]], Sequence[str]]
) -> program.Body:
    """A subgraph with the types of `inputs` and `outputs`. `write` adds its nodes, from input names to output names."""
    with g.nested():
        names = [g.fresh("input") for _ in inputs]
        results = [g("Identity", name) for name in write(names)]
        return g.subgraph(g.fresh("body"), [*map(described, names, inputs)], [*map(described, results, outputs)])


def _run_body(g: Emitter, body: Body, names: Sequence[str]) -> list[str]:
    g.tensors.update(zip(body.inputs, names, strict=False))
    translate(g, body.equations)
    return list(map(g.name, body.outputs))


@translates("scan")
def scan(g: Emitter, *inputs: Value) -> list[str]:
    (body,), states, backward = g.equation.bodies, g["num_carry"], int(g["reverse"])
    operands, takes = list(map(g.name, inputs[g["num_consts"] :])), body.inputs
    if len(operands) == states:  # ONNX wants something to scan
        operands, takes = [*operands, g.iota(0, g["length"], 1)], [*takes, _TRIP]
    return g.several(
        len(body.outputs),
        "Scan",
        *operands,
        body=_subgraph(g, takes, body.outputs, lambda names: _run_body(g, body, names)),
        num_scan_inputs=len(operands) - states,
        scan_input_directions=[backward] * (len(operands) - states),
        scan_output_directions=[backward] * (len(body.outputs) - states) or None,
    )


@translates("while")
def while_loop(g: Emitter, *inputs: Value) -> list[str]:
    """Under vmap each example has its own condition, and keeps its state while the others go on."""
    test, body = g.equation.bodies
    (flags,) = test.outputs

    def check(states: Sequence[str]) -> list[str]:
        """The condition, and then the states, to which that of each example is added."""
        (each,) = _run_body(g, test, states)
        if not flags.shape:
            return [each, *states]
        return [g.cast(g.helper("ReduceMax", g.cast(each, bool, np.int32), keepdims=0), np.int32, bool), *states, each]

    def trip(names: list[str]) -> list[str]:
        states = _run_body(g, body, names[2:])
        for index, value in enumerate(body.inputs if flags.shape else ()):
            goes_on = g.reshape(names[-1], flags.shape + (1,) * (value.ndim - flags.ndim), flags.shape)
            states[index] = g.where(goes_on, states[index], names[2 + index], value.dtype)
        return check(states)

    starts = check(list(map(g.name, inputs[g["cond_nconsts"] + g["body_nconsts"] :])))
    carried = [_FLAG, *body.inputs, *[flags] * bool(flags.shape)]
    results = g.several(len(carried) - 1, "Loop", None, *starts, body=_subgraph(g, [_TRIP, *carried], carried, trip))
    return results[: len(body.inputs)]


@translates("cond")
def cond(g: Emitter, index: Value, *_: Value) -> list[str]:
    bodies, outputs = g.equation.bodies, g.equation.outputs

    def choose(first: int) -> list[str]:
        if first == len(bodies) - 1:
            return _run_body(g, bodies[first], [])
        return g.several(
            len(outputs),
            "If",
            g.helper("Equal", index, g.constant(first, index.dtype)),
            then_branch=_subgraph(g, [], outputs, lambda _: _run_body(g, bodies[first], [])),
            else_branch=_subgraph(g, [], outputs, lambda _: choose(first + 1)),
        )

    return choose(0)


@translates("platform_index")
def platform(g: Emitter) -> str:
    """Of code for several platforms, that for the CPU counts."""
    index = next((i for i, names in enumerate(g["platforms"]) if names is None or "cpu" in names), 0)
    return g.constant(index, g.out.dtype)


@translates("shard_map")
def shard_map(g: Emitter, *inputs: Value) -> list[str]:
    """The body runs once on each device of the mesh. pmap comes here too."""
    (body,), devices = g.equation.bodies, g["devices"]
    shards = [g.opaque("take_shard", [whole], [shard])[0] for whole, shard in zip(inputs, body.inputs, strict=True)]
    graph = _subgraph(g, [_TRIP], body.outputs, lambda _: _run_body(g, body, shards))
    stacks = g.several(len(body.outputs), "Scan", g.iota(0, devices, 1), body=graph, num_scan_inputs=1)
    return [g.opaque("join_shards", [x], [whole])[0] for x, whole in zip(stacks, g.equation.outputs, strict=True)]


@translates(
    "all_gather all_gather_invariant all_gather_reduced all_to_all ragged_all_to_all axis_index pbroadcast "
    "ppermute psum_invariant reduce_scatter unreduced_psum unreduced_reduce_scatter"
)
def collective(g: Emitter, *inputs: Value) -> list[str]:
    """Communication between devices is free."""
    return g.opaque("collective", inputs, g.equation.outputs)
