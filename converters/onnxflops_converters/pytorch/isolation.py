"""Use the caller's module without leaving a trace in it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import filterfalse
from typing import Any

import torch

from onnxflops_converters.common.snapshot import Snapshot
from onnxflops_converters.pytorch.recording.callers import Callers
from onnxflops_converters.pytorch.recording.layouts import plain_parts
from onnxflops_converters.pytorch.recording.recorder import Recorder
from onnxflops_converters.pytorch.recording.sharding import reshard
from onnxflops_converters.pytorch.recording.tape import Tape
from onnxflops_converters.pytorch.tensors import widened
from onnxflops_converters.pytorch.torchscript import scripted_forward

_Module = torch.nn.Module
_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module()))
_PADDING_WARNING = "warn_if_padding_and_no_attention_mask"  # for which transformers reads the tokens


@contextmanager
def borrowed(module: Any, callers: Callers, *, widen: bool) -> Iterator[None]:
    """Whatever the module assigns meanwhile is undone. With `widen`, bfloat16 weights are float32 copies."""
    parts, scripted = list(module.modules()), set[Any]()
    snapshot = Snapshot(parts, _Module, _is_foreign)
    try:
        for part in parts:
            state = vars(part)
            if isinstance(part, torch.jit.ScriptModule):
                if part not in scripted and part._c._has_method("forward"):
                    scripted.update(part.modules())
                    state["forward"] = scripted_forward(part, callers, widen=widen)
                state["train"] = lambda mode=True: None  # the copy that runs is in evaluation mode
                continue
            if hasattr(type(part), _PADDING_WARNING):
                state[_PADDING_WARNING] = lambda *_, **__: None
            if isinstance(part, torch.nn.DataParallel):  # its replicas would run in other threads, unseen
                state["device_ids"] = state["device_ids"][:1]
            if isinstance(part, torch.nn.parallel.DistributedDataParallel):  # so that one process can count alone
                state.update(require_forward_param_sync=False, require_backward_grad_sync=False)
            for held in (state, part._parameters, part._buffers) if widen else ():
                held.update({name: widened(x) for name, x in held.items() if torch.is_tensor(x)})
        yield
    finally:
        reshard(module)
        snapshot.restore()


def _is_foreign(kind: type) -> bool:
    """FSDP's state follows the runs, and must not be put back."""
    return issubclass(kind, torch.Tensor) or kind.__module__.startswith("torch.distributed.")


def own_attributes(module: Any) -> dict[str, Any]:
    """Those that its class or its user gave it, without its parameters, buffers, submodules and hooks."""
    state = vars(module)
    return {name: state[name] for name in filterfalse(_OF_EVERY_MODULE.__contains__, state)}


def set_evaluation_mode(module: Any, recorder: Recorder, *, training: bool) -> None:
    """A model's own `train` may merge weights or fill a cache. That is recorded, so that it is undone afterwards."""
    parts = [part for part in module.modules() if not isinstance(part, torch.jit.ScriptModule)]
    switched, tape = parts, recorder.tape
    if any(type(part).train is not _Module.train or type(part).eval is not _Module.eval for part in parts):
        tape.callers.sets_mode = True
        with suppress(NotImplementedError):  # by a module that torch.export made
            if training:
                module.train()
            module.eval()
            # An adapter that has merged itself into its weight would get no gradient.
            merged = [part for part in parts if training and tape.undo.saved and _has_written_weights(part, tape)]
            for part in merged:
                part.train()
            switched = [inner for part in merged for inner in part.modules()]
            recorder.has_own_gradient |= bool(merged)
        tape.callers.sets_mode = False
    for part in switched:
        vars(part)["training"] = False
    for part in parts if training else ():
        if vars(part).get("gradient_checkpointing") is True:  # Hugging Face checkpoints only in training
            vars(part)["training"] = True


def _has_written_weights(module: Any, tape: Tape) -> bool:
    return any(tape.memory.read(plain_parts(weight)[0]).event for weight in module.parameters(recurse=False))
