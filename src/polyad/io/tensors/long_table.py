"""A table with a row for each entry or event: some columns of labels, and one of values."""

import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array

from polyad.algebra.namespace import HostArray
from polyad.io import files
from polyad.io.arrays.tns import sparse_from
from polyad.io.cells import as_numbers, recoded, respelled, spelling_variants, typed_cells
from polyad.io.files import HEAD, PathLike
from polyad.io.gap_codes import Codes, mark_array_gaps, warn_of_array_codes, words_and_numbers
from polyad.io.tables.bookkeeping import event_ids, without_columns, without_remarks
from polyad.io.tables.columns import check_same_columns, find_column, find_columns
from polyad.io.tables.reader import SUFFIXES as TABLE_SUFFIXES
from polyad.io.tables.reader import load_table
from polyad.io.tensors.label_order import label_order
from polyad.runtime.limits import check_shape, require_memory
from polyad.tensors.labelled import Axis, LabelledTensor

_DENSE_CELLS = 2**22
"""Up to this many cells a tensor is held dense: it is small, and its fit then has error bars."""

_BYTES_PER_CELL = 60.0
"""What a dense tensor with gaps needs in all, with the copies that `decompose` makes."""

_MOST_DENSE_BYTES = 4e9
"""Past this, a tensor with gaps is held as the list of its observed entries."""

_TALLIES = ("n", "count", "counts", "freq", "frequency", "total", "value")
"""The usual names of a column of values, which shows that the events were counted already."""

_MOST_LEVELS = 50
"""A column of more distinct fractions than this holds amounts, and not doses or the like."""

_EVENTS = "if each row is an event to be counted, use --count"


def read_long_table(
    path: PathLike,
    value: str | None,
    absent: str | None,
    count: bool,
    add: bool,
    missing: Codes,
    case: str | None = None,
    **options: Any,
) -> LabelledTensor:
    """Return the labelled tensor. Numeric labels are sorted, and text keeps the file's order.

    The rows of a log come in any order, so there dates and numbered names are sorted too.
    """
    if absent not in (None, "missing", "zero"):
        raise ValueError(f"absent must be 'missing' or 'zero', not {absent!r}")
    table, gaps = read_rows(path, missing, options)
    with files.naming(path):
        keep = find_columns(table, options.get("columns") or options.get("keep", ()))
        table = table if value else without_remarks(path, table, keep)
        if count:
            files.refuse_options("--count", value=value, sum=add or None, missing=gaps)
            _doubt_tallies(path, table, keep)
            labels, values = table, np.ones(len(table))
        else:
            name = _value_column(table, value)
            labels, values = table.drop(columns=name), numbers(path, table[[name]], gaps)
        if count or add:
            ids = {n: "differs from row to row" for n in event_ids(labels) if n not in keep}
            labels, values = _with_labels(path, without_columns(path, labels, ids), values)
        if labels.shape[1] < 2:
            hint = "" if count else f" beside its values; {_EVENTS}"
            raise ValueError(f"a long table needs two or more columns of labels{hint}")
        labels = typed_labels(labels, case)
        codes, axes = zip(*(axis_of(labels[name], count or add) for name in labels), strict=True)
        shape = tuple(len(axis.labels) for axis in axes)
        check_shape(shape)
        if count or add:
            sums = pd.Series(values).groupby(list(codes)).sum(min_count=1)
            codes = tuple(sums.index.get_level_values(j).to_numpy() for j in range(len(shape)))
            values, absent = sums.to_numpy(), absent or "zero"
        else:
            _check_cells(labels, codes, shape, absent, name)
        if absent == "missing" and _BYTES_PER_CELL * math.prod(shape) > _MOST_DENSE_BYTES:
            return LabelledTensor(coo_array((values, tuple(codes)), shape), axes, absent)
        return LabelledTensor(_filled(codes, values, shape, absent == "zero"), axes)


def read_rows(
    path: PathLike, missing: Codes, options: dict[str, Any]
) -> tuple[pd.DataFrame, list[str]]:
    """Return the rows of a file or of several together, and the codes of gaps in the values."""
    words, codes = words_and_numbers(missing)
    tables: list[pd.DataFrame] = []
    for file in files.matching_files(path, TABLE_SUFFIXES) if files.is_many(path) else [path]:
        with files.reading(file):
            tables.append(load_table(file, as_text=True, quiet=True, missing=words, **options))
            check_same_columns(tables[-1], tables[0])
    return tables[0] if len(tables) == 1 else pd.concat(tables, ignore_index=True), codes


