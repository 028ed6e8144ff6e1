"""Figures of the choice of the number of components, and of what goes with latent classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from polyad.models.access import component_shares
from polyad.plots.drawing import axes, bars, colours, legend, lines_or_map, name_positions

_CRITERIA = {"aic": "AIC", "adjusted_bic": "adjusted BIC", "bic": "BIC"}
_WIDEST_RATIO = 1e3
"""An axis of odds ratios ends here, since a class that is ruled out has no finite interval."""
_GROUP_HEIGHT = 0.6


def selection(table_or_model: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the table of `select_components`, or a model's `selection_`, against the numbers tried.

    A ring marks the least value of each information criterion.

    >>> import polyad
    >>> X, _ = polyad.datasets.make_classes(500, 6, 2, random_state=0)
    >>> table = polyad.select_components(polyad.LatentClassModel(), X, range(1, 4))
    >>> polyad.plots.selection(table).get_xlabel()
    'number of components'
    """
    table = getattr(table_or_model, "selection_", table_or_model)
    if not isinstance(table, pd.DataFrame):
        raise TypeError("give a table of select_components, or a model fitted with 'auto'")
    # The design BIC is on a scale of its own, and with sampling weights only it can be relied on.
    titles = {"design_bic": "design BIC"} if "design_bic" in table else _CRITERIA
    criteria = table[[name for name in titles if name in table]]
    shown = criteria if criteria.shape[1] else table.select_dtypes("number").iloc[:, :2]
    ax = axes(ax)
    for name, values in shown.items():
        label = titles.get(name, str(name).replace("_", " "))
        colour = ax.plot(values.dropna(), marker="o", markersize=4, label=label)[0].get_color()
        if name in criteria:
            ax.scatter(values.idxmin(), values.min(), 140, facecolors="none", edgecolors=colour)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="number of components", ylabel="lower is better" * bool(criteria.shape[1]))
    return legend(ax) if shown.shape[1] else ax


def class_means(
    model: Any, *, components: Sequence[int] | None = None, ax: Axes | None = None
) -> Axes:
    """Draw each component's means with 95% bands, in standard deviations from the overall mean.

    It takes latent classes with continuous items, a `GaussianMixture` or a `GaussianHMM`.

    >>> import polyad
    >>> X, _ = polyad.datasets.make_gaussians(300, 3, 2, random_state=0)
    >>> model = polyad.LatentClassModel(2, continuous=[0, 1, 2]).fit(X)
    >>> len(polyad.plots.class_means(model).lines)
    2
    """
    tables = model.to_dataframes()
    if not {"means", "variances"} <= set(tables):
        raise TypeError(f"this {type(model).__name__} has no means and variances to draw")
    shares = component_shares(model)
    offsets = tables["means"].sub(tables["means"] @ shares, axis=0)
    deviations = np.sqrt((offsets**2 + tables["variances"]) @ shares).to_numpy()[:, None]
    unit, found = np.where(deviations > 0, deviations, 1), model.certificate_.error_bars
    errors = found and found["means_"].T / unit
    return lines_or_map(ax, offsets / unit, components, errors, "standardised mean")


def odds_ratios(model: Any, *, reference: int = 0, ax: Axes | None = None) -> Axes:
    """Draw each covariate's odds ratios of the classes against a reference, with 95% intervals.

    >>> import numpy as np, polyad
    >>> X, truth = polyad.datasets.make_classes(500, 6, 2, random_state=0)
    >>> age = truth.labels + np.random.default_rng(0).standard_normal(500)
    >>> model = polyad.LatentClassModel(2).fit(X, covariates=age)
    >>> polyad.plots.odds_ratios(model).get_xlabel()
    'odds ratio against component 0'
    """
    if not hasattr(model, "odds_ratios"):
        raise TypeError(f"a {type(model).__name__} has no odds ratios to draw")
    table, terms = model.odds_ratios(reference), model.coefficient_names_[1:]
    classes, ax = table.index.unique("component"), axes(ax)
    palette = colours(model.n_components_)
    for place, component in enumerate(classes):
        rows = table.loc[component].iloc[1:].clip(1 / _WIDEST_RATIO, _WIDEST_RATIO)
        y = np.arange(len(terms)) + _GROUP_HEIGHT * ((place + 0.5) / len(classes) - 0.5)
        ax.hlines(y, rows["lower"], rows["upper"], palette[component], linewidth=1.2)
        ax.plot(rows["odds_ratio"], y, "o", color=palette[component], ms=4, label=str(component))
    ax.axvline(1, color="0.3", linewidth=0.6)
    ax.set(xscale="log", xlabel=f"odds ratio against component {reference}")
    low, high = ax.get_xlim()
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < _WIDEST_RATIO else (1,)))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    name_positions(ax.yaxis, pd.Index(terms))
    ax.set_ylim(len(terms) - 0.5, -0.5)
    return legend(ax, "component") if len(classes) else ax


def distal_outcome(table: pd.DataFrame, outcome: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw one outcome of a table of `distal_outcomes` by class, by default the first.

    >>> import numpy as np, polyad
    >>> X, truth = polyad.datasets.make_classes(500, 6, 2, random_state=0)
    >>> income = truth.labels + np.random.default_rng(0).standard_normal(500)
    >>> table = polyad.LatentClassModel(2).fit(X).distal_outcomes(X, income)
    >>> len(polyad.plots.distal_outcome(table).patches)
    2
    """
    names = table.index.get_level_values("outcome")
    outcome = names[0] if outcome is None else outcome
    if outcome not in names:
        raise ValueError(f"outcome must be one of {names.unique().tolist()}, not {outcome!r}")
    rows = table[names == outcome].droplevel("outcome")
    categories = rows.index.unique("category").rename(outcome)
    estimates = pd.DataFrame(rows["estimate"].to_numpy().reshape(len(categories), -1), categories)
    errors = (rows["upper"] - rows["estimate"]).to_numpy().reshape(estimates.shape)
    ax = bars(axes(ax), estimates, errors, colours(estimates.shape[1]))
    ax.set_ylabel("share" if len(categories) > 1 else "")
    return ax
