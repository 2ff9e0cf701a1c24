"""The memory of a training step, from a graph and its backward pass: a tensor lives until its last reader has run."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from onnxflops._count.memory.batch import Unbatched, batch_axis_of
from onnxflops._ops.gradients import PASSES, STOPS, linear
from onnxflops._passes.backward import with_backward
from onnxflops._passes.canonical import fused
from onnxflops._trace.prepared import PreparedModel
from onnxflops_ir import dtypes
from onnxflops_ir.errors import ModelError
from onnxflops_ir.graph import ABSENT, Graph, Node, Tensor, data_inputs
from onnxflops_ir.network import Weight
from onnxflops_ir.origin import LayerPath
from onnxflops_ir.record import IN_PLACE, REARRANGES, SCALES, SELECTS, SHIFTS, VIEWS, has_trait
from onnxflops_ir.training import MemoryEvent, Parameter, Recipe, StepTrace, block_of, blocks_among


class _Span(NamedTuple):
    tensor: Tensor
    first: int
    last: int
    times: int = 1  # a loop saves it in every trip


class GraphStep:
    """Its call is a `Simulate`."""

    def __init__(self, prepared: PreparedModel, traced: Graph) -> None:
        forward = [node for node in traced.nodes if node.origin.phase == "forward"]
        is_differentiated = len(forward) < len(traced.nodes)  # by the framework, with its own checkpoints
        self._graph = fused(traced, lambda node: False)
        if not is_differentiated:
            self._graph = with_backward(self._graph, prepared.weights)
        self._batch_axis = batch_axis_of(prepared, traced)
        self._batch = next((item.shape[self._batch_axis or 0] for item in prepared.inputs if item.shape), 1) or 1
        unbatched = Unbatched(self._graph, self._batch, prepared.weights)
        self._unbatched = unbatched.derived
        self._weight_gradients = unbatched.gradients() if is_differentiated else set()
        self._prepared, self._nodes = prepared, self._graph.nodes
        phases = [node.origin.phase for node in self._nodes]
        self._turn = phases.index("backward") if "backward" in phases else len(phases)
        self._copies = Counter(repeat.like for repeat in prepared.repeats)
        self._shapes = {x.name: x.dims for node in forward for x in node.inputs if x.producer is None}
        self._owners: dict[Tensor, Tensor] = {}
        self._born = dict.fromkeys(self._graph.inputs, 0)
        self._reads: defaultdict[Tensor, list[int]] = defaultdict(list)
        for index, node in enumerate(self._nodes):
            self._follow(index, node)
        for tensor in self._graph.results():  # a training loop holds them to the end of its step
            self._reads[self._owner(tensor)].append(len(self._nodes))
        for tensor in self._graph.inputs:
            self._reads[tensor].append(len(self._nodes) - 1)

    def _owner(self, tensor: Tensor) -> Tensor:
        return self._owners.get(tensor, tensor)

    def _follow(self, index: int, node: Node) -> None:
        forward, outputs = node.forward, node.outputs
        read = [*data_inputs(node), *(_saved_by(forward, node.wanted) if forward else ())]
        for tensor in (self._owner(x) for x in read if not x.constant and x not in self._weight_gradients):
            self._born.setdefault(tensor, min(index, self._turn))  # an output's gradient comes from the loss
            self._reads[tensor].append(index)
        if forward:
            pairs = zip(outputs, sorted(node.wanted), strict=True)
            self._weight_gradients.update(x for x, index in pairs if forward.inputs[index].constant)
        source = next((x for x in node.inputs if not x.constant), None)
        is_view = has_trait(forward or node, VIEWS | IN_PLACE | (SHIFTS if forward else 0)) or node.op == "GradientSum"
        for tensor in (x for x in outputs if not x.constant and x not in self._weight_gradients):
            if is_view and source is not None and source.dims is not None and _size(source) == _size(tensor):
                self._owners[tensor] = self._owner(source)
            else:
                self._born[tensor] = index
        if not forward and (gates := _gates_of(node)) is not None:
            self._born[gates] = index
            self._reads[gates] += [i for i, other in enumerate(self._nodes) if other.forward is node]

    def _spans(self, checkpointed: set[LayerPath]) -> Iterator[_Span]:
        """A checkpointed block frees what only it reads, and makes that again when its backward pass begins."""
        blocks = [block_of(node.origin.path, checkpointed) for node in self._nodes] + [()]
        returns = {block: index for index, block in reversed(list(enumerate(blocks))) if index >= self._turn}
        for tensor, first in self._born.items():
            reads, block = self._reads[tensor], blocks[first]
            last = max([first, *reads])
            if not first < self._turn <= last or tensor.producer is None:
                yield _Span(tensor, first, last)
            elif block in checkpointed and all(blocks[i] == block for i in reads if i > self._turn):
                yield _Span(tensor, first, max([first, *(i for i in reads if i < self._turn)]))
                yield _Span(tensor, min(returns.get(block, last), last), last, tensor.producer.runs)
            else:
                copies = self._copies[block_of(tensor.producer.origin.path, self._copies)]
                yield _Span(tensor, first, last, tensor.producer.runs * (1 + copies))

    def __call__(self, recipe: Recipe, batch: int | None) -> StepTrace:
        if recipe.lora:
            raise ModelError("--lora needs a torch.nn.Module or a Hugging Face model. Give one, or leave it out.")
        weights, nodes, own = self._prepared.weights, self._nodes, self._batch
        sizes: defaultdict[int, list[int]] = defaultdict(list)
        saved: Counter[LayerPath] = Counter()
        checkpointed = blocks_among(x.path for x in weights) if recipe.checkpointing else set()
        # A graph that mixes precisions itself has chosen which tensors stay in float32.
        has_casts = recipe.is_mixed and any(
            x.record.contracts and x.outputs[0].dtype == recipe.compute_type for x in nodes
        )
        compute_type = None if has_casts else recipe.compute_type
        for tensor, first, last, times in self._spans(checkpointed) if nodes else ():
            dtype = compute_type if compute_type and "float" in tensor.dtype else tensor.dtype
            samples = own if tensor in self._unbatched else batch or own
            size = dtypes.bytes_of(times * _size(tensor) * samples // own, dtype)
            sizes[first].append(size)
            sizes[last].append(-size)
            saved[nodes[first].origin.path] += size * (first < self._turn <= last)
        parameters = [self._parameter(weight, recipe) for weight in weights]
        gradients: Counter[LayerPath] = Counter()
        copies: Counter[LayerPath] = Counter()  # in 16 bits, which the backward pass reads again
        for item in parameters:
            gradients[item.path] += int(prod(item.shape) * item.itemsize) * item.trainable
            copies[item.path] += 2 * prod(item.shape) * recipe.autocasts
        changes, uncast = [], copies.copy()
        for index, node in enumerate(nodes):
            phase, path = node.origin.phase, node.origin.path
            if index == self._turn:
                loss = self._loss_bytes(recipe) * (batch or own) // own
                changes += [MemoryEvent(phase, (), "activation", size) for size in (loss, -loss)]
            if phase == "forward":
                saved[path] += uncast[path]
                changes.append(MemoryEvent(phase, path, "activation", uncast.pop(path, 0)))
            else:
                changes.append(MemoryEvent(phase, path, "gradient", gradients.pop(path, 0)))
                sizes[index].append(-copies.pop(path, 0))
            changes += [MemoryEvent(phase, path, "activation", size) for size in sorted(sizes[index], reverse=True)]
        if len(nodes) > self._turn:
            changes.append(MemoryEvent("backward", (), "activation", uncast.total() - copies.total()))
            changes += [MemoryEvent("backward", path, "gradient", size) for path, size in gradients.items()]
        return StepTrace([change for change in changes if change.size], +saved, parameters, batch_axis=self._batch_axis)

    def _loss_bytes(self, recipe: Recipe) -> int:
        """A mean square's gradient takes four tensors in PyTorch 2.13. Autocast squares a float32 copy."""
        outputs = (x for x in self._graph.results() if "float" in x.dtype and not x.constant)
        dtype = "float32" if recipe.autocasts else recipe.compute_type
        largest = max((dtypes.bytes_of(_size(x), dtype or x.dtype) for x in outputs), default=0)
        return (5 if recipe.autocasts else 4) * largest

    def _parameter(self, weight: Weight, recipe: Recipe) -> Parameter:
        """A quantized weight is trained in floats."""
        trainable = bool(weight.trainable or (weight.trainable is None and not weight.is_statistic))
        itemsize = weight.stored_bytes / max(weight.elements, 1)
        if "float" in weight.dtype or trainable:
            own = weight.dtype if "float" in weight.dtype else "float32"
            itemsize = dtypes.bits("float32" if recipe.autocasts else recipe.compute_type or own) / 8
        shapes = (self._shapes.get(name) for name in weight.tensors)
        shape = next((x for x in shapes if x and prod(x) == weight.elements), (weight.elements,))
        return Parameter(weight.name, weight.path, shape, itemsize, trainable, len(shape) == 2)


def _size(tensor: Tensor) -> int:
    return 0 if tensor.dims is None else prod(tensor.dims)


def _saved_by(node: Node, wanted: frozenset[int]) -> list[Tensor]:
    record = node.record
    is_linear = record.gradient in (PASSES, STOPS, linear) or record.traits & (REARRANGES | SELECTS | SHIFTS | IN_PLACE)
    if is_linear or record.saves == "nothing":
        return []
    if record.saves == "result":
        return node.outputs[:1]
    if record.family in ("convolution", "matmul") or record.traits & SCALES:  # each factor's gradient needs the other
        return [x for index, x in enumerate(node.inputs) if x is not ABSENT and wanted - {index}]
    return [*data_inputs(node), *(node.outputs[:1] if record.contracts else ())]


def _gates_of(node: Node) -> Tensor | None:
    """A recurrent op also saves its gates, for every step and direction."""
    if node.record.family != "recurrent" or node.domain or None in (node.inputs[0].dims, node.inputs[1].dims):
        return None
    data, weight = node.inputs[:2]
    return Tensor(f"{node.name}/gates", (*data.shape[:-1], *weight.shape[:2]), data.dtype, producer=node)
