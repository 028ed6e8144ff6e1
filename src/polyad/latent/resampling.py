"""Error bars from refits to resamples of the data, and the components that they leave in doubt."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from polyad.algebra.caching import cached_property
from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.algebra.products import unit_columns
from polyad.certificates.robustness import UNCOVERED, uncovered_components
from polyad.latent.base import Fitted, Fitting, Method, Model, closest_pair, criteria
from polyad.latent.selection import for_trials
from polyad.latent.study import LatentStudy
from polyad.solvers.base import Run
from polyad.trust.refits import Refit, refits
from polyad.trust.rivals import rivals_among
from polyad.trust.runs import each
from polyad.trust.study import Part

REFITS = 24
"""Their spread is good to 15%, and Student's t allows for the rest."""

_REFIT_GAIN = 2e-3
"""A refit goes on until a step gains fewer nats. One that stopped early would understate errors."""
_LENGTH_DEVIATIONS = 1.7
"""About 95% of the lengths of Gaussian errors lie within this many deviations above their mean."""
_FEWEST_SAMPLES = 5
"""Resampling cannot measure the error of a component that holds fewer samples."""
_CLEAR = 8.0
"""Components that are this many radii apart, and as far from vanishing, need no further test."""
_NOISE_GAIN = 1.25
"""The nats that a search of noise gains for each parameter: over twice what a χ² would say."""
_SAME_COMPONENT = 0.2
"""A rival shares a component if its own lies within this share of the way to the next one."""
_SEARCHES = 3
"""If a direction is free, one search may end near the fit by chance, but not all."""
_SAMPLES_A_PARAMETER = 10
"""A quarter of the data is searched by itself if it has this many samples for each parameter."""


class ModelSpread(NamedTuple):
    """The half-widths of 95% intervals by parameter, and the reasons to doubt some components."""

    bars: dict[str, Any]
    unstable: dict[int, str]
    is_simulated: bool


class Optima(NamedTuple):
    """The fields of a `LatentStudy` that refits give."""

    reach: HostArray
    optima: list[Model]


