"""Choose the number of topics by the likelihood of held-out documents.

The BIC charges for every word of every topic, and so finds one topic in a corpus of ordinary size.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.data.documents import Corpus, split_words
from polyad.latent.base import Fitting
from polyad.latent.selection import for_trials
from polyad.latent.spectral.words import pair_spectrum
from polyad.runtime.blocks import Rows
from polyad.trust.sizes import FEW, Criterion, choose_size

_MOST_DOCUMENTS = 200_000
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.2, 20_000
_STANDARD_ERRORS = 2.0
"""More topics must gain this many standard errors of the difference, over the same documents."""
_DIRECTIONS = (32, 128, 300)
"""The growing numbers of directions that the first guess looks at."""
_SHOWN, _ALWAYS_SHOWN = 2, 10
"""The moments may show so many topics for each direction that replicates, and some more."""

_REPLICATED = 0.5
"""A direction counts if the other half of the corpus shows this share of its strength."""


class _HeldOut(Criterion):
    """Fits a `TopicalMethod` to most documents, and scores how well it predicts the others."""

    def __init__(self, method: Any, data: Corpus, run: Fitting) -> None:
        documents = data.rows.sample(_MOST_DOCUMENTS, run.rng)
        documents = documents[documents.sum(axis=1) > 0]
        held = min(int(_HELD_OUT_SHARE * documents.shape[0]), _MOST_HELD_OUT)
        self.train = Corpus(Rows(documents[held:]))
        # A word that no fit has seen tells nothing of their number, and would dominate the errors.
        known = (documents[:held] * (self.train.words.totals > 0)).tocsr()
        self.shown, self.hidden = split_words(known, run.rng)
        self.words, self.run, self.seed = float(self.hidden.sum()), run, run.rng.integers(2**63)
        self.method: Any = for_trials(method, self.train.count)
        self.scores = {}
        self.by_document: dict[int, HostArray] = {}

    def add(self, k: int) -> None:
        model = self.method.fit(self.train, k, self.run.inner([self.seed, k])).model
        self.by_document[k] = model.predictions(self.shown, self.hidden)
        self.scores[k] = float(self.by_document[k].sum() / self.words)
        self.run.say(f"{k} topics: held-out perplexity {math.exp(-self.scores[k]):.1f}")

    def row(self, k: int) -> dict[str, Any]:
        return {
            "n_components": k,
            "held_out_perplexity": math.exp(-self.scores[k]),
            "shortfall": self.scores[self.best] - self.scores[k],
            "standard_error": self._error(k, self.best),
        }

    def is_worse(self, k: int, other: int, times: float = 1) -> bool:
        least = max(_STANDARD_ERRORS * self._error(k, other), self.method.least_gain)
        return bool(self.scores[other] - self.scores[k] > times * least)

    def may_hide_better(self, low: int, high: int) -> bool:
        """Nothing between two numbers that differ little could be told from both."""
        return high - low > 1 and self.is_worse(low, high, 1 + (low >= FEW))

    def _error(self, k: int, other: int) -> float:
        """Return the standard error of the difference between two scores."""
        excess = (self.scores[other] - self.scores[k]) * self.hidden.sum(axis=1)
        losses = self.by_document[other] - self.by_document[k]
        return float(np.linalg.norm(losses - excess) / self.words)


def search(method: Any, data: Corpus, run: Fitting) -> tuple[int, list[dict[str, Any]]]:
    """Return the least number that is as good as the best, and a row for each one tried."""
    if not (trials := _HeldOut(method, data, run)).words:
        return 1, [{"n_components": 1}]
    guess = min(_replicated_directions(trials.train, run), most := method.most_components(data))
    trials.method = replace(trials.method, most_shown=_SHOWN * guess + _ALWAYS_SHOWN)
    return choose_size(trials, most, guess)


def among(
    method: Any, data: Corpus, counts: Sequence[int], run: Fitting
) -> tuple[int, list[dict[str, Any]]]:
    """As `search`, for the given numbers."""
    if not (trials := _HeldOut(method, data, run)).words or trials.train.count < max(counts):
        raise ValueError(
            f"there are too few documents to fit {max(counts)} topics to some and hold out others"
        )
    for k in counts:
        trials.add(k)
    return trials.outcome()


def _replicated_directions(corpus: Corpus, run: Fitting) -> int:
    """Count the directions of word co-occurrence that two halves of a shuffled corpus agree on."""
    halves = [Rows(corpus.rows.source[i::2]) for i in range(2)]
    if min(half.source.sum(axis=1).max(initial=0) for half in halves) < 3:
        return 1
    _, _, other_scale, other = pair_spectrum(halves[1], 1, run)
    for most in _DIRECTIONS:
        values, vectors, scale, _ = pair_spectrum(halves[0], most, run)
        probes = vectors * (scale / other_scale)[:, None]
        again = (probes * other(probes)).sum(axis=0)
        count = int(np.argmin(np.r_[(values > 0) & (again > _REPLICATED * values), False]))
        if count < most:
            break
    return max(count, 1)
