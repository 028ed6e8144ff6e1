"""The extra header rows that Qualtrics and SurveyMonkey write under the names of the columns."""

import re
from collections.abc import Sequence

from polyad.io.files import letters_of
from polyad.io.tables.evidence import ColumnSigns, Row

_IMPORT_ID = re.compile(r"\{\s*.ImportId.")
_RESTATED = {"startdate", "enddate", "recordeddate", "responseid"}
"""Columns that the second header row of a Qualtrics export names again, in words."""

_LEGACY_NAME = re.compile(r"V\d+")
"""Older Qualtrics exports number their own columns, and name them in the second row."""

_NO_PART = {"Response", "Open-Ended Response"}
"""What SurveyMonkey writes under a question that has only one part."""


def is_question_row(row: Row, second: Row, columns: ColumnSigns) -> bool:
    """Whether SurveyMonkey's questions stand in a row, and their parts in the second."""
    is_marked = letters_of(row[0]) == "respondentid" or bool(_NO_PART.intersection(second))
    fits = bool(row[0]) and any(row[1:]) and not second[0]
    return is_marked and fits and not (all(row) and columns.is_record(second))


def survey_header(
    names: Row, later: Sequence[Row], columns: ColumnSigns
) -> tuple[list[str], int, int]:
    """Return the columns' names, how many `later` rows are no data, and how many give no names."""
    if not (used := [i for i, row in enumerate(later) if any(row)][:2]):
        return list(names), 0, 0
    second, extra = later[used[0]], used[0] + 1
    pairs = list(zip(names, second, strict=False))
    if is_question_row(names, second, columns):
        joined, question = [], ""
        for cell, part in pairs:  # a question stands only above its first part
            question = cell or question
            joined.append(f"{question}: {part}" if part and part not in _NO_PART else cell)
        return [*joined, *names[len(pairs) :]], extra, 0
    for i in used:
        if any(map(_IMPORT_ID.match, later[i])):
            return list(names), i + 1, i + 1
    if _LEGACY_NAME.fullmatch(names[0]) and letters_of(second[0]) == "responseid":
        return [cell if _LEGACY_NAME.fullmatch(name) else name for name, cell in pairs], extra, 0
    # A spreadsheet has the questions, but no import ids.
    restated = any(a != b and letters_of(a) in _RESTATED & {letters_of(b)} for a, b in pairs)
    return list(names), extra * restated, extra * restated
