"""A `Method` takes data and a number of components to a `Fitted`, which holds a `Model`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.algebra.products import unit_columns
from polyad.data.table import COUNTING_BLOCK, Data, amounts
from polyad.runtime.limits import MAX_RANK
from polyad.trust.study import Check

_SAMPLES_A_COMPONENT = 50
_FEWEST_SAMPLES = 20_000
"""Refits to this many samples, and as many for the rarest component, err as one over their root."""
_MOST_SAMPLES = 200_000
_FEWEST_SUPPORTING, _LEAST_SUPPORT = 20, 0.01
"""Long documents or runs identify a model only if this many, and this share of all, are so long."""


class Effort(IntEnum):
    """What a fit is for."""

    ROUGH = 0
    """To bracket the number of components: one start will do."""
    TRIAL = 1
    """To be compared with others. It may well have too many components."""
    FULL = 2
    TABULATED = 3
    """For a table that users asked for and will read row by row, which may take longer."""


class Fault(str):
    """A message of `Model.faults` that concerns some components only."""

    components: Sequence[int]

    def __new__(cls, message: str, components: Sequence[int] = ()) -> Self:
        fault = super().__new__(cls, message)
        fault.components = components
        return fault


@dataclass(frozen=True, eq=False, kw_only=True)
class Model(ABC):
    """The parameters of k components, and what the verdict has to know of the data's design.

    Attributes
    ----------
    count : float
        The number of samples that it was fitted to. It is infinite for given parameters.
    """

    count: float = math.inf

    has_likelihood: ClassVar[bool] = True
    """Whether `log_likelihoods` can compare two models."""
    has_free_size: ClassVar[bool] = True
    """Whether a model of the same data could have fewer components."""
    widest: ClassVar[float] = math.inf
    """A component that may be this far off, by `distances`, is not worth interpreting."""

    @property
    @abstractmethod
    def shares(self) -> HostArray:
        """The `(k,)` shares of the data that the components account for."""

    @property
    def n_components(self) -> int:
        """The number of components."""
        return len(self.shares)

    @property
    def n_parameters(self) -> int:
        """The number of free parameters."""
        raise NotImplementedError

    @property
    def n_unmeasured(self) -> int:
        """How many of the last component's have too few samples behind them to gain from noise."""
        return 0

    @property
    def sizes(self) -> HostArray:
        """How many samples tell of each component."""
        return self.shares * self.count

    @property
    def strengths(self) -> HostArray:
        """The `(k,)` values that must differ from zero for the components to be identified."""
        return self.shares

    @property
    def replicate_size(self) -> int:
        """How many samples a refit needs for its error to scale to that of more samples."""
        needed = _SAMPLES_A_COMPONENT / max(self.shares.min(), 1 / _MOST_SAMPLES)
        return int(np.clip(needed, _FEWEST_SAMPLES, _MOST_SAMPLES))

    @abstractmethod
    def parameters(self) -> dict[str, Any]:
        """Return by name every array, or list of arrays, that was estimated."""

    def in_order(self, order: HostArray) -> dict[str, Any]:
        """Return those `parameters` that each component has to itself, in another order."""
        return {}

    def matched(self, other: Self) -> dict[str, Any]:
        """Return those of `other`, with each component in the place of its partner here."""
        return other.in_order(linear_sum_assignment(self.distances(other))[1])

    @abstractmethod
    def coordinates(self, other: Self) -> HostArray:
        """Return a row for each component of `other`, on this model's own scale."""

    def distances(self, other: Self) -> HostArray:
        """Return the distance from each component (a row) to each one of `other`."""
        own = self.coordinates(self)
        return np.asarray(cdist(own, own if other is self else self.coordinates(other)))

    def memberships(self, data: Any) -> HostArray:
        """Return each sample's `(n, k)` shares of the components."""
        raise NotImplementedError

    def congruences(self, other: Self, data: Any) -> HostArray:
        """Return the cosine of each component (a row) with each of `other`, by their samples."""
        roots = np.sqrt(data.row_weights)[:, None]
        return cosines(roots * self.memberships(data), roots * other.memberships(data))

    def log_likelihoods(self, data: Any) -> HostArray:
        """Return each row's log-likelihood, given the rows before it."""
        raise NotImplementedError

    def log_likelihood(self, data: Any) -> float:
        """Return the total log-likelihood."""
        return float(data.total_and_deviation(self.log_likelihoods(data))[0])

    @abstractmethod
    def simulate(self, count: int, rng: np.random.Generator) -> Data:
        """Return data drawn from the model, with the lengths and gaps of what it was fitted to."""

    def simulate_like(self, data: Any, rng: np.random.Generator) -> Data:
        """Return data drawn from the model, with as much of the design of `data` as it can copy."""
        return self.simulate(round(data.count), rng)

    @abstractmethod
    def moment(self) -> CP:
        """Return a moment tensor of the model, whose uniqueness would identify it."""

    def views(self, other: Self) -> list[HostArray]:
        """Return the factors of the moment of `other`, in coordinates that this model fixes.

        Refits then show how far each column may be off. An empty list skips that check.
        """
        return []

    def faults(self) -> Iterable[str]:
        """Yield what keeps the model from being identified, and what would help.

        No component can then be interpreted, unless the message is a `Fault` that names some.
        """
        return ()

    def inseparable(self, data: Any) -> Iterable[int]:
        """Return the components that some data in memory shows only in each other's company."""
        return ()

    def theorem(self) -> str | None:
        """Give a proof that the whole distribution fixes the parameters, if it needs no tensor."""
        return None

    def proof_gap(self) -> str | None:
        """Say why a unique moment would not fix every parameter, if it would not."""
        return None

    def moment_is_everything(self) -> bool:
        """Whether the moment is the whole distribution, with no parameter on a boundary."""
        return False

    def has_too_many_components(self) -> bool:
        """Whether the fit has shown that fewer would do. A likelihood shows it by a refit."""
        return False

    def widened(self, bars: dict[str, Any]) -> dict[str, Any]:
        """Lengthen the error bars that refits cannot measure, such as those on a boundary."""
        return bars


