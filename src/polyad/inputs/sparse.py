"""Read a tensor that is given as a list of entries."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from polyad.algebra.namespace import HostArray, epsilon, in_double
from polyad.inputs.checked import Input, Reading, checked_weights, floating, power_of_two
from polyad.runtime.limits import check_shape, require_memory
from polyad.tensors.base import CORE_LIMIT
from polyad.tensors.coordinates import Coordinates, listed_slices, sorted_and_summed
from polyad.tensors.listed import WeightedList
from polyad.tensors.sparse import SparseTensor

_BYTES_A_ROW = 24.0
"""For each term: the row of a factor in the result, and the flags and numbers of its slice."""

_BYTES_AN_ENTRY = 8.0


def is_sparse(data: Any) -> bool:
    """Whether `data` is a sparse array of SciPy, pydata or pyttb."""
    return hasattr(data, "subs") or hasattr(data, "asformat")


def listed_entries(data: Any) -> tuple[list[HostArray], HostArray, tuple[int, ...]]:
    """Return the coordinates, values and shape of a sparse array."""
    shape = tuple(int(n) for n in data.shape)
    check_shape(shape)
    if hasattr(data, "subs"):
        coords = list(np.reshape(data.subs, (-1, len(shape))).T.astype(np.intp))
        values = np.ravel(data.vals)
    else:
        listed = data.asformat("coo")
        coords, values = list(listed.coords), listed.data
    if values.dtype == bool and len(values):  # True and True is True, as in SciPy
        coords, counts = sorted_and_summed(coords, values.astype(int), shape)
        values = counts > 0
    return coords, floating(values), shape


def densified(data: Any, why: str) -> HostArray:
    """Return a sparse array as a dense one, for an option under which its zeros all differ."""
    coords, values, shape = listed_entries(data)
    _check_fill(data, "zero")
    size = _BYTES_AN_ENTRY * math.prod(shape)
    require_memory(size, f"{why} at shape {shape}", "list the observed entries: absent='missing'")
    array = np.zeros(shape, values.dtype)
    np.add.at(array, tuple(coords), values)
    return array


def sparse_part(data: Any, rows: HostArray, mode: int) -> Any:
    """Return some distinct slices of a sparse tensor, as SciPy's. Slice -1 is an empty one."""
    import scipy.sparse

    coords, values, shape = listed_entries(data)
    kept, coords, lengths = listed_slices(coords, shape, rows, mode)
    return scipy.sparse.coo_array((values[kept], tuple(coords)), tuple(lengths))


def from_sparse(data: Any, weights: Any, absent: str, rank: int, reading: Reading) -> Input:
    """Check a sparse array, whose absent entries are zeros or are missing."""
    coords, values, shape = listed_entries(data)
    require_memory(
        _BYTES_A_ROW * sum(shape) * rank, f"rank {rank:,} at shape {shape}", "renumber the slices"
    )
    _check_fill(data, absent)
    if absent == "missing":
        return _from_observations(coords, values, weights, shape, reading)
    if not np.isfinite(values).all():
        raise ValueError(
            "a sparse tensor cannot hold NaN or infinity; its absent entries are zeros, unless "
            "absent='missing'"
        )
    return from_nonzeros(coords, values, shape, reading)


def _check_fill(data: Any, absent: str) -> None:
    fill = getattr(data, "fill_value", 0)
    if fill != 0 and not (absent == "missing" and np.isnan(fill)):
        raise ValueError(f"a sparse tensor must be filled with 0, not {fill}")


