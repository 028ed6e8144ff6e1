"""Bro and Kiers' measure of whether the components interact only as a CP model says."""

import math

import numpy as np

from polyad.algebra.cp import CP, on_host, placed_like
from polyad.algebra.namespace import like, to_host
from polyad.solvers.base import Problem
from polyad.tensors.compression import project

CONSISTENT = 50.0
"""Bro and Kiers call a model above 90 very trilinear, and one near this percentage problematic."""


def core_consistency(problem: Problem, cp: CP) -> float:
    """Return in percent how near the best Tucker core of the factors is to the diagonal one.

    It is NaN unless the fit is by least squares, to an array, and no mode is under the rank.
    """
    tensor = problem.tensor
    if cp.rank > min(cp.shape) or not problem.loss.is_least_squares:
        return math.nan
    weights, factors = on_host(cp)
    # With gaps, the model stands in for the missing entries.
    residual = tensor.minus(placed_like(cp, tensor.prototype)) if tensor.is_weighted else tensor
    if (values := residual.array) is None:
        return math.nan
    duals = [np.linalg.pinv(factor).conj().T for factor in (factors[0] * weights, *factors[1:])]
    excess = np.array(to_host(project(values, [like(dual, values) for dual in duals])))
    if not tensor.is_weighted:
        excess[np.diag_indices(cp.rank, tensor.order)] -= 1
    return float(100 * (1 - np.sum(np.abs(excess) ** 2) / cp.rank))
