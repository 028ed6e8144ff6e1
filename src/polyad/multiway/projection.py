"""The tables that a result's `amounts` and `project` return."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.algebra.products import unit_columns
from polyad.tensors.labelled import Axis, index_of
from polyad.trust.outliers import leverage_limit

if TYPE_CHECKING:
    import pandas as pd


STRANGE = 5.0
"""Sound samples of measured data differ in their deviance by up to about this factor."""

_CHANCE = 1e-4
"""The share of sound samples whose noise alone is beyond what `misfit_ratios` allows for."""


class Residuals(NamedTuple):
    """How badly some new samples fit."""

    deviances: HostArray
    counts: HostArray
    """The numbers of their observed entries."""
    parameters: HostArray | int
    """How many each sample has to itself."""
    usual: float
    """The mean deviance of an entry, if they were like the fitted ones. Infinite if unknown."""
    degree: int = 2
    """The deviance grows with this power of a sample's size."""
    scale: float = 1.0
    """What the samples were divided by."""

    def misfit_ratios(self, scores: HostArray, fitted: HostArray) -> HostArray:
        """Return each deviance over the most that chance gives a sample with `fitted` scores.

        A sample whose `scores` are larger than those may misfit in proportion.
        """
        from scipy.special import chdtri  # a plain fit needs no SciPy

        peak = np.nanmax(np.abs(fitted)) or 1.0  # whose square may be out of range
        new, old = (np.sum(np.abs(own / peak) ** 2, axis=1) for own in (scores, fitted))
        growth = np.maximum(new / (np.nanmean(old) or 1.0), 1) ** (self.degree / 2)
        most = self.usual * growth * chdtri(np.maximum(self.counts - self.parameters, 1), _CHANCE)
        return np.asarray(np.nan_to_num(self.deviances / most))


def peaks(factors: Sequence[HostArray]) -> HostArray:
    """Return the `(R,)` entries of greatest size of the outer products of some columns."""
    known = [np.nan_to_num(factor) for factor in factors]
    tops = [np.take_along_axis(f, np.abs(f).argmax(axis=0)[None], axis=0)[0] for f in known]
    return np.asarray(np.prod(tops, axis=0))


def sample_table(values: HostArray, axis: Axis, title: str = "amount") -> "pd.DataFrame":
    """Return `(n, R)` values under the names of their samples."""
    import pandas as pd

    return pd.DataFrame(values, index_of(axis, len(values))).add_prefix(f"{title}_")


def with_diagnostics(
    table: "pd.DataFrame", scores: HostArray, fitted: HostArray, residuals: Residuals
) -> "pd.DataFrame":
    """Add whether new samples are like those with `fitted` scores.

    A sample's leverage is the one that it would have if it joined those.
    """
    peak = np.nanmax(np.abs(fitted)) or 1.0
    known, lengths = unit_columns(fitted[~np.isnan(fitted[:, 0])] / peak)
    inverse = np.linalg.pinv(known)
    distances = np.sum(np.abs(scores / peak / np.where(lengths, lengths, 1) @ inverse) ** 2, axis=1)
    leverage = distances / (1 + distances)
    is_far = leverage > leverage_limit(np.sum(known * inverse.T, axis=1).real)
    is_odd = residuals.misfit_ratios(scores, fitted) > STRANGE
    mean = np.maximum(residuals.deviances, 0) / np.where(residuals.counts, residuals.counts, np.nan)
    mean = mean * residuals.scale * residuals.scale
    return table.assign(residual=mean, leverage=leverage, outlier=is_odd | is_far)
