"""Choose the slices of a tensor by their labels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray, take
from polyad.inputs.arrays import as_array
from polyad.inputs.modes import modes_of
from polyad.inputs.prepare import is_implicit
from polyad.inputs.ragged import LabelledSlices
from polyad.inputs.sparse import is_sparse, listed_entries
from polyad.runtime.blocks import is_dask
from polyad.tensors.labelled import Axis, LabelledTensor, as_labelled, comparable, with_labels

Labelled = LabelledTensor | LabelledSlices

_NAMED = 6
"""A description names at most this many labels of a mode."""


class Selection(NamedTuple):
    """One choice among the slices of a mode, which a fit remembers."""

    mode: int
    name: str
    keeps: bool
    """Whether the chosen slices are those that stay."""
    choices: tuple[Any, ...]
    """Labels, and pairs of the ends of a range, where None is open."""

    def __str__(self) -> str:
        named = ", ".join(map(_in_words, self.choices[:_NAMED]))
        more = ", ..." * (len(self.choices) > _NAMED)
        return f"{self.name} {'only' if self.keeps else 'without'} {named}{more}"


def subset(
    tensor: Any, keep: Mapping[Any, Any] | None = None, *, drop: Mapping[Any, Any] | None = None
) -> Any:
    """Return some slices of a tensor, chosen by their labels.

    A fit remembers the choice, so `validate` and `project` take the whole tensor too.

    Parameters
    ----------
    tensor : array, DataFrame, labelled tensor, or the slices of `polyad.io.read_slices`
        Dense, sparse or of Dask. The labels of a mode that has none are its positions from 0.
    keep, drop : dict from modes to labels
        A label, a `slice` of numbers or dates that includes both ends, or a list of those.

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
            selection = Selection(mode, whole.axes[mode].name, option == "keep", _flat(labels))
            _check(selection, _labels(whole, mode))
            part = _selected(part, selection, mode)
    return part


def selected_again(
    tensor: Any, selections: Sequence[Selection], axes: Sequence[Axis], skip: int | None = None
) -> Any:
    """Choose as was done for a model that has these `axes`, but not in its mode `skip`."""
    if not (selections := [one for one in selections if one.mode != skip]):
        return tensor
    part = labelled(tensor)
    if len(names := [axis.name for axis in part.axes]) != len(axes):
        return tensor
    by_name = set(names) == {axis.name for axis in axes}
    for selection in selections:
        mode = names.index(selection.name) if by_name else selection.mode
        own, fitted = part.axes[mode].labels, axes[selection.mode].labels
        if own is not None or fitted is None or len(_labels(part, mode)) != len(fitted):
            part = _selected(part, selection, mode)  # else it is the chosen part, without labels
    return part


def labelled(tensor: Any) -> Labelled:
    """Return any measured tensor with an axis for each mode."""
    if is_implicit(tensor):
        raise TypeError("only measured entries have labels, and not a moment or a CP model")
    if isinstance(tensor, LabelledSlices):
        return tensor
    if found := as_labelled(with_labels(tensor)):
        return found
    data = tensor if is_sparse(tensor) else as_array(tensor)
    return LabelledTensor(data, tuple(Axis(f"mode {mode}") for mode in range(len(data.shape))))


def _flat(choice: Any) -> tuple[Any, ...]:
    if isinstance(choice, slice):
        if choice.step is not None:
            raise ValueError(f"a range takes no step, as {choice} has; list the labels")
        return ((choice.start, choice.stop),)
    if isinstance(choice, Iterable) and not isinstance(choice, str):
        return tuple(one for part in choice for one in _flat(part))
    return (choice,)


def _in_words(choice: Any) -> str:
    if not isinstance(choice, tuple):
        return repr(str(choice))
    ends = zip(("from", "to"), choice, strict=True)
    return " ".join(f"{word} {end}" for word, end in ends if end is not None) or "all"


def _labels(tensor: Labelled, mode: int) -> HostArray:
    """Return a mode's labels or positions. Those of ragged rows are listed slice after slice."""
    if isinstance(tensor, LabelledSlices):
        if mode == 1:
            pairs = zip(tensor.row_labels, tensor.matrices, strict=True)
            return np.concatenate([np.arange(len(m)) if own is None else own for own, m in pairs])
        length = tensor[0].shape[1] if mode else len(tensor)
    else:
        length = tensor.shape[mode]
    labels = tensor.axes[mode].labels
    return np.arange(length) if labels is None else np.asarray(labels)


def _check(selection: Selection, labels: HostArray) -> None:
    """Refuse a choice that names nothing, which is likely a slip."""
    for choice in selection.choices:
        if not _flags(selection._replace(choices=(choice,)), labels).any():
            raise ValueError(
                f"{selection.name} has no label {_in_words(choice)}; its labels run from "
                f"{_in_words(labels[0])} to {_in_words(labels[-1])}"
            )


def _flags(selection: Selection, labels: HostArray) -> HostArray:
    """Flag the labels that are chosen."""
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
                f"a range needs numbers or dates, but it is {_in_words((low, high))}, and "
                f"{selection.name} has labels such as {_in_words(labels[0])}; list the labels"
            ) from None
    return flags


def _selected(tensor: Labelled, selection: Selection, mode: int) -> Labelled:
    labels = _labels(tensor, mode)
    if not (kept := _flags(selection, labels) == selection.keeps).any():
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
    if not is_sparse(data):
        return take(data, np.flatnonzero(kept), mode)
    import scipy.sparse

    coords, values, shape = listed_entries(data)
    inside, coords[mode] = kept[coords[mode]], (np.cumsum(kept) - 1)[coords[mode]]
    shape = (*shape[:mode], int(kept.sum()), *shape[mode + 1 :])
    return scipy.sparse.coo_array((values[inside], tuple(c[inside] for c in coords)), shape)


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
