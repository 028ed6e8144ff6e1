"""The few kinds of picture that all plots are made of."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import MaxNLocator

from polyad.algebra.namespace import HostArray
from polyad.runtime.summaries import printable

MOST_LINES = 10
"""More components than there are colours are drawn as a map."""

_FEWEST_OF_A_CURVE, _MOST_JOINED = 8, 100
"""Fewer rows cannot show that they are smooth. A line through more rough ones is a solid block."""

_GROUP_WIDTH = 0.8
"""The share of its place that a group of bars fills."""
_LONGEST_LABEL = 28
_LEGEND_ROWS = 11
"""So many entries fit beside the lowest figures of the report."""
_MOST_NUMBERS, _MOST_NAMED = 12, 20
"""The labels along an axis of numbers, and the most rows that are spaced evenly along it."""
_LINE_POINTS, _LETTER_POINTS = 9.5, 6.5
"""The room that a small label needs across its line, and a letter of a usual one along it."""
_NUMBERED_CELLS = 10
"""A map with at most this many rows and columns has room for its numbers."""


def axes(ax: Axes | None) -> Axes:
    """Return the caller's axes, or those of a new figure."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def legend(ax: Axes, title: str = "", handles: Sequence[Artist] | None = None) -> Axes:
    """Put the legend beside the picture, in as many columns as it needs."""
    handles = ax.get_legend_handles_labels()[0] if handles is None else handles
    columns = max(-(-len(handles) // _LEGEND_ROWS), 1)
    compact = {"fontsize": "small", "handlelength": 1, "columnspacing": 0.8} if columns > 1 else {}
    style: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), **compact}
    ax.legend(handles=handles, title=title, frameon=False, ncols=columns, **style)
    return ax


def colours(k: int, chosen: Sequence[int] | None = None) -> HostArray:
    """Return RGBA rows for k components, or some of them. Of few, each always has its own."""
    numbers = np.arange(k) if chosen is None else np.asarray(chosen, dtype=int)
    if len(numbers) <= MOST_LINES:
        places = numbers if k <= MOST_LINES else range(len(numbers))
        return np.asarray(to_rgba_array([f"C{place}" for place in places]))
    pairs = colormaps["tab20"](range(20))
    palette = np.vstack([pairs[::2], colormaps["tab20b"](range(0, 20, 2)), pairs[1::2]])
    return np.asarray(palette[numbers % len(palette)])


def chosen_components(components: Any, k: int) -> list[int]:
    """Check the argument `components`. None is all of them."""
    chosen = list(range(k)) if components is None else np.ravel(components).tolist()
    if not chosen or not all(isinstance(j, Integral) and 0 <= int(j) < k for j in chosen):
        raise ValueError(f"components must be among 0 to {k - 1}, not {components!r}")
    return [int(j) for j in chosen]


def positions_of(features: Any, names: pd.Index) -> list[int]:
    """Check the argument `features`, which has names of columns or else their positions."""
    known = {j: j for j in range(len(names))} | {name: j for j, name in enumerate(names)}
    given = list(features) if pd.api.types.is_list_like(features) else [features]
    if not given or not set(given) <= set(known):
        raise ValueError(
            f"features must be names or positions of the model's {len(names)} columns, such as "
            f"{names[:2].tolist()}, not {features!r}"
        )
    return [known[feature] for feature in given]


