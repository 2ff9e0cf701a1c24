"""The work that activation checkpointing adds: each block's forward pass, once more."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from onnxflops._count.pricing import Priced
from onnxflops_ir.errors import ModelError
from onnxflops_ir.network import Weight
from onnxflops_ir.training import block_of, blocks_among


def with_recomputation(rows: Sequence[Priced], weights: Sequence[Weight]) -> list[Priced]:
    """A block that no gradient reaches is not run again, and one that checkpoints itself has its rows already."""
    if not (blocks := blocks_among(weight.path for weight in weights)):
        raise ModelError(
            "--checkpointing computes numbered blocks again, such as layers.0, and this model has none. Leave it out."
        )
    origins = [(block_of(row.node.origin.path, blocks), row.node.origin) for row in rows]
    blocks &= {block for block, origin in origins if origin.phase == "backward"}
    blocks -= {block for block, origin in origins if origin.recomputed}
    return [
        *rows,
        *(
            _again(row)
            for row, (block, origin) in zip(rows, origins, strict=True)
            if block in blocks and origin.phase == "forward" and row.cost.flops
        ),
    ]


def coverage_notes(rows: Sequence[Priced]) -> list[str]:
    again = sum(row.cost.macs for row in rows if row.node.origin.recomputed)
    forward = sum(row.cost.macs for row in rows if row.node.origin.phase == "forward")
    if 2 * again >= forward:
        return []
    return [f"Only {again / forward:.0%} of the forward MACs lie in numbered blocks that are computed again."]


def _again(row: Priced) -> Priced:
    origin = replace(row.node.origin, phase="backward", recomputed=True)
    return replace(row, node=replace(row.node, name=f"{row.node.name}/recomputed", origin=origin))
