"""Read a table with a row for each sample."""

import contextlib
import functools
import itertools
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal
from unicodedata import normalize

import numpy as np
import pandas as pd

from polyad.io import arrays
from polyad.io.files import PathLike, choose, open_text, reading, refuse_options, suffix_of
from polyad.io.layout import (
    MISSING,
    NUMBER,
    Cells,
    Layout,
    find_decimal,
    find_layout,
    find_separator,
    is_padded,
    split_rows,
)

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".parquet", ".xlsx", *arrays.SUFFIXES)
_HEAD = 1000
_SHEET_ERROR = re.compile(r"#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)")
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum|mean|average", re.IGNORECASE)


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
        table = _tidied(_read_text(path, header, as_text, index, **text))
    elif suffix == ".xlsx":
        refuse_options("a spreadsheet", **text)
        table = _tidied(_read_sheet(path, key, header))
    elif suffix == ".parquet":
        refuse_options("a Parquet file", key=key, header=header, **text)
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


def _read_text(
    path: PathLike,
    header: bool | None,
    as_text: bool,
    index: str | None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    separator = "\t" if separator in ("tab", "\\t") else separator
    if (separator is not None and len(separator) != 1) or decimal not in (None, ".", ","):
        raise ValueError(
            "the separator must be one character or 'tab', and the decimal mark . or ,"
        )
    with open_text(path, encoding) as file:
        lines = list(itertools.islice(file, _HEAD))
    if any("\0" in line for line in lines[:2]):
        raise UnicodeError
    separator = separator or find_separator(lines)
    rows = split_rows(lines, separator)
    layout = find_layout(rows, header)
    decimal = decimal or find_decimal(rows[layout.skip :])
    options = {
        "sep": separator,
        "decimal": decimal,
        "encoding": encoding,
        "dtype": str if as_text else _padded_labels(rows[layout.skip :], layout.names, index),
    }
    padded = separator != "\t" and any(
        f"{separator} " in line for line in lines
    )  # else it only slows
    table = _parse(path, layout, skipinitialspace=padded, **options)
    if as_text and decimal == ",":
        table = table.replace(r"^\s*([-+]?\d*),(\d+([eE][-+]?\d+)?)\s*$", r"\1.\2", regex=True)
    return _named(table, layout.names)


def _padded_labels(rows: Cells, names: list[str] | None, index: str | None) -> dict[int, type]:
    """Return the column that labels the rows if it must stay text, as "007" must."""
    wanted = (index or "").casefold().split()
    columns = [j for j, name in enumerate(names or []) if name.casefold().split() == wanted]
    return {j: str for j in columns[:1] if any(is_padded(*row[j : j + 1] or [""]) for row in rows)}


def _parse(path: PathLike, layout: Layout, **options: Any) -> pd.DataFrame:
    parse = functools.partial(
        pd.read_csv,
        Path(path).absolute(),  # given a path and not a file, pandas may read on several threads
        compression="gzip" if str(path).lower().endswith(".gz") else None,
        skiprows=layout.skip,
        names=range(layout.width),
        header=None,
        index_col=False,
        na_values=MISSING,
        keep_default_na=False,
        **options,
    )
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)
            warnings.simplefilter("error", pd.errors.DtypeWarning)
            with contextlib.suppress(pd.errors.DtypeWarning):
                return parse()
            return parse(low_memory=False)  # slower, but a column then has one type throughout
    except pd.errors.ParserWarning:
        raise ValueError(
            f"the first row of data has more than the {layout.width} cells of the others"
        ) from None
    except pd.errors.ParserError as error:
        raise ValueError(
            f"its rows do not line up: {str(error).rpartition('C error: ')[2]}"
        ) from None


def _read_sheet(path: PathLike, key: str | None, header: bool | None) -> pd.DataFrame:
    sheets = pd.read_excel(
        path,
        sheet_name=None,
        header=None,
        dtype=object,
        na_values=MISSING,
        keep_default_na=False,
        engine="openpyxl",
    )
    sheet = choose(sheets, [name for name, cells in sheets.items() if cells.size], key, "sheet")
    layout = find_layout(
        [
            [str(cell).strip() for cell in row]
            for row in sheet[:_HEAD].astype(object).where(sheet.notna(), "").to_numpy()
        ],
        header,
    )
    return _named(sheet[layout.skip :].infer_objects(), layout.names)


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


def _named(table: pd.DataFrame, names: list[str] | None) -> pd.DataFrame:
    """Give the columns their names, and drop the nameless ones that are empty."""
    kept = [
        j for j in range(table.shape[1]) if (names and names[j]) or table.iloc[:, j].notna().any()
    ]
    table = table if len(kept) == table.shape[1] else table.iloc[:, kept]
    if names is None:
        return table.set_axis(range(len(kept)), axis=1)
    names = [names[j] for j in kept]
    if repeated := [
        name for name, count in Counter(names[names[:1] == [""] :]).items() if count > 1 or not name
    ]:
        raise ValueError(
            f"the header names the column {repeated[0]!r} twice"
            if repeated[0]
            else "a column of data has no name in the header"
        )
    return table.set_axis(names, axis=1)


