"""Where scattered light hides the fluorescence in excitation-emission matrices."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.fluorescence.wavelengths import DARK_BELOW, nanometres, spectral_modes
from polyad.runtime.arguments import check_positive
from polyad.tensors.labelled import Axis, as_labelled

_WATER_SHIFT = 3400e-7
"""Raman scatter by the O-H stretch of water loses 3400 waves a centimetre, here in 1/nm."""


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
        _along(labelled.axes, mode) for mode in spectral_modes(labelled, emission, excitation)
    )
    dark = emitted < exciting - max(rayleigh, DARK_BELOW)
    observed = (emitted > exciting + rayleigh) | dark
    observed &= np.abs(emitted - 2 * exciting) > rayleigh
    for diffraction_order in (1, 2) if raman else ():
        observed &= np.abs(emitted - diffraction_order / (1 / exciting - _WATER_SHIFT)) > raman
    return Regions(observed, dark)


def _along(axes: Sequence[Axis], mode: int) -> HostArray:
    return nanometres(axes[mode]).reshape([-1 if j == mode else 1 for j in range(len(axes))])
