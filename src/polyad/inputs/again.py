"""Bring data into the layout of a fitted model: its choice of slices, its modes and its labels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from polyad.inputs.given import Given
from polyad.inputs.matching import Selection, laid_out, reindexed, without_positions
from polyad.inputs.prepare import is_implicit
from polyad.inputs.ragged import LabelledSlices
from polyad.inputs.selection import Labelled, chosen_flags, labelled, labels_of, with_slices
from polyad.tensors.labelled import Axis, LabelledTensor


def given_again(
    tensor: Given, axes: Sequence[Axis], selections: Sequence[Selection], new: int | None = None
) -> Given:
    """Lay out a tensor, its mask and its weights as a model's, which has other slices in `new`."""
    if is_implicit(tensor.data) or not (tensor.axes or selections):
        return tensor
    own = replace(labelled(tensor.labelled), selections=tensor.selections)
    if len(own.axes) != len(axes):
        return tensor
    wanted = without_positions(axes, selections)
    result = aligned(selected_again(own, selections, axes, new), wanted, new)
    if new is not None:
        samples = result.axes[new] if tensor.axes else Axis(axes[new].name)
        axes = [samples if mode == new else axis for mode, axis in enumerate(axes)]
        selections = [one for one in selections if one.mode != new]
    mask, weights = (
        laid_out(_labelled_like(array, own), axes, selections, option, False)
        for option, array in (("mask", tensor.mask), ("weights", tensor.weights))
    )
    return Given(result.data, mask, weights, tuple(axes), tensor.absent)


def aligned(tensor: LabelledTensor, axes: Sequence[Axis], new: int | None = None) -> LabelledTensor:
    """Put a tensor's modes and their slices in the order of `axes`, but not those of mode `new`."""
    data, given = tensor.data, tensor.axes
    names, wanted = ([axis.name for axis in own] for own in (given, axes))
    if names != wanted and set(names) == set(wanted):
        order = [names.index(name) for name in wanted]
        data, given = data.transpose(order), tuple(given[mode] for mode in order)
    for mode in set(range(len(axes))) - {new}:
        data = reindexed(data, mode, given[mode], axes[mode])
    own = tuple(given[mode] if mode == new else axis for mode, axis in enumerate(axes))
    return LabelledTensor(data, own, tensor.absent)


def _labelled_like(array: Any, tensor: Labelled) -> LabelledTensor | None:
    """Give a mask or weights a tensor's labels, in the modes where they have its length."""
    if array is None:
        return None
    array = array if hasattr(array, "shape") else np.asarray(array)
    if missing := max(len(tensor.axes) - len(array.shape), 0):
        array = array[(None,) * missing]
    pairs = zip(without_positions(tensor.axes, tensor.selections), array.shape, strict=False)
    axes = (a if a.labels is not None and len(a.labels) == n else Axis(a.name) for a, n in pairs)
    return LabelledTensor(array, tuple(axes))


def selected_again(
    tensor: Any, selections: Sequence[Selection], axes: Sequence[Axis], new: int | None = None
) -> Any:
    """Choose among labelled slices as was done for a model with these `axes`, but not in `new`."""
    names = [axis.name for axis in tensor.axes]
    is_by_name = set(names) == {axis.name for axis in axes}
    for one in (one for one in selections if one.mode != new):
        mode = names.index(one.name) if is_by_name else one.mode
        labels, has_labels = labels_of(tensor, mode)
        is_ragged = isinstance(tensor, LabelledSlices) and mode == 1
        if (is_ragged and one.is_by_position) or (has_labels and not one.is_by_position):
            tensor = with_slices(tensor, one._replace(mode=mode, kept=chosen_flags(one, labels)))
        elif len(labels) == len(one.kept):  # if not, it is the chosen part already
            tensor = with_slices(tensor, one._replace(mode=mode, is_by_position=not has_labels))
        elif is_ragged:
            raise ValueError(f"the fit chose {one}, but the rows of these slices have no labels")
    return replace(tensor, axes=without_positions(tensor.axes, tensor.selections))
