"""What the figures of a decomposition read from its result."""

from typing import Any

import numpy as np
import pandas as pd

from polyad.algebra.namespace import HostArray
from polyad.multiway.result import TensorResult


def decomposition(result: Any) -> TensorResult:
    """Return the result of a decomposition, or of a fitted `CPDecomposition`."""
    found = getattr(result, "result_", result)
    if not isinstance(found, TensorResult):
        raise TypeError(f"this draws what decompose returns, not a {type(result).__name__}")
    return found


def mode_of(result: TensorResult, mode: Any) -> int:
    """Return the number of a mode that is given by its number or its name."""
    names = [axis.name for axis in result._loadings.axes]
    if mode not in (*names, *range(-len(names), len(names))):
        raise ValueError(f"mode must be a number or one of {names}, not {mode!r}")
    return names.index(mode) if isinstance(mode, str) else int(mode) % len(names)


def factor_table(result: TensorResult, mode: int) -> pd.DataFrame:
    """Return a labelled factor. Complex entries give their size."""
    table = list(result._loadings.tables().values())[mode]
    return table.abs() if table.to_numpy().dtype.kind == "c" else table


def has_components(table: pd.DataFrame) -> bool:
    """Whether the columns of a factor are components, as those of Tucker are not."""
    return bool(table.columns.name == "component")


def bands(result: TensorResult, mode: int, table: pd.DataFrame) -> HostArray:
    """Return the half-width at each entry, or NaN where there is none to rely on."""
    return result._half_widths(mode) if has_components(table) else np.full(table.shape, np.nan)
