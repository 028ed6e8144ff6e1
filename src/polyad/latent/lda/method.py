"""Fit latent Dirichlet allocation: moments, then collapsed variational inference."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.data.documents import Corpus, WordCounts, split_words
from polyad.distributions.words import Words, smoothed
from polyad.latent.base import FitStage, Fitted, Fitting
from polyad.latent.lda import collapsed
from polyad.latent.lda.model import DirichletTopics
from polyad.latent.spectral.decomposing import blended
from polyad.latent.spectral.words import CONCENTRATIONS, WordMoments, estimate_topics
from polyad.latent.topics import TopicalMethod

_LEAST_SHARE = 1e-3
"""This much of even shares is added, so that no topic's α is zero."""
_COMMON_WORDS, _EVEN_SHARES = 0.02, 0.5
"""The share of the whole corpus in each topic of a start, and that of even shares in its α."""
_SEED_DOCUMENTS, _SEED_SHARE = 2, 0.5
"""A topic without moments starts as this share of a few documents, and the whole corpus."""
_SETTLING_SWEEPS, _FEWEST_SWEEPS = 2, 4
"""α₀ is kept through the first sweeps, in which documents still look more mixed than they are."""
_PATIENT_SWEEPS = 20
"""From here on a short step ends the sweeps. On real text the steps never shrink fast."""
_TRIAL_SWEEPS = 12
"""In a search for the number of topics. Later sweeps gain about as much for every number."""

_MOST_WHOLE_PASSES = 5
"""Passes over a corpus that is too large for sweeps. Those on a sample have found the basin."""
_PRECISE_MOMENTS = 500
"""With this many words for each parameter, moments may err less than the refinement's bias."""
_BIAS_GAIN, _COMPARED_DOCUMENTS = 0.01, 2000
"""Then the refinement must predict a word better by this many nats, in that many documents."""


