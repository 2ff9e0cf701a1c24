"""Translate a prepared graph, and put the result together."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import tensorflow as tf

from onnxflops_converters.common.conversion import Conversion
from onnxflops_converters.common.errors import InputSizeError
from onnxflops_converters.tensorflow.graph import harmless, idioms, layers, trial_runs, weights
from onnxflops_converters.tensorflow.graph.builder import Item, TfBuilder, TfValue, Variable, value_info
from onnxflops_converters.tensorflow.graph.ops import VARIABLE_TYPES, FunctionBody, TfOp, ancestors, node_of
from onnxflops_converters.tensorflow.graph.session import RunOutputs, TensorFlowOriginal
from onnxflops_converters.tensorflow.graph.source import Feed, SourceGraph
from onnxflops_converters.tensorflow.graph.translate import Translator
from onnxflops_converters.tensorflow.graph.v1_control_flow import structured
from onnxflops_converters.tensorflow.graph.variables import recurrent_states
from onnxflops_ir.builder import GraphBuilder
from onnxflops_ir.errors import ModelError
from onnxflops_ir.graph import SOURCE_DOMAINS
from onnxflops_ir.names import KEPT_PREFIX, STATE_PREFIX
from onnxflops_ir.network import Input, Weight
from onnxflops_ir.origin import Origin
from onnxflops_ir.program import Body, all_steps, needed_steps

_RANDOM_TYPES = frozenset({"RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike", "Multinomial"})


def convert(
    source: SourceGraph,
    format_name: str,
    parameters: Sequence[Weight] = (),
    run_outputs: RunOutputs | None = None,
    runtime: str = "TensorFlow",
) -> Conversion:
    """Convert a graph to ONNX. If the framework lists no `parameters`, they are the graph's weight constants."""
    try:
        translation = _Translation(source)
    except InputSizeError as error:
        error.inputs = [feed.input for feed in source.feeds]
        raise
    withheld = _withheld_types(source)
    notes = (*source.notes, *harmless.notes([*source.withheld, *withheld]))
    if (unsized := translation.unsized_tensors()) and (shapes := trial_runs.steady_shapes(source, unsized)):
        translation = _Translation(source, shapes)
        notes += ("Shapes behind an op with no ONNX form come from two runs in TensorFlow, which agree on them.",)
    main = translation.main_graph()
    is_random = any(node.op in _RANDOM_TYPES for node in all_steps(main.steps))
    original = TensorFlowOriginal(
        source, translation.inner_tensors(), translation.outputs, None if withheld else run_outputs, runtime
    )
    return Conversion(
        main=main,
        format=format_name,
        inputs=(*(feed.input for feed in source.feeds), *translation.state_inputs()),
        weights=tuple(translation.located(parameters or translation.constant_weights())),
        weights_from_framework=bool(parameters),
        original=None if is_random else original,
        why_no_original="the model draws random numbers, which differ between runtimes" if is_random else "",
        validation_caveat=source.validation_caveat,
        cut_names=translation.cut_names(),
        lost_ops=translation.lost_ops(),
        notes=notes,
    )


def _withheld_types(source: SourceGraph) -> list[str]:
    if source.trusted:
        return []
    ops = ancestors(source.ops, map(node_of, source.outputs.values())).values()
    return list(harmless.withheld_types(ops, source.library.needed_by(ops)))


