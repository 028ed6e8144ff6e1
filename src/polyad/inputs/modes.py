"""Modes that a caller gives by number or by name."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import Any

from polyad.tensors.labelled import Axis


def mode_number(mode: Any, axes: Sequence[Axis], option: str) -> int:
    """Return a mode that is given by its number, which may be negative, or by its name."""
    names = [axis.name for axis in axes]
    if isinstance(mode, str):
        if mode not in names:
            known = f"its modes are {names}" if names else "its modes have numbers, but no names"
            raise ValueError(f"{option} names the mode {mode!r}, which the tensor lacks: {known}")
        return names.index(mode)
    if isinstance(mode, bool) or not isinstance(mode, Integral):
        raise TypeError(f"{option} must give a mode by its number or its name, not as {mode!r}")
    return int(mode)


def check_modes(modes: Any, axes: Sequence[Axis], option: str) -> list[int]:
    """Return the numbers of a list of modes."""
    if isinstance(modes, str) or not isinstance(modes, Iterable):
        raise TypeError(f"{option} must list modes, such as (0, 2), not {modes!r}")
    return [mode_number(mode, axes, option) for mode in modes]


def modes_of(modes: Any, axes: Sequence[Axis], option: str) -> tuple[int, ...]:
    """Return listed modes as sorted numbers from 0, given an axis for each of the tensor's."""
    given, order = check_modes(modes, axes, option), len(axes)
    for mode in given:
        if not -order <= mode < order:
            raise ValueError(f"{option} names mode {mode}, which a tensor of order {order} lacks")
    return tuple(sorted({mode % order for mode in given}))
