"""An op on sparse tensors is recorded as ops on their stored values. Where those lie is part of the shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import torch

from onnxflops_converters.pytorch.internals import call_kernel, overload_name, tree_map
from onnxflops_converters.pytorch.recording.abstract import NoValueError, is_abstract, tensors_in
from onnxflops_converters.pytorch.recording.events import Event
from onnxflops_converters.pytorch.recording.interface import Records
from onnxflops_converters.pytorch.recording.layouts import is_sparse, plain_parts, with_values
from onnxflops_converters.pytorch.recording.schemas import COMPOSITE, WHOLE, Schema, functional

SPARSE_MAKERS = ("_to_sparse", "_sparse_coo_tensor")
_SAME_ELEMENTS = {"_coalesce", "_to_copy", "_to_dense", "clone", "sparse_mask"}
_MOVES = {
    *("_sparse_broadcast_to", "cat", "index_select", "narrow_copy", "permute"),
    *("select", "stack", "t", "transpose", "unsqueeze"),
}
_SUMS = {"_sparse_csr_sum", "_sparse_sum", "sum"}
_PRODUCTS = {"_sparse_mm_reduce_impl", "_sparse_sparse_matmul", "bmm", "hspmm", "mm", "mv"}
_ADDED_PRODUCTS = {"_sparse_addmm", "addmm", "addmv", "baddbmm", "sparse_sampled_addmm"}


@torch.library.custom_op("onnxflops::sparse_product", mutates_args=())  # type: ignore[untyped-decorator]
def _sparse_product(
    values: torch.Tensor, dense: torch.Tensor, rows: torch.Tensor, columns: torch.Tensor, height: int
) -> torch.Tensor:
    matrix = torch.sparse_coo_tensor(torch.stack([rows, columns]), values, (height, len(dense)), check_invariants=False)
    return matrix @ dense


_sparse_product.register_fake(lambda values, dense, rows, columns, height: dense.new_empty(height, dense.shape[1]))


class _Stored(NamedTuple):
    places: Any  # of each value, in the flattened dense form
    values: Any
    shape: Sequence[int]


def record_sparse(recorder: Records, func: Any, schema: Schema, args: Any, kwargs: dict[str, Any]) -> Any:
    tape = recorder.tape
    with recorder.calling(schema.qualified_name, overload_name(func)):
        if schema.name in WHOLE:
            with recorder:
                return call_kernel(func, COMPOSITE, *args, **kwargs)
        source = recorder.begin(schema.qualified_name, overload_name(func))
        tensors = [x for x in tensors_in(args) if x is not None]
        parts = [part for x in tensors for part in plain_parts(x)]
        operands = [tape.operand(part) for part in parts]
        options = {name: value for name, value in kwargs.items() if name != "out"}
        if any(symbol.abstract for symbol in operands):
            if schema.name not in _PRODUCTS | _ADDED_PRODUCTS or any(is_abstract(x) for x in tensors if is_sparse(x)):
                raise NoValueError
            return _Lowering(recorder, None).run(schema.name, func, args, options)
        # An op in place is worked out first, while its operand still has the old values.
        result = functional(func)(*args, **options)
        first = next(iter(tensors_in(result)), None)
        held: Sequence[Any] = [None] if first is None else plain_parts(first)
        values, *indices = held
        is_new = values is not None and values.numel() and not tape.memory.knows(values)
        made = _Lowering(recorder, first).run(schema.name, functional(func), args, options) if is_new else None
        if schema.written and functional(func) is not func:
            target = kwargs.get("out", args[0])
            for part in plain_parts(target):
                tape.save_before_write(part)
            result = func(*args, **kwargs)
            values, *indices = plain_parts(target)
        if made is not None:
            tape.memory.write(values, tape.memory.read(made.view(values.shape)))
        elif is_new:
            (symbol,) = tape.add(Event(f"sparse.{schema.name}", None, [], {}, operands, source), [values])
            assert symbol is not None
            tape.memory.write(values, symbol)
        for part in indices:
            if not tape.memory.knows(part):
                tape.add_literal(part)
        return result


def _places(tensor: Any) -> Any:
    """PyTorch's own conversion of numbered values finds them in blocks and batches too."""
    count = plain_parts(tensor)[0].numel()
    numbered = _numbered(tensor, 0).to_sparse_coo()
    indices = numbered._indices()
    strides = torch.empty(tensor.shape, device="meta").stride()[: len(indices)]
    starts = (indices * indices.new_tensor(strides)[:, None]).sum(0)
    places = starts[:, None] + torch.arange(count // max(len(starts), 1), device=starts.device)
    return places.flatten()[numbered._values().flatten().argsort()]


def _numbered(tensor: Any, start: int) -> Any:
    values = plain_parts(tensor)[0]
    return with_values(
        tensor, torch.arange(1 + start, 1 + start + values.numel(), device=values.device).view(values.shape)
    )


class _Lowering:
    """Runs, under the recorder, the ops on values that give those of `result`. Indices are worked out unrecorded."""

    def __init__(self, recorder: Records, result: Any) -> None:
        self._recorder, self._tape, self._result = recorder, recorder.tape, result

    def run(self, name: str, func: Any, args: Any, options: dict[str, Any]) -> Any:
        """None for an op that has no such form."""
        tape, follows = self._tape, self._tape.follows_gradients
        # Below autograd no tensor in between requires a gradient, which would look as if it stopped there.
        tape.follows_gradients &= not any(x is not None and x.requires_grad for x in tensors_in(args))
        try:
            made = self._values(name, func, args, options)
            return made if made is None or self._result is None else self._op(_in_type, made, self._result.dtype)
        finally:
            tape.follows_gradients = follows

    def _values(self, name: str, func: Any, args: Any, options: dict[str, Any]) -> Any:
        if name in _PRODUCTS and (name != "_sparse_mm_reduce_impl" or args[2] in ("sum", "mean")):
            return self._product(*args[:2], mean=args[-1] == "mean" if len(args) > 2 else False)
        if name in _ADDED_PRODUCTS:
            product = self._product(*args[1:3], sampled=name == "sparse_sampled_addmm")
            alpha, beta = options.get("alpha", 1), options.get("beta", 1)
            product = product if alpha == 1 else self._op(torch.mul, product, alpha)
            return self._op(torch.add, product, self._aligned(args[0]), alpha=beta) if beta else product
        if name.startswith("_to_sparse") and not is_sparse(args[0]):
            self._tape.note_read([self._tape.memory.read(args[0])], numbers=False)
        if name in _SAME_ELEMENTS or name.startswith(("_to_sparse", "copy")):
            return self._aligned(args[name.startswith("copy")])
        if name in _MOVES:
            return self._moved(func, args, options)
        if name in _SUMS:
            return self._onto_result(self._summed(args[0], args[1] if len(args) > 1 else None))
        if name == "_sparse_softmax":
            return self._softmax(args[0], args[1])
        if name in ("add", "sub") and not is_sparse(args[0]):
            other, sign = self._stored(args[1]), 1 if name == "add" else -1
            dense = self._op(lambda: args[0].expand(other.shape).flatten())
            return self._op(
                torch.index_add, dense, 0, self._index(other.places), other.values, alpha=sign * options.get("alpha", 1)
            )
        if torch.Tag.pointwise in func.tags:
            aligned = [self._aligned(x) if torch.is_tensor(x) and x.ndim else x for x in args]
            return self._op(func, *aligned, **options)
        return None

    def _op(self, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
        with self._recorder:
            return function(*args, **options)

    def _index(self, tensor: Any) -> Any:
        self._tape.add_literal(tensor := tensor.clone())
        return tensor

    def _stored(self, tensor: Any) -> _Stored:
        values, *indices = plain_parts(tensor)
        # The graph holds for these places alone. A recorded block's graph holds for its one run anyway.
        symbols = [x for x in map(self._tape.memory.read, indices) if x.event or not self._tape.outside_is_input]
        self._tape.note_read(symbols, numbers=False)
        return _Stored(_places(tensor), self._op(torch.flatten, values), tensor.shape)

    def _aligned(self, tensor: Any) -> Any:
        """The tensor's elements at the places of the result's."""
        if is_sparse(tensor):
            return self._onto_result(self._stored(tensor))
        if not is_sparse(self._result):
            return tensor
        coordinates = torch.unravel_index(_places(self._result), self._result.shape)
        picks = tuple(map(self._index, coordinates))
        return self._op(lambda: tensor.expand(self._result.shape)[picks])

    def _slots(self, places: Any) -> tuple[Any, int]:
        """Where each place lies among the result's values, or just after them if it has none, and their number."""
        if not is_sparse(self._result):
            return places, self._result.numel()
        own, order = _places(self._result).sort()
        found = torch.searchsorted(own, places).clamp(max=len(own) - 1)
        return order[found].where(own[found] == places, len(own)), len(own)

    def _onto_result(self, stored: _Stored) -> Any:
        """Values at one place are added up."""
        if is_sparse(self._result) and torch.equal(stored.places, _places(self._result)):
            return stored.values
        slots, count = self._slots(stored.places)
        gather = torch.index_copy if len(slots.unique()) == len(slots) else torch.index_add
        index = self._index(slots)
        values = self._op(lambda: gather(stored.values.new_zeros(count + 1), 0, index, stored.values)[:count])
        return values if is_sparse(self._result) else values.view(self._result.shape)

    def _moved(self, func: Any, args: Any, options: dict[str, Any]) -> Any:
        """The same op on numbered values shows where each one goes. Number 0 is a place that stores nothing."""
        sources = [self._stored(x).values for x in tensors_in(args) if is_sparse(x)]
        starts = accumulate(map(len, sources), initial=0)
        numbered = tree_map(lambda x: _numbered(x, next(starts)) if is_sparse(x) else x, args)
        numbers = self._index(plain_parts(func(*numbered, **options))[0].flatten())
        return self._op(lambda: torch.cat([sources[0].new_zeros(1), *sources])[numbers])

    def _summed(self, tensor: Any, axes: Sequence[int] | None) -> _Stored:
        stored, summed = self._stored(tensor), {axis % tensor.ndim for axis in axes or range(tensor.ndim)}
        places = torch.zeros_like(stored.places)
        for axis, coordinate in enumerate(torch.unravel_index(stored.places, tensor.shape)):
            places = places if axis in summed else places * tensor.shape[axis] + coordinate
        return stored._replace(places=places)

    def _softmax(self, tensor: Any, axis: int) -> Any:
        values = self._aligned(tensor)
        rows, inverse = self._summed(self._result, [axis]).places.unique(return_inverse=True)
        index = self._index(inverse)
        with self._recorder:
            largest = values.new_full(rows.shape, -torch.inf).scatter_reduce(0, index, values, "amax")
            powers = (values - largest[index]).exp()
            return powers / values.new_zeros(rows.shape).scatter_add(0, index, powers)[index]

    def _product(self, left: Any, right: Any, *, sampled: bool = False, mean: bool = False) -> Any:
        if sampled:
            *batch, rows, columns = map(self._index, torch.unravel_index(_places(self._result), self._result.shape))
            return self._op(lambda: (left[*batch, rows][:, None] @ right.mT[*batch, columns][..., None]).flatten())
        if is_sparse(left) and is_sparse(right):
            return self._product_of_both(self._stored(left), self._stored(right))
        flipped = is_sparse(right)
        stored, dense = self._stored(right if flipped else left), left.mT if flipped else right
        *_, height, depth = stored.shape
        batch, rows, columns = stored.places // (height * depth), stored.places // depth % height, stored.places % depth
        if flipped:
            height, depth, rows, columns = depth, height, columns, rows
        places = self._index(batch * height + rows), self._index(batch * depth * (dense.ndim > 2) + columns)
        shape = (*stored.shape[:-2], height, *dense.shape[1:][-1:])
        with self._recorder:
            matrix = dense.reshape(-1, dense.shape[-1] if dense.ndim > 1 else 1)
            product = _sparse_product(stored.values, matrix, *places, math.prod(stored.shape[:-2]) * height).view(shape)
        if mean:
            product = self._op(torch.div, product, self._index(rows.bincount(minlength=height).clamp_min(1)[:, None]))
        return self._aligned(product.mT if flipped else product)

    def _product_of_both(self, left: _Stored, right: _Stored) -> Any:
        """Each stored element meets those that the other operand stores in its row."""
        depth, width = right.shape
        rows, order = (right.places // width).sort()
        first, last = (torch.searchsorted(rows, left.places % depth, right=side) for side in (False, True))
        ours = torch.repeat_interleave(counts := last - first)
        theirs = order[first[ours] + torch.arange(len(ours), device=ours.device) - (counts.cumsum(0) - counts)[ours]]
        slots, count = self._slots(left.places[ours] // depth * width + right.places[theirs] % width)
        ours, theirs, slots = map(self._index, (ours, theirs, slots))
        product = self._op(lambda: _sparse_product(left.values[ours], right.values[:, None], slots, theirs, count + 1))
        return product[:count].view(-1 if is_sparse(self._result) else self._result.shape)


def _in_type(tensor: Any, dtype: Any) -> Any:
    return tensor.to(dtype).contiguous()
