"""What the crowd says of each worker's confusion matrix, and how far to go by that.

A worker's row is drawn towards the crowd's row, tilted by that worker's skill and by their liking
for each label. A task's answers are judged by the counts of all other tasks. Otherwise a worker
with few answers would confirm their own, and a large class would swallow the small ones.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from polyad.algebra.namespace import HostArray
from polyad.data.ratings import Ratings
from polyad.latent.raters import kernels

_LOG_STRENGTHS = -3.0, 14.0
"""From a twentieth of an answer, which is no pooling, to a million, which is complete."""
_JUDGED_ANSWERS = 10_000
"""The four strengths are chosen on about this many answers."""
_FLAT_NATS = 0.2
"""The search for the strengths ends where a factor of e in any of them changes less."""


class Pooling(NamedTuple):
    """The strengths of four priors, each as a number of answers.

    Attributes
    ----------
    row : float
        Draws a worker's row towards the crowd's tilted one.
    skill : float
        Draws a worker's share of right answers towards everyone's.
    liking : float
        Draws how often a worker gives each label towards what the crowd would give their tasks.
    crowd : float
        Draws a row of the crowd's matrix towards errors that favour no label.
    """

    row: float = 1.0
    skill: float = 1.0
    liking: float = 1.0
    crowd: float = 1.0


class Counts:
    """The expected answers under `(tasks, k)` probabilities of the true labels."""

    def __init__(self, data: Ratings, posteriors: HostArray) -> None:
        self.data, self.posteriors, k = data, np.array(posteriors, order="C"), data.n_labels
        self.cells = (data.by_answer @ posteriors).reshape(-1, k, k)  # by worker, answer and truth
        self.rows, self.given = self.cells.sum(axis=1), self.cells.sum(axis=2)
        self.crowd, self.right = self.cells.sum(axis=0), np.einsum("wcc->w", self.cells)
        self.tasks = posteriors.sum(axis=0) + 0.5  # Jeffreys's prior

    def parameters(self, pooling: Pooling) -> tuple[HostArray, HostArray]:
        """Return the shares of the true labels, and the `(workers, true, given)` matrices."""
        confusion = kernels.chances(*self._with(pooling)).transpose(0, 2, 1)
        return self.tasks / self.tasks.sum(), confusion / confusion.sum(axis=2, keepdims=True)

    def step(self, pooling: Pooling) -> tuple[HostArray, float]:
        """Judge each task in turn, and return the posteriors and the log-likelihood.

        That uses these counts up.
        """
        return self.posteriors, self._judge(np.arange(len(self.posteriors)), pooling, True)

    def best_pooling(self, rng: np.random.Generator) -> Pooling:
        """Return the strengths that predict left-out tasks best."""
        count, k = self.posteriors.shape
        size = count * _JUDGED_ANSWERS // max(self.data.counts.nnz, 1) + 1
        tasks = np.sort(rng.permutation(count)[:size])
        found = minimize(
            lambda logs: -self._judge(tasks, Pooling(*np.exp(logs).tolist()), False),
            np.log([k * k, 10, 10 * k, k * k]),  # the score is flat towards both ends
            method="L-BFGS-B",
            bounds=[_LOG_STRENGTHS] * 4,
            options={"gtol": _FLAT_NATS, "eps": 1e-5},
        )
        best, answers = Pooling(*np.exp(found.x).tolist()), self.data.counts.sum(axis=1)
        # Two answers cannot tell a crowd's bias from the labels' shares, and EM would drift between
        # them. So each such answer brings one for errors that are even.
        return best._replace(crowd=best.crowd + float(answers[answers < 3].sum()))

    def _judge(self, tasks: HostArray, pooling: Pooling, learns: bool) -> float:
        table, known = self.data.counts, self.data.labels
        answers = (
            table.indptr.astype(int, copy=False),
            table.indices.astype(int, copy=False),
            table.data,
        )
        known = np.full(len(self.posteriors), -1) if known is None else known
        return kernels.judge(tasks, answers, known, self.posteriors, *self._with(pooling), learns)

    def _with(self, pooling: Pooling) -> tuple[kernels.Tallies, kernels.Prior]:
        k, answered = len(self.crowd), self.given.sum(axis=1)
        accuracy = (self.right.sum() + 1) / (answered.sum() + 2)
        even = np.where(np.eye(k), accuracy, (1 - accuracy) / max(k - 1, 1))
        crowd = self.crowd + pooling.crowd * even
        crowd_rows = crowd.sum(axis=0)
        matrix = crowd / crowd_rows
        usual = pooling.liking * (self.crowd.sum(axis=1) + 1) / (answered.sum() + k)
        expected = self.rows @ matrix.T + usual
        likings = (self.given + usual) / expected
        return (
            kernels.Tallies(
                self.cells, self.rows, self.right, answered, crowd, crowd_rows, self.tasks
            ),
            kernels.Prior(
                pooling.row, pooling.skill, accuracy, matrix, expected, likings, likings @ matrix
            ),
        )
