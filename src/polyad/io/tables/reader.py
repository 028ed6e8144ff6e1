"""Read a table with a row for each sample."""

import itertools
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from polyad.io.arrays import named
from polyad.io.cells import as_categories, as_numbers, text_columns
from polyad.io.extras import optional_module
from polyad.io.files import PathLike, parsing, reading, refuse_options, suffix_of
from polyad.io.gap_codes import Codes, split_codes
from polyad.io.tables import delimited, statistical
from polyad.io.tables.bookkeeping import announce, bookkeeping_columns
from polyad.io.tables.columns import chosen_columns, find_column, find_columns
from polyad.io.tables.gaps import mark_gaps, warn_of_codes
from polyad.io.tables.spreadsheets import read_sheet

SUFFIXES = (*delimited.SUFFIXES, ".parquet", ".xlsx", *statistical.SUFFIXES, *named.SUFFIXES)

_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?|\.\.\.\d+")
"""What pandas and R's readr call a column that has no name."""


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
    missing: Codes = (),
    set_aside: bool = False,
    keep: Sequence[str] = (),
    transpose: bool = False,
) -> pd.DataFrame:
    """Read a table as people and spreadsheets save it. What is ambiguous raises `ValueError`.

    The separator, the decimal mark, a title above the header, the extra header rows of a Qualtrics
    export and empty rows are found by themselves. Columns may be named in any letter case.

    Parameters
    ----------
    path : path
        `.csv`, `.tsv`, `.txt`, `.dat` or `.data`, gzipped or not; `.parquet`; `.xlsx`; Stata's
        `.dta` or SPSS's `.sav`; or a matrix in `.npy`, `.npz` or `.mat`.
    numeric : bool
        Insist on numbers, and name the first cell that is not one. Stata and SPSS files then
        give their codes, and otherwise their value labels.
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
    missing : code or sequence of codes
        What stands for a gap, such as -999 or ".". "age=99" is a code of one column. Without
        it, a likely code gives a warning.
    set_aside : bool
        Leave out the columns of ids, timestamps and free text, with a warning that names them.
    keep : sequence of str
        Columns that are never set aside.
    transpose : bool
        Whether the file has a column for each sample.

    Examples
    --------
    >>> import pathlib, polyad, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "readings.csv")
    ...     _ = path.write_text("Readings\\n\\nlow;high\\n0,5;2\\n1,5;3\\n")
    ...     polyad.io.read_table(path).to_dict("list")
    {'low': [0.5, 1.5], 'high': [2, 3]}
    """
    return read_cells(
        path,
        numeric=numeric,
        columns=columns,
        ignore=ignore,
        index=index,
        key=key,
        header=header,
        separator=separator,
        decimal=decimal,
        encoding=encoding,
        case=case,
        missing=missing,
        set_aside=set_aside,
        keep=keep,
        transpose=transpose,
    )


def read_cells(
    path: PathLike, *, numeric: bool, case: str | None = None, **options: Any
) -> pd.DataFrame:
    """Return what `load_table` does, with its cells checked as numbers or as categories."""
    with reading(path):
        table = load_table(path, numeric=numeric, **options)
        return as_numbers(table) if numeric else as_categories(table, case)


