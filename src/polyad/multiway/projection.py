"""The tables that a result's `amounts` and `project` return."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.algebra.products import unit_columns
from polyad.multiway.momentum import EXACT
from polyad.tensors.labelled import Axis, index_of
from polyad.trust.outliers import deviance_limit, leverage_limit

if TYPE_CHECKING:
    import pandas as pd


def residual_limit(losses: HostArray, counts: HostArray, squares: float) -> float:
    """Return the root mean square residual above which a sample stands out among the fitted ones.

    `squares` is the data's squared norm, beside which a residual may be mere rounding.
    """
    usual = deviance_limit(np.maximum(losses[counts > 0], 0) / counts[counts > 0])
    return float(max(usual, EXACT * squares / counts.sum()) ** 0.5)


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
    table: "pd.DataFrame", scores: HostArray, fitted: HostArray, residual: HostArray, is_odd: Any
) -> "pd.DataFrame":
    """Add whether new samples, whose `residual` may be odd, are like those with `fitted` scores.

    A sample's leverage is the one that it would have if it joined those.
    """
    peak = np.nanmax(np.abs(fitted)) or 1.0
    known, lengths = unit_columns(fitted[~np.isnan(fitted[:, 0])] / peak)
    inverse = np.linalg.pinv(known)
    distances = np.sum(np.abs(scores / peak / np.where(lengths, lengths, 1) @ inverse) ** 2, axis=1)
    leverage = distances / (1 + distances)
    is_far = leverage > leverage_limit(np.sum(known * inverse.T, axis=1).real)
    return table.assign(residual=residual, leverage=leverage, outlier=is_odd | is_far)
