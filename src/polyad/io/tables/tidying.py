"""Make a table of the cells that a text file or a spreadsheet gave, which are not yet typed."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd

from polyad.algebra.namespace import HostArray
from polyad.io.cells import as_text, text_columns
from polyad.io.files import HEAD, PathLike, listing, warn_about, warn_of_lines
from polyad.io.numerals import DecimalMark, is_number
from polyad.io.tables.evidence import ColumnSigns, Sign
from polyad.io.tables.layout import TableLayout

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum|mean|average", re.IGNORECASE)


class TableSource(NamedTuple):
    """A table as its file holds it.

    `decimal` is None where the file types its own cells. `doubts` has what speaks against using
    a column, and `value_labels` the label of each code, both by column. `quotes_settle` tells
    whether the file's quotes show that NA beside some word is a gap.
    """

    table: pd.DataFrame
    decimal: DecimalMark | None = None
    doubts: Mapping[Any, str] = {}
    value_labels: Mapping[Any, dict[Any, str]] | None = None
    quotes_settle: Callable[[str], bool] = lambda word: False


def tidied(
    path: PathLike, cells: pd.DataFrame, layout: TableLayout, decimal: DecimalMark
) -> TableSource:
    """Name the columns and strip text. Refuse rows that are not data."""
    warn_of_lines(path, layout.notes)
    table, doubts = _named(stripped(cells), layout.names)
    _check_no_second_header(table, layout.names)
    _check_no_notes(table[~empty] if (empty := empty_rows(table)).any() else table)
    return TableSource(table.reset_index(drop=True), decimal, doubts)


def empty_rows(table: pd.DataFrame) -> Any:
    """Return a flag for each row that has nothing but gaps."""
    empty = table.iloc[:, :1].isna().all(axis=1).to_numpy(copy=True)  # rules out most rows
    empty[empty] = table[empty].isna().all(axis=1)
    return empty


def without_empty_rows(path: PathLike, table: pd.DataFrame, are_steps: bool) -> pd.DataFrame:
    """Leave out the empty rows, and name them. Between steps they stay, so as not to join those."""
    empty = empty_rows(table)
    if are_steps and (gaps := empty & _inside(~empty)).any():
        steps = (np.flatnonzero(gaps) + 1).tolist()
        read = f"read empty rows as steps without values: {listing(steps)}"
        warn_about(path, f"{read}; if they only space the data, remove them")
        empty &= ~gaps
    if rows := (np.flatnonzero(empty) + 1).tolist():
        warn_about(path, f"left out the rows of the data that are empty: {listing(rows)}")
    return table[~empty].reset_index(drop=True) if rows else table


def stripped(table: pd.DataFrame) -> pd.DataFrame:
    """Strip the text of a table in place, and give each accented letter one spelling."""
    for name in text_columns(table):
        places, found = pd.factorize(table[name])
        cells = (normalize("NFC", c.strip()) or None if isinstance(c, str) else c for c in found)
        merged, kept = pd.factorize(pd.Series([*cells], dtype=object))
        table[name] = pd.Categorical.from_codes(np.append(merged, -1)[places], kept)
    return table


def text_rows(table: pd.DataFrame) -> list[list[str]]:
    """Return cells as a text file would spell them."""
    cells = table.astype(object).to_numpy(object, na_value="")
    return [[as_text(cell).strip() for cell in row] for row in cells]


def _inside(flags: HostArray) -> HostArray:
    """Flag every place from the first flag to the last."""
    return np.maximum.accumulate(flags) & np.maximum.accumulate(flags[::-1])[::-1]


def _named(table: pd.DataFrame, names: list[str] | None) -> tuple[pd.DataFrame, dict[Any, str]]:
    """Drop the nameless columns that are empty, and give every other one a name of its own."""
    used = np.array([bool(name) for name in names or [""] * table.shape[1]])
    used[~used] = table.loc[:, ~used].notna().any()
    used = used if names else _inside(used)  # columns without names are known by their place
    table = table if used.all() else table.loc[:, used]
    if names is None:
        return table.set_axis(range(table.shape[1]), axis=1), {}
    names = list(itertools.compress(names, used))
    counts, seen, doubts = Counter(names), Counter[str](), {}
    for j, name in enumerate(list(names)):
        seen[name] += 1
        if not name and seen[name] == j + 1:  # in front, where the names of the rows stand
            names[j] = next(n for k in itertools.count() if (n := f"Unnamed: {k}") not in names)
        elif not name:
            names[j] = f"column {j + 1}"
            doubts[names[j]] = f"column {j + 1} has data, but no name in the header"
        elif counts[name] > 1:
            names[j] = f"{name} ({seen[name]})"
            doubts[names[j]] = f"the header names the column {name!r} twice"
    if len(set(names)) < len(names):
        raise ValueError(next(iter(doubts.values())))
    return table.set_axis(names, axis=1), doubts


def _check_no_second_header(table: pd.DataFrame, names: list[str] | None) -> None:
    columns = [name for name in names or () if name and name in table.columns]
    if len(columns) > 1 and set(columns) <= set(text_columns(table)):
        again = (table[columns[-1]] == columns[-1]).to_numpy(copy=True)
        again[again] = (table.loc[again, columns].astype(object) == columns).all(axis=1)
        # Where each column has only its own name, the row has every box ticked.
        if again.any() and table[columns].nunique().max() > 1:
            raise ValueError(
                f"the header comes again in row {again.argmax() + 1} of the data; remove it, or "
                "use --no-header if both are records"
            )


def _check_no_notes(table: pd.DataFrame) -> None:
    if len(table) < 3 or table.shape[1] < 2:  # too small to tell a note from data
        return
    for first in table.iloc[:, 0][empty_rows(table.iloc[:, 1:])].dropna().unique().tolist():
        if str(first).startswith("# "):
            raise ValueError(f"the comment {first[:60]!r} stands among the rows; remove it")
    cells = table.iloc[-1].dropna()
    if isinstance(first := cells.iloc[0], str) and (_TOTAL.fullmatch(first) or len(cells) == 1):
        rows = text_rows(table[[cells.index[0]]].tail(HEAD))
        if (
            not ColumnSigns(rows).is_record(rows[-1])
            and (table[cells.index[0]] == first).sum() == 1
        ):
            raise ValueError(f"the last row ({first[:60]!r}) may be a total or a note; remove it")


def check_first_record(path: PathLike, table: pd.DataFrame) -> None:
    """Refuse a word on top of numbers, and warn of a first row with none of the usual answers."""
    rows = text_rows(table[text_columns(table)[:HEAD]].head(HEAD))
    if len(rows) < 3 or not any(rows[0]):
        return
    for name, (top, *below) in zip(text_columns(table), zip(*rows, strict=True), strict=False):
        numbers = set(below) - {""}
        if top and len(numbers) > 1 and all(map(is_number, numbers)) and not is_number(top):
            raise ValueError(
                f"{top!r} tops the numbers of the column {name!r}; remove a row of units or a "
                "second header, or name it as a gap with --missing"
            )
    columns = ColumnSigns(rows)
    if columns.is_names(rows[0]) and columns.signs(rows[0])[Sign.RARE] > 1:
        doubt = f"no answer of the first row, such as {max(rows[0], key=bool)!r}, occurs again"
        warn_about(path, f"{doubt}; if it is a second header, remove it")