def plain(label: Any) -> str:
    """Return a short label that Matplotlib will not read as mathematics.

    A long one loses its middle, since the labels of a questionnaire often differ only at the end.
    """
    parts = label if isinstance(label, tuple) else (label,)
    texts = [repr(text) if text.isspace() else text for text in map(printable, parts)]
    last = _shortened(texts[-1], _LONGEST_LABEL // len(texts) + 2 * (len(texts) > 1))
    first = [_shortened(text, _LONGEST_LABEL + 4 - len(last)) for text in texts[:-1]]
    return " = ".join([*first, last]).replace("$", r"\$")


def _shortened(text: str, size: int) -> str:
    return text if len(text) <= size else f"{text[: size // 2 - 1]}…{text[size // 2 - size :]}"


def name_positions(axis: Axis, index: pd.Index) -> None:
    """Name the positions 0, 1, ... along an axis: all of them, or as many as fit."""
    is_across, is_numeric = axis is axis.axes.xaxis, index.dtype.kind in "iuf"
    room = axis.axes.bbox.size[0 if is_across else 1] * 72 / axis.figure.dpi  # in points
    most = _MOST_NUMBERS if is_numeric and is_across else max(int(room / _LINE_POINTS), 2)
    if is_numeric and len(index) * len(f"{index[-1]:.6g} ") * _LETTER_POINTS < 1.2 * room:
        most = max(most, len(index) * is_across)
    shown = range(0, len(index), -(-len(index) // most))
    labels = [f"{index[i]:.6g}" if is_numeric else plain(index[i]) for i in shown]
    is_tight = len(labels) * _LINE_POINTS > room / 1.6
    is_crowded = len(labels) * (max(map(len, labels)) + 1) * _LETTER_POINTS > 1.25 * room
    style: dict[str, Any] = {"fontsize": 8} if is_tight or is_crowded else {}
    axis.set_ticks(shown, labels, rotation=90 * (is_across and is_crowded), **style)
    axis.set_label_text(plain(index.name or ""))


def is_axis(index: pd.Index) -> bool:
    """Whether some labels are rising numbers."""
    return bool(index.dtype.kind in "iuf" and index.is_monotonic_increasing)


def is_curve(table: pd.DataFrame) -> bool:
    """Whether the rows are places along an axis, at which neighbours have like values."""
    if table.index.dtype.kind not in "iufM" or len(table) < _FEWEST_OF_A_CURVE:
        return False
    return bool(np.nanmedian(table.diff().var() / table.var().replace(0, np.inf)) < 1)


def lines(ax: Axes, table: pd.DataFrame, errors: Any, palette: HostArray) -> Axes:
    """Draw each column along the rows, with `errors` of the same shape if there are any."""
    ordered = is_axis(table.index) and len(table) > _MOST_NAMED
    x = table.index.to_numpy() if ordered else np.arange(len(table))
    marker = "o" if len(table) <= 60 else ""
    is_cloud = len(table) > _MOST_JOINED and not is_curve(table)
    for j, (name, colour) in enumerate(zip(table.columns, palette, strict=True)):
        y = table.iloc[:, j].to_numpy()
        if is_cloud:
            ax.plot(x, y, "o", color=colour, markersize=2, mew=0, alpha=0.7, label=str(name))
            continue
        ax.plot(x, y, color=colour, marker=marker, markersize=4, linewidth=1.2, label=str(name))
        if errors is not None:
            half = np.minimum(np.asarray(errors)[:, j], 1.0 + np.nanmax(np.abs(y)))
            if len(table) == 1:  # a band would have no width
                ax.vlines(x, y - half, y + half, colour)
            ax.fill_between(x, y - half, y + half, color=colour, alpha=0.18, linewidth=0)
    if ordered:
        ax.set_xlabel(plain(table.index.name or ""))
    else:
        name_positions(ax.xaxis, table.index)
    return legend(ax, "component")


def bars(ax: Axes, table: pd.DataFrame, errors: Any, palette: HostArray) -> Axes:
    """Draw a group of bars for each row, with `errors` of the table's shape, which may be NaN."""
    width, thin = _GROUP_WIDTH / table.shape[1], {"elinewidth": 0.8}
    for j, (name, colour) in enumerate(zip(table.columns, palette, strict=True)):
        x = np.arange(len(table)) + (j + 0.5) * width - _GROUP_WIDTH / 2
        heights = table.iloc[:, j]
        ax.bar(x, heights, width, color=colour, yerr=errors[:, j], label=str(name), error_kw=thin)
    ax.axhline(0, color="0.3", linewidth=0.6)
    name_positions(ax.xaxis, table.index)
    return legend(ax, "component")


def surface(ax: Axes, table: pd.DataFrame, name: str) -> Axes:
    """Draw a table in colours, with its rows upwards. Numeric labels are coordinates."""
    values, places = table.to_numpy(float), []
    for axis, index in (ax.xaxis, table.columns), (ax.yaxis, table.index):
        is_ordered = index.is_monotonic_increasing or index.is_monotonic_decreasing
        if index.dtype.kind in "iufM" and is_ordered and index.is_unique:
            places.append(index.to_numpy())
            if index.dtype.kind in "iu":
                axis.set_major_locator(MaxNLocator(integer=True))
        else:
            places.append(np.arange(len(index)))
            name_positions(axis, index)
        axis.set_label_text(plain(index.name or ""))
    mesh = ax.pcolormesh(*places, values, **_colour_scale(values, "viridis"))
    ax.figure.colorbar(mesh, ax=ax, label=name, fraction=0.04, pad=0.02)
    return ax


def heat_map(ax: Axes, table: pd.DataFrame, name: str = "component", unit: str = "") -> Axes:
    """Draw each column of the table as a row of colours, and if they are few, of numbers too."""
    values = table.to_numpy(float).T
    image = ax.imshow(values, aspect="auto", **_colour_scale(values, "Blues"))
    peak, has_room = image.get_clim()[1], max(values.shape) <= _NUMBERED_CELLS
    ax.figure.colorbar(image, ax=ax, label=unit, fraction=0.04, pad=0.02)
    for (row, column), value in np.ndenumerate(values) if has_room else ():
        ink = "white" if abs(value) > 0.6 * peak else "black"
        ax.text(column, row, _cell(value, peak), color=ink, ha="center", va="center", fontsize=8)
    name_positions(ax.xaxis, table.index)
    name_positions(ax.yaxis, table.columns.rename(name))
    return ax


def _colour_scale(values: HostArray, unsigned: str) -> dict[str, Any]:
    """Return colours from 0 upwards or, if any value is negative, to both sides of it."""
    peak, is_signed = np.nanmax(np.abs(values)) or 1.0, np.nanmin(values) < 0
    return {"cmap": "RdBu_r" if is_signed else unsigned, "vmin": -peak * is_signed, "vmax": peak}


def _cell(value: float, peak: float) -> str:
    """Return three figures, or for a probability enough decimals to show a rare transition."""
    return f"{value:.4f}".rstrip("0").rstrip(".") if 0.01 < peak <= 1 else f"{value:.3g}"


def lines_or_map(
    ax: Axes | None,
    table: pd.DataFrame,
    components: Sequence[int] | None,
    errors: Any = None,
    unit: str = "",
) -> Axes:
    """Draw a few components as lines with their error bands, or many as a map."""
    chosen, ax = chosen_components(components, table.shape[1]), axes(ax)
    if len(chosen) > MOST_LINES:
        return heat_map(ax, table[chosen], unit=unit)
    ax.set_ylabel(unit)
    errors = None if errors is None else np.asarray(errors)[:, chosen]
    return lines(ax, table[chosen], errors, colours(table.shape[1], chosen))
