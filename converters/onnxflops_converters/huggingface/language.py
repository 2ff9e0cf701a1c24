"""A model under --prompt and --generate: the pass over the prompt, and a way to its steps."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_converters.common.inputs import GivenShape, InputRequest
from onnxflops_converters.common.language import positions_note
from onnxflops_converters.huggingface.passes import Passes
from onnxflops_converters.huggingface.prompts import takes_image_tokens, with_special_tokens
from onnxflops_converters.pytorch.training.adapters import with_adapters
from onnxflops_ir.errors import ModelError
from onnxflops_ir.language import Decoder, Language

_POSITIONS = ("max_position_embeddings", "max_target_positions", "max_seq_len")
_SPARE_POSITIONS = 2  # some tables keep their first rows for padding


def convert_language(model: Any, request: Request, example_inputs: Any) -> Conversion:
    if example_inputs is not None:
        raise ModelError(
            "prompt and generate make up the tokens. Leave example_inputs out, and give any other input in "
            "input_shapes; or put your own call under onnxflops.record()."
        )
    if request.lora:
        model = with_adapters(model, request.lora)
    prompt, generated = request.tokens.prompt or 1, request.tokens.generate or 0
    notes = request.tokens.notes()
    takes = inspect.signature(model.forward).parameters
    has_encoder = model.config.is_encoder_decoder and "decoder_input_ids" in takes
    name = "decoder_input_ids" if has_encoder else "input_ids"
    if name not in takes:
        raise ModelError(f"A {type(model).__name__} reads no tokens. Give --input-shape in place of --prompt.")
    if generated and not model.can_generate():
        raise ModelError(f"A {type(model).__name__} does not generate text. Leave --generate out.")

    inputs, start = request.inputs, prompt
    has_images = takes_image_tokens(model, inputs)  # of which one prompt may hold several
    sizes = (given.shape[0] for given in inputs.shapes if given.shape and given.shape[0] and not has_images)
    batch = inputs.batch or next(sizes, 1)
    if has_encoder and model.main_input_name == "input_ids":  # the prompt goes to the encoder
        inputs, target = _without(inputs, name)
        start = target or (1 if generated else prompt)
        inputs = _with_prompt(inputs, "input_ids", batch, prompt)
        if not (target or generated):
            notes.append(f"The decoder reads {prompt:,} tokens too; --input-shape {name}=1,N gives another length.")
    elif inputs.shapes and model.main_input_name == name and any(x.name in (None, name) for x in inputs.shapes):
        raise _two_lengths(name)

    positions = _positions(model)
    notes += positions_note(max(prompt, start + generated - 1), positions, is_table=_has_table(model, positions))
    request = replace(request, inputs=replace(inputs, batch=batch))
    request, token_notes = with_special_tokens(model, request, (batch, prompt))
    notes += token_notes
    passes = Passes(model, request, name, positions)
    conversion = passes.first_pass(start, generated)
    keeps_cache = model.can_generate() and not request.training and bool(passes.cache(start))
    if has_images and not has_encoder:  # once it is in the cache, an image's token is like any other
        passes = Passes(model, replace(request, inputs=InputRequest(batch=batch)), name, positions)
    decoder = None
    if keeps_cache:
        # Phi-3 reads the whole sequence again as it passes this length, where its rotary factors change.
        switch = getattr(model.config.get_text_config(decoder=True), "original_max_position_embeddings", None)
        odd_steps = (switch,) if isinstance(switch, int) else ()
        decoder = Decoder(start, passes.cache, passes.step, positions, passes.reach, odd_steps=odd_steps)
    language = Language(batch, prompt, generated, decoder, has_encoder)
    return replace(conversion, language=language, notes=(*conversion.notes, *notes))


def with_shaped_prompt(model: Any, request: Request) -> tuple[Request, list[str]]:
    """For tokens that are given by --input-shape. The meta device would not notice a position past its table."""
    shapes = {given.name or model.main_input_name: given.shape for given in reversed(request.inputs.shapes)}
    if not (lengths := [shape[-1] or 0 for name, shape in shapes.items() if name.endswith("input_ids") and shape]):
        return request, []
    positions = _positions(model)
    notes = positions_note(max(lengths), positions, is_table=_has_table(model, positions))
    match shapes.get("input_ids"):
        case (batch, int(length)) if length:
            request, token_notes = with_special_tokens(model, request, (batch or request.inputs.batch or 1, length))
            notes += token_notes
    return request, notes


def _without(inputs: InputRequest, name: str) -> tuple[InputRequest, int | None]:
    """Also the length that was given for it."""
    lengths = (given.shape[-1] for given in inputs.shapes if given.name == name and given.shape)
    return replace(inputs, shapes=tuple(x for x in inputs.shapes if x.name != name)), next(lengths, None)


def _with_prompt(inputs: InputRequest, name: str, batch: int, prompt: int) -> InputRequest:
    if any(given.name in (None, name) for given in inputs.shapes):
        raise _two_lengths(name)
    return replace(inputs, shapes=(*inputs.shapes, GivenShape(name, (batch, prompt))))


def _two_lengths(name: str) -> ModelError:
    return ModelError(
        f"--prompt gives the shape of {name}. Leave its --input-shape out, or name the input that the shape is for."
    )


def _positions(model: Any) -> int | None:
    """RoBERTa and its kin number their positions from after the padding token. YaRN stretches them."""
    text = model.config.get_text_config(decoder=True)
    lengths = (getattr(text, name, None) for name in _POSITIONS)
    length = next((length for length in lengths if isinstance(length, int) and length > 0), None)
    rope = getattr(text, "rope_scaling", None) or {}
    if "yarn" in (rope.get("rope_type"), rope.get("type")) and length == rope.get("original_max_position_embeddings"):
        return length and int(length * (rope.get("factor") or 1))
    for name, part in model.named_modules():
        is_table = name.endswith("position_embeddings") and getattr(part, "num_embeddings", 0) == length
        if length and is_table and part.padding_idx is not None:
            return length - int(part.padding_idx) - 1
    return length


def _has_table(model: Any, positions: int | None) -> bool:
    return positions is not None and any(0 <= rows - positions <= _SPARE_POSITIONS for rows in _table_rows(model))


def _table_rows(model: Any) -> Iterator[int]:
    """Of the embeddings other than the tokens' own."""
    vocabulary = getattr(model.config.get_text_config(decoder=True), "vocab_size", None)
    tables = [part.num_embeddings for part in model.modules() if isinstance(part, torch.nn.Embedding)]
    return (rows for rows in tables if rows != vocabulary)
