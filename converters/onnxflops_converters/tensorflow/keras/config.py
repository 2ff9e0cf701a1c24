"""Build a model from a stored config: without running code from the file, and with stand-ins for what is missing."""

from __future__ import annotations

import copy
import inspect
import re
from collections import Counter
from contextlib import AbstractContextManager
from typing import Any

import tensorflow as tf

from onnxflops_converters.common.errors import first_line, stop_if_ours
from onnxflops_converters.common.limits import check_weight
from onnxflops_converters.tensorflow.keras import frameworks, legacy, missing, names, recorded_shapes, untrusted
from onnxflops_converters.tensorflow.keras.archive import Archive
from onnxflops_converters.tensorflow.keras.calls import replaced
from onnxflops_converters.tensorflow.keras.missing import MissingLayer
from onnxflops_converters.tensorflow.keras.wiring import MODELS, check_calls, is_model, nested
from onnxflops_ir.errors import ModelError

_OWN_MODULE = re.compile(r"(tf_keras|keras|tensorflow\.(python\.)?keras)(\.|$)|builtins$")
_ONLY_FOR_TRAINING = ("_regularizer", "_constraint")
_WRAPPED = ("layer", "backward_layer", "cell")
_KEPT_SETTINGS = ("name", "batch_input_shape")
_UNKNOWN_ARGUMENT = re.compile(r"(?:not understood:', |keyword argument(?: |s: \[)|passed to \w+: \{)'(\w+)'")


def _bounded_weights(keras: Any) -> AbstractContextManager[None]:
    """A config of a few bytes can ask for any amount of memory, and Keras has no hook for that."""
    add_weight = keras.layers.Layer.add_weight
    signature = inspect.signature(add_weight)

    def checked(layer: Any, *arguments: Any, **keywords: Any) -> Any:
        given = signature.bind(layer, *arguments, **keywords).arguments
        shape = given.get("shape")
        check_weight(layer.name, () if shape is None else [shape] if isinstance(shape, int) else shape)
        return add_weight(layer, *arguments, **keywords)

    return replaced(keras.layers.Layer, "add_weight", checked)


