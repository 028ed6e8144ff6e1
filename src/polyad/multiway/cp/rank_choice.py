"""Decide among the ranks of a scan: by a sharp drop in the error, or else by replication."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from polyad.algebra.cp import on_host, placed_like, select_terms
from polyad.algebra.products import grams, hadamard
from polyad.certificates.error_bars import variances
from polyad.certificates.residual import UNEVEN
from polyad.certificates.robustness import confusable
from polyad.multiway.cp.core_consistency import CONSISTENT, core_consistency
from polyad.multiway.cp.evidence import (
    SAME_COMPONENT,
    TESTED_ENTRIES,
    in_numpy,
    tests_of_residual,
)
from polyad.multiway.cp.options import Posed
from polyad.multiway.cp.rank_scan import CLEAR_DROP, RankScan
from polyad.multiway.cp.replication import mode_to_split, replicate
from polyad.multiway.cp.result import certificate_from
from polyad.solvers.base import Run, Status
from polyad.solvers.search.judge import is_exact

STARTS_AGREE = 0.9
"""The scan's fits are rough, so two starts with this congruence have found the same terms."""

_STEEP_DROP, _STEEP_FIRST_DROP = 20, 200
"""Measured data keeps gaining from small effects, but far less than from its real components. The
first term of data that is not centred stands out in any case, so it must drop further."""

_PATIENCE = 4
"""After this many ranks in a row that do not replicate, only those whose starts agree are tried."""

_VERDICT_BUDGET = 0.02
"""The table's verdicts get a few hundredths of a second each."""

_UNCLEAR = "There is no clear rank:"


class Choice(NamedTuple):
    """A rank, whether the data favours it clearly, why, and the table behind it."""

    rank: int
    is_clear: bool
    reason: str
    table: pd.DataFrame


def decide_rank(scan: RankScan, posed: Posed, run: Run) -> Choice:
    """Choose among the ranks that have been fitted."""
    scan.discount_dependent_entries()
    rank, reason = _by_drop(scan)
    while rank and rank in scan.offered and scan.fit_below(rank):
        rank, reason = _by_drop(scan)
    choice = _confirmed(rank, reason, scan, posed, run)
    if scan.independent is scan.problem:
        return choice
    core = " x ".join(map(str, scan.independent.tensor.shape))
    note = f"The entries repeat or interpolate those of a {core} tensor, and are counted so."
    return choice._replace(reason=f"{choice.reason} {note}")


def _by_drop(scan: RankScan) -> tuple[int | None, str]:
    if not (best := scan.best):
        return 0, "There is no structure: no rank fits better than noise would."
    if scan.drop(best) > CLEAR_DROP or best < scan.offered[0]:
        return best, f"Rank {best}: its terms stand out, and further terms fit only noise."
    for rank in reversed(scan.ranks):
        if (drop := scan.drop(rank)) > (_STEEP_FIRST_DROP if rank == 1 else _STEEP_DROP):
            reason = f"its last term explains {drop:.0f} times more than any further one"
            return rank, f"Rank {rank}: {reason}."
    return None, ""


def _confirmed(rank: int | None, reason: str, scan: RankScan, posed: Posed, run: Run) -> Choice:
    """Hold the rank at which the error drops, if there is one, to the halves of the data."""
    table = _table(scan, posed)
    if rank == 0:
        return Choice(0, True, reason, table)
    if rank is not None and rank not in scan.offered:
        above = min((r for r in scan.ranks if r > rank), default=scan.ranks[-1])
        return Choice(above, False, f"{_UNCLEAR} fewer terms than {above} fit as well.", table)
    best, halves = scan.best, _Halves(scan, posed, table, run)
    if rank is not None:
        if not (doubt := _doubt(scan, posed, halves, rank)):
            return Choice(rank, True, reason, table)
        chosen, advice = _despite_doubt(scan, halves, rank)
        reason = f"{_UNCLEAR} the error drops at {rank}, but {doubt}.{advice}"
        return Choice(chosen, False, reason, table)
    is_still_falling = math.isnan(scan.drop(best)) and scan.gain(best) > scan.deviance(best)
    if is_still_falling and (scan.is_listed or not posed.data.is_measured or halves.common(best)):
        return Choice(best, False, f"{_UNCLEAR} it may be {best}, or above those tried.", table)
    if posed.data.is_measured and not run.expired:
        rank, reason = _by_replication(scan, halves)
    else:
        rank, reason = _by_consistency(scan, table)
    return Choice(rank, False, f"{_UNCLEAR} the error falls smoothly. {reason}", table)


def _doubt(scan: RankScan, posed: Posed, halves: "_Halves", rank: int) -> str:
    """Say why the terms at a drop may not be so many components, if there is a reason.

    A drop counts the entries as independent, and a peak that shifts as several terms.
    """
    # The terms of a matrix can always be mixed, which casts no doubt on their number.
    if not posed.data.is_measured or sum(n > 1 for n in scan.problem.tensor.shape) < 3:
        return ""
    if _can_be_mixed(scan, rank):
        return "some of those terms are parallel in all modes but two, as where a peak shifts"
    has_samples = posed.options["sample_mode"] is not None
    if (has_samples or _may_fit_noise(scan, rank)) and halves.common(rank) < rank:
        return f"two halves of {halves.name} find other components there"
    return ""


def _may_fit_noise(scan: RankScan, rank: int) -> bool:
    """Whether the terms exhaust the directions of a mode, and the entries depend on each other."""
    fit = in_numpy(scan.trials[rank].fit)
    tests = tests_of_residual(scan.at(rank), fit, TESTED_ENTRIES, quick=True)
    is_exhaustive = rank > min(scan.core_shape(rank))
    return is_exhaustive and not all(test.passed or test.finding == UNEVEN for test in tests)