@dataclass(frozen=True, eq=False, kw_only=True)
class DirichletMethod(TopicalMethod):
    """`tol` is how far a pass moves the topics, in total variation.

    Attributes
    ----------
    alpha0 : float or None
        The sum of the Dirichlet parameters. None estimates it.
    """

    alpha0: float | None = None

    least_gain = 1e-3  # spare topics gain about this by making up for approximate inference

    def fit(self, data: Corpus, k: int, run: Fitting) -> Fitted:
        counts, moments = data.words, self.moments(data, k, run)
        # The refinement cannot tell apart more topics than words, and would undo the moments.
        if moments and not (self.refine and k <= len(counts.totals)):
            return self.from_moments(moments, counts, k, run)
        if not moments:
            return run.fitted(_sorted(self._refined(data, self._seeded(data, k, run), run)))
        is_precise = counts.totals.sum() > _PRECISE_MOMENTS * k * len(counts.totals)
        alone = run.inner()
        start = self._estimate(moments, counts, k, alone, rough=not is_precise)
        if is_precise and k == 1:
            return run.fitted(start)
        model = self._refined(data, _as_start(start, counts, self.alpha0), run)
        if is_precise and alone.stages[-1].converged and _predicts_as_well(start, model, data, run):
            return self.from_moments(self._whole_moments(data, k, run), counts, k, run.inner())
        return run.fitted(_sorted(model))

    def refit(self, data: Corpus, start: DirichletTopics, run: Fitting) -> Fitted:
        if self.refine and start.is_refined:
            return run.fitted(self._refined(data, start, run))
        k = start.n_components
        moments = self._whole_moments(data, k, run)
        return run.fitted(self._estimate(moments, data.words, k, run, start=start))

    def with_tolerance(self, nats: float, count: float) -> Self:
        return self

    def most_components(self, data: Corpus) -> int:
        return min(super().most_components(data), len(data.words.totals))

    def from_moments(
        self, moments: WordMoments, counts: WordCounts, k: int, run: Fitting
    ) -> Fitted:
        return run.fitted(_sorted(self._estimate(moments, counts, k, run)))

    def _whole_moments(self, data: Corpus, k: int, run: Fitting) -> WordMoments:
        moments = self.for_batches().moments(data, k, run)
        assert moments is not None
        return moments

    def _estimate(
        self,
        moments: WordMoments,
        counts: WordCounts,
        k: int,
        run: Fitting,
        rough: bool = False,
        start: DirichletTopics | None = None,
    ) -> DirichletTopics:
        """Return the estimate of the moments alone."""
        begin = None if start is None else (start.shares, start.words.topics)
        shares, topics, alpha0 = estimate_topics(
            moments, k, run, concentration=self.alpha0, rough=rough, start=begin
        )
        model = self._model(alpha0, shares, topics, counts, run)
        return replace(model, clear_directions=moments.clear_directions(counts.lengths))

    def _seeded(self, data: Corpus, k: int, run: Fitting) -> DirichletTopics:
        """Return a start without moments."""
        counts = data.words
        seeds = data.rows.select(run.rng.integers(data.rows.count, size=k * _SEED_DOCUMENTS))
        own = seeds.toarray().reshape(k, _SEED_DOCUMENTS, -1).sum(axis=1)
        topics = blended(smoothed(own, counts.frequencies), 1 - _SEED_SHARE, counts.frequencies)
        return DirichletTopics(
            np.full(k, (self.alpha0 or 1) / k), Words(topics, counts.typical_lengths), k
        )

    def _refined(self, data: Corpus, start: DirichletTopics, run: Fitting) -> DirichletTopics:
        """Sweep as many documents as memory allows, and then pass over all, if there are more."""
        alpha = _dirichlet(self.alpha0 or start.alpha.sum(), start.shares)
        documents = collapsed.affordable(data, len(alpha), run.rng)
        assignments = collapsed.Assignments(documents, alpha, start.words.topics)
        alpha = self._sweep(assignments, alpha, run)
        in_topics = np.maximum(assignments.in_topics, 0, dtype=float)
        del assignments
        if documents.shape[0] < data.rows.count:
            in_topics = self._pass_over_all(data, alpha, in_topics, run)
        sizes, topics = in_topics.sum(axis=0), collapsed.topics_of(in_topics)
        model = self._model(alpha.sum(), sizes, topics, data.words, run)
        return replace(model, clear_directions=start.clear_directions, is_refined=True)

    def _sweep(
        self, assignments: collapsed.Assignments, alpha: HostArray, run: Fitting
    ) -> HostArray:
        """Sweep until the topics settle, and return α."""
        change = math.inf
        most = min(self.max_iter, _TRIAL_SWEEPS) if self.most_shown < math.inf else self.max_iter
        for steps in range(1, most + 1):
            before, (change, implied) = change, assignments.sweep(alpha)
            run.say(f"refining: the topics moved by {change:.4f}")
            is_free = self.alpha0 is None and len(alpha) > 1 and steps > _SETTLING_SWEEPS
            alpha = _dirichlet(implied if is_free else alpha.sum(), assignments.totals)
            # Short steps that hardly shrink have far to go: they add up as a geometric series.
            is_near = change**2 <= 2 * self.tol * (before - change) or steps >= _PATIENT_SWEEPS
            if change < self.tol and steps >= _FEWEST_SWEEPS and is_near:
                break
        run.stages.append(FitStage("collapsed variational inference", change < self.tol, steps))
        return alpha

    def _pass_over_all(
        self, data: Corpus, alpha: HostArray, in_topics: HostArray, run: Fitting
    ) -> HostArray:
        for number in range(min(_MOST_WHOLE_PASSES, self.max_iter)):
            run.say(f"refining on all documents: pass {number + 1}")
            before = in_topics / in_topics.sum()
            in_topics = collapsed.expected_counts(data.rows, alpha, collapsed.topics_of(in_topics))
            if np.abs(in_topics / in_topics.sum() - before).sum() / 2 < self.tol:
                break
        return in_topics

    def _model(
        self, alpha0: float, sizes: HostArray, topics: HostArray, counts: WordCounts, run: Fitting
    ) -> DirichletTopics:
        """Return the model with these topics. Warn if α₀ lies at an end of its range."""
        k, words = len(sizes), Words(smoothed(topics, counts.frequencies), counts.typical_lengths)
        if self.alpha0 is None and k > 1 and (end := _limit_reached(alpha0)):
            advice = "Each document seems to have one topic; try TopicModel"
            if end == max(CONCENTRATIONS):
                advice = "The documents hardly differ in their topics; try fewer"
            run.doubts.append(
                f"α₀ was held at {end:g}, the end of the range in which it is estimated. {advice}, "
                "or set alpha0."
            )
        alpha, is_given = _dirichlet(alpha0, sizes), self.alpha0 is not None
        return DirichletTopics(alpha, words, k, is_alpha0_given=is_given, count=counts.documents)


def _limit_reached(alpha0: float) -> float | None:
    return next((end for end in CONCENTRATIONS if np.isclose(alpha0, end)), None)


def _dirichlet(alpha0: float, sizes: HostArray) -> HostArray:
    """Return parameters with this sum, in about the proportion of the topics' sizes."""
    return alpha0 * blended(sizes / sizes.sum(), _LEAST_SHARE)


def _as_start(model: DirichletTopics, counts: WordCounts, given: Any) -> DirichletTopics:
    """Return a moment estimate as a start. On real text its α₀ often lies at an end."""
    alpha0 = given or (1.0 if _limit_reached(model.alpha.sum()) else model.alpha.sum())
    topics = blended(model.words.topics, _COMMON_WORDS, counts.frequencies)
    return replace(
        model,
        alpha=alpha0 * blended(model.shares, _EVEN_SHARES),
        emission=replace(model.words, topics=topics),
    )


def _predicts_as_well(
    moments: DirichletTopics, refined: DirichletTopics, data: Corpus, run: Fitting
) -> bool:
    """Whether the moment estimate predicts words about as well as its refinement.

    It is then the better one: it converges to the truth, and the refinement keeps a small bias.
    """
    shown, hidden = split_words(data.rows.sample(_COMPARED_DOCUMENTS, run.rng), run.rng)
    gains = refined.predictions(shown, hidden) - moments.predictions(shown, hidden)
    return bool(gains.sum() < _BIAS_GAIN * hidden.sum())


def _sorted(model: DirichletTopics) -> DirichletTopics:
    order = np.argsort(-model.alpha, kind="stable")
    words = replace(model.words, topics=model.words.topics[order])
    return replace(model, alpha=model.alpha[order], emission=words)
