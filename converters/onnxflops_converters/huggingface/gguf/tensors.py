"""Pair a model's parameters with a GGUF file's tensors. Only if all of them pair up is it the file's model."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any

import gguf
import torch

from onnxflops_converters.huggingface.gguf.header import Header, TensorEntry
from onnxflops_converters.huggingface.storage import CheckpointStorage, StoredWeight

# The endings of parameters that a file may split, or that the gguf package has no name for, and their tensors.
_OWN_NAMES = {
    "experts.gate_up_proj": ("ffn_gate_exps.weight", "ffn_up_exps.weight", "ffn_gate_up_exps.weight"),
    "experts.down_proj": ("ffn_down_exps.weight",),
    "experts.gate_up_proj_bias": ("ffn_gate_exps.bias", "ffn_up_exps.bias"),
    "experts.down_proj_bias": ("ffn_down_exps.bias",),
    "kv_b_proj.weight": ("attn_k_b.weight", "attn_v_b.weight", "attn_kv_b.weight"),
    **dict.fromkeys(("experts.w1.weight", "experts.gate_proj.weight"), ("ffn_gate_exps.weight",)),
    **dict.fromkeys(("experts.w3.weight", "experts.up_proj.weight"), ("ffn_up_exps.weight",)),
    **dict.fromkeys(("experts.w2.weight", "experts.down_proj.weight"), ("ffn_down_exps.weight",)),
    "dt_bias": ("ssm_dt.bias",),
    "in_proj_qkvz.weight": ("attn_qkv.weight", "attn_gate.weight", "ssm_in.weight"),
    "input_linear.weight": ("ffn_gate_exps.weight", "ffn_up_exps.weight"),
    "mlp.gate_up_proj.weight": ("ffn_up.weight",),
    **dict.fromkeys(("block_sparse_moe.router.weight", "router.layer.weight"), ("ffn_gate_inp.weight",)),
    "router.scale": ("ffn_gate_inp.scale",),
    "router.per_expert_scale": ("ffn_down_exps.scale",),
}
_OUTSIDE_BLOCKS = {
    "altup_projections": "altup_proj", "altup_unembed_projections": "altup_unembd_proj", "pooler.dense": "cls",
    "classifier": "cls.output", "score": "cls.output",
}  # fmt: skip
# These are no parameters to transformers.
_BUFFERS = re.compile(r"rope_(freqs|factors_\w+)\.weight|.*\.(exp_probs_b\.bias|layer_output_scale\.weight)")
_BLOCK = re.compile(r"(?:^|\.)(\d+)\.")
_ONE_EXPERT = re.compile(r"(ffn_(?:gate|up|down))\.\d+\.")  # as the first files of Mixtral have them


def storage_of(header: Header, model: Any) -> CheckpointStorage:
    layers = model.config.num_hidden_layers
    if header.architecture == "bert" and "cls.weight" not in header.tensors:  # the converter drops the pooler's layer
        model.base_model.pooler.dense = model.base_model.pooler.activation = torch.nn.Identity()
    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == header.architecture)
    names = gguf.get_tensor_name_map(architecture, layers)
    left: defaultdict[str, list[TensorEntry]] = defaultdict(list)
    for name, entry in header.tensors.items():
        left[_ONE_EXPERT.sub(r"\1_exps.", name)].append(entry)
    # Before transformers 5, each expert has parameters of its own, which share one tensor of the file.
    groups: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for name, parameter in model.named_parameters():
        groups[re.sub(r"(experts|_projections)\.\d+\.", r"\1.", name)][name] = parameter.numel()
    weights: dict[str, StoredWeight] = {}
    for group, sizes in groups.items():
        tensors = _tensor_names(group, names)
        entries = [entry for tensor in tensors for entry in left.pop(tensor, ())]
        if (found := sum(entry.elements for entry in entries)) != sum(sizes.values()):
            raise header.refusal(
                f"is not the {type(model).__name__} that its header describes: it has {found:,} values for '{group}', "
                f"which takes {sum(sizes.values()):,}"
            )
        dtype = max(entries, key=lambda entry: entry.size).dtype
        if dtype == "nvfp4":  # it has a scale for the whole tensor, and one for its input
            ends = (tensor.removesuffix("weight") + end for tensor in tensors for end in ("scale", "input_scale"))
            entries += [entry for tensor in ends for entry in left.pop(tensor, ())]
        weights |= dict.fromkeys(sizes, StoredWeight(dtype, sum(entry.size for entry in entries) // len(sizes)))
    shared = range(layers - getattr(model.config, "num_kv_shared_layers", 0), layers)
    for name in [name for name in left if _block(name) in shared and re.search(r"attn_[kv](_norm)?\.", name)]:
        del left[name]  # these layers read an earlier one's keys and values
    if hasattr(model, "score"):  # a reranker writes no tokens
        left.pop("output.weight", None)
    ahead = {name for name in left if layers <= _block(name) < header["block_count"]}
    if unknown := [name for name in left if name not in ahead and not _BUFFERS.fullmatch(name)]:
        raise header.refusal(
            f"has the tensor '{unknown[0]}', for which transformers' {type(model).__name__} has no place"
        )
    notes = ["The weights' bytes are the file's. Activations and the cache are taken as 16-bit."]
    if size := sum(entry.size for name in ahead for entry in left[name]):
        notes.append(f"The layers that predict further tokens ({size:,} bytes) are left out, as transformers does.")
    return CheckpointStorage(weights, tuple(notes))


def _tensor_names(parameter: str, names: gguf.TensorNameMap) -> list[str]:
    for ending, own in _OWN_NAMES.items():
        if parameter.endswith(f".{ending}"):
            return [f"blk.{_block(parameter)}.{name}" for name in own]
    parameter = parameter.removeprefix("bert.")
    module, _, kind = parameter.removeprefix("model.").rpartition(".")
    if module in _OUTSIDE_BLOCKS:
        return [f"{_OUTSIDE_BLOCKS[module]}.{kind}"]
    in_checkpoints = (parameter, parameter.replace("model.", "backbone.", 1))  # the second is Nemotron-H's
    name = next(filter(None, (names.get_name(x, try_suffixes=(".weight", ".bias")) for x in in_checkpoints)), None)
    return [name, f"{name}.weight"] if name else []


def _block(name: str) -> int:
    return int(found[1]) if (found := _BLOCK.search(name)) else -1
