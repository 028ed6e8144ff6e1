"""Choose the slices of a tensor by their labels."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from polyad.algebra.namespace import HostArray, take
from polyad.inputs.arrays import as_array
from polyad.inputs.matching import Selection, in_words
from polyad.inputs.modes import modes_of
from polyad.inputs.prepare import is_implicit
from polyad.inputs.ragged import LabelledSlices, as_slices
from polyad.inputs.sparse import is_sparse, sparse_part
from polyad.runtime.blocks import is_dask
from polyad.tensors.labelled import (
    LabelledTensor,
    as_labelled,
    comparable,
    numbered_axes,
    with_labels,
)

Labelled = LabelledTensor | LabelledSlices


def subset(
    tensor: Any, keep: Mapping[Any, Any] | None = None, *, drop: Mapping[Any, Any] | None = None
) -> Any:
    """Return some slices of a tensor, chosen by their labels.

    A fit remembers the choice, so `validate` and `project` take the whole tensor too.

    Parameters
    ----------
    tensor : array, DataFrame, labelled tensor, or slices as `decompose_parafac2` takes them
        Dense, sparse or of Dask. The labels of a mode that has none are its positions from 0.
    keep, drop : dict from modes to labels
        A label, a `slice` of numbers or dates that includes both ends, or a list of those. Or
        a flag for each slice, such as the column `outlier` of a validation.

    Returns
    -------
    A labelled tensor, as from `polyad.io.read_tensor`, or labelled slices.

    Examples
    --------
    >>> import numpy as np, polyad, xarray as xr
    >>> eems = xr.DataArray(np.ones((3, 4)), {"site": ["a", "b", "c"], "nm": [250, 260, 270, 280]})
    >>> polyad.subset(eems, {"nm": slice(260, None)}, drop={"site": "b"}).shape
    (2, 3)
    """
    whole = part = labelled(tensor)
    for option, choices in ("keep", keep), ("drop", drop):
        if not isinstance(choices, Mapping | None):
            raise TypeError(f"{option} must map modes to labels, such as {{0: ['a', 'b']}}")
        for given, labels in (choices or {}).items():
            (mode,) = modes_of([given], whole.axes, option)
            own, has_labels = labels_of(whole, mode)
            name = whole.axes[mode].name
            chosen = _flat(_as_labels(labels, own, name))
            one = Selection(mode, name, option == "keep", chosen, own[:0], not has_labels)
            _check(one, own)
            if chosen or one.keeps:
                kept = chosen_flags(one, labels_of(part, mode)[0])
                part = with_slices(part, one._replace(kept=kept))
    return part


def labelled(tensor: Any) -> Labelled:
    """Return any measured tensor with an axis for each mode."""
    if is_implicit(tensor):
        raise TypeError("only measured entries have labels, and not a moment or a CP model")
    is_list = isinstance(tensor, list | tuple) and {np.ndim(part) for part in tensor} == {2}
    if isinstance(tensor, LabelledSlices | Mapping) or (is_list and len({*map(len, tensor)}) > 1):
        return as_slices(tensor)
    if found := as_labelled(with_labels(tensor)):
        return found
    data = tensor if is_sparse(tensor) else as_array(tensor)
    return LabelledTensor(data, numbered_axes(len(data.shape)))


def _as_labels(choice: Any, labels: HostArray, name: str) -> Any:
    """Return the labels that some flags stand for, and any other choice as it is."""
    own = getattr(choice, "index", None) if hasattr(choice, "iloc") else None
    if hasattr(choice, "dims"):
        own, choice = choice.indexes.get(next(iter(choice.dims), None)), choice.to_numpy()
    if not isinstance(choice, Iterable) or isinstance(choice, str):
        return choice
    choice = choice[None] if getattr(choice, "ndim", 1) == 0 else choice  # type: ignore[index]
    flags = list(choice)
    if labels.dtype == bool or not flags or any(np.asarray(f).dtype != bool for f in flags):
        return flags
    if len(flags) != len(labels):
        raise ValueError(f"there are {len(flags)} flags for the {len(labels)} slices of {name}")
    is_labelled = own is not None and set(own) == set(labels)
    return np.asarray(own if is_labelled else labels)[np.array(flags)]


def _flat(choice: Any) -> tuple[Any, ...]:
    if isinstance(choice, slice):
        if choice.step is not None:
            raise ValueError(f"a range takes no step, as {choice} has; list the labels")
        return ((choice.start, choice.stop),)
    if isinstance(choice, Iterable) and not isinstance(choice, str):
        return tuple(one for part in choice for one in _flat(part))
    return (choice,)


def labels_of(tensor: Labelled, mode: int) -> tuple[HostArray, bool]:
    """Return a mode's labels or positions, and which. Ragged rows are listed slice after slice."""
    are_positions = any(one.mode == mode and one.is_by_position for one in tensor.selections)
    if isinstance(tensor, LabelledSlices):
        if mode == 1:
            pairs = zip(tensor.row_labels, tensor.matrices, strict=True)
            labels = np.concatenate([np.arange(len(m)) if own is None else own for own, m in pairs])
            return labels, tensor.row_labels[0] is not None and not are_positions
        length = tensor[0].shape[1] if mode else len(tensor)
    else:
        length = tensor.shape[mode]
    own = tensor.axes[mode].labels
    return (np.arange(length), False) if own is None else (np.asarray(own), not are_positions)


