"""A tensor that is ready for the solvers, and what the readers of each kind of input share."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.cp import CP, placed_like, safely_normalized
from polyad.algebra.namespace import Array, HostArray, cast, like, namespace, to_host
from polyad.runtime.blocks import unmasked
from polyad.runtime.summaries import first_few
from polyad.tensors.base import Tensor
from polyad.tensors.labelled import Axis

_SAFE_RANGE = 1e8
"""Entries within this factor of 1 can be squared and summed as they are."""

_LARGEST_NORM = 1e12
"""Up to this norm, sums of squares stay in the range of single precision."""

UNOBSERVED = "no entry of the tensor is observed; in a mask, True means observed"


@dataclass(frozen=True)
class Input:
    """A tensor ready for the solvers, and how to map their models back to the caller's.

    `tensor` is the caller's divided by `scale`, with only the slices in `kept`. Its weights are
    the caller's divided by `weight_scale`.
    """

    tensor: Tensor
    shape: tuple[int, ...]
    output: Array = field(default_factory=lambda: np.empty(0))
    """An empty array of the library, device and dtype that results are given in."""
    scale: float = 1.0
    kept: Sequence[HostArray] | None = None
    mask: HostArray | None = None
    """Which entries are observed: None if all are, or if a mask would be too large."""
    axes: tuple[Axis, ...] = ()
    selections: tuple[Any, ...] = ()
    """The choices of `subset` that gave the caller's tensor."""
    noise_caveat: str = ""
    """Why the residual cannot be independent noise, for a kind of tensor where it never is."""
    is_measured: bool = True
    """False for a moment or a CP model, which has no samples or entries to leave out."""
    has_gaps: bool = False
    weight_scale: float | None = None
    """None unless the caller gave weights."""
    warnings: tuple[str, ...] = ()

    def narrowed(self, cp: CP) -> CP:
        """Return a NumPy model of the caller's tensor as one of `tensor`, with unit columns."""
        kept = self.kept or [slice(None)] * len(self.shape)  # type: ignore[list-item]
        factors = [factor[rows] for factor, rows in zip(cp.factors, kept, strict=True)]
        weights, factors = safely_normalized(CP(cp.weights, factors))
        return placed_like(CP(weights / self.scale, factors), self.tensor.prototype)

    def widened(self, cp: CP) -> CP:
        """Return a NumPy model of `tensor` as one of the caller's. Unobserved rows are NaN."""
        return CP(cp.weights * self.scale, self.with_all_rows(cp.factors))

    def with_all_rows(self, factors: list[HostArray]) -> list[HostArray]:
        """Give a factor of each mode a row for every one of the caller's slices."""
        if self.kept is None:
            return factors
        blank, pairs = np.nan if self.has_gaps else 0.0, zip(self.shape, factors, strict=True)
        full = [np.full((n, factor.shape[1]), blank, factor.dtype) for n, factor in pairs]
        for whole, rows, factor in zip(full, self.kept, factors, strict=True):
            whole[rows] = factor
        return full

    def unseen_slices(self) -> Iterator[str]:
        """Yield a warning for each mode that has slices without an observed entry."""
        if not self.has_gaps or self.kept is None:
            return
        for axis, n, kept in zip(self.axes, self.shape, self.kept, strict=True):
            if len(kept) < n:
                yield never_observed(axis, np.setdiff1d(np.arange(n), kept))

    def delivered(self, cp: CP) -> CP:
        """Return a NumPy model with real weights in the caller's library and precision."""
        weights = like(cp.weights, namespace(self.output).abs(self.output))
        return CP(weights, [like(factor, self.output) for factor in cp.factors])


class Reading(NamedTuple):
    """The options that bear on how a tensor is read."""

    axes: tuple[Axis, ...] = ()
    groups: bool | Collection[Collection[int]] = False
    """The modes that share a factor; True for all of them."""
    whole_modes: Collection[int] = ()
    """Modes that keep their slices without data."""
    loss: str = "gaussian"

    def kept_slices(self, used: Sequence[HostArray]) -> list[HostArray]:
        """Return each mode's slices to keep, given flags for those that hold data."""
        order = len(used)
        used = [
            f | (j in self.whole_modes or j - order in self.whole_modes) for j, f in enumerate(used)
        ]
        for group in [range(order)] if self.groups is True else self.groups or ():
            modes = [mode for mode in group if -order <= mode < order]
            if len({len(used[mode]) for mode in modes}) == 1:  # else the group is refused later
                union = np.any([used[mode] for mode in modes], axis=0)
                for mode in modes:
                    used[mode] = union
        return [np.flatnonzero(flags) for flags in used]

    def name_first(self, flags: HostArray, coords: Sequence[HostArray] = ()) -> str:
        """Return how a message should name the first flagged entry, of an array or of a list."""
        first = flags.argmax()
        index = [own[first] for own in coords] or np.unravel_index(first, flags.shape)
        if len(self.axes) != len(index):
            return f"({', '.join(map(str, index))})"
        pairs = zip(self.axes, index, strict=True)
        return f"({', '.join(f'{axis.name}={axis.label(i)}' for axis, i in pairs)})"

    def check_values(self, values: HostArray, coords: Sequence[HostArray] = ()) -> None:
        """Refuse values that the loss cannot explain."""
        if self.loss != "gaussian" and values.dtype.kind == "c":
            raise ValueError(f"loss={self.loss!r} needs real numbers, but the tensor is complex")
        if self.loss == "poisson":
            bad, rule = values < 0, "counts, which are never negative"
        elif self.loss == "bernoulli":
            bad, rule = (values != 0) & (values != 1), "entries that are 0 or 1"
        else:
            return
        if bad.any():
            raise ValueError(
                f"loss={self.loss!r} needs {rule}, but entry {self.name_first(bad, coords)} is "
                f"{values[bad][0]:g}; correct it, or mark it as missing"
            )

    def check_weights(
        self, weights: HostArray, observed: Any, coords: Sequence[HostArray] = ()
    ) -> None:
        """Refuse weights that are negative, or not finite, at an observed entry."""
        bad = ~(np.isfinite(weights) & (weights >= 0)) & observed
        if bad.any():
            raise ValueError(
                "weights must be finite and not negative, but that of entry "
                f"{self.name_first(bad, coords)} is "
                f"{np.broadcast_to(weights, bad.shape)[bad][0]:g}; 0 leaves an entry out"
            )


