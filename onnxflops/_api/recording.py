"""`record`: count whatever PyTorch work a block of code does."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from types import TracebackType
from typing import Any, Self

from onnxflops._api.options import Options, read_options
from onnxflops._api.results import Report
from onnxflops._api.running import user_errors
from onnxflops_ir.collector import collecting_seldom
from onnxflops_ir.errors import ModelError
from onnxflops_ir.limits import DEFAULT_TIMEOUT


class Recording:
    """What `record` returns. Its `report` is there once the block has ended."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._modes = ExitStack()
        self._block: Any = None
        self._outcome: Report | ModelError | None = None

    def __enter__(self) -> Self:
        from onnxflops_converters.dispatch import start_block

        if self._block is not None:
            raise ModelError("This recording is running already. Call onnxflops.record() again for another.")
        frame = inspect.currentframe()
        looks_at_masks = self._options.method.skip_masked or self._options.target.device is not None
        with user_errors():
            self._block = start_block(
                frame and frame.f_back,
                keeps_values=self._options.validate or self._options.method.skip_zeros,
                logs_calls=self._options.method.needs_calls,
                folds_loops=self._options.method.is_by_shapes and not looks_at_masks,
            )
        self._outcome = None
        self._modes.enter_context(self._block.active())
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self._modes.close()  # first of all, since Ctrl-C may come during the slow imports
        block, self._block = self._block, None
        from onnxflops._api.tasks import count_conversion

        if isinstance(error, ModelError):  # one of our limits
            raise ModelError(str(error)) from None
        if error is None:
            try:  # at once, before the caller changes a tensor
                with user_errors(), collecting_seldom(), block.aside():
                    self._outcome = Report._of(count_conversion(block.conversion(), block.name, self._options))
            except ModelError as refusal:
                self._outcome = refusal

    @property
    def report(self) -> Report:
        if isinstance(self._outcome, Report):
            return self._outcome
        raise self._outcome or ModelError("There is no report until the recorded block has ended without an error.")


def record(
    *,
    validate: bool = True,
    convention: str = "default",
    skip_zeros: bool = False,
    skip_masked: bool = False,
    device: str | Mapping[str, Any] | None = None,
    rules: Mapping[str, Callable[[Any], Any]] | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
) -> Recording:
    """Count the PyTorch work that this thread does inside a `with` block.

        with onnxflops.record() as recording:
            model(batch).sum().backward()
        print(recording.report)

    The parameters and buffers of the modules that run are the weights, and any other tensor from before the block is
    an input. The keywords are those of `count`.
    """
    return Recording(
        read_options(
            validate=validate,
            convention=convention,
            skip_zeros=skip_zeros,
            skip_masked=skip_masked,
            device=device,
            rules=rules,
            timeout=timeout,
        )
    )
