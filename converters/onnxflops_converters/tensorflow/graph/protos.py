"""Read TensorFlow's protocol buffers, binary or text."""

from __future__ import annotations

import codecs
from pathlib import Path
from typing import Any

from google.protobuf import message, text_format

from onnxflops_converters.common.errors import first_line
from onnxflops_ir.errors import ModelError

_TEXT_PROBE_BYTES = 4096
_CONTROL_BYTES = frozenset(range(32)) - frozenset(b"\t\n\r")


def read_message(path: Path, empty: Any, kind: str) -> Any:
    try:
        content = path.read_bytes()
        if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            return text_format.Parse(content.decode("utf-16"), empty, allow_unknown_field=True)
        if _CONTROL_BYTES.isdisjoint(content[:_TEXT_PROBE_BYTES]):
            return text_format.Parse(content.decode("utf-8-sig"), empty, allow_unknown_field=True)
        empty.ParseFromString(content)
    except OSError as error:
        raise ModelError(f"{path} cannot be read: {error.strerror}.") from None
    except (message.DecodeError, text_format.ParseError, UnicodeDecodeError) as error:
        raise ModelError(
            f"{path} is truncated or damaged: it does not parse as a {kind} ({first_line(error, 120)}). "
            "Copy or download it again."
        ) from None
    return empty
