"""Read a tensor that is mapped from a file, or of Dask, without bringing it into memory."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.inputs.checked import UNOBSERVED, Input, Reading, floating, is_in_range, power_of_two
from polyad.inputs.sparse import from_observed
from polyad.runtime.blocks import file_mapping, is_dask
from polyad.tensors import blocked
from polyad.tensors.blocked import BlockedTensor
from polyad.tensors.blocked_gaps import BlockedWithGaps, PackedMask

_WORTH_SLABS = 2**25
"""From this many entries on, a mapped file is read in slabs, so that it is never all in memory."""

FEW_OBSERVED = 0.04
"""Below this share of observed entries, a list of them is the quicker."""


def is_in_blocks(data: Any) -> bool:
    """Whether an array is real, and of Dask or a large mapped file."""
    mapped = file_mapping(data) is not None and math.prod(data.shape) > _WORTH_SLABS
    mapped = mapped and data.flags.c_contiguous and not np.ma.is_masked(data)
    return (is_dask(data) or mapped) and data.dtype.kind != "c"


def from_blocks(data: Any, mask: HostArray | None, reading: Reading) -> Input | None:
    """Return None for gaps that need the tensor in memory: among tied modes, or in one slab."""
    tensor, output = BlockedTensor(data), floating(np.empty(0, data.dtype))
    if mask is None and is_in_range(tensor):
        return Input(tensor, tensor.shape, output)
    observed, scale = _survey(tensor, mask)
    size = math.prod(tensor.shape)
    if observed.count == size:
        return Input(BlockedTensor(data, scale), tensor.shape, output, scale)
    if reading.groups or size <= blocked.SLAB:
        return None
    if observed.count < FEW_OBSERVED * size:
        coords, values = _listed(tensor, observed)
        return from_observed(coords, values.astype(output.dtype), None, tensor.shape, reading)
    kept = reading.kept_slices(observed.observed_slices())
    for mode, rows in enumerate(kept):
        observed = observed.take(rows, mode) if len(rows) < tensor.shape[mode] else observed
    gappy = BlockedWithGaps(data, observed, scale, kept)
    return Input(gappy, tensor.shape, output, scale, kept, has_gaps=True)


def _survey(tensor: BlockedTensor, mask: HostArray | None) -> tuple[PackedMask, float]:
    """Return which entries are observed, and their scale."""

    def on_slab(rows: slice, slab: HostArray) -> tuple[list[Any], ...]:
        flags = ~np.isnan(slab) if mask is None else ~np.isnan(slab) & mask[rows]
        return [PackedMask.packed(flags)], [np.abs(slab).max(where=flags, initial=0.0)]

    bits, peaks = tensor.total(on_slab)
    observed = PackedMask(np.concatenate(bits), tensor.shape)
    if not observed.count:
        raise ValueError(UNOBSERVED)
    return observed, power_of_two(float(max(peaks)))


def _listed(tensor: BlockedTensor, observed: PackedMask) -> tuple[Sequence[HostArray], HostArray]:
    def on_slab(rows: slice, slab: HostArray) -> tuple[list[Any], ...]:
        places = np.flatnonzero(observed.flags(rows))
        return [rows.start * slab[0].size + places], [slab.ravel()[places]]

    places, values = map(np.concatenate, tensor.total(on_slab))
    return np.unravel_index(places, tensor.shape), values
