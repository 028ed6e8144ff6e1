"""What the cells of a table mean: gaps, numbers, or categories that may have two spellings."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from polyad.io.files import HEAD
from polyad.io.numerals import NUMBER, DecimalMark, is_number, is_padded, with_points

GAP_WORDS = frozenset(("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"))
"""Cells that mean a gap. "None" is not among them, since it is a common answer."""

_ABBREVIATION = re.compile(r"(?!(YES|NO|TRUE|FALSE)$)[A-Z]{2,5}")
_TRUTH = {"true": True, "false": False}
_SHEET_ERROR = re.compile(r"#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)")

_EXACT_DIGITS = 15
"""A float holds whole numbers of this many digits."""


def recoded(column: pd.Series, convert: Callable[[list[Any]], Sequence[Any]]) -> pd.Series:
    """Return a column whose distinct cells were converted together. None is a gap."""
    places, found = pd.factorize(column)
    cells = pd.Series(convert(found.tolist()), dtype=None if len(found) else float)
    return cells.reindex(places).set_axis(column.index).rename(column.name)


def plain_cells(
    cells: list[Any],
    name: Any,
    codes: Collection[str],
    decimal: DecimalMark | None,
    quotes_settle: Callable[[str], bool],
) -> list[Any]:
    """Return a column's distinct cells with None for gaps, and its numbers with decimal points.

    `codes` are more gaps. With "" among them, they are the only ones in a column of words.
    """
    texts = {cell for cell in cells if isinstance(cell, str)}.difference(codes)
    values = sorted(texts - GAP_WORDS)
    if "" in codes and not all(map(is_number, values)):
        values = sorted(texts)
    elif "NA" in texts and _are_abbreviations(values) and not quotes_settle(values[0]):
        raise ValueError(
            f"beside {values[0]!r}, 'NA' may be a value of the column {name!r}; use --missing NA "
            f"if it is a gap, or --missing '{name}=' if only empty cells are"
        )
    plain = dict(zip(values, with_points(values, decimal) if decimal else values, strict=True))
    return [plain.get(cell) if isinstance(cell, str) else cell for cell in cells]


def _are_abbreviations(values: list[str]) -> bool:
    return bool(values) and all(map(_ABBREVIATION.fullmatch, values))


def typed_cells(cells: list[Any], case: str | None) -> list[Any]:
    """Return plain cells as numbers or truth values, if all are and that loses nothing; else text.

    Codes such as 008, or 250.10 beside 250.1, stay text unless `case` is "fold".
    """
    spelled = [None if cell is None else as_text(cell) for cell in cells]
    texts = {text for text in spelled if text is not None}
    if all(text.lower() in _TRUTH for text in texts):
        return [text and _TRUTH[text.lower()] for text in spelled]
    if not all(is_number(text) and "," not in text for text in texts):
        return spelled
    numbers: dict[Any, float] = {text: float(text) for text in texts}
    is_whole = all(n.is_integer() and abs(n) < 10**_EXACT_DIGITS for n in numbers.values())
    if case == "keep":
        merges = len({*numbers.values()}) < len(texts)
    else:
        merges = not is_whole and _may_merge_codes(numbers)
    if case != "fold" and (merges or any(map(_is_code, texts))):
        return spelled
    return [text and (int if is_whole else float)(numbers[text]) for text in spelled]


def _may_merge_codes(numbers: dict[str, float]) -> bool:
    """Whether two differ only in their last zeros, and none is a negative fraction."""
    decimals = [n for text, n in numbers.items() if n > 0 and text.partition(".")[2].isdigit()]
    return len(set(decimals)) < len(decimals) and not any(n < 0 and n % 1 for n in numbers.values())


def doubtful_numbers(table: pd.DataFrame) -> list[Any]:
    """Return the columns that are text only because they have such as 9.5 beside 9.50."""
    found = {name: table[name].dropna().unique().tolist() for name in text_columns(table)}
    return [
        name
        for name, cells in found.items()
        if all(isinstance(c, str) and is_number(c) and not ("," in c or _is_code(c)) for c in cells)
    ]


def _is_code(text: str) -> bool:
    return is_padded(text) or (text.isdigit() and len(text) > _EXACT_DIGITS)


def as_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table as floats, or name the first cell that is no number."""
    for name in [name for name, dtype in table.dtypes.items() if dtype.kind not in "biuf"]:
        cells = table[name]
        numbers = pd.to_numeric(cells.astype(object if cells.dtype.kind == "O" else str), "coerce")
        if (bad := (numbers.isna() & cells.notna()).to_numpy()).any():
            # One word keeps a whole column of decimal commas from being read, so name the word.
            words = bad & ~cells.astype(object).map(str).map(is_number).to_numpy(bool)
            row = (words if words.any() else bad).argmax()
            raise ValueError(
                f"{cells.iloc[row]!r}, in row {row + 1} of the data and the column {name!r}, is "
                "not a number; mend it, name it as a gap with --missing, or set the column aside "
                "with --ignore or --index"
            )
        table = table.copy(deep=False)
        table[name] = numbers
    floats = all(dtype.kind == "f" and isinstance(dtype, np.dtype) for dtype in table.dtypes)
    return table if floats else table.astype(float)


