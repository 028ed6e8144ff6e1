"""Repeat grow-and-prune, ever more patiently, until a fit convinces or keeps coming back."""

import math

from polyad.algebra.cp import CP
from polyad.solvers.base import Fit, Problem, Run, Status
from polyad.solvers.degeneracy import with_degeneracy
from polyad.solvers.grow_and_prune import Schedule, grow_and_prune
from polyad.solvers.judge import Judgement, judge
from polyad.solvers.levenberg_marquardt import Descent
from polyad.solvers.spare_terms import without_spare_terms

_LADDER = (
    Schedule(spare=0.2, ridge=0.1, steps=5, products=7),
    Schedule(spare=0.25, ridge=0.1, steps=12, products=6),
    Schedule(spare=0.3, ridge=0.1, steps=40, products=6),
    Schedule(spare=0.45, ridge=0.07, steps=80, products=8),
)
_REGROW = Schedule(spare=0.25, ridge=0.01, steps=5, products=7)

_BUDGET = 4e10
"""Multiplications that a search may spend: a second or two. Crowded problems get more."""

_SAME = 2e-4
"""Errors that differ by less than this share come from the same optimum, for all we can tell."""


def search(problem: Problem, whole: Problem, best: Fit | None, run: Run, budget: float) -> Fit:
    """Return the best fit found of `problem`, which may be a compression of `whole`.

    `best` is the best so far, if there is one.

    Fresh starts alternate with attempts to regrow the best fit so far, which mend a fit that
    has only a few terms wrong. Measured data seldom convinces the judge, so the search also ends
    when several fresh starts come to the same error.
    """
    load = whole.parameters / whole.equations
    rung = 0 if load < 0.5 or load >= 1 else 1 if load < 0.72 else 2
    limit = run.work + budget * _BUDGET * (8 if 0.5 < load < 1 else 1)
    grade, repeats = judge(problem, best, run, whole) if best else Judgement.DOUBTFUL, 0
    # With many terms, a first fit that is close has only a few wrong, and is worth mending.
    mend = bool(best and problem.rank > 20 and problem.relative(best.error) < 0.2)
    attempts, mended_in_vain = 0, False
    while best is None or (
        repeats < (Judgement.CONVINCING - grade) * budget
        and (run.work < limit or attempts < 2 * budget)
        and attempts < 24 * budget
        and not run.expired
    ):
        regrow = best.cp if best and mend else None
        schedule = _REGROW if regrow else _fresh_schedule(problem, rung)
        fit = _contender(problem, grow_and_prune(problem, schedule, run, regrow), best, run)
        fit = without_spare_terms(problem, run.finish("grow and prune", problem, fit), run)
        gain = _gain(problem, best, fit) if best else 1.0
        repeats = 0 if gain > _SAME else repeats + (gain > -_SAME and not mend)
        if gain > 0:
            best, grade = fit, judge(problem, fit, run, whole)
        attempts, rung = attempts + 1, rung + (not mend)
        # Among few terms, a second try at mending the same fit finds what the first did.
        mended_in_vain = gain <= _SAME and (mend or mended_in_vain)
        mend = not mend and (problem.rank > 12 or not mended_in_vain)
    return best


def _contender(problem: Problem, start: CP, best: Fit | None, run: Run) -> Fit:
    """Descend for as long as that can change how the fit compares with the best one."""
    descent = Descent(problem, start, run, tol=1e-7, damping=1e-4)
    target = problem.relative(best.error) if best else math.inf
    error = problem.relative(descent.rough_error)
    for _ in range(12):
        before = error
        error = problem.relative(descent.advance(8).rough_error)
        fall = before - error
        crawling = fall < (1e-2 if problem.rank > 20 else 0.1 * _SAME) * error
        hopeless = error - 10 * fall > target * (1 + _SAME)
        repeated = abs(error - target) + fall < 0.5 * _SAME * error
        if descent.converged or crawling or hopeless or repeated or run.expired:
            break
    return with_degeneracy(problem, descent.fit())


def _gain(problem: Problem, old: Fit, new: Fit) -> float:
    """Return the relative fall in error, counting against a degenerate fit that gains little."""
    before, after = (
        problem.relative(fit.error) * (1 + 1e-5 * (fit.status == Status.DEGENERATE))
        for fit in (old, new)
    )
    return (before - after) / max(before, after, 1e-300)


def _fresh_schedule(problem: Problem, rung: int) -> Schedule:
    if problem.rank > 12:
        return _LADDER[min(rung, len(_LADDER) - 1)]
    # With few terms, more starts do better than slower ones, and other ridges reach other basins.
    return _LADDER[0]._replace(ridge=(0.1, 0.03, 0.01)[rung % 3])
