"""Configurations as people really save them, with code of their own, and broken."""

import json
import re
import subprocess
import sys

import pytest
import transformers

import onnxflops
from onnxflops_converters.common.installing import install_command

pytestmark = pytest.mark.usefixtures("in_process")
PROMPT = 8
MACS = PROMPT * (2 * (4 * 64 * 64 + 3 * 64 * 128 + 2 * PROMPT * 64) + 64 * 96)
OWN_CODE = """
import pathlib, torch, transformers
pathlib.Path({marker!r}).touch()

class OwnConfig(transformers.PretrainedConfig):
    model_type = "own"

class OwnModel(transformers.PreTrainedModel):
    config_class = OwnConfig

    def __init__(self, config):
        super().__init__(config)
        self.table = torch.nn.Embedding(config.vocab_size, config.hidden_size)
        self.dense = torch.nn.Linear(config.hidden_size, 5)
        self.post_init()

    def forward(self, input_ids):
        return self.dense(self.table(input_ids))
"""


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_any_encoding(encoding, llama, folder_with):
    folder = folder_with(llama, encoding=encoding)
    assert [
        onnxflops.count(path, input_shapes=(1, PROMPT)).totals.macs for path in (folder, folder / "config.json")
    ] == [MACS] * 2


def test_old_keys_and_keys_that_change_nothing(llama, folder_with):
    llama["torch_dtype"] = llama.pop("dtype")
    llama |= {"rope_scaling": {"type": "linear", "factor": 2.0}, "rope_theta": 500000.0, "return_dict": False}
    llama |= {"_attn_implementation": "someone/kernel", "attn_implementation": "someone/kernel", "use_cache": True}
    report = onnxflops.count(folder_with(llama), input_shapes=(1, PROMPT))
    assert (report.totals.macs, report.totals.memory.weight_bytes) == (MACS, 2 * report.totals.params)
    assert [item.name for item in report.outputs] == ["logits"]


@pytest.mark.parametrize(
    ("changes", "note"),
    [
        ({"architectures": ["LLaMAForCausalLM"]}, "has no 'LLaMAForCausalLM'.*counted as a LlamaForCausalLM"),
        ({"architectures": None}, "names no class"),
        ({"auto_map": {"AutoModelForCausalLM": "modeling.LlamaForCausalLM"}}, "transformers' own LlamaForCausalLM"),
        ({"model_type": "house_llama", "auto_map": {"AutoModel": "own.Own"}}, "transformers' own LlamaForCausalLM"),
        ({"num_nextn_predict_layers": 1}, "predict further tokens"),
        ({"max_position_embeddings": 4}, "more than the 4 positions"),
    ],
)
def test_a_choice_gets_a_note(changes, note, llama, folder_with):
    report = onnxflops.count(folder_with(llama | changes), prompt=PROMPT)
    assert report.totals.macs == MACS
    assert re.search(note, " ".join(report.notes))


def test_each_size_left_to_a_default_is_named(llama, folder_with):
    del llama["num_hidden_layers"], llama["intermediate_size"]
    [note] = onnxflops.count(folder_with(llama), input_shapes=(1, 2)).notes
    assert "no intermediate_size, num_hidden_layers, so transformers' defaults of 11,008; 32" in note


def test_a_misspelled_size_is_named_although_its_default_follows_from_others(llama, folder_with):
    llama["num_kv_heads"] = 1
    [note] = onnxflops.count(folder_with(llama), input_shapes=(1, 2)).notes
    assert f"no num_key_value_heads, so transformers' default of {llama['num_attention_heads']} was" in note


@pytest.mark.parametrize(("written", "message"), [(float, "expected int, got float"), (str, "without quotes")])
def test_sizes_that_are_no_integers_are_named(written, message, llama, folder_with):
    sizes = {key: written(value) for key, value in llama.items() if isinstance(value, int)}
    with pytest.raises(onnxflops.ModelError, match=message):
        onnxflops.count(folder_with(llama | sizes), prompt=PROMPT)


