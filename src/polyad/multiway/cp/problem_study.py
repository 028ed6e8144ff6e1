"""A problem of the CP solvers as a study, which coupled blocks are too."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from polyad.algebra.canonical import canonical
from polyad.algebra.cp import CP, join_terms, normalized, on_host, placed_like, select_terms
from polyad.algebra.namespace import HostArray, in_double
from polyad.algebra.products import hadamard
from polyad.solvers.auto import Auto, refit_on_core, search_on_core
from polyad.solvers.base import CALL_COST, Fit, Problem, Run, Solver, Status, solve
from polyad.solvers.constraints import Bounded
from polyad.solvers.local.degeneracy import CANCELLING, ROUND, cancellations, observed_gram
from polyad.solvers.terms import prune
from polyad.tensors.weighted import slice_counts
from polyad.trust.study import Part, Study
from polyad.trust.tensor_study import TensorStudy, rows_of

_GAIN, _TOLERANCE, _STEPS = 0.02, 1e-7, 150
"""A refit is needed only to a small share of its distance from the whole fit, which is about one
variance of the noise for each parameter. It ends when a step gains this share of one variance, or
the second share of the whole deviance."""

_COLD_BUDGET, _ROUGH_BUDGET = 0.5, 1 / 6
"""A fit from scratch has a warm one to fall back on, so it searches half as long. To compare ranks,
one short race and one mending will do: past the right rank no fit recurs, however many are made."""

_SMALL_WORK = 2**23
"""A larger tensor keeps BLAS busy by itself, and should not be copied for each core or kept in
halves."""

_ABSENT_SHARE, _ABSENT_ERROR = 0.05, 1.01
"""Some samples lack a term if their mean squared score is under the first share of that of all
samples, and leaving the term out raises their error by less than the second ratio."""

_NEGLIGIBLE, _NEGLIGIBLE_UNDER_RIDGE = 1e-14, 1e-6
"""Shares of a typical weight under which a term is rounding, and one that a ridge is removing."""

_AMONG_GAPS = "nearly all of the term lies where nothing was observed"
_CANCELLING = "the fit is degenerate, and such terms grow while they cancel"


@dataclass(frozen=True, kw_only=True, eq=False)
class ProblemStudy(TensorStudy[Fit]):
    """The slices of a problem along `mode`. The model of a fit is NumPy's, with unit columns."""

    problem: Problem
    solver: Solver = field(default_factory=Auto)
    subsets: dict[tuple[int, bytes], Problem] | None = None
    """Those that a scan has split off. Each remembers its compression for the next rank."""

    @property
    def counts(self) -> HostArray:
        return slice_counts(self.problem.tensor, self.mode)

    @property
    def count(self) -> int:
        return self.problem.tensor.shape[self.mode]

    @property
    def equations(self) -> int:
        return self.problem.equations

    @property
    def null_error(self) -> float:
        return self.problem.null_error

    @property
    def precision(self) -> float:
        return self.problem.tensor.precision

    @property
    def is_threaded(self) -> bool:
        """The fits of a tiny tensor are mostly calls, which hold the interpreter."""
        return CALL_COST / ROUND < self.problem.tensor.work < _SMALL_WORK

    @property
    def shape(self) -> tuple[int, ...]:
        return self.problem.tensor.shape

    def parameters(self, size: int) -> int:
        return self.of_rank(size).parameters

    def of_rank(self, rank: int) -> Problem:
        """Return the problem at a rank."""
        return self.problem if rank == self.problem.rank else replace(self.problem, rank=rank)

    def at(self, size: int, run: Run) -> Self:
        return replace(self, problem=self.of_rank(size))

    def rough(self) -> Self:
        is_small = self.problem.tensor.work < _SMALL_WORK
        return replace(self, is_rough=True, subsets={} if is_small else None)

    def fit(self, size: int, run: Run) -> Fit:
        return self.in_final_order(solve(self.solver, self.of_rank(size), run))

    def polish(self, rough: Fit, run: Run) -> Fit:
        start = placed_like(rough.cp, self.problem.tensor.prototype)
        return self.in_final_order(solve(self.solver, replace(self.problem, init=start), run))

    def in_final_order(self, fit: Fit) -> Fit:
        """Return a fit in NumPy and in canonical form, with zero terms up to the rank."""
        problem, (weights, factors) = self.problem, on_host(fit.cp)
        least = _NEGLIGIBLE_UNDER_RIDGE if problem.objective.penalty else _NEGLIGIBLE
        unit = problem.unit if problem.loss.is_least_squares else np.abs(weights).max()
        cp = CP(np.where(np.abs(weights) > least * unit, weights, 0.0), factors)
        lacking = problem.rank - cp.rank
        cp = join_terms(cp, CP(np.zeros(lacking), [np.zeros((n, lacking)) for n in cp.shape]))
        held = {*problem.nonnegative, *problem.fixed_modes}
        return fit._replace(cp=canonical(cp, groups=problem.tied_modes, keep_signs=held))

    def refit(self, start: Fit, run: Run) -> Fit:
        problem = self.of_rank(start.cp.rank)
        cp = placed_like(revived(start.cp, problem), problem.tensor.prototype)
        tol = max(_GAIN / problem.equations, _TOLERANCE)
        return in_numpy(refit_on_core(problem, cp, run, tol, _STEPS))

    def search(self, like: Fit, run: Run, known: CP | None = None) -> Fit | None:
        return None if self.problem.fixed_modes else self.search_at(like.cp.rank, run, known)

    def best_fit(self, start: Fit, rest: Study[Fit], run: Run) -> Fit:
        warm = self.refit(start, run)
        return min(warm, self.search(start, run, warm.cp) or warm, key=self.cost)

    def search_at(self, rank: int, run: Run, known: CP | None = None) -> Fit:
        """Fit from scratch, with less patience than `fit`, and with none once it meets `known`."""
        problem = replace(self.problem, rank=rank, init=None)
        budget = _ROUGH_BUDGET if self.is_rough else _COLD_BUDGET
        return in_numpy(search_on_core(problem, run, budget, known))

    def other_optima(self, fit: Fit, run: Run) -> Iterable[Fit]:
        return self.seen_optima(fit) if self.has_searched(fit) else super().other_optima(fit, run)

    def has_searched(self, fit: Fit) -> bool:
        return bool(fit.search and fit.search.starts > 1)

    def pruned(self, fit: Fit, run: Run) -> Fit | None:
        if fit.cp.rank < 2:
            return None
        cp = placed_like(fit.cp, self.problem.tensor.prototype)
        fewer = prune(self.of_rank(cp.rank), cp, cp.rank - 1)
        return self.refit(in_numpy(fit._replace(cp=fewer)), run)

    def seen_optima(self, fit: Fit) -> Sequence[Fit]:
        return [in_numpy(other) for other in fit.search.others] if fit.search else ()

    def terms(self, fit: Fit) -> CP:
        return fit.cp

    def cost(self, fit: Fit) -> float:
        return self.problem.cost(fit.error, fit.cp)

    def losses(self, fit: Fit) -> HostArray:
        problem = self.problem.adapted(fit.cp)
        return problem.loss.slice_deviances(problem.tensor, fit.cp, self.mode)

    def excess_losses(self, other: Fit, fit: Fit) -> HostArray:
        """Both are measured by the loss that suits `fit`, and all samples share the penalty."""
        problem = self.problem.adapted(fit.cp)
        penalty = (problem.penalty_of(other.cp) - problem.penalty_of(fit.cp)) / self.count
        own, others = (
            problem.loss.slice_deviances(problem.tensor, one.cp, self.mode) for one in (fit, other)
        )
        return np.asarray(others - own + penalty)

    def part(self, fit: Fit, rows: HostArray) -> Part[Fit]:
        """Leave out the terms that the samples lack, unless the fit is too rough to tell.

        A term may come from one contaminated sample. Without that sample it would be a spare, and
        would split a sound term in two.
        """
        subset, start = self._subset(rows), rows_of(fit.cp, rows, self.mode)

        def error_of(terms: HostArray) -> float:
            return subset.error_of(placed_like(select_terms(start, terms), subset.tensor.prototype))

        held = np.flatnonzero(fit.cp.weights)
        shares = (
            np.sum(np.abs(fit.cp.factors[self.mode][rows]) ** 2, axis=0) * self.count / len(rows)
        )
        faint = [] if self.is_rough else held[shares[held] < _ABSENT_SHARE].tolist()
        limit = _ABSENT_ERROR * error_of(held) if faint else 0.0
        for term in faint:
            others = held[held != term]
            if len(others) and error_of(others) <= limit:
                held = others
        study = replace(self, problem=replace(subset, rank=len(held)), subsets=None)
        return Part(study, fit._replace(cp=select_terms(start, held), search=None))

    def _subset(self, rows: HostArray) -> Problem:
        subsets, key = {} if self.subsets is None else self.subsets, (self.mode, rows.tobytes())
        if key not in subsets:
            subsets[key] = subset_of(self.problem, rows, self.mode)
        return subsets[key]

    def unsound(self, fit: Fit) -> dict[int, str]:
        """Return the terms that the observed entries do not bound.

        Every half of the samples gives such a term again, so that replication says nothing of it.
        """
        problem, reasons = self.of_rank(fit.cp.rank), dict[int, str]()
        if fit.status == Status.DEGENERATE:
            cancelling = np.flatnonzero(cancellations(problem, fit.cp)[:-1] < CANCELLING)
            reasons = dict.fromkeys(cancelling.tolist(), _CANCELLING)
        if problem.tensor.observed < math.prod(problem.tensor.shape):
            seen = np.abs(np.diag(observed_gram(problem, fit.cp)))
            is_hidden = seen < CANCELLING**2 * problem.tensor.complete_squares(fit.cp.factors)
            hidden = np.flatnonzero(is_hidden & (fit.cp.weights != 0))
            reasons |= dict.fromkeys(hidden.tolist(), _AMONG_GAPS)
        return reasons

    def score_variances(self, fit: Fit) -> HostArray:
        from polyad.certificates.error_bars import variances  # a plain fit needs no SciPy

        problem, mode, live = self.problem, self.mode, np.flatnonzero(fit.cp.weights)
        cp = select_terms(fit.cp, live)
        squares = problem.as_least_squares(cp).tensor
        placed = placed_like(cp, squares.prototype)
        normals = in_double(squares.weights.row_gram(placed.factors, mode))
        noise: float | HostArray = 1.0  # the weights of the log-odds are inverse variances
        if problem.loss.is_poisson:  # that of a count is its rate, here averaged over each term
            rates = hadamard([factor.T @ factor**2 for factor in cp.factors], mode)
            noise = problem.least_count * (cp.factors[mode] * cp.weights) @ rates
        elif problem.loss.degree:
            spare = problem.freedom / problem.equations
            noise = squares.distance(placed) ** 2 / spare / squares.observed
        found = np.zeros((self.count, fit.cp.rank))
        found[:, live] = noise * variances(normals) / np.abs(cp.weights) ** 2
        return found


def in_numpy(fit: Fit) -> Fit:
    """Return a fit whose model is NumPy's, with unit columns."""
    return fit._replace(cp=normalized(on_host(fit.cp)))


def revived(cp: CP, problem: Problem) -> CP:
    """Return a NumPy start without zero weights or columns, which have no gradient to grow by."""
    factors = [np.where(f.any(axis=0), f, len(f) ** -0.5) for f in cp.factors]
    return CP(np.where(cp.weights == 0, _TOLERANCE * problem.unit, cp.weights), factors)


def subset_of(problem: Problem, rows: HostArray, mode: int) -> Problem:
    """Return the problem of some slices, with a ridge and a bound that act as they do on all."""
    share = len(rows) / problem.tensor.shape[mode]
    length = share ** (0.5 / problem.tensor.order)  # of a vector, as the weights shrink
    constraints = [
        replace(c, radius=c.radius * length) if isinstance(c, Bounded) else c
        for c in problem.constraints
    ]
    return replace(
        problem,
        tensor=problem.tensor.take(rows, mode),
        constraints=tuple(constraints),
        objective=problem.objective._replace(penalty=problem.objective.penalty * share / length**2),
        init=None,
    )
