"""A whole decomposition in one figure: a row for each component, a column for each mode."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from polyad.algebra.namespace import HostArray
from polyad.plots.drawing import (
    chosen_components,
    colours,
    is_axis,
    is_curve,
    name_positions,
    plain,
)
from polyad.plots.factor_tables import bands, decomposition, factor_table, has_components, mode_of

_KINDS = ("line", "points", "bars")

_MOST_BARS = 150
"""More bars than this are too thin to see in one panel."""


def components(
    result: Any,
    *,
    components: Sequence[int] | None = None,
    kinds: Mapping[int | str, str] | None = None,
    figure: FigureBase | None = None,
) -> Any:
    """Draw a panel for each component and mode, and return their `(components, modes)` array.

    Samples or trials are points, a smooth mode such as time is a line, and others such as neurons
    are bars. `kinds` changes that, as in `{"trial": "line"}`. The bands are those of `factors`.

    >>> import polyad
    >>> result = polyad.decompose(polyad.datasets.make_tensor((5, 6, 7), 2, noise=0.1)[0], 2)
    >>> polyad.plots.components(result, kinds={2: "line"}).shape
    (2, 3)
    """
    result = decomposition(result)
    tables = [factor_table(result, mode) for mode in range(len(result._loadings.axes))]
    if not all(map(has_components, tables)):
        raise TypeError(f"the columns of a {type(result).__name__} are no components; use factors")
    rank, samples = tables[0].shape[1], result.options.get("sample_mode") is not None
    chosen, asked = chosen_components(components, rank), kinds or {}
    if wrong := [kind for kind in asked.values() if kind not in _KINDS]:
        raise ValueError(f"each of kinds must be one of {_KINDS}, not {wrong[0]!r}")
    asked = {mode_of(result, mode): kind for mode, kind in asked.items()}
    if figure is None:
        from matplotlib import pyplot

        size = 3 * len(tables), 0.8 + 1.1 * len(chosen)
        figure = pyplot.figure(figsize=size, layout="constrained")
    panels = figure.subplots(len(chosen), len(tables), sharex="col", squeeze=False)
    for mode, table in enumerate(tables):
        kind = asked.get(mode) or _kind(table, samples and mode == result._loadings.sample_mode)
        errors = bands(result, mode, table)
        x = np.asarray(table.index if is_axis(table.index) else range(len(table)))
        for ax, r, colour in zip(panels[:, mode], chosen, colours(rank, chosen), strict=True):
            _draw(ax, kind, x, table[r].to_numpy(), errors[:, r], colour)
        if np.array_equal(x, table.index):
            panels[-1, mode].set_xlabel(plain(table.index.name))
        else:
            name_positions(panels[-1, mode].xaxis, table.index)
    unstable = result.certificate.unstable_components
    for ax, r in zip(panels[:, 0], chosen, strict=True):
        ax.set_ylabel(f"{r}" + "\nunstable" * (r in unstable), rotation=0, ha="right", va="center")
    return panels


def _kind(table: pd.DataFrame, is_samples: bool) -> str:
    if not is_samples and is_curve(table):
        return "line"
    return "points" if is_samples or len(table) > _MOST_BARS else "bars"


def _draw(ax: Axes, kind: str, x: HostArray, y: HostArray, errors: HostArray, colour: Any) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.axhline(0, color="0.75", linewidth=0.6, zorder=0)
    ax.tick_params(labelsize=8)
    if kind == "line":
        ax.plot(x, y, color=colour, linewidth=1.4)
        ax.fill_between(x, y - errors, y + errors, color=colour, alpha=0.2, linewidth=0)
    elif kind == "points":
        ax.plot(x, y, "o", color=colour, markersize=np.clip(40 / len(x) ** 0.5, 1.2, 4), mew=0)
    else:
        width = 0.8 * np.diff(x).min() if len(x) > 1 else 0.8
        ax.bar(x, y, width, color=colour, yerr=errors, error_kw={"elinewidth": 0.6})
