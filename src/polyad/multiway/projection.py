"""The table of new samples that a result's `project` returns."""

from typing import TYPE_CHECKING

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.algebra.products import unit_columns
from polyad.multiway.momentum import EXACT
from polyad.tensors.labelled import Axis
from polyad.trust.outliers import deviance_limit, leverage_limit

if TYPE_CHECKING:
    import pandas as pd


def residual_limit(losses: HostArray, counts: HostArray, squares: float) -> float:
    """Return the root mean square residual above which a sample stands out among the fitted ones.

    `squares` is the data's squared norm, beside which a residual may be mere rounding.
    """
    usual = deviance_limit(np.maximum(losses[counts > 0], 0) / counts[counts > 0])
    return float(max(usual, EXACT * squares / counts.sum()) ** 0.5)


def projection_table(
    scores: HostArray, residuals: HostArray, axis: Axis, fitted: HostArray, limit: float
) -> "pd.DataFrame":
    """Table the `(n, R)` scores and the root mean square residuals of new samples.

    A sample's leverage is the one that it would have if it joined those with the `fitted` scores.
    """
    import pandas as pd

    peak = np.nanmax(np.abs(fitted)) or 1.0
    known, lengths = unit_columns(fitted[~np.isnan(fitted[:, 0])] / peak)
    inverse = np.linalg.pinv(known)
    distances = np.sum((scores / peak / np.where(lengths, lengths, 1) @ inverse) ** 2, axis=1)
    leverage = distances / (1 + distances)
    is_far = leverage > leverage_limit(np.vecdot(known, inverse.T))
    index = pd.Index(range(len(scores)) if axis.labels is None else axis.labels, name=axis.name)
    return (
        pd.DataFrame(scores, index)
        .add_prefix("component_")
        .assign(residual=residuals**2, leverage=leverage, outlier=(residuals > limit) | is_far)
    )
