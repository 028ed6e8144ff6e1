"""How any mixture is fitted: a start, a search on a subsample, then EM on all rows."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polyad.algebra.namespace import Array, HostArray, to_host
from polyad.data.table import Table
from polyad.distributions.base import Family, is_sparse, shares
from polyad.latent.base import Effort, FitStage, Fitted, Fitting, Method
from polyad.latent.checks import gaussian_checks
from polyad.latent.merging import collapsed_components, findings, merge_costs
from polyad.latent.mixture.em import EM
from polyad.latent.mixture.labels import Labelled
from polyad.latent.mixture.model import Mixture
from polyad.latent.mixture.search import MixtureSearch
from polyad.latent.mixture.starts import at_means, broadened, matching, nearest_sums
from polyad.latent.search import Search
from polyad.runtime.threads import serial_blas
from polyad.trust.study import Check

_STOPPED = "EM, stopped by held-out labels"

_SEARCH_ROWS, _SEARCH_ROWS_A_COMPONENT = 20_000, 100
"""The subsample of the search. A rarer component is found among the worst-fitted rows."""
_ROUGH_TOLERANCE = 1e-5
"""Single precision resolves a gain in the mean log-likelihood down to this."""
_WORST_SHARE = 1e-3
"""A row is poorly fitted if it scores below all but this share of the subsample."""
_MOST_WORST, _WORST_SEEDS = 2000, 3
"""How many such rows join the subsample, and at how many a new component is tried."""
_RESEEDS = 5
_NOT_CLUSTERS = (
    "the labelled classes are not clusters of this model, so the fit was kept near the labelled "
    "rows, and only its predictions are of use"
)


@dataclass(frozen=True, eq=False, kw_only=True)
class MixtureMethod(Method):
    """A subclass names the family, and gives its moment estimate.

    Attributes
    ----------
    restarts_follow : bool
        Whether the subclass tries random starts afterwards, so that the search need not.
    """

    restarts_follow: bool = False

    least_effort = Effort.ROUGH

    @abstractmethod
    def family(self, data: Any, k: int, like: Any = None) -> Family:
        """Return the family for some data. A refit passes the emission law that it starts from."""

    @abstractmethod
    def mixture(self, weights: HostArray, emission: Any, data: Any) -> Mixture:
        """Return the model, with what its verdict needs to know of the data."""

    def estimate(
        self, family: Any, data: Any, k: int, run: Fitting, start: HostArray | None
    ) -> HostArray:
        """Return the statistics that the moments alone give."""
        raise NotImplementedError

    def start(
        self, family: Any, data: Any, k: int, run: Fitting, given: HostArray | None
    ) -> HostArray | None:
        """Return statistics for the search to start from: the given ones, or a rough estimate."""
        return given

    def climber(self, family: Any, table: Table, rough: bool) -> EM:
        """Return EM on prepared rows."""
        return EM(family, table, rough)

    def fit(self, data: Table, k: int, run: Fitting) -> Fitted:
        # A small fit would else spend a tenth of its time on setting and restoring the limit.
        with serial_blas(data.rows.count * k <= _SEARCH_ROWS):
            return self._fit(data, k, run)

    def _fit(self, data: Table, k: int, run: Fitting) -> Fitted:
        family = self.family(data, k)
        em = self._em(family, data)
        if not self.refine:
            known = self._known(em, k)
            stats = self.estimate(family, data, k, run, None if known is None else _present(known))
            return self.fitted(family, self.ordered(family, stats, known), data, run)
        size = max(_SEARCH_ROWS, _SEARCH_ROWS_A_COMPONENT * k)
        sample = replace(em.table, labels=None).subsample(size, run.rng)
        small = self.climber(family.on(sample.rows, sample.weights), sample, True)
        if self.init is not None:
            given = broadened(small, nearest_sums(small, at_means(family, self.init)))
            stats = self.maximum(em, [self.start(family, data, k, run, given)], run)
            return self.fitted(family, stats, data, run)
        known = self._known(em, k)
        start = self.start(
            family, data, k, run, None if known is None else broadened(small, _present(known))
        )
        search = MixtureSearch(small, k, run)
        with serial_blas():
            best = search.from_start(start, not self.restarts_follow, self.effort)
        if known is not None:
            return self._with_labels(
                em, small, best[matching(family, known, best)], known, data, run
            )
        stats = self.ordered(family, self._maximum_with_worst_rows(em, small, best, run), None)
        fitted = self.fitted(family, stats, data, run)
        return replace(fitted, rivals=tuple(fitted.model.at(family, s) for s in search.rivals()))

    def refit(self, data: Table, start: Mixture, run: Fitting) -> Fitted:
        family = self.family(data, start.n_components, start.emission)
        start = replace(start, count=data.count)
        if not self.refine:
            stats = self.estimate(family, data, start.n_components, run, start.state(family))
            return run.fitted(start.at(family, stats), unstable=collapsed_components(family, stats))
        em = self._em(family, data, start)
        state = self.maximum(em, [start.state(family)], run)
        unstable = collapsed_components(family, em.emissions(state))
        return run.fitted(start.at(family, state), unstable=unstable)

    def fitted(self, family: Family, stats: HostArray, data: Any, run: Fitting) -> Fitted:
        """Return the result of `fit`. A subclass may add what it has to say of it."""
        model = self.mixture(shares(stats), family.distribution(stats), data)
        return run.fitted(model, **findings(family, stats, data.count))

    def checks(self, model: Any, data: Any, rng: np.random.Generator) -> Iterable[Check]:
        return gaussian_checks(model, data, rng)

    def ordered(self, family: Family, stats: HostArray, known: HostArray | None) -> HostArray:
        """Order the components as the known ones are, or else by falling weight."""
        if known is None:
            return stats[np.argsort(-shares(stats), kind="stable")]
        return np.asarray(stats[matching(family, known, stats)])

    def given(self, family: Family) -> HostArray | None:
        """Return the statistics of `init`."""
        return None if self.init is None else at_means(family, self.init)

    def _em(self, family: Family, data: Table, like: Any = None) -> EM:
        table = Table(family.prepared(data.rows), data.weights, data.are_counts, data.labels)
        return self.climber(family, table, self.tol >= _ROUGH_TOLERANCE)

    def _known(self, em: EM, k: int) -> HostArray | None:
        """Return the statistics of `init`, or the sums of the rows with each label."""
        labels = em.table.labels
        return self.given(em.family) if labels is None else em.label_sums(labels, k)

    def maximum(self, em: EM, starts: list[Any], run: Fitting) -> HostArray:
        """Run EM to its end, and return the best of the states."""
        run.say("refining on all samples")
        result = em.race(np.stack(starts), [(self.max_iter, 1)], self.tol)
        run.stages.append(FitStage("EM", bool(result.converged[0]), result.steps))
        return np.asarray(result.states[0])

    def _with_labels(
        self, em: EM, small: EM, found: HostArray, known: HostArray, data: Table, run: Fitting
    ) -> Fitted:
        """Fit all rows from what was `found` without labels, and from the `known` rows' sums."""
        if not known[:, 0].all():
            return self.fitted(em.family, self.maximum(em, [found], run), data, run)
        labelled, steps = Labelled(em, small, len(known), run.rng), None
        # The best fit without labels may join two of them.
        stats = self.maximum(em, [found, labelled.start()[2]], run)
        if labelled.contradict(stats):
            with serial_blas():
                stats, steps = labelled.best(stats, self.max_iter, self.tol)
            if steps is None:
                stats = self.maximum(em, [stats], run)
            else:
                run.stages.append(FitStage(_STOPPED, True, steps))
        fitted = self.fitted(em.family, stats, data, run)
        if steps is None:
            return fitted
        return replace(fitted, unstable=dict.fromkeys(range(len(stats)), _NOT_CLUSTERS))

    def _maximum_with_worst_rows(
        self, em: EM, small: EM, stats: HostArray, run: Fitting
    ) -> HostArray:
        """Run EM on all rows, and search again if the subsample has missed a component."""
        if len(stats) == 1 or small.rows.count == em.rows.count:
            return self.maximum(em, [stats], run)
        for _ in range(_RESEEDS):
            _watch_worst_rows(em, small, stats)
            stats = self.maximum(em, [stats], run)
            with serial_blas():
                better = _reseeded(em, small, stats, run)
            if better is None:
                return stats
            stats = better
        return self.maximum(em, [stats], run)


