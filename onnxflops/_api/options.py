"""The user's options in one picklable form, checked once."""

from __future__ import annotations

import difflib
import os
import zipfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import numpy as np

from onnxflops._api.recipes import read_mfu, read_recipe, read_train_tokens
from onnxflops._api.syntax import parse_shape
from onnxflops._count.memory.precision import checked_type
from onnxflops._count.method import Method
from onnxflops._planning.target import Target
from onnxflops_converters.common.conversion import Request
from onnxflops_converters.common.inputs import GivenShape, InputRequest
from onnxflops_converters.common.language import MOST_TOKENS, TokenRequest
from onnxflops_converters.files.detect import Detected
from onnxflops_ir.errors import ModelError
from onnxflops_ir.limits import DEFAULT_TIMEOUT, Deadline
from onnxflops_ir.training import Optimizer, Precision, Shard

if TYPE_CHECKING:
    from onnxflops._planning.devices import Device

ShapeLike = str | Sequence[int | None]
_MOST_DATA_BYTES = 4 * 2**30


class CountOptions(TypedDict, total=False):
    """The keyword arguments of `count` and `compare`."""

    input_shapes: Mapping[str, ShapeLike] | ShapeLike | Sequence[ShapeLike] | None
    input_values: Mapping[str, Any] | None
    input_data: Mapping[str, Any] | str | os.PathLike[str] | None
    example_inputs: Any
    dims: Mapping[str, int] | None
    batch: int | None
    output_nodes: Sequence[str] | None
    signature: str | None
    trust_code: bool
    timeout: float | None
    validate: bool
    convention: str
    training: bool
    skip_zeros: bool
    skip_masked: bool
    prompt: int | None
    generate: int | None
    weight_type: str | None
    cache_type: str | None
    device: str | Mapping[str, Any] | None
    gpus: int | None
    tokens_per_second: float | None
    optimizer: Optimizer | None
    precision: Precision | None
    checkpointing: bool
    lora: int | None
    shard: Shard | None
    train_tokens: float | str | None
    mfu: float | str | None
    cache: bool
    rules: Mapping[str, Callable[[Any], Any]] | None


@dataclass(frozen=True, eq=False, repr=False)
class Options:
    request: Request
    example_inputs: Any = None
    timeout: float | None = DEFAULT_TIMEOUT
    deadline: Deadline | None = None  # the timeout, where it is running already
    validate: bool = True
    cache: bool = True
    plans_step: bool = True  # under `training`
    method: Method = field(default_factory=Method)
    target: Target = field(default_factory=Target)

    def caches(self, model: Any) -> bool:
        """Whether the count is cached. Code, and a name on the Hub, can change without any file changing."""
        if not (self.cache and isinstance(model, Detected)) or self.method.rules or self.request.trust_code:
            return False
        # Counting an ONNX file does not read its weights, as hashing it would, unless zeros are looked for.
        return self.method.skip_zeros if model.kind == "onnx" else model.kind not in ("catalog", "code", "hub")


def read_options(**given: Unpack[CountOptions]) -> Options:
    if unknown := given.keys() - CountOptions.__annotations__.keys():
        near = difflib.get_close_matches(name := min(unknown), CountOptions.__annotations__, 1)
        raise TypeError(f"unexpected keyword argument '{name}'" + "".join(f". Did you mean '{x}'?" for x in near))
    batch, timeout = given.get("batch"), given.get("timeout", DEFAULT_TIMEOUT)
    if batch is not None and not (isinstance(batch, Integral) and 0 < batch < 2**63):
        raise ModelError(f"The batch size must be a whole number from 1 up, not {batch!r}.")
    if timeout is not None and not 0 < timeout < 1e9:
        raise ModelError(f"The timeout must be a positive number of seconds, not {timeout!r}.")
    inputs = InputRequest(
        shapes=tuple(_shapes(given.get("input_shapes"))),
        dims={name: _size(size) for name, size in (given.get("dims") or {}).items()},
        batch=None if batch is None else int(batch),
        values={name: _array(value) for name, value in (given.get("input_values") or {}).items()},
        data=_data(given.get("input_data")),
    )
    if (gpus := given.get("gpus")) and not (given.get("device") or given.get("training")):
        raise ModelError("--gpus is the number of devices. Add --device, or leave it out.")
    outputs = given.get("output_nodes") or ()
    outputs = (outputs,) if isinstance(outputs, str) else tuple(outputs)
    recipe, trust_code = read_recipe(given), bool(given.get("trust_code"))
    request = Request(inputs, outputs, given.get("signature"), trust_code, tokens=_tokens(given), lora=recipe.lora)
    return Options(
        replace(request, on_device=bool(given.get("device"))),
        example_inputs=given.get("example_inputs"),
        timeout=timeout,
        validate=given.get("validate", True),
        cache=given.get("cache", True),
        method=Method(
            given.get("convention", "default"),
            bool(given.get("training")),
            bool(given.get("skip_zeros")),
            dict(given.get("rules") or {}),
            skip_masked=bool(given.get("skip_masked")),
            weight_type=checked_type(given.get("weight_type"), "--weight-type"),
            cache_type=checked_type(given.get("cache_type"), "--cache-type"),
            checkpointing=recipe.checkpointing,
        ),
        target=Target(
            _device(given.get("device")),
            given.get("tokens_per_second"),
            1 if gpus is None else gpus,
            recipe,
            read_train_tokens(given.get("train_tokens")),
            read_mfu(given.get("mfu")),
        ),
    )


