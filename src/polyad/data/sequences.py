"""Sequences that are held end to end."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.namespace import HostArray
from polyad.data.categories import MISSING
from polyad.data.table import Data
from polyad.runtime.blocks import Rows, is_dask, rows_of

CHUNK = 2**16
"""The steps of a block in a pass. A chain forgets where it began long before its end."""
LONGEST_RUN = 64
"""Runs are measured up to this length, which is above that of any window."""

_STRETCHES = 8
"""An excerpt is this many stretches, so that it sees more than one part of a long sequence."""
_EXCERPT_SLACK = 1.2
"""Data that is at most this much longer than an excerpt is not worth cutting."""
_FEWEST_UNITS, _MOST_UNITS = 15, 100
"""The pieces of a block bootstrap: enough to give a spread, and few enough to stay long."""
_LARGEST_UNIT = 0.25
"""A sequence with more than this share of the steps would decide a resample alone."""


class Boundaries(NamedTuple):
    """Where each sequence begins, and then the total length. It is small enough for a worker."""

    positions: HostArray

    def first(self, place: slice) -> HostArray:
        """Flag the steps of a block at which a sequence begins."""
        flags = np.zeros(place.stop - place.start, dtype=bool)
        inside = self.positions[slice(*np.searchsorted(self.positions, [place.start, place.stop]))]
        flags[inside - place.start] = True
        return flags

    def whole(self, place: slice, width: int) -> HostArray:
        """Flag the windows of `width` steps, from each step of a block, that no boundary cuts."""
        cuts = np.cumsum(self.first(slice(place.start, place.stop + width - 1)))
        return np.asarray(cuts[width - 1 :] == cuts[: len(cuts) - width + 1])


@dataclass(frozen=True, eq=False)
class Sequences(Data):
    """Steps that are `(steps,)` codes of symbols, or `(steps, d)` vectors with NaN for gaps.

    Attributes
    ----------
    bounds : array
        The position at which each sequence begins, and then the total length.
    symbols : array or None
        What the codes stand for.
    scales : tuple of arrays
        The order of all symbols, if they came as ordered categories.
    """

    rows: Rows
    bounds: HostArray
    has_gaps: bool = False
    symbols: HostArray | None = None
    scales: tuple[HostArray, ...] = ()

    @property
    def steps(self) -> int:
        """The number of steps, with the missing ones."""
        return int(self.bounds[-1])

    @property
    def lengths(self) -> HostArray:
        """The steps of each sequence."""
        return np.diff(self.bounds)

    @property
    def row_weights(self) -> HostArray:
        """A 1 for each step."""
        return np.ones(self.steps)

    @property
    def boundaries(self) -> Boundaries:
        """The bounds alone."""
        return Boundaries(self.bounds)

    @cached_property
    def count(self) -> float:
        if not self.has_gaps:
            return self.steps
        return self.rows.total(lambda block: int((~gaps(block).all(axis=1)).sum()), CHUNK)

    @cached_property
    def runs(self) -> HostArray:
        """For each length up to `LONGEST_RUN`, how many windows of it have no gap or boundary."""
        bounds = self.boundaries

        def on_block(place: slice, block: HostArray) -> list[HostArray]:
            missing = np.asarray(gaps(block).any(axis=1))
            begins = bounds.first(place) | missing | np.r_[True, missing[:-1]]
            return [np.diff(np.flatnonzero(begins), append=len(block))[~missing[begins]]]

        lengths = self.lengths
        if self.has_gaps:
            lengths = np.concatenate(self.rows.total_by_place(on_block, CHUNK))
        found, counts = np.unique(lengths, return_counts=True)
        return np.asarray(np.maximum(found - np.arange(LONGEST_RUN + 1)[:, None] + 1, 0) @ counts)

    def windows(self, width: int) -> Rows:
        """Return the `(windows, width, ...)` runs of steps. None is copied, lost or repeated."""
        source, transforms = self.rows.source, self.rows.transforms
        slide = _dask_windows if is_dask(source) else np.lib.stride_tricks.sliding_window_view

        def transform(block: HostArray) -> HostArray:
            if not transforms:
                return np.moveaxis(block, -1, 1)
            steps = np.moveaxis(block, -1, 1).reshape(-1, *block.shape[1:-1])
            for function in transforms:
                steps = function(steps)
            return steps.reshape(len(block), width, *steps.shape[1:])

        return rows_of(slide(source, width, axis=0)).map(transform)

    def loaded(self) -> Self:
        """Return all steps as one array in memory."""
        if self.rows.in_memory and not self.rows.transforms:
            return self
        return replace(self, rows=Rows(self.rows.collect(np.asarray, CHUNK)))

    def stretches(self, begins: HostArray, ends: HostArray) -> Self:
        """Return some stretches in memory. Each begins a sequence, and keeps its boundaries."""
        lengths = ends - begins
        offsets = np.cumsum(lengths) - lengths
        positions = np.repeat(begins - offsets, lengths) + np.arange(lengths.sum())
        first = self.bounds[np.searchsorted(self.bounds, positions)] == positions
        first[offsets] = True
        bounds = np.r_[np.flatnonzero(first), len(first)]
        return replace(self, rows=Rows(self.rows.select(positions)), bounds=bounds)

    def joined(self, other: "Sequences") -> Self:
        """Return these sequences and some more, all of which are in memory."""
        rows = Rows(np.concatenate([self.rows.source, other.rows.source]))
        return replace(self, rows=rows, bounds=np.r_[self.bounds, self.steps + other.bounds[1:]])

    def after(self, tail: HostArray) -> Self:
        """Return sequences in memory, with some earlier steps before the first."""
        rows = Rows(np.concatenate([tail, self.rows.source]))
        has_gaps = self.has_gaps or bool(gaps(tail).any())
        return replace(
            self, rows=rows, bounds=np.r_[0, self.bounds[1:] + len(tail)], has_gaps=has_gaps
        )

    def excerpt(self, steps: int) -> Self:
        """Return about this many steps in memory, in stretches that are spread evenly."""
        if self.steps <= _EXCERPT_SLACK * steps:
            return self.loaded()
        length = steps // _STRETCHES
        begins = np.linspace(0, self.steps - length, _STRETCHES).astype(int)
        return self.stretches(begins, begins + length)

    def subsample(self, size: int, rng: np.random.Generator) -> Self:
        if self.steps <= _EXCERPT_SLACK * size:
            return replace(self, rows=Rows(self.rows.collect(np.array, CHUNK)))
        length = size // _MOST_UNITS
        begins = length * np.sort(rng.choice(self.steps // length, _MOST_UNITS, replace=False))
        return self.stretches(begins, begins + length)

    @cached_property
    def units(self) -> HostArray:
        """The bounds of pieces that are taken as independent: whole sequences, or long blocks."""
        if len(self.lengths) >= _FEWEST_UNITS and self.lengths.max() <= _LARGEST_UNIT * self.steps:
            return self.bounds
        count = int(np.clip(math.sqrt(self.steps) / 2, _FEWEST_UNITS, _MOST_UNITS))
        pieces = np.maximum(self.lengths * count // max(self.steps, 2 * count), 1)
        cuts = zip(self.bounds, self.bounds[1:], pieces, strict=False)
        begins = [np.linspace(a, b, n, endpoint=False).astype(int) for a, b, n in cuts]
        return np.append(np.concatenate(begins), self.steps)

    def resample(self, rng: np.random.Generator) -> Self:
        count = len(self.units) - 1
        return self._of_units(rng.integers(count, size=count))

    def halves(self, rng: np.random.Generator) -> tuple[Self, Self]:
        order = rng.permutation(len(self.units) - 1)
        return self._of_units(order[::2]), self._of_units(order[1::2])

    def total_and_deviation(self, values: HostArray) -> tuple[float, float]:
        sums = np.add.reduceat(values - values.mean(), self.units[:-1])
        return float(values.sum()), float(np.linalg.norm(sums))

    def _of_units(self, chosen: HostArray) -> Self:
        chosen = np.sort(chosen)
        return self.stretches(self.units[chosen], self.units[chosen + 1])


def gaps(block: HostArray) -> HostArray:
    """Flag the missing values of a block of steps, as `(steps, d)`."""
    return np.asarray(np.isnan(block) if block.ndim == 2 else block[:, None] == MISSING)


def _dask_windows(source: Any, width: int, axis: int) -> Any:
    import dask.array

    source = source if hasattr(type(source), "chunks") else source.to_dask_array(lengths=True)
    source = source.compute_chunk_sizes() if np.isnan(source.shape[0]) else source
    source = source.rechunk({0: tuple(n for n in source.chunks[0] if n)})
    return dask.array.lib.stride_tricks.sliding_window_view(
        source, width, axis=axis, automatic_rechunk=False
    )
