"""Keep transformers from the Hub, where a configuration can point it at backbones and kernels."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from onnxflops_converters.huggingface.internals import set_offline

_KERNELS = "USE_HUB_KERNELS"


@contextmanager
def offline(*, unless: bool) -> Iterator[None]:
    from huggingface_hub import constants

    with ExitStack() as undo:
        if not unless:
            undo.callback(set_offline, constants.HF_HUB_OFFLINE)
            if _KERNELS in os.environ:
                undo.callback(os.environ.update, {_KERNELS: os.environ[_KERNELS]})
            else:
                undo.callback(os.environ.pop, _KERNELS)
            set_offline(True)
            os.environ[_KERNELS] = "0"  # a cached kernel needs no connection
        yield
