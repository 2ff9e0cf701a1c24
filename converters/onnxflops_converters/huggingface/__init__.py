"""Hugging Face models. One is built on the meta device from its configuration, and recorded as any PyTorch module."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_converters.huggingface.configs import Source, read_config
from onnxflops_converters.huggingface.offline import offline
from onnxflops_converters.pytorch import check_options
from onnxflops_ir.errors import ModelError
from onnxflops_ir.language import Decoder


def convert_file(path: Path, request: Request) -> Conversion:
    check_options(request)
    request.report_stage("reading the configuration")
    return convert_source(read_config(path), request)


def convert_source(source: Source, request: Request) -> Conversion:
    request.report_stage("building with transformers")
    with offline(unless=request.trust_code):
        from onnxflops_converters.huggingface.building import build
        from onnxflops_converters.huggingface.commands import convert_or_advise
        from onnxflops_converters.huggingface.quantization import quantized
        from onnxflops_converters.huggingface.storage import with_storage

        model, notes = build(source, request.trust_code)
        storage = source.storage(model) if source.storage else quantized(model, source)
        conversion = with_storage(convert_or_advise(convert_model, model, request, source.name), storage)
    language = conversion.language
    if language and (decoder := language.decoder):  # its steps are recorded later, as they are asked for
        notes = [*notes, *_latent_cache_note(model, decoder, request)]
        guarded = offline(unless=request.trust_code)
        language = replace(language, decoder=replace(decoder, cache=guarded(decoder.cache), step=guarded(decoder.step)))
    return replace(
        conversion,
        language=language,
        format=source.format,
        why_no_original="the model was built without its weights",
        notes=(*notes, *conversion.notes),
    )


def _latent_cache_note(model: Any, decoder: Decoder[Conversion], request: Request) -> list[str]:
    """Older releases of transformers cache each head's keys and values, where the architecture caches one latent."""
    is_latent = getattr(model.config.get_text_config(decoder=True), "kv_lora_rank", None)
    if not is_latent or all(part.heads <= 1 for part in decoder.cache(decoder.start)):
        return []
    cause = "The installed transformers caches this model's expanded keys and values, where engines cache its latents."
    if request.on_device:
        raise ModelError(f"{cause} Install transformers 5.27 or later, or leave --device out.")
    return [f"{cause} The cache and the steps are counted as it runs them; transformers 5.27 has the latents."]


def convert_model(model: Any, request: Request, example_inputs: Any = None) -> Conversion:
    from onnxflops_converters import pytorch
    from onnxflops_converters.huggingface.language import convert_language, with_shaped_prompt

    if hasattr(type(model), "get_base_model"):  # a PeftModel
        if not request.tokens:
            return pytorch.convert_model(model, request, example_inputs)
        if model.active_peft_config.is_prompt_learning:
            raise ModelError("This adapter adds tokens of its own. Give example_inputs, or use onnxflops.record().")
        model = model.get_base_model()  # its layers hold the adapters
    if not request.tokens:
        request, notes = with_shaped_prompt(model, request) if example_inputs is None else (request, [])
        conversion = pytorch.convert_model(model, request, example_inputs)
        return replace(conversion, notes=(*conversion.notes, *notes))
    check_options(request)
    request.report_stage("recording")
    return convert_language(model, request, example_inputs)
