"""A mixture of Gaussians with covariances of any shape."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self, cast

import numpy as np
import pandas as pd

from polyad.algebra.namespace import HostArray
from polyad.data.samples import Samples
from polyad.distributions.gaussian import COVARIANCE_TYPES, CovarianceType, Gaussians
from polyad.latent.mixture.gaussian import GaussianClusters, GaussianMethod
from polyad.models.base import checked_array
from polyad.models.mixture_base import MixtureModel
from polyad.models.reading import read_init, read_samples
from polyad.models.state import saved
from polyad.models.weights import read_weights


class GaussianMixture(MixtureModel):
    """A mixture of Gaussians, with scikit-learn's names and shapes.

    NaN is a gap, and a row counts for the values that it has. No option depends on the units of
    the columns, except that "spherical" takes them to be the same.

    Parameters
    ----------
    n_components : int or "auto"
        "auto" minimises the BIC.
    covariance_type : {"full", "tied", "diag", "spherical", "auto"}
        A matrix for each component, one for all, a variance for each component and column, or one
        for each component. "auto" takes the one of least BIC.
    init : array of shape (n_components, d), optional
        Rough means. Component j then starts at row j, and no other start is tried.
    max_iter, tol : int, float
        The most passes of EM over all samples, and the gain in mean log-likelihood that ends it.
    random_state : None, int or numpy.random.Generator
    progress : bool

    Attributes
    ----------
    weights_ : array of shape (k,)
    means_ : array of shape (k, d)
    covariances_, precisions_, precisions_cholesky_ : array
        Of shape (k, d, d), (d, d), (k, d) or (k,), in the order of the types above.
    covariance_type_ : str
    n_components_, n_features_in_, n_samples_, n_iter_ : int
    converged_ : bool
    selection_ : DataFrame
        After "auto", a row for each number of components that was tried.
    certificate_ : Certificate

    Examples
    --------
    >>> import polyad
    >>> from sklearn.datasets import load_iris
    >>> polyad.GaussianMixture(3, random_state=0).fit(load_iris().data).weights_.round(2)
    array([0.37, 0.33, 0.3 ])
    """

    _parameters = ("weights_", "means_", "covariances_")
    _takes = ("allow_nan",)
    _derived: ClassVar = {"covariance_type_": "emission.kind"}
    _per_component: ClassVar = {"weights_": "weight"}
    _per_feature: ClassVar = {"means_": "means"}
    _kept = saved("_kept", "emission.kept")
    _complete = saved("complete", "complete", 1.0)

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        covariance_type: str = "full",
        init: Any = None,
        max_iter: int = 500,
        tol: float = 1e-5,
        random_state: Any = None,
        progress: bool = False,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.init = init
        self.max_iter, self.tol = max_iter, tol
        self.random_state, self.progress = random_state, progress

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        survey_weight: Any = None,
        labels: Any = None,
    ) -> Self:
        """Fit `(n, d)` samples. With `labels` (-1 for none), component j is that of label j.

        `sample_weight` says how often each row occurred. `survey_weight` is relative: each row is
        then one sample, and scaling all weights changes nothing.
        """
        return self._fit(X, sample_weight=sample_weight, survey_weight=survey_weight, labels=labels)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add a batch, by incremental EM. The model keeps a sample of up to 20,000 of the rows."""
        return self._fit_batch(X)

    def score(
        self, X: Any, y: Any = None, sample_weight: Any = None, *, survey_weight: Any = None
    ) -> float:
        """Return the mean log-likelihood of a row."""
        return self._score(X, sample_weight=sample_weight, survey_weight=survey_weight)

    def bic(self, X: Any, *, sample_weight: Any = None, survey_weight: Any = None) -> float:
        """Return the Bayesian information criterion. Lower is better."""
        return self._criterion("bic", X, sample_weight=sample_weight, survey_weight=survey_weight)

    def aic(self, X: Any, *, sample_weight: Any = None, survey_weight: Any = None) -> float:
        """Return Akaike's information criterion. Lower is better."""
        return self._criterion("aic", X, sample_weight=sample_weight, survey_weight=survey_weight)

    @property
    def precisions_cholesky_(self) -> HostArray:
        """The upper Cholesky factors of the precisions, with zeros for columns set aside."""
        return np.asarray(self._current().emission.precision_roots)

    @property
    def precisions_(self) -> HostArray:
        """The inverses of the covariances."""
        roots = self.precisions_cholesky_
        return roots @ roots.mT if self._kind in ("full", "tied") else roots**2

    def _read(self, X: Any, reset: bool, labels: Any = None, **weights: Any) -> Samples:
        data = read_samples(self, X, reset, labels, gaps=True)
        given, are_counts = read_weights(data.rows.count, reset, **weights)
        if given is None:
            return data
        given = given if are_counts else given / given[given > 0].mean()
        data = replace(data, weights=given, are_counts=are_counts)
        if data.rows.in_memory and not given.all():  # so that their values set no scale
            return data.select(np.flatnonzero(given))
        return data

    def _method(self) -> GaussianMethod:
        return GaussianMethod(**self._options(), init=read_init(self), kinds=self._kinds)

    def _model(self) -> GaussianClusters:
        k, width, kind = self.n_components_, self.n_features_in_, self._kind
        shape = {"full": (k, width, width), "tied": (width, width), "diag": (k, width)}
        covariances = checked_array(self.covariances_, "covariances_", shape.get(kind, (k,)))
        emission = Gaussians(self._array("means_", width), covariances, kind, self._columns)
        weights = self._probabilities("weights_")
        return GaussianClusters(weights, emission.checked("covariances_"), **self._design())

    def _tables(self, values: Mapping[str, Any]) -> dict[str, pd.DataFrame]:
        laid_out = Gaussians(values["means_"], values["covariances_"], self._kind, self._columns)
        tables = super()._tables(values) | {"variances": self._table(laid_out.variances)}
        if laid_out.is_diagonal:
            return tables
        names, (rows, columns) = self._features(), np.triu_indices(self.n_features_in_, 1)
        pairs = pd.MultiIndex.from_arrays([names[rows], names[columns]], names=["feature", "with"])
        between = laid_out.covariances[..., rows, columns]
        matrix = np.broadcast_to(between, (self.n_components_, len(pairs)))
        return tables | ({"covariances": self._table(matrix, pairs)} if len(pairs) else {})

    @property
    def _kinds(self) -> tuple[CovarianceType, ...]:
        if self.covariance_type not in (*COVARIANCE_TYPES, "auto"):
            raise ValueError(
                "covariance_type must be 'full', 'tied', 'diag', 'spherical' or 'auto', not "
                f"{self.covariance_type!r}"
            )
        return tuple(kind for kind in COVARIANCE_TYPES if self.covariance_type in (kind, "auto"))

    @property
    def _kind(self) -> CovarianceType:
        """The type that was fitted or, for parameters that were set by hand, the one asked for."""
        return cast(CovarianceType, vars(self).get("covariance_type_", self._kinds[0]))
