"""Names for the modes of a tensor and for their slices."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray, to_host
from polyad.runtime.blocks import unmasked

if TYPE_CHECKING:
    import pandas as pd

_NUMBER = re.compile(r"\s*[+-]?\d+(\.\d*)?\s*")


class Axis(NamedTuple):
    """A mode's name, and the label of each slice if they have any."""

    name: str
    labels: HostArray | None = None

    def label(self, index: int | np.integer[Any]) -> str:
        """Return how a message should name a slice."""
        return str(index) if self.labels is None else repr(str(self.labels[index]))


def index_of(axis: Axis, length: int) -> "pd.Index":
    """Return the labels, or else the positions, for the rows of a table."""
    import pandas as pd  # a plain fit needs none

    return pd.Index(range(length) if axis.labels is None else axis.labels, name=axis.name)


def numbered_axes(order: int) -> tuple[Axis, ...]:
    """Return the axes of a tensor that has no labels."""
    return tuple(Axis(f"mode {mode}") for mode in range(order))


@dataclass(frozen=True, eq=False)
class LabelledTensor:
    """A dense or sparse array with an `Axis` for each mode. `decompose` keeps the labels.

    If `absent` is "missing", a sparse array lists what was observed, whatever a call says.
    `selections` are the choices of `subset` that gave it.
    """

    data: Any
    axes: tuple[Axis, ...]
    absent: str = "zero"
    selections: tuple[Any, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `data`."""
        return tuple(self.data.shape)

    def __getitem__(self, rows: Any) -> "LabelledTensor":
        """Return some slices of the first mode by position, as cross-validation asks for them."""
        rows = rows[0] if isinstance(rows, tuple) and rows[1:] == (...,) else rows
        if isinstance(rows, tuple) or np.ndim(rows := np.arange(self.shape[0])[rows]) != 1:
            raise IndexError("only a list or a range of samples can be taken so; use polyad.subset")
        name, labels = self.axes[0]
        first = Axis(name, rows if labels is None else np.asarray(labels)[rows])
        return replace(self, data=self.data[rows], axes=(first, *self.axes[1:]))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> HostArray:
        if hasattr(self.data, "asformat"):
            raise TypeError("the tensor is sparse; its attribute `data` is a SciPy array")
        return np.array(self.data, dtype, copy=copy)


def as_labelled(tensor: Any) -> LabelledTensor | None:
    """Return a labelled tensor or an xarray as the former, and None for anything else."""
    if isinstance(tensor, LabelledTensor):
        return tensor
    if not (hasattr(tensor, "dims") and hasattr(tensor, "coords")):
        return None
    if hasattr(tensor, "data_vars"):
        raise TypeError(f"choose one variable of the xarray Dataset: {list(tensor.data_vars)}")
    labels = {dim: np.asarray(tensor.coords[dim]) for dim in tensor.dims if dim in tensor.coords}
    return LabelledTensor(tensor.data, tuple(Axis(str(j), labels.get(j)) for j in tensor.dims))


def with_labels(tensor: Any) -> Any:
    """Return a labelled block or a DataFrame as a `LabelledTensor`, and any other as it is."""
    if not (hasattr(tensor, "columns") and hasattr(tensor, "index")):
        return as_labelled(tensor) or tensor
    axes = [
        Axis(f"mode {mode}" if index.name is None else str(index.name), index.to_numpy())
        for mode, index in enumerate((tensor.index, tensor.columns))
    ]
    if type(tensor.index).__name__ == "RangeIndex":  # these are positions, not labels
        axes[0] = axes[0]._replace(labels=None)
    return LabelledTensor(tensor.to_numpy(float, na_value=np.nan), tuple(axes))


def aligned(tensor: Any, axes: Sequence[Axis], new: int | None = None) -> Any:
    """Put a tensor's modes and their slices in the order of `axes`, but not those of mode `new`.

    Slices that it lacks become missing, or zero if it is sparse. Without labels it stays as it is.
    """
    labelled = as_labelled(tensor)
    if labelled is None or len(labelled.axes) != len(axes):
        return tensor
    data, given = labelled.data, labelled.axes
    names = [axis.name for axis in given]
    wanted = [axis.name for axis in axes]
    if names != wanted and set(names) == set(wanted):
        order = [names.index(name) for name in wanted]
        data = data.transpose(order)
        given = tuple(given[mode] for mode in order)
    for mode in set(range(len(axes))) - {new}:
        data = _reindexed(data, mode, given[mode], axes[mode])
    own = tuple(given[mode] if mode == new else axis for mode, axis in enumerate(axes))
    return LabelledTensor(data, own, labelled.absent)


def on_common_labels(
    tensors: Sequence[LabelledTensor], modes: Sequence[int], is_absent_zero: bool
) -> list[LabelledTensor]:
    """Give a mode of each tensor all the labels that any has there, unless one has none.

    The slices that a tensor lacks become missing.
    """
    axes = [tensor.axes[mode] for tensor, mode in zip(tensors, modes, strict=True)]
    given = [axis.labels for axis in axes if axis.labels is not None]
    if len(given) < len(axes):
        return list(tensors)
    keys, union = comparable(*given), dict[Any, Any]()
    for key, label in zip(chain(*keys), chain(*given), strict=True):
        union.setdefault(key, label)
    if len(union) == sum(len(set(own)) for own in keys):
        first, second = (repr(labels[:1].tolist()[0]) for labels in given[:2])
        raise ValueError(
            f"the blocks have no label of {axes[0].name} in common, such as {first} and {second}"
        )
    is_one_kind = len({labels.dtype.kind for labels in given}) == 1
    labels = np.array([*union.values()], np.result_type(*given) if is_one_kind else object)
    matched = []
    for tensor, mode, axis in zip(tensors, modes, axes, strict=True):
        data, wanted = tensor.data, axis._replace(labels=labels)
        has_zeros = hasattr(data, "asformat") and is_absent_zero and tensor.absent == "zero"
        if has_zeros and data.shape[mode] < len(labels):
            raise ValueError(
                f"a sparse block lacks some labels of {axis.name}, and would have zeros there; "
                "list its observed entries with absent='missing', or make it dense"
            )
        own = (*tensor.axes[:mode], wanted, *tensor.axes[mode + 1 :])
        matched.append(LabelledTensor(_reindexed(data, mode, axis, wanted), own, tensor.absent))
    return matched


def comparable(*labels: HostArray) -> list[list[Any]]:
    """Return a key for each label. Beside numbers, a text that spells one stands for that number.

    One file's reader keeps an id or a wavelength as text where another's makes it a number.
    """
    keys = [[_plain(label) for label in own] for own in labels]
    if not any(isinstance(key, int | float) for key in chain(*keys)):
        return keys
    return [[_as_number(key) if isinstance(key, str) else key for key in own] for own in keys]


def _plain(label: Any) -> Any:
    if isinstance(label, np.floating):  # by its digits, so that float32 meets float64
        return float(str(label))
    if isinstance(label, np.integer):
        return int(label)
    return label.decode(errors="replace") if isinstance(label, bytes) else label


def _as_number(text: str) -> int | float | str:
    if not _NUMBER.fullmatch(text):
        return text
    return float(text) if "." in text else int(text)


def _reindexed(data: Any, mode: int, new: Axis, old: Axis) -> Any:
    if new.labels is None or old.labels is None or np.array_equal(new.labels, old.labels):
        return data
    given, wanted = comparable(new.labels, old.labels)
    place = {key: position for position, key in enumerate(wanted)}
    positions = np.array([place.get(key, -1) for key in given])
    if (positions < 0).any():
        raise ValueError(
            f"{new.name} has the label {new.label(int(positions.argmin()))}, which the model's "
            f"{old.name} lacks"
        )
    if len(set(positions)) < len(positions):
        raise ValueError(f"{new.name} repeats a label, so it cannot be matched to the model's")
    shape = (*data.shape[:mode], len(old.labels), *data.shape[mode + 1 :])
    if hasattr(data, "asformat"):
        import scipy.sparse

        coords = [positions[index] if j == mode else index for j, index in enumerate(data.coords)]
        return scipy.sparse.coo_array((data.data, tuple(coords)), shape)
    values = to_host(unmasked(data))
    full = np.full(shape, np.nan, np.result_type(values.dtype, float))
    np.moveaxis(full, mode, 0)[positions] = np.moveaxis(values, mode, 0)
    return full
