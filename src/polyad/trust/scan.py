"""Fit a tensor model with many numbers of components, and measure what each one gains."""

import math
import sys
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.namespace import HostArray
from polyad.runtime.limits import MAX_RANK
from polyad.solvers.base import Run, Status
from polyad.trust.halves import Replication, compare_halves, likeness
from polyad.trust.tensor_study import CLEAR_DROP, NOISE_GAIN_SLACK, T, TensorStudy

STARTS_AGREE = 0.9
"""The scan's fits are rough, so two starts with this congruence have found the same terms."""

PATIENCE = 3
"""After this many ranks in a row whose components differ between fits, few others will agree."""

_FADED = 1.5
"""Over so many ranks, the gains of like terms fall by less than this ratio."""

_ROUNDING = 1e-10
"""A relative error that double precision does not reliably go below."""

_MOST_LOAD = 0.6
"""Past this share of parameters to equations, a descent from the rank below seldom succeeds."""

_TRUSTED_VALUES = 0.75
"""Past this share of the singular values, noise has gaps of its own."""

_RANKS_A_STEP = 6
"""The step to the next rank is a sixth of the rank, so the scan's cost is a few fits at the top."""


class Trial(NamedTuple, Generic[T]):
    """The best fit at a rank, and the least congruence of its terms with another start's."""

    fit: T
    agreement: float


