"""The results as callers get them: the plain records, with the methods that draw them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from typing import Any, Literal, Self

from onnxflops._report import comparison, difference, results


class _Drawn:
    __slots__ = ()

    @classmethod
    def _of(cls, record: Any) -> Self:
        """The record's fields, with the reports among them as `Report`s."""

        def drawn(value: Any) -> Any:
            return Report._of(value) if isinstance(value, results.Report) else value

        values = {field.name: drawn(getattr(record, field.name)) for field in fields(record)}
        if "models" in values:
            values["models"] = tuple(map(drawn, values["models"]))
        return cls(**values)

    def __str__(self: Any) -> str:
        from onnxflops._render.terminal import plain

        return plain(self)


class _Tabular(_Drawn):
    __slots__ = ()

    def _repr_html_(self: Any) -> str:
        from onnxflops._render.html import notebook_frame

        return notebook_frame(self)

    def to_latex(self: Any, *, columns: str | Iterable[str] | None = None, round: bool = False) -> str:
        """A booktabs table. `columns` are such as `["params", "macs"]`, and `round` gives 25.6 M for 25,557,032."""
        from onnxflops._render.columns import read_columns
        from onnxflops._render.latex import render
        from onnxflops._render.rows import View

        return render(self, View(columns=read_columns(columns), round=round))


class Report(_Tabular, results.Report):
    """What one model costs. The attributes are the fields of the JSON report."""

    __slots__ = ()

    def layer(self, name: str) -> results.LayerCount:
        """The total of a layer and all below it; a row of `layers` excludes its children. Raises `ModelError`."""
        from onnxflops._render.rows import subtree

        return subtree(self, name)

    def to_pandas(self, by: Literal["layer", "op", "node"] = "layer") -> Any:
        """A DataFrame whose rows add up to the totals. Counts that could overflow int64 are Python integers."""
        from onnxflops._render.frames import data_frame

        return data_frame(replace(self, profile=None), by)


class Comparison(_Tabular, comparison.Comparison):
    """Several models, in the order given, and in words what explains their differences."""

    __slots__ = ()
    models: tuple[Report | comparison.Failure, ...]

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Read a JSON comparison of this or any earlier release."""
        return cls._of(comparison.Comparison.from_dict(data))

    def to_pandas(self) -> Any:
        """A DataFrame with one row for each model. Counts that could overflow int64 are Python integers."""
        from onnxflops._render.frames import data_frame

        return data_frame(self)


class Diff(_Drawn, difference.Diff):
    """What `after` costs more than `before`. The figures of `changes`, largest first, add up to those here."""

    __slots__ = ()
    before: Report
    after: Report
