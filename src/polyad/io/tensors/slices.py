"""Read matrices with the same columns and any numbers of rows, as PARAFAC2 takes them."""

from typing import Any

import numpy as np
import pandas as pd

from polyad.inputs.ragged import LabelledSlices, as_slices
from polyad.io import files
from polyad.io.arrays import named, netcdf
from polyad.io.files import PathLike
from polyad.io.gap_codes import Codes
from polyad.io.tables.bookkeeping import without_remarks
from polyad.io.tables.columns import find_column
from polyad.io.tensors import long_table
from polyad.io.tensors.matrix_files import read_matrix_slices
from polyad.io.tensors.reader import read_tensor
from polyad.runtime.limits import require_memory
from polyad.tensors.labelled import Axis


def read_slices(
    path: PathLike,
    *,
    sample: str | None = None,
    time: str | None = None,
    value: str | None = None,
    missing: Codes = (),
    **table: Any,
) -> LabelledSlices:
    """Read the slices that `decompose_parafac2` takes: a list of matrices, with their labels.

    Parameters
    ----------
    path : path
        A folder or pattern of files that each hold one sample's matrix, with times down its first
        column; a table of all samples; or a three-way array in a file that `read_tensor` reads.
        A table has a row for each sample and time, and a column for each channel. If it is long,
        it has four columns: the sample, the time, the channel and the value.
    sample : str
        A table's column that names the samples, by default its first; or an array's mode.
    time : str
        A table's column that labels a sample's rows, by default the first of the others.
        "none" says that there is none.
    value : str
        A long table's column of values. It is needed where the table could be of either kind.
    missing : code or sequence of codes
        The values that stand for a gap, such as -9999.
    **table
        The options of `read_table`.

    Examples
    --------
    >>> import pathlib, polyad, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "runs.csv")
    ...     _ = path.write_text("run,min,a,b\\nx,0,1,2\\nx,1,3,4\\nx,2,5,6\\ny,0,7,8\\ny,1,9,0\\n")
    ...     [matrix.shape for matrix in polyad.io.read_slices(path)]
    [(3, 2), (2, 2)]
    """
    if files.is_many(path) and not (sample or time or value):
        return read_matrix_slices(path, missing, **table)
    if files.suffix_of(path) in (*named.SUFFIXES, *netcdf.SUFFIXES, ".tns"):
        files.refuse_options("an array", time=time, value=value)
        tensor = read_tensor(path, missing=missing, **table)
        with files.naming(path):
            return as_slices(tensor, int(sample) if sample and sample.isdecimal() else sample)
    case = table.pop("case", None)
    rows, codes = long_table.read_rows(path, missing, table)
    with files.naming(path):
        rows = without_remarks(path, rows, (sample, time, value))
        return _from_table(path, rows, sample, time, value, codes, case)


def _from_table(
    path: PathLike,
    rows: pd.DataFrame,
    sample: str | None,
    time: str | None,
    value: str | None,
    codes: list[str],
    case: str | None,
) -> LabelledSlices:
    keys, rest = _keys(rows, sample, time, value)
    labels = long_table.typed_labels(rows[keys], case)
    if value is None and len(rest) == 2 and len(keys) == 2 and _is_long(labels, rows[rest[0]]):
        value = rest[1]
    if value is None:
        _check_guesses(labels, sample, time)
        channels = Axis("column", _channel_labels(rest))
        values = np.column_stack([long_table.numbers(path, rows[[name]], codes) for name in rest])
    else:
        labels, channels, values = _pivoted(path, rows, labels, rest, value, codes, case)
    if len(keys) == 2 and (repeated := labels.duplicated()).any():
        cell = ", ".join(f"{k}={v!r}" for k, v in labels[repeated].to_dict("records")[0].items())
        raise ValueError(
            f"{cell} is listed more than once; name the columns of samples and of times with "
            "--sample-mode and --time, or say --time none; if the table has a row for each value, "
            "name their column with --value"
        )
    if keys[1:]:
        _check_times(labels[keys[1]])
    which, samples = long_table.axis_of(labels[keys[0]], False)
    when, times = long_table.axis_of(labels[keys[1]], False) if keys[1:] else (None, Axis("row"))
    is_ordered = when is not None and labels[keys[1]].dtype.kind in "iufmM"
    order = np.lexsort([labels[keys[1]].to_numpy(), which] if is_ordered else [which])
    parts = np.split(order, np.cumsum(np.bincount(which))[:-1])
    row_labels = [
        None if when is None or times.labels is None else times.labels[when[part]] for part in parts
    ]
    return LabelledSlices(
        [values[part] for part in parts], (samples, Axis(times.name), channels), row_labels
    )


