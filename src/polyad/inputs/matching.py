"""Match what comes with a tensor to its slices: a mask, weights, known columns, or a start.

Where both have labels, those decide. Otherwise positions do, in the tensor as it is or as it was
before `subset` cut it.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray, to_host
from polyad.inputs.checked import from_container
from polyad.inputs.sparse import is_sparse, sparse_part
from polyad.runtime.blocks import unmasked
from polyad.runtime.summaries import first_few
from polyad.tensors.labelled import (
    Axis,
    LabelledTensor,
    as_labelled,
    comparable,
    positions,
    with_labels,
)


class Selection(NamedTuple):
    """One choice among the slices of a mode, which a fit remembers."""

    mode: int
    name: str
    keeps: bool
    """Whether the chosen slices are those that stay."""
    choices: tuple[Any, ...]
    """Labels, and pairs of the ends of a range, where None is open."""
    kept: HostArray
    """Flags for the slices that the mode had."""
    is_by_position: bool
    """Whether the mode had no labels, so that those that it has now are positions."""
    block: int = 0
    """Which one of some coupled blocks it cut."""

    def __str__(self) -> str:
        named = first_few(map(in_words, self.choices))
        return f"{self.name} {'only' if self.keeps else 'without'} {named}"


def in_words(choice: Any) -> str:
    """Return how a message should name a label or a range."""
    if not isinstance(choice, tuple):
        return repr(str(choice))
    ends = zip(("from", "to"), choice, strict=True)
    return " ".join(f"{word} {end}" for word, end in ends if end is not None) or "all"


def without_positions(axes: Sequence[Axis], selections: Sequence[Selection]) -> tuple[Axis, ...]:
    """Return the axes without the labels that are mere positions."""
    modes = {one.mode for one in selections if one.is_by_position}
    return tuple(Axis(axis.name) if mode in modes else axis for mode, axis in enumerate(axes))


def places(
    own: Any, length: int, axes: Sequence[Axis], selections: Sequence[Selection], mode: int
) -> HostArray:
    """Return where each slice of a mode is among `length` others, or -1. `own` labels those."""
    name, labels = without_positions(axes, selections)[mode]
    if own is not None and labels is not None:
        return positions(own, labels, name)
    found = np.arange(length)
    for one in selections:
        found = found[one.kept] if (one.mode, len(one.kept)) == (mode, len(found)) else found
    return found


def modes_among(own: Sequence[Axis], axes: Sequence[Axis], option: str) -> list[int]:
    """Return the tensor's mode for each of another array's: by name, or else by place."""
    names = [axis.name for axis in axes]
    if all(axis.name in names for axis in own):
        return [names.index(axis.name) for axis in own]
    moved = [axis for j, axis in enumerate(own) if axis.name in names[:j] + names[j + 1 :]]
    if moved or len(own) != len(axes):
        extra = next(axis.name for axis in own if axis.name not in names)
        raise ValueError(f"the tensor has no mode {extra!r}, which is one of its {option}")
    return list(range(len(axes)))


def laid_out(
    array: Any, axes: Sequence[Axis], selections: Sequence[Selection], option: str, fill: Any
) -> Any:
    """Return a mask or weights on a tensor's slices, with `fill` for those that it lacks."""
    if (labelled := as_labelled(with_labels(array))) is None and not selections:
        return array
    values = array if labelled is None else labelled.data
    if not axes or values is None:
        return values
    if not is_sparse(values):
        values = from_container(np.ma.filled(values, 0) if np.ma.isMA(values) else values, option)
    if labelled is None:  # it broadcasts, so its modes are the last ones
        own: dict[int, Any] = dict.fromkeys(range(len(axes))[max(len(axes) - values.ndim, 0) :])
    else:
        modes = modes_among(labelled.axes, axes, option)
        given = without_positions(labelled.axes, labelled.selections)
        own = {mode: axis.labels for mode, axis in zip(modes, given, strict=True)}
    if len(own) != values.ndim:
        return values
    for j, (mode, labels) in enumerate(own.items()):
        found = places(labels, values.shape[j], axes, selections, mode)
        if found.max() < 0:
            raise ValueError(f"the tensor's {axes[mode].name} shares no label with its {option}")
        values = _taken(values, found, j, fill)
    values = values.transpose(np.argsort(list(own)).tolist())
    lacking = [mode for mode in range(len(axes)) if mode not in own]
    return np.expand_dims(to_host(values), lacking) if lacking else values


def on_common_labels(
    tensors: Sequence[LabelledTensor], modes: Sequence[int], is_absent_zero: bool
) -> list[LabelledTensor]:
    """Give a mode of each tensor all the labels that any has there, unless one has none.

    The slices that a tensor lacks become missing.
    """
    axes = [tensor.axes[mode] for tensor, mode in zip(tensors, modes, strict=True)]
    given = [axis.labels for axis in axes if axis.labels is not None]
    if len(given) < len(axes):
        return list(tensors)
    keys, union = comparable(*given), dict[Any, Any]()
    for key, label in zip(chain(*keys), chain(*given), strict=True):
        union.setdefault(key, label)
    if len(union) == sum(len(set(own)) for own in keys):
        first, second = (repr(labels[:1].tolist()[0]) for labels in given[:2])
        raise ValueError(
            f"the blocks have no label of {axes[0].name} in common, such as {first} and {second}"
        )
    is_one_kind = len({labels.dtype.kind for labels in given}) == 1
    labels = np.array([*union.values()], np.result_type(*given) if is_one_kind else object)
    matched = []
    for tensor, mode, axis in zip(tensors, modes, axes, strict=True):
        data, wanted = tensor.data, axis._replace(labels=labels)
        has_zeros = hasattr(data, "asformat") and is_absent_zero and tensor.absent == "zero"
        if has_zeros and data.shape[mode] < len(labels):
            raise ValueError(
                f"a sparse block lacks some labels of {axis.name}, and would have zeros there; "
                "list its observed entries with absent='missing', or make it dense"
            )
        own = (*tensor.axes[:mode], wanted, *tensor.axes[mode + 1 :])
        matched.append(LabelledTensor(reindexed(data, mode, axis, wanted), own, tensor.absent))
    return matched


def reindexed(data: Any, mode: int, own: Axis, wanted: Axis) -> Any:
    """Put a mode's slices in the order of other labels. Those that it lacks become absent."""
    if own.labels is None or wanted.labels is None or np.array_equal(own.labels, wanted.labels):
        return data
    found = positions(own.labels, wanted.labels, own.name)
    if len(extra := np.setdiff1d(np.arange(len(own.labels)), found)):
        raise ValueError(
            f"{own.name} has the label {own.label(extra[0])}, which the model's {wanted.name} lacks"
        )
    if np.count_nonzero(found >= 0) > len(own.labels):
        raise ValueError(f"the model has a label of {own.name} twice, so give its slices in order")
    if not is_sparse(data):
        data = to_host(unmasked(data))
        data = data.astype(np.result_type(data.dtype, float), copy=False)
    return _taken(data, found, mode, np.nan)


def _taken(values: Any, found: HostArray, mode: int, fill: Any) -> Any:
    if np.array_equal(found, np.arange(values.shape[mode])):
        return values
    if is_sparse(values):
        return sparse_part(values, found, mode)
    is_there = np.expand_dims(found >= 0, [j for j in range(values.ndim) if j != mode])
    return np.where(is_there, values.take(found, mode), fill)
