"""Latent classes, within which the answers to the items are independent."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.certificates.evidence import has_independent_columns, short_product
from polyad.certificates.generic import identifiability
from polyad.data.answers import Answers, as_floats
from polyad.data.categories import MISSING
from polyad.distributions.base import Family
from polyad.distributions.categorical import Items
from polyad.distributions.mixed import MixedItems
from polyad.latent.base import closest_pair, off_the_boundary
from polyad.latent.mixture.model import Mixture
from polyad.latent.mixture.regression import Regression
from polyad.latent.spectral.views import MOST_MODES, three_groups
from polyad.runtime.blocks import Rows

ITEMS_THAT_COUNT = 60
"""More items than these identify any number of classes that could be fitted."""

_SMALL_TABLE, _TALLIED_SAMPLES = 2**16, 200_000
"""With fewer patterns of answers than this, a refit to this many people costs no more."""
_INTERIOR = 1e-4
"""A probability below this may be on the boundary, which can rule another decomposition out."""
_QUARTILE = 0.6745
"""Of the normal law. A measurement is cut into categories at every class's quartiles."""
_APART, _APART_ERRORS = 1.0, 8.0
"""Gaussians differ beyond doubt if they are this many deviations, and standard errors, apart."""


class Separation(NamedTuple):
    """The relative entropy, and the `(k, k)` mean posteriors with a row for each assigned class."""

    entropy: float
    average_posteriors: HostArray


