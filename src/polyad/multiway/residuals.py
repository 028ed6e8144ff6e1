"""Where a model misses its data, as a table over two modes."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.inputs.checked import Input
from polyad.inputs.modes import modes_of
from polyad.tensors.base import Tensor
from polyad.tensors.labelled import Axis, index_of
from polyad.tensors.weighted import slice_counts

if TYPE_CHECKING:
    import pandas as pd

_MOST_CELLS = 10**7
"""A table is refused past this many cells, far more than a screen has pixels."""


def two_modes(modes: Any, axes: Sequence[Axis], samples: int) -> list[int]:
    """Check the argument `modes`. By default they are the last two besides the samples."""
    if modes is None:
        return [mode for mode in range(len(axes)) if mode != samples or len(axes) == 2][-2:]
    if isinstance(modes, str) or not len(modes) == len(modes_of(modes, axes, "modes")) == 2:
        raise ValueError(f"modes must be two different modes, not {modes!r}")
    return [modes_of([mode], axes, "modes")[0] for mode in modes]


def mean_losses(
    data: Input, up: int, across: int, losses_of: Callable[[HostArray, Tensor], HostArray]
) -> HostArray:
    """Return the mean loss at each pair of slices of two modes; NaN where nothing was seen.

    `losses_of` gets one slice along `up`, by its position and as a tensor, and sums along `across`.
    """
    if data.shape[up] * data.shape[across] > _MOST_CELLS:
        raise ValueError(f"modes {up} and {across} have too many pairs to draw; choose others")
    kept = data.kept or [np.arange(n) for n in data.shape]
    table = np.full((data.shape[up], data.shape[across]), np.nan)
    for position, row in enumerate(kept[up]):
        part = data.tensor.take(one := np.array([position]), up)
        counts, losses = slice_counts(part, across), np.maximum(losses_of(one, part), 0)
        table[row, kept[across]] = losses / np.where(counts > 0, counts, np.nan)
    return table


def pair_table(values: HostArray, axes: Sequence[Axis], pair: Sequence[int]) -> "pd.DataFrame":
    """Return a matrix under the labels of two modes."""
    import pandas as pd

    return pd.DataFrame(values, *map(index_of, (axes[mode] for mode in pair), values.shape))
