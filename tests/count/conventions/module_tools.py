"""thop, Ultralytics' fork of it, ptflops and torchinfo, each as a function from a model and its input to its figure."""

import copy
import importlib
import sys
from functools import cache
from pathlib import Path
from unittest import mock


@cache
def fork():
    """`./run` installs it apart, since it has the name of the package that it forked."""
    folder = Path(sys.prefix, "ultralytics-thop")
    assert folder.is_dir(), f"run: pip install --no-deps --target {folder} ultralytics-thop==2.2.3"
    others = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == "thop"}
    try:
        with mock.patch.object(sys, "path", [str(folder), *sys.path]):
            return importlib.import_module("thop")
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == "thop"]:
            del sys.modules[name]
        sys.modules.update(others)


def thop(model, x):
    import thop

    return thop.profile(model, (x,), verbose=False)[0]


def ultralytics(model, x):
    return fork().profile(model, (x,), verbose=False)[0]


def ptflops(model, x):
    from ptflops import get_model_complexity_info

    options = {"input_constructor": lambda _: x, "as_strings": False, "print_per_layer_stat": False}
    return get_model_complexity_info(model, (1,), **options)[0]


def torchinfo(model, x):
    from torchinfo import summary

    return summary(model, input_data=x, verbose=0).total_mult_adds


TOOLS = {tool.__name__: tool for tool in (thop, ultralytics, ptflops, torchinfo)}


def printed_by(tool, model, x):
    """On a copy, since the tools leave buffers and hooks behind."""
    figure = TOOLS[tool](copy.deepcopy(model).eval(), x)
    assert figure is not None
    return figure
