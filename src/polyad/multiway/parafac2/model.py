"""The PARAFAC2 model."""

from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray


class Parafac2(NamedTuple):
    """Slices `profiles[k] * scores[k] @ loadings.T`, whose profiles have the same cross-products.

    Attributes
    ----------
    scores : array of shape (samples, rank)
        The norm of each component in each sample. They are never negative.
    profiles : list of arrays of shape (rows of the slice, rank)
        Unit columns, such as elution profiles. A row that was never observed is NaN.
    loadings : array of shape (columns, rank)
        Unit columns that all samples share, such as spectra.

    Examples
    --------
    >>> import polyad
    >>> slices, truth = polyad.datasets.make_shifted_peaks(6, 2, noise=0, random_state=0)
    >>> truth.rank, bool(abs(truth.to_slices()[3] - slices[3]).max() < 1e-12)
    (2, True)
    """

    scores: HostArray
    profiles: list[HostArray]
    loadings: HostArray

    @property
    def rank(self) -> int:
        """The number of components."""
        return int(self.loadings.shape[1])

    @property
    def cross_products(self) -> HostArray:
        """The `(rank, rank)` cosines between the profiles of a sample, which all samples share."""
        known = np.nan_to_num(np.concatenate(self.profiles))
        total = known.T @ known
        lengths = np.sqrt(np.diag(total)) + 1e-150
        cosines = total / lengths / lengths[:, None]
        np.fill_diagonal(cosines, 1.0)
        return np.asarray(cosines)

    def to_slices(self) -> list[HostArray]:
        """Return the model's matrix for each sample."""
        return [b * a @ self.loadings.T for a, b in zip(self.scores, self.profiles, strict=True)]

    def to_tensorly(self) -> Any:
        """Return the model as TensorLy's `Parafac2Tensor`, with zeros for NaN. Needs TensorLy."""
        from tensorly.parafac2_tensor import Parafac2Tensor  # type: ignore

        shape = root(self.cross_products)
        # TensorLy asks for exactly orthonormal projections, even where a score is zero.
        svds = (np.linalg.svd(np.nan_to_num(b) @ shape, full_matrices=False) for b in self.profiles)
        factors = [self.scores, shape, self.loadings]
        return Parafac2Tensor((np.ones(self.rank), factors, [u @ vt for u, _, vt in svds]))


def root(cross_products: HostArray) -> HostArray:
    """Return the symmetric H with HᵀH equal to the given matrix."""
    values, vectors = np.linalg.eigh(cross_products)
    return np.asarray(vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T)
