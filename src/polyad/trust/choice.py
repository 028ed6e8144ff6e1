"""Decide among the ranks of a scan: by a sharp drop in the error, or else by replication."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polyad.solvers.base import Run
from polyad.trust.halves import replicate
from polyad.trust.scan import PATIENCE, STARTS_AGREE, Scan
from polyad.trust.tensor_study import CLEAR_DROP

_STEEP_DROP, _STEEP_FIRST_DROP = 20, 200
"""Measured data keeps gaining from small effects, but far less than from its real components. The
first term of data that is not centred stands out in any case, so it must drop further."""

_UNCLEAR = "There is no clear rank:"


class Choice(NamedTuple):
    """A rank, whether the data favours it clearly, why, and the table behind it."""

    rank: int
    is_clear: bool
    reason: str
    table: pd.DataFrame


def choose_rank(scan: Scan[Any], ranks: Sequence[int] | None, run: Run) -> Choice:
    """Fit some rising ranks, or as many as are of use, and choose among them."""
    scan.fit_listed(ranks) if ranks else scan.explore()
    note = scan.recount()
    rank, reason = _by_drop(scan)
    while rank and rank in scan.offered and scan.fit_below(rank):
        rank, reason = _by_drop(scan)
    choice = _confirmed(rank, reason, scan, run)
    late = "The time limit cut the comparison short." * run.expired
    reason = " ".join(filter(None, [choice.reason, note, late]))
    return choice._replace(is_clear=choice.is_clear and not late, reason=reason)


def _by_drop(scan: Scan[Any]) -> tuple[int | None, str]:
    if not (best := scan.best):
        return 0, "There is no structure: no rank fits better than noise would."
    if scan.drop(best) > CLEAR_DROP or best < scan.offered[0]:
        return best, f"Rank {best}: its terms stand out, and further terms fit only noise."
    for rank in reversed(scan.ranks):
        if (drop := scan.drop(rank)) > (_STEEP_FIRST_DROP if rank == 1 else _STEEP_DROP):
            reason = f"its last term explains {drop:.0f} times more than any further one"
            return rank, f"Rank {rank}: {reason}."
    return None, ""


def _confirmed(rank: int | None, reason: str, scan: Scan[Any], run: Run) -> Choice:
    """Hold the rank at which the error drops, if there is one, to the halves of the data."""
    table = _table(scan)
    if rank == 0:
        return Choice(0, True, reason, table)
    if rank is not None and rank not in scan.offered:
        above = min((r for r in scan.ranks if r > rank), default=scan.ranks[-1])
        return Choice(above, False, f"{_UNCLEAR} fewer terms than {above} fit as well.", table)
    best, halves = scan.best, _Halves(scan, table, run)
    if rank is not None:
        if not (doubt := _doubt(scan, halves, rank)):
            return Choice(rank, True, reason, table)
        chosen, advice = _despite_doubt(scan, halves, rank)
        reason = f"{_UNCLEAR} the error drops at {rank}, but {doubt}.{advice}"
        return Choice(chosen, False, reason, table)
    is_still_falling = math.isnan(scan.drop(best)) and scan.gain(best) > scan.deviance(best)
    if is_still_falling and (scan.is_listed or not scan.can_split or halves.common(best)):
        return Choice(best, False, f"{_UNCLEAR} it may be {best}, or above those tried.", table)
    if scan.can_split and not run.expired:
        rank, reason = _by_replication(scan, halves)
    else:
        rank, reason = _by_consistency(scan)
    return Choice(rank, False, f"{_UNCLEAR} the error falls smoothly. {reason}", table)


def _doubt(scan: Scan[Any], halves: "_Halves", rank: int) -> str:
    """Say why the terms at a drop may not be so many components, if there is a reason.

    A drop counts the entries as independent, and a peak that shifts as several terms.
    """
    if scan.can_be_mixed(rank):
        return "some of those terms are parallel in all modes but two, as where a peak shifts"
    if scan.needs_halves(rank) and halves.common(rank) < rank:
        return f"two halves of {halves.name} find other components there"
    return ""


class _Halves:
    """Fills in the table's columns on replication, with the same splits at every rank."""

    def __init__(self, scan: Scan[Any], table: pd.DataFrame, run: Run) -> None:
        self.scan, self.table, self.run = scan, table, run
        self.seed = int(run.rng.integers(2**63))
        self.found: dict[int, int] = {}
        """By rank, the number of components that both halves find."""

    @property
    def name(self) -> str:
        """What is split."""
        return self.scan.study.for_halves().axis.name

    def common(self, rank: int) -> int:
        """Return how many components of the fit at a rank both halves find."""
        if rank not in self.found:
            self.found[rank] = self._compare(rank)
        return self.found[rank]

    def _compare(self, rank: int) -> int:
        study, fit = self.scan.study, self.scan.trials[rank].fit
        if not study.shares(fit).any():
            return 0
        found = replicate(study, fit, self.seed, self.run.quiet(), is_start=True)
        if found.held_out < self.table.relative_error[rank]:  # so the scan's fit was a poor one
            self.scan.improve(rank)
            error = study.relative(self.scan.trials[rank].fit.error)
            self.table.loc[rank, "relative_error"] = error
        least = float(found.split_half.min())
        self.table.loc[rank, ["held_out", "split_half"]] = found.held_out, least
        self.run.say(f"rank {rank}: held-out error {found.held_out:.4g}, halves agree {least:.2f}")
        return int(np.sum(found.split_half >= study.same_component))

    def best_of(self, ranks: Iterable[int]) -> int:
        """Return the rank that predicts held-out data best."""
        return int(self.table.held_out.fillna(math.inf)[list(ranks)].idxmin())


