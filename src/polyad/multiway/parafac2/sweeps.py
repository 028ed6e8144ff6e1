"""One sweep of direct fitting (Kiers, ten Berge and Bro, 1999), with gaps and with a penalty.

Slice k is P_k H diag(a_k) Cᵀ, where P_k has orthonormal columns. The scores A, the shape H and the
loadings C are held in one vector, so that `descend` can extrapolate it. The P_k follow from them.
"""

from typing import NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.algebra.products import grams, hadamard, unit_columns
from polyad.multiway.momentum import FINE, Endpoint, descend
from polyad.multiway.parafac2 import kernels
from polyad.multiway.parafac2.model import Parafac2, root
from polyad.solvers.base import Run
from polyad.tensors.ragged import RaggedTensor

_LEAST_SCORE = 1e-12
"""A score stays above this share of the data's norm, since at zero its profile has no direction."""


class Factors(NamedTuple):
    """The `(K, R)` scores, the `(R, R)` shape and the `(columns, R)` loadings."""

    scores: HostArray
    shape: HostArray
    loadings: HostArray

    @classmethod
    def of(cls, model: Parafac2) -> "Factors":
        """Return a model's factors."""
        return cls(model.scores, root(model.cross_products), model.loadings)

    def normalized(self) -> "Factors":
        """Return the same model with all its size in the scores."""
        (shape, first), (loadings, second) = map(unit_columns, self[1:])
        return Factors(self.scores * first * second, shape, loadings)


class Parafac2Sweeps:
    """Sweeps over some slices. Their gaps are imputed, and those values are part of the point.

    `total` is the squared norm of the data, of which `tensor` may be a compression. With a `basis`
    its columns are coordinates there, but the loadings are not. With `scores_only`, the shape and
    the loadings stay as they are.
    """

    def __init__(
        self,
        tensor: RaggedTensor,
        rank: int,
        total: float,
        *,
        basis: HostArray | None = None,
        scores_only: bool = False,
    ) -> None:
        self.tensor, self.rank, self.total = tensor, rank, total
        self.basis, self.scores_only = basis, scores_only
        self.values = tensor.values.copy() if len(tensor.gaps) else tensor.values
        self._turns = np.tile(np.eye(rank), (len(tensor), 1, 1))
        columns = tensor.values.shape[1] if basis is None else len(basis)
        self._size = (len(tensor) + rank + columns) * rank
        self._floor = _LEAST_SCORE * total**0.5

    def start(self, factors: Factors, filled: HostArray | None = None) -> HostArray:
        """Return the point with these factors, and in the gaps the entries of a matrix."""
        imputed = np.empty(0) if filled is None else filled.take(self.tensor.gaps)
        return np.concatenate([*map(np.ravel, factors), imputed])

    def factors(self, point: HostArray) -> Factors:
        """Return views of a point's factors."""
        rows, count = point[: self._size].reshape(-1, self.rank), len(self._turns)
        return Factors(rows[:count], rows[count : count + self.rank], rows[count + self.rank :])

    def imputed(self, point: HostArray) -> HostArray:
        """Return a view of a point's values in the gaps."""
        return point[self._size : self._size + len(self.tensor.gaps)]

    def __call__(self, point: HostArray) -> tuple[HostArray, float]:
        factors = self.enter(point)
        loadings = factors.loadings
        profiles = self.fit_profiles(factors, self.targets(loadings), loadings.T @ loadings)
        return point, self.fit_loadings(point, loadings, profiles, kernels.FREE)

    def enter(self, point: HostArray) -> Factors:
        """Fill the gaps from a point, and undo what extrapolation did to the scores' signs."""
        if len(self.tensor.gaps):
            self.values.put(self.tensor.gaps, self.imputed(point))
        factors = self.factors(point)
        np.abs(factors.scores, out=factors.scores)
        return factors

    def targets(self, loadings: HostArray) -> HostArray:
        """Return the `(R, rows)` products of the data with some loadings."""
        return (loadings.T if self.basis is None else loadings.T @ self.basis) @ self.values.T

    def fit_profiles(self, factors: Factors, targets: HostArray, metric: HostArray) -> HostArray:
        """Update each P_k, H and A. Return the `(R, rows)` profiles times their scores.

        `targets` is (X C)ᵀ, and `metric` is CᵀC.
        """
        scores, shape, offsets = factors.scores, factors.shape, self.tensor.offsets
        bases, overlaps = kernels.align(targets, offsets, scores, shape, self._turns)
        if not self.scores_only:
            kernels.refit_shape(overlaps, metric, scores, shape)
        kernels.refit_scores(overlaps, metric, scores, shape, self._floor)
        return kernels.scaled_profiles(bases, offsets, scores, shape)

    def fit_loadings(
        self, point: HostArray, loadings: HostArray, profiles: HostArray, floor: float
    ) -> float:
        """Update C and the gaps. Return the squared relative error on the observed entries."""
        normal, product = profiles @ profiles.T, self.values.T @ profiles.T
        product = product if self.basis is None else self.basis @ product
        if not self.scores_only:
            kernels.improve(loadings, normal, product, floor)
        explained = float(np.vdot(loadings, 2 * product - loadings @ normal))
        if len(gaps := self.tensor.gaps):
            old, new = self.imputed(point), (profiles.T @ loadings.T).take(gaps)
            explained -= float(new @ (2 * old - new))
            old[:] = new
        return 1 - explained / self.total

    def settle(self, point: HostArray, run: Run, is_rough: bool = False) -> Endpoint:
        """Descend to the optimum, or until it is plain that there is none."""
        return descend(
            self, point, run, 10 * FINE if is_rough else FINE, term_products=self._term_products
        )

    def _term_products(self, point: HostArray) -> HostArray:
        return np.asarray(hadamard(grams(self.factors(point))))

    def model(self, point: HostArray) -> Parafac2:
        """Return a point as a model with unit columns."""
        scores, shape, loadings = self.enter(point).normalized()
        offsets, targets = self.tensor.offsets, self.targets(loadings)
        bases = kernels.align(targets, offsets, scores, shape, self._turns)[0]
        return Parafac2(scores, self.tensor.split(bases.T @ shape), loadings)
