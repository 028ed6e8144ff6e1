"""Refine no more sources than sensors, and never return worse directions than the cumulant's."""

import math

import numpy as np
from scipy.optimize import linear_sum_assignment

from polyad.algebra.namespace import HostArray, like, to_host
from polyad.algebra.products import unit_columns
from polyad.latent.base import Fitting
from polyad.latent.sources.directions import (
    FORMED,
    GAUSSIAN_VARIANCE,
    Directions,
    by_chance,
    mean_squares,
)
from polyad.latent.sources.scores import Refined, solve_scores, unmixing_of

_POWER_STEPS, _SHIFT = 60, 0.3
"""Power steps on the cumulant, shifted by this share of each weight so that they cannot cycle."""
_FAINT = 1.25
"""Below this significance, an unmixed row is nearly all noise and its score is no guide."""
_CLEAR = 1.2
"""The cumulant must fit this much better than it would by chance, to be preferred for that."""
_OVERFIT = 1.25
"""Fitted scores make noise look up to this much more significant than a search alone would."""
_NOISE, _GAP = 1.5, 3.0
"""Directions below this significance are noise, if the next is this many times further up."""
_PAIRS = 3.0
"""Terms for pairs cut the misfit of dependent sources by more, and of too few sources by less."""
_DEPENDENT = 0.05
"""The correlation of two sources' powers, beyond its sampling error, that biases the cumulant."""


def refine_square(found: Directions, max_iter: int, tol: float, run: Fitting) -> Directions:
    """Return the directions that the scores give on white rows, unless the cumulant's are surer."""
    refined = by_scores(found, max_iter, tol, run)
    if _cumulant_is_better(found, refined):
        return found
    run.stages.append(refined.stage)
    moved = found._replace(vectors=refined.vectors, correlated=refined.assumes_no_noise)
    evidence = np.maximum(refined.significance / _OVERFIT, moved.significance())
    return moved._replace(evidence=evidence)


def without_surplus(found: Directions, max_iter: int, tol: float, run: Fitting) -> Directions:
    """Refine as many directions as there are sensors, if the data shows no more sources.

    Surplus terms would fit the dependence of real sources, and pull the others off. They are left
    at random instead, with no evidence for them.
    """
    size, k = found.vectors.shape
    if size > FORMED:
        return found
    square = found._replace(
        vectors=_orthogonal_fit(found, np.eye(size), np.eye(size))[0], given=None
    )
    strengths = np.sort(square.significance())
    is_partly_noise = np.any((strengths[:-1] < _NOISE) & (strengths[1:] > _GAP * _NOISE))
    left = square.misfit_of_pairs(found.cumulant)
    is_dependent = _PAIRS * left < square.misfit()
    if not (is_partly_noise or is_dependent) or left > _NOISE * found.sampling_error():
        return found
    square = refine_square(square, max_iter, tol, run)
    spare = unit_columns(run.rng.standard_normal((size, k - size)))[0]
    vectors = np.c_[square.vectors, spare]
    evidence = np.r_[square.significance(), np.zeros(k - size)]
    order = linear_sum_assignment(np.abs(found.vectors.T @ vectors), maximize=True)[1]
    return found._replace(vectors=vectors[:, order], evidence=evidence[order])


def by_scores(found: Directions, max_iter: int, tol: float, run: Fitting) -> Refined:
    """Solve the score equations under noise or, where the sources are correlated, without."""
    start = _start(found) if found.given is None else found.given
    refined = solve_scores(found.rows, start, found.round_noise, max_iter, tol, run)
    if refined.scores.exceeds_noise(found.rows.count):
        # Taking that correlation for noise would bend the directions to increase it.
        return solve_scores(found.rows, start, None, max_iter, tol, run)
    return refined


def _start(found: Directions) -> HostArray:
    """Return orthogonal directions, within the principal subspace if that does about as well.

    Under round noise the sources span that subspace, and a search outside it finds only noise.
    """
    size, k = found.vectors.shape
    free, weights = _orthogonal_fit(found, found.vectors, np.eye(size))
    if k == size:
        return free
    principal = np.linalg.eigh(found.round_noise)[1][:, :k]
    inside, own = _orthogonal_fit(found, free, principal)
    chance = GAUSSIAN_VARIANCE / found.count * by_chance(size) ** 2
    return inside if own @ own + k * chance >= weights @ weights else free


def _orthogonal_fit(
    found: Directions, directions: HostArray, basis: HostArray
) -> tuple[HostArray, HostArray]:
    """Refit directions to the cumulant as orthogonal ones within a basis. Return their weights too.

    Real sources are not quite independent, and free directions then crowd round the strongest.
    """
    tensor = found.cumulant
    for _ in range(_POWER_STEPS if tensor.norm else 1):
        left, _, right = np.linalg.svd(basis.T @ directions, full_matrices=False)
        orthogonal = basis @ left @ right
        images = to_host(tensor.mttkrp([like(orthogonal, tensor.prototype)] * 4, 0))
        weights = (images * orthogonal).sum(axis=0)
        directions = images * np.sign(weights) + (_SHIFT * np.abs(weights) + 1e-12) * orthogonal
    return orthogonal, weights


def _cumulant_is_better(found: Directions, refined: Refined) -> bool:
    """Compare the two estimates' errors.

    To unmix two sources that lie close together is to amplify the noise, and the cumulant does not
    unmix. But its errors mean nothing unless independent sources explain it.
    """
    weights, k = found.weights(), len(refined.errors)
    # The sampling variance of the cumulant's pull on each direction.
    variances = mean_squares(found.rows, found.vectors, lambda y: y * (y * y - 3))
    variances *= (len(found.vectors) - 1) / found.count
    crowding = np.diag(np.linalg.inv((found.vectors.T @ found.vectors) ** 3 + 1e-9 * np.eye(k)))
    is_surer = np.sum(variances * crowding / (weights**2 + 1e-100)) < refined.errors.sum()
    # Against exact directions, the cumulant's own would gain four times those variances.
    gain = found._replace(vectors=refined.vectors).misfit() ** 2 - found.misfit() ** 2
    is_faint = refined.significance.min() < min(_FAINT, found.significance(weights).min())
    if not is_surer and not (is_faint and gain > _CLEAR * 4 * variances.sum()):
        return False
    fits = found.explains_covariance() and found.misfit() < found.sampling_error()
    return fits and _dependence(found, refined) < _DEPENDENT + 4 / math.sqrt(found.count)


def _dependence(found: Directions, refined: Refined) -> float:
    """Return how far the powers of the most dependent pairs of clear sources are correlated."""
    unmixing = unmixing_of(refined.vectors)[: len(refined.errors)][refined.significance > _FAINT]
    if (k := len(unmixing)) < 2:
        return 0.0
    first, second = (
        like(unmixing[at].T, found.cumulant.prototype) for at in np.indices((k, k)).reshape(2, -1)
    )
    cumulants = to_host(found.cumulant.evaluate([first, first, second, second])).reshape(k, k)
    variances = np.maximum(np.diag(cumulants) + 2, 1)
    correlations = np.abs(cumulants / np.sqrt(np.outer(variances, variances)))
    # One pair is not enough: it may be two independent sources that were unmixed badly.
    return float(np.sort(correlations[np.triu_indices(k, 1)])[-3:].mean())
