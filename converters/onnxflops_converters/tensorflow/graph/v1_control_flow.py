"""Turn TF1's Switch, Merge, Enter and Exit nodes into While and If ops with bodies."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from onnxflops_converters.tensorflow.graph.ops import FunctionBody, TfOp, in_running_order, node_of, port_of
from onnxflops_converters.tensorflow.graph.variables import written_tensors
from onnxflops_ir.errors import ModelError

_PRIMITIVES = frozenset({"Switch", "Merge", "Enter", "Exit", "NextIteration"})


def structured(ops: Iterable[TfOp]) -> list[TfOp]:
    """The ops in running order, with each loop and conditional as one op."""
    ordered = in_running_order(replace(op, type=op.type[3:]) if _is_ref_primitive(op) else op for op in ops)
    if not any(op.type in _PRIMITIVES for op in ordered):
        return ordered
    return _Nesting(ordered).group(ordered, 0)


def _is_ref_primitive(op: TfOp) -> bool:
    return op.type.startswith("Ref") and op.type[3:] in _PRIMITIVES


def _alias(name: str, *tensors: str) -> TfOp:
    return TfOp(name, "IdentityN", list(tensors))


class _Nesting:
    def __init__(self, ordered: list[TfOp]) -> None:
        self._ops = {op.name: op for op in ordered}
        self._depth: dict[str, int] = {}  # of the construct that an op belongs to, its borders included
        outside: dict[str, int] = {}
        for op in ordered:
            depth = max((outside.get(source, 0) for source in op.sources), default=0)
            opens = op.type == "Enter" or (op.type == "Switch" and not self._is_loop_switch(op))
            closes = op.type == "Exit" or (op.type == "Merge" and not self._is_loop_merge(op))
            self._depth[op.name] = depth + opens
            outside[op.name] = max(depth + opens - closes, 0)
        self._outside = outside

    def _is_loop_switch(self, op: TfOp) -> bool:
        return op.type == "Switch" and self._ops[node_of(op.inputs[1])].type == "LoopCond"

    def _is_loop_merge(self, op: TfOp) -> bool:
        return op.type == "Merge" and any(self._ops[node_of(name)].type == "NextIteration" for name in op.inputs)

    def group(self, ops: list[TfOp], depth: int) -> list[TfOp]:
        grouped = [op for op in ops if self._depth[op.name] <= depth]
        for members in self._constructs([op for op in ops if self._depth[op.name] > depth], depth):
            is_loop = any(op.type == "LoopCond" and self._depth[op.name] == depth + 1 for op in members)
            grouped += self._loop(members, depth + 1) if is_loop else self._conditional(members, depth + 1)
        return in_running_order(grouped)

    def _constructs(self, inner: list[TfOp], depth: int) -> list[list[TfOp]]:
        """Split ops into the sets that hang together without passing through `depth`."""
        leader = {op.name: op.name for op in inner}

        def find(name: str) -> str:
            while leader[name] != name:
                leader[name] = leader[leader[name]]
                name = leader[name]
            return name

        for op in inner:
            for source in op.sources:
                if source in leader and self._outside[source] > depth:
                    leader[find(source)] = find(op.name)
        members = defaultdict(list)
        for op in inner:
            members[find(op.name)].append(op)
        return list(members.values())

    def _loop(self, members: list[TfOp], depth: int) -> list[TfOp]:
        level = [op for op in members if self._depth[op.name] == depth]
        condition = next(op for op in level if op.type == "LoopCond")
        merges = [op for op in level if self._is_loop_merge(op)]
        switches = {op.name: node_of(op.inputs[0]) for op in level if self._is_loop_switch(op)}
        exits = [op for op in level if op.type == "Exit"]
        enters = [op for op in level if op.type == "Enter"]
        borders = {op.name for op in (*merges, *exits, *enters)}
        inside = self.group([op for op in members if op.name not in borders], depth)
        inside = [_alias(op.name, op.inputs[0], op.inputs[0]) if op.name in switches else op for op in inside]
        inside = [_alias(op.name, *op.inputs) if op.type in ("LoopCond", "NextIteration") else op for op in inside]
        parameters = [f"{merge.name}:0" for merge in merges]
        edges = [sorted(op.inputs, key=lambda name: self._ops[node_of(name)].type != "Enter") for op in merges]
        bodies = (
            _pruned(inside, parameters, [f"{condition.name}:0"]),
            _pruned(inside, parameters, [back for _, back in edges]),
        )
        loop = TfOp(condition.name + "/_loop", "While", [start for start, _ in edges], scope=condition.scope)
        loop.bodies, loop.after = bodies, _read_from_outside(bodies)
        ports = {merge.name: port for port, merge in enumerate(merges)}
        return [
            *(_alias(op.name, *op.inputs) for op in enters),
            loop,
            *(_alias(op.name, f"{loop.name}:{ports[switches[node_of(op.inputs[0])]]}") for op in exits),
        ]

    def _conditional(self, members: list[TfOp], depth: int) -> list[TfOp]:
        level = [op for op in members if self._depth[op.name] == depth]
        switches = {op.name: op for op in level if op.type == "Switch"}
        merges = [op for op in level if op.type == "Merge"]
        if not switches or not merges:
            raise ModelError(
                f"Node '{members[-1].name}' is inside a loop or a branch that the graph never leaves. "
                "Choose inputs and outputs outside it with --input-shape NAME=SHAPE and --output-node."
            )
        side: dict[str, int] = {}

        def side_of(tensor: str) -> int | None:
            return port_of(tensor) if node_of(tensor) in switches else side.get(node_of(tensor))

        inner = [op for op in members if op.name not in switches and op not in merges]
        for op in inner:
            sides = [*map(side_of, op.inputs), *map(side.get, op.after)]
            if (known := next((found for found in sides if found is not None), None)) is not None:
                side[op.name] = known
        inside = self.group(inner, depth)
        pairs = [
            op.inputs[::-1] if side_of(op.inputs[0]) == 1 or side_of(op.inputs[-1]) == 0 else op.inputs for op in merges
        ]
        bodies = tuple(_pruned(inside, [], [pair[branch] for pair in pairs]) for branch in (0, -1))
        predicate = next(iter(switches.values())).inputs[1]
        choice = TfOp(merges[0].name + "/_if", "If", [predicate], _read_from_outside(bodies), scope=merges[0].scope)
        choice.bodies = bodies
        return [
            *(_alias(op.name, op.inputs[0], op.inputs[0]) for op in switches.values()),
            choice,
            *(_alias(op.name, f"{choice.name}:{port}") for port, op in enumerate(merges)),
        ]


def _pruned(ops: list[TfOp], parameters: list[str], results: list[str]) -> FunctionBody:
    """A body of those `ops` that the results' values come from, or the writes to variables that they wait for."""
    ordered = in_running_order(ops)
    needed, awaited = set(map(node_of, results)), set(map(node_of, results))
    for op in reversed(ordered):
        if op.name in awaited:
            awaited.update(op.sources)
            needed.update([op.name] if any(written_tensors(op)) else [])
        if op.name in needed:
            needed.update(op.sources if op.bodies else map(node_of, op.inputs))
    return FunctionBody([op for op in ordered if op.name in needed], parameters, results)


def _read_from_outside(bodies: tuple[FunctionBody, ...]) -> list[str]:
    own = {name for body in bodies for name in (*(op.name for op in body.ops), *map(node_of, body.parameters))}
    return sorted({node_of(tensor) for body in bodies for tensor in body.tensors_read()} - own)
