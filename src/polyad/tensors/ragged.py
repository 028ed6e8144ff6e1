"""Matrices with the same columns and any numbers of rows: the slices of a ragged tensor."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polyad.algebra.namespace import HostArray


@dataclass(frozen=True, eq=False)
class RaggedTensor:
    """Slices stacked into one `(rows, columns)` matrix, with NaN in its gaps."""

    values: HostArray
    offsets: HostArray
    """Slice k is `values[offsets[k] : offsets[k + 1]]`."""

    @classmethod
    def of(cls, slices: Sequence[HostArray]) -> "RaggedTensor":
        """Stack some matrices."""
        return cls(np.concatenate(slices), np.cumsum([0, *map(len, slices)]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> HostArray:
        """The number of rows in each slice."""
        return np.diff(self.offsets)

    @cached_property
    def gaps(self) -> HostArray:
        """The places of the missing entries in the flattened `values`."""
        return np.flatnonzero(np.isnan(self.values))

    @cached_property
    def squares(self) -> float:
        """The sum of the squares of the observed entries."""
        known = np.nan_to_num(self.values) if len(self.gaps) else self.values
        return float(np.vdot(known, known))

    def split(self, stacked: HostArray) -> list[HostArray]:
        """Cut an array that has a row for each row of `values` into slices."""
        return np.split(stacked, self.offsets[1:-1])

    def slice_sums(self, stacked: HostArray) -> HostArray:
        """Add up the rows of such an array within each slice."""
        return np.add.reduceat(stacked, self.offsets[:-1])

    def take(self, indices: HostArray) -> "RaggedTensor":
        """Return some of the slices."""
        offsets = np.append(0, np.cumsum(lengths := self.lengths[indices]))
        rows = np.repeat(self.offsets[indices] - offsets[:-1], lengths) + np.arange(offsets[-1])
        return RaggedTensor(self.values[rows], offsets)
