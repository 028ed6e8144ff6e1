"""A fitted model's parameters, or their error bars, as labelled tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

_PER_COMPONENT = {
    "weights_": "weight",
    "alpha_": "alpha",
    "startprob_": "start_probability",
    "covariances_": "variance",
    "variances_": "variance",
    "kurtosis_": "kurtosis",
    "activity_": "activity",
}


def feature_labels(model: Any) -> pd.Index:
    """Return the model's words or column names, else the columns' positions."""
    if hasattr(model, "vocabulary_"):
        return pd.Index(model.vocabulary_, name="word")
    return pd.Index(
        getattr(model, "feature_names_in_", range(model.n_features_in_)), name="feature"
    )


def model_tables(model: Any, values: Mapping[str, Any]) -> dict[str, pd.DataFrame]:
    """Lay out `values`, which are by attribute name.

    The table "components" has a row for each component, and every other a column for each.
    """
    components = pd.RangeIndex(model.n_components_, name="component")
    columns = {
        title: values[name]
        for name, title in _PER_COMPONENT.items()
        if isinstance(values.get(name), np.ndarray)
    }
    tables = {"components": pd.DataFrame(columns, components)} if columns else {}

    def add(title: str, matrix: Any, index: pd.Index) -> None:
        tables[title] = pd.DataFrame(
            (np.hstack(matrix) if isinstance(matrix, list) else matrix).T, index, components
        )

    for name, title in (
        ("means_", "means"),
        ("components_", "topics" if hasattr(model, "top_words") else "atoms"),
    ):
        if name in values:
            add(title, values[name], feature_labels(model))
    if "mixing_" in values:
        add("mixing", values["mixing_"].T, feature_labels(model))
    if "covars_" in values:
        add("variances", np.einsum("kii->ki", values["covars_"]), feature_labels(model))
    if "probabilities_" in values:
        items = zip(feature_labels(model), model.categories_, strict=True)
        pairs = [(item, category) for item, found in items for category in found.tolist()]
        add(
            "probabilities",
            values["probabilities_"],
            pd.MultiIndex.from_tuples(pairs, names=["item", "category"]),
        )
    if "emissionprob_" in values:
        add("emissions", values["emissionprob_"], pd.Index(model.symbols_, name="symbol"))
    if "transmat_" in values:
        add("transitions", values["transmat_"].T, components.rename("from"))
    return tables
