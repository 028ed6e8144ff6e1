"""The methods that both topic models offer."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from polyad.algebra.namespace import HostArray
from polyad.data.documents import Corpus, require_documents
from polyad.distributions.words import Words
from polyad.latent.topic_quality import coherence, stability
from polyad.models.base import LatentModel
from polyad.models.reading import read_counts
from polyad.models.state import saved
from polyad.runtime.arguments import check_whole
from polyad.runtime.progress import reporter
from polyad.runtime.summaries import Summary
from polyad.runtime.warnings import warn

_GIVEN_LENGTH = 100
"""The length of the documents that a model set by hand draws, and is certified for."""
_SHOWN_TOPICS, _SHOWN_WORDS = 12, 8


class TopicBase(ClassNamePrefixFeaturesOutMixin, TransformerMixin, LatentModel):  # type: ignore[misc]
    """A model of word counts, whose components are distributions over the words."""

    components_: HostArray
    _takes = ("sparse", "positive_only")
    _per_feature: ClassVar = {"components_": "topics"}
    _lengths = saved("_lengths", "words.lengths", np.array([_GIVEN_LENGTH]))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit `(documents, words)` counts, dense or sparse."""
        return self._fit(X)

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add a batch to the moments. The result is the moment estimate of all batches so far."""
        return self._fit_batch(X)

    def perplexity(self, X: Any) -> float:
        """Return the exponential of minus the log-likelihood of a word. Lower is better."""
        model, corpus = self._current(), self._data(X)
        if not (words := corpus.words.totals.sum()):
            raise ValueError("perplexity needs at least one word, and every document is empty")
        return float(np.exp(-model.log_likelihood(corpus) / words))

    def top_words(
        self, n_words: int = 10, vocabulary: Sequence[Any] | None = None
    ) -> list[list[Any]]:
        """Return each topic's most probable words: by `vocabulary`, column name or position."""
        topics, words = self._current().words.topics, self.n_features_in_
        names = np.asarray(self._features() if vocabulary is None else vocabulary)
        if names.shape != (words,):
            raise ValueError(f"vocabulary must list {words} words, but has shape {names.shape}")
        order = np.argsort(-topics, axis=1, kind="stable")
        return list(names[order[:, : check_whole(n_words, "n_words")]].tolist())

    def describe_topics(
        self, X: Any, n_words: int = 10, vocabulary: Sequence[Any] | None = None
    ) -> pd.DataFrame:
        """Return a row for each topic, measured on the documents that the model was fitted to.

        Returns
        -------
        DataFrame
            `share` is the topic's mean share of a document. `coherence` is the mean normalised
            pointwise mutual information of its top words: 0 if they share documents by chance,
            and 1 if always. `stability` is its least cosine with a topic of fresh fits to two
            halves of the documents, which together cost about one fit. `words` lists the top
            words, as `top_words` names them.
        """
        model, corpus = self._current(), self._data(X)
        words = self.top_words(n_words, vocabulary)
        if not corpus.count:
            raise ValueError("describe_topics needs words, and every document is empty")
        top = np.argsort(-model.words.topics, axis=1, kind="stable")[:, :n_words]
        stable = np.full(len(top), np.nan)
        if corpus.count >= 2 * len(top):
            with reporter(self.progress, type(self).__name__) as report:
                stable = stability(self._refitting_method(), model, corpus, self._run(report))
        columns = {
            "share": model.shares,
            "coherence": coherence(top, corpus),
            "stability": stable,
            "words": [", ".join(map(str, row)) for row in words],
        }
        return pd.DataFrame(columns).rename_axis("component")

    def _highlights(self) -> Summary:
        topics = enumerate(self.top_words(_SHOWN_WORDS)[:_SHOWN_TOPICS])
        return [(f"Topic {j}", ", ".join(map(str, words))) for j, words in topics]

    def _measures(self, X: Any) -> pd.DataFrame:
        return self.describe_topics(X)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _read(self, X: Any, reset: bool, **arguments: Any) -> Corpus:
        corpus = read_counts(self, X, reset, **arguments)
        if reset:
            _warn_of_fractions(corpus)
            require_documents(max(corpus.words.lengths) >= 2, 2)
        return corpus

    def _read_batch(self, X: Any, reset: bool, **arguments: Any) -> Corpus:
        corpus = self._read(X, reset, **arguments)
        if not reset:
            _warn_of_fractions(corpus)
        return corpus

    def _words(self) -> Words:
        return Words(self._probabilities("components_", self.n_features_in_), self._lengths)


def _warn_of_fractions(corpus: Corpus) -> None:
    if corpus.has_fractions:
        warn(
            "X has fractions, as tf-idf has, but a topic model is for counts of words. Its "
            "likelihoods and error bars do not hold. Pass the raw counts."
        )
