"""The methods that both hidden Markov models offer, under hmmlearn's names."""

import copy
import math
from abc import abstractmethod
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from polyad.algebra.blocks import Rows
from polyad.algebra.namespace import HostArray
from polyad.algebra.threads import serial_blas
from polyad.decomposition.options import check_flag
from polyad.models.shared import chain_kernels
from polyad.models.shared.acceleration import climb, race
from polyad.models.shared.base import LatentModel, Outcome, all_or_nothing
from polyad.models.shared.chains import (
    Chain,
    Emissions,
    Sequences,
    baum_welch_step,
    start_probabilities,
    stationary,
)
from polyad.solvers.base import Run


class HiddenMarkovModel(LatentModel):
    """A Markov chain of states, each of which emits an observation.

    `X` is one sequence, a list of them, or several end to end with their `lengths`.
    """

    window: int | None
    startprob_: HostArray
    transmat_: HostArray
    _tail: HostArray

    @abstractmethod
    def _read(self, X: Any, lengths: Any, reset: bool) -> Sequences:
        """Return checked sequences, in the form that the emissions take."""

    @abstractmethod
    def _emissions(self) -> tuple[Emissions, HostArray]:
        """Return the family and the fitted statistics, at a weight of 1 a state."""

    @abstractmethod
    def _emit(self, states: HostArray, rng: np.random.Generator) -> HostArray:
        """Return an observation for each state, in the form that the emissions take."""

    def _observations(self, emitted: HostArray) -> HostArray:
        """Return what `_emit` gave as the caller's observations."""
        return emitted

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, *, lengths: Any = None) -> Self:
        """Fit one sequence, a list of them, or `X` with `lengths`."""
        k = self._begin()
        data = self._read(X, _lengths(X, y, lengths), reset=True)
        self._note_lengths(np.diff(data.bounds))
        return self._learn(data, k)

    def _note_lengths(self, lengths: HostArray) -> None:
        if lengths.max() < 2:
            raise ValueError(
                "every sequence has n_samples=1, so there is no transition to learn from"
            )
        self._lengths = np.quantile(lengths, np.linspace(0.01, 1, 100), method="higher")

    def _joined(self, data: Sequences, width: int, continues: bool) -> Sequences:
        """Return a batch in memory, after the steps of the last one that its windows begin in."""
        first = self._sums is None
        steps, bounds = data.rows.collect(np.asarray, 2**20), data.bounds
        if check_flag(continues, "continues") and not first:
            same = self._tail.dtype.kind == steps.dtype.kind
            steps = np.concatenate([self._tail, steps], dtype=None if same else object)
            bounds = np.r_[0, bounds[1:] + len(self._tail)]
        self._note_lengths(np.diff(bounds) if first else np.r_[np.diff(bounds), self._lengths])
        self._tail = steps[max(bounds[-2], len(steps) - width + 1) :].copy()
        return Sequences(Rows(steps), bounds)

    def _check_options(self) -> int | None:
        odd = isinstance(self.window, Integral) and self.window % 2 and 3 <= self.window <= 41
        if self.window is not None and not odd:
            raise ValueError(
                f"window must be None or an odd number from 3 to 41, not {self.window!r}"
            )
        return super()._check_options()

    def score(self, X: Any, y: Any = None, *, lengths: Any = None) -> float:
        """Return the total log-likelihood, as hmmlearn does."""
        return self._log_likelihood(self._checked(X, y, lengths))

    def bic(self, X: Any, lengths: Any = None) -> float:
        """Return the Bayesian information criterion. Lower is better."""
        data = self._checked(X, None, lengths)
        return self._parameter_count() * math.log(data.count) - 2 * self._log_likelihood(data)

    def aic(self, X: Any, lengths: Any = None) -> float:
        """Return Akaike's information criterion. Lower is better."""
        return 2 * self._parameter_count() - 2 * self.score(X, lengths=lengths)

    def decode(self, X: Any, lengths: Any = None) -> tuple[float, HostArray]:
        """Return the log-probability of the likeliest path of states (Viterbi's), and the path."""
        table, index, offset, first = self._likelihoods(self._checked(X, None, lengths))
        path = np.empty(len(index), dtype=np.int64)
        with np.errstate(divide="ignore"):
            logs = [np.log(values) for values in (table, self.startprob_, self.transmat_)]
        return chain_kernels.viterbi(logs[0], index, first, logs[1], logs[2], path) + offset, path

    def predict(self, X: Any, lengths: Any = None) -> HostArray:
        """Return the `(steps,)` likeliest path of states."""
        return self.decode(X, lengths)[1]

    def predict_proba(self, X: Any, lengths: Any = None) -> HostArray:
        """Return the `(steps, k)` posterior probabilities of the states."""
        table, index, _, first = self._likelihoods(self._checked(X, None, lengths))
        posteriors = np.empty((len(index), len(self.transmat_)))
        self._forward(table, index, first, posteriors)
        matrix = np.ascontiguousarray(self.transmat_)
        chain_kernels.backward(table, index, first, matrix, posteriors, np.empty_like(posteriors))
        return posteriors

    def _next_states(self, X: Any, lengths: Any) -> HostArray:
        """Return for each step the distribution of the next state, given the steps so far."""
        table, index, _, first = self._likelihoods(self._checked(X, None, lengths))
        filtered = np.empty((len(index), len(self.transmat_)))
        self._forward(table, index, first, filtered)
        return np.asarray(filtered @ self.transmat_)

    def sample(
        self, n_samples: int = 1, *, random_state: Any = None
    ) -> tuple[HostArray, HostArray]:
        """Return one sequence of `n_samples` steps, and its states.

        The seed is the model's own unless `random_state` is given.
        """
        count, rng = self._sampler(n_samples, random_state)
        states = draw_states(np.arange(count) == 0, self.startprob_, self.transmat_, rng)
        return self._observations(self._emit(states, rng)), states

    def _checked(self, X: Any, y: Any, lengths: Any) -> Sequences:
        check_is_fitted(self)
        return self._read(X, _lengths(X, y, lengths), reset=False)

    def _likelihoods(self, data: Sequences) -> tuple[HostArray, HostArray, float, HostArray]:
        (family, stats), steps = self._emissions(), data.rows.collect(np.asarray, 2**22)
        return *family.likelihoods(stats, steps), data.boundaries.first(slice(0, data.count))

    def _log_likelihood(self, data: Sequences) -> float:
        table, index, offset, first = self._likelihoods(data)
        return offset + self._forward(table, index, first, np.empty((0, len(self.transmat_))))

    def _forward(
        self, table: HostArray, index: HostArray, first: HostArray, filtered: HostArray
    ) -> float:
        start, matrix = self.startprob_, np.ascontiguousarray(self.transmat_)
        return chain_kernels.forward(table, index, first, start, start, matrix, filtered)

    def _best_chain(
        self,
        family: Emissions,
        data: Sequences,
        chains: Sequence[Chain],
        rounds: Sequence[tuple[int, int]],
    ) -> Chain:
        """Race the chains by Baum-Welch."""
        states = np.stack([family.pack(chain) for chain in chains])
        with serial_blas():
            return family.unpack(
                race(baum_welch_step(family, data), states, rounds, self.tol).states[0]
            )

    def _polished(
        self, family: Emissions, data: Sequences, chain: Chain, run: Run
    ) -> tuple[Chain, Outcome]:
        run.say("refining on the sequences")
        with serial_blas():
            result = climb(
                baum_welch_step(family, data), family.pack(chain)[None], self.max_iter, self.tol
            )
        return family.unpack(result.states[0]), Outcome(
            result.converged, result.steps, float(result.scores[0])
        )

    def _store_chain(self, chain: Chain, count: int, search: bool) -> HostArray:
        """Keep the chain, its states in falling order of occupancy; return their emission sums."""
        order = (
            np.argsort(-chain.occupancy, kind="stable") if search else np.arange(len(chain.starts))
        )
        self.startprob_ = start_probabilities(chain, count)[order]
        self.transmat_ = chain.transition_matrix[np.ix_(order, order)]
        return chain.emissions[order]

    def _chain(self) -> Chain:
        return chain_of(self.transmat_, self._emissions()[1])

    def _replicate_size(self) -> int:
        return max(20_000, 200 * self.n_components_**2)

    def _replicate(self, count: int, run: Run) -> Self:
        lengths = run.rng.choice(self._lengths, int(count / self._lengths.mean()) * 2 + 100)
        ends = np.cumsum(lengths)
        data = Sequences(Rows(np.empty(0)), np.r_[0, ends[ends < count], count])
        states = draw_states(
            data.boundaries.first(slice(0, count)), self.startprob_, self.transmat_, run.rng
        )
        patient = copy.copy(self)  # a refit that stops early would stay too near its start
        patient.tol = min(self.tol, 0.02 / count)
        return patient._twin(
            data._replace(rows=Rows(self._emit(states, run.rng))), run, self._chain()
        )

    def _most_components(self, data: Any) -> int:
        return 64


