"""The hypothesis of the robust uniqueness theorems of Bhaskara, Charikar and Vijayaraghavan."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polyad.algebra.cp import CP
from polyad.certificates.kruskal import KruskalRank, kruskal_rank


class RobustUniqueness(NamedTuple):
    """The terms of theorems 2.6 and 2.7 and corollary 3.9, with each weight spread over the modes.

    Attributes
    ----------
    holds : bool or None
        Whether the hypothesis holds. None if the bounds on the ranks do not decide.
    theorem : str
        Which statement applies.
    ranks : tuple of KruskalRank
        The τ-robust Kruskal rank of each factor.
    required : int
        What the ranks must add up to: 2·rank + order - 1.
    rho : float
        The length of the longest vector.
    """

    holds: bool | None
    theorem: str
    ranks: tuple[KruskalRank, ...]
    required: int
    rho: float


def robust_uniqueness(
    cp: CP, symmetric: bool, tau: float | Sequence[float], budget: float
) -> RobustUniqueness:
    """Check the hypothesis for a model with unit columns, at one τ or one for each mode."""
    order, taus = len(cp.factors), np.ravel(tau).tolist()
    if len(taus) not in (1, order):
        raise ValueError(f"tau must be one number or {order}, one for each mode; got {len(taus)}")
    lengths = np.abs(cp.weights) ** (1 / order)
    pairs = zip(cp.factors, taus * (order // len(taus)), strict=True)
    ranks = tuple(kruskal_rank(f * lengths, t, budget=budget / order) for f, t in pairs)
    required, stated = 2 * cp.rank + order - 1, order == 3 or 3 < order <= cp.rank
    surely, possibly = (
        stated and sum(bounds) >= required and min(bounds) >= 2
        for bounds in ([k.lower for k in ranks], [k.upper for k in ranks])
    )
    theorem = "theorem 2.6" if order == 3 else "theorem 2.7"
    theorem = "corollary 3.9" if symmetric and order <= cp.rank else theorem
    holds = surely if surely == possibly else None
    return RobustUniqueness(holds, theorem, ranks, required, float(lengths.max()))
