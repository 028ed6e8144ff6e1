"""Fit two halves of the data apart: do they find the same components, and predict each other?"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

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
    """How each half's model does on the other, as a median too: see `Study.held_out`."""


def replicate(study: Study[F], fit: F, seed: int, run: Run) -> Replication:
    """Split the samples a few times, and find each component in both halves."""
    study, found = study.for_halves(), list[Replication]()
    for halves, between, held_out in _splits(study, fit, _SPLITS, seed, run):
        (rows, first), (columns, second) = (matched(study.congruences(fit, own)) for own in halves)
        found.append(Replication(np.min([between[rows, columns], first, second], axis=0), held_out))
        if len(found) > 1 and _leads(found, study.same_component).min() >= _LEAD:
            break
    return _median(found)


def compare_halves(study: Study[F], start: F, seed: int, run: Run) -> Replication:
    """Compare halves with each other alone, since the fit that starts them may be a poor one.

    Their congruences are sorted, and only the least needs a lead. A seed fixes the splits.
    """
    study, found = study.for_halves(), list[Replication]()
    for halves, between, held_out in _splits(study, start, _DECIDING_SPLITS, seed, run):
        scores = _told_from_twins(study, halves[0], matched(between)[1])
        scores = np.pad(scores, (0, len(study.shares(start)) - len(scores)))
        found.append(Replication(np.sort(scores), held_out))
        if _leads(found, study.same_component)[0] >= _LEAD:
            break
    return _median(found)


def _splits(
    study: Study[F], fit: F, turns: Sequence[int], seed: int, run: Run
) -> Iterator[tuple[list[F], HostArray, float]]:
    """Yield the fits of each split's halves, their congruences, and how they predict each other."""
    rng = np.random.default_rng(seed)
    for count in turns:
        parts = [half for _ in range(count) for half in study.halves(fit, rng)]
        pairs = [(part, parts[j ^ 1]) for j, part in enumerate(parts)]
        fits = each(_best_fit, pairs, run, "half", study.is_threaded)
        unsound = [list(part.study.unsound(own)) for part, own in zip(parts, fits, strict=True)]
        for j in range(0, len(fits), 2):
            halves, others = fits[j : j + 2], [parts[j + 1].study, parts[j].study]
            between = study.congruences(*halves)
            between[unsound[j], :] = between[:, unsound[j + 1]] = 0
            yield halves, between, study.held_out(halves, others, run)
        if run.expired:
            return


def _median(found: list[Replication]) -> Replication:
    split_half, held_out = (np.median(values, axis=0) for values in zip(*found, strict=True))
    return Replication(split_half, float(held_out))


def likeness(study: Study[F], fit: F) -> HostArray:
    """Return each component's congruence with the most like other one of the same fit."""
    own = study.congruences(fit, fit)
    return np.asarray(np.max(own * (1 - np.eye(len(own))), axis=1, initial=0))


def _told_from_twins(study: Study[F], fit: F, scores: HostArray) -> HostArray:
    """Return 0 for a twin unless its partner lies within half the angle to its sibling."""
    like = likeness(study, fit)
    return np.where((like < study.same_component) | (4 * (1 - scores) < 1 - like), scores, 0)


def _leads(found: list[Replication], mark: float) -> HostArray:
    """A split votes by the logarithm of how much nearer to 1 it is than the mark, up to a lead."""
    nearer = (1 - mark) / np.maximum(1 - np.array([split.split_half for split in found]), 1e-300)
    return np.asarray(np.abs(np.clip(np.log(nearer), -_LEAD, _LEAD).sum(axis=0)))


def _best_fit(pair: tuple[Part[F], Part[F]], run: Run) -> F:
    half, rest = pair
    return half.study.best_fit(half.start, rest.study, run)
