"""The ridge: its units, and its choice by held-out entries."""

import math
from dataclasses import replace

import numpy as np

from polyad.algebra.cp import on_host
from polyad.algebra.namespace import HostArray
from polyad.solvers.auto import Auto, threads_for
from polyad.solvers.base import Problem, Run, solve
from polyad.solvers.local.degeneracy import converge
from polyad.solvers.local.descent import descend
from polyad.solvers.search.grow_and_prune import refilled

_FOLDS, _ENOUGH_HELD_OUT = 5, 20_000
"""A fold hides one entry in so many. More folds are used until about this many entries are."""

_MOST_FOLDS = 3
"""The curve of errors is flat at its least, so further folds cost time and change little."""

_FIRST_PULL, _RATIO = 0.02, 2.0
"""The walk begins where the ridge takes this share off a typical term, and goes in such steps."""

_MOST_STEPS = 12
"""Beyond so many steps up or down, a ridge leaves no term, or changes nothing."""

_FLAT, _PATIENCE = 1e-3, 2
"""The walk turns after this many steps that gain less than this share of the held-out deviance."""

_MOST_SLACK = 0.02
"""Whole fibres are few, so their curve is noisy. The strongest ridge within one standard error of
the best is then chosen, as glmnet does, but at no more than this share of the deviance."""

_SEARCH_BUDGET, _TOLERANCE, _STEPS = 0.25, 1e-4, 25
"""A fold's first fit is a brief search, and each later one a rough descent from the one before."""


def with_ridge(problem: Problem, ridge: float) -> Problem:
    """Return the problem with the penalty that `ridge` would be if its entries were of size 1."""
    if not ridge:
        return problem
    return _with_penalty(problem, ridge * _penalty_unit(problem))


def _with_penalty(problem: Problem, penalty: float) -> Problem:
    return replace(problem, objective=problem.objective._replace(penalty=penalty))


def _penalty_unit(problem: Problem) -> float:
    """Return the penalty that a ridge of 1 stands for, given the size of entries and weights."""
    tensor, degree = problem.as_least_squares().tensor, problem.loss.degree
    size = (tensor.magnitude / math.sqrt(tensor.weights.total) or 1.0) if degree else 1.0
    return (
        problem.tensor.weights.total / tensor.observed * math.pow(size, degree - 2 / tensor.order)
    )


class _Fold:
    """A fit without some entries, and its deviance on those."""

    def __init__(self, problem: Problem, hidden: HostArray, penalty: float, run: Run) -> None:
        self.problem, self.run = problem.on_entries(~hidden), run
        first = solve(Auto(budget=_SEARCH_BUDGET), _with_penalty(self.problem, penalty), run)
        self.first = self.cp = on_host(first.cp)
        loss = self.problem.adapted(self.cp).loss  # one threshold, so that deviances compare
        objective = problem.objective._replace(loss=loss)
        self.held_out = replace(problem.on_entries(hidden), objective=objective)

    def deviance(self, penalty: float) -> float:
        """Refit under a penalty, and return the deviance of the hidden entries."""
        problem = _with_penalty(self.problem, penalty)
        start = refilled(problem, self.cp, self.run)
        self.cp = converge(descend(problem, start, self.run, tol=_TOLERANCE), _STEPS).cp
        return self.held_out.deviance(self.cp)


def held_out_ridge(problem: Problem, run: Run) -> float:
    """Return the ridge under which a fit best predicts entries that it has not seen."""
    if not problem.tensor.magnitude:
        return 0.0
    unit, quiet = _penalty_unit(problem), run.quiet()
    first = _first_penalty(problem)
    labels = problem.entries.folds(_FOLDS, run.rng, problem.tied_modes)
    count = min(math.ceil(_FOLDS * _ENOUGH_HELD_OUT / problem.tensor.observed), _MOST_FOLDS)
    with threads_for(problem):
        folds = [_Fold(problem, labels == fold, first, quiet) for fold in range(count)]
        curve = {first: sum(fold.deviance(first) for fold in folds)}
        for ratio in (_RATIO, 1 / _RATIO):
            _walk(folds, first * ratio ** np.arange(1, _MOST_STEPS + 1), curve, run)
    in_fibres = labels.size < problem.entries.values.size
    slack = min(math.sqrt(2 / max(int(np.sum(labels < count)), 1)), _MOST_SLACK) if in_fibres else 0
    bar = (1 + slack) * min(curve.values())
    best = max(penalty for penalty, deviance in curve.items() if deviance <= bar)
    run.record("choose ridge", folds[0].problem.relative(folds[0].problem.error_of(folds[0].first)))
    return float(f"{best / unit:.3g}")


def _first_penalty(problem: Problem) -> float:
    """Return the penalty that takes `_FIRST_PULL` off a term of typical weight."""
    squares = problem.as_least_squares()
    curvature = (problem.null_error / squares.null_error) ** 2 or 1.0
    return _FIRST_PULL * curvature / _with_penalty(squares, 1.0).ridge


def _walk(folds: list[_Fold], penalties: HostArray, curve: dict[float, float], run: Run) -> None:
    """Add points to the curve of held-out deviance by penalty, for as long as it falls."""
    idle = 0
    for fold in folds:
        fold.cp = fold.first
    for penalty in map(float, penalties):
        if idle == _PATIENCE or run.expired:
            break
        least, curve[penalty] = min(curve.values()), sum(f.deviance(penalty) for f in folds)
        idle = idle + 1 if curve[penalty] > (1 - _FLAT) * least else 0
        run.say(f"choose ridge: held-out deviance {curve[penalty]:.4g}")
