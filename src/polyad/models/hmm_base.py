"""The methods that every hidden Markov model offers, under hmmlearn's names."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from polyad.algebra.namespace import HostArray
from polyad.data.sequence_input import bounds_of, checked_lengths, split_sequences
from polyad.data.sequences import LONGEST_RUN, Sequences
from polyad.latent.markov.method import SequenceBatch
from polyad.models.base import LatentModel
from polyad.models.reading import read_samples
from polyad.models.state import saved
from polyad.runtime.arguments import check_channels_in_columns, check_flag

_WINDOWS = range(3, 42, 2)
_GIVEN_LENGTH = 1000
"""A chain that was set by hand is certified for sequences this long."""


class HiddenMarkovModel(LatentModel):
    """A Markov chain of states, each of which emits an observation.

    `X` is one sequence, a list of them, or several end to end with their `lengths`.
    """

    window: int | None
    startprob_: HostArray
    transmat_: HostArray
    _takes: ClassVar[tuple[str, ...]] = ("allow_nan",)
    _per_component: ClassVar = {"startprob_": "start_probability"}
    _lengths = saved("_lengths", "lengths", np.array([_GIVEN_LENGTH]))
    _longest_run = saved("_longest_run", "run", LONGEST_RUN)

    def fit(self, X: Any, y: Any = None, *, lengths: Any = None) -> Self:
        """Fit one sequence, a list of them, or `X` with `lengths`."""
        return self._fit(X, lengths=checked_lengths(X, y, lengths))

    def partial_fit(
        self, X: Any, y: Any = None, *, lengths: Any = None, continues: bool = False
    ) -> Self:
        """Add sequences to the moments. The result is the moment estimate of all so far.

        With `continues`, the first sequence goes on from the last one of the batch before.
        """
        return self._fit_batch(X, lengths=checked_lengths(X, y, lengths), continues=continues)

    def score(self, X: Any, y: Any = None, *, lengths: Any = None) -> float:
        """Return the total log-likelihood, as hmmlearn does."""
        return self._criterion("log_likelihood", X, lengths=checked_lengths(X, y, lengths))

    def bic(self, X: Any, lengths: Any = None) -> float:
        """Return the Bayesian information criterion. Lower is better."""
        return self._criterion("bic", X, lengths=lengths)

    def aic(self, X: Any, lengths: Any = None) -> float:
        """Return Akaike's information criterion. Lower is better."""
        return self._criterion("aic", X, lengths=lengths)

    def decode(self, X: Any, lengths: Any = None) -> tuple[float, HostArray]:
        """Return the log-probability of the likeliest path of states (Viterbi's), and the path."""
        score, path = self._current().decode(self._data(X, lengths=lengths))
        return score, path

    def predict(self, X: Any, lengths: Any = None) -> HostArray:
        """Return the `(steps,)` likeliest path of states."""
        return self.decode(X, lengths)[1]

    def predict_proba(self, X: Any, lengths: Any = None) -> HostArray:
        """Return the `(steps, k)` probabilities of the states, given the whole sequence."""
        return np.asarray(self._current().state_probabilities(self._data(X, lengths=lengths), True))

    def filter_proba(self, X: Any, lengths: Any = None) -> HostArray:
        """Return the `(steps, k)` probabilities of the states, given no later step."""
        model = self._current()
        return np.asarray(model.state_probabilities(self._data(X, lengths=lengths), False))

    def predict_next(self, X: Any, lengths: Any = None) -> HostArray:
        """Return `(steps, d)`: after each step, the expected next observation.

        For symbols, that is the `(steps, symbols)` distribution of the next one.
        """
        model = self._current()
        return np.asarray(self.filter_proba(X, lengths) @ model.transmat @ model.emission.means)

    def sample(
        self, n_samples: int = 1, *, random_state: Any = None
    ) -> tuple[HostArray, HostArray]:
        """Return one sequence of `n_samples` steps, and its states.

        The seed is the model's own unless `random_state` is given.
        """
        return self._draw(n_samples, random_state)

    def _read(self, X: Any, reset: bool, **arguments: Any) -> Sequences:
        """Read sequences of vectors."""
        steps, lengths = split_sequences(X, depth=2, **arguments)
        if reset:
            check_channels_in_columns(steps)
        samples = read_samples(self, steps, reset, gaps=True)
        return Sequences(samples.rows, bounds_of(samples.rows.count, lengths), samples.has_gaps)

    def _read_batch(
        self, X: Any, reset: bool, continues: bool = False, **arguments: Any
    ) -> SequenceBatch:
        return SequenceBatch(self._read(X, reset, **arguments), check_flag(continues, "continues"))

    def _options(self) -> dict[str, Any]:
        is_valid = isinstance(self.window, Integral) and self.window in _WINDOWS
        if self.window is not None and not is_valid:
            raise ValueError(
                f"window must be None or an odd number from 3 to {_WINDOWS[-1]}, not "
                f"{self.window!r}"
            )
        return super()._options() | {"window": self.window}

    def _fields(self) -> dict[str, Any]:
        """Return the fields of `Chain` but its emissions."""
        return self._design() | {
            "startprob": self._probabilities("startprob_"),
            "transmat": self._probabilities("transmat_", self.n_components_),
            "run": min(self._longest_run, LONGEST_RUN),
            "window": self.window,
        }

    def _tables(self, values: Mapping[str, Any]) -> dict[str, pd.DataFrame]:
        origins = pd.RangeIndex(self.n_components_, name="from")
        emissions = super()._tables(values) | self._emission_tables(values)
        return emissions | {"transitions": self._table(values["transmat_"].T, origins)}

    def _emission_tables(self, values: Mapping[str, Any]) -> dict[str, pd.DataFrame]:
        """Return the tables of the emissions that `_per_feature` does not give."""
        return {}

    def _filled(self, peer: Any, **emissions: HostArray) -> Any:
        """Return one of hmmlearn's models with copies of these parameters."""
        chain = self._current()
        values = {"startprob_": chain.startprob, "transmat_": chain.transmat, **emissions}
        for name, value in values.items():
            setattr(peer, name, value.copy())
        return peer
