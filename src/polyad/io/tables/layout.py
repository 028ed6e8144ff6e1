"""Find where a table begins among the first rows of a file, and what its columns are called."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from polyad.io.cells import GAP_WORDS
from polyad.io.numerals import NUMBER, is_number
from polyad.io.tables.evidence import OF_RECORDS, ColumnSigns, Row, Sign, UnsureHeaderError
from polyad.io.tables.survey_headers import is_question_row, survey_header

_MOST_NOTES = 100
"""A header is looked for in this many rows."""

_COMMENT = 0.99
"""A comment with a cell for each column is the header, unless a plain row of names follows."""

_LONGEST_NAME = 20
"""A lone cell that is longer is a sequence, and not the name of their column."""


class TableLayout(NamedTuple):
    """The number of rows above the data, the columns' names if any, and the number of columns.

    `notes` are the rows above the data that are left out, by their number from 1.
    """

    skip: int
    names: list[str] | None
    width: int
    notes: dict[int, Row]


def find_layout(rows: Sequence[Row], header: bool | None) -> TableLayout:
    """Return the layout of a table. A row that could be a record is never left out."""
    used, columns = _used(rows), ColumnSigns(rows)
    lengths = Counter(len(rows[i]) for i in used)
    width = max(lengths, key=lambda length: length * lengths[length])
    heads = [i for i in used if header or not _is_comment_with_data(rows[i], columns)]
    first = _find_names(rows, heads, width, columns) if heads and header is not False else None
    if first is None or not (header or _is_header(rows, first, columns)):
        above = itertools.takewhile(lambda i: _is_note(rows, i, width, columns), used[:-1])
        first = used[len(list(above))]
        # A row that names few of the columns may still be their header.
        touches = first > 0 and any(rows[first - 1][1:]) and not _is_remark(rows[first - 1])
        if header is None and (touches or _is_header(rows, first, columns)):
            raise UnsureHeaderError(rows[first - touches][0])
        if not header:
            width = max(width, len(rows[first]))
            # An empty row may be a record.
            skip = first if any(any(row) or len(row) > width for row in rows[:first]) else 0
            return TableLayout(skip, None, width, _notes(rows, range(first)))
    names, extra, unused = survey_header(rows[first], rows[first + 1 :], columns)
    skip = first + 1 + extra
    body = [row for row in rows[skip:] if any(row)]
    if names[0] == "#" and all(len(row) == len(names) - 1 for row in body):
        del names[0]  # NumPy's savetxt writes the header as a comment
    elif len(names) == width - 1 and any(row[-1] for row in body) and _are_row_names(body):
        names.insert(0, "")  # R writes no name above its row names
    # pandas would cut a first row of data that is longer than the others, and only warn.
    width = max([len(names), *map(len, body[:1]), *([width] if body[1:] else [])])
    notes = _notes(rows, [*range(first), *range(skip - unused, skip)])
    return TableLayout(skip, names + [""] * (width - len(names)), width, notes)


def ragged_layout(rows: Sequence[Row], header: bool | None) -> TableLayout:
    """Return the layout of rows of any length, each of which is a sequence."""
    used = _used(rows)
    words = Counter(cell for i in used for cell in rows[i] if not NUMBER.fullmatch(cell))
    width = max(len(rows[i]) for i in used)

    def is_title(i: int) -> bool:
        lone = width > 1 and not any(rows[i][1:]) and words[rows[i][0]] == 1
        return _is_comment(rows[i]) or (lone and header is not False)

    first = used[len(list(itertools.takewhile(is_title, used[:-1])))]
    row, notes = rows[first], _notes(rows, range(first))
    width = max(map(len, rows[first:]))
    if header is None:  # names do not repeat, and are no symbols of any step
        cells = [cell for cell in row if cell not in GAP_WORDS]
        is_steps = len(set(cells)) < len(cells) or all(words[cell] > 1 for cell in cells)
        is_steps |= len(cells) == 1 and len(cells[0]) > _LONGEST_NAME
        header = not is_steps and ColumnSigns(rows[first:]).is_header(row)
    names = [row[0], *((j < len(row) and row[j]) or f"column {j + 1}" for j in range(1, width))]
    return TableLayout(first + header, names if header else None, width, notes)


def _used(rows: Sequence[Row]) -> list[int]:
    """Return the places of the rows that are not empty, or Excel's line "sep=;"."""
    if used := [i for i, row in enumerate(rows) if any(row) and not _is_hint(row)]:
        return used
    raise ValueError("the table is empty")


