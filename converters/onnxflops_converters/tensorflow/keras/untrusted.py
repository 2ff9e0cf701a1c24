"""What a stored config may make Keras call. Building a model already runs a layer whose inputs are constants."""

from __future__ import annotations

import re
from typing import Any

import tensorflow as tf

from onnxflops_converters.tensorflow.graph import harmless
from onnxflops_converters.tensorflow.internals import GENERATED_OPS, dispatch, tf_export
from onnxflops_converters.tensorflow.keras.wiring import nested
from onnxflops_ir.errors import ModelError

_RUNS_CODE = frozenset({"__lambda__", "TFSMLayer", "TorchModuleWrapper"})
_COMPOSITES = {"RaggedTensor": tf.RaggedTensor, "SparseTensor": tf.SparseTensor, "sparse.SparseTensor": tf.SparseTensor}
# TensorFlow's modules whose functions on tensors only combine harmless ops.
_COMPUTING = re.compile(
    r"tensorflow\.python\.(framework\.(ops|constant_op|tensor_conversion)|ops\.("
    r"(array|bincount|check|clip|ctc|embedding|histogram|linalg|manip|math|nn|random|sort|sparse|special_math|string"
    r"|stateless_random)_ops|array_ops_stack|image_ops_impl|nn_impl\w*|numerics|tensor_\w+_(override|operator)s?"
    r"|override_binary_operator|weak_tensor_ops|(linalg|losses|ragged|signal)\.\w+))"
)
_KERAS_MATH = re.compile(r"builtins|.*\.(activations|backend|losses|metrics|ops)(\.\w+)*")


def refuse_code(config: dict[str, Any], names_lambdas: bool) -> None:
    """`names_lambdas`: Keras 3 looks a Lambda's function up among its own, where Keras 2 takes any module."""
    for part, classes, settings in _entries(config):
        is_named = names_lambdas and isinstance(settings.get("function"), dict)
        has_bytecode = any(key.endswith("_type") and value == "lambda" for key, value in settings.items())
        if classes & _RUNS_CODE or ("Lambda" in classes and not is_named) or has_bytecode:
            raise refusal(settings.get("name", part["class_name"]), part["class_name"])


def refusal(name: str, what: str) -> ModelError:
    return ModelError(
        f"Layer '{name}' ({what}) would run code stored in the file. If you trust the file, pass --trust-code."
    )


def withheld(config: dict[str, Any]) -> list[str]:
    """The functions, ops and files in the config that are not known to be harmless."""
    return [name for entry in _entries(config) if (name := _withheld_by(*entry))]


def _entries(config: dict[str, Any]) -> list[tuple[dict[str, Any], set[str], dict[str, Any]]]:
    """Each stored object, the names by which Keras may find its class, and its settings."""
    return [
        (
            part,
            {re.split(r"[.>]", str(part.get(key)))[-1] for key in ("class_name", "registered_name")},
            part["config"] if isinstance(part.get("config"), dict) else {},
        )
        for part in nested(config)
        if isinstance(part, dict) and isinstance(part.get("class_name"), str)
    ]


def _withheld_by(part: dict[str, Any], classes: set[str], settings: dict[str, Any]) -> str:
    if classes & {"TFOpLambda", "SlicingOpLambda"} and not _only_computes(name := str(settings.get("function"))):
        return f"tf.{name}"
    if "TensorFlowOpLayer" in classes and (op_type := _raw_op(settings.get("node_def"))):
        return op_type
    if classes & {"ClassMethod", "InstanceMethod", "InstanceProperty"}:
        member = str(settings.get("method_name" if "ClassMethod" in classes else "attr_name"))
        is_known = not member.startswith("_") and any(hasattr(cls, member) for cls in _COMPOSITES.values())
        if not is_known or str(settings.get("cls_symbol", "RaggedTensor")) not in _COMPOSITES:
            return member
    module = str(part.get("module") or "builtins")
    if "function" in classes and "keras" in module.split(".")[0] and not _KERAS_MATH.fullmatch(module):
        return f"{module}.{part.get('config')}"
    is_path = isinstance(settings.get("vocabulary"), str) and any(re.search("Lookup|Vectorization", c) for c in classes)
    return "a vocabulary file" if is_path else ""


def _only_computes(symbol: str) -> bool:
    """Keras makes a layer only of a function that dispatches on tensors."""
    function = tf_export.get_symbol_from_name(symbol)
    module = getattr(function, "__module__", None) or ""
    if module.startswith(GENERATED_OPS):
        plain_name = function.__name__.replace("_", "").lower()
        return any(plain_name == name.lower() for name in harmless.HARMLESS)
    return hasattr(function, dispatch.FALLBACK_DISPATCH_ATTR) and bool(_COMPUTING.fullmatch(module))


def _raw_op(node: Any) -> str:
    """The op's type, unless it is harmless. A config holds no functions, so an op that calls one is not."""
    op_type = str(node.get("op")) if isinstance(node, dict) else "a serialized op"
    calls = any(isinstance(part, dict) and "func" in part for part in nested(node))
    return op_type if calls or op_type not in harmless.HARMLESS else ""