def _with_labels(
    path: PathLike, labels: pd.DataFrame, values: HostArray
) -> tuple[pd.DataFrame, HostArray]:
    """Leave out the events that lack a label, since they belong to no cell."""
    gaps = labels.isna()
    lacking = gaps.any(axis=1).to_numpy()
    if lacking.all() or not lacking.any():
        return labels, values
    files.warn_about(
        path,
        f"{lacking.sum():,} of the {len(labels):,} rows are left out, since they have no label in "
        f"{files.listing(labels.columns[gaps.any()])}",
    )
    return labels[~lacking], values[~lacking]


def _doubt_tallies(path: PathLike, events: pd.DataFrame, keep: list[Any]) -> None:
    for name in events.columns:
        numbers = pd.to_numeric(events[name].head(HEAD).astype(object), errors="coerce")
        measured = (numbers % 1 > 0).any() and numbers.nunique() > _MOST_LEVELS
        if (measured or str(name).casefold() in _TALLIES) and name not in keep:
            files.warn_about(
                path,
                f"--count makes a mode of {name!r}; to add up its values, use --sum "
                "instead, or leave it out with --ignore",
            )


def _value_column(table: pd.DataFrame, value: str | None) -> Any:
    if value is not None:
        return find_column(table, value)
    last = table.iloc[:, -1].dropna().head(HEAD)
    if last.dtype.kind in "mM" or pd.to_numeric(last, errors="coerce").isna().all():
        if len(named := [name for name in table if str(name).casefold() in _TALLIES]) == 1:
            return named[0]
        raise ValueError(
            f"the last column, {last.name!r}, holds no values; name theirs with --value, or, "
            f"{_EVENTS}"
        )
    return last.name


def numbers(path: PathLike, column: pd.DataFrame, codes: list[str]) -> HostArray:
    """Return a column's values, with NaN for the codes of gaps."""
    values = mark_array_gaps(as_numbers(column).to_numpy(copy=True)[:, 0], codes)
    warn_of_array_codes(path, values)
    return values


def _check_cells(
    labels: pd.DataFrame, codes: Any, shape: tuple[int, ...], absent: str | None, name: Any
) -> None:
    """Refuse cells that are listed twice, and unlisted ones of which nothing was said."""
    adding = f"add up their values of {name!r} with --sum"
    check_repeats(labels, codes, f"keep one row for each, {adding}, or, {_EVENTS}")
    if absent is None and len(labels) < math.prod(shape):
        raise ValueError(
            f"it lists {len(labels):,} of the {math.prod(shape):,} cells of a tensor of shape "
            f"{shape}, with values from {name!r}; say what the others are with --absent missing "
            f"or --absent zero, or, {_EVENTS}"
        )


def check_repeats(labels: pd.DataFrame, codes: Any, remedies: str) -> None:
    """Refuse cells that are listed twice."""
    if (repeated := pd.DataFrame(np.transpose(codes)).duplicated().to_numpy()).any():
        cell = ", ".join(f"{k}={v!r}" for k, v in labels[repeated].to_dict("records")[0].items())
        raise ValueError(f"the cell {cell} is listed more than once; {remedies}")


def _filled(codes: Any, values: HostArray, shape: tuple[int, ...], zeros: bool) -> Any:
    if zeros and math.prod(shape) > _DENSE_CELLS and not np.isnan(values).any():
        return sparse_from(np.transpose(codes), values, shape)
    size = _BYTES_PER_CELL * math.prod(shape)
    require_memory(size, f"a tensor of shape {shape}", "check which columns are labels")
    data = np.full(shape, 0.0 if zeros else np.nan)
    data[codes] = values
    return data


def typed_labels(labels: pd.DataFrame, case: str | None) -> pd.DataFrame:
    """Return columns of labels as numbers where they are such, and each in one spelling."""
    labels = labels.apply(_as_labels, case=case)
    return respelled(labels, spelling_variants(labels, case))


def _as_labels(column: pd.Series, case: str | None) -> pd.Series:
    is_text = column.dtype.kind == "O" and not isinstance(column.dtype, pd.CategoricalDtype)
    return recoded(column, partial(typed_cells, case=case)) if is_text else column


def axis_of(column: pd.Series, sort_text: bool) -> tuple[Any, Axis]:
    """Return each row's place along a mode, and the mode."""
    is_ordered = column.dtype.kind in "iuf" or getattr(column.dtype, "ordered", False)
    codes, found = pd.factorize(column, sort=is_ordered)
    if (codes < 0).any():
        raise ValueError(f"row {codes.argmin() + 1} of the data has no label in {column.name!r}")
    labels = np.asarray(found)
    if sort_text and not is_ordered and (order := label_order(labels, column.name)):
        codes, labels = np.argsort(order)[codes], labels[order]
    return codes, Axis(str(column.name), labels)