def _present(known: HostArray) -> HostArray:
    """Return those of the known components that have some rows, equally heavy."""
    present = known[known[:, 0] > 0]
    return np.asarray(present / present[:, :1] / len(present))


def _watch_worst_rows(em: EM, small: EM, stats: HostArray) -> None:
    """Have the next pass list the poorly fitted rows, with the nats by which they fall short."""
    family = em.family

    def scores_of(block: Any, scores: Array) -> HostArray:
        return np.asarray(
            to_host(scores) + family.deviation(stats, block if is_sparse(block) else to_host(block))
        )

    probe = EM(family, small.table, rough=True)
    probe.watch = lambda _, block, scores: [scores_of(block, scores)]
    probe.sums(stats)
    cutoff = np.quantile(np.concatenate(probe.seen), _WORST_SHARE)

    def watch(place: slice, block: Any, scores: Array) -> list[HostArray]:
        shortfalls = cutoff - scores_of(block, scores)
        poor = np.flatnonzero(shortfalls > 0)
        return [np.column_stack([place.start + poor, shortfalls[poor]])]

    em.watch = watch


def _reseeded(em: EM, small: EM, stats: HostArray, run: Fitting) -> HostArray | None:
    """Return a better mixture, if the poorly fitted rows repay a component of their own."""
    positions, shortfalls = np.concatenate(em.seen).T
    # A view, since a 1 for each row of a mapped file would be the largest thing in memory.
    given = em.table.weights
    weights = np.broadcast_to(1.0 if given is None else given, em.rows.count)
    losses = shortfalls * weights[positions.astype(int)]
    if losses.sum() <= em.count * merge_costs(em.family, stats).min():
        return None
    worst = positions[np.argsort(-losses)[:_MOST_WORST]].astype(int)
    # In the joined table they weigh as little beside the subsample as they do beside all rows.
    table = em.table.select(worst, small.count / em.count * weights[worst]).joined(small.table)
    joined = EM(em.family.on(table.rows, table.weights), table)
    # The very worst, and some at random in case that one is a lone outlier.
    odds = np.sort(losses)[::-1][:_MOST_WORST]
    seeds = np.r_[0, run.rng.choice(len(worst), _WORST_SEEDS - 1, p=odds / odds.sum())]
    owners = joined.likeliest(stats)[0][seeds]
    return Search(joined, len(stats), run).with_seeds(stats, joined.features(seeds), owners)
