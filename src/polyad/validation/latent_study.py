"""Open an estimator and its data as a study."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from sklearn.utils.validation import check_is_fitted

from polyad.latent.base import Model
from polyad.latent.certification import certify_model
from polyad.latent.resampling import Bootstrap
from polyad.latent.study import LatentStudy
from polyad.models.access import inside, known_optima, sample_names, with_model
from polyad.models.base import LatentModel
from polyad.solvers.base import Run
from polyad.trust.study import Study


def opened(
    estimator: LatentModel, X: Any, sample_mode: Any, run: Run, **arguments: Any
) -> tuple[Study[Model], Model, Mapping[int, str]]:
    """Return the study of an estimator's data, its model, and the components that are unstable."""
    check_is_fitted(estimator)
    if sample_mode not in (None, 0):
        raise ValueError(
            f"the samples of a {type(estimator).__name__} are its rows, so leave sample_mode out"
        )
    method, fitted, data = inside(estimator, X, **arguments)
    model = replace(fitted.model, count=data.count)
    if data.count < 4 * model.n_components:
        raise ValueError(
            f"{data.count:g} samples are too few to fit {model.n_components} components to halves"
        )
    sample = data.subsample(2 * model.replicate_size, run.rng)
    if optima := known_optima(estimator):
        certificate = estimator.certificate_
    else:  # as after loading: its certificate may not have seen the data
        refitted = replace(fitted, model=model, sample=sample, selection=())
        bootstrap = Bootstrap(method, refitted, run)
        certificate, optima = certify_model(method, refitted, bootstrap.spread()), bootstrap.optima
    names = sample_names(estimator, X)
    names = names if isinstance(names, pd.Index) and len(names) == data.rows.count else None
    publish = partial(with_model, estimator)
    study = LatentStudy(method, sample, *optima, data=data, names=names, publish=publish)
    return study, model, certificate.why_unstable
