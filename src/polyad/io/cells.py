"""Check a table's cells as numbers or as categories."""

import re
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from polyad.io.files import HEAD
from polyad.io.numerals import NUMBER
from polyad.runtime.warnings import warn

_AS_ASCII = str.maketrans("−－．０１２３４５６７８９", "--.0123456789")
_SHEET_ERROR = re.compile(r"#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)")

_REPEATS = 10
"""If a column's values occur this often on average, one that occurs once stands out."""


def as_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table as floats, or name the first cell that is no number."""
    for name in [name for name, dtype in table.dtypes.items() if dtype.kind not in "biuf"]:
        cells = table[name]
        numbers = _parsed(cells.astype(object) if cells.dtype.kind == "O" else cells.astype(str))
        if (bad := (numbers.isna() & cells.notna()).to_numpy()).any():
            # One word keeps a whole column of decimal commas from being read, so name the word.
            words = bad & ~cells.astype(str).map(NUMBER.fullmatch, "ignore").notna().to_numpy()
            bad = words if words.any() else bad
            raise ValueError(
                f"{cells.iloc[bad.argmax()]!r}, in row {bad.argmax() + 1} of the data and the "
                f"column {name!r}, is not a number; mend it, name it as a gap with --missing, or "
                "set the column aside with --ignore or --index"
            )
        table = table.copy(deep=False)
        table[name] = numbers
    return (
        table
        if all(dtype.kind == "f" and isinstance(dtype, np.dtype) for dtype in table.dtypes)
        else table.astype(float)
    )


def _parsed(cells: pd.Series) -> pd.Series:
    """Return cells as numbers, also those typed with a true minus sign or in full width."""
    numbers = pd.to_numeric(cells, errors="coerce")
    if numbers.count() < cells.count():
        typed = cells.map(lambda cell: cell.translate(_AS_ASCII) if isinstance(cell, str) else cell)
        numbers = pd.to_numeric(typed.astype(object), errors="coerce")
    return numbers


def as_categories(table: pd.DataFrame, case: str | None) -> pd.DataFrame:
    """Refuse the cells that would pass for categories but are none. Gaps leave codes whole."""
    table = respelled(table, spelling_variants(table, case))
    for name, column in table.items():
        if column.dtype.kind == "f" and not (column.head(HEAD).dropna() % 1).any():
            with np.errstate(invalid="ignore"):  # pandas 2 tries a cast, however large the number
                table[name] = column.convert_dtypes()
        elif column.dtype.kind == "O":
            found = column.dropna().unique().tolist()
            if errors := [cell for cell in found if _SHEET_ERROR.fullmatch(str(cell))]:
                raise ValueError(
                    f"the column {name!r} has the spreadsheet error {errors[0]}; mend it, or "
                    "name it as a gap with --missing"
                )
            words = [cell for cell in found[:HEAD] if not NUMBER.fullmatch(str(cell))]
            if words == [column.iloc[0]] and len(found) > 2 and (column == words[0]).sum() == 1:
                raise ValueError(
                    f"{words[0]!r} tops the numbers of the column {name!r}; remove a row of "
                    "units or a second header"
                )
    _doubt_first_row(table.head(HEAD))
    return table


def _doubt_first_row(table: pd.DataFrame) -> None:
    """Warn of a first row that has none of the answers that the others keep repeating."""
    later = {name: table[name].iloc[1:].dropna() for name in text_columns(table)[:HEAD]}
    items = [name for name, cells in later.items() if 0 < _REPEATS * cells.nunique() < len(cells)]
    first = {name: cell for name in items if isinstance(cell := table[name].iloc[0], str)}
    if len(first) > 1 and not any((later[name] == cell).any() for name, cell in first.items()):
        warn(
            f"no answer of the first row, such as {next(iter(first.values()))!r}, occurs again; if "
            "it is a second header, remove it"
        )


def spelling_variants(table: pd.DataFrame, case: str | None) -> dict[Any, dict[str, str]]:
    """Return, by column, the cells that differ from an earlier one in case, width or a full stop.

    `case` says what they are: "fold" maps each to the earlier one, and "keep" finds none.
    """
    if case not in (None, "keep", "fold"):
        raise ValueError(f"case must be 'keep' or 'fold', not {case!r}")
    variants: dict[Any, dict[str, str]] = {}
    for name in [] if case == "keep" else text_columns(table):
        first: dict[str, str] = {}
        for cell in table[name].unique().tolist():
            if isinstance(cell, str) and (usual := first.setdefault(_spelling(cell), cell)) != cell:
                if case is None:
                    raise ValueError(
                        f"the column {name!r} has both {usual!r} and {cell!r}; use --case fold if "
                        "they are one, or --case keep"
                    )
                variants.setdefault(name, {})[cell] = usual
    return variants


def respelled(table: pd.DataFrame, variants: dict[Any, dict[str, str]]) -> pd.DataFrame:
    """Return the table with each variant replaced by the usual spelling."""
    table = table.copy(deep=False)
    for name, usual in variants.items():
        table[name] = table[name].astype(object).replace(usual)
    return table


def as_text(cell: Any) -> str:
    """Return a cell as text, in which 1 and 1.0 are both "1"."""
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell)


def text_columns(table: pd.DataFrame) -> list[Any]:
    """Return the names of the columns that may hold text."""
    return [name for name, dtype in table.dtypes.items() if dtype.kind == "O"]


def _spelling(cell: str) -> str:
    return normalize("NFKC", cell).casefold().removesuffix(".")