class FitStage(NamedTuple):
    """One step of a fit. `trouble` says why it did not converge, unless `max_iter` ended it."""

    name: str
    converged: bool = True
    steps: int = 1
    trouble: str = ""


@dataclass(frozen=True, eq=False)
class Fitted:
    """A model, with how it was reached and what else the fit has seen.

    Attributes
    ----------
    doubts : tuple of str
        What the user must be warned of.
    unstable : dict
        Components that must not be interpreted, with the reason.
    rivals : tuple of Model
        Other optima of the search.
    starts : tuple of int
        How many independent starts reached this optimum, and how many there were.
    errors : dict or None
        Standard errors by parameter, where a formula gives them.
    sample : Data or None
        Some of the data, in memory, for the refits that give error bars.
    need_of_ties : {"none", "possible", "clear"}
        Whether it might do better with components on the data's tied values. That is clear if one
        has collapsed or is spare, and possible if nearly constant columns could draw none.
    selection : sequence of dict
        A row of criteria for each number of components that was tried, if it was chosen.
    """

    model: Any
    stages: tuple[FitStage, ...] = ()
    doubts: tuple[str, ...] = ()
    unstable: Mapping[int, str] = field(default_factory=dict)
    rivals: tuple[Model, ...] = ()
    errors: dict[str, Any] | None = None
    sample: Data | None = None
    starts: tuple[int, int] = (1, 1)
    need_of_ties: Literal["none", "possible", "clear"] = "none"
    selection: Sequence[dict[str, Any]] = ()

    @property
    def last_stage(self) -> FitStage:
        """The stage that gave the parameters."""
        return self.stages[-1] if self.stages else FitStage("none")


@dataclass
class Fitting:
    """What the stages of one fit share: random numbers, the progress bar and the log."""

    rng: np.random.Generator
    report: Callable[[str], None] | None = None
    stages: list[FitStage] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    def say(self, news: str) -> None:
        """Show progress, if the caller asked for it."""
        if self.report:
            self.report(news)

    def inner(self, seed: Any = None) -> "Fitting":
        """Return the same for a fit within this one, with a log of its own."""
        return Fitting(self.rng if seed is None else np.random.default_rng(seed), self.report)

    def fitted(self, model: Model, **findings: Any) -> Fitted:
        """Return a model with the log so far."""
        return Fitted(model, tuple(self.stages), tuple(dict.fromkeys(self.doubts)), **findings)


