"""Excel workbooks."""

import pandas as pd

from polyad.io import files
from polyad.io.files import HEAD, PathLike
from polyad.io.numerals import find_decimal
from polyad.io.tables.layout import find_layout
from polyad.io.tables.tidying import TableSource, text_rows, tidied


def read_sheet(
    path: PathLike, key: str | None, header: bool | None, decimal: str | None
) -> TableSource:
    """Read the table on the sheet that `key` names, or on the only one that holds data."""
    sheet = sheet_cells(path, key)
    layout = find_layout(text_rows(sheet[:HEAD]), header)
    cells = sheet[layout.skip :]
    pasted = (cell for cell in cells[:HEAD].to_numpy().flat if isinstance(cell, str))
    return tidied(path, cells.infer_objects(), layout, find_decimal(pasted, decimal))


def sheet_cells(path: PathLike, key: str | None) -> pd.DataFrame:
    """Return every cell of a sheet, with its titles and empty rows."""
    files.optional_module("openpyxl", "formats", "a spreadsheet")
    options = {"header": None, "dtype": object, "na_values": [""], "keep_default_na": False}
    with files.parsing("spreadsheet"):
        sheets = pd.read_excel(path, sheet_name=None, engine="openpyxl", **options)
    used = [name for name, cells in sheets.items() if cells.size]
    likely = [name for name in used if not files.is_description(name)] or used
    sheet = files.choose(sheets, likely, key, "sheet")
    if key is None and (others := [name for name in used if name not in likely]):
        files.warn_about(path, f"left out the sheet {files.listing(others)}; --key chooses a sheet")
    return sheet
