"""Figures of a decomposition."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from polyad.decomposition.result import Decomposition
from polyad.plots.drawing import axes, profiles


def factors(
    result: Any,
    mode: int | str = 0,
    *,
    components: Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one mode's `(n, rank)` factor: as lines up to ten components, else as a map.

    `result` is a `Decomposition` or a fitted `CPDecomposition`, and `mode` a number or a name.
    A line's band is the 95% radius of its column, spread evenly over the entries.

    >>> import polyad
    >>> result = polyad.decompose(polyad.datasets.make_tensor((5, 6, 7), 2, noise=0.1)[0], 2)
    >>> len(polyad.plots.factors(result, 1).lines)
    2
    """
    result = getattr(result, "result_", result)
    if not isinstance(result, Decomposition):
        raise TypeError(f"factors draws what decompose returns, not a {type(result).__name__}")
    tables = result.to_dataframes()
    bars = result.certificate.error_bars
    if mode not in (*tables, *range(-len(tables), len(tables))):
        raise ValueError(f"mode must be a number or one of {list(tables)}, not {mode!r}")
    mode = list(tables).index(mode) if isinstance(mode, str) else mode
    table = list(tables.values())[mode]
    errors = bars and np.broadcast_to(
        bars.factors[mode] * min(1.96 / np.sqrt(len(table)), 1), table.shape
    )
    return profiles(ax, table, components, errors)


def convergence(result: Decomposition, *, ax: Axes | None = None) -> Axes:
    """Draw the relative error after each stage, against time.

    >>> import polyad
    >>> result = polyad.decompose(polyad.datasets.make_tensor((5, 6, 7), 2, noise=0.1)[0], 2)
    >>> polyad.plots.convergence(result).get_xlabel()
    'seconds'
    """
    ax = axes(ax)
    seconds = np.cumsum([stage.seconds for stage in result.stages])
    errors = np.maximum([stage.relative_error for stage in result.stages], 1e-16)
    names = np.array([stage.name for stage in result.stages])
    ax.plot(seconds, errors, color="0.8")
    for name in dict.fromkeys(names):
        ax.plot(seconds[names == name], errors[names == name], "o", label=name.replace("_", "-"))
    ax.set(xlabel="seconds", ylabel="relative error", yscale="log")
    if len(names):
        ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def rank_table(selection: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the error by rank, from `select_rank` or a result of `rank="auto"`.

    A hollow point is a rank at which two starts disagreed.

    >>> import polyad
    >>> selection = polyad.select_rank(polyad.datasets.make_tensor((5, 6, 7), 2, noise=0.1)[0])
    >>> polyad.plots.rank_table(selection).get_xlabel()
    'rank'
    """
    result = getattr(selection, "result", selection)
    if result.rank_table is None:
        raise ValueError("this result has no rank table; use select_rank, or rank='auto'")
    ax, table = axes(ax), result.rank_table
    errors = table.relative_error.clip(lower=1e-16)
    agreed = table.agreement > 0.9
    ax.plot(errors, color="0.8")
    ax.plot(errors[agreed], "o", color="C0", label="two starts agree")
    ax.plot(errors[~agreed], "o", color="C0", markerfacecolor="white", label="they differ")
    ax.axvline(result.cp.rank, color="C1", linestyle=":", label="chosen")
    ax.set(xlabel="rank", ylabel="relative error", yscale="log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return ax
