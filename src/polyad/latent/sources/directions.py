"""What the directions of a whitened cumulant say of their sources."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment, nnls

from polyad.algebra.canonical import column_signs
from polyad.algebra.cp import CP, placed_like
from polyad.algebra.monomials import monomial_count
from polyad.algebra.namespace import Array, HostArray, like, namespace, to_host
from polyad.algebra.products import leading_eigenpairs
from polyad.data.table import COUNTING_BLOCK
from polyad.latent.base import cosines
from polyad.moments.base import block_rows
from polyad.moments.hermite import cumulant_tensor
from polyad.moments.sums import power_sums
from polyad.runtime.blocks import Rows
from polyad.solvers.base import Problem
from polyad.solvers.terms import reweighted
from polyad.tensors.base import Tensor

FORMED = 48
"""Past this many dimensions the cumulant stays implicit."""

CHOICE_ROWS = 1_000_000
"""The most rows from which the number of sources is chosen."""

GAUSSIAN_VARIANCE = 24
"""That of the fourth Hermite polynomial, and so of one sample's cumulant along a unit vector."""
_LEAST_VARIANCE = 1e-3
"""Of an even share. Noise can make a source's estimate negative."""
_DIRECTION_ERROR = 100
"""Over the rows, a generous bound on the squared error of one coordinate of a direction."""
_WORST_SEPARATION = 0.05
_REPLICATED, _DEVIATIONS = 0.5, 5
"""A direction counts if the other half shows this share of it, and this many errors above zero."""


class Directions(NamedTuple):
    """Unit `(m, k)` vectors in whitened coordinates, the cumulant there, and the two maps.

    Attributes
    ----------
    rows : Rows or None
        The white rows, unless only their sums were kept.
    on_lines : bool
        Whether loud samples lie along the vectors, which identifies them by itself.
    given : array of shape (m, k) or None
        In a refit, the directions whose optimum is to be kept.
    correlated : bool
        Whether the sources are correlated, beyond what noise could explain.
    evidence : array of shape (k,) or None
        The significances, if a refinement has measured them better than the cumulant can.
    """

    cumulant: Tensor
    forward: HostArray
    backward: HostArray
    count: float  # type: ignore[assignment]
    rows: Any = None
    vectors: HostArray = np.empty(0)
    on_lines: bool = False
    given: HostArray | None = None
    correlated: bool = False
    evidence: HostArray | None = None

    @property
    def round_noise(self) -> HostArray:
        """The `(m, m)` covariance that round noise of variance 1 has after whitening."""
        return self.forward.T @ self.forward

    def sampling_error(self) -> float:
        """Return a bound on the norm of the sampling error in the cumulant."""
        total = self.rows.total(lambda x: np.sum((energies(x) ** 2) ** 2), COUNTING_BLOCK)
        return math.sqrt(total) / self.count

    def weights(self) -> HostArray:
        """Return each direction's least-squares weight in the cumulant."""
        factors = [like(self.vectors, self.cumulant.prototype)] * 4
        return to_host(reweighted(Problem(self.cumulant, 1), factors).weights)

    def misfit(self) -> float:
        """Return the norm of what the directions, at their best weights, leave of the cumulant."""
        model = CP(self.weights(), [self.vectors] * 4)
        return self.cumulant.distance(placed_like(model, self.cumulant.prototype))

    def misfit_of_pairs(self, other: Tensor) -> float:
        """Fit a term a⊗a⊗b⊗b for each two directions, and return what they leave of `other`.

        Such terms make up the cumulant of sources that depend on each other in loudness alone.
        """
        vectors, (i, j) = self.vectors, np.triu_indices(self.vectors.shape[1])
        overlaps = vectors.T @ vectors
        straight = overlaps[np.ix_(i, i)] * overlaps[np.ix_(j, j)]
        crossed = overlaps[np.ix_(i, j)] * overlaps[np.ix_(j, i)]
        gram = (straight**2 + crossed**2 + 4 * straight * crossed) / 6  # of the symmetrised terms
        factors = [vectors[:, i], vectors[:, i], vectors[:, j], vectors[:, j]]
        own, theirs = (to_host(tensor.evaluate(factors)) for tensor in (self.cumulant, other))
        weights = np.linalg.solve(gram + 1e-10 * np.eye(len(gram)), own)
        return math.sqrt(max((other.norm or 0.0) ** 2 - weights @ (2 * theirs - gram @ weights), 0))

    def variances(self) -> tuple[HostArray, float]:
        """Return each source's variance along its direction, and the noise's before whitening.

        The whitened covariance, I, is the sum of variance × a aᵀ and of any round noise.
        """
        k, noise = self.vectors.shape[1], self.round_noise
        gram, scale = _gram(self.vectors, noise), np.linalg.norm(noise)
        free = k + (not hides_noise(self.vectors, noise, self.count))
        root = np.linalg.cholesky(gram[:free, :free]).T
        target = np.linalg.solve(root.T, np.r_[np.ones(k), np.trace(noise) / scale][:free])
        fitted = nnls(root, target, maxiter=100 * len(root))[0]
        return np.maximum(fitted[:k], _LEAST_VARIANCE / k), float(fitted[k:].sum() / scale)

    def explains_covariance(self) -> bool:
        """Whether every source has a variance. Directions that fit dependence do not."""
        return bool(self.variances()[0].min() > _LEAST_VARIANCE / self.vectors.shape[1])

    def significance(self, weights: HostArray | None = None) -> HostArray:
        """Return each weight over the largest that a search of Gaussian noise would turn up."""
        if self.evidence is not None:
            return self.evidence
        weights = self.weights() if weights is None else weights
        gram = (self.vectors.T @ self.vectors) ** 4 + 1e-12 * np.eye(len(weights))
        errors = np.sqrt(GAUSSIAN_VARIANCE / self.count * np.diag(np.linalg.inv(gram)))
        return np.asarray(np.abs(weights) / errors / by_chance(len(self.vectors)))


