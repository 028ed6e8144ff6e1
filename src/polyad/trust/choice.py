"""Decide among the ranks of a scan: by a sharp drop in the error, or else by replication."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import pandas as pd

from polyad.solvers.base import Run
from polyad.trust.scan import PATIENCE, STARTS_AGREE, Scan
from polyad.trust.tensor_study import CLEAR_DROP, TIE_ERROR

_STEEP_DROP, _STEEP_FIRST_DROP = 20, 200
"""Measured data keeps gaining from small effects, but far less than from its real components. The
first term of data that is not centred stands out in any case, so it must drop further."""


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
    rank, doubt = _without_drop(scan) if rank is None else _confirmed(scan, rank)
    late = "The time limit cut the comparison short." * run.expired
    reason = " ".join(
        filter(None, [f"There is no clear rank: {doubt}" if doubt else reason, note, late])
    )
    return Choice(rank, not (doubt or late), reason, _table(scan))


def _by_drop(scan: Scan[Any]) -> tuple[int | None, str]:
    if not (best := scan.best):
        return 0, "There is no structure: no rank fits better than noise would."
    if scan.drop(best) > CLEAR_DROP or best < scan.offered[0]:
        return best, f"Rank {best}: its terms stand out, and further terms fit only noise."
    if not (steep := _steep_drops(scan)):
        return None, ""
    reason = f"its last term explains {scan.drop(steep[0]):.0f} times more than any further one"
    return steep[0], f"Rank {steep[0]}: {reason}."


def _steep_drops(scan: Scan[Any]) -> list[int]:
    """Return the ranks at which the error drops steeply, the highest first."""
    ranks = reversed(scan.ranks)
    return [r for r in ranks if scan.drop(r) > (_STEEP_DROP if r > 1 else _STEEP_FIRST_DROP)]


def _doubt(scan: Scan[Any], rank: int) -> str:
    """Say why a drop may mislead: it counts entries as independent, and a shift as more terms."""
    if (doubt := scan.why_mixed(rank)) or not scan.needs_halves(rank):
        return doubt
    is_common = scan.replicating(rank) == rank
    return "" if is_common else f"two halves of {_samples(scan)} find other components there"


def _confirmed(scan: Scan[Any], rank: int) -> tuple[int, str]:
    """Return the rank to choose where the error drops, and why it is not clear, if it is not."""
    if rank == 0:
        return 0, ""
    if rank not in scan.offered:
        above = min((r for r in scan.ranks if r > rank), default=scan.ranks[-1])
        return above, f"fewer terms than {above} fit as well."
    if not (doubt := _doubt(scan, rank)):
        return rank, ""
    doubt = f"the error drops at {rank}, but {doubt}."
    # Small effects, such as peaks that waver, end in a drop too. Their terms predict well, and
    # differ from weak components in that they are like the strong ones.
    for lower in (other for other in _steep_drops(scan) if other < rank):
        if (scan.why_mixed(rank) or scan.doubles(rank, lower)) and scan.replicates(lower):
            return lower, f"{doubt} Two halves agree at {lower}, where it drops steeply too."
    below = [other for other in scan.ranks if other < rank and not scan.why_mixed(other)]
    if not (passed := _replicating_ranks(scan, below)):
        return rank, doubt
    scan.replicating(rank)
    lower = _best_predicting(scan, passed)
    chosen = _best_predicting(scan, [lower, rank])
    how = "better" if chosen == lower else "less well"
    return chosen, f"{doubt} Two halves agree at {lower}, which predicts held-out data {how}."


def _without_drop(scan: Scan[Any]) -> tuple[int, str]:
    """Return a rank to suggest, and why."""
    best = scan.best
    is_still_falling = math.isnan(scan.drop(best)) and scan.is_falling(best)
    if is_still_falling and (scan.is_listed or not scan.can_split or scan.replicating(best)):
        return best, f"it may be {best}, or above those tried."
    can_split = scan.can_split and not scan.run.expired
    rank, reason = _by_replication(scan) if can_split else _by_consistency(scan)
    return rank, f"the error falls smoothly. {reason}"


def _samples(scan: Scan[Any]) -> str:
    return scan.study.for_halves().axis.name


def _held_out(scan: Scan[Any], rank: int) -> float:
    return scan.halves[rank].held_out if rank in scan.halves else math.inf


def _best_predicting(scan: Scan[Any], ranks: Iterable[int]) -> int:
    return min(ranks, key=lambda rank: _held_out(scan, rank))


def _replicating_ranks(scan: Scan[Any], ranks: list[int]) -> list[int]:
    """Return those of some rising ranks that replicate, and may predict held-out data best.

    No model predicts new samples better than the best fit of its rank describes them. So ranks that
    a higher one beats or ties are passed over, unless the caller listed them for the table.
    """
    known = [rank for rank in ranks if rank in scan.halves and scan.replicates(rank)]
    passed, failures = [], 0
    for rank in ranks:
        fit, agreement = scan.trials[rank]
        at_best = TIE_ERROR * scan.study.relative(fit.error)
        is_beaten = not scan.is_listed and any(
            other > rank and _held_out(scan, other) < at_best for other in known
        )
        is_hopeless = failures >= PATIENCE and agreement < STARTS_AGREE
        if rank not in known and (is_beaten or is_hopeless or (scan.halves and scan.run.expired)):
            continue
        if scan.replicates(rank):
            passed.append(rank)
        failures = 0 if rank in passed else failures + 1
    return passed


def _by_replication(scan: Scan[Any]) -> tuple[int, str]:
    """Return the highest rank whose components all replicate, and that predicts about best.

    A weak component that both halves find is real, though it hardly helps to predict.
    """
    halves, first = f"two halves of {_samples(scan)}", scan.ranks[0]
    if passed := _replicating_ranks(scan, [rank for rank in scan.ranks if rank <= scan.best]):
        least = _held_out(scan, _best_predicting(scan, passed))
        rank = max(rank for rank in passed if _held_out(scan, rank) <= TIE_ERROR * least)
        return rank, (
            f"Of the ranks at which {halves} find the same components, {rank} is the highest that "
            "predicts held-out data about as well as any."
        )
    split = [first, *(rank for rank in scan.ranks if rank in scan.halves)]
    is_any_common = any(map(scan.replicating, split))
    # A term of noise explains far less of other samples than of its own.
    own = scan.study.relative(scan.trials[first].fit.error)
    is_noise = 2 * (1 - _held_out(scan, first) ** 2) < 1 - own**2
    if is_noise and not (scan.is_listed or is_any_common):
        return 0, f"At no rank do {halves} have any component in common."
    rank = _best_predicting(scan, split)
    return rank, (
        f"At no rank do {halves} find the same components, so look for outliers with `validate`. "
        f"Of the ranks that were split, {rank} predicts best."
    )


def _by_consistency(scan: Scan[Any]) -> tuple[int, str]:
    """Choose where nothing can be held out."""
    sound = [rank for rank in scan.ranks if rank <= scan.best and scan.is_consistent(rank)]
    rank = max(sound, default=scan.ranks[0])
    return rank, f"{rank} is the largest whose fit is consistent; judge it by its components."


def _table(scan: Scan[Any]) -> pd.DataFrame:
    def row(rank: int) -> dict[str, Any]:
        found = scan.halves.get(rank)
        return {
            "relative_error": scan.study.relative(scan.trials[rank].fit.error),
            "bic": scan.criterion(rank),
            "cliff": scan.drop(rank),
            **scan.measures(rank),
            "held_out": found.held_out if found else math.nan,
            "split_half": found.split_half.min() if found else math.nan,
        }

    rows = {rank: row(rank) for rank in scan.ranks}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("rank")
