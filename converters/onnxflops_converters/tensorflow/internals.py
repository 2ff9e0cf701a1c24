"""TensorFlow's private modules. Every release from 2.19 on has them."""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import Any

from tensorflow.python.eager import context, execute
from tensorflow.python.framework import op_def_registry
from tensorflow.python.ops import resource_variable_ops
from tensorflow.python.trackable import autotrackable
from tensorflow.python.util import dispatch, tf_export

__all__ = ["GENERATED_OPS", "context", "dispatch", "execute", "generated_ops", "op_def_registry", "tf_export"]

GENERATED_OPS = "tensorflow.python.ops.gen_"
AutoTrackable = autotrackable.AutoTrackable  # the base of Keras's layers and of a loaded SavedModel's objects
LoadedVariable = resource_variable_ops.UninitializedVariable


def generated_ops(name: str) -> ModuleType:
    return importlib.import_module(GENERATED_OPS + name)


def unwrapped(variable: Any) -> Any:
    """The TensorFlow variable inside one of Keras 3, or inside one that Keras 2 casts for mixed precision."""
    return getattr(variable, "_value", getattr(variable, "_variable", variable))
