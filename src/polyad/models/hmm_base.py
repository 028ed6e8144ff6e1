"""The methods that every hidden Markov model offers, under hmmlearn's names."""

import math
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
from polyad.models.state import all_or_nothing, saved
from polyad.runtime.arguments import check_channels_in_columns, check_flag

_LONGEST_WINDOW = 41
_GIVEN_LENGTH = 1000
"""A chain that was set by hand is certified for sequences this long."""


class HiddenMarkovModel(LatentModel):
    """A Markov chain of states, each of which emits an observation.

    `X` is one sequence, a list of them, or several end to end with their `lengths`.
    """

    window: int | None
    startprob_: HostArray
    transmat_: HostArray
    _per_component: ClassVar = {"startprob_": "start_probability"}
    _lengths = saved("_lengths", "lengths", np.array([_GIVEN_LENGTH]))
    _longest_run = saved("_longest_run", "run", LONGEST_RUN)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, *, lengths: Any = None) -> Self:
        """Fit one sequence, a list of them, or `X` with `lengths`."""
        return self._fit(X, lengths=checked_lengths(X, y, lengths))

    @all_or_nothing
    def partial_fit(
        self, X: Any, y: Any = None, *, lengths: Any = None, continues: bool = False
    ) -> Self:
        """Add sequences to the moments. The result is the moment estimate of all so far.

        With `continues`, the first sequence goes on from the last one of the batch before.
        """
        return self._fit_batch(X, lengths=checked_lengths(X, y, lengths), continues=continues)

    def score(self, X: Any, y: Any = None, *, lengths: Any = None) -> float:
        """Return the total log-likelihood, as hmmlearn does."""
        return float(
            self._current().log_likelihood(self._data(X, lengths=checked_lengths(X, y, lengths)))
        )

    def bic(self, X: Any, lengths: Any = None) -> float:
        """Return the Bayesian information criterion. Lower is better."""
        model, data = self._current(), self._data(X, lengths=lengths)
        return float(
            model.n_parameters * math.log(max(data.count, 1)) - 2 * model.log_likelihood(data)
        )

    def aic(self, X: Any, lengths: Any = None) -> float:
        """Return Akaike's information criterion. Lower is better."""
        return float(2 * self._current().n_parameters - 2 * self.score(X, lengths=lengths))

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
        return np.asarray(
            self._current().state_probabilities(self._data(X, lengths=lengths), False)
        )

    def sample(
        self, n_samples: int = 1, *, random_state: Any = None
    ) -> tuple[HostArray, HostArray]:
        """Return one sequence of `n_samples` steps, and its states.

        The seed is the model's own unless `random_state` is given.
        """
        count, rng = self._sampler(n_samples, random_state)
        observations, states = self._current().sample(np.arange(count) == 0, rng)
        return observations, states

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
        odd = (
            isinstance(self.window, Integral)
            and self.window % 2
            and 3 <= self.window <= _LONGEST_WINDOW
        )
        if self.window is not None and not odd:
            raise ValueError(
                f"window must be None or an odd number from 3 to {_LONGEST_WINDOW}, not "
                f"{self.window!r}"
            )
        return super()._options() | {"window": self.window}

    def _fields(self) -> dict[str, Any]:
        """Return the fields of `Chain` but its emissions."""
        return {
            "startprob": self._probabilities("startprob_"),
            "transmat": self._probabilities("transmat_", self.n_components_),
            "lengths": self._lengths,
            "run": min(self._longest_run, LONGEST_RUN),
            "window": self.window,
            "count": self._count,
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
        for name, value in {
            "startprob_": chain.startprob,
            "transmat_": chain.transmat,
            **emissions,
        }.items():
            setattr(peer, name, value.copy())
        return peer
