"""Tables as text, with commas, semicolons, tabs or spaces between the cells."""

import csv
import functools
import itertools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from polyad.io import files
from polyad.io.cells import GAP_WORDS, text_columns
from polyad.io.files import HEAD, PLAIN_TEXT, PathLike
from polyad.io.numerals import NUMBER, find_decimal, is_number, is_padded
from polyad.io.tables.columns import is_named
from polyad.io.tables.evidence import Row, UnsureHeaderError
from polyad.io.tables.layout import TableLayout, find_layout, ragged_layout
from polyad.io.tables.tidying import TableSource, empty_rows, tidied

SUFFIXES = (".csv", ".tsv", ".tab", *PLAIN_TEXT)

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}

_MANY_COLUMNS = 1000
"""With more columns, pandas spends longer on each as an object than on its cells."""


class UnevenRowsError(ValueError):
    """A row has more cells than the table has columns."""


def read_delimited(
    path: PathLike, numeric: bool, index: str | None, ragged: bool, transposed: bool, **options: Any
) -> TableSource:
    """Read a text file. A `ragged` one has rows of any length."""
    served = ("header", "separator", "decimal", "encoding")
    header, separator, decimal, encoding = files.only_options(options, "a text file", *served)
    lines = files.read_lines(path, encoding, whole=ragged)
    separator = checked_separator(separator) or _find_separator(lines, path, decimal, ragged)
    rows = split_rows(lines, separator)
    try:
        layout = (ragged_layout if ragged else find_layout)(rows, header)
    except UnsureHeaderError as error:
        if not (transposed and error.trend):  # there, sorted numbers are the samples' labels
            raise
        layout = find_layout(rows, header=True)
    body = [row for row in rows[layout.skip :] if any(row)]
    if separator == " " and not ragged and (short := [r for r in body if len(r) < layout.width]):
        raise UnevenRowsError(f"the row {' '.join(short[0])[:60]!r} lacks a cell; write NA for it")
    mark = find_decimal(itertools.chain(*body[:HEAD]), decimal, separator)
    parse = functools.partial(
        _parse,
        path,
        layout,
        sep=r"\s+" if separator == " " else separator,
        decimal=mark.mark or ".",
        encoding=encoding,
        skipinitialspace=separator != "\t" and any(f"{separator} " in line for line in lines),
    )
    spelled = _spelled_columns(body, layout, numeric, index, mark.mark)
    cells = parse(spelled)
    if 0 not in spelled and empty_rows(cells).any():  # a row of NA is a record, and not empty
        cells = parse({0, *spelled})
    quotes_settle = functools.partial(_quotes_settle, path, encoding, layout.skip)
    return tidied(path, cells, layout, mark)._replace(quotes_settle=quotes_settle)


def _quotes_settle(path: PathLike, encoding: str | None, skip: int, word: str) -> bool:
    """Whether the data have a word in quotes, and NA only without, which is how R writes a gap."""
    text = "".join(files.read_lines(path, encoding)[skip:])
    return f'"{word}"' in text and '"NA"' not in text


def checked_separator(separator: str | None) -> str | None:
    """Return the separator that a user gave as a character."""
    if separator is None or len(separator := _SEPARATOR_NAMES.get(separator, separator)) == 1:
        return separator
    raise ValueError("the separator must be one character, 'tab' or 'space'")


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


def _find_separator(lines: list[str], path: PathLike, decimal: str | None, ragged: bool) -> str:
    """Return the separator that cuts the most rows into one number of cells.

    A comma comes last on a tie, since beside another separator it marks decimals. In a file
    such as `.txt`, spaces separate the cells where nothing else cuts half the rows.
    """

    def evenness(separator: str) -> int:
        try:
            widths = Counter(len(row) for row in split_rows(lines, separator) if any(row))
        except ValueError:
            return 0
        width, count = (widths.most_common(1) or [(1, 0)])[0]
        return count if width > 1 else 0

    best = max("\t;|,", key=evenness)
    filled = [line for line in lines if line.strip()]
    if files.suffix_of(path) in PLAIN_TEXT and evenness(best) < len(filled) / 2 < evenness(" "):
        return " "
    below = [line.strip() for line in filled[1:] if line.strip() not in GAP_WORDS]
    if "," in "".join(below) and all(map(is_number, below)):  # such as 1,5 on every line
        if decimal == ",":
            return ";"
        if "," not in filled[0] and not ragged:
            raise ValueError("commas may mark decimals or columns; use --decimal , or --separator")
    return best if evenness(best) else ","


def _spelled_columns(
    body: Sequence[Row], layout: TableLayout, numeric: bool, index: str | None, mark: str | None
) -> set[int]:
    """Return the columns whose spelling may matter. pandas reads the others as numbers, quickly.

    Those are the measurements: numbers where the user asks for them, or where few repeat.
    """
    spelled = set() if mark else set(range(layout.width))
    for j in range(min(layout.width, _MANY_COLUMNS)):
        cells = {row[j] for row in body if j < len(row)} - GAP_WORDS
        is_index = bool(index and layout.names and is_named(layout.names[j], index))
        is_measured = (numeric and not is_index) or len(cells) > HEAD / 2
        is_plain = is_measured and all(NUMBER.fullmatch(c) and not is_padded(c) for c in cells)
        if not (is_plain and cells):
            spelled.add(j)
    return spelled


def _parse(path: PathLike, layout: TableLayout, spelled: set[int], **options: Any) -> pd.DataFrame:
    parse = functools.partial(
        pd.read_csv,
        Path(path).absolute(),  # given a path and not a file, pandas may read on several threads
        compression="gzip" if files.is_gzipped(path) else None,
        skiprows=layout.skip,
        names=range(layout.width),
        header=None,
        index_col=False,
        dtype=dict.fromkeys(spelled, object),
        na_values={j: GAP_WORDS for j in range(layout.width) if j not in spelled},
        keep_default_na=False,
        **options,
    )
    try:
        table = parse(low_memory=layout.width <= _MANY_COLUMNS)
    except pd.errors.ParserError as error:
        detail = str(error).rpartition("C error: ")[2].strip()
        raise UnevenRowsError(f"its rows do not line up: {detail}") from None
    if words := set(text_columns(table)).difference(spelled):  # with a word below the head
        return _parse(path, layout, spelled | words, **options)
    # A copy joins the columns, which pandas holds apart.
    return table.copy() if layout.width > _MANY_COLUMNS else table