@dataclass(frozen=True, eq=False)
class Classes(Mixture):
    """Latent classes, and the gaps in the answers that they were fitted to.

    Attributes
    ----------
    names : sequence of str
        What messages call the items. The categorical ones come first.
    answered : array of shape (items,)
        The share of the people who answered each.
    together : array of shape (items, items)
        For each item, flags for a large set of items that enough people answered with it.
    regression : Regression or None
        With one, `weights` is the mean of the people's own shares.
    terms : sequence of str
        What messages call the covariates.
    has_labels : bool
        Whether some people's classes were known.
    """

    emission: Items
    categories: Sequence[HostArray]
    names: Sequence[str]
    answered: HostArray
    together: HostArray
    regression: Regression | None = None
    terms: Sequence[str] = ()
    has_labels: bool = False
    separation: Separation | None = None

    coincidence = 1e-3

    @property
    def n_measurements(self) -> int:
        """The number of continuous items."""
        return len(self.names) - len(self.categories)

    @property
    def n_parameters(self) -> int:
        slopes = self.regression.coefficients[1:, 1:].size if self.regression else 0
        return super().n_parameters + slopes

    @property
    def replicate_size(self) -> int:
        is_tallied = not self.n_measurements and not self.regression
        is_small = is_tallied and math.prod(self.emission.levels) < _SMALL_TABLE
        return _TALLIED_SAMPLES if is_small else super().replicate_size

    def parameters(self) -> dict[str, Any]:
        extra = {"coefficients": self.regression.coefficients} if self.regression else {}
        return super().parameters() | extra

    def state(self, family: Family) -> HostArray:
        if not (regression := self.regression):
            return super().state(family)
        white = regression.design().whitened(regression.coefficients)
        return np.hstack([super().state(family), white])

    def at(self, family: Family, state: HostArray) -> Self:
        if not (regression := self.regression):
            return super().at(family, state)
        design = regression.design()
        stats, white = np.split(state, [-1 - len(design.backward)], axis=1)
        regression = regression._replace(coefficients=design.in_units(white - white[0]))
        return replace(super().at(family, stats), regression=regression)

    def log_shares(self, block: HostArray) -> HostArray:
        """A row that lacks a covariate has the mean shares."""
        if not self.regression:
            return super().log_shares(block)
        own = self.regression.log_shares(block[:, len(self.names) :])
        return np.where(own == own, own, super().log_shares(block))

    def simulate(self, count: int, rng: np.random.Generator) -> Answers:
        """Only the mean and covariance of the covariates are known, so they are drawn as normal."""
        gaps = rng.random((count, len(self.names))) > self.answered
        covariates = np.empty((count, 0))
        if self.regression:
            mean, _, backward = self.regression.design()
            covariates = mean + rng.standard_normal((count, len(backward))) @ backward
        return self._drawn(gaps, covariates, rng).tallied()

    def simulate_like(self, data: Answers, rng: np.random.Generator) -> Answers:
        """Keep the people's gaps, covariates and sampling weights, and draw their answers anew."""
        people = data.subsample(self.replicate_size, rng)
        block, weights = people.rows.source, people.row_weights
        if people.are_counts:
            size = min(round(weights.sum()), self.replicate_size)
            block = block[rng.choice(len(block), size, p=weights / weights.sum())]
        drawn = self._drawn(~data.answered(block), block[:, data.n_items :], rng)
        return drawn.tallied() if people.are_counts else replace(people, rows=drawn.rows)

    def _drawn(self, gaps: HostArray, covariates: HostArray, rng: np.random.Generator) -> Answers:
        logs = self.log_shares(np.hstack([gaps, covariates]))
        classes = (np.exp(logs).cumsum(axis=0)[:-1] < rng.random(len(gaps))).sum(axis=0)
        rows = self.emission.sample(classes, rng)
        rows[gaps] = np.nan if self.n_measurements else MISSING
        return Answers(
            Rows(np.hstack([as_floats(rows), covariates]) if self.regression else rows),
            categories=tuple(self.categories),
            n_measurements=self.n_measurements,
            n_covariates=covariates.shape[1],
        )

    def views(self, other: Self) -> list[HostArray]:
        tables = self._tables(other)
        return [tables[j] for j in np.flatnonzero(self._fullest)]

    def _tables(self, other: Self) -> list[HostArray]:
        """Return each item's `(categories, k)` probabilities. Those of bins fix a Gaussian."""
        tables = [table.T for table in other.emission.probabilities]
        own, law = self.emission, other.emission
        if isinstance(own, MixedItems) and isinstance(law, MixedItems):
            reach = _QUARTILE * np.sqrt(own.variances)
            edges = np.sort(np.vstack([own.means - reach, own.means + reach]), axis=0)
            below = ndtr((edges[:, None] - law.means) / np.sqrt(law.variances))
            tables += list(np.moveaxis(np.diff(below, axis=0, prepend=0, append=1), -1, 0))
        return tables

    def moment(self) -> CP:
        factors = self.views(self)
        if len(factors) > MOST_MODES:
            groups = three_groups(np.log([len(factor) + 1e-3 for factor in factors]))
            factors = [short_product([factors[j] for j in group]) for group in groups]
        return CP(self.weights, factors + [np.ones((1, len(self.weights)))] * (len(factors) < 2))

    def theorem(self) -> str | None:
        emission = self.emission
        if not isinstance(emission, MixedItems) or not self._fullest.all():
            return None
        places = emission.gaussians.coordinates(emission.gaussians)
        least = max(_APART, _APART_ERRORS / math.sqrt(self.sizes.min() + 1e-300))
        if self.categories and closest_pair(cdist(places, places))[0] < least:
            return None
        return (
            "the classes differ in the continuous items, and distinct Gaussian densities are "
            "linearly independent (Yakowitz and Spragins)"
        )

    def proof_gap(self) -> str | None:
        # The other items follow from their tables with some of those that the moment holds.
        tables = self._tables(self)
        for j in np.flatnonzero(~self._fullest):
            factors = [tables[i] for i in np.flatnonzero(self.together[j] & self._fullest)]
            if not has_independent_columns(
                short_product([np.ones((1, len(self.weights))), *factors])
            ):
                return f"{self.names[int(j)]} was not answered together with enough of those items"
        if self.regression and not has_independent_columns(short_product(self.views(self))):
            return "the items do not fix the classes' shares at each value of the covariates"
        return None

    def moment_is_everything(self) -> bool:
        if self.n_measurements or self.regression or self.has_labels:
            return False
        interior = min(self.weights.min(), self.coordinates(self).min()) > _INTERIOR
        return bool(interior and len(self.together) <= MOST_MODES and self._fullest.all())

    def faults(self) -> Iterable[str]:
        k, levels = len(self.weights), sorted(self.emission.levels, reverse=True)
        generic = (
            None if self.n_measurements else identifiability([*levels[:ITEMS_THAT_COUNT], 1], k)
        )
        if generic and generic.verdict == "not_unique":
            aid = "covariates" if self.regression else "labels" if self.has_labels else ""
            yield (
                f"The model is not identifiable{f' without the {aid}' * bool(aid)}: with {k} "
                f"classes and these {len(levels)} items, {generic.reason}. Add items, or use "
                "fewer classes."
            )
        else:
            yield from super().faults()

    def widened(self, bars: dict[str, Any]) -> dict[str, Any]:
        pairs = zip(bars["probabilities"], self.emission.probabilities, strict=True)
        count = self.count * self.weights[:, None]
        return bars | {"probabilities": [off_the_boundary(*pair, count) for pair in pairs]}

    @property
    def _fullest(self) -> HostArray:
        """Flags for the most items that were answered together."""
        return np.asarray(self.together[self.together.sum(axis=1).argmax()])
