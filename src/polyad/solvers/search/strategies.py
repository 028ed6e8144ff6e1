"""The table of ways to escape a local optimum. `benchmarks/ablation.py` shows what needs each."""

import math
from dataclasses import replace

import numpy as np

from polyad.algebra.cp import CP, normalized, placed_like
from polyad.algebra.namespace import HostArray
from polyad.runtime.threads import map_threads
from polyad.solvers.base import Fit, Problem, Run, Status
from polyad.solvers.compressed import Compressed
from polyad.solvers.constraints import feasible
from polyad.solvers.local.alternation import Sweeps
from polyad.solvers.local.compiled import compiled_work, compiles, short_sweeps, sweeps
from polyad.solvers.local.descent import SEARCH_TOLERANCE, descend
from polyad.solvers.local.levenberg_marquardt import Descent
from polyad.solvers.search.grow_and_prune import grow_and_prune
from polyad.solvers.search.langevin import Langevin
from polyad.solvers.search.loop import Search, Strategy
from polyad.solvers.search.race import MANY_TERMS, Finish, is_crowded, is_worth_threads, race
from polyad.solvers.search.redundant_terms import without_redundant_terms
from polyad.solvers.search.stand_ins import whitened, with_gaps_filled
from polyad.solvers.search.starts import MILD_RIDGE, STRONG_RIDGE, obeying, random_start

_STARTS = 12
"""With this many, an optimum that one start in five reaches is missed once in fifteen races."""

_RACE_WORK = 1e8
"""The most work in one sweep of all the starts. A race makes about two hundred."""

_RIDGE, _WEAK_RIDGE = 0.1, 0.003
"""Crowded terms find their places under the first. Measured data often has its best optimum where
only the second leads."""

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


def suits_sweeps(problem: Problem) -> bool:
    """Whether compiled sweeps converge sooner than Gauss-Newton steps, which cost hundreds each."""
    is_few = problem.rank <= MANY_TERMS
    return is_few and problem.loss.is_least_squares and compiles(problem, problem.rank)


def suits_race(problem: Problem) -> bool:
    """Whether sweeps are so short that a dozen starts are cheap."""
    return suits_sweeps(problem) and _STARTS * compiled_work(problem, problem.rank) <= _RACE_WORK


def is_at_frontier(problem: Problem) -> bool:
    """Whether there are so many terms that descents seldom find them, though they may be unique."""
    least = _FRONTIER * math.sqrt(problem.equations * problem.fraction)
    return is_crowded(problem) and problem.rank > least


def _descended(state: Search, start: CP) -> Finish:
    """Descend from a start, for as long as that can change how it compares with the best fit."""
    problem, run, best = state.problem, state.run, state.best
    finish = None
    if suits_sweeps(problem):
        (finish,) = race([short_sweeps(problem, start, run, SEARCH_TOLERANCE)], best)
        start = finish.fit.cp
    if not (finish and finish.is_optimum):
        descent = descend(problem, start, run, damping=1e-4)
        if isinstance(descent, Sweeps) and problem.rank > MANY_TERMS and problem.has_tangents:
            descent = Descent(problem, descent.advance(1).model, run, tol=SEARCH_TOLERANCE)
        (finish,) = race([descent], best)
    return finish._replace(fit=without_redundant_terms(problem, finish.fit, run))


def _raced(state: Search, ridges: HostArray, hold: int) -> list[Finish]:
    """Race random starts, each of which opens under a ridge that then fades."""
    problem, run = state.problem, state.run
    starts = [random_start(problem, problem.rank, run) for _ in ridges]
    descents = [sweeps(problem, cp, replace(run, work=0.0), tol=SEARCH_TOLERANCE) for cp in starts]
    pairs = list(zip(descents, ridges, strict=True))
    map_threads(
        lambda pair: pair[0].hold(pair[1], hold).fade(pair[1]), pairs, is_worth_threads(problem)
    )
    winner, *others = race(descents)
    run.work += sum(descent.run.work for descent in descents)
    return [_descended(state, winner.fit.cp)._replace(starts=winner.starts), *others]


def _race(state: Search, _: int) -> list[Finish]:
    count = math.ceil(_STARTS * min(state.budget, 1))
    return _raced(state, np.geomspace(_WEAK_RIDGE, STRONG_RIDGE, count), 0)


def _steady_ridge(state: Search, _: int) -> list[Finish]:
    """Structured tensors, such as those of matrix products, have approximations by diverging terms
    that draw in other starts. A ridge that stays until the terms have settled bars the way."""
    return _raced(state, np.full(_STARTS, MILD_RIDGE), 2 * _HOLD)


def _squares(state: Search) -> Problem:
    """Return what is grown: counts as they are, and any other loss as its least squares."""
    problem, best = state.problem, state.best
    return problem if problem.loss.is_poisson else problem.as_least_squares(best and best.cp)


def _grown(
    state: Search, easier: Compressed, ridge: float, hold: int = 0, start: CP | None = None
) -> Finish:
    """Grow and prune on a stand-in for the problem, then descend on the problem itself."""
    cp = grow_and_prune(easier.problem, state.run, ridge, hold, start)
    return _descended(state, obeying(state.problem, normalized(easier.expand(cp))))


def _grow(state: Search, earlier: int) -> list[Finish]:
    """Among many terms each attempt is more patient. Among few, each ridge reaches other basins."""
    if state.problem.rank > MANY_TERMS:
        ridge, hold = _RIDGE, _HOLD * 2**earlier // (1 if is_crowded(state.whole) else 4)
    else:
        ridge, hold = (_RIDGE, MILD_RIDGE, _WEAK_RIDGE)[earlier % 3], 0
    stand_in = with_gaps_filled if earlier % 2 else whitened  # which gives up signs and bounds
    return [_grown(state, stand_in(_squares(state)), ridge, hold)]


def _regrow(state: Search, _: int) -> list[Finish]:
    assert state.best is not None
    return [_grown(state, with_gaps_filled(_squares(state)), MILD_RIDGE, start=state.best.cp)]


def _suits_langevin(state: Search) -> bool:
    return state.whole.demands <= {"missing values", "nonnegative"} and is_at_frontier(state.whole)


def _langevin(state: Search, earlier: int) -> list[Finish]:
    if not earlier:
        easier = whitened(state.problem)
        state.kept["Langevin"] = easier, Langevin(easier.problem, state.run)
    easier, dynamics = state.kept["Langevin"]
    start = feasible(easier.problem, dynamics.settle(_LANGEVIN_ROUNDS * (1 + bool(earlier))))
    start = placed_like(start, easier.problem.tensor.prototype)
    return [_grown(state, easier, _RIDGE, start=start)._replace(starts=int(not earlier))]


STRATEGIES = (
    Strategy("race", lambda s: suits_race(s.problem), _race),
    Strategy("regrow", lambda s: s.best is not None and not s.is_mended, _regrow, mends=True),
    Strategy("Langevin", _suits_langevin, _langevin),
    Strategy(
        "steady ridge", lambda s: s.has_ties and compiles(s.problem, s.problem.rank), _steady_ridge
    ),
    Strategy("grow and prune", lambda s: True, _grow),
)
