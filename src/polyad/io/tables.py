"""Read a table with a row for each sample."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from polyad.io import arrays
from polyad.io.cells import as_categories, as_numbers
from polyad.io.extras import optional_module
from polyad.io.files import PathLike, choose, reading, refuse_options, suffix_of
from polyad.io.saved_tables import read_delimited, read_sheet

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".parquet", ".xlsx", *arrays.SUFFIXES)


def read_table(
    path: PathLike,
    *,
    numeric: bool = False,
    columns: Sequence[str] = (),
    ignore: Sequence[str] = (),
    index: str | None = None,
    key: str | None = None,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    case: Literal["keep", "fold"] | None = None,
) -> pd.DataFrame:
    """Read a table as people and spreadsheets save it. What is ambiguous raises `ValueError`.

    The separator, the decimal mark, a title above the header and empty rows are found by
    themselves. Columns may be named in any letter case.

    Parameters
    ----------
    path : path
        `.csv`, `.tsv` or `.txt`, gzipped or not; `.parquet`; `.xlsx`; or a matrix in `.npy`,
        `.npz` or `.mat`.
    numeric : bool
        Insist on numbers, and name the first cell that is not one.
    columns, ignore : sequence of str
        The columns to keep, or to leave out.
    index : str
        The column that labels the rows. A first column without a name does so by default.
    key : str
        Which sheet or array, where there are several.
    header, separator, decimal : optional
        Whether the first row holds names, and the two marks, where the file leaves a doubt.
    encoding : str
        Of a text file that is not UTF-8.
    case : {"keep", "fold"}
        Whether cells such as "Yes" and "yes" differ. Needed if a column has both.

    Examples
    --------
    >>> import pathlib, polyad, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "readings.csv")
    ...     _ = path.write_text("Readings\\n\\nlow;high\\n0,5;2\\n1,5;3\\n")
    ...     polyad.io.read_table(path).to_dict("list")
    {'low': [0.5, 1.5], 'high': [2, 3]}
    """
    with reading(path):
        table = load_table(
            path,
            columns=columns,
            ignore=ignore,
            index=index,
            key=key,
            header=header,
            separator=separator,
            decimal=decimal,
            encoding=encoding,
        )
        return as_numbers(table) if numeric else as_categories(table, case)


def load_table(
    path: PathLike,
    *,
    as_text: bool = False,
    columns: Sequence[str] = (),
    ignore: Sequence[str] = (),
    index: str | None = None,
    key: str | None = None,
    header: bool | None = None,
    **text: Any,
) -> pd.DataFrame:
    """Read and tidy a table. `as_text` keeps a text file's cells as they are spelled."""
    suffix = suffix_of(path)
    if suffix not in SUFFIXES:
        raise ValueError(
            f"polyad does not read {suffix or 'suffixless'} files as tables; it reads "
            f"{' '.join(SUFFIXES)}"
        )
    if suffix in SUFFIXES[:4]:
        refuse_options("a text file", key=key)
        table = read_delimited(path, header, as_text, index, **text)
    elif suffix == ".xlsx":
        refuse_options("a spreadsheet", **text)
        table = read_sheet(path, key, header)
    elif suffix == ".parquet":
        refuse_options("a Parquet file", key=key, header=header, **text)
        optional_module("pyarrow", "formats", "a Parquet file")
        table = pd.read_parquet(path).rename(columns=str)
    else:
        refuse_options("an array", header=header, **text)
        table = _read_matrix(path, key)
    if index is not None:
        table = table.set_index(find_column(table, index))
    table = table[chosen_columns(table, columns, ignore)]
    if table.empty:
        raise ValueError("the table has no data")
    return table


def chosen_columns(table: Any, columns: Sequence[str], ignore: Sequence[str]) -> list[Any]:
    """Return the names in `columns`, or all, without those in `ignore`."""
    columns, ignore = ([names] if isinstance(names, str) else names for names in (columns, ignore))
    dropped = {find_column(table, name) for name in ignore}
    kept = dict.fromkeys(find_column(table, name) for name in columns) or table.columns
    return [name for name in kept if name not in dropped]


def find_column(table: Any, name: str) -> Any:
    """Return the column that a name means, whatever its letter case and spaces."""
    if name in table.columns:
        return name
    found = [c for c in table.columns if str(c).casefold().split() == str(name).casefold().split()]
    if len(found) != 1:
        listed = ", ".join(map(repr, table.columns[:30])) + (
            ", ..." if len(table.columns) > 30 else ""
        )
        raise ValueError(
            f"{'several columns are' if found else 'no column is'} named {name!r}; there are "
            f"{listed}"
        )
    return found[0]


def _read_matrix(path: PathLike, key: str | None) -> pd.DataFrame:
    found = arrays.read_arrays(path)
    matrix = choose(
        found, arrays.numeric_names(found, 2, 2) or arrays.numeric_names(found, 1, 1), key, "matrix"
    )
    if not isinstance(matrix, np.ndarray) or matrix.ndim not in (1, 2):
        raise ValueError(f"samples must be a dense matrix, not of shape {matrix.shape}")
    matrix = matrix.reshape(len(matrix), -1)
    rows, columns = (arrays.labels_for(found, matrix.shape, mode) for mode in (0, 1))
    index = pd.Index(rows[1], name=rows[0]) if rows else None
    return pd.DataFrame(matrix, index, columns and columns[1].astype(str), copy=False)
