"""Figures of a fitted latent-variable model."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from polyad.plots.drawing import (
    MOST_LINES,
    axes,
    bars,
    chosen_components,
    colours,
    heat_map,
    legend,
    lines_or_map,
    plain,
)

_NUMBERED_TILES = 100
"""With more images than this, their numbers would cover them."""


def table_of(model: Any, *names: str) -> pd.DataFrame:
    """Return the first of the named tables that a model has."""
    tables = model.to_dataframes()
    for name in names:
        if name in tables:
            return tables[name]
    raise TypeError(f"a {type(model).__name__} has no {' or '.join(names)} to draw")


def class_profiles(
    model: Any, *, components: Sequence[int] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw each class's chance of each answer, with 95% bands. A two-way item shows one answer.

    >>> import polyad
    >>> model = polyad.LatentClassModel(2).fit(polyad.datasets.make_classes(500, 8, 2)[0])
    >>> len(polyad.plots.class_profiles(model).lines)
    2
    """
    table = table_of(model, "probabilities")
    levels = [np.shape(chances)[1] for chances in model.probabilities_]
    shown = np.concatenate([np.arange(n) >= (n == 2) for n in levels])
    found = model.certificate_.error_bars
    errors = found and np.hstack(found["probabilities_"]).T[shown]
    ax = lines_or_map(ax, table[shown], components, errors, "probability")
    if ax.lines:
        ax.set_ylim(-0.03, 1.03)
    return ax


def top_words(
    model: Any,
    component: int = 0,
    *,
    n_words: int = 10,
    vocabulary: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one topic's most probable words as bars, named as by the model's `top_words`.

    >>> import polyad
    >>> model = polyad.TopicModel(2).fit(polyad.datasets.make_topics(300, 40, 2)[0])
    >>> len(polyad.plots.top_words(model, 1, n_words=5).patches)
    5
    """
    chances = table_of(model, "topics")[component].nlargest(n_words).to_numpy()
    words = [plain(word) for word in model.top_words(n_words, vocabulary)[component]]
    ax = axes(ax)
    ax.barh(range(len(words)), chances[::-1], tick_label=words[::-1])
    ax.set_title(f"component {component}", loc="left", fontsize="medium")
    return ax


def transitions(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw a hidden Markov model's `(k, k)` transition matrix as a map.

    >>> import polyad
    >>> model = polyad.CategoricalHMM(2).fit(polyad.datasets.make_categorical_hmm(1000, 4, 2)[0])
    >>> polyad.plots.transitions(model).get_ylabel()
    'from state'
    """
    table = table_of(model, "transitions").T.rename_axis("to state")
    return heat_map(axes(ax), table, "from state")


def emissions(model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw each state's chances of the symbols, or its means, as a map, or its rates as bars.

    >>> import polyad
    >>> model = polyad.CategoricalHMM(2).fit(polyad.datasets.make_categorical_hmm(1000, 4, 2)[0])
    >>> polyad.plots.emissions(model).get_xlabel()
    'symbol'
    """
    table, ax = table_of(model, "emissions", "means", "rates"), axes(ax)
    if not hasattr(model, "lambdas_") or max(table.shape) > MOST_LINES:
        return heat_map(ax, table, "state")
    found = model.certificate_.error_bars
    errors = found["lambdas_"].T if found else np.full(table.shape, np.nan)
    ax.set_ylabel("mean count in a step")
    return legend(bars(ax, table, errors, colours(table.shape[1])), "state")


def atoms(
    model: Any,
    *,
    components: Sequence[int] | None = None,
    shape: tuple[int, int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a dictionary's atoms, ICA's mixing directions or a mixture's means, along the columns.

    With the `shape` of a patch, each is an image on a scale of its own, filled row by row.

    >>> import polyad
    >>> model = polyad.OvercompleteICA(3).fit(polyad.datasets.make_sources(5000, 4, 3)[0])
    >>> len(polyad.plots.atoms(model).lines)
    3
    """
    table = table_of(model, "atoms", "mixing", "means", "rates")
    if shape is None:
        return lines_or_map(ax, table, components)
    if np.shape(shape) != (2,) or min(shape) < 1 or math.prod(shape) != len(table):
        raise ValueError(
            f"shape must be the rows and columns of an image of {len(table)} pixels, not {shape!r}"
        )
    return _mosaic(axes(ax), table[chosen_components(components, table.shape[1])], *shape)


def _mosaic(ax: Axes, table: pd.DataFrame, height: int, width: int) -> Axes:
    """Draw the columns as numbered images in a grid. Zero is mid-grey if any value is negative."""
    count = table.shape[1]
    across = min(math.ceil(math.sqrt(1.5 * count * height / width)), count)
    down, gap = -(-count // across), math.ceil(max(height, width) / 4)
    canvas = np.full((down * (height + gap), across * (width + gap) - gap), np.nan)
    for place, (component, values) in enumerate(table.items()):
        top, left = gap + place // across * (height + gap), place % across * (width + gap)
        image = values.to_numpy().reshape(height, width)
        canvas[top : top + height, left : left + width] = image / (np.abs(image).max() or 1)
        if count <= _NUMBERED_TILES:
            ax.text(left - 0.5, top - 0.6, str(component), va="bottom", fontsize=7)
    ax.imshow(canvas, "gray", vmin=-float(np.nanmin(canvas) < 0), vmax=1, interpolation="nearest")
    ax.set_axis_off()
    return ax
