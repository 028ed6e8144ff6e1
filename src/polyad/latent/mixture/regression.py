"""Class shares that depend on covariates by a multinomial logit, fitted with the classes."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import log_softmax

from polyad.algebra.namespace import HostArray
from polyad.data.columns import whitening
from polyad.data.table import Table
from polyad.distributions.base import Family
from polyad.latent.mixture.em import EM, barred, block_length, normalized

_RIDGE = 1e-12
"""Added to the curvature for each person, since it vanishes where a covariate rules out a class."""


class Regression(NamedTuple):
    """The log-odds of each class against class 0, and the covariates that they were fitted to.

    Attributes
    ----------
    coefficients : array of shape (k, 1 + p)
        The intercept comes first.
    mean, covariance : arrays of shapes (p,) and (p, p)
    """

    coefficients: HostArray
    mean: HostArray
    covariance: HostArray

    @classmethod
    def flat(cls, weights: HostArray, covariates: HostArray, counts: HostArray) -> Self:
        """Return the regression under which everyone has the same `(k,)` shares."""
        counted = counts > 0
        mean = np.average(covariates[counted], axis=0, weights=counts[counted])
        covariance = np.cov(covariates[counted].T, aweights=counts[counted], bias=True)
        coefficients = np.zeros((len(weights), 1 + len(mean)))
        coefficients[:, 0] = np.log(weights / weights[0])
        return cls(coefficients, mean, np.atleast_2d(covariance))

    def log_shares(self, covariates: HostArray) -> HostArray:
        """Return the `(k, n)` logarithms of each row's shares. They are NaN where it has a gap."""
        logits = self.coefficients[:, :1] + self.coefficients[:, 1:] @ covariates.T
        return np.asarray(logits - np.logaddexp.reduce(np.nan_to_num(logits), axis=0))

    def design(self) -> "Design":
        """Return coordinates in which the covariates are white, whatever their units."""
        return Design(self.mean, *whitening(self.covariance))


class Design(NamedTuple):
    """The design matrix `[1, (covariates - mean) @ forward]`. `backward` undoes `forward`."""

    mean: HostArray
    forward: HostArray
    backward: HostArray

    def rows(self, covariates: HostArray) -> HostArray:
        """Return `(n, 1 + q)` rows. One with a gap has the weight 0, so any numbers will do."""
        white = np.nan_to_num(covariates - self.mean) @ self.forward
        return np.column_stack([np.ones(len(white)), white])

    def in_units(self, white: HostArray) -> HostArray:
        """Return `(..., 1 + q)` coefficients of these rows as those of the covariates."""
        slopes = white[..., 1:] @ self.forward.T
        return np.concatenate([white[..., :1] - (slopes @ self.mean)[..., None], slopes], axis=-1)

    def whitened(self, coefficients: HostArray) -> HostArray:
        """Undo `in_units`."""
        intercepts, slopes = coefficients[:, 0], coefficients[:, 1:]
        return np.column_stack([intercepts + slopes @ self.mean, slopes @ self.backward.T])


class RegressionEM(EM):
    """EM in which each M-step takes one Newton step for the coefficients.

    A state is `(k, 1 + f + 1 + q)`: a class's statistics, and then its coefficients for `z`,
    the rows of the `Design`.
    """

    def __init__(self, family: Family, table: Table, z: HostArray) -> None:
        super().__init__(family, table)
        self.z = z

    def parts(self, states: HostArray) -> tuple[HostArray, HostArray]:
        """Return the statistics and the coefficients."""
        return states[..., : -self.z.shape[1]], states[..., -self.z.shape[1] :]

    def random_starts(
        self, k: int, count: int, leaning: tuple[float, float], rng: np.random.Generator
    ) -> HostArray:
        """The covariates have no effect in them."""
        stats = super().random_starts(k, count, leaning, rng)
        return np.concatenate([stats, np.zeros((count, k, self.z.shape[1]))], axis=-1)

    def emissions(self, states: HostArray) -> HostArray:
        return self.parts(states)[0]

    def positive_columns(self, states: HostArray) -> int:
        return super().positive_columns(self.emissions(states))

    def step(self, states: HostArray) -> tuple[HostArray, HostArray]:
        stats, coefficients = self.parts(states)
        densities = self.family.densities(stats)
        weights, labels = self.table.row_weights, self.table.labels

        def on_block(place: slice, block: Any) -> tuple[HostArray, ...]:
            z, w, features = self.z[place], weights[place], densities.read(block)
            priors = log_softmax(coefficients @ z.T, axis=-2)
            logs = densities.logs(features) + priors
            if labels is not None:
                logs += barred(labels[place], logs.shape[-2])
            odds, total, scores = normalized(logs)
            odds *= w / total
            priors = np.exp(priors)
            gradient = (odds - priors * w)[:, 1:] @ z
            return densities.sums(features, odds), scores @ w, gradient, curvature(priors, z, w)

        length = block_length(coefficients.size, 0)
        sums, scores, gradient, hessian = self.rows.total_by_place(on_block, length)
        count = self.count
        coefficients = coefficients + self._ascent(gradient / count, hessian / count)
        return np.concatenate([sums / count, coefficients], axis=-1), scores / count

    def _ascent(self, gradient: HostArray, hessian: HostArray) -> HostArray:
        """Return a Newton step, shortened so that it must gain (Sun and Tran-Dinh, 2019)."""
        starts, _, width = gradient.shape
        ridged = hessian + _RIDGE * np.eye(hessian.shape[-1])
        step = np.linalg.solve(ridged, gradient.reshape(starts, hessian.shape[-1], 1)).reshape(
            gradient.shape
        )
        step = np.concatenate([np.zeros((starts, 1, width)), step], axis=1)
        reach = np.ptp(step @ self.z.T, axis=1).max(axis=1) + 1e-300
        return np.asarray(step * (np.log1p(reach) / reach)[:, None, None])


def curvature(priors: HostArray, design: HostArray, weights: HostArray) -> HostArray:
    """Return minus the Hessian of a logit with `(starts, k, n)` shares, without class 0."""
    starts, others, width = len(priors), priors.shape[1] - 1, design.shape[1]
    terms = priors[:, 1:, None] * design.T
    weighted, flat = terms * weights, (starts, others * width, len(design))
    hessian = -weighted.reshape(flat) @ terms.reshape(flat).mT
    for j in range(others):
        own = slice(j * width, (j + 1) * width)
        hessian[:, own, own] += weighted[:, j] @ design
    return np.asarray(hessian)
