"""Correct fluorescence, cut out scatter, centre across a mode and scale within one.

The last two are those of Bro and Smilde (2003). What was computed from all samples is kept, and
new samples get the same; what each sample gets from its own entries is computed anew.
"""

import math
from collections.abc import Callable, Mapping
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, cast

import numpy as np

from polyad.algebra.namespace import HostArray, like, namespace, to_host
from polyad.fluorescence.corrections import Corrections
from polyad.fluorescence.scatter import scatter_regions
from polyad.inputs.arrays import as_array, checked_mask
from polyad.inputs.checked import checked_weights, floating
from polyad.inputs.given import Given
from polyad.inputs.modes import modes_of
from polyad.inputs.prepare import is_implicit
from polyad.inputs.sparse import densified, is_sparse, listed_entries
from polyad.multiway.cp.structure import TUNED_SHAPES, check_groups
from polyad.runtime.blocks import is_dask, unmasked
from polyad.runtime.limits import require_memory
from polyad.tensors.labelled import Axis, numbered_axes

_ROUNDINGS = 100
"""A centred slice within this many roundings of its mean is constant, and is not scaled up."""

_BYTES_A_FIBRE = 24.0
"""The sum, the count and the mean of each."""


class Preprocessing(NamedTuple):
    """What is done to a tensor before it is fitted. The arrays broadcast to it."""

    center: int | None = None
    scale: int | None = None
    observed: HostArray | None = None
    """False where there is scatter."""
    offsets: HostArray | None = None
    """The means, if they are across the first mode or the samples."""
    scales: HostArray | None = None
    """The root mean square of each slice."""
    dark: HostArray | None = None
    """True where there is no light, so that a gap there is 0."""
    corrections: Corrections | None = None

    def applied(self, tensor: Given, along: int) -> tuple[Given, "Preprocessing"]:
        """Return a prepared copy of the samples along a mode, and the steps that they got."""
        tensor = self.corrections.applied(tensor) if self.corrections else tensor
        data, mask, weights, _, absent, _ = tensor
        is_listed = absent == "missing"
        if is_sparse(data) and not is_listed and self._fills_zeros:
            data = densified(data, "centring, or cutting out scatter,")
        entries = _List(data, is_listed) if is_sparse(data) else _Array(data)
        if self.dark is not None and not is_sparse(weights):
            given = np.ones(1) if weights is None else checked_weights(weights, entries.shape)
            entries.fill(_known_zeros(entries.observed(), self.dark) & np.isfinite(given))
        entries.hide(checked_mask(mask, entries.shape), self.observed)
        if weights is not None and not is_sparse(weights):
            entries.hide(checked_weights(weights, entries.shape) != 0)
        steps = self._standardise(entries, along)
        return tensor._replace(data=entries.tensor()), steps

    @property
    def _fills_zeros(self) -> bool:
        return self.center is not None or self.observed is not None

    def _standardise(self, entries: "_Array | _List", along: int) -> "Preprocessing":
        """Centre, then scale. In one and the same mode scaling undoes centring, so goes first."""
        offsets = self.offsets if self.center == along else None
        scales = None if self.scale == along else self.scales
        modes, floor = range(len(entries.shape)), 0.0
        for step in ("scale", "center") if self.center == self.scale else ("center", "scale"):
            if step == "center" and self.center is not None:
                offsets = entries.means((self.center,)) if offsets is None else offsets
                entries.update(np.subtract, offsets)
                floor = _ROUNDINGS * entries.rounding * np.abs(offsets)
            if step == "scale" and self.scale is not None:
                if scales is None:
                    others = tuple(mode for mode in modes if mode != self.scale)
                    sizes = np.sqrt(entries.means(others, squares=True))
                    least = np.max(floor, axis=others, keepdims=True) if np.ndim(floor) else 0.0
                    scales = np.where(sizes > least, sizes, 1.0)
                entries.update(np.divide, scales)
        return self._replace(offsets=offsets if self.center in (0, along) else None, scales=scales)

    def for_samples(
        self, tensor: Given, along: int, blank: Any, absorbance: Any
    ) -> "Preprocessing":
        """Return the steps for new samples, with their absorbance and perhaps another blank."""
        if along and (self.corrections or self.observed is not None):
            raise ValueError("scatter and corrections need the samples in the first mode")
        lacks_scales = self.scale not in (None, along) and self.scales is None
        if lacks_scales or (self.center == along and self.offsets is None):
            raise ValueError("this file lacks the means or the scales for new samples; fit again")
        corrections = (self.corrections or Corrections(1)).for_samples(tensor, blank, absorbance)
        return self._replace(corrections=self.corrections and corrections)

    def undone(self, tensor: HostArray) -> HostArray:
        """Undo the centring and the scaling that all slices of the first mode share."""
        tensor = tensor * self.scales if self.scale and self.scales is not None else tensor
        return tensor if self.center or self.offsets is None else tensor + self.offsets

    def description(self, axes: tuple[Axis, ...]) -> str:
        """Return the steps in words."""
        steps = {"centred across": self.center, "scaled within": self.scale}
        words = [f"{step} {axes[mode].name}" for step, mode in steps.items() if mode is not None]
        words = words[::-1] if self.center == self.scale else words
        if self.observed is not None:
            words.insert(0, f"scatter cut out ({1 - self.observed.mean():.0%} of the entries)")
        return ", then ".join((self.corrections.descriptions() if self.corrections else []) + words)


