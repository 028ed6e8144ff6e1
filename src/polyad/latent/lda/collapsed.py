"""The expected counts of LDA under collapsed variational inference."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.data.documents import Corpus
from polyad.latent.lda.collapsed_kernels import advance, infer, sweep
from polyad.latent.spectral.words import CONCENTRATIONS, block_size
from polyad.runtime.blocks import Rows, add_all
from polyad.runtime.threads import map_threads

WORD_PRIOR = 0.02
"""η, the count that a topic gives every word in advance. Perplexity is flat from 0.01 to 0.03."""

_MOST_KEPT = 2**28
"""The most responsibilities in memory, of two bytes each."""
_MOST_NONZEROS = 10**7
"""The most counts that are copied from a corpus that is not in memory."""
_PARTS, _LEAST_PART = 8, 50_000
"""The most parts that are swept side by side, and the fewest nonzeros that are worth a thread."""
_NONZEROS_A_WORD = 8
"""Each part has its own table of words, which must be small beside the part."""
_MOMENTUM = 0.8
"""A sweep sees the topics ahead by up to this share of the last change, as in Nesterov's method."""
_STEADY_COUNT = 1.0
"""Smaller counts get little momentum, since they would swing to and fro for ever."""
_FIRST_STEPS, _PASS_STEPS, _FINAL_STEPS = 3, 5, 8
"""The steps within a document: before sweeps, in a pass without memory, and for a prediction."""


class _Documents(NamedTuple):
    """Some documents, their `(documents, k)` expected counts and their responsibilities."""

    counts: Any
    in_documents: HostArray
    kept: HostArray


class Assignments:
    """The topics of the words of a corpus that is in memory.

    The parts are swept side by side, and each sees the others as they were before. They depend on
    the corpus alone, so any number of threads gives the same result.

    Attributes
    ----------
    in_topics : array of shape (words, k)
        The expected count of each word in each topic.
    totals : array of shape (k,)
        Those of all words.
    """

    def __init__(self, counts: Any, alpha: HostArray, topics: HostArray) -> None:
        narrow = _by_word(topics)

        def begin(block: Any) -> tuple[_Documents, HostArray]:
            kept, in_topics = np.empty((block.nnz, len(alpha)), np.uint16), np.zeros_like(narrow)
            in_documents = _infer(block, narrow, alpha, _FIRST_STEPS, in_topics, kept)
            return _Documents(block, in_documents, kept), in_topics

        self.parts, tables = zip(*map_threads(begin, list(_parts(counts))), strict=True)
        self.in_topics: HostArray = add_all(tables)
        self.totals, self._ahead = self.in_topics.sum(axis=0, dtype=float), self.in_topics.copy()
        self._changes, self._sweeps = np.zeros((len(tables), *narrow.shape), np.float32), 0

    def sweep(self, alpha: HostArray) -> tuple[float, float]:
        """Update every word. Return how far the topics moved, and the α₀ that the words imply.

        Two words of a document have one topic with chance (1 + α₀ Σ p²) / (1 + α₀), for mean shares
        p. Maximising the likelihood that the updates themselves give would drive α₀ to 0.
        """
        scales = (1 / (self.totals + WORD_PRIOR * len(self.in_topics))).astype(np.float32)
        fixed = WORD_PRIOR, scales, alpha.astype(np.float32)

        def on_part(number: int) -> tuple[float, float]:
            block, in_documents, kept = self.parts[number]
            nonzeros = block.indptr, block.indices, block.data
            return sweep(*nonzeros, *fixed, in_documents, self._ahead, kept, self._changes[number])

        alike, pairs = add_all(map_threads(on_part, range(len(self.parts))))
        self._sweeps += 1
        pace = min(self._sweeps / (self._sweeps + 3), _MOMENTUM), _STEADY_COUNT
        totals, moved = advance(self._changes, *pace, self.in_topics, self._ahead)
        self.totals = totals
        by_chance = totals @ totals / totals.sum() ** 2
        implied = (pairs - alike) / max(alike - by_chance * pairs, 1e-9) if pairs else alpha.sum()
        return float(moved / (2 * totals.sum())), float(np.clip(implied, *CONCENTRATIONS))


def affordable(corpus: Corpus, k: int, rng: np.random.Generator) -> Any:
    """Return the counts of as many documents as `Assignments` can hold."""
    rows = corpus.rows
    is_at_hand = rows.in_memory and not rows.transforms
    most = _MOST_KEPT / k if is_at_hand else min(_MOST_KEPT / k, _MOST_NONZEROS)
    if corpus.nonzeros > most:
        return rows.sample(math.ceil(rows.count * most / corpus.nonzeros), rng)
    return rows.source if is_at_hand else rows.select(np.arange(rows.count))


def expected_counts(rows: Rows, alpha: HostArray, topics: HostArray) -> HostArray:
    """Return the `(words, k)` expected counts from one pass that keeps no responsibilities."""
    narrow = _by_word(topics)

    def on_block(block: Any) -> HostArray:
        in_topics = np.zeros_like(narrow)
        _infer(block, narrow, alpha, _PASS_STEPS, in_topics)
        return in_topics.astype(float)

    return np.asarray(rows.total(on_block, block_size(len(narrow)) // 2))


def topics_of(in_topics: HostArray) -> HostArray:
    """Return the `(k, words)` posterior means from `(words, k)` counts."""
    counts = np.maximum(in_topics, 0, dtype=float) + WORD_PRIOR
    return np.asarray((counts / counts.sum(axis=0)).T)


def completion(shown: Any, hidden: Any, alpha: HostArray, topics: HostArray) -> HostArray:
    """Return the log-likelihood of each document's hidden words, each given the shown ones."""
    narrow = _by_word(topics)
    shares = _infer(shown, narrow, alpha, _FINAL_STEPS, narrow[:0]) + alpha
    shares /= shares.sum(axis=1, keepdims=True)
    owners, logs = np.arange(len(shares)).repeat(np.diff(hidden.indptr)), hidden.copy()
    for start in range(0, hidden.nnz, step := 2**18 // len(alpha) + 1):
        span = slice(start, start + step)
        chances = np.einsum("ij,ij->i", shares[owners[span]], narrow[hidden.indices[span]])
        logs.data[span] *= np.log(chances + 1e-300)
    return np.asarray(logs.sum(axis=1))


def _infer(
    block: Any,
    topics: HostArray,
    alpha: HostArray,
    steps: int,
    in_topics: HostArray,
    kept: HostArray | None = None,
) -> HostArray:
    in_documents = np.empty((block.shape[0], len(alpha)), np.float32)
    if kept is None:
        kept = np.empty((np.diff(block.indptr).max(initial=0), len(alpha)), np.uint16)
    nonzeros = block.indptr, block.indices, block.data
    infer(*nonzeros, topics, alpha.astype(np.float32), steps, in_documents, in_topics, kept)
    return in_documents


def _by_word(topics: HostArray) -> HostArray:
    return np.ascontiguousarray(topics.T, dtype=np.float32)


def _parts(counts: Any) -> Iterator[Any]:
    """Cut the documents into a power of two of runs, with about as many nonzeros each."""
    most = counts.nnz / max(_LEAST_PART, _NONZEROS_A_WORD * counts.shape[1])
    number = 2 ** int(math.log2(np.clip(most, 1, _PARTS)))
    inner = np.searchsorted(counts.indptr, np.arange(1, number) * counts.nnz / number)
    for start, stop in zip([0, *inner], [*inner, counts.shape[0]], strict=True):
        yield counts[start:stop]
