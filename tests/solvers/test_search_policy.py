"""The loop of the search, with strategies that only report made-up fits."""

import itertools
import math

import numpy as np
import pytest

from polyad import CP
from polyad.solvers.base import Fit, Problem, Run, Status
from polyad.solvers.search import loop
from polyad.solvers.search.judge import Judgement
from polyad.solvers.search.loop import Search, Strategy
from polyad.solvers.search.race import Finish
from polyad.tensors.dense import DenseTensor

PASSING = 0.1


@pytest.fixture(autouse=True)
def judge_by_error(monkeypatch):
    def judge(problem, fit, run, whole):
        return Judgement.PASSED if fit.error <= PASSING else Judgement.DOUBTFUL

    monkeypatch.setattr(loop, "judge", judge)


def fit_at(error):
    """Fits of the same error have the same term, and others an unrelated one."""
    vector = np.random.default_rng(round(1e6 * error)).standard_normal((20, 1))
    return Fit(CP(np.ones(1), [vector / np.linalg.norm(vector)] * 3), error, Status.CONVERGED)


def fake(name, errors, work=1.0, starts=1, applies=lambda _: True, mends=False):
    errors = itertools.chain(errors, itertools.count(50))

    def attempt(state, _):
        state.run.work += work
        return [Finish(fit_at(next(errors)), starts)]

    return Strategy(name, applies, attempt, mends)


def mending(errors):
    return fake("mend", errors, applies=lambda s: s.best and not s.is_mended, mends=True)


def searched(*strategies, budget=1.0, deadline=math.inf):
    problem = Problem(DenseTensor(np.ones((20, 20, 20))), 1)
    run = Run(np.random.default_rng(0), deadline)
    fit = Search(problem, problem, run, budget).go(strategies)
    return fit, [stage.name for stage in run.stages]


def test_a_fit_that_passes_ends_the_search():
    fit, names = searched(fake("a", [3, 2, PASSING]))
    assert (fit.error, len(names), fit.search.is_doubtful) == (PASSING, 3, False)


def test_a_fit_must_recur_and_withstand_mending():
    fit, names = searched(fake("a", [2], starts=5), mending([2]))
    assert names == ["a", "mend"]
    assert (fit.search.hits, fit.search.starts, fit.search.is_doubtful) == (5, 5, False)


def test_a_mended_fit_must_recur_anew():
    fit, names = searched(fake("a", [2, 1], starts=5), mending([1, 1]))
    assert (fit.error, names.count("a"), fit.search.hits) == (1, 2, 5)


def test_coming_back_to_the_best_fit_confirms_nothing():
    fit, names = searched(fake("a", [2]), fake("mend", itertools.repeat(2), mends=True))
    assert fit.search.is_doubtful
    assert len(names) == loop._MOST_ATTEMPTS


@pytest.mark.parametrize(("budget", "hits"), [(1, 3), (3, 7)])
def test_the_budget_scales_how_often_a_fit_must_recur(budget, hits):
    fit, _ = searched(fake("a", itertools.repeat(2)), mending([2]), budget=budget)
    assert fit.search.hits == hits


def test_strategies_share_the_work_and_one_that_does_not_apply_gets_none():
    never = fake("never", [], applies=lambda _: False)
    _, names = searched(never, fake("dear", [], work=5e6), fake("cheap", [], work=1e6))
    assert names[:12] == 2 * ["dear", *5 * ["cheap"]]


def test_the_search_ends_with_its_work_or_its_time_but_always_has_a_fit():
    assert searched(fake("a", [], work=10 * loop._BUDGET), mending([60]))[1] == ["a", "mend"]
    assert searched(fake("a", []), mending([]), deadline=0.0)[1] == ["a"]


def test_rivals_are_distinct_and_nearly_as_good():
    fit, _ = searched(fake("a", [2.1, 2.05, 2.1, 3, 2]))
    assert [rival.error for rival in fit.search.others] == [2.05, 2.1]
