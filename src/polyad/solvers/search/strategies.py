"""The table of ways to escape a local optimum. `benchmarks/ablation.py` shows what needs each."""

import math
from dataclasses import replace

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.runtime.threads import map_threads
from polyad.solvers.base import CALL_COST, Fit, Problem, Run, Status
from polyad.solvers.local.compiled import compiled_work, compiles, sweeps
from polyad.solvers.local.descent import SEARCH_TOLERANCE, descend
from polyad.solvers.search.grow_and_prune import FADING, grow_and_prune
from polyad.solvers.search.langevin import Langevin
from polyad.solvers.search.loop import Search, Strategy
from polyad.solvers.search.race import MANY_TERMS, Finish, is_crowded, race
from polyad.solvers.search.redundant_terms import without_redundant_terms
from polyad.solvers.search.starts import random_start

_STARTS = 12
"""With this many, an optimum that one start in five reaches is missed once in fifteen races."""

_RACE_WORK = 1e8
"""The most work in one sweep of all the starts. A race makes about two hundred."""

_WEAK_RIDGE, _STRONG_RIDGE = 0.003, 0.3
"""The first ridges of a race span this range. Terms that are alike or uneven need a strong one, and
measured data often has its best optimum where only a weak one leads."""

_RIDGE, _MILD_RIDGE = 0.1, 0.02
"""The first ridge of a single start; and one under which a fit keeps its stronger terms."""

_HOLD = 100
"""Sweeps under a steady ridge in which crowded terms usually find their places."""

_FRONTIER = 1.2
"""From this rank, over the root of the number of entries, growing and pruning is slow or fails."""

_LANGEVIN_ROUNDS = 12
"""Rounds between two descents. The wait for the terms to lock in doubles every few ranks."""


def search(problem: Problem, whole: Problem, first: Fit | None, run: Run, budget: float) -> Fit:
    """Return the best fit found of `problem`, a compression of `whole`. `first` is one so far."""
    state = Search(problem, whole, run, budget)
    if first:
        state.consider(Finish(first, is_optimum=first.status == Status.CONVERGED))
    return state.go(STRATEGIES)


def suits_race(problem: Problem) -> bool:
    """Whether sweeps are so short that a dozen starts cost less than one with extra terms."""
    rank, is_served = problem.rank, problem.loss.is_least_squares
    is_small = rank <= MANY_TERMS and _STARTS * compiled_work(problem, rank) <= _RACE_WORK
    return is_served and is_small and compiles(problem, rank)


def is_at_frontier(problem: Problem) -> bool:
    """Whether there are so many terms that descents seldom find them, though they may be unique."""
    return is_crowded(problem) and problem.rank > _FRONTIER * math.sqrt(problem.equations)


def _descended(state: Search, start: CP) -> Finish:
    """Descend from a start, for as long as that can change how it compares with the best fit."""
    problem, run, best = state.problem, state.run, state.best
    finish = None
    if suits_race(problem):  # on a tiny core, hundreds of sweeps cost what one other step does
        descent = sweeps(problem, start, run, tol=SEARCH_TOLERANCE)
        descent.sweeps *= math.ceil(CALL_COST / compiled_work(problem, problem.rank) / 2)
        (finish,) = race([descent], best)
        start = finish.fit.cp
    if not (finish and finish.is_optimum):
        (finish,) = race([descend(problem, start, run, damping=1e-4)], best)
    return finish._replace(fit=without_redundant_terms(problem, finish.fit, run))


def _raced(state: Search, ridges: HostArray, hold: int) -> list[Finish]:
    """Race random starts, each of which opens under a ridge that then fades."""
    problem, run = state.problem, state.run
    starts = [random_start(problem, problem.rank, run) for _ in ridges]
    descents = [sweeps(problem, cp, replace(run, work=0.0), tol=SEARCH_TOLERANCE) for cp in starts]
    pairs = list(zip(descents, ridges, strict=True))
    map_threads(lambda pair: pair[0].hold(pair[1], hold).fade(pair[1], FADING), pairs)
    winner, *others = race(descents)
    run.work += sum(descent.run.work for descent in descents)
    return [_descended(state, winner.fit.cp)._replace(starts=winner.starts), *others]


def _race(state: Search, _: int) -> list[Finish]:
    count = math.ceil(_STARTS * min(state.budget, 1))
    return _raced(state, np.geomspace(_WEAK_RIDGE, _STRONG_RIDGE, count), 0)


def _steady_ridge(state: Search, _: int) -> list[Finish]:
    """Structured tensors, such as those of matrix products, have approximations by diverging terms
    that draw in other starts. A ridge that stays until the terms have settled bars the way."""
    return _raced(state, np.full(_STARTS, _MILD_RIDGE), 2 * _HOLD)


def _squares(state: Search) -> Problem:
    """Return what is grown: counts as they are, and any other loss as its least squares."""
    problem, best = state.problem, state.best
    return problem if problem.loss.is_poisson else problem.as_least_squares(best and best.cp)


def _grow(state: Search, earlier: int) -> list[Finish]:
    """Among many terms each attempt is more patient. Among few, each ridge reaches other basins."""
    if state.problem.rank > MANY_TERMS:
        ridge, hold = _RIDGE, _HOLD * 2**earlier // (1 if is_crowded(state.whole) else 4)
    else:
        ridge, hold = (_RIDGE, _MILD_RIDGE, _WEAK_RIDGE)[earlier % 3], 0
    return [_descended(state, grow_and_prune(_squares(state), state.run, ridge, hold))]


def _regrow(state: Search, _: int) -> list[Finish]:
    assert state.best is not None
    start = grow_and_prune(_squares(state), state.run, _MILD_RIDGE, start=state.best.cp)
    return [_descended(state, start)]


def _langevin(state: Search, earlier: int) -> list[Finish]:
    if not earlier:
        state.kept["Langevin"] = Langevin(state.problem, state.run)
    start = state.kept["Langevin"].settle(_LANGEVIN_ROUNDS * (1 + bool(earlier)))
    finish = _descended(state, grow_and_prune(state.problem, state.run, _MILD_RIDGE, start=start))
    return [finish._replace(starts=int(not earlier))]


STRATEGIES = (
    Strategy("race", lambda s: suits_race(s.problem), _race),
    Strategy("regrow", lambda s: s.best is not None and not s.is_mended, _regrow, mends=True),
    Strategy("Langevin", lambda s: is_at_frontier(s.whole) and not s.problem.demands, _langevin),
    Strategy(
        "steady ridge", lambda s: s.has_ties and compiles(s.problem, s.problem.rank), _steady_ridge
    ),
    Strategy("grow and prune", lambda s: True, _grow),
)
