"""Refine no more sources than sensors by their score functions, under Gaussian noise.

Let y = W x be the unmixed rows, and ψ_i the score function of y_i. The likelihood without noise
sets E[ψ_i(y_i) y_j] to zero, which noise biases. Its equations are a blend of two kinds:

- E[ψ_i(y_i) y_j] = E[ψ_i'] E[y_i y_j], which holds under any Gaussian noise (Stein's lemma);
- E[y_i y_j] = the covariance of the noise in y_i and y_j.

Here that covariance is round noise plus a random rest. The sizes of both come from how far the two
kinds disagree, and generalised least squares blends them. Without noise this is the likelihood's
estimate. Under noise of an unknown shape it rests on the first kind alone.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from polyad.algebra.namespace import Array, HostArray, cast, like, namespace, to_host
from polyad.algebra.products import unit_columns
from polyad.latent.base import FitStage, Fitting
from polyad.latent.sources.directions import by_chance
from polyad.moments.base import block_rows
from polyad.runtime.blocks import Rows

_LONGEST_MOVE = 0.2
"""The most that a step mixes one source into another. Newton's model holds no further."""
_SPEED_UP, _SLOW_DOWN = 1.2, 0.5
_SCORE_RIDGE = 1e-4
"""For a source of two values, the functions that make a score coincide."""
_LEAST_CURVATURE = 0.01
"""A Gaussian source has none."""
_SEARCH_STEPS = 30
"""A direction that is still Gaussian after this many steps is left to wander."""


class Scores(NamedTuple):
    """What a pass shows of m unmixed rows of unit variance, of which the first k are sources.

    Attributes
    ----------
    covariance : array of shape (m, m)
    stein : array of shape (k, m)
        E[ψ_i(y_i) y_j] - E[ψ_i'] E[y_i y_j].
    information : array of shape (k,)
        Each source's Fisher information beyond a Gaussian's.
    """

    covariance: HostArray
    stein: HostArray
    information: HostArray

    @property
    def spread(self) -> HostArray:
        """The `(k, 1)` factors that turn `stein` into leaks."""
        return np.asarray(1 / (self.information[:, None] + _LEAST_CURVATURE))

    @property
    def most_noise(self) -> HostArray:
        """The most Gaussian noise that each source can hold: one over its Fisher information."""
        return np.asarray(1 / (1 + self.information))

    def exceeds_noise(self, count: int) -> bool:
        """Whether the sources are more correlated than any noise in them could make them."""
        k = len(self.information)
        noise = self.covariance[:k, :k] + np.diag(self.most_noise - 1)
        return bool(np.linalg.eigvalsh(noise)[0] < -3 * (k / count) ** 0.5)


class Refined(NamedTuple):
    """Unit `(m, k)` directions, each one's expected squared error, and its significance.

    A significance is above 1 if a search of Gaussian noise would turn up no such source.
    """

    vectors: HostArray
    errors: HostArray
    significance: HostArray
    scores: Scores
    stage: FitStage
    assumes_no_noise: bool


def solve_scores(
    rows: Rows, start: HostArray, noise: HostArray | None, max_iter: int, tol: float, run: Fitting
) -> Refined:
    """Take quasi-Newton steps from `(m, k)` directions, on white rows.

    `noise` is the `(m, m)` covariance that round noise has there. None assumes no noise at all.
    """
    vectors, k = start, start.shape[1]
    rate, last, steps, converged = 1.0, np.zeros_like(start), 0, False
    while steps < max_iter and not converged:
        unmixing = unmixing_of(vectors)
        basis = np.linalg.pinv(unmixing)
        scores = measure(rows, unmixing, k)
        leaks, variances = _leaks(scores, unmixing, noise, rows.count)
        move = basis @ np.clip(leaks, -_LONGEST_MOVE, _LONGEST_MOVE).T
        lengths = np.linalg.norm(basis[:, :k], axis=0)
        move = (move - vectors * np.sum(move * vectors, axis=0)) / lengths
        significance = np.sqrt(scores.information * rows.count) / (1 + by_chance(len(start)))
        counted = move * ((significance > 1) | (steps < _SEARCH_STEPS))
        overshot = np.vdot(counted, last) < 0
        rate, last = _SLOW_DOWN * rate if overshot else min(1.0, _SPEED_UP * rate), counted
        vectors = unit_columns(vectors + rate * move)[0]
        length = float(np.sum((rate * counted) ** 2) / k)
        run.say(f"refining: the sources moved by {length**0.5:.2g}")
        steps, converged = steps + 1, length < tol
    across = np.sum(basis**2, axis=0) - (vectors.T @ basis) ** 2
    errors = np.sum(variances * across, axis=1) / lengths**2 + np.sum(move**2, axis=0)
    stage = FitStage("maximum likelihood", converged, steps)
    return Refined(vectors, errors, significance, scores, stage, noise is None)


def unmixing_of(vectors: HostArray) -> HostArray:
    """Return unit rows: one for each source that cancels the others, then some that cancel all."""
    left, values, right = np.linalg.svd(vectors)
    inverse = left[:, : len(values)] / (values + 1e-6) @ right
    return np.vstack([unit_columns(inverse)[0].T, left[:, len(values) :].T])


