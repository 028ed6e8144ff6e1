"""Read a tensor that is given as an array."""

import math
from dataclasses import replace
from typing import Any

import array_api_compat
import numpy as np

from polyad.algebra.namespace import (
    Array,
    HostArray,
    cast,
    epsilon,
    in_c_order,
    is_complex,
    like,
    namespace,
    take,
    to_host,
    zeros,
)
from polyad.inputs.blocks import FEW_OBSERVED, from_blocks, is_in_blocks
from polyad.inputs.checked import (
    UNOBSERVED,
    Input,
    Reading,
    check_numbers,
    checked_weights,
    floating,
    from_container,
    is_in_range,
    power_of_two,
)
from polyad.inputs.sparse import from_nonzeros, from_observed
from polyad.runtime.blocks import is_dask, unmasked
from polyad.runtime.limits import check_shape, require_memory
from polyad.tensors.base import Tensor
from polyad.tensors.dense import CHEAP_COPY, DenseTensor, ReversedTensor
from polyad.tensors.weighted import WeightedArray, observed_slices

_WORTH_LISTING = 2**18
"""With fewer entries, a list saves less time than its compiled loops take to load."""

_FEW_EVENTS = 0.4
"""Below this share of nonzero counts, a list of them is the quicker."""

_BYTES_WITH_GAPS = 50.0
"""For each entry: the values, their weights, their product, and a model's values."""


def from_array(data: Any, mask: Any, weights: Any, reading: Reading) -> Input:
    """Check an array of any library, with its mask and its weights if it has any."""
    data = as_array(data)
    shape = tuple(data.shape)
    is_plain = weights is None and reading.loss == "gaussian"
    mask = checked_mask(mask, shape)
    if is_plain and is_in_blocks(data) and (blocked := from_blocks(data, mask, reading)):
        return blocked
    weights = None if weights is None else checked_weights(weights, shape)
    if isinstance(data, np.ma.MaskedArray):
        mask = ~np.ma.getmaskarray(data) & (True if mask is None else mask)
    data = floating(_in_memory(data))
    output = zeros((0,), data)
    if reading.loss != "gaussian" or namespace(data).isdtype(data.dtype, "complex floating"):
        data = to_host(data)
    if is_plain and (mask is None or mask.all()) and is_in_range(tensor := _dense(data)):
        return Input(tensor, shape, output)
    return replace(_from_copy(data, mask, weights, reading), output=output)


def as_array(data: Any) -> Any:
    """Return a dense tensor as an array of numbers, in its own library if it has one."""
    if hasattr(data, "ndims") and hasattr(data, "full"):  # pyttb
        data = data.full().data if not hasattr(data, "data") else data.data
    is_array = is_dask(data) or array_api_compat.is_array_api_obj(data)
    if not is_array or (isinstance(data, np.ndarray) and data.dtype == object):
        data = from_container(data)
    check_numbers(data)
    if any(map(math.isnan, data.shape)):
        raise ValueError("the Dask array's shape is unknown; call its compute_chunk_sizes() first")
    check_shape(tuple(data.shape))
    return unmasked(data) if is_dask(data) else data


def _in_memory(data: Any) -> Array:
    if is_dask(data) or isinstance(data, np.ndarray):
        if is_dask(data) or not (data.flags.forc and data.dtype.kind == "f"):
            shape = tuple(data.shape)
            require_memory(8.0 * math.prod(shape), f"a copy of shape {shape}", "pass a Dask array")
        return np.asarray(data)
    return data.detach() if array_api_compat.is_torch_array(data) else data


