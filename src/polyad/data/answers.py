"""Answers to categorical and continuous items, as rows of codes and numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.data.categories import MISSING, Tally, distinct, distinct_rows, encode, scale_of, union
from polyad.data.covariates import as_measurements
from polyad.data.table import Table
from polyad.runtime.blocks import Rows
from polyad.runtime.summaries import first_few
from polyad.runtime.warnings import warn

MAX_LEVELS = 1000
"""The most categories of an item. A column with more is an identifier or a measurement."""

_BLOCK = 2**17
"""Rows are encoded in large blocks, since pandas costs as much for each call as for 10⁴ cells."""
_SMALL_TALLY = 2**24
"""Streamed rows are tallied if they can take no more forms than this."""


@dataclass(frozen=True, eq=False)
class Answers(Table):
    """`(n, items)` codes, each a position among its item's `categories`, or `MISSING`.

    Measurements, and then covariates, may follow the codes. The rows are then floating-point, and
    every gap is NaN. Sampling weights add up to the number of people.
    """

    categories: tuple[HostArray, ...] = ()
    n_measurements: int = 0
    n_covariates: int = 0

    @classmethod
    def of(cls, tally: Tally) -> "Answers":
        """Return the distinct rows, with their counts for weights."""
        return cls(Rows(tally.codes), tally.counts, categories=tally.categories)

    @property
    def levels(self) -> list[int]:
        """Each categorical item's number of categories."""
        return [len(found) for found in self.categories]

    @property
    def n_items(self) -> int:
        """The number of items of both kinds."""
        return len(self.categories) + self.n_measurements

    @property
    def covariates(self) -> HostArray:
        """The `(n, p)` covariates, whose rows are always in memory."""
        return np.asarray(self.rows.source[:, self.n_items :])

    def answered(self, block: HostArray) -> HostArray:
        """Return a block's `(n, items)` flags for the answers that were given."""
        items = block[:, : self.n_items]
        return np.asarray(items != MISSING if block.dtype.kind == "i" else items == items)

    def is_observed(self, block: Any) -> HostArray:
        return np.asarray(self.answered(block).any(axis=1))

    def without_covariates(self) -> Self:
        """Return the items alone."""
        if not self.n_covariates:
            return self
        items = self.rows.source[:, : self.n_items]
        rows = Rows(items if self.n_measurements else codes_of(items, self.n_items))
        return replace(self, rows=rows, n_covariates=0)

    def tallied(self) -> Self:
        """Return the same likelihood on the distinct rows, if they are codes in memory.

        Sampling weights are added up too, so the result must not be resampled.
        """
        if self.n_measurements or self.n_covariates or not self.rows.in_memory:
            return self
        codes = self.rows.collect(np.asarray, self.rows.count)
        labelled = codes if self.labels is None else np.column_stack([codes, self.labels])
        rows, weights = distinct_rows(labelled, self.weights)
        labels = None if self.labels is None else rows[:, -1]
        codes = rows[:, : self.n_items]
        return replace(self, rows=Rows(codes), weights=weights, are_counts=True, labels=labels)


class Form(NamedTuple):
    """The positions of a table's items of each kind, and what messages call them, in that order."""

    categorical: list[int]
    continuous: list[int]
    names: list[str]

    @property
    def positions(self) -> list[int]:
        """Those of all items, in the order of the columns of `Answers`."""
        return self.categorical + self.continuous


class People(NamedTuple):
    """What is known of each row besides its answers: `Table`'s fields, and `(n, p)` covariates."""

    weights: HostArray | None = None
    are_counts: bool = True
    labels: HostArray | None = None
    covariates: HostArray | None = None


def learn_answers(cells: Rows, form: Form, people: People) -> Answers:
    """Find the categories of a table of cells, and tally its rows where that is affordable."""
    data = _learned(cells, form, people)
    _check_tick_boxes(data, form.names)
    return data


def _check_tick_boxes(data: Answers, names: Sequence[str]) -> None:
    """Point out the items that have one answer and gaps, and refuse them if there is no other."""
    if not (single := [j for j, count in enumerate(data.levels) if count == 1]):
        return
    gaps = data.rows.total(lambda block: (~data.answered(block)[:, single]).sum(axis=0), _BLOCK)
    if boxes := [names[j] for j, count in zip(single, gaps, strict=True) if count]:
        message = (
            f"{first_few(boxes)}: one answer and gaps say nothing of the classes. If a blank is a "
            "box that was not ticked, fill it, as with X.fillna('no') or --tick-boxes"
        )
        if len(single) == data.n_items:
            raise ValueError(message)
        warn(message)


def _learned(cells: Rows, form: Form, people: People) -> Answers:
    weights, are_counts, labels, covariates = people
    only_codes = not form.continuous and labels is None and covariates is None
    if cells.in_memory and only_codes and are_counts:
        return checked_answers(tally_answers(cells.source, weights), form.names)
    if not cells.in_memory and (weights is not None or covariates is not None):
        raise ValueError(
            "weights and covariates need rows that are in memory; partial_fit takes sample_weight"
        )
    counted = cells if weights is None else Rows(cells.source[weights > 0])
    categories = _categories(counted, form)
    is_small = math.prod(len(levels) + 1 for levels in categories) < _SMALL_TALLY
    if not cells.in_memory and only_codes and is_small:
        return Answers.of(cells.total(tally_answers, _BLOCK))
    data = encode_answers(cells, form, people, categories, "error")
    if not cells.in_memory:
        return data
    kept = np.flatnonzero(data.is_observed(data.rows.source) & (data.row_weights > 0))
    if not len(kept):
        raise ValueError("no row has an answer, a weight above 0 and all of the covariates")
    data = data.select(kept)
    for name, values in list(zip(form.names, data.rows.source.T, strict=False))[len(categories) :]:
        if len(np.unique(values[values == values])) < 2:
            raise ValueError(f"{name} is continuous, but does not vary; leave it out")
    return data


