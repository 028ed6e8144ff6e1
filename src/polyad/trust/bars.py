"""Error bars from the variation between samples, which assume nothing about the noise in one.

A fit to a random half of the samples strays from the whole fit as far as that strays from the fit
to the whole population.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from polyad.algebra.cp import CP, select_terms
from polyad.algebra.namespace import HostArray, phases
from polyad.certificates.error_bars import (
    CONFIDENCE,
    ErrorBars,
    Spread,
    bars_placed_at,
    radius,
    spread_of,
)
from polyad.solvers.base import Run
from polyad.trust.refits import refits
from polyad.trust.rivals import RIVALLED
from polyad.trust.study import matched
from polyad.trust.tensor_study import T, TensorStudy, rows_of, split_in_two

WIDEST = 0.3
"""A column that may be this far off has a cosine under 0.95, the field's mark for another one."""

_REFITS = 16
"""They give a bar to a sixth or better, for the cost of eight warm refits of the whole."""

_COLD_REFITS = 2
"""These many subsets are fitted from scratch as well."""

_SAMPLES_A_TERM = 2
"""A half must hold this many samples for each term. Else the jackknife leaves out fewer."""

_SKEW_ALLOWANCE = 8.0
"""A symmetric interval falls short by a term in the squared skewness of the sum (Edgeworth). The
samples that miss understate that skewness, so this multiple is set by simulation, for gamma and
lognormal scores."""

_EVEN = 1e-20
"""Squares of unit scores that vary less than this are equal but for rounding."""


class SampleBars(NamedTuple):
    """What the refits say of a model."""

    bars: ErrorBars
    entry_bars: list[HostArray] | None
    """For each mode, the `(n, R)` half-widths of the entries of the unit columns."""
    doubts: dict[int, str]
    """The components that a rival of some subset lacks."""


def sample_bars(study: TensorStudy[T], fit: T, lean: T, rivals: list[T], run: Run) -> SampleBars:
    """Return the bars of a fit's terms. Those of a term without weight are infinite.

    They are wide enough to reach the like terms of `rivals`, which fit about as well. The
    refits start from `lean`, the fit without its spares.
    """
    terms, mode = study.terms(fit), study.mode
    live = np.flatnonzero(terms.weights)
    cp = select_terms(terms, live)

    def aligned(other: T, like: T, reference: CP, order: HostArray) -> CP:
        return _turned(
            study.terms(other), matched(study.congruences(like, other))[0][order], reference
        )

    subsets, freedom = subsets_of(study.count, cp.rank, run.rng)
    found = refits(study, lambda j: study.part(lean, subsets[j]), len(subsets), _COLD_REFITS, run)
    moves, doubts = [], dict[int, str]()
    gaps = [_gaps(aligned(rival, fit, cp, live), cp) for rival in rivals]
    for rows, (warm, rival) in zip(subsets, found, strict=True):
        start = rows_of(cp, rows, mode)
        moved = aligned(warm, fit, start, live)
        moves.append(_moves(cp, start, moved, study.count, mode))
        if rival is not None:
            partners = matched(study.congruences(fit, warm))[0][live]
            gaps.append(_gaps(aligned(rival.fit, warm, moved, partners), moved) * (partners >= 0))
            lacking = live[np.isin(partners, rival.lacks)]
            doubts |= dict.fromkeys(lacking.tolist(), RIVALLED)
    noise = study.score_variances(fit)[:, live]
    own_noise = radius(Spread(noise.sum(axis=0), (noise**2).sum(axis=0)), study.freedom(fit))
    importances = np.broadcast_to(study.importances(fit), (len(cp.factors), terms.rank))[:, live]
    bars = _bars(cp, moves, gaps, own_noise, importances, mode, freedom)
    entry_bars = [np.full((n, terms.rank), np.inf) for n in cp.shape]
    for full, widths in zip(entry_bars, _entry_bars(moves, mode, noise, freedom), strict=True):
        full[:, live] = widths
    return SampleBars(bars_placed_at(bars, live, terms.rank), entry_bars, doubts)


