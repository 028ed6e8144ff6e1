"""How latent classes are fitted: the search on the items, then random starts with covariates."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.data.answers import Answers, checked_answers
from polyad.data.categories import Tally
from polyad.data.table import Table
from polyad.distributions.base import Family, mean_features, shares, statistics
from polyad.distributions.categorical import ItemsFamily
from polyad.distributions.mixed import MixedFamily
from polyad.latent.base import Effort, Fitted, Fitting, enough_support
from polyad.latent.certification import certify_model
from polyad.latent.merging import collapsed_components
from polyad.latent.mixture.class_checks import class_checks
from polyad.latent.mixture.class_em import ItemsEM
from polyad.latent.mixture.class_errors import sandwich_errors
from polyad.latent.mixture.class_fit import deviance, explains_pairs, separation
from polyad.latent.mixture.classes import ITEMS_THAT_COUNT, Classes
from polyad.latent.mixture.em import EM
from polyad.latent.mixture.method import MixtureMethod
from polyad.latent.mixture.regression import Regression, RegressionEM, curvature
from polyad.latent.search import SAME, Search
from polyad.latent.spectral.batches import Thinned
from polyad.latent.spectral.decomposing import blended
from polyad.latent.spectral.items import estimate_classes
from polyad.moments.sums import column_slices
from polyad.runtime.limits import MAX_RANK, require_memory
from polyad.runtime.threads import serial_blas
from polyad.trust.study import Check

_START_ROWS, _START_ROWS_A_CLASS, _START_CATEGORIES = 50_000, 30, 2000
"""The most rows of a moment start, the fewest for each class, and the most categories in all."""
_EVEN_WEIGHTS, _EVEN_ANSWERS = 0.2, 0.05
_BYTES_A_CATEGORY, _BYTES_A_PROBABILITY = 8e4, 100.0
"""For the indicators of a block and for the starts of a search."""
_PATTERN_ROWS = 20_000
"""The rows in which it is seen which items were answered together."""
_RANDOM_STARTS, _RANDOM_START_ROWS = 30, 20_000
"""Thirty starts miss an optimum that draws a fifth of them once in a thousand fits."""
_SMALL_SURVEY, _ROW_COST = 2e6, 60
"""Random starts always follow the search if a step of one takes fewer multiplications than this.
The exponential of a row counts as so many. Moments would then cost as much as the starts."""
_MOST_STARTS, _FEWEST_STARTS, _STARTS_BUDGET = 240, 8, 1e9
"""While the best fit has not recurred, starts are added up to this many multiplications a step."""
_SAME_OPTIMUM = 5e-3
"""Log-likelihoods within this many nats are one optimum. Tables print two decimals."""
_ROUND_STEPS, _MOST_ROUNDS, _ARRIVED = 30, 30, 0.04
"""A random start has arrived when a round gains this share of what tells two optima apart."""
_LEANING = 0.1, 0.6
"""The range of the share of a row in a random start."""
_FEWEST_AT_BEST = 3
"""Until this many starts reach the best optimum, a better one is likely."""

_BEFORE_RESTARTS = 0.01
"""The search's own fit stops at a gain of so many nats, since it goes on with the random starts."""
_COUNT_DIGITS = 6
"""Sampling weights add up to the number of people only to within rounding."""
_SEPARATED = 0.05
"""A direction of the coefficients with less curvature than this, in people, has no finite best."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassesMethod(MixtureMethod):
    """The options of a fit.

    Attributes
    ----------
    names, terms : sequences of str
        What messages call the items and the covariates.
    """

    names: Sequence[str]
    terms: Sequence[str] = ()

    least_effort = Effort.TRIAL  # random starts are cheap here, and users read the whole table

    @property
    def _is_trial(self) -> bool:
        return self.effort < Effort.FULL

    def family(self, data: Answers, k: int, like: Any = None) -> Family:
        size = (_BYTES_A_CATEGORY + _BYTES_A_PROBABILITY * k) * sum(data.levels)
        require_memory(size, "this many categories", "use fewer")
        if data.n_measurements:
            return MixedFamily.of(
                data.levels, data.n_measurements, data.rows, data.count, self.on_ties
            )
        return ItemsFamily(data.levels)

    def mixture(self, weights: HostArray, emission: Any, data: Answers) -> Classes:
        design = data.categories, self.names, *_gaps(data), None, self.terms
        count = round(data.count, _COUNT_DIGITS)
        return Classes(weights, emission, *design, data.labels is not None, count=count)

    def climber(self, family: Family, table: Table, rough: bool) -> EM:
        return (ItemsEM if isinstance(family, ItemsFamily) else EM)(family, table, rough)

    def estimate(
        self, family: Family, data: Answers, k: int, run: Fitting, start: HostArray | None
    ) -> HostArray:
        if len(data.levels) < 3:
            raise ValueError(f"moments need three items or more, but n_features={len(data.levels)}")
        begin = None
        if start is not None:
            begin = shares(start), [mean_features(start)[:, j] for j in column_slices(data.levels)]
        weights, tables = estimate_classes(data, k, run, False, begin)
        return statistics(weights, np.hstack(tables))

    def start(
        self, family: Family, data: Answers, k: int, run: Fitting, given: HostArray | None
    ) -> HostArray | None:
        is_small = len(data.levels) >= 3 and sum(data.levels) < _START_CATEGORIES
        has_moment = is_small and not data.n_measurements and _work(data, k) > _SMALL_SURVEY
        if given is not None or not has_moment or not 1 < k < data.count / _START_ROWS_A_CLASS:
            return given
        weights, tables = estimate_classes(data.subsample(_START_ROWS, run.rng), k, run, True, None)
        answers = np.hstack([blended(table, _EVEN_ANSWERS) for table in tables])
        return statistics(blended(weights, _EVEN_WEIGHTS), answers)

    def fit(self, data: Answers, k: int, run: Fitting) -> Fitted:  # type: ignore[override]
        if not self.refine and (data.n_measurements or data.n_covariates):
            raise ValueError("continuous items and covariates have no moment estimate; use refine")
        data = data.tallied()
        work = _work(data, k)
        # Random starts go by the likelihood alone, so they could undo what labels have decided.
        may_restart = k > 1 and self.refine and data.labels is None
        restarts = may_restart and (work < _SMALL_SURVEY or self.effort == Effort.TABULATED)
        tol = max(self.tol, _BEFORE_RESTARTS / data.count) if restarts else self.tol
        searching = replace(self, restarts_follow=restarts, tol=tol)
        fitted = MixtureMethod.fit(searching, data.without_covariates().tallied(), k, run)
        most = int(np.clip(_STARTS_BUDGET / work, _FEWEST_STARTS, _MOST_STARTS))
        if restarts:
            most = 2 * _RANDOM_STARTS if self._is_trial else max(most, _RANDOM_STARTS)
        elif self._is_trial or not may_restart or explains_pairs(fitted.model, data):
            most = 0
        if most or data.n_covariates:
            fitted = self._with_restarts(fitted, data, most, run)
        return replace(
            fitted, model=replace(fitted.model, separation=separation(fitted.model, data))
        )

    def refit(self, data: Answers, start: Classes, run: Fitting) -> Fitted:  # type: ignore[override]
        return super().refit(data.tallied(), _with_covariates(start, data), run)

    def _with_restarts(self, fitted: Fitted, data: Answers, most: int, run: Fitting) -> Fitted:
        """Climb from the search's optimum and from random starts, with the covariates if any."""
        run.say("trying random starts")
        fewest = min(_FEWEST_STARTS if self._is_trial else _RANDOM_STARTS, most)
        same = SAME if self._is_trial else _SAME_OPTIMUM
        known, k = _with_covariates(fitted.model, data), fitted.model.n_components
        family, sample = self.family(data, k), data.subsample(_RANDOM_START_ROWS, run.rng)
        search = Search(self._em(family.on(sample.rows, sample.weights), sample, known), k, run)
        with serial_blas():
            _restart(search, start := known.state(family), fewest, most, same)
        is_best, finalists = search.nats > search.nats.max() - same, [search.best.stats]
        if sample.rows.count < data.rows.count:  # another optimum may have won by chance
            finalists = [start] if is_best[0] else [start, *finalists]
        state = self.maximum(em := self._em(family, data, known), finalists, last := run.inner())
        state = self.ordered(family, state, None) if data.labels is None else state
        return replace(
            fitted,
            model=known.at(family, state),
            stages=tuple(last.stages),
            unstable=collapsed_components(family, em.emissions(state)),
            rivals=tuple(known.at(family, other) for other in search.rivals(same)),
            starts=(int(is_best.sum()), len(is_best)),
        )

    def _em(self, family: Family, data: Any, like: Any = None) -> EM:
        """Optima are told apart to the third decimal, so no pass is in single precision."""
        table = super()._em(family, data).table
        if like and like.regression:
            return RegressionEM(family, table, like.regression.design().rows(data.covariates))
        return self.climber(family, table, False)

    def errors(self, model: Classes, data: Answers) -> dict[str, Any] | None:
        if not self.refine:
            return None
        return sandwich_errors(model, data.tallied() if data.are_counts else data)

    def doubts(self, fitted: Fitted, data: Answers, run: Fitting) -> Iterable[str]:
        model = fitted.model
        if not model.regression or model.n_components == 1:
            return
        design, priors = model.regression.design(), np.exp(model.log_shares(data.rows.source))
        hessian = curvature(priors[None], design.rows(data.covariates), data.row_weights)[0]
        values, vectors = np.linalg.eigh(hessian)
        if values[0] < _SEPARATED:
            slopes = design.in_units(vectors[:, 0].reshape(len(priors) - 1, -1))[:, 1:]
            effects = np.abs(slopes).max(axis=0) * np.sqrt(np.diag(model.regression.covariance))
            yield (
                f"The covariate {self.terms[effects.argmax()]!r} rules out a class for some "
                "people, so some odds ratios are 0 or infinite, and their values and errors mean "
                "nothing. Join rare categories, or use fewer classes."
            )

    def checks(self, model: Any, data: Any, rng: np.random.Generator) -> Iterable[Check]:
        return class_checks(model, data, rng)

    def criteria(self, fitted: Fitted, data: Answers) -> dict[str, Any]:
        model, row = fitted.model, super().criteria(fitted, data)
        misfit, size = -2 * row["log_likelihood"], row["n_parameters"]
        row["adjusted_bic"] = misfit + size * math.log((data.count + 2) / 24)  # Sclove (1987)
        if not data.are_counts:  # the BIC of as many equal people as give the same precision
            effect = data.design_effect
            row["design_bic"] = misfit / effect + size * math.log(data.count / effect)
        g2, df = deviance(model, data)
        return row | {
            "entropy": (model.separation or separation(model, data)).entropy,
            "smallest_class": float(model.weights.min()),
            "g2": g2,
            "df": df,
            "starts": fitted.starts[1],
            "starts_at_best": fitted.starts[0],
            "verdict": str(certify_model(self, fitted, None).verdict),
        }

    def add_batch(self, sums: Thinned | None, data: Tally, k: int, run: Fitting) -> Thinned:
        return (sums or Thinned()).extended(data, k * sum(map(len, data.categories)), run.rng)

    def fit_sums(self, sums: Thinned, k: int, run: Fitting) -> Fitted:
        assert sums.tally is not None
        data = checked_answers(sums.tally, self.names)
        run.doubts += sums.doubts()
        fitted = self.fit(data, k, run)
        return replace(fitted, sample=data, errors=self.errors(fitted.model, data))

    def for_batches(self) -> Self:
        return self

    def most_components(self, data: Answers) -> int:
        """A model with more parameters than the table has cells cannot be identified."""
        if data.n_measurements:
            return MAX_RANK
        levels = data.levels[:ITEMS_THAT_COUNT]
        return max(math.prod(levels) // (sum(levels) - len(levels) + 1), 1)


def _restart(search: Search[EM], known: HostArray, fewest: int, most: int, same: float) -> None:
    """Climb from a known start, and then from random ones, each to its own optimum.

    The random starts are doubled from `fewest` until the best optimum recurs, or there are `most`.
    Log-likelihoods within `same` nats are one optimum.
    """
    tol, count = _ARRIVED * same / _ROUND_STEPS / search.count, fewest
    search.race(known[None], [(_ROUND_STEPS * _MOST_ROUNDS, 1)], tol)
    while count > 0 and np.sum(search.nats > search.nats.max() - same) < _FEWEST_AT_BEST:
        starts = search.climber.random_starts(search.k, count, _LEANING, search.run.rng)
        search.race(starts, [(_ROUND_STEPS, count)] * _MOST_ROUNDS, tol, same / search.count)
        count = min(tried := len(search.found) - 1, most - tried)


def _work(data: Answers, k: int) -> float:
    """Return about how many multiplications a step of one random start takes."""
    rows = min(data.rows.count, _RANDOM_START_ROWS)
    return k * rows * (sum(data.levels) + 4 * data.n_measurements + _ROW_COST)


def _with_covariates(model: Any, data: Answers) -> Classes:
    """Give a model the mean and covariance of these covariates, and no effects if it has none."""
    classes: Classes = model
    if not data.n_covariates:
        return classes
    regression = Regression.flat(classes.weights, data.covariates, data.row_weights)
    if classes.regression:
        regression = regression._replace(coefficients=classes.regression.coefficients)
    return replace(classes, regression=regression)


def _gaps(data: Answers) -> tuple[HostArray, HostArray]:
    """Return `Classes.answered` and `Classes.together`."""
    positions, weights = data.draw(_PATTERN_ROWS, np.random.default_rng(0))
    counts = np.ones(len(positions)) if weights is None else weights
    answered = data.answered(data.rows.select(positions))
    shares, items = counts @ answered / counts.sum(), answered.shape[1]
    least, flags = enough_support(counts.sum()), answered.astype(float)

    def commonly_with(item: int) -> HostArray:
        """Add the item that most of the remaining people answered, while enough remain."""
        chosen, left = np.arange(items) == item, counts * answered[:, item]
        while not chosen.all():
            support = np.where(chosen, -1, left @ flags)
            if support.max() < least:
                break
            chosen |= support >= left.sum() * (1 - 1e-9)  # those that cost nobody, all at once
            chosen[support.argmax()], left = True, left * answered[:, support.argmax()]
        return np.asarray(chosen)

    first = commonly_with(int(shares.argmax()))
    return shares, np.array([first if first[j] else commonly_with(j) for j in range(items)])
