"""From an instrument's counts to comparable intensities: inner filter, blank and Raman units.

A sample becomes (counts · 10^((A_ex + A_em) / 2l) - blank) / area, for absorbances A measured in a
cell of l cm (Parker and Barnes, 1957; Lawaetz and Stedmon, 2009). The blank comes second, as in
drEEM, since a sample dims its own Raman band too.
"""

from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray, to_host
from polyad.fluorescence.wavelengths import SAME_GRID, nanometres, spectral_modes
from polyad.inputs.arrays import as_array
from polyad.inputs.given import Given
from polyad.inputs.sparse import is_sparse
from polyad.runtime.arguments import check_positive
from polyad.runtime.blocks import unmasked
from polyad.runtime.summaries import first_few
from polyad.runtime.warnings import warn
from polyad.tensors.labelled import Axis, as_labelled, with_labels

_RAMAN_EXCITATION, _RAMAN_EMISSION = 350.0, (371.0, 428.0)
"""The Raman peak of water that defines the unit, in nm."""

_MOST_ABSORBANCE = 1.5
"""Past this sum of the two absorbances in a 1 cm cell, the correction errs by over 5% (Kothawala
and others, 2013)."""

_PAST_RAYLEIGH = 15.0
"""The Raman band of water is more than this many nm from the excitation."""


class Corrections(NamedTuple):
    """What was done to `(samples, rows, columns)` matrices, so that new ones get the same."""

    emission: int
    """The mode of the emission: 1 or 2."""
    blank: HostArray | None = None
    area: float | None = None
    """That of the Raman peak."""
    is_area_of_blank: bool = False
    path_length: float | None = None
    """That of the absorbance's cell, in cm. None if the inner filter is not corrected."""
    absorbances: tuple[HostArray, HostArray] | None = None
    """Those of the fitted samples in 1 cm, at the rows' and at the columns' wavelengths."""

    def for_samples(
        self, tensor: Given, blank: Any = None, absorbance: Any = None
    ) -> "Corrections":
        """Return the steps for other samples, with their absorbance and perhaps another blank."""
        if absorbance is not None and self.path_length is None:
            raise ValueError("the model was fitted without absorbance, so new samples take none")
        if blank is not None and self.blank is None:
            raise ValueError("the model was fitted without a blank, so new samples take none")
        steps = self
        if blank is not None:
            values, grid = _oriented(blank, tensor.axes, self.emission)
            area = _raman_area(values, grid, self.emission) if self.is_area_of_blank else self.area
            steps = steps._replace(blank=_on_grid(values, grid, tensor.axes), area=area)
        if self.path_length is None:
            return steps
        if absorbance is None:
            raise ValueError(
                "the model corrects the inner filter, so new samples need their `absorbance` too"
            )
        return steps._replace(absorbances=_absorbances(absorbance, tensor.axes, self.path_length))

    def applied(self, tensor: Given) -> Given:
        """Return a corrected copy of the samples that these steps are for."""
        values = to_host(unmasked(as_array(tensor.data))).astype(float)
        if self.absorbances is not None:
            rows, columns = self.absorbances
            values *= 10 ** (rows / 2)[:, :, None]
            values *= 10 ** (columns / 2)[:, None, :]
        if self.blank is not None:
            values -= self.blank
        return tensor._replace(data=values / (self.area or 1.0))

    def descriptions(self) -> list[str]:
        """Return the steps in words."""
        steps = {
            "inner filter corrected": self.path_length is not None,
            "blank subtracted": self.blank is not None,
            f"in Raman units (an area of {self.area or 0:.4g})": self.area is not None,
        }
        return [step for step, is_used in steps.items() if is_used]


def plan_corrections(
    tensor: Given, blank: Any, absorbance: Any, raman_area: Any, path_length: Any
) -> Corrections | None:
    """Check the options of `CPDecomposition` against a tensor. None if there are no steps."""
    length = check_positive(path_length, "path_length")
    if length is not None and absorbance is None:
        raise ValueError("path_length is that of the absorbance's cell, so it needs `absorbance`")
    if blank is None and absorbance is None and raman_area is None:
        return None
    if len(tensor.axes) != 3 or is_sparse(tensor.data):
        raise ValueError(
            "`blank`, `absorbance` and raman_area need a dense tensor of samples by emission by "
            "excitation, labelled with wavelengths"
        )
    is_of_blank = isinstance(raman_area, str) and raman_area == "blank"
    if is_of_blank and blank is None:
        raise ValueError("raman_area='blank' needs `blank`, from which the peak is measured")
    emission, excitation = spectral_modes(tensor.labelled)
    if 0 in (emission, excitation):
        raise ValueError("the corrections need the samples in the first mode")
    steps = Corrections(
        emission,
        None if blank is None else np.zeros(0),
        None if is_of_blank else check_positive(raman_area, "raman_area"),
        is_of_blank,
        None if absorbance is None else length or 1.0,
    )
    return steps.for_samples(tensor, blank, absorbance)


