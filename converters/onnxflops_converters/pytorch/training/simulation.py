"""Run a module's forward and backward pass without weights, and trace the memory that they take on a GPU."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from onnxflops_converters.common.errors import first_line
from onnxflops_converters.common.guest import as_guest
from onnxflops_converters.pytorch.faults import stop_if_our_bug
from onnxflops_converters.pytorch.generators import draws_noted, generators_of
from onnxflops_converters.pytorch.isolation import borrowed
from onnxflops_converters.pytorch.program import Program
from onnxflops_converters.pytorch.recording.allocations import Allocations
from onnxflops_converters.pytorch.recording.callers import Callers, layer_of
from onnxflops_converters.pytorch.recording.recorder import Recorder
from onnxflops_converters.pytorch.recording.tape import Tape
from onnxflops_converters.pytorch.running import sample_of
from onnxflops_converters.pytorch.tensors import named_results, torch_dtype
from onnxflops_converters.pytorch.training.adapters import (
    BASE_LAYER,
    add_adapters,
    has_adapters,
    inner_linear_layers,
)
from onnxflops_converters.pytorch.training.gpu_kernels import GpuKernels
from onnxflops_converters.pytorch.training.repeats import skip_repeats, with_repeats
from onnxflops_converters.pytorch.training.weightless import drop_hooks, drop_weights
from onnxflops_ir.errors import ModelError
from onnxflops_ir.network import Repeat
from onnxflops_ir.training import Parameter, Recipe, StepTrace, block_in, blocks_among


@dataclass
class Simulation:
    program: Program
    repeats: Sequence[Repeat]
    logits: tuple[int, ...] | None  # the shape of that output, from which the labels of the model's own loss follow
    batch_axis: int | None = 0  # the first run, at the model's own batch, shows it

    def __call__(self, recipe: Recipe, batch: int | None) -> StepTrace:
        takes_labels = self.logits and "labels" in inspect.signature(self.program.root.forward).parameters
        failure: Exception | None = None
        for with_labels in (True, False) if takes_labels else (False,):
            try:
                with as_guest(), torch.inference_mode(False), torch.enable_grad():
                    return self._trace(recipe, batch, with_labels)
            except ModelError:
                raise
            except Exception as error:
                stop_if_our_bug(error)
                failure = error
        assert failure is not None
        raise ModelError(first_line(failure))

    def _trace(self, recipe: Recipe, batch: int | None, with_labels: bool) -> StepTrace:
        module = self.program.root
        with borrowed(module, Callers(None), widen=False):
            parameters = self._prepare(module, recipe)
            tape = Tape(Callers(inspect.currentframe(), module))
            recorder = Recorder(tape)
            recorder.allocations = allocations = Allocations(tape)
            tape.choices.spread = "even"
            tape.hold((*module.parameters(), *module.buffers()))
            args, kwargs = self._arguments(tape, recipe, batch, with_labels)
            for part in module.modules() if batch is None else ():
                if vars(part).get("batch_first") is False:
                    part.register_forward_pre_hook(self._note_time_first)
            kernels = GpuKernels(recipe.attention, torch_dtype(recipe.compute_type or "") if recipe.autocasts else None)
            try:
                with draws_noted(tape, generators_of(module)), recorder.active(), kernels.active():
                    with kernels.autocast():
                        outputs = module(*args, **kwargs)  # a training loop holds them to the end of its step
                        loss = _loss_in(outputs)
                    if loss is not None:
                        loss.backward()
            finally:
                tape.undo.restore()
            if not (tape.choices.made_up or tape.reads.measured_at):  # or else another step may reach other weights
                unreached = ((name, x) for name, x in module.named_parameters() if x.grad is None)
                idle = {
                    name.replace(BASE_LAYER, "") for name, x in unreached if id(x) not in allocations.differentiated
                }
                parameters = [item._replace(is_idle=item.name in idle) for item in parameters]
            trace = allocations.trace("meta", Counter(repeat.like for repeat in self.repeats))
        changes = [change for change in trace.changes if change.part != "weight"]
        trace = trace._replace(changes=changes, parameters=parameters, batch_axis=self.batch_axis)
        return with_repeats(trace, self.repeats)

    def _note_time_first(self, _: Any, args: Any) -> None:
        """PyTorch's recurrent and attention layers take the batch second by default. A model may swap it there."""
        shape = next((item.shape[:2] for item in self.program.tensor_inputs if item.shape), ())
        if args and torch.is_tensor(args[0]) and args[0].ndim == 3 and args[0].shape[:2] == shape:
            self.batch_axis = None if shape[0] == shape[1] else 1

    def _prepare(self, module: Any, recipe: Recipe) -> list[Parameter]:
        """Change the borrowed module as the recipe says, and give the parameters of the blocks that run."""
        skipped = {repeat.path for repeat in self.repeats}
        drop_hooks(module, lambda origin: not origin.startswith("torch.distributed"))
        drop_weights(module)
        if recipe.lora and not has_adapters(module):
            add_adapters(module, recipe.lora, skipped)
        matrices = {id(layer.weight) for layer in inner_linear_layers(module).values() if "weight" in layer._parameters}
        names = {name for name, x in module.named_parameters() if id(x) in matrices}
        if recipe.compute_type:
            # Adapters stay in float32, and packed weights are unpacked straight into the type of their product.
            adapters = {id(x) for name, x in module.named_parameters() if "lora_" in name}
            packed = {id(x) for x in module.parameters() if recipe.frozen_type and not x.requires_grad} & matrices
            narrow = torch_dtype(recipe.compute_type)
            drop_weights(
                module,
                lambda x: torch.float32 if id(x) in adapters or (recipe.autocasts and id(x) not in packed) else narrow,
            )
        module.train()
        paths = {name: layer_of(name.split(".")[:-1]) for name, _ in module.named_parameters()}
        for path in blocks_among(paths.values()) if recipe.checkpointing else ():
            _checkpoint(module.get_submodule(".".join(path)))
        skip_repeats(module, self.repeats)
        held = [*module.named_parameters(), *module.named_buffers()]
        return [
            Parameter(name.replace(BASE_LAYER, ""), path, tuple(x.shape), x.itemsize, x.requires_grad, name in names)
            for name, x in held
            if block_in(path := layer_of(name.split(".")[:-1])) not in skipped
        ]

    def _arguments(
        self, tape: Tape, recipe: Recipe, batch: int | None, with_labels: bool
    ) -> tuple[list[Any], dict[str, Any]]:
        """An input that has the batch's axis has its first sample repeated. A padding mask always has it first."""
        program, inputs, last = self.program, {}, self.batch_axis or 0
        own = next((item.shape[last] for item in program.tensor_inputs if item.shape), 1)

        def resized(shape: tuple[int, ...]) -> tuple[int, ...]:
            axis = next((axis for axis in (last, 0) if shape[axis : axis + 1] == (own,)), None)
            return shape if axis is None or not batch else (*shape[:axis], batch, *shape[axis + 1 :])

        for item in program.tensor_inputs:
            dtype, shape, value = torch_dtype(item.dtype), resized(item.shape), None
            if dtype.is_floating_point and recipe.compute_type and item.value is None:
                dtype = torch.float32 if recipe.autocasts else torch_dtype(recipe.compute_type)
            elif item.value is not None or not (dtype.is_floating_point or dtype.is_complex):
                value = sample_of(program, item)
                first = tuple(slice(None if old == new else 1) for old, new in zip(item.shape, shape, strict=True))
                value = None if value.is_meta else value[first].expand(shape).cpu()
            inputs[item.name] = torch.empty(shape, dtype=dtype, device="meta")
            tape.add_input(inputs[item.name], value)
        assert program.bind is not None
        args, kwargs = program.bind(inputs)
        takes = inspect.signature(program.root.forward).parameters
        if "use_cache" in list(takes)[len(args) :]:
            kwargs["use_cache"] = False
        if with_labels and self.logits and kwargs.get("labels") is None:
            kwargs["labels"] = torch.empty(resized(self.logits)[:-1], dtype=torch.int64, device="meta")
            tape.add_input(kwargs["labels"], torch.ones((), dtype=torch.int64).expand(kwargs["labels"].shape))
        return args, kwargs


def _checkpoint(block: Any) -> None:
    if isinstance(block, torch.nn.ModuleList | torch.nn.ModuleDict):
        for part in block.children():
            _checkpoint(part)
    elif vars(block).get("gradient_checkpointing") is not True:  # then it does so itself
        forward = block.forward
        block.forward = lambda *args, **kwargs: checkpoint(
            partial(forward, **kwargs), *args, use_reentrant=False, preserve_rng_state=False
        )


def _loss_in(returned: Any) -> Any:
    """The model's own, or else the mean square of its outputs. None if nothing is trained."""
    if isinstance(returned, Mapping) and torch.is_tensor(returned.get("loss")):
        returned = returned["loss"]
    outputs = [x for x in named_results(returned).values() if torch.is_tensor(x) and x.requires_grad]
    losses = [(x.abs() if x.is_complex() else x).pow(2).mean() for x in outputs]
    return sum(losses[1:], losses[0]) if losses else None
