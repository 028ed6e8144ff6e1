"""Make a table of the cells that a text file or a spreadsheet gave."""

import itertools
import re
from collections import Counter
from unicodedata import normalize

import numpy as np
import pandas as pd

from polyad.io.cells import text_columns
from polyad.io.tables.layout import MISSING

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum|mean|average", re.IGNORECASE)


def tidied(cells: pd.DataFrame, names: list[str] | None) -> pd.DataFrame:
    """Name the columns, strip text and drop empty rows. Refuse rows that are not data."""
    table = stripped(_named(cells, names))
    blank = np.ones(len(table), bool)
    if table.shape[1]:
        blank = table.iloc[:, 0].isna().to_numpy(copy=True)  # one column rules out most rows
        blank[blank] = table[blank].isna().all(axis=1)
    _check_no_second_header(table, names)
    table = (table[~blank] if blank.any() else table).reset_index(drop=True)
    _check_last_row(table)
    return table


def stripped(table: pd.DataFrame) -> pd.DataFrame:
    """Strip the text of a table in place, and give each accented letter one spelling."""
    for name in text_columns(table):
        codes, found = pd.factorize(table[name])
        cells = [normalize("NFC", c.strip()) if isinstance(c, str) else c for c in found.tolist()]
        cells = [np.nan if cell in MISSING else cell for cell in cells]
        if cells != found.tolist():
            table[name] = np.array([*cells, np.nan], object)[codes]
    return table


def _named(table: pd.DataFrame, names: list[str] | None) -> pd.DataFrame:
    """Drop the nameless columns that are empty. The nameless ones in front are "Unnamed: 0" on."""
    used = np.array([bool(name) for name in names or [""] * table.shape[1]])
    used[~used] = table.loc[:, ~used].notna().any()
    table = table if used.all() else table.loc[:, used]
    if names is None:
        return table.set_axis(range(table.shape[1]), axis=1)
    names = list(itertools.compress(names, used))
    named = list(itertools.dropwhile(lambda name: not name, names))
    if "" in named:
        place = len(names) - len(named) + named.index("") + 1
        raise ValueError(f"column {place} has data, but no name in the header")
    if repeated := [name for name, count in Counter(named).items() if count > 1]:
        raise ValueError(f"the header names the column {repeated[0]!r} twice")
    spare = (name for j in itertools.count() if (name := f"Unnamed: {j}") not in named)
    return table.set_axis([name or next(spare) for name in names], axis=1)


def _check_no_second_header(table: pd.DataFrame, names: list[str] | None) -> None:
    columns = [name for name in names or () if name]
    if len(text_columns(table)) == table.shape[1] > 1 and columns:
        again = (table[columns[-1]] == columns[-1]).to_numpy(copy=True)
        again[again] = (table.loc[again, columns] == columns).all(axis=1)
        if again.any():
            raise ValueError(
                f"the header comes again in row {again.argmax() + 1} of the data; remove it"
            )


def _check_last_row(table: pd.DataFrame) -> None:
    if len(table) < 3 or table.shape[1] < 2:  # too small to tell a note from data
        return
    cells = table.iloc[-1].dropna()
    first = cells.iloc[0]
    odd = isinstance(first, str) and (_TOTAL.fullmatch(first) or len(cells) == 1)
    if odd and (table[cells.index[0]] == first).sum() == 1:
        raise ValueError(f"the last row ({first[:60]!r}) looks like a total or a note; remove it")
