"""A sparse tensor is recorded as its dense form, so the parts that PyTorch stores have to be found in that."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from onnxflops_converters.pytorch.recording.schemas import schema_of

if TYPE_CHECKING:
    from onnxflops_converters.pytorch.recording.events import Symbol
    from onnxflops_converters.pytorch.recording.interface import Records
    from onnxflops_converters.pytorch.recording.tape import Tape

_VALUES = ("values", "_values")
PARTS = frozenset({*_VALUES, "indices", "_indices", "crow_indices", "col_indices", "ccol_indices", "row_indices"})


def record_part(recorder: Records, func: Any, tensor: Any) -> Any:
    part, tape = func(tensor), recorder.tape
    if tape.memory.knows(part):  # the tensor was made from it
        return part
    with recorder.calling(schema_of(func).qualified_name, "default"):
        source = recorder.begin(schema_of(func).qualified_name)
        whole = tape.memory.read(tensor)
        tape.note_read([whole], numbers=False)  # where its elements lie, and so how many there are
        is_values = schema_of(func).name in _VALUES
        places = tensor.to_sparse_coo()._indices().clone() if is_values else part
        symbol = tape.leaf(places, source)
        tape.memory.hold(places, tape.as_data(symbol) if whole.varies else symbol)
        if is_values:
            index = torch.ops.aten.index.Tensor
            recorder.record(index, schema_of(index), [tensor, list(places)], {}, part)
    return part


def sparse_leaves(tape: Tape) -> list[Symbol]:
    return [symbol for symbol, leaf in tape.leaves.items() if "sparse" in str(leaf.tensor.layout)]


def has_parts(tensor: Any) -> bool:
    """Blocks and batches of compressed rows lie in another order than their coordinates."""
    return bool(tensor.is_sparse or (tensor.layout is torch.sparse_csr and tensor.crow_indices().ndim == 1))
