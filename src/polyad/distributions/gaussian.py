"""Gaussians with covariances of any shape. Their families are in `gaussian_families`."""

import math
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.monomials import sorted_tuples
from polyad.algebra.namespace import Array, HostArray, cast, like, namespace, take, to_host
from polyad.distributions.base import SINGLE_PRECISION_LIMIT, Distribution
from polyad.distributions.gaussian_kernels import condition

CovarianceType = Literal["full", "tied", "diag", "spherical"]
COVARIANCE_TYPES: tuple[CovarianceType, ...] = get_args(CovarianceType)

_NEGLIGIBLE = 1e-14
"""A row with a smaller posterior is left out of a component's sums. Most rows are."""


@dataclass(frozen=True, eq=False)
class Gaussians(Distribution):
    """`(k, d)` means, with covariances in scikit-learn's shapes or as `(k, d, d)` matrices.

    Densities are those of the `kept` columns.
    """

    means: HostArray
    covariances: HostArray
    kind: CovarianceType
    kept: HostArray

    @property
    def is_diagonal(self) -> bool:
        """Whether the columns are independent within a component."""
        return self.kind in ("diag", "spherical")

    @cached_property
    def variances(self) -> HostArray:
        """The `(k, d)` variances."""
        values = self.covariances
        if values.ndim == 3 or self.kind == "tied":
            values = np.diagonal(values, axis1=-2, axis2=-1)
        return np.broadcast_to(values[:, None] if self.kind == "spherical" else values, self.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        """The numbers of components and of columns."""
        return tuple(self.means.shape)

    @property
    def matrices(self) -> HostArray:
        """The `(k, kept, kept)` covariance matrices."""
        if self.is_diagonal:
            return np.asarray(self.variances[:, self.kept, None] * np.eye(len(self.kept)))
        inner = self.covariances[..., self.kept[:, None], self.kept]
        return np.broadcast_to(inner, (len(self.means), *inner.shape[-2:]))

    @property
    def n_parameters(self) -> int:
        k, size = len(self.means), len(self.kept)
        pairs = size * (size + 1) // 2
        spread = {"full": k * pairs, "tied": pairs, "diag": k * size, "spherical": k}
        return k * size + spread[self.kind]

    def parameters(self) -> dict[str, Any]:
        return {"means": self.means, "covariances": self.covariances}

    @property
    def shared(self) -> tuple[str, ...]:
        return ("covariances",) if self.kind == "tied" else ()

    @property
    def precision_roots(self) -> HostArray:
        """The Cholesky factors of the precisions, in the shape of the covariances."""
        if self.kind == "spherical":
            return np.asarray(self.covariances**-0.5)
        roots = np.zeros(self.covariances.shape)
        if self.kind == "diag":
            roots[:, self.kept] = self.covariances[:, self.kept] ** -0.5
        else:
            inner = self._factored.roots
            roots[..., self.kept[:, None], self.kept] = np.triu(
                inner[0] if self.kind == "tied" else inner
            )
        return roots

    def checked(self, name: str) -> Self:
        """Refuse covariances, which users may have assigned, that give no density."""
        try:
            is_sound = self.variances[:, self.kept].min() > 0 and (
                self.is_diagonal or self._factored
            )
        except np.linalg.LinAlgError:
            is_sound = False
        if not is_sound:
            raise ValueError(f"{name} must be positive definite")
        return self

    @cached_property
    def _factored(self) -> "Factored":
        distinct = self.matrices[:1] if self.kind == "tied" else self.matrices
        return Factored.of(self.means[:, self.kept], distinct)

    def log_densities(self, block: Array) -> Array:
        """Rows without gaps stay on their device, unless each component has its own matrix."""
        xp = namespace(block)
        x = cast(take(block, self.kept), xp.float64)
        has_gaps = xp is np and np.isnan(x).any()
        if self.kind == "full" or (self.kind == "tied" and has_gaps):
            return self._factored.logs(to_host(x)).T
        centre = self.means[:, self.kept].mean(axis=0)
        x, means = x - like(centre, x), self.means[:, self.kept] - centre
        variances, stretch = self.variances[:, self.kept], 0.0
        if self.kind == "tied":
            root, variances = self._factored.roots[0], np.ones(means.shape)
            x, means, stretch = x @ like(root, x), means @ root, np.log(np.diag(root))
        constants = stretch - 0.5 * (means**2 / variances + np.log(2 * math.pi * variances))
        logs = (x == x) @ constants.T if has_gaps else like(constants.sum(axis=1), x)
        x = np.nan_to_num(x) if has_gaps else x
        return logs + x @ like((means / variances).T, x) - (x * x) @ like(0.5 / variances.T, x)

    def residuals(self, block: HostArray, labels: HostArray) -> HostArray:
        residuals = (block - self.means[labels])[:, self.kept]
        if self.is_diagonal:
            return np.asarray(residuals / np.sqrt(self.variances[labels][:, self.kept]))
        for j, root in enumerate(self._factored.roots):
            residuals[labels == j] = residuals[labels == j] @ root  # a gap spoils its row
        return np.asarray(residuals)

    def sample(self, labels: HostArray, rng: np.random.Generator) -> HostArray:
        noise = rng.standard_normal((len(labels), self.shape[1]))
        if self.is_diagonal and self.covariances.ndim < 3:
            if self.kind == "spherical":  # a column that was set aside has no noise of its own
                noise *= np.isin(range(self.shape[1]), self.kept)
            return np.asarray(self.means[labels] + noise * np.sqrt(self.variances[labels]))
        whole = np.broadcast_to(self.covariances, (*self.shape, self.shape[1]))
        for j, root in enumerate(np.linalg.cholesky(self.matrices)):
            # Columns that were set aside follow from the kept ones.
            loadings = np.linalg.solve(root, whole[j, self.kept])
            noise[labels == j] = noise[labels == j][:, self.kept] @ loadings
        return np.asarray(self.means[labels] + noise)

    def white_means(self, other: Self) -> HostArray:
        """Return the centred `(k, kept)` means of `other`, where a tied law's noise is white."""
        centred = (other.means - self.means.mean(axis=0))[:, self.kept]
        return np.asarray(centred @ self._factored.roots[0] if self.kind == "tied" else centred)

    def coordinates(self, other: Self) -> HostArray:
        # The geometric mean, so that a loud component does not make the quiet ones look alike.
        unit = np.exp(0.5 * np.log(self.variances[:, self.kept]).mean(axis=0))
        deviations = np.sqrt(other.variances[:, self.kept])
        offsets = (other.means - self.means.mean(axis=0))[:, self.kept]
        parts = [offsets / unit, np.log(deviations / unit)]
        if self.kind == "full":
            rows, columns = np.nonzero(np.less.outer(self.kept, self.kept))
            products = deviations[:, rows] * deviations[:, columns]
            parts.append(other.matrices[:, rows, columns] / products)
        return np.hstack(parts)


@dataclass(frozen=True)
class Factored:
    """`(m, d)` means and `(m, d, d)` roots W of the precisions: `(x - mean) @ W` is white."""

    means: HostArray
    roots: HostArray

    @classmethod
    def of(cls, means: HostArray, covariances: HostArray) -> "Factored":
        """Factor `(m, d, d)` covariance matrices, or one for all."""
        roots = np.linalg.inv(np.linalg.cholesky(covariances)).mT
        return cls(means, np.broadcast_to(roots, (len(means), *roots.shape[1:])))

    def logs(self, x: HostArray, rough: bool = False) -> HostArray:
        """Return the `(m, n)` log-densities of the observed entries of `(n, d)` rows.

        A `rough` pass is in single precision where that is safe.
        """
        logs, missing = np.empty((len(self.means), len(x))), np.isnan(x)
        if missing.any():
            for j, root in enumerate(self.roots):
                centred, log_dets, _ = self._completed(x, missing, j, np.zeros(len(x)))
                logs[j] = np.vecdot(white := centred @ root, white) + log_dets
        else:
            maps = np.concatenate([self.roots.mT, -self.roots.mT @ self.means[..., None]], axis=-1)
            is_safe = rough and np.abs(maps).max() < SINGLE_PRECISION_LIMIT
            rows = np.ones((len(x), x.shape[1] + 1), np.float32 if is_safe else float)
            rows[:, :-1] = x
            for j, affine in enumerate(maps.astype(rows.dtype)):
                logs[j] = np.einsum("ij,ij->j", white := affine @ rows.T, white)
        scales = np.log(np.diagonal(self.roots, axis1=1, axis2=2) / math.sqrt(2 * math.pi))
        return np.asarray(scales.sum(axis=1, keepdims=True) - 0.5 * logs)

    def sums(self, x: HostArray, posteriors: HostArray) -> HostArray:
        """Return the `(m, 1 + f)` expected statistics of `FullFamily`, under `(m, n)` weights."""
        missing, pairs = np.isnan(x), tuple(sorted_tuples(x.shape[1], 2).T)
        has_gaps, sums = missing.any(), []
        least = _NEGLIGIBLE * posteriors.sum(axis=0)
        for j, weights in enumerate(posteriors):
            held = np.flatnonzero(weights > least)
            rows, spread, own = x[held], np.zeros(()), weights[held]
            if has_gaps:
                centred, _, spread = self._completed(rows, missing[held], j, own)
                rows = centred + self.means[j]
            products = (rows.T * own) @ rows + spread
            sums.append(np.concatenate([[own.sum()], own @ rows, products[pairs]]))
        return np.array(sums)

    def _completed(
        self, x: HostArray, missing: HostArray, j: int, weights: HostArray
    ) -> tuple[HostArray, HostArray, HostArray]:
        """Return the rows about mean j with their gaps filled, and what `condition` adds."""
        centred = np.ascontiguousarray(np.where(missing, 0.0, x - self.means[j]))
        root, flags = self.roots[j], np.ascontiguousarray(missing)
        log_dets, spread = np.empty(len(x)), np.zeros(root.shape)
        condition(centred, flags, root @ root.T, weights, log_dets, spread)
        return centred, log_dets, spread
