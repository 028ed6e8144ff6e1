"""Moments of words at distinct positions of a document, and the topics that they give (BCV 5.2).

Positions are distinct so that the moments are unbiased, which takes as many words as the order.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.monomials import (
    entry_monomials,
    monomial_count,
    monomial_positions,
    monomials,
    sorted_tuples,
)
from polyad.algebra.namespace import HostArray
from polyad.algebra.products import leading_eigenpairs, unit_columns
from polyad.data.documents import require_documents
from polyad.latent.base import Fitting
from polyad.latent.spectral.decomposing import as_weights, decompose_moment
from polyad.latent.spectral.word_pairs import pair_products
from polyad.moments.base import leading_directions
from polyad.moments.sums import symmetrized
from polyad.runtime.blocks import Rows
from polyad.solvers.base import Problem
from polyad.solvers.terms import reweighted
from polyad.tensors.compression import project
from polyad.tensors.dense import DenseTensor

CONCENTRATIONS = 0.02, 50.0
"""The range of α₀ that can be estimated. Below it documents have one topic; above it, all."""

_BLOCK = 4096
_EDGE = 1.2
"""An eigenvalue is clear if it is this many times the largest that noise would give."""
_RARE_WORD = 0.1
"""This share of an even frequency is added to each word's, so that a rare one is not blown up."""
_LEAST_EIGENVALUE = 1e-6
"""Of the largest. Whitening divides by its root, in single precision."""
_SPARE_IN_ITERATION, _SPARE_IN_FRAME = 14, 10
"""The directions beyond k that speed subspace iteration up, and that a frame holds."""
_ROUNDS = 6
"""The centred topics hardly depend on α₀, and they give it, so a few alternations settle both."""
_ROUGH_CHANGE, _FINAL_CHANGE = 0.5, 0.002
_MOST_OF_A_TOPIC = 30
"""The most that one topic adds to the sum that gives α₀. A noise term has no skew to divide by."""


class WordMoments(NamedTuple):
    """The moments of orders 1, 2, ... in the coordinates `words @ forward`, and the way back."""

    tensors: list[HostArray]
    forward: HostArray
    backward: HostArray
    spectrum: HostArray
    """The eigenvalues of the second moment, over words that are scaled to even out its noise."""

    def clear_directions(self, lengths: dict[int, int]) -> int:
        """Count the eigenvalues that pure noise would not give, in documents of these lengths."""
        sizes, counts = np.array(list(lengths.items())).T
        variance = 2 * (counts @ _falling(sizes, 2)) / counts[sizes > 1].sum() ** 2
        edge = 2 * math.sqrt(len(self.forward) * variance)  # of Wigner's semicircle
        return int(np.count_nonzero(self.spectrum > _EDGE * edge))


def _falling(lengths: HostArray, order: int) -> HostArray:
    """Return one over the number of ordered choices of positions; 0 for too short a document."""
    choices = math.prod(lengths - j for j in range(order))
    return np.asarray((lengths >= order) / np.maximum(choices, 1))


