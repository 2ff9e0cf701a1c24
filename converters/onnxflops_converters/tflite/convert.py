"""From a file and the user's options to a `Conversion`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_converters.common.errors import InputSizeError
from onnxflops_converters.common.inputs import DeclaredInput, pin_inputs
from onnxflops_converters.tflite import cutting, ops, tensor_data
from onnxflops_converters.tflite.emitter import Emitter, Value
from onnxflops_converters.tflite.layer_names import layer_names
from onnxflops_converters.tflite.model import LiteTensor, Model, Operator, Subgraph, entry_point, input_names
from onnxflops_converters.tflite.operators import translate_subgraph
from onnxflops_converters.tflite.reader import damaged, read_model
from onnxflops_converters.tflite.runtime import LiteRT
from onnxflops_converters.tflite.schedule import schedule_of
from onnxflops_converters.tflite.scope import Scope
from onnxflops_converters.tflite.translation import Translation
from onnxflops_ir.errors import ModelError
from onnxflops_ir.names import KEPT_PREFIX, STATE_PREFIX
from onnxflops_ir.network import Input
from onnxflops_ir.origin import Origin
from onnxflops_ir.program import Body

# Operators that hold a whole network, compiled for an accelerator.
_COMPILED_FOR = {"edgetpu-custom-op": "the Edge TPU", "ethos-u": "an Ethos-U NPU", "DISPATCH_OP": "an NPU"}
_SATURATING = ("SOFTMAX", "LOG_SOFTMAX", "LOGISTIC", "TANH", "ARG_MAX")
_CLIP_CAVEAT = "LiteRT ran without the limit of ±10 that TensorFlow's converter puts on an LSTM's cell state."


def convert_file(path: Path, request: Request) -> Conversion:
    request.report_stage("Reading the TFLite file")
    model = read_model(path)
    main, notes = entry_point(model, request.signature)
    _refuse_compiled(model.reachable(main), path)
    main = cutting.with_outputs(main, request.output_nodes)
    pinned = pin_inputs(_declared_inputs(model, main), request.inputs, ordered=not model.signatures)
    translation = Translation(
        model,
        main,
        layer_names(model.reachable(main)),
        resized=any(item.resized for item in pinned.inputs),
        has_stored_inputs=all(
            item.shape[: len(tensor.shape)] == tensor.shape
            for item, tensor in zip(pinned.inputs, main.inputs, strict=True)
        ),
    )
    request.report_stage("Converting to ONNX")
    try:
        converted, outputs, scope = _translate(translation, pinned.inputs)
    except InputSizeError as error:
        error.inputs = pinned.inputs
        raise
    except tensor_data.DamagedError as error:
        raise damaged(path, str(error)) from None
    # What has no ONNX form is not compared, so LiteRT need not run it.
    runnable = cutting.without(main, translation.opaque.intersection(_without_kernel(model, main)))
    inner = _inner_tensors(scope, runnable)
    dequantized = {value.name for value in scope.dequantized.values()}
    original = LiteRT(path, model, runnable, outputs, inner, dequantized, translation.unclipped_lstms)
    lacking = [f"LiteRT has no kernel for the operator '{item.type}'" for item in _without_kernel(model, runnable)]
    why_no_original = translation.why_not_comparable or next(iter(lacking), "") or original.why_refused()
    ends = cutting.end_names(model.subgraphs[main.index])
    in_graph = [*((value.name, tensor) for tensor, value in scope.values.items()), *outputs.items()]
    return Conversion(
        main=converted,
        format="tflite",
        inputs=(*pinned.inputs, *(item for _, item in translation.states.values())),
        weights=tuple(translation.weights.values()),
        weights_from_framework=False,
        original=None if why_no_original else original,
        why_no_original=why_no_original,
        validation_caveat=_CLIP_CAVEAT if translation.unclipped_lstms else "",
        cut_names={name: ends[tensor] for name, tensor in in_graph if tensor in ends},
        operators=_addresses(translation),
        lost_ops=frozenset(_types(model.subgraphs[main.index]) - _types(main)),
        subgraph=_shown_name(model, main) if len(model.subgraphs) > 1 else None,
        weightless_inputs=tuple(value.name for value in translation.weightless),
        schedule=schedule_of(translation),
        notes=tuple(dict.fromkeys([*notes, *pinned.notes, *translation.notes])),
    )


def _types(subgraph: Subgraph) -> Counter[str]:
    return Counter(operator.type for operator in subgraph.operators)


def _addresses(translation: Translation) -> dict[str, tuple[str, str]]:
    """Model Explorer takes a key for a tensor's name before it takes it for an operator's index."""
    operators = translation.model.subgraphs[translation.main.index].operators
    names = {tensor.name for operator in operators for tensor in (*operator.operands, *operator.outputs)}
    return {
        tensor: (str(op.index), op.outputs[0].name if op.outputs and str(op.index) in names else "")
        for tensor, op in translation.operator_behind.items()
    }


def _shown_name(model: Model, main: Subgraph) -> str:
    """As in Model Explorer."""
    key = next((signature.key for signature in model.signatures if signature.subgraph == main.index), "")
    return main.name or key or (f"subgraph_{main.index}" if main.index else "main")


def _refuse_compiled(subgraphs: Sequence[Subgraph], path: Path) -> None:
    for operator in (operator for subgraph in subgraphs for operator in subgraph.operators):
        if operator.type in _COMPILED_FOR:
            raise ModelError(
                f"'{path.name}' cannot be counted: it is compiled for {_COMPILED_FOR[operator.type]}, and its layers "
                f"are sealed inside the operator '{operator.type}'. Count the .tflite file from before compilation."
            )


def _declared_inputs(model: Model, main: Subgraph) -> list[DeclaredInput]:
    aliases = [signature.input_names for signature in model.signatures if signature.subgraph == main.index]
    # Files from before `has_rank` store an unknown rank as a scalar.
    states_ranks = any(tensor.has_rank for operator in main.operators for tensor in operator.operands)
    return [
        DeclaredInput(
            name,
            None
            if states_ranks and not (tensor.shape or tensor.has_rank)
            else (*tensor.declared, *[2] * tensor.is_complex),
            "string" if tensor.dtype == "string" else tensor_data.graph_dtype(tensor.dtype).name,
            tuple(names[tensor.index] for names in aliases if tensor.index in names),
        )
        for tensor, name in zip(main.inputs, input_names(main), strict=True)
    ]


def _translate(translation: Translation, pinned: Sequence[Input]) -> tuple[Body, dict[str, LiteTensor], Scope]:
    """The ONNX model, the file's tensors behind its outputs, and the values of the main subgraph."""
    ops.register_all()
    main, names = translation.main, translation.names
    inputs = [Value(names.unique(item.name), tensor_data.graph_dtype(item.dtype), item.shape) for item in pinned]
    outputs = {names.unique(tensor.name or f"output_{at}"): tensor for at, tensor in enumerate(main.outputs)}
    graph = Emitter(names)
    scope = Scope(translation, main, graph, variables={})
    results = dict(zip(outputs, translate_subgraph(scope, inputs), strict=True))
    for key, value in scope.variables.items():
        if isinstance(key, Operator) and key.type == "ASSIGN_VARIABLE":  # the value that it overwrote
            results[names.unique(KEPT_PREFIX + value.name)] = value
        elif not value.compute:  # else a weight that is kept in a variable
            state = translation.states[key][0].name if key in translation.states else STATE_PREFIX + value.name
            results[names.unique(f"{state}:next")] = value
    _name_results(graph, results)
    fed = (*inputs, *(value for value, _ in translation.states.values()), *translation.weightless)
    returned = [replace(value, name=name).info() for name, value in results.items()]
    converted = graph.main_graph([value.info() for value in fed], returned)
    return converted, outputs, scope


