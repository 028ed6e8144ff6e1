"""Columns that the caller knows, such as the spectra of standards."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.inputs.checked import Input
from polyad.inputs.matching import places, without_positions
from polyad.inputs.modes import check_modes, modes_of
from polyad.tensors.labelled import Axis, comparable
from polyad.trust.study import matched

Known = dict[int, HostArray]
"""By mode, `(n, m)` unit columns. Column j of each belongs to one component."""

_SAME_DIRECTION = 1 - 1e-6
"""A held column has at least this cosine with the known one, even in single precision."""


def known_modes(known: Any, axes: Sequence[Axis]) -> list[int]:
    """Return the modes in which some columns are known."""
    if not isinstance(known, Mapping | None):
        raise TypeError(f"known must map modes to columns, such as {{1: spectra}}, not {known!r}")
    return check_modes(known or (), axes, "known")


def check_known(known: Any, data: Input) -> dict[int, Any]:
    """Return a DataFrame for each mode, on the tensor's own slices and with like columns."""
    tables = {}
    for given, spectra in known.items():
        (mode,) = modes_of([given], data.axes, "known")
        tables[mode] = _on_slices(_as_table(spectra, data.axes[mode]), data, mode)
    first = next(iter(tables.values())).columns
    if any(set(table.columns) != set(first) for table in tables.values()):
        names = [list(table.columns) for table in tables.values()]
        raise ValueError(f"known must have the same components in each mode, not {names}")
    return {mode: table[first] for mode, table in sorted(tables.items())}


def _as_table(spectra: Any, axis: Axis) -> Any:
    import pandas as pd

    if hasattr(spectra, "dims"):
        spectra = spectra.transpose(axis.name, ..., missing_dims="ignore").to_pandas()
    return pd.DataFrame(spectra)


def _on_slices(table: Any, data: Input, mode: int) -> Any:
    """Match the rows to a mode's labels. Between numbers they are interpolated."""
    import pandas as pd

    axis, length = data.axes[mode], data.shape[mode]
    labels = np.arange(length) if axis.labels is None else axis.labels
    has_labels = without_positions(data.axes, data.selections)[mode].labels is not None
    if (
        not has_labels
        or isinstance(table.index, pd.RangeIndex)
        or np.array_equal(table.index, labels)
    ):
        table = table.iloc[places(None, len(table), data.axes, data.selections, mode)]
        if len(table) != length:
            raise ValueError(f"known has {len(table)} rows for the {length} slices of {axis.name}")
    else:
        own, wanted = comparable(table.index.to_numpy(), labels)
        table = table.astype(float).set_axis(own)
        if table.index.dtype.kind in "iuf":
            table = table.reindex(table.index.union(wanted)).interpolate(
                "index", limit_area="inside"
            )
        table = table.reindex(wanted)
    values = table.to_numpy(float)
    if not (is_finite := np.isfinite(values).all(axis=1)).all():
        raise ValueError(f"known has no value at the {axis.name} {axis.label(is_finite.argmin())}")
    if not values.any(axis=0).all() or table.columns.has_duplicates:
        raise ValueError(f"each known column of {axis.name} needs a name of its own, and a value")
    return table.astype(float).set_axis(labels)


def known_count(options: Mapping[str, Any]) -> int:
    """Return the number of known components, given the checked options of a fit."""
    return max((table.shape[1] for table in (options.get("known") or {}).values()), default=0)


def unit_spectra(tables: Mapping[int, Any], kept: Any = None) -> Known:
    """Return the known columns on the `kept` slices of each mode, with a length of 1."""
    spectra = {j: t.to_numpy()[kept[j] if kept else slice(None)] for j, t in tables.items()}
    return {mode: values / np.linalg.norm(values, axis=0) for mode, values in spectra.items()}


def held_terms(known: Known, cp: CP) -> HostArray:
    """Return the term of a model with unit columns that has each known component, or -1."""
    if not known:
        return np.zeros(0, int)
    cosines = np.abs(np.prod([known[j].T @ cp.factors[j] for j in known], axis=0))
    terms, scores = matched(cosines)
    return np.where(scores > _SAME_DIRECTION, terms, -1)
