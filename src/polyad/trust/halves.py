"""Fit two halves of the data apart: do they find the same components, and predict each other?"""

from collections.abc import Iterator
from typing import Generic, NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.solvers.base import Run
from polyad.trust.runs import each
from polyad.trust.study import F, Part, Study, matched

_SPLITS, _DECIDING_SPLITS = (2, 1), (1,) * 7
"""The splits of each turn: for a report, and for a choice of rank, on which all else depends."""

_LEAD = 2
"""A split near the mark can be unlucky, so they go on until passes or failures lead by so many
votes (Wald's test). A report rests on at least two."""


class Replication(NamedTuple):
    """What the halves say of a model."""

    split_half: HostArray
    """For each component, the least congruence among its partners in the halves and itself."""
    held_out: float
    """How each half's model does on the other: see `Study.held_out`."""


def replicate(study: Study[F], fit: F, seed: int, run: Run) -> Replication:
    """Split the samples a few times, and find each component in both halves."""
    study, found = study.for_halves(), list[HostArray]()
    splits = _Splits(study, fit, seed, run)
    for halves, between in splits.fitted(*_SPLITS):
        (rows, first), (columns, second) = (matched(study.congruences(fit, own)) for own in halves)
        found.append(np.min([between[rows, columns], first, second], axis=0))
        if len(found) > 1 and _leads(found, study.same_component).min() >= _LEAD:
            break
    return Replication(np.median(found, axis=0), splits.held_out)


def compare_halves(study: Study[F], start: F, seed: int, run: Run) -> Replication:
    """Compare halves with each other alone, since the fit that starts them may be a poor one.

    Their congruences are sorted, and only the least needs a lead. A seed fixes the splits.
    """
    study, found = study.for_halves(), list[HostArray]()
    splits = _Splits(study, start, seed, run)
    for halves, between in splits.fitted(*_DECIDING_SPLITS):
        scores = _told_from_twins(study, halves[0], matched(between)[1])
        found.append(np.sort(np.pad(scores, (0, len(study.shares(start)) - len(scores)))))
        if _leads(found, study.same_component)[0] >= _LEAD:
            break
    return Replication(np.median(found, axis=0), splits.held_out)


class _Splits(Generic[F]):
    """Random splits, of which the first gives `held_out`: each sample is predicted once."""

    def __init__(self, study: Study[F], fit: F, seed: int, run: Run) -> None:
        self.study, self.fit, self.rng, self.run = study, fit, np.random.default_rng(seed), run

    def fitted(self, *counts: int) -> Iterator[tuple[list[F], HostArray]]:
        """Yield the fits of each split's halves and their congruences, so many splits at a time."""
        study, run = self.study, self.run
        for turn, count in enumerate(counts):
            parts = [half for _ in range(count) for half in study.halves(self.fit, self.rng)]
            pairs = [(part, parts[j ^ 1]) for j, part in enumerate(parts)]
            fits = each(_best_fit, pairs, run, "half", study.is_threaded)
            if not turn:
                self.held_out = study.held_out(fits[:2], [parts[1].study, parts[0].study], run)
            unsound = [list(part.study.unsound(own)) for part, own in zip(parts, fits, strict=True)]
            for j in range(0, len(fits), 2):
                between = study.congruences(fits[j], fits[j + 1])
                between[unsound[j], :] = between[:, unsound[j + 1]] = 0
                yield fits[j : j + 2], between
            if run.expired:
                return


def likeness(study: Study[F], fit: F) -> HostArray:
    """Return each component's congruence with the most like other one of the same fit."""
    own = study.congruences(fit, fit)
    return np.asarray(np.max(own * (1 - np.eye(len(own))), axis=1, initial=0))


def _told_from_twins(study: Study[F], fit: F, scores: HostArray) -> HostArray:
    """Return 0 for a twin unless its partner lies within half the angle to its sibling."""
    like = likeness(study, fit)
    return np.where((like < study.same_component) | (4 * (1 - scores) < 1 - like), scores, 0)


def _leads(congruences: list[HostArray], mark: float) -> HostArray:
    """A split votes by the logarithm of how much nearer to 1 it is than the mark, up to a lead."""
    nearer = (1 - mark) / np.maximum(1 - np.array(congruences), 1e-300)
    return np.asarray(np.abs(np.clip(np.log(nearer), -_LEAD, _LEAD).sum(axis=0)))


def _best_fit(pair: tuple[Part[F], Part[F]], run: Run) -> F:
    half, rest = pair
    return half.study.best_fit(half.start, rest.study, run)
