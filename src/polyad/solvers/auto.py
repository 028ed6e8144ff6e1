"""The staged default: compress, start cheaply, descend, judge, search if need be, polish."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import ClassVar

from polyad.algebra.cp import CP
from polyad.algebra.namespace import cast, namespace
from polyad.runtime.threads import serial_blas
from polyad.solvers.algebraic.jennrich import pencil_grouping
from polyad.solvers.base import Fit, Problem, Run, Solver, Status
from polyad.solvers.compressed import Compressed, compress
from polyad.solvers.constraints import feasible
from polyad.solvers.local.degeneracy import converge
from polyad.solvers.local.descent import (
    FULL_TOLERANCE,
    MOST_STEPS,
    SEARCH_TOLERANCE,
    alternates,
    descend,
    descend_fully,
)
from polyad.solvers.search.judge import Judgement, is_exact, judge
from polyad.solvers.search.loop import MANY_TERMS, is_at_frontier, search
from polyad.solvers.search.race import suits_race
from polyad.solvers.search.redundant_terms import without_redundant_terms
from polyad.solvers.search.starts import cheap_start, given_start
from polyad.solvers.terms import congruences

_OVERSAMPLING = 4
"""Directions kept beyond the rank, which catch what noise has turned out of the leading ones."""

_CROWDED = 0.52
"""Past this share of parameters to equations, a plain descent all but never finds the terms."""

_PENCIL_STARTS = 3
"""Even the best of a few pencils may have two close eigenvalues, and new ones cost little."""

_QUICK_STEPS, _QUICK_STEPS_OF_MANY = (6, 10), (3, 3)
"""A round that must halve the error for the first descent to go on, and the steps after the last.

A good start is either done in a few steps or visibly on its way."""

_STEPS_BEFORE_RACE = 3
"""The steps after the last round, where a race follows."""

_NEARLY_FEASIBLE = 0.98
"""The congruence that each term must keep when its negative entries are cut off."""

_WIDER_STEPS, _WIDER_STEPS_OF_MANY = 25, 3
"""Steps that the first fit gets on the wider core, to make it a fair mark for the search."""

_LOST_STEPS = 32
"""The polish where the search has failed at the frontier. Such a fit would crawl on for minutes."""

_START_BUDGET, _REWEIGHTED_STEPS = 0.5, 50
"""Under another loss: the budget's share for a least-squares start, and the steps from there."""

_SERIAL_WORK, _SERIAL_RANK = 1e7, 250
"""Below this work for a contraction, and this rank, BLAS threads cost more than they save."""

_NEGLIGIBLE = 100
"""A singular value within this many roundings of the largest is taken for zero."""


