"""A latent-variable model and its data as a study."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd
from scipy.optimize import nnls
from sklearn.utils.validation import check_is_fitted

from polyad.algebra.namespace import HostArray
from polyad.latent.base import Fitting, Method, Model
from polyad.latent.certification import certify_model
from polyad.latent.resampling import Bootstrap, fits_as_well
from polyad.latent.selection import for_trials
from polyad.models.access import inside, sample_names, with_model
from polyad.models.base import LatentModel
from polyad.solvers.base import Run
from polyad.trust.outliers import tail_limit
from polyad.trust.study import Check, Influence, Part, Study
from polyad.validation.model_checks import checks_of_fit
from polyad.validation.model_measures import congruences, held_out_score, influence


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
    refitted = replace(fitted, model=model, sample=sample)
    bootstrap = Bootstrap(method, refitted, Fitting(run.rng, run.report))
    if fitted.sample is None:  # as after loading: its certificate may not have seen the data
        certificate = certify_model(method, refitted, bootstrap.spread())
    else:
        certificate = estimator.certificate_
    study = LatentStudy(method, sample, data, sample_names(estimator, X), estimator, bootstrap)
    return study, model, certificate.why_unstable


@dataclass(frozen=True, eq=False)
class LatentStudy(Study[Model]):
    """Refits and checks use a `sample` in memory. Outliers are sought in all the `data`."""

    method: Method
    sample: Any
    data: Any
    names: Any
    estimator: LatentModel
    bootstrap: Bootstrap

    same_component: ClassVar[float] = 0.9
    """Below that of loadings, since memberships vary more than the parameters behind them."""

    @property
    def held_out_measure(self) -> str:
        is_likelihood = self.bootstrap.centre.has_likelihood
        return "log-likelihood of a sample" if is_likelihood else "relative error of the cumulant"

    def refit(self, start: Model, run: Run) -> Model:
        return cast(Model, self.method.refit(self.sample, start, Fitting(run.rng)).model)

    def search(self, like: Model, run: Run) -> Model | None:
        return cast(Model, self._cold(like, run).model)

    def _cold(self, like: Model, run: Run) -> Any:
        trials = for_trials(self.method, self.sample.count)
        return trials.fit(self.sample, like.n_components, Fitting(run.rng))

    def best_fit(self, start: Model, rest: Study[Model], run: Run) -> Model:
        """A fit from scratch is poor if it fits worse, or fits noise and so fails on the rest."""
        cold = self._cold(start, run)
        found: Model = cold.model
        if not (start.has_likelihood and self.method.refine):
            return found
        warm = self.refit(start, run)
        is_better = found.log_likelihood(self.sample) >= warm.log_likelihood(self.sample)
        return found if is_better and not cold.unstable and rest.fits_as_well(found, warm) else warm

    def other_optima(self, fit: Model, run: Run) -> Iterable[Model]:
        return self.bootstrap.near_optima

    def fits_as_well(self, other: Model, fit: Model) -> bool:
        return fits_as_well(other, fit, self.sample)

    def lacking(self, fit: Model, other: Model) -> tuple[int, ...]:
        return self.bootstrap._lacking(fit, other)

    def halves(self, fit: Model, rng: np.random.Generator) -> Sequence[Part[Model]]:
        return [Part(replace(self, sample=half), fit) for half in self.sample.halves(rng)]

    def held_out(self, fits: Sequence[Model], unseen: Sequence[Study[Model]], run: Run) -> float:
        pairs = zip(fits, cast(Sequence[LatentStudy], unseen), strict=True)
        return float(np.mean([held_out_score(fit, study.sample) for fit, study in pairs]))

    def shares(self, fit: Model) -> HostArray:
        return fit.shares

    def congruences(self, fit: Model, other: Model) -> HostArray:
        return congruences(fit, other, self.sample)

    def influence(self, fit: Model) -> Influence:
        losses, amounts, leverage = influence(fit, self.data)
        residual = _standardized(losses, amounts)
        is_named = isinstance(self.names, pd.Index) and len(self.names) == len(residual)
        stands_out = residual > max(tail_limit(residual[amounts > 0]), 3)
        return Influence(residual, leverage, stands_out, self.names if is_named else None)

    def checks(self, fit: Model, run: Run) -> Iterable[Check]:
        return checks_of_fit(fit, self.sample, run.rng)

    def notes(self, fit: Model, rivals: Sequence[Model]) -> Iterable[str]:
        yield from map(str, self.method.faults(fit))
        if (used := self.sample.count) < (count := self.data.count):
            yield f"The refits and the checks used {used:,.0f} of the {count:,.0f} samples."

    def published(self, fit: Model) -> tuple[Any, float]:
        score = fit.log_likelihood(self.sample) if fit.has_likelihood else np.nan
        return with_model(self.estimator, fit), score


def _standardized(losses: HostArray, amounts: HostArray) -> HostArray:
    """Return how many deviations each loss lies above those of samples with as many values."""
    excess = losses - amounts * losses.sum() / amounts.sum()
    terms = np.column_stack([amounts, amounts**2])
    # Absolute values, so that the outliers themselves hardly widen the scale.
    variances = terms @ nnls(terms, np.minimum(excess**2, np.quantile(excess**2, 0.99)))[0]
    return np.asarray(excess / (np.sqrt(variances) + 1e-12 * np.abs(losses).max() + 1e-300))
