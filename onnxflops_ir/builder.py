"""Build a graph step by step. A front end adds its own way to follow types and shapes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from string import ascii_letters
from typing import Any, Generic, TypeVar

import numpy as np
import onnx

from onnxflops_ir.attributes import NO_ATTRIBUTES, Attributes
from onnxflops_ir.graph import INTERNAL, Array
from onnxflops_ir.origin import NO_ORIGIN, Origin
from onnxflops_ir.program import Body, Port, Step, Stored, all_steps, needed_steps
from onnxflops_ir.reading import Reader
from onnxflops_ir.writing import OPSET

_Tensor = TypeVar("_Tensor")
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Namespace:
    """The names and constants that a graph shares with its subgraphs."""

    def __init__(self) -> None:
        self.constants: dict[str, Array] = {}
        self._taken: set[str] = set()
        self._repeats: Counter[str] = Counter()

    def unique(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._repeats[wanted] += 1
            name = self.repeated(wanted, self._repeats[wanted])
        self._taken.add(name)
        return name

    def repeated(self, name: str, repeat: int) -> str:
        return f"{name}_{repeat}"

    def store(self, wanted: str, array: Array) -> str:
        """Name a constant. It becomes an initializer if a node reads it."""
        name = self.unique(wanted)
        self.constants[name] = np.asarray(array)
        return name


@dataclass
class GraphBuilder:
    """Appends nodes to one graph. `replace(builder, origin=...)` appends to the same one."""

    names: Namespace = field(default_factory=Namespace)
    origin: Origin = NO_ORIGIN  # of the steps to come
    steps: list[Step] = field(default_factory=list)
    declared: list[Port] = field(default_factory=list)  # the results whose types ONNX cannot infer

    def add(self, step: Step) -> Step:
        self.steps.append(step)
        return step

    def add_step(
        self,
        op: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        attributes: Mapping[str, Any] | None = None,
        domain: str = "",
    ) -> Step:
        """An attribute may be a subgraph. One that is None is left out."""
        own, bodies = NO_ATTRIBUTES, {}
        if attributes:
            bodies = {name: value for name, value in attributes.items() if type(value) is Body}
            own = Attributes.of({**attributes, **dict.fromkeys(bodies)} if bodies else attributes)
        return self.add(Step(outputs[0], op, domain, inputs, outputs, own, self.origin, 1 if domain else OPSET, bodies))

    def set_type(self, name: str, shape: Sequence[int], dtype: str = "") -> str:
        """Spare the inference of the last step's one result. Without `dtype`, it has that of the step's first input."""
        if self.steps and len((last := self.steps[-1]).outputs) == 1 and last.outputs[0] == name and -1 not in shape:
            last.types = [(tuple(shape), dtype or (last.types[0][1] if last.types else ""))]
        return name

    def add_proto(self, node: onnx.NodeProto) -> None:
        """Add a node that another exporter wrote, under names that are unique here."""
        constants: dict[str, Stored] = {}
        if (step := Reader().step(node, constants, {"": OPSET}, 0)) is None:
            self.names.constants[node.output[0]] = onnx.numpy_helper.to_array(constants[node.output[0]])  # type: ignore[arg-type]
            return
        for inner in all_steps([self.add(step)]):
            inner.origin = self.origin

    def add_opaque(
        self,
        domain: str,
        op: str,
        inputs: Sequence[str],
        outputs: Sequence[Port],
        options: Mapping[str, Any],
        reason: str = "",
    ) -> Step:
        """Keep a source op that has no ONNX form, with its plain options and the shapes that the source knows."""
        step = self.add_step(op, inputs, [port.name for port in outputs], plain_attributes(options), domain)
        step.why_opaque = reason
        self.declared += outputs
        return step

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Collect the steps of a subgraph apart from the outer graph's. Call `subgraph` before the block ends."""
        outer = self.steps, self.declared
        self.steps, self.declared = [], []
        try:
            yield
        finally:
            self.steps, self.declared = outer

    def subgraph(self, name: str, inputs: Sequence[Port], outputs: Sequence[Port]) -> Body:
        return self._body(name, inputs, outputs, {})

    def main_graph(self, inputs: Sequence[Port], outputs: Sequence[Port]) -> Body:
        """The finished model, with the constants that it reads."""
        results = [port.name for port in outputs]
        read = {*results, *[name for step in needed_steps(self.steps, results) for name in step.needs]}
        constants: dict[str, Stored] = {name: array for name, array in self.names.constants.items() if name in read}
        return self._body("main", inputs, outputs, constants)

    def _body(self, name: str, inputs: Sequence[Port], outputs: Sequence[Port], constants: dict[str, Stored]) -> Body:
        takes, gives = (tuple([port.name for port in ports]) for ports in (inputs, outputs))
        return Body(name, takes, gives, constants, self.steps, dict([*self.declared, *outputs, *inputs]))