@dataclass(frozen=True, kw_only=True)
class Auto(Solver):
    """The default. It stops early where a fit is plainly right, and searches where it is not.

    With `init` it descends from there and does not search.

    Parameters
    ----------
    budget : float
        Scales the work that the search may spend, and how often a fit must recur to end it.

    Examples
    --------
    >>> import polyad
    >>> tensor, _ = polyad.datasets.make_tensor((8, 8, 8), 14, random_state=0)
    >>> result = polyad.decompose(tensor, 14, solver=polyad.solvers.Auto(budget=3), random_state=0)
    >>> result.relative_error < 1e-12
    True
    """

    name: ClassVar[str] = "auto"
    _features = None
    budget: float = 1.0

    def _solve(self, problem: Problem, run: Run) -> Fit:
        with threads_for(problem):  # once for all stages, since each change of threads has a cost
            return self._in_stages(problem, run)

    def _in_stages(self, problem: Problem, run: Run) -> Fit:
        if problem.init is not None:
            return descend_fully(problem, given_start(problem, problem.init, run), run, logged=True)
        if not problem.loss.is_least_squares:
            return self._maximise_likelihood(problem, run)
        if _is_matrix(problem):
            return run.finish("svd", problem, _truncated_svd(problem))
        small = compress(problem, problem.rank + _OVERSAMPLING, run, thorough=False)
        start, is_wide = None, False
        if _starts_free(small, problem):
            small, free, is_enough, is_wide = _free_fit(small, problem, run)
            if is_enough:
                if is_wide:  # the signs settle slowly, and the core is exact enough for that
                    free = _descended(small.problem, free.cp, MOST_STEPS, run)
                return _polish(problem, Compressed(problem), free, run)
            start = free.cp
        with threads_for(small.problem):
            first, passed = _quick_fit(small, problem, run, start)
        if first and (passed or run.expired):
            fit = first
        else:
            if not is_wide:
                small, first = _widened(problem, small, first, run)
            with threads_for(small.problem):
                fit = search(small.problem, problem, first, run, self.budget)
        done = fit.status == Status.CONVERGED and (passed or is_exact(problem, fit))
        if small.is_whole and done and not alternates(problem):
            return fit
        fit = _polish(problem, small, fit, run)
        return self._confirmed(problem, fit, run) if small.is_imputed else fit

    def _confirmed(self, problem: Problem, fit: Fit, run: Run) -> Fit:
        """Search on the observed entries alone, if a fit from imputed ones looks wrong there."""
        if run.expired or judge(problem, fit, run, problem) != Judgement.DOUBTFUL:
            return fit
        fit = search(problem, problem, fit, run, self.budget)
        return _polish(problem, Compressed(problem), fit, run)

    def _maximise_likelihood(self, problem: Problem, run: Run) -> Fit:
        """Search on the tensor itself, since only least squares can be compressed."""
        first = None
        if problem.loss.is_reweighted:
            squares = replace(self, budget=_START_BUDGET * self.budget)
            start = squares._solve(problem.as_least_squares(), run).cp
            first = converge(descend(problem, start, run), _REWEIGHTED_STEPS)
            run.finish("reweight", problem, first)
        fit = search(problem, problem, first, run, self.budget)
        return _polish(problem, Compressed(problem), fit, run)


def _widened(
    problem: Problem, small: Compressed, fit: Fit | None, run: Run
) -> tuple[Compressed, Fit | None]:
    """Move to a wider and more accurate core, where the first one lost anything."""
    is_lossy = bool(small.problem.discarded)
    wider = _wide_core(problem, run) if is_lossy else small
    if fit is None:
        return wider, None
    start, core = wider.project(small.expand(fit.cp)) if is_lossy else fit.cp, wider.problem
    if suits_race(core):
        return wider, Fit(start, core.error_of(start), Status.ITERATION_LIMIT) if is_lossy else fit
    steps = _WIDER_STEPS if problem.rank <= MANY_TERMS else _WIDER_STEPS_OF_MANY * is_lossy
    return wider, _descended(core, start, steps, run) if steps else fit


def _wide_core(problem: Problem, run: Run) -> Compressed:
    return compress(problem, 2 * problem.rank + _OVERSAMPLING, run, thorough=True)


def _descended(problem: Problem, start: CP, steps: int, run: Run) -> Fit:
    with threads_for(problem):
        descent = descend(problem, start, run)
        fit = run.finish(descent.name, problem, converge(descent, steps))
        return without_redundant_terms(problem, fit, run)


def threads_for(problem: Problem) -> AbstractContextManager[None]:
    """Use one BLAS thread unless the products are large enough to share."""
    small = problem.tensor.work * problem.rank < _SERIAL_WORK
    return serial_blas(small and problem.rank < _SERIAL_RANK)


def _is_crowded(problem: Problem) -> bool:
    overcomplete = problem.rank > max(MANY_TERMS, 2 * max(problem.tensor.shape))
    return overcomplete and _CROWDED < problem.parameters / problem.equations < 1


def _starts_free(small: Compressed, whole: Problem) -> bool:
    is_plain = not (whole.tensor.is_weighted or whole.tied_modes or _is_crowded(whole))
    return small.free is not None and is_plain and alternates(whole)


