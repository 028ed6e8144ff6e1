"""Starts for EM: from rough means, from the components of some rows, or from k-means."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from polyad.algebra.namespace import HostArray, to_host
from polyad.data.table import COUNTING_BLOCK, Table
from polyad.distributions.base import Family, mean_features, statistics
from polyad.latent.kmeans import kmeans
from polyad.latent.merging import expected_fits
from polyad.latent.mixture.em import EM, block_length
from polyad.latent.search import with_extras
from polyad.runtime.blocks import Rows

_PRIOR_ROWS = 0.5
"""Each given component gets this many rows of the average, so that one row makes a broad start."""
_FEW_ROWS = 20
KMEANS_ROWS, _KMEANS_ROWS_A_COMPONENT = 2000, 100
_MOMENT_ROWS, _MOMENT_ROWS_A_COMPONENT = 20_000, 500


def at_means(family: Family, means: HostArray) -> HostArray:
    """Return the statistics of equal components that each hold one row, at `(k, d)` means."""
    features = family.prepared(Rows(means)).collect(family.features, len(means))
    return statistics(np.full(len(means), 1 / len(means)), features)


def nearest_sums(em: EM, points: HostArray) -> HostArray:
    """Return the summed statistics of the rows nearest each of the components of `at_means`."""
    family = em.family

    def nearest(block: HostArray) -> HostArray:
        x = to_host(family.locations(block))
        means = mean_features(points)[:, : x.shape[1]]
        return np.asarray(
            (np.nan_to_num(x) @ means.T - 0.5 * (x == x) @ (means**2).T).argmax(axis=1)
        )

    labels = em.rows.collect(nearest, block_length(len(points), 0))
    return np.asarray(em.label_sums(labels, len(points)) + len(points) * points)


def broadened(em: EM, sums: HostArray) -> HostArray:
    """Return equally heavy components from summed statistics that may hold few rows."""
    return statistics(
        np.full(len(sums), 1 / len(sums)), mean_features(sums + _PRIOR_ROWS * em.average)
    )


def from_labels(em: EM, labels: HostArray, k: int) -> HostArray:
    """Return the mixture that a label for each row gives. One with few rows is broadened."""
    sums = em.label_sums(labels, k)
    sums += _PRIOR_ROWS * sums.sum(axis=0) / sums[:, 0].sum() * (sums[:, :1] < _FEW_ROWS)
    return np.asarray(sums / sums[:, 0].sum())


def moment_sample(rows: Rows, k: int, rng: np.random.Generator) -> Rows:
    """Return a subsample whose moments are good enough for a start."""
    return Rows(rows.sample(_MOMENT_ROWS + _MOMENT_ROWS_A_COMPONENT * k, rng))


def from_kmeans(
    family: Family,
    data: Table,
    k: int,
    rng: np.random.Generator,
    guess: Callable[[HostArray], HostArray | None] | None = None,
) -> HostArray:
    """Return the mixture of the k-means of a subsample, with extra components.

    A gap counts as the column's mean. `guess` may give the first centres, from the points.
    """
    size, width = max(KMEANS_ROWS, _KMEANS_ROWS_A_COMPONENT * k), with_extras(k)
    sample = replace(data, labels=None).subsample(size, rng)
    rows = Rows(family.prepared(sample.rows).collect(to_host, COUNTING_BLOCK))
    points = np.nan_to_num(family.locations(rows.source))
    labels = kmeans(points, sample.row_weights, width, rng, guess(points) if guess else None)
    em = EM(family.on(rows, sample.weights), Table(rows, sample.weights))
    return from_labels(em, labels, width)


def matching(family: Family, given: HostArray, stats: HostArray) -> HostArray:
    """Return the order of the components in which each best fits the rows of a given one."""
    fits = given[:, :1] * expected_fits(family, mean_features(given), stats)
    return np.asarray(linear_sum_assignment(fits, maximize=True)[1])
