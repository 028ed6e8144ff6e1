"""Figures of a decomposition."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from polyad.algebra.cp import on_host
from polyad.multiway.parafac2.result import Parafac2Decomposition
from polyad.multiway.residuals import two_modes
from polyad.multiway.result import TensorResult
from polyad.multiway.tucker.result import TuckerDecomposition
from polyad.plots.drawing import (
    MOST_LINES,
    axes,
    bars,
    chosen_components,
    colours,
    heat_map,
    legend,
    lines,
    plain,
    surface,
)
from polyad.plots.factor_tables import bands, decomposition, factor_table, has_components, mode_of
from polyad.trust.scan import STARTS_AGREE
from polyad.trust.study import SAME_COMPONENT

_MOST_BARS = 100
"""More bars than this are too thin to compare, and are drawn as a map."""

_MOST_SAMPLES = 30
"""More profiles than this hide each other."""

_ROUNDING = 1e-16
"""An exact fit is drawn at this error, since a logarithmic axis has no zero."""


def factors(
    result: Any,
    mode: int | str = 0,
    *,
    components: Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one mode's `(n, rank)` factor: as lines, as bars for categories, or if many as a map.

    `result` is any decomposition or a fitted `CPDecomposition`, and `mode` a number or a name.
    A component that can be interpreted has a 95% band. With `sample_mode` that is each entry's
    own; else it is the column's radius, spread evenly. Complex entries are drawn by their size.

    >>> import polyad
    >>> result = polyad.decompose(polyad.datasets.make_tensor((5, 6, 7), 2, noise=0.1)[0], 2)
    >>> len(polyad.plots.factors(result, 1).lines)
    2
    """
    result = decomposition(result)
    table = factor_table(result, number := mode_of(result, mode))
    chosen, rank = chosen_components(components, table.shape[1]), table.shape[1]
    errors = bands(result, number, table)[:, chosen]
    unstable = result.certificate.unstable_components if has_components(table) else ()
    table, ax = table.iloc[:, chosen], axes(ax)
    is_categorical = table.index.dtype.kind in "Ob"
    if len(chosen) > MOST_LINES or (is_categorical and table.size > _MOST_BARS):
        return heat_map(ax, table, table.columns.name)
    table = table.rename(columns=lambda r: f"{r}, unstable" if r in unstable else r)
    (bars if is_categorical else lines)(ax, table, errors, colours(rank, chosen))
    return legend(ax, table.columns.name)


