"""The files of Stata and SPSS, in which an answer is a code with a label."""

import os
from typing import Any, TypeAlias

import pandas as pd

from polyad.io.cells import as_text
from polyad.io.extras import optional_module
from polyad.io.files import PathLike, parsing, suffix_of
from polyad.io.tables.tidying import stripped

SUFFIXES = (".dta", ".sav", ".zsav")

ValueLabels: TypeAlias = dict[str, dict[Any, str]]
"""The label of each code, by column."""


def read_coded(path: PathLike, encoding: str | None) -> tuple[pd.DataFrame, ValueLabels]:
    """Return the codes and their labels. Values that the file declares missing are gaps."""
    stata = suffix_of(path) == ".dta"
    kind = "Stata file" if stata else "SPSS file"
    pyreadstat = optional_module("pyreadstat", "formats", "a Stata or SPSS file")
    read = pyreadstat.read_dta if stata else pyreadstat.read_sav
    with parsing(kind):
        table, metadata = read(os.fspath(path), encoding=encoding)
    return stripped(table.infer_objects()), metadata.variable_value_labels


def with_labels(table: pd.DataFrame, value_labels: ValueLabels) -> pd.DataFrame:
    """Replace the codes that have a label by it. Two codes with one label stay apart."""
    table = table.copy(deep=False)
    for name in table.columns.intersection(list(value_labels)):
        labels = pd.Series(value_labels[name], dtype=object)
        shared = labels.duplicated(keep=False)
        labels[shared] = [f"{label} ({code})" for code, label in labels[shared].items()]
        if (labelled := table[name].isin(labels.index)).any():
            codes = table[name].map(as_text, na_action="ignore").astype(object)
            table[name] = codes.mask(labelled, table[name].map(labels))
    return table
