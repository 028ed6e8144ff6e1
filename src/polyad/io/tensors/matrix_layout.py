"""Find the matrix in a file that a fluorescence instrument, or any other program, exported.

Every maker has its own layout, but all hold one block of numbers whose first column and header
are wavelengths. What lies around the block is skipped: Hitachi's preamble, the Aqualog's rows of
units and the Cary Eclipse's notes. The Cary repeats the first column before every other one.
"""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.io.arrays import named
from polyad.io.cells import GAP_WORDS
from polyad.io.files import only_options, read_lines, suffix_of
from polyad.io.gap_codes import Codes, mark_array_gaps, words_and_numbers
from polyad.io.numerals import NUMBER, find_decimal, is_number, with_points
from polyad.io.tables import delimited
from polyad.io.tables.evidence import Row
from polyad.io.tables.spreadsheets import sheet_cells
from polyad.io.tables.tidying import text_rows

Cells = Sequence[Row]

_LINES_TRIED = 5
"""The separator is chosen on this many lines with the most digits: a header or two, and data."""

_ROW_OF_NUMBERS = 0.75
"""The share of numbers among the cells of a row of data. The others are codes for gaps."""

_LAST_NUMBER = re.compile(r"\d+([.,]\d+)?(?=\D*$)")


class Matrix(NamedTuple):
    """Values, the labels of their rows and columns if any, and the lines that were left out."""

    values: HostArray
    rows: HostArray | None = None
    columns: HostArray | None = None
    notes: Mapping[int, Row] = {}


class _Sheet(NamedTuple):
    """The cells of each line, the decimal mark if it is known, and what stands for a gap."""

    rows: Cells
    decimal: str | None
    gaps: set[str]
    codes: list[str]

    def above(self, line: int) -> dict[int, Row]:
        """Return the lines above one that are not empty, by their place and the nearest first."""
        return {i: self.rows[i] for i in reversed(range(line)) if any(self.rows[i])}

    def notes(self, *used: int) -> dict[int, Row]:
        """Return the other lines that are not empty, by their number."""
        return {i + 1: self.rows[i] for i in sorted(self.above(len(self.rows)).keys() - used)}

    def numbers(self, block: list[int], places: Sequence[int]) -> HostArray:
        """Return the cells at some places of the block's rows, or name one that is no number."""
        if short := [i for i in block if len(self.rows[i]) <= places[-1]]:
            raise ValueError(f"line {short[0] + 1} has fewer than {places[-1] + 1} cells")
        cells = [self.rows[i][j] for i in block for j in places]
        filled = [cell for cell in cells if cell not in self.gaps]
        if word := next(itertools.filterfalse(is_number, filled), None):
            raise ValueError(
                f"in line {block[cells.index(word) // len(places)] + 1}, {word!r} is not a number; "
                "if it stands for a gap, name it with --missing"
            )
        values, mark = np.full(len(cells), np.nan), find_decimal(filled, self.decimal)
        values[[cell not in self.gaps for cell in cells]] = with_points(filled, mark)
        return mark_array_gaps(values.reshape(len(block), -1), self.codes)


def read_matrix_file(path: Path, missing: Codes, header: bool | None, options: Any) -> Matrix:
    """Return the matrix, with its wavelengths rising."""
    if suffix_of(path) in named.SUFFIXES:
        (key,) = only_options(options | {"header": header}, "an array", "key")
        values, axes = named.read_matrix(path, key)
        values = mark_array_gaps(values, words_and_numbers(missing)[1])
        return Matrix(values, axes[0].labels, axes[1].labels)
    sheet = _read_sheet(path, missing, options)
    block = _find_block(sheet, header)
    matrix, names = _find_matrix(sheet, block, header)
    return matrix._replace(notes=sheet.notes(*block, names))


def read_columns(path: Path, missing: Codes, options: Any) -> Matrix:
    """Return the columns that hold numbers, with the first column and the header as text."""
    sheet = _read_sheet(path, missing, options)
    rows, block = sheet.rows, _find_block(sheet, None)
    above, places = sheet.above(block[0]), _value_places([rows[i] for i in block])
    columns = {j: [cell for i in block for cell in rows[i][j : j + 1] if cell] for j in places}
    filled = {j: cells for j, cells in columns.items() if cells}
    if _column_names(above, len(filled))[1] is None:  # a column without values may have a name
        filled = columns
    header, names = _column_names(above, len(filled))
    if names is None and not NUMBER.fullmatch(rows[block[0]][0]):  # a named row of wavelengths
        header, names = _column_names({block[0]: rows[block.pop(0)]}, len(filled))
    has_numbers = [any(map(is_number, cells)) for cells in filled.values()]
    values = sheet.numbers(block, [*itertools.compress(filled, has_numbers)] or places)
    first, notes = _texts([rows[i][0] for i in block]), sheet.notes(*block, header)
    return Matrix(values, first, None if names is None else names[has_numbers], notes)


