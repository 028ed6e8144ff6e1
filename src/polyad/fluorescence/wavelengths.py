"""Which modes of a tensor hold the emission and the excitation."""

from typing import Any

import numpy as np

from polyad.algebra.namespace import HostArray, to_host
from polyad.inputs.arrays import as_array
from polyad.inputs.modes import modes_of
from polyad.inputs.sparse import is_sparse, listed_entries
from polyad.runtime.blocks import is_dask, unmasked
from polyad.tensors.labelled import Axis, LabelledTensor

DARK_BELOW = 40.0
"""Emission this many nm below the excitation is dark, and is kept: if it is hidden, a component can
grow there without bound. Nearer than that, the product of two overlapping spectra is not yet 0."""

SAME_GRID = 0.1
"""Wavelengths agree if they differ by less than this share of a step. An instrument reports where
its monochromator really stood, such as 232.03 for 232."""

_BASELINE, _BRIGHTER = 0.1, 4.0
"""The quantile of the light that is taken for the baseline, and the ratio of the sums of squares
above it from which one side of the Rayleigh band is clearly the lit one."""

_SHORTEST, _LONGEST = 150, 2000
"""Labels outside this range cannot be the nanometres of a fluorometer."""


def spectral_modes(
    tensor: LabelledTensor, emission: Any = None, excitation: Any = None
) -> list[int]:
    """Return the modes of emission and of excitation."""
    axes = tensor.axes
    spectral = [mode for mode, axis in enumerate(axes) if nanometres(axis).size]
    found: list[int | None] = []
    for option, given in (("emission", emission), ("excitation", excitation)):
        named = [j for j in spectral if axes[j].name.casefold().startswith(option[:2])]
        modes = named if given is None else modes_of([given], axes, option)
        found.append(modes[0] if len(modes) == 1 else None)
    rest = sorted(set(spectral) - set(found))
    if len(rest) == found.count(None) == 2:
        return _by_light(tensor, *rest)
    if len(rest) == found.count(None):
        found = [rest[0] if mode is None else mode for mode in found]
    chosen = [mode for mode in found if mode is not None and mode in spectral]
    if len(set(chosen)) < 2:
        raise ValueError(
            "fluorescence needs one mode of emission and one of excitation, labelled with "
            f"wavelengths in nm; of {[axis.name for axis in axes]}, such labels are in "
            f"{[axes[j].name for j in spectral] or 'none'}"
        )
    return chosen


def _by_light(tensor: LabelledTensor, first: int, second: int) -> list[int]:
    """Order two modes as emission and excitation: light is emitted at the longer wavelength."""
    axes, light = tensor.axes, _total_light(tensor, first, second)
    shift = np.subtract.outer(nanometres(axes[first]), nanometres(axes[second]))
    sides = shift > DARK_BELOW, shift < -DARK_BELOW
    if sides[0].any() and sides[1].any():  # a baseline lies on both sides
        light = np.maximum(light - np.quantile(light[sides[0] | sides[1]], _BASELINE), 0)
    ahead, behind = (np.sum(light[side] ** 2) for side in sides)
    if max(ahead, behind) > _BRIGHTER * min(ahead, behind):
        return [first, second] if ahead > behind else [second, first]
    raise ValueError(
        f"it is not clear which of {axes[first].name!r} and {axes[second].name!r} is the "
        "emission, since neither side of the Rayleigh band is dark; name the modes 'emission' and "
        "'excitation'"
    )


def _total_light(tensor: LabelledTensor, first: int, second: int) -> HostArray:
    """Return the sum of the observed entries at each pair of slices of two modes, in order."""
    if is_sparse(tensor.data):
        coords, values, shape = listed_entries(tensor.data)
        total = np.zeros((shape[first], shape[second]))
        np.add.at(total, (coords[first], coords[second]), np.nan_to_num(values.real))
        return total
    data = unmasked(as_array(tensor.data))
    others = tuple(mode for mode in range(data.ndim) if mode not in (first, second))
    sums = np.nansum(data if is_dask(data) else to_host(data), axis=others)
    return np.asarray(np.nan_to_num(np.asarray(sums).real, posinf=0, neginf=0), float)


def nanometres(axis: Axis) -> HostArray:
    """Return a mode's labels as numbers, or nothing if they cannot be wavelengths."""
    try:
        values = np.asarray([] if axis.labels is None else axis.labels, dtype=float)
    except (TypeError, ValueError):
        return np.empty(0)
    return values if np.all((values >= _SHORTEST) & (values <= _LONGEST)) else np.empty(0)
