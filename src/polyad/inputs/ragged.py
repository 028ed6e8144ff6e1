"""Check and label a caller's slices: matrices with the same columns and any numbers of rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray, to_host
from polyad.runtime.blocks import unmasked
from polyad.runtime.limits import require_memory
from polyad.tensors.labelled import Axis, as_labelled, positions
from polyad.tensors.ragged import RaggedTensor

_WANTED = "a list of matrices with the same columns, or a three-way array"

_NOT_REAL = ["datetime", "datetimetz", "timedelta", "complex"]
"""What pandas would turn into floats without a word."""


@dataclass(frozen=True, eq=False)
class LabelledSlices(Sequence[HostArray]):
    """A list of matrices, with names for its samples, rows and columns."""

    matrices: list[HostArray]
    axes: tuple[Axis, ...]
    """The samples, rows and columns. The rows' labels are in `row_labels`."""
    row_labels: list[HostArray | None]
    """For each slice the labels of its rows, such as their times, if it has any."""
    selections: tuple[Any, ...] = ()
    """The choices of `subset` that gave them."""

    def __len__(self) -> int:
        return len(self.matrices)

    def __getitem__(self, index: Any) -> Any:
        return self.matrices[index]

    def name(self, index: int) -> str:
        """Return how a message should name a slice."""
        return f"slice {self.axes[0].label(index)}"


class CheckedSlices(NamedTuple):
    """The caller's slices, and what a fit works on: those divided by `scale`, less blanks."""

    tensor: RaggedTensor
    scale: float
    kept: RaggedTensor
    """Flags for the caller's rows: whether each has an observed entry."""
    columns: HostArray
    """The same for the columns."""
    labelled: LabelledSlices

    def with_all_columns(self, loadings: HostArray) -> HostArray:
        """Give some loadings a row for each of the caller's columns, with NaN for blank ones."""
        full = np.full((len(self.columns), loadings.shape[1]), np.nan)
        full[self.columns] = loadings
        return full

    def widened(self, parts: Sequence[HostArray]) -> list[HostArray]:
        """Give a matrix for each slice of `tensor` the caller's rows, with NaN in blank ones."""
        full = np.full((len(self.kept.values), parts[0].shape[1]), np.nan)
        full[self.kept.values] = np.concatenate(parts)
        return self.kept.split(full)

    def check_rank(self, rank: int) -> None:
        """Refuse a slice that cannot hold `rank` independent profiles."""
        lengths = self.tensor.lengths
        if len(short := np.flatnonzero(lengths < rank)):
            others = f", and so have {len(short) - 1} more" if len(short) > 1 else ""
            raise ValueError(
                f"{self.labelled.name(short[0])} has {lengths[short[0]]} rows with data, fewer "
                f"than the rank {rank}{others}; leave it out, or lower the rank"
            )


def check_slices(slices: LabelledSlices) -> CheckedSlices:
    """Stack the slices, without rows and columns that are all missing, in a safe range."""
    size = 8.0 * sum(matrix.size for matrix in slices)
    require_memory(3 * size, f"a copy of {len(slices):,} slices", "fit a part of them")
    whole = RaggedTensor.of(slices.matrices)
    values = whole.values.astype(float, copy=False)
    gaps = np.isnan(values)
    kept, columns = RaggedTensor(~gaps.all(axis=1), whole.offsets), ~gaps.all(axis=0)
    lengths = kept.slice_sums(kept.values.astype(int))
    if not lengths.all():
        raise ValueError(f"{slices.name(int(lengths.argmin()))} is all missing; leave it out")
    values = values if kept.values.all() else values[kept.values]
    values = values if columns.all() else values[:, columns]
    peak = max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None))
    if math.isinf(peak):
        first = next(k for k, matrix in enumerate(slices) if np.isinf(matrix).any())
        raise ValueError(
            f"{slices.name(first)} has infinite entries; replace them, or mark them as missing "
            "with NaN"
        )
    scale = math.ldexp(1.0, math.frexp(peak)[1] - 1)  # a power of two changes no digit
    values /= scale
    tensor = RaggedTensor(np.ascontiguousarray(values), np.append(0, np.cumsum(lengths)))
    return CheckedSlices(tensor, scale, kept, columns, slices)


def as_slices(data: Any, sample_mode: int | str | None = None) -> LabelledSlices:
    """Return a list or a dict of matrices or DataFrames, or a three-way array, with its labels.

    An array is cut along `sample_mode`, by default its first. Of its other two modes the earlier
    one gives the rows.
    """
    holds_matrices = isinstance(data, np.ndarray) and data.dtype.kind == "O" and data.ndim == 1
    if not (holds_matrices or isinstance(data, Sequence | Mapping)):
        return _from_tensor(data, sample_mode)
    slices = data if isinstance(data, LabelledSlices) else _from_parts(data)
    if sample_mode not in (None, 0, -3, slices.axes[0].name):
        raise ValueError(
            f"each matrix of a list is a sample, so sample_mode must be 0, not {sample_mode!r}"
        )
    return slices


