"""Notice a table whose rows are channels or whole sequences, and not samples."""

import itertools
import re

import pandas as pd

from polyad.io.files import PathLike, open_text, reading, suffix_of, warn_about
from polyad.io.tables import delimited
from polyad.io.text.sequences import WIDE_HINT
from polyad.models.registry import Entry
from polyad.runtime.arguments import looks_transposed

_STEP_NAME = re.compile(r"(?i)(t|time|step|trial|visit|wave|hour|day|week|month|year)[\W_]*\d+")
_FEWEST_STEPS = 3

_MOST_CHANNELS = 256
"""As many as the densest EEG has."""


def check_first_lines(path: PathLike, entry: Entry, encoding: str | None) -> None:
    """Refuse a text file of a few very long rows, which would take long even to read."""
    if entry.is_signal and suffix_of(path) in delimited.SUFFIXES:
        with reading(path), open_text(path, encoding) as file:
            lines = list(itertools.islice(filter(str.strip, file), _MOST_CHANNELS + 1))
            last = "".join(lines[-1:])
            columns = max(len(last.split()), *(1 + last.count(mark) for mark in ",;"))
            if len(lines) <= _MOST_CHANNELS and looks_transposed(len(lines), columns):
                raise ValueError(_doubt(entry, len(lines), columns))


def check_orientation(path: PathLike, entry: Entry, table: pd.DataFrame) -> None:
    """Refuse a signal that is plainly the wrong way round, and warn of any table that may be.

    Other samples are never refused, since a few tissues may well have thousands of genes.
    """
    rows, columns = table.shape
    if entry.is_signal and looks_transposed(rows, columns):
        raise ValueError(_doubt(entry, rows, columns))
    if looks_transposed(rows, columns) or (entry.is_signal and 2 * columns > rows):
        warn_about(path, _doubt(entry, rows, columns))
    elif entry.is_sequential:
        steps = [name for name in table.columns if _STEP_NAME.fullmatch(str(name))]
        if len(steps) >= max(_FEWEST_STEPS, columns / 2):
            warn_about(
                path,
                "each row is read as a step, but the columns are named like steps too, such as "
                f"{steps[0]!r}; {WIDE_HINT}",
            )


def _doubt(entry: Entry, rows: int, columns: int) -> str:
    row, wide = "channel" if entry.is_signal else "variable", f"; {WIDE_HINT}" * entry.is_sequential
    return (
        f"it has {rows:,} rows and {columns:,} columns, and each row is read as a sample; if each "
        f"row is a {row}, use --transpose{wide}"
    )