@dataclass(frozen=True, eq=False, kw_only=True)
class Method(ABC):
    """The options of a fit.

    Attributes
    ----------
    refine : bool
        Whether the likelihood is maximised. Otherwise the moments alone give the estimate.
    init : array or None
        A rough row for each component, which fixes where it starts and its place in the order.
    on_ties : bool
        Whether components may sit on tied values, which the search otherwise avoids.
    effort : Effort
        How long the search for the best optimum goes on.
    """

    max_iter: int
    tol: float
    refine: bool = True
    init: HostArray | None = None
    on_ties: bool = False
    effort: Effort = Effort.FULL

    held_out_measure: ClassVar[str] = "log-likelihood of a sample"
    """What `held_out_score` returns, in words."""
    least_effort: ClassVar[Effort] = Effort.TRIAL
    """The least that makes its search any shorter."""

    @abstractmethod
    def fit(self, data: Any, k: int, run: Fitting) -> Fitted:
        """Search for the best model of k components."""

    @abstractmethod
    def refit(self, data: Any, start: Any, run: Fitting) -> Fitted:
        """Fit from a model, and keep its basin and the order of its components."""

    def add_batch(self, sums: Any, data: Any, k: int, run: Fitting) -> Any:
        """Return what is kept of the batches so far, whose `sums` are None before the first."""
        raise NotImplementedError

    def fit_sums(self, sums: Any, k: int, run: Fitting) -> Fitted:
        """Fit what `add_batch` has kept."""
        raise NotImplementedError

    def for_batches(self) -> Self:
        """Return the method whose `fit` gives the same estimate as `fit_sums`."""
        return replace(self, refine=False)

    def with_tolerance(self, nats: float, count: float) -> Self:
        """Return the method that goes on until a step gains under `nats`, on `count` samples."""
        return replace(self, tol=nats / count, effort=min(self.effort, Effort.TRIAL))

    def most_components(self, data: Any) -> int:
        """Return the largest number that a choice of k should try."""
        return MAX_RANK

    def choose(self, data: Any, run: Fitting) -> tuple[int, list[dict[str, Any]]] | None:
        """Return a number of components and a row for each one tried, or None to go by the BIC."""
        return None

    def choose_among(
        self, data: Any, counts: Sequence[int], run: Fitting
    ) -> tuple[int, list[dict[str, Any]]] | None:
        """As `choose`, with a row for each of the given numbers, and the nearest of them."""
        if not (chosen := self.choose(data, run)):
            return None
        k, rows = chosen[0], {row["n_components"]: row for row in chosen[1]}
        nearest = min(counts, key=lambda count: abs(count - k))
        return nearest, [rows.get(count, {"n_components": count}) for count in counts]

    def criteria(self, fitted: Fitted, data: Any) -> dict[str, Any]:
        """Return a fit's row in the table of the choice of k."""
        return criteria(fitted.model, data)

    def errors(self, model: Any, data: Any) -> dict[str, Any] | None:
        """Return the standard errors by parameter, if a formula gives them cheaply."""
        return None

    def doubts(self, fitted: Fitted, data: Any, run: Fitting) -> Iterable[str]:
        """Yield warnings that the model does not suit the data."""
        return ()

    def held_out_score(self, model: Any, data: Any) -> float:
        """Return how well a model fits data that it has not seen."""
        return float(model.log_likelihood(data) / data.count)

    def influence(self, model: Any, data: Any) -> tuple[HostArray, HostArray, HostArray]:
        """Return each sample's loss, the number of values behind it, and its leverage.

        A leverage is the weight of the sample in the mean of its own components.
        """
        shares = model.memberships(data)
        leverage = shares**2 @ (1 / (data.row_weights @ shares + 1e-300))
        return -model.log_likelihoods(data), data.rows.collect(amounts, COUNTING_BLOCK), leverage

    @abstractmethod
    def checks(self, model: Any, data: Any, rng: np.random.Generator) -> Iterable[Check]:
        """Yield the checks of whether a model suits data that is in memory."""

    def faults(self, model: Any) -> Iterable[str]:
        """Yield what keeps this method from identifying the model."""
        faults: Iterable[str] = model.faults()
        return faults


def criteria(model: Model, data: Data) -> dict[str, Any]:
    """Return the likelihood of some data, and the information criteria that follow from it."""
    likelihood, parameters = model.log_likelihood(data), model.n_parameters
    return {
        "n_components": model.n_components,
        "log_likelihood": likelihood,
        "n_parameters": parameters,
        "aic": 2 * parameters - 2 * likelihood,
        "bic": math.log(max(data.count, 1)) * parameters - 2 * likelihood,
    }


def cosines(first: HostArray, second: HostArray) -> HostArray:
    """Return the cosine of each column of one matrix with each of another."""
    return np.asarray(unit_columns(first)[0].T @ unit_columns(second)[0])


def closest_pair(distances: HostArray) -> tuple[float, list[int]]:
    """Return the least distance between two components, and their numbers."""
    gaps = distances + np.diag(np.full(len(distances), np.inf))
    return float(gaps.min()), sorted(map(int, np.unravel_index(gaps.argmin(), gaps.shape)))


def enough_support(count: float) -> float:
    """Return how many of `count` samples must show a pattern for a moment to rest on it."""
    return max(min(_FEWEST_SUPPORTING, count / 2), _LEAST_SUPPORT * count)


def supported_length(quantiles: HostArray, count: float) -> int:
    """Return the greatest length that enough samples reach, from even quantiles of the lengths."""
    share = _LEAST_SUPPORT if math.isinf(count) else enough_support(count) / count
    return int(quantiles[-math.ceil(share * len(quantiles))])


def off_the_boundary(bars: HostArray, probabilities: HostArray, count: Any) -> HostArray:
    """Give a probability that is estimated as 0, and so does not vary, the bar of its row.

    No bar is below 3 / `count`, the 95% bound for an event that `count` samples have not shown.
    """
    least = 3 / np.maximum(count, 3)
    typical = np.maximum(bars, np.median(bars, axis=1, keepdims=True))
    return np.asarray(np.maximum(np.where(probabilities < least, typical, bars), least))
