"""Use the caller's module and process without leaving a trace in either."""

from __future__ import annotations

import copy
from collections import OrderedDict, defaultdict, deque
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from onnxflops_converters.pytorch.tensors import storage_key

_CONTAINERS = (list, dict, set, OrderedDict, defaultdict, deque)


@contextmanager
def inference() -> Iterator[None]:
    """No gradients, and every op on its own."""
    with ExitStack() as undo:
        # The fast path is one op for a whole transformer layer, and leaves padded positions out.
        undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        with torch.no_grad():
            yield


@contextmanager
def borrowed(module: Any, written: Collection[Any] = ()) -> Iterator[None]:
    """Evaluation mode, with whatever forward assigns undone. Copies stand in for the tensors that it writes to."""
    copies = {storage_key(tensor): copy.deepcopy(tensor) for tensor in written}
    with ExitStack() as undo:
        for part in module.modules():
            if isinstance(part, torch.jit.ScriptModule):
                if hasattr(part, "training"):
                    undo.callback(setattr, part, "training", part.training)
                    part.training = False
                continue
            state = vars(part)
            undo.callback(state.update, dict(state))
            undo.callback(state.clear)
            state.update({name: copy.copy(value) for name, value in state.items() if type(value) in _CONTAINERS})
            state["training"] = False  # not eval(), which a module may override to change its weights
            for held in (state, part._parameters, part._buffers) if copies else ():
                held.update({name: copies.get(storage_key(x), x) for name, x in held.items() if torch.is_tensor(x)})
        yield
