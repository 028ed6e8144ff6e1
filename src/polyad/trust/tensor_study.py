"""A study of any tensor model. It sees a fit as terms: a weight and some unit columns each."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self, TypeVar, cast

import numpy as np

from polyad.algebra.cp import CP, normalized
from polyad.algebra.namespace import HostArray
from polyad.solvers.base import Run, Status
from polyad.solvers.terms import congruences
from polyad.tensors.labelled import Axis, index_of
from polyad.trust.outliers import deviance_limit, leverages, outliers
from polyad.trust.rivals import may_be_chance
from polyad.trust.runs import each
from polyad.trust.study import Influence, Part, Study, matched

TIE_ERROR = 1.01
"""Without samples the size of a residual cannot say what is significant, and this ratio must."""

CLEAR_DROP = 3
"""The gains of terms that fit only noise are within a factor of two of each other, so a term that
gains this many times what any later one does is not one of them."""

NOISE_GAIN_SLACK = 1.3
"""The best term of pure noise gains up to this multiple of the expected amount."""

_MOST_OUTLIERS = 0.25
"""Past this share, odd samples are no outliers but a sign that the model does not suit."""

_FRESH_STARTS = 2
"""Searches of the whole data for other optima, since a fit that looked right made none."""


class TensorFit(Protocol):
    """A model of a study, of whatever type its method likes."""

    @property
    def error(self) -> float:
        """The root of the deviance: under least squares, the norm of the residual."""

    @property
    def status(self) -> Status:
        """Why the work on it stopped."""


T = TypeVar("T", bound=TensorFit)


@dataclass(frozen=True, kw_only=True, eq=False)
class TensorStudy(Study[T]):
    """Slices of a tensor. A new model gives the abstract methods, and may improve on the others.

    Attributes
    ----------
    mode : int
        Which factor of `terms` has a row for each sample.
    has_samples : bool
        Whether the caller said that those are independent draws, as error bars need.
    is_rough : bool
        Whether fits need only be good enough to compare sizes.
    """

    mode: int = 0
    has_samples: bool = False
    is_rough: bool = False

    @property
    @abstractmethod
    def axis(self) -> Axis:
        """The name and the labels of the samples."""

    @property
    @abstractmethod
    def counts(self) -> HostArray:
        """The number of observed entries in each sample."""

    @property
    @abstractmethod
    def null_error(self) -> float:
        """The error of a model without components."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """That of the array to which one more component would add a term of rank 1."""

    @abstractmethod
    def fit(self, size: Any, run: Run) -> T:
        """Search for the best model of a size, and return it with its terms in final order."""

    @abstractmethod
    def terms(self, fit: T) -> CP:
        """Return each component's weight and its unit columns, in NumPy.

        They need not multiply out to the model. They are what must replicate, and what gets bars.
        """

    @abstractmethod
    def part(self, fit: T, rows: HostArray) -> Part[T]:
        """Return the samples at some rising indices, and the fit's model of them."""

    @abstractmethod
    def losses(self, fit: T) -> HostArray:
        """Return each sample's deviance."""

    @abstractmethod
    def unseen_deviance(self, fit: T, run: Run) -> float:
        """Return the deviance of these samples on the loadings of a fit to others."""

    @abstractmethod
    def score_variances(self, fit: T) -> HostArray:
        """Return the `(n, R)` variances that each sample's own noise gives the unit scores.

        No comparison between samples can show this part, since it looks like a change of scores.
        """

    @abstractmethod
    def parameters(self, size: Any) -> int:
        """Return the number of free parameters of a model of some size."""

    @abstractmethod
    def widened(self, factors: list[HostArray]) -> list[HostArray]:
        """Give arrays that are laid out as `terms` a row for each slice, observed or not."""

    @property
    def count(self) -> int:
        """The number of samples."""
        return len(self.counts)

    @property
    def noise_gain(self) -> float:
        """What one more component would gain from noise of variance 1, at the most."""
        return float(sum(map(math.sqrt, self.shape)) ** 2)

    @property
    def equations(self) -> int:
        """The number of distinct observed entries."""
        return int(self.counts.sum())

    @property
    def precision(self) -> float:
        """The relative rounding error of the entries."""
        return float(np.finfo(float).eps)

    @property
    def scale(self) -> float:
        """What the caller's entries were divided by, to keep their squares in range."""
        return 1.0

    @property
    def held_out_measure(self) -> str:
        return "relative error"

    def size_of(self, fit: T) -> Any:
        """Return the size at which `fit` would find a model like this one."""
        return len(self.shares(fit))

    def freedom(self, fit: T) -> int:
        """Return the degrees of freedom of a fit's residual."""
        return max(self.equations - self.parameters(self.size_of(fit)), 1)

    def variance(self, fit: T) -> float:
        """Return the variance of the noise, if the residual is noise."""
        return fit.error**2 / self.freedom(fit)

    def cross_validated(self, scored: T, own: HostArray | int) -> float:
        """Return the deviance of samples that have each been given their `own` many parameters.

        Each of those can take up the noise of one entry, as generalised cross-validation allows.
        """
        spare = np.maximum(self.counts - own, 1) / np.maximum(self.counts, 1)
        return float(np.sum(self.losses(scored) / spare**2))

    def search(self, like: T, run: Run) -> T | None:
        return self.fit(self.size_of(like), run.quiet())

    def at(self, size: Any, run: Run) -> Self:
        """Return the study with whatever depends on the size of the model settled."""
        return self

    def for_halves(self) -> "TensorStudy[T]":
        return self

    def rough(self) -> Self:
        """Return the study whose fits serve to compare sizes."""
        return replace(self, is_rough=True)

    def polish(self, rough: T, run: Run) -> T:
        """Take a rough fit to its optimum, and return it as `fit` would."""
        return self.refit(rough, run)

    def pruned(self, fit: T, run: Run) -> T | None:
        """Return a refit without the least needed component, if the model has such a step."""
        return None

    def without_spares(self, rival: T, run: Run) -> T:
        return self._pruned_while(rival, CLEAR_DROP, run)

    def lean(self, fit: T, run: Run) -> T:
        return self._pruned_while(fit, NOISE_GAIN_SLACK, run)

    def _pruned_while(self, fit: T, slack: float, run: Run) -> T:
        """That takes refits, which only a caller who named the samples has asked for."""
        while self.has_samples and (fewer := self.pruned(fit, run)):
            if not fewer.error**2 - fit.error**2 < slack * self.noise_gain * self.variance(fit):
                break
            fit = fewer
        return fit

    def seen_optima(self, fit: T) -> Sequence[T]:
        """Return the other optima that the search for a fit came upon."""
        return ()

    def has_searched(self, fit: T) -> bool:
        """Whether those are all the optima that another search is likely to find."""
        return False

    def importances(self, fit: T) -> HostArray | float:
        """Return the `(factors, R)` shares of each term that its columns describe."""
        return 1.0

    def own_bars(self, fit: T, lean: T, rivals: list[T], run: Run) -> Any:
        """Return the `SampleBars` of a model that the usual ones do not suit, or None."""
        return None

    def published_size(self, fit: T) -> int:
        """Return about how many numbers `published` would give."""
        return sum(factor.size for factor in self.terms(fit).factors)

    def relative(self, error: float) -> float:
        """Return an error as a share of that of no model."""
        return error / self.null_error if self.null_error else 0.0

    def cost(self, fit: T) -> float:
        """Return the relative error with any penalty counted in, by which fits are compared."""
        return self.relative(fit.error)

    def best_fit(self, start: T, rest: Study[T], run: Run) -> T:
        fits = self.refit(start, run), self.search(start, run)
        return min((fit for fit in fits if fit is not None), key=self.cost)

    def other_optima(self, fit: T, run: Run) -> Iterable[T]:
        searches = each(self.search, [fit] * _FRESH_STARTS, run, "start", self.is_threaded)
        found = [other for other in searches if other is not None]
        found += [other for own in (fit, *found) for other in self.seen_optima(own)]
        return sorted(found, key=self.cost)

    def fits_as_well(self, other: T, fit: T) -> bool:
        if not self.has_samples:
            return self.cost(other) <= TIE_ERROR * self.cost(fit)
        excess = self.excess_losses(other, fit)
        deviation = excess.std() * len(excess) / math.sqrt(max(len(excess) - 1, 1))
        return may_be_chance(excess.sum(), deviation, len(excess))

    def excess_losses(self, other: T, fit: T) -> HostArray:
        """Return what each sample loses under another fit."""
        return self.losses(other) - self.losses(fit)

    def halves(self, fit: T, rng: np.random.Generator) -> Sequence[Part[T]]:
        return [self.part(fit, rows) for rows in split_in_two(self.count, rng)]

    def held_out(self, fits: Sequence[T], unseen: Sequence[Study[T]], run: Run) -> float:
        pairs = zip(fits, cast(Sequence[TensorStudy[T]], unseen), strict=True)
        deviance = sum(study.unseen_deviance(fit, run) for fit, study in pairs)
        return self.relative(math.sqrt(max(deviance, 0)))

    def shares(self, fit: T) -> HostArray:
        weights = np.abs(self.terms(fit).weights)
        sizes = (weights / (weights.max() or 1)) ** 2
        return np.asarray(sizes / (sizes.sum() or 1))

    def congruences(self, fit: T, other: T) -> HostArray:
        return live_congruences(self.terms(fit), self.terms(other), self.mode)

    def agreement(self, fit: T, other: T) -> HostArray:
        """A component is its loadings where there are samples, and else all of its columns."""
        if self.has_samples:
            return super().agreement(fit, other)
        own, others = (self.terms(one).factors[self.mode] for one in (fit, other))
        return matched(self.congruences(fit, other) * np.abs(own.conj().T @ others))[1]

    def influence(self, fit: T) -> Influence:
        weights, factors = self.terms(fit)
        residual = np.maximum(self.losses(fit), 0) / np.where(self.counts, self.counts, np.nan)
        rounding = (self.precision * self.null_error) ** 2
        return Influence(
            residual,
            leverages(factors[self.mode][:, weights != 0], self.precision),
            residual > max(deviance_limit(residual), rounding),
            index_of(self.axis, self.count),
        )

    def examined_samples(self, fit: T, run: Run) -> Influence:
        """Refit without the outliers until no more appear, since one can hide another.

        The residuals and the leverages stay those of the fit itself.
        """
        found = self.influence(fit)
        flags = outliers(found)
        is_new = flags.any()
        while is_new and flags.mean() < _MOST_OUTLIERS and not run.expired:
            run.say(f"refitting without {flags.sum()} outliers")
            kept = np.flatnonzero(~flags)
            rest, start = cast(tuple[TensorStudy[T], T], self.part(fit, kept))
            fits = rest.search(fit, run), rest.refit(start, run)
            best = min((one for one in fits if one is not None), key=rest.cost)
            flags[kept] = outliers(rest.influence(best))
            is_new = flags[kept].any()
        return found._replace(stands_out=flags)

    def notes(self, fit: T, rivals: Sequence[T]) -> Iterable[str]:
        if rivals and self.cost(rivals[0]) < self.cost(fit):
            yield "The first rival fits better. Fit again with another random_state."


def split_in_two(count: int, rng: np.random.Generator) -> tuple[HostArray, HostArray]:
    """Return the rising indices of two random halves."""
    order = rng.permutation(count)
    return np.sort(order[::2]), np.sort(order[1::2])


def rows_of(cp: CP, rows: HostArray, mode: int) -> CP:
    """Return a NumPy model of some slices along a mode, with unit columns."""
    factors = [factor[rows] if j == mode else factor for j, factor in enumerate(cp.factors)]
    return normalized(CP(cp.weights, factors))


def live_congruences(one: CP, other: CP, *skip: int) -> HostArray:
    """Return the terms' congruences in the modes not to `skip`; 0 for a term without weight."""
    table = np.minimum(congruences(one, other, *skip), 1)
    return np.asarray(table * np.outer(one.weights != 0, other.weights != 0))
