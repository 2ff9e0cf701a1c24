"""Models of other tasks from their configurations, against the same models run with real weights and inputs."""

import shlex

import pytest
import torch
import transformers
from typer.testing import CliRunner

import onnxflops
from onnxflops._cli.app import app

pytestmark = pytest.mark.usefixtures("in_process")
BLOCK = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT = BLOCK | {"vocab_size": 50}
DECODER = TEXT | {"num_key_value_heads": 1, "head_dim": 8}
VISION = BLOCK | {"image_size": 16, "patch_size": 4}
PAIR = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 24, "decoder_ffn_dim": 24}
PAIR |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2, "vocab_size": 50, "decoder_start_token_id": 1}
IMAGE, PROMPT, GENERATED = 7, 40, 3
MODELS = {
    "DebertaV2Model": TEXT,
    "RobertaForMaskedLM": TEXT | {"max_position_embeddings": 34},
    "BartForSequenceClassification": PAIR,
    "ViTForImageClassification": VISION,
    "Wav2Vec2ForCTC": TEXT | {"conv_dim": [4] * 7, "num_conv_pos_embedding_groups": 2},
    "WhisperForConditionalGeneration": PAIR | {"num_mel_bins": 4, "max_source_positions": 6, "pad_token_id": 0},
    "MoonshineForConditionalGeneration": TEXT | {"encoder_num_hidden_layers": 1, "encoder_num_attention_heads": 2},
    "CLIPModel": {"text_config": TEXT, "vision_config": VISION},
    "LlavaForConditionalGeneration": {"text_config": DECODER, "vision_config": VISION, "image_token_index": IMAGE}
    | {"vision_feature_layer": -1},
    "Gemma3ForConditionalGeneration": {"text_config": DECODER, "vision_config": VISION | {"vision_use_head": False}}
    | {"mm_tokens_per_image": 4, "image_token_index": IMAGE},
    "Qwen2VLForConditionalGeneration": {
        "text_config": DECODER | {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1]}},
        "vision_config": {"depth": 1, "embed_dim": 16, "hidden_size": 16, "num_heads": 2, "patch_size": 4},
        "image_token_id": IMAGE,
    },
}


@pytest.fixture
def real(tmp_path):
    """The model with weights. Its configuration is saved in tmp_path."""

    def make(name):
        model_class = getattr(transformers, name)
        model = model_class(model_class.config_class(**MODELS[name], architectures=[name]))
        model.config.save_pretrained(tmp_path)
        model.generation_config = transformers.GenerationConfig(decoder_start_token_id=1)  # no end token
        return model.eval()

    return make


def recorded(call, **inputs):
    with onnxflops.record(validate=False) as recording, torch.no_grad():
        call(**inputs)
    return recording.report.totals.macs


def with_two_images(name):
    """As the model's processor gives two images of 16 × 16."""
    each = 16 if name.startswith("Llava") else 4
    tokens = [3, *[IMAGE] * each, 4, *[IMAGE] * each]
    ids = torch.tensor([tokens + [5] * (PROMPT - len(tokens))])
    if not name.startswith("Qwen"):
        return {"input_ids": ids, "pixel_values": torch.rand(2, 3, 16, 16)}
    patches = {"pixel_values": torch.rand(2 * 16, 3 * 2 * 4 * 4), "image_grid_thw": torch.tensor([[1, 4, 4]] * 2)}
    return {"input_ids": ids, "mm_token_type_ids": (ids == IMAGE).long(), **patches}


@pytest.mark.parametrize("name", list(MODELS)[:9])
def test_with_nothing_given_the_error_shows_a_command_that_works(name, real, tmp_path):
    parameters = real(name).num_parameters()
    with pytest.raises(onnxflops.ModelError, match="This works") as raised:
        onnxflops.count(tmp_path)
    program, *arguments = shlex.split(str(raised.value).splitlines()[-1])
    done = CliRunner().invoke(app, [*arguments, "--format", "json"])
    assert (program, done.exit_code) == ("onnxflops", 0)
    assert f'"params": {parameters},' in done.stdout
    assert '"certainty": "exact"' in done.stdout
    assert ("--generate" in arguments) == name.endswith("Generation")


@pytest.mark.parametrize("name", list(MODELS)[8:])
def test_the_prompt_includes_the_images_tokens(name, real, tmp_path):
    model, inputs, images = real(name), with_two_images(name), {"pixel_values": (2, 3, 16, 16)}
    report = onnxflops.count(tmp_path, prompt=PROMPT, generate=GENERATED, input_shapes=images)
    assert report.certainty == "exact"
    assert report.totals.macs == recorded(model.generate, **inputs, max_new_tokens=GENERATED)
    assert report.tokens.cache_bytes == (PROMPT + GENERATED - 1) * 2 * 8 * 4
    by_shapes = onnxflops.count(tmp_path, input_shapes=images | {"input_ids": (1, PROMPT)})
    assert by_shapes.totals.macs == recorded(model, **inputs)


def test_a_prompt_without_an_image(real, tmp_path):
    real("Qwen2VLForConditionalGeneration")
    layer = 2 * 16 * 16 + 2 * 16 * 8 + 3 * 16 * 24 + 2 * 5 * 16
    assert onnxflops.count(tmp_path, prompt=5).totals.macs == 5 * (layer + 16 * 50)


def test_speech_is_transcribed(real, tmp_path):
    model = real("WhisperForConditionalGeneration")
    inputs = {"input_features": torch.rand(1, 4, 12), "decoder_input_ids": torch.ones(1, 4, dtype=torch.long)}
    macs = recorded(transformers.GenerationMixin.generate.__get__(model), **inputs, max_new_tokens=5)
    assert onnxflops.count(tmp_path, input_shapes=(1, 4, 12), prompt=4, generate=5).totals.macs == macs


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("RobertaForMaskedLM", {"prompt": 33}, "only 32 positions"),
        ("RobertaForMaskedLM", {"input_shapes": (1, 33)}, "only 32 positions"),
        ("RobertaForMaskedLM", {"prompt": 4, "generate": 4}, "does not generate"),
        ("ViTForImageClassification", {"prompt": 4}, "reads no tokens"),
        ("ViTForImageClassification", {"input_shapes": (1, 3, 20, 20)}, "works:\n.*pixel_values=1,3,16,16"),
        ("CLIPModel", {"prompt": 4}, "works:\n.*pixel_values=1,3,16,16 --prompt"),
        ("LlavaForConditionalGeneration", {"prompt": 9, "input_shapes": {"pixel_values": (1, 3, 16, 16)}}, "least 16"),
        ("Qwen2VLForConditionalGeneration", {"prompt": 9, "input_shapes": {"pixel_values": (1, 3, 9, 15)}}, "1,3,8,16"),
    ],
)
def test_inputs_that_do_not_fit(name, options, message, real, tmp_path):
    real(name)
    with pytest.raises(onnxflops.ModelError, match=message):
        onnxflops.count(tmp_path, **options)