def scores(
    result: Any,
    labels: Any = None,
    *,
    components: Sequence[int] = (0, 1),
    mode: int | str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the samples' scores on two components against each other, coloured by their `labels`.

    `labels` has a category or a number for each sample; a Series is matched by its index to
    labelled samples. `mode` is by default the `sample_mode`, or else the first.

    >>> import polyad
    >>> result = polyad.decompose(polyad.datasets.make_tensor((4, 6, 7), 2, noise=0.1)[0], 2)
    >>> polyad.plots.scores(result, ["ill", "well", "ill", "well"]).get_xlabel()
    'component 0'
    """
    result = decomposition(result)
    number = mode_of(result, result._loadings.sample_mode if mode is None else mode)
    table = factor_table(result, number)
    if len(pair := chosen_components(components, table.shape[1])) != 2:
        raise ValueError(f"components must be a pair, not {components!r}")
    if has_components(table):
        table = table * on_host(result._loadings.cp).weights.real
    across, up = (f"{table.columns.name} {name}" for name in table.columns[pair])
    ax = axes(ax)
    ax.set(xlabel=across, ylabel=up)
    x, y = table.iloc[:, pair].to_numpy().T
    if labels is None:
        ax.scatter(x, y, s=18)
        return ax
    labels = _one_for_each(labels, table.index, result._loadings.axes[number].labels is not None)
    title = plain(labels.name or "")
    if labels.dtype.kind == "f" and labels.nunique() > MOST_LINES:
        ax.figure.colorbar(ax.scatter(x, y, s=18, c=labels), ax=ax, label=title)
        return ax
    counts = labels.value_counts()
    named = counts.index[: MOST_LINES - (len(counts) > MOST_LINES)]
    for label in labels[labels.isin(named)].unique():
        rows = labels.isin([label]).to_numpy()
        ax.scatter(x[rows], y[rows], s=18, label=f" {plain(label)}")  # "_x" would be left out
    if (rest := ~labels.isin(named).to_numpy()).any():
        ax.scatter(x[rest], y[rest], s=18, color="0.8", zorder=0, label=" other")
    return legend(ax, title)


def _one_for_each(labels: Any, index: pd.Index, is_labelled: bool) -> pd.Series:
    if isinstance(labels, pd.Series) and is_labelled and index.isin(labels.index).any():
        return labels.reindex(index)
    if len(labels) != len(index):
        raise ValueError(f"there are {len(labels)} labels for {len(index)} samples")
    return pd.Series(labels)


def landscape(
    result: Any,
    component: int = 0,
    *,
    modes: Sequence[int | str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw one component over two modes, such as excitation and emission, with its peak at 1.

    The first of `modes` runs upwards. By default they are the last two besides the samples.

    >>> import polyad
    >>> result = polyad.decompose(polyad.datasets.make_tensor((5, 6, 7), 2, noise=0.1)[0], 2)
    >>> polyad.plots.landscape(result, 1).get_title()
    'component 1'
    """
    result = decomposition(result)
    if result._loadings.columns or len(result._loadings.axes) < len(getattr(result, "axes", ())):
        raise TypeError(f"this draws a component of a CP model, not of a {type(result).__name__}")
    (term,) = chosen_components([component], result._loadings.cp.rank)
    pair = two_modes(modes, result._loadings.axes, result._loadings.sample_mode)
    rows, columns = (factor_table(result, mode)[term] for mode in pair)
    values = np.outer(rows, columns)
    table = pd.DataFrame(values / np.nanmax(np.abs(values)), rows.index, columns.index)
    ax = surface(axes(ax), table, "loading")
    is_unstable = term in result.certificate.unstable_components
    ax.set_title(f"component {term}" + ", unstable" * is_unstable)
    return ax


def residual(
    result: Any, tensor: Any, *, modes: Sequence[int | str] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw where the model misses: the root of the mean deviance at each place in two modes.

    Noise is an even speckle. A ridge or a patch is scatter, a bad sample or a missing component.
    The first of `modes` runs upwards. By default they are the last two besides the samples.
    For a coupled fit, `tensor` is the list of blocks, and the modes are two of one block.

    >>> import polyad
    >>> tensor, _ = polyad.datasets.make_tensor((5, 6, 7), 2, noise=0.1)
    >>> polyad.plots.residual(polyad.decompose(tensor, 2), tensor).get_xlabel()
    'mode 2'
    """
    table = np.sqrt((result := decomposition(result))._residual_table(tensor, modes))
    is_squares = result.options.get("loss", "gaussian") == "gaussian"
    return surface(axes(ax), table, f"root mean {'square' if is_squares else 'deviance'}")


def profiles(
    result: Any,
    *,
    samples: Sequence[int] | None = None,
    components: Sequence[int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the profiles of a PARAFAC2 model, each times its score, in its component's colour.

    `samples` are positions. By default up to 30 are drawn, spread evenly.

    >>> import polyad
    >>> result = polyad.decompose_parafac2(polyad.datasets.make_shifted_peaks(8, 2)[0], 2)
    >>> len(polyad.plots.profiles(result).lines)
    16
    """
    if not isinstance(result, Parafac2Decomposition):
        raise TypeError(f"this draws the profiles of PARAFAC2, not of a {type(result).__name__}")
    scores, shapes, _ = result.model
    every = range(len(scores))
    step = -(-len(every) // _MOST_SAMPLES)
    shown = every[::step] if samples is None else np.ravel(samples).tolist()
    if not shown or not set(shown) <= set(every):
        raise ValueError(f"samples must be among 0 to {every[-1]}, not {samples!r}")
    chosen, ax = chosen_components(components, result.model.rank), axes(ax)
    handles, opacity = [], max(len(shown) ** -0.25, 0.4)
    for r, colour in zip(chosen, colours(result.model.rank, chosen), strict=True):
        for k in shown:
            labels = result.row_labels[k]
            is_timed = labels is not None and labels.dtype.kind in "iuf"
            x = np.asarray(labels if is_timed else range(len(shapes[k])))
            (line,) = ax.plot(x, shapes[k][:, r] * scores[k, r], color=colour, alpha=opacity, lw=1)
        line.set_label(f"{r}" + ", unstable" * (r in result.certificate.unstable_components))
        handles.append(line)
    ax.set(xlabel=plain(result.axes[1].name), ylabel="profile times score")
    return legend(ax, "component", handles)


def singular_values(result: Any, *, ax: Axes | None = None) -> Axes:
    """Draw each mode's singular values under a Tucker model: solid if kept, hollow if left out.

    A subspace is secure where there is a gap between the two.

    >>> import polyad
    >>> tensor, _ = polyad.datasets.make_tucker((9, 8, 7), (3, 2, 2), noise=0.1)
    >>> polyad.plots.singular_values(polyad.decompose_tucker(tensor, (3, 2, 2))).get_xlabel()
    'direction'
    """
    if not isinstance(result, TuckerDecomposition):
        raise TypeError(f"this draws the gaps of a Tucker model, not of a {type(result).__name__}")
    ax, floor = axes(ax), _ROUNDING**0.5 * max(values[0] for values in result.singular_values)
    for mode, rank in enumerate(result.model.ranks):
        values = np.maximum(result.singular_values[mode][: 2 * rank + 3], floor or 1)
        style: dict[str, Any] = {"color": f"C{mode}", "ms": 5}
        ax.plot(values, "o-", markerfacecolor="white", linewidth=0.8, **style)
        ax.plot(values[:rank], "o", label=f" {plain(result.axes[mode].name)}", **style)
    ax.set(xlabel="direction", ylabel="singular value", yscale="log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return legend(ax)


def convergence(result: TensorResult, *, ax: Axes | None = None) -> Axes:
    """Draw the relative error after each stage, against time.

    >>> import polyad
    >>> result = polyad.decompose(polyad.datasets.make_tensor((5, 6, 7), 2, noise=0.1)[0], 2)
    >>> polyad.plots.convergence(result).get_xlabel()
    'seconds'
    """
    ax = axes(ax)
    seconds = np.cumsum([stage.seconds for stage in result.stages])
    errors = np.maximum([stage.relative_error for stage in result.stages], _ROUNDING)
    names = np.array([stage.name for stage in result.stages])
    ax.plot(seconds, errors, color="0.8")
    for name in dict.fromkeys(names):
        ax.plot(seconds[names == name], errors[names == name], "o", label=name.replace("_", "-"))
    ax.set(xlabel="seconds", ylabel="relative error", yscale="log")
    return legend(ax) if len(names) else ax


def rank_table(selection: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the error by rank, from `select_rank` or a result of `rank="auto"`.

    A point is hollow where two starts, or two halves of the samples, found different components.

    >>> import polyad
    >>> selection = polyad.select_rank(polyad.datasets.make_tensor((5, 6, 7), 2, noise=0.1)[0])
    >>> polyad.plots.rank_table(selection).get_xlabel()
    'rank'
    """
    result = getattr(selection, "result", selection)
    if result.rank_table is None:
        raise ValueError("this result has no rank table; use select_rank, or rank='auto'")
    ax, table = axes(ax), result.rank_table
    _points(ax, table.relative_error, table.agreement > STARTS_AGREE, "C0", "fit", "starts")
    if "held_out" in table and len(split := table.dropna(subset="held_out")):
        _points(ax, split.held_out, split.split_half >= SAME_COMPONENT, "C2", "held out", "halves")
    ax.axvline(result._loadings.cp.rank, color="C1", linestyle=":", label="chosen")
    ax.set(xlabel="rank", ylabel="relative error", yscale="log")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return legend(ax)


def _points(
    ax: Axes, errors: pd.Series, agreed: pd.Series, colour: str, name: str, who: str
) -> None:
    errors = errors.clip(lower=_ROUNDING)
    ax.plot(errors, color=colour, alpha=0.3)
    ax.plot(errors[agreed], "o", color=colour, label=f"{name}: {who} agree")
    ax.plot(errors[~agreed], "o", color=colour, mfc="white", label=f"{name}: they differ")
