"""TensorFlow's private modules. Every release from 2.19 on has them."""

from __future__ import annotations

import importlib
from types import ModuleType

from tensorflow.python.eager import context, execute
from tensorflow.python.framework import op_def_registry
from tensorflow.python.util import dispatch, tf_export

__all__ = ["GENERATED_OPS", "context", "dispatch", "execute", "generated_ops", "op_def_registry", "tf_export"]

GENERATED_OPS = "tensorflow.python.ops.gen_"


def generated_ops(name: str) -> ModuleType:
    return importlib.import_module(GENERATED_OPS + name)
