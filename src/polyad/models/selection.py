"""Compare an estimator's fits with several numbers of components."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
from sklearn.base import clone

from polyad.latent.selection import Candidates
from polyad.models.base import LatentModel
from polyad.models.cp_decomposition import CPDecomposition
from polyad.multiway.cp.decompose import fit_tensor
from polyad.runtime.arguments import check_count, check_whole


def select_components(
    model: Any,
    X: Any,
    n_components: Iterable[int] = range(1, 7),
    *,
    n_bootstrap: int | None = None,
    **arguments: Any,
) -> pd.DataFrame:
    """Fit each number of components, and return the table that `selection_` has after "auto".

    Parameters
    ----------
    model : estimator
        It gives the other options and the seed, and is not changed.
    X
        What its `fit` takes.
    n_components : sequence of int
    n_bootstrap : int, optional
        The most draws of a bootstrap likelihood-ratio test of each number against one fewer, in
        the column `blrt_p_value`. With 99 the least p-value is 0.01. Each draw costs a fit.
    **arguments
        What else `fit` takes, such as `lengths` or `survey_weight`.

    Returns
    -------
    DataFrame
        A row for each number. A model with a likelihood has `log_likelihood`, `n_parameters`,
        `aic` and `bic`, and `LatentClassModel` describes its further columns. Other models have
        the evidence by which they choose, and `CPDecomposition` the table of `select_rank`.

    Examples
    --------
    >>> import polyad
    >>> X, _ = polyad.datasets.make_classes(2000, 7, 3, random_state=0)
    >>> model = polyad.LatentClassModel(random_state=0)
    >>> int(polyad.select_components(model, X, range(1, 5))["bic"].idxmin())
    3
    """
    if isinstance(model, CPDecomposition):
        if n_bootstrap is not None:
            raise ValueError("a decomposition has no likelihood-ratio test; leave n_bootstrap out")
        return _rank_table(model, X, _counts(n_components), arguments)
    return fit_best(model, X, n_components, n_bootstrap, **arguments).selection_


def fit_best(
    model: Any, X: Any, n_components: Iterable[int], n_bootstrap: int | None, **arguments: Any
) -> Any:
    """Return a copy of an estimator, fitted with the best of some numbers of components."""
    if not isinstance(model, LatentModel) or "n_components" not in model.get_params():
        raise TypeError(
            "model must be a polyad estimator that has n_components, such as "
            f"LatentClassModel(), not {model!r}"
        )
    if getattr(model, "init", None) is not None or arguments.get("labels") is not None:
        raise ValueError("init and labels fix the number of components, so leave them out")
    draws = 0 if n_bootstrap is None else check_whole(n_bootstrap, "n_bootstrap")
    best = clone(model).set_params(n_components="auto")
    best._candidates = Candidates(_counts(n_components), draws)
    del best.fit(X, **arguments)._candidates
    return best


def _rank_table(
    model: CPDecomposition, X: Any, ranks: list[int], arguments: dict[str, Any]
) -> pd.DataFrame:
    options = model.get_params(deep=False)
    del options["n_components"]
    table = fit_tensor(X, "auto", ranks=ranks, **options, **arguments).result.rank_table
    assert table is not None
    return table.rename_axis("n_components")


def _counts(n_components: Any) -> list[int]:
    if isinstance(n_components, str) or not isinstance(n_components, Iterable):
        raise TypeError(
            f"n_components must list numbers, such as range(1, 7), not {n_components!r}"
        )
    if not (counts := {check_count(k, "each of n_components", "") for k in n_components}):
        raise ValueError("n_components is empty")
    return sorted(counts)
