"""One self-contained page: what can be interpreted, the components, then the diagnostics."""

import base64
import html
import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from polyad import plots
from polyad.certificates.certificate import Certificate
from polyad.models.access import error_tables
from polyad.models.registry import Entry, entry_of
from polyad.multiway.result import TensorResult
from polyad.plots.drawing import MOST_LINES, is_curve
from polyad.runtime.summaries import Summary, as_html, name_components
from polyad.validation.report import Validation

Draw = Callable[..., Any]

_WIDTH, _PANELS_ACROSS = 9, 3
"""A figure's width in inches, and the small panels that fit in it."""

_MOST_ROWS = 12
"""So many components get a panel each. The sections by mode show them all."""

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430 }
body { max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; overflow-wrap: anywhere }
h2 { font-size: 1.2rem; margin-top: 2.2rem; border-bottom: 1px solid #d5dae1 }
h3 { font-size: 1rem; margin-bottom: .2rem }
img { max-width: 100% }
summary { cursor: pointer; color: #245a9c }
.verdict { padding: .8rem 1rem; margin-bottom: 1rem; border-left: 6px solid #b97900 }
.verdict { background: #fdf5e2; font-size: 1.1rem }
.verdict.good { border-color: #27793f; background: #eaf6ed }
.scroll { max-height: 26rem; overflow: auto; margin: .5rem 0 }
table { border-collapse: collapse; border: 0; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .7rem; border: 0; text-align: right } .summary th { padding-left: 0 }
.dataframe { font-size: .9rem } .dataframe tbody tr:nth-child(odd) { background: #f3f5f8 }
thead { position: sticky; top: 0; background: white } .words td { text-align: left }
"""


def report(
    title: str,
    fitted: Any,
    data: Mapping[str, Any],
    summary: Summary,
    certificate: Certificate,
    tables: Mapping[str, pd.DataFrame],
    validation: Validation | None,
) -> str:
    """Return the page of a decomposition or an estimator.

    `data` holds `X` and the other arguments of its fit, `summary` every line to show, and `tables`
    the components and any outcomes.
    """
    components, is_tensor = tables["components"], isinstance(fitted, TensorResult)
    is_warned = any(heading == "Warning" for heading, _ in summary)
    return _page(
        title,
        _banner(certificate, validation, len(components), is_warned),
        as_html(summary),
        *(_validation(validation) if validation else ()),
        f"<h2>Components</h2>{_table(components)}",
        *(_tensor(fitted) if is_tensor else _estimator(fitted, data, tables.get("outcomes"))),
    )


def validation_report(title: str, validation: Validation) -> str:
    """Return the page for a validation alone."""
    return _page(title, as_html(validation.summary()), *_validation(validation))


def _page(title: str, *parts: str) -> str:
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{html.escape(title)}</title><style>{_STYLE}</style></head><body>"
        f"<h1>{html.escape(title)}</h1>{''.join(parts)}</body></html>"
    )


def _banner(
    certificate: Certificate, validation: Validation | None, count: int, is_warned: bool
) -> str:
    """Say what can be interpreted. It is green only if every component was checked, and passed."""
    trusted = certificate.interpretable_components
    if trusted:
        words = [f"You can interpret {name_components(trusted)}."]
    elif len(certificate.unstable_components) == count:
        words = ["No component can be interpreted."]
    else:
        words = ["No component is confirmed, since there are no error bars to rely on."]
    if 0 < len(unstable := certificate.unstable_components) < count:
        words.append(f"Do not interpret {name_components(unstable)}.")
    doubts = {
        "It is not proved that the components are unique.": certificate.verdict == "unknown",
        "Other components give the same model.": certificate.verdict == "not_unique",
        "Some checks of fit failed.": validation and not validation.checks["passed"].all(),
        "Read the warning below.": is_warned,
    }
    words += [sentence for sentence, holds in doubts.items() if holds]
    is_good = len(trusted) == count and not any(doubts.values())
    return f'<p class="verdict{" good" * is_good}">{" ".join(words)}</p>'


def _validation(validation: Validation) -> Iterator[str]:
    samples = validation.samples.sort_values(["outlier", "residual"], ascending=False)
    yield "<h2>Validation</h2>"
    yield _section("Replication", validation.components, partial(plots.replication, validation), 3)
    yield _section("Samples", samples, partial(plots.outliers, validation))
    yield f'<h3>Checks of fit</h3><div class="words">{_table(validation.checks)}</div>'


def _tensor(result: TensorResult) -> Iterator[str]:
    """Yield each factor of a decomposition, and then how it was found."""
    yield from _overview(result)
    for mode, (name, table) in enumerate(result._loadings.tables().items()):
        yield _section(name, table, partial(plots.factors, result, mode))
    for title, (function, table) in result._figures().items():
        yield _section(title, table, partial(getattr(plots, function), result))
    yield "<h2>Diagnostics</h2>"
    if result.rank_table is not None:
        yield _section("Choice of rank", result.rank_table, partial(plots.rank_table, result), 3)
    yield _section("Stages", pd.DataFrame(result.stages), partial(plots.convergence, result), 2.6)


def _overview(result: TensorResult) -> Iterator[str]:
    """Yield the grid of the first components and, where two modes are smooth, their landscapes."""
    loadings = result._loadings
    if loadings.columns:
        return
    shown = range(min(loadings.cp.rank, _MOST_ROWS))
    figure = Figure((_WIDTH, 0.9 + 1.1 * len(shown)), layout="constrained")
    plots.components(result, components=shown, figure=figure)
    yield _image(figure, "Each component in each mode")
    tables = enumerate(loadings.tables().values())
    curves = [j for j, table in tables if j != loadings.sample_mode and is_curve(abs(table))]
    if len(curves) == 2 and len(loadings.axes) == len(getattr(result, "axes", ())):
        panels = [partial(plots.landscape, result, r, modes=curves) for r in shown]
        yield _figure("Landscapes", panels, 2.6, _PANELS_ACROSS)


def _estimator(model: Any, data: Mapping[str, Any], outcomes: pd.DataFrame | None) -> Iterator[str]:
    """Yield an estimator's parameters, and then their errors."""
    entry = cast(Entry, entry_of(model))
    for name, table in model.to_dataframes().items():
        if name == "topics":
            yield _topics(model)
        elif function := entry.figures.get(name):
            yield _section(name.capitalize(), table, partial(getattr(plots, function), model))
        elif name != "components":
            yield _folded(name.capitalize(), table)
    for title, function in entry.data_figures.items():
        yield _figure(title, [partial(getattr(plots, function), model, **data)], 4.2)
    for name, rows in () if outcomes is None else outcomes.groupby("outcome", sort=False):
        yield _section(f"Outcome: {name}", rows, partial(plots.distal_outcome, rows), 2.8)
    if hasattr(model, "selection_"):
        yield _figure("Choice of the number of components", [partial(plots.selection, model)], 3)
        yield _table(model.selection_, digits=2)
    yield "<h2>Diagnostics</h2><p>Half the width of each estimate's 95% interval.</p>"
    for name, table in error_tables(model).items():
        yield _folded(f"{name.capitalize()}: at most ±{np.max(table.to_numpy()):.2g}", table)


def _topics(model: Any) -> str:
    if model.n_components_ <= _MOST_ROWS:
        panels = [partial(plots.top_words, model, topic) for topic in range(model.n_components_)]
        return _figure("Topics", panels, 2.4, _PANELS_ACROSS)
    words = {"most probable words": [", ".join(map(str, top)) for top in model.top_words()]}
    table = pd.DataFrame(words).rename_axis("component")
    return f'<h3>Topics</h3><div class="words">{_table(table)}</div>'


def _section(title: str, table: pd.DataFrame, draw: Draw, height: float | None = None) -> str:
    """Return a figure with its numbers. A map of many columns is higher."""
    count = table.shape[1]
    height = height or min(3.6 + count / 40 * (count > MOST_LINES), _WIDTH)
    return _figure(title, [draw], height) + _folded("Numbers", table)


def _figure(title: str, panels: Sequence[Draw], height: float, across: int = 1) -> str:
    """Return a heading, and under it rows of panels of this height."""
    rows = -(-len(panels) // across)
    figure = Figure((_WIDTH, height * rows), layout="constrained")
    for place, draw in enumerate(panels, 1):
        draw(ax=figure.add_subplot(rows, across, place))
    return f"<h3>{html.escape(title)}</h3>{_image(figure, title)}"


def _image(figure: Figure, description: str) -> str:
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # of glyphs that the font lacks
        figure.savefig(buffer, format="png", dpi=140)
    content = base64.b64encode(buffer.getvalue()).decode()
    return f'<img alt="{html.escape(description)}" src="data:image/png;base64,{content}">'


def _folded(title: str, table: pd.DataFrame) -> str:
    return f"<details><summary>{html.escape(title)}</summary>{_table(table)}</details>"


def _table(table: pd.DataFrame, digits: int | None = None) -> str:
    """Numbers have four figures, or where their differences matter, `digits` decimals."""
    rows = max(min(500, 12_000 // max(table.shape[1], 1)), 10)
    rest = f"<p>The first {rows} of {len(table):,} rows. --tables writes them all.</p>"
    cells = table.head(rows).reset_index(allow_duplicates=True).rename_axis(columns=None)
    number = "{:.4g}" if digits is None else f"{{:.{digits}f}}"
    text = cells.to_html(index=False, border=0, float_format=number.format, na_rep="")
    return f'<div class="scroll">{text}</div>{rest * (len(table) > rows)}'
