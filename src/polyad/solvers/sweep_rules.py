"""The rules of extrapolated alternating least squares, for its array and compiled forms alike."""

FIRST_PUSH, _PUSH_GROWTH, _PUSH_CUT, _CEILING_GROWTH = 0.4, 1.1, 1.5, 1.03
"""The extrapolation's parameters, near those that Ang, Cohen, Gillis and Hien recommend."""

PROXIMAL, LEAST_DIAGONAL = 1e-12, 1e-6
"""A proximal term keeps singular systems solvable and, unlike a ridge, biases nothing. These are
its share of the diagonal, and the diagonal that is assumed for a term that has died."""

MOST_SHRINKING = 16
"""While a ridge fades, it adds at most this multiple of a diagonal entry. A term that it would kill
then goes on as a power iteration in the residual, and grows once it has found something there."""

LEAST_ENTRY = 1e-12
"""Nonnegative updates keep entries above this, since a column of zeros could never return."""


def adapted_push(push: float, ceiling: float, has_risen: bool) -> tuple[float, float]:
    """Return the next push and its ceiling, after a sweep in which the objective rose or not."""
    if has_risen:
        return push / _PUSH_CUT, push
    return min(ceiling, _PUSH_GROWTH * push), min(1.0, _CEILING_GROWTH * ceiling)
