"""Note each call of a model, and whether a backward pass follows it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch

from onnxflops_converters.common.guest import is_guest
from onnxflops_converters.pytorch.internals import (
    base_of,
    compiled_graphs,
    current_graph_task,
    hooks_saved_tensors,
    is_compiled,
    is_functorch_wrapped,
    is_left_out_of_backward,
    tree_leaves,
    writes_to,
)
from onnxflops_converters.pytorch.training.rerun import Weightless, without_weights
from onnxflops_converters.pytorch.training.seen_calls import (
    PLAIN,
    SeenCall,
    adapters_in,
    autocast_type,
    holders_in,
    is_cache,
    is_inner_call,
    layers_in,
    note_layer,
    weights_in,
    without_floats,
)
from onnxflops_ir.errors import ModelError


class Watcher:
    """Hooks around the forward pass. torch.compile can trace them, and guards on nothing that they change."""

    def __init__(self, model: Any = None) -> None:
        self._model = model
        self._calls: Any = _Link(None, None)  # a chain, since a list would be guarded by its length
        self._late: list[SeenCall] = []
        self._depth = 0  # the calls that have begun and not returned
        self.is_transformed = self.has_second_derivative = False
        if model is not None:
            if not isinstance(model, torch.nn.Module):
                raise ModelError(f"A Meter watches a torch.nn.Module, not a {type(model).__name__}. Give the model.")
            self._survey()
            self._writes = self._writes_so_far()
            # A global hook sees the layers that run, and leaves nothing in them. It is there only during a call,
            # and always under one key, on which a compiled function would guard.
            with torch.nn.modules.module.register_module_forward_pre_hook(note_layer) as handle:
                self._global_hooks, self._key = handle.hooks_dict_ref(), handle.id
            self.handles = (
                model.register_forward_pre_hook(self, with_kwargs=True, prepend=True),  # a count runs the others again
                model.register_forward_hook(self.await_backward, always_call=True),
            )
            self._layout = self._layout_now()

    def _survey(self) -> None:
        model = self._model
        self._parts, self._holders, self._layers = list(model.modules()), holders_in(model), layers_in(model)
        self._adapters, self._sees_layers = adapters_in(model)[:1], not any(map(_hides_layers, self._parts))

    def _layout_now(self) -> int:
        """It changes with the layers, their hooks and their weights' shapes, and when anything is compiled anew."""
        parts = [(*x._modules.values(), len(x._forward_pre_hooks), len(x._forward_hooks)) for x in self._parts]
        return hash((compiled_graphs(), *parts, *(x.size() for x in weights_in(self._holders))))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the model, such as a moving average, is not watched."""
        return Watcher, ()

    def __call__(self, module: Any, args: Any, kwargs: Any) -> None:
        if _is_our_run():
            return
        self._depth += 1
        # Threads and Ctrl-C can mislead the depth, so the stack confirms it where there is one.
        if self._depth > 1 and (torch.compiler.is_compiling() or is_inner_call(module)):
            return  # the outer call's count includes this one
        in_backward = not torch.compiler.is_compiling() and current_graph_task() != -1
        if self._model is None or (in_backward and (hooks_saved_tensors() or not torch.is_grad_enabled())):
            return  # a checkpoint calls the model again in the backward pass
        kept = [without_floats(x) for x in args], {name: without_floats(x) for name, x in kwargs.items()}
        adapts = not (self._adapters and self._adapters[0].disable_adapters)
        trained = [x.requires_grad for x in weights_in(self._holders)]
        layers: Any = None
        if not torch.compiler.is_compiling() and self._sees_layers:
            self._global_hooks[self._key] = partial(note_layer, layers := [])
            with suppress(KeyError):  # the user has cleared the hooks
                module._forward_hooks.move_to_end(self.handles[1].id)  # after hooks that were added since
        call = (*kept, torch.is_grad_enabled(), autocast_type(), trained, adapts, layers)
        if in_backward:  # of a reentrant checkpoint, whose first call had no gradients
            self._late.append(SeenCall(*call))
        else:
            self._calls = _Link(call, self._calls)

    def await_backward(self, module: Any, args: Any, outputs: Any) -> None:
        """A loop may drop a result. Where that cannot be seen, as in compiled code, a backward pass is assumed."""
        if _is_our_run():
            return
        self._depth = max(self._depth - 1, 0)
        if torch.compiler.is_compiling():
            return
        if not self._depth or not is_inner_call(module):
            self.stop_listing()
        if current_graph_task() != -1 or (link := self._calls).call is None:
            return
        results = _results_in(outputs)
        weights = weights_in(self._holders)  # `functional_call` puts others in for the call alone
        for output in results if all(map(torch.is_tensor, results)) else ():
            self.is_transformed |= is_functorch_wrapped(output)
            base = base_of(output)  # a write to a view takes the view's own node out of the graph
            if (node := (base is not None and base.grad_fn) or output.grad_fn) is not None:
                link.awaits_backward = True
                node.register_prehook(partial(self._note_backward, link, weights))

    def stop_listing(self) -> None:
        if self._model is not None:
            self._global_hooks.pop(self._key, None)

    def _note_backward(self, link: _Link, weights: list[Any], gradients: Any) -> None:
        if link.backward_pass == (task := current_graph_task()):  # through another of its outputs
            return
        self.has_second_derivative |= torch.is_grad_enabled()
        call = SeenCall(*link.call)
        if is_left_out_of_backward(weights):  # as in adversarial training
            call = call._replace(trained=[False] * len(call.trained))
        if link.awaits_backward and link.earlier is not None:
            link.with_backward = call
        else:
            self._late.append(call)
        link.awaits_backward, link.backward_pass = False, task

    @property
    def device(self) -> Any:
        weights = (x for held in self._holders for x in held.values() if x is not None)
        return next((weight.device for weight in weights), torch.device("cpu"))

    def take(self) -> tuple[list[SeenCall], list[SeenCall], bool]:
        """The calls since the last time, one for each further backward pass, and whether the model has changed."""
        self.stop_listing()  # Ctrl-C skips the hook that does it
        links, link, self._calls = [], self._calls, _Link(None, None)
        while link.call is not None:
            links.append(link)
            link.earlier, link = None, link.earlier
        late, self._late, self._depth = self._late, [], 0
        writes, self._writes = self._writes, self._writes_so_far()
        # The weights moved although no gradient passed the outputs, so the loss was taken from inside the model.
        is_assumed = writes != self._writes and not late and not any(x.with_backward for x in links)
        calls = [link.with_backward or link.as_it_ran(is_assumed) for link in reversed(links)]
        if has_changed := self._layout != self._layout_now():
            weights = [*map(id, self._holders)]
            self._survey()
            self._layout = self._layout_now()
            if weights != [*map(id, self._holders)]:  # the calls saw which of the old ones were trained
                calls = [call._replace(trained=[x.requires_grad for x in weights_in(self._holders)]) for call in calls]
                self._writes = self._writes_so_far()
        return [*map(self._with_own_layers, calls)], [*map(self._with_own_layers, late)], has_changed

    def _with_own_layers(self, call: SeenCall) -> SeenCall:
        is_seen = self._sees_layers and call.layers is not None
        return call._replace(layers=[x for x in call.layers or () if x[0] in self._layers] if is_seen else None)

    def _writes_so_far(self) -> int:
        with suppress(RuntimeError):  # weights that were made in inference mode keep no count
            return sum(map(writes_to, weights_in(self._holders)))
        return 0

    @contextmanager
    def weightless(self, call: SeenCall, *, keeps_mode: bool, runs_every_hook: bool) -> Iterator[Weightless]:
        with without_weights(self._model, call, keeps_mode=keeps_mode, runs_every_hook=runs_every_hook) as blank:
            yield blank
        self._layout = self._layout_now()  # a count may compile something


class _Link:
    def __init__(self, call: Any, earlier: Any) -> None:
        self.call, self.earlier = call, earlier
        self.awaits_backward, self.backward_pass = False, -1
        self.with_backward: SeenCall | None = None  # once that has run

    def as_it_ran(self, assumes_backward: bool) -> SeenCall:
        call = SeenCall(*self.call)
        return call._replace(trains=False) if self.awaits_backward and not assumes_backward else call


def _hides_layers(part: Any) -> bool:
    """Compiled code runs no hooks, and replicas are other objects."""
    has_replicas = isinstance(part, torch.nn.DataParallel) and len(part.device_ids) > 1
    return has_replicas or is_compiled(part)


def _is_our_run() -> bool:
    """A count or a plan runs the model too, and that is no work of the loop's."""
    return not torch.compiler.is_compiling() and is_guest()


def _results_in(outputs: Any) -> list[Any]:
    """Most are flat, and walking through a tree would take longer."""
    parts = outputs.values() if isinstance(outputs, dict) else (outputs,)
    found = (x for part in parts for x in ((part,) if torch.is_tensor(part) or is_cache(part) else tree_leaves(part)))
    return [x for x in found if type(x) not in PLAIN and not is_cache(x)]