def as_wavelengths(cells: HostArray | None) -> HostArray | None:
    """Return the numbers that some labels spell, such as "250,5" or "250 nm", if all do."""
    bare = [cell.removesuffix("nm").rstrip() for cell in ([""] if cells is None else cells)]
    return _as_labels(bare) if all(map(NUMBER.fullmatch, bare)) else None


def _read_sheet(path: Path, missing: Codes, options: dict[str, Any]) -> _Sheet:
    words, codes = words_and_numbers(missing)
    if suffix_of(path) == ".xlsx":
        cells = sheet_cells(path, *only_options(options, "a spreadsheet", "key"))
        return _Sheet(text_rows(cells), ".", {*GAP_WORDS, *words}, codes)
    served = ("separator", "decimal", "encoding")
    separator, decimal, encoding = only_options(options, "a set of matrix files in text", *served)
    # Notes have signs such as ° in the instrument's own encoding, and are not needed.
    lines = read_lines(path, encoding, errors="replace")
    longest = sorted(lines, key=lambda line: sum(map(line.count, "0123456789")))[-_LINES_TRIED:]

    def split(lines: Sequence[str], mark: str) -> Cells:
        """Split each line alone, so that a stray quotation mark in a note swallows no other."""
        return [(delimited.split_rows([line], mark) or [[]])[0] for line in lines]

    def numbers_cut_by(mark: str) -> tuple[int, int]:
        """Count in the rows of numbers first, since spaces also cut numbers out of a note."""
        rows = ([cell for cell in row[1:] if cell] for row in split(longest, mark))
        counts = [(sum(bool(NUMBER.fullmatch(cell)) for cell in row), len(row)) for row in rows]
        in_rows = sum(numbers for numbers, cells in counts if numbers > _ROW_OF_NUMBERS * cells)
        return in_rows, sum(numbers for numbers, _ in counts)

    separator = delimited.checked_separator(separator) or max("\t;,| ", key=numbers_cut_by)
    return _Sheet(split(lines, separator), decimal, {*GAP_WORDS, *words}, codes)


def _find_matrix(sheet: _Sheet, block: list[int], header: bool | None) -> tuple[Matrix, int]:
    """Return the matrix, and the place of its header."""
    rows, above = sheet.rows, sheet.above(block[0])
    nearest, width = max(above, default=-1), _width(rows[i] for i in block)
    if header is False:
        return Matrix(sheet.numbers(block, range(width))), -1
    if width == 3 and (listed := _from_list(sheet, block)):
        return listed, nearest
    places = _value_places([rows[i] for i in block])
    names, columns = _column_labels(above, len(places))
    if columns is None and sum(map(is_number, above.get(nearest, ()))) <= max(len(places) / 2, 1):
        # A number in the corner, or no corner, makes the header look like data.
        columns, block = _wavelengths(rows[block[0]], len(places)), block[1:]
    if columns is None or not block:
        raise ValueError(
            f"no row above the numbers labels their {len(places)} columns; if the matrices have "
            "no labels, use --no-header"
        )
    values = sheet.numbers(block, places)
    labels = _row_labels([rows[i][0] for i in block])
    down, across = (slice(None) if a.dtype.kind == "U" else a.argsort() for a in (labels, columns))
    return Matrix(values[down][:, across], labels[down], columns[across]), names


def _from_list(sheet: _Sheet, block: list[int]) -> Matrix | None:
    """Return the matrix of a file with a line for each cell: two wavelengths, and the value."""
    rows = [sheet.rows[i] for i in block]
    if not all(len(row) > 2 and all(map(NUMBER.fullmatch, row[:2])) for row in rows):
        return None
    labels = (_as_labels([row[place] for row in rows]) for place in (0, 1))
    (down, i), (across, j) = (np.unique(axis, return_inverse=True) for axis in labels)
    cells = len(set(zip(i, j, strict=True)))
    if not len(block) == cells == len(down) * len(across) or min(len(down), len(across)) < 2:
        return None
    values = np.empty((len(down), len(across)))
    values[i, j] = sheet.numbers(block, [2])[:, 0]
    return Matrix(values, down, across)