def _from_tensor(data: Any, sample_mode: int | str | None) -> LabelledSlices:
    labelled = as_labelled(data)
    array = _numbers(data if labelled is None else labelled.data, "the tensor")
    if array.ndim != 3 or not array.size:
        raise ValueError(f"the slices must be {_WANTED}, not an array of shape {array.shape}")
    axes = list(labelled.axes) if labelled else None
    names = [axis.name for axis in axes or ()]
    mode = names.index(sample_mode) if sample_mode in names else sample_mode or 0
    if isinstance(mode, bool | str) or mode not in range(-3, 3):
        raise ValueError(f"sample_mode must be one of {[0, 1, 2, *names]}, not {sample_mode!r}")
    if axes:
        axes.insert(0, axes.pop(mode))
    samples, rows, columns = axes or map(Axis, ("sample", "row", "column"))
    matrices = list(np.moveaxis(array, mode, 0))
    chosen = labelled.selections if labelled else ()
    order = [samples.name, rows.name, columns.name]
    return LabelledSlices(
        matrices,
        (samples, Axis(rows.name), columns),
        [rows.labels] * len(matrices),
        tuple(_on_slices(one, order.index(one.name), len(matrices)) for one in chosen),
    )


def _on_slices(selection: Any, mode: int, count: int) -> Any:
    """Restate a choice among a tensor's slices for its `count` matrices."""
    return selection._replace(mode=mode, kept=np.tile(selection.kept, count if mode == 1 else 1))


def _from_parts(data: Any) -> LabelledSlices:
    if isinstance(data, str | bytes):
        raise TypeError(f"the slices must be {_WANTED}; polyad.io.read_slices reads files")
    samples = Axis("sample", _labels(data) if isinstance(data, Mapping) else None)
    parts = list(data.values() if isinstance(data, Mapping) else data)
    if not parts:
        raise ValueError(f"the slices must be {_WANTED}, but there are none")
    names = [f"slice {samples.label(k)}" for k in range(len(parts))]
    matrices, rows, columns = map(list, zip(*map(_matrix, parts, names), strict=True))
    for k, matrix in enumerate(matrices):
        if matrix.shape[1] != matrices[0].shape[1]:
            same_rows = len({len(other) for other in matrices}) == 1
            raise ValueError(
                f"the slices must have the same columns, but {names[0]} has "
                f"{matrices[0].shape[1]} and {names[k]} has {matrix.shape[1]}"
                + ("; if their rows are what they share, transpose them" if same_rows else "")
            )
        matrices[k] = matrix[:, column_order(columns[k], columns[0], names[k], names[0])]
    axes = (samples, Axis(rows[0].name), columns[0])
    return LabelledSlices(matrices, axes, [axis.labels for axis in rows])


def _matrix(part: Any, name: str) -> tuple[HostArray, Axis, Axis]:
    """Return a slice's numbers, and its rows and columns."""
    labelled = as_labelled(part)
    matrix = _numbers(part if labelled is None else labelled.data, name)
    if matrix.ndim != 2 or not matrix.size:
        raise ValueError(f"the slices must be {_WANTED}, but {name} has the shape {matrix.shape}")
    if labelled is not None:
        return matrix, labelled.axes[0], labelled.axes[1]
    rows = getattr(part, "index", None) if hasattr(part, "columns") else None
    columns = getattr(part, "columns", None)
    return matrix, _axis(rows, "row"), _axis(columns, "column")


def _axis(labels: Any, name: str) -> Axis:
    own = getattr(labels, "name", None)
    return Axis(name if own is None else str(own), None if labels is None else _labels(labels))


def _labels(labels: Any) -> HostArray:
    """Return numbers, dates or text; a label with several parts becomes text."""
    array = np.asarray(labels) if hasattr(labels, "dtype") else np.fromiter(labels, object)
    if array.dtype != object:
        return array
    is_numeric = all(isinstance(label, int | float | np.number) for label in array)
    return np.array([label if is_numeric else str(label) for label in array])


def column_order(given: Axis, wanted: Axis, name: str, other: str) -> Any:
    """Return the index that puts a slice's columns in the order of another's labels."""
    if given.labels is None or wanted.labels is None or np.array_equal(given.labels, wanted.labels):
        return slice(None)
    found = positions(given.labels, wanted.labels, f"the columns of {name}")
    if found.min() < 0:
        raise ValueError(
            f"the slices must have the same columns, but {name} lacks "
            f"{wanted.label(found.argmin())}, which {other} has"
        )
    if len(set(found)) < len(found):
        raise ValueError(f"{other} repeats a column's label, so {name} cannot be matched to it")
    return found


def _numbers(data: Any, name: str) -> HostArray:
    """Return real numbers as a NumPy array, with NaN for whatever marks a gap."""
    try:
        if hasattr(data, "iloc"):
            if hasattr(data, "columns") and len(odd := data.select_dtypes(_NOT_REAL).columns):
                raise TypeError(f"its column {odd[0]!r} does not")
            return np.asarray(data.to_numpy(float, na_value=np.nan))
        if hasattr(data, "todense"):
            require_memory(8.0 * math.prod(data.shape), f"{name} as an array", "fit a part of it")
            data = data.todense()
        array = np.asarray(to_host(unmasked(data)))
        if array.dtype.kind not in "biufO":
            raise TypeError(f"it holds {array.dtype}")
        return array if array.dtype.kind == "f" else array.astype(float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers: {error}") from None
