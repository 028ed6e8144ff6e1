"""Rows of numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.namespace import HostArray
from polyad.data.columns import ALL, Columns, is_tall, with_covariance, without_covariance
from polyad.data.table import COUNTING_BLOCK, Table
from polyad.runtime.blocks import Rows

_SMALL_COVARIANCE = 400
"""Up to this many columns a covariance matrix is cheap, however few rows there are."""
_KEPT_VALUES, _FEWEST_KEPT = 2**22, 2000
"""A subsample of wide rows is cut to this many values, but not to fewer than this many rows."""


@dataclass(frozen=True, eq=False)
class Samples(Table):
    """Floating-point rows, on any device.

    Attributes
    ----------
    has_gaps : bool
        Whether some values may be NaN.
    """

    has_gaps: bool = False

    @cached_property
    def width(self) -> int:
        """The number of columns."""
        return int(self.rows.select(np.zeros(1, dtype=int)).shape[1])

    @property
    def is_wide(self) -> bool:
        """Whether a covariance matrix would be large beside the rows themselves."""
        return self.width > _SMALL_COVARIANCE and not is_tall(self.rows.count, self.width)

    @property
    def complete_share(self) -> float:
        """The share of the samples that have no gap."""
        if not self.has_gaps:
            return 1.0
        flags = self.rows.collect(lambda block: ~np.isnan(block).any(axis=1), COUNTING_BLOCK)
        return float(self.row_weights @ flags / self.count)

    def is_observed(self, block: Any) -> HostArray | None:
        return np.asarray(~np.isnan(block).all(axis=1)) if self.has_gaps else None

    def columns(
        self, groups: Sequence[slice] | None = ALL, kept: HostArray | None = None
    ) -> Columns:
        """Summarise the columns. Without `groups`, or with gaps, no covariance is formed.

        A refit passes the columns that its start has `kept`.
        """
        key = None if groups is None or self.has_gaps else tuple(g.stop for g in groups)
        if key not in self._summaries:  # a choice of k asks again for each one that it tries
            self._summaries[key] = (
                with_covariance(self.rows, groups)
                if groups and key
                else without_covariance(self.rows)
            )
        found = self._summaries[key]
        return found if kept is None else found._replace(kept=kept)

    @cached_property
    def _summaries(self) -> dict[Any, Columns]:
        return {}

    def subsample(self, size: int, rng: np.random.Generator) -> Self:
        return super().subsample(min(size, max(_KEPT_VALUES // self.width, _FEWEST_KEPT)), rng)


def any_gaps(rows: Rows) -> bool:
    """Whether some value of NumPy rows is NaN. An infinite one is refused."""

    def on_block(block: HostArray) -> int:
        if np.isfinite(block).all():
            return 0
        if np.isinf(block).any():
            raise ValueError("X has infinite values; mark a missing one with NaN")
        return 1

    return bool(rows.total(on_block, COUNTING_BLOCK))
