"""The figure of samples among a model's Gaussian components."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from scipy.stats import chi2, norm

from polyad.algebra.namespace import HostArray, to_host
from polyad.data.columns import whitening
from polyad.distributions.gaussian import Gaussians
from polyad.distributions.mixed import MixedItems
from polyad.latent.markov.model import Chain
from polyad.models.access import inside
from polyad.models.base import LatentModel
from polyad.plots.drawing import axes, colours, legend, plain, positions_of

_MOST_POINTS = 5000
"""This many samples show the shape of the clouds."""
_MOST_COLUMNS = 200
"""A plane is sought among this many columns, since the search costs the cube of their number."""
_RADIUS = float(chi2.ppf(0.95, 2)) ** 0.5
"""In standard deviations, of the ellipse that holds 95% of a Gaussian in a plane."""
_SHAPE_WEIGHT = 1e-3
"""Differences of shape only break ties, as where two means leave the second direction free."""


class Cloud(NamedTuple):
    """`(n, d)` samples with their weights and likeliest components, and the components' laws."""

    points: HostArray
    weights: HostArray | None
    assigned: HostArray
    shares: HostArray
    gaussians: Gaussians
    names: pd.Index


def clusters(
    model: Any,
    X: Any,
    *,
    features: Sequence[Any] | None = None,
    ax: Axes | None = None,
    **arguments: Any,
) -> Axes:
    """Draw samples by their likeliest component, and the ellipse that holds 95% of each component.

    `features` names or numbers two columns, or one for a histogram under the densities. By default
    more than two columns are projected on the plane that best separates the components, and a gap
    then takes the component's mean. `arguments` are what else `fit` took, such as `lengths`.

    >>> import polyad
    >>> X, _ = polyad.datasets.make_gaussians(300, 4, 3, random_state=1)
    >>> polyad.plots.clusters(polyad.GaussianMixture(3).fit(X), X).get_xlabel()
    'discriminant direction 1'
    """
    cloud = _cloud(model, X, arguments)
    kept = cloud.gaussians.kept
    if features is None and len(kept) > 2:
        return _projected(axes(ax), cloud)
    columns = kept if features is None else np.array(positions_of(features, cloud.names))
    if len(columns) > 2 or len(set(columns)) < len(columns):
        raise ValueError(f"features must be one column or two different ones, not {features!r}")
    if aside := sorted(set(columns) - set(kept)):
        raise ValueError(f"the fit set the column {cloud.names[aside[0]]!r} aside; choose another")
    labels = [plain(n if isinstance(n, str) else f"column {n}") for n in cloud.names[columns]]
    if len(columns) == 1:
        return _histogram(axes(ax), cloud, columns[0], labels[0])
    return _scatter(axes(ax), cloud, columns, labels)


def _cloud(model: Any, X: Any, arguments: dict[str, Any]) -> Cloud:
    if not isinstance(model, LatentModel) or "means" not in (tables := model.to_dataframes()):
        raise TypeError(f"this {type(model).__name__} has no Gaussian components to draw")
    _, fitted, data = inside(model, X, **arguments)
    law, emission = fitted.model, fitted.model.emission
    if isinstance(law, Chain):
        data = data.excerpt(_MOST_POINTS)
        assigned, weights = law.decode(data)[1], None
    else:
        data = data.subsample(_MOST_POINTS, np.random.default_rng(0))
        assigned, weights = to_host(law.posteriors(data)).argmax(axis=1), data.weights
    points = to_host(data.rows.source)
    points = emission.measurements(points) if isinstance(emission, MixedItems) else points
    gaussians = emission if isinstance(emission, Gaussians) else emission.gaussians
    counted = ~np.isnan(points).all(axis=1) & (True if weights is None else weights > 0)
    weights = None if weights is None else weights[counted]
    names = tables["means"].index.get_level_values(-1)
    return Cloud(points[counted], weights, assigned[counted], law.shares, gaussians, names)


