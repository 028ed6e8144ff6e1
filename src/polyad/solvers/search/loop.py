"""Try starts of several kinds, until a fit passes the residual test or recurs."""

import itertools
import math
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from polyad.algebra.cp import CP
from polyad.solvers.base import Fit, Problem, Run, SearchRecord, Status
from polyad.solvers.local.counts import grow_and_merge
from polyad.solvers.local.degeneracy import with_degeneracy
from polyad.solvers.local.descent import descend
from polyad.solvers.search.grow_and_prune import Schedule, grow_and_prune, steady_start
from polyad.solvers.search.judge import Judgement, judge
from polyad.solvers.search.langevin import Langevin
from polyad.solvers.search.race import Outcome, race, suits_race
from polyad.solvers.search.redundant_terms import without_redundant_terms
from polyad.solvers.terms import congruences

_LADDER = (
    Schedule(extra=0.2, ridge=0.1, steps=5, products=7),
    Schedule(extra=0.25, ridge=0.1, steps=12, products=6),
    Schedule(extra=0.3, ridge=0.1, steps=40, products=6),
    Schedule(extra=0.45, ridge=0.07, steps=80, products=8),
)
_REGROW = Schedule(extra=0.25, ridge=0.01, steps=5, products=7)

_QUENCH = Schedule(extra=0.1, ridge=0.03, steps=8, products=7)

_FRONTIER = 1.2
"""From this rank, over the root of the number of entries, the ladder is slow or fails."""

_FIRST_SPELL, _LATER_SPELL, _LATER_SPELLS = 12, 25, 3
"""Rounds of Langevin dynamics before the first descent from it, between later ones, and how many of
those. The wait for the terms to lock in is random, and its mean doubles every few ranks."""

_RIDGES = (0.1, 0.03, 0.01)
"""With few terms, more starts do better than slower ones, and each ridge reaches other basins."""

_FEW_TERMS = 12
"""Up to this rank the search varies the ridge, and does not climb the ladder."""

MANY_TERMS = 20
"""Above this rank a wrong fit has only a few terms wrong, and steps are too dear to spend on it."""

_CROWDED, _VERY_CROWDED = 0.5, 0.72
"""From these shares of parameters to equations, the first and second schedules seldom succeed."""

_BUDGET, _CROWDED_BUDGET = 4e10, 2e11
"""Multiplications that a search may spend: a second or two, and more on a crowded problem."""

_LEAST_ATTEMPTS, _MOST_ATTEMPTS = 2, 24
"""Whatever the work, one start is mended once, and tiny problems do not go on for ever."""

_RACE_TURNS, _STEADY_TURNS = 3, 6
"""Where they apply, one fresh start in the first number is a race, and after a tie all but one in
the second are under a steady ridge."""

_VOTES_A_REPEAT = 1.5
"""The starts of a race share a method and its blind spots, so this many count for one repeat."""

_INEXACT = 0.005
"""Under this relative error a fit may be on its way to an exact one, perhaps with fewer terms."""

_WORTH_MENDING = 0.2
"""A first fit of many terms with a relative error below this has most of them right."""

SAME_ERROR = 2e-4
"""Errors that differ by less than this share come from the same optimum, for all we can tell."""

_TIED_ERROR = 1e-5
"""Among the many worse fits, two must be this close for their likeness to be more than chance."""

_DEGENERATE_HANDICAP = 1e-5
"""A degenerate fit must gain this share of the error over a bounded one to be preferred."""

_ROUND, _ROUNDS, _RACE_ROUNDS = 8, 12, 2
"""A new fit descends in rounds of so many steps: at most the second number of them, or the third
after a race. Its winner is either nearly there or in a swamp, from which regrowing is quicker."""

_CRAWL = 0.01
"""A round that gains less than this share of the error will not mend a fit of many terms."""

_RETURNED = 0.99
"""A regrown fit that has each term of the best one at this congruence is on its way back to it."""

_HORIZON = 10
"""A fit is given up if this many more rounds like its last would not make it the best."""

_RIVAL_ERROR, _SAME_TERM, _MOST_RIVALS = 1.1, 0.95, 5
"""Other optima are kept up to this ratio of errors, if a term's congruence is below the field's
usual threshold, and only so many."""


def search(problem: Problem, whole: Problem, first: Fit | None, run: Run, budget: float) -> Fit:
    """Return the best fit found of `problem`, which may be a compression of `whole`.

    `first` is the best so far, if there is one.

    Fresh starts alternate with attempts to regrow the best fit so far, which mend a fit that
    has only a few terms wrong. The residual of measured data seldom looks like noise, so the
    search also ends when several fresh starts come to the same fit.
    """
    state = _Search(problem, whole, run, budget)
    if first:
        state.consider(first)
        if state.grade == Judgement.PASSED or run.expired:
            return state.outcome()
        if first.status == Status.ITERATION_LIMIT and suits_race(problem):
            state.fits.clear()  # it had too few steps to be an optimum
    limit = run.work + budget * (_CROWDED_BUDGET if state.rung else _BUDGET)
    for count, attempt in enumerate(state.attempts(), start=1):
        state.make(attempt)
        is_spent = run.work >= limit and count >= _LEAST_ATTEMPTS * budget
        is_sure = state.repeats + state.is_cornered >= (Judgement.PASSED - state.grade) * budget
        if is_sure or is_spent or count >= _MOST_ATTEMPTS * budget or run.expired:
            break
    return state.outcome()


