"""Tables that relate latent classes to other variables, with tests and intervals."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from polyad.algebra.namespace import HostArray
from polyad.data.answers import Answers
from polyad.data.covariates import as_frame, learn_variables
from polyad.latent.certification import NORMAL_QUANTILE
from polyad.latent.mixture.classes import Classes
from polyad.latent.mixture.distal import ThirdStep
from polyad.runtime.warnings import warn


def odds_ratio_table(
    coefficients: HostArray, errors: HostArray, terms: HostArray, reference: int
) -> pd.DataFrame:
    """Take `(k, terms)` coefficients, and the errors of their differences from the reference's."""
    others = np.delete(np.arange(len(coefficients)), reference)
    values = (coefficients - coefficients[reference])[others].ravel()
    errors = errors[others].ravel()
    with np.errstate(all="ignore"):  # where a class is ruled out
        columns = {
            "coefficient": values,
            "standard_error": errors,
            "p_value": 2 * ndtr(-np.abs(values / errors)),
            "odds_ratio": np.exp(values),
            "lower": np.exp(values - NORMAL_QUANTILE * errors),
            "upper": np.exp(values + NORMAL_QUANTILE * errors),
        }
    index = pd.MultiIndex.from_product([others, terms], names=["component", "term"])
    return pd.DataFrame(columns, index)


def outcome_table(model: Classes, data: Answers, X: Any, outcomes: Any) -> pd.DataFrame:
    """Return the table of `LatentClassModel.distal_outcomes`."""
    frame = as_frame(outcomes, X, data.rows.count, "outcomes")
    step, tables = ThirdStep(model, data), []
    if not step.information:
        warn("The model is too large for the outcomes' errors to include those of the classes.")
    for variable in learn_variables(frame):
        found = step.class_means(variable.indicators(frame[variable.name]), repr(variable.name))
        means, errors = found.means.T.ravel(), found.errors.T.ravel()
        categories = ["mean"] if variable.categories is None else variable.categories.tolist()
        index = pd.MultiIndex.from_product(
            [[variable.name], categories, range(model.n_components)],
            names=["outcome", "category", "component"],
        )
        columns = {
            "estimate": means,
            "standard_error": errors,
            "lower": means - NORMAL_QUANTILE * errors,
            "upper": means + NORMAL_QUANTILE * errors,
            "wald": found.wald,
            "df": found.df,
            "p_value": found.p_value,
        }
        tables.append(pd.DataFrame(columns, index))
    return pd.concat(tables)