def word_sums(rows: Rows, order: int) -> tuple[float, HostArray]:
    """Return the number of long enough documents, and their summed distinct moment entries."""
    words = rows.select(np.zeros(1, dtype=int)).shape[1]
    steps = []
    for degree in range(1, order + 1):
        tuples = sorted_tuples(words, degree)
        repeats = (tuples[:, :-1] == tuples[:, -1:]).sum(axis=1)
        steps.append((monomial_positions(tuples[:, :-1], words), tuples[:, -1], repeats[:, None]))

    def on_block(block: Any) -> tuple[float, HostArray]:
        counts = block.toarray().T
        products = _falling(counts.sum(axis=0), order)[None]
        used = float(np.count_nonzero(products))
        for parent, word, repeats in steps[:-1]:
            products = products[parent] * (counts[word] - repeats)
        parent, word, repeats = steps[-1]
        sums = (products @ counts.T)[parent, word]
        return used, sums - repeats[:, 0] * products.sum(axis=1)[parent]

    return rows.total(on_block, int(np.clip(2**20 // monomial_count(words, order - 1), 64, _BLOCK)))


def moments_of_sums(sums: tuple[float, HostArray], words: int, order: int, k: int) -> WordMoments:
    """Return whitened moments from `word_sums`. The lower ones are margins of the highest."""
    require_documents(sums[0], order)
    tensors = [(sums[1] / sums[0])[entry_monomials(words, order)].reshape((words,) * order)]
    while tensors[0].ndim > 1:
        tensors.insert(0, tensors[0].sum(axis=0))
    scale = _word_scale(tensors[0])
    values, vectors = leading_eigenpairs(tensors[1] * scale * scale[:, None], k)
    _, forward, backward = _whitened(values, vectors, scale)
    projected = [project(tensor, [forward] * tensor.ndim) for tensor in tensors]
    return WordMoments(projected, forward, backward, values)


def _word_scale(frequencies: HostArray) -> HostArray:
    """Return one over the root of each frequency, which evens out the noise of the counts."""
    return np.asarray((frequencies + _RARE_WORD / len(frequencies)) ** -0.5)


def _whitened(values: HostArray, vectors: HostArray, scale: HostArray) -> tuple[HostArray, ...]:
    """Return the whitened second moment and the maps there and back, from scaled eigenpairs."""
    sizes = np.maximum(np.abs(values), _LEAST_EIGENVALUE * abs(values[0]) + 1e-300)
    roots = np.sqrt(sizes)
    return np.diag(values / sizes), vectors / roots * scale[:, None], (vectors * roots).T / scale


def pair_spectrum(
    rows: Rows, count: int, run: Fitting
) -> tuple[HostArray, HostArray, HostArray, Any]:
    """Return the leading eigenpairs of the scaled second moment, the scale, and its operator."""

    def first(block: Any) -> tuple[float, HostArray]:
        lengths = block.sum(axis=1)
        long = lengths >= 3
        return float(long.sum()), block.T @ (long * _falling(lengths, 1))

    documents, frequencies = rows.total(first, 4 * _BLOCK)
    require_documents(documents, 3)
    scale = _word_scale(frequencies / documents)

    def second(vectors: HostArray) -> HostArray:
        return np.asarray(_pair_sums(rows, vectors * scale[:, None]) * (scale[:, None] / documents))

    size = min(count + _SPARE_IN_ITERATION, len(scale))
    start = second(run.rng.standard_normal((len(scale), size)))
    return *leading_directions(second, start, count), scale, second


def block_size(words: int) -> int:
    """Return enough documents that a block's work outweighs its table of words."""
    return max(_BLOCK, words // 2)


def whitened_moments(rows: Rows, k: int, run: Fitting) -> WordMoments:
    """Return the first three moments in k whitened coordinates, with nothing of size words²."""
    values, vectors, scale, _ = pair_spectrum(rows, k, run)
    second, forward, backward = _whitened(values, vectors, scale)
    documents, mean, third = _triple_sums(rows, forward)
    return WordMoments([mean / documents, second, third / documents], forward, backward, values)


def word_frame(rows: Rows, k: int, run: Fitting) -> HostArray:
    """Return `(words, m)` directions that hold k topics, with some to spare."""
    _, vectors, scale, _ = pair_spectrum(rows, k + _SPARE_IN_FRAME, run)
    return np.asarray(vectors * scale[:, None])


def framed_word_sums(rows: Rows, frame: HostArray) -> tuple[Any, ...]:
    """Return `_triple_sums`, and the `(words, m)` sums of pairs with one word in the frame."""
    return *_triple_sums(rows, frame), _pair_sums(rows, frame)


def moments_in_frame(sums: tuple[Any, ...], frame: HostArray, k: int) -> WordMoments:
    """Return whitened moments from `framed_word_sums`. The pairs lead back to every word."""
    mean, third, pairs = (total / sums[0] for total in sums[1:])
    values, vectors = leading_eigenpairs(symmetrized(frame.T @ pairs), k)
    second, white, _ = _whitened(values, vectors, np.ones(len(vectors)))
    tensors = [mean @ white, second, project(third, [white] * 3)]
    return WordMoments(tensors, frame @ white, (pairs @ white * np.sign(values)).T, values)


def _pair_sums(rows: Rows, vectors: HostArray) -> HostArray:
    """Return the sums of pairs of distinct positions, as a matrix, times `(words, m)` vectors."""
    narrow = np.ascontiguousarray(vectors, dtype=np.float32)

    def on_block(block: Any) -> tuple[HostArray, HostArray]:
        lengths = block.sum(axis=1)
        weights = (lengths >= 3) * _falling(lengths, 2)
        return pair_products(block, weights, narrow)[1], block.T @ weights

    pairs, repeats = rows.total(on_block, block_size(len(vectors)))
    return np.asarray(pairs - repeats[:, None] * narrow)


def _triple_sums(rows: Rows, frame: HostArray) -> tuple[float, HostArray, HostArray]:
    """Return the number of long enough documents, and their sums of orders 1 and 3 in a frame."""
    narrow = np.ascontiguousarray(frame, dtype=np.float32)

    def on_block(block: Any) -> tuple[Any, ...]:
        lengths = block.sum(axis=1)
        long, weights = lengths >= 3, _falling(lengths, 3)
        totals, pairs = pair_products(block, weights, narrow)
        mean = (long * _falling(lengths, 1)) @ totals
        cube = _cube(totals * weights[:, None].astype("f4"), totals)
        return float(long.sum()), mean, cube, pairs, block.T @ weights

    documents, mean, cube, pairs, singles = rows.total(on_block, block_size(len(frame)))
    # Take out the triples in which two or all three positions are the same.
    repeated = _cube((2 * singles[:, None] * frame - 3 * pairs).astype("f4"), narrow)
    return documents, mean, symmetrized(cube + repeated)


def _cube(first: HostArray, others: HostArray) -> HostArray:
    """Return the sum over rows of other ⊗ other ⊗ first."""
    size, total = first.shape[1], 0.0
    step = max(2**19 // size**2, 256)
    for start in range(0, len(first), step):
        part = np.ascontiguousarray(others[start : start + step].T)
        total = total + (monomials(part, 2) @ first[start : start + step]).astype(float)
    return np.asarray(total)[entry_monomials(size, 2)].reshape(size, size, size)


def topic_tensor(tensors: Sequence[HostArray], concentration: float) -> HostArray:
    """Return Σ_r (α_r/α₀) μ_r^⊗l from the moments up to order l, for a Dirichlet of sum α₀.

    Times the rising factorials of α₀, they are the moments of a sum of independent gamma
    variables, whose cumulant that is. At α₀ = 0 it is the last moment itself.
    """
    if not concentration:
        return tensors[-1]
    raw = [math.prod(concentration + j for j in range(t.ndim)) * t for t in tensors]
    cumulants: list[HostArray] = []
    for n, moment in enumerate(raw):
        lower = sum(
            math.comb(n, j) * np.multiply.outer(cumulants[j], raw[n - 1 - j]) for j in range(n)
        )
        cumulants.append(symmetrized(moment - lower))
    return np.asarray(cumulants[-1] / (concentration * math.factorial(len(raw) - 1)))


def estimate_topics(
    moments: WordMoments,
    k: int,
    run: Fitting,
    *,
    concentration: float | None = 0.0,
    rough: bool = False,
    start: tuple[HostArray, HostArray] | None = None,
) -> tuple[HostArray, HostArray, float]:
    """Return the topics' mean shares, the `(k, words)` topics, and α₀.

    That is estimated if it is None. At 0 each document has one topic.
    """
    order = len(moments.tensors)
    cp = start and CP(start[0], [(start[1] @ moments.forward).T] * order)

    is_free = concentration is None and k > 2  # two topics have too few moments to give it
    concentration = 1.0 if concentration is None else concentration
    for _ in range(_ROUNDS):
        tensor = topic_tensor(moments.tensors, concentration)
        cp = decompose_moment(tensor, k, run, symmetric=True, rough=rough, start=cp)
        implied = _concentration(moments, cp.factors[0]) if is_free else concentration
        before, concentration = concentration, implied
        # The tensor depends on α₀ + 1 and α₀ + 2, so a start need not follow a small α₀.
        enough = _ROUGH_CHANGE * (before + 1) if rough else _FINAL_CHANGE * before
        if abs(implied - before) <= enough:
            break
    assert cp is not None
    topics = cp.factors[0].T @ moments.backward
    totals = topics.sum(axis=1)
    weights = as_weights(np.abs(cp.weights * totals**order))
    return weights, as_weights(topics * np.where(totals < 0, -1.0, 1.0)[:, None]), concentration


def _concentration(moments: WordMoments, directions: HostArray) -> float:
    """Return α₀ from the skewness along topics whose lengths are not known.

    The central moments are Σ p_r d_r^⊗2 / (α₀ + 1) and 2 Σ p_r d_r^⊗3 / ((α₀ + 1)(α₀ + 2)), for
    d_r = μ_r - mean. So with fitted weights a and b, Σ a³/b² = (α₀ + 2)² / (4 (α₀ + 1)).
    """
    mean, second, third = moments.tensors[:3]
    totals = moments.backward.sum(axis=1) @ directions
    centred = unit_columns(directions - np.outer(mean, totals))[0]
    covariance = second - np.outer(mean, mean)
    skew = third - symmetrized(np.multiply.outer(mean, 3 * second - 2 * np.outer(mean, mean)))
    a, b = (
        reweighted(Problem(DenseTensor(moment), 1), [centred] * moment.ndim).weights
        for moment in (covariance, skew)
    )
    total = max(float(np.sum(np.minimum(np.abs(a) ** 3 / (b**2 + 1e-300), _MOST_OF_A_TOPIC))), 1.0)
    return float(np.clip(2 * (total - 1) + 2 * math.sqrt(total * (total - 1)), *CONCENTRATIONS))
