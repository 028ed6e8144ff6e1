"""Independent component analysis with any number of sources."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd

from polyad.algebra.namespace import Array
from polyad.data.columns import whitening
from polyad.latent.sources.ica import ICAMethod, IndependentSources
from polyad.models.reading import read_init
from polyad.models.source_base import SourceModel
from polyad.models.state import saved


class OvercompleteICA(SourceModel):
    """Independent sources of either sign of kurtosis: fewer than, as many as or more than sensors.

    The sensors may have Gaussian noise of any covariance. A few rows that are far louder than all
    others, such as clicks, are left out of `fit`.

    Parameters
    ----------
    n_components : int or "auto"
        "auto" counts the unmixed signals that are not Gaussian. It takes more only if they predict
        a held-out cumulant better, or if loud samples lie along that many lines.
    unmixing : {"linear", "sparse"}
        With more sources than sensors they are no function of the data. `transform` then gives
        the best linear estimate (MMSE), or the most probable one for Laplace sources (MAP).
    init : array of shape (d, n_components), optional
        A rough `mixing_`. Component j is then the one that starts at column j.
    refine : bool
        Whether to improve on the cumulant afterwards. No more sources than sensors are refined by
        their score functions, unless the cumulant's estimate is the surer one. More sources are
        refined only where they are so sparse that loud samples lie along their directions.
    max_iter, tol : int, float
        The most passes of that refinement, and the mean squared move that ends it.
    random_state : None, int or numpy.random.Generator
    progress : bool

    Attributes
    ----------
    mixing_ : array of shape (d, k)
        Unit columns, by falling variance of the source.
    kurtosis_, variances_ : array of shape (k,)
        Each source's excess kurtosis and variance.
    mean_ : array of shape (d,)
    noise_variance_ : float
    n_components_, n_features_in_, n_samples_, n_iter_ : int
    converged_ : bool
    selection_ : DataFrame
        After "auto", a row for each number of components that was tried.
    certificate_ : Certificate

    Examples
    --------
    >>> import polyad
    >>> X, truth = polyad.datasets.make_sources(50_000, 4, 5, random_state=0)
    >>> polyad.OvercompleteICA(5, random_state=0).fit_transform(X).shape
    (50000, 5)
    """

    _parameters = ("variances_", "kurtosis_", "mixing_", "mean_", "noise_variance_")
    _per_component: ClassVar = {"variances_": "variance", "kurtosis_": "kurtosis"}
    _whitener = saved("_whitener", "whitener")
    _noisy = saved("noisy", "noisy", False)
    _on_lines = saved("on_lines", "on_lines", False)

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        unmixing: Literal["linear", "sparse"] = "linear",
        init: Any = None,
        refine: bool = True,
        max_iter: int = 500,
        tol: float = 1e-7,
        random_state: Any = None,
        progress: bool = False,
    ) -> None:
        self.n_components = n_components
        self.unmixing = unmixing
        self.init = init
        self.refine, self.max_iter, self.tol = refine, max_iter, tol
        self.random_state, self.progress = random_state, progress

    def transform(self, X: Any) -> Array:
        """Return the `(n, k)` sources, by the estimate that `unmixing` names where k > d.

        Where undoing the mixing would amplify noise, the linear estimate is that of least mean
        squared error. `inverse_transform` of it then gives the data less some of that noise.
        """
        return self._current().transform(self._data(X).rows)

    @property
    def _is_sparse(self) -> bool:
        if self.unmixing not in ("linear", "sparse"):
            raise ValueError(f"unmixing must be 'linear' or 'sparse', not {self.unmixing!r}")
        return self.unmixing == "sparse"

    def _method(self) -> ICAMethod:
        return ICAMethod(
            **self._options(), init=read_init(self, by_column=True), sparse=self._is_sparse
        )

    def _model(self) -> IndependentSources:
        fields = self._fields(self.mixing_, "mixing_")
        if self._whitener is None:
            signal = (fields["mixing"] * fields["variances"]) @ fields["mixing"].T
            fields["whitener"] = whitening(signal + fields["noise"] * np.eye(len(signal)))[0]
        return IndependentSources(**fields, sparse=self._is_sparse)

    def _width(self) -> int:
        return len(self.mixing_)

    def _tables(self, values: Mapping[str, Any]) -> dict[str, pd.DataFrame]:
        return super()._tables(values) | {"mixing": self._table(values["mixing_"].T)}
