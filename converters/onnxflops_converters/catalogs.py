"""timm's and torchvision's models by name. Nothing is downloaded."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from onnxflops_converters import pytorch
from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_converters.common.errors import first_line
from onnxflops_converters.common.inputs import GivenShape
from onnxflops_converters.files.names import nearest
from onnxflops_ir.errors import ModelError

Size = tuple[int, ...]
Build = Callable[[Size | None], tuple[Any, Size]]  # for the shape given, the model and its own input without the batch
_RANDOM = "The model has random weights."
_DETECTION_SIDES = {"ssd300_vgg16": 300, "ssdlite320_mobilenet_v3_large": 320}
_DETECTION_SIDE = 800
_CLIP_FRAMES = 16


def convert_file(path: Path, request: Request) -> Conversion:
    catalog, _, name = path.name.partition(":")
    request.report_stage(f"building with {catalog}")
    build = (_timm if catalog == "timm" else _torchvision)(name)
    if request.allows_repeats:  # only shapes are needed
        # A few models read their weights as they are built, and a detector reads its scores.
        with suppress(ModelError):
            conversion = _converted(partial(_without_weights, build), request)
            return replace(conversion, why_no_original="the model was built without its weights")
    conversion = _converted(build, request)
    return replace(conversion, notes=(*conversion.notes, _RANDOM))


def _converted(build: Build, request: Request) -> Conversion:
    inputs = request.inputs
    given = next((item.shape for item in inputs.shapes if item.shape), None)
    try:
        model, size = build(tuple(size or 1 for size in given) if given else None)
    except Exception as error:
        raise ModelError(f"The model was not built: {first_line(error)}. Check the input's size.") from None
    if not (inputs.shapes or inputs.data):
        inputs = replace(inputs, shapes=(GivenShape(None, (inputs.batch or 1, *size)),))
    return pytorch.convert_model(model.eval(), replace(request, inputs=inputs))


def _without_weights(build: Build, shape: Size | None) -> tuple[Any, Size]:
    """Only parameters go to the meta device, since constructors compute with their other tensors."""

    def blank(module: Any, name: str, weight: Any) -> Any:
        return weight if weight.is_meta else torch.nn.Parameter(weight.to("meta"), weight.requires_grad)

    with torch.nn.modules.module.register_module_parameter_registration_hook(blank):
        return build(shape)


def _unknown(catalog: str, name: str, names: list[str]) -> ModelError:
    near = nearest(name, {known: f"{catalog}:{known}" for known in names})
    return ModelError(f"{catalog} has no model '{name}'. {near or 'See its list_models().'}")


def _timm(name: str) -> Build:
    import timm

    if ":" in name or not timm.is_model(name):
        raise _unknown("timm", name, timm.list_models())

    def build(shape: Size | None) -> tuple[Any, Size]:
        settings = timm.models.get_pretrained_cfg(name)
        options: dict[str, Any] = {}
        if settings and shape and len(shape) == 4 and shape[1] <= shape[-1] and shape[1:] != tuple(settings.input_size):
            options = {"in_chans": shape[1]} | ({"img_size": shape[2:]} if settings.fixed_input_size else {})
        model = timm.create_model(name, pretrained=False, **options)
        return model, tuple(model.pretrained_cfg["input_size"])

    return build


def _torchvision(name: str) -> Build:
    from torchvision import models

    if name not in models.list_models():
        raise _unknown("torchvision", name, models.list_models())
    task = models.get_model_builder(name).__module__.split(".")[2]

    def build(shape: Size | None) -> tuple[Any, Size]:
        options: dict[str, Any] = {"weights_backbone": None} if task in ("detection", "segmentation") else {}
        if name.endswith(("googlenet", "inception_v3")):  # the published GoogLeNet has lost its auxiliary heads
            options = {"init_weights": False, "aux_logits": name.endswith("inception_v3")}
        if task == "vision_transformer" and shape:
            options = {"image_size": shape[-1]}
        model, preset = (
            models.get_model(name, weights=None, **options),
            models.get_model_weights(name).DEFAULT.transforms(),
        )
        sides = getattr(preset, "crop_size", None) or getattr(preset, "resize_size", None)
        side = getattr(model, "image_size", None) or (
            sides[0] if sides else _DETECTION_SIDES.get(name, _DETECTION_SIDE)
        )
        return model, (3, *([_CLIP_FRAMES] if task == "video" else []), side, side)

    return build