def _bars(
    cp: CP,
    moves: list[list[HostArray]],
    gaps: list[HostArray],
    own_noise: HostArray,
    importances: HostArray,
    mode: int,
    freedom: float,
) -> ErrorBars:
    """Return the radii that hold the refits' moves, the rivals' gaps and the scores' own noise."""
    growth, *turns = (_stacked(list(parts)) for parts in zip(*moves, strict=True))
    whole = np.hstack([growth, *(t * share for t, share in zip(turns, importances, strict=True))])
    weights, terms, *columns = (
        _radii(part, len(moves), freedom) for part in (growth, whole, *turns)
    )
    columns[mode] = np.hypot(columns[mode], own_noise)
    radii = np.max([np.array(columns), *gaps], axis=0)
    weights = weights * _allowance_for_skew(cp.factors[mode])
    terms = np.max([np.hypot(terms, own_noise), weights, *(radii * importances)], axis=0)
    reliable = np.delete(radii * importances, mode, axis=0).max(axis=0) <= WIDEST
    return ErrorBars(weights * np.abs(cp.weights), list(radii), terms, reliable)


def _turned(cp: CP, partners: HostArray, reference: CP) -> CP:
    """Return the terms at `partners`, or a zero one at -1, with columns that point as others do."""
    factors = [factor[:, partners] * (partners >= 0) for factor in cp.factors]
    pairs = zip(reference.factors, factors, strict=True)
    turned = [new / phases(np.vecdot(old.T, new.T)) for old, new in pairs]
    return CP(cp.weights[partners] * (partners >= 0), turned)


def _moves(whole: CP, start: CP, moved: CP, count: int, mode: int) -> list[HostArray]:
    """Return the moves of the `(1, R)` relative weights, and then of each `(n, R)` factor."""
    kept = start.shape[mode]
    growth = np.abs(moved.weights / whole.weights) * math.sqrt(count / kept)
    turns = [new - old for new, old in zip(moved.factors, start.factors, strict=True)]
    # The scale of the delete-d jackknife, which for halves is 1.
    scale = math.sqrt(kept / (count - kept))
    return [scale * move for move in (growth[None, :] - 1, *turns)]


def _allowance_for_skew(scores: HostArray) -> HostArray:
    """Return the factor by which each weight's bar grows, given the `(n, R)` scores.

    A squared weight is a sum of squared scores. Where those are skewed, samples that happen to lack
    the largest give too small a weight and too small a spread at once.
    """
    squares = np.abs(scores) ** 2
    excess = squares - squares.mean(axis=0)
    skewness = (excess**3).sum(axis=0) / np.maximum((excess**2).sum(axis=0), _EVEN) ** 1.5
    return np.asarray(1 + _SKEW_ALLOWANCE * np.maximum(skewness, 0) ** 2)


def subsets_of(count: int, rank: int, rng: np.random.Generator) -> tuple[list[HostArray], float]:
    """Return the samples of each refit, and the degrees of freedom of a variance from them."""
    if count > max(_REFITS, 2 * _SAMPLES_A_TERM * rank):
        # The other half of a split moves the opposite way, so it would add nothing.
        halves = [split_in_two(count, rng)[0] for _ in range(_REFITS)]
        return halves, 1 / (1 / _REFITS + 1 / (count - 1))
    groups = np.array_split(rng.permutation(count), min(count, _REFITS))
    return [np.setdiff1d(np.arange(count), group) for group in groups], len(groups) - 1


def _gaps(one: CP, other: CP) -> HostArray:
    pairs = zip(one.factors, other.factors, strict=True)
    return np.array([np.linalg.norm(a - b, axis=0) for a, b in pairs])


def _stacked(moves: list[HostArray]) -> HostArray:
    """Return `(refits, rows, R)` real moves. Subsets may differ in size, and are padded."""
    rows = max(map(len, moves))
    stacked = np.array([np.pad(move, ((0, rows - len(move)), (0, 0))) for move in moves])
    return np.hstack([stacked.real, stacked.imag]) if np.iscomplexobj(stacked) else stacked


def _radii(moves: HostArray, count: int, freedom: float) -> HostArray:
    roots = np.moveaxis(moves, -1, 0) / math.sqrt(count)
    spread = Spread(*np.transpose([spread_of(root, count) for root in roots]))
    return radius(spread, math.inf, freedom)


def _entry_bars(
    refitted: list[list[HostArray]], mode: int, noise: HostArray, freedom: float
) -> list[HostArray]:
    """Return each entry's own half-width. The subsets' scores share theirs out evenly."""
    squares = []
    for j, moves in enumerate(zip(*(own[1:] for own in refitted), strict=True)):
        if j == mode:
            total = np.mean([np.linalg.norm(move, axis=0) ** 2 for move in moves], axis=0)
            squares.append(noise + total / len(noise))
        else:
            squares.append(np.mean(np.abs(moves) ** 2, axis=0))
    return [stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(square) for square in squares]
