"""What every solver takes and returns."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from numbers import Integral, Real
from typing import ClassVar, NamedTuple

import numpy as np

from polyad.algebra.cp import CP, parameter_count
from polyad.tensors.base import Tensor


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
    """A model with unit columns, the norm of its residual, and why the work on it stopped."""

    cp: CP
    error: float
    status: Status


@dataclass(frozen=True)
class Problem:
    """A tensor, a rank, and what the factors must obey."""

    tensor: Tensor
    rank: int
    symmetric: bool = False
    nonnegative: tuple[int, ...] = ()
    fixed_modes: tuple[int, ...] = ()
    bound: float | None = None
    init: CP | None = None
    scale: float = 1.0
    """What the caller's tensor was divided by, to keep its squares in range."""
    discarded: float = 0.0
    """The squared norm that compression left out of `tensor`."""

    @property
    def fraction(self) -> float:
        """The share of the entries that are observed."""
        return self.tensor.observed / math.prod(self.tensor.shape)

    @property
    def unit(self) -> float:
        """The weight of a typical term. Ridges and thresholds are multiples of it."""
        return self.tensor.magnitude / math.sqrt(self.rank * self.fraction) or 1.0

    @property
    def parameters(self) -> int:
        """The number of free parameters."""
        return parameter_count(self.tensor.shape, self.rank, self.symmetric)

    @property
    def equations(self) -> int:
        """The number of distinct observed entries."""
        shape = self.tensor.shape
        if not self.symmetric:
            return self.tensor.observed
        return round(self.fraction * math.comb(shape[0] + len(shape) - 1, len(shape)))

    @property
    def demands(self) -> set[str]:
        """The features that a solver needs for this problem, named as the caller knows them."""
        asked = {
            "symmetric": self.symmetric,
            "nonnegative": self.nonnegative,
            "fixed_modes": self.fixed_modes,
            "bound": self.bound is not None,
            "init": self.init is not None,
            "missing values": self.fraction < 1,
        }
        return {name for name, wanted in asked.items() if wanted}

    def relative(self, error: float) -> float:
        """Turn a residual norm on `tensor` into a relative error on the uncompressed data."""
        total = self.tensor.magnitude**2 + self.discarded
        return math.sqrt((error**2 + self.discarded) / total) if total else 0.0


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


ALL_FEATURES = frozenset(
    {"symmetric", "nonnegative", "fixed_modes", "bound", "init", "missing values"}
)


@dataclass(frozen=True, kw_only=True)
class Solver(ABC):
    """A method with its options. Every numeric option must be positive."""

    name: ClassVar[str]
    _features: ClassVar[frozenset[str]] = frozenset()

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
        if unserved := problem.demands - self._features:
            raise self._refuse(f"does not support {' or '.join(sorted(unserved))}")

    @abstractmethod
    def _solve(self, problem: Problem, run: Run) -> Fit:
        """Fit at most `problem.rank` terms."""


def symmetry_fault(tensor: Tensor) -> str | None:
    """Say how a tensor fails to be symmetric, if it does by more than rounding."""
    if len(set(tensor.shape)) > 1:
        return f"its modes differ in length: {tensor.shape}"
    asymmetry = tensor.asymmetry()
    if asymmetry > max(1e-6, 100 * tensor.precision):
        return f"reordering its modes changes it by about {asymmetry:.2g} of its norm"
    return None


def solve(solver: Solver, problem: Problem, run: Run) -> Fit:
    """Run a solver, or refuse a problem that it cannot serve."""
    solver._check(problem)
    if problem.tensor.magnitude == 0:
        factors = (
            problem.tensor.starts(1, run.rng) if problem.init is None else problem.init.factors
        )
        return Fit(CP(0 * factors[0][0, :], factors), 0.0, Status.CONVERGED)
    return solver._solve(problem, run)
