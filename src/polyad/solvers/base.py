"""What every solver takes and returns."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from numbers import Integral, Real
from typing import ClassVar, NamedTuple

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.cp import CP, parameter_count, placed_like
from polyad.algebra.namespace import Array, HostArray, is_complex, to_host
from polyad.solvers.layout import Layout
from polyad.solvers.losses import Gaussian, Loss
from polyad.tensors.base import Tensor
from polyad.tensors.weighted import WeightedTensor, entrywise

Operator = Callable[[Array], Array]

CALL_COST = 6e5
"""The multiplications that BLAS does in the time Python takes to issue a dozen array operations."""

SAFE_CURVATURE = 0.01
"""With no weight below this, the squares that stand in for the logistic loss hold far out."""

ROUNDINGS = 100
"""A quantity is taken for rounding error unless it is this many times the rounding of its parts."""

WORTH_THREADS = 1e7
"""Below this work for a contraction, threads cost more than they save."""

_SYMMETRY_TOLERANCE = 1e-6
"""A tensor is symmetric up to six printed digits."""


class Status(StrEnum):
    """Why a solver stopped. A member equals its name in lower case.

    >>> Status.TIME_LIMIT == "time_limit"
    True
    """

    CONVERGED = "converged"
    ITERATION_LIMIT = "iteration_limit"
    TIME_LIMIT = "time_limit"
    DEGENERATE = "degenerate"


class Stage(NamedTuple):
    """One step of a decomposition: what ran, for how long, and the error after it."""

    name: str
    seconds: float
    relative_error: float


class Fit(NamedTuple):
    """A model with unit columns, its error, and why the work on it stopped.

    The error is the root of the deviance: under least squares, the norm of the residual.
    """

    cp: CP
    error: float
    status: Status
    search: "SearchRecord | None" = None
    """What the search saw, if one was needed."""


class SearchRecord(NamedTuple):
    """The starts of a search, how many reached its best fit, and where the others ended."""

    starts: int
    hits: int
    others: tuple[Fit, ...]
    """Distinct optima that are not much worse, the best first. They are not polished."""
    is_doubtful: bool
    """Whether nothing speaks for the best fit: it fails the residual test, and did not recur."""


class Objective(NamedTuple):
    """The weighted sum of the entries' losses, plus `penalty` times the factors' squared norms.

    The weights belong to the tensor. A term's own weight is spread evenly over its vectors.
    """

    loss: Loss = Gaussian()
    penalty: float = 0.0


@dataclass(frozen=True)
class Constraint:
    """A set that the factors of some `modes` must lie in, given by projections on it.

    Gauss-Newton steps use `tangent`, `retract` and `restore`. Alternating sweeps use
    `project_factor` and `refit_factor`. Starts use `project`.
    """

    modes: tuple[int, ...] = ()
    name: ClassVar[str]
    has_tangent: ClassVar[bool] = True
    alternates: ClassVar[bool] = False
    keeps_signs: ClassVar[bool] = False
    ties_modes: ClassVar[bool] = False
    fixes_modes: ClassVar[bool] = False
    is_rotation_invariant: ClassVar[bool] = False
    """Whether it reads the same in any orthonormal bases, and so on a compressed core."""

    @property
    def bound(self) -> float | None:
        """The greatest length that it allows a vector, if it limits that."""
        return None

    def project(self, cp: CP) -> CP:
        """Return a feasible model near a NumPy one that has unit columns."""
        pairs = enumerate(cp.factors)
        return CP(cp.weights, [self.project_factor(f) if j in self.modes else f for j, f in pairs])

    def tangent(self, layout: Layout, point: Array, descent: Array) -> Operator:
        """Return the projection on the moves that stay feasible, to first order."""
        raise NotImplementedError

    def retract(self, layout: Layout, point: Array) -> Array:
        """Return a feasible point near one that a step has reached."""
        return point

    def restore(self, layout: Layout, cp: CP) -> CP:
        """Make exact in a point's model what holds there only up to rounding."""
        return cp

    def project_factor(self, factor: Array) -> Array:
        """Return the feasible `(n, R)` factor nearest to the given one."""
        return factor

    def refit_factor(self, normal: Array, product: Array, start: Array) -> Array:
        """Return a feasible factor that solves `rows · normal = product` better than `start`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Problem:
    """A tensor, a rank, what is minimised, and what the factors must obey."""

    tensor: Tensor
    rank: int
    symmetric: bool = False
    constraints: tuple[Constraint, ...] = ()
    objective: Objective = field(default_factory=Objective)
    init: CP | None = None
    scale: float = 1.0
    """What the caller's tensor was divided by, to keep its squares in range."""
    discarded: float = 0.0
    """The squared norm that compression left out of `tensor`."""

    @cached_property
    def fixed_modes(self) -> tuple[int, ...]:
        """The modes whose directions are given."""
        return tuple(mode for c in self.constraints if c.fixes_modes for mode in c.modes)

    @cached_property
    def nonnegative(self) -> tuple[int, ...]:
        """The modes whose factors have no negative entry."""
        return next((c.modes for c in self.constraints if c.name == "nonnegative"), ())

    @property
    def has_tangents(self) -> bool:
        """Whether Gauss-Newton steps can keep every constraint."""
        return all(constraint.has_tangent for constraint in self.constraints)

    @property
    def groups(self) -> list[tuple[int, ...]]:
        """The groups of modes that share a factor, where the model is not wholly symmetric."""
        return [c.modes for c in self.constraints if c.ties_modes]

    @property
    def tied_modes(self) -> list[tuple[int, ...]]:
        """The groups of modes that share a factor, be it one group of them all."""
        return [tuple(range(self.tensor.order))] if self.symmetric else self.groups

    @property
    def loss(self) -> Loss:
        """The objective's loss."""
        return self.objective.loss

    @property
    def bound(self) -> float | None:
        """The greatest length of a vector."""
        return next((c.bound for c in self.constraints if c.bound), None)

    def layout(self, start: CP) -> Layout:
        """Return the coordinates in which a descent from `start` works."""
        held = {j for c in self.constraints if c.keeps_signs or c.ties_modes for j in c.modes}
        return Layout(start, self.unit, self.symmetric, held)

    @cached_property
    def fraction(self) -> float:
        """The mean weight of an entry: with gaps, the share of the entries that are observed."""
        return self.tensor.weights.total / math.prod(self.tensor.shape)

    @cached_property
    def unit(self) -> float:
        """The weight of a typical term. Ridges and thresholds are multiples of it."""
        return self.tensor.magnitude / math.sqrt(self.rank * self.fraction) or 1.0

    @cached_property
    def ridge(self) -> float:
        """The objective's penalty in the units of a descent."""
        scale = self.fraction * math.pow(self.unit, 2 - 2 / self.tensor.order)
        return self.objective.penalty / scale

    @property
    def parameters(self) -> int:
        """The number of free parameters."""
        shape = self.tensor.shape
        repeated = sum(shape[mode] - 1 for group in self.groups for mode in group[1:])
        return parameter_count(shape, self.rank, self.symmetric) - self.rank * repeated

    @property
    def equations(self) -> int:
        """The number of distinct observed entries."""
        shape, distinct = self.tensor.shape, 1.0
        for group in self.tied_modes:
            length, order = shape[group[0]], len(group)
            distinct *= math.comb(length + order - 1, order) / length**order
        return round(self.tensor.observed * distinct)

    @property
    def freedom(self) -> int:
        """The degrees of freedom of the residual."""
        return max(self.equations - self.parameters, 1)

    @property
    def demands(self) -> set[str]:
        """The features that a solver needs for this problem, named as the caller knows them."""
        weights, loss = self.tensor.weights, self.loss
        asked = {
            "symmetric": self.symmetric,
            "init": self.init is not None,
            "missing values": weights.count < math.prod(weights.shape),
            "weights": self.tensor.is_weighted and weights.count == math.prod(weights.shape),
            "ridge": self.objective.penalty > 0,
            "complex numbers": is_complex(self.tensor.prototype),
            f"loss={loss.name!r}": not loss.is_least_squares,
        }
        return {name for name, wanted in asked.items() if wanted} | {
            c.name for c in self.constraints
        }

    def cost(self, error: float, cp: CP | None) -> float:
        """Return the relative error with the penalty counted in, by which fits are compared."""
        if cp is None or not self.objective.penalty:
            return self.relative(error)
        return self.relative(math.sqrt(error**2 + self.penalty_of(cp)))

    def penalty_of(self, cp: CP) -> float:
        """Return the objective's penalty on a model that has unit columns."""
        order = self.tensor.order
        squares = np.abs(to_host(cp.weights)) ** (2 / order)
        return self.objective.penalty * order * float(squares.sum())

    def relative(self, error: float) -> float:
        """Turn a residual norm on `tensor` into a relative error on the uncompressed data."""
        total = self.null_error**2 + self.discarded
        return math.sqrt((error**2 + self.discarded) / total) if total else 0.0

    @cached_property
    def null_error(self) -> float:
        """The error of a model without components: zeros, or for counts one rate everywhere."""
        if self.loss.is_least_squares:
            return self.tensor.magnitude
        return self.error_of(self._constant(0.0 if self.loss.is_reweighted else self.mean))

    def error_of(self, cp: CP) -> float:
        """Return the root of a model's deviance."""
        if self.loss.is_least_squares:
            return self.tensor.distance(cp)
        return math.sqrt(max(self.adapted(cp).deviance(cp), 0.0))

    def deviance(self, cp: CP) -> float:
        """Return the weighted sum of the losses of a NumPy model's entries."""
        return float(self.loss.slice_deviances(self.tensor, cp, 0).sum())

    def adapted(self, cp: CP) -> "Problem":
        """Return the problem with the constants of its loss, such as a threshold, set for a fit."""
        loss, tensor = self.loss.adapted(self.tensor, cp)
        return replace(self, tensor=tensor, objective=self.objective._replace(loss=loss))

    def as_least_squares(
        self, cp: CP | None = None, least_curvature: float = SAFE_CURVATURE
    ) -> "Problem":
        """Return the least-squares problem that is most like this one near a model, or for a start.

        Under a loss that is not reweighted, that is least squares on the same tensor.
        """
        if self.loss.is_least_squares:
            return self
        squares = replace(self, objective=Objective(penalty=self.objective.penalty))
        if not self.loss.is_reweighted:
            return squares
        if cp is None:
            entries = self.entries
            targets, weights = self.loss.first_squares(entries.values, entries.entry_weights)
        else:
            here = self if self.loss.is_adapted else self.adapted(cp)
            entries = here.entries
            model = entries.model_values(cp)
            targets, weights = here.loss.quadratic(
                entries.values, model, entries.entry_weights, least_curvature
            )
        return replace(squares, tensor=entries.with_entries(targets * (weights > 0), weights))

    @cached_property
    def entries(self) -> WeightedTensor:
        """The tensor as NumPy values with weights, for work that goes entry by entry."""
        return entrywise(self.tensor)

    def on_entries(self, flags: HostArray) -> "Problem":
        """Return the problem with gaps wherever some flags, laid out like `entries`, are False."""
        values, weights = self.entries.values * flags, self.entries.entry_weights * flags
        return replace(self, tensor=self.entries.with_entries(values, weights))

    @cached_property
    def mean(self) -> float:
        """The weighted mean of the entries."""
        ones = placed_like(self._constant(1.0), self.tensor.prototype)
        return float(self.tensor.evaluate(ones.factors)[0]) / self.tensor.weights.total

    @cached_property
    def saturated(self) -> float:
        """The Poisson log-likelihood, up to a constant, of rates that equal the counts."""

        def most(values: HostArray, _: HostArray) -> HostArray:
            return np.asarray(values * (np.log(np.where(values > 0, values, 1)) - 1))

        return float(self.tensor.slice_losses(most, self._constant(1.0), 0).sum())

    @cached_property
    def least_count(self) -> float:
        """What one event counts for: 1, unless the entries are on a smaller scale than counts."""
        return min(self.tensor.magnitude**2 / (self.mean * self.tensor.weights.total), 1.0)

    def _constant(self, value: float) -> CP:
        return CP(np.full(1, value), [np.ones((n, 1)) for n in self.tensor.shape])