def encode_answers(
    cells: Rows, form: Form, people: People, categories: Sequence[HostArray], unknown: str
) -> Answers:
    """Return every row of a table of cells, in order, under known categories.

    A row that lacks a covariate gets the weight 0.
    """
    weights, are_counts, labels, covariates = people
    if covariates is not None and not cells.in_memory:
        raise ValueError("covariates need rows that are in memory")
    if cells.in_memory:
        block = _encoded(form, categories, unknown, cells.source, weights)
        if covariates is not None:
            block = np.hstack([as_floats(block), covariates])
            if not (complete := ~np.isnan(covariates).any(axis=1)).all():
                weights = np.where(complete, 1.0 if weights is None else weights, 0.0)
        rows = Rows(block)
    else:
        rows = cells.map(partial(_encoded, form, categories, unknown))
    sizes = len(form.continuous), 0 if covariates is None else covariates.shape[1]
    data = Answers(rows, weights, are_counts, labels, tuple(categories), *sizes)
    if are_counts or weights is None or not data.count:
        return data
    n_people = replace(data, weights=1.0 * (weights > 0)).count
    return replace(data, weights=weights * (n_people / data.count))


def codes_of(block: HostArray, n_items: int) -> HostArray:
    """Return the integer codes with which the rows of `Answers` begin."""
    codes, is_float = block[:, :n_items], block.dtype.kind == "f"
    return np.where(codes == codes, codes, MISSING).astype(np.int32) if is_float else codes


def as_floats(block: HostArray) -> HostArray:
    """Return rows of `Answers` with NaN for their gaps."""
    return block if block.dtype.kind == "f" else np.where(block == MISSING, np.nan, block)


def tally_batch(cells: Rows, weights: HostArray) -> Tally:
    """Return the distinct rows of a table of cells, wherever it is held."""
    return cells.total_by_place(lambda place, block: tally_answers(block, weights[place]), _BLOCK)


def tally_answers(block: Any, weights: HostArray | None = None) -> Tally:
    """Return the distinct rows of a block, without those of weight 0 or without any answer."""
    if weights is not None and not weights.all():
        block, weights = block[weights > 0], weights[weights > 0]
    columns = _columns(block)
    categories = tuple(distinct(column) for column in columns)
    codes = [encode(column, found, "") for column, found in zip(columns, categories, strict=True)]
    rows, counts = distinct_rows(np.array(codes).T, weights)
    answered = (rows != MISSING).any(axis=1)
    scales = tuple(map(scale_of, columns))
    return Tally(categories, rows[answered], counts[answered], scales * any(map(len, scales)))


def checked_answers(tally: Tally, names: Sequence[str]) -> Answers:
    """Return a tally as answers, or refuse an item that has no categories or too many."""
    _check_levels(tally.categories, names)
    return Answers.of(tally)


def one_hot(codes: HostArray, levels: Sequence[int]) -> HostArray:
    """Return the indicators of `(n, items)` codes side by side; a missing code has none."""
    width = sum(levels)
    table = np.zeros((len(codes), width + 1))
    columns = np.where(codes < 0, width, codes + np.cumsum([0, *levels[:-1]]))
    np.put_along_axis(table, columns, 1, axis=1)
    return table[:, :width]


def _check_levels(categories: Sequence[HostArray], names: Sequence[str]) -> None:
    for name, found in zip(names, categories, strict=True):
        if not 0 < len(found) <= MAX_LEVELS:
            raise ValueError(
                f"{name} has {len(found):,} categories, and must have from 1 to {MAX_LEVELS:,}; "
                "leave out a column that is empty, an identifier or a measurement"
            )


def _categories(cells: Rows, form: Form) -> tuple[HostArray, ...]:
    def on_block(block: Any) -> list[list[tuple[HostArray, HostArray]]]:
        columns = _columns(block)
        return [[(distinct(columns[j]), scale_of(columns[j])) for j in form.categorical]]

    items = zip(*cells.total(on_block, _BLOCK), strict=True)
    categories = tuple(union(*zip(*blocks, strict=True)) for blocks in items)
    _check_levels(categories, form.names[: len(categories)])
    return categories


def _encoded(
    form: Form,
    categories: Sequence[HostArray],
    unknown: str,
    block: Any,
    weights: HostArray | None = None,
) -> HostArray:
    """A row of weight 0 was not seen in fitting, so its new categories are gaps, and no error."""
    if weights is not None and unknown == "error" and not weights.all():
        _encoded(form, categories, unknown, block[weights > 0])
        unknown = "missing"
    columns, size = _columns(block), len(categories)
    codes = np.empty((len(block), size), dtype=np.int32, order="F")
    for j, (position, found) in enumerate(zip(form.categorical, categories, strict=True)):
        codes[:, j] = encode(columns[position], found, form.names[j], unknown)
    measured = zip(form.continuous, form.names[size:], strict=True)
    numbers = [as_measurements(columns[position], name) for position, name in measured]
    return np.column_stack([as_floats(codes), *numbers]) if numbers else codes


def _columns(block: Any) -> list[Any]:
    if hasattr(block, "iloc"):
        return [column for _, column in block.items()]
    return list(np.ascontiguousarray(block.T))