def _tidied(table: pd.DataFrame) -> pd.DataFrame:
    """Strip text and drop empty rows. Refuse rows that are not data."""
    texts = [name for name, dtype in table.dtypes.items() if dtype.kind == "O"]
    for name in texts:
        codes, found = pd.factorize(table[name])
        stripped = [
            normalize("NFC", c.strip()) if isinstance(c, str) else c for c in found.tolist()
        ]
        if stripped != found.tolist():
            table[name] = np.array(
                [*(np.nan if cell in MISSING else cell for cell in stripped), np.nan], object
            )[codes]
    blank = (
        table.iloc[:, 0].isna().to_numpy(copy=True) if table.shape[1] else np.ones(len(table), bool)
    )
    blank[blank] = table[blank].isna().all(axis=1)
    if len(texts) == table.shape[1] > 1 and (table.iloc[:, -1] == table.columns[-1]).any():
        again = (table.fillna("") == table.columns).all(axis=1).to_numpy()
        if again.any():
            raise ValueError(
                f"the header comes again in row {again.argmax() + 1} of the data; remove it"
            )
    table = (table[~blank] if blank.any() else table).reset_index(drop=True)
    _check_last_row(table)
    return table.set_index("").rename_axis(None) if "" in table.columns else table


def _check_last_row(table: pd.DataFrame) -> None:
    if len(table) < 3 or table.shape[1] < 2:
        return
    cells = table.iloc[-1].dropna()
    first = cells.iloc[0]
    odd = isinstance(first, str) and (_TOTAL.fullmatch(first) or len(cells) == 1)
    if odd and (table[cells.index[0]] == first).sum() == 1:
        raise ValueError(f"the last row ({first[:60]!r}) looks like a total or a note; remove it")


def as_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table as floats, or name the first cell that is no number."""
    for name in [name for name, dtype in table.dtypes.items() if dtype.kind not in "biuf"]:
        cells = table[name]
        numbers = pd.to_numeric(
            cells.astype(object) if cells.dtype.kind == "O" else cells.astype(str), errors="coerce"
        )
        if (bad := (numbers.isna() & cells.notna()).to_numpy()).any():
            raise ValueError(
                f"{cells.iloc[bad.argmax()]!r}, in row {bad.argmax() + 1} of the data and the "
                f"column {name!r}, is not a "
                "number; mend it, or set the column aside with --ignore or --index"
            )
        table = table.copy(deep=False)
        table[name] = numbers
    return (
        table
        if all(dtype.kind == "f" and isinstance(dtype, np.dtype) for dtype in table.dtypes)
        else table.astype(float)
    )


def as_categories(table: pd.DataFrame, case: str | None) -> pd.DataFrame:
    """Refuse the cells that would pass for categories but are none. Gaps leave codes whole."""
    table = check_letter_case(table, case).copy(deep=False)
    for name, column in table.items():
        if column.dtype.kind == "f" and not (column.head(_HEAD).dropna() % 1).any():
            table[name] = column.convert_dtypes()
        elif column.dtype.kind == "O":
            found = column.dropna().unique().tolist()
            if errors := [cell for cell in found if _SHEET_ERROR.fullmatch(str(cell))]:
                raise ValueError(
                    f"the column {name!r} has the spreadsheet error {errors[0]}; mend it"
                )
            words = [cell for cell in found[:_HEAD] if not NUMBER.fullmatch(str(cell))]
            if words == [column.iloc[0]] and len(found) > 2 and (column == words[0]).sum() == 1:
                raise ValueError(
                    f"{words[0]!r} tops the numbers of the column {name!r}; remove a row of "
                    "units or a second header"
                )
    return table


def check_letter_case(table: pd.DataFrame, case: str | None) -> pd.DataFrame:
    """Refuse, keep or merge the cells of a column that differ only in letter case."""
    if case not in (None, "keep", "fold"):
        raise ValueError(f"case must be 'keep' or 'fold', not {case!r}")
    for name in [
        name for name, dtype in table.dtypes.items() if dtype.kind == "O" and case != "keep"
    ]:
        first: dict[str, str] = {}
        found = [cell for cell in table[name].unique().tolist() if isinstance(cell, str)]
        variants = {
            cell: usual
            for cell in found
            if (usual := first.setdefault(cell.casefold(), cell)) != cell
        }
        if variants and case is None:
            pair = next(iter(variants.items()))
            raise ValueError(
                f"the column {name!r} has both {pair[1]!r} and {pair[0]!r}; use --case fold if "
                "they are one, or --case keep"
            )
        if variants:
            table = table.copy(deep=False)
            table[name] = table[name].astype(object).replace(variants)
    return table
