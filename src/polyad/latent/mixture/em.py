"""EM for a mixture of any family, on `(starts, k, 1 + f)` statistics."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.namespace import Array, HostArray, cast, like, namespace, to_host
from polyad.data.table import Table
from polyad.distributions.base import Densities, Family, is_sparse, shares, statistics, summed
from polyad.latent.climbing import CACHED_FEATURES, Climber
from polyad.latent.merging import expected_fits

_CACHED_VALUES, _SHORTEST_BLOCK, _LONGEST_BLOCK = 2**18, 256, 2**14
_WORTH_SINGLE_PRECISION = 1e5
"""With fewer log-densities in a pass, converting them costs more than single precision saves."""
_LEAST_LOG, _LEAST_SINGLE_LOG = -300.0, -40.0
"""Relative log-densities are raised to these, since subnormal numbers are slow."""


def block_length(components: int, features: int) -> int:
    """Return the rows of a block whose log-densities stay in cache, and outweigh its sums."""
    return min(max(_CACHED_VALUES // components, features // 4, _SHORTEST_BLOCK), _LONGEST_BLOCK)


def normalized(logs: Array) -> tuple[Array, Array, Array]:
    """Overwrite `(..., k, n)` logarithms. Return relative odds, their sums, and the log-sums."""
    xp = namespace(logs)
    top = logs.max(-2, keepdims=True) if xp is np else xp.max(logs, axis=-2, keepdims=True)
    logs -= top
    floor = _LEAST_SINGLE_LOG if logs.dtype == xp.float32 else _LEAST_LOG
    if xp is np:
        odds = np.exp(np.maximum(logs, floor, out=logs), out=logs)
    else:
        odds = xp.exp(xp.clip(logs, min=floor))
    total = summed(odds, -2)
    return odds, total, (xp.log(total) + top)[..., 0, :]


def barred(labels: HostArray, k: int) -> HostArray:
    """Return `(k, n)` logarithms that keep a row with a label out of the other components."""
    return np.where((labels >= 0) & (labels != np.arange(k)[:, None]), -np.inf, 0.0)


class EM(Climber):
    """EM on a table of prepared rows.

    Attributes
    ----------
    rough : bool
        Whether single precision is enough.
    folded : array or None
        The summed statistics of rows that are gone. They count in each step as they are.
    watch : callable or None
        Called in the next pass with each block's place, the block and its log-likelihoods. The
        lists that it returns are joined in `seen`.
    """

    def __init__(self, family: Family, table: Table, rough: bool = False) -> None:
        self.family, self.table, self.rough = family, table, rough
        self.rows = table.rows
        self.count = table.rows.count if table.weights is None else float(table.weights.sum())
        self.folded: HostArray | None = None
        self.watch: Callable[[slice, Any, Array], list[Any]] | None = None
        self.seen: list[Any] = []

    def on(self, **changes: Any) -> "EM":
        """Return the same for a table with other weights or labels."""
        return EM(self.family, replace(self.table, **changes), self.rough)

    def sums(self, stats: HostArray) -> HostArray:
        """Return the `(k, 1 + f)` statistics of the rows under a mixture, summed."""
        return np.asarray(self._pass(stats[None])[0][0])

    @cached_property
    def average(self) -> HostArray:
        """The `(1, 1 + f)` statistics of one component that holds every row."""
        sums = self.label_sums(np.broadcast_to(0, self.rows.count), 1)
        return np.asarray(sums / sums[0, 0])

    def label_sums(self, labels: HostArray, k: int) -> HostArray:
        """Return the `(k, 1 + f)` summed statistics of the rows with each label."""
        table, family = self.table, self.family
        if labels.min() < 0:
            table, labels = table.select(np.flatnonzero(labels >= 0)), labels[labels >= 0]
        weights = table.weights

        def on_block(place: slice, block: Any) -> HostArray:
            members = labels[place] == np.arange(k)[:, None]
            counts = members * (1.0 if weights is None else weights[place])
            return family.sums(block if is_sparse(block) else to_host(block), counts)

        return table.rows.total_by_place(on_block, 4 * _SHORTEST_BLOCK)

    def features(self, positions: HostArray) -> HostArray:
        """Return the features of some rows, as a dense host array."""
        features = self.family.features(self.rows.select(positions))
        return np.asarray(features.toarray() if is_sparse(features) else to_host(features))

    def likeliest(self, stats: HostArray) -> tuple[HostArray, HostArray]:
        """Return each row's most probable component, and its log-density under that one."""
        family, logs_of_shares = self.family, np.log(shares(stats))
        densities = family.densities(stats, logs_of_shares)

        def on_block(block: Any) -> HostArray:
            block = block if is_sparse(block) else to_host(block)
            logs = densities.logs(densities.read(block))
            owners = logs.argmax(axis=0)
            fits = logs[owners, np.arange(len(owners))] - logs_of_shares[owners]
            return np.column_stack([owners, fits + family.deviation(stats, block)])

        owners, fits = self.rows.collect(on_block, 4 * _SHORTEST_BLOCK).T
        return owners.astype(int), fits

    def seeds(
        self, state: HostArray, count: int, rng: np.random.Generator
    ) -> tuple[HostArray, HostArray]:
        """The rows are some of heavy or loose components, the worst fitted, and any."""
        (owners, fits), weights = self.likeliest(state), self.table.row_weights
        mass = np.bincount(owners, weights, len(state))
        typical = np.bincount(owners, fits * weights, len(state)) / (mass + 1e-300)
        loosest = np.argsort(np.where(mass > 1, typical, np.inf))[: (mass > 1).sum()][: count // 2]
        heaviest = np.argsort(-mass)[: min(count // 8 + 1, (mass > 0).sum())]
        members = [rng.choice(np.flatnonzero(owners == j)) for j in (*heaviest, *loosest)]
        chance = rng.choice(len(fits), count, p=weights / self.count)
        others = rng.permutation(np.r_[np.argsort(fits)[: 2 * count], chance])
        picks = np.r_[members, others].astype(int)[:count]
        return self.features(picks), owners[picks]

    def random_starts(
        self, k: int, count: int, leaning: tuple[float, float], rng: np.random.Generator
    ) -> HostArray:
        """Return `count` mixtures. A share of each component, within `leaning`, is a random row.

        The rest is the average of all rows, which keeps the start broad.
        """
        chosen = rng.choice(self.rows.count, count * k, p=self.table.row_weights / self.count)
        share = rng.uniform(*leaning, (count * k, 1))
        means = share * self.features(chosen) + (1 - share) * self.average[:, 1:]
        return statistics(np.full(count * k, 1 / k), means).reshape(count, k, -1)

    def step(self, states: HostArray) -> tuple[HostArray, HostArray]:
        sums, scores = self._pass(states)
        if self.folded is not None:
            sums, scores = sums + self.folded, scores + np.array([*map(self._folded_score, states)])
        count = summed(sums[..., :1], -2)
        return sums / count, scores / count[:, 0, 0]

    def _folded_score(self, stats: HostArray) -> float:
        assert self.folded is not None
        mass = self.folded[:, 0]
        fits = expected_fits(self.family, self.folded[:, 1:] / (mass[:, None] + 1e-300), stats)
        return float(mass @ (np.diag(fits) + np.log(shares(stats))))

    def _pass(self, stats: HostArray) -> tuple[HostArray, HostArray]:
        """Return the summed statistics and the total log-likelihood of each start."""
        table, components = self.table, stats.shape[0] * stats.shape[1]
        rough = self.rough and table.rows.count * components > _WORTH_SINGLE_PRECISION
        densities = self.family.densities(stats, np.log(shares(stats)), rough)
        weights, labels, watch = table.weights, table.labels, self.watch
        read = self.reader(densities, stats.shape[-1])

        def on_block(place: slice, block: Any) -> tuple[Array, Array, Any]:
            own = [None if values is None else values[place] for values in (weights, labels)]
            sums, total, scores = _expectation(densities, read(place, block), *own)
            return sums, total, watch and watch(place, block, scores[0, :])

        length = block_length(components, stats.shape[-1])
        if self.family.expands:
            length = min(length, max(CACHED_FEATURES // stats.shape[-1], _SHORTEST_BLOCK))
        sums, total, seen = table.rows.total_by_place(on_block, length)
        self.watch, self.seen = None, seen or self.seen
        return sums, total


def _expectation(
    densities: Densities, features: Any, weights: HostArray | None, labels: HostArray | None
) -> tuple[Array, Array, Array]:
    """Return a block's summed statistics, its total log-likelihood, and that of each row."""
    logs = densities.logs(features)
    xp = namespace(logs)
    if labels is not None and labels.max() >= 0:
        logs += like(barred(labels, logs.shape[-2]), logs)
    odds, total, scores = normalized(logs)
    scores = cast(scores, xp.float64)
    odds *= 1 / total if weights is None else like(weights, total) / total
    likelihood = xp.sum(scores, axis=-1) if weights is None else scores @ like(weights, scores)
    return densities.sums(features, odds), to_host(likelihood), scores
