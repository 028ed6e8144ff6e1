"""Read a file as the data of a kind of model."""

import os
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polyad.cli.flags import CHOICE, CORRECTIONS, ONLY_SAMPLES, ONLY_TENSORS, TABLE, given
from polyad.cli.orientation import check_first_lines, check_orientation
from polyad.cli.remembered import NOT_TICKED, remembered, spelled_as_in_fit
from polyad.data.spectra import to_spectra
from polyad.io.arrays import named
from polyad.io.audio import read_audio
from polyad.io.cells import as_numbers, as_text, doubtful_numbers
from polyad.io.files import listing, refuse_options, suffix_of
from polyad.io.tables.columns import find_column, find_columns
from polyad.io.tables.partitions import is_partitioned, read_partitions
from polyad.io.tables.reader import read_cells
from polyad.io.text.bags_of_words import matrix_in
from polyad.io.text.documents import corpus_format, document_files, read_corpus_file
from polyad.io.text.sequences import WIDE_HINT, read_sequences
from polyad.models.access import file_layout
from polyad.models.registry import ENTRIES, FLAGS, Entry

_OWN_FLAGS = {
    "by": ("symbols", "vectors"),
    "words": ("symbols", "vectors"),
    "wide": ("symbols", "vectors"),
    "stop_words": ("documents",),
    "tick_boxes": ("answers",),
}
"""The options for reading that suit only some kinds of data."""
_COLUMN_FLAGS = [name for name, flag in FLAGS.items() if flag.names_column]
_LARGEST_CHECKED = 2**25
"""In a table with more cells, the estimator finds the gaps, without naming their place."""


class FileData(NamedTuple):
    """What an estimator takes, with the rows' labels and whatever else the file gave."""

    X: Any
    labels: pd.Index | None = None
    lengths: list[int] | None = None
    vocabulary: Any = None


def read_data(entry: Entry, flags: dict[str, Any], model: Any = None) -> FileData:
    """Read the file. With a fitted `model`, take the columns or words that it knows."""
    path = str(flags["file"])
    unsuited = [name for name, kinds in _OWN_FLAGS.items() if entry.reads not in kinds]
    refuse_options(str(entry.command), **given(flags, *unsuited))
    in_parts = is_partitioned(path) and not (
        entry.reads == "documents" and (matrix_in(path) or document_files(path))
    )
    in_parts = in_parts and not (entry.has_ids and os.path.isfile(path))
    if model is None and in_parts and not entry.has_ids:
        unserved = given(flags, *ONLY_SAMPLES, "stop_words", "tick_boxes", "device", *_COLUMN_FLAGS)
        refuse_options("files that are read in partitions", **unserved)
        return FileData(
            read_partitions(path, entry.is_numeric, set_aside=True, **given(flags, *TABLE))
        )
    if in_parts and not os.path.isfile(path):
        raise ValueError(f"this command takes one file at a time, not {path}")
    refuse_options("a single file", **given(flags, "scheduler"))
    if suffix_of(path) == ".wav":
        return _sound(entry, path, given(flags, *TABLE, *ONLY_SAMPLES))
    flags = flags | (
        {"set_aside": True} if model is None else remembered(entry, flags, file_layout(model))
    )
    options = _reading_options(flags | ({"set_aside": None} if entry.has_ids else {}), model)
    if entry.reads == "documents":
        return _documents(path, options, model)
    if model is None and entry.is_numeric and not flags["wide"]:
        if not given(flags, "transpose", "columns"):
            check_first_lines(path, entry, flags["encoding"])
        options["check"] = partial(check_orientation, path, entry)
    if entry.is_sequential:
        sequences = read_sequences(path, numeric=entry.is_numeric, **options)
        return _sequences(sequences, entry.is_numeric)
    boxes = flags["tick_boxes"] if model is None else file_layout(model).get("tick_boxes")
    if model is None:
        options["measured"] = partial(_named_as_numbers, flags)
    elif "case" not in options:  # the fit has settled which columns are codes
        options["measured"] = doubtful_numbers
    table = read_cells(path, numeric=entry.is_numeric, keep_empty=bool(boxes), **options)
    return FileData(_with_blanks_filled(table, boxes) if boxes else table, table.index)


def _named_as_numbers(flags: dict[str, Any], table: pd.DataFrame) -> list[Any]:
    """Return the columns whose numbers the options declare to be amounts, and not codes."""
    codes = find_columns(table, flags.get("categorical") or ())
    named = find_columns(table, list(given(flags, *_COLUMN_FLAGS).values()))
    return [name for name in named if name not in codes]


def _with_blanks_filled(table: pd.DataFrame, boxes: bool | list[Any]) -> pd.DataFrame:
    """Make a blank an answer in the fit's tick boxes, which are the columns with one answer."""
    if isinstance(boxes, bool):
        boxes = list(table.columns[(table.nunique() == 1) & table.isna().any()])
    for name in find_columns(table, boxes):
        table[name] = [NOT_TICKED if pd.isna(cell) else as_text(cell) for cell in table[name]]
    return table


def _reading_options(flags: dict[str, Any], model: Any) -> dict[str, Any]:
    """Return the readers' options. A column that a model's option names is always read."""
    options = given(flags, *TABLE, *ONLY_SAMPLES, "stop_words", "set_aside")
    by_name = not flags["wide"] and suffix_of(flags["file"]) not in named.SUFFIXES
    if by_name and hasattr(model, "feature_names_in_"):
        options.setdefault("columns", list(model.feature_names_in_))
    if columns := list(given(flags, *_COLUMN_FLAGS).values()):
        option = "columns" if "columns" in options else "keep"
        options[option] = [*options.get(option, ()), *columns]
    return options


