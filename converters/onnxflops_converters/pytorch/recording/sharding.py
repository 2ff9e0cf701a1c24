"""Models that several processes share: DDP, FSDP and tensor parallelism."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import torch

from onnxflops_converters.pytorch.recording.abstract import tensors_in
from onnxflops_converters.pytorch.recording.callers import is_library_code
from onnxflops_converters.pytorch.recording.events import COLLECTIVE, Event
from onnxflops_converters.pytorch.recording.interface import Records
from onnxflops_converters.pytorch.recording.schemas import Schema

COLLECTIVES = ("c10d.", "_c10d_functional.", "_dtensor.")
_DISTRIBUTED = Path(torch.__file__).parent / "distributed"
_FSDP_FILES = (
    *(f"_fully_shard/_fsdp_{name}.py" for name in ("collectives", "param", "param_group")),
    *("_flat_param.py", "_init_utils.py"),
)
_MOVES_WEIGHTS = frozenset(str(_DISTRIBUTED / "fsdp" / name) for name in _FSDP_FILES)
_INFERS_SHAPES = str(_DISTRIBUTED / "tensor" / "_sharding_prop.py")


def is_distributed() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def is_bookkeeping(recorder: Records) -> bool:
    """FSDP gathers weights and scatters their gradients, and DTensor tries each op on fake tensors first."""
    frame: Any = sys._getframe(1)
    while frame is not None and is_library_code(frame):
        if frame.f_code.co_filename in _MOVES_WEIGHTS:
            recorder.tape.note_gathering()
            return True
        if frame.f_code.co_filename == _INFERS_SHAPES:
            return True
        frame = frame.f_back
    return False


def record_collective(recorder: Records, func: Any, schema: Schema, args: Any, kwargs: dict[str, Any]) -> Any:
    """c10d's schemas do not say that its ops write to their first argument; only their names do."""
    tape, source = recorder.tape, recorder.begin(schema.qualified_name)
    given = [x for x in tensors_in(args) if x is not None]
    in_place = schema.qualified_name.endswith(("_", "irecv"))
    targets = [x for x in tensors_in(kwargs.get("out", args[0] if in_place else ())) if x is not None]
    sent = [x for x in given if not any(x is target for target in targets)] or given
    operands = [symbol for symbol in map(tape.operand, sent) if not symbol.blank]
    for target in targets:
        tape.save_before_write(target)
    result = func(*args, **kwargs)
    tape.is_sharded = True
    targets = targets or [x for x in tensors_in(result) if x is not None and not any(x is other for other in given)]
    event = Event(COLLECTIVE, None, [], {}, operands, source)
    abstract = any(x.is_meta for x in targets)
    for target, symbol in zip(targets, tape.add(event, targets, abstract=abstract) if targets else (), strict=True):
        assert symbol is not None
        tape.memory.write(target, symbol if operands else tape.as_data(symbol))
    return result


def reshard(module: Any) -> None:
    """FSDP keeps the outermost weights gathered after a forward pass, in the expectation of a backward one."""
    if is_distributed() and (fsdp := sys.modules.get("torch.distributed.fsdp")):
        for part in module.modules():
            if isinstance(part, fsdp.FSDPModule):
                part.reshard()


def whole_size(parameter: Any) -> int:
    """A DTensor has its whole shape anyway. FSDP's first version and DeepSpeed keep it beside the shard."""
    whole = getattr(parameter, "_unpadded_unsharded_size", None)
    return int(getattr(parameter, "ds_numel", parameter.numel()) if whole is None else whole.numel())
