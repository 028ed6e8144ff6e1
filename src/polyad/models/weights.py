"""The two kinds of weights of rows. The argument's name says which, never the values."""

from typing import Any

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.data.table import check_weights
from polyad.runtime.warnings import warn

_WHOLE = 1e-6
"""A count may be this far from a whole number, through rounding."""


def read_weights(
    count: int, is_fit: bool, sample_weight: Any = None, survey_weight: Any = None
) -> tuple[HostArray | None, bool]:
    """Return the rows' weights, and whether they are counts. A fit warns of fractional counts."""
    if survey_weight is not None:
        if sample_weight is not None:
            raise ValueError("give sample_weight for counts or survey_weight for people, not both")
        weights = check_weights(survey_weight, count, "survey_weight")
        return weights / weights.max(), False
    if sample_weight is None:
        return None, True
    counts = check_weights(sample_weight, count)
    if is_fit and np.abs(counts - np.round(counts)).max() > _WHOLE:
        warn(
            f"sample_weight counts samples, here {counts.sum():,.0f} of them, but it is not whole "
            "numbers. Give relative or sampling weights as survey_weight."
        )
    return counts, True