def _sound(entry: Entry, path: str, options: dict[str, Any]) -> FileData:
    if not entry.for_sound:
        raise ValueError(f"sound is separated by the model ica, not {entry.command}")
    refuse_options("sound", **options)
    return FileData(to_spectra(*read_audio(path)))


def _documents(path: str, options: dict[str, Any], model: Any) -> FileData:
    known = getattr(model, "vocabulary_", None)
    kind = None if model is None else corpus_format(path, options.get("encoding"))
    if known is not None and kind == "text":
        options["vocabulary"] = known.tolist()
    counts, words, index = read_corpus_file(path, **options)
    if known is not None and words is not None and not np.array_equal(words, known):
        folded = {str(word).casefold(): j for j, word in enumerate(words)}
        exact = {word: j for j, word in enumerate(words)}
        # Words that the file lacks count zero.
        positions = np.array([exact.get(w, folded.get(str(w).casefold(), -1)) for w in known])
        if (positions < 0).all():
            raise ValueError(f"{path} has none of the model's words, such as {str(known[0])!r}")
        counts = (counts[:, positions] * (positions >= 0)).tocsr()
    elif kind == "ldac" and counts.shape[1] < model.n_features_in_:
        counts.resize(counts.shape[0], model.n_features_in_)  # the file does not state its width
    return FileData(counts, index, vocabulary=words)


def _sequences(sequences: dict[Any, Any], numeric: bool) -> FileData:
    parts = list(sequences.values())
    lengths = [len(steps) for steps in sequences.values()]
    joined: Any = pd.concat(parts) if isinstance(parts[0], pd.DataFrame) else np.concatenate(parts)
    if not numeric and joined.ndim == 2 and joined.shape[1] > 1:
        raise ValueError(
            f"choose the column of symbols with --columns, from {listing(joined.columns)}; or "
            f"{WIDE_HINT}"
        )
    steps = np.concatenate([np.arange(length) for length in lengths])
    index = pd.MultiIndex.from_arrays(
        [pd.Index(list(sequences)).repeat(lengths), steps], names=["sequence", "step"]
    )
    single_table = isinstance(joined, pd.DataFrame) and list(sequences) == [0]
    return FileData(joined, joined.index if single_table else index, lengths)


def fit_arguments(
    entry: Entry, data: FileData, flags: dict[str, Any]
) -> tuple[FileData, dict[str, Any]]:
    """Return the data without its columns of weights or the like, and what each flag names."""
    arguments: dict[str, Any] = {"lengths": data.lengths} if entry.is_sequential else {}
    for flag in entry.flags:
        if flag.names_column and not flag.lists and flags.get(flag.name):
            data, column = _pop_column(data, flags[flag.name])
            arguments[flag.keyword] = flag.convert(column)
    if not (listing_flags := [flag for flag in entry.flags if flag.lists and flags.get(flag.name)]):
        return data, arguments
    table, taken = data.X, list[Any]()
    for flag in listing_flags:
        names = find_columns(table, flags[flag.name])
        if flag.lists == "codes":
            table = table.astype(dict.fromkeys(names, "category"))
        elif flag.lists == "items":
            arguments[flag.keyword] = names
        else:
            arguments[flag.keyword], taken = table[names], taken + names
    return data._replace(X=table.drop(columns=taken)), arguments


def read_for_model(
    entry: Entry, flags: dict[str, Any], model: Any
) -> tuple[FileData, dict[str, Any]]:
    """Read the file as the data of a fitted model, with the columns that `flags` name."""
    unsuited = given(flags, *ONLY_TENSORS, *CHOICE, *CORRECTIONS, "time")
    refuse_options(str(entry.command), **unsuited)
    data, arguments = fit_arguments(entry, read_data(entry, flags, model), flags)
    X, names = data.X, getattr(model, "feature_names_in_", ())
    if isinstance(X, pd.DataFrame) and X.shape[1] == len(names):
        X = X.set_axis(names, axis=1)  # they were matched in any letter case
    if isinstance(X, pd.DataFrame) and flags["case"] != "keep":
        X = spelled_as_in_fit(X, file_layout(model))
    check_no_gaps(entry, X)
    return data._replace(X=X), arguments


def _pop_column(data: FileData, name: str) -> tuple[FileData, pd.Series]:
    """Take a column of numbers out of a table."""
    if not isinstance(data.X, pd.DataFrame):
        raise ValueError(f"the file has no columns, so none named {name!r}")
    column = find_column(data.X, name)
    return data._replace(X=data.X.drop(columns=column)), as_numbers(data.X[[column]])[column]


def check_no_gaps(entry: Entry, X: Any) -> None:
    """Name the first empty cell of a table, for a model that takes none."""
    if entry.takes_gaps or not isinstance(X, pd.DataFrame) or X.size > _LARGEST_CHECKED:
        return
    if (gaps := X.isna().to_numpy()).any():
        row, column = np.argwhere(gaps)[0]
        others = [other for other in ENTRIES if other.command == entry.command and other.takes_gaps]
        raise ValueError(
            f"row {row + 1} of the data has no value in the column {X.columns[column]!r}, and "
            "this model takes no gaps; fill it, or leave the column out with --ignore"
            + "".join(f". With --{other.chosen_by} the model takes gaps" for other in others)
        )
