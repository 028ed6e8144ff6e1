"""The loops over a corpus's nonzero counts. They are serial and release the GIL."""

import math
from typing import Any

import numpy as np

from polyad.algebra.kernels import kernel
from polyad.algebra.namespace import HostArray


def pair_products(
    block: Any, weights: HostArray, vectors: HostArray
) -> tuple[HostArray, HostArray]:
    """Return Y = X @ vectors and Xᵀ diag(weights) Y for a sparse block X, in one pass."""
    totals, back = np.zeros((block.shape[0], vectors.shape[1]), np.float32), np.zeros_like(vectors)
    _pair_products(block.indptr, block.indices, block.data, weights, vectors, totals, back)
    return totals, back.astype(float)


@kernel()
def _pair_products(
    starts: HostArray,
    words: HostArray,
    counts: HostArray,
    weights: HostArray,
    vectors: HostArray,
    totals: HostArray,
    back: HostArray,
) -> None:
    size = vectors.shape[1]
    for d in range(len(totals)):
        total = totals[d]
        for p in range(starts[d], starts[d + 1]):
            row, count = vectors[words[p]], np.float32(counts[p])
            for j in range(size):
                total[j] += count * row[j]
        for p in range(starts[d], starts[d + 1]):
            row, count = back[words[p]], np.float32(counts[p] * weights[d])
            for j in range(size):
                row[j] += count * total[j]


@kernel()
def _exp_digamma(x: float) -> float:
    """Return exp(ψ(x)), to six digits."""
    if x < 0.02:
        return 0.0
    y = x + 2.5
    return (y + (1 / 24 - 37 / 5760 / (y * y)) / y) * math.exp(-1 / x - 1 / (x + 1) - 1 / (x + 2))


@kernel()
def infer_shares(
    starts: HostArray,
    words: HostArray,
    counts: HostArray,
    topics: HostArray,
    alpha: HostArray,
    tolerance: float,
    gammas: HostArray,
    bounds: HostArray,
    expected: HostArray,
) -> None:
    """Fit each document's Dirichlet, `gammas`, by variational inference, for `(words, k)` topics.

    The expected counts of each word in each topic are added to `expected`, unless it is empty.
    `bounds` gets each document's lower bound on its log-likelihood.
    """
    k, priors = topics.shape[1], np.array([math.lgamma(a) for a in alpha])
    shares, pull = np.zeros(k, topics.dtype), np.zeros(k, topics.dtype)
    one = np.ones(1, topics.dtype)
    for d in range(len(gammas)):
        gamma, first, stop = gammas[d], starts[d], starts[d + 1]
        shares[:] = 1.0
        last = False
        for step in range(101):
            pull[:] = 0.0
            length = 0.0
            for p in range(first, stop):
                word, chance = words[p], one[0] * np.float32(1e-30)
                for j in range(k):
                    chance += topics[word, j] * shares[j]
                weight = np.float32(counts[p]) / chance
                length += counts[p]
                for j in range(k):
                    pull[j] += weight * topics[word, j]
                if last:
                    bounds[d] += counts[p] * math.log(chance)
                    if len(expected):
                        for j in range(k):
                            expected[word, j] += weight * topics[word, j] * shares[j]
            if last:
                break
            change = 0.0
            for j in range(k):
                new = alpha[j] + pull[j] * shares[j]
                change += abs(new - gamma[j])
                gamma[j] = new
            last = step > 2 and (change <= tolerance * length or step == 99)
            for j in range(k):
                # The first steps are plain EM, since exp(ψ) drops a topic for good once it is low.
                shares[j] = gamma[j] if step < 2 else _exp_digamma(gamma[j]) + 1e-20
        # Σγ = Σα + length, so the terms in ψ(Σγ) cancel.
        bounds[d] += math.lgamma(alpha.sum()) - math.lgamma(gamma.sum())
        for j in range(k):
            if gamma[j] - alpha[j] > 1e-9:
                bounds[d] += (
                    math.lgamma(gamma[j]) - priors[j] - (gamma[j] - alpha[j]) * math.log(shares[j])
                )
