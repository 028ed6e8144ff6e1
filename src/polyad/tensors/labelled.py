"""Names for the modes of a tensor and for their slices."""

import re
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray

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


def positions(own: HostArray, wanted: HostArray, name: str) -> HostArray:
    """Return where each wanted label of the mode `name` is among some others, or -1."""
    if np.array_equal(own, wanted):
        return np.arange(len(own))
    keys, wanted_keys = comparable(own, wanted)
    if len(place := {key: position for position, key in enumerate(keys)}) < len(keys):
        raise ValueError(f"a label of {name} is there twice, so it cannot be matched")
    return np.array([place.get(key, -1) for key in wanted_keys])