def _find_block(sheet: _Sheet, header: bool | None) -> list[int]:
    """Return the places of the rows of the matrix: the largest run of rows that hold numbers."""
    rows, gaps = sheet.rows, sheet.gaps
    used = [i for i, row in enumerate(rows) if any(row)]

    def starts_with_number(i: int) -> bool:
        first = rows[i][0]
        return bool(NUMBER.fullmatch(first)) or (header is False and first in gaps)

    def is_named_row(i: int) -> bool:
        cells = [cell for cell in rows[i][1:] if cell not in gaps]
        return bool(rows[i][0] and cells) and all(map(NUMBER.fullmatch, cells))

    for belongs in (starts_with_number, is_named_row):
        runs = [list(run) for inside, run in itertools.groupby(used, belongs) if inside]
        if runs := [run for run in runs if len(run) > 1 and len(rows[run[-1]]) > 1]:
            block = max(runs, key=lambda run: sum(sum(map(bool, rows[i])) for i in run))
            _check_unbroken(rows, block, runs)
            return block
    raise ValueError("it holds no matrix of numbers; choose the files by a pattern, such as *.csv")


def _check_unbroken(rows: Cells, block: list[int], runs: list[list[int]]) -> None:
    """Refuse a second run of the same width, which would be left out in silence."""
    width = _width(rows[i] for i in block)
    alike = [run for run in runs if _width(rows[i] for i in run) == width]
    if len(alike) > 1:
        line = next(i for i in range(alike[0][-1] + 1, len(rows)) if any(rows[i]))
        raise ValueError(f"line {line + 1} ({rows[line][0][:40]!r}) interrupts the matrix")


def _width(rows: Iterable[Sequence[str]]) -> int:
    """Return the number of cells up to the last one that any row fills."""
    return max(max(j for j, cell in enumerate(row) if cell) for row in rows) + 1


def _value_places(rows: Cells) -> range:
    """Return the places of the columns of values. Each may have the first again in front of it."""
    width = _width(rows)
    is_paired = width > 2 and width % 2 == 0 and all(len(set(row[:width:2])) == 1 for row in rows)
    return range(1, width, 1 + is_paired)


def _column_labels(above: dict[int, Row], count: int) -> tuple[int, HostArray | None]:
    """Return the nearest header that holds wavelengths, or else the nearest that holds names."""
    for i, row in above.items():
        if (wavelengths := _wavelengths(row, count)) is not None:
            return i, wavelengths
    return _column_names(above, count)


def _column_names(above: dict[int, Row], count: int) -> tuple[int, HostArray | None]:
    for i, row in above.items():
        if len(set(names := _header_cells(row, count))) == count:
            return i, _texts(names)
    return -1, None


def _header_cells(row: Sequence[str], count: int) -> list[str]:
    """Return the cells of a row that has one for each column, and perhaps one for the corner."""
    cells = [cell for cell in row if cell]
    # A blank among the labels must not shift the corner into its place. Two pairs look alike.
    has_blank = len(row) == count + 1 > 3 and not all(row[1:-1])
    return cells[-count:] if len(cells) - count in (0, 1) and not has_blank else []


def _wavelengths(row: Sequence[str], count: int) -> HostArray | None:
    """Return the numbers in a header, such as 250 or "lake_EX_250.00", if they are sorted."""
    cells = _header_cells(row, count)
    find = NUMBER.fullmatch if any(map(NUMBER.fullmatch, cells)) else _LAST_NUMBER.search
    found = [find(cell) for cell in cells]
    numbers = _as_labels([match[0] for match in found if match])
    return numbers if len(numbers) == count and _is_sorted(numbers) else None


def _row_labels(cells: list[str]) -> HostArray:
    if (numbers := as_wavelengths(np.array(cells))) is not None and _is_sorted(numbers):
        return numbers
    if numbers is not None or len(set(cells)) < len(cells):
        raise ValueError(
            "the first column should label the rows, with names or with numbers that rise or "
            "fall and never repeat; if the matrices have no labels, use --no-header"
        )
    return _texts(cells)


def _as_labels(cells: Sequence[str]) -> HostArray:
    numbers = np.array([cell.replace(",", ".") for cell in cells], float)
    whole = all(n.is_integer() and abs(n) < np.iinfo(np.int64).max for n in numbers.tolist())
    return numbers.astype(np.int64) if whole else numbers


def _texts(cells: Sequence[str]) -> HostArray:
    if any("\N{REPLACEMENT CHARACTER}" in cell for cell in cells):
        raise UnicodeError
    return np.array(cells)


def _is_sorted(numbers: HostArray) -> bool:
    return bool((numbers[1:] > numbers[:-1]).all() or (numbers[1:] < numbers[:-1]).all())
