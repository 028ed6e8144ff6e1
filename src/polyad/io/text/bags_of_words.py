"""Counts as corpora and single-cell data are shared: Matrix Market, UCI, LDA-C and 10x folders."""

import itertools
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse

from polyad.algebra.namespace import HostArray
from polyad.io import files
from polyad.io.arrays.tns import read_nonzeros, word_lines
from polyad.io.files import PathLike
from polyad.runtime.limits import require_memory

MATRIX_MARKET = (".mtx", ".mm")
LDAC = (".ldac", ".lda-c")

_GENES = "Gene Expression"

_UCI_START = re.compile(r"(\d+\n){3}\d+\s+\d+\s+[\d.]+(\n|$)")
_LDAC_LINE = re.compile(r"\d+(\s+\d+:[\d.eE+-]+)*")

_BYTES_PER_ENTRY, _BYTES_PER_LINE = 50.0, 400.0
"""What a fit holds for each nonzero count, and for each document or word."""


class Documents(NamedTuple):
    """Sparse `(documents, words)` counts, with the words and the documents' labels if known."""

    counts: Any
    words: HostArray | None = None
    documents: pd.Index | None = None


def format_of(path: PathLike, encoding: str | None) -> str | None:
    """Return "uci" or "ldac" if a text file begins as such a file does."""
    with files.open_text(path, encoding) as file:  # UCI's three lines of header, and one entry
        lines = list(itertools.islice(filter(None, map(str.strip, file)), 4))
    if _UCI_START.match("\n".join(lines)):
        return "uci"
    return "ldac" if all(map(_LDAC_LINE.fullmatch, lines)) and ":" in "".join(lines) else None


def read_uci(path: PathLike, encoding: str | None) -> Documents:
    """Read the numbers of documents, words and entries, and then "document word count" from 1."""
    with files.open_text(path, encoding) as file:
        head = dict(itertools.islice(word_lines(file), 3))
        documents, words, promised = (int(line[0]) for line in head.values())
        _check_size(documents, words, promised)
        counts = read_nonzeros(file, max(head), (documents, words), promised, False).tocsr()
    return _with_vocabulary(path, counts, encoding)


def read_ldac(path: PathLike, encoding: str | None) -> Documents:
    """Read a document from each line: its number of distinct words, then "word:count" from 0."""
    lines = files.numbered_lines(path, encoding)
    documents = [_ldac_pairs(number, line) for number, line in lines.items()]
    starts = np.cumsum([0, *map(len, documents)])
    words, values = np.concatenate(documents).T
    size = int(words.max(initial=0)) + 1
    _check_size(len(documents), size, len(words))
    counts = scipy.sparse.csr_array((values, words.astype(np.int64), starts), (len(lines), size))
    counts.sum_duplicates()
    return _with_vocabulary(path, counts, encoding, open_ended=True)


def _ldac_pairs(number: int, line: str) -> HostArray:
    if not _LDAC_LINE.fullmatch(line) or int(line.split()[0]) != line.count(":"):
        raise ValueError(
            f"line {number} ({line[:40]!r}) should hold a number, and then so many word:count pairs"
        )
    return np.array(line.replace(":", " ").split()[1:], float).reshape(-1, 2)


