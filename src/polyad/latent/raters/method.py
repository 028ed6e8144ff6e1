"""Fit Dawid and Skene's model by EM, from the majority vote and from the moments."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components

from polyad.algebra.namespace import HostArray
from polyad.data.ratings import Ratings
from polyad.latent.base import FitStage, Fitted, Fitting, Method
from polyad.latent.checks import drawn_components, worst
from polyad.latent.mixture.em import normalized
from polyad.latent.raters.model import Raters, expectation, three_groups
from polyad.latent.raters.pooling import Counts, Pooling
from polyad.latent.spectral.views import estimate_views, view_moment
from polyad.runtime.blocks import Rows
from polyad.trust.study import Check

_MOST_LABELS, _TASKS_A_CELL = 30, 10
"""The moments give a start up to this many labels, with this many tasks for each pair of them."""
_LEAST_CHANCE = 0.02
"""The moment estimate of a group's chance of an answer is raised to this, as it may be negative."""
_CLEAR_GAIN = 2.0
"""The nats by which another optimum must beat that of the majority vote to replace it."""
_FIRST_STEPS = 10
"""The pooling is chosen after this many steps from the vote."""
_FEWEST_SHARED = 5
"""The tasks that three workers must share for their joint answers to count as observed."""
_BUSIEST = 20
"""The workers who are tried as the first of those three."""


class _Optimum(NamedTuple):
    posteriors: HostArray
    score: float
    stage: FitStage


@dataclass(frozen=True, eq=False, kw_only=True)
class RaterMethod(Method):
    """The number of components is that of the labels."""

    def choose(self, data: Ratings, run: Fitting) -> tuple[int, list[dict[str, Any]]]:
        return data.n_labels, []

    def fit(self, data: Ratings, k: int, run: Fitting) -> Fitted:
        votes = data.pooled(np.zeros(data.n_workers, dtype=int), 1)[:, 0] + 1e-300
        posteriors = _with_known(data, votes / votes.sum(axis=1, keepdims=True))
        guesses = _moment_posteriors(data, run)
        run.say("refining")
        weak = Pooling(*np.array([k, k, k, k * k], float))  # an answer for each cell
        posteriors = self._em(data, posteriors, weak, _FIRST_STEPS).posteriors
        pooling = Counts(data, posteriors).best_pooling(run.rng)
        optima = [self._em(data, posteriors, pooling, self.max_iter)]
        if data.labels is not None:  # a crowd may be wrong in ways that only known tasks show
            known = Counts(data, _with_known(data, 0 * posteriors)).parameters(pooling)
            guesses.append(expectation(*known, data)[0])
        optima += [self._em(data, _with_known(data, p), pooling, self.max_iter) for p in guesses]
        if max(found.score for found in optima) > optima[0].score + _CLEAR_GAIN:
            optima.sort(key=lambda found: -found.score)
        run.stages.append(optima[0].stage)
        design: Any = data.by_worker.sum(axis=0), *_design(data), pooling
        best, *others = (
            Raters(*_named(data, found.posteriors).parameters(pooling), *design, count=data.count)
            for found in optima
        )
        return run.fitted(best, rivals=tuple(others))

    def refit(self, data: Ratings, start: Raters, run: Fitting) -> Fitted:
        """Keep the pooling: a resample repeats tasks, so they would predict their own copies."""
        found = self._em(data, start.posteriors(data), start.pooling, self.max_iter)
        run.stages.append(found.stage)
        weights, confusion = Counts(data, found.posteriors).parameters(start.pooling)
        return run.fitted(replace(start, weights=weights, confusion=confusion, count=data.count))

    def doubts(self, fitted: Fitted, data: Ratings, run: Fitting) -> Iterable[str]:
        model: Raters = fitted.model
        crowd = np.einsum("w,wca->ca", model.answers, model.confusion)
        if (odd := np.flatnonzero(crowd.diagonal() < crowd.max(axis=0))).size:
            yield (
                f"The label of component {odd[0]} is given more often to the tasks of another "
                "component, so its name may not suit it. It may be no true label, but an answer "
                "such as 'cannot tell': make those answers gaps."
            )

    def checks(self, model: Any, data: Any, rng: np.random.Generator) -> Iterable[Check]:
        truth = drawn_components(model, data, rng)
        entries = data.counts.tocoo()
        (workers, given), true = np.divmod(entries.col, data.n_labels), truth[entries.row]
        chance = model.confusion[workers, true, true]
        residuals = ((given == true) - chance) / np.sqrt(chance * (1 - chance) + 1e-300)
        sizes, sums, squares = (
            np.bincount(entries.row, entries.data * residuals**power) for power in range(3)
        )
        products, pairs = sums**2 - squares, sizes * (sizes - 1)
        if pairs.any():
            correlation = products.sum() / pairs.sum()
            error = np.linalg.norm(products - correlation * pairs) / pairs.sum()
            meaning = (
                "The correlation between two workers' errors on one task. If it is large, some "
                "tasks are harder or workers copy each other, and the labels are less sure than "
                "they seem."
            )
            yield worst("shared errors", [(max(correlation, 0.0), error)], meaning)

    def _em(self, data: Ratings, posteriors: HostArray, pooling: Pooling, steps: int) -> _Optimum:
        """Judge each task by all others, until the posteriors settle (collapsed inference)."""
        step, settled = 0, False
        while step < steps and not settled:
            before, (posteriors, score) = posteriors, Counts(data, posteriors).step(pooling)
            # No objective need rise, but this distance is about what a step of plain EM gains.
            change = 4 * np.sum((np.sqrt(posteriors) - np.sqrt(before)) ** 2)
            step, settled = step + 1, change < self.tol * data.count
        return _Optimum(posteriors, score, FitStage("EM", settled, step))


