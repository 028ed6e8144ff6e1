"""The rules of extrapolated alternating least squares, for its array and compiled forms alike."""

import sys
from typing import NamedTuple

_FIRST_PUSH, _PUSH_GROWTH, _PUSH_CUT, _CEILING_GROWTH = 0.4, 1.1, 1.5, 1.03
"""The extrapolation's parameters, near those that Ang, Cohen, Gillis and Hien recommend."""

PROXIMAL, LEAST_DIAGONAL = 1e-12, 1e-6
"""A proximal term keeps singular systems solvable and, unlike a ridge, biases nothing. These are
its share of the diagonal, and the diagonal that is assumed for a term that has died."""

MOST_SHRINKING = 16
"""While a ridge fades, it adds at most this multiple of a diagonal entry. A term that it would kill
then goes on as a power iteration in the residual, and grows once it has found something there."""

LEAST_ENTRY = 1e-12
"""Nonnegative updates keep entries above this, since a column of zeros could never return."""


class Progress(NamedTuple):
    """What a descent carries from one sweep to the next, besides its factors."""

    push: float = _FIRST_PUSH
    ceiling: float = 1.0
    objective: float = sys.float_info.max
    least: float = sys.float_info.max
    loss: float = sys.float_info.max
    """The last objective; the least so far, and its squared residual."""
    before: float = sys.float_info.max
    """The least objective when the step began."""
    calm: int = 0
    """The steps in a row that have gained too little. Two are convergence."""


def after_sweep(
    old: Progress,
    objective: float,
    loss: float,
    is_fading: bool,
    ends_step: bool,
    tol: float,
    floor: float,
) -> tuple[Progress, bool, bool]:
    """Return the progress, whether the sweep is the best so far, and whether it overshot."""
    is_best, has_risen = objective < old.least + floor or is_fading, objective > old.objective
    least, loss = (objective, loss) if is_best else (old.least, old.loss)
    if has_risen:
        push, ceiling = old.push / _PUSH_CUT, old.push
    else:
        push = min(old.ceiling, _PUSH_GROWTH * old.push)
        ceiling = min(1.0, _CEILING_GROWTH * old.ceiling)
    before, calm = old.before, old.calm
    if ends_step:  # a sweep that overshoots gains nothing either, but is no sign of rest
        is_calm = max(before, objective) - least <= tol * least + floor and not is_fading
        before, calm = least, calm + 1 if is_calm else 0
    return Progress(push, ceiling, objective, least, loss, before, calm), is_best, has_risen
