"""Excel workbooks."""

import pandas as pd

from polyad.io.files import (
    HEAD,
    PathLike,
    choose,
    is_description,
    listing,
    optional_module,
    parsing,
    warn_about,
)
from polyad.io.numerals import find_decimal
from polyad.io.tables.layout import find_layout
from polyad.io.tables.tidying import Source, text_rows, tidied


def read_sheet(path: PathLike, key: str | None, header: bool | None, decimal: str | None) -> Source:
    """Read the table on the sheet that `key` names, or on the only one that holds data."""
    sheet = sheet_cells(path, key)
    layout = find_layout(text_rows(sheet[:HEAD]), header)
    cells = sheet[layout.skip :]
    pasted = (cell for cell in cells[:HEAD].to_numpy().flat if isinstance(cell, str))
    return tidied(path, cells.infer_objects(), layout, find_decimal(pasted, decimal))


def sheet_cells(path: PathLike, key: str | None) -> pd.DataFrame:
    """Return every cell of a sheet, with its titles and empty rows."""
    optional_module("openpyxl", "formats", "a spreadsheet")
    options = {"header": None, "dtype": object, "na_values": [""], "keep_default_na": False}
    with parsing("spreadsheet"):
        sheets = pd.read_excel(path, sheet_name=None, engine="openpyxl", **options)
    used = [name for name, cells in sheets.items() if cells.size]
    likely = [name for name in used if not is_description(name)] or used
    sheet = choose(sheets, likely, key, "sheet")
    if key is None and (others := [name for name in used if name not in likely]):
        warn_about(path, f"left out the sheet {listing(others)}; --key chooses a sheet")
    return sheet
