"""From any JAX model to its Conversion."""

from __future__ import annotations

import itertools
import traceback
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_converters.common.errors import first_line, stop_if_ours
from onnxflops_converters.jax.idioms import mark_idioms
from onnxflops_converters.jax.inlining import inlined
from onnxflops_converters.jax.layers import origins_of
from onnxflops_converters.jax.models import MOST_WEIGHT_BYTES, Model, Outcome, model_of
from onnxflops_converters.jax.modules import module_scopes
from onnxflops_converters.jax.original import JaxOriginal
from onnxflops_converters.jax.own_gradients import has_own_gradient, with_gradients
from onnxflops_converters.jax.program import Body, Equation, Stored, Value, is_float, is_key
from onnxflops_converters.jax.translation import Emitter, described, translate
from onnxflops_converters.jax.weight_arguments import weight_arguments
from onnxflops_ir.complex_numbers import input_as_floats
from onnxflops_ir.errors import ModelError
from onnxflops_ir.names import KEPT_PREFIX
from onnxflops_ir.network import Input, Weight
from onnxflops_ir.origin import LayerPath, Origin

_LIBRARIES = {"equinox", "flax", "jax", "jaxlib", "onnxflops_converters", "contextlib"}
_TAKEN = "Products use {} as weights, which were therefore counted as parameters. Give an input's shape to keep it one."


def convert(source: Any, request: Request, example_inputs: Any) -> Conversion:
    try:
        model = model_of(source, request.inputs, example_inputs)
        closed, outcome = _trace(model)
        if example_inputs is not None and (weights := _unnamed_weights(model, closed, request)):
            model = model_of(source, request.inputs, example_inputs, weights)
            model = replace(model, notes=(_TAKEN.format(" and ".join(f"'{name}'" for name in weights)),))
            closed, outcome = _trace(model)
        if request.training and has_own_gradient(closed.jaxpr):
            closed = with_gradients(closed, _trained(model, closed), len(outcome.results))
    except ModelError:
        raise
    except Exception as error:
        if "argument" not in str(error):  # Python refuses a call in the caller's frame, which is ours
            stop_if_ours(error)
        raise ModelError(_why_not_traced(error)) from error
    if not outcome.results and not outcome.updates:
        raise ModelError("The model returns no array, so nothing in it would run. Return what it computes.")
    body = _body(model, closed, outcome)
    held, given = body.inputs[: len(model.stored)], body.inputs[len(model.stored) :]
    mark_idioms(body)
    origins = origins_of(body, is_module=model.own is not None)
    parameters = [value for value in held if value.stored and value.stored.is_parameter]
    fed = {
        Value(x.shape, x.dtype, stored=x): name for name, x in model.call.weights_as_inputs.items() if x.is_parameter
    }
    parameters = parameters or list(fed)
    closed_over = _closed_over(body)
    declared = bool(parameters) or (model.own is not None and not closed_over)

    g = Emitter(origins, trains=any(equation.place.backward for equation in origins))
    inputs = [described(g.declare(x, item.name), x) for item, x in zip(model.call.inputs, given, strict=True)]
    translate(g, body.equations)
    inner = {g.tensors[x]: x for equation in body.equations for x in equation.outputs if x in g.made and x.readers}
    ends = _named_outputs(list(outcome.results), body.outputs)
    outputs = {g.output(value, name): name for name, value in ends.items()}
    main = g.main_graph([*inputs, *g.weightless], list(map(described, outputs, ends.values())))

    why = _why_no_original([*held, *closed_over])
    has_control_flow = any(equation.name in ("cond", "while") for equation in origins)
    return Conversion(
        main=main,
        format="jax",
        inputs=tuple(
            _in_graph(item, model.call.examples.get(item.name), has_control_flow) for item in model.call.inputs
        ),
        weights=tuple(_weights(parameters if declared else closed_over, origins, g.leaves | fed, declared)),
        weights_from_framework=declared,
        original=None if why else JaxOriginal(model, body, outputs, inner),
        why_no_original=why,
        weightless_inputs=tuple(item.name for item in g.weightless),
        held=g.held,
        notes=(*model.call.notes, *model.notes),
    )