def is_at_frontier(problem: Problem) -> bool:
    """Whether there are so many terms that descents seldom find them, though they may be unique."""
    least = max(MANY_TERMS, 2 * max(problem.tensor.shape), _FRONTIER * math.sqrt(problem.equations))
    return problem.rank > least and _CROWDED < problem.parameters / problem.equations < 1


class _Attempt(NamedTuple):
    """A way to get a start. Only one that `is_fresh` can confirm the best fit."""

    name: str
    start: Callable[[], Outcome]
    is_fresh: bool = True


class _Search:
    """The fits so far, and the portfolio of methods, so that one kind of stall does not repeat."""

    def __init__(self, problem: Problem, whole: Problem, run: Run, budget: float) -> None:
        self.problem, self.whole, self.run, self.budget = problem, whole, run, budget
        load = whole.parameters / whole.equations
        self.rung = (load >= _CROWDED) + (load >= _VERY_CROWDED) if load < 1 else 0
        self.fits: list[Fit] = []
        self.grade, self.starts, self.repeats = Judgement.DOUBTFUL, 0, 0
        self.best: Fit | None = None
        is_counts = not (problem.loss.is_least_squares or problem.loss.is_reweighted)
        self.growth = "grow and merge" if is_counts else "grow and prune"
        self.has_gained = self.has_ties = self.has_raced = False
        self.is_cornered = False
        """Whether neither a race nor regrowing has beaten the best fit. That is worth a repeat."""

    def attempts(self) -> Iterator[_Attempt]:
        """Yield attempts for ever, each chosen in the light of those before."""
        problem, is_mended = self.problem, False
        if self.best and problem.rank > MANY_TERMS and _cost(problem, self.best) < _WORTH_MENDING:
            yield self._regrowth()
        if is_at_frontier(self.whole) and not problem.demands:
            yield from self._annealings()
        for turn in itertools.count():
            if self.has_ties and turn % _STEADY_TURNS:
                yield _Attempt("steady ridge", lambda: Outcome(steady_start(problem, self.run)))
                continue
            if suits_race(problem) and turn % (2 if problem.constraints else _RACE_TURNS) == 0:
                yield _Attempt("race", lambda: race(problem, self.run))
            else:
                yield _Attempt(self.growth, self._fresh_start)
            # Among few terms, a second try at mending the same fit finds what the first did.
            if self.has_gained or not is_mended or problem.rank > _FEW_TERMS:
                yield self._regrowth()
                is_mended = not self.has_gained

    def _annealings(self) -> Iterator[_Attempt]:
        """Yield spells of Langevin dynamics, which suit terms of like weights, between others."""
        dynamics = Langevin(self.problem, self.run)

        def quenched(rounds: int) -> Outcome:
            return self._grown(_QUENCH, dynamics.settle(rounds))

        yield _Attempt("Langevin", lambda: quenched(_FIRST_SPELL))
        yield _Attempt(self.growth, self._fresh_start)
        yield self._regrowth()
        for _ in range(math.ceil(_LATER_SPELLS * self.budget)):
            yield _Attempt("Langevin", lambda: quenched(_LATER_SPELL), is_fresh=False)

    def make(self, attempt: _Attempt) -> None:
        """Descend from an attempt's start, and take note of where that ends."""
        problem, run, outcome = self.problem, self.run, attempt.start()
        fit = Fit(outcome.winner, math.nan, Status.ITERATION_LIMIT)
        if _repeats_among(outcome.votes) >= Judgement.PASSED * self.budget:
            fit = fit._replace(error=problem.error_of(fit.cp))
        if not problem.relative(fit.error) > _INEXACT:  # else it is sure, and the polish will do
            rounds = _RACE_ROUNDS if outcome.starts > 1 else _ROUNDS
            fit = _contender(problem, fit.cp, self.best, run, rounds, attempt.is_fresh)
        fit = without_redundant_terms(problem, run.finish(attempt.name, problem, fit), run)
        # So close to the data, all starts of a race may share a swamp that a spare term has made.
        votes = outcome.votes if problem.relative(fit.error) > _INEXACT else 1
        self.consider(fit, votes * attempt.is_fresh)
        self.starts += (outcome.starts - 1) * attempt.is_fresh
        self.fits += outcome.others
        self.has_raced |= outcome.starts > 1
        is_in_vain = self.is_cornered or (self.has_raced and not attempt.is_fresh)
        self.is_cornered = is_in_vain and not self.has_gained

    def consider(self, fit: Fit, votes: int = 1) -> None:
        """Take note of a fit at which `votes` independent starts have arrived."""
        problem, best = self.problem, self.best
        gain = _gain(problem, best, fit) if best else 1.0
        self.has_gained = gain > SAME_ERROR
        if self.has_gained:
            self.repeats = _repeats_among(votes)
        elif gain > -SAME_ERROR and best and votes:
            if self._is_tie(best, fit):
                self.has_ties = True
            else:
                self.repeats += 1 + _repeats_among(votes)
        elif votes:
            twins = (old for old in self.fits if abs(_gain(problem, old, fit)) < _TIED_ERROR)
            self.has_ties |= any(self._is_tie(old, fit) for old in twins)
        if gain > 0:
            self.best, self.grade = fit, judge(problem, fit, self.run, self.whole)
        self.starts += votes > 0
        self.fits.append(fit)

    def _is_tie(self, old: Fit, fit: Fit) -> bool:
        """Whether overcomplete fits of the same error have other terms, as symmetries cause."""
        problem = self.problem
        is_plain = problem.loss.is_least_squares and not (problem.constraints or problem.ridge)
        is_overcomplete = problem.rank > max(self.whole.tensor.shape)
        return is_plain and is_overcomplete and bool(distinct_fits([old, fit]))

    def outcome(self) -> Fit:
        """Return the best fit, with the record of the search."""
        assert self.best is not None
        is_doubtful = self.grade == Judgement.DOUBTFUL and not self.repeats
        others = _others(self.problem, self.best, self.fits)
        record = SearchRecord(self.starts, self.repeats + 1, others, is_doubtful)
        return self.best._replace(search=record)

    def _fresh_start(self) -> Outcome:
        schedule, self.rung = _fresh_schedule(self.problem, self.rung), self.rung + 1
        return self._grown(schedule, None)

    def _regrowth(self) -> _Attempt:
        cp = self.best.cp if self.best else None
        return _Attempt(self.growth, lambda: self._grown(_REGROW, cp), is_fresh=False)

    def _grown(self, schedule: Schedule, start: CP | None) -> Outcome:
        problem = self.problem
        if not (problem.loss.is_least_squares or problem.loss.is_reweighted):
            return Outcome(grow_and_merge(problem, self.run, start))
        squares = problem.as_least_squares(self.best.cp if self.best else None)
        return Outcome(grow_and_prune(squares, schedule, self.run, start))


