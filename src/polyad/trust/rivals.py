"""Other optima that fit about as well, and the components that they put in doubt."""

from collections.abc import Iterable
from typing import Generic, NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.solvers.base import Run
from polyad.trust.study import F, Study

RIVALLED = "another optimum, which fits about as well, has other components in their place"

_TIE_LEVEL = 0.025
"""Unless a rival is worse at this level, one new set of samples in twelve or more prefers it."""


class Rival(NamedTuple, Generic[F]):
    """Another optimum, and the components of the fit that it lacks."""

    fit: F
    lacks: tuple[int, ...]


def nearest(study: Study[F], fit: F, other: F, run: Run) -> Rival[F]:
    """Return another fit to the same samples, without its spares if it then has more in common.

    A spare component can go anywhere, and may split a sound one or draw several aside. That casts
    no doubt on them if they come back once the spare is taken away.
    """
    if len(lacks := study.lacking(fit, other)) > 1:
        smaller = study.without_spares(other, run)
        if len(fewer := study.lacking(fit, smaller)) < len(lacks):
            return Rival(smaller, fewer)
    return Rival(other, lacks)


def as_rival(study: Study[F], fit: F, other: F, run: Run, lean: F | None = None) -> Rival[F] | None:
    """Return another optimum if it lacks some component, and fits about as well as `lean`."""
    is_rival = study.lacking(fit, other) and study.fits_as_well(other, lean or fit)
    return nearest(study, fit, other, run) if is_rival else None


def rivals_among(
    study: Study[F], fit: F, others: Iterable[F], run: Run, lean: F | None = None
) -> list[Rival[F]]:
    """Return the other optima that lack some component and fit about as well, each once."""
    found: list[Rival[F]] = []
    for other in others:
        rival = as_rival(study, fit, other, run, lean)
        if rival and all(study.lacking(known.fit, rival.fit) for known in found):
            found.append(rival)
    return found


def doubted(rivals: Iterable[Rival[F]]) -> dict[int, str]:
    """Return the reason to doubt each component that some rival lacks."""
    return {component: RIVALLED for rival in rivals for component in rival.lacks}


def least_agreement(study: Study[F], fit: F, rivals: Iterable[Rival[F]]) -> HostArray:
    """Return each component's congruence with its partner in the rival that differs most there."""
    agreements = [study.agreement(fit, rival.fit) for rival in rivals]
    return np.asarray(np.min([np.ones(len(study.shares(fit))), *agreements], axis=0))


def may_be_chance(excess: float, deviation: float, count: float) -> bool:
    """Whether a rival's excess loss on some samples may be chance (Vuong's test)."""
    from scipy.special import stdtrit  # a plain fit needs no SciPy

    return bool(excess <= stdtrit(max(count - 1, 1), 1 - _TIE_LEVEL) * deviation)
