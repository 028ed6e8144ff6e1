"""Take the labels off a caller's tensor. Every call does this first, and once."""

from typing import Any, NamedTuple

import numpy as np

from polyad.tensors.labelled import Axis, LabelledTensor, as_labelled


class Given(NamedTuple):
    """A tensor of any kind without its labels, and its mask and its weights in the same layout."""

    data: Any
    mask: Any = None
    weights: Any = None
    axes: tuple[Axis, ...] = ()
    """Empty if it had no labels."""
    absent: str = "zero"

    @property
    def labelled(self) -> Any:
        """The tensor with its labels again, if it had any."""
        return LabelledTensor(self.data, self.axes, self.absent) if self.axes else self.data


def given(tensor: Any, mask: Any = None, weights: Any = None, absent: str = "zero") -> Given:
    """Return the arguments of `decompose` that say what the data is."""
    if absent not in ("zero", "missing"):
        raise ValueError(f"absent must be 'zero' or 'missing', not {absent!r}")
    if (labelled := as_labelled(tensor)) is None:
        return Given(tensor, mask, weights, (), absent)
    if hasattr(mask, "dims") and hasattr(tensor, "dims"):
        mask = _laid_out_like(mask, tensor, False)
    if hasattr(weights, "dims") and hasattr(tensor, "dims"):
        weights = _laid_out_like(weights, tensor, np.nan)
    absent = "missing" if labelled.absent == "missing" else absent
    return Given(labelled.data, mask, weights, labelled.axes, absent)


def _laid_out_like(array: Any, data: Any, fill: Any) -> Any:
    """Return the values of one xarray at the labels, and in the order of modes, of another."""
    if extra := set(array.dims) - set(data.dims):
        raise ValueError(
            f"the tensor has no mode {min(map(str, extra))!r}, which its mask or weights have"
        )
    return array.reindex_like(data, fill_value=fill).broadcast_like(data).transpose(*data.dims).data
