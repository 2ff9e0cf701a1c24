"""Where the inputs are missing or do not fit, find options that the model does run with."""

from __future__ import annotations

import inspect
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_converters.common.inputs import GivenShape, InputRequest, format_shape
from onnxflops_converters.common.language import TokenRequest
from onnxflops_converters.huggingface.prompts import takes_image_tokens
from onnxflops_converters.pytorch.modules import RunError
from onnxflops_ir.errors import ModelError

Convert = Callable[[Any, Request], Conversion]
Shape = tuple[int, ...]
_PROMPTS = (128, 16)
_PROMPTS_WITH_IMAGE = (1024, 8192, *_PROMPTS)
_GENERATED = 16
_MOST_NAMED = 12
_SIDE = 224
_SAMPLES = 16_000  # a second of speech


def convert_or_advise(convert: Convert, model: Any, request: Request, source: str) -> Conversion:
    given, refusal = request.inputs, None
    try:
        if request.tokens or given.shapes or given.names:
            return convert(model, request)
        problem = "The count depends on the size of the input."
    except RunError as error:
        refusal, problem = error, str(error).partition(" Check the shapes")[0]
    failure = ""
    for tokens, shapes in _guesses(model):
        try:
            _try(convert, model, replace(request, inputs=InputRequest(shapes), tokens=tokens, training=False))
        except ModelError as error:
            failure = failure or f" No usual input works. {error}"
            continue
        words = ["onnxflops count", shlex.quote(source), *(["--trust-code"] if request.trust_code else [])]
        words += [f"--input-shape {item.name}={format_shape(item.shape)}" for item in shapes]
        words += [f"--{name} {count}" for name, count in tokens._asdict().items() if count]
        raise ModelError(f"{problem} This works:\n{' '.join(words)}")
    if refusal is not None:
        raise refusal
    if failure:
        raise ModelError(problem + failure)
    takes = ", ".join([name for name in inspect.signature(model.forward).parameters if name != "kwargs"][:_MOST_NAMED])
    raise ModelError(f"{problem} Give --input-shape NAME=SHAPE for each input that it needs, such as: {takes}.")


def _try(convert: Convert, model: Any, request: Request) -> None:
    language = convert(model, request).language
    if language and language.decoder:  # its steps are recorded only when the count asks for them
        language.decoder.step(1)


def _guesses(model: Any) -> Iterator[tuple[TokenRequest, tuple[GivenShape, ...]]]:
    takes = inspect.signature(model.forward).parameters
    reads_tokens = "input_ids" in takes or "decoder_input_ids" in takes
    others = [(GivenShape(name, shape),) for name, shape in _other_inputs(model.config) if name in takes]
    if not reads_tokens:
        yield from ((TokenRequest(), shapes) for shapes in others)
        return
    is_text_first = model.main_input_name == "input_ids"
    for shapes in [*others, ()] if is_text_first else others:
        prompts = _PROMPTS_WITH_IMAGE if takes_image_tokens(model, InputRequest(shapes)) else _PROMPTS
        for prompt in prompts if is_text_first or not model.can_generate() else (1,):
            if model.can_generate():
                yield TokenRequest(prompt, _GENERATED), shapes
            yield TokenRequest(prompt), shapes
        name = "input_ids" if "input_ids" in takes else "decoder_input_ids"
        yield TokenRequest(), (*shapes, GivenShape(name, (1, prompts[0])))


def _other_inputs(config: Any) -> Iterator[tuple[str, Shape]]:
    parts = [getattr(config, name, None) for name in ("vision_config", "audio_config", "encoder")]

    def first(*names: str, default: Any = None) -> Any:
        found = (getattr(part, name, None) for name in names for part in (*parts, config))
        return next(filter(None, found), default)

    size = first("image_size", default=_SIDE)
    image = (first("num_channels", default=3), *(size if isinstance(size, list | tuple) else (size, size)))
    if timm_size := first("pretrained_cfg", default={}).get("input_size"):
        image = tuple(timm_size)
    if frames := first("num_frames"):
        yield from ((name, (1, frames, *image)) for name in ("pixel_values", "pixel_values_videos"))
    if (merged := first("spatial_merge_size")) and isinstance(patch := first("patch_size"), int):
        image = (image[0], 16 * merged * patch, 16 * merged * patch)
    yield from (("pixel_values", shape) for shape in ((1, *image), (1, 1, *image)))
    if bins := first("num_mel_bins", "input_feat_per_channel", "feature_projection_input_dim"):
        yield "input_features", (1, bins, 2 * first("max_source_positions", default=1500))
        yield from ((name, (1, first("max_length", default=1024), bins)) for name in ("input_features", "input_values"))
    yield from (("input_values", shape) for shape in ((1, _SAMPLES), (1, 1, _SAMPLES)))
    if (steps := first("context_length")) and (series := first("num_input_channels")):
        yield "past_values", (1, steps, series)
