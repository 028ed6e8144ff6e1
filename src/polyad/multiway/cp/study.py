"""One tensor and the options of `decompose`, as a study."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from itertools import chain
from typing import Any, Self

import numpy as np

from polyad.algebra.cp import CP, join_terms, select_terms, squared_norm
from polyad.algebra.namespace import HostArray
from polyad.inputs.checked import Input
from polyad.multiway.cp.checks import checks_of_fit, noise_caveat
from polyad.multiway.cp.held_out import hidden_deviance
from polyad.multiway.cp.preprocessing import Preprocessing
from polyad.multiway.cp.problem_study import ProblemStudy
from polyad.solvers.base import Fit, Run
from polyad.solvers.ridge import held_out_ridge, with_ridge
from polyad.solvers.search.judge import is_exact
from polyad.tensors.labelled import Axis, index_of
from polyad.trust.study import Check, Influence, Part
from polyad.trust.tensor_study import live_congruences

_FEWEST_TO_SPLIT = 10
"""Halves of fewer samples than this seldom hold every component."""

_TIE_DEVIATIONS = 2.0
"""A rival whose loss is within this many standard deviations of the fit's may be the true one."""


@dataclass(frozen=True, kw_only=True, eq=False)
class CPStudy(ProblemStudy):
    """A checked call.

    Attributes
    ----------
    data : Input
        The way back from the problem's tensor to the caller's.
    options : dict
        The arguments that state the model, as plain values that can be saved.
    preprocessing : Preprocessing or None
        What was done to the tensor before it was checked.
    """

    data: Input
    options: dict[str, Any]
    preprocessing: Preprocessing | None = None

    @property
    def axis(self) -> Axis:
        return Axis(self.data.axes[self.mode].name)

    @property
    def scale(self) -> float:
        return self.data.scale

    @property
    def held_out_measure(self) -> str:
        is_squares = self.problem.loss.is_least_squares
        return "relative error" if is_squares else "root of the relative deviance"

    @property
    def units(self) -> float:
        """What turns a deviance of the problem into one of the caller's tensor."""
        scales = [self.data.scale] * self.problem.loss.degree
        return math.prod(scales, start=self.data.weight_scale or 1.0)

    @property
    def whole_modes(self) -> set[int]:
        """The modes that cannot be split in halves."""
        shapes, tied = self.options["constraints"] or {}, self.problem.tied_modes
        smooth = [mode for mode, shape in shapes.items() if shape == "smooth"]
        return {*chain(*tied), *smooth, *(self.options.get("known") or ())}

    def at(self, size: int, run: Run) -> Self:
        """Replace `ridge="auto"` by the number that predicts held-out entries best at this rank."""
        problem = self.of_rank(size)
        if self.options["ridge"] != "auto":
            return replace(self, problem=problem)
        ridge = held_out_ridge(problem, run)
        options = self.options | {"ridge": ridge}
        return replace(self, problem=with_ridge(problem, ridge), options=options)

    def for_halves(self) -> "CPStudy":
        """Split the first mode with enough slices, trying the samples' first; or the longest."""
        if not self.data.is_measured:
            raise ValueError("validate needs a measured tensor, not a moment or a CP model")
        shape, whole = self.problem.tensor.shape, self.whole_modes
        modes = [j for j in (self.mode, *range(len(shape))) if j not in whole and shape[j] > 1]
        if not modes:
            return _Entries(**{f.name: getattr(self, f.name) for f in fields(CPStudy)})
        return replace(self, mode=max(modes, key=lambda j: min(shape[j], _FEWEST_TO_SPLIT)))

    def unseen_deviance(self, fit: Fit, run: Run) -> float:
        return hidden_deviance(self.problem, fit, self.mode)

    def fits_as_well(self, other: Fit, fit: Fit) -> bool:
        """Without samples, go by the size of the noise if the residual looks like noise."""
        problem = self.problem
        if self.has_samples:
            return super().fits_as_well(other, fit)
        is_measured = problem.loss.is_least_squares and not self.data.noise_caveat
        if not is_measured or is_exact(problem, fit) or noise_caveat(problem, fit):
            return super().fits_as_well(other, fit) or is_exact(problem, other)
        # Noise of deviation σ changes the difference of the squared errors by 2σ|model - rival|.
        difference = join_terms(fit.cp, CP(-other.cp.weights, other.cp.factors))
        deviation = 2 * math.sqrt(self.variance(fit) * squared_norm(difference) * problem.fraction)
        return other.error**2 - fit.error**2 <= _TIE_DEVIATIONS * deviation

    def examined_samples(self, fit: Fit, run: Run) -> Influence:
        """A sample that was never observed has NaN."""
        found = super().examined_samples(fit, run)
        index = index_of(self.data.axes[self.mode], self.data.shape[self.mode])

        def placed(values: HostArray, blank: float = math.nan) -> HostArray:
            full = np.full(len(index), blank, values.dtype)
            full[self.data.kept[self.mode] if self.data.kept else slice(None)] = values
            return full

        residual, leverage = placed(found.residual * self.units), placed(found.leverage)
        return Influence(residual, leverage, placed(found.stands_out, False), index)

    def checks(self, fit: Fit, run: Run) -> Iterable[Check]:
        return checks_of_fit(self.problem, fit, self.data.axes)

    def notes(self, fit: Fit, rivals: Sequence[Fit]) -> Iterable[str]:
        split = self.for_halves()
        if not self.has_samples:
            advice = " If another mode holds the samples, give sample_mode."
            yield f"The halves are of {split.axis.name}.{advice * (split.axis != _Entries.axis)}"
        elif split.axis != self.axis:
            yield (
                f"The halves are of {split.axis.name}, since {self.count} samples are too few "
                "to split. They do not show what other samples would give."
            )
        if rivals and self.cost(rivals[0]) < self.cost(fit):
            yield (
                "The first rival fits better. Fit again with another random_state, or in Python "
                "with its model as init."
            )

    def widened(self, factors: list[HostArray]) -> list[HostArray]:
        return self.data.with_all_rows(factors)

    def published_size(self, fit: Fit) -> int:
        return sum(self.data.shape) * fit.cp.rank

    def published(self, fit: Fit) -> tuple[CP, float]:
        return self.data.widened(fit.cp), self.relative(fit.error)


class _Entries(CPStudy):
    """A tensor whose modes are all tied to others, so that only its entries can be split."""

    axis = Axis("the entries")

    def halves(self, fit: Fit, rng: np.random.Generator) -> Sequence[Part[Fit]]:
        start = fit._replace(cp=select_terms(fit.cp, np.flatnonzero(fit.cp.weights)), search=None)
        problem = self.of_rank(start.cp.rank)
        folds = problem.entries.folds(2, rng, problem.tied_modes)
        objective = problem.objective._replace(penalty=problem.objective.penalty / 2)
        problem = replace(problem, objective=objective, init=None)
        return [Part(replace(self, problem=problem.on_entries(folds == j)), start) for j in (0, 1)]

    def congruences(self, fit: Fit, other: Fit) -> HostArray:
        return live_congruences(fit.cp, other.cp)

    def unseen_deviance(self, fit: Fit, run: Run) -> float:
        return self.problem.error_of(fit.cp) ** 2
