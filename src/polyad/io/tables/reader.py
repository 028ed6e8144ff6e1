"""Read a table with a row for each sample."""

import itertools
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import pandas as pd

from polyad.io import cells, files
from polyad.io.arrays import named
from polyad.io.files import HEAD, PathLike
from polyad.io.gap_codes import Codes, split_codes
from polyad.io.numerals import is_number
from polyad.io.tables import delimited, statistical
from polyad.io.tables.bookkeeping import bookkeeping_columns, without_columns
from polyad.io.tables.columns import chosen_columns, find_column, find_columns
from polyad.io.tables.gaps import ColumnCodes, codes_by_column, mark_gaps, warn_of_codes
from polyad.io.tables.spreadsheets import read_sheet
from polyad.io.tables.tidying import TableSource, check_first_record, without_empty_rows

SUFFIXES = (*delimited.SUFFIXES, ".parquet", ".xlsx", *statistical.SUFFIXES, *named.SUFFIXES)

_UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?|\.\.\.\d+")
"""What pandas and R's readr call a column that has no name."""

_MOST_CODES = 20
"""A column of unknown use with more distinct decimals than this holds measurements."""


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

    The separator, the decimal mark, a title and the extra header rows of a survey export are found
    by themselves. A warning names what is left out. Columns may be named in any letter case.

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
        Whether "Yes" and "yes", or the codes 250.1 and 250.10, differ, if a column has both.
    missing : code or sequence of codes
        What stands for a gap, such as -999 or ".". "age=99" is a code of one column. With
        the empty code, as in "region=", words such as NA are values.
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
    ...     _ = path.write_text("low;high\\n0,5;2\\n1,5;3\\n")
    ...     polyad.io.read_table(path).to_dict("list")
    {'low': [0.5, 1.5], 'high': [2, 3]}
    """
    return read_cells(**locals(), measured=None if case else partial(_likely_measured, path))


def _likely_measured(path: PathLike, table: pd.DataFrame) -> list[Any]:
    """Return the columns with such as 9.5 beside 9.50 that are not a few codes, repeated."""
    names = cells.doubtful_numbers(table)
    names = [n for n in names if table[n].nunique() > min(_MOST_CODES, table[n].count() / 2)]
    if names:
        read = f"numbers that differ only in their last zeros are one in {files.listing(names)}"
        files.warn_about(path, f"{read}; if they are codes, use --case keep")
    return names


def read_cells(
    path: PathLike, *, numeric: bool, case: str | None = None, **options: Any
) -> pd.DataFrame:
    """Return what `load_table` does, with its cells checked as numbers or as categories."""
    with files.reading(path):
        table = load_table(path, numeric=numeric, case=case, **options)
        return cells.as_numbers(table) if numeric else cells.as_categories(table, case)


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
    case: str | None = None,
    as_text: bool = False,
    quiet: bool = False,
    measured: Callable[[pd.DataFrame], list[Any]] | None = None,
    spared: Callable[[pd.DataFrame], list[Any]] = lambda table: [],
    check: Callable[[pd.DataFrame], None] = lambda table: None,
    **options: Any,
) -> pd.DataFrame:
    """Read a table, choose its columns and type them. Only the chosen ones can stop it.

    The options are those of `read_table` and `read_delimited`. `as_text` leaves the numbers of a
    text file as text, unless they are measurements. `quiet` gives no warning of likely codes for
    gaps, `measured` finds the columns whose numbers are no codes, `spared` finds more columns to
    keep, and `check` sees the chosen ones. A row of empty cells is a record with `keep_empty`,
    and with `are_steps` if it lies between others.
    """
    source = read_source(path, numeric, index, transpose, **options)
    table, gaps = source.table, codes_by_column(source.table, split_codes(missing))
    wanted = find_columns(table, columns) + find_columns(table, keep)
    front = itertools.takewhile(lambda name: _UNNAMED.fullmatch(str(name)), table.columns)
    row_names = [name for name in front if name not in wanted]  # as pandas and R write them
    label = find_column(table, index) if index and not transpose else next(iter(row_names), None)
    if label is not None:
        labels = _typed(table[[label]], source, gaps, None, as_text)[label]
        table = table.set_axis(pd.Index(labels).rename(label if index else None))
    chosen = [name for name in chosen_columns(table, columns, ignore) if name != label]
    aside = {name: "row names" for name in row_names if name in chosen}
    if (table := table[[name for name in chosen if name not in aside]]).empty:
        raise ValueError("the table has no data")
    table = _typed(table, source, gaps, "fold" if numeric else case, as_text)
    if measured and source.decimal:
        for name in set(measured(table)).intersection(cells.text_columns(table)):
            table[name] = cells.recoded(table[name], partial(cells.typed_cells, case="fold"))
    check(table := mark_gaps(table, gaps))
    if set_aside and not columns and files.suffix_of(path) not in named.SUFFIXES:
        aside |= bookkeeping_columns(table, numeric, keep=[*wanted, *spared(table)])
    table = without_columns(path, table, aside)
    if name := next((n for n in source.doubts if n in table and n not in wanted), None):
        raise ValueError(f"{source.doubts[name]}; name {name!r} in --ignore or in --keep")
    if not quiet:
        warn_of_codes(path, table)
    if source.decimal and not numeric and not as_text:
        check_first_record(path, table)
    return table if numeric else statistical.with_labels(table, source.value_labels or {}, gaps)


def read_source(
    path: PathLike, numeric: bool, index: str | None, transpose: bool, **options: Any
) -> TableSource:
    """Return every column of a file, with a row for each sample."""
    suffix = files.suffix_of(path)
    keep_empty, ragged = options.pop("keep_empty", False), options.pop("ragged", False)
    are_steps = options.pop("are_steps", False)
    served = partial(files.only_options, options, f"a {suffix} file")
    if suffix in delimited.SUFFIXES:
        source = delimited.read_delimited(path, numeric, index, ragged, transpose, **options)
    elif suffix == ".xlsx":
        source = read_sheet(path, *served("key", "header", "decimal"))
    elif suffix in statistical.SUFFIXES:
        source = statistical.read_coded(path, *served("encoding"))
    elif suffix in named.SUFFIXES:
        source = TableSource(_read_matrix(path, *served("key")))
    elif suffix == ".parquet":
        served()
        files.optional_module("pyarrow", "formats", "a Parquet file")
        with files.parsing("Parquet file"):
            source = TableSource(pd.read_parquet(path).rename(columns=str))
    else:
        raise ValueError(f"a table must be in a file that ends in one of {' '.join(SUFFIXES)}")
    table = source.table
    if source.decimal and table.shape[1] > 1 and (transpose or not keep_empty):
        table = without_empty_rows(path, table, are_steps and not transpose)
    if transpose:
        return source._replace(table=_transposed(table, index), doubts={}, value_labels=None)
    return source._replace(table=table)


def column_names(path: PathLike, options: Mapping[str, Any]) -> list[Any]:
    """Return every column that an option could name, before or after any `transpose`."""
    own = {key: options.get(key) for key in ("key", "header", "separator", "decimal", "encoding")}
    own["ragged"], ways = bool(options.get("wide")), {False, bool(options.get("transpose"))}
    with files.reading(path), warnings.catch_warnings(action="ignore"):
        tables = [read_source(path, True, None, way, **own).table for way in ways]
    return list(dict.fromkeys(itertools.chain(*tables)))


def _typed(
    table: pd.DataFrame, source: TableSource, gaps: ColumnCodes, case: str | None, as_text: bool
) -> pd.DataFrame:
    """Return the table with the gaps and the numbers that its text stands for."""

    def convert(name: Any, found: list[Any]) -> list[Any]:
        plain = cells.plain_cells(found, name, gaps[name], source.decimal, source.quotes_settle)
        return cells.typed_cells(plain, case) if source.decimal and not as_text else plain

    table = table.copy(deep=False)
    is_typed = source.decimal is None and source.value_labels is None  # as Parquet's cells are
    for name in [] if is_typed else cells.text_columns(table):
        table[name] = cells.recoded(table[name], partial(convert, name))
    return table


def _transposed(table: pd.DataFrame, index: str | None) -> pd.DataFrame:
    """Swap rows and columns. The column `index`, or a first one of words, gives the new header."""
    first = find_column(table, index) if index else next(iter(table.columns), None)
    texts = {name: set(map(str, table[name])) for name in cells.text_columns(table)[:HEAD]}
    words = [n for n in texts if not (texts[n] & cells.GAP_WORDS or any(map(is_number, texts[n])))]
    if index or words == [first] or _UNNAMED.fullmatch(str(first)):
        table = table.set_axis(table[first].tolist()).drop(columns=first)
    if table.index.has_duplicates:
        raise ValueError(f"two rows are named {table.index[table.index.duplicated()][0]!r}")
    return table.T.infer_objects().rename_axis(columns=None)


def _read_matrix(path: PathLike, key: str | None) -> pd.DataFrame:
    matrix, (rows, columns) = named.read_matrix(path, key)
    index = None if rows.labels is None else pd.Index(rows.labels, name=rows.name)
    names = None if columns.labels is None else columns.labels.astype(str)
    return pd.DataFrame(matrix, index, names, copy=False)
