"""Work out, from its first rows, how a table was saved. What is ambiguous is refused."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from polyad.io.numerals import NUMBER
from polyad.io.tables.survey_headers import is_survey_monkey, survey_header

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
"""Cells that mean a gap. "None" is not among them, since it is a common answer."""

_COMMA_DECIMAL = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")

_RISING_BY_CHANCE = 5
"""More numbers than this seldom rise by chance: six do in one row of 720."""

_LONG_ROW = 20
"""More numbers than this show by their order whether they are an axis or a signal."""

Cells = Sequence[Sequence[str]]


class SortedRowError(ValueError):
    """The first row is numbers in order, which may be names or data."""


class Layout(NamedTuple):
    """The rows above the data, the column names if there are any, and the number of columns."""

    skip: int
    names: list[str] | None
    width: int


def is_padded(label: object) -> bool:
    """Whether a label has a leading zero, which it would lose as a number."""
    return isinstance(label, str) and label[:1] == "0" and label[1:2].isdigit()


def split_rows(lines: Sequence[str], separator: str) -> list[list[str]]:
    """Return the stripped cells of each record."""
    lines = [line.strip().replace("\t", " ") for line in lines] if separator == " " else lines
    if any(len(line) > csv.field_size_limit() and separator not in line for line in lines):
        return [[line.strip()] for line in lines]  # the csv module refuses so long a cell
    try:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t")
        return [[cell.strip() for cell in row] for row in rows]
    except csv.Error as error:
        raise ValueError(f"it is not a table of text ({error})") from None


def find_separator(lines: Sequence[str], spaces: bool) -> str:
    """Return the separator that cuts the most rows into one number of cells.

    A comma comes last on a tie, since beside another separator it marks decimals. If `spaces`
    may separate cells, they do so where nothing else cuts half the rows.
    """

    def evenness(separator: str) -> int:
        try:
            widths = Counter(len(row) for row in split_rows(lines, separator) if any(row))
        except ValueError:
            return 0
        width, count = (widths.most_common(1) or [(1, 0)])[0]
        return count if width > 1 else 0

    best = max("\t;|,", key=evenness)
    half = sum(bool(line.strip()) for line in lines) / 2
    if spaces and evenness(best) < half < evenness(" "):
        return " "
    return best if evenness(best) else ","


def find_layout(rows: Cells, header: bool | None) -> Layout:
    """Skip titles and notes: the table begins at the first row about as full as the rest."""
    filled = [sum(map(bool, row)) for row in rows]
    if not any(filled):
        raise ValueError("the table is empty")
    used = sorted(count for count in filled if count)
    # The upper quartile is a full row even in a table with many gaps.
    typical = used[(len(used) - 1) * 3 // 4 + (len(used) == 2)]
    first = next(
        i
        for i, count in enumerate(filled)
        if is_survey_monkey(rows[i])
        or (count >= max(typical - 1, min(typical, 2)) and not _is_remark(rows[i], rows[i + 1 :]))
    )
    names, extra = survey_header(rows[first], rows[first + 1 :])
    body = [row for row in rows[first + 1 + extra :] if any(row)]
    width = Counter(map(len, body or [rows[first]])).most_common(1)[0][0]
    if header is None:
        header = bool(extra) or is_header(rows[first], body)
    if not header:
        if any(NUMBER.fullmatch(row[0] or "".join(row)) for row in rows[:first] if row):
            raise ValueError("the first rows are numbers with many gaps; add a header row")
        return Layout(first, None, max(width, len(rows[first])))
    if len(names) == width - 1 and any(row[-1] for row in body):
        names.insert(0, "")  # R writes no name above its row names
    # pandas would cut a first row of data that is longer than the others, and only warn.
    width = max(width, len(names), *map(len, body[:1]))
    return Layout(first + 1 + extra, names + [""] * (width - len(names)), width)


def _is_remark(row: Sequence[str], later: Cells) -> bool:
    """Whether a row is a comment, or a title that a blank line and a row of names follow."""
    following = next((cells for cells in later if any(cells)), None)
    if following is None:
        return False
    named = not any(NUMBER.fullmatch(cell) for cell in following)
    shorter = sum(map(bool, row)) < sum(map(bool, following)) and bool(row[0])
    return row[0].startswith("# ") or (named and shorter and (not any(later[0]) or not row[-1]))


def is_header(row: Sequence[str], body: Cells) -> bool:
    """Whether a row holds the names of the columns below it."""
    cells = [(j, cell) for j, cell in enumerate(row) if cell not in MISSING]
    if cells and all(NUMBER.fullmatch(cell) for _, cell in cells):
        if trend := _trend(_as_floats(cells)):
            raise SortedRowError(
                f"the first row is {trend} numbers, which may be names or data; say which with "
                "--header or --no-header"
            )
        return False
    if len(cells) > _LONG_ROW and all(NUMBER.fullmatch(cell) for _, cell in cells[1:]):
        numbers = _as_floats(cells[1:])  # names are not negative, and do not repeat
        if not _trend(numbers) and (min(numbers) < 0 or len(set(numbers)) < len(numbers) / 2):
            return False

    # Names do not come again further down their columns, as answers do.
    others = [other for other in body if other != row]

    def is_data(j: int, cell: str) -> bool:
        column = (other[j] for other in others if j < len(other))
        return bool(NUMBER.fullmatch(cell)) or cell in column

    if all(is_data(j, cell) for j, cell in cells):
        return False
    if len(cells) > 2 and all(is_data(j, cell) for j, cell in cells[1:]) and row[0]:
        raise ValueError(
            "the first row may be names or data; say which with --header or --no-header"
        )
    return True


def _as_floats(cells: Sequence[tuple[int, str]]) -> list[float]:
    return [float(cell.replace(",", ".")) for _, cell in cells]


def _trend(numbers: Sequence[float]) -> str | None:
    """Return "rising" or "falling" for numbers in the order of years or of wavenumbers."""
    steps = {round(b - a, 9) for a, b in itertools.pairwise(numbers)}
    counting = len(steps) == 1 and numbers[0] % 1 == 0
    if steps and min(steps) > 0 and (counting or len(numbers) > _RISING_BY_CHANCE):
        return "rising"
    return "falling" if len(numbers) > _LONG_ROW and max(steps) < 0 else None


def find_decimal(rows: Cells) -> str:
    """Return the decimal mark."""
    cells = [c for row in rows for c in row if "," in c and _COMMA_DECIMAL.fullmatch(c)]
    if cells and all(_GROUPED.fullmatch(cell) for cell in cells):
        raise ValueError(
            f"in {cells[0]!r} the comma may mark decimals or thousands; use --decimal , or save "
            "without thousands separators"
        )
    return "," if cells else "."
