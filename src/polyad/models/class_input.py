"""Check what a latent class model is given beside the answers."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

from polyad.data.answers import Form, People
from polyad.data.covariates import (
    Variable,
    as_frame,
    check_same_order,
    design_matrix,
    learn_variables,
)
from polyad.models.reading import read_labels
from polyad.models.weights import read_weights
from polyad.runtime.warnings import warn


def read_form(features: list[Any], continuous: Any, fitted: list[int] | None) -> Form:
    """Split the columns by the option `continuous`, unless a fit has fixed their positions."""
    if fitted is None:
        is_list = isinstance(continuous, Iterable) and not isinstance(continuous, str)
        given = [] if continuous is None else continuous if is_list else [continuous]
        fitted = sorted({_position(features, column) for column in given})
    categorical = sorted(set(range(len(features))) - set(fitted))
    return Form(categorical, fitted, [f"item {features[j]!r}" for j in categorical + fitted])


def _position(features: list[Any], column: Any) -> int:
    if isinstance(column, str) and column in features:
        return features.index(column)
    is_number = isinstance(column, Integral) and not isinstance(column, bool)
    if is_number and -len(features) <= column < len(features):
        return int(column) % len(features)
    raise ValueError(
        f"continuous must list names or positions of the {len(features)} columns of X, "
        f"but has {column!r}"
    )


def read_people(
    model: Any,
    X: Any,
    count: int,
    known: list[Variable] | None,
    sample_weight: Any = None,
    survey_weight: Any = None,
    covariates: Any = None,
    labels: Any = None,
) -> tuple[People, list[Variable]]:
    """Return the checked arguments, and the covariates' coding. In a fit none is `known` yet."""
    given = {"sample_weight": sample_weight, "survey_weight": survey_weight, "labels": labels}
    for name, values in given.items():
        check_same_order(values, X, name)
    weights, are_counts = read_weights(count, known is None, sample_weight, survey_weight)
    people = People(weights, are_counts, read_labels(model, labels, count))
    if known is not None and bool(known) != (covariates is not None):
        raise ValueError(
            f"the model was fitted with the covariates {[variable.name for variable in known]}; "
            "give them as covariates="
            if known
            else "the model was fitted without covariates, so leave them out"
        )
    if covariates is None:
        return people, []
    frame = as_frame(covariates, X, count, "covariates")
    if known is None:
        complete = frame.notna().all(axis=1).to_numpy()
        if not complete.any():
            raise ValueError("no row has all of the covariates")
        if not complete.all():
            gappy = ", ".join(map(repr, frame.columns[frame.isna().any()]))
            warn(f"{(~complete).sum():,} of {count:,} rows were left out for gaps in {gappy}.")
        known = learn_variables(frame[complete if weights is None else complete & (weights > 0)])
        return people._replace(covariates=design_matrix(frame, known, "missing")), known
    return people._replace(covariates=design_matrix(frame, known, model.handle_unknown)), known
