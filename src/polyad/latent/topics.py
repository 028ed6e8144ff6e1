"""What the two topic models share: their moments, and what identifies their topics."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.monomials import monomial_count
from polyad.algebra.namespace import HostArray
from polyad.certificates.evidence import shortened
from polyad.data.documents import Corpus, WordCounts
from polyad.distributions.words import Words
from polyad.latent import topic_choice
from polyad.latent.base import Fitted, Fitting, Method, Model, off_the_boundary, supported_length
from polyad.latent.spectral import words
from polyad.latent.spectral.batches import KEPT_WHOLE, Framed
from polyad.latent.spectral.orders import provable_order, symmetric_order
from polyad.latent.spectral.views import BYTES_AN_ENTRY
from polyad.latent.topic_quality import repeated_words
from polyad.runtime.blocks import Rows, add
from polyad.runtime.limits import require_memory
from polyad.runtime.threads import serial_blas
from polyad.trust.study import Check

_LARGEST_START = 3e7
"""A moment with more entries takes longer to decompose than the likelihood takes without it."""
_START_DOCUMENTS, _START_DOCUMENTS_A_TOPIC = 30_000, 500
_SUMMED_WHOLE = 5000
"""With fewer distinct entries, summing all of them is faster than finding a frame first."""
_LENGTH_THAT_COUNTS = 60
"""Longer documents identify any number of topics that could be fitted."""
_DOCUMENTS_A_TOPIC = 4
"""A choice of k tries no more topics than leave each this many documents."""


class Topical(Model):
    """A model whose components are topics."""

    emission: Words
    sample: Callable[[int, np.random.Generator], tuple[Any, HostArray]]
    """Returns sparse counts of some documents, and their topics."""

    @abstractmethod
    def predictions(self, shown: Any, hidden: Any) -> HostArray:
        """Return the log-likelihood of each document's hidden words, given its shown ones."""

    @property
    def words(self) -> Words:
        """The topics, and the lengths of the documents."""
        return self.emission

    @property
    def length(self) -> int:
        """The greatest length that enough documents have for a moment to rest on it."""
        return supported_length(self.words.lengths, self.count)

    @property
    def evened_topics(self) -> HostArray:
        """The topics as short columns, in coordinates that balance rare and common words."""
        topics = self.words.topics
        return shortened((topics / np.sqrt(self.shares @ topics + 1e-300)).T)

    def simulate(self, count: int, rng: np.random.Generator) -> Corpus:
        return Corpus(Rows(self.sample(count, rng)[0]))

    def moment(self) -> CP:
        k, size = self.words.topics.shape
        order = max(provable_order(size, k), symmetric_order(size, k))
        return CP(self.shares, [self.evened_topics] * max(min(order, self.length), 2))

    def widened(self, bars: dict[str, Any]) -> dict[str, Any]:
        words = self.sizes[:, None] * self.words.lengths.mean()
        return bars | {"components": off_the_boundary(bars["components"], self.words.topics, words)}

    def faults(self) -> Iterable[str]:
        (k, size), length = self.words.topics.shape, min(self.length, _LENGTH_THAT_COUNTS)
        if k > 1 and (length < 3 or k * size > monomial_count(size, length)):
            yield (
                f"Documents of at most {length} words, over {size} distinct ones, cannot identify "
                f"{k} topics, and too few are longer. Use longer documents, or fewer topics."
            )


class WordSums(NamedTuple):
    """The moments of the batches so far, and the fields of their `WordCounts`."""

    framed: Framed = Framed()
    lengths: Any = None
    totals: Any = None


@dataclass(frozen=True, eq=False, kw_only=True)
class TopicalMethod(Method):
    """A method that begins with the moments of the words."""

    most_shown: float = math.inf
    """A trial of more topics does without the moments, which would cost most of its time."""

    least_gain: ClassVar[float] = 0.0
    """The held-out nats a word that more topics must gain, however significant less would be."""

    @abstractmethod
    def from_moments(
        self, moments: words.WordMoments, counts: WordCounts, k: int, run: Fitting
    ) -> Fitted:
        """Return the estimate of the moments alone."""

    def most_components(self, data: Corpus) -> int:
        return int(np.clip(data.count // _DOCUMENTS_A_TOPIC, 1, super().most_components(data)))

    def choose(self, data: Corpus, run: Fitting) -> tuple[int, list[dict[str, Any]]]:
        return topic_choice.search(self, data, run)

    def choose_among(
        self, data: Corpus, counts: Sequence[int], run: Fitting
    ) -> tuple[int, list[dict[str, Any]]]:
        return topic_choice.among(self, data, counts, run)

    def checks(self, model: Any, data: Any, rng: np.random.Generator) -> Iterable[Check]:
        return [repeated_words(model, data, rng)]

    def moments(self, corpus: Corpus, k: int, run: Fitting) -> words.WordMoments | None:
        """Return the moments, or None where a refinement has to do without them."""
        size = len(corpus.words.totals)
        order, rows = symmetric_order(size, k), corpus.rows
        length = supported_length(corpus.words.typical_lengths, corpus.count)
        is_costly = k > self.most_shown or min(k, size) ** order > _LARGEST_START
        if self.refine and (length < order or is_costly):
            return None
        _require_memory(size, k)
        if self.refine and rows.count > (most := _START_DOCUMENTS + _START_DOCUMENTS_A_TOPIC * k):
            rows = Rows(rows.sample(most, run.rng))
        run.say("summing the moments")
        if k >= size or monomial_count(size, order) < _SUMMED_WHOLE:
            return words.moments_of_sums(words.word_sums(rows, order), size, order, k)
        with serial_blas():  # its idle threads would spin through the passes
            return words.whitened_moments(rows, k, run)

    def add_batch(self, sums: WordSums | None, data: Corpus, k: int, run: Fitting) -> WordSums:
        framed, *counts = sums or WordSums()
        size = len(data.words.totals)
        _require_memory(size, k)

        def summed(rows: Rows, frame: HostArray | None) -> Any:
            if frame is None:
                return words.word_sums(rows, symmetric_order(size, k))
            return words.framed_word_sums(rows, frame)

        is_whole = size <= k or monomial_count(size, 3) <= KEPT_WHOLE
        choose = None if is_whole else partial(words.word_frame, k=k, run=run)
        return WordSums(
            framed.extended(data.rows, k, choose, summed), *add(tuple(counts), tuple(data.words))
        )

    def fit_sums(self, sums: WordSums, k: int, run: Fitting) -> Fitted:
        framed, size = sums.framed, len(sums.totals)
        if framed.frame is None:
            moments = words.moments_of_sums(framed.sums, size, symmetric_order(size, k), k)
        else:
            moments = words.moments_in_frame(framed.sums, framed.frame, k)
        return self.from_moments(moments, WordCounts(sums.lengths, sums.totals), k, run)


def _require_memory(size: int, k: int) -> None:
    entries = math.pow(min(k, size), symmetric_order(size, k)) + size * k
    require_memory(BYTES_AN_ENTRY * entries, f"a moment for {k} topics", "use fewer topics")
