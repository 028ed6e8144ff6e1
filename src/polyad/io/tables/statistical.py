"""The files of Stata and SPSS, in which an answer is a code with a label."""

import os
from collections import Counter
from typing import Any

import pandas as pd

from polyad.io.cells import as_text
from polyad.io.files import PathLike, optional_module, parsing, suffix_of
from polyad.io.tables.tidying import Source, stripped

SUFFIXES = (".dta", ".sav", ".zsav")


def read_coded(path: PathLike, encoding: str | None) -> Source:
    """Return the codes and their labels. Values that the file declares missing are gaps."""
    stata = suffix_of(path) == ".dta"
    pyreadstat = optional_module("pyreadstat", "formats", "a Stata or SPSS file")
    read = pyreadstat.read_dta if stata else pyreadstat.read_sav
    with parsing("Stata file" if stata else "SPSS file"):
        table, metadata = read(os.fspath(path), encoding=encoding)
    return Source(stripped(table.infer_objects()), value_labels=metadata.variable_value_labels)


def with_labels(column: pd.Series, labels: dict[Any, str], gaps: list[str]) -> pd.Series:
    """Return categories in the order of their codes. Two codes with one label stay apart."""
    codes = [code for code in sorted(column.dropna().unique()) if labels.get(code) not in gaps]
    if not labels.keys() & set(column.unique()):
        return column
    names = [labels.get(code, as_text(code)) for code in codes]
    uses = Counter(names)
    names = [f"{n} ({as_text(c)})" if uses[n] > 1 else n for n, c in zip(names, codes, strict=True)]
    places = pd.Index(codes).get_indexer(column)
    return pd.Series(pd.Categorical.from_codes(places, names, ordered=True), column.index)
