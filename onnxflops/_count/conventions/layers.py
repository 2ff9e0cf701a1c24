"""The names of torch's layers, and the sizes of their calls, for the tools that price them."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from onnxflops_ir.calls import Call, NoFigureError, every_call


def ranks(*stems: str) -> list[str]:
    return [f"{stem}{rank}d" for stem in stems for rank in (1, 2, 3)]


RECURRENT = ("nn.RNN", "nn.GRU", "nn.LSTM")
CELLS = ("nn.RNNCell", "nn.GRUCell", "nn.LSTMCell")
# Gates, and the pointwise operations on each element of the state as both thops see them.
_GATES = {"RNN": (1, 1), "GRU": (3, 7), "LSTM": (4, 8)}


def inputs(call: Call) -> int:
    return prod(call.operand(0, "input"))


def has_bias(call: Call) -> bool:
    return bool(call.settings.get("bias"))


def normalization(call: Call) -> int:
    is_affine = call.settings.get("affine") or call.settings.get("elementwise_affine")
    return inputs(call) * (4 if is_affine else 2)


def softmax(call: Call, axis: int, per_element: int = 3) -> int:
    """A row of n elements takes one addition less than n."""
    shape = call.operand(0, "input") or (1,)
    return per_element * prod(shape) - prod(shape) // max(shape[axis], 1)


def recurrent_step(call: Call, *, projects: bool) -> tuple[int, int]:
    """For one step of all layers and directions: the weights and biases with the pointwise work, and the states."""
    gates, pointwise = next(_GATES[kind] for name in call.names if (kind := name[3:].removesuffix("Cell")) in _GATES)
    hidden, directions = call.setting("hidden_size"), 1 + bool(call.settings.get("bidirectional"))
    state = (projects and call.settings.get("proj_size")) or hidden
    widths = [call.setting("input_size"), *[directions * state] * (call.settings.get("num_layers", 1) - 1)]
    each = (hidden * (gates * (width + state + 2 * has_bias(call)) + pointwise) for width in widths)
    return directions * sum(each), directions * len(widths) * hidden


def is_packed(call: Call) -> bool:
    return isinstance(call.argument(0, "input"), list)


def packs_its_input(call: Call) -> int:
    """Without gradients or a mode, an encoder drops the padding from its input, so the figure depends on the mask."""
    if call.settings.get("use_nested_tensor") and call.argument(2, "src_key_padding_mask") is not None:
        raise NoFigureError("a TransformerEncoder with a padding mask")
    return 0


def modules_of(model: Call) -> Iterator[Call]:
    """The tools hook the modules of the model's tree, and so miss one that it keeps in a list or makes as it runs."""
    return (call for call in every_call([model]) if call.places)