def chain_of(transitions: HostArray, emissions: HostArray) -> Chain:
    """Return the statistics of a stationary chain whose emission statistics have weight 1."""
    mass = stationary(transitions)[:, None] + 1e-12
    return Chain(np.zeros(len(mass)), mass * transitions, mass * emissions)


def draw_states(
    first: HostArray, start: HostArray, transitions: HostArray, rng: np.random.Generator
) -> HostArray:
    """Return a path of states that begins afresh wherever `first` is set."""
    return np.asarray(
        chain_kernels.walk(
            rng.random(len(first)), first, start.cumsum(), transitions.cumsum(axis=1)
        )
    )


def split_sequences(X: Any, lengths: Any, depth: int) -> tuple[Any, HostArray | None]:
    """Return the steps end to end, and the sequences' lengths if there are several.

    `depth` is the number of dimensions of one sequence.
    """
    nested = isinstance(X, list | tuple) and any(_is_sequence(part, depth) for part in X[:100])
    if (
        nested
        and depth == 1
        and all(not isinstance(part, str) and np.shape(part) == (1,) for part in X)
        and lengths is not None
    ):
        nested = False  # hmmlearn's column, as a list
    if not nested:
        return (list(X) if isinstance(X, str) else X), lengths
    if lengths is not None:
        raise ValueError("give a list of sequences, or one array with lengths, not both")
    parts = [
        np.array(list(part), dtype=object) if isinstance(part, str) else np.asarray(part)
        for part in X
    ]
    filled = [part.reshape(len(part), -1) for part in parts if len(part)]
    if len({part.shape[1] for part in filled}) > 1:
        raise ValueError("the sequences must all have the same number of columns")
    return (np.concatenate(filled) if filled else np.empty((0, 1))), np.array([*map(len, parts)])


