"""Rigorous bounds on how far the terms of a nearby tensor can be. Proofs: docs/certificates.md."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.algebra.products import hadamard
from polyad.certificates.evidence import ROUNDOFF, Budget, gram, independence
from polyad.certificates.grouping import grouped_factors
from polyad.certificates.terracini import Terracini

_ACCURATE_SLACK = 1e-6
_ESTIMATE_SLACK = 0.1
"""The floor to be proved lies this share under the least eigenvalue, computed or estimated."""


class DistanceBound(NamedTuple):
    """Where the terms of any model can be whose tensor is within ε of this one's.

    The distance is the root of the summed squared differences of the terms, under any matching.

    Attributes
    ----------
    near, far : float
        No such model with as many terms or fewer lies at a distance between the two.
    is_global : bool
        Whether it is also proved that every such model is within `near`, under some matching.
    """

    near: float
    far: float
    is_global: bool


def distance_bound(
    cp: CP, epsilon: float, budget: Budget, precision: float
) -> DistanceBound | None:
    """Return the bound for a model with unit columns, or None if ε is too large for a proof."""
    scale = float(np.abs(cp.weights).min())
    factors = [factor for factor in cp.factors if len(factor) > 1]
    if not scale or len(factors) < 2:
        return None
    tangents = Terracini(factors, symmetric=False)
    value, accurate = tangents.least_eigenvalue(Budget(budget.left / 2))
    rounding = 10 * ROUNDOFF * tangents.size * (tangents.size + tangents.length + 8)
    floor = value * (1 - (_ACCURATE_SLACK if accurate else _ESTIMATE_SLACK)) - rounding
    if floor <= 0 or not tangents.proves_above(floor, budget):
        return None
    slope, epsilon = math.sqrt(floor), epsilon / scale
    curvature = (1 + slope) / math.sqrt(2)
    if 4 * curvature * epsilon >= floor:
        return None
    total = slope + math.sqrt(floor - 4 * curvature * epsilon)
    near = 2 * epsilon / total
    far = total / (2 * curvature)
    weights = np.abs(cp.weights) / scale
    # The factors are rounded, so even at ε = 0 the proof must reach past their last digits.
    reach = epsilon + len(factors) * precision * weights.sum()
    is_global = len(factors) > 2 and any(
        global_distance(weights, ordered, reach) < far
        for _, three in grouped_factors(tangents.factors, False, budget)
        for ordered in (three[j:] + three[:j] for j in range(3))
    )
    return DistanceBound(near * scale, far * scale, is_global)


def global_distance(weights: HostArray, factors: Sequence[HostArray], epsilon: float) -> float:
    """Bound the distance of every rival, for two factors of full column rank; else infinity."""
    a, b, c = factors
    scaled = [factor * np.sqrt(weights) for factor in (a, b)]
    least = [independence(matrix) for matrix in scaled]
    if epsilon >= least[0] * least[1]:
        return math.inf
    eta = epsilon / (least[0] * least[1])
    coherence = min(np.abs(gram(c) - np.eye(len(weights))).max(), 1.0)
    angle = math.acos(coherence)
    if 2 * math.asin(eta) >= angle:
        return math.inf
    leak = eta / math.sin(angle - math.asin(eta))
    if 2 * leak**2 + eta >= 1:
        return math.inf
    cosines = np.full(len(weights), math.sqrt(1 - eta**2))
    for own, other in itertools.permutations(range(2)):
        error = epsilon / least[other] + coherence * leak * np.linalg.norm(scaled[own], 2)
        sines = error / np.sqrt(weights * (1 - leak**2))
        if sines.max() >= 1:
            return math.inf
        cosines *= np.sqrt(1 - sines**2)
    turns = np.sqrt(2 - 2 * cosines)
    least_eigenvalue = np.linalg.eigvalsh(hadamard([*map(gram, factors)]))[0]
    room = math.sqrt(max(least_eigenvalue, 0)) - np.linalg.norm(turns)
    if room <= 0:
        return math.inf
    return float((epsilon + weights @ turns) / room + np.linalg.norm(weights * turns))