def _can_be_mixed(scan: RankScan, rank: int) -> bool:
    """Whether two terms are parallel in all modes but two, as far as the noise can tell."""
    problem, fit = scan.at(rank), in_numpy(scan.trials[rank].fit)
    if is_exact(problem, fit):  # then no fewer terms will do, whatever they mean
        return False
    cp = fit.cp
    squares = problem.as_least_squares(cp)
    spare = max(problem.equations - problem.parameters, 1) * squares.fraction
    variance = squares.error_of(placed_like(cp, squares.tensor.prototype)) ** 2 / spare
    cp = select_terms(cp, np.flatnonzero(cp.weights))
    gram = grams(cp.factors)
    spreads = [n * variances(hadamard(gram, mode)) for mode, n in enumerate(cp.shape)]
    radii = np.sqrt(variance * np.array(spreads)) / np.abs(cp.weights)
    return bool(confusable(cp.factors, radii).any())


class _Halves:
    """Fills in the table's columns on replication, with the same splits at every rank."""

    def __init__(self, scan: RankScan, posed: Posed, table: pd.DataFrame, run: Run) -> None:
        self.scan, self.table, self.run = scan, table, run
        self.seed = int(run.rng.integers(2**63))
        self.mode = mode_to_split(scan.problem, posed.options["sample_mode"])
        self.name = "the entries" if self.mode is None else posed.data.axes[self.mode].name
        self.found: dict[int, int] = {}
        """By rank, the number of components that both halves find."""

    def common(self, rank: int) -> int:
        """Return how many components of the fit at a rank both halves find."""
        if rank not in self.found:
            self.found[rank] = self._compare(rank)
        return self.found[rank]

    def _compare(self, rank: int) -> int:
        problem, fit = self.scan.at(rank), in_numpy(self.scan.trials[rank].fit)
        live = select_terms(fit.cp, np.flatnonzero(fit.cp.weights))
        if not live.rank:
            return 0
        found = replicate(problem, live, self.mode, self.seed, self.run.quiet(), is_rough=True)
        if found.held_out < self.table.relative_error[rank]:  # so the scan's fit was a poor one
            self.table.loc[rank, "relative_error"] = self.scan.improve(rank)
        least = float(found.split_half.min()) if live.rank == rank else 0.0
        self.table.loc[rank, ["held_out", "split_half"]] = found.held_out, least
        self.run.say(f"rank {rank}: held-out error {found.held_out:.4g}, halves agree {least:.2f}")
        return int(np.sum(found.split_half >= SAME_COMPONENT))

    def best_of(self, ranks: Iterable[int]) -> int:
        """Return the rank that predicts held-out data best."""
        return int(self.table.held_out.fillna(math.inf)[list(ranks)].idxmin())


def _despite_doubt(scan: RankScan, halves: _Halves, rank: int) -> tuple[int, str]:
    """Keep the rank of a drop, unless a lower one replicates and predicts better."""
    below = [other for other in scan.ranks if other < rank and not _can_be_mixed(scan, other)]
    if not (passed := _replicating_ranks(scan, halves, below)):
        return rank, ""
    halves.common(rank)
    lower = halves.best_of(passed)
    chosen = halves.best_of([lower, rank])
    how = "better" if chosen == lower else "less well"
    return chosen, f" Two halves agree at {lower}, which predicts held-out data {how}."


def _replicating_ranks(scan: RankScan, halves: _Halves, ranks: list[int]) -> list[int]:
    """Return those of some rising ranks at which every component replicates."""
    passed, failures = [], 0
    for rank in ranks:
        is_hopeless = failures >= _PATIENCE and scan.trials[rank].agreement < STARTS_AGREE
        if is_hopeless or (halves.found and halves.run.expired):
            continue
        if halves.common(rank) == rank:
            passed.append(rank)
        failures = 0 if rank in passed else failures + 1
    return passed


def _by_replication(scan: RankScan, halves: _Halves) -> tuple[int, str]:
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


def _by_consistency(scan: RankScan, table: pd.DataFrame) -> tuple[int, str]:
    """Choose where nothing can be held out."""
    measured = table.core_consistency.notna()
    consistent = table.core_consistency.ge(CONSISTENT).where(
        measured, table.agreement > STARTS_AGREE
    )
    sound = [
        rank
        for rank in scan.ranks
        if rank <= scan.best
        and consistent[rank]
        and scan.trials[rank].fit.status != Status.DEGENERATE
    ]
    rank = max(sound, default=scan.ranks[0])
    return rank, f"{rank} is the largest whose fit is consistent; judge it by its components."


def _table(scan: RankScan, posed: Posed) -> pd.DataFrame:
    def verdict(rank: int) -> str:
        cp = posed.data.widened(on_host(scan.trials[rank].fit.cp))
        precision = scan.problem.tensor.rounding
        return str(certificate_from(cp, None, posed.options, _VERDICT_BUDGET, precision).verdict)

    rows = {
        rank: {
            "relative_error": scan.problem.relative(fit.error),
            "bic": scan.criterion(rank),
            "cliff": scan.drop(rank),
            "core_consistency": core_consistency(scan.problem, fit.cp),
            "agreement": agreement,
            "verdict": verdict(rank),
            "held_out": math.nan,
            "split_half": math.nan,
        }
        for rank, (fit, agreement) in sorted(scan.trials.items())
        if rank in scan.offered
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("rank")
