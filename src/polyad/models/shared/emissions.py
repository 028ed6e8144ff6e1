"""What the states of a hidden Markov model emit: symbols, or Gaussian vectors."""

import math

import numpy as np

from polyad.algebra.monomials import monomials
from polyad.algebra.namespace import HostArray
from polyad.algebra.products import unpack_pairs
from polyad.models.shared import chain_kernels
from polyad.models.shared.chains import Emissions
from polyad.moments.sums import with_ones


class Symbols(Emissions):
    """Codes of symbols. The code -1 is a missing one, which every state gives alike."""

    positive = True

    def __init__(self, size: int) -> None:
        self.size = size

    @staticmethod
    def probabilities(stats: HostArray) -> HostArray:
        """Return the `(k, symbols)` emission probabilities, none of which is quite zero."""
        counts = stats + 1e-14 * stats.sum(axis=1, keepdims=True) + 1e-200
        return np.asarray(counts / counts.sum(axis=1, keepdims=True))

    def likelihoods(self, stats: HostArray, block: HostArray) -> tuple[HostArray, HostArray, float]:
        table = np.ones((self.size + 1, len(stats)))
        table[:-1] = self.probabilities(stats).T
        return table, block, 0.0

    def statistics(self, block: HostArray, posteriors: HostArray) -> HostArray:
        totals = np.zeros((self.size + 1, posteriors.shape[1]))
        chain_kernels.add_rows(block, posteriors, totals)
        return totals[:-1].T


class Vectors(Emissions):
    """Gaussians, with the features `(1, x, squares)`: all products if `full`, else each x²."""

    def __init__(self, size: int, full: bool) -> None:
        self.size, self.full = size, full
        self.rows, self.columns = np.triu_indices(size) if full else np.diag_indices(size)

    def features(self, block: HostArray) -> HostArray:
        """Return the `(f, n)` features."""
        variables = with_ones(block)
        return np.asarray(
            monomials(variables, 2) if self.full else np.vstack([variables, variables[1:] ** 2])
        )

    def of(self, means: HostArray, covariances: HostArray) -> HostArray:
        """Return the `(k, f)` mean features of Gaussians."""
        stats = self.features(means).T
        stats[:, 1 + self.size :] += covariances[:, self.rows, self.columns]
        return stats

    def parameters(self, stats: HostArray, floor: float = 1e-6) -> tuple[HostArray, HostArray]:
        """Return `(k, d)` means and `(k, d, d)` covariances whose variances are above `floor`."""
        stats = stats / (np.abs(stats[:, :1]) + 1e-200)
        means, squares = stats[:, 1 : 1 + self.size], stats[:, 1 + self.size :]
        if not self.full:
            return means, np.maximum(np.abs(squares - means**2), floor)[..., None] * np.eye(
                self.size
            )
        values, vectors = np.linalg.eigh(
            unpack_pairs(squares, self.size) - means[..., None] * means[:, None]
        )
        return means, (vectors * np.maximum(np.abs(values), floor)[:, None]) @ vectors.mT

    def likelihoods(self, stats: HostArray, block: HostArray) -> tuple[HostArray, HostArray, float]:
        means, covariances = self.parameters(stats)
        precisions = np.linalg.inv(covariances)
        pulls = (precisions @ means[..., None])[..., 0]
        constants = (pulls * means).sum(axis=1) + np.linalg.slogdet(2 * math.pi * covariances)[1]
        curvatures = precisions[:, self.rows, self.columns] * np.where(
            self.rows == self.columns, 0.5, 1.0
        )
        logs = np.column_stack([-0.5 * constants, pulls, -curvatures]) @ self.features(block)
        top = logs.max(axis=0)
        logs -= top
        table = np.ascontiguousarray(np.exp(np.maximum(logs, -200, out=logs), out=logs).T)
        return table, np.arange(len(block), dtype=np.int32), float(top.sum())

    def statistics(self, block: HostArray, posteriors: HostArray) -> HostArray:
        return np.asarray((self.features(block) @ posteriors).T)


def draw_vectors(
    states: HostArray, means: HostArray, covariances: HostArray, rng: np.random.Generator
) -> HostArray:
    """Return one draw from the Gaussian of each state."""
    vectors = rng.standard_normal((len(states), means.shape[1]))
    for state, root in enumerate(np.linalg.cholesky(covariances)):
        vectors[states == state] = means[state] + vectors[states == state] @ root.T
    return vectors