def energies(block: Array) -> HostArray:
    """Return the squared length of each row."""
    return to_host(namespace(block).vecdot(block, block)).astype(float)


def mean_squares(white: Rows, vectors: HostArray, function: Callable[[Array], Array]) -> HostArray:
    """Return the mean square of a function of the rows' coordinate along each vector."""
    sums = white.total(
        lambda x: energies(function(x @ like(vectors, x)).T), block_rows(vectors.shape[1])
    )
    return sums / white.count


def significance_alone(white: Rows, vectors: HostArray) -> HostArray:
    """As `Directions.significance`, by the kurtosis along each unit vector, with no cumulant."""
    kurtosis = mean_squares(white, vectors, lambda y: y * y) - 3
    error = math.sqrt(GAUSSIAN_VARIANCE / white.count)
    return np.asarray(np.abs(kurtosis) / error / by_chance(len(vectors)))


def by_chance(size: int) -> float:
    """Return how many deviations a search of Gaussian noise reaches in this many dimensions."""
    # The spectral norm of a random symmetric tensor of order 4, and two deviations more.
    return float(2 + 1.8 * size**0.5)


def hides_noise(vectors: HostArray, noise: HostArray, count: float) -> bool:
    """Whether the covariance of the noise is a sum of the vectors' outer squares, within error.

    It is so for round noise and an orthogonal mixing. The variances then cannot be told from it.
    """
    separation = np.linalg.cholesky(_gram(vectors, noise))[-1, -1] ** 2
    return bool(separation < min(_DIRECTION_ERROR * len(vectors) / count, _WORST_SEPARATION) + 1e-9)


def _gram(vectors: HostArray, noise: HostArray) -> HostArray:
    """Return the Gram matrix of unit vectors' outer squares and of the noise at unit norm."""
    along = (vectors * (noise @ vectors)).sum(axis=0) / np.linalg.norm(noise)
    gram = np.block([[(vectors.T @ vectors) ** 2, along[:, None]], [along, 1.0]])
    return np.asarray(gram + 1e-10 * np.eye(len(gram)))


def count_directions(rows: Rows, rng: np.random.Generator) -> tuple[int, list[dict[str, Any]]]:
    """Count the eigenvectors of one half's flattened cumulant that hold up in the other's."""
    white = rows.sample(CHOICE_ROWS, rng)
    half, size = white.shape[0] // 2, white.shape[1]
    first, second = (
        cumulant_tensor(power_sums(Rows(white[part, :]), 4).unpacked()).reshape(size**2, -1)
        for part in (slice(0, half), slice(half, None))
    )
    values, vectors = leading_eigenpairs(first, monomial_count(size, 2))
    again = (vectors * (second @ vectors)).sum(axis=0) * np.sign(values)
    least = np.maximum(
        _REPLICATED * np.abs(values), _DEVIATIONS * np.sqrt(GAUSSIAN_VARIANCE / half)
    )
    count = max(int(np.argmax(np.cumsum(np.r_[0, np.where(again > least, 1, -1)]))), 1)
    return count, [
        {"n_components": j + 1, "strength": abs(values[j]), "other_half": again[j]}
        for j in range(min(2 * count + 1, len(values)))
    ]


def arranged(
    fields: dict[str, Any], rough: HostArray | None, forward: HostArray | None = None
) -> dict[str, Any]:
    """Sort the fields of `Sources` by falling variance, or match them to some `rough` rows.

    They are compared after the map `forward`, since sensors that see much the same make all alike.
    """
    mixing = fields["mixing"]
    order = np.argsort(-fields["variances"], kind="stable")
    signs = column_signs(mixing[:, order])
    if rough is not None:
        forward = np.eye(len(mixing)) if forward is None else forward
        table = cosines((rough @ forward).T, forward.T @ mixing)
        rows, order = linear_sum_assignment(np.nan_to_num(np.abs(table)), maximize=True)
        given = table[rows, order]
        signs = np.where(np.isnan(given), column_signs(mixing[:, order]), np.copysign(1, given))
    own = fields.keys() & {"variances", "kurtosis", "significance", "activity"}
    return (
        fields | {name: fields[name][order] for name in own} | {"mixing": mixing[:, order] * signs}
    )
