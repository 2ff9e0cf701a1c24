"""Keep transformers from the Hub, where a configuration can point it at backbones and kernels."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def offline(*, unless: bool) -> Iterator[None]:
    from unittest import mock

    from huggingface_hub import constants

    with ExitStack() as undo:
        if not unless:
            undo.enter_context(mock.patch.object(constants, "HF_HUB_OFFLINE", True))
            undo.enter_context(mock.patch.dict(os.environ, USE_HUB_KERNELS="0"))  # a cached one needs no connection
        yield
