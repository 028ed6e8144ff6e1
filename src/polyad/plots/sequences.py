"""Figures of a hidden Markov model beside its sequences."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from polyad.algebra.namespace import HostArray
from polyad.data.sequences import Sequences
from polyad.latent.markov.checks import decoded_stays, expected_stays
from polyad.latent.markov.model import Chain
from polyad.models.access import feature_names, inside
from polyad.models.hmm_base import HiddenMarkovModel
from polyad.plots.drawing import (
    MOST_LINES,
    axes,
    chosen_components,
    colours,
    legend,
    name_positions,
    plain,
    positions_of,
)

_MOST_STAYS = 60
"""A default picture ends after this many stays, so that each is wide enough to see."""
_MOST_STEPS = 10**6
"""A figure decodes at most this many steps, unless it is asked for more."""
_MOST_POINTS = 1000
"""A picture has about this many pixels across, so more steps are averaged in bins."""
_MOST_LANES = 8
_LANE_HEIGHT = 0.85
_SHADE = 0.35
_NUMBERED_STAY = 1 / 60
"""A stay that fills this share of the width has room for the number of its state."""
_DRAWN_STEPS, _MOST_DRAWS = 200_000, 20
"""Short data is drawn from the model several times, so that the model's curves are smooth."""


def decoded_path(
    model: Any,
    X: Any,
    lengths: Any = None,
    *,
    sequence: int = 0,
    steps: tuple[int, int] | None = None,
    features: Sequence[Any] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one sequence over the colours of its likeliest path of states.

    `steps` is the first step and the one after the last; by default the picture holds the first 60
    stays. `features` names or numbers the columns, by default the first eight. Each of several
    has a lane of its own, scaled to its range. Past 1,000 steps, neighbours are averaged.

    >>> import polyad
    >>> X, _ = polyad.datasets.make_gaussian_hmm(1000, 3, 2, random_state=0)
    >>> polyad.plots.decoded_path(polyad.GaussianHMM(2).fit(X), X, steps=(200, 400)).get_xlim()
    (np.float64(199.5), np.float64(399.5))
    """
    chain, data = _opened(model, X, lengths)
    if not isinstance(sequence, Integral) or not 0 <= sequence < len(data.lengths):
        raise ValueError(f"sequence must be from 0 to {len(data.lengths) - 1}, not {sequence!r}")
    if features is not None and data.symbols is not None:
        raise ValueError("a sequence of symbols has no features to choose from")
    start, path, values = _stretch(chain, data, sequence, steps)
    ax = axes(ax)
    _shade(ax, start, path, chain.n_components)
    if data.symbols is not None:
        _symbols(ax, start, values, data.symbols)
    else:
        names = feature_names(model)
        columns = positions_of(names[:_MOST_LANES] if features is None else features, names)
        _lanes(ax, start, values[:, columns], names[columns])
    ax.set(xlabel="step", xlim=(start - 0.5, start + len(path) - 0.5))
    return ax


def _stretch(
    chain: Chain, data: Sequences, sequence: int, steps: tuple[int, int] | None
) -> tuple[int, HostArray, HostArray]:
    """Return the first step to draw, and the states and the observations from there on."""
    begin, length = data.bounds[sequence : sequence + 1], int(data.lengths[sequence])
    start, stop = (0, 0) if steps is None else _checked_steps(steps, length)
    whole = data.stretches(begin, begin + min(length, stop + _MOST_STEPS))
    path = chain.decode(whole)[1]
    if steps is None:
        ends = np.flatnonzero(np.diff(path, append=-1)) + 1
        stop = ends[:_MOST_STAYS][-1]
    return start, path[start:stop], whole.rows.source[start:stop]


def _checked_steps(steps: Any, length: int) -> tuple[int, int]:
    is_pair = np.shape(steps) == (2,) and all(isinstance(step, Integral) for step in steps)
    if not is_pair or not 0 <= steps[0] < min(steps[1], length):
        raise ValueError(
            f"steps must be a rising pair that begins within the {length:,} steps of the "
            f"sequence, such as (0, {length}), not {steps!r}"
        )
    return steps[0], min(steps[1], length)


def _shade(ax: Axes, start: int, path: HostArray, k: int) -> None:
    """Colour the background by state. Many colours are hard to tell, so those get numbers too."""
    begins = np.flatnonzero(np.diff(path, prepend=-1))
    states, edges, palette = path[begins], start - 0.5 + np.r_[begins, len(path)], colours(k)
    across = ax.get_xaxis_transform()
    shading = {"cmap": ListedColormap(palette), "vmin": -0.5, "vmax": k - 0.5, "alpha": _SHADE}
    ax.pcolormesh(edges, [0, 1], states[None], transform=across, zorder=0, **shading)  # type: ignore[arg-type]
    ax.ignore_existing_data_limits = True  # the mesh's height is not in the data's units
    if k > MOST_LINES:
        for j in np.flatnonzero(np.diff(edges) >= _NUMBERED_STAY * len(path)):
            middle = (edges[j] + edges[j + 1]) / 2
            ax.text(middle, 1.01, str(states[j]), transform=across, ha="center", fontsize=7)
    patches = [
        Patch(color=tuple(palette[j]), alpha=_SHADE, label=str(j)) for j in np.unique(states)
    ]
    legend(ax, "state", patches)


def _binned(start: int, values: HostArray) -> pd.DataFrame:
    """Return the means of `(steps, d)` values in equal bins, indexed by the bins' middles."""
    width = -(-len(values) // _MOST_POINTS)
    middles = start + np.arange(len(values)) // width * width + (width - 1) / 2
    return pd.DataFrame(values).groupby(middles).mean()


def _lanes(ax: Axes, start: int, values: HostArray, names: pd.Index) -> None:
    table = _binned(start, values)
    if len(names) == 1:
        ax.set_ylabel(plain(names[0]) if isinstance(names[0], str) else "")
    else:
        heights = (table - table.min()) / (table.max() - table.min()).replace(0, 1)
        table = np.arange(len(names)) - _LANE_HEIGHT * (heights - 0.5)
        name_positions(ax.yaxis, names)
        ax.set_ylim(len(names) - 0.5, -0.5)
    # Without markers, a value between two gaps would not show.
    ax.plot(table, color="0.15", linewidth=0.7, marker=".", markersize=1.5)


def _symbols(ax: Axes, start: int, codes: HostArray, symbols: HostArray) -> None:
    if len(codes) > _MOST_POINTS and len(symbols) <= _MOST_LANES:
        indicators = np.where(codes[:, None] < 0, np.nan, codes[:, None] == range(len(symbols)))
        _lanes(ax, start, indicators, pd.Index([f"share of {symbol}" for symbol in symbols]))
        return
    seen = np.flatnonzero(codes >= 0)
    seen = seen[:: len(seen) // (10 * _MOST_POINTS) + 1]
    ax.plot(start + seen, codes[seen], "o", color="0.15", markersize=2.5)
    name_positions(ax.yaxis, pd.Index(symbols))
    ax.set_ylim(len(symbols) - 0.5, -0.5)


def dwell_times(
    model: Any,
    X: Any,
    lengths: Any = None,
    *,
    components: Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw how long each state lasts in the decoded path, beside what the model expects.

    A solid line is the share of a state's stays that last at least so long. The dashed one is the
    same for sequences drawn from the model. Where they part, the state has a clock of its own.
    More than ten states are drawn by the median and the range from 10% to 90% of their stays.

    >>> import polyad
    >>> X, _ = polyad.datasets.make_gaussian_hmm(1000, 3, 2, random_state=0)
    >>> polyad.plots.dwell_times(polyad.GaussianHMM(2).fit(X), X).get_xlabel()
    'length of a stay, in steps'
    """
    chain, data = _opened(model, X, lengths)
    states, data = chosen_components(components, chain.n_components), data.excerpt(_MOST_STEPS)
    rng, count = np.random.default_rng(0), np.clip(_DRAWN_STEPS // data.steps, 1, _MOST_DRAWS)
    draws = [expected_stays(chain, data, rng) for _ in range(count)]
    expected = [np.concatenate(stays) for stays in zip(*draws, strict=True)]
    draw = _survival_curves if len(states) <= MOST_LINES else _stay_ranges
    return draw(axes(ax), states, decoded_stays(chain, data), expected)


def _survival_curves(
    ax: Axes, states: list[int], found: list[HostArray], expected: list[HostArray]
) -> Axes:
    for state, colour in zip(states, colours(len(found), states), strict=True):
        # The marker shows a state whose stays all last one step.
        style: dict[str, Any] = {"drawstyle": "steps-pre", "marker": "o", "markersize": 2.5}
        ax.plot(*_survival(found[state]), color=colour, label=str(state), **style)
    ax.set(xlabel="length of a stay, in steps", ylabel="share that last as long", yscale="log")
    ax.set(xlim=(0, ax.get_xlim()[1]), ylim=ax.get_ylim())  # the model's tails reach further
    for state, colour in zip(states, colours(len(found), states), strict=True):
        ax.plot(*_survival(expected[state]), "--", color=colour, linewidth=1)
    ax.plot([], [], "--", color="0.3", linewidth=1, label="model")
    return legend(ax, "state")


def _survival(stays: HostArray) -> tuple[HostArray, HostArray]:
    """Return 1 and each length that occurs, with the share of the stays that are no shorter."""
    lengths = np.union1d(stays, np.minimum(stays, 1))
    return lengths, 1 - np.searchsorted(np.sort(stays), lengths) / max(len(stays), 1)


def _stay_ranges(
    ax: Axes, states: list[int], found: list[HostArray], expected: list[HostArray]
) -> Axes:
    sources = (found, -0.15, "C0", "data"), (expected, 0.15, "0.6", "model")
    for stays, shift, colour, label in sources:
        quantiles = [pd.Series(stays[state]).quantile([0.1, 0.5, 0.9]) for state in states]
        (low, median, high), x = np.transpose(quantiles), np.arange(len(states)) + shift
        ax.vlines(x, low, high, colour, linewidth=1.2)
        ax.plot(x, median, "o", color=colour, markersize=4, label=label)
    name_positions(ax.xaxis, pd.Index(states, name="state"))
    ax.set(ylabel="length of a stay, in steps", yscale="log")
    return legend(ax)


def _opened(model: Any, X: Any, lengths: Any) -> tuple[Chain, Sequences]:
    if not isinstance(model, HiddenMarkovModel):
        raise TypeError(f"this draws a hidden Markov model, not a {type(model).__name__}")
    _, fitted, data = inside(model, X, lengths=lengths)
    return fitted.model, data
