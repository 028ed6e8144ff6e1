"""The staged default: compress, start cheaply, descend, judge, search if need be, polish."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import ClassVar

from polyad.algebra.cp import CP, on_host
from polyad.algebra.namespace import cast, namespace
from polyad.runtime.threads import serial_blas
from polyad.solvers.base import ROUNDINGS, WORTH_THREADS, Fit, Problem, Run, Solver, Status, solve
from polyad.solvers.compressed import Compressed, compress
from polyad.solvers.constraints import feasible
from polyad.solvers.local.compiled import short_sweeps
from polyad.solvers.local.degeneracy import converge
from polyad.solvers.local.descent import (
    FULL_TOLERANCE,
    SEARCH_TOLERANCE,
    alternates,
    descend,
    descend_fully,
)
from polyad.solvers.search.judge import Judgement, is_exact, judge
from polyad.solvers.search.race import have_met, is_crowded, race
from polyad.solvers.search.redundant_terms import without_redundant_terms
from polyad.solvers.search.starts import cheap_start, given_start
from polyad.solvers.search.strategies import is_at_frontier, search, suits_race, suits_sweeps

_OVERSAMPLING = 4
"""Directions kept beyond the rank, which catch what noise has turned out of the leading ones."""

_QUICK_STEPS = 5
"""A first descent goes on while so many steps halve its error: a good start is either done in a few
steps or visibly on its way."""

_START_BUDGET = 0.5
"""Under another loss, the budget's share for a least-squares start."""

_STEP_SHARE = 0.01
"""Sweeps converge linearly. Even where they crawl, a step gains this share of what is left."""

_SERIAL_RANK = 250
"""From this rank on, the products of `(R, R)` matrices are worth BLAS threads by themselves."""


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
        small = _narrow_core(problem, run)
        fit, passed = _first_fit(small, problem, run)
        if small.problem.discarded and not (passed or run.expired):
            start, small = fit and small.expand(fit.cp), _wide_core(problem, run)
            is_raced = suits_race(small.problem)  # which costs little more than going on
            fit, passed = (None, False) if is_raced else _first_fit(small, problem, run, start)
        if not (fit and (passed or run.expired)):
            with threads_for(small.problem):
                fit = search(small.problem, problem, fit, run, self.budget)
        if small.is_imputed:
            fit, passed = self._confirmed(problem, _expanded(small, fit), run)
            small = Compressed(problem)
        done = fit.status == Status.CONVERGED and (passed or is_exact(problem, fit))
        if small.is_whole and done and not alternates(problem):
            return fit
        return _polish(problem, small, fit, run)

    def _confirmed(self, problem: Problem, fit: Fit, run: Run) -> tuple[Fit, bool]:
        """Go on with the observed entries alone, and search if the fit looks wrong there.

        Also says whether it stood the test.
        """
        fit = _descended(problem, fit.cp, run, is_patient=False)._replace(search=fit.search)
        if run.expired or judge(problem, fit, run, problem) != Judgement.DOUBTFUL:
            return fit, True
        return search(problem, problem, fit, run, self.budget), False

    def _maximise_likelihood(self, problem: Problem, run: Run) -> Fit:
        """Search on the tensor itself, since only least squares can be compressed."""
        first = None
        if problem.loss.is_reweighted:
            squares = replace(self, budget=_START_BUDGET * self.budget)
            start = squares._solve(problem.as_least_squares(), run).cp
            first = race([descend(problem, start, run)])[0].fit
            run.finish("reweight", problem, first)
        fit = search(problem, problem, first, run, self.budget)
        return _polish(problem, Compressed(problem), fit, run)


def search_on_core(problem: Problem, run: Run, budget: float, known: CP | None = None) -> Fit:
    """Fit as `Auto` does, but only on a core, which the tensor remembers for other ranks.

    That is enough to compare ranks or halves: the polish on the whole tensor moves the factors by
    far less than the noise does. The error is that on the whole tensor. A first fit that meets a
    `known` optimum has recurred, and needs no search.
    """
    with threads_for(problem):
        if (small := faithful_core(problem, run)) is None or _is_matrix(problem):
            return solve(Auto(budget=budget), problem, run)
        fit, passed = _first_fit(small, problem, run)
        if not (fit and (passed or (known and have_met(on_host(small.expand(fit.cp)), known)))):
            fit = search(small.problem, problem, fit, run, budget)
        return _expanded(small, fit)


