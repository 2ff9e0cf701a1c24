"""An exported language model under --prompt and --generate. Its inputs are known by the names that exporters give."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from onnxflops._trace.prepared import PreparedModel
from onnxflops._trace.samples import index_bounds
from onnxflops_converters.common.conversion import Request
from onnxflops_converters.common.inputs import DeclaredInput, GivenShape, pin_inputs
from onnxflops_converters.common.inputs.model import Pinned
from onnxflops_converters.common.language import positions_note
from onnxflops_ir.errors import ModelError
from onnxflops_ir.graph import Graph
from onnxflops_ir.language import Cache, CachePart, Decoder, Language

_TOKENS = ("input_ids", "inputs_embeds")
_POSITIONS = ("position_ids", "cache_position")
_PAST = re.compile(r"past(_|\.|\d|$)(?!sequence_length)")
_STATE = re.compile(r"conv|recurrent|ssm")
_PRESENT = re.compile(r"present|past")
_LENGTH = re.compile(r"past|seq|len", re.IGNORECASE)
_OPEN_WIDTH = "kv_cache_dim"  # onnxruntime-genai leaves the width of a cached head to its runtime


def reads_tokens(declared: Sequence[DeclaredInput]) -> bool:
    return any(item.name in _TOKENS for item in declared)


def _width_after(graph: Graph, past: str) -> int:
    present = graph.outputs.get(past.replace("past_key_values", "present"))
    if present is None or not present.dims or not present.dims[-1]:
        raise ModelError(f"The export leaves the width of its cache '{past}' open. Give --dim {_OPEN_WIDTH}=N.")
    return present.shape[-1]


class OnnxDecoder:
    def __init__(self, declared: Sequence[DeclaredInput], request: Request) -> None:
        self._declared, self._given = declared, request.inputs
        self._prompt, self._generated = request.tokens.prompt or 1, request.tokens.generate or 0
        self._notes = request.tokens.notes()
        self._past = [item.name for item in declared if _PAST.match(item.name)]
        self._windows: dict[str, int] = {}  # the most tokens that a cache input keeps
        if any(item.name == "input_ids" and len(item.shape or ()) == 1 for item in declared):
            raise ModelError(
                "The export packs all sequences in one axis, as for paged attention. Leave --prompt and --generate "
                "out, and give one step's sizes with --dim and its lengths with --input-value."
            )
        is_given = _OPEN_WIDTH in request.inputs.dims
        self._open = [] if is_given else [item.name for item in declared if _OPEN_WIDTH in (item.shape or ())[-1:]]
        self._set_widths(dict.fromkeys(self._open, 0))  # the prompt's cache is empty, and its pass shows the widths
        if self._generated and not self._past:
            raise ModelError(
                "The model has no past_key_values inputs, so it keeps no cache. Leave --generate out, or count the "
                "export with them, which Optimum calls model.onnx or decoder_model_merged.onnx."
            )
        if any(given.name in (None, *_TOKENS) for given in request.inputs.shapes):
            raise ModelError("--prompt gives the shape of the tokens. Leave their --input-shape out.")

    def prompt_pass(self) -> Pinned:
        return self._pinned(0, self._prompt)

    def opened(self, prepared: PreparedModel, pinned: Pinned) -> tuple[PreparedModel, Language[PreparedModel]]:
        cache = frozenset([*self._past, *filter(_PRESENT.match, prepared.main.outputs)])
        prepared = self._at(replace(prepared, cache_tensors=cache), pinned)
        graph = prepared.trace()
        evicting = (node for node in graph.nodes if node.attribute("sliding_window_cache"))
        self._windows = {x.name: node.attribute("local_window_size") for node in evicting for x in node.inputs[3:5]}
        if self._open:
            self._set_widths({name: _width_after(graph, name) for name in self._open})
            prepared = self._at(prepared, self.prompt_pass())
        tables = index_bounds([tensor for tensor in graph.inputs if tensor.name in _POSITIONS], graph.nodes)
        positions = min(filter(None, tables.values()), default=None)
        notes = self._notes + positions_note(self._prompt + max(self._generated - 1, 0), positions, is_table=True)
        logits = graph.outputs.get("logits")
        if self._generated and self._prompt > 1 and logits and logits.dims and logits.dims[1:2] == (self._prompt,):
            notes.append("The export computes logits at every position of the prompt, and only the last are needed.")
        decoder = Decoder(self._prompt, self._cache, lambda at: self._at(prepared, self._pinned(at, 1)), positions)
        batch = next(item.shape[0] for item in pinned.inputs if item.name in _TOKENS)
        language = Language(batch, self._prompt, self._generated, decoder if self._past else None)
        return replace(prepared, notes=(*prepared.notes, *notes)), language

    def _set_widths(self, widths: Mapping[str, int]) -> None:
        self._declared = [
            replace(item, shape=(*item.shape[:-1], widths[item.name])) if item.shape and item.name in widths else item
            for item in self._declared
        ]

    def _at(self, prepared: PreparedModel, pinned: Pinned) -> PreparedModel:
        """The mask and the positions are constants here, as they are where the model's own code makes them."""
        made_up = {"attention_mask", *_POSITIONS} - set(self._given.names)
        inputs = (replace(item, is_constant=item.name in made_up) for item in pinned.inputs)
        return replace(prepared, inputs=tuple(inputs), dims=pinned.dims)

    def _cache(self, context: int) -> Cache:
        elements: Counter[CachePart] = Counter()
        for item in self._pinned(context, 1).inputs:
            if item.name in self._past:
                is_state = bool(_STATE.search(item.name))
                heads = item.shape[1] if len(item.shape) == 4 and not is_state else 0
                elements[CachePart(item.dtype, is_state, heads)] += prod(item.shape)
        return elements

    def _pinned(self, past: int, new: int) -> Pinned:
        own = [item for item in self._declared if item.name not in self._given.names]
        values = {
            "attention_mask": 1,
            "use_cache_branch": past > 0,
            "past_sequence_length": past,
            **dict.fromkeys(_POSITIONS, np.arange(past, past + new)),
            **dict.fromkeys(("logits_to_keep", "num_logits_to_keep"), int(self._generated > 0)),
        }
        shapes = tuple(self._shapes(own, past, new))
        pinned = pin_inputs(self._declared, replace(self._given, shapes=(*self._given.shapes, *shapes)))
        if fixed := next((item for item in pinned.inputs if item.resized), None):
            raise ModelError(
                f"The export fixes the size of '{fixed.name}', so it cannot read {new:,} tokens after {past:,}. Count "
                "it as it is, without --prompt and --generate, or count an export with open lengths."
            )
        given: dict[str, Any] = {item.name: values[item.name] for item in own if item.name in values}
        inputs = (
            replace(x, value=np.broadcast_to(np.asarray(given[x.name], x.dtype), x.shape)) if x.name in given else x
            for x in pinned.inputs
        )
        return pinned._replace(inputs=tuple(inputs))

    def _shapes(self, declared: Sequence[DeclaredInput], past: int, new: int) -> Iterator[GivenShape]:
        """Each with its length alone. The other sizes are the file's, or the user's."""
        for item in declared:
            rank = len(item.shape or ())
            if item.name in (*_TOKENS, *_POSITIONS, "token_type_ids"):
                lengths = {1 if item.name in _TOKENS else rank - 1: new}
            elif item.name == "attention_mask":
                lengths = {rank - 1: past + new} | ({2: new} if rank == 4 else {})
            elif item.name in self._past and "encoder" not in item.name and "cross" not in item.name:
                axes = [axis for axis, dim in enumerate(item.shape or ()) if axis and not isinstance(dim, int)]
                named = [axis for axis in axes if _LENGTH.search(str((item.shape or ())[axis]))]
                lengths = dict.fromkeys((named or axes)[-1:], min(past, self._windows.get(item.name, past)))
            else:
                continue
            yield GivenShape(item.name, tuple(lengths.get(axis) for axis in range(rank)))