class Emitter(GraphBuilder, Generic[_Tensor]):
    """A builder that takes nodes as nested calls: `g("Relu", g("Add", x, y))`.

    Each front end implements `several` and `name`.
    """

    def several(self, count: int, op_type: str, *inputs: Any, domain: str = "", **attributes: Any) -> list[_Tensor]:
        """Add a node with `count` outputs. Among its inputs, a list of integers is an int64 constant."""
        raise NotImplementedError

    def name(self, operand: Any) -> _Tensor:
        """The operand in the form that `several` returns. For most front ends that is the name of its tensor."""
        raise NotImplementedError

    def __call__(self, op_type: str, *inputs: Any, **attributes: Any) -> _Tensor:
        """Add a node with one output."""
        return self.several(1, op_type, *inputs, **attributes)[0]

    def function(self, name: str, *inputs: Any, **attributes: Any) -> _Tensor:
        """Add a whole op that ONNX lacks, such as Atan2."""
        return self(name, *inputs, domain=INTERNAL, **attributes)

    def helper(self, op_type: str, *inputs: Any, **attributes: Any) -> _Tensor:
        """Add a node that is free, since the model does not do this work: only ONNX needs it to express the op."""
        operands, outer = [*map(self.name, inputs)], self.origin
        self.origin = replace(outer, variant="helper")
        try:
            return self(op_type, *operands, **attributes)
        finally:
            self.origin = outer

    def transpose(self, operand: Any, order: Iterable[int]) -> _Tensor:
        perm = [*map(int, order)]
        return self.name(operand) if perm == sorted(perm) else self("Transpose", operand, perm=perm)

    def untranspose(self, operand: Any, order: Sequence[int]) -> _Tensor:
        """The inverse of `transpose` with this order."""
        return self.transpose(operand, sorted(range(len(order)), key=order.__getitem__))

    def matrix_transpose(self, operand: Any, rank: int) -> _Tensor:
        return self.transpose(operand, [*range(rank - 2), rank - 1, rank - 2])

    def flip(self, operand: Any, axes: Sequence[int]) -> _Tensor:
        count = len(axes)
        return (
            self("Slice", operand, [-1] * count, [-(2**63)] * count, axes, [-1] * count)
            if count
            else self.name(operand)
        )

    def stack(self, operands: Iterable[Any], axis: int) -> _Tensor:
        return self("Concat", *[self("Unsqueeze", operand, [axis]) for operand in operands], axis=axis)

    def arange(self, start: int, stop: int, step: int = 1) -> _Tensor:
        """As int64."""
        return self("Range", *[np.array(bound, np.int64) for bound in (start, stop, step)])

    def rsqrt(self, operand: Any) -> _Tensor:
        return self("Reciprocal", self("Sqrt", operand))

    def dot_general(
        self, x: Any, y: Any, ranks: Sequence[int], summed: Sequence[Sequence[int]], batch: Sequence[Sequence[int]]
    ) -> _Tensor:
        """XLA's product, as an Einsum. The last three arguments each have an entry for `x` and one for `y`."""
        left, right = list(ascii_letters[: ranks[0]]), list(ascii_letters[ranks[0] : sum(ranks)])
        for ours, theirs in zip((*summed[0], *batch[0]), (*summed[1], *batch[1]), strict=True):
            right[theirs] = left[ours]
        result = [left[axis] for axis in batch[0]] + [c for c in left + right if (c in left) != (c in right)]
        return self("Einsum", x, y, equation=f"{''.join(left)},{''.join(right)}->{''.join(result)}")

    def floor_divide(self, x: Any, y: Any, *, is_float: bool) -> _Tensor:
        return self("Floor", self("Div", x, y)) if is_float else self.function("FloorDiv", x, y)

    def floor_mod(self, x: Any, y: Any, *, is_float: bool) -> _Tensor:
        """The remainder with the sign of `y`."""
        return self.function("FloorMod", x, y) if is_float else self("Mod", x, y)


class ShapedEmitter(Emitter[str]):
    """For a front end that knows every shape and type, and so can leave out a node that would change neither.

    An operand is the name of an ONNX tensor, or a tensor of the source, which has a `shape`. Types are the source's.
    """

    onnx_type: Callable[[Any], int]

    def constant(self, value: Any, dtype: Any) -> str:
        raise NotImplementedError

    def cast(self, operand: Any, held: Any, wanted: Any) -> str:
        if held is wanted or self.onnx_type(held) == self.onnx_type(wanted):
            return self.name(operand)
        return self("Cast", operand, to=self.onnx_type(wanted))

    def reshape(self, operand: Any, shape: Sequence[int], old: Sequence[int] | None = None) -> str:
        """`old` is the shape of an operand that is only a name."""
        if (old := getattr(operand, "shape", old)) is not None and tuple(shape) == tuple(old):
            return self.name(operand)
        return self.set_type(self("Reshape", operand, shape, **{"allowzero": 1} if 0 in shape else {}), shape)

    def expand(self, operand: Any, shape: Sequence[int], old: Sequence[int]) -> str:
        return self.name(operand) if tuple(shape) == tuple(old) else self("Expand", operand, shape)

    def filled(self, shape: Sequence[int], value: Any, dtype: Any) -> str:
        return self.expand(self.constant(value, dtype), shape, ())

    def marked(self, operand: Any, mark: str) -> str:
        """An Identity whose origin says "stop_gradient", or "as_data" for a constant that must not count as one."""
        name = self("Identity", self.name(operand))
        self.steps[-1].origin = replace(self.origin, op=mark, variant=mark)
        return name


class Translators(dict[str, Callable[..., Any]]):
    """A front end's translators, by the name of the source op."""

    def register(self, *names: str) -> Callable[[_Function], _Function]:
        """A decorator. Each argument may hold several names, separated by spaces."""

        def add(translator: _Function) -> _Function:
            for name in " ".join(names).split():
                if self.setdefault(name, translator) is not translator:
                    raise ValueError(f"{name} already has a translator")
            return translator

        return add


def plain_attributes(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that an attribute can hold: a number, a string, or a list of one of these kinds."""
    plain = {}
    for name, option in options.items():
        value = option.tolist() if isinstance(option, np.ndarray | np.generic) else option
        items = value if isinstance(value, list | tuple) else [value]
        kinds = {type(item) for item in items}
        fits = kinds != {int} or all(-(2**63) <= item < 2**63 for item in items)
        if name and kinds in ({bool}, {int}, {float}, {str}, {bytes}) and fits:
            plain[name] = value
    return plain
