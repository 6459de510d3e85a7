"""The numbers in a table: features, true values and what is derived from them, and why any is unusable."""

import math
from collections.abc import Mapping
from functools import reduce
from operator import iadd
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.formats.cells import NumberReader, Unusable, show
from streamer.formats.columns import (
    BAD_NUMBER,
    FAULTS,
    MISSING_FEATURE,
    OUT_OF_RANGE,
    OVERFLOW,
    Floats,
    as_list,
)
from streamer.formats.derived import evaluate
from streamer.formats.layout import Layout
from streamer.formats.table import Flags, Table
from streamer.settings.expressions import fields_of
from streamer.settings.input import elements


class Demand(NamedTuple):
    """What a target asks of one quantity."""

    name: str
    limit: float
    """The largest magnitude that the model can take."""
    required: bool = False
    signed: bool = True


class Quantities:
    """Each column is read once, when it is first asked for."""

    def __init__(self, table: Table, layout: Layout, numbers: NumberReader) -> None:
        self._table, self._layout, self._numbers = table, layout, numbers
        self._formulas = layout.options.formulas
        self._lists: Mapping[str, int] = layout.lists or {}
        self._list_of = {each: name for name in self._lists for each in elements(name, self._lists)}
        self._measured: dict[str, Floats] = {}
        self._valid: dict[str, Floats] = {}

    def values(self, name: str) -> Floats:
        """NaN where the value is absent, a missing-value code or out of range; infinite where unreadable."""
        if name not in self._valid:
            values = self.measured(name)
            lowest, highest = self._range(name)
            if (lowest, highest) != (-math.inf, math.inf):
                values = np.where(
                    ((values < lowest) | (values > highest)) & np.isfinite(values), np.nan, values
                )
            self._valid[name] = values
        return self._valid[name]

    def unmet(self, demand: Demand) -> Flags:
        values = self.values(demand.name)
        size = np.abs(values)
        unmet: Flags = ~(size <= demand.limit) if demand.required else size > demand.limit
        return unmet if demand.signed else unmet | (values < 0)

    def faults(self, demand: Demand, rows: Any) -> NDArray[np.uint8]:
        """Why the demand is unmet in these rows, as indices into FAULTS."""
        measured, valid = self.measured(demand.name)[rows], self.values(demand.name)[rows]
        causes = [np.isnan(measured), np.isinf(measured), np.isnan(valid), np.abs(valid) > demand.limit]
        faults = np.select(causes, [MISSING_FEATURE, BAD_NUMBER, OUT_OF_RANGE, OVERFLOW], BAD_NUMBER)
        return faults.astype(np.uint8)

    def explain(self, demand: Demand, rows: list[int]) -> list[tuple[str, str]]:
        """The reason and the detail for rejecting each of these rows."""
        faults = self.faults(demand, rows).tolist()
        return [
            (FAULTS[fault], self._detail(demand, *at))
            for fault, *at in zip(faults, rows, faults, strict=True)
        ]

    def _detail(self, demand: Demand, row: int, fault: int) -> str:
        name = demand.name
        if name in self._formulas and fault == MISSING_FEATURE:
            sources = self._layout.options.sources(name)
            cells = [(source, self._table.cell(source, row)) for source in sources[:8]]
            given = [
                f"{source} is {'missing' if cell in (None, '') else show(cell)}" for source, cell in cells
            ]
            return f"{name} is undefined where {' and '.join(given)}"
        if name in self._list_of and (misfit := self._misfit(self._list_of[name], row)):
            return misfit
        cell = float(self._measured[name][row]) if name in self._formulas else self._table.cell(name, row)
        if fault == MISSING_FEATURE:
            if cell is None or cell == "":
                return f"{name} is missing"
            cause = "stands for a missing value"
        elif fault == OUT_OF_RANGE:
            cause = "is outside [{:g}, {:g}]".format(*self._range(name))
        elif fault == OVERFLOW:
            cause = f"would overflow the model (limit {demand.limit:.0e})"
        else:
            try:
                if math.isinf(self._numbers.cell(cell)):
                    return f"{name} is not a finite number"
                cause = "is negative"
            except Unusable as unusable:
                cause = str(unusable)
        return f"{name} is {show(cell)}, which {cause}"

    def _range(self, name: str) -> tuple[float, float]:
        ranges = self._layout.options.ranges
        return ranges.get(name) or ranges.get(self._list_of.get(name, ""), (-math.inf, math.inf))

    def measured(self, name: str) -> Floats:
        if name not in self._measured:
            if name in self._formulas:
                formula = self._formulas[name]
                # A formula that names itself means the record's own field.
                fields = {
                    each: self.field(each) if each == name else self.values(each)
                    for each in fields_of(formula)
                }
                self._measured[name] = evaluate(formula, fields.__getitem__, len(self._table))
            elif name in self._list_of:
                self._spread_list(self._list_of[name])
            else:
                self._measured[name] = self.field(name)
        return self._measured[name]

    def field(self, name: str) -> Floats:
        """A field as the record gives it, but for missing-value codes."""
        values = self._numbers.column(self._table.columns[name])
        for code in self._layout.options.missing:
            if not isinstance(code, str):
                values = np.where(values == code, np.nan, values)
        return values

    def _spread_list(self, name: str) -> None:
        """Give each element a column of its own. Those of a list of another length are unreadable."""
        cells, length = as_list(self._table.columns[name]).copy(), self._lists[name]
        for row in [row for row, cell in enumerate(cells) if type(cell) is not list or len(cell) != length]:
            cells[row] = [None if cells[row] is None else math.inf] * length
        flat: list[Any] = reduce(iadd, cells, [])
        for position, element in enumerate(elements(name, self._lists)):
            self._table.columns[element] = flat[position::length]
            self._measured[element] = self.field(element)

    def _misfit(self, name: str, row: int) -> str | None:
        cell, length = self._table.cell(name, row), self._lists[name]
        if cell is None:
            return f"{name} is missing"
        if type(cell) is list and len(cell) == length:
            return None
        found = f"a list of {len(cell)}" if type(cell) is list else show(cell)
        return f"{name} is {found}, but this name's first readings had a list of {length}"
