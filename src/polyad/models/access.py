"""What the layers above may ask of an estimator beyond its public attributes."""

import copy
from typing import Any, NamedTuple

import pandas as pd

from polyad.algebra.namespace import HostArray
from polyad.latent.base import Fitted, Method, criteria
from polyad.latent.resampling import Optima
from polyad.models.base import LatentModel
from polyad.runtime.summaries import Summary


class Inside(NamedTuple):
    """The method that refits an estimator, its fit, and some data in the form that those take."""

    method: Method
    fitted: Fitted
    data: Any


def inside(estimator: LatentModel, X: Any, **arguments: Any) -> Inside:
    """Open a fitted estimator. The `arguments` are those of its `fit`."""
    fitted = estimator._fitted()
    return Inside(estimator._refitting_method(), fitted, estimator._data(X, **arguments))


def feature_names(estimator: LatentModel) -> pd.Index:
    """Return the names of a fitted estimator's columns, or else their positions."""
    return estimator._features()


def sample_names(estimator: LatentModel, X: Any) -> Any:
    """Return the index that names the samples of some data, if it has one."""
    return estimator._sample_names(X)


def highlights(estimator: LatentModel) -> Summary:
    """Return the lines of a summary that are particular to a fitted estimator's kind."""
    return estimator._highlights()


def measures_of_components(estimator: LatentModel, X: Any) -> pd.DataFrame:
    """Return the columns of the table "components" that take the data of the fit."""
    return estimator._measures(X)


def task_table(estimator: Any, X: Any) -> pd.DataFrame:
    """Return each task's label and its probabilities, by a fitted `DawidSkene`."""
    return estimator._task_table(estimator.predict_proba(X))


def component_shares(estimator: LatentModel) -> HostArray:
    """Return the `(k,)` shares of the data that the components account for."""
    shares: HostArray = estimator._current().shares
    return shares


def with_model(estimator: LatentModel, model: Any) -> LatentModel:
    """Return a copy of a fitted estimator that has another model's parameters."""
    twin = copy.copy(estimator)
    for name, value in twin._by_attribute(model.parameters()).items():
        setattr(twin, name, value)
    return twin


def likelihood_facts(estimator: LatentModel, X: Any, **arguments: Any) -> dict[str, float]:
    """Return the total log-likelihood and the BIC of some data, where the model has them."""
    if not hasattr(estimator, "score"):
        return {}
    arguments.pop("labels", None)
    found = criteria(estimator._current(), estimator._data(X, **arguments))
    names = ("log_likelihood", "bic") if hasattr(estimator, "bic") else ("log_likelihood",)
    return {name: found[name] for name in names}


def measure_errors(estimator: Any) -> bool:
    """Work out the error bars while the data is at hand. Return whether that was still to do."""
    is_due = isinstance(estimator, LatentModel) and estimator._sample and not estimator._spread
    return bool(is_due and estimator.certificate_.error_bars)


def known_optima(estimator: LatentModel) -> Optima | None:
    """Return what the certificate's refits have seen of other optima, if they had the data."""
    return estimator._optima if estimator._sample and estimator.certificate_ else None


def error_tables(estimator: LatentModel) -> dict[str, pd.DataFrame]:
    """Return the certificate's error bars, laid out as `to_dataframes` lays out the parameters."""
    bars = estimator.certificate_.error_bars
    return estimator._tables(bars) if bars else {}


def file_layout(estimator: Any) -> dict[str, Any]:
    """Return how the command line read the file of a fit, so that it reads new ones alike."""
    if not isinstance(estimator, LatentModel):
        return {}
    names = [name for name, _ in getattr(estimator, "_covariates", ())]  # also of a fit in Python
    return dict(estimator._layout) | ({"covariates": ",".join(map(str, names))} if names else {})


def keep_file_layout(estimator: LatentModel, layout: dict[str, Any]) -> None:
    """Set what `file_layout` returns."""
    estimator._layout = layout
