"""Each task has a true label, and each worker answers by a confusion matrix of their own."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.data.ratings import Ratings, ratings_of
from polyad.latent.base import Model, cosines, off_the_boundary
from polyad.latent.certification import NORMAL_QUANTILE
from polyad.latent.mixture.em import barred, normalized
from polyad.latent.raters.pooling import Pooling


@dataclass(frozen=True, eq=False)
class Raters(Model):
    """The parameters of Dawid and Skene's model, and who worked with whom.

    Attributes
    ----------
    weights : array of shape (k,)
    confusion : array of shape (workers, k, k)
        The chance of each answer (last axis) for each true label.
    answers : array of shape (workers,)
        How many each worker gave.
    triple : tuple of int
        Three workers who shared enough tasks, or none.
    unlinked : int
        The number of workers whom no chain of shared tasks joins to those three.
    has_labels : bool
        Whether some tasks' true labels were known.
    pooling : Pooling
        How far the workers' matrices were drawn towards the crowd's.
    """

    weights: HostArray
    confusion: HostArray
    answers: HostArray
    triple: tuple[int, ...]
    unlinked: int = 0
    has_labels: bool = False
    pooling: Pooling = Pooling()  # noqa: RUF009 (a tuple)

    has_free_size = False

    @property
    def shares(self) -> HostArray:
        return self.weights

    @property
    def n_parameters(self) -> int:
        k = self.n_components
        return (k - 1) * (1 + k * len(self.confusion))

    @property
    def replicate_size(self) -> int:
        """All tasks, since a subsample would lose the workers who gave few answers."""
        return round(self.count) if np.isfinite(self.count) else super().replicate_size

    @property
    def accuracies(self) -> HostArray:
        """Each worker's chance of giving the true label."""
        return np.asarray(np.diagonal(self.confusion, axis1=1, axis2=2) @ self.weights)

    def parameters(self) -> dict[str, Any]:
        return {"weights": self.weights, "confusion": self.confusion}

    def in_order(self, order: HostArray) -> dict[str, Any]:
        return {"weights": self.weights[order], "confusion": self.confusion[:, order]}

    def coordinates(self, other: Self) -> HostArray:
        return np.vstack(self.views(other)).T

    def views(self, other: Self) -> list[HostArray]:
        """Return the mean answers of three groups of workers, which vary less than one worker's."""
        members = (three_groups(self.answers) == np.arange(3)[:, None]) * self.answers
        members = members[members.any(axis=1)]
        shares = members / members.sum(axis=1, keepdims=True)
        return list(np.einsum("gw,wca->gac", shares, other.confusion))

    def moment(self) -> CP:
        """Return the joint distribution of three workers' answers."""
        workers = self.triple or np.resize(np.argsort(-self.answers), 3)
        return CP(self.weights, [self.confusion[worker].T for worker in workers])

    def faults(self) -> Iterable[str]:
        if not self.triple and not self.has_labels:
            yield (
                "No three workers share more than a few tasks, so the data hardly tells a worker's "
                "errors from the true labels. Have more workers label the same tasks, or give "
                "the known labels of some."
            )

    def proof_gap(self) -> str | None:
        if not self.triple:
            return "no three workers share enough tasks"
        if self.unlinked:
            return f"no chain of shared tasks joins {self.unlinked} of the workers to the others"
        return None

    def posteriors(self, data: Ratings) -> HostArray:
        """Return the `(tasks, k)` probabilities of the true labels."""
        return expectation(self.weights, self.confusion, data)[0]

    def memberships(self, data: Ratings) -> HostArray:
        return self.posteriors(data)

    def congruences(self, other: Self, data: Ratings) -> HostArray:
        """A class is how the crowd answers it. Single tasks depend on workers with few answers."""
        own, others = self.coordinates(self), self.coordinates(other)
        mean = self.weights @ own
        return cosines((own - mean).T, (others - mean).T) if len(own) > 1 else np.ones((1, 1))

    def log_likelihoods(self, data: Ratings) -> HostArray:
        return expectation(self.weights, self.confusion, data)[1]

    def simulate(self, count: int, rng: np.random.Generator) -> Ratings:
        """Each worker answers as large a share of the tasks as in the data, chosen at random."""
        rates = self.answers / (self.count if np.isfinite(self.count) else self.answers.max())
        sizes = np.clip(np.round(rates * count).astype(int), 1, count)
        tasks = np.concatenate([rng.choice(count, size, replace=False) for size in sizes])
        workers = np.repeat(np.arange(len(sizes)), sizes)
        truth = rng.choice(self.n_components, count, p=self.weights / self.weights.sum())
        ends = self.confusion[workers, truth[tasks]].cumsum(axis=1)[:, :-1]
        labels = (ends < rng.random((len(tasks), 1))).sum(axis=1)
        return ratings_of(tasks, workers, labels, (count, len(sizes), self.n_components))

    def widened(self, bars: dict[str, Any]) -> dict[str, Any]:
        """Pooling holds the estimates of a worker with few answers still, but not right.

        So no bar is shorter than the worker's own answers would give.
        """
        k = self.n_components
        seen = np.outer(self.answers, self.weights).reshape(-1, 1)
        chances = self.confusion.reshape(-1, k)
        sampling = NORMAL_QUANTILE * np.sqrt(chances * (1 - chances) / (seen + 1e-300))
        spread = np.maximum(bars["confusion"].reshape(-1, k), sampling)
        widths = np.minimum(off_the_boundary(spread, chances, seen), 1)
        return bars | {"confusion": widths.reshape(self.confusion.shape)}


def three_groups(answers: HostArray) -> HostArray:
    """Deal the workers into three groups, the busiest first, so that the groups are alike."""
    return np.asarray(np.argsort(np.argsort(-answers, kind="stable")) % 3)


def expectation(
    weights: HostArray, confusion: HostArray, data: Ratings
) -> tuple[HostArray, HostArray]:
    """Return the `(tasks, k)` posteriors, and each task's log-likelihood."""
    k = len(weights)
    by_answer = np.log(confusion + 1e-300).transpose(0, 2, 1).reshape(-1, k)
    logs = np.ascontiguousarray((data.counts @ by_answer + np.log(weights + 1e-300)).T)
    if data.labels is not None:
        logs += (bans := barred(data.labels, k))
    odds, total, scores = normalized(logs)
    return (odds * (1 if data.labels is None else bans == 0) / total).T, scores