def _device(given: str | Mapping[str, Any] | None) -> Device | None:
    if given is None:
        return None
    from onnxflops._planning.devices import read_device

    return read_device(given)


def _tokens(given: CountOptions) -> TokenRequest:
    counts = {"prompt": given.get("prompt"), "generate": given.get("generate")}
    for name, count in counts.items():
        if count is not None and not (isinstance(count, Integral) and 0 < count <= MOST_TOKENS):
            raise ModelError(f"--{name} takes a whole number of tokens from 1 to {MOST_TOKENS:,}, not {count!r}.")
    tokens = TokenRequest(*(count and int(count) for count in counts.values()))
    if tokens.generate and given.get("training"):
        raise ModelError("Training writes no tokens. Give --training with --prompt alone, or leave it out.")
    if given.get("cache_type") and not tokens:
        raise ModelError("--cache-type is for a language model's cache. Add --prompt, or leave it out.")
    return tokens


def _shapes(given: Any) -> Iterable[GivenShape]:
    if given is None:
        return []
    if isinstance(given, Mapping):
        return [given_shape(shape, name) for name, shape in given.items()]
    several = not isinstance(given, str) and all(isinstance(item, Iterable) for item in given)
    return map(given_shape, given) if several else [given_shape(given)]


def given_shape(shape: Any, name: str | None = None) -> GivenShape:
    if isinstance(shape, str):
        own_name, sizes, dtype = parse_shape(shape)
        return GivenShape(name or own_name, sizes, dtype)
    if not isinstance(shape, Iterable):
        raise ModelError(f"{shape!r} is not a shape. Give a sequence of sizes, such as (1, 224, 224, 3).")
    return GivenShape(name, tuple(None if size is None or size == -1 else _size(size) for size in shape))


def _size(size: Any) -> int:
    if not isinstance(size, Integral) or not 0 <= int(size) < 2**63:
        raise ModelError(f"{size!r} is not a size. Give a whole number from 0 up.")
    return int(size)


def _array(value: Any) -> Any:
    try:
        return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
    except (TypeError, ValueError):
        raise ModelError(f"{value!r:.60} is not a number or an array of one shape.") from None


def _data(given: Mapping[str, Any] | str | os.PathLike[str] | None) -> dict[str, Any]:
    if given is None or isinstance(given, Mapping):
        return {name: _array(value) for name, value in (given or {}).items()}
    way_out = "Save the inputs with numpy.savez(FILE, NAME=array, ...)."
    try:
        loaded = np.load(given, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"arr_0": loaded}
        with loaded:
            if sum(member.file_size for member in loaded.zip.infolist()) > _MOST_DATA_BYTES:
                raise ModelError(
                    f"{given} unpacks to more than {_MOST_DATA_BYTES >> 30} GiB. Give one batch of inputs."
                )
            return {name: np.asarray(array) for name, array in loaded.items()}
    except OSError as error:
        raise ModelError(f"Cannot read the input data {given}: {error.strerror}. {way_out}") from None
    except (EOFError, MemoryError, ValueError, zipfile.BadZipFile):
        raise ModelError(f"{given} is not an .npz file of plain arrays. {way_out}") from None
