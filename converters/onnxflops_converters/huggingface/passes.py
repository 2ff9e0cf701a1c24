"""Record a language model's passes. The prefill and the steps are cut from a run of transformers' own `generate`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig, GenerationMixin

from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_converters.common.inputs import GivenShape
from onnxflops_converters.huggingface.internals import cache_names
from onnxflops_converters.huggingface.skipping import Skipping, block_settings
from onnxflops_converters.pytorch.arguments import call_from_signature
from onnxflops_converters.pytorch.assembly import Assembly
from onnxflops_converters.pytorch.convert import from_recorded
from onnxflops_converters.pytorch.experts import is_steady
from onnxflops_converters.pytorch.internals import no_function_modes
from onnxflops_converters.pytorch.modules import Invoke, record_call
from onnxflops_converters.pytorch.program import Recorded, Run
from onnxflops_converters.pytorch.recording.events import Symbol
from onnxflops_converters.pytorch.recording.tape import Tape, TooManyOpsError
from onnxflops_converters.pytorch.repeats import block_of
from onnxflops_converters.pytorch.stock import is_stock
from onnxflops_converters.pytorch.stretches import stretch_of
from onnxflops_converters.pytorch.tensors import dtype_name, leaves, storage_key
from onnxflops_ir.errors import ModelError
from onnxflops_ir.language import Cache, CachePart
from onnxflops_ir.limits import MOST_NODES
from onnxflops_ir.network import Input, Repeat
from onnxflops_ir.origin import LayerPath

_UNCHECKED = "a prompt is counted from shapes alone"
_START = 1
_STEPS_AT_ONCE = 2  # two neighbours give a slope
_LEAST_BLOCKS_TO_SKIP = 8
_MOST_OPS = 50_000  # in a prefill that is recorded only for the step after it, or that could skip blocks
_SHORT_PROMPT = 4
_LONGEST_TRIAL = 256  # tokens, from which the ops of a long prompt are estimated
_TRIAL_MARGIN = 1.1  # nearer to the limit, the recording itself decides
# Before transformers 5, hybrid models keep lists of their own. Compressed states are an indexer's keys.
_KEYS_OR_VALUES = re.compile("(keys|values)$|key_cache|value_cache|compressed_states")


@dataclass(frozen=True)
class _Pass:
    """One call of the model within `generate`, with the choice of the token that follows it."""

    end: int  # on the tape
    token: Symbol
    cache: Cache
    state: list[Symbol]  # what the cache holds
    skipped: tuple[Repeat, ...]  # the blocks that it did not run

    def cut_from(self, run: Run, start: int) -> Run:
        root = run.tape.callers.roots[0]  # what `generate` prepares for a next token is no work of this one
        kept = [x for x in run.kept if x in run.tape.reads.seen or (x.event and x.event.source.module is not root)]
        return stretch_of(
            replace(run, kept=[*kept, *self.state], skipped=self.skipped), start, self.end, {"token": self.token}
        )


class Passes:
    def __init__(self, model: Any, request: Request, token_input: str, positions: int | None) -> None:
        self._model, self._token_input, self._positions = model, token_input, positions
        self._request = replace(request, validate=False)
        self._caches: dict[int, Cache] = {}
        self._steps: dict[int, Callable[[], Conversion]] = {}
        self._ops: dict[int, int] = {}  # of the pass over each number of tokens
        self._is_steady = False  # a loop over experts, which costs the same for any choice of them
        self._settings = block_settings(model) if request.allows_repeats else {}
        may_skip = len(self._settings) >= _LEAST_BLOCKS_TO_SKIP and is_stock(model)
        # The blocks that later recordings skip; None until one has shown them.
        self._repeats: Sequence[Repeat] | None = None if may_skip else ()
        self._most_events = MOST_NODES

    def first_pass(self, tokens: int, generated: int) -> Conversion:
        """Code that loops over its tokens gives a long recording. A short prompt then shows which blocks to skip."""
        record = partial(self._prefill, tokens, generated) if generated else partial(self._forward, tokens)
        if self._repeats is not None or self._request.training or not self._model.can_generate():
            return record()
        self._most_events = _MOST_OPS
        try:
            return record()
        except TooManyOpsError:
            pass  # the retry comes after this block, so that the traceback does not hold the abandoned tape
        finally:
            self._most_events = MOST_NODES
        self._find_repeats()
        self._check_length(tokens)
        return record()

    def _find_repeats(self) -> None:
        alike: Sequence[Repeat] = ()
        with suppress(ModelError):  # such as that the prompt is too short for its images
            alike = self._prefill(_SHORT_PROMPT, 2).repeats
        if [(x.path, x.like) for x in alike] != [(x.path, x.like) for x in self._repeats or ()]:
            self._repeats = None  # the blocks that are alike in a step are not those of the prefill

    def _check_length(self, tokens: int) -> None:
        """Refuse a prompt that two short ones show to be well past the limit, which takes over a minute to reach."""
        if (longer := min(tokens // 8, _LONGEST_TRIAL)) <= _SHORT_PROMPT:
            return
        try:
            few, many = (self._record_passes(n, 0, self._repeats or ())[1][0].end for n in (_SHORT_PROMPT, longer))
        except ModelError:  # such as that the prompt is too short for its images
            return
        per_token = (many - few) / (longer - _SHORT_PROMPT)
        if per_token * tokens > _TRIAL_MARGIN * MOST_NODES:
            raise ModelError(
                f"The model loops over its tokens, so {tokens:,} of them run about {per_token * tokens:,.0f} ops, and "
                f"the limit is {MOST_NODES:,}. Give a --prompt below {(MOST_NODES - few) / per_token:,.0f}."
            )

    def _forward(self, tokens: int) -> Conversion:
        """With logits at every position."""
        state: list[Symbol] = []
        skipped: list[Repeat] = []

        def invoke(tape: Tape, inputs: Mapping[str, Any]) -> Any:
            if not self._model.can_generate():
                return self._model(**inputs)
            skipping = Skipping(self._model, tape, self._repeats or ())
            outputs = self._model(**inputs, use_cache=not self._request.training, return_dict=True)
            self._caches[tokens], state[:] = _cache_in(outputs, tape, skipping.copies)
            self._ops[tokens], skipped[:] = _ops_in(tape, len(tape.events), skipping.skipped), skipping.skipped
            return {"logits": outputs.logits}

        program, run, _ = self._record(tokens, invoke, self._request)
        run = replace(run, kept=[*run.kept, *state], skipped=tuple(skipped))
        return from_recorded(Recorded(program, run, _UNCHECKED), self._request)

    def _prefill(self, tokens: int, generated: int) -> Conversion:
        recorded, passes = self._generate(tokens, min(generated - 1, _STEPS_AT_ONCE))
        run = replace(passes[0].cut_from(recorded.run, 0), inputs=recorded.run.inputs)
        self._is_steady = is_steady(recorded.program, recorded.run, training=False)
        return from_recorded(Recorded(recorded.program, run, _UNCHECKED), self._request, self._is_steady)

    def cache(self, context: int) -> Cache:
        if context not in self._caches:
            self._generate(context, 0)
        return self._caches[context]

    def step(self, context: int) -> Conversion:
        if context not in self._steps:
            self._generate(context, 1 if context + 1 == self._positions else _STEPS_AT_ONCE)
        return self._steps.pop(context)()

    def reach(self) -> int | None:
        """Code that loops over its tokens in Python takes the longer to record, the more there are."""
        (short, few), (long, many) = min(self._ops.items()), max(self._ops.items())
        return None if many < 1.5 * few else max(long, _MOST_OPS * (long - short) // (many - few))

    def _record(self, tokens: int, invoke: Invoke, request: Request) -> Recorded:
        given = request.inputs
        inputs = replace(given, shapes=(*given.shapes, GivenShape(self._token_input, (given.batch, tokens))))
        if self._token_input in given.values:  # the images' first axis need not be the batch
            inputs = replace(inputs, batch=None)
        if self._token_input != "input_ids":  # `generate` looks whether a decoder's tokens begin with the start token
            inputs = replace(
                inputs, values={**inputs.values, self._token_input: np.full((given.batch, tokens), _START)}
            )
        call = call_from_signature(self._model, inputs)

        def limited(tape: Tape, keywords: dict[str, Any]) -> Any:
            tape.most_events = self._most_events
            return invoke(tape, keywords)

        return record_call(self._model, replace(call, positional=0), request, limited)

    def _generate(self, tokens: int, steps: int) -> tuple[Recorded, list[_Pass]]:
        """The first recording that has a step runs every block. It is the one that is returned."""
        if self._repeats is not None or not steps:
            return self._record_passes(tokens, steps, self._repeats or ())
        recorded, whole = self._record_passes(tokens, 1, ())
        step = self._steps[tokens]()
        self._repeats = step.repeats if self._skips_faithfully(recorded.run, whole, tokens, steps, step.repeats) else ()
        if not self._repeats:
            return self._record_passes(tokens, steps, ())
        self._steps[tokens] = lambda: step
        return recorded, whole

    def _skips_faithfully(
        self, run: Run, whole: list[_Pass], tokens: int, steps: int, repeats: Sequence[Repeat]
    ) -> bool:
        """Whether the other blocks do just what they did, and the cache comes to the same size."""

        def outline(tape: Tape, end: int) -> list[Any]:
            kept = (event for event in tape.events[:end] if block_of(event, paths) not in skipped)
            return [(x.name, x.source.name, [result and result.shape for result in x.results]) for x in kept]

        paths, skipped = run.tape.callers.paths(), {repeat.path for repeat in repeats}
        try:
            trial, passes = self._record_passes(tokens, steps, repeats) if repeats else (None, [])
        except ModelError:  # a later block needs more from a skipped one than its result
            return False
        if trial is None or [one.cache for one in passes[:2]] != [one.cache for one in whole]:
            return False
        return outline(trial.run.tape, passes[1].end) == outline(run.tape, whole[1].end)

    def _record_passes(self, tokens: int, steps: int, repeats: Sequence[Repeat]) -> tuple[Recorded, list[_Pass]]:
        passes: list[_Pass] = []

        def invoke(tape: Tape, inputs: Mapping[str, Any]) -> Any:
            passes.clear()
            return _greedy(self._model, inputs, steps + 1, tape, Skipping(self._model, tape, repeats), passes.append)

        recorded = self._record(tokens, invoke, replace(self._request, training=False))
        if len(passes) != steps + 1 or not passes[0].cache:
            raise ModelError(
                f"A {type(self._model).__name__} keeps no cache between its tokens, so its steps cannot be counted "
                "apart. Leave --generate out, or put a real generate() under onnxflops.record()."
            )
        recorded = recorded._replace(run=replace(recorded.run, block_settings=self._settings))
        self._ops[tokens] = _ops_in(recorded.run.tape, passes[0].end, repeats)
        for index, one in enumerate(passes):
            self._caches[tokens + index] = one.cache
            if index:
                self._steps[tokens + index - 1] = partial(self._step, recorded.run, passes[index - 1].end, one)
        return recorded, passes

    def _step(self, whole: Run, start: int, one: _Pass) -> Conversion:
        run = one.cut_from(whole, start)
        inputs = [Input(name, x.shape, dtype_name(x.dtype)) for name, x in run.inputs.items()]
        conversion = Assembly(run, allows_repeats=self._request.allows_repeats).conversion(inputs, None, _UNCHECKED, ())
        return replace(conversion, cache_tensors=frozenset(run.inputs), steady_routing=self._is_steady)


def _ops_in(tape: Tape, end: int, skipped: Sequence[Repeat]) -> int:
    """How many the tape would have up to `end`, had no block been skipped."""
    copies, paths = Counter(repeat.like for repeat in skipped), tape.callers.paths()
    return end + sum(copies[block_of(event, paths)] for event in tape.events[:end] if copies)


def _greedy(
    model: Any, inputs: Mapping[str, Any], tokens: int, tape: Tape, skipping: Skipping, add: Callable[[_Pass], None]
) -> Any:
    """The model is borrowed, so what is set on it here does not stay."""
    caches: list[tuple[Cache, list[Symbol]]] = []

    def after_each_token(so_far: Any, *_: Any, **__: Any) -> Any:
        appending = tape.memory.read(so_far).event
        assert appending is not None
        add(_Pass(len(tape.events), appending.operands[-1], *caches[-1], tuple(skipping.skipped)))
        skipping.skipped.clear()
        tape.restart_names()
        return False

    tape.reads.only_checks = model
    # Without an end token or sampling, as the model's own settings would bring them.
    model.generation_config = GenerationConfig(decoder_start_token_id=_START)
    with model.register_forward_hook(lambda _, __, outputs: caches.append(_cache_in(outputs, tape, skipping.copies))):
        # Not the model's own generate, which for speech also detects the language and splits the audio.
        return GenerationMixin.generate(
            model, **inputs, max_new_tokens=tokens, use_cache=True, stopping_criteria=[after_each_token]
        )


def _cache_in(outputs: Any, tape: Tape, copies: Mapping[LayerPath, int]) -> tuple[Cache, list[Symbol]]:
    """The cache's size, and what was computed for it. A block's part counts again for each of its skipped copies.

    A cache's other tensors, such as its length, are scalars.
    """
    paths = tape.callers.paths() if copies else {}
    held = (entry for name in cache_names() for entry in leaves(outputs.get(name)))
    elements: Counter[CachePart] = Counter()
    state: list[Symbol] = []
    with no_function_modes():
        for path, tensor in {storage_key(x): (path, x) for path, x in held if torch.is_tensor(x) and x.ndim}.values():
            is_state = not _KEYS_OR_VALUES.search(path)
            parts = tape.memory.contents_of(tensor).parts.values()
            times = 1 + max((copies.get(block_of(x.event, paths), 0) for x in parts if x.event), default=0)
            heads = tensor.shape[1] if tensor.ndim == 4 and not is_state else 0
            elements[CachePart(dtype_name(tensor.dtype), is_state, heads)] += times * tensor.numel()
            state += [x for x in parts if x.event and x.varies]
    return elements, state
