"""Write tables in which text stays text when a spreadsheet opens them."""

from typing import IO, Any

import pandas as pd


def write_csv(table: pd.DataFrame, file: IO[bytes]) -> None:
    """Write a table with its index. Text that a spreadsheet would run gets a leading apostrophe."""
    names = ["row" if name is None else name for name in table.index.names]
    flat = table.reset_index(names=names, allow_duplicates=True)
    for position, dtype in enumerate(flat.dtypes):
        if dtype.kind == "O":
            flat.isetitem(position, flat.iloc[:, position].map(_inert))
    flat.to_csv(
        file, index=False, header=[_inert(name) for name in flat.columns], lineterminator="\n"
    )


def _inert(cell: Any) -> Any:
    risky = isinstance(cell, str) and (
        cell.lstrip()[:1] in tuple("=+-@") or cell[:1] in tuple("\t\r")
    )
    return f"'{cell}" if risky else cell
