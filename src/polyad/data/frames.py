"""The tables of polars, as those of pandas."""

from typing import Any

import pandas as pd


def as_pandas(data: Any) -> Any:
    """Return a polars DataFrame as pandas's, with its names; anything else as it is.

    It goes through NumPy, since polars's own `to_pandas` needs pyarrow.
    """
    if type(data).__module__.partition(".")[0] != "polars" or not hasattr(data, "get_columns"):
        return data
    return pd.DataFrame({column.name: _cells(column) for column in data.get_columns()})


def _cells(column: Any) -> Any:
    """Return a column's cells. Those of an Enum keep its order."""
    if type(column.dtype).__name__ == "Enum":
        return pd.Categorical(column.to_numpy(), column.dtype.categories.to_list(), ordered=True)
    return column.to_numpy()