class Rebuilder:
    def __init__(self, keras: Any, stored: Archive, trust_code: bool) -> None:
        self.missing_layers: list[MissingLayer] = []
        self.withheld: list[str] = []  # what the layers that were not trusted would have run
        self._keras = keras
        self._is_keras_1 = stored.major_version < 2
        self._is_h5 = stored.is_h5
        self._has_weights = bool(stored.sizes)
        self._trust_code = trust_code
        self._stand_ins: dict[str, Any] = {}

    def build(self, config: dict[str, Any]) -> Any:
        config = copy.deepcopy(config)
        if not self._trust_code:
            untrusted.refuse_code(config, frameworks.is_keras_3(self._keras) and not self._is_h5)
        if not is_model(config):
            raise ModelError(
                f"The model is of the class {config['class_name']}, whose code is not in the file. "
                "Give the code that builds it as FILE.py:NAME."
            )
        try:
            with names.numbered_afresh(self._keras):  # it makes each layer on trial
                self._mend_model(config, "", "")
            for part in nested(config):
                if isinstance(part, dict) and "class_name" in part:
                    part.pop("compile_config", None)
            if not self._trust_code and (left := untrusted.withheld(config)):  # where no layer could stand in
                raise untrusted.refusal(config["config"].get("name", ""), left[0])
            with _bounded_weights(self._keras):
                return self._deserialize(config)
        except ModelError:
            raise
        except Exception as error:  # Keras raises every kind
            stop_if_ours(error)
            raise ModelError(self._why_not_built(error)) from None

    def _why_not_built(self, error: BaseException) -> str:
        while error.__context__ is not None:
            error = error.__context__
        if isinstance(error, ModelError):  # one of ours, which Keras wrapped
            return str(error)
        classes = ", ".join(sorted({layer.class_name for layer in self.missing_layers}))
        lacking = f" The code of {classes} is missing." if classes else ""
        return (
            f"Keras cannot build the model from the file: {first_line(error)}{lacking} "
            "Give the code that builds it as FILE.py:NAME."
        )

    def _deserialize(self, config: dict[str, Any]) -> Any:
        keras, config = self._keras, copy.deepcopy(config)
        serialization = frameworks.internal(keras, "saving.serialization_lib")
        with keras.utils.custom_object_scope(self._stand_ins), serialization.SafeModeScope(not self._trust_code):
            if not self._is_h5:
                return keras.saving.deserialize_keras_object(config, self._stand_ins, safe_mode=not self._trust_code)
            if not frameworks.is_keras_3(keras):
                return keras.layers.deserialize(config, self._stand_ins, use_legacy_format=True)
            options = frameworks.internal(keras, "legacy.saving.saving_options")
            saving = frameworks.internal(keras, "legacy.saving.saving_utils")
            with options.keras_option_scope(use_legacy_config=True):
                return saving.model_from_config(config, self._stand_ins)

    def _mend_model(self, model: dict[str, Any], path: str, stored_under: str) -> None:
        if isinstance(model.get("config"), list):  # Sequential, before Keras 2.2.3
            model["config"] = {"name": "sequential", "layers": model["config"]}
        layers = model["config"].get("layers") if _is_entry(model) else None
        if not isinstance(layers, list) or not all(map(_is_entry, layers)):
            raise ModelError("The file is damaged: its config does not list the model's layers. Save it again.")
        if model["class_name"] not in MODELS or not _OWN_MODULE.match(model.get("module") or "keras"):
            model.update(class_name="Functional" if "input_layers" in model["config"] else "Sequential")
            if "module" in model:
                module = (
                    "keras.src.models.functional"
                    if frameworks.is_keras_3(self._keras)
                    else "keras.src.engine.functional"
                )
                model.update(
                    module=module if model["class_name"] == "Functional" else "keras",
                    registered_name=model["class_name"],
                )
        seen: Counter[str] = Counter()
        lacking = []
        for layer in layers:
            kind = _snake_case(layer["class_name"].rpartition(">")[2])
            group = f"{stored_under}layers/{kind}" + (f"_{seen[kind]}" if seen[kind] else "")
            seen[kind] += 1
            name = path + (layer["config"].get("name", "") if isinstance(layer["config"], dict) else "")
            if is_model(layer):
                self._mend_model(layer, f"{name}/", f"{group}/")
            elif not self._mend_layer(layer, name, group):
                lacking.append(
                    (layer, MissingLayer(layer["class_name"].rpartition(">")[2], layer["config"], name, group))
                )
        for layer, record in lacking:
            recorded_shapes.fill_in(record, layer, layers, model["config"])
        for layer, record in lacking:
            self._replace(layer, record)
        if not frameworks.is_keras_3(self._keras):
            check_calls(layers)

    def _mend_layer(self, layer: dict[str, Any], path: str, stored_under: str) -> bool:
        """Returns whether Keras can make the layer."""
        if self._is_keras_1:
            legacy.upgrade_keras_1(layer)
        legacy.upgrade_cudnn(layer)
        settings = layer["config"]
        for key in _WRAPPED:
            if isinstance(inner := settings.get(key), dict) and "class_name" in inner:
                if is_model(inner):
                    self._mend_model(inner, f"{path}/", f"{stored_under}/{key}/")
                elif not self._mend_layer(inner, path, f"{stored_under}/{key}"):
                    return False
        for key, value in list(settings.items()):
            if key.endswith(_ONLY_FOR_TRAINING):
                settings[key] = None
            elif key.endswith("_initializer") and value is not None:  # its class may be missing, or slow
                settings[key] = "zeros" if self._has_weights else "random_uniform"
            elif key.endswith("activation") and value is not None:
                settings[key] = self._activation(value)
        if not self._trust_code and ((withheld := untrusted.withheld(layer)) or self._names_foreign_module(layer)):
            self.withheld += withheld
            return False
        bare = {key: value for key, value in layer.items() if key not in ("build_config", "inbound_nodes")}
        while True:
            try:
                self._deserialize(bare)
            except Exception as error:  # Keras raises every kind
                # Another release's option, at a value that turns it off.
                unknown = _UNKNOWN_ARGUMENT.search(str(error))
                if not unknown or unknown[1] not in settings or not _is_off(unknown[1], settings.pop(unknown[1])):
                    return False
            else:
                return True

    def _names_foreign_module(self, layer: dict[str, Any]) -> bool:
        """Keras would import it, and call what it finds there."""
        parts = [part for part in nested(layer) if isinstance(part, dict) and "class_name" in part]
        for part in parts:
            registered = part.get("registered_name") or part["class_name"]
            if not _OWN_MODULE.match(part.get("module") or "keras"):
                if self._keras.saving.get_registered_object(registered) is None:
                    return True
            elif part.get("module") == "builtins" and part["class_name"] != "function":
                return True
        return False

    def _activation(self, value: Any) -> Any:
        is_function = isinstance(value, dict) and value.get("class_name") == "function"
        name = value["config"] if is_function else value
        if not isinstance(name, str) or hasattr(self._keras.activations, name):
            return name
        if self._keras.saving.get_registered_object(name) is not None:
            return value
        if name in _TENSORFLOW_ACTIVATIONS:
            self._stand_ins[name] = _TENSORFLOW_ACTIVATIONS[name]
        else:
            self._stand_ins[name] = missing.activation(name.rpartition(">")[2])
        by_reference = is_function and frameworks.is_keras_3(self._keras)
        return {**value, "module": "builtins"} if by_reference else name

    def _replace(self, layer: dict[str, Any], record: MissingLayer) -> None:
        if record.class_name == "InputLayer":  # Keras would wait for its tensor for ever
            raise ModelError(
                f"The installed Keras cannot make the input '{record.config.get('name')}'. Upgrade it to the release "
                "that saved the file, or give the code that builds the model as FILE.py:NAME."
            )
        name = f"StandIn{len(self.missing_layers)}"
        self.missing_layers.append(record)
        self._stand_ins[name] = missing.layer_class(self._keras, record)
        layer.update(
            class_name=name, config={key: record.config[key] for key in _KEPT_SETTINGS if key in record.config}
        )
        layer.pop("build_config", None)
        if "module" in layer:
            layer.update(module=None, registered_name=name)


_TENSORFLOW_ACTIVATIONS = {
    "leaky_relu": tf.nn.leaky_relu,
    "log_softmax_v2": tf.nn.log_softmax,
    "relu6": tf.nn.relu6,
    "silu": tf.nn.silu,
    "softmax_v2": tf.nn.softmax,
}


def _is_entry(part: Any) -> bool:
    return (
        isinstance(part, dict)
        and isinstance(part.get("class_name"), str)
        and isinstance(part.get("config"), dict | list)
    )


def _is_off(key: str, value: Any) -> bool:
    return not value or (key, value) == ("groups", 1) or key == "implementation" or key.endswith("_initializer")


def _snake_case(name: str) -> str:
    return re.sub(r"([a-z])([A-Z])", r"\1_\2", re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", re.sub(r"\W", "", name))).lower()