def read_matrix_market(
    path: PathLike, encoding: str | None, transpose: bool, key: str | None
) -> Documents:
    """Read a matrix with a row for each document, or a column if `transpose`.

    One that has 10x's barcodes and genes beside it always has a column for each cell. Of its
    types of feature, the one that `key` names is read, or else the genes.
    """
    name = Path(path).name
    prefix = name[: name.rfind("matrix.mtx")] if "matrix.mtx" in name else None
    with files.parsing("Matrix Market file"):
        rows, columns, entries, *_ = scipy.io.mminfo(path)
    _check_size(rows, columns, entries)
    with files.parsing("Matrix Market file"):
        counts = scipy.sparse.csr_array(scipy.io.mmread(path, spmatrix=False))
    barcodes = _beside(path, f"{prefix}barcodes.tsv")
    genes = _beside(path, f"{prefix}features.tsv", f"{prefix}genes.tsv")
    if prefix is None or not barcodes or not genes:
        files.refuse_options("a Matrix Market file", key=key)
        return _with_vocabulary(path, counts.T.tocsr() if transpose else counts, encoding)
    cells = pd.Index(_lines(barcodes, encoding), name="barcode")
    features = [line.split("\t") for line in _lines(genes, encoding)]
    if counts.shape != (len(features), len(cells)):
        raise ValueError(
            f"its shape is {counts.shape}, but {genes.name} has {len(features):,} lines and "
            f"{barcodes.name} has {len(cells):,}"
        )
    types = np.array([feature[2] if feature[2:] else _GENES for feature in features])
    places = {str(kind): np.flatnonzero(types == kind) for kind in np.unique(types)}
    kept = files.choose(places, [_GENES] if _GENES in places else [*places], key, "type of feature")
    if key is None and (others := [kind for kind in places if places[kind] is not kept]):
        files.warn_about(path, f"left out the features {files.listing(others)}; --key chooses one")
    return Documents(counts[kept].T.tocsr(), _gene_names([features[j][:2] for j in kept]), cells)


def matrix_in(folder: PathLike) -> Path | None:
    """Return the matrix of a folder that 10x Genomics's Cell Ranger wrote, or None."""
    found = [*Path(folder).glob("*matrix.mtx")] or [*Path(folder).glob("*matrix.mtx.gz")]
    if len(found) > 1:
        raise ValueError(f"{folder} holds several matrices; name one, such as {min(found).name}")
    return found[0] if found else None


def _gene_names(cells: list[list[str]]) -> HostArray:
    """Return the genes' symbols. One that several genes share is followed by each gene's id."""
    shared = pd.Index([cell[-1] for cell in cells]).duplicated(keep=False)
    pairs = zip(cells, shared, strict=True)
    return np.array([f"{cell[-1]} ({cell[0]})" if twice else cell[-1] for cell, twice in pairs])


def _with_vocabulary(
    path: PathLike, counts: Any, encoding: str | None, open_ended: bool = False
) -> Documents:
    """Add the words of a file beside the counts. An `open_ended` matrix may lack the last words."""
    stem, name = files.stem_of(path), Path(path).name.removesuffix(".gz")
    own = [f"{name}.vocab", *(stem + end for end in (".vocab", ".tokens", ".terms", ".vocab.txt"))]
    uci = [name.replace("docword", "vocab")] if "docword" in name else []
    source = _beside(path, *uci, *own, "vocab.txt", "vocab.dat")
    if source is None:
        return Documents(counts)
    words = np.array(_lines(source, encoding))
    if open_ended and len(words) > counts.shape[1]:
        counts.resize(counts.shape[0], len(words))
    if len(words) == counts.shape[1]:
        return Documents(counts, words)
    hint = "; if the words are in rows, use --transpose" if len(words) == counts.shape[0] else ""
    files.warn_about(
        path,
        f"{source.name} is not used, since it has {len(words):,} words and the counts have "
        f"{counts.shape[1]:,} columns{hint}",
    )
    return Documents(counts)


def _beside(path: PathLike, *names: str) -> Path | None:
    """Return the first of these files, gzipped or not, that lies in the same folder."""
    others = (Path(path).with_name(name + end) for name in names for end in ("", ".gz"))
    return next((other for other in others if other.is_file()), None)


def _lines(path: Path, encoding: str | None) -> list[str]:
    with files.reading(path), files.open_text(path, encoding) as file:
        return [line.strip() for line in file.read().rstrip().split("\n")]


def _check_size(rows: int, columns: int, entries: int) -> None:
    require_memory(
        _BYTES_PER_ENTRY * entries + _BYTES_PER_LINE * (rows + columns),
        f"a matrix of shape {rows, columns} with {entries:,} counts",
        "check the numbers in the file",
    )