def _find_names(
    rows: Sequence[Row], used: list[int], width: int, columns: ColumnSigns
) -> int | None:
    """Return the row, down to the first record, that names the most columns, and at least half."""
    filled = {j for i in used[len(used) // 2 :] for j, cell in enumerate(rows[i]) if cell}
    best, most = None, 0.5
    for i, following in zip(used[:_MOST_NOTES], [*used[1:], used[-1]], strict=False):
        if is_question_row(rows[i], rows[following], columns):
            return i
        if (share := _share_named(rows[i], filled, width)) <= 0.5:
            continue
        is_names = columns.is_names(rows[i]) and sum(map(bool, rows[i])) >= min(width, 2)
        ends_preamble = share == 1 and not any(rows[i - 1]) and (is_names or most < _COMMENT)
        if best is None or ends_preamble or (share > most and is_names):
            best, most = i, share
        if columns.is_record(rows[i]):
            break
    return best


def _share_named(row: Row, filled: set[int], width: int) -> float:
    """Return the share of the `filled` columns to which a row would give a name."""
    if _is_remark(row):
        cells = row[1:] if row[0] == "#" and len(row) > width else row
        is_full = len(cells) == width and all(cells[j] for j in filled if j < width)
        return _COMMENT * (is_full and _is_comment(row))
    named = {0, *(j for j, cell in enumerate(row) if cell)}  # row names need no name
    return len(named & filled) / (len(filled) + 0.1 * any(row[width:]))  # a title may be longer


def _is_header(rows: Sequence[Row], first: int, columns: ColumnSigns) -> bool:
    row, columns = rows[first], ColumnSigns(rows[first:]) if first else columns
    is_survey = survey_header(row, rows[first + 1 :], columns)[1] > 0
    return is_survey or (_is_comment(row) and not columns.is_record(row)) or columns.is_header(row)


def _is_note(rows: Sequence[Row], i: int, width: int, columns: ColumnSigns) -> bool:
    """Whether a row is a comment, or is half empty and shows that it is no record."""
    row = rows[i]
    if _is_remark(row):  # unless the records begin so too, as "# 12" may
        return (
            len(row) != width
            or not _is_comment(row)
            or not _is_comment(next(filter(any, reversed(rows))))
        )
    is_sparse = len(row) < width or sum(map(bool, row)) <= width / 2
    is_apart = len(row) < width or not any(rows[i + 1]) or bool(columns.signs(row)[Sign.NAME])
    return is_sparse and is_apart and not columns.is_record(row)


def _are_row_names(body: Sequence[Row]) -> bool:
    """Whether the first cells all differ, and are words or whole numbers."""
    return len({r[0] for r in body if r[0].isdigit() or not NUMBER.fullmatch(r[0])}) == len(body)


def _is_comment(row: Row) -> bool:
    return row[0].partition(" ")[0] == "#"


def _is_comment_with_data(row: Row, columns: ColumnSigns) -> bool:
    """Whether a comment has a number or an answer for a cell, as a citation or a record does."""
    return _is_comment(row) and (
        any(is_number(cell.removeprefix("# ")) for cell in row)
        or not OF_RECORDS.isdisjoint(columns.signs(["", *row[1:]]))
    )


def _is_remark(row: Row) -> bool:
    """Whether a row is a comment, or a detail such as "Date:" and its value."""
    return _is_comment(row) or (":" == row[0][-1:] != "".join(row[1:2])[-1:] and not any(row[2:]))


def _is_hint(row: Row) -> bool:
    return "".join(row).rstrip(",;|").lower() == "sep="


def _notes(rows: Sequence[Row], places: Sequence[int]) -> dict[int, Row]:
    return {i + 1: rows[i] for i in places if any(rows[i]) and not _is_hint(rows[i])}
