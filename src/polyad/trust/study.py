"""What the drivers may ask of some samples and of the method that fits them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.solvers.base import Run

F = TypeVar("F")
"""A fit. The drivers never look inside one."""

SAME_COMPONENT = 0.95
"""The congruence from which the field takes two components for the same one."""


class Part(NamedTuple, Generic[F]):
    """Some samples, and a model of them from which a refit can start."""

    study: "Study[F]"
    start: F


class Check(NamedTuple):
    """One check of fit. `meaning` says what it measures and what to do if it fails."""

    name: str
    statistic: float
    p_value: float
    """NaN for a check that goes by a threshold."""
    passed: bool
    meaning: str


class Influence(NamedTuple):
    """How badly each sample fits, how much it steers the fit, and whether the former stands out."""

    residual: HostArray
    leverage: HostArray
    stands_out: HostArray
    index: Any = None
    """A pandas index that names the samples."""


class Study(ABC, Generic[F]):
    """Checked samples with the method that fits them. It gives parts of itself."""

    same_component: ClassVar[float] = SAME_COMPONENT

    @property
    def is_threaded(self) -> bool:
        """Whether several refits at once are quicker than one after another."""
        return True

    @property
    @abstractmethod
    def held_out_measure(self) -> str:
        """What `held_out` returns, in words."""

    @abstractmethod
    def refit(self, start: F, run: Run) -> F:
        """Descend from a fit to the nearest optimum."""

    @abstractmethod
    def search(self, like: F, run: Run) -> F | None:
        """Fit a model of the same size from scratch. None if the options fix the start."""

    @abstractmethod
    def best_fit(self, start: F, rest: "Study[F]", run: Run) -> F:
        """Fit warm and from scratch, so that no poor start passes for a different answer."""

    @abstractmethod
    def other_optima(self, fit: F, run: Run) -> Iterable[F]:
        """Search anew, and return the optima that were seen, the best first."""

    @abstractmethod
    def fits_as_well(self, other: F, fit: F) -> bool:
        """Whether new samples might well prefer the other fit."""

    def lean(self, fit: F, run: Run) -> F:
        """Return a fit without the components that gain no more than noise would, if it has any.

        Searches and refits use that one. With a spare they crawl, and end anywhere.
        """
        return fit

    def without_spares(self, rival: F, run: Run) -> F:
        """Return a rival without the components that gain it no more than noise would."""
        return rival

    @abstractmethod
    def halves(self, fit: F, rng: np.random.Generator) -> Sequence[Part[F]]:
        """Split the samples in two at random."""

    def for_halves(self) -> "Study[F]":
        """Return the study to split, which may take other slices for its samples."""
        return self

    @abstractmethod
    def held_out(self, fits: Sequence[F], unseen: "Sequence[Study[F]]", run: Run) -> float:
        """Score each fit on the samples that go with it, and which it has not seen."""

    @abstractmethod
    def shares(self, fit: F) -> HostArray:
        """Return the `(k,)` shares of the data that the components account for."""

    @abstractmethod
    def congruences(self, fit: F, other: F) -> HostArray:
        """Return the similarity of each component (a row) to each of a fit to other samples."""

    def agreement(self, fit: F, other: F) -> HostArray:
        """Return each component's similarity to its partner in a fit to the same samples."""
        return matched(self.congruences(fit, other))[1]

    def lacking(self, fit: F, other: F) -> tuple[int, ...]:
        """Return the components for which a fit to the same samples has no like one."""
        is_lacking = (self.agreement(fit, other) < self.same_component) & (self.shares(fit) > 0)
        return tuple(np.flatnonzero(is_lacking).tolist())

    def unsound(self, fit: F) -> dict[int, str]:
        """Return, with the reason, the components that mean nothing even if they replicate."""
        return {}

    @abstractmethod
    def influence(self, fit: F) -> Influence:
        """Measure each sample."""

    def examined_samples(self, fit: F, run: Run) -> Influence:
        """Return `influence` as the caller should see it. That may take refits."""
        return self.influence(fit)

    def checks(self, fit: F, run: Run) -> Iterable[Check]:
        """Yield the checks of whether the model suits the data."""
        return ()

    def notes(self, fit: F, rivals: Sequence[F]) -> Iterable[str]:
        """Yield what else the reader of a validation must know."""
        return ()

    @abstractmethod
    def published(self, fit: F) -> tuple[Any, float]:
        """Return a fit as the caller knows such models, with its error or log-likelihood."""


def matched(similarities: HostArray) -> tuple[HostArray, HostArray]:
    """Return each row's partner, and their similarity. A row without one has -1 and 0."""
    from scipy.optimize import linear_sum_assignment  # a plain fit needs no SciPy

    rows, columns = linear_sum_assignment(similarities, maximize=True)
    partners, scores = np.full(len(similarities), -1), np.zeros(len(similarities))
    partners[rows], scores[rows] = columns, similarities[rows, columns]
    return partners, scores
