"""A mixture of spherical Gaussians."""

from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.data.samples import Samples
from polyad.distributions.gaussian import Gaussians
from polyad.latent.mixture.spherical import SphericalMethod, SphericalMixture
from polyad.models.mixture_base import MixtureModel
from polyad.models.reading import read_init, read_samples
from polyad.models.state import saved
from polyad.moments.hermite import MAX_ORDER, check_covariance


class SphericalGaussianMixture(MixtureModel):
    """A mixture of Gaussians with round covariances, of which there may be more than dimensions.

    Parameters
    ----------
    n_components : int or "auto"
        "auto" minimises the BIC.
    covariance : "auto", "separate", "shared", float or array of shape (d, d)
        One unknown variance a component, one for all, a known variance, or a known common
        covariance matrix. "auto" is "separate", except that moments alone can give only a shared
        variance when there are more components than dimensions.
    order : int or None
        The order of the moment. None takes the least that suits the sizes.
    init : array of shape (n_components, d), optional
        Rough means. Component j then starts at row j, and no other start is tried.
    refine : bool
        Whether EM follows the moment estimate.
    max_iter, tol : int, float
        The most passes of EM over all samples, and the gain in mean log-likelihood that ends it.
    random_state : None, int or numpy.random.Generator
    progress : bool

    Attributes
    ----------
    weights_ : array of shape (k,)
    means_ : array of shape (k, d)
    covariances_ : array of shape (k,)
        The variances; with a known covariance matrix, its mean diagonal.
    n_components_, n_features_in_, n_samples_, n_iter_ : int
    converged_ : bool
    selection_ : DataFrame
        After "auto", a row for each number of components that was tried.
    certificate_ : Certificate

    Examples
    --------
    >>> import polyad
    >>> X, truth = polyad.datasets.make_gaussians(5000, 6, 10, noise=0.2, random_state=0)
    >>> polyad.SphericalGaussianMixture(10, random_state=0).fit(X).means_.shape
    (10, 6)
    """

    _parameters = ("weights_", "means_", "covariances_")
    _per_component: ClassVar = {"weights_": "weight", "covariances_": "variance"}
    _per_feature: ClassVar = {"means_": "means"}
    _kept = saved("_kept", "emission.kept")
    _is_shared = saved("_shared", "is_shared", False)

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        covariance: Any = "auto",
        order: int | None = None,
        init: Any = None,
        refine: bool = True,
        max_iter: int = 500,
        tol: float = 1e-5,
        random_state: Any = None,
        progress: bool = False,
    ) -> None:
        self.n_components = n_components
        self.covariance = covariance
        self.order = order
        self.init = init
        self.refine, self.max_iter, self.tol = refine, max_iter, tol
        self.random_state, self.progress = random_state, progress

    def fit(self, X: Any, y: Any = None, *, labels: Any = None) -> Self:
        """Fit `(n, d)` samples. With `labels` (-1 for none), component j is that of label j."""
        return self._fit(X, labels=labels)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add a batch to the moments. The result is the moment estimate of all batches so far."""
        return self._fit_batch(X)

    def _read(self, X: Any, reset: bool, **arguments: Any) -> Samples:
        return read_samples(self, X, reset, **arguments)

    def _method(self) -> SphericalMethod:
        order, known = self.order, self._known()
        if order is not None and not (isinstance(order, Integral) and 3 <= order <= MAX_ORDER):
            raise ValueError(
                f"order must be None or a whole number from 3 to {MAX_ORDER}, not {order!r}"
            )
        kind = self.covariance if known is None else "shared"
        return SphericalMethod(
            **self._options(), init=read_init(self), covariance=kind, known=known, order=order
        )

    def _model(self) -> SphericalMixture:
        means, variances = self._array("means_", self.n_features_in_), self._array("covariances_")
        emission = Gaussians(means, variances, "spherical", self._columns)
        if (known := self._known()) is not None and known.ndim:
            emission = Gaussians(means, known, "tied", self._columns)
        weights, is_known = self._probabilities("weights_"), known is not None
        return SphericalMixture(weights, emission, self.order, is_known=is_known, **self._design())

    def _known(self) -> HostArray | None:
        if not isinstance(self.covariance, str):
            known = check_covariance(self.covariance, self.n_features_in_)
            if np.linalg.eigvalsh(np.atleast_2d(known))[0] <= 0:
                raise ValueError("a known covariance must be positive definite")
            return known
        if self.covariance not in ("auto", "separate", "shared"):
            raise ValueError(
                "covariance must be 'auto', 'separate', 'shared', a number or a matrix, not "
                f"{self.covariance!r}"
            )
        return None