def as_categories(table: pd.DataFrame, case: str | None) -> pd.DataFrame:
    """Refuse the cells that would pass for categories but are none. Gaps leave codes whole."""
    table = respelled(table, spelling_variants(table, case))
    for name, column in table.items():
        if column.dtype.kind == "f" and not (column.head(HEAD).dropna() % 1).any():
            with np.errstate(invalid="ignore"):  # pandas 2 tries a cast, however large the number
                table[name] = column.convert_dtypes()
        elif column.dtype.kind == "O":
            found = map(str, column.dropna().unique().tolist())
            if error := next(filter(_SHEET_ERROR.fullmatch, found), None):
                raise ValueError(
                    f"the column {name!r} has the spreadsheet error {error}; mend it, or name it "
                    "as a gap with --missing"
                )
    return table


def spelling_variants(table: pd.DataFrame, case: str | None) -> dict[Any, dict[str, str]]:
    """Return, by column, the cells that differ from an earlier one only in how they are typed.

    That is in case, width, a full stop or the last zeros of a number. `case` says what they are:
    "fold" maps each to the earlier one, and "keep" finds none.
    """
    if case not in (None, "keep", "fold"):
        raise ValueError(f"case must be 'keep' or 'fold', not {case!r}")
    variants: dict[Any, dict[str, str]] = {}
    for name in [] if case == "keep" else text_columns(table):
        first: dict[str | float, str] = {}
        for cell in table[name].unique().tolist():
            if isinstance(cell, str) and (usual := first.setdefault(_spelling(cell), cell)) != cell:
                if case is None:
                    raise ValueError(
                        f"the column {name!r} has both {usual!r} and {cell!r}; use --case fold if "
                        "they are one, or --case keep"
                    )
                variants.setdefault(name, {})[cell] = usual
    return variants


def respelled(table: pd.DataFrame, variants: dict[Any, dict[str, Any]]) -> pd.DataFrame:
    """Return the table with each variant replaced by the usual spelling."""
    table = table.copy(deep=False)
    for name in table.columns.intersection(list(variants)):
        table[name] = recoded(table[name], lambda cells: [*map(variants[name].get, cells, cells)])  # noqa: B023
    return table


def as_text(cell: Any) -> str:
    """Return a cell as text, in which 1 and 1.0 are both "1"."""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def text_columns(table: pd.DataFrame) -> list[Any]:
    """Return the names of the columns that may hold text."""
    return [name for name, dtype in table.dtypes.items() if dtype.kind == "O"]


def _spelling(cell: str) -> str | float:
    if NUMBER.fullmatch(cell) and not _is_code(cell) and not {*",eE"} & {*cell}:
        return float(cell)
    return normalize("NFKC", cell).casefold().removesuffix(".")
