"""Error bars from the variation between samples, which assume nothing about the noise in one.

A fit to a random half of the samples strays from the whole fit as far as that strays from the fit
to the whole population.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from polyad.algebra.cp import CP, placed_like
from polyad.algebra.namespace import HostArray, in_double
from polyad.algebra.products import hadamard
from polyad.certificates.error_bars import (
    CONFIDENCE,
    ErrorBars,
    Spread,
    radius,
    spread_of,
    variances,
)
from polyad.multiway.cp.study import Alignment, Samples, align, each, refit, rows_of, search
from polyad.solvers.base import Run

FEWEST_SAMPLES = 4
"""With fewer, the spread between samples says next to nothing."""

WIDEST = 0.3
"""A column that may be this far off has a cosine under 0.95, the field's mark for another one."""

_REFITS = 16
"""They give a bar to a sixth or better, for the cost of eight warm refits of the whole."""

_COLD_REFITS = 2
"""A warm start stays in its own basin, so these many subsets are fitted from scratch as well."""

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
    entry_bars: list[HostArray]
    """For each mode, the `(n, R)` half-widths of the entries of the unit columns."""
    agreement: HostArray
    """The least congruence of each term with its partner in a rival of some subset."""


class _Refit(NamedTuple):
    moves: list[HostArray]
    """Of the `(1, R)` relative weights, and then of each mode's `(n, R)` unit columns."""
    rival: Alignment | None
    """Another optimum that fits the subset about as well, aligned with the warm refit."""
    gaps: HostArray
    """The `(order, R)` distances between the columns of those two."""


def sample_bars(samples: Samples, cp: CP, rivals: list[CP], run: Run) -> SampleBars:
    """Return the bars of a model with unit columns and no zero weight.

    They are wide enough to reach the like terms of `rivals`, which fit about as well.
    """
    subsets, freedom = _subsets(samples, cp.rank, run.rng)
    cold = 0 if samples.problem.fixed_modes else _COLD_REFITS

    def job(number: int, run: Run) -> _Refit:
        return _refit(samples, cp, subsets[number], number < cold, run)

    refits = each(job, range(len(subsets)), samples.problem, run, "refit")
    parts = [_stacked([found.moves[j] for found in refits]) for j in range(len(cp.factors) + 1)]
    weights, *columns, terms = (
        _radii(moves, len(subsets), freedom) for moves in (*parts, np.hstack(parts))
    )
    noise = _variances_of_scores(samples, cp) / np.abs(cp.weights) ** 2
    spare = max(samples.problem.equations - samples.problem.parameters, 1)
    own_noise = radius(Spread(noise.sum(axis=0), (noise**2).sum(axis=0)), spare)
    entry_bars = _entry_bars(refits, samples.mode, noise, freedom)
    columns[samples.mode] = np.hypot(columns[samples.mode], own_noise)
    gaps = [found.gaps for found in refits] + [_gaps(align(rival, cp).cp, cp) for rival in rivals]
    radii = np.max([np.array(columns), *gaps], axis=0)
    weights = weights * _allowance_for_skew(cp.factors[samples.mode])
    terms = np.max([np.hypot(terms, own_noise), weights, *radii], axis=0)
    reliable = np.delete(radii, samples.mode, axis=0).max(axis=0) <= WIDEST
    shared = [found.rival.congruence for found in refits if found.rival]
    bars = ErrorBars(weights * np.abs(cp.weights), list(radii), terms, reliable)
    return SampleBars(bars, entry_bars, np.min([np.ones(cp.rank), *shared], axis=0))


def _allowance_for_skew(scores: HostArray) -> HostArray:
    """Return the factor by which each weight's bar grows, given the `(n, R)` scores.

    A squared weight is a sum of squared scores. Where those are skewed, samples that happen to lack
    the largest give too small a weight and too small a spread at once.
    """
    squares = np.abs(scores) ** 2
    excess = squares - squares.mean(axis=0)
    skewness = (excess**3).sum(axis=0) / np.maximum((excess**2).sum(axis=0), _EVEN) ** 1.5
    return np.asarray(1 + _SKEW_ALLOWANCE * np.maximum(skewness, 0) ** 2)


