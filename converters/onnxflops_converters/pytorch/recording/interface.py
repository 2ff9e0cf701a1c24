"""What the recorder's own parts need of it."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any, Protocol

from onnxflops_converters.pytorch.recording.events import SourceCall, Symbol
from onnxflops_converters.pytorch.recording.schemas import Schema
from onnxflops_converters.pytorch.recording.tape import Tape


class Records(AbstractContextManager[Any], Protocol):
    tape: Tape
    has_own_gradient: bool
    written_call: tuple[str, str] | None
    call_source: SourceCall | None

    def calling(self, op: str, variant: str) -> AbstractContextManager[None]: ...

    def begin(self, op: str, variant: str = "default") -> SourceCall: ...

    def record(self, func: Any, schema: Schema, args: Any, kwargs: dict[str, Any], made: Any = None) -> Any: ...

    def value_of(self, symbol: Symbol) -> Any: ...
