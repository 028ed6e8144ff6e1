"""Whether a sum of (L, L, 1) terms is the only one with those sizes."""

from itertools import combinations

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.algebra.products import unit_columns
from polyad.certificates.evidence import MARGIN, Finding, Verdict, independence, separation
from polyad.multiway.block_terms.model import BlockTerms, membership, singular_form

_MOST_TERMS = 10
"""The second test visits every subset of the terms."""

_PARALLEL = 1e-13
"""Unit vectors this near to each other are the same, for all that rounding shows."""


def decide(model: BlockTerms) -> Finding:
    """Return the verdict on the terms. Within a term, A and B can always be mixed."""
    model = BlockTerms.of([singular_form(term) for term in model])
    A, lengths = unit_columns(model.A)
    if lengths.min() <= MARGIN * lengths.max():
        return Finding(Verdict.UNKNOWN, "a term has a lower rank than its size")
    if len(model) == 1:
        return Finding(Verdict.UNIQUE, "a single term is always unique", 1.0)
    for r, s in combinations(range(len(model)), 2):
        first, second = model.C[:, r], model.C[:, s]
        distance = float(np.linalg.norm(first - np.sign(first @ second) * second))
        if distance < _PARALLEL:
            reason = f"terms {r} and {s} have the same vector, so only their sum is determined"
            return Finding(Verdict.NOT_UNIQUE, reason, distance, non_unique_components=(r, s))
    if margin := min(independence(A), independence(model.B), separation(model.C)):
        reason = (
            "the terms' columns are independent in two modes, and no two of their vectors are "
            "parallel (De Lathauwer, 2008)"
        )
        return Finding(Verdict.UNIQUE, reason, margin)
    is_within_reach = len(model) <= _MOST_TERMS and independence(model.C)
    if is_within_reach and _mixtures_gain_rank(A, model.B, model.sizes):
        reason = (
            "the terms' vectors are independent, and every mixture of their matrices has a higher "
            "rank than those in it (De Lathauwer, 2011)"
        )
        return Finding(Verdict.UNIQUE, reason, independence(model.C))
    return Finding(Verdict.UNKNOWN, "no test proves uniqueness, and no rival was found")


def _mixtures_gain_rank(A: HostArray, B: HostArray, sizes: tuple[int, ...]) -> bool:
    """Bound a mixture's rank from below by Sylvester's inequality, whatever its weights are.

    With independent vectors, a rival's matrices span the same space. Its smallest then are among
    ours, and by induction on the size all are.
    """
    members = membership(sizes).astype(bool)
    for count in range(2, len(sizes) + 1):
        for terms in combinations(range(len(sizes)), count):
            columns = members[list(terms)].any(axis=0)
            ranks = sum(np.sum(np.linalg.svdvals(f[:, columns]) > MARGIN) for f in (A, B))
            if ranks - columns.sum() <= max(sizes[r] for r in terms):
                return False
    return True
