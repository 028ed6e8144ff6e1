"""How well a topic's words go together, whether it comes again, and whether words repeat."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from polyad.algebra.namespace import HostArray
from polyad.data.documents import Corpus
from polyad.data.table import COUNTING_BLOCK
from polyad.latent.base import Fitting, Method, cosines
from polyad.latent.checks import worst
from polyad.runtime.threads import map_threads
from polyad.trust.study import Check


def coherence(top: HostArray, corpus: Corpus) -> HostArray:
    """Return the mean normalised pointwise mutual information of each row of `(k, m)` words.

    A pair has 1 if its words are always in the same documents, 0 by chance, and -1 if never.
    """
    k, m = top.shape
    if m < 2:
        return np.full(k, np.nan)

    def on_block(block: Any) -> HostArray:
        present = (block[:, top.ravel()] > 0).tocsc().astype(float)
        parts = (present[:, j * m : (j + 1) * m] for j in range(k))
        return np.stack([(part.T @ part).toarray() for part in parts])

    shares = corpus.rows.total(on_block, COUNTING_BLOCK) / corpus.count
    first, second = np.triu_indices(m, 1)
    both, chance = shares[:, first, second], shares[:, first, first] * shares[:, second, second]
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = np.log(chance) / np.log(both) - 1
    # Two words that are in every document are independent too.
    return np.asarray(np.select([both == 0, both == 1], [-1.0, 0.0], scores).mean(axis=1))


def stability(method: Method, model: Any, corpus: Corpus, run: Fitting) -> HostArray:
    """Return each topic's least cosine with its match in fresh fits to two halves of the corpus.

    The mean of the topics is taken out first, since common words make any two topics look alike.
    """
    run.say("stability: fitting two halves")
    halves = corpus.subsample(2 * model.replicate_size, run.rng).halves(run.rng)
    generators, topics = run.rng.spawn(2), model.words.topics
    mean = model.shares @ topics if len(topics) > 1 else 0.0

    def matches(half: int) -> HostArray:
        other = method.fit(halves[half], len(topics), Fitting(generators[half])).model
        table = cosines((topics - mean).T, (other.words.topics - mean).T)
        return np.asarray(table[linear_sum_assignment(table, maximize=True)])

    return np.asarray(np.min(map_threads(matches, range(2)), axis=0))


def repeated_words(model: Any, data: Any, rng: np.random.Generator) -> Check:
    """Compare how often two words of a document are the same with how often the model says."""

    def repeats(block: Any) -> HostArray:
        lengths = block.sum(axis=1)
        same = (block * block).sum(axis=1) - lengths
        return np.asarray((same / np.maximum(lengths * (lengths - 1), 1))[lengths >= 2])

    given, drawn = (
        np.append(corpus.rows.collect(repeats, COUNTING_BLOCK), 0.0)
        for corpus in (data, model.simulate(data.rows.count, rng))
    )
    unit = drawn.mean() + 1e-300
    error = np.sqrt(given.var() / len(given) + drawn.var() / len(drawn)) / unit
    meaning = (
        "By what share words repeat within a document more often than the topics explain. If it is "
        "large, likelihoods overstate the evidence, and favour too many topics."
    )
    return worst("repeated words", [(given.mean() / unit - 1, error)], meaning)
