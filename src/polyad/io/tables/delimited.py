"""Tables as text, with commas, semicolons, tabs or spaces between the cells."""

import functools
import itertools
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from polyad.io.files import HEAD, PLAIN_TEXT, PathLike, is_gzipped, open_text, suffix_of
from polyad.io.numerals import NUMBER
from polyad.io.tables.layout import (
    MISSING,
    Cells,
    Layout,
    SortedRowError,
    find_decimal,
    find_layout,
    find_separator,
    is_header,
    is_padded,
    split_rows,
)
from polyad.io.tables.tidying import tidied

SUFFIXES = (".csv", ".tsv", ".tab", *PLAIN_TEXT)

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}

_FEWEST_LINES, _HEAD_CHARACTERS = 30, 10**6
"""Of a table with very long rows fewer are looked at, so that its layout is found quickly."""

_MANY_COLUMNS = 1000
"""With more columns, pandas spends longer on each as an object than on its cells."""

_LONGEST_NAME = 20
"""A lone cell that is longer is a sequence, and not the name of their column."""


class UnevenRowsError(ValueError):
    """A row has more cells than the table has columns."""


def read_delimited(
    path: PathLike,
    *,
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    index: str | None = None,
    gaps: Sequence[str] = (),
    as_text: bool | Collection[Any] = False,
    ragged: bool = False,
    transposed: bool = False,
) -> pd.DataFrame:
    """Read a text file.

    `gaps` are more cells that mean a gap. `as_text` keeps the cells of all columns, or of those
    listed, as they are spelled. A `ragged` file has rows of any length. In a `transposed`
    one, a first row of rising numbers can only be the samples' labels.
    """
    separator = checked_marks(separator, decimal)
    lines = read_lines(path, encoding, None if ragged else HEAD)
    separator = separator or find_separator(lines, spaces=suffix_of(path) in PLAIN_TEXT)
    rows = split_rows(lines, separator)
    try:
        layout = _ragged_layout(rows, header) if ragged else find_layout(rows, header)
    except SortedRowError:
        if not transposed:
            raise
        layout = find_layout(rows, header=True)
    body = rows[layout.skip :]
    decimal = decimal or find_decimal(body)
    spelled = range(layout.width) if as_text is True else _positions(layout, as_text or ())
    table = _parse(
        path,
        layout,
        sep=r"\s+" if separator == " " else separator,
        decimal=decimal,
        encoding=encoding,
        dtype=dict.fromkeys([*spelled, *_padded_labels(body, layout, index)], str),
        # A code that is a number is left for later, since it may also be a row's label.
        na_values=[*MISSING, *(code for code in gaps if not NUMBER.fullmatch(code))],
        skipinitialspace=separator != "\t" and any(f"{separator} " in line for line in lines),
    )
    if as_text is True and decimal == ",":
        table = table.replace(r"^\s*([-+]?\d*),(\d+([eE][-+]?\d+)?)\s*$", r"\1.\2", regex=True)
    return tidied(table, layout.names)


def checked_marks(separator: str | None, decimal: str | None) -> str | None:
    """Check the two marks that a user may give, and return the separator as a character."""
    separator = separator and _SEPARATOR_NAMES.get(separator, separator)
    if (separator is not None and len(separator) != 1) or decimal not in (None, ".", ","):
        raise ValueError(
            "the separator must be one character, 'tab' or 'space', and the decimal mark . or ,"
        )
    return separator


def read_lines(
    path: PathLike, encoding: str | None, limit: int | None = None, errors: str = "strict"
) -> list[str]:
    """Return the lines of a text file, or the first so many."""
    with open_text(path, encoding, errors) as file:
        lines = list(itertools.islice(file, limit and _FEWEST_LINES))
        lines += itertools.islice(file.readlines(_HEAD_CHARACTERS), limit and limit - len(lines))
    if any("\0" in line for line in lines[:2]):  # UTF-16 can pass for UTF-8 with null characters
        raise UnicodeError
    return lines


def _ragged_layout(rows: Cells, header: bool | None) -> Layout:
    used = [row for row in rows if any(row)]
    if not used:
        raise ValueError("the table is empty")
    while len(used) > 1 and _is_title(used[0], used[1:HEAD]):
        del used[0]
    width = max(map(len, used))
    if not (_names_steps(used[0], used[1:HEAD]) if header is None else header):
        return Layout(rows.index(used[0]), None, width)
    names = [*used[0], *[""] * (width - len(used[0]))]
    names[1:] = [name or f"column {j}" for j, name in enumerate(names[1:], 2)]
    return Layout(rows.index(used[0]) + 1, names, width)


def _names_steps(row: Sequence[str], later: Cells) -> bool:
    """Whether a row is a header. Names do not repeat, and are no symbols of any step."""
    cells = [cell for cell in row if cell not in MISSING]
    symbols = {cell for other in later for cell in other if not NUMBER.fullmatch(cell)}
    one_sequence = len(cells) == 1 and len(cells[0]) > _LONGEST_NAME
    if one_sequence or len(set(cells)) < len(cells) or symbols.issuperset(cells):
        return False
    return is_header(row, later)


def _is_title(row: Sequence[str], later: Cells) -> bool:
    """Whether a row is a comment, or one word that no sequence below it has."""
    cells = [cell for cell in row if cell]
    lone = len(cells) == 1 and not NUMBER.fullmatch(cells[0]) and any(any(r[1:]) for r in later)
    return row[0].startswith("# ") or (lone and not any(cells[0] in other for other in later))


def _positions(layout: Layout, names: Collection[Any]) -> list[int]:
    return [j for j, name in enumerate(layout.names or range(layout.width)) if name in names]


def _padded_labels(rows: Cells, layout: Layout, index: str | None) -> list[int]:
    """Return the column that labels the rows if it must stay text, as "007" must."""
    wanted = (index or "").casefold().split()
    columns = [j for j, name in enumerate(layout.names or []) if name.casefold().split() == wanted]
    return [j for j in columns[:1] if any(j < len(row) and is_padded(row[j]) for row in rows)]


def _parse(path: PathLike, layout: Layout, **options: Any) -> pd.DataFrame:
    parse = functools.partial(
        pd.read_csv,
        Path(path).absolute(),  # given a path and not a file, pandas may read on several threads
        compression="gzip" if is_gzipped(path) else None,
        skiprows=layout.skip,
        names=range(layout.width),
        header=None,
        index_col=False,
        keep_default_na=False,
        **options,
    )
    try:
        if layout.width > _MANY_COLUMNS:  # a copy joins the columns, which pandas holds apart
            return parse(low_memory=False).copy()
        table = parse()
        # pandas chooses the types of a large file piece by piece. Reading it in one piece takes
        # twice the memory, so that is done only when the pieces disagree.
        objects = (table[j] for j, dtype in table.dtypes.items() if dtype == "object")
        mixed = any("mixed" in pd.api.types.infer_dtype(column) for column in objects)
        return parse(low_memory=False) if mixed else table
    except pd.errors.ParserError as error:
        detail = str(error).rpartition("C error: ")[2].strip()
        raise UnevenRowsError(f"its rows do not line up: {detail}") from None
