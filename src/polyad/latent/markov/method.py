"""How any hidden Markov model is fitted: a search on an excerpt, then Baum-Welch on all steps."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.data.sequences import Sequences
from polyad.distributions.base import Family, shares
from polyad.latent.base import FitStage, Fitted, Fitting, Method, enough_support
from polyad.latent.markov.baum_welch import (
    BaumWelch,
    chain_statistics,
    parts,
    regrouped,
    start_probabilities,
    transition_matrix,
)
from polyad.latent.markov.checks import autocorrelation, dwell_times
from polyad.latent.markov.model import Chain
from polyad.latent.markov.regimes import slow_chain, with_missed_state, with_split_state
from polyad.latent.merging import collapsed_components, findings
from polyad.latent.search import Search
from polyad.runtime.threads import serial_blas
from polyad.trust.study import Check

_STEPS_A_PARAMETER = 2000
"""The tolerance is for each of at most this many steps. So a fit ends as near its maximum, beside
the half nat a parameter by which that exceeds the truth, however long the data is."""
_COMPARED_STEPS = 2**18
"""Of longer data, this many steps decide between chains that the search has not compared."""
_MOST_STATES = 64
_QUANTILES = np.linspace(0.01, 1, 100)


class Extent(NamedTuple):
    """What a verdict needs to know of the sequences. The fields are those of `Chain`."""

    lengths: HostArray
    run: int
    count: float  # type: ignore[assignment]

    @classmethod
    def of(cls, data: Sequences) -> "Extent":
        """Summarise some sequences."""
        run = np.count_nonzero(data.runs[1:] >= enough_support(data.runs[1]))
        return cls(np.quantile(data.lengths, _QUANTILES, method="higher"), int(run), data.count)


class SequenceBatch(NamedTuple):
    """Sequences for `partial_fit`, of which the first may go on from the batch before."""

    data: Sequences
    continues: bool


class ChainSums(NamedTuple):
    """The `sums` of the windows so far, the last steps, and what is known of the sequences."""

    sums: Any
    tail: HostArray
    lengths: HostArray
    run: int
    columns: Any = None


@dataclass(frozen=True, eq=False, kw_only=True)
class ChainMethod(Method):
    """A subclass names the model and the family, and gives its moment estimate and its search."""

    window: int | None = None

    model: ClassVar[type[Chain]]

    @abstractmethod
    def family(self, data: Sequences, like: Any = None) -> Family:
        """Return the family for some data. A refit passes the emission law that it starts from."""

    @abstractmethod
    def estimate(self, family: Any, data: Sequences, k: int, run: Fitting, start: Any) -> HostArray:
        """Return the statistics that the moments of prepared sequences give, from a `Chain`."""

    @abstractmethod
    def search(self, family: Any, data: Sequences, k: int, run: Fitting) -> Search[BaumWelch]:
        """Find the basin of the best chain, for prepared sequences."""

    def fit(self, data: Sequences, k: int, run: Fitting) -> Fitted:
        require_transitions(data)
        family, extent = self.family(data), Extent.of(data)
        data = replace(data, rows=family.prepared(data.rows))
        if not self.refine:
            return self.fitted(family, self.estimate(family, data, k, run, None), 1, extent, run)
        search = self.search(family, data, k, run)
        stats = self.finish(family, data, search, run)
        rivals = tuple(self.chain(family, other, 1, extent) for other in search.rivals())
        return replace(self.fitted(family, stats, data.steps, extent, run), rivals=rivals)

    def refit(self, data: Sequences, start: Chain, run: Fitting) -> Fitted:
        family = self.family(data, start.emission)
        extent = Extent(start.lengths, start.run, data.count)
        data = replace(data, rows=family.prepared(data.rows))
        if self.refine:
            stats = chain_statistics(
                start.transmat, family.expected_features(start.emission), start.shares
            )
            stats[:, 0] = start.startprob * len(data.lengths) / data.steps
            stats = self.maximum(BaumWelch(family, data), stats, run, self.tol)
        else:
            stats = self.estimate(family, data, start.n_components, run, start)
        unstable = collapsed_components(family, parts(stats)[2])
        return run.fitted(self.chain(family, stats, data.steps, extent), unstable=unstable)

    def chain(self, family: Family, stats: HostArray, steps: float, extent: Extent) -> Chain:
        """Return the model of some statistics, which are for each of this many steps."""
        start, emission = start_probabilities(stats, steps), family.distribution(parts(stats)[2])
        moves = transition_matrix(stats)
        return self.model(start, moves, emission, window=self.window, **extent._asdict())

    def fitted(
        self, family: Family, stats: HostArray, steps: float, extent: Extent, run: Fitting
    ) -> Fitted:
        """Return a fit, with its states in falling order of occupancy."""
        order = np.argsort(-shares(parts(stats)[2]), kind="stable")
        stats = regrouped(stats, np.eye(len(stats))[order])
        emissions, chain = parts(stats)[2], self.chain(family, stats, steps, extent)
        return run.fitted(chain, **findings(family, emissions, steps))

    def finish(
        self, family: Family, data: Sequences, search: Search[BaumWelch], run: Fitting
    ) -> HostArray:
        """Maximise the likelihood of all steps, and look among them for states that were missed."""
        whole, stats = BaumWelch(family, data), search.best.stats
        if len(stats) == 1:
            return self.maximum(whole, stats, run)
        part = BaumWelch(family, data.excerpt(_COMPARED_STEPS))
        with serial_blas():
            rivals, is_overfitted = [], whole.has_spare(stats)
            if (slow := slow_chain(family, data, len(stats), is_overfitted, run.rng)) is not None:
                stats, *rivals = part.race(np.stack([stats, slow]), [(3, 2)], self.tol).states
            stats = self.maximum(whole, stats, run)
            for _ in stats:  # each round mends one state
                better = None
                if rivals and part.data.steps == data.steps:  # where passes are affordable
                    better = whole.overtaking(rivals.pop()[None], whole.nats(stats) + 1)
                if better is None:
                    better = with_split_state(whole, part, stats)
                if better is None and search.count < data.steps:
                    better = with_missed_state(whole, search, stats, self.tol)
                if better is None:
                    break
                stats = self.maximum(whole, better, run)
        return stats

    def maximum(
        self, engine: BaumWelch, stats: HostArray, run: Fitting, tol: float | None = None
    ) -> HostArray:
        """Run Baum-Welch to its end."""
        run.say("refining on the sequences")
        tol = tol or self.tol * min(_STEPS_A_PARAMETER * stats.size / engine.data.steps, 1)
        stats, steps, converged = engine.maximize(stats, self.max_iter, tol)
        run.stages.append(FitStage("Baum-Welch", converged, steps))
        return stats

    def checks(self, model: Any, data: Any, rng: np.random.Generator) -> Iterable[Check]:
        yield autocorrelation(model, data)
        if model.n_components > 1:
            yield from dwell_times(model, data, rng)

    def most_components(self, data: Any) -> int:
        return _MOST_STATES

    def unused_window(self, run: Fitting) -> None:
        """Warn if a window was asked for, since the data is too short for it."""
        if self.window:
            run.doubts.append(
                f"window={self.window} was not used, since the sequences hold too few runs of that "
                "many steps. Shorten it."
            )


def require_transitions(data: Sequences) -> None:
    """Refuse sequences of one step each."""
    if data.lengths.max() < 2:
        raise ValueError(
            "every sequence has n_samples=1, so there is no transition to learn from; give one "
            "sequence as a flat list or an array, or in a text file on one line"
        )


def after_batch(
    before: ChainSums | None, data: Sequences, sums: Any, width: int, columns: Any = None
) -> ChainSums:
    """Return what is kept after a batch in memory, which begins with any steps it continues."""
    if before is None:
        require_transitions(data)
    lengths = np.r_[data.lengths, before.lengths] if before else data.lengths
    tail = data.rows.source[max(data.bounds[-2], data.steps - width + 1) :].copy()
    run = max(Extent.of(data).run, before.run if before else 0)
    return ChainSums(sums, tail, np.quantile(lengths, _QUANTILES, method="higher"), run, columns)
