"""Whether a row is a record or a header, judged by how its cells compare with their columns."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from string import ascii_lowercase

from polyad.io.cells import GAP_WORDS
from polyad.io.numerals import NUMBER, is_number

Row = Sequence[str]

_JUDGED = 200
"""Of a wider table, only this many columns are compared."""

_OUTVOTES = 10
"""So many cells of one kind settle a row that has one cell of the other."""

_RISING_BY_CHANCE = 5
"""More numbers than this seldom rise by chance: six do in one row of 720."""


class UnsureHeaderError(ValueError):
    """The first row may be names or data."""

    def __init__(self, first: str, trend: str | None = None) -> None:
        what = f"of {trend} numbers" if trend else f"({first[:20]!r}, ...)"
        super().__init__(f"the first row {what} may be names or data; use --header or --no-header")
        self.trend = trend


class Sign(Enum):
    """What a cell suggests of its row."""

    NAME = auto()  # a word among numbers, dates or numbered ids
    RARE = auto()  # found nowhere else in a column of answers that repeat
    NONE = auto()
    NUMBER = auto()  # among other numbers
    ALIKE = auto()  # it recurs only with other digits, though the others repeat or differ in length
    ANSWER = auto()  # it recurs, or is one of many numbered ids or dates


OF_RECORDS = frozenset((Sign.NUMBER, Sign.ALIKE, Sign.ANSWER))


class ColumnSigns:
    """The forms that the cells of some rows take, counted by column."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self._rows = [row[:_JUDGED] for row in rows if any(row)]
        self._copies = Counter(map(tuple, self._rows))
        self._cells = list(itertools.zip_longest(*self._rows, fillvalue=""))
        self._forms = [Counter(_form(c) for c in col if c not in GAP_WORDS) for col in self._cells]

    def signs(self, row: Row) -> Counter[Sign]:
        """Count the signs of a row's cells. It is one of the rows that were counted."""
        # Copies of a row prove nothing, since files that were joined repeat their header.
        own = self._copies[tuple(row[:_JUDGED])] if len(set(row)) == len(row) > 1 else 1
        cells = enumerate(row[:_JUDGED])
        return Counter(self._sign(j, cell, own or 1) for j, cell in cells if cell not in GAP_WORDS)

    def is_record(self, row: Row) -> bool:
        """Whether some cell of a row speaks for a record, and none against."""
        return set() < self.signs(row).keys() - {Sign.NONE} <= OF_RECORDS

    def is_names(self, row: Row) -> bool:
        """Whether some cell of a row speaks for names, and none against."""
        return set() < self.signs(row).keys() - {Sign.NONE} <= {Sign.NAME, Sign.RARE}

    def is_header(self, row: Row) -> bool:
        """Whether a table's first row holds its names. Words that show nothing are names."""
        signs = self.signs(row)
        if alike := signs.pop(Sign.ALIKE, 0):
            # A1 above A11 and A12 is a name, but A13 may be a rare answer.
            columns = zip(row, self._cells, strict=False)
            is_named = any(_repeats(column) and _has_odd_length(c, column) for c, column in columns)
            if signs.keys() <= {Sign.NONE} and not is_named:
                raise UnsureHeaderError(row[0])
            signs[Sign.ANSWER if signs[Sign.NUMBER] else Sign.NONE] += alike
        names, data = signs[Sign.NAME] + signs[Sign.RARE], signs[Sign.NUMBER] + signs[Sign.ANSWER]
        if names >= _OUTVOTES * data or (signs[Sign.NAME] and names > data):
            return bool(signs)
        is_series = len(row) > 2 and [*map(str.lower, row)] == [*ascii_lowercase[: len(row)]]
        if signs[Sign.ANSWER] and data > max(_OUTVOTES * names, signs[Sign.NONE]) and not is_series:
            return False
        numbers = [float(c.replace(",", ".")) for c in row[:_JUDGED] if NUMBER.fullmatch(c)]
        trend, words = self._trend(numbers) or self._apart(row, numbers), names + signs[Sign.NONE]
        # An empty corner above row names, or several names, show that the numbers are an axis.
        has_corner = not row[0] and self._cells[0].count("") == 1
        if trend and not signs[Sign.ANSWER] and (has_corner or words > 1):
            return True
        # Numbers that name columns are whole or in order, and do not repeat.
        may_name = len(set(numbers)) == len(numbers) and not any(n < 0 or n % 1 for n in numbers)
        if trend or names or signs[Sign.ANSWER] or (words and may_name):
            raise UnsureHeaderError(row[0], trend)
        return False

    def _sign(self, j: int, cell: str, own: int) -> Sign:
        form, forms = _form(cell), self._forms[j]
        others = forms.total() - own
        if form == "9" and (forms[form] > own or not others):
            return Sign.NUMBER
        if forms[form] > own:  # but the name of a tick box is also its only answer
            is_tick = len(forms) == 1 and "9" not in form and "" in self._cells[j]
            count = (column := self._cells[j]).count(cell)
            is_odd = count <= own and _has_odd_length(cell, column)
            if "9" in form and (is_odd or (count == 1 and _repeats(column))):
                return Sign.ALIKE
            return Sign.NONE if is_tick else Sign.ANSWER
        if not any(map(str.isalnum, cell)):  # such as "." for a gap
            return Sign.NONE
        numbered = max((n for other, n in forms.items() if "9" in other != form), default=0)
        if numbered > others / 2:
            return Sign.NAME
        return Sign.RARE if 0 < 2 * (len(forms) - 1) <= others else Sign.NONE

    def _apart(self, row: Row, numbers: Sequence[float]) -> str | None:
        """Return "outlying" for distinct numbers that all lie far from every number below them."""
        columns = (c[1:] for top, c in zip(row, self._cells, strict=False) if NUMBER.fullmatch(top))
        below = [float(c.replace(",", ".")) for c in set().union(*columns) if NUMBER.fullmatch(c)]
        if (
            len(self._rows) * len(numbers) < 8
            or not below
            or not 1 < len(numbers) == len(set(numbers))
        ):
            return None
        low, high = min(below), max(below)
        return "outlying" if all(abs(n - (low + high) / 2) > high - low for n in numbers) else None

    def _trend(self, numbers: Sequence[float]) -> str | None:
        """Return "rising" or "falling" for numbers in the order of years, doses or wavenumbers."""
        steps = {round(b - a, 9) for a, b in itertools.pairwise(numbers)}
        if not steps or min(steps) * max(steps) <= 0:
            return None
        below = [cell for row in self._rows[-2:] for cell in row[1:] if NUMBER.fullmatch(cell)]
        fractions = sum(not cell.lstrip("+-").isdigit() for cell in below) > len(below) / 2
        is_axis = fractions or (len(steps) == 1 and max(steps) > 0)
        if len(numbers) > _RISING_BY_CHANCE or (is_axis and not any(n % 1 for n in numbers)):
            return "rising" if max(steps) > 0 else "falling"
        return None


def _repeats(column: Row) -> bool:
    return 2 * (len(set(column)) - 1) < len(column)


def _has_odd_length(cell: str, column: Row) -> bool:
    return bool(cell) and all(len(other) != len(cell) for other in set(column) - {cell})


def _form(cell: str) -> str:
    """Return "9" for a number, and other text with a 9 for each run of digits."""
    return "9" if is_number(cell) else re.sub(r"\d+", "9", cell)