class Bootstrap:
    """Refits to resamples of the fit's own sample or, if it has none, of data drawn from it.

    The sample may be smaller than the data. Spreads are then scaled by the root of the ratio.
    """

    def __init__(self, method: Method, fitted: Fitted, run: Run) -> None:
        model: Model = fitted.model
        self.fitted, self.run = fitted, run
        size = max(round(min(model.count, model.replicate_size)), 2)
        self.sample = fitted.sample or model.simulate(size, run.rng)
        self.scale = math.sqrt(self.sample.variance_share(model.count))
        patient = method.with_tolerance(_REFIT_GAIN, self.sample.count)
        self.method = replace(patient, tol=min(patient.tol, method.tol))
        self.study = LatentStudy(method, self.sample, patient=self.method, scale=self.scale)
        self.centre = self.study.refit(model, run)
        self.replicates = each(self._replicate, range(REFITS), run, "error bars: refit", True)
        self.study = replace(
            self.study, reach=np.maximum(self.radii / self.scale, _SAME_COMPONENT * self.gaps)
        )

    def spread(self) -> ModelSpread:
        """Return the bars, and the first reason to doubt each component that has one."""
        model, unstable = self.fitted.model, dict(self.fitted.unstable)
        bars = each_array(self._half_width, *(other.parameters() for other in self.replicates))
        if self.fitted.sample and self.sample.count == model.count:
            # The refits vary about the optimum, of which the fit may have stopped short.
            ends = model.parameters(), self.centre.parameters()
            bars = each_array(lambda bar, fit, optimum: bar + np.abs(fit - optimum), bars, *ends)
        for wider in self._across_optima():
            bars = longer(wider, bars)
        for components, reason in self._doubts():
            unstable = dict.fromkeys(map(int, components), reason) | unstable
        return ModelSpread(model.widened(bars), unstable, self.fitted.sample is None)

    @cached_property
    def radii(self) -> HostArray:
        """How far each component may be from the true one, in the units of `Model.distances`."""
        return self._radii([np.diag(self.centre.distances(other)) for other in self.replicates])

    @cached_property
    def gaps(self) -> HostArray:
        """Each component's distance to the nearest other."""
        distances = self.centre.distances(self.centre)
        return np.asarray((distances + np.diag(np.full(len(distances), np.inf))).min(axis=1))

    @cached_property
    def parts(self) -> list[Refit[Model]]:
        """Fits to four quarters of the sample or, if those would be too small, to four halves.

        A refit stays in its basin, so it never meets the optimum that new data might prefer. A
        quarter differs from the whole by about two standard errors, as far as a bar must reach.
        """
        centre, sample, rng = self.centre, self.sample, self.run.rng
        is_comparable = centre.has_likelihood and self.method.refine and self.fitted.sample
        if not is_comparable or not 1 < centre.n_components < sample.count / _FEWEST_SAMPLES / 2:
            return []
        self.run.say("error bars: looking for other optima")
        parts = list(sample.halves(rng))
        if self._has_quarters:
            parts = [quarter for half in parts for quarter in half.halves(rng)]
        else:
            parts += sample.halves(rng)
        studies = [replace(self.study, sample=part, whole=sample) for part in parts]
        count = len(parts)
        return refits(self.study, lambda j: Part(studies[j], centre), count, count, self.run)

    @cached_property
    def optima(self) -> Optima:
        """The optima that fit about as well: those of the search, and those of new searches."""
        k, run = self.centre.n_components, self.run
        starts = [*self.fitted.rivals, *(part.rival.fit for part in self.parts if part.rival)]
        if k > 1 and not self.parts:
            starts += each(self._searched, range(_SEARCHES), run, "error bars: search", True)
        fits = [self.method.refit(self.sample, start, Fitting(run.rng)) for start in starts]
        sound = [fit.model for fit in fits if k > 1 and not fit.unstable]
        near = [model for model in sound if self.study.fits_as_well(model, self.centre)]
        return Optima(self.study.reach, near)

    @property
    def _has_quarters(self) -> bool:
        return bool(self.sample.count >= 4 * _SAMPLES_A_PARAMETER * self.centre.n_parameters)

    def _replicate(self, _: int, run: Run) -> Model:
        return replace(self.study, sample=self.sample.resample(run.rng)).refit(self.centre, run)

    def _searched(self, _: int, run: Run) -> Model:
        study = replace(self.study, sample=self.sample.resample(run.rng))
        model: Model = study.trial(self.centre.n_components, run).model
        return model

    def _half_width(self, *values: Any) -> Any:
        return stdtrit(REFITS - 1, 0.975) * self.scale * np.std(values, axis=0, ddof=1)

    def _spread_of_parts(self, centre: HostArray, *cold: HostArray) -> HostArray:
        scale = 3**-0.5 if self._has_quarters else 1.0  # to an error of the fit to the whole sample
        spread = scale * np.sqrt(np.mean((np.array(cold) - centre) ** 2, axis=0))
        return np.asarray(stdtrit(REFITS - 1, 0.975) * self.scale * spread)

    def _across_optima(self) -> Iterator[dict[str, Any]]:
        """Yield bars that reach the other optima, of the whole sample and of its parts."""
        matched, own = self.centre.matched, self.centre.matched(self.centre)
        for other in self.optima.optima:
            yield each_array(lambda a, b: np.abs(a - b), own, matched(other))
        pairs = [
            (matched(warm), matched(rival.fit if rival else warm)) for warm, rival in self.parts
        ]
        if any(part.rival for part in self.parts):
            for pair in pairs:
                yield each_array(lambda a, b: self.scale * np.abs(a - b), *pair)
            yield each_array(self._spread_of_parts, own, *(best for _, best in pairs))

    def _radii(self, lengths: Any) -> HostArray:
        radii = np.mean(lengths, axis=0) + _LENGTH_DEVIATIONS * np.std(lengths, axis=0, ddof=1)
        return np.asarray(self.scale * radii)

    def _doubts(self) -> Iterator[tuple[Iterable[int], str]]:
        model: Model = self.fitted.model
        few = model.sizes < _FEWEST_SAMPLES
        yield np.flatnonzero(few), f"there are under {_FEWEST_SAMPLES} samples to go by"
        if model.n_components == 1:
            return
        bars = self._half_width(*(other.strengths for other in self.replicates))
        errors = np.maximum(
            bars / (np.abs(model.strengths) + 1e-300), 2 * self.radii / (self.gaps + 1e-300)
        )
        is_clear = errors.max() * _CLEAR < 1
        if model.has_too_many_components() or (not is_clear and self._fewer_would_do()):
            pair = closest_pair(model.distances(model))[1]
            yield pair, "fewer components would fit about as well; try n_components='auto'"
        yield np.flatnonzero(~(bars < np.abs(model.strengths))), "the error bars reach zero"
        yield np.flatnonzero(~(errors < 1)), "the error bars reach another component"
        yield (
            np.flatnonzero(self.radii > model.widest),
            "other samples would give a clearly different direction",
        )
        yield model.inseparable(self.sample), "used together so often that other mixes would do too"
        for rival in rivals_among(self.study, self.centre, self.optima.optima, self.run):
            yield rival.lacks, "another optimum fits about as well, and differs there"
        yield self._uncovered(), UNCOVERED

    def _uncovered(self) -> tuple[int, ...]:
        """Return the components whose bars reach a moment that is not proved unique."""
        centre = self.centre
        if not (views := centre.views(centre)) or (self.method.refine and centre.theorem()):
            return ()
        units = [unit_columns(view)[0] for view in views]
        moves = [
            [
                np.linalg.norm(unit_columns(view)[0] - unit, axis=0)
                for view, unit in zip(centre.views(other), units, strict=True)
            ]
            for other in self.replicates
        ]
        # Noise in any one view can hold two components apart, so all the radii must hold at once.
        jointly = ndtri(0.025 / len(views)) / ndtri(0.025)
        return uncovered_components(CP(centre.shares, units), jointly * self._radii(moves))

    def _fewer_would_do(self) -> bool:
        """Whether k components gain no more over k - 1 than they would on noise."""
        is_labelled = getattr(self.sample, "labels", None) is not None
        if is_labelled or not (self.centre.has_likelihood and self.centre.has_free_size):
            return False
        k, rows = self.centre.n_components, self.fitted.selection if self.method.refine else ()
        pair = [row for row in rows if row["n_components"] in (k - 1, k) and "bic" in row]
        is_known = len(pair) == 2  # from the choice of k, on all the data
        fewer, more = pair if is_known else self._with_one_fewer()
        gain = more["log_likelihood"] - fewer["log_likelihood"]
        extra = max(more["n_parameters"] - fewer["n_parameters"] - self.centre.n_unmeasured, 1)
        # Data drawn from the fit has what the fit made of the noise, and noise of its own too.
        by_chance = _NOISE_GAIN * extra * (1 if is_known or self.fitted.sample else 2)
        return bool(gain / self.sample.design_effect <= by_chance + 3 * math.sqrt(extra))

    def _with_one_fewer(self) -> list[dict[str, Any]]:
        """Return the rows that a choice between k - 1 and k would have on the sample."""
        self.run.say("error bars: trying one component fewer")
        trials, run = for_trials(self.study.method, self.sample.count), Fitting(self.run.rng)
        method = replace(trials, refine=True, init=None)
        more = method.refit(self.sample, self.centre, run)
        fewer = method.fit(self.sample, self.centre.n_components - 1, run)
        return [criteria(fit.model, self.sample) for fit in (fewer, more)]


def longer(some: dict[str, Any], bars: dict[str, Any]) -> dict[str, Any]:
    """Return `bars`, or the bars of `some` of the parameters wherever those are longer."""
    return {name: each_array(np.maximum, some.get(name, own), own) for name, own in bars.items()}


def each_array(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply a function to the arrays that have the same place in some sets of parameters."""
    if isinstance(first, dict):
        return {
            name: each_array(function, *(one[name] for one in (first, *others))) for name in first
        }
    if isinstance(first, list):
        return [each_array(function, *arrays) for arrays in zip(first, *others, strict=True)]
    return function(first, *others)