def _check(selection: Selection, labels: HostArray) -> None:
    """Refuse a choice that names nothing, which is likely a slip."""
    for choice in selection.choices:
        if not chosen_flags(selection._replace(keeps=True, choices=(choice,)), labels).any():
            raise ValueError(
                f"{selection.name} has no label {in_words(choice)}; its labels run from "
                f"{in_words(labels[0])} to {in_words(labels[-1])}"
            )


def chosen_flags(selection: Selection, labels: HostArray) -> HostArray:
    """Flag the labels that stay."""
    named = [choice for choice in selection.choices if not isinstance(choice, tuple)]
    if labels.dtype.kind == "M":
        flags = np.isin(labels, np.array(named, labels.dtype))
    else:
        own, wanted = comparable(labels, np.fromiter(named, object))
        flags = np.fromiter(map(set(wanted).__contains__, own), bool)
    kind = labels.dtype if labels.dtype.kind in "Mf" else np.dtype(float)
    for low, high in (choice for choice in selection.choices if isinstance(choice, tuple)):
        try:
            values = labels.astype(kind)
            is_above = low is None or values >= np.array(low, kind)
            flags |= is_above & (high is None or values <= np.array(high, kind))
        except (TypeError, ValueError):
            raise ValueError(
                f"a range needs numbers or dates, but it is {in_words((low, high))}, and "
                f"{selection.name} has labels such as {in_words(labels[0])}; list the labels"
            ) from None
    return np.asarray(flags == selection.keeps)


def with_slices(tensor: Labelled, selection: Selection) -> Labelled:
    """Return the slices that a selection keeps, which remember it."""
    mode, kept = selection.mode, selection.kept
    labels = labels_of(tensor, mode)[0]
    if not kept.any():
        raise ValueError(f"no slice of {selection.name} is left")
    axes = list(tensor.axes)
    if not (isinstance(tensor, LabelledSlices) and mode == 1):
        axes[mode] = axes[mode]._replace(labels=labels[kept])
    tensor = replace(tensor, axes=tuple(axes), selections=(*tensor.selections, selection))
    if isinstance(tensor, LabelledSlices):
        return _ragged_part(tensor, labels, kept, mode)
    return replace(tensor, data=_part(tensor.data, kept, mode))


def _part(data: Any, kept: HostArray, mode: int) -> Any:
    if is_dask(data) or isinstance(data, np.ndarray):
        return data[(slice(None),) * mode + (np.flatnonzero(kept),)]
    return (sparse_part if is_sparse(data) else take)(data, np.flatnonzero(kept), mode)


def _ragged_part(slices: LabelledSlices, labels: HostArray, kept: HostArray, mode: int) -> Labelled:
    if mode == 2:
        return replace(slices, matrices=[matrix[:, kept] for matrix in slices])
    if mode == 0:
        rows = np.flatnonzero(kept)
        return replace(
            slices,
            matrices=[slices[row] for row in rows],
            row_labels=[slices.row_labels[row] for row in rows],
        )
    ends = np.cumsum([len(matrix) for matrix in slices])[:-1]
    parts = list(zip(slices, np.split(labels, ends), np.split(kept, ends), strict=True))
    return replace(
        slices,
        matrices=[matrix[flags] for matrix, _, flags in parts],
        row_labels=[own[flags] for _, own, flags in parts],
    )
