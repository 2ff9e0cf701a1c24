"""The translators, one module for each family of operators."""

import importlib
import pkgutil

CUSTOM_OPS_IN_LITERT = frozenset(
    {"Convolution2DTransposeBias", "MaxPoolingWithArgmax2D", "MaxUnpooling2D", "TFLite_Detection_PostProcess"}
    | {"AudioSpectrogram", "Mfcc", "NumericVerify"}
)


def register_all() -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