@dataclass
class Run:
    """What one call shares between its stages: random numbers, the clock and the log."""

    rng: np.random.Generator
    deadline: float = math.inf
    report: Callable[[str], None] | None = None
    stages: list[Stage] = field(default_factory=list)
    work: float = 0.0
    """Multiplications so far. Searches are budgeted in these so that a seed fixes the result."""
    _mark: float = field(default_factory=time.perf_counter)

    @property
    def expired(self) -> bool:
        """Whether the time limit has passed."""
        return time.perf_counter() > self.deadline

    def record(self, name: str, relative_error: float) -> None:
        """Log the stage that has just ended."""
        now = time.perf_counter()
        self.stages.append(Stage(name, now - self._mark, relative_error))
        self._mark = now
        self.say(f"{name}: relative error {relative_error:.4g}")

    def say(self, news: str) -> None:
        """Show progress, if the caller asked for it."""
        if self.report:
            self.report(news)

    def quiet(self) -> "Run":
        """Return a run for inner work, with the same clock and random numbers but no log."""
        return replace(self, stages=[], report=None)

    def finish(self, name: str, problem: Problem, fit: Fit) -> Fit:
        """Log the stage that produced a fit, and pass the fit on."""
        self.record(name, problem.relative(fit.error))
        return fit


LEAST_SQUARES_FEATURES = frozenset(
    {"nonnegative", "fixed_modes", "init", "missing values", "weights", "ridge", "complex numbers"}
)
"""What both alternating least squares and Gauss-Newton can serve."""