def _named(data: Ratings, posteriors: HostArray) -> Counts:
    """Give each class the label that makes the most answers right, unless known labels name it."""
    counts = Counts(data, posteriors)
    if data.labels is not None:
        return counts
    return Counts(data, posteriors[:, linear_sum_assignment(counts.crowd, maximize=True)[1]])


def _with_known(data: Ratings, posteriors: HostArray) -> HostArray:
    if data.labels is None:
        return posteriors
    return np.where(data.labels[:, None] < 0, posteriors, np.eye(data.n_labels)[data.labels])


def _moment_posteriors(data: Ratings, run: Fitting) -> list[HostArray]:
    """Return the posteriors by the mean answers of three groups, if enough tasks have all three.

    The groups are the views of a multi-view model (Zhang, Chen, Zhou and Jordan, 2014).
    """
    k = data.n_labels
    if not 1 < k <= _MOST_LABELS:
        return []
    votes = data.pooled(three_groups(data.by_worker.sum(axis=0)), 3)
    totals = votes.sum(axis=2, keepdims=True)
    complete = totals.all(axis=(1, 2))
    views = votes[complete] / totals[complete]
    if len(views) < _TASKS_A_CELL * k * k or not np.ptp(views, axis=0).any(axis=1).all():
        return []
    moment = view_moment(Rows(views.reshape(-1, 3 * k)), lambda _, x: (x, None), [k] * 3, k)
    weights, means = estimate_views(moment, k, run.inner(), rough=True)
    order = linear_sum_assignment(np.sum(means, axis=0).T, maximize=True)[1]
    chances = np.maximum(np.stack(means, axis=1)[order], _LEAST_CHANCE)
    chances /= chances.sum(axis=2, keepdims=True)
    logs = np.log(chances).reshape(k, -1) @ votes.reshape(-1, 3 * k).T
    odds, total, _ = normalized(logs + np.log(weights[order] + 1e-300)[:, None])
    return [(odds / total).T]


def _design(data: Ratings) -> tuple[tuple[int, ...], int, bool]:
    """Return `triple`, `unlinked` and `has_labels`, as `Raters` describes them."""
    answered = (data.by_worker > 0).astype(np.int32).tocsc()
    triple = _triple(answered)
    # A worker's joint answers with one whose confusion matrix is known give their own.
    graph = scipy.sparse.block_array([[None, answered.T], [answered, None]])
    parts = connected_components(graph, directed=False)[1][: data.n_workers]
    unlinked = int((parts != parts[triple[0]]).sum()) if triple else 0
    return triple, unlinked, data.labels is not None


def _triple(answered: Any) -> tuple[int, ...]:
    """Return three workers who share many tasks, found greedily in `(tasks, workers)` flags."""
    for first in np.argsort(-answered.sum(axis=0), kind="stable")[:_BUSIEST]:
        workers, shared = [int(first)], answered[:, [first]].toarray()[:, 0]
        for _ in range(2):
            overlaps = answered.T @ shared
            overlaps[workers] = -1
            workers.append(int(overlaps.argmax()))
            shared = shared * answered[:, [workers[-1]]].toarray()[:, 0]
        if len(set(workers)) == 3 and shared.sum() >= _FEWEST_SHARED:
            return tuple(workers)
    return ()
