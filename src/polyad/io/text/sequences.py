"""Read sequences of symbols or of measurements."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from polyad.algebra.namespace import HostArray
from polyad.io import files
from polyad.io.cells import as_categories, as_numbers, recoded, text_columns, typed_cells
from polyad.io.files import HEAD, PLAIN_TEXT, PathLike
from polyad.io.gap_codes import split_codes
from polyad.io.tables.bookkeeping import empty_columns, group_ids
from polyad.io.tables.delimited import UnevenRowsError
from polyad.io.tables.reader import load_table
from polyad.io.text import fasta

WIDE_HINT = "if each row is one sequence, use --wide"

_LONGEST_SYMBOL = 20
"""Cells that mostly differ, and are mostly longer than this, hold sequences and not symbols."""

_LARGEST_ALPHABET, _REPEATS = 100, 5
"""A text whose pieces between separators are so few, and each occurs so often on average, is a
list of symbols. Prose has far more distinct words."""


def read_sequences(
    path: PathLike,
    *,
    words: bool = False,
    by: str | None = None,
    numeric: bool = False,
    wide: bool = False,
    **table: Any,
) -> dict[Any, Any]:
    """Return the sequences in a file, by name, in the file's order.

    Parameters
    ----------
    path : path
        FASTA, whose letters are read in upper case, with None for an unknown one such as DNA's N;
        `.txt`, `.dat` or `.data` with a sequence on each line, named by its number, or with one
        symbol on each; or a table with a row for each step. Text gives arrays, and a table
        DataFrames.
    words : bool
        For text: the symbols are the words between spaces, not the characters.
    by : str
        For a table: the column that says which sequence a row belongs to.
    wide : bool
        For a table: each row is one sequence, with a column for each step or all in one cell.
        Empty cells at the end of a row are dropped.
    numeric, **table
        The options of `read_table`. Text takes `encoding` and `missing`, and with `numeric`,
        `wide`, `by`, `columns` or `ignore` it is a table too.

    Examples
    --------
    >>> import pathlib, polyad, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "genes.fasta")
    ...     _ = path.write_text(">one\\nAC\\ngt\\n")
    ...     polyad.io.read_sequences(path)["one"].tolist()
    ['A', 'C', 'G', 'T']
    """
    suffix = files.suffix_of(path)
    with files.reading(path):
        if wide:
            files.refuse_options("--wide", by=by)
            return _from_rows(path, numeric, words, table)
        has_columns = numeric or by is not None or table.get("columns") or table.get("ignore")
        if suffix not in fasta.SUFFIXES and (has_columns or suffix not in PLAIN_TEXT):
            files.refuse_options("a table", words=words or None)
            return _from_steps(path, numeric, by, table)
        files.refuse_options("FASTA", by=by)
        if numeric:
            raise ValueError("FASTA holds symbols, not numbers")
        return _from_text(path, words, table)


def _from_text(path: PathLike, words: bool, options: dict[str, Any]) -> dict[Any, Any]:
    encoding, missing = files.only_options(options, "sequences in text", "encoding", "missing")
    lines = files.numbered_lines(path, encoding)
    if files.suffix_of(path) in fasta.SUFFIXES or next(iter(lines.values())).startswith(">"):
        files.refuse_options("FASTA", words=words or None)
        sequences = fasta.read_records(lines)
    else:
        if not words:
            _doubt_characters(path, list(lines.values()))
        sequences = {number: _symbols(line, words) for number, line in lines.items()}
        if len(lines) > _REPEATS and all(len(steps) == 1 for steps in sequences.values()):
            sequences = {1: np.concatenate(list(sequences.values()))}  # a step on each line
    if codes := split_codes(() if missing is None else missing):
        gap: Any = None
        return {name: np.where(np.isin(s, codes), gap, s) for name, s in sequences.items()}
    return sequences


def _doubt_characters(path: PathLike, lines: list[str]) -> None:
    """Warn of text whose symbols seem to be longer than a character, or to have separators."""
    if separator := _separator_in(lines):
        option = "--words" if separator.isspace() else "--wide"
        doubt = f"{separator!r} too; if that only separates the symbols, use {option}"
    elif _is_alphabet(lines[:HEAD]) and 1 < max(map(len, lines[:HEAD])) <= _LONGEST_SYMBOL:
        doubt = "though the lines repeat; if each line is one symbol, use --words"
    else:
        return
    files.warn_about(path, f"each character is read as a symbol, {doubt}")


def _separator_in(lines: list[str]) -> str | None:
    """Return the character between the symbols of lines such as "1 2 2 1" or "job-job-school"."""
    head = [line[:HEAD] for line in lines[:HEAD]]
    for separator in ",;\t|>- ":
        pieces = [piece.strip() for line in head for piece in line.split(separator)]
        # An aligned sequence has runs of "-", and so empty pieces.
        is_aligned = separator == "-" and not all(pieces)
        if len(pieces) > 2 * len(head) and _is_alphabet(pieces) and not is_aligned:
            return separator
    return None


def _is_alphabet(pieces: list[str]) -> bool:
    return len(set(pieces)) <= min(_LARGEST_ALPHABET, len(pieces) / _REPEATS)


def _pieces(text: str, separator: str) -> HostArray:
    """Return the symbols between separators. An empty one is a gap."""
    pieces = text.split() if separator.isspace() or not text else text.split(separator)
    return np.array([piece.strip() or None for piece in pieces], object)


def _symbols(text: str, words: bool) -> HostArray:
    return np.array(text.split()) if words else fasta.characters(text)


def _from_steps(
    path: PathLike, numeric: bool, by: str | None, options: dict[str, Any]
) -> dict[Any, Any]:
    if by is not None:
        files.refuse_options("sequences that --by names", index=options.get("index"))
        options = options | {"index": by}

    def spared(table: pd.DataFrame) -> list[Any]:
        if by is None and (ids := group_ids(table)):
            files.warn_about(path, f"if {ids[0]!r} tells several sequences apart, name it in --by")
        return _sequence_columns(table)

    try:  # with `by`, an empty row belongs to no sequence
        frame = load_table(path, numeric=numeric, spared=spared, are_steps=by is None, **options)
    except UnevenRowsError as error:
        raise ValueError(f"{error}; {WIDE_HINT}") from None
    if not numeric and (found := _sequence_columns(frame)):
        raise ValueError(f"the cells of {found[0]!r} are too long to be symbols; {WIDE_HINT}")
    frame = as_numbers(frame) if numeric else as_categories(frame, options.get("case"))
    if by is not None and frame.index.hasnans:
        raise ValueError(f"a row has no sequence in the column {by!r}")
    return {0: frame} if by is None else dict(iter(frame.groupby(level=0, sort=False)))


def _from_rows(
    path: PathLike, numeric: bool, words: bool, options: dict[str, Any]
) -> dict[Any, Any]:

    def spared(table: pd.DataFrame) -> list[Any]:
        return _sequence_columns(table) + empty_columns(table)

    case, options = options.get("case"), options | {"ragged": True, "as_text": not numeric}
    frame = load_table(path, numeric=numeric, spared=spared, **options)
    if frame.index.has_duplicates:
        raise ValueError(f"two sequences are named {frame.index[frame.index.duplicated()][0]!r}")
    whole = list(frame.columns) if frame.shape[1] == 1 else _sequence_columns(frame)
    if whole and not numeric:
        if len(whole) > 1:
            raise ValueError(f"choose the sequences with --columns from {files.listing(whole)}")
        texts = frame[whole[0]].fillna("").astype(str)
        if not words and (separator := _separator_in(texts.tolist())):
            return {name: _pieces(text, separator) for name, text in texts.items()}
        return {name: _symbols(text, words) for name, text in texts.items()}
    files.refuse_options("a table with a column for each step", words=words or None)
    if numeric:
        cells = as_numbers(frame).to_numpy()
    else:  # as one column, since a symbol must be spelled alike at every step
        column = recoded(pd.Series(frame.to_numpy(object).ravel()), partial(typed_cells, case=case))
        cells = as_categories(column.to_frame("symbol"), case).to_numpy().reshape(frame.shape)
    lengths = (pd.notna(cells) * np.arange(1, cells.shape[1] + 1)).max(axis=1)
    steps = zip(frame.index, cells, lengths, strict=True)
    return {name: pd.DataFrame(row[:length]) for name, row, length in steps}


def _sequence_columns(frame: pd.DataFrame) -> list[Any]:
    """Return the columns that hold a whole sequence in each cell."""
    found = []
    for name in text_columns(frame):
        cells = frame[name].dropna().head(HEAD).astype(str)
        if cells.nunique() > len(cells) / 2 and cells.str.len().median() > _LONGEST_SYMBOL:
            found.append(name)
    return found