@dataclass(frozen=True, kw_only=True)
class Solver(ABC):
    """A method with its options. Every numeric option must be positive."""

    name: ClassVar[str]
    _features: ClassVar[frozenset[str] | None] = frozenset()
    """The `Problem.demands` that it serves; None for all."""

    def __post_init__(self) -> None:
        for option in fields(self):
            value, kind = getattr(self, option.name), str(option.type)
            if value is None and "None" in kind:
                continue
            wanted = Integral if "int" in kind else Real if "float" in kind else None
            if wanted and (isinstance(value, bool) or not isinstance(value, wanted)):
                raise TypeError(f"{option.name} must be {wanted.__name__.lower()}, not {value!r}")
            if wanted and not 0 < value < math.inf:
                raise ValueError(f"{option.name} must be positive and finite, not {value!r}")

    def _symmetric(self, problem: Problem) -> Problem:
        """Return the problem as a symmetric one, or refuse a tensor that is not."""
        if not problem.symmetric and (fault := symmetry_fault(problem.tensor)):
            raise self._refuse(f"needs a symmetric tensor, but {fault}")
        return replace(problem, symmetric=True)

    def _refuse(self, reason: str) -> ValueError:
        return ValueError(f"solver {self.name!r} {reason}; use solver='auto'")

    def _check(self, problem: Problem) -> None:
        """Raise if the method cannot serve the problem."""
        if self._features is not None and (unserved := problem.demands - self._features):
            raise self._refuse(f"does not support {' or '.join(sorted(unserved))}")

    @abstractmethod
    def _solve(self, problem: Problem, run: Run) -> Fit:
        """Fit at most `problem.rank` terms."""


def symmetry_fault(tensor: Tensor, modes: Sequence[int] | None = None) -> str | None:
    """Say how a tensor fails to be symmetric in some modes, by default all, beyond rounding."""
    modes = modes or range(tensor.order)
    if len({tensor.shape[mode] for mode in modes}) > 1:
        return f"its modes differ in length: {tensor.shape}"
    asymmetry = tensor.asymmetry(modes)
    if asymmetry > max(_SYMMETRY_TOLERANCE, ROUNDINGS * tensor.precision):
        return f"reordering its modes changes it by about {asymmetry:.2g} of its norm"
    return None


def solve(solver: Solver, problem: Problem, run: Run) -> Fit:
    """Run a solver, or refuse a problem that it cannot serve."""
    solver._check(problem)
    if problem.tensor.magnitude == 0 and problem.loss.degree:
        factors = (
            problem.tensor.starts(1, run.rng) if problem.init is None else problem.init.factors
        )
        return Fit(CP(0 * factors[0][0, :], factors), 0.0, Status.CONVERGED)
    return solver._solve(problem, run)
