"""Check some blocks, match their samples, and join them in one tensor."""

import math
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray, is_complex
from polyad.inputs.checked import Input
from polyad.inputs.given import given
from polyad.inputs.matching import on_common_labels
from polyad.inputs.modes import mode_number, modes_of
from polyad.inputs.prepare import prepare
from polyad.runtime.arguments import check_positive
from polyad.tensors.coupled import CoupledTensor
from polyad.tensors.labelled import LabelledTensor, with_labels
from polyad.tensors.weighted import slice_counts


class Block(NamedTuple):
    """A checked tensor, and its shared mode."""

    data: Input
    mode: int

    @property
    def coverage(self) -> tuple[HostArray, bool]:
        """Which samples the block has, and whether it has all of each."""
        tensor = self.data.tensor
        length, seen = tensor.shape[self.mode], slice_counts(tensor, self.mode) > 0
        return (seen, tensor.observed * length == int(seen.sum()) * math.prod(self.data.shape))


def read_blocks(tensors: Any, shared: Any, rank: int, absent: str) -> list[Block]:
    """Check the blocks. Labelled ones get the samples of all, in one order."""
    if not isinstance(tensors, list | tuple) or len(tensors) < 2:
        raise ValueError("tensors must be a list of two or more arrays; for one, call decompose")
    modes = list(shared) if isinstance(shared, list | tuple) else [shared] * len(tensors)
    if len(modes) != len(tensors):
        raise ValueError(f"shared lists {len(modes)} modes, but there are {len(tensors)} blocks")
    tensors = list(map(with_labels, tensors))
    names = [tensor.axes if isinstance(tensor, LabelledTensor) else () for tensor in tensors]
    modes = [mode_number(mode, axes, "shared") for mode, axes in zip(modes, names, strict=True)]
    if all(names):
        modes = [
            modes_of([mode], axes, "shared")[0] for mode, axes in zip(modes, names, strict=True)
        ]
        tensors = on_common_labels(tensors, modes, absent == "zero")
    blocks = []
    for number, (tensor, mode) in enumerate(zip(tensors, modes, strict=True)):
        try:
            data = prepare(given(tensor, absent=absent), rank, whole_modes=[mode])
            blocks.append(Block(data, *modes_of([mode], data.axes, "shared")))
        except (TypeError, ValueError) as error:
            raise type(error)(f"block {number}: {error}") from None
        prototype = data.tensor.prototype
        if not (data.is_measured and isinstance(prototype, np.ndarray)) or is_complex(prototype):
            raise TypeError(f"block {number} must hold real numbers, in NumPy or a sparse array")
        if not data.tensor.magnitude:
            raise ValueError(f"block {number} is all zeros; leave it out")
    if len(set(lengths := [block.data.shape[block.mode] for block in blocks])) > 1:
        raise ValueError(
            f"the shared mode has the lengths {lengths}; give a block slices of NaN for the "
            "samples that it lacks, or label them in every block"
        )
    return blocks


def joined(blocks: list[Block], weights: Any) -> CoupledTensor:
    """Scale each block to a norm of 1, and then by the root of its weight."""
    weights = [1.0] * len(blocks) if weights is None else weights
    if np.shape(weights) != (len(blocks),):
        raise ValueError(f"weights must list a number for each of the {len(blocks)} blocks")
    shares = np.array([check_positive(w, "each block's weight") or np.inf for w in weights])
    if np.isinf(shares).any():
        raise ValueError(f"each block's weight must be a finite number, not {weights!r}")
    tensors = [block.data.tensor for block in blocks]
    scales = np.sqrt(shares / shares.max()) / [tensor.magnitude for tensor in tensors]
    return CoupledTensor(tensors, [block.mode for block in blocks], scales.tolist())