class Scan(Generic[T]):
    """The fits so far, by rank, and the statistics that compare them.

    It fits each rank from scratch. A model that knows better overrides the methods at the end.
    """

    can_split = True
    """Whether there are samples or entries to hold out."""

    def __init__(self, study: TensorStudy[T], run: Run) -> None:
        self.study, self.run, self.say = study.rough(), run.quiet(), run.say
        self._patient, self.searched = study, set[int]()
        """The study that searches with more patience, and the ranks at which it has."""
        self.trials: dict[int, Trial[T]] = {}
        self.halves: dict[int, Replication] = {}
        """At the ranks that were split, all in the same way."""
        self._seed = int(run.rng.integers(2**63))
        self.offered: Sequence[int] = range(1, MAX_RANK + 1)
        """The ranks to choose from. One below may be fitted too, to measure a last term's gain."""
        self.equations, self.parameters = study.equations, study.parameters
        """The number of independent entries, and that of the parameters at a rank."""
        self.least_variance, self.observations = 0.0, float(study.equations)
        """What the loss knows of the noise, and the count that prices a parameter in the BIC."""

    def deviance(self, rank: int) -> float:
        """Return the deviance or residual sum of squares, with all rounding counted as equal."""
        norm = self.study.null_error
        error = self.trials[rank].fit.error if rank else norm
        floor = max(2 * self.study.precision, _ROUNDING) * norm
        return max(max(error, floor) ** 2, sys.float_info.min)

    def _mean_deviance(self, rank: int) -> float:
        return self.deviance(rank) / max(self.equations - (rank and self.parameters(rank)), 1)

    def variance(self, rank: int) -> float:
        """Return the noise variance or dispersion, if the residual at this rank is noise."""
        return max(self._mean_deviance(rank), self.least_variance)

    def criterion(self, rank: int) -> float:
        """Return the BIC, with the variance estimate that allows for the fitted parameters."""

        def misfit(rank: int) -> float:
            return math.log(self.variance(rank)) + self._mean_deviance(rank) / self.variance(rank)

        price = math.log(max(self.observations, math.e))
        return (
            self.equations * (misfit(rank) - misfit(0)) + (rank and self.parameters(rank)) * price
        )

    def gain(self, rank: int) -> float:
        """Return what each term has gained since the next lower rank that was fitted."""
        lower = max((other for other in self.trials if other < rank), default=0)
        return (self.deviance(lower) - self.deviance(rank)) / (rank - lower)

    def is_noise(self, rank: int) -> bool:
        """Whether the last term gains no more than the best term of pure noise would."""
        return self.gain(rank) < NOISE_GAIN_SLACK * self.study.noise_gain * self.variance(rank)

    def is_falling(self, rank: int) -> bool:
        """Whether the last term has explained more than is left."""
        return self.gain(rank) > self.deviance(rank)

    def drop(self, rank: int) -> float:
        """Return the ratio of the last term's gain to that of any later term; NaN at the end."""
        if self.is_exact(rank):
            return math.inf
        later = [self.gain(other) for other in self.trials if other > rank]
        return self.gain(rank) / max(*later, sys.float_info.min) if later else math.nan

    @property
    def best(self) -> int:
        """The rank with the least criterion, 0 included; or a higher one that noise follows.

        The criterion prices each term dearly, and so misses many like terms in a small tensor.
        """
        least = min([0, *sorted(self.trials)], key=self.criterion)
        last = max((rank for rank in self.trials if not self.is_noise(rank)), default=0)
        return last if last > least and self.drop(last) > CLEAR_DROP else least

    @property
    def is_listed(self) -> bool:
        """Whether the caller gave the ranks, which may then all be too low."""
        return len(self.offered) < MAX_RANK

    @property
    def ranks(self) -> list[int]:
        """The ranks that were offered and fitted, in order."""
        return [rank for rank in sorted(self.trials) if rank in self.offered]

    def fit_listed(self, ranks: Sequence[int]) -> None:
        """Fit the given ranks upwards, then try each again from the one above."""
        self.offered = ranks
        for rank in ranks:
            if not (self.trials and self.run.expired):
                self._enter(rank, self.from_below(rank))
        for rank in sorted(self.trials, reverse=True)[1:]:
            self._enter(rank, self.from_above(rank))

    def explore(self) -> None:
        """Go up until more terms are of no use, then close in on the best rank from above."""
        most, rank = self.most_terms(), 0
        while rank < most and not (rank and (self.run.expired or self.is_far_enough())):
            rank = min(rank + max(rank // _RANKS_A_STEP, 1), most)
            self._enter(rank, self.from_below(rank))
        tried = set()
        while (rank := self.best - 1) > 0 and rank not in tried and not self.run.expired:
            tried.add(rank)
            self._enter(rank, self.from_above(rank))

    def fit_below(self, rank: int) -> bool:
        """Fit one term fewer, so that the gain at a rank is its last term's. False if it was."""
        if is_lacking := rank > 1 and rank - 1 not in self.trials:
            self._enter(rank - 1, self.from_above(rank - 1))
        return is_lacking

    def _improve(self, rank: int) -> None:
        """Search at a rank with more patience, once, and keep the better fit."""
        trial, is_new = self.trials[rank], rank not in self.searched
        self.searched.add(rank)
        if is_new and (found := self._patient.search(trial.fit, self.run)) is not None:
            self.trials[rank] = trial._replace(fit=min(trial.fit, found, key=self.study.cost))

    def ends_in_noise(self) -> bool:
        """Whether the two highest ranks gained only what noise would."""
        return len(self.trials) > 1 and all(map(self.is_noise, sorted(self.trials)[-2:]))

    def replicating(self, rank: int) -> int:
        """Return how many components of the fit at a rank both halves of the data find."""
        study, fit = self.study, self.trials[rank].fit
        if rank not in self.halves and study.shares(fit).any():
            self.halves[rank] = found = compare_halves(study, fit, self._seed, self.run)
            if found.held_out < study.relative(fit.error):  # so the scan's fit was a poor one
                self._improve(rank)
            least = found.split_half.min()
            self.say(f"rank {rank}: held-out error {found.held_out:.4g}, halves agree {least:.2f}")
        agreed = self.halves[rank].split_half >= study.same_component if rank in self.halves else 0
        return int(np.sum(agreed))

    def replicates(self, rank: int) -> bool:
        """Whether all of them do. Halves are not fitted where a term means nothing anyway.

        The first rank with such a term may only have a poor fit, so it is searched again. Twins
        are one component, unless a drop speaks for them.
        """
        if self.is_unsound(rank) and not self.is_unsound(rank - 1):
            self._improve(rank)
        is_meaningless = self.is_unsound(rank) or self.has_twins(rank)
        return not is_meaningless and self.replicating(rank) == rank

    def has_twins(self, rank: int) -> bool:
        """Whether two terms are as alike as those of two fits that count as the same."""
        return any(likeness(self.study, self.trials[rank].fit) >= self.study.same_component)

    def doubles(self, rank: int, lower: int) -> bool:
        """Whether two terms at a rank each count as the same component of a lower rank's fit."""
        table = self.study.congruences(self.trials[lower].fit, self.trials[rank].fit)
        return bool(np.sum(table >= self.study.same_component, axis=1).max() > 1)

    def is_unsound(self, rank: int) -> bool:
        """Whether a rank was fitted, and has a term that means nothing."""
        return rank in self.trials and bool(self.study.unsound(self.trials[rank].fit))

    def ends_unstable(self) -> bool:
        """Whether the highest ranks do not replicate, and no later one is likely to.

        Below a crowd of like terms none does either, but there each term gains about as much.
        """
        last = sorted(self.trials)[-PATIENCE:]
        is_fading = len(last) == PATIENCE and self.gain(last[0]) > _FADED * self.gain(last[-1])
        if not (is_fading and self.can_split) or self.is_falling(last[-1]) or self.may_drop_later():
            return False
        # What is known already comes first, and then the rank whose answer will serve longest.
        order = sorted(last, key=lambda rank: (rank not in self.halves, -rank))
        return not any(map(self.replicates, order))

    def _enter(self, rank: int, fit: T) -> None:
        """Compare a fit with the earlier one at this rank or a fresh one, and keep the better."""
        other = self.trials[rank].fit if rank in self.trials else self.from_scratch(rank)
        best = min(fit, other, key=self.study.cost)
        self.trials[rank] = Trial(best, float(self.study.agreement(fit, other).min()))
        self.say(f"rank {rank}: relative error {self.study.relative(best.error):.4g}")

    def from_scratch(self, rank: int) -> T:
        """Return a rough fit that owes nothing to the others."""
        return self.study.fit(rank, self.run)

    def from_below(self, rank: int) -> T:
        """Return a rough fit at a rank above all that were fitted."""
        return self.from_scratch(rank)

    def from_above(self, rank: int) -> T:
        """Return a rough fit at a rank below one that was fitted."""
        return self.from_scratch(rank)

    def most_terms(self) -> int:
        """Return the highest rank that is worth trying."""
        return min(max(int(_MOST_LOAD * self.equations / self.parameters(1)), 1), MAX_RANK)

    def is_far_enough(self) -> bool:
        """Whether `explore` should go no higher."""
        is_exact = self.is_exact(max(self.trials))
        return is_exact or self.ends_in_noise() or self.ends_unstable()

    def may_drop_later(self) -> bool:
        """Whether the error may yet drop sharply, at a rank above those fitted.

        Terms that stand out from the rest leave a gap in the singular values.
        """
        if self.spectrum is None:
            return True
        later = self.spectrum[max(self.trials) - 1 : int(_TRUSTED_VALUES * len(self.spectrum))]
        return bool(np.any(later[:-1] > CLEAR_DROP * later[1:]))

    @cached_property
    def spectrum(self) -> HostArray | None:
        """The falling squared singular values of a matrix that has the model's rank, if known."""
        return None

    def is_exact(self, rank: int) -> bool:
        """Whether the residual is rounding error."""
        error = self.study.relative(self.trials[rank].fit.error)
        return error <= max(2 * self.study.precision, _ROUNDING)

    def recount(self) -> str:
        """Correct `equations` by what the fits have shown, and say so if it changed."""
        return ""

    def why_mixed(self, rank: int) -> str:
        """Say why some terms may be one component, if they may."""
        return ""

    def needs_halves(self, rank: int) -> bool:
        """Whether a drop of the error at a rank counts only if its terms replicate."""
        return self.study.has_samples

    def is_consistent(self, rank: int) -> bool:
        """Whether a fit looks sound by itself, for a choice without halves."""
        fit, agreement = self.trials[rank]
        return agreement > STARTS_AGREE and fit.status != Status.DEGENERATE

    def measures(self, rank: int) -> dict[str, Any]:
        """Return the columns of the table of ranks that judge a fit by itself."""
        return {"agreement": self.trials[rank].agreement}
