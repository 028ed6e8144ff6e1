"""Codes, such as -999, that stand for a gap in a table."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from polyad.io.cells import text_columns
from polyad.io.files import PathLike, listing
from polyad.io.gap_codes import SEARCHED_CELLS, USUAL_CODES, likely_codes, warn_of
from polyad.io.numerals import NUMBER
from polyad.io.tables.columns import find_column

_TEXT_CODE = re.compile(r"\.[.a-z]?|\?|--|n\.a\.|-9+|999+")
"""What stands for a gap among answers in words. Stata has the codes .a to .z."""

_CODE_AMONG_NUMBERS = re.compile(r"(?i)-|\*|na|missing")


ColumnCodes: TypeAlias = defaultdict[Any, list[str]]


def codes_by_column(table: Any, codes: Sequence[str]) -> ColumnCodes:
    """Return each column's codes. "NAME=CODE" is a code of that column alone."""
    found = defaultdict[Any, list[str]](partial(list, [code for code in codes if "=" not in code]))
    for name, equals, code in (code.rpartition("=") for code in codes):
        if equals:
            found[find_column(table, name)].append(code)
    return found


def mark_gaps(table: pd.DataFrame, codes: ColumnCodes) -> pd.DataFrame:
    """Replace the codes by gaps."""
    table = table.copy(deep=False)
    for name in table.columns:
        if codes[name] and (hidden := _is_code(table[name], codes[name])).any():
            table[name] = table[name].mask(hidden)
    return table


def _is_code(column: pd.Series, codes: Sequence[str]) -> pd.Series:
    numbers = [float(code) for code in codes if NUMBER.fullmatch(code)]
    if column.dtype == np.float32:  # in which -999.9 is another number
        return column.isin(np.array(numbers, np.float32))
    if column.dtype.kind != "O":
        return column.isin(numbers if column.dtype.kind in "iuf" else [])
    return column.isin(codes) | pd.to_numeric(column.astype(object), errors="coerce").isin(numbers)


def warn_of_codes(path: PathLike, table: pd.DataFrame) -> None:
    """Warn of values that are probably codes for gaps."""
    head = table.head(max(SEARCHED_CELLS // table.shape[1], 1))
    numbers = head.select_dtypes("number", exclude=["timedelta", "complex"])
    values = numbers.to_numpy(float, na_value=np.nan)
    found: dict[str, list[Any]] = {}
    for j in np.flatnonzero(np.isin(values, USUAL_CODES).any(axis=0)):
        for code in likely_codes(values[:, j]):
            found.setdefault(code, []).append(numbers.columns[j])
    for name in text_columns(head):
        cells = [str(cell) for cell in head[name].dropna().unique()]
        words = [cell for cell in cells if not NUMBER.fullmatch(cell)]
        alone = len(words) == 1 < len(cells) and _CODE_AMONG_NUMBERS.fullmatch(words[0])
        for cell in words if alone else filter(_TEXT_CODE.fullmatch, cells):
            found.setdefault(cell, []).append(name)
    if found:
        names = dict.fromkeys(name for names in found.values() for name in names)
        warn_of(path, list(found), f" in {listing(names)}")
