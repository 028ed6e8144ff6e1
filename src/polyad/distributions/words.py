"""Documents whose words are independent draws from a topic."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.sparse
from scipy.optimize import minimize_scalar
from scipy.special import gammaln

from polyad.algebra.namespace import Array, HostArray
from polyad.distributions.base import Distribution, Family, kept_if_small
from polyad.runtime.blocks import Rows

_BACKGROUND = 1e-4
"""The share of each topic that follows the whole corpus. It is too small to show in top words."""
_UNSEEN = 1e-2
"""The share of that background which is spread evenly, for the words that never occurred."""
_EMPTY = 1e-200
_SEEN = 0.01
"""A smaller expected count is taken for zero."""
_DENSE_VOCABULARY = 64
"""Up to this many words, a dense product is faster than a sparse one."""


@dataclass(frozen=True, eq=False)
class Words(Distribution):
    """`(k, words)` topics, and typical `lengths` of documents. A block is sparse counts."""

    topics: HostArray
    lengths: HostArray

    @property
    def n_parameters(self) -> int:
        return self.topics.size - len(self.topics)

    def parameters(self) -> dict[str, Any]:
        return {"components": self.topics}

    def log_densities(self, block: Any) -> HostArray:
        return np.asarray(block @ np.log(np.maximum(self.topics, _EMPTY)).T)

    def sample(self, labels: HostArray, rng: np.random.Generator) -> Any:
        return self.mixed_sample(np.eye(len(self.topics))[labels], rng)

    def mixed_sample(self, shares: HostArray, rng: np.random.Generator) -> Any:
        """Return sparse counts for documents with these `(n, k)` shares of the topics."""
        return draw_documents(rng.choice(self.lengths, len(shares)), shares, self.topics, rng)

    def coordinates(self, other: Self) -> HostArray:
        return np.sqrt(other.topics)


@dataclass(frozen=True, eq=False)
class WordsFamily(Family):
    """The features are the counts. `frequencies` and `lengths` are those of the whole corpus.

    Attributes
    ----------
    documents : float or None
        How many the statistics are the mean of. With it, the final topics are posterior means.
    """

    frequencies: HostArray
    lengths: HostArray
    documents: float | None = None

    positive = True

    def prepared(self, rows: Rows) -> Rows:
        if len(self.frequencies) > _DENSE_VOCABULARY:
            return rows
        return kept_if_small(rows.map(lambda block: block.toarray()), len(self.frequencies))

    def coefficients(self, stats: Array) -> tuple[Array, Array]:
        return np.log(smoothed(stats[..., 1:], self.frequencies)), np.zeros(stats.shape[:-1])

    def deviation(self, stats: HostArray, block: Any) -> HostArray:
        """Minus the log-density under one topic, so that a long document is not a poor fit."""
        return np.asarray(block @ -np.log(smoothed(self.frequencies, self.frequencies)))

    def distribution(self, stats: HostArray) -> Words:
        counts = stats[:, 1:]
        if self.documents and len(counts) > 1:
            counts = counts * self.documents
            counts = counts + prior_words(counts, self.frequencies) * self.frequencies
        return Words(smoothed(counts, self.frequencies), self.lengths)

    def expected_features(self, distribution: Words) -> HostArray:
        return np.asarray(distribution.topics * self.lengths.mean())


def smoothed(counts: HostArray, frequencies: HostArray) -> HostArray:
    """Return topics that give every word a chance, so that new text has a finite likelihood."""
    counts = counts + _EMPTY
    background = _BACKGROUND * (frequencies + _UNSEEN / len(frequencies))
    mixed = counts / counts.sum(axis=-1, keepdims=True) + background
    return np.asarray(mixed / mixed.sum(axis=-1, keepdims=True))


def prior_words(counts: HostArray, frequencies: HostArray) -> float:
    """Return how many words of the whole corpus to add to the `(k, words)` counts of each topic.

    It is the sum of the Dirichlet prior on the topics under which the counts are most likely.
    """
    totals, (_, words) = counts.sum(axis=1), np.nonzero(is_seen := counts > _SEEN)
    seen, base = counts[is_seen], frequencies[words]

    def loss(log_size: float) -> float:
        size = np.exp(log_size)
        by_word = gammaln(seen + size * base) - gammaln(size * base)
        return float(np.sum(gammaln(totals + size) - gammaln(size)) - by_word.sum())

    # No more than a topic's own words, so that topics which fit only noise still differ.
    bounds = np.log([_SEEN, max(totals.mean(), 1)])
    best = minimize_scalar(loss, bounds=bounds, method="bounded", options={"xatol": 0.02})
    return float(np.exp(best.x))


def draw_documents(
    lengths: HostArray, shares: HostArray, topics: HostArray, rng: np.random.Generator
) -> Any:
    """Return sparse counts of documents with the given lengths and `(n, k)` shares of topics."""
    documents = [
        np.repeat(np.arange(len(shares)), counts) for counts in rng.multinomial(lengths, shares).T
    ]
    words = [
        rng.choice(len(topic), len(rows), p=topic)
        for rows, topic in zip(documents, topics, strict=True)
    ]
    coords = np.concatenate(documents).astype(np.int32), np.concatenate(words).astype(np.int32)
    return scipy.sparse.csr_array((np.ones(len(coords[0])), coords), (len(shares), topics.shape[1]))
