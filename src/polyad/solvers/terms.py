"""Find, reweight and drop single terms of a model."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from polyad.algebra.cp import CP, join_terms, parameter_count, select_terms
from polyad.algebra.namespace import (
    Array,
    HostArray,
    cast,
    conj,
    in_double,
    like,
    namespace,
    positive_part,
    to_host,
)
from polyad.algebra.products import grams, hadamard, unit_columns
from polyad.runtime.threads import map_threads
from polyad.solvers.base import CALL_COST, ROUNDINGS, WORTH_THREADS, Problem, Run
from polyad.tensors.base import Tensor

BATCH = 256
"""Starts that one thread advances together: enough for BLAS, and few enough for the cache."""

CLIMBS = 8
"""The least number of starts from which a residual's strongest term is looked for."""

_ZERO_EIGENVALUE = 1e-11
"""An eigenvalue of a Gram matrix under this share of the largest is rounding."""


def rank1_updates(
    tensor: Tensor,
    starts: Sequence[Array],
    steps: int,
    symmetric: bool = False,
    nonnegative: Sequence[int] = (),
) -> CP:
    """Advance all starts together by c ← T(a, b, I)/|T(a, b, I)|, and so on through the modes.

    Each column climbs on its own towards a best rank-one term; the weights are T(a, b, c).
    """
    xp, count = namespace(starts[0]), starts[0].shape[1]
    large = count > BATCH and tensor.work * count > WORTH_THREADS
    if large and xp is np and tensor.array is not None:
        batches = [[s[:, i : i + BATCH] for s in starts] for i in range(0, count, BATCH)]
        runs = map_threads(
            lambda s: rank1_updates(tensor, s, steps, symmetric, nonnegative), batches
        )
        return functools.reduce(join_terms, runs)
    factors = [starts[0]] * tensor.order if symmetric else list(starts)
    for _ in range(steps):
        products = [tensor.mttkrp(factors, 0)] if symmetric else tensor.sweep(factors)
        for mode, product in enumerate(products):
            allowed = positive_part(product) if mode in nonnegative else product
            factors[mode], weights = unit_columns(allowed)
        if symmetric:
            factors = [factors[0]] * tensor.order
    return CP(tensor.evaluate(factors) if symmetric else cast(weights, factors[0].dtype), factors)


def residual_terms(problem: Problem, cp: CP | None, count: int, run: Run, steps: int = 4) -> CP:
    """Return `count` separate attempts at the best term to add to a model."""
    problem = problem.as_least_squares(cp)
    tensor = problem.tensor if cp is None else problem.tensor.minus(cp)
    starts = tensor.starts(count, run.rng)
    xp = namespace(starts[0])
    starts = [xp.abs(f) if j in problem.nonnegative else f for j, f in enumerate(starts)]
    weights, factors = rank1_updates(tensor, starts, steps, problem.symmetric, problem.nonnegative)
    run.work += steps * (3 * problem.tensor.work * count + 3 * CALL_COST)
    return CP(weights / problem.fraction, factors)


def distinct_terms(cp: CP, count: int, overlap: float) -> CP:
    """Return up to `count` terms, strongest first, no two with a congruence above `overlap`."""
    factors = [to_host(factor) for factor in cp.factors]
    strength = np.abs(to_host(cp.weights)).astype(float)
    kept: list[int] = []
    while len(kept) < count and strength.max() >= 0:
        kept.append(int(strength.argmax()))
        congruence = math.prod(conj(factor[:, kept[-1]]) @ factor for factor in factors)
        strength[np.abs(congruence) > overlap] = strength[kept[-1]] = -1
    return select_terms(cp, kept)


def congruences(one: CP, other: CP, *skip: int) -> HostArray:
    """Return the product of the absolute cosines of each term of one model with each of another."""
    pairs = enumerate(zip(one.factors, other.factors, strict=True))
    cosines = [a.T @ conj(b) for mode, (a, b) in pairs if mode not in skip]
    return np.asarray(np.abs(to_host(hadamard(cosines))))


def _inverse_gram(problem: Problem, factors: Sequence[Array]) -> HostArray:
    gram = in_double(problem.tensor.term_gram(factors)).T
    jitter = ROUNDINGS * problem.tensor.rounding * problem.fraction  # for terms that are equal
    return np.linalg.inv(gram + jitter * np.eye(len(gram)))


def reweighted(problem: Problem, factors: Sequence[Array]) -> CP:
    """Return the terms with these unit columns and least-squares weights."""
    weights = _inverse_gram(problem, factors) @ to_host(problem.tensor.evaluate(factors))
    return CP(like(weights, factors[0]), list(factors))


def contributions(problem: Problem, cp: CP) -> HostArray:
    """Return for each term the norm of the part that reweighting the others cannot replace."""
    spread = np.abs(np.diag(_inverse_gram(problem, cp.factors))) * problem.fraction
    return np.asarray(np.abs(to_host(cp.weights)) / np.sqrt(spread))


def cheapest_merge(cp: CP) -> float:
    """Return the least error that comes of folding one term into another's column in one mode.

    Two terms that are parallel in all modes but one are a single term, however unlike they look.
    """
    if cp.rank < 2:
        return math.inf
    squares = np.stack([np.abs(in_double(gram)) for gram in grams(cp.factors)]) ** 2
    shared = np.sort(squares, axis=0)[1:].prod(axis=0)
    np.fill_diagonal(shared, 0)
    sines = np.sqrt(np.maximum(1 - shared.max(axis=1), 0))
    return float((np.abs(to_host(cp.weights)) * sines).min())


def multilinear_rank(problem: Problem, cp: CP, noise: float = 0.0) -> list[int]:
    """Count the singular values above `noise` in each unfolding of a model.

    No exact fit has fewer terms than any of these.
    """
    weights, gram = to_host(cp.weights) / problem.unit, [to_host(g) for g in grams(cp.factors)]
    ranks = []
    for mode, factor in enumerate(cp.factors):
        scaled = np.linalg.qr(to_host(factor), mode="r") * weights
        values = np.linalg.eigvalsh(scaled @ hadamard(gram, mode) @ scaled.conj().T)
        least = max(_ZERO_EIGENVALUE * values[-1], (noise / problem.unit) ** 2)
        ranks.append(max(int((values > least).sum()), 1))
    return ranks


def has_spare_parameters(shape: Sequence[int], rank: int) -> bool:
    """Whether so many terms have more parameters than a tensor of this shape has entries."""
    return parameter_count(shape, rank) > math.prod(shape)


def prune(problem: Problem, cp: CP, rank: int) -> CP:
    """Drop, one at a time, the term that the others can best make up for by reweighting."""
    if cp.rank <= rank:
        return cp
    inverse = _inverse_gram(problem.as_least_squares(cp), cp.factors)
    weights = in_double(cp.weights)
    kept = np.ones(cp.rank, dtype=bool)
    for _ in range(cp.rank - rank):
        cost = np.full(cp.rank, np.inf)
        cost[kept] = np.abs(weights[kept]) ** 2 / np.abs(np.diag(inverse)[kept])
        term = cost.argmin()
        column = inverse[:, term] / inverse[term, term]
        weights = weights - weights[term] * column
        inverse = inverse - np.outer(column, inverse[term])
        kept[term] = False
    return select_terms(CP(like(weights, cp.weights), cp.factors), np.flatnonzero(kept))
