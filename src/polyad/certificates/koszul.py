"""The Koszul flattening test, for three factors of which none has full column rank.

The first mode is projected to q dimensions, and each a is replaced by the matrix L(a) of the
wedge product with a, from p-forms to (p+1)-forms. The proof is in docs/certificates.md.
"""

import itertools
from collections.abc import Sequence
from math import comb

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.algebra.products import khatri_rao
from polyad.certificates.evidence import CALL, Budget, Finding, Verdict, independence
from polyad.certificates.rank_one_span import projected, rank_one_span_test

_NAME = "Koszul flattenings"
_MARGIN = 1e-6
"""The complement of a range is known only to the roundoff over the range's own margin."""

_LARGEST_Q = 13
"""The flattening has C(q, q/2) blocks a side, which past this fit no budget."""

_MOST_OPTIONS = 12
"""The cheapest few choices of modes, p and q. Costlier ones seldom add anything."""


def koszul_test(factors: Sequence[HostArray], budget: Budget) -> Finding | None:
    """Try each order of the modes and each (p, q) that the dimensions allow, cheapest first."""
    rank, options = factors[0].shape[1], {}
    for a, b, c in itertools.permutations(factors):
        for q in range(2, min(len(a), _LARGEST_Q) + 1):
            for p in range(max(q // 2 - 2, 0), min(q // 2 + 1, q - 1)):
                rows = comb(q, p + 1) * len(b)
                columns = comb(q, p) * len(c)
                used = rank * comb(q - 1, p)
                equations = comb(q, p) * (rows - used)
                if used <= columns and equations >= max(q * len(b) - rank, 1):
                    cost = 8.0 * rows**3 + 8.0 * (columns * used**2 + equations * (q * len(b)) ** 2)
                    options[cost + rank * CALL, p, q, len(a), len(b)] = (a, b, c)
    for key in sorted(options)[:_MOST_OPTIONS]:
        (cost, p, q, *_), (a, b, c) = key, options[key]
        if budget.allows(cost, _NAME) and (margin := _margin(projected(a, q), b, c, p, budget)):
            reason = f"the Koszul flattening test passes at p={p}, q={q}"
            return Finding(Verdict.UNIQUE, reason, margin)
    return None


def _wedge(q: int, p: int) -> HostArray:
    """Return L(e_i) for each i, as `(q, C(q, p+1), C(q, p))`."""
    larger = {subset: row for row, subset in enumerate(itertools.combinations(range(q), p + 1))}
    wedge = np.zeros((q, len(larger), comb(q, p)))
    for column, subset in enumerate(itertools.combinations(range(q), p)):
        for i in set(range(q)) - set(subset):
            sign = (-1) ** sum(s < i for s in subset)
            wedge[i, larger[tuple(sorted((*subset, i)))], column] = sign
    return wedge


def _margin(a: HostArray, b: HostArray, c: HostArray, p: int, budget: Budget) -> float:
    q, wedge = len(a), _wedge(len(a), p)
    if not a.any(axis=0).all():
        return 0.0
    depth = comb(q - 1, p)  # the rank of L(a)
    left, _, right = np.linalg.svd(np.tensordot(a.T, wedge, 1), full_matrices=False)
    ranges = np.einsum("rSk,ir->Sirk", left[:, :, :depth], b).reshape(-1, depth * a.shape[1])
    coranges = np.einsum("rkS,ir->Sirk", right[:, :depth], c).reshape(-1, ranges.shape[1])
    basis, triangle = np.linalg.qr(ranges, mode="complete")
    margin = independence(triangle[: ranges.shape[1]], _MARGIN)
    margin = margin and min(margin, independence(coranges, _MARGIN))
    if not margin:
        return 0.0
    complement = basis[:, ranges.shape[1] :].conj().reshape(wedge.shape[1], len(b), -1)
    # Each row says that one column of L(a)⊗b has no part along one vector of the complement.
    equations = np.einsum("iTS,Tjk->Skij", wedge, complement, optimize=True).reshape(-1, q * len(b))
    margin = min(margin, independence(np.vstack([equations, khatri_rao([a, b]).conj().T]), _MARGIN))
    passed = rank_one_span_test(a, b, budget) if margin else None
    return min(margin, passed[1]) if passed else 0.0