def _subsets(
    samples: Samples, rank: int, rng: np.random.Generator
) -> tuple[list[HostArray], float]:
    """Return the samples of each refit, and the degrees of freedom of a variance from them."""
    count = samples.count
    if count > max(_REFITS, 2 * _SAMPLES_A_TERM * rank):
        # The other half of a split moves the opposite way, so it would add nothing.
        halves = [samples.halves(rng)[0] for _ in range(_REFITS)]
        return halves, 1 / (1 / _REFITS + 1 / (count - 1))
    groups = np.array_split(rng.permutation(count), min(count, _REFITS))
    return [np.setdiff1d(np.arange(count), group) for group in groups], len(groups) - 1


def _refit(samples: Samples, cp: CP, rows: HostArray, cold: bool, run: Run) -> _Refit:
    mode, (subset, held) = samples.mode, samples.part(cp, rows)
    start = rows_of(cp, rows, mode)
    warm = align(refit(subset.problem, held, run).cp, start, mode).cp
    growth = np.abs(warm.weights / cp.weights) * math.sqrt(samples.count / len(rows))
    turns = [new - old for new, old in zip(warm.factors, start.factors, strict=True)]
    # The scale of the delete-d jackknife, which for halves is 1.
    scale = math.sqrt(len(rows) / (samples.count - len(rows)))
    moves = [scale * move for move in (growth[None, :] - 1, *turns)]
    if cold:
        other = search(subset.problem, run).cp
        if subset.may_prefer(other, warm):
            rival = align(other, warm)
            rival.congruence[warm.weights == 0] = 1  # both lack it, and its moves say so
            return _Refit(moves, rival, _gaps(rival.cp, warm))
    return _Refit(moves, None, np.zeros((len(turns), cp.rank)))


def _gaps(one: CP, other: CP) -> HostArray:
    pairs = zip(one.factors, other.factors, strict=True)
    return np.array([np.linalg.norm(a - b, axis=0) for a, b in pairs])


def _stacked(moves: list[HostArray]) -> HostArray:
    """Return `(refits, rows, R)` real moves. Subsets may differ in size, and are padded."""
    rows = max(map(len, moves))
    stacked = np.array([np.pad(move, ((0, rows - len(move)), (0, 0))) for move in moves])
    return np.hstack([stacked.real, stacked.imag]) if np.iscomplexobj(stacked) else stacked


def _radii(moves: HostArray, refits: int, freedom: float) -> HostArray:
    roots = np.moveaxis(moves, -1, 0) / math.sqrt(refits)
    spread = Spread(*np.transpose([spread_of(root, refits) for root in roots]))
    return radius(spread, math.inf, freedom)


def _entry_bars(
    refits: list[_Refit], mode: int, noise: HostArray, freedom: float
) -> list[HostArray]:
    """Return each entry's own half-width. The subsets' scores share theirs out evenly."""
    squares = []
    for j, moves in enumerate(zip(*(found.moves[1:] for found in refits), strict=True)):
        if j == mode:
            total = np.mean([np.linalg.norm(move, axis=0) ** 2 for move in moves], axis=0)
            squares.append(noise + total / len(noise))
        else:
            squares.append(np.mean(np.abs(moves) ** 2, axis=0))
    return [stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(square) for square in squares]


def _variances_of_scores(samples: Samples, cp: CP) -> HostArray:
    """Return the `(n, R)` variances that independent noise in each sample gives its own scores.

    No comparison between samples can show this part, since it looks like a change in the scores.
    """
    problem, mode = samples.problem, samples.mode
    squares = problem.as_least_squares(cp).tensor
    normals = squares.weights.row_gram(placed_like(cp, squares.prototype).factors, mode)
    noise: float | HostArray = 1.0  # the weights of the log-odds are inverse variances
    if problem.loss.degree == 1:  # that of a count is its rate, here averaged over each term
        rates = hadamard([factor.T @ factor**2 for factor in cp.factors], mode)
        noise = problem.least_count * (cp.factors[mode] * cp.weights) @ rates
    elif problem.loss.degree:
        spare = max(1 - problem.parameters / problem.equations, 1 / problem.equations)
        noise = squares.distance(placed_like(cp, squares.prototype)) ** 2 / spare / squares.observed
    return np.broadcast_to(noise * variances(in_double(normals)), (samples.count, cp.rank))
