"""Read an ONNX file's structure while seeking past its weights, at the level of protobuf's wire format.

Ordinary seeks, because a memory map would count toward the resident size.
"""

from __future__ import annotations

from typing import BinaryIO

from onnx import StringStringEntryProto, TensorProto

from onnxflops_ir.limits import MOST_NESTING, MOST_STRUCTURE_BYTES

# A tensor whose data was skipped has this key in `external_data`, with "offset,length" of its whole message.
SKIPPED_KEY = "onnxflops.skipped"
SMALL_MESSAGE = 4096  # bytes; less than one buffered read, and so copied as it is

# For each message that can hold tensors, the field numbers that lead to them.
_CHILDREN = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {},
}
_TENSOR_DATA_FIELDS = {4, 5, 6, 7, 9, 10, 11}
_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_LEAST_WINDOW = 256  # bytes that are looked through for small messages; it grows while they go on
_LEVELS_PER_SUBGRAPH = 3  # graph, node, attribute


class WireError(Exception):
    """The bytes are no well-formed message, or pass a limit."""


def without_weights(file: BinaryIO, size: int) -> bytes:
    """The serialized ModelProto in `file`, with each large tensor's data replaced by a note of where it is."""
    return _Reader(file).message("model", size, depth=0)


class _Reader:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._kept = 0
        self._window = _LEAST_WINDOW

    def message(self, kind: str, end: int, depth: int) -> bytes:
        if depth > _LEVELS_PER_SUBGRAPH * (MOST_NESTING + 2):
            raise WireError(f"its subgraphs are nested more than {MOST_NESTING} deep")
        start = self._file.tell()
        kept = bytearray()
        skipped = False
        while self._file.tell() < end:
            if kind == "graph" and (run := self._small_fields(end)):
                kept += run
                continue
            tag = self._varint()
            number, wire_type = tag >> 3, tag & 7
            if number == 0:
                raise WireError("it is corrupt")
            if wire_type == _VARINT:
                payload = _encode(self._varint())
            elif wire_type in (_FIXED32, _FIXED64):
                payload = self._read(4 if wire_type == _FIXED32 else 8)
            elif wire_type != _BYTES:
                raise WireError("it is corrupt")
            else:
                length = self._varint()
                field_end = self._file.tell() + length
                if field_end > end:
                    raise WireError("it is truncated or corrupt")
                if kind == "tensor" and number in _TENSOR_DATA_FIELDS:
                    self._file.seek(field_end)
                    skipped = True
                    continue
                child = _CHILDREN[kind].get(number) if length > SMALL_MESSAGE else None
                body = self.message(child, field_end, depth + 1) if child else self._read(length)
                payload = _encode(len(body)) + body
            kept += _encode(tag) + payload
        if self._file.tell() != end:
            raise WireError("it is truncated or corrupt")
        if skipped:  # serialized messages merge when concatenated
            place = StringStringEntryProto(key=SKIPPED_KEY, value=f"{start},{end - start}")
            kept += TensorProto(external_data=[place]).SerializeToString()
        return bytes(kept)

    def _small_fields(self, end: int) -> bytes:
        """The run of small messages that comes next, at once: most of a graph is such nodes."""
        start = self._file.tell()
        window = self._file.read(min(self._window, end - start))
        at, last = 0, len(window) - 2
        while at < last and (tag := window[at]) & 0x87 == _BYTES and tag > 7:
            length, after = window[at + 1], at + 2
            if length > 0x7F:
                length, after = length & 0x7F | window[after] << 7, after + 1  # a third byte makes it not small
            if length > SMALL_MESSAGE or after + length > len(window):
                break
            at = after + length
        self._file.seek(start)
        self._window = min(2 * self._window, 4 * SMALL_MESSAGE) if at else _LEAST_WINDOW
        return self._read(at)

    def _read(self, length: int) -> bytes:
        self._kept += length
        if self._kept > MOST_STRUCTURE_BYTES:
            raise WireError(f"its graph takes more than {MOST_STRUCTURE_BYTES >> 20} MiB without the weights")
        return self._file.read(length)

    def _varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self._file.read(1)
            if not byte:
                raise WireError("it is truncated")
            value |= (byte[0] & 0x7F) << shift
            if byte[0] < 0x80:
                return value
        raise WireError("it is corrupt")


def _encode(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
