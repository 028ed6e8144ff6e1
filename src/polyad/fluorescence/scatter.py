"""Where scattered light hides the fluorescence in excitation-emission matrices."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray, to_host
from polyad.inputs.arrays import as_array
from polyad.inputs.modes import modes_of
from polyad.inputs.sparse import is_sparse, listed_entries
from polyad.runtime.arguments import check_positive
from polyad.runtime.blocks import is_dask, unmasked
from polyad.tensors.labelled import Axis, LabelledTensor, as_labelled

_WATER_SHIFT = 3400e-7
"""Raman scatter by the O-H stretch of water loses 3400 waves a centimetre, here in 1/nm."""

_DARK_BELOW = 40.0
"""Emission this many nm below the excitation is dark, and is kept: if it is hidden, a component can
grow there without bound. Nearer than that, the product of two overlapping spectra is not yet 0."""

_BASELINE, _BRIGHTER = 0.1, 4.0
"""The quantile of the light that is taken for the baseline, and the ratio of the sums of squares
above it from which one side of the Rayleigh band is clearly the lit one."""

_SHORTEST, _LONGEST = 150, 2000
"""Labels outside this range cannot be the nanometres of a fluorometer."""


def scatter_mask(
    tensor: Any,
    width: float = 15.0,
    *,
    raman: float | None = None,
    emission: int | str | None = None,
    excitation: int | str | None = None,
) -> HostArray:
    """Return a `mask` for `decompose` that hides Rayleigh and Raman scatter.

    Rayleigh scatter lies where the emission wavelength is once or twice the excitation's, and the
    Raman scatter of water follows both bands at a longer one. The 40 nm of emission below the
    excitation are hidden too. The dark corner beyond them is kept, since it holds the ends of the
    spectra at zero. A mask cannot fill gaps there, as `CPDecomposition(scatter=...)` does.

    Parameters
    ----------
    tensor : xarray, or a labelled tensor from `polyad.io.read_tensor`
        Two of its modes have wavelengths in nm as labels.
    width : float
        Hide this many nm on each side of the Rayleigh bands.
    raman : float, optional
        The same for the Raman bands; by default `width`. Give 0 if a blank was subtracted.
    emission, excitation : mode, optional
        By default they are the modes whose names begin with "em" and "ex", or else the two that
        hold wavelengths, of which the emission has the longer ones where there is light.

    Returns
    -------
    boolean array of the tensor's shape
        True is observed. It is a read-only view of one matrix.

    Examples
    --------
    >>> import numpy as np, polyad, xarray as xr
    >>> nm = {"sample": [1], "emission": [300, 335, 400, 600], "excitation": [300]}
    >>> polyad.scatter_mask(xr.DataArray(np.ones((1, 4, 1)), nm)).ravel().tolist()
    [False, False, True, False]
    """
    regions = scatter_regions(tensor, width, raman, emission, excitation)
    return np.broadcast_to(regions.observed, tensor.shape)


class Regions(NamedTuple):
    """Flags for the pairs of wavelengths, which broadcast to the tensor."""

    observed: HostArray
    """False where there is scatter."""
    dark: HostArray
    """True where the emission is so far below the excitation that there is no light."""


def scatter_regions(
    tensor: Any, width: float, raman: float | None, emission: Any = None, excitation: Any = None
) -> Regions:
    """Do `scatter_mask`, and find the dark corner too."""
    if (labelled := as_labelled(tensor)) is None:
        raise ValueError(
            "scatter is found from wavelengths, but the tensor has no labels; pass an xarray, or "
            "read a file that has them"
        )
    rayleigh = check_positive(width, "the width of the scatter") or 0.0
    raman = 0.0 if raman == 0 else check_positive(raman, "raman") or rayleigh
    emitted, exciting = (
        _along(labelled.axes, mode) for mode in _spectral_modes(labelled, emission, excitation)
    )
    dark = emitted < exciting - max(rayleigh, _DARK_BELOW)
    observed = (emitted > exciting + rayleigh) | dark
    observed &= np.abs(emitted - 2 * exciting) > rayleigh
    for diffraction_order in (1, 2) if raman else ():
        observed &= np.abs(emitted - diffraction_order / (1 / exciting - _WATER_SHIFT)) > raman
    return Regions(observed, dark)


def _spectral_modes(tensor: LabelledTensor, emission: Any, excitation: Any) -> list[int]:
    """Return the modes of emission and of excitation."""
    axes = tensor.axes
    spectral = [mode for mode, axis in enumerate(axes) if _nanometres(axis).size]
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
            "scatter needs one mode of emission and one of excitation, labelled with wavelengths "
            f"in nm; of {[axis.name for axis in axes]}, such labels are in "
            f"{[axes[j].name for j in spectral] or 'none'}"
        )
    return chosen


def _by_light(tensor: LabelledTensor, first: int, second: int) -> list[int]:
    """Order two modes as emission and excitation: light is emitted at the longer wavelength."""
    axes, light = tensor.axes, _total_light(tensor, first, second)
    shift = np.subtract.outer(_nanometres(axes[first]), _nanometres(axes[second]))
    sides = shift > _DARK_BELOW, shift < -_DARK_BELOW
    if sides[0].any() and sides[1].any():  # a baseline lies on both sides
        light = np.maximum(light - np.quantile(light[sides[0] | sides[1]], _BASELINE), 0)
    ahead, behind = (np.sum(light[side] ** 2) for side in sides)
    if max(ahead, behind) > _BRIGHTER * min(ahead, behind):
        return [first, second] if ahead > behind else [second, first]
    raise ValueError(
        f"scatter cannot tell which of {axes[first].name!r} and {axes[second].name!r} is the "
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


def _along(axes: Sequence[Axis], mode: int) -> HostArray:
    return _nanometres(axes[mode]).reshape([-1 if j == mode else 1 for j in range(len(axes))])


def _nanometres(axis: Axis) -> HostArray:
    """Return a mode's labels as numbers, or nothing if they cannot be wavelengths."""
    try:
        values = np.asarray([] if axis.labels is None else axis.labels, dtype=float)
    except (TypeError, ValueError):
        return np.empty(0)
    return values if np.all((values >= _SHORTEST) & (values <= _LONGEST)) else np.empty(0)
