import json

import pytest

from onnxflops._api.running import Launcher

LLAMA = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 96, "dtype": "bfloat16"}
LLAMA |= {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}


@pytest.fixture
def in_process(monkeypatch):
    """A worker would import transformers again for every count."""
    monkeypatch.setattr(Launcher, "_needs_worker", lambda self, model: False)


@pytest.fixture
def llama():
    return dict(LLAMA)


@pytest.fixture
def folder_with(tmp_path):
    def write(settings, name="model", encoding="utf-8"):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        (folder / "config.json").write_text(json.dumps(settings), encoding=encoding)
        return folder

    return write
