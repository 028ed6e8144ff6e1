"""The components of a symmetric tensor of even order 2m, from its square flattening.

The flattening's range is spanned by the a^⊗m, and for generic components it holds no other such
power (Kileel and Pereira's subspace power method).
"""

import math

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.monomials import entry_monomials, monomial_count, monomials
from polyad.algebra.namespace import Array, cast, indices_for, like, namespace, take
from polyad.algebra.products import khatri_rao, leading_eigenpairs, random_factors, unit_columns
from polyad.runtime.threads import map_threads
from polyad.solvers.base import Problem, Run
from polyad.solvers.terms import BATCH, distinct_terms, reweighted
from polyad.tensors.base import Tensor

_SHIFT = 0.1
"""Added to each power step, so that the height cannot fall."""

_STARTS_A_TERM = 8
"""Enough starts to reach nearly every term. The residual gives up the rest."""

_SAME_VECTOR = 0.97
"""Runs with a cosine above this have climbed to the same component."""


def subspace_limit(size: int, order: int) -> int:
    """Return the largest rank at which the range can single out the components."""
    return max(monomial_count(size, order // 2) - size, min(size, 2))


def subspace_terms(
    problem: Problem, tensor: Tensor, run: Run, starts: int | None, steps: int
) -> CP:
    """Return up to `problem.rank` distinct terms whose half powers lie nearest the range."""
    xp, size, half = namespace(tensor.array), tensor.shape[0], tensor.order // 2
    entries = entry_monomials(size, half)
    _, distinct, repeats = np.unique(entries, return_index=True, return_counts=True)
    flat = take(take(xp.reshape(tensor.array, (size**half, -1)), distinct, 0), distinct, 1)
    root = like(np.sqrt(repeats)[:, None], tensor.prototype)  # keeps inner products as they were
    basis = leading_eigenpairs(cast(flat, root.dtype) * (root * root.T), problem.rank)[1]
    analyse, rebuild = (cast(m, xp.float32) for m in ((basis * root).T, basis / root))
    positions = indices_for(entries, basis)

    def climb(vectors: Array) -> tuple[Array, Array]:
        for _ in range(steps):
            image = take(rebuild @ (analyse @ monomials(vectors, half)), positions, 0)
            image = xp.reshape(image, (size, -1, vectors.shape[1]))
            image *= khatri_rao([vectors] * (half - 1))
            vectors = unit_columns(xp.sum(image, axis=1) + _SHIFT * vectors)[0]
        return vectors, unit_columns(analyse @ monomials(vectors, half))[1]

    count = starts or _STARTS_A_TERM * problem.rank
    width = BATCH if xp is np else count
    batches = [
        random_factors([size], min(width, count - i), run.rng, analyse)[0]
        for i in range(0, count, width)
    ]
    vectors, heights = (
        xp.concat(parts, axis=-1) for parts in zip(*map_threads(climb, batches), strict=True)
    )
    runs = CP(heights, [unit_columns(cast(vectors, root.dtype))[0]] * tensor.order)
    return reweighted(
        problem, distinct_terms(runs, problem.rank, math.pow(_SAME_VECTOR, tensor.order)).factors
    )
