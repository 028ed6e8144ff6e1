"""Fit a mixture in which a few rows have labels.

The other rows outweigh those few, so the likeliest mixture follows the clusters. Where the labels
contradict it, the classes are not those clusters, and held-out labels say how far EM may go.
"""

import numpy as np
from scipy.special import softmax

from polyad.algebra.namespace import HostArray, to_host
from polyad.distributions.base import mean_features, shares, statistics
from polyad.latent.mixture.em import EM
from polyad.latent.mixture.starts import labelled_sums, nearest_sums

_STEPS = 10, 3, 0
"""The steps from the labelled rows' start at which EM may be stopped, in order of preference."""
_FOLDS = 5
_JUDGED = 2000
"""The most labelled rows that judge a fit."""


class Labelled:
    """Some labelled rows, and EM on them together with a subsample whose labels are not used."""

    def __init__(self, whole: EM, small: EM, k: int, rng: np.random.Generator) -> None:
        assert whole.table.labels is not None
        positions = rng.permutation(np.flatnonzero(whole.table.labels >= 0))[:_JUDGED]
        labels = whole.table.labels[positions]
        order = np.argsort(labels, kind="stable")  # so that each fold has some of each class
        self.k, self.labels, self.known = k, labels[order], whole.table.select(positions[order])
        table = self.known.joined(small.table)
        self.em = EM(whole.family.on(table.rows, table.weights), table, whole.place)

    def contradict(self, stats: HostArray) -> bool:
        """Whether a mixture gets clearly more labels wrong than its own posteriors expect."""
        posteriors = self._posteriors(stats)
        wrong = np.sum(posteriors.argmax(axis=0) != self.labels)
        expected = np.sum(1 - posteriors.max(axis=0))
        return bool(wrong > expected + 2 * np.sqrt(expected) + 0.5)

    def best(self, likeliest: HostArray, max_iter: int, tol: float) -> tuple[HostArray, int | None]:
        """Return the fit that gets most held-out labels right, and its steps if it was stopped."""
        errors = np.zeros(1 + len(_STEPS))
        is_alone = np.bincount(self.labels)[self.labels] == 1
        for fold in range(_FOLDS):
            held = (np.arange(len(self.labels)) % _FOLDS == fold) & ~is_alone
            errors += [self._wrong(stats)[held].sum() for stats in self._path(held, max_iter, tol)]
        path = self._path(np.zeros(len(self.labels), dtype=bool), max_iter, tol)
        wrong = np.array([self._wrong(stats) for stats in path])
        errors += wrong[:, is_alone].sum(axis=1)
        if self._wrong(likeliest).sum() < errors.min():
            return likeliest, None
        best = np.lexsort((wrong.sum(axis=1), errors))[0]
        return path[best], (None, *_STEPS)[best]

    def _path(self, held: HostArray, max_iter: int, tol: float) -> list[HostArray]:
        """Return where EM ends, and is after `_STEPS`, from the nearest centroids' classes."""
        labels = np.full(self.em.table.rows.count, -1)
        labels[: len(held)] = np.where(held, -1, self.labels)
        em, sums = self.em.on(labels=labels), labelled_sums(self.em, labels, self.k)
        start = nearest_sums(em, statistics(np.full(self.k, 1 / self.k), mean_features(sums)))
        path, done = [start / start[:, 0].sum()], 0
        for steps in (*_STEPS[-2::-1], max_iter):
            path.append(em.climb(path[-1][None], max(steps - done, 1), tol).states[0])
            done = steps
        return path[::-1]

    def _wrong(self, stats: HostArray) -> HostArray:
        return np.asarray(self._posteriors(stats).argmax(axis=0) != self.labels)

    def _posteriors(self, stats: HostArray) -> HostArray:
        """Return the `(k, labelled)` posteriors of the labelled rows, as if they had none."""
        densities = self.em.family.densities(stats, np.log(shares(stats)))
        logs = densities.logs(densities.read(to_host(self.known.rows.source)))
        return np.asarray(softmax(logs, axis=0))
