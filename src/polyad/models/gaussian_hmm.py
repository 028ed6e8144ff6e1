"""A hidden Markov model of vectors."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd

from polyad.distributions.gaussian import Gaussians
from polyad.latent.markov.gaussian import GaussianChainMethod
from polyad.latent.markov.vectors import VectorChain
from polyad.models.hmm_base import HiddenMarkovModel
from polyad.models.state import saved


class GaussianHMM(HiddenMarkovModel):
    """A hidden Markov model with Gaussian emissions, which may have more states than dimensions.

    A sequence has shape `(steps, d)`. NaN is a gap, and a step counts for the values that it has.

    Parameters
    ----------
    n_components : int or "auto"
        The number of states. "auto" minimises the BIC.
    covariance_type : {"diag", "full"}
    window : int or None
        The odd number of consecutive steps in the moments. None takes the least that can do.
    refine : bool
        Whether Baum-Welch follows the moment estimate.
    max_iter, tol : int, float
        The most final passes, and the gain in a step's log-likelihood that ends them.
        It counts on at most 2,000 steps a parameter, so long data ends as near its maximum.
    random_state : None, int or numpy.random.Generator
    progress : bool

    Attributes
    ----------
    startprob_ : array of shape (k,)
    transmat_ : array of shape (k, k)
    means_ : array of shape (k, d)
    covars_ : array of shape (k, d, d)
        Whole matrices for either type, as hmmlearn gives them.
    n_components_, n_features_in_, n_samples_, n_iter_ : int
    converged_ : bool
    selection_ : DataFrame
        After "auto", a row for each number of components that was tried.
    certificate_ : Certificate

    Examples
    --------
    >>> import polyad
    >>> X, truth = polyad.datasets.make_gaussian_hmm(5000, 2, 3, random_state=0)
    >>> polyad.GaussianHMM(3, random_state=0).fit(X).predict(X).shape
    (5000,)
    """

    _parameters = ("startprob_", "transmat_", "means_", "covars_")
    _renamed: ClassVar = {"covariances": "covars_"}
    _per_feature: ClassVar = {"means_": "means"}
    _kept = saved("_kept", "emission.kept")

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        covariance_type: Literal["diag", "full"] = "diag",
        window: int | None = None,
        refine: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-5,
        random_state: Any = None,
        progress: bool = False,
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.window = window
        self.refine, self.max_iter, self.tol = refine, max_iter, tol
        self.random_state, self.progress = random_state, progress

    def to_hmmlearn(self) -> Any:
        """Return the model as hmmlearn's.

        A column that was set aside gets one law in all states, so that it moves no posterior.
        """
        from hmmlearn.hmm import GaussianHMM

        emission = self._current().emission
        kept, (k, width) = emission.kept, emission.shape
        means = np.tile(emission.means.mean(axis=0), (k, 1))
        spread = emission.variances.mean(axis=0) + emission.means.var(axis=0)
        matrices = np.tile(np.diag(np.where(spread > 0, spread, 1)), (k, 1, 1))
        means[:, kept] = emission.means[:, kept]
        matrices[:, kept[:, None], kept] = emission.matrices
        peer = GaussianHMM(k, self.covariance_type, init_params="")
        peer.n_features = width
        covariances = np.einsum("kii->ki", matrices) if emission.is_diagonal else matrices
        return self._filled(peer, means_=means, covars_=covariances)

    @property
    def _kind(self) -> Literal["diag", "full"]:
        if self.covariance_type not in ("diag", "full"):
            raise ValueError(
                f"covariance_type must be 'diag' or 'full', not {self.covariance_type!r}"
            )
        return self.covariance_type

    def _method(self) -> GaussianChainMethod:
        return GaussianChainMethod(**self._options(), kind=self._kind)

    def _model(self) -> VectorChain:
        width = self.n_features_in_
        if np.ndim(self.covars_) == 2 and self._kind == "diag":  # as hmmlearn takes them
            matrices = self._array("covars_", width)[..., None] * np.eye(width)
        else:
            matrices = self._array("covars_", width, width)
        emission = Gaussians(self._array("means_", width), matrices, self._kind, self._columns)
        return VectorChain(**self._fields(), emission=emission.checked("covars_"))

    def _emission_tables(self, values: Mapping[str, Any]) -> dict[str, pd.DataFrame]:
        return {"variances": self._table(np.einsum("kii->ki", values["covars_"]))}
