"""From a configuration to the model's own code, without weights."""

from __future__ import annotations

import difflib
import itertools
import json
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import OfflineModeIsEnabled

from onnxflops_converters.common.errors import first_line
from onnxflops_converters.common.installing import install_command
from onnxflops_converters.huggingface.configs import Source
from onnxflops_converters.huggingface.internals import default_setting, from_config
from onnxflops_ir.errors import ModelError

# None of these changes what the model computes. They name kernels, code and files to load, or further outputs.
_LEFT_OUT = re.compile(
    r".*(attn|experts)_implementation.*|auto_map|checkpoint_path|configuration_files|quantization(_config)?|"
    r"return_dict|torchscript|output_attentions|use_cache"
)
_MOST_MODULES = 200_000
_SIZE = re.compile(r"(?!chunk_size_feed)((num|n|d|dim)_\w+|\w+_(size|dim|rank|layers|heads|channels|window)|depth)")
_FURTHER_TOKEN_LAYERS = ("num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_layers", "num_mtp_modules")


def build(source: Source, trust_code: bool) -> tuple[Any, list[str]]:
    """The model, and notes on what was chosen for the user."""
    is_remote = trust_code and bool(source.settings.get("auto_map"))
    try:
        config, model_class, notes = _remote(source) if is_remote else _built_in(source)
        _turn_cache_off(config)
        dtype = config.dtype or config.get_text_config(decoder=True).dtype or torch.float32
        notes += [*_default_notes(config, source.settings), *_further_token_notes(source.settings), *source.notes]
        return _on_meta(model_class, config, dtype), notes
    except ModelError:
        raise
    except Exception as error:
        raise ModelError(_explain(error, source, trust_code, is_remote)) from None


def _built_in(source: Source) -> tuple[Any, Any, list[str]]:
    kind, has_code = source.settings["model_type"], bool(source.settings.get("auto_map"))
    named = [str(name) for name in source.settings.get("architectures") or ()]
    found: Any = next(filter(None, map(_class_named, named)), None)
    # Code of its own may borrow the model_type of a model that it differs from.
    if has_code and found is None:
        raise ModelError(
            f"{source.name} needs the Python code that comes with it, since transformers has no "
            f"'{next(iter(named), kind)}'. If you trust that code, add --trust-code."
        )
    if has_code and kind not in transformers.CONFIG_MAPPING:  # as Kimi-K2 is DeepSeek-V3 under another name
        kind = found.config_class.model_type
    if kind not in transformers.CONFIG_MAPPING:
        raise ModelError(
            f"transformers {transformers.__version__} does not know the architecture '{kind}'. Check the model_type, "
            "or run: pip install --upgrade transformers"
        )
    with tempfile.TemporaryDirectory() as folder:  # only from a file does transformers mend its older formats
        Path(folder, "config.json").write_text(json.dumps(_cleaned(source.settings) | {"model_type": kind}))
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if has_code:
        return (
            config,
            found,
            [f"This is transformers' own {found.__name__}; --trust-code counts the repository's code."],
        )
    if found and isinstance(config, found.config_class or object):
        return config, found, []
    usual = _usual_class(config)
    why = f"transformers has no '{named[0]}' for this model_type" if named else "The configuration names no class"
    return config, usual, [] if source.format == "gguf" else [f"{why}, so it was counted as a {usual.__name__}."]


def _remote(source: Source) -> tuple[Any, Any, list[str]]:
    from transformers.dynamic_module_utils import get_class_from_dynamic_module

    def load(reference: str) -> Any:
        return get_class_from_dynamic_module(reference, source.repository, revision=source.revision)

    settings = source.settings
    references = dict(settings["auto_map"])
    own_config = references.pop("AutoConfig", None)
    config_class = load(own_config) if own_config else transformers.CONFIG_MAPPING[settings["model_type"]]
    config = config_class.from_dict(_cleaned(settings))
    models = [reference for task, reference in references.items() if task.startswith("AutoModel")]
    named = [reference for reference in models if reference.rpartition(".")[2] in (config.architectures or ())]
    if not models:  # the code is only a tokenizer's or a processor's
        return (
            config,
            next(filter(None, map(_class_named, config.architectures or ())), None) or _usual_class(config),
            [],
        )
    return config, load((named or models)[0]), []


