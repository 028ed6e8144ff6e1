"""Documents that mix topics, in shares drawn from a Dirichlet distribution."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.certificates.assessment import assess
from polyad.certificates.evidence import Verdict, has_independent_columns
from polyad.data.documents import Corpus
from polyad.distributions.words import Words
from polyad.latent.base import cosines
from polyad.latent.lda.collapsed import completion
from polyad.latent.lda.kernels import infer_shares
from polyad.latent.topics import Topical

_INFERENCE_TOLERANCE = 1e-3
"""Inference ends when the topics' expected counts move by this share of a document's length."""
_BLOCK = 1024


@dataclass(frozen=True, eq=False)
class DirichletTopics(Topical):
    """The `(k,)` Dirichlet parameters, and the topics.

    Attributes
    ----------
    clear_directions : int
        How many directions of word co-occurrence stood out from the noise.
    is_refined : bool
        Otherwise it is the estimate of the moments, and so must its refits be.
    is_alpha0_given : bool
        Whether the sum of `alpha` was set, and not estimated.
    """

    alpha: HostArray
    emission: Words
    clear_directions: int
    is_refined: bool = False
    is_alpha0_given: bool = False

    has_likelihood = False  # the variational bound is too loose to compare models with

    @property
    def shares(self) -> HostArray:
        return np.asarray(self.alpha / self.alpha.sum())

    @property
    def n_parameters(self) -> int:
        return self.words.topics.size

    def parameters(self) -> dict[str, Any]:
        return {"alpha": self.alpha, **self.words.parameters()}

    def in_order(self, order: HostArray) -> dict[str, Any]:
        return {"alpha": self.alpha[order], **self.words.in_order(order)}

    def coordinates(self, other: Self) -> HostArray:
        return self.words.coordinates(other.words)

    def infer(self, data: Corpus) -> tuple[HostArray, HostArray]:
        """Return a lower bound on each document's log-likelihood, and its `(k,)` mean shares."""
        topics, alpha = self.words.topics.T.copy(), self.alpha

        def on_block(block: Any) -> HostArray:
            gammas, bounds = np.zeros((block.shape[0], len(alpha))), np.zeros(block.shape[0])
            nonzeros = block.indptr, block.indices, block.data
            infer_shares(*nonzeros, topics, alpha, _INFERENCE_TOLERANCE, gammas, bounds)
            return np.column_stack([bounds, gammas])

        found = data.rows.collect(on_block, _BLOCK)
        return found[:, 0], found[:, 1:] / found[:, 1:].sum(axis=1, keepdims=True)

    def log_likelihoods(self, data: Corpus) -> HostArray:
        return self.infer(data)[0]

    def memberships(self, data: Corpus) -> HostArray:
        return self.infer(data)[1]

    def congruences(self, other: Self, data: Corpus) -> HostArray:
        return cosines(self.words.topics.T, other.words.topics.T)

    def predictions(self, shown: Any, hidden: Any) -> HostArray:
        return completion(shown, hidden, self.alpha, self.words.topics)

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Any, HostArray]:
        shares = rng.dirichlet(self.alpha, count)
        return self.words.mixed_sample(shares, rng), shares

    def has_too_many_components(self) -> bool:
        return bool(self.clear_directions < min(self.words.topics.shape))

    def proof_gap(self) -> str | None:
        """The moment is that of a given α₀. The proofs that α₀ is fixed are in the manual."""
        if self.is_alpha0_given:
            return None
        if len(self.alpha) == 2:
            return "the third moment of two topics does not give α₀; set alpha0 if you know it"
        shares, topics = self.shares, self.evened_topics
        if len(shares) == 1 or (self.length > 3 and has_independent_columns(topics)):
            return None
        centred = CP(shares, [topics - (topics @ shares)[:, None]] * 3)
        fixed = self.length >= 3 and assess(centred).verdict == Verdict.UNIQUE
        return None if fixed else "it is not proved that the data fixes α₀"
