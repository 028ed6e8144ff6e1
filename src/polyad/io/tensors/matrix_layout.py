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
from polyad.io.files import only_options, read_lines, suffix_of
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


def read_matrix_file(path: Path, gaps: set[str], header: bool | None, options: Any) -> Matrix:
    """Return the matrix, with its wavelengths rising. `gaps` are the cells that mean a gap."""
    if suffix_of(path) in named.SUFFIXES:
        (key,) = only_options(options | {"header": header}, "an array", "key")
        values, axes = named.read_matrix(path, key)
        return Matrix(values, axes[0].labels, axes[1].labels)
    rows, decimal = _read_cells(path, options)
    block = _find_block(rows, gaps, header)
    matrix, names = _find_matrix(rows, block, decimal, gaps, header)
    used = {*block, names}
    return matrix._replace(notes={i + 1: r for i, r in enumerate(rows) if any(r) and i not in used})


def read_columns(path: Path, gaps: set[str], options: Any) -> Matrix:
    """Return the columns that hold numbers, with the first column and the header as text."""
    rows, decimal = _read_cells(path, options)
    block = _find_block(rows, gaps, None)
    width = _width(rows[i] for i in block)
    places = range(1, width, 1 + _is_paired([rows[i] for i in block], width))
    filled = {
        j: cells for j in places if (cells := [c for i in block for c in rows[i][j : j + 1] if c])
    }
    above = {i: rows[i] for i in reversed(range(block[0])) if any(rows[i])}
    if _column_names(above, len(filled))[1] is None:  # a column without values may have a name
        filled = {j: filled.get(j, []) for j in places}
    header, names = _column_names(above, len(filled))
    if names is None and not NUMBER.fullmatch(rows[block[0]][0]):  # a named row of wavelengths
        header, names = _column_names({block[0]: rows[block.pop(0)]}, len(filled))
    has_numbers = [any(map(is_number, cells)) for cells in filled.values()]
    values = _numbers(
        rows, block, [*itertools.compress(filled, has_numbers)] or places, gaps, decimal
    )
    notes = {i + 1: r for i, r in enumerate(rows) if any(r) and i not in {*block, header}}
    first = _texts([rows[i][0] for i in block])
    return Matrix(values, first, None if names is None else names[has_numbers], notes)


def as_wavelengths(cells: HostArray | None) -> HostArray | None:
    """Return the numbers that some labels spell, such as "250,5" or "250 nm", if all do."""
    bare = [cell.removesuffix("nm").rstrip() for cell in ([""] if cells is None else cells)]
    return _as_labels(bare) if all(map(NUMBER.fullmatch, bare)) else None


def _read_cells(path: Path, options: dict[str, Any]) -> tuple[Cells, str | None]:
    """Return the cells of each line, and the decimal mark if it is known."""
    if suffix_of(path) == ".xlsx":
        return text_rows(sheet_cells(path, *only_options(options, "a spreadsheet", "key"))), "."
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
    return split(lines, separator), decimal


def _find_matrix(
    rows: Cells, block: list[int], decimal: str | None, gaps: set[str], header: bool | None
) -> tuple[Matrix, int]:
    """Return the matrix, and the place of its header."""
    above = {i: rows[i] for i in reversed(range(block[0])) if any(rows[i])}
    nearest, width = max(above, default=-1), _width(rows[i] for i in block)
    if header is False:
        return Matrix(_numbers(rows, block, range(width), gaps, decimal)), -1
    if width == 3 and (listed := _from_list(rows, block, gaps, decimal)):
        return listed, nearest
    paired = _is_paired([rows[i] for i in block], width)
    places = range(1, width, 1 + paired)
    names, columns = _column_labels(above, len(places))
    if columns is None and sum(map(is_number, above.get(nearest, ()))) <= max(len(places) / 2, 1):
        # A number in the corner, or no corner, makes the header look like data.
        columns, block = _wavelengths(rows[block[0]], len(places)), block[1:]
    if columns is None or not block:
        raise ValueError(
            f"no row above the numbers labels their {len(places)} columns; if the matrices have "
            "no labels, use --no-header"
        )
    values = _numbers(rows, block, places, gaps, decimal)
    labels = _row_labels([rows[i][0] for i in block])
    down, across = (slice(None) if a.dtype.kind == "U" else a.argsort() for a in (labels, columns))
    return Matrix(values[down][:, across], labels[down], columns[across]), names


def _from_list(rows: Cells, block: list[int], gaps: set[str], decimal: str | None) -> Matrix | None:
    """Return the matrix of a file with a line for each cell: two wavelengths, and the value."""
    if not all(len(rows[i]) > 2 and all(map(NUMBER.fullmatch, rows[i][:2])) for i in block):
        return None
    labels = (_as_labels([rows[n][place] for n in block]) for place in (0, 1))
    (down, i), (across, j) = (np.unique(axis, return_inverse=True) for axis in labels)
    cells = len(set(zip(i, j, strict=True)))
    if not len(block) == cells == len(down) * len(across) or min(len(down), len(across)) < 2:
        return None
    values = np.empty((len(down), len(across)))
    values[i, j] = _numbers(rows, block, range(2, 3), gaps, decimal)[:, 0]
    return Matrix(values, down, across)


def _find_block(rows: Cells, gaps: set[str], header: bool | None) -> list[int]:
    """Return the places of the rows of the matrix: the largest run of rows that hold numbers."""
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


def _is_paired(rows: Cells, width: int) -> bool:
    """Whether each column of values has the first column again in front of it."""
    return width > 2 and width % 2 == 0 and all(len(set(row[:width:2])) == 1 for row in rows)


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
    return cells[-count:] if len(cells) - count in (0, 1) else []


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


def _numbers(
    rows: Cells, block: list[int], places: Sequence[int], gaps: set[str], decimal: str | None
) -> HostArray:
    """Return the cells at the given places of the block's rows, or name one that is no number."""
    if short := [i for i in block if len(rows[i]) <= places[-1]]:
        raise ValueError(f"line {short[0] + 1} has fewer than {places[-1] + 1} cells")
    cells = [rows[i][j] for i in block for j in places]
    filled = [cell for cell in cells if cell not in gaps]
    if word := next(itertools.filterfalse(is_number, filled), None):
        raise ValueError(
            f"in line {block[cells.index(word) // len(places)] + 1}, {word!r} is not a number; if "
            "it stands for a gap, name it with --missing"
        )
    values, plain = np.full(len(cells), np.nan), with_points(filled, find_decimal(filled, decimal))
    values[[cell not in gaps for cell in cells]] = plain
    return values.reshape(len(block), -1)