class _Translation:
    def __init__(self, source: SourceGraph, found_shapes: Mapping[str, tuple[int, ...]] | None = None) -> None:
        self._source = source
        self._builder = builder = TfBuilder()
        self.items: dict[str, Item] = {}
        self._inputs: list[TfValue] = []
        for feed in source.feeds:
            self._feed(feed)
        self.outputs = {builder.names.unique(name): tensor for name, tensor in source.outputs.items()}
        self.outputs |= {f"{KEPT_PREFIX}{index}": tensor for index, tensor in enumerate(source.gradients)}
        self._variables: dict[str, Variable] = {}
        for name, array in source.variables.items():
            if op := source.inlined.get(name):
                # A flag may choose a branch; no count may depend on a weight's value.
                value = builder.constant(array, name) if array.dtype == bool else builder.stored(array, name)
                self._variables[name] = Variable(value, value)
                self.items[f"{name}:0"] = self._variables[name]
                if op.type.startswith("Variable"):  # other ops read it as a plain tensor
                    self.items[f"{name}:0"], builder.references[value.name] = value, self._variables[name]
        ops = [op for op in structured(source.inlined.values()) if f"{op.name}:0" not in self.items]
        _check_frozen(ops)
        self.main = FunctionBody(ops, [], list(self.outputs.values()))
        self._translator = Translator(builder, self.main, found_shapes or {})
        results = self._translator.run(self.main, self.items)
        idioms.mark_helpers(self._translator.sources)
        self._results = [self._output(name, item) for name, item in zip(self.outputs, results, strict=True)]
        self._keep_state_updates()
        self._nodes = needed_steps(builder.steps, self.outputs)
        self._readers: dict[str, TfOp] = {}
        for node in all_steps(self._nodes):
            for name in node.inputs:
                self._readers.setdefault(name, builder.ops[node.name])
        makers = (builder.ops[node.name] for node in all_steps(self._nodes))
        working = [op for op in makers if op.type not in ("Identity", "StopGradient")]
        self._origin_of = layers.origins(working, source.traced)
        # State is an input: as an initializer, it would make the work on it look constant.
        read = [variable.initial for variable in self._state() if variable.initial.name in self._readers]
        self._initial_state = {value: builder.names.constants.pop(value.name) for value in read}

    def _feed(self, feed: Feed) -> None:
        item, builder = feed.input, self._builder
        has_data = any(other.input.value is None or other.input.shape not in ((), (1,)) for other in self._source.feeds)
        if item.value is not None and item.shape in ((), (1,)) and has_data:
            value = replace(builder.constant(item.value, item.name), from_switch=True)
        else:
            value = builder.value(builder.names.unique(item.name), tf.as_dtype(item.dtype), item.shape)
            self._inputs.append(value)
        self.items[f"{feed.node}:0"] = value

    def _output(self, name: str, item: Item, maker: TfOp | None = None) -> TfValue:
        if not isinstance(item, TfValue):
            raise ModelError(f"The output '{name}' is not a tensor. Choose the outputs with --output-node.")
        makers = (maker, self._builder.ops.get(item.name), self._source.inlined.get(node_of(self.outputs[name])))
        self._builder.op = replace(next(filter(None, makers)), name=name, type="Identity")
        self._builder.add_step("Identity", [item.name], [name])
        return replace(item, name=name)

    def _state(self) -> list[Variable]:
        return [variable for variable in self._variables.values() if variable.current is not variable.initial]

    def _keep_state_updates(self) -> None:
        """Work that only the next call will use is done all the same, so its result becomes an output."""
        builder = self._builder
        # The backend prunes a loop result by result, and never computes a tensor for its shape alone.
        plain = [node for node in builder.steps if not node.bodies and node.op not in ("Shape", "Size")]
        read = {name for node in needed_steps(plain, self.outputs) for name in node.inputs}
        unread = {name: builder.ops[node.name] for node in builder.steps for name in node.outputs if name not in read}
        reach_outputs = {name for node in needed_steps(builder.steps, self.outputs) for name in node.outputs}
        for variable in self._state():
            if maker := unread.get(variable.current.name):
                # TensorFlow has no tensor for the result of an update in place, so validation cannot compare it.
                tensor = next((tensor for tensor, item in self.items.items() if item is variable.current), "")
                is_shown = tensor and variable.current.name not in reach_outputs
                name = builder.names.unique(f"{'' if is_shown else KEPT_PREFIX}{variable.initial.name}/next")
                self.outputs[name] = tensor
                self._results.append(self._output(name, variable.current, maker))

    def state_inputs(self) -> Iterator[Input]:
        for value, array in self._initial_state.items():
            yield Input(STATE_PREFIX + value.name, array.shape, value.dtype.name, value=array)

    def main_graph(self) -> Body:
        for step in all_steps(self._nodes):
            step.origin = self._origin_of(self._builder.ops[step.name])
        live = GraphBuilder(self._builder.names)
        states = {STATE_PREFIX + value.name: value for value in self._initial_state}
        for name, value in reversed(states.items()):
            live.origin = Origin(path=tuple(name.split("/")))
            live.add_step("Identity", [name], [value.name]).name = name
        live.steps += self._nodes
        # ONNX's inference stops at an open shape, where TensorFlow's may find its way again.
        live.declared += (value_info(x) for x in self._behind_opaque().values() if x.tensor.shape.is_fully_defined())
        live.declared += self._builder.declared
        inputs = [*map(value_info, self._inputs), *(value_info(value, name) for name, value in states.items())]
        return live.main_graph(inputs, [*map(value_info, self._results)])

    def _behind_opaque(self) -> dict[str, TfValue]:
        """The tensors that come from an opaque node, directly or not, by TensorFlow's names."""
        names: set[str] = set()
        for node in self._nodes:
            if any(inner.domain in SOURCE_DOMAINS or not names.isdisjoint(inner.inputs) for inner in all_steps([node])):
                names.update(node.outputs)
        return {tensor: item for tensor, item in self.items.items() if isinstance(item, TfValue) and item.name in names}

    def unsized_tensors(self) -> list[str]:
        """The tensors after an opaque node whose shapes are unknown, and that a session can fetch."""
        return [
            tensor
            for tensor, value in self._behind_opaque().items()
            if not value.tensor.shape.is_fully_defined()
            and value.dtype.is_numpy_compatible
            and not value.dtype.is_complex
            and (op := self._source.inlined.get(node_of(tensor)))
            and not op.type.endswith(("Switch", "Enter"))
        ]

    def inner_tensors(self) -> dict[str, str]:
        """Float tensors that depend on the inputs: TensorFlow's name for each ONNX name."""
        tensors: dict[str, str] = {}
        for tensor, item in self.items.items():
            op = self._source.inlined.get(node_of(tensor))
            if isinstance(item, TfValue) and item.dtype.is_floating and op and "Switch" not in op.type:
                tensors.setdefault(item.name, tensor)
        varying = dict.fromkeys(value.name for value in self._inputs)
        differences = {name for node in self._nodes if node.op == "Sub" for name in node.outputs}
        # Rounding alone decides the mean of centred values, which layer norms take, and the sign of a phase near pi.
        noise: set[str] = set()
        for node in self._nodes:
            if operands := {name for inner in all_steps([node]) for name in inner.inputs if name in varying}:
                varying.update(dict.fromkeys(node.outputs))
                is_centred_mean = node.op == "ReduceMean" and operands <= differences
                if operands <= noise or is_centred_mean or self._builder.ops[node.name].type == "Angle":
                    noise.update(node.outputs)
        names = list(varying)[len(self._inputs) :]
        return {name: tensors[name] for name in names if name in tensors and name not in noise}

    def cut_names(self) -> dict[str, str]:
        """A traced function can end only at its outputs, and a stored graph at any of its own nodes."""
        own = {} if self._source.traced else self._source.ops
        inner = {
            item.name: tensor
            for tensor, item in reversed(self.items.items())
            if isinstance(item, TfValue) and node_of(tensor) in own
        }
        return inner | dict(zip(self.outputs, self._source.outputs, strict=False))

    def lost_ops(self) -> frozenset[str]:
        live = {op.name for node in all_steps(self._nodes) if not (op := self._builder.ops[node.name]).is_helper}
        ops = (*self._source.ops.values(), *self._source.inlined.values())
        return frozenset(op.type for op in ops if op.name not in live)

    def constant_weights(self) -> list[Weight]:
        constants, arrays = self._translator.constants, self._builder.names.constants
        used = [name for name in constants if name in self._readers]
        return list(weights.of_constants((constants[name], arrays[name]) for name in used))

    def located(self, parameters: Sequence[Weight]) -> Iterator[Weight]:
        """The parameters with their ONNX tensors and layers, and without state."""
        stored = {op.name: name for name, op in self._translator.constants.items()}
        stored |= {node: variable.initial.name for node, variable in self._variables.items()}
        state = {variable.initial.name for variable in self._state()}
        recurrent = {variable.initial.name for variable in recurrent_states(self._builder, self._state())}
        statistics = {name for node in self._nodes if node.op == "BatchNormalization" for name in node.inputs[3:]}
        for weight in parameters:
            names = [stored[node] for node in weight.tensors if node in stored]
            is_trained = weight.trainable and recurrent.isdisjoint(names)
            if not state.isdisjoint(names) and not (weight.is_statistic or is_trained):
                continue
            read = tuple(name for name in names if name in self._readers)
            layer = self._origin_of(self._readers[read[0]]).layer if read else weight.name.rpartition("/")[0]
            is_statistic = weight.is_statistic or not statistics.isdisjoint(names)
            layer = weight.layer or layer
            for node in self._source.trainable.keys() & weight.tensors:
                weight = replace(weight, trainable=self._source.trainable[node])
            yield replace(weight, layer=layer, path=layers.path_of(layer), tensors=read, is_statistic=is_statistic)


def _check_frozen(ops: Sequence[TfOp]) -> None:
    if variable := next((op for op in ops if op.type in VARIABLE_TYPES), None):
        raise ModelError(f"The variable '{variable.name}' has no value. Export the model with its weights.")
