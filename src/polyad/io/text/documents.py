"""Read documents, as text or as counts of words."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal
from unicodedata import normalize

import numpy as np
import pandas as pd
import regex
import scipy.sparse
from sklearn.feature_extraction.text import CountVectorizer

from polyad.algebra.namespace import HostArray
from polyad.io import files
from polyad.io.arrays import named
from polyad.io.cells import as_numbers, text_columns
from polyad.io.files import HEAD, PLAIN_TEXT, PathLike
from polyad.io.tables import delimited
from polyad.io.tables.bookkeeping import empty_columns
from polyad.io.tables.reader import load_table
from polyad.io.text import bags_of_words
from polyad.io.text.bags_of_words import Documents

_WORD = regex.compile(r"[\p{L}\p{N}_]\w+|[\p{Han}\p{Hangul}]")
"""Two or more characters, as in scikit-learn, or one ideograph or Korean syllable. Unlike the
`re` module, `regex` counts combining marks, such as the vowel signs of Hindi, as part of a word."""

_ASCII_WORD = re.compile(r"\w\w+")

_UNSPACED_LETTER = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}](?<=\p{L})"
)

_LONGEST_MEAN_WORD = 5
"""In letters of a script without spaces. Split text has about 2 in Chinese and 4 in Thai."""

_UNSPACED_SHARE = 0.2
"""A text with less than this share of such letters only quotes them."""

_FEW_COLUMNS = 30
"""A table of documents has a few columns about each; one of counts has a whole vocabulary."""


def read_documents(
    path: PathLike,
    *,
    vocabulary: Sequence[str] | None = None,
    stop_words: Literal["english"] | None = None,
    **table: Any,
) -> tuple[Any, HostArray | None]:
    """Return sparse `(documents, words)` counts, and the words if the file has them.

    Parameters
    ----------
    path : path
        `.txt`, `.dat` or `.data` with a document on each line that is not empty; a folder or a
        pattern of `.txt` files that are one each; or a table's column of texts. Or counts: a UCI
        `docword` file, LDA-C, or Matrix Market (`.mtx`, `.mm`), each with its vocabulary if that
        lies beside it; a 10x folder; a matrix in `.npy`, `.npz` or `.mat`; or a table with a
        column for each word.
    vocabulary : sequence of str
        For text, count these words only, in this order: those of a fitted model.
    stop_words : "english"
        For text, leave out scikit-learn's list of the commonest English words.
    **table
        The options of `read_table`.

    Examples
    --------
    >>> import pathlib, polyad, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "notes.txt")
    ...     _ = path.write_text("Red fish\\nblue fish, fish\\n")
    ...     counts, words = polyad.io.read_documents(path)
    >>> counts.toarray().tolist(), words.tolist()
    ([[0, 1, 1], [1, 2, 0]], ['blue', 'fish', 'red'])
    """
    return read_corpus_file(path, vocabulary=vocabulary, stop_words=stop_words, **table)[:2]


def read_corpus_file(
    path: PathLike, vocabulary: Any = None, stop_words: str | None = None, **table: Any
) -> Documents:
    """Return what `read_documents` does, and the documents' labels or line numbers."""
    if paths := document_files(path):
        (encoding,) = files.only_options(table, "documents in text", "encoding")
        texts = pd.Series([_text_of(file, encoding) for file in paths], files.sample_names(paths))
        return _count_words(texts.rename_axis("document"), vocabulary, stop_words)
    path = bags_of_words.matrix_in(path) or path
    kind = corpus_format(path, table.get("encoding"))
    with files.reading(path):
        if kind == "text":
            lines = files.numbered_lines(path, *files.only_options(table, "text", "encoding"))
            return _count_words(pd.Series(lines).rename_axis("line"), vocabulary, stop_words)
        frame = _read_table(path, table) if kind == "table" else None
        if frame is not None and _prose(frame):
            return _count_words(frame.iloc[:, 0].fillna("").astype(str), vocabulary, stop_words)
        files.refuse_options("counts", stop_words=stop_words, vocabulary=vocabulary)
        corpus = _read_counts(path, kind, table) if frame is None else _from_table(frame)
    if np.modf(corpus.counts.data)[0].any():
        files.warn_about(
            path,
            "it has fractions, as tf-idf weights do, but topic models are for counts; give the "
            "number of times that each word occurs",
        )
    return corpus


def corpus_format(path: PathLike, encoding: str | None) -> str:
    """Return "text", "uci", "ldac", "matrix market", "array" or "table"."""
    suffix = files.suffix_of(path)
    if document_files(path):
        return "text"
    if suffix in PLAIN_TEXT:
        with files.reading(path):
            return bags_of_words.format_of(path, encoding) or "text"
    if suffix in bags_of_words.LDAC:
        return "ldac"
    if suffix in bags_of_words.MATRIX_MARKET:
        return "matrix market"
    return "array" if suffix in named.SUFFIXES else "table"


