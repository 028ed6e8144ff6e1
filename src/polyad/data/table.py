"""What the drivers ask of any data, and the answers for data whose rows are independent."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.namespace import HostArray, to_host
from polyad.data.categories import MISSING
from polyad.runtime.blocks import Rows, stack_rows

COUNTING_BLOCK = 2**14
"""The rows of a block in a pass that does little with each."""


class Data(ABC):
    """Checked observations, in the form that a method takes."""

    @property
    @abstractmethod
    def count(self) -> float:
        """The number of samples in which anything was observed."""

    @property
    def design_effect(self) -> float:
        """By what factor unequal sampling weights raise the variance of a log-likelihood."""
        return 1.0

    @abstractmethod
    def subsample(self, size: int, rng: np.random.Generator) -> Self:
        """Return a copy in memory of about `size` rows, or of all if there are no more."""

    @abstractmethod
    def resample(self, rng: np.random.Generator) -> Self:
        """Return a bootstrap sample of data that is in memory."""

    @abstractmethod
    def halves(self, rng: np.random.Generator) -> tuple[Self, Self]:
        """Split data that is in memory at random into two independent parts."""

    @abstractmethod
    def total_and_deviation(self, values: HostArray) -> tuple[float, float]:
        """Return the sum of a value for each row, and its standard deviation over resamples."""

    def variance_share(self, count: float) -> float:
        """Return the variance of an estimate from `count` samples, over that from these."""
        return self.count / count


@dataclass(frozen=True, eq=False)
class Table(Data):
    """Independent rows.

    Attributes
    ----------
    weights : array of shape (n,) or None
        What multiplies each row's log-likelihood.
    are_counts : bool
        Whether a weight says how often its row occurred. Otherwise each row is one sample.
    labels : array of shape (n,) or None
        Each row's component, or -1 where it is not known.
    """

    rows: Rows
    weights: HostArray | None = None
    are_counts: bool = True
    labels: HostArray | None = None

    def is_observed(self, block: Any) -> HostArray | None:
        """Flag the rows of a block that hold anything. None means that all rows must."""
        return None

    @cached_property
    def count(self) -> float:
        weights, is_observed = self.weights, self.is_observed
        if is_observed(self.rows.select(np.zeros(1, dtype=int))) is None:
            return self.rows.count if weights is None else float(weights.sum())

        def on_block(place: slice, block: Any) -> float:
            observed: Any = is_observed(block)
            return observed.sum().item() if weights is None else float(weights[place] @ observed)

        return self.rows.total_by_place(on_block, COUNTING_BLOCK)

    @property
    def design_effect(self) -> float:
        weights = self.weights
        return 1.0 if weights is None or self.are_counts else weights @ weights / weights.sum()

    @property
    def row_weights(self) -> HostArray:
        """The weights, or a 1 for each row."""
        return np.ones(self.rows.count) if self.weights is None else self.weights

    def select(self, positions: HostArray, weights: HostArray | None = None) -> Self:
        """Return some rows in memory, with their own weights unless others are given."""
        if weights is None and self.weights is not None:
            weights = self.weights[positions]
        labels = None if self.labels is None else self.labels[positions]
        rows = Rows(self.rows.select(positions))
        return replace(self, rows=rows, weights=weights, labels=labels)

    def joined(self, other: "Table") -> Self:
        """Return these rows and some more, without labels. All are in memory."""
        rows = Rows(stack_rows([self.rows.source, other.rows.source]))
        weights = np.r_[self.row_weights, other.row_weights]
        return replace(self, rows=rows, weights=weights, labels=None)

    def subsample(self, size: int, rng: np.random.Generator) -> Self:
        return self.select(*self.draw(size, rng))

    def draw(self, size: int, rng: np.random.Generator) -> tuple[HostArray, HostArray | None]:
        """Return the positions and the weights of a subsample.

        Counts are thinned as the samples behind them would be, so a frequent row is always kept.
        """
        if self.rows.count <= size:
            return np.arange(self.rows.count), self.weights
        if self.weights is None or not self.are_counts:
            return np.sort(rng.choice(self.rows.count, size, replace=False)), None
        expected = self.weights / _threshold(self.weights, size)
        positions = np.flatnonzero(rng.random(len(expected)) < expected)
        return positions, np.maximum(expected[positions], 1)

    def resample(self, rng: np.random.Generator) -> Self:
        if self.weights is None or not self.are_counts:
            return self.select(np.sort(rng.integers(self.rows.count, size=self.rows.count)))
        total = self.weights.sum()
        return self._recounted(rng.multinomial(max(round(total), 1), self.weights / total))

    def halves(self, rng: np.random.Generator) -> tuple[Self, Self]:
        if self.weights is None or not self.are_counts:
            order = rng.permutation(self.rows.count)
            return self.select(np.sort(order[::2])), self.select(np.sort(order[1::2]))
        whole = np.ceil(self.weights).astype(np.int64)
        first = self.weights * rng.binomial(whole, 0.5) / np.maximum(whole, 1)
        return self._recounted(first), self._recounted(self.weights - first)

    def total_and_deviation(self, values: HostArray) -> tuple[float, float]:
        weights = self.row_weights
        squares = (values - np.average(values, weights=weights)) ** 2
        variance = (weights if self.are_counts else weights**2) @ squares
        return float(weights @ values), float(np.sqrt(variance))

    def _recounted(self, counts: HostArray) -> Self:
        positions = np.flatnonzero(counts)
        return self.select(positions, counts[positions].astype(float))


def amounts(block: Any) -> HostArray:
    """Return the number of words, answers or values in each row."""
    if hasattr(block, "indptr"):
        return np.asarray(block.sum(axis=1))
    block = to_host(block).reshape(block.shape[0], -1)
    return np.asarray(
        (block != MISSING if block.dtype.kind == "i" else block == block).sum(axis=1), float
    )


def _threshold(weights: HostArray, size: int) -> float:
    """Return the τ at which min(1, weight / τ) adds up to `size` over all rows."""
    falling = np.sort(weights)[::-1]
    thresholds = np.cumsum(falling[::-1])[::-1][:size] / (size - np.arange(size))
    return float(thresholds[np.argmax(falling[:size] <= thresholds)])


def check_weights(sample_weight: Any, count: int, name: str = "sample_weight") -> HostArray:
    """Return a weight for each row. A masked weight leaves its row out."""
    given: Any = np.ones(count) if sample_weight is None else sample_weight
    weights = np.array(given.filled(0) if np.ma.isMaskedArray(given) else to_host(given), float)
    if weights.shape != (count,):
        raise ValueError(f"{name} has shape {weights.shape}, but there are {count} rows")
    if not np.isfinite(weights).all() or weights.min() < 0 or not weights.any():
        raise ValueError(f"{name} must be finite and not negative, and not all zero")
    return weights


def check_labels(labels: Any, count: int, k: int | None) -> HostArray | None:
    """Return each row's component, with -1 for a row without a label; None if no row has one."""
    if labels is None:
        return None
    if np.ma.isMaskedArray(labels):
        labels = np.ma.filled(labels.astype(float), -1)
    labels = to_host(labels)
    if labels.shape != (count,):
        raise ValueError(f"labels has shape {labels.shape}, but there are {count} samples")
    if labels.dtype.kind not in "iuf" or (labels != np.round(labels)).any() or labels.min() < -1:
        raise ValueError("labels must be component numbers from 0, with -1 for unlabelled samples")
    if labels.max() < 0:
        return None
    if k is None:
        raise ValueError("labels needs a number for n_components, not 'auto'")
    if labels.max() >= k:
        raise ValueError(f"the label {int(labels.max())} needs more than n_components={k}")
    return np.asarray(labels.astype(np.int64))