def never_observed(axis: Axis, slices: HostArray) -> str:
    """Return the warning for some slices without an observed entry."""
    named = first_few(map(axis.label, slices))
    return f"Slice {named} of {axis.name} was never observed, so its factor row is NaN."


def is_in_range(tensor: Tensor) -> bool:
    """Whether a tensor can be fitted as it is: without NaN or infinity, and at a safe scale."""
    with np.errstate(over="ignore", invalid="ignore", under="ignore"):
        return 1 / _SAFE_RANGE < tensor.magnitude < _LARGEST_NORM


def power_of_two(peak: float) -> float:
    """Return a scale that keeps squares in range and changes no digit, given the largest entry."""
    if math.isinf(peak):
        raise ValueError(
            "the tensor has infinite entries; replace them, or mark them as missing with NaN"
        )
    if not peak or 1 / _SAFE_RANGE < peak < _SAFE_RANGE:
        return 1.0
    return math.ldexp(1.0, math.frexp(peak)[1] - 1)


def from_container(data: Any, name: str = "the tensor") -> HostArray:
    """Return a table, a list of slices or any other array as NumPy's, with NaN for its gaps."""
    if isinstance(data, np.ndarray) and data.dtype == object and data.ndim == 1:
        data = list(data)
    if isinstance(data, list | tuple) and any(hasattr(part, "__len__") for part in data):
        return _stacked(data, name)
    array = unmasked(data) if np.ma.isMaskedArray(data) else to_host(data)
    if array.dtype != object:
        return np.asarray(array)
    import pandas as pd

    array = np.where(pd.isna(array), np.nan, array)
    kinds = set(map(type, array.flat))
    if not all(issubclass(kind, Number | np.bool_) for kind in kinds):
        return array
    is_complex = any(issubclass(kind, complex | np.complexfloating) for kind in kinds)
    return array.astype(complex if is_complex else float)


def _stacked(parts: Sequence[Any], name: str) -> HostArray:
    slices = [part if isinstance(part, str) else from_container(part, name) for part in parts]
    for number, part in enumerate(slices):
        if np.shape(part) != np.shape(slices[0]):
            raise ValueError(
                f"the slices of {name} differ in shape: slice 0 has {np.shape(slices[0])}, and "
                f"slice {number} has {np.shape(part)}; cut them to one shape, or pad them with NaN"
            )
    columns = [list(part.columns) for part in parts if hasattr(part, "columns")]
    if any(own != columns[0] and set(own) == set(columns[0]) for own in columns):
        raise ValueError(f"the slices of {name} have their columns in different orders; sort them")
    return np.array(slices)


def check_numbers(data: Any) -> None:
    """Refuse an array of text, dates or objects."""
    xp = np if isinstance(data.dtype, np.dtype) else namespace(data)
    if not xp.isdtype(data.dtype, ("numeric", "bool")):
        raise TypeError(f"the tensor must hold real numbers, or complex ones, not {data.dtype}")


def floating(data: Array) -> Array:
    """Return data in single precision if it is at most that wide a float, else in double."""
    check_numbers(data)
    xp = namespace(data)
    if xp.isdtype(data.dtype, "complex floating"):
        return data if data.dtype == xp.complex64 else cast(data, xp.complex128)
    single = xp.isdtype(data.dtype, "real floating") and xp.finfo(data.dtype).bits <= 32
    return cast(data, xp.float32 if single else xp.float64)


def checked_weights(weights: Any, shape: tuple[int, ...]) -> HostArray:
    """Return weights as a float array of the tensor's order, of length 1 where they repeat."""
    values = np.ma.filled(weights, 0) if np.ma.isMaskedArray(weights) else weights
    values = from_container(values, "weights")
    if values.dtype.kind not in "biuf":
        raise TypeError(f"weights must be an array of real numbers, not of {values.dtype}")
    try:
        values = np.broadcast_to(values, shape)
    except ValueError:
        raise ValueError(
            f"weights of shape {values.shape} do not broadcast to the tensor's shape {shape}"
        ) from None
    return values[tuple(slice(None if step else 1) for step in values.strides)].astype(float)