def _repeats_among(votes: int) -> int:
    return int(max(votes - 1, 0) / _VOTES_A_REPEAT)


def _contender(
    problem: Problem, start: CP, best: Fit | None, run: Run, rounds: int, is_fresh: bool
) -> Fit:
    """Descend for as long as that can change how the fit compares with the best one."""
    descent = descend(problem, start, run, damping=1e-4)
    target = _cost(problem, best) if best else math.inf
    error = descent.rough_cost
    for _ in range(rounds):
        before = error
        error = descent.advance(_ROUND).rough_cost
        fall = before - error
        crawling = fall < (_CRAWL if problem.rank > MANY_TERMS else SAME_ERROR / _HORIZON) * error
        hopeless = error - _HORIZON * fall > target * (1 + SAME_ERROR)
        repeated = abs(error - target) + fall < 0.5 * SAME_ERROR * error
        if descent.converged or crawling or hopeless or repeated or run.expired:
            break
        if best and not is_fresh and error > target and _has_returned(descent.model, best.cp):
            break
    return with_degeneracy(problem, descent.fit())


def _has_returned(regrown: CP, best: CP) -> bool:
    return bool(congruences(regrown, best).max(axis=0).min() > _RETURNED)


def _cost(problem: Problem, fit: Fit) -> float:
    return problem.cost(fit.error, fit.cp)


def _gain(problem: Problem, old: Fit, new: Fit) -> float:
    """Return the relative fall in error, counting against a degenerate fit that gains little."""
    before, after = (
        _cost(problem, fit) * (1 + _DEGENERATE_HANDICAP * (fit.status == Status.DEGENERATE))
        for fit in (old, new)
    )
    return (before - after) / max(before, after, sys.float_info.min)


def _others(problem: Problem, best: Fit, fits: list[Fit]) -> tuple[Fit, ...]:
    near = [fit for fit in fits if fit is not best and fit.error <= _RIVAL_ERROR * best.error]
    return distinct_fits([best, *sorted(near, key=lambda fit: _cost(problem, fit))])


def distinct_fits(fits: list[Fit]) -> tuple[Fit, ...]:
    """Return the fits after the first that have a term which no earlier one has."""
    kept = fits[:1]
    for fit in fits[1:]:
        overlaps = (congruences(fit.cp, other.cp) for other in kept)
        if all(
            min(np.max(c, axis=0).min(), np.max(c, axis=1).min()) < _SAME_TERM for c in overlaps
        ):
            kept.append(fit)
        if len(kept) > _MOST_RIVALS:
            break
    return tuple(kept[1:])


def _fresh_schedule(problem: Problem, rung: int) -> Schedule:
    if problem.rank > _FEW_TERMS:
        return _LADDER[min(rung, len(_LADDER) - 1)]
    return _LADDER[0]._replace(ridge=_RIDGES[rung % len(_RIDGES)])
