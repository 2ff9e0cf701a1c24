"""Under `training`, let autograd differentiate a model that has a gradient of its own."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import torch

from onnxflops_converters.pytorch.program import Tensors
from onnxflops_converters.pytorch.recording.recorder import Recorder
from onnxflops_ir.names import STATE_PREFIX

# Their gradients are the ordinary ones. The grouped product's is a loop over groups that would need their sizes.
_ORDINARY = re.compile("GeneratedBackwardFor_transformers_grouped_mm_fallback|^WholeLayerBackward$")


def differentiate(recorder: Recorder, results: Tensors) -> None:
    """The backend adds the backward pass of any other model, by the same rules as for other frameworks."""
    roots = [
        x for name, x in results.items() if torch.is_tensor(x) and x.requires_grad and not name.startswith(STATE_PREFIX)
    ]
    if roots and (recorder.has_own_gradient or _has_custom_function(roots)):
        torch.autograd.backward(roots, [torch.ones_like(root) for root in roots])


def _has_custom_function(roots: Sequence[Any]) -> bool:
    seen, pending = set(), [root.grad_fn for root in roots]
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            if isinstance(node, torch.autograd.function.BackwardCFunction) and not _ORDINARY.search(node.name()):
                return True
            seen.add(node)
            pending += [earlier for earlier, _ in node.next_functions]
    return False
