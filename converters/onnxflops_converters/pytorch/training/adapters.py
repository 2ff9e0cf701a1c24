"""LoRA, through peft."""

from __future__ import annotations

import copy
import re
from collections.abc import Collection
from typing import Any

import torch

from onnxflops_converters.common.installing import install_command
from onnxflops_ir.errors import ModelError
from onnxflops_ir.origin import LayerPath
from onnxflops_ir.training import block_in

BASE_LAYER = ".base_layer"  # what peft adds to the name of an adapted layer


def _linear_layers(model: Any) -> dict[str, Any]:
    return {
        name: part
        for name, part in model.named_modules()
        if name and "lora_" not in name and (isinstance(part, torch.nn.Linear) or type(part).__name__ == "Conv1D")
    }


def inner_linear_layers(model: Any) -> dict[str, Any]:
    """All but the head, which is outside a Hugging Face model's body, and else the last one."""
    layers = _linear_layers(model)
    model = model.get_base_model() if hasattr(type(model), "get_base_model") else model
    if not hasattr(model, "base_model_prefix"):
        return dict(list(layers.items())[:-1]) or layers
    body = set(model.base_model.modules()) - {model.get_output_embeddings()}
    return {name: part for name, part in layers.items() if part in body}


def has_adapters(model: Any) -> bool:
    return any(hasattr(part, "lora_A") for part in model.modules())


def add_adapters(model: Any, rank: int, skipped: Collection[LayerPath] = ()) -> None:
    """In place. peft freezes all else, and keeps the adapters in float32."""
    try:
        import peft
    except ImportError:
        raise ModelError(f"--lora needs peft. Run: {install_command('huggingface')}") from None
    if has_adapters(model):
        raise ModelError("The model has adapters already, and they are counted. Leave --lora out.")
    # A router that derives from Linear, as Llama 4's does, returns more than its product.
    layers = (name for name, part in inner_linear_layers(model).items() if not type(part).__name__.endswith("Router"))
    targets = {name for name in layers if block_in(tuple(name.split("."))) not in skipped}
    if not targets:
        raise ModelError("--lora adapts linear layers, and the model has none. Leave it out.")
    # Under "all-linear", peft also adapts the routers and the experts that transformers holds in one tensor.
    # It matches the ends of names, so a linear layer `1` would stand for the block `layers.1` too.
    linear = _linear_layers(model)
    matched = (name for name, _ in model.named_modules() if name in linear or name.rpartition(".")[2] in linear)
    others = "|".join(re.escape(name) for name in matched if name not in targets)
    config = peft.LoraConfig(r=rank, target_modules="all-linear", exclude_modules=others or None)
    is_abstract = all(weight.is_meta for weight in model.parameters())
    try:
        with torch.device("meta" if is_abstract else "cpu"):
            peft.get_peft_model(model, config)
    except (ValueError, TypeError, AttributeError) as error:
        raise ModelError(f"peft cannot adapt this model: {error} Give a model with adapters of your own.") from None


def with_adapters(model: Any, rank: int) -> Any:
    """An adapted copy, which shares the values of the model's weights."""
    if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise ModelError("--lora needs a torch.nn.Module or a Hugging Face model. Give one, or leave it out.")
    held = (x for part in model.modules() for x in (*vars(part).values(), *part.buffers(recurse=False)))
    shared = {id(x): x for x in held if torch.is_tensor(x)}
    shared |= {id(x): torch.nn.Parameter(x.detach(), x.requires_grad) for x in model.parameters()}
    try:
        adapted = copy.deepcopy(model, shared)
    except (TypeError, RuntimeError) as error:
        raise ModelError(f"--lora adapts a copy of the model, which failed: {error}. Add adapters yourself.") from None
    add_adapters(adapted, rank)
    return adapted