def test_a_class_of_transformers_is_found_without_its_underscores(folder_with, llama):
    text = llama | {"model_type": "kimi_k2", "first_k_dense_replace": 2, "num_key_value_heads": 4}
    settings = {"model_type": "kimi_k25", "architectures": ["KimiK25ForConditionalGeneration"], "text_config": text}
    settings |= {"auto_map": {"AutoModel": "own.Own"}, "vision_config": {"num_hidden_layers": 1}}
    assert "Kimi_K25ForConditionalGeneration" in onnxflops.count(folder_with(settings), prompt=PROMPT).notes[0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "llama9"}, "does not know the architecture 'llama9'"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers is 1000000000.*from 1 to 2,000"),
        ({"num_hidden_layers": -1}, "num_hidden_layers is -1"),
        ({"num_hidden_layers": True}, "num_hidden_layers is True"),
        ({"num_labels": 10**9}, "num_labels is"),
        ({"text_config": {"depths": [2, 10**9]}}, r"text_config\.depths is"),
        ({"hidden_size": "64"}, "hidden_size is '64'"),
        ({"hidden_size": 10**15}, "hidden_size is"),
        ({"hidden_size": [64]}, "cannot build.*hidden_size"),
        ({"intermediate_size": 12.5}, "intermediate_size is 12.5"),
        ({"num_attention_heads": 0}, "num_attention_heads is 0"),
        ({"num_attention_heads": 7}, "cannot build.*not a multiple"),
        ({"num_key_value_heads": 3}, "Running the model.*failed"),
        ({"hidden_act": "nothing"}, "cannot build.*nothing"),
        ({"dtype": "load"}, "dtype is 'load'"),
        ({"architectures": 5}, "cannot build"),
        ({"architectures": ["Own"], "auto_map": {"AutoModel": "own.Own"}}, "add --trust-code"),
    ],
)
def test_a_bad_value_is_named(changes, message, llama, folder_with):
    with pytest.raises(onnxflops.ModelError, match=message):
        onnxflops.count(folder_with(llama | changes), prompt=PROMPT)


@pytest.mark.parametrize(
    ("name", "text", "path", "message"),
    [
        ("config.json", '{"model_type": "llama", "hidden', "", "not valid JSON"),
        ("config.json", '{"model_type": "llama"}', "", "none of the model's sizes"),
        ("config.json", '{"_class_name": "UNet2DModel"}', "", "not a transformers model"),
        ("config.json", '{"d_model": 768}', "config.json", "names no model_type"),
        ("config.json", '{"model_type": "llama", "a": ' + '{"a": ' * 40 + "1" + "}" * 41, "", "nested"),
        ("adapter_config.json", '{"peft_type": "LORA"}', "", "count its base model"),
    ],
)
def test_a_folder_that_is_no_transformers_model(name, text, path, message, tmp_path):
    (tmp_path / name).write_text(text)
    (tmp_path / "model.safetensors").write_bytes(b"\2" + b"\0" * 7 + b"{}")
    with pytest.raises(onnxflops.ModelError, match=message):
        onnxflops.count(tmp_path / path, prompt=PROMPT)


def test_own_code_runs_only_when_trusted(folder_with, tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    settings = {"model_type": "own", "architectures": ["OwnModel"], "vocab_size": 9, "hidden_size": 7}
    folder = folder_with(settings | {"auto_map": {"AutoConfig": "own.OwnConfig", "AutoModel": "own.OwnModel"}})
    (folder / "own.py").write_text(OWN_CODE.format(marker=str(marker := tmp_path / "ran")))
    with pytest.raises(onnxflops.ModelError, match="add --trust-code"):
        onnxflops.count(folder, prompt=PROMPT)
    assert not marker.exists()
    assert onnxflops.count(folder, prompt=PROMPT, trust_code=True).totals.macs == PROMPT * 7 * 5


@pytest.mark.parametrize("command", ["convert", "profile", "validate"])
def test_only_a_count_needs_no_weights(command, cli, llama, folder_with, tmp_path):
    output = ["-o", tmp_path / "out.onnx"] * (command == "convert")
    assert f"no weights to {command}" in " ".join(cli(command, folder_with(llama), *output, status=2).stderr.split())


@pytest.mark.parametrize("source", ["model", "hf:org/name", "model.gguf"])
def test_a_missing_extra_gets_the_install_command(source, llama, folder_with, tmp_path):
    folder_with(llama)
    (tmp_path / "model.gguf").write_bytes(b"GGUF")
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['transformers', 'huggingface_hub', 'gguf']))\n"
        "import onnxflops, onnxflops._api.running as running; running.Launcher._needs_worker = lambda *_: False\n"
        f"onnxflops.count({json.dumps(source)}, prompt=4)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert install_command("huggingface") in done.stderr.splitlines()[-1]
