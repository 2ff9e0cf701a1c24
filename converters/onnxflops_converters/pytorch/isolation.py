"""Use the caller's module without leaving a trace in it."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from onnxflops_converters.pytorch.recording.callers import Callers
from onnxflops_converters.pytorch.recording.nested import attention_forward
from onnxflops_converters.pytorch.tensors import widened
from onnxflops_converters.pytorch.torchscript import scripted_forward

_CONTAINERS = (list, dict, set, OrderedDict, defaultdict, deque)


@contextmanager
def borrowed(module: Any, callers: Callers, *, widen: bool, training: bool) -> Iterator[None]:
    """Evaluation mode, with whatever forward assigns undone. With `widen`, bfloat16 weights are float32 copies."""
    states, scripted = [], set[Any]()
    try:
        for part in module.modules():
            state = vars(part)
            states.append((state, dict(state)))
            if isinstance(part, torch.jit.ScriptModule):
                if part not in scripted and part._c._has_method("forward"):
                    scripted.update(part.modules())
                    state["forward"] = scripted_forward(part, callers, widen=widen)
                continue
            state.update({name: value.copy() for name, value in state.items() if type(value) in _CONTAINERS})
            if isinstance(part, torch.nn.DataParallel):  # its replicas would run in other threads, unseen
                state["device_ids"] = state["device_ids"][:1]
            # Not eval(), which a module may override to change its weights. Hugging Face checkpoints only in training.
            state["training"] = training and state.get("gradient_checkpointing") is True
            if isinstance(part, torch.nn.MultiheadAttention):
                state["forward"] = attention_forward(part)
            for held in (state, part._parameters, part._buffers) if widen else ():
                held.update({name: widened(x) for name, x in held.items() if torch.is_tensor(x)})
        yield
    finally:
        for state, before in states:
            state.clear()
            state.update(before)