def preprocess(
    tensor: Given,
    center: Any,
    scale: Any,
    scatter: Any,
    corrections: Corrections | None,
    options: Mapping[str, Any],
) -> tuple[Given, Preprocessing | None]:
    """Check the steps against a tensor and the options of its fit. Return it prepared, and them."""
    if center is None and scale is None and scatter is None and corrections is None:
        return tensor, None
    if is_implicit(data := tensor.data):
        raise ValueError("center, scale and scatter need measured entries, not a moment or a model")
    order = len((data if hasattr(data, "shape") else as_array(data)).shape)
    axes = tensor.axes or numbered_axes(order)
    steps = Preprocessing(
        None if center is None else modes_of([center], axes, "center")[0],
        None if scale is None else modes_of([scale], axes, "scale")[0],
        corrections=corrections,
    )
    _check_compatible(steps, axes, options)
    if scatter is not None:
        observed, dark = _scatter_regions(tensor, scatter)
        steps = steps._replace(observed=observed, dark=dark)
    return steps.applied(tensor, *modes_of([options.get("sample_mode") or 0], axes, "sample_mode"))


def _scatter_regions(tensor: Given, scatter: Any) -> tuple[HostArray, HostArray]:
    widths = scatter if isinstance(scatter, tuple | list) else (scatter, None)
    if len(widths) != 2:
        raise ValueError(f"scatter is a width in nm, or Rayleigh's and Raman's, not {scatter!r}")
    observed, dark = scatter_regions(tensor.labelled, *widths)
    if len(observed) > 1:
        raise ValueError("scatter needs the samples in the first mode, which holds wavelengths")
    return observed, dark


def _known_zeros(observed: HostArray, dark: HostArray) -> HostArray:
    """Flag the gaps in the dark corner, but not at a wavelength that a sample has nothing of."""
    gaps = dark & ~observed
    for mode in np.flatnonzero(np.array(dark.shape) > 1):
        gaps = gaps & observed.any(axis=int(mode), keepdims=True)
    return gaps


def _check_compatible(
    steps: Preprocessing, axes: tuple[Axis, ...], options: Mapping[str, Any]
) -> None:
    changed = {steps.center, steps.scale} - {None}
    if (loss := options.get("loss")) in ("poisson", "bernoulli") and (changed or steps.corrections):
        raise ValueError(
            f"loss={loss!r} needs the entries as they are: no `center`, `scale` or correction"
        )
    if changed & set(modes_of(options.get("known") or (), axes, "known")):
        raise ValueError("center and scale would change the known columns; give them another mode")
    signs, shapes = options.get("nonnegative", False), dict(options.get("constraints") or {})
    shaped = [mode for mode, shape in shapes.items() if shape not in TUNED_SHAPES]
    positive = range(len(axes) * bool(signs)) if isinstance(signs, bool | np.bool_) else signs
    if steps.center in (
        *modes_of(positive, axes, "nonnegative"),
        *modes_of(shaped, axes, "constraints"),
    ):
        raise ValueError(
            f"centring across {axes[steps.center].name} gives its factor both signs, so it cannot "
            "be nonnegative; constrain only the other modes"
        )
    groups = check_groups(options.get("symmetric", False), axes)
    tied = range(len(axes) * groups) if isinstance(groups, bool) else chain(*groups)
    if changed & set(modes_of(tied, axes, "symmetric")):
        raise ValueError("center and scale would break the symmetry; give them another mode")


