"""Take the labels off a caller's tensor. Every call does this first, and once."""

from typing import Any, NamedTuple

import numpy as np

from polyad.inputs.matching import Selection, laid_out
from polyad.tensors.labelled import Axis, LabelledTensor, as_labelled


class Given(NamedTuple):
    """A tensor of any kind without its labels, and its mask and its weights in the same layout."""

    data: Any
    mask: Any = None
    weights: Any = None
    axes: tuple[Axis, ...] = ()
    """Empty if it had no labels."""
    absent: str = "zero"
    selections: tuple[Selection, ...] = ()

    @property
    def labelled(self) -> Any:
        """The tensor with its labels again, if it had any."""
        return LabelledTensor(self.data, self.axes, self.absent) if self.axes else self.data


def given(tensor: Any, mask: Any = None, weights: Any = None, absent: str = "zero") -> Given:
    """Return the arguments of `decompose` that say what the data is."""
    if absent not in ("zero", "missing"):
        raise ValueError(f"absent must be 'zero' or 'missing', not {absent!r}")
    own = as_labelled(tensor) or LabelledTensor(tensor, ())
    has_modes = as_labelled(mask) is not None
    mask = laid_out(mask, own.axes, own.selections, "mask", False)
    if has_modes and own.axes and isinstance(mask, np.ndarray):  # it may lack some
        mask = np.broadcast_to(mask, np.where(np.array(mask.shape) == 1, own.shape, mask.shape))
    weights = laid_out(weights, own.axes, own.selections, "weights", np.nan)
    absent = "missing" if own.absent == "missing" else absent
    return Given(own.data, mask, weights, own.axes, absent, own.selections)
