"""Read a .pt2 file as data.

torch.export.load unpickles members, evaluates stored expressions, compiles stored names and loads binaries. This reads
only the JSON and the raw bytes of tensors, so whatever else the archive holds has no effect.
"""

from __future__ import annotations

import json
import math
import zipfile
from pathlib import Path
from typing import Any

import torch

from onnxflops_converters.common.inputs import DeclaredInput
from onnxflops_converters.pytorch.exported import Exported, Placeholder
from onnxflops_converters.pytorch.internals import export_schema_version
from onnxflops_converters.pytorch.pt2_graph import NotPlainError, build_graph, dtype_of, literal, only_entry, shape_of
from onnxflops_converters.pytorch.tensors import dtype_name
from onnxflops_ir.errors import ModelError

_STORED = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}
_TIES_UNKNOWN = "A .pt2 without weights does not record which are tied, so a tied parameter counts once for each name."


def read_archive(path: Path) -> Exported:
    """Raises NotPlainError where only PyTorch's own loader would do."""
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        markers = [name for name in names if name.rpartition("/")[2] == "archive_format"]
        root = min(markers, key=len, default="").removesuffix("archive_format")
        if not markers or f"{root}data/weights/model.pt" in names:
            raise NotPlainError("pickled weights, as PyTorch wrote them before 2.9")
        if f"{root}models/model.json" not in names:
            raise ModelError(
                f"{path} holds no exported program named 'model', only compiled code or other programs. "
                "Save the program with torch.export.save."
            )
        program = json.loads(archive.read(f"{root}models/model.json"))
        if program["schema_version"]["major"] != export_schema_version():
            raise ModelError(
                f"{path} was written by PyTorch {program.get('torch_version')}, in a format that PyTorch "
                f"{torch.__version__} does not read. Export it again with this version."
            )
        held = _tensors(archive, root, "weights") | _tensors(archive, root, "constants")
    graph, signature = program["graph_module"]["graph"], program["graph_module"]["signature"]
    return Exported(
        build_graph(graph),
        [_operand(spec, graph, held) for spec in signature["input_specs"]],
        ["user_output" in spec for spec in signature["output_specs"]],
        {
            symbol: (span["min_val"] or 0, math.inf if span["max_val"] is None else span["max_val"])
            for symbol, span in program["range_constraints"].items()
        },
        program.get("guards_code", []),
        [_TIES_UNKNOWN] if any(tensor.is_meta for tensor in held.values()) else [],
    )


def _tensors(archive: zipfile.ZipFile, root: str, group: str) -> dict[str, Any]:
    folder = f"{root}data/{group}/"
    storages: dict[str, Any] = {}
    tensors = {}
    for name, entry in json.loads(archive.read(f"{folder}model_{group}_config.json"))["config"].items():
        if entry["use_pickle"] or entry["tensor_meta"] is None:
            raise NotPlainError(f"a pickled object ('{name}')")
        meta, member = entry["tensor_meta"], entry["path_name"]
        shape, dtype = shape_of(meta), dtype_of(meta)
        strides, offset = [stride["as_int"] for stride in meta["strides"]], meta["storage_offset"]["as_int"]
        # Tensors without values are all saved as one empty member, whether they are tied or not.
        if member not in storages or storages[member].device.type == "meta":
            storages[member] = _storage(archive.read(folder + member), has_elements=0 not in shape)
        storage = storages[member]
        whole = torch.empty(0, dtype=dtype, device=storage.device).set_(storage)
        # as_strided checks the bounds; a storage without values has none.
        tensor = (
            whole.set_(storage, offset, shape, strides) if whole.is_meta else whole.as_strided(shape, strides, offset)
        )
        tensors[name] = tensor.requires_grad_(meta["requires_grad"])
    return tensors


def _storage(content: bytes, has_elements: bool) -> Any:
    if not content:
        return torch.UntypedStorage(0, device="meta" if has_elements else "cpu")
    return torch.frombuffer(bytearray(content), dtype=torch.uint8).untyped_storage()


def _operand(spec: dict[str, Any], graph: dict[str, Any], held: dict[str, Any]) -> Placeholder:
    kind, entry = only_entry(spec)
    if kind in _STORED:
        name = entry[_STORED[kind]]
        return Placeholder("parameter" if kind == "parameter" else "stored", name, held[name])
    if kind == "constant_input":
        return Placeholder("literal", entry["name"], literal(entry["value"]))
    if kind != "user_input":
        raise NotPlainError(f"an input that is no tensor ({kind})")
    form, argument = only_entry(entry["arg"])
    if form == "as_tensor":
        name, meta = argument["name"], graph["tensor_values"][argument["name"]]
        return Placeholder("input", name, DeclaredInput(name, shape_of(meta), dtype_name(dtype_of(meta))))
    if form == "as_sym_int":
        return Placeholder("size", argument["as_name"], DeclaredInput(argument["as_name"], (), "int64"))
    return Placeholder("literal", "", literal(entry["arg"]))
