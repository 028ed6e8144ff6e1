"""Fit a given number of components, or choose it."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from polyad.data.table import Data
from polyad.latent.base import Effort, Fitted, Fitting, Method, Model, criteria
from polyad.trust.sizes import Criterion, choose_size

_TRIAL_GAIN = 0.01
"""A trial ends when a step gains fewer nats than this, which could not change the choice."""
_TRIAL_STEPS = 150
"""Superfluous components converge slowly, and by then have gained nearly all that they will."""
_EXCEEDANCES = 10
"""A bootstrap test ends once this many draws have beaten the data. Its p-value is then good to
30%, and too large for more draws to change the conclusion (Besag and Clifford, 1991)."""
_ON_TIES = (
    "Some components sit on tied values, where their variances are only those of rounding. If the "
    "values are categories, use LatentClassModel or CategoricalHMM."
)


class Candidates(NamedTuple):
    """Rising numbers of components, and the most draws of each one's likelihood-ratio test."""

    counts: Sequence[int]
    n_bootstrap: int = 0


def learn(method: Method, data: Data, k: int | Candidates | None, run: Fitting) -> Fitted:
    """Fit k components, or choose their number. Keep what the certificate will need of the data."""
    if isinstance(k, Candidates):
        fitted = _compare(method, data, k, run)
    else:
        fitted = _choose(method, data, run) if k is None else _fit_given(method, data, k, run)
    return replace(
        fitted,
        doubts=(*fitted.doubts, *method.doubts(fitted, data, run)),
        errors=method.errors(fitted.model, data),
        sample=data.subsample(fitted.model.replicate_size, run.rng),
    )


def _fit_given(method: Method, data: Data, k: int, run: Fitting) -> Fitted:
    """Fit k components. Tied values are taken for clusters only where there are no k others."""
    if k == 1:
        return replace(method, on_ties=True).fit(data, k, run)
    fitted = method.fit(data, k, run)
    is_free = method.refine and getattr(data, "labels", None) is None
    if not is_free or fitted.need_of_ties == "none":
        return fitted
    if fitted.need_of_ties == "possible":
        fewer = for_trials(replace(method, init=None), data.count).fit(data, k - 1, run.inner())
        if criteria(fitted.model, data)["aic"] <= criteria(fewer.model, data)["aic"]:
            return fitted
    tied = replace(method, on_ties=True).fit(data, k, run.inner())
    gain = tied.model.log_likelihood(data) - fitted.model.log_likelihood(data)
    if tied.need_of_ties == "clear" or gain < tied.model.n_parameters:
        return fitted
    return replace(tied, doubts=(*tied.doubts, _ON_TIES))


def _choose(method: Method, data: Data, run: Fitting) -> Fitted:
    seed = int(run.rng.integers(2**63))
    chosen = method.choose(data, run)
    most = min(max(int(data.count) // 2, 1), method.most_components(data))
    k, rows = chosen or choose_size(_LeastBIC(method, data, run, seed), most)
    fitted = method.fit(data, k, run.inner([seed, k]))  # the trial again, taken to its end
    if not chosen:  # so that the table shows the fit that is published
        rows = [method.criteria(fitted, data) if row["n_components"] == k else row for row in rows]
    return replace(fitted, selection=rows)


def _compare(method: Method, data: Data, candidates: Candidates, run: Fitting) -> Fitted:
    """Return the best of the whole fits at some numbers of components, with their criteria."""
    seed, counts = int(run.rng.integers(2**63)), candidates.counts
    if chosen := method.choose_among(data, counts, run):
        if candidates.n_bootstrap:
            raise ValueError("this model is not chosen by its likelihood, so it has no such test")
        k, table = chosen
        return replace(method.fit(data, k, run.inner([seed, k])), selection=table)
    fits: dict[int, Fitted] = {}

    def fit(k: int) -> Fitted:
        if k not in fits:
            run.say(f"fitting {k} components")
            fits[k] = replace(method, effort=Effort.TABULATED).fit(data, k, run.inner([seed, k]))
        return fits[k]

    rows = {k: method.criteria(fit(k), data) for k in counts}
    for k in counts if candidates.n_bootstrap else ():
        rows[k]["blrt_p_value"] = math.nan
        if k > 1:
            models, inner = (fit(k - 1).model, fit(k).model), run.inner([seed, k, 1])
            p_value = likelihood_ratio_test(method, data, *models, candidates.n_bootstrap, inner)
            rows[k]["blrt_p_value"] = p_value
    best = fit(min(rows, key=lambda k: _deciding_bic(rows[k])))
    others = [k for k in counts if fit(k) is not best and not fit(k).last_stage.converged]
    if others:
        listed = ", ".join(map(str, others))
        doubt = f"The fits of {listed} components had not converged. Raise max_iter or `tol`."
        best = replace(best, doubts=(*best.doubts, doubt))
    return replace(best, selection=list(rows.values()))


def likelihood_ratio_test(
    method: Method, data: Data, fewer: Model, more: Model, draws: int, run: Fitting
) -> float:
    """Return how often data drawn from `fewer` gains as much from the components of `more`.

    The ratio has no χ² distribution in a mixture, so its own is simulated (McLachlan, 1987).
    """
    observed = more.log_likelihood(data) - fewer.log_likelihood(data)
    trials, exceedances = for_trials(method, data.count), 0
    for draw in range(1, draws + 1):
        run.say(f"testing {more.n_components} components: draw {draw} of at most {draws}")
        inner, drawn = Fitting(run.rng), fewer.simulate_like(data, run.rng)
        null = trials.refit(drawn, fewer, inner).model
        alternative = trials.fit(drawn, more.n_components, inner).model
        gain = alternative.log_likelihood(drawn) - null.log_likelihood(drawn)
        exceedances += int(gain >= observed - _TRIAL_GAIN)
        if exceedances == _EXCEEDANCES:
            return exceedances / draw
    return (exceedances + 1) / (draws + 1)


def _deciding_bic(row: dict[str, Any]) -> float:
    """Return the BIC, or with sampling weights the one that allows for their design effect."""
    return float(row.get("design_bic", row["bic"]))


def for_trials(method: Method, count: float) -> Method:
    """Return a method that stops once its likelihood is good enough to compare."""
    loose = method.with_tolerance(_TRIAL_GAIN, count)
    return replace(
        loose, tol=max(loose.tol, method.tol), max_iter=min(method.max_iter, _TRIAL_STEPS)
    )


class _LeastBIC(Criterion):
    def __init__(self, method: Method, data: Data, run: Fitting, seed: int) -> None:
        self.method, self.data, self.run = for_trials(method, data.count), data, run
        self.seed, self.confirmed = seed, {1}
        self.rows: dict[int, dict[str, Any]] = {}
        self.scores = {}

    def add(self, k: int) -> None:
        self._enter(replace(self.method, effort=self.method.least_effort), k)

    def confirm(self, k: int) -> bool:
        was_rough = self.method.refine and self.method.least_effort < self.method.effort
        if is_new := was_rough and k not in self.confirmed:
            self.confirmed.add(k)
            self._enter(self.method, k)
        return is_new

    def _enter(self, method: Method, k: int) -> None:
        row = method.criteria(method.fit(self.data, k, self.run.inner([self.seed, k])), self.data)
        self.rows[k] = min(row, self.rows.get(k, row), key=_deciding_bic)
        self.scores[k] = -_deciding_bic(self.rows[k])
        self.run.say(f"{k} components: BIC {self.rows[k]['bic']:.1f}")

    def row(self, k: int) -> dict[str, Any]:
        return self.rows[k]
