"""Excel workbooks."""

import pandas as pd

from polyad.io.cells import text_columns
from polyad.io.extras import optional_module
from polyad.io.files import HEAD, PathLike, choose, is_description, parsing
from polyad.io.numerals import NUMBER
from polyad.io.tables.layout import MISSING, find_decimal, find_layout
from polyad.io.tables.tidying import tidied


def read_sheet(
    path: PathLike, key: str | None, header: bool | None, decimal: str | None
) -> pd.DataFrame:
    """Read the table on the sheet that `key` names, or on the only one that holds data."""
    sheet = sheet_cells(path, key)
    layout = find_layout(as_text_rows(sheet[:HEAD]), header)
    table = tidied(sheet[layout.skip :].infer_objects(), layout.names)
    for name in text_columns(table):  # numbers that were pasted as text
        cells = table[name].dropna().astype(str)
        numbers = cells.str.contains(",").any() and all(map(NUMBER.fullmatch, cells))
        if numbers and (decimal or find_decimal([cells.tolist()])) == ",":
            table[name] = cells.str.replace(",", ".").astype(float)
    return table


def sheet_cells(path: PathLike, key: str | None) -> pd.DataFrame:
    """Return every cell of a sheet, with its titles and empty rows."""
    optional_module("openpyxl", "formats", "a spreadsheet")
    with parsing("spreadsheet"):
        sheets = pd.read_excel(
            path,
            sheet_name=None,
            header=None,
            dtype=object,
            na_values=MISSING,
            keep_default_na=False,
            engine="openpyxl",
        )
    used = [name for name, cells in sheets.items() if cells.size]
    return choose(sheets, [n for n in used if not is_description(n)] or used, key, "sheet")


def as_text_rows(cells: pd.DataFrame) -> list[list[str]]:
    """Return cells as a text file would spell them."""
    return [[str(cell).strip() for cell in row] for row in cells.to_numpy(object, na_value="")]
