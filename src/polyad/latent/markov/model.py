"""A Markov chain of states, each of which emits an observation."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.certificates.evidence import has_independent_columns, short_product, shortened
from polyad.data.sequences import Sequences
from polyad.latent.base import Fault, Model, off_the_boundary
from polyad.latent.certification import NORMAL_QUANTILE
from polyad.latent.markov import kernels
from polyad.latent.markov.baum_welch import stationary
from polyad.latent.spectral.symbols import window_factors
from polyad.runtime.blocks import Rows

_STEPS_A_TRANSITION = 200
"""A refit has this many steps for each entry of the transition matrix."""
_MIXING_STEPS = 256
"""After this many steps the chain is taken to have forgotten its start."""
_LARGEST_VIEW = 4096
"""The most entries of a factor of the moment whose error is measured."""
_BLOCK = 2**13


@dataclass(frozen=True, eq=False)
class Chain(Model):
    """`(k,)` first-state probabilities, `(k, k)` transitions, and a `Distribution`.

    Attributes
    ----------
    lengths : array
        Even quantiles of the lengths of the sequences that it was fitted to.
    run : int
        The most steps in a row, without a gap, that those held often enough to count.
    window : int or None
        The steps of the moment, if they were asked for.
    """

    startprob: HostArray
    transmat: HostArray
    emission: Any
    lengths: HostArray
    run: int
    window: int | None

    @property
    @abstractmethod
    def signatures(self) -> HostArray:
        """The `(k, m)` means of some features of an observation, whose span holds a constant."""

    @property
    @abstractmethod
    def half_window(self) -> int:
        """How many steps of the past, and of the future, a certificate needs."""

    @property
    def shares(self) -> HostArray:
        return self._mean_state(1)

    @property
    def n_components(self) -> int:
        return len(self.transmat)

    @property
    def n_parameters(self) -> int:
        return len(self.transmat) ** 2 - 1 + int(self.emission.n_parameters)

    @property
    def n_unmeasured(self) -> int:
        """Each sequence has only one first state."""
        return int(self.n_components - 1 >= self.count / self.lengths.mean())

    @property
    def strengths(self) -> HostArray:
        """A state's share varies with how long its few stays lasted, however clear the state is."""
        return np.ones(self.n_components)

    @property
    def replicate_size(self) -> int:
        return max(super().replicate_size, _STEPS_A_TRANSITION * self.transmat.size)

    def parameters(self) -> dict[str, Any]:
        chain = {"startprob": self.startprob, "transmat": self.transmat}
        return {**chain, **self.emission.parameters()}

    def in_order(self, order: HostArray) -> dict[str, Any]:
        return {"transmat": self.transmat[np.ix_(order, order)], **self.emission.in_order(order)}

    def coordinates(self, other: Self) -> HostArray:
        # Staying is the one transition that is the same in any order of the states.
        stays = np.sqrt(np.diag(other.transmat))
        return np.column_stack([self.emission.coordinates(other.emission), stays])

    def log_likelihoods(self, data: Sequences) -> HostArray:
        return self._predictions(*self._steps(data), np.empty((0, self.n_components)))

    def log_likelihood(self, data: Sequences) -> float:
        return float(self.log_likelihoods(data).sum())

    def state_probabilities(self, data: Sequences, smoothed: bool) -> HostArray:
        """Return `(steps, k)`: given the steps so far, or if `smoothed` the whole sequence."""
        table, index, first = self._steps(data)
        logs = np.empty((data.steps, self.n_components))
        _require_possible(self._predictions(table, index, first, logs))
        logs += table[index]
        if smoothed:  # the backward recursion is the forward one of the reversed chain
            later, last = np.empty_like(logs), np.r_[True, first[:0:-1]]
            anywhere, reverse = np.zeros(self.n_components), self.transmat.T.copy()
            kernels.predictions(table, index[::-1].copy(), last, anywhere, reverse, later)
            logs += later[::-1]
        return np.asarray(softmax(logs, axis=1))

    def memberships(self, data: Sequences) -> HostArray:
        return self.state_probabilities(data, True)

    def decode(self, data: Sequences) -> tuple[float, HostArray]:
        """Return the log-probability of the likeliest path of states, and the path."""
        path, start, moves = np.empty(data.steps, np.int64), log(self.startprob), log(self.transmat)
        score = kernels.viterbi(*self._steps(data), start, moves, path)
        if score == -np.inf:
            _require_possible(self.log_likelihoods(data))
        return score, path

    def log_table(self, data: Sequences) -> tuple[HostArray, HostArray]:
        """Return `(m, k)` log-densities, and which row of them each step has."""
        logs = data.rows.collect(self.emission.log_densities, _BLOCK)
        return np.ascontiguousarray(logs), np.arange(data.steps, dtype=np.int32)

    def sample(
        self, count: int, rng: np.random.Generator, bounds: HostArray | None = None
    ) -> tuple[Any, HostArray]:
        """Return observations and states: of one sequence, or of those with the given `bounds`."""
        first = np.isin(np.arange(count), 0 if bounds is None else bounds)
        states = draw_states(first, self.startprob, self.transmat, rng)
        return self.emission.sample(states, rng), states

    def simulate(self, count: int, rng: np.random.Generator) -> Sequences:
        enough = 2 * int(count / self.lengths.mean()) + len(self.lengths)
        ends = np.cumsum(rng.choice(self.lengths, enough))
        bounds = np.r_[0, ends[ends < count], count]
        return Sequences(Rows(self.sample(count, rng, bounds)[0]), bounds)

    def moment(self) -> CP:
        return self._window(self._certified_steps)

    def views(self, other: Self) -> list[HostArray]:
        q, signatures = self._certified_steps, other.signatures
        while q > 1 and signatures.shape[1] ** q > _LARGEST_VIEW:
            q -= 1
        factors = window_factors(
            other._mean_state(2 * q + 1), other.transmat, signatures, q
        ).factors
        return list(factors)

    def proof_gap(self) -> str | None:
        if self.run < 3 and len(self.transmat) > 1:
            return "no three steps in a row were observed often enough"
        # The future's factor is (emissions ⊙ itself, one step shorter) times the transitions.
        if has_independent_columns(
            short_product(self._window(self._certified_steps - 1).factors[1:])
        ):
            return None
        return "a window of that length does not fix the transitions"

    def faults(self) -> Iterable[str]:
        if self.shares.min() < 0.5 / self.count:
            yield Fault(
                f"State {self.shares.argmin()} is never visited, so it cannot be identified. "
                "Use fewer states.",
                [int(self.shares.argmin())],
            )

    def widened(self, bars: dict[str, Any]) -> dict[str, Any]:
        # Resampled blocks begin anywhere, so they say nothing of how few first steps there are.
        sequences, start = max(self.count / self.lengths.mean(), 1), self.startprob
        least = np.maximum(
            NORMAL_QUANTILE * np.sqrt(start * (1 - start) / sequences), 3 / max(sequences, 3)
        )
        moves = off_the_boundary(bars["transmat"], self.transmat, self.count * self.shares[:, None])
        return bars | {"startprob": np.maximum(bars["startprob"], least), "transmat": moves}

    @property
    def _certified_steps(self) -> int:
        wanted = self.window // 2 if self.window else self.half_window
        return int(np.clip(wanted, 1, max((self.run - 1) // 2, 1)))

    def _window(self, q: int) -> CP:
        signatures = shortened(self.signatures.T).T
        return window_factors(self._mean_state(2 * q + 1), self.transmat, signatures, q, shortened)

    def _mean_state(self, width: int) -> HostArray:
        """Return the distribution of the first state of a window, over all that the data held."""
        windows = np.maximum(self.lengths - width + 1, 0)
        state, total = self.startprob, 1e-12 * self.startprob
        for count in (windows > np.arange(min(windows.max(), _MIXING_STEPS))[:, None]).sum(axis=1):
            state, total = state @ self.transmat, total + count * state
        total = total + np.maximum(windows - _MIXING_STEPS, 0).sum() * stationary(self.transmat)
        return np.asarray(total / total.sum())

    def _steps(self, data: Sequences) -> tuple[HostArray, HostArray, HostArray]:
        return *self.log_table(data), data.boundaries.first(slice(0, data.steps))

    def _predictions(
        self, table: HostArray, index: HostArray, first: HostArray, predicted: HostArray
    ) -> HostArray:
        start, moves = log(self.startprob), self.transmat.copy()
        return kernels.predictions(table, index, first, start, moves, predicted)


def draw_states(
    first: HostArray, start: HostArray, transitions: HostArray, rng: np.random.Generator
) -> HostArray:
    """Return a path of states that begins afresh wherever `first` is set."""
    uniforms = rng.random(len(first))
    return np.asarray(kernels.walk(uniforms, first, start.cumsum(), transitions.cumsum(axis=1)))


def log(probabilities: HostArray) -> HostArray:
    """Return logarithms, with minus infinity for what is impossible."""
    with np.errstate(divide="ignore"):
        return np.ascontiguousarray(np.log(probabilities))


def _require_possible(scores: HostArray) -> None:
    if scores.min() == -np.inf:
        raise ValueError(
            f"step {scores.argmin()} is impossible under the model: no state that the chain can "
            "be in there emits it, so no state is probable"
        )
