"""Keep LiteRT from running TensorFlow's ops, which can write files."""

from __future__ import annotations

from ai_edge_litert import schema_py_generated as schema

from onnxflops_converters.tflite.model import FLEX_PREFIX

_CUSTOM_CODE_FIELD = 6  # its offset in the vtable


def without_flex(content: bytes) -> bytes:
    """LiteRT has no Flex kernels, but borrows those of any TensorFlow that it finds in the process.

    It goes by the prefix, so in lower case they are custom operators that nothing resolves.
    """
    model = schema.Model.GetRootAs(content)
    codes = map(model.OperatorCodes, range(model.OperatorCodesLength()))
    tables = [code._tab for code in codes if (code.CustomCode() or b"").startswith(FLEX_PREFIX.encode())]
    if not tables:
        return content
    patched = bytearray(content)
    for table in tables:
        patched[table.Vector(table.Offset(_CUSTOM_CODE_FIELD))] = ord("f")
    return bytes(patched)