def _keys(
    rows: pd.DataFrame, sample: str | None, time: str | None, value: str | None
) -> tuple[list[Any], list[Any]]:
    """Return the columns of samples and of times, if there is one, and the other columns."""
    is_timed = str(time).casefold() != "none" or time is None
    given = [
        name and find_column(rows, name) for name in (sample, time if is_timed else None, value)
    ]
    free = [name for name in rows if name not in given]
    if len(rows.columns) < 2 + is_timed or len({*given} - {None}) < sum(map(bool, given)):
        raise ValueError("a table of slices needs columns of samples, of times, and of values")
    keys = [name or free.pop(0) for name in given[: 1 + is_timed]]
    return keys, [name for name in rows if name not in keys]


def _check_guesses(labels: pd.DataFrame, sample: str | None, time: str | None) -> None:
    """Refuse columns that were taken by their place, but do not look like samples and times."""
    first, *second = (labels[name] for name in labels)
    if sample is None and first.nunique() > len(first) / 2:
        raise ValueError(
            f"the first column, {first.name!r}, seldom repeats, so it does not name the samples; "
            "name their column with --sample-mode"
        )
    if time is None and second[0].dtype.kind in "iuf" and second[0].notna().all():
        steps = second[0].groupby(first.to_numpy()).diff().dropna()
        if (steps < 0).any() and (steps > 0).any():
            raise ValueError(
                f"the column {second[0].name!r} rises and falls within the samples, so it may not "
                "hold their times; name that column with --time, or say --time none"
            )


def _check_times(times: pd.Series) -> None:
    """Refuse a word among numbers, which would turn them all into names."""
    is_word = pd.to_numeric(times.astype(str), errors="coerce").isna().to_numpy()
    if 0 < is_word.mean() < 1 / 2 and times.dtype.kind == "O":
        raise ValueError(f"{times[is_word].iloc[0]!r}, in the column {times.name!r}, is no number")


def _is_long(labels: pd.DataFrame, third: pd.Series) -> bool:
    """Whether each sample and time comes several times, once with each label in a third column."""
    is_repeated = labels.duplicated(keep=False).mean() > 1 / 2
    return bool(is_repeated and third.nunique() <= len(third) / 2)


def _pivoted(
    path: PathLike,
    rows: pd.DataFrame,
    labels: pd.DataFrame,
    rest: list[Any],
    value: str,
    codes: list[str],
    case: str | None,
) -> tuple[pd.DataFrame, Axis, Any]:
    """Return a long table's samples and times, its channels, and its values with NaN for gaps."""
    name = find_column(rows, value)
    others = [other for other in rest if other != name]
    if len(others) != 1 or labels.shape[1] != 2:
        raise ValueError(
            "beside its values a long table of slices needs three columns, of samples, times and "
            f"channels, but it has {files.listing([*labels, *others])}; use --ignore"
        )
    cells = long_table.typed_labels(rows[[*labels, *others]], case)
    places, axes = zip(*(long_table.axis_of(cells[column], False) for column in cells), strict=True)
    long_table.check_repeats(cells, places, "keep one row for each")
    row = pd.factorize(places[0] * len(axes[1].labels) + places[1])[0]
    shape = row.max() + 1, len(axes[2].labels)
    require_memory(24.0 * shape[0] * shape[1], f"slices of shape {shape}", "check their labels")
    values = np.full(shape, np.nan)
    values[row, places[2]] = long_table.numbers(path, rows[[name]], codes)
    return labels.iloc[np.unique(row, return_index=True)[1]], axes[2], values


def _channel_labels(names: list[Any]) -> Any:
    """Return a header as numbers, such as wavelengths, if it all is."""
    numbers = pd.to_numeric(pd.Series(names, dtype=str).str.replace(",", "."), errors="coerce")
    return np.array(names, str) if numbers.hasnans or not numbers.is_unique else numbers.to_numpy()