def _trace(model: Model) -> tuple[Any, Outcome]:
    outcomes = []

    def flat(arrays: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
        named = {item.name: array for item, array in zip(model.call.inputs, inputs, strict=True)}
        outcomes.append(outcome := model.run(arrays, named, scope))
        return [*outcome.results.values(), *outcome.updates]

    specs = [[jax.ShapeDtypeStruct(x.shape, x.dtype) for x in items] for items in (model.stored, model.call.inputs)]
    with module_scopes() as scope:
        return jax.make_jaxpr(flat)(*specs), outcomes[0]


def _unnamed_weights(model: Model, closed: Any, request: Request) -> list[str]:
    names = [item.name for item in model.call.inputs]
    containers = [name.partition(".")[0] for name in names if "." in name]
    # Beside known weights, only a pytree can hold more.
    if model.own is not None or model.call.weights_as_inputs or (model.stored and not containers):
        return []
    given = [Value(item.shape, np.dtype(item.dtype), varies=True) for item in model.call.inputs]
    held = [Value(item.shape, item.dtype, stored=item) for item in model.stored]
    body = inlined(closed, [*held, *given])
    if not held and any(value.ndim > 1 for value in _closed_over(body)):
        return []
    inputs = {value: name.partition(".")[0] for value, name in zip(given, names, strict=True)}
    found = weight_arguments(body, inputs, containers, bool(held))
    sized = {name.partition(".")[0] for name in request.inputs.names}
    return [name for name in found if name not in sized]


def _trained(model: Model, closed: Any) -> list[bool]:
    """Which constants and inputs of the jaxpr are trained. The constants are only if no input is."""
    fed = {name for name, item in model.call.weights_as_inputs.items() if item.is_parameter}
    flags = [*(item.is_parameter for item in model.stored), *(item.name in fed for item in model.call.inputs)]
    constants = [variable.aval for variable in closed.jaxpr.constvars]
    flags = [*(not any(flags) and aval.size > 1 for aval in constants), *flags]
    return [flag and is_float(aval.dtype) for flag, aval in zip(flags, [*constants, *closed.in_avals], strict=True)]


def _body(model: Model, closed: Any, outcome: Outcome) -> Body:
    """Inline the jaxpr. An array that the call changes, such as a cache, is a state and not a constant."""

    def with_states(states: Container[Stored | None]) -> Body:
        held = [Value(item.shape, item.dtype, varies=item in states, stored=item) for item in model.stored]
        given = [Value(item.shape, np.dtype(item.dtype), varies=True) for item in model.call.inputs]
        return inlined(closed, [*held, *given])

    body = with_states(())
    # A transformation hands back new arrays also for those that it left alone.
    unchanged = {value.stored for value in body.outputs if value.equation is None}
    replaced = itertools.compress(model.stored, outcome.replaced)
    states = {item for item in replaced if item not in unchanged and not item.is_parameter and is_float(item.dtype)}
    return with_states(states) if states else body


def _why_not_traced(error: Exception) -> str:
    places = [
        f" at {frame.f_code.co_filename}, line {line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES
    ]
    where = "".join(places[-1:])
    advice = "Check the inputs' shapes and types, or give example_inputs with which it runs."
    if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
        advice = "The model must run under jax.jit. Give a setting as a Python value, not as an array."
    return f"JAX cannot trace the model{where}: {type(error).__name__}: {first_line(error).rstrip('.')}. {advice}"


def _named_outputs(names: Sequence[str], values: Sequence[Value]) -> dict[str, Value]:
    """The results by name, and after them the updates. Those, and keys, are outputs only so that their work counts."""
    ends = {KEPT_PREFIX * is_key(value.dtype) + name: value for name, value in zip(names, values, strict=False)}
    updates = [value for value in values[len(names) :] if value.equation or not names]
    return ends | {f"{KEPT_PREFIX}{index}": value for index, value in enumerate(updates)}


def _closed_over(body: Body) -> list[Value]:
    read = dict.fromkeys(value for equation in body.walk() for value in equation.inputs)
    return [value for value in read if value.array is not None and value.stored]


def _weights(
    values: Sequence[Value], origins: Mapping[Equation, Origin], names: Mapping[Value, str], declared: bool
) -> Iterator[Weight]:
    users: dict[Stored, LayerPath] = {}
    for equation, origin in origins.items():
        for value in equation.inputs if equation.outputs[0].varies and not equation.bodies else ():
            if value.stored:
                users.setdefault(value.stored, origin.path)
    for value in values:
        if item := value.stored:
            first = (origins[reader].path for reader in reversed(value.readers) if reader and reader in origins)
            path = item.layer or users.get(item) or next(first, (item.name,))
            tensors = (names[value],) if value in names else ()
            trainable = True if declared else None
            name, layer, size = names.get(value, item.name), "/".join(path), item.stored_bytes
            yield Weight(name, layer, value.size, item.dtype.name, size, trainable, tensors=tensors, path=path)


def _why_no_original(weights: Sequence[Value]) -> str:
    stored = [value.stored for value in weights if value.stored]
    if any(item.read is None for item in stored):
        return "the model has only the shapes of its weights"
    if sum(item.stored_bytes for item in stored) > MOST_WEIGHT_BYTES:
        return f"the model has over {MOST_WEIGHT_BYTES // 2**30} GiB of weights"
    return ""


def _in_graph(item: Input, example: Any, has_control_flow: bool) -> Input:
    """An example of one repeated number only gives a shape, unless it may decide a loop or a branch."""
    if example is not None:
        array = np.asarray(example, item.dtype)
        if has_control_flow or array.size < 2 or (array != array.flat[0]).any():
            item = replace(item, data=array)
    return input_as_floats(item)