def refit_on_core(problem: Problem, start: CP, run: Run, tol: float, steps: int) -> Fit:
    """Descend from a feasible model of the whole tensor, on the same core as `search_on_core`."""
    with threads_for(problem):
        small = faithful_core(problem, run) or Compressed(problem)
        start = small.project(start)
        if suits_sweeps(small.problem):
            fit = converge(short_sweeps(small.problem, start, run, _STEP_SHARE * tol), steps)
            if fit.status != Status.ITERATION_LIMIT:
                return small.expand_fit(fit)
            start = fit.cp
        fit = descend_fully(small.problem, start, run, tol=tol, steps=steps, damping=1e-5)
        return small.expand_fit(fit)


def faithful_core(problem: Problem, run: Run) -> Compressed | None:
    """Return a core whose optima are those of the problem, if there can be one."""
    if not (problem.loss.is_least_squares and problem.tensor.magnitude) or problem.fixed_modes:
        return None
    small = _wide_core(problem, run)
    return None if small.is_imputed else small


def _expanded(small: Compressed, fit: Fit) -> Fit:
    """Return a fit of the core, with its rivals, as one of the whole tensor."""
    record = fit.search
    record = record and record._replace(others=tuple(map(small.expand_fit, record.others)))
    return small.expand_fit(fit)._replace(search=record)


def _narrow_core(problem: Problem, run: Run) -> Compressed:
    return compress(problem, problem.rank + _OVERSAMPLING, run, thorough=False)


def _wide_core(problem: Problem, run: Run) -> Compressed:
    return compress(problem, 2 * problem.rank + _OVERSAMPLING, run, thorough=True)


def threads_for(problem: Problem) -> AbstractContextManager[None]:
    """Use one BLAS thread unless the products are large enough to share."""
    small = problem.tensor.work * problem.rank < WORTH_THREADS
    return serial_blas(small and problem.rank < _SERIAL_RANK)


def _first_fit(
    small: Compressed, whole: Problem, run: Run, start: CP | None = None
) -> tuple[Fit | None, bool]:
    """Descend from a cheap start or a model of `whole`, and say whether the result passes."""
    if is_crowded(whole):
        return None, False
    problem = small.problem
    with threads_for(problem):
        if small.free and _starts_free(whole):
            cp, is_enough = _free_fit(small.free, whole, run, start)
            if not (is_enough or start):
                return Fit(cp, problem.error_of(cp), Status.ITERATION_LIMIT), False
            fit = _descended(problem, cp, run, is_patient=True)
        else:
            cp = small.project(start) if start else cheap_start(problem, run, small.free)
            fit, is_enough = _descended(problem, cp, run, start is not None), False
        return fit, is_enough or judge(problem, fit, run, whole) == Judgement.PASSED


def _free_fit(core: Compressed, whole: Problem, run: Run, start: CP | None) -> tuple[CP, bool]:
    """Fit a core without the constraints, and return that fit made feasible.

    Also says whether it passes the residual test and all but obeys them: then none is better.
    """
    problem = core.problem
    cp = core.project(start) if start else cheap_start(problem, run)
    fit = _descended(problem, cp, run, start is not None)
    cp = feasible(whole, free := core.expand(fit.cp))
    return cp, have_met(cp, free) and judge(problem, fit, run, whole) == Judgement.PASSED


def _starts_free(problem: Problem) -> bool:
    """Whether to fit a core without the signs first, which is far cheaper where a mode is long."""
    return alternates(problem) and not (problem.tensor.is_weighted or problem.tied_modes)


def _descended(problem: Problem, start: CP, run: Run, is_patient: bool) -> Fit:
    tol = SEARCH_TOLERANCE if alternates(problem) else FULL_TOLERANCE
    descent = descend(problem, start, run, tol=tol, damping=1e-4)
    if is_patient:
        fit = race([descent])[0].fit
    else:
        fit = converge(descent.advance_while_falling(_QUICK_STEPS, 0.5), _QUICK_STEPS)
    return without_redundant_terms(problem, run.finish(descent.name, problem, fit), run)


def _polish(problem: Problem, small: Compressed, fit: Fit, run: Run) -> Fit:
    """Converge on the tensor itself."""
    start, _, _, record = _expanded(small, fit)
    if record and record.is_doubtful and is_at_frontier(problem):  # it might crawl on for minutes
        polished = race([descend(problem, start, run, tol=FULL_TOLERANCE)])[0].fit
    else:
        polished = descend_fully(
            problem, start, run, damping=1e-7, products=20, has_its_zeros=not small.is_whole
        )
    if record and is_exact(problem, polished):
        record = record._replace(is_doubtful=False)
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
    count = int(xp.count_nonzero(values > ROUNDINGS * tensor.rounding * values[0]))
    kept = min(problem.rank, count)
    factors = [xp.ones_like(left[:1, :kept])] * tensor.order
    factors[first], factors[second] = left[:, :kept], right[:kept, :].T
    cp = CP(cast(values[:kept], left.dtype), factors)
    return Fit(cp, tensor.distance(cp), Status.CONVERGED)