def _despite_doubt(scan: Scan[Any], halves: _Halves, rank: int) -> tuple[int, str]:
    """Keep the rank of a drop, unless a lower one replicates and predicts better."""
    below = [other for other in scan.ranks if other < rank and not scan.can_be_mixed(other)]
    if not (passed := _replicating_ranks(scan, halves, below)):
        return rank, ""
    halves.common(rank)
    lower = halves.best_of(passed)
    chosen = halves.best_of([lower, rank])
    how = "better" if chosen == lower else "less well"
    return chosen, f" Two halves agree at {lower}, which predicts held-out data {how}."


def _replicating_ranks(scan: Scan[Any], halves: _Halves, ranks: list[int]) -> list[int]:
    """Return those of some rising ranks at which every component replicates."""
    passed, failures = [], 0
    for rank in ranks:
        is_hopeless = failures >= PATIENCE and scan.trials[rank].agreement < STARTS_AGREE
        if is_hopeless or (halves.found and halves.run.expired):
            continue
        if halves.common(rank) == rank:
            passed.append(rank)
        failures = 0 if rank in passed else failures + 1
    return passed


def _by_replication(scan: Scan[Any], halves: _Halves) -> tuple[int, str]:
    """Return, of the ranks whose components all replicate, the one that predicts best."""
    best = scan.best
    if passed := _replicating_ranks(scan, halves, [rank for rank in scan.ranks if rank <= best]):
        rank = halves.best_of(passed)
        return rank, (
            f"Of the ranks at which two halves of {halves.name} find the same components, {rank} "
            "predicts held-out data best."
        )
    first = halves.table.iloc[0]
    # A term of noise explains far less of other samples than of its own.
    is_noise = 2 * (1 - first.held_out**2) < 1 - first.relative_error**2
    if is_noise and not (scan.is_listed or any(halves.found.values())):
        return 0, f"At no rank do two halves of {halves.name} have any component in common."
    rank = halves.best_of(halves.found)
    return rank, (
        f"At no rank do two halves of {halves.name} find the same components, so look for "
        f"outliers with validate. Of the ranks that were split, {rank} predicts best."
    )


def _by_consistency(scan: Scan[Any]) -> tuple[int, str]:
    """Choose where nothing can be held out."""
    sound = [rank for rank in scan.ranks if rank <= scan.best and scan.is_consistent(rank)]
    rank = max(sound, default=scan.ranks[0])
    return rank, f"{rank} is the largest whose fit is consistent; judge it by its components."


def _table(scan: Scan[Any]) -> pd.DataFrame:
    rows = {
        rank: {
            "relative_error": scan.study.relative(scan.trials[rank].fit.error),
            "bic": scan.criterion(rank),
            "cliff": scan.drop(rank),
            **scan.measures(rank),
            "held_out": math.nan,
            "split_half": math.nan,
        }
        for rank in scan.ranks
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("rank")