def _free_fit(small: Compressed, whole: Problem, run: Run) -> tuple[Compressed, Fit, bool, bool]:
    """Fit a core without the constraints, which is far cheaper where a mode is long.

    If that passes the residual test and all but obeys them, no feasible fit is better. Returns the
    last compression, the fit made feasible, whether that is so, and whether the core was widened.
    """
    core = small.free
    assert core is not None
    with threads_for(core.problem):
        fit, passed = _quick_fit(core, whole, run)
    assert fit is not None
    free, is_wide = core.expand(fit.cp), not passed and bool(core.problem.discarded)
    if is_wide:
        small = _wide_core(whole, run)
        if small.free:
            core = small.free
            fit = _descended(core.problem, core.project(free), 2 * _WIDER_STEPS, run)
            free, passed = (
                core.expand(fit.cp),
                judge(core.problem, fit, run, whole) == Judgement.PASSED,
            )
    cp = feasible(whole, free)
    is_enough = passed and congruences(cp, free).diagonal().min() > _NEARLY_FEASIBLE
    return small, fit._replace(cp=cp), bool(is_enough), is_wide


def _quick_fit(
    small: Compressed, whole: Problem, run: Run, start: CP | None = None
) -> tuple[Fit | None, bool]:
    """Descend from a cheap start, and say whether the result passes the residual test."""
    if _is_crowded(whole):
        return None, False
    problem, fits = small.problem, []
    pencil = not problem.tensor.is_weighted and pencil_grouping(problem.tensor.shape, problem.rank)
    steps, more = _QUICK_STEPS if problem.rank <= MANY_TERMS else _QUICK_STEPS_OF_MANY
    is_raced = suits_race(problem)  # which costs about what more steps and more pencils would
    more = _STEPS_BEFORE_RACE if is_raced else more
    for _ in range(_PENCIL_STARTS if pencil and not (is_raced or start) else 1):
        first = start or cheap_start(problem, run, small.free)
        tol = SEARCH_TOLERANCE if alternates(problem) else FULL_TOLERANCE
        descent = descend(problem, first, run, tol=tol, damping=1e-4)
        fit = converge(descent.advance_while_falling(steps, 0.5), more)
        fits.append(without_redundant_terms(problem, run.finish(descent.name, problem, fit), run))
        grade = judge(problem, fits[-1], run, whole)
        if grade == Judgement.PASSED:
            return fits[-1], True
        if grade == Judgement.PLAUSIBLE or run.expired:
            break
    return min(fits, key=lambda fit: problem.cost(fit.error, fit.cp)), False


def _polish(problem: Problem, small: Compressed, fit: Fit, run: Run) -> Fit:
    """Converge on the tensor itself."""
    is_lost = fit.search and fit.search.is_doubtful and is_at_frontier(problem)
    start, steps = small.expand(fit.cp), _LOST_STEPS if is_lost else MOST_STEPS
    polished = descend_fully(problem, start, run, steps=steps, damping=1e-7, products=20)
    if record := fit.search:
        record = record._replace(
            others=tuple(map(small.expand_fit, record.others)),
            is_doubtful=record.is_doubtful and not is_exact(problem, polished),
        )
    return run.finish("polish", problem, polished._replace(search=record))


def _is_matrix(problem: Problem) -> bool:
    two_way = sum(n > 1 for n in problem.tensor.shape) <= 2
    return two_way and problem.tensor.array is not None and problem.demands <= {"complex numbers"}


def _truncated_svd(problem: Problem) -> Fit:
    """Return the best fit of a tensor in which at most two modes are longer than 1."""
    tensor, xp = problem.tensor, namespace(problem.tensor.array)
    first, second = sorted(sorted(range(tensor.order), key=lambda j: tensor.shape[j])[-2:])
    matrix = xp.reshape(tensor.array, (tensor.shape[first], tensor.shape[second]))
    left, values, right = xp.linalg.svd(matrix, full_matrices=False)
    count = int(xp.count_nonzero(values > _NEGLIGIBLE * tensor.rounding * values[0]))
    kept = min(problem.rank, count)
    factors = [xp.ones_like(left[:1, :kept])] * tensor.order
    factors[first], factors[second] = left[:, :kept], right[:kept, :].T
    cp = CP(cast(values[:kept], left.dtype), factors)
    return Fit(cp, tensor.distance(cp), Status.CONVERGED)
