"""Where a CP model misses its tensor."""

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.multiway.cp.problem_study import subset_of
from polyad.multiway.cp.study import CPStudy
from polyad.solvers.base import Fit
from polyad.tensors.weighted import slice_counts
from polyad.trust.tensor_study import rows_of


def deviance_by_pair(study: CPStudy, fit: Fit, up: int, across: int) -> HostArray:
    """Return the mean deviance at each pair of slices of two modes; NaN where nothing was seen."""
    data, problem = study.data, study.problem.adapted(fit.cp)
    kept = data.kept or [np.arange(n) for n in data.shape]
    table = np.full((data.shape[up], data.shape[across]), np.nan)
    for position, row in enumerate(kept[up]):
        one = np.array([position])
        tensor, model = subset_of(problem, one, up).tensor, rows_of(fit.cp, one, up)
        losses = np.maximum(problem.loss.slice_deviances(tensor, model, across), 0)
        counts = slice_counts(tensor, across)
        table[row, kept[across]] = losses / np.where(counts > 0, counts, np.nan)
    return np.asarray(table * study.units)
