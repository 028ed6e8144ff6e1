"""How well a CP model predicts samples that it has not seen."""

import math
from dataclasses import replace

import numpy as np

from polyad.algebra.cp import CP, placed_like
from polyad.algebra.namespace import HostArray
from polyad.multiway.cp.problem_study import subset_of
from polyad.multiway.cp.scores import best_scores
from polyad.solvers.base import Fit, Objective, Problem
from polyad.trust.tensor_study import rows_of

_FOLDS = 4
"""A held-out sample is scored from three quarters of its slices, and predicts the rest."""

_TOLERANCE = 1e-3
"""Scores that still move by this share change a prediction's loss by about its square."""


def hidden_deviance(unseen: Problem, fit: Fit, mode: int) -> float:
    """Score new samples from some of their slices, and predict the rest (Owen and Perry, 2009).

    Whole slices are hidden, since a single entry shares its errors with its neighbours.
    """
    free = replace(unseen, constraints=(), objective=Objective(unseen.loss))
    others, total = [j for j, n in enumerate(free.tensor.shape) if j != mode and n > 1], 0.0
    for across in others:
        folds = np.random.default_rng(0).permutation(free.tensor.shape[across]) % _FOLDS
        for fold in np.unique(folds):
            shown, hidden = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            factors = [f[shown] if j == across else f for j, f in enumerate(fit.cp.factors)]
            scores = shrunk_scores(subset_of(free, shown, across), fit, factors, mode)
            factors = [scores if j == mode else f for j, f in enumerate(fit.cp.factors)]
            model = rows_of(CP(np.ones(fit.cp.rank), factors), hidden, across)
            rest = subset_of(free, hidden, across)
            total += rest.error_of(placed_like(model, rest.tensor.prototype)) ** 2 / len(others)
    return total


def shrunk_scores(shown: Problem, fit: Fit, factors: list[HostArray], mode: int) -> HostArray:
    """Return `(samples, R)` scores, weights included, shrunk as far as the noise calls for."""
    sizes = np.abs(fit.cp.weights) / math.sqrt(len(factors[mode]))
    sizes = np.maximum(sizes, shown.tensor.rounding * sizes.max())
    ridges = fit.error**2 / shown.tensor.observed / sizes**2
    if shown.loss.is_reweighted:  # its constants depend on a fit
        start = shown.as_least_squares()
        scores = best_scores(start.tensor, factors, mode, start.loss, ridges)
        first = [scores if j == mode else f for j, f in enumerate(factors)]
        shown = shown.adapted(CP(np.ones(len(sizes)), first))
    ridges *= not shown.loss.is_poisson  # counts keep their scores within bounds themselves
    count = shown.least_count if shown.loss.is_poisson else 1.0
    return best_scores(shown.tensor, factors, mode, shown.loss, ridges, count=count, tol=_TOLERANCE)
