"""Fit two halves of the data apart: do they find the same components, and predict each other?"""

from typing import NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.solvers.base import Run
from polyad.trust.runs import each
from polyad.trust.study import F, Part, Study, matched

_SPLITS, _DECIDING_SPLITS = 3, 7
"""The most splits for a report, and for a choice among ranks, on which everything else depends."""

_LEAD = 2
"""A split near the mark can be unlucky, so they go on until passes or failures lead by so many
votes (Wald's test). A report rests on at least two."""


class Replication(NamedTuple):
    """What the halves say of a model."""

    split_half: HostArray
    """For each component, the least congruence among its partners in the halves and itself."""
    held_out: float
    """How each half's model does on the other, as a median too: see `Study.held_out`."""


def replicate(
    study: Study[F], fit: F, seed: int, run: Run, *, is_start: bool = False
) -> Replication:
    """Split the samples a few times. A seed fixes the splits.

    A fit that `is_start` may be a poor one. The halves are then compared with each other alone,
    and their congruences are sorted. Only the least then needs a lead.
    """
    study, rng = study.for_halves(), np.random.default_rng(seed)
    found, held_out = list[HostArray](), list[float]()
    for split in range(_DECIDING_SPLITS if is_start else _SPLITS):
        halves = study.halves(fit, rng)
        pairs = list(zip(halves, halves[::-1], strict=True))
        fits = each(_best_fit, pairs, run, f"split {split + 1}, half", study.is_threaded)
        unsound = [list(half.study.unsound(own)) for half, own in zip(halves, fits, strict=True)]
        between = study.congruences(*fits)
        between[unsound[0], :] = between[:, unsound[1]] = 0
        if is_start:
            scores = _told_from_twins(study, fits[0], matched(between)[1])
            found.append(np.sort(np.pad(scores, (0, len(study.shares(fit)) - len(scores)))))
        else:
            found.append(_with_the_whole(study, fit, fits, between))
        held_out.append(study.held_out(fits, [rest.study for _, rest in pairs], run))
        lead = np.abs(_votes(np.array(found), study.same_component).sum(axis=0))
        if run.expired or (lead[0] >= _LEAD if is_start else split and lead.min() >= _LEAD):
            break
    return Replication(np.median(found, axis=0), float(np.median(held_out)))


def likeness(study: Study[F], fit: F) -> HostArray:
    """Return each component's congruence with the most like other one of the same fit."""
    own = study.congruences(fit, fit)
    return np.asarray(np.max(own * (1 - np.eye(len(own))), axis=1, initial=0))


def _told_from_twins(study: Study[F], fit: F, scores: HostArray) -> HostArray:
    """Return 0 for a twin unless its partner lies within half the angle to its sibling."""
    like = likeness(study, fit)
    return np.where((like < study.same_component) | (4 * (1 - scores) < 1 - like), scores, 0)


def _votes(congruences: HostArray, mark: float) -> HostArray:
    """Return the logarithm of how much nearer to 1 each is than the mark, up to a whole lead."""
    nearer = (1 - mark) / np.maximum(1 - congruences, 1e-300)
    return np.asarray(np.clip(np.log(nearer), -_LEAD, _LEAD))


def _best_fit(pair: tuple[Part[F], Part[F]], run: Run) -> F:
    half, rest = pair
    return half.study.best_fit(half.start, rest.study, run)


def _with_the_whole(study: Study[F], fit: F, halves: list[F], between: HostArray) -> HostArray:
    (rows, first), (columns, second) = (matched(study.congruences(fit, half)) for half in halves)
    return np.asarray(np.min([between[rows, columns], first, second], axis=0))