def _oriented(
    blank: Any, axes: tuple[Axis, ...], emission: int
) -> tuple[HostArray, list[HostArray]]:
    """Return a blank with its rows and columns as the samples have them, and its wavelengths."""
    if labelled := as_labelled(with_labels(blank)):
        values, own = np.asarray(labelled.data, float), list(labelled.axes[-2:])
    else:
        values, own = np.asarray(blank, float), list(axes[1:])
    grid = [nanometres(axis) for axis in own]
    if values.ndim == 3 and len(values) == 1:
        values = values[0]
    if values.shape != tuple(map(len, grid)):
        raise ValueError(
            f"the blank must be one matrix on the samples' wavelengths, not of shape {values.shape}"
        )
    ways = [(values, grid), (values.T, grid[::-1])]
    lacks = [sum(np.sum(p < 0) for p in map(_places, way[1], axes[1:])) for way in ways]
    if lacks[0] != lacks[1]:
        return ways[bool(lacks[1] < lacks[0])]
    names = [axis.name for axis in own], [axis.name for axis in axes[1:]]
    if set(names[0]) == set(names[1]):
        return ways[names[0] != names[1]]
    # The grids are alike, so the Raman band decides: it lies at the longer wavelength.
    shift = np.subtract.outer(*grid) * (1 if emission == 1 else -1)
    ahead, behind = (np.nansum(values[side > _PAST_RAYLEIGH] ** 2) for side in (shift, -shift))
    return ways[bool(behind > ahead)]


def _places(own: HostArray, axis: Axis) -> HostArray:
    """Return where each wavelength of an axis is among some others, or -1."""
    wanted = nanometres(axis)
    distances = np.abs(wanted[:, None] - own)
    step = np.abs(np.diff(wanted)).min() if len(wanted) > 1 else 1.0
    return np.where(distances.min(axis=1) <= SAME_GRID * step, distances.argmin(axis=1), -1)


def _on_grid(values: HostArray, grid: list[HostArray], axes: tuple[Axis, ...]) -> HostArray:
    places = list(map(_places, grid, axes[1:]))
    for found, axis, own in zip(places, axes[1:], grid, strict=True):
        if found.min() < 0:
            raise ValueError(
                f"the blank is on another grid than the samples: it lacks the {axis.name} "
                f"{nanometres(axis)[found.argmin()]:g}, and has {len(own)} wavelengths from "
                f"{own.min():g} to {own.max():g} there. Measure it as they were, or interpolate it"
            )
    return np.asarray(values[np.ix_(*places)])


def _raman_area(values: HostArray, grid: list[HostArray], emission: int) -> float:
    """Integrate the blank's Raman peak, with straight lines between its wavelengths."""
    from scipy.interpolate import interpn  # a plain fit needs no SciPy

    (emitted, exciting), values = (grid, values) if emission == 1 else (grid[::-1], values.T)
    low, high = _RAMAN_EMISSION
    at = np.union1d([low, high], emitted[(low < emitted) & (emitted < high)])
    points = np.column_stack([at, np.full(len(at), _RAMAN_EXCITATION)])
    area = float(np.trapezoid(interpn((emitted, exciting), values, points, bounds_error=False), at))
    if not area > np.finfo(np.float32).eps * np.nanmax(np.abs(values)):
        raise ValueError(
            f"the blank has no Raman peak at an excitation of {_RAMAN_EXCITATION:g} nm and an "
            f"emission of {low:g} to {high:g} nm; give raman_area as a number"
        )
    return area


def _absorbances(table: Any, axes: tuple[Axis, ...], length: float) -> tuple[HostArray, HostArray]:
    """Return each sample's absorbance in 1 cm, at the rows' and at the columns' wavelengths."""
    if not hasattr(table, "columns") or not (own := nanometres(Axis("", table.index))).size:
        raise ValueError(
            "absorbance must be a DataFrame with a column for each sample, and wavelengths in nm "
            "as its index"
        )
    samples, columns = axes[0], {str(name).casefold(): j for j, name in enumerate(table.columns)}
    if len(columns) < table.shape[1]:
        raise ValueError("the absorbance has two columns of one name")
    if samples.labels is None:
        raise ValueError("absorbance is matched by name, but the samples have no labels")
    places = np.array([columns.get(str(name).casefold(), -1) for name in samples.labels])
    if places.min() < 0:
        raise ValueError(
            f"there is no absorbance for {_named(samples, places < 0)}; the first that there is "
            f"has the name {str(table.columns[0])!r}"
        )
    spectra = table.to_numpy(float)[own.argsort()][:, places].T / length
    rows, others = (_interpolated(np.sort(own), spectra, samples, axis) for axis in axes[1:])
    if (is_dark := rows.max(axis=1) + others.max(axis=1) > _MOST_ABSORBANCE).any():
        warn(
            f"The absorbance of {_named(samples, is_dark)} is too high for the inner filter to be "
            f"corrected well: two wavelengths add up to over {_MOST_ABSORBANCE} in 1 cm. Dilute "
            "them, or leave out the shortest wavelengths."
        )
    return rows, others


def _interpolated(own: HostArray, spectra: HostArray, samples: Axis, axis: Axis) -> HostArray:
    wanted = nanometres(axis)
    found = np.full((len(spectra), len(wanted)), np.nan)
    for row, spectrum in zip(found, spectra, strict=True):
        if (seen := np.isfinite(spectrum)).any():
            row[:] = np.interp(wanted, own[seen], spectrum[seen], left=np.nan, right=np.nan)
    if (is_short := np.isnan(found)).any():
        raise ValueError(
            f"the absorbance of {_named(samples, is_short.any(axis=1))} does not reach the "
            f"{axis.name} {wanted[is_short.any(axis=0)][0]:g}; leave out such wavelengths"
        )
    return found


def _named(samples: Axis, flags: HostArray) -> str:
    return first_few(map(samples.label, np.flatnonzero(flags)))
