"""Translate equations one by one. What has no ONNX form becomes an opaque node."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax

from onnxflops_converters.common.errors import UnsupportedError
from onnxflops_converters.jax.inlining import inlined
from onnxflops_converters.jax.program import Equation, Value, evaluate, is_complex, is_float, leaves_of
from onnxflops_converters.jax.translation.complex_numbers import translate_complex
from onnxflops_converters.jax.translation.emitter import TRANSLATORS, Emitter, held_shape, numpy_type
from onnxflops_converters.jax.translation.movement import MOVES
from onnxflops_ir.dtypes import name_of_numpy
from onnxflops_ir.errors import ModelError, our_fault

# How the names of primitives end that may hold products, or run code which we cannot see.
_NOT_POINTWISE = ("call", "callback", "cholesky", "dot_general", "eig", "eigh", "lu", "qr", "solve", "svd")
_MOVES_OF_ANY_TYPE = ("convert_element_type", "stop_gradient")


def translate(g: Emitter, equations: Iterable[Equation]) -> None:
    outer, outer_origin = getattr(g, "equation", None), g.origin
    for equation in equations:
        origin = g.origins.get(equation) or outer_origin  # a decomposition has its equation's
        g.equation, g.origin = equation, replace(origin, variant="helper") if equation.free else origin
        start = len(g.steps)
        results = _results(g, equation)
        made = {name for step in g.steps[start:] for name in step.outputs}
        for value, result in zip(equation.outputs, results, strict=True):
            g.tensors[value] = g.name(result)
            g.set_type(g.tensors[value], held_shape(value), name_of_numpy(numpy_type(value.dtype)))
            if g.tensors[value] in made and (is_float(value.dtype) or is_complex(value.dtype)):
                g.made.add(value)
    if outer is not None:
        g.equation, g.origin = outer, outer_origin


def decompose(g: Emitter, function: Callable[..., Any], *values: Value) -> list[Value]:
    """Translate what a JAX function does to the values, in place of the current equation."""
    body = inlined(jax.make_jaxpr(function)(*(value.spec for value in values)), values, g.equation.place)
    translate(g, body.equations)
    return body.outputs


def _results(g: Emitter, equation: Equation) -> Sequence[Any]:
    start, origin, inputs = len(g.steps), g.origin, equation.inputs
    try:
        if equation.decomposition:
            return decompose(g, equation.decomposition[0], *equation.decomposition[1])
        if g.trains and _is_work_of_training(equation):
            first = Value(inputs[0].shape, inputs[0].dtype, varies=True)
            g.tensors[first] = g.marked(inputs[0], "as_data")
            inputs = [first, *inputs[1:]]
        if not equation.bodies and any(is_complex(value.dtype) for value in (*inputs, *equation.outputs)):
            return translate_complex(g, inputs, partial(decompose, g))
        if _moves_narrow_floats(equation):
            return decompose(g, partial(_in_float32, equation), *inputs)
        if equation.name not in TRANSLATORS:
            raise UnsupportedError("counting pmap needs JAX 0.8 or later" if equation.name == "xla_pmap" else "")
        results = TRANSLATORS[equation.name](g, *inputs)
        return results if isinstance(results, list) else [results]
    except UnsupportedError as error:
        reason = str(error)
    except ModelError:
        raise
    except Exception as error:
        reason = our_fault(error)
    g.equation, g.origin = equation, origin
    del g.steps[start:]
    parts = {"is_complex": True} if any(is_complex(value.dtype) for value in equation.inputs[:1]) else {}
    options = {**equation.params, **parts}
    return _computed(g, equation) or g.opaque(equation.name, equation.inputs, equation.outputs, reason, **options)


def _moves_narrow_floats(equation: Equation) -> bool:
    dtype = equation.outputs[0].dtype if equation.name in MOVES and equation.name not in _MOVES_OF_ANY_TYPE else None
    return dtype is not None and is_float(dtype) and dtype.itemsize == 1


def _in_float32(equation: Equation, *operands: Any) -> Any:
    """Most of ONNX's ops that move data take no floats of 8 bits or fewer."""
    dtype = equation.outputs[0].dtype
    wide = (x.astype("float32") if x.dtype == dtype else x for x in operands)
    return jax.tree.map(lambda x: x.astype(dtype), equation.source.primitive.bind(*wide, **equation.source.params))


def _is_work_of_training(equation: Equation) -> bool:
    """In a training step, work on the weights alone and on a constant gradient is done again every time."""
    result = equation.outputs[0]
    if result.varies or equation.name in MOVES or equation.bodies or not equation.inputs or not is_float(result.dtype):
        return False
    return bool(result.stored and result.stored.is_parameter) or (equation.place.transposed and result.size > 1)


def _computed(g: Emitter, equation: Equation) -> list[Value]:
    """Pointwise work on constants is free, and JAX can give its result."""
    if equation.outputs[0].varies or equation.name.endswith(_NOT_POINTWISE):
        return []
    leaves = list(leaves_of(equation.outputs[0]))
    is_known = all(leaf.array is not None or (leaf.stored and leaf.stored.read) for leaf in leaves)
    if any(leaf in g.tensors for leaf in leaves):
        return []  # it differs from trip to trip
    for value in equation.outputs:
        g.hold(value, "constant:", partial(lambda x: evaluate([x], {})[0], value) if is_known else None)
    return equation.outputs