def from_nonzeros(
    coords: Sequence[HostArray], values: HostArray, shape: tuple[int, ...], reading: Reading
) -> Input:
    """Return the tensor that is zero but for finite values at some coordinates."""
    reading.check_values(values, coords)
    if not len(values):
        coords, values = [np.zeros(1, dtype=int)] * len(shape), np.zeros(1, values.dtype)
    if reading.loss == "poisson":  # a slice without events has a rate too, and it is not 0
        reading = reading._replace(whole_modes=range(len(shape)))
    kept, coords = _renumbered(coords, shape, reading)
    scale = power_of_two(float(np.abs(values).max()))
    tensor = SparseTensor(coords, in_double(values) / scale, [*map(len, kept)], epsilon(values))
    caveat = "the noise of a sparse tensor is not the same in every entry"
    return Input(tensor, shape, values[:0].copy(), scale, kept, noise_caveat=caveat)


def _from_observations(
    coords: Sequence[HostArray],
    values: HostArray,
    weights: Any,
    shape: tuple[int, ...],
    reading: Reading,
) -> Input:
    known = ~np.isnan(values)
    coords, values = sorted_and_summed([index[known] for index in coords], values[known], shape)
    repeats = int(known.sum()) - len(values)
    if weights is not None:
        weights = _weights_at(weights, coords, shape)
        reading.check_weights(weights, True, coords)
        seen = weights > 0
        coords, values, weights = [index[seen] for index in coords], values[seen], weights[seen]
    prepared = from_observed(coords, values, weights, shape, reading)
    if math.prod(shape) <= CORE_LIMIT and prepared.has_gaps:
        prepared = replace(prepared, mask=np.zeros(shape, dtype=bool))
        prepared.mask[tuple(coords)] = True  # type: ignore[index]
    note = (
        f"{repeats:,} entries repeat the place of another, and were added to it, as in any sparse "
        "array. If they are replicates, list their mean."
    )
    return replace(prepared, warnings=(note,) if repeats else ())


def _weights_at(weights: Any, coords: Sequence[HostArray], shape: tuple[int, ...]) -> HostArray:
    """Return the weights of sorted, distinct entries, from an array or a list of the same ones."""
    if not is_sparse(weights):
        return np.broadcast_to(checked_weights(weights, shape), shape)[tuple(coords)]
    places, values, own_shape = listed_entries(weights)
    places, values = sorted_and_summed(places, values, own_shape)
    if own_shape != shape or not np.array_equal(places, coords):
        raise ValueError("sparse weights must list the same entries as the tensor does")
    return values.astype(float)


def from_observed(
    coords: Sequence[HostArray],
    values: HostArray,
    weights: HostArray | None,
    shape: tuple[int, ...],
    reading: Reading,
) -> Input:
    """Return the tensor of which only these distinct entries are known. Weights are positive."""
    if not len(values):
        raise ValueError("no entry of the tensor is observed")
    if not np.isfinite(values).all():
        entry = reading.name_first(np.isinf(values), coords)
        raise ValueError(f"entry {entry} is infinite; replace it, or leave it out")
    reading.check_values(values, coords)
    kept, places = _renumbered(coords, shape, reading)
    scale = power_of_two(float(np.abs(values).max()))
    weight_scale = None if weights is None else float(weights.max())
    weights = np.ones(len(values)) if weights is None else weights / weight_scale
    tensor = WeightedList(
        Coordinates(places, [*map(len, kept)]), in_double(values) / scale, weights, epsilon(values)
    )
    has_gaps = len(values) < math.prod(shape)
    return Input(
        tensor, shape, values[:0].copy(), scale, kept, has_gaps=has_gaps, weight_scale=weight_scale
    )


def _renumbered(
    coords: Sequence[HostArray], shape: tuple[int, ...], reading: Reading
) -> tuple[list[HostArray], list[HostArray]]:
    """Return each mode's slices to keep, and the coordinates among those."""
    used = [np.zeros(n, dtype=bool) for n in shape]
    for flags, index in zip(used, coords, strict=True):
        flags[index] = True
    kept, places = reading.kept_slices(used), []
    for rows, n, index in zip(kept, shape, coords, strict=True):
        numbers = np.zeros(n, dtype=np.intp)
        numbers[rows] = np.arange(len(rows))
        places.append(index if len(rows) == n else numbers[index])
    return kept, places
