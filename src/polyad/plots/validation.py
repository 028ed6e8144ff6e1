"""Figures of what `validate` returns."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from polyad.plots.drawing import axes, legend, plain
from polyad.trust.study import SAME_COMPONENT
from polyad.validation.report import Validation

_NAMED_OUTLIERS = 8
"""More labels than this would cover each other."""

_MOST_POINTS = 5000
"""Of samples that are not outliers, this many show the shape of the cloud."""


def replication(report: Validation, *, ax: Axes | None = None) -> Axes:
    """Draw each component's congruence between two halves of the data, and between starts.

    >>> import polyad
    >>> tensor, _ = polyad.datasets.make_tensor((30, 6, 7), 2, noise=0.1, random_state=0)
    >>> report = polyad.validate(polyad.decompose(tensor, 2), tensor)
    >>> len(polyad.plots.replication(report).patches)
    2
    """
    table, ax = _checked(report).components, axes(ax)
    for passed, colour, label in (True, "C0", "replicates"), (False, "0.75", "do not interpret"):
        if len(rows := table[table.replicates == passed]):
            ax.bar(rows.index, rows.split_half, color=colour, label=label)
    ax.plot(table.index, table.starts, "kD", markersize=4, label="between starts")
    ax.axhline(SAME_COMPONENT, color="C1", linestyle=":", label=f"{SAME_COMPONENT}")
    ax.set(xlabel="component", ylabel="congruence between halves", ylim=(0, 1.03))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return legend(ax)


def outliers(report: Validation, *, ax: Axes | None = None) -> Axes:
    """Draw each sample's residual against its leverage, and name the outliers.

    >>> import polyad
    >>> tensor, _ = polyad.datasets.make_tensor((30, 6, 7), 2, noise=0.1, random_state=0)
    >>> report = polyad.validate(polyad.decompose(tensor, 2), tensor)
    >>> polyad.plots.outliers(report).get_xlabel()
    'leverage'
    """
    table, ax = _checked(report).samples, axes(ax)
    usual, flagged = table[~table.outlier], table[table.outlier]
    usual = usual[:: len(usual) // _MOST_POINTS + 1]
    ax.plot(usual.leverage, usual.residual, "o", markersize=4, alpha=0.6, label="sample")
    if len(flagged):
        ax.plot(flagged.leverage, flagged.residual, "o", color="C3", label="outlier")
    extreme = np.fmax(*(flagged[c] / table[c].max() for c in ("residual", "leverage")))
    for label, row in flagged.iloc[np.argsort(-extreme.to_numpy())[:_NAMED_OUTLIERS]].iterrows():
        side = -1 if row.leverage > table.leverage.max() / 2 else 1
        ax.annotate(
            plain(label),
            (row.leverage, row.residual),
            (6 * side, 0),
            textcoords="offset points",
            ha="left" if side > 0 else "right",
            va="center",
            fontsize=8,
        )
    is_positive = bool(len(table.residual.dropna()) and table.residual.min() > 0)
    ax.set(xlabel="leverage", ylabel="residual", yscale="log" if is_positive else "linear")
    return legend(ax)


def _checked(report: Any) -> Validation:
    if not isinstance(report, Validation):
        raise TypeError(f"this draws what validate returns, not a {type(report).__name__}")
    return report