class _Array:
    """A dense tensor with NaN in its gaps. One of Dask stays lazy."""

    def __init__(self, data: Any) -> None:
        data = unmasked(as_array(data))
        is_here = is_dask(data) or namespace(data) is np
        self._place: Callable[[HostArray], Any] = (
            np.asarray if is_here else partial(like, reference=floating(data))
        )
        self.values = data if is_dask(data) else floating(to_host(data))
        if self.values.dtype.kind not in "fc":
            self.values = self.values.astype(float)
        self.shape, self.rounding = tuple(data.shape), np.finfo(self.values.dtype).eps

    def observed(self) -> HostArray:
        return cast(HostArray, ~np.isnan(self.values))  # or one of Dask

    def fill(self, gaps: HostArray) -> None:
        self.values = np.where(gaps, 0, self.values)

    def hide(self, *masks: HostArray | None) -> None:
        for mask in masks:
            if mask is not None:
                self.values = np.where(mask, self.values, np.nan)

    def means(self, modes: tuple[int, ...], squares: bool = False) -> HostArray:
        wide = self.values.astype(np.result_type(self.values.dtype, float))
        wide = np.abs(wide) ** 2 if squares else wide
        sums = np.asarray(np.nansum(wide, axis=modes, keepdims=True))
        _check_finite(sums)
        return np.asarray(
            sums / np.maximum(np.asarray((~np.isnan(wide)).sum(axis=modes, keepdims=True)), 1)
        )

    def update(self, operation: np.ufunc, operand: HostArray) -> None:
        self.values = operation(self.values, operand).astype(self.values.dtype, copy=False)

    def tensor(self) -> Any:
        return self.values if is_dask(self.values) else self._place(self.values)


class _List:
    """A sparse tensor: its observed entries if it `is_listed`, and else its nonzeros."""

    def __init__(self, data: Any, is_listed: bool) -> None:
        import scipy.sparse

        coords, values, self.shape = listed_entries(data)
        self._array = scipy.sparse.coo_array((values, tuple(coords)), self.shape, copy=True)
        self._array.sum_duplicates()
        self._is_listed, self.rounding = is_listed, np.finfo(values.dtype).eps

    def observed(self) -> HostArray:
        require_memory(math.prod(self.shape), f"scatter at shape {self.shape}", "mask it yourself")
        flags = np.zeros(self.shape, bool)
        flags[self._array.coords] = ~np.isnan(self._array.data)
        return flags

    def fill(self, gaps: HostArray) -> None:
        array, kept = self._array, ~self._at_entries(gaps)
        coords = np.hstack([np.array(array.coords)[:, kept], np.nonzero(gaps)])
        values = np.pad(array.data[kept], (0, int(gaps.sum())))
        self._array = type(array)((values, tuple(coords)), self.shape)

    def hide(self, *masks: HostArray | None) -> None:
        for mask in masks:
            if mask is not None and self._is_listed:
                self._array.data[~self._at_entries(mask)] = np.nan

    def means(self, modes: tuple[int, ...], squares: bool = False) -> HostArray:
        shape = [1 if mode in modes else n for mode, n in enumerate(self.shape)]
        size = math.prod(shape)
        require_memory(_BYTES_A_FIBRE * size, f"means of shape {shape}", "do not centre")
        seen = ~np.isnan(self._array.data)
        values = self._array.data[seen].astype(np.result_type(self._array.dtype, float))
        places = np.ravel_multi_index([i[seen] for i in self._array.coords], shape, mode="clip")
        sums = np.zeros(size, float if squares else values.dtype)
        np.add.at(sums, places, np.abs(values) ** 2 if squares else values)
        _check_finite(sums)
        counts = (
            np.bincount(places, minlength=size) if self._is_listed else math.prod(self.shape) / size
        )
        return np.reshape(sums / np.maximum(counts, 1), shape)

    def update(self, operation: np.ufunc, operand: HostArray) -> None:
        self._array.data[:] = operation(self._array.data, self._at_entries(operand))

    def tensor(self) -> Any:
        return self._array

    def _at_entries(self, array: HostArray) -> HostArray:
        return np.asarray(np.broadcast_to(array, self.shape)[self._array.coords])


def _check_finite(sums: HostArray) -> None:
    if not np.isfinite(sums).all():
        raise ValueError(
            "the tensor has entries that are infinite, or too large to square; replace them, or "
            "mark them as missing with NaN"
        )
