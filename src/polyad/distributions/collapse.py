"""Keep a Gaussian from shrinking onto a few points or onto tied values.

Its likelihood there has no upper bound. No floor here is a fixed share of the data's variance,
since that would also blur a quiet component beside a loud one.
"""

from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray, to_host
from polyad.runtime.blocks import Rows

ROUNDING_FLOOR = 1e-13
"""A variance below this share of the mean square is lost when the squared mean is taken off."""

TIES_SAMPLE, _TIES_VALUES = 5000, 2**20
"""The most rows and values that are searched for ties. A rarer value draws no component."""

_FEW_POINTS_FLOOR = 0.1
"""The least variance of a component without samples, as a share of the pooled variance."""
_MOST_TIES = 8
"""The commonest values of a column that are watched. Rarer ones do not draw a component."""
_FEWEST_TIED = 3
_DOMINANT = 0.5
"""A value that could be this share of a component's rows may be all that the component models."""
_FEWEST_CLUSTERED, _CLEAR = 20, 5
"""So many values are a cluster if they lie about this many of their own deviations away."""
_UNIFORM_VARIANCE = 1 / 12
"""That of a uniform law of width 1, and so of the error of rounding to whole numbers."""


def few_points_floor(pooled: HostArray, counts: HostArray, needed: int) -> Any:
    """Return the least variance of components with these numbers of rows.

    It vanishes once a component has several times the rows that are `needed` for a variance.
    """
    return pooled * _FEW_POINTS_FLOOR * np.exp(-counts / needed)


class Ties(NamedTuple):
    """The commonest values of each column. The first four fields have the shape `(ties, d)`.

    Attributes
    ----------
    shares
        Of all rows.
    resolutions
        The spacing of the distinct values, to which the tied one may have been rounded.
    radii
        The distance within which there are half as many other values as tied ones.
    harmless : array of shape (d,)
        Flags the columns in which sitting on a value is no collapse.
    """

    values: HostArray
    shares: HostArray
    resolutions: HostArray
    radii: HostArray
    harmless: HostArray

    def floor(
        self, means: HostArray, variances: HostArray, weights: HostArray
    ) -> tuple[HostArray, HostArray]:
        """Return the `(..., k, d)` variance of rounding, for the components that sit on a tie.

        The second array is that of the harmless ties alone.
        """
        spread = np.maximum(variances, ROUNDING_FLOOR)[..., None, :]
        nearness = np.exp(-0.5 * (means[..., None, :] - self.values) ** 2 / spread)
        held = np.minimum(self.shares / weights[..., None, None], 1)
        rounding = nearness * held * _UNIFORM_VARIANCE * self.resolutions**2
        return rounding.max(axis=-2), (rounding * self.harmless).max(axis=-2)

    def hold(self, means: HostArray, variances: HostArray, weights: HostArray) -> HostArray:
        """Flag the `(..., k)` components that are mostly one value, and keep out its neighbours."""
        spread = variances[..., None, :]
        covered = (means[..., None, :] - self.values) ** 2 <= spread
        dominant = self.shares > _DOMINANT * weights[..., None, None]
        narrow = spread < _UNIFORM_VARIANCE * self.radii**2
        return np.asarray((covered & dominant & narrow & ~self.harmless).any(axis=(-2, -1)))


def blur(sample: HostArray) -> HostArray:
    """Return a `(d,)` least variance for each column of `(n, d)` rows that is mostly one value.

    The other values of such a column lie many deviations out, so a likelihood would gain more by
    a component for them than by the clusters. The common value is therefore taken to be known
    only to half their distance, and more sharply as its lead over them shrinks to nothing. Where
    the nearest of them stand clear of it as a cluster does, there is no blur.
    """
    if len(sample) < _FEWEST_TIED:
        return np.zeros(sample.shape[1])
    count = np.maximum((sample == sample).sum(axis=0), 1)
    offsets = np.nan_to_num(sample - np.sort(sample, axis=0)[count // 2, np.arange(len(count))])
    others = np.count_nonzero(offsets, axis=0)
    lead = np.maximum(1 - 2 * others / count, 0)
    for j in np.flatnonzero((lead > 0) & (others >= _FEWEST_CLUSTERED)):
        near, further = np.quantile(np.abs(offsets[offsets[:, j] != 0, j]), [0.1, 0.3])
        lead[j] *= not 0 < _CLEAR * (further - near) < near
    return np.asarray((lead / 2) ** 2 * (offsets**2).sum(axis=0) / np.maximum(others, 1))


def spread_sample(rows: Rows, kept: HostArray) -> HostArray:
    """Return the `kept` columns of evenly spread rows, enough to show the values that are tied."""
    size = min(rows.count, TIES_SAMPLE, _TIES_VALUES // len(kept) + 1)
    return to_host(rows.select(np.linspace(0, rows.count - 1, size).astype(int)))[:, kept]


def find_ties(sample: HostArray, blurs: HostArray, are_clusters: bool) -> Ties | None:
    """Return the ties of `(n, d)` rows that may have gaps, with the `blurs` of some columns.

    If they `are_clusters`, components may sit on any of them.
    """
    count, width = sample.shape
    ordered = np.sort(np.nan_to_num(sample, nan=np.inf), axis=0)
    repeats = ordered[_FEWEST_TIED - 1 :] == ordered[: max(count - _FEWEST_TIED + 1, 0)]
    tied = np.flatnonzero((repeats & np.isfinite(ordered[_FEWEST_TIED - 1 :])).any(axis=0))
    if not len(tied):
        return None
    values, shares, resolutions, radii = fields = np.zeros((4, _MOST_TIES, width))
    for j in tied:
        found = _column_ties(ordered[np.isfinite(ordered[:, j]), j])
        fields[:, : found.shape[1], j] = found
    resolutions[0] = np.maximum(resolutions[0], np.sqrt(blurs / _UNIFORM_VARIANCE))  # the commonest
    return Ties(values, shares, resolutions, radii, are_clusters | (blurs > 0))


def _column_ties(ordered: HostArray) -> HostArray:
    """Return the first four fields of `Ties` for the sorted values of one column."""
    begins = np.flatnonzero(np.diff(ordered, prepend=-np.inf))
    counts = np.diff(begins, append=len(ordered))
    spacing = np.median(np.diff(ordered[begins])) if len(begins) > 1 else 0.0
    top = np.argsort(-counts, kind="stable")[: min(_MOST_TIES, (counts >= _FEWEST_TIED).sum())]
    begins, counts, values = begins[top], counts[top], ordered[begins[top]]
    padded = np.r_[-np.inf, ordered, np.inf]

    def reach(below: HostArray, above: HostArray) -> HostArray:
        lowest = padded[np.maximum(begins + 1 - below, 0)]
        highest = padded[np.minimum(begins + counts + above, len(padded) - 1)]
        return np.asarray(np.maximum(values - lowest, highest - values))

    none, one, half = 0 * counts, 0 * counts + 1, (counts + 1) // 2
    nearest = np.nan_to_num(np.minimum(reach(one, none), reach(none, one)), posinf=0)
    splits = [(half, none), (none, half), (half // 2, half - half // 2)]
    radii = np.min([reach(*split) for split in splits], axis=0)
    radii = np.where(np.isfinite(radii), radii, nearest)
    return np.array([values, counts / len(ordered), np.minimum(nearest, spacing), radii])