def _name_results(graph: Emitter, results: dict[str, Value]) -> None:
    origins = {name: step.origin for step in graph.steps for name in step.outputs}
    for name, value in results.items():
        graph.origin = origins.get(value.name) or Origin("tflite", "OUTPUT", name, tuple(name.split("/")))
        graph.add_step("Identity", [value.name], [name])


def _inner_tensors(scope: Scope, runnable: Subgraph) -> dict[str, LiteTensor]:
    """All quantized results, as stored. Of real ones, those of contractions and the inputs of softmaxes.

    Others, such as the mean of centred data, may be only noise.
    """
    logits = {operator.inputs[0] for operator in runnable.operators if operator.type in _SATURATING and operator.inputs}
    inner = {}
    for operator in runnable.operators:
        for tensor in operator.outputs:
            stored = scope.values[tensor]
            if stored.compute or tensor.is_variable:
                continue
            if tensor.dtype in ("int8", "uint8", "int16"):
                inner[stored.name] = tensor
            real = scope.dequantized.get(tensor) if tensor.quantization else stored
            is_telling = tensor in logits or (operator.is_contraction and stored.name not in inner)
            if is_telling and real and real.dtype.kind == "f" and tensor not in runnable.outputs:
                inner[real.name] = tensor
    return inner


def _without_kernel(model: Model, main: Subgraph) -> list[Operator]:
    operators = (operator for subgraph in model.reachable(main) for operator in subgraph.operators)
    return [operator for operator in operators if operator.is_custom and operator.type not in ops.CUSTOM_OPS_IN_LITERT]
