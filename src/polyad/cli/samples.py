"""Read a file as the data of a kind of model."""

import os
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polyad.cli.flags import LAYOUT, TABLE, Kind, given
from polyad.io.audio import read_audio, to_spectra
from polyad.io.cells import as_numbers
from polyad.io.files import refuse_options, suffix_of
from polyad.io.partitions import is_partitioned, read_partitions
from polyad.io.tables import find_column, load_table, read_table
from polyad.io.texts import read_corpus_file, read_sequences

ESTIMATORS = {
    Kind.GAUSSIANS: "SphericalGaussianMixture",
    Kind.MULTIVIEW: "MultiViewMixture",
    Kind.ICA: "OvercompleteICA",
    Kind.SPARSE_CODING: "SparseCoding",
    Kind.CLASSES: "LatentClassModel",
    Kind.TOPICS: "TopicModel",
    Kind.LDA: "LatentDirichletAllocation",
    Kind.HMM: "CategoricalHMM",
    Kind.GAUSSIAN_HMM: "GaussianHMM",
}
SEQUENTIAL = (Kind.HMM, Kind.GAUSSIAN_HMM)
_TOPICS = (Kind.TOPICS, Kind.LDA)
_OWN_FLAGS = {"by": SEQUENTIAL, "words": SEQUENTIAL, "stop_words": _TOPICS}


class Data(NamedTuple):
    """What an estimator takes, with the rows' labels and whatever else the file gave."""

    X: Any
    labels: pd.Index | None = None
    lengths: list[int] | None = None
    vocabulary: Any = None


def read_data(kind: Kind, flags: dict[str, Any], model: Any = None) -> Data:
    """Read the file. With a fitted `model`, take the columns or words that it knows."""
    flags = flags | _remembered(flags, getattr(model, "_layout", {}))
    path, options = str(flags["file"]), given(flags, *TABLE)
    numeric = kind not in (Kind.CLASSES, Kind.HMM)
    if (
        hasattr(model, "feature_names_in_")
        and "columns" not in options
        and suffix_of(path) not in (".npy", ".npz", ".mat")
    ):
        options["columns"] = list(model.feature_names_in_)
    if model is None and is_partitioned(path):
        unserved = given(flags, "by", "words", "stop_words", "sample_weight", "labels", "device")
        refuse_options("files that are read in partitions", **unserved)
        return Data(read_partitions(path, numeric, **options))
    if not os.path.isfile(path) and is_partitioned(path):
        raise ValueError(f"apply takes one file at a time, not {path}")
    refuse_options("a single file", **given(flags, "scheduler"))
    refuse_options(
        kind, **given(flags, *(f for f, kinds in _OWN_FLAGS.items() if kind not in kinds))
    )
    options |= given(flags, *_OWN_FLAGS)
    if suffix_of(path) == ".wav":
        return _sound(kind, path, options)
    if kind in SEQUENTIAL:
        return _sequences(read_sequences(path, numeric=numeric, **options), numeric)
    if kind in _TOPICS:
        return _documents(path, options, getattr(model, "vocabulary_", None))
    table = read_table(path, numeric=numeric, **options)
    return Data(table, table.index)


def _sound(kind: Kind, path: str, options: dict[str, Any]) -> Data:
    if kind != Kind.ICA:
        raise ValueError(f"sound is separated by the model ica, not {kind}")
    refuse_options("sound", **options)
    return Data(to_spectra(*read_audio(path)))


def _remembered(flags: dict[str, Any], layout: dict[str, Any]) -> dict[str, Any]:
    """Return those of the fit's options that suit this file, unless the user gave one."""
    path = flags["file"]
    if not layout or given(flags, *LAYOUT) or not os.path.isfile(path):
        return {}
    if "words" in layout:
        return layout if suffix_of(path) == ".txt" else {}
    try:
        table = load_table(
            path, **given(flags, "key", "header", "separator", "decimal", "encoding")
        )
        return {option: find_column(table, name) for option, name in layout.items()}
    except ValueError:  # the file has no such column
        return {}


def _documents(path: str, options: dict[str, Any], known: Any) -> Data:
    if known is not None and suffix_of(path) == ".txt":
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
    return Data(counts, index, vocabulary=words)


def _sequences(sequences: dict[Any, Any], numeric: bool) -> Data:
    parts = list(sequences.values())
    lengths = [len(steps) for steps in sequences.values()]
    joined: Any = pd.concat(parts) if isinstance(parts[0], pd.DataFrame) else np.concatenate(parts)
    if not numeric and joined.ndim == 2 and joined.shape[1] > 1:
        raise ValueError(
            f"choose the column of symbols with --columns, from {list(joined.columns)}"
        )
    steps = np.concatenate([np.arange(length) for length in lengths])
    index = pd.MultiIndex.from_arrays(
        [pd.Index(list(sequences)).repeat(lengths), steps], names=["sequence", "step"]
    )
    single_table = isinstance(joined, pd.DataFrame) and list(sequences) == [0]
    return Data(joined, joined.index if single_table else index, lengths)


def pop_column(data: Data, name: str) -> tuple[Data, pd.Series]:
    """Take a column of numbers out of a table."""
    if not isinstance(data.X, pd.DataFrame):
        raise ValueError(f"the file has no columns, so none named {name!r}")
    column = find_column(data.X, name)
    return data._replace(X=data.X.drop(columns=column)), as_numbers(data.X[[column]])[column]


def check_no_gaps(X: Any) -> None:
    """Name the first empty cell of a table, for a model that takes none."""
    if isinstance(X, pd.DataFrame) and X.size < 2**25 and (gaps := X.isna().to_numpy()).any():
        row, column = np.argwhere(gaps)[0]
        raise ValueError(
            f"row {row + 1} of the data has no value in the column {X.columns[column]!r}, and "
            "this model takes no gaps; fill it, or leave the column out with --ignore"
        )
