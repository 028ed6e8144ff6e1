"""Fit a mixture in which a few rows have labels.

The other rows outweigh those few, so the likeliest mixture follows the clusters. Where the labels
contradict it, the classes are not those clusters, and held-out labels say how far EM may go.
"""

import numpy as np
from scipy.special import softmax

from polyad.algebra.namespace import HostArray, to_host
from polyad.distributions.base import mean_features, shares, statistics
from polyad.latent.mixture.em import EM
from polyad.latent.mixture.starts import nearest_sums

_STEPS = 0, 0, 3, 10
"""The steps at which EM may be stopped: at either of two starts, or on its way from the second."""
_WITHIN = 0.5
"""The share of the data's variance that a class is taken to have, before any is estimated."""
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
        self.em = EM(whole.family.on(table.rows, table.weights), table)

    def start(self, held: HostArray | bool = False) -> tuple[EM, HostArray, HostArray]:
        """Return EM without the `held` labels, and two mixtures of the others' centroids.

        The first has one spread for all. In the second each centroid takes the rows nearest it.
        """
        family, labels = self.em.family, np.full(self.em.rows.count, -1)
        labels[: len(self.labels)] = np.where(held, -1, self.labels)
        centroids = mean_features(self.em.label_sums(labels, self.k))
        even = np.full(self.k, 1 / self.k)
        sums = nearest_sums(self.em, statistics(even, centroids))
        width, average = self.known.rows.source.shape[1], self.em.average[:, 1:]
        spread = _WITHIN * (average - family.features(average[:, :width]))
        alone = statistics(even, family.features(centroids[:, :width]) + spread)
        return self.em.on(labels=labels), alone, sums / sums[:, 0].sum()

    def contradict(self, stats: HostArray) -> bool:
        """Whether a mixture gets clearly more labels wrong than it expects, or than centroids."""
        wrong, expected = self._wrong(stats), np.sum(1 - self._posteriors(stats).max(axis=0))
        if not wrong.any() or wrong.sum() > expected + 2 * np.sqrt(expected) + 0.5:
            return bool(wrong.any())
        by_centroids = np.any(
            [self._wrong(self.start(held)[2]) & held for held in self._folds()], 0
        )
        return bool(wrong.sum() - by_centroids.sum() > np.sqrt(np.sum(wrong != by_centroids)))

    def best(self, likeliest: HostArray, max_iter: int, tol: float) -> tuple[HostArray, int | None]:
        """Return the fit that gets the most labels right, and its steps if it was stopped.

        Held-out labels alone are too few to tell, so those of the fit itself count as much.
        """
        path = self._path(False, max_iter, tol)
        errors = np.array([self._wrong(stats).sum() for stats in path])
        for held in self._folds():
            errors += [self._wrong(stats)[held].sum() for stats in self._path(held, max_iter, tol)]
        # A wrong label counts against every fit, so a tie goes to the one that EM has finished.
        stopped, of_likeliest = errors[:-1].argmin(), 2 * self._wrong(likeliest).sum()
        if errors[stopped] + np.sqrt(errors[stopped]) < min(errors[-1], of_likeliest):
            return path[stopped], _STEPS[stopped]
        return (path[-1] if errors[-1] < of_likeliest else likeliest), None

    def _folds(self) -> list[HostArray]:
        """Flag the rows that each fold holds out. A class's only label is never among them."""
        fold, has_others = np.arange(len(self.labels)) % _FOLDS, np.bincount(self.labels) > 1
        return [(fold == number) & has_others[self.labels] for number in range(_FOLDS)]

    def _path(self, held: HostArray | bool, max_iter: int, tol: float) -> list[HostArray]:
        """Return where EM is after each of `_STEPS` from `start`, and where it ends."""
        (em, *path), done = self.start(held), 0
        for steps in (*_STEPS[2:], max_iter):
            path.append(em.climb(path[-1][None], max(steps - done, 1), tol).states[0])
            done = steps
        return path

    def _wrong(self, stats: HostArray) -> HostArray:
        return np.asarray(self._posteriors(stats).argmax(axis=0) != self.labels)

    def _posteriors(self, stats: HostArray) -> HostArray:
        """Return the `(k, labelled)` posteriors of the labelled rows, as if they had none."""
        densities = self.em.family.densities(stats, np.log(shares(stats)))
        logs = densities.logs(densities.read(to_host(self.known.rows.source)))
        return np.asarray(softmax(logs, axis=0))
