"""The extra header rows that Qualtrics and SurveyMonkey write under the names of the columns."""

import re
from collections.abc import Sequence

_IMPORT_ID = re.compile(r"\{\s*.ImportId.")
_RESTATED = {"startdate", "enddate", "recordeddate", "responseid"}
"""Columns that the second header row of a Qualtrics export names again, in words."""

_LEGACY_NAME = re.compile(r"V\d+")
"""Older Qualtrics exports number their own columns, and name them in the second row."""

_SURVEY_MONKEY = ["respondentid", "collectorid"]
_NO_PART = ("", "Response", "Open-Ended Response")
"""What SurveyMonkey writes under a question that has only one part."""


def letters_of(name: object) -> str:
    """Return a name in lower case without its spaces and punctuation."""
    return "".join(filter(str.isalnum, str(name).casefold()))


def is_survey_monkey(row: Sequence[str]) -> bool:
    """Whether a row is SurveyMonkey's header, which may have too many empty cells to look so."""
    return [*map(letters_of, row[:2])] == _SURVEY_MONKEY


def survey_header(names: Sequence[str], later: Sequence[Sequence[str]]) -> tuple[list[str], int]:
    """Return the names of the columns, and how many of the `later` rows belong to the header."""
    used = [i for i, row in enumerate(later) if any(row)][:2]
    if not used:
        return list(names), 0
    second = later[used[0]]
    if is_survey_monkey(names) and not second[0]:
        return _with_parts(names, second), used[0] + 1
    for i in used:
        if any(map(_IMPORT_ID.match, later[i])):
            return list(names), i + 1
    if _LEGACY_NAME.fullmatch(names[0]) and letters_of(second[0]) == "responseid":
        pairs = zip(names, second, strict=False)
        return [cell if _LEGACY_NAME.fullmatch(name) else name for name, cell in pairs], used[0] + 1
    restated = (  # a spreadsheet has the questions, but no import ids
        name != cell and letters_of(name) == letters_of(cell)
        for name, cell in zip(names, second, strict=False)
        if letters_of(name) in _RESTATED
    )
    return list(names), used[0] + 1 if any(restated) else 0


def _with_parts(questions: Sequence[str], parts: Sequence[str]) -> list[str]:
    """Join each part to its question, which stands only above the first."""
    names, question = [], ""
    for cell, part in zip(questions, parts, strict=False):
        question = cell or question
        names.append(question if part in _NO_PART else f"{question}: {part}")
    return names
