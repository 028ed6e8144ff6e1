"""A latent-variable model and its data, as the drivers of `trust` ask about them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import numpy as np
from scipy.optimize import linear_sum_assignment, nnls

from polyad.algebra.namespace import HostArray
from polyad.latent.base import Fitted, Fitting, Method, Model
from polyad.latent.selection import for_trials
from polyad.solvers.base import Run
from polyad.trust.outliers import tail_limit
from polyad.trust.rivals import may_be_chance
from polyad.trust.study import Check, Influence, Part, Study

_TIED_NATS = 2.0
"""An optimum within this of the best lies in the 95% likelihood region of even one parameter."""


@dataclass(frozen=True, eq=False)
class LatentStudy(Study[Model]):
    """Refits and checks use a `sample` in memory.

    Attributes
    ----------
    reach : array of shape (k,) or float
        How far a component's partner in another optimum may lie, and still be the same one.
    optima : sequence of Model
        The other optima that are known to fit about as well.
    patient : Method or None
        The method of refits, if they must go on for longer.
    whole : Data or None
        The sample that this one is a part of. It judges rivals, since an optimum that only fits
        the noise of a part loses on the rest.
    scale : float
        Turns an error of a fit to the whole sample into that of the fit to all the data.
    data, names : Data and Index, or None
        All samples, among which outliers are sought.
    publish : callable
        Returns a model as the caller knows it.
    """

    method: Method
    sample: Any
    reach: Any = 0.0
    optima: Sequence[Model] = ()
    patient: Method | None = None
    whole: Any = None
    scale: float = 1.0
    data: Any = None
    names: Any = None
    publish: Callable[[Model], Any] = lambda model: model

    same_component: ClassVar[float] = 0.9
    """Below that of loadings, since memberships vary more than the parameters behind them."""

    @property
    def held_out_measure(self) -> str:
        return self.method.held_out_measure

    def refit(self, start: Model, run: Run) -> Model:
        method = self.patient or self.method
        return cast(Model, method.refit(self.sample, start, Fitting(run.rng)).model)

    def search(self, like: Model, run: Run) -> Model | None:
        """A fit with a collapsed component is no optimum."""
        fitted = self.trial(like.n_components, run)
        return None if fitted.unstable else fitted.model

    def trial(self, k: int, run: Run) -> Fitted:
        """Fit from scratch, well enough to compare."""
        return for_trials(self.method, self.sample.count).fit(self.sample, k, Fitting(run.rng))

    def best_fit(self, start: Model, rest: Study[Model], run: Run) -> Model:
        """A fit from scratch is poor if it fits worse, or fits noise and so fails on the rest."""
        if not (start.has_likelihood and self.method.refine):
            return cast(Model, self.trial(start.n_components, run).model)
        cold, warm = self.search(start, run), self.refit(start, run)
        if not cold or cold.log_likelihood(self.sample) < warm.log_likelihood(self.sample):
            return warm
        return cold if rest.fits_as_well(cold, warm) else warm

    def other_optima(self, fit: Model, run: Run) -> Iterable[Model]:
        return self.optima

    def fits_as_well(self, other: Model, fit: Model) -> bool:
        """Vuong's test, for weights and chains too. Without a likelihood, any optimum counts."""
        if not other.has_likelihood:
            return True
        data = self.whole or self.sample
        losses = fit.log_likelihoods(data) - other.log_likelihoods(data)
        total, deviation = data.total_and_deviation(losses)
        return may_be_chance(total - _TIED_NATS * self.scale**2, deviation * self.scale, data.count)

    def lacking(self, fit: Model, other: Model) -> tuple[int, ...]:
        distances = fit.distances(other)
        matched = distances[linear_sum_assignment(distances)]
        return tuple(np.flatnonzero(matched > self.reach).tolist())

    def halves(self, fit: Model, rng: np.random.Generator) -> Sequence[Part[Model]]:
        return [Part(replace(self, sample=half), fit) for half in self.sample.halves(rng)]

    def held_out(self, fits: Sequence[Model], unseen: Sequence[Study[Model]], run: Run) -> float:
        pairs = zip(fits, cast(Sequence[LatentStudy], unseen), strict=True)
        return float(
            np.mean([self.method.held_out_score(fit, study.sample) for fit, study in pairs])
        )

    def shares(self, fit: Model) -> HostArray:
        return fit.shares

    def congruences(self, fit: Model, other: Model) -> HostArray:
        return fit.congruences(other, self.sample)

    def influence(self, fit: Model) -> Influence:
        losses, amounts, leverage = self.method.influence(fit, self.data)
        residual = _standardized(losses, amounts)
        stands_out = residual > max(tail_limit(residual[amounts > 0]), 3)
        return Influence(residual, leverage, stands_out, self.names)

    def checks(self, fit: Model, run: Run) -> Iterable[Check]:
        return self.method.checks(fit, self.sample, run.rng)

    def notes(self, fit: Model, rivals: Sequence[Model]) -> Iterable[str]:
        yield from map(str, self.method.faults(fit))
        if (used := self.sample.count) < (count := self.data.count):
            yield f"The refits and the checks used {used:,.0f} of the {count:,.0f} samples."

    def published(self, fit: Model) -> tuple[Any, float]:
        score = fit.log_likelihood(self.sample) if fit.has_likelihood else np.nan
        return self.publish(fit), score


def _standardized(losses: HostArray, amounts: HostArray) -> HostArray:
    """Return how many deviations each loss lies above those of samples with as many values."""
    excess = losses - amounts * losses.sum() / amounts.sum()
    terms = np.column_stack([amounts, amounts**2])
    # Absolute values, so that the outliers themselves hardly widen the scale.
    variances = terms @ nnls(terms, np.minimum(excess**2, np.quantile(excess**2, 0.99)))[0]
    return np.asarray(excess / (np.sqrt(variances) + 1e-12 * np.abs(losses).max() + 1e-300))
