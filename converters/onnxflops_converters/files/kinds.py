"""Every kind of source: how it is recognised, which front end converts it, and what that needs installed."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from onnxflops_converters.files.names import in_catalog, in_package

Fields = list[tuple[int, int]]  # the number and wire type of each field at the top of a protobuf message

ZIP_START = re.compile(rb"\0{0,8}PK(\x03\x04|\x05\x06)")  # MediaPipe aligns a bundle with leading zeros
SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
CHECKPOINT_PART = re.compile(r"(?i)\.(index|data-\d+-of-\d+)$")
HUB_PREFIX = "hf:"
_SHARD = re.compile(r"(?i)(.*)-\d{5}(-of-(\d{5})\.gguf)")
_TRANSFORMERS = ("torch", "onnxscript", "transformers", "huggingface_hub")
_TENSORFLOW = ("tensorflow", "tf2onnx", "tf_keras")
_MOST_CONFIG_BYTES = 2**24
_FUNCTION_MAKERS = ("builtins", "equinox", "flax", "functools", "jax", "jaxlib")
MODELOPT_FILE = "hf_quant_config.json"  # beside a config.json, which may then say nothing of the quantization
_KERAS_MEMBERS = ("config.json", "metadata.json", "model.weights", "assets", "variables.h5")
_TORCH_MEMBERS = ("data.pkl", "archive_format", "serialized_exported_program.json")


class Kind(NamedTuple):
    """`module` has `convert_file(path, request)`, and with `classes`, `convert_model(model, request, examples)`."""

    title: str
    module: str = ""  # none for what the caller opens itself
    needs: tuple[str, ...] = ()  # the packages that `extra` installs
    extra: str = ""
    # The signs by which it is recognised. Of the kinds that show a sign, the first in the table wins.
    head: bytes = b""  # a pattern for the file's first bytes
    text: str = ""  # a pattern for its start as text, after comments
    in_zip: Callable[[Collection[str]], bool] | None = None  # given the members' names
    in_folder: Callable[[Collection[str]], bool] | None = None  # given the entries' names
    protobuf: Callable[[Fields], bool] | None = None
    content: Callable[[Path], bool] | None = None  # given the file or folder, where its start or names do not tell
    resolve: Callable[[str], Path | None] | None = None  # for an argument that names no file: the path that it means
    classes: tuple[str, ...] = ()  # of a model in memory, as package.Class: isinstance would import every framework
    suffixes: tuple[str, ...] = ()  # a search lists such a file even if it is broken, so that its error gets a row
    parts: tuple[str, ...] = ("**/*",)  # the files of its folder on which a count depends
    has_weights: bool = True  # False if only sizes are read, so that there is nothing to convert or run


def _script(source: str) -> Path | None:
    script = Path(source.rpartition(":")[0])
    return script if script.name.lower().endswith(".py") and script.is_file() else in_package(source)


def _checkpoint_prefix(source: str) -> Path | None:
    path = Path(source)
    return path if any(Path(f"{path}{suffix}").is_file() for suffix in (".meta", ".index")) else None


def _hub_path(source: str) -> Path | None:
    """As one file name, which stays whole when it is made absolute."""
    return Path(quote(source, safe="", errors="replace")) if source.startswith(HUB_PREFIX) else None


def hub_name(path: Path) -> str:
    return unquote(path.name)


def shards_of(path: Path) -> list[Path]:
    """All the files of a GGUF model, given any one of them."""
    if not (found := _SHARD.fullmatch(path.name)):
        return [path]
    return [path.with_name(f"{found[1]}-{number + 1:05}{found[2]}") for number in range(int(found[3]))] or [path]


def is_model_config(path: Path) -> bool:
    """Its keys are sorted, so a long list of labels may come first."""
    file = path / "config.json" if path.is_dir() else path
    if file.suffix.lower() != ".json" or not file.is_file() or file.stat().st_size > _MOST_CONFIG_BYTES:
        return False
    content = file.read_bytes().replace(b"\0", b"")  # as UTF-16 too
    is_named = path.name == "config.json"  # its front end says what is wrong with it
    has_type = b'"model_type"' in content or b'"pretrained_cfg"' in content  # the second is timm's
    return (is_named or has_type) and b'"schema_version"' not in content


def is_checkpoint_file(name: str) -> bool:
    return name.lower().endswith(".meta") or bool(CHECKPOINT_PART.search(name))


KINDS = {
    "code": Kind("Python", resolve=_script),
    "catalog": Kind(
        "timm and torchvision", "catalogs", ("torch", "onnxscript", "torchvision", "timm"), "vision", resolve=in_catalog
    ),
    "saved_model": Kind(
        "SavedModel",
        "tensorflow.saved_model",
        needs=_TENSORFLOW,
        extra="tensorflow",
        text=r"saved_model_schema_version\s*:|meta_graphs\s*:?\s*\{",
        in_folder=lambda names: any(name in names for name in SAVED_MODEL_FILES),
        protobuf=lambda fields: set(fields) - {(1, 0)} == {(2, 2)},
        parts=("saved_model.pb*", "*.pb", "variables/**/*", "assets*/**/*"),
    ),
    "keras": Kind(
        "Keras",
        "tensorflow.keras",
        needs=_TENSORFLOW,
        extra="tensorflow",
        head=rb"\x89HDF\r\n\x1a\n",
        in_zip=lambda names: "config.json" in names and all(name.startswith(_KERAS_MEMBERS) for name in names),
        in_folder=lambda names: (
            {"config.json", "metadata.json"} <= set(names) and any(name.startswith("model.weights.") for name in names)
        ),
        classes=("keras.Layer", "tf_keras.Layer"),
        suffixes=(".h5", ".hdf5", ".keras"),
        parts=("config.json", "metadata.json", "model.*", "assets*/**/*"),
    ),
    "checkpoint": Kind(
        "Checkpoint",
        "tensorflow.checkpoint",
        needs=_TENSORFLOW,
        extra="tensorflow",
        head=rb"model_checkpoint_path",
        text=r"meta_info_def\s*:?\s*\{",
        in_folder=lambda names: any(map(is_checkpoint_file, names)),
        protobuf=lambda fields: fields.count((1, 2)) == 1 and (2, 2) in fields,
        resolve=_checkpoint_prefix,
    ),
    "graphdef": Kind(
        "Frozen graph",
        "tensorflow.graphdef",
        needs=_TENSORFLOW,
        extra="tensorflow",
        text=r"(node|versions|library)\s*:?\s*[{<]",
        protobuf=lambda fields: (1, 2) in fields,
        suffixes=(".pb", ".pbtxt"),
    ),
    "tflite": Kind("TFLite", "tflite", ("ai_edge_litert",), "tflite", head=rb".{4}TFL3", suffixes=(".lite", ".tflite")),
    "huggingface": Kind(
        "Hugging Face",
        "huggingface",
        needs=_TRANSFORMERS,
        extra="huggingface",
        content=is_model_config,
        classes=("transformers.PreTrainedModel", "peft.PeftModel"),
        has_weights=False,
    ),
    "hub": Kind("Hugging Face", "huggingface.hub", _TRANSFORMERS, "huggingface", resolve=_hub_path, has_weights=False),
    "gguf": Kind(
        "GGUF",
        "huggingface.gguf",
        needs=(*_TRANSFORMERS, "gguf"),
        extra="huggingface",
        head=rb"GGUF",
        suffixes=(".gguf",),
        has_weights=False,
    ),
    "pytorch": Kind(
        "PyTorch",
        "pytorch",
        needs=("torch", "onnxscript"),
        extra="torch",
        head=rb'\x80|.{4}\0{4}\{"',  # a pickle, or safetensors: the length of its JSON header, and that header
        in_zip=lambda names: any(name.rpartition("/")[2] in _TORCH_MEMBERS for name in names),
        classes=("torch.Module", "torch.ExportedProgram", "torch.callable"),
        suffixes=(".pt", ".pt2", ".pth"),
    ),
    "tf_function": Kind(
        "tf.function",
        "tensorflow.tf_function",
        _TENSORFLOW,
        "tensorflow",
        classes=("tensorflow.Function", "tensorflow.ConcreteFunction"),
    ),
    "jax": Kind(
        "JAX",
        "jax",
        needs=("jax",),
        extra="jax",
        classes=("flax.Module", *(f"{package}.callable" for package in _FUNCTION_MAKERS)),
    ),
    "onnx": Kind("ONNX", protobuf=lambda fields: (7, 2) in fields, suffixes=(".onnx",)),
    "ort": Kind("ORT", head=rb".{4}ORTM", suffixes=(".ort",)),
    "archive": Kind(
        "Archive",
        head=rb"\x1f\x8b|BZh|\xfd7zXZ|.{257}ustar",
        in_zip=lambda names: True,
        suffixes=(".bz2", ".gz", ".tar", ".task", ".tgz", ".xz", ".zip"),
    ),
    "report": Kind("Report", text=r'\{\s*"'),
}


def first_kind(shows_sign: Callable[[Kind], object]) -> str | None:
    return next((name for name, kind in KINDS.items() if shows_sign(kind)), None)