def load_table(
    path: PathLike,
    *,
    numeric: bool = False,
    columns: Sequence[str] = (),
    ignore: Sequence[str] = (),
    index: str | None = None,
    missing: Codes = (),
    set_aside: bool = False,
    keep: Sequence[str] = (),
    transpose: bool = False,
    quiet: bool = False,
    spared: Callable[[pd.DataFrame], list[Any]] = lambda table: [],
    check: Callable[[pd.DataFrame], None] = lambda table: None,
    **options: Any,
) -> pd.DataFrame:
    """Read a table and choose its columns, but leave its cells unchecked.

    The options are those of `read_table` and `read_delimited`. `quiet` gives no warning of
    likely codes for gaps, `spared` finds more columns to keep, and `check` sees the chosen ones.
    """
    codes = split_codes(missing)
    table, value_labels = _read_any(path, index, codes, transpose, **options)
    if index is not None:
        table = table.set_index(find_column(table, index))
    if transpose:
        table = _transposed(table)
    wanted = find_columns(table, columns) + find_columns(table, keep)
    unwanted = find_columns(table, ignore)
    row_names = _row_name_columns(table, wanted)
    if row_names and index is None:
        table = table.set_index(row_names[0], drop=False).rename_axis(None)
    # The codes come first, so that one may be given for a column that is then left out.
    table = mark_gaps(table, codes)
    table = table[[c for c in chosen_columns(table, columns, ignore) if c not in row_names]]
    if table.empty:
        raise ValueError("the table has no data")
    check(table)
    if set_aside and not columns and suffix_of(path) not in named.SUFFIXES:
        found = bookkeeping_columns(table, numeric, keep=[*wanted, *spared(table)])
        announce(path, {name: "row names" for name in row_names if name not in unwanted} | found)
        table = table.drop(columns=list(found)) if found else table
    if not quiet:
        warn_of_codes(path, table)
    if value_labels and not numeric:  # a label, such as "Refused", may be given as a code too
        labelled = statistical.with_labels(table, value_labels)
        table = mark_gaps(labelled, [code for code in codes if "=" not in code])
    return table


def _read_any(
    path: PathLike,
    index: str | None,
    codes: Sequence[str],
    transposed: bool,
    *,
    key: str | None = None,
    header: bool | None = None,
    as_text: bool | Collection[Any] = False,
    ragged: bool = False,
    **text: Any,
) -> tuple[pd.DataFrame, statistical.ValueLabels]:
    suffix = suffix_of(path)
    if suffix not in SUFFIXES:
        raise ValueError(
            f"polyad does not read {suffix or 'suffixless'} files as tables; it reads "
            f"{' '.join(SUFFIXES)}"
        )
    if suffix in statistical.SUFFIXES:
        encoding = text.pop("encoding", None)
        refuse_options(f"a {suffix} file", key=key, header=header, **text)
        return statistical.read_coded(path, encoding)
    if suffix in delimited.SUFFIXES:
        refuse_options("a text file", key=key)
        table = delimited.read_delimited(
            path,
            header=header,
            index=index,
            gaps=codes,
            as_text=as_text,
            ragged=ragged,
            transposed=transposed,
            **text,
        )
    elif suffix == ".xlsx":
        decimal = text.pop("decimal", None)
        refuse_options("a spreadsheet", **text)
        table = read_sheet(path, key, header, decimal)
    elif suffix == ".parquet":
        refuse_options("a Parquet file", key=key, header=header, **text)
        optional_module("pyarrow", "formats", "a Parquet file")
        with parsing("Parquet file"):
            table = pd.read_parquet(path).rename(columns=str)
    else:
        refuse_options("an array", header=header, **text)
        table = _read_matrix(path, key)
    return table, {}


def _row_name_columns(table: pd.DataFrame, wanted: Collection[Any]) -> list[Any]:
    """Return the nameless columns in front, where pandas and R write the names of the rows."""
    front = itertools.takewhile(lambda name: _UNNAMED.fullmatch(str(name)), table.columns)
    return [name for name in front if name not in wanted]


def _transposed(table: pd.DataFrame) -> pd.DataFrame:
    """Swap rows and columns. A first column of names gives the new header."""
    first = table.columns[0] if table.shape[1] else None
    if text_columns(table) == [first] or _UNNAMED.fullmatch(str(first)):
        table = table.set_index(first)
    if table.index.has_duplicates:
        raise ValueError(f"two rows are named {table.index[table.index.duplicated()][0]!r}")
    return table.T.infer_objects().rename_axis(columns=None)


def _read_matrix(path: PathLike, key: str | None) -> pd.DataFrame:
    matrix, (rows, columns) = named.read_matrix(path, key)
    if not isinstance(matrix, np.ndarray):
        raise ValueError("samples must be a dense matrix, not a sparse one")
    index = None if rows.labels is None else pd.Index(rows.labels, name=rows.name)
    names = None if columns.labels is None else columns.labels.astype(str)
    return pd.DataFrame(matrix, index, names, copy=False)
