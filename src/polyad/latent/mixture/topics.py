"""A topic model with one topic a document."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp

from polyad.algebra.namespace import HostArray
from polyad.data.documents import Corpus, WordCounts
from polyad.distributions.base import mean_features, shares, statistics
from polyad.distributions.words import Words, WordsFamily
from polyad.latent.base import Fitted, Fitting
from polyad.latent.mixture.method import MixtureMethod
from polyad.latent.mixture.model import Mixture
from polyad.latent.spectral.decomposing import blended
from polyad.latent.spectral.words import WordMoments, estimate_topics
from polyad.latent.topics import Topical, TopicalMethod

_EVEN_WEIGHTS, _COMMON_WORDS = 0.2, 0.05
"""The shares of even weights and of the whole corpus in a start."""
_INTERIOR = 1e-3
"""A probability below this may be on the boundary, which can rule another decomposition out."""


@dataclass(frozen=True, eq=False)
class TopicMixture(Topical, Mixture):
    """Each document draws all its words from one topic."""

    emission: Words

    def predictions(self, shown: Any, hidden: Any) -> HostArray:
        logs = self.emission.log_densities(shown) + np.log(self.weights + 1e-300)
        whole = logs + self.emission.log_densities(hidden)
        return np.asarray(logsumexp(whole, axis=1) - logsumexp(logs, axis=1))

    def moment_is_everything(self) -> bool:
        holds_all = len(self.moment().factors) >= self.words.lengths.max()
        return bool(holds_all and self.words.topics.min() > _INTERIOR)


@dataclass(frozen=True, eq=False, kw_only=True)
class TopicsMethod(TopicalMethod, MixtureMethod):
    """Moments of the words, then EM."""

    def family(self, data: Corpus, k: int, like: Any = None) -> WordsFamily:
        documents = data.count if self.refine else None
        return WordsFamily(data.words.frequencies, data.words.typical_lengths, documents)

    def mixture(self, weights: HostArray, emission: Any, data: Any) -> TopicMixture:
        return TopicMixture(weights, emission, count=data.count)

    def estimate(
        self, family: WordsFamily, data: Corpus, k: int, run: Fitting, start: HostArray | None
    ) -> HostArray:
        moments = self.moments(data, k, run)
        assert moments is not None
        begin = None if start is None else (shares(start), mean_features(start))
        return statistics(*estimate_topics(moments, k, run, start=begin)[:2])

    def start(
        self, family: WordsFamily, data: Corpus, k: int, run: Fitting, given: HostArray | None
    ) -> HostArray | None:
        if not (moments := self.moments(data, k, run)):
            return None
        weights, topics, _ = estimate_topics(moments, k, run, rough=True)
        topics = blended(topics, _COMMON_WORDS, family.frequencies)
        return statistics(blended(weights, _EVEN_WEIGHTS), topics * family.lengths.mean())

    def from_moments(
        self, moments: WordMoments, counts: WordCounts, k: int, run: Fitting
    ) -> Fitted:
        weights, topics, _ = estimate_topics(moments, k, run)
        order = np.argsort(-weights, kind="stable")
        family = WordsFamily(counts.frequencies, counts.typical_lengths)
        emission = family.distribution(statistics(weights, topics)[order])
        return run.fitted(TopicMixture(weights[order], emission, count=counts.documents))
