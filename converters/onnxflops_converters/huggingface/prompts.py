"""The tokens that a model looks for in its prompt: one for each vector of an image, or the one that ends a text."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from onnxflops_converters.common.conversion import Request
from onnxflops_converters.common.inputs import GivenShape, InputRequest
from onnxflops_converters.pytorch.arguments import call_from_signature
from onnxflops_converters.pytorch.modules import record_call
from onnxflops_converters.pytorch.tensors import leaves
from onnxflops_ir.errors import ModelError

_TOKENS, _SAMPLES, _PIXELS, _GRID = "input_ids", "input_values", "pixel_values", "image_grid_thw"


def with_special_tokens(model: Any, request: Request, shape: tuple[int, int]) -> tuple[Request, list[str]]:
    """The request with values for a prompt of this shape, and notes. It is the same request if any tokens will do."""
    inputs, config = request.inputs, model.config
    if _TOKENS in inputs.values or _TOKENS in inputs.data:
        return request, []
    if takes_image_tokens(model, inputs):
        return _with_images(model, request, shape)
    if model.main_input_name == _SAMPLES and request.tokens and inputs.shapes and not inputs.data:
        # `generate` takes them for tokens, and looks whether any is negative.
        shapes = tuple(item._replace(name=item.name or _SAMPLES) for item in inputs.shapes)
        return replace(request, inputs=replace(inputs, shapes=shapes, values={_SAMPLES: 0.0, **inputs.values})), []
    if config.is_encoder_decoder and type(model).__name__.endswith("ForSequenceClassification"):
        ending = np.full(shape, config.eos_token_id + 1)
        ending[:, -1] = config.eos_token_id
        return replace(request, inputs=replace(inputs, values={**inputs.values, _TOKENS: ending})), []
    return request, []


def takes_image_tokens(model: Any, inputs: InputRequest) -> bool:
    has_token = getattr(model.config, "image_token_id", None) is not None
    return _PIXELS in inputs.names and has_token and hasattr(model, "get_image_features")


def _with_images(model: Any, request: Request, shape: tuple[int, int]) -> tuple[Request, list[str]]:
    takes = inspect.signature(model.forward).parameters
    inputs = _as_patches(model.config.vision_config, request.inputs) if _GRID in takes else request.inputs
    pixels = next((item.shape for item in inputs.shapes if item.name == _PIXELS), None) or np.shape(
        {**inputs.values, **inputs.data}[_PIXELS]
    )
    usual = {name: x for name, x in _usual_values(model.config, pixels).items() if name not in inputs.data}
    inputs = replace(inputs, values={**usual, **inputs.values})
    images = len(inputs.values[_GRID]) if _GRID in inputs.values else pixels[0] or 1
    vectors, (batch, length) = _image_vectors(model, replace(request, inputs=inputs)), shape
    if images % batch or vectors % images:
        raise ModelError(
            f"{images} images cannot be shared evenly among {batch} prompts. Give each prompt as many, of one size."
        )
    each, count = vectors // images, images // batch
    # Some models tell one image from the next by the text between them.
    is_image = np.tile([*[True] * each, False], count)[:-1]
    if len(is_image) > length:
        raise ModelError(
            f"An image takes {each:,} of the prompt's tokens, and the prompt has only {length:,}. Its length includes "
            f"them, so give at least {len(is_image):,}."
        )
    is_image = np.broadcast_to(np.pad(is_image, (0, length - len(is_image))), shape)
    token = model.config.image_token_id
    values = {_TOKENS: np.where(is_image, token, 1 + (token == 1))}
    # Some models lay out positions, or attend both ways, by these marks.
    marks = "token_type_ids" if hasattr(model.config, "mm_tokens_per_image") else "mm_token_type_ids"
    values |= {marks: is_image.astype(np.int64)} if marks in takes else {}
    inputs = replace(inputs, values={**values, **inputs.values})
    return replace(request, inputs=inputs), [f"Images take {each * count:,} of each prompt's {length:,} tokens."]


def _usual_values(config: Any, pixels: Sequence[int | None]) -> dict[str, Any]:
    """What a processor gives for images without padding."""
    if getattr(getattr(config, "vision_config", None), "model_type", "") == "pixtral":
        return {"image_sizes": np.tile(np.array(pixels[-2:]), (pixels[0] or 1, 1))}
    return {_PIXELS: 1.0} if len(pixels) == 5 else {}  # among several tiles, one of zeros is dropped


def _as_patches(vision: Any, inputs: InputRequest) -> InputRequest:
    """Such a model takes its images cut up already, with the size of each one's grid."""
    given = next((item for item in inputs.shapes if item.name == _PIXELS and len(item.shape) == 4), None)
    if given is None or _GRID in inputs.names:
        return inputs
    images, channels, height, width = (size or 1 for size in given.shape)
    patch = vision.patch_size
    if height % (step := patch * vision.spatial_merge_size) or width % step:
        near = ",".join(str(max(round(size / step), 1) * step) for size in (height, width))
        raise ModelError(
            f"This model's images have sides that are multiples of {step}. Give --input-shape "
            f"{_PIXELS}={images},{channels},{near}."
        )
    grid = (1, height // patch, width // patch)
    depth = channels * getattr(vision, "temporal_patch_size", 1) * patch**2
    patches = GivenShape(_PIXELS, (images * grid[1] * grid[2], depth), given.dtype)
    shapes = tuple(patches if item is given else item for item in inputs.shapes)
    return replace(inputs, shapes=shapes, values={**inputs.values, _GRID: np.tile(grid, (images, 1))})


def _image_vectors(model: Any, request: Request) -> int:
    """By a run of the model's own image encoder."""
    takes = inspect.signature(model.get_image_features).parameters
    elements: list[int] = []

    def invoke(_: Any, inputs: Mapping[str, Any]) -> Any:
        features = model.get_image_features(**{name: x for name, x in inputs.items() if name in takes})
        features = getattr(features, "pooler_output", features)  # before transformers 5, they come bare
        elements[:] = [leaf.shape[:-1].numel() for _, leaf in leaves(features)]
        return features

    call = replace(call_from_signature(model, replace(request.inputs, batch=None)), positional=0)
    record_call(model, call, replace(request, validate=False, training=False), invoke)
    return sum(elements)