def measure(rows: Rows, unmixing: HostArray, k: int) -> Scores:
    """Pass over white rows.

    Each score function is the best combination of 1, y, y², y³ and tanh 2y (Pham and Garat), so
    no density has to be chosen.
    """
    placed = like(unmixing[:k], rows.select(np.zeros(1, dtype=int)))

    def on_block(block: Array) -> tuple[Array, ...]:
        xp, y = namespace(block), placed @ block.T
        squares = y * y
        bases = xp.stack([xp.ones_like(y), y, squares, squares * y, xp.tanh(2 * y)], axis=1)
        crossed = xp.reshape(bases, (5 * k, -1)) @ block
        return cast(crossed, xp.float64), cast(bases @ bases.mT, xp.float64)

    sums = rows.total(on_block, block_rows(5 * len(unmixing)))
    crossed, gram = (to_host(total) / rows.count for total in sums)
    crossed = crossed.reshape(k, 5, -1) @ unmixing.T
    ones = np.ones(k)
    slopes = np.c_[0 * ones, ones, 2 * gram[:, 0, 1], 3 * gram[:, 1, 1], 2 - 2 * gram[:, 4, 4]]
    mix = np.linalg.solve(gram + _SCORE_RIDGE * np.eye(5), slopes[..., None])[..., 0]
    stein = np.einsum("ib,ibj->ij", mix, crossed) - np.vecdot(mix, slopes)[:, None] * crossed[:, 1]
    return Scores(unmixing @ unmixing.T, stein, np.maximum(-np.diag(stein), 0))


class _Gaps(NamedTuple):
    """How far the two kinds of equation disagree for source i and row j, as `(k, m)` matrices.

    The variances, and the covariances with the estimate of the first kind, are those of one row.
    """

    values: HostArray
    variances: HostArray
    covariances: HostArray


def _leaks(
    scores: Scores, unmixing: HostArray, noise: HostArray | None, count: int
) -> tuple[HostArray, HostArray]:
    """Return how much of source i is in row j, as a `(k, m)` matrix, and the variances of that."""
    k, size = scores.stein.shape
    others = ~np.eye(k, size, dtype=bool)
    if noise is None:
        gaps = _gaps(scores, np.zeros((size, size)))
    else:
        loudest = unmixing @ noise @ unmixing.T / np.linalg.eigvalsh(noise)[-1]
        gaps = _gaps(scores, _round_share(scores, loudest, count) * loudest)
        for part in (np.arange(size) < k, np.arange(size) >= k):
            pairs = others & part
            gaps.variances[pairs] += _excess(count * gaps.values[pairs] ** 2, gaps.variances[pairs])
    gains = gaps.covariances / gaps.variances
    variances = (1 + scores.spread - gains * gaps.covariances) / count
    return (-scores.stein * scores.spread - gains * gaps.values) * others, variances * others


def _gaps(scores: Scores, noise: HostArray) -> _Gaps:
    """Compare the rows' covariance with what the leaks and this `(m, m)` noise would give."""
    k, size = scores.stein.shape

    def partner(values: HostArray) -> HostArray:
        """Return entry (j, i) in the place (i, j), or zero where row j is no source."""
        swapped = np.zeros((k, size))
        swapped[:, :k] = values[:, :k].T
        return swapped

    signal = 1 - np.diag(noise)[:k, None]
    leaked = -signal * scores.stein * scores.spread
    shared, own = 1 - signal - partner(signal), signal**2 * scores.spread
    return _Gaps(
        (scores.covariance - noise)[:k] - leaked - partner(leaked),
        shared**2 + own + partner(own),
        shared - signal * scores.spread,
    )


def _round_share(scores: Scores, loudest: HostArray, count: int) -> float:
    """Return the share of the `loudest` round noise that closes the gaps best, if it is not 0."""
    k, size = scores.stein.shape
    none, half = _gaps(scores, 0 * loudest), _gaps(scores, loudest / 2)
    pairs, floor = np.triu_indices(k, 1, size), np.s_[k:, k:]
    deviations = np.sqrt(half.variances[pairs])
    # The rows that are no source hold nothing but noise.
    values = np.r_[none.values[pairs] / deviations, np.eye(size - k).ravel() / 2**0.5]
    slopes = np.r_[
        2 * (none.values - half.values)[pairs] / deviations, loudest[floor].ravel() / 2**0.5
    ]
    fitted, precision = values @ slopes, slopes @ slopes + 1e-300
    if fitted <= 0 or count * fitted**2 <= precision:
        return 0.0
    most = min(1.0, np.min(scores.most_noise / np.diag(loudest)[:k]))
    return float(min(fitted / precision - 1 / (count * fitted), most))


def _excess(squares: HostArray, variances: HostArray) -> float:
    """Return what the variances of some errors lack for a plausible χ²."""
    allowed = len(squares) + 2 * np.sqrt(2 * len(squares))

    def surplus(added: float) -> float:
        return float(np.sum(squares / (variances + added)) - allowed)

    return float(brentq(surplus, 0, squares.sum())) if surplus(0) > 0 else 0.0