def _from_copy(
    data: Array, mask: HostArray | None, weights: HostArray | None, reading: Reading
) -> Input:
    """Handle gaps, weights, infinities and extreme scales, at the price of copies."""
    xp, shape, size = namespace(data), tuple(data.shape), math.prod(data.shape)
    observed = ~to_host(xp.isnan(data))
    if mask is not None:
        observed &= mask
    if weights is not None:
        reading.check_weights(weights, observed)
        observed &= weights > 0
    if not (count := np.count_nonzero(observed)):
        raise ValueError(UNOBSERVED)
    if xp is np and size > _WORTH_LISTING:
        if count < FEW_OBSERVED * size:
            coords = np.nonzero(observed)
            listed = None if weights is None else np.broadcast_to(weights, shape)[coords]
            return replace(
                from_observed(coords, data[coords], listed, shape, reading), mask=observed
            )
        is_counts = reading.loss == "poisson" and count == size and weights is None
        if is_counts and np.count_nonzero(data) < _FEW_EVENTS * size and not np.isinf(data).any():
            return from_nonzeros(coords := np.nonzero(data), data[coords], shape, reading)
    require_memory(_BYTES_WITH_GAPS * size, f"shape {shape} with gaps", "fit a part of the tensor")
    values, scale = _filled(data, observed, reading)
    if count == size and weights is None:
        return Input(DenseTensor(values, precision=epsilon(data)), shape, scale=scale)
    kept = reading.kept_slices(observed_slices(observed))
    tensor, largest = _weighted(values, observed, weights, kept, epsilon(data))
    prepared = Input(tensor, shape, scale=scale, kept=kept)
    prepared = prepared if weights is None else replace(prepared, weight_scale=largest)
    return prepared if count == size else replace(prepared, mask=observed, has_gaps=True)


def _filled(data: Array, observed: HostArray, reading: Reading) -> tuple[Array, float]:
    """Return a scaled copy in double precision with zeros in the gaps, and its scale."""
    xp = namespace(data)
    seen = observed if xp is np else like(observed, data) > 0
    values = in_c_order(xp.where(seen, data, zeros((), data)))
    values = cast(values, np.complex128 if is_complex(data) else xp.float64)
    scale = power_of_two(float(xp.max(xp.abs(values))))
    if reading.loss != "gaussian":
        reading.check_values(values)
    return values if scale == 1 else values / scale, scale


def _weighted(
    values: Array,
    observed: HostArray,
    weights: HostArray | None,
    kept: list[HostArray],
    precision: float,
) -> tuple[Tensor, float]:
    """Return the kept slices, and the weight that counts as 1. Repeated weights are held once."""
    weights = np.ones((1,) * values.ndim) if weights is None else weights
    for mode, rows in enumerate(kept):
        if len(rows) < values.shape[mode]:
            values, observed = take(values, rows, mode), observed.take(rows, mode)
            weights = weights.take(rows, mode) if weights.shape[mode] > 1 else weights
    for mode in np.argsort(observed.shape)[::-1]:
        if (observed == (first := observed.take([0], mode))).all():
            observed = first
    weights = np.where(observed, weights, 0.0)
    weights /= (largest := float(weights.max()))
    if (weights == 1).all():
        return DenseTensor(values, precision=precision), largest
    placed = weights if isinstance(values, np.ndarray) else like(weights, values)
    return WeightedArray(values, placed, precision), largest


def _dense(data: Array) -> Tensor:
    xp, precision = namespace(data), epsilon(data)
    if math.prod(data.shape) <= CHEAP_COPY:
        data = cast(data, np.complex128 if is_complex(data) else xp.float64)
    elif xp is np and np.isfortran(data):
        return ReversedTensor(DenseTensor(data.T, precision=precision))
    return DenseTensor(in_c_order(data), precision=precision)


def checked_mask(mask: Any, shape: tuple[int, ...]) -> HostArray | None:
    """Return a mask as a boolean NumPy array of the tensor's shape."""
    if mask is None:
        return None
    values = from_container(mask, "the mask")
    if values.shape != shape:
        raise ValueError(f"the mask has shape {values.shape}, but the tensor has shape {shape}")
    if values.dtype != bool and not np.isin(values, (0, 1)).all():
        raise ValueError("the mask must hold only True or 1 (observed) and False or 0 (missing)")
    return values.astype(bool)
