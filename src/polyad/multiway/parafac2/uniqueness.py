"""Whether a PARAFAC2 model is the only one of its rank.

Let the loadings C and the profiles be independent. A rival then has the loadings C W⁻ᵀ for some
regular W, and all the matrices Wᵀ D_k Φ D_k W have the same cosines, where D_k = diag(scores[k])
and Φ holds the cross-products. Both tests ask which W can do that.
"""

import math
from itertools import combinations, combinations_with_replacement

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.algebra.products import unit_columns
from polyad.certificates.evidence import (
    MARGIN,
    Finding,
    Verdict,
    independence,
    least_singular_value,
)
from polyad.multiway.parafac2.model import Parafac2

_PARALLEL = 1e-13
"""Unit vectors this near to each other are the same, for all that rounding shows."""

_MOST_MONOMIALS, _MOST_ENTRIES = 1500, 2e7
"""Larger matrices than these would take the tests more than a few seconds."""

_DEFINITE = 1e-4
"""The cross-products are rounded, or clipped under nonnegativity, by far less than this."""


def decide(model: Parafac2, nonnegative: bool) -> Finding:
    """Return the verdict. A rival that may have negative entries says nothing of `nonnegative`."""
    scores, rank = unit_columns(model.scores)[0], model.rank
    if not _is_regular(model):
        return Finding(Verdict.UNKNOWN, "the components' loadings or profiles are not independent")
    if rank == 1:
        return Finding(Verdict.UNIQUE, "a single component is always unique", 1.0)
    needed = math.comb(rank + 3, 4)
    if needed <= min(len(scores), _MOST_MONOMIALS) and (margin := _quartic_margin(scores)):
        reason = "the samples' scores are varied enough to fix the loadings (Harshman and Lundy)"
        return Finding(Verdict.UNIQUE, reason, margin)
    if not nonnegative and (finding := _family(scores)):
        return finding
    why = "" if len(scores) >= needed else f"; at rank {rank} the proof needs {needed:,} samples"
    return Finding(Verdict.UNKNOWN, f"no test proves uniqueness, and no rival was found{why}")


def rigidity(model: Parafac2) -> float:
    """Return the least rate at which mixing the components makes the samples' cosines differ.

    If it is positive, no other model of the same slices lies arbitrarily close. 0 is no proof.
    """
    rank, scores = model.rank, unit_columns(model.scores)[0]
    scores = scores[scores.min(axis=1) > MARGIN * scores.max(axis=1)]
    if rank == 1 or not _is_regular(model):
        return float(rank == 1)
    if not len(scores):
        return 0.0
    scores = scores[
        : max(int(_MOST_ENTRIES / rank**4), 3)
    ]  # a proof for some samples is one for all
    cosines, (i, j), every = model.cross_products, np.triu_indices(rank, 1), slice(None)
    pairs, slopes = np.arange(len(i)), np.zeros((len(scores), len(i), rank, rank))
    for own, other in ((i, j), (j, i)):  # the slope of cosine (own, other) in W[s, own]
        ratios = scores[:, None, :] / scores[:, own, None]
        slopes[every, pairs, own] = ratios * (cosines[other] - cosines[i, j, None] * cosines[own])
    slopes = slopes[:, :, ~np.eye(rank, dtype=bool)]
    scale = np.linalg.norm(slopes) / math.sqrt(slopes.shape[2])
    return independence((slopes - slopes.mean(axis=0)).reshape(-1, slopes.shape[2]) / scale)


def _is_regular(model: Parafac2) -> bool:
    sizes = np.linalg.norm(model.scores / (model.scores.max() or 1), axis=0)
    return bool(
        sizes.min() > MARGIN
        and independence(unit_columns(model.loadings)[0])
        and least_singular_value(model.cross_products) > _DEFINITE
    )


def _quartic_margin(scores: HostArray) -> float:
    """Prove that no form of degree four vanishes on every sample's scores.

    That a pair of W's columns has one cosine is such an equation: Q_ij(a)² = φ² Q_ii(a) Q_jj(a),
    with Q_ij(a) = (a∘w_i)ᵀ Φ (a∘w_j). It then holds for all a. A definite form in two or more
    variables has no real factors, so either each column has one nonzero, or φ = 0 and they have
    none in the same row. Either way W only orders and scales.
    """
    rows = unit_columns(scores.T)[0].T
    powers = np.array(list(combinations_with_replacement(range(scores.shape[1]), 4)))
    rows = rows[: 4 * _MOST_MONOMIALS]  # a proof for some samples is one for all
    return independence(unit_columns(math.prod(rows[:, own] for own in powers.T))[0])


def _family(scores: HostArray) -> Finding | None:
    """Find components that can be mixed freely, since their scores are in one proportion."""
    for r, s in combinations(range(scores.shape[1]), 2):
        if (distance := float(np.linalg.norm(scores[:, r] - scores[:, s]))) < _PARALLEL:
            reason = f"components {r} and {s} have proportional scores, so any mixture of them fits"
            return Finding(Verdict.NOT_UNIQUE, reason, distance, non_unique_components=(r, s))
    return None
