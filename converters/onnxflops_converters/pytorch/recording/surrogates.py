"""A custom Function may give a gradient to a step, as a straight-through estimator or a spiking neuron does."""

from __future__ import annotations

import torch

from onnxflops_converters.pytorch.recording.events import VIEW, Event, Symbol

_STEPS = frozenset({"ceil", "floor", "heaviside", "round", "sgn", "sign", "trunc", "bernoulli"})


class Surrogates:
    def __init__(self) -> None:
        # For a result that no gradient passes by its ops alone, what went into the step.
        self.before_step: dict[Symbol, Symbol] = {}

    def follow(self, event: Event) -> None:
        if event.name != VIEW and torch._C._is_fwd_grad_enabled():  # which is off in a Function's forward
            return
        learned = [x for x in event.operands if x.learned and x not in self.before_step]
        earlier = [self.before_step[x] for x in event.operands if x in self.before_step]
        for result in filter(None, event.results):
            if learned and (event.name in _STEPS or not result.learned):
                self.before_step[result] = learned[0]
            elif earlier and not learned:
                self.before_step[result] = earlier[0]
