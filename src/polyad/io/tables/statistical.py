"""The files of Stata and SPSS, in which an answer is a code with a label."""

import os
from collections.abc import Mapping
from typing import Any

import pandas as pd

from polyad.io.cells import as_text
from polyad.io.files import PathLike, optional_module, parsing, suffix_of
from polyad.io.tables.tidying import TableSource, stripped

SUFFIXES = (".dta", ".sav", ".zsav")


def read_coded(path: PathLike, encoding: str | None) -> TableSource:
    """Return the codes and their labels. Values that the file declares missing are gaps."""
    stata = suffix_of(path) == ".dta"
    pyreadstat = optional_module("pyreadstat", "formats", "a Stata or SPSS file")
    read = pyreadstat.read_dta if stata else pyreadstat.read_sav
    with parsing("Stata file" if stata else "SPSS file"):
        table, metadata = read(os.fspath(path), encoding=encoding)
    return TableSource(stripped(table.infer_objects()), value_labels=metadata.variable_value_labels)


def with_labels(table: pd.DataFrame, value_labels: Mapping[Any, Any], gaps: Any) -> pd.DataFrame:
    """Make categories of labelled codes, in the codes' order. `gaps` may name labels too."""
    for name, labels in value_labels.items():
        if name in table and table[name].isin(labels).any():
            codes = sorted(c for c in set(table[name].dropna()) if labels.get(c) not in gaps[name])
            names = pd.Series([labels.get(code, as_text(code)) for code in codes], dtype=object)
            apart = [f"{label} ({as_text(c)})" for label, c in zip(names, codes, strict=True)]
            names = names.mask(names.duplicated(keep=False), apart)  # codes that share a label
            places = pd.Index(codes).get_indexer(table[name])
            table[name] = pd.Categorical.from_codes(places, names, ordered=True)
    return table
