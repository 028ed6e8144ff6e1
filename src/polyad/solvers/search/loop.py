"""Try strategies in turn, until a fit passes the residual test or recurs."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from polyad.solvers.base import Fit, Problem, Run, SearchRecord, Status
from polyad.solvers.search.judge import Judgement, judge
from polyad.solvers.search.race import SAME_ERROR, Finish, have_met, is_crowded

_BUDGET, _CROWDED_BUDGET = 4e10, 2e11
"""Multiplications that a search may spend: a second or two, and more on a crowded problem."""

_LEAST_ATTEMPTS, _MOST_ATTEMPTS = 2, 24
"""Whatever the work, one start is mended once, and tiny problems do not go on for ever."""

_RIVAL_ERROR, _SAME_TERM, _MOST_RIVALS = 1.1, 0.95, 5
"""Other optima are kept up to this ratio of errors, if a term's congruence is below the field's
usual threshold, and only so many."""


class Strategy(NamedTuple):
    """A way to get new fits, and when it is worth trying."""

    name: str
    applies: Callable[["Search"], bool]
    attempt: Callable[["Search", int], list[Finish]]
    """Given the number of its earlier attempts, returns where its starts ended, the best first."""
    mends: bool = False
    """Whether it starts from the best fit. Its coming back there confirms nothing."""


@dataclass
class Search:
    """The fits so far of `problem`, which may be a compression of `whole`."""

    problem: Problem
    whole: Problem
    run: Run
    budget: float = 1.0
    """Scales the work that may be spent, and how often a fit must recur."""
    finishes: list[Finish] = field(default_factory=list)
    best: Fit | None = None
    grade: Judgement = Judgement.DOUBTFUL
    hits: int = 0
    """The independent starts that have reached the best fit."""
    is_mended: bool = False
    """Whether an attempt to mend the best fit has failed to improve it."""
    has_ties: bool = False
    """Whether overcomplete fits of the same error have other terms, as symmetries cause."""
    kept: dict[str, Any] = field(default_factory=dict)
    """What a strategy carries from one attempt to the next."""

    def go(self, strategies: Sequence[Strategy]) -> Fit:
        """Return the best fit, with the record of the search.

        Of the strategies that apply, the one that has spent the least work goes next, and on a tie
        the first. So none that is dear or useless on a problem can starve the one that solves it.
        """
        run, tries, spent = self.run, Counter[str](), Counter[str]()
        limit = self.budget * (_CROWDED_BUDGET if is_crowded(self.whole) else _BUDGET)
        while not (
            self.best and (run.expired or self._is_over(tries.total(), spent.total() / limit))
        ):
            if not (open_ := [strategy for strategy in strategies if strategy.applies(self)]):
                break
            if self._has_recurred:
                open_ = [strategy for strategy in open_ if strategy.mends] or open_
            strategy, before = min(open_, key=lambda row: spent[row.name]), run.work
            finishes = strategy.attempt(self, tries[strategy.name])
            run.finish(strategy.name, self.problem, finishes[0].fit)
            self.is_mended |= strategy.mends
            for finish in finishes:
                self.consider(finish._replace(starts=0) if strategy.mends else finish)
            tries[strategy.name] += 1
            spent[strategy.name] += round(run.work - before)
        return self._outcome()

    def consider(self, finish: Finish) -> None:
        """Take note of where some starts ended."""
        fit, best = finish.fit, self.best
        gain = self._gain(best, fit) if best else 1.0
        alike = (old.fit for old in self.finishes if abs(self._gain(old.fit, fit)) < SAME_ERROR)
        self.has_ties |= any(self._is_tie(old, fit) for old in alike)
        if best and (abs(gain) < SAME_ERROR or have_met(fit.cp, best.cp)):
            self.hits += 0 if self._is_tie(best, fit) else finish.starts
        elif gain > 0:
            self.hits, self.is_mended = finish.starts, False
        if gain > 0:
            self.best, self.grade = fit, judge(self.problem, fit, self.run, self.whole)
        self.finishes.append(finish)

    @property
    def _has_recurred(self) -> bool:
        """The residual of measured data seldom looks like noise, so agreement must do instead."""
        return self.hits > (Judgement.PASSED - self.grade) * self.budget

    def _is_over(self, attempts: int, share_spent: float) -> bool:
        # All starts of one kind may share a blind spot, such as a term that is split in two.
        is_sure = self.grade == Judgement.PASSED or (self._has_recurred and self.is_mended)
        least = _LEAST_ATTEMPTS if share_spent >= 1 else _MOST_ATTEMPTS
        return is_sure or attempts >= least * self.budget

    def _is_tie(self, old: Fit, fit: Fit) -> bool:
        problem = self.problem
        is_plain = problem.loss.is_least_squares and not (problem.constraints or problem.ridge)
        is_overcomplete = problem.rank > max(self.whole.tensor.shape)
        return is_plain and is_overcomplete and not have_met(old.cp, fit.cp, _SAME_TERM)

    def _cost(self, fit: Fit) -> float:
        """A degenerate fit must be clearly better than a bounded one to be preferred."""
        handicap = 1 + SAME_ERROR * (fit.status == Status.DEGENERATE)
        return handicap * self.problem.cost(fit.error, fit.cp)

    def _gain(self, old: Fit, new: Fit) -> float:
        """Return the relative fall in cost from one fit to another."""
        before, after = self._cost(old), self._cost(new)
        return (before - after) / max(before, after, sys.float_info.min)

    def _outcome(self) -> Fit:
        best = self.best
        assert best is not None
        optima = (finish.fit for finish in self.finishes if finish.is_optimum)
        near = sorted((f for f in optima if f.error <= _RIVAL_ERROR * best.error), key=self._cost)
        starts, hits = sum(finish.starts for finish in self.finishes), max(self.hits, 1)
        is_doubtful = self.grade == Judgement.DOUBTFUL and hits == 1
        record = SearchRecord(starts, hits, _distinct_fits([best, *near]), is_doubtful)
        return best._replace(search=record)


def _distinct_fits(fits: list[Fit]) -> tuple[Fit, ...]:
    """Return the fits after the first that have a term which no earlier one has."""
    kept = fits[:1]
    for fit in fits[1:]:
        if len(kept) <= _MOST_RIVALS and not any(have_met(fit.cp, k.cp, _SAME_TERM) for k in kept):
            kept.append(fit)
    return tuple(kept[1:])
