"""A hidden Markov model of counts."""

from typing import Any, ClassVar

from polyad.data.sequences import Sequences
from polyad.data.table import COUNTING_BLOCK
from polyad.distributions.poisson import Poissons, require_counts
from polyad.latent.markov.poisson import PoissonChain, PoissonChainMethod
from polyad.models.hmm_base import HiddenMarkovModel


class PoissonHMM(HiddenMarkovModel):
    """A hidden Markov model whose states emit independent Poisson counts.

    A sequence has shape `(steps, d)`. NaN is a gap, and a step counts for the values that it has.

    Parameters
    ----------
    n_components : int or "auto"
        The number of states. "auto" minimises the BIC.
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
    lambdas_ : array of shape (k, d)
        The mean count of each column in a step.
    n_components_, n_features_in_, n_samples_, n_iter_ : int
    converged_ : bool
    selection_ : DataFrame
        After "auto", a row for each number of components that was tried.
    certificate_ : Certificate

    Examples
    --------
    >>> import numpy as np, polyad
    >>> rates = np.tile(np.repeat([2, 9], [60, 40]), 50)
    >>> X = np.random.default_rng(0).poisson(rates)[:, None]
    >>> polyad.PoissonHMM(2, random_state=0).fit(X).lambdas_.round().ravel()
    array([2., 9.])
    """

    _parameters = ("startprob_", "transmat_", "lambdas_")
    _takes = ("allow_nan", "positive_only", "categorical")  # the last means whole numbers
    _per_feature: ClassVar = {"lambdas_": "rates"}

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        window: int | None = None,
        refine: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-5,
        random_state: Any = None,
        progress: bool = False,
    ) -> None:
        self.n_components = n_components
        self.window = window
        self.refine, self.max_iter, self.tol = refine, max_iter, tol
        self.random_state, self.progress = random_state, progress

    def to_hmmlearn(self) -> Any:
        """Return the model as hmmlearn's."""
        from hmmlearn.hmm import PoissonHMM

        rates = self._current().emission.rates
        peer = PoissonHMM(self.n_components_, init_params="")
        peer.n_features = self.n_features_in_
        return self._filled(peer, lambdas_=rates)

    def _read(self, X: Any, reset: bool, **arguments: Any) -> Sequences:
        data = super()._read(X, reset, **arguments)
        data.rows.total_by_place(require_counts, COUNTING_BLOCK)
        return data

    def _method(self) -> PoissonChainMethod:
        return PoissonChainMethod(**self._options())

    def _model(self) -> PoissonChain:
        rates = self._array("lambdas_", self.n_features_in_)
        if rates.min() < 0:
            raise ValueError("lambdas_ must not be negative")
        return PoissonChain(**self._fields(), emission=Poissons(rates))