def _read_counts(path: PathLike, kind: str, options: dict[str, Any]) -> Documents:
    readers: dict[str, Any] = {
        "uci": (bags_of_words.read_uci, "encoding"),
        "ldac": (bags_of_words.read_ldac, "encoding"),
        "matrix market": (bags_of_words.read_matrix_market, "encoding", "transpose", "key"),
        "array": (_from_array, "key", "transpose"),
    }
    read, *served = readers[kind]
    corpus: Documents = read(
        path, *files.only_options(options, f"counts in a {files.suffix_of(path)} file", *served)
    )
    return corpus


def _read_table(path: PathLike, options: dict[str, Any]) -> pd.DataFrame:
    """Return a table of counts, or one of texts."""

    def spared(table: pd.DataFrame) -> list[Any]:
        # Beside many counts a column of prose holds titles. Beside a few it may be the documents.
        return empty_columns(table) + (_prose(table) if table.shape[1] <= _FEW_COLUMNS else [])

    frame = load_table(path, numeric=True, quiet=True, spared=spared, **options)  # 99 is a count
    if frame.shape[1] > 1 and (prose := _prose(frame)):
        raise ValueError(
            f"the column {prose[0]!r} holds text; if that is the documents, choose it alone with "
            "--columns, and otherwise leave it out with --ignore"
        )
    return frame


def _prose(table: pd.DataFrame) -> list[Any]:
    """Return the columns whose cells mostly have several words."""
    heads = {name: table[name].dropna().head(HEAD).astype(str) for name in text_columns(table)}
    return [name for name, cells in heads.items() if cells.str.contains(r"\s").mean() > 0.5]


def _from_table(frame: pd.DataFrame) -> Documents:
    frame = as_numbers(frame)
    words = np.asarray(frame.columns, str) if isinstance(frame.columns[0], str) else None
    return Documents(scipy.sparse.csr_array(frame.fillna(0).to_numpy()), words, frame.index)


def document_files(path: PathLike) -> list[Path]:
    """Return the files of a folder or a pattern if they are prose, and not tables of counts."""
    if not files.is_many(path) or bags_of_words.matrix_in(path):
        return []
    paths = files.matching_files(path, (".parquet", *delimited.SUFFIXES))
    if any(files.suffix_of(file) != ".txt" for file in paths):
        return []
    with files.reading(paths[0]), files.open_text(paths[0], errors="replace") as file:
        lines = [*filter(str.strip, itertools.islice(file, HEAD))]
    body = "".join(lines[1:] or lines)  # a table's header is words too
    return paths if sum(map(str.isalpha, body)) > sum(map(str.isdigit, body)) else []


def _text_of(path: Path, encoding: str | None) -> str:
    with files.reading(path), files.open_text(path, encoding) as file:
        return normalize("NFC", file.read())


def _from_array(path: PathLike, key: str | None, transpose: bool | None) -> Documents:
    matrix, axes = named.read_matrix(path, key, sparse=True)
    rows, columns = axes[::-1] if transpose else axes
    index = None if rows.labels is None else pd.Index(rows.labels, name=rows.name)
    return Documents(
        scipy.sparse.csr_array(matrix.T if transpose else matrix), columns.labels, index
    )


def _count_words(texts: pd.Series, vocabulary: Any, stop_words: str | None) -> Documents:
    _check_spaces(texts.head(HEAD).tolist())
    counter = CountVectorizer(
        vocabulary=vocabulary, stop_words=stop_words, tokenizer=_words, token_pattern=None
    )
    counts = scipy.sparse.csr_array(counter.fit_transform(texts))
    return Documents(counts, counter.get_feature_names_out(), texts.index)


def _words(text: str) -> list[str]:
    # The `re` module is quicker, and agrees on ASCII.
    return (_ASCII_WORD if text.isascii() else _WORD).findall(text)


def _check_spaces(lines: list[str]) -> None:
    """Refuse Chinese, Japanese, Thai and the like, unless their words were split beforehand."""
    pieces = [piece for line in lines if not line.isascii() for piece in line.split()]
    lengths = [n for piece in pieces if (n := len(_UNSPACED_LETTER.findall(piece)))]
    if sum(lengths) <= _UNSPACED_SHARE * sum(map(len, lines)):
        return
    if np.mean(lengths) > _LONGEST_MEAN_WORD or len(pieces) <= len(lines):
        raise ValueError(
            "its script has no spaces between words, so whole phrases would be counted as words; "
            "split it into words first, with spaces between them, or pass counts"
        )
