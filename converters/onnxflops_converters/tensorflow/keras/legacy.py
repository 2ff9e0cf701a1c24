"""Bring layer configs of Keras 1 and early Keras 2 up to date."""

from __future__ import annotations

from typing import Any

_CLASSES = {
    "AtrousConvolution1D": "Conv1D",
    "AtrousConvolution2D": "Conv2D",
    "Convolution1D": "Conv1D",
    "Convolution2D": "Conv2D",
    "Convolution3D": "Conv3D",
    "Deconvolution2D": "Conv2DTranspose",
    "SeparableConvolution2D": "SeparableConv2D",
}
_MERGES = {"sum": "Add", "mul": "Multiply", "ave": "Average", "max": "Maximum", "concat": "Concatenate", "dot": "Dot"}
_KEYS = {
    "atrous_rate": "dilation_rate",
    "bias": "use_bias",
    "border_mode": "padding",
    "filter_length": "kernel_size",
    "inner_activation": "recurrent_activation",
    "input_dtype": "dtype",
    "length": "size",
    "nb_filter": "filters",
    "p": "rate",
    "pool_length": "pool_size",
    "sigma": "stddev",
    "stride": "strides",
    "subsample": "strides",
    "subsample_length": "strides",
}
_KERNEL_KEYS = (("nb_row", "nb_col"), ("kernel_dim1", "kernel_dim2", "kernel_dim3"))
_DROPPED_ENDINGS = ("init", "_regularizer", "_constraint")
_DROPPED = frozenset({"consume_less", "dropout_U", "dropout_W", "dropout", "mode", "output_shape"})


def upgrade_keras_1(layer: dict[str, Any]) -> None:
    name, old = layer["class_name"], layer["config"]
    if name == "Merge" and old.get("mode") in _MERGES:
        axes = {"concat": {"axis": old.get("concat_axis", -1)}, "dot": {"axes": old.get("dot_axes", -1)}}
        layer.update(class_name=_MERGES[old["mode"]], config={"name": old["name"], **axes.get(old["mode"], {})})
        return
    new = {_KEYS.get(key, key): value for key, value in old.items() if key not in _DROPPED}
    new = {key: value for key, value in new.items() if not key.endswith(_DROPPED_ENDINGS)}
    for keys in _KERNEL_KEYS:
        if keys[0] in new:
            new["kernel_size"] = [new.pop(key) for key in keys]
    if ordering := new.pop("dim_ordering", None):
        new["data_format"] = "channels_first" if ordering == "th" else "channels_last"
    if name != "Embedding":
        new.pop("input_dim", None)
        new.pop("input_length", None)
        if "output_dim" in new:
            new["units"] = new.pop("output_dim")
    layer.update(class_name=_CLASSES.get(name, name), config=new)


def upgrade_cudnn(layer: dict[str, Any]) -> None:
    """The cuDNN layers compute what the ordinary ones do, which run on any machine."""
    if layer["class_name"] == "CuDNNGRU":
        layer["config"]["reset_after"] = True
    if layer["class_name"] in ("CuDNNGRU", "CuDNNLSTM"):
        layer["class_name"] = layer["class_name"].removeprefix("CuDNN")
        layer["config"]["recurrent_activation"] = "sigmoid"
