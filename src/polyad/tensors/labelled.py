"""Names for the modes of a tensor and for their slices."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray


class Axis(NamedTuple):
    """A mode's name, and the label of each slice if they have any."""

    name: str
    labels: HostArray | None = None

    def label(self, index: int) -> str:
        """Return how a message should name a slice."""
        return str(index) if self.labels is None else repr(str(self.labels[index]))


@dataclass(frozen=True, eq=False)
class LabelledTensor:
    """A dense or sparse array with an `Axis` for each mode. `decompose` keeps the labels."""

    data: Any
    axes: tuple[Axis, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of `data`."""
        return tuple(self.data.shape)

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


def aligned(tensor: Any, axes: Sequence[Axis], first: int = 0) -> Any:
    """Put a tensor's modes, and from mode `first` on their slices, in the order of `axes`.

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
    for mode in range(first, len(axes)):
        data = _reindexed(data, mode, given[mode], axes[mode])
    return LabelledTensor(data, (*given[:first], *axes[first:]))


def _reindexed(data: Any, mode: int, new: Axis, old: Axis) -> Any:
    if new.labels is None or old.labels is None or np.array_equal(new.labels, old.labels):
        return data
    place = {label: position for position, label in enumerate(old.labels)}
    positions = np.array([place.get(label, -1) for label in new.labels])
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
    full = np.full(shape, np.nan)
    np.moveaxis(full, mode, 0)[positions] = np.moveaxis(np.asarray(data), mode, 0)
    return full
