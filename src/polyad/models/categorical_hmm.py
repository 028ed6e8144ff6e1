"""A hidden Markov model of symbols."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd

from polyad.algebra.namespace import HostArray
from polyad.data.categories import check_handle_unknown
from polyad.data.sequence_input import read_symbols
from polyad.data.sequences import Sequences
from polyad.distributions.categorical import Symbols
from polyad.latent.markov.method import SequenceBatch
from polyad.latent.markov.symbols import SymbolChain, SymbolsMethod
from polyad.models.hmm_base import HiddenMarkovModel


class CategoricalHMM(HiddenMarkovModel):
    """A hidden Markov model of symbols of any type, which may have more states than symbols.

    A sequence is an array, a list or a string. Several strings must be given as lists, since a
    list of strings is one sequence of words. NaN and None are missing symbols.

    Parameters
    ----------
    n_components : int or "auto"
        The number of states. "auto" minimises the BIC.
    window : int or None
        The odd number of consecutive symbols in the moments. None takes the least that can do.
    handle_unknown : {"error", "missing"}
        What to do with a symbol that is first seen after fitting.
    refine : bool
        Whether the likelihood of the windows, then that of the sequences, is maximised.
    max_iter, tol : int, float
        The most final passes of Baum-Welch, and the gain in a step's log-likelihood that ends them.
        It counts on at most 2,000 steps a parameter, so long data ends as near its maximum.
    random_state : None, int or numpy.random.Generator
    progress : bool

    Attributes
    ----------
    startprob_ : array of shape (k,)
    transmat_ : array of shape (k, k)
        Row i holds the chances of the state after state i.
    emissionprob_ : array of shape (k, symbols)
    symbols_ : array
        Sorted, or in the order of an ordered category.
    n_components_, n_samples_, n_iter_ : int
    converged_ : bool
    selection_ : DataFrame
        After "auto", a row for each number of components that was tried.
    certificate_ : Certificate

    Examples
    --------
    >>> import polyad
    >>> x, truth = polyad.datasets.make_categorical_hmm(20_000, 3, 4, random_state=0)
    >>> polyad.CategoricalHMM(4, random_state=0).fit(x).emissionprob_.shape
    (4, 3)
    """

    _parameters = ("startprob_", "transmat_", "emissionprob_")
    _takes = ("allow_nan", "one_d_array", "categorical")
    _derived: ClassVar = {"symbols_": "emission.symbols"}

    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        window: int | None = None,
        handle_unknown: Literal["error", "missing"] = "error",
        refine: bool = True,
        max_iter: int = 1000,
        tol: float = 2e-5,
        random_state: Any = None,
        progress: bool = False,
    ) -> None:
        self.n_components = n_components
        self.window = window
        self.handle_unknown = handle_unknown
        self.refine, self.max_iter, self.tol = refine, max_iter, tol
        self.random_state, self.progress = random_state, progress

    def sample(
        self, n_samples: int = 1, *, random_state: Any = None
    ) -> tuple[HostArray, HostArray]:
        """Return one sequence of `n_samples` symbols, and its states.

        The seed is the model's own unless `random_state` is given.
        """
        codes, states = super().sample(n_samples, random_state=random_state)
        return self._symbols[codes], states

    def to_hmmlearn(self) -> Any:
        """Return the model as hmmlearn's, which takes each symbol's position in `symbols_`."""
        from hmmlearn.hmm import CategoricalHMM

        table = self._current().emission.probabilities
        peer = CategoricalHMM(len(table), n_features=table.shape[1], init_params="")
        return self._filled(peer, emissionprob_=table)

    @property
    def _symbols(self) -> HostArray:
        """Those of a model that was set by hand are 0, 1, 2, ..., as in hmmlearn."""
        return np.asarray(vars(self).get("symbols_", range(np.shape(self.emissionprob_)[-1])))

    def _read(self, X: Any, reset: bool, **arguments: Any) -> Sequences:
        check_handle_unknown(self.handle_unknown)
        return read_symbols(X, None if reset else self._symbols, self.handle_unknown, **arguments)

    def _read_batch(
        self, X: Any, reset: bool, continues: bool = False, **arguments: Any
    ) -> SequenceBatch:
        # Any batch may bring new symbols, so each is read as if it were the first.
        return super()._read_batch(X, True, continues, **arguments)

    def _method(self) -> SymbolsMethod:
        return SymbolsMethod(**self._options())

    def _model(self) -> SymbolChain:
        table = self._probabilities("emissionprob_", len(self._symbols))
        return SymbolChain(**self._fields(), emission=Symbols(table, self._symbols))

    def _width(self) -> None:
        return None

    def _emission_tables(self, values: Mapping[str, Any]) -> dict[str, pd.DataFrame]:
        symbols = pd.Index(self._symbols, name="symbol")
        return {"emissions": self._table(values["emissionprob_"], symbols)}
