"""Read the tables that people and spreadsheets save, with their titles, gaps and padding."""

import contextlib
import functools
import itertools
import re
import warnings
from collections import Counter
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from polyad.io.extras import optional_module
from polyad.io.files import PathLike, choose, open_text
from polyad.io.layout import (
    HEAD,
    MISSING,
    Cells,
    Layout,
    find_decimal,
    find_layout,
    find_separator,
    is_padded,
    split_rows,
)

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum|mean|average", re.IGNORECASE)


def read_delimited(
    path: PathLike,
    header: bool | None,
    as_text: bool,
    index: str | None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a text file. `as_text` keeps its cells as they are spelled."""
    separator = "\t" if separator in ("tab", "\\t") else separator
    if (separator is not None and len(separator) != 1) or decimal not in (None, ".", ","):
        raise ValueError(
            "the separator must be one character or 'tab', and the decimal mark . or ,"
        )
    with open_text(path, encoding) as file:
        lines = list(itertools.islice(file, HEAD))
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
    return _tidied(_named(table, layout.names))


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


def read_sheet(path: PathLike, key: str | None, header: bool | None) -> pd.DataFrame:
    """Read the sheet that `key` names, or the only one."""
    optional_module("openpyxl", "formats", "a spreadsheet")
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
            for row in sheet[:HEAD].astype(object).where(sheet.notna(), "").to_numpy()
        ],
        header,
    )
    return _tidied(_named(sheet[layout.skip :].infer_objects(), layout.names))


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
