"""JAX's private names, and what differs between its releases from 0.7 on."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import Any

from jax._src import core

jaxprs_in_params = core.jaxprs_in_params
eval_jaxpr = core.eval_jaxpr
Tracer = core.Tracer


def scan_sizes(params: Mapping[str, Any]) -> dict[str, int]:
    """From 0.12 on, a scan describes its operands by a tree."""
    if "ft_in" not in params:
        return {name: params[name] for name in ("num_consts", "num_carry")}
    consts, carry, _ = params["ft_in"].unpack()
    return {"num_consts": len(list(consts)), "num_carry": len(list(carry))}


def manual_axes(params: Mapping[str, Any]) -> Any:
    """Those of its mesh over which a shard_map splits its work."""
    return params["newly_manual_axes" if "newly_manual_axes" in params else "manual_axes"]


def bind(equation: Any, operands: list[Any]) -> Any:
    """Run an equation of a jaxpr. Older releases give its functions apart from its parameters."""
    found = equation.primitive.get_bind_params(equation.params)
    functions, params = found if isinstance(found, tuple) else ((), found)
    with equation.ctx.manager:
        return equation.primitive.bind(*functions, *operands, **params)


def interpret_pallas_call(*operands: Any, **params: Any) -> Any:
    return importlib.import_module("jax._src.pallas.hlo_interpreter").pallas_call_hlo_interpret(*operands, **params)
