"""Open an ONNX model without its weights, and read single tensors on demand."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from math import prod
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from onnxflops._onnx import wire
from onnxflops_ir import dtypes
from onnxflops_ir.errors import ModelError
from onnxflops_ir.graph import Array, UncountableError
from onnxflops_ir.limits import MOST_NESTING
from onnxflops_ir.reading import check_location, outside_error

NCHWC = "com.microsoft.nchwc"  # the domain of the ops that onnxruntime's optimiser writes for its blocked layout


@dataclass(frozen=True, eq=False, repr=False)
class OnnxModel:
    """A model, and the file that holds whatever data `proto` lacks."""

    proto: onnx.ModelProto
    path: Path | None = None
    # The values of weights that a framework still holds, and that the graph takes as inputs.
    held: Mapping[str, Callable[[], Array]] = field(default_factory=dict)

    @property
    def has_blocked_layout(self) -> bool:
        return any(item.domain == NCHWC for item in self.proto.opset_import)

    def read(self, tensor: onnx.TensorProto) -> Array:
        place = {entry.key: entry.value for entry in tensor.external_data}
        try:
            if wire.SKIPPED_KEY in place and self.path is not None:
                offset, length = map(int, place[wire.SKIPPED_KEY].split(","))
                tensor = onnx.TensorProto.FromString(_read_bytes(self.path, offset, length))
            if tensor.data_location == tensor.EXTERNAL:
                length = dtypes.bytes_of(prod(tensor.dims), dtypes.name_of(tensor.data_type))
                data = _read_bytes(self.data_file(place.get("location", "")), int(place.get("offset", 0)), length)
                tensor = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
            return onnx.numpy_helper.to_array(tensor)
        except FileNotFoundError:
            raise UncountableError(
                f"it needs '{tensor.name}' from the missing file '{place.get('location')}'"
            ) from None
        except (OSError, ValueError, TypeError, KeyError, DecodeError) as error:
            raise UncountableError(f"the data of '{tensor.name}' cannot be read ({error})") from None

    def read_sparse(self, sparse: onnx.SparseTensorProto) -> Array:
        values, indices = self.read(sparse.values), self.read(sparse.indices)
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)] = values
        return dense

    def in_memory(self) -> OnnxModel:
        """The model with all its data, so that it outlives its file."""
        if self.path is None:
            return self
        self.data_files()
        return OnnxModel(onnx.load(self.path, format="protobuf"))

    def data_files(self) -> list[Path]:
        """The files of external data, whether or not they exist."""
        places = (entry for tensor in _stored_tensors(self.proto) for entry in tensor.external_data)
        return [self.data_file(name) for name in sorted({entry.value for entry in places if entry.key == "location"})]

    def checked_data_folder(self) -> Path:
        assert self.path is not None
        self.data_files()
        return self.path.parent

    def data_file(self, location: str) -> Path:
        """Where external data lies; never outside the model's folder."""
        if self.path is None:
            raise FileNotFoundError(location)
        check_location(location)
        file = Path(os.path.realpath(self.path.parent / location))
        # Download caches link both the model and its data into one other folder.
        if not any(map(file.is_relative_to, (self.path.parent.resolve(), self.path.resolve().parent))):
            raise outside_error(location)
        return file


def load(path: Path) -> OnnxModel:
    try:
        with path.open("rb") as file:
            proto = onnx.ModelProto.FromString(wire.without_weights(file, os.fstat(file.fileno()).st_size))
    except wire.WireError as error:
        raise _unreadable(path, str(error)) from None
    except DecodeError:
        raise _unreadable(path, f"it is corrupt, or nested more than {MOST_NESTING} deep") from None
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from None
    if not proto.HasField("graph") or (proto.ir_version >= 3 and not proto.opset_import):
        raise _unreadable(path, "it has no graph or no opset, so it is probably truncated")
    return OnnxModel(proto, path)


def _stored_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    pending: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
    while pending:
        graph = pending.pop()
        yield from graph.initializer if isinstance(graph, onnx.GraphProto) else ()
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            if attribute.type == attribute.TENSOR:
                yield attribute.t
            elif attribute.type == attribute.GRAPH:
                pending.append(attribute.g)


def _unreadable(path: Path, why: str) -> ModelError:
    return ModelError(f"{path} cannot be read as an ONNX model: {why}. Download or export it again.")


def _read_bytes(path: Path, offset: int, length: int) -> bytes:
    with path.open("rb") as file:
        if min(offset, length) < 0 or offset + length > os.fstat(file.fileno()).st_size:
            raise ValueError(f"{path.name} is too short")
        file.seek(offset)
        return file.read(length)
