"""How the file of a fit was read, so that `apply` and `validate` read new files alike."""

from contextlib import suppress
from typing import Any

import pandas as pd

from polyad.cli.flags import given
from polyad.io.cells import respelled, spelling_variants, text_columns
from polyad.io.files import PLAIN_TEXT, suffix_of
from polyad.io.gap_codes import split_codes
from polyad.io.tables import reader
from polyad.io.tables.columns import find_column, find_columns
from polyad.io.text.bags_of_words import MATRIX_MARKET
from polyad.models.registry import Entry

NOT_TICKED = "not ticked"
"""The answer that `--tick-boxes` puts in place of a blank."""

_ROW_LABELS = ("by", "index")
_COLUMN_LISTS = ("columns", "ignore", "keep")
_ARRANGEMENT = (*_ROW_LABELS, "words", "wide")
"""What a row of the file is. A user who gives one of these gets none of the fit's."""


def layout_of(entry: Entry, flags: dict[str, Any], X: Any) -> dict[str, Any]:
    """Return the options of `fit` that its model keeps, for the data `X` that they gave."""
    column_flags = [f.name for f in entry.flags if f.names_column and f.lists in ("", "table")]
    layout = given(flags, *_ARRANGEMENT, "transpose", "missing", "case", "keep", *column_flags)
    if flags["wide"] or entry.reads == "documents":  # the others know their columns by name
        layout |= given(flags, "columns", "ignore")
    if flags["case"] == "fold" and isinstance(X, pd.DataFrame):  # whichever came first was kept
        layout["spellings"] = {name: X[name].dropna().unique().tolist() for name in text_columns(X)}
    if flags["tick_boxes"]:
        layout["tick_boxes"] = [name for name in text_columns(X) if (X[name] == NOT_TICKED).any()]
    return layout | {"set_aside": True}


def spelled_as_in_fit(table: pd.DataFrame, layout: dict[str, Any]) -> pd.DataFrame:
    """Return a table with the spellings that `--case fold` kept in the fit."""
    known = layout.get("spellings", {})
    cells = {
        name: pd.Series([*known[name], *table[name].unique()], dtype=object)
        for name in text_columns(table)
        if name in known
    }
    return respelled(table, spelling_variants(pd.DataFrame(cells), "fold"))


def remembered(entry: Entry, flags: dict[str, Any], layout: dict[str, Any]) -> dict[str, Any]:
    """Return those of the fit's options that suit this file, and that the user did not give."""
    settled = {*given(flags, *layout), *(["transpose"] if flags["transpose"] is False else [])}
    if given(flags, *_ARRANGEMENT) or flags["wide"] is False:
        settled |= set(_ARRANGEMENT)
    if layout.get("wide") and (flags["by"] or flags["wide"] is False):
        settled |= {"columns", "ignore"}
    elif layout.get("wide") and flags["index"]:
        settled.remove("wide")
    layout = {name: value for name, value in layout.items() if name not in settled}
    suffix, found = suffix_of(flags["file"]), given(layout, "set_aside")
    if layout.get("words") and (suffix in PLAIN_TEXT or layout.get("wide")):
        found["words"] = True
    in_cells = layout.get("wide") or layout.get("by") or entry.reads not in ("symbols", "documents")
    if suffix not in reader.SUFFIXES or (suffix in PLAIN_TEXT and not in_cells):
        found |= given(layout, "missing") if entry.is_sequential else {}
        return found | (given(layout, "transpose") if suffix in MATRIX_MARKET else {})
    found |= given(layout, "wide", "transpose", "missing", "case")
    by_column = any("=" in code for code in layout.get("missing", ()))
    if by_column or given(layout, *_ROW_LABELS, *_COLUMN_LISTS):
        with suppress(ValueError, OSError):  # it is no table, or its reader will say what is wrong
            names = reader.column_names(flags["file"], flags | found)
            found |= _for_columns(pd.DataFrame(columns=names), layout)
    return found


def _for_columns(table: pd.DataFrame, layout: dict[str, Any]) -> dict[str, Any]:
    """Return the options that name columns, without those that the table lacks."""

    def has(names: str) -> bool:
        with suppress(ValueError):
            return bool(find_columns(table, names))
        return False

    labels = given(layout, *_ROW_LABELS).items()
    found = {option: find_column(table, name) for option, name in labels if has(name)}
    for option, lists in given(layout, *_COLUMN_LISTS).items():
        pieces = [name for text in lists for name in ([text] if has(text) else text.split(","))]
        found[option] = list(filter(has, pieces))
    if codes := split_codes(layout.get("missing", ())):
        found["missing"] = [c for c in codes if "=" not in c or has(c.rpartition("=")[0])]
    return found