def _projected(ax: Axes, cloud: Cloud) -> Axes:
    """Draw in the plane of Fisher's discriminants, whose unit is the pooled standard deviation."""
    gaussians, shares, kept = cloud.gaussians, cloud.shares, cloud.gaussians.kept
    centre = shares @ gaussians.means
    ratios = (shares @ (gaussians.means - centre) ** 2)[kept] / (shares @ gaussians.variances)[kept]
    columns = kept[np.argsort(-ratios, kind="stable")[:_MOST_COLUMNS]]
    means = (gaussians.means - centre)[:, columns]
    matrices = replace(gaussians, kept=columns).matrices
    white = whitening(np.tensordot(shares, matrices, 1))[0]
    offsets, shapes = means @ white, white.T @ matrices @ white - np.eye(white.shape[1])
    spread = (offsets.T * shares) @ offsets
    spread += _SHAPE_WEIGHT * np.tensordot(shares, shapes @ shapes, 1)
    plane = white @ np.linalg.eigh(spread)[1][:, [-1, -2]]
    points = (cloud.points - centre)[:, columns]
    points = np.where(np.isnan(points), means[cloud.assigned], points)
    flat = Gaussians(means @ plane, plane.T @ matrices @ plane, "full", np.arange(2))
    labels = ["discriminant direction 1", "discriminant direction 2"]
    return _scatter(ax, cloud._replace(points=points @ plane, gaussians=flat), flat.kept, labels)


def _scatter(ax: Axes, cloud: Cloud, columns: HostArray, labels: list[str]) -> Axes:
    points, means = cloud.points[:, columns], cloud.gaussians.means[:, columns]
    matrices = replace(cloud.gaussians, kept=columns).matrices
    palette, angles = colours(len(means)), np.linspace(0, 2 * np.pi, 121)
    size = np.clip(_MOST_POINTS / max(len(points), 1), 3, 14)
    ax.scatter(points[:, 0], points[:, 1], size, palette[cloud.assigned], alpha=0.5, linewidths=0)
    circle = _RADIUS * np.array([np.cos(angles), np.sin(angles)])
    halo = [withStroke(linewidth=2.5, foreground="white")]
    for j, (mean, root) in enumerate(zip(means, np.linalg.cholesky(matrices), strict=True)):
        ax.plot(*(mean[:, None] + root @ circle), color=palette[j], linewidth=1.2)
        x, y = mean
        ax.text(x, y, str(j), ha="center", va="center", weight="bold", path_effects=halo)
    ax.set(xlabel=labels[0], ylabel=labels[1])
    return ax


def _bin_edges(values: HostArray) -> list[float]:
    """Make bins a whole number of rounding steps wide, or they would be full and thin in turn."""
    levels = np.unique(values)
    span = float(np.ptp(levels)) or 1.0
    step = np.diff(levels).min(initial=span)
    width = step * np.ceil(span / np.clip(2 * np.sqrt(len(values)), 10, 100) / step)
    return list(np.arange(levels[0] - step / 2, levels[-1] + width, width))


def _histogram(ax: Axes, cloud: Cloud, column: int, label: str) -> Axes:
    values, seen = cloud.points[:, column], ~np.isnan(cloud.points[:, column])
    weights = None if cloud.weights is None else cloud.weights[seen]
    ax.hist(values[seen], _bin_edges(values[seen]), weights=weights, density=True, color="0.85")
    grid = np.linspace(*ax.get_xlim(), _MOST_POINTS // 5)
    means, variances = cloud.gaussians.means[:, column], cloud.gaussians.variances[:, column]
    densities = cloud.shares * norm.pdf(grid[:, None], means, np.sqrt(variances))
    for j, colour in enumerate(colours(len(means))):
        ax.plot(grid, densities[:, j], color=colour, linewidth=1.2, label=str(j))
    ax.plot(grid, densities.sum(axis=1), "--", color="0.15", linewidth=1, label="all")
    ax.set(xlabel=label, ylabel="density")
    return legend(ax, "component")