def _is_sequence(part: Any, depth: int) -> bool:
    return not isinstance(part, str) and np.ndim(part) >= depth


def sequences_of(rows: Rows, lengths: Any) -> Sequences:
    """Check the lengths against the rows. Empty sequences are dropped."""
    if not rows.count:
        raise ValueError("there are no steps: every sequence is empty")
    sizes = np.atleast_1d(rows.count if lengths is None else lengths)
    if sizes.ndim != 1 or sizes.dtype.kind not in "iu" or sizes.min() < 0:
        raise ValueError("lengths must list whole numbers that are not negative")
    if sizes.sum() != rows.count:
        raise ValueError(f"lengths add up to {sizes.sum()}, but there are {rows.count} steps")
    return Sequences(rows, np.r_[0, np.cumsum(sizes[sizes > 0])])


def _length(X: Any) -> Any:
    return X.shape[0] if hasattr(X, "shape") else len(X)


def _lengths(X: Any, y: Any, lengths: Any) -> Any:
    """Catch hmmlearn's habit of passing lengths second, where scikit-learn passes an unused y."""
    if y is not None and lengths is None and np.ndim(y) == 1 and len(y) < _length(X) == np.sum(y):
        raise TypeError("the second argument is scikit-learn's unused y; pass lengths=... by name")
    return lengths