def _cleaned(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    return {key: _cleaned(item) for key, item in value.items() if not _LEFT_OUT.fullmatch(key)}


def _class_named(name: str) -> Any:
    """Where transformers took a model in, it may have put underscores into the name of its class."""
    known = (
        name if hasattr(transformers, name) else next((x for x in dir(transformers) if x.replace("_", "") == name), "")
    )
    found = getattr(transformers, known) if known[:1].isupper() else None
    return found if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel) else None


def _usual_class(config: Any) -> Any:
    """With the head that writes text, unless it is an encoder's configuration."""
    kind = type(config)
    mappings = (
        transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
        transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING,
        transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
        *([] if kind in transformers.MODEL_FOR_MASKED_LM_MAPPING else [transformers.MODEL_FOR_CAUSAL_LM_MAPPING]),
        transformers.MODEL_MAPPING,
    )
    for mapping in mappings:
        if kind in mapping:
            return found[0] if isinstance(found := mapping[kind], tuple) else found
    raise ModelError(f"transformers has no model for '{config.model_type}' alone. Name a class in architectures.")


def _turn_cache_off(config: Any) -> None:
    """Keep the KV cache out of the model's outputs."""
    config.use_cache = False
    for part in vars(config).values():
        if isinstance(part, transformers.PretrainedConfig):
            _turn_cache_off(part)


def _on_meta(model_class: Any, config: Any, dtype: Any) -> Any:
    modules = itertools.count()

    def count_module(*_: Any) -> None:
        if next(modules) > _MOST_MODULES:
            raise ModelError(f"The model would have over {_MOST_MODULES:,} modules. Check its numbers of layers.")

    with torch.device("meta"), torch.nn.modules.module.register_module_module_registration_hook(count_module):
        return from_config(model_class, config, dtype).eval()


def _default_notes(config: Any, settings: Mapping[str, Any]) -> list[str]:
    if not (defaults := dict(_default_sizes(config, settings, ""))):
        return []
    keys, values = ", ".join(defaults), "; ".join(f"{value:,}" for value in defaults.values())
    taken = f"default of {values} was" if len(defaults) == 1 else f"defaults of {values} were"
    return [f"The configuration gives no {keys}, so transformers' {taken} taken."]


def _default_sizes(config: Any, settings: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, int]]:
    """A default that follows from other sizes is named only if a key that nothing reads may be its misspelling."""
    given = {*settings, *(config.attribute_map.get(key) for key in settings)}
    unread = [key for key in settings if key not in config.attribute_map and default_setting(config, key) == 0]
    for key, value in vars(config).items():
        if isinstance(value, transformers.PretrainedConfig):
            yield from _default_sizes(value, settings.get(key) or {}, f"{prefix}{key}.")
        elif (
            key not in given
            and _SIZE.fullmatch(key)
            and type(value) is int
            and (value == default_setting(config, key) > 0 or difflib.get_close_matches(key, unread, cutoff=0.75))
        ):
            yield prefix + key, value


def _further_token_notes(settings: Mapping[str, Any]) -> list[str]:
    places = (settings, settings.get("text_config") or {})
    if (key := next((key for place in places for key in _FURTHER_TOKEN_LAYERS if place.get(key)), None)) is None:
        return []
    return [
        f"The layers that predict further tokens ({key}) are not counted, since transformers does not build them. "
        "They add to the checkpoint's size, and to the work of training and of speculative decoding."
    ]


def _explain(error: Exception, source: Source, trust_code: bool, is_remote: bool) -> str:
    causes = [error, *filter(None, [error.__cause__, error.__context__])]
    if not trust_code and any(isinstance(cause, OfflineModeIsEnabled) for cause in causes):
        return (
            f"{source.name} names a part, such as a backbone, that transformers would look up on the Hub. Add "
            "--trust-code to allow that."
        )
    # A failed check of a field gives its reason in its second line.
    reason = first_line(ValueError(" ".join(str(error).split()) or type(error).__name__)).rstrip(".")
    if isinstance(error, ImportError):
        advice = f" Run: {install_command('vision')}" if re.search("timm|PIL|torchvision", str(error)) else ""
        return f"{source.name} needs a package that is missing: {reason}.{advice}"
    if is_remote:
        return (
            f"The code of {source.name} did not build the model: {reason}. If transformers has this architecture, "
            "leave --trust-code out."
        )
    return f"transformers cannot build the model of {source.name}: {reason}. Check the sizes in its configuration."
