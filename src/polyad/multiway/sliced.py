"""What the least-squares models of one tensor share: its study, and its result."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.namespace import HostArray, is_complex, to_host
from polyad.inputs.again import given_again
from polyad.inputs.checked import Input
from polyad.inputs.given import Given, given
from polyad.inputs.modes import modes_of
from polyad.inputs.prepare import prepare
from polyad.multiway.fitting import limit_warnings
from polyad.multiway.momentum import EXACT, SweptFit
from polyad.multiway.projection import Residuals, sample_table, with_diagnostics
from polyad.multiway.residuals import mean_losses, pair_table, two_modes
from polyad.multiway.result import TensorResult
from polyad.solvers.base import Run, Status
from polyad.solvers.terms import CLIMBS, rank1_updates
from polyad.tensors.base import Tensor
from polyad.tensors.labelled import Axis
from polyad.tensors.weighted import slice_counts
from polyad.trust.findings import Findings
from polyad.trust.runs import start_run
from polyad.trust.study import Check, Part
from polyad.trust.tensor_study import TensorStudy

if TYPE_CHECKING:
    import pandas as pd

F = TypeVar("F", bound=SweptFit[Any])

_POWER_ROUNDS = 15

NOISE_SLACK = 1.5
"""The strongest pattern of pure noise has up to this multiple of its expected size."""


class SweptStudy(TensorStudy[F]):
    """A least-squares model that the sweeps of `momentum.py` fit."""

    @property
    def is_threaded(self) -> bool:
        return False  # small fits hold the interpreter, and large ones spread over BLAS's threads

    def seen_optima(self, fit: F) -> Sequence[F]:
        return fit.others  # type: ignore[return-value]

    def noise_level(self, fit: F) -> float:
        """Return the deviation of the noise, or that of rounding if the fit is exact."""
        return math.sqrt(max(self.variance(fit), EXACT * self.null_error**2 / self.equations))


def read(tensor: Given, sample_mode: Any, whole_modes: Sequence[int] = ()) -> dict[str, Any]:
    """Check a tensor, and return the fields that every `SlicedStudy` has."""
    data = prepare(tensor, 1, whole_modes=whole_modes)
    if not data.is_measured or is_complex(data.tensor.prototype):
        raise TypeError("this model needs an array of real numbers; decompose takes other tensors")
    (along,) = modes_of([0 if sample_mode is None else sample_mode], data.axes, "sample_mode")
    has_samples = sample_mode is not None
    options = {"sample_mode": along if has_samples else None, "absent": tensor.absent}
    fields = {"data": data, "tensor": data.tensor, "along": along, "has_samples": has_samples}
    return fields | {"options": options}


@dataclass(frozen=True, kw_only=True, eq=False)
class SlicedStudy(SweptStudy[F]):
    """The slices of `tensor` along one mode: all that `data` has, or some."""

    data: Input
    tensor: Tensor
    along: int
    options: dict[str, Any]

    @abstractmethod
    def scored(self, fit: F, run: Run) -> F:
        """Fit these samples on the loadings of a fit to others."""

    @abstractmethod
    def scores(self, fit: F) -> HostArray:
        """Return the `(n, R)` scores of the samples, in the units of `tensor`."""

    @abstractmethod
    def as_fit(self, model: Any) -> F:
        """Return a model in the caller's units as a start in those of `tensor`."""

    def restored(self, model: Any, status: Status) -> F:
        """Return a published model as a fit."""
        kept = self.data.kept or [np.arange(n) for n in self.data.shape]
        fit = self.as_fit(model.take(kept))
        error = math.sqrt(max(self.losses(fit).sum(), 0.0))
        return replace(
            fit, relative_error=self.relative(error), status=status, norm=self.null_error
        )

    @property
    def axis(self) -> Axis:
        name, labels = self.data.axes[self.along]
        if self.data.kept is None:
            return Axis(name, labels)
        kept = self.data.kept[self.along]
        return Axis(name, kept if labels is None else labels[kept])

    @cached_property
    def counts(self) -> HostArray:
        return slice_counts(self.tensor, self.along)

    @property
    def null_error(self) -> float:
        return self.tensor.magnitude

    @property
    def scale(self) -> float:
        return self.data.scale

    @property
    def precision(self) -> float:
        return max(self.tensor.precision, EXACT**0.5)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape

    def part(self, fit: F, rows: HostArray) -> Part[F]:
        if not len(rows):
            raise ValueError(f"{self.axis.name} has only one sample; give another sample_mode")
        kept = [rows if j == self.along else np.arange(n) for j, n in enumerate(self.tensor.shape)]
        study = replace(self, tensor=self.tensor.take(rows, self.along))
        return Part(study, replace(fit, model=fit.model.take(kept), others=()))

    def unseen_deviance(self, fit: F, run: Run) -> float:
        scored = self.scored(fit, run)
        return self.cross_validated(scored, self.scores_a_sample(scored))

    def scores_a_sample(self, fit: F) -> int:
        """Return the number of parameters that each sample has to itself."""
        return int(self.scores(fit).shape[1])

    def structure(self, residual: Tensor, fit: F, remedy: str, run: Run) -> Iterator[Check]:
        """Check whether a rank-one term gains more from the residual than it would from noise."""
        if fit.relative_error > self.precision:
            share = self.tensor.observed / math.prod(self.tensor.shape)
            noise = share * self.variance(fit) * self.noise_gain
            found = rank1_updates(residual, residual.starts(CLIMBS, run.rng), _POWER_ROUNDS)
            yield structure_check(float(to_host(found.weights).max()) ** 2 / noise, remedy)

    def widened(self, factors: list[HostArray]) -> list[HostArray]:
        return self.data.with_all_rows(factors)

    def result_fields(
        self, fit: F, findings: Findings, warnings: Iterable[str] = ()
    ) -> dict[str, Any]:
        """Return the fields that every `SlicedResult` has."""
        data = self.data
        return {
            "relative_error": fit.relative_error,
            "status": fit.status,
            "warnings": (
                *data.warnings,
                *limit_warnings(fit.status),
                *warnings,
                *data.unseen_slices(),
            ),
            "options": self.options,
            "axes": data.axes,
            "_findings": findings,
            "_selections": data.selections,
            "_noise_level": self.noise_level(fit) * data.scale,
        }


def structure_check(ratio: float, remedy: str) -> Check:
    """Judge the residual's strongest pattern, given as a multiple of that of noise."""
    meaning = f"The residual's strongest pattern, over that of noise. If it is high, {remedy}."
    return Check("residual structure", ratio, math.nan, ratio < NOISE_SLACK, meaning)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class SlicedResult(TensorResult):
    """A model of one tensor, which can meet that tensor again, or score new slices of it."""

    axes: tuple[Axis, ...]
    _noise_level: float
    _data_arguments = ("mask",)

    @abstractmethod
    def _study(self, fields: dict[str, Any]) -> SlicedStudy[Any]:
        """Return the study that has these fields, and this model's size and options."""

    @abstractmethod
    def _scores(self) -> HostArray:
        """Return the scores of the fitted samples."""

    @property
    def _along(self) -> int:
        return int(self.options["sample_mode"] or 0)

    def _given(self, data: Any, mask: Any = None, new: int | None = None) -> Given:
        tensor = given(data, mask, absent=self.options["absent"])
        return given_again(tensor, self.axes, self._selections, new)

    def _restated(self, data: Any, run: Run, sample_mode: Any, mask: Any = None) -> Part[Any]:
        mode = self.options["sample_mode"] if sample_mode is None else sample_mode
        study = self._study(read(self._given(data, mask), mode))
        if study.data.shape != self.model.shape:
            raise ValueError(
                f"the model has shape {self.model.shape}, but the tensor has {study.data.shape}"
            )
        others = [study.restored(rival, self.status) for rival, _ in self._findings.rivals]
        return Part(study, replace(study.restored(self.model, self.status), others=others))

    def _residual_table(self, data: Any, modes: Any) -> "pd.DataFrame":
        up, across = pair = two_modes(modes, self.axes, self._along)
        study, fit = cast(Any, self._restated(data, start_run(0, None, None), up))

        def losses_of(row: HostArray, _: Tensor) -> Any:
            part, model = study.part(fit, row)
            return replace(part, along=across).losses(model) * study.data.scale**2

        return pair_table(mean_losses(study.data, up, across, losses_of), self.axes, pair)

    def project(self, new_samples: Any) -> "pd.DataFrame":
        """Score new slices along `sample_mode`, by default the first, on the other modes' factors.

        Returns a row for each: its scores, its mean squared `residual`, its `leverage`, and whether
        it is an `outlier` beside the fitted samples.
        """
        along, order = self._along, len(self.axes)
        new = self._given(new_samples, new=along)
        samples = new.axes[along] if len(new.axes) == order else Axis(self.axes[along].name)
        fields = read(new, None, range(order))
        data, tensor, wanted = fields["data"], fields["tensor"], list(self.model.shape)
        wanted[along] = data.shape[along] if len(data.shape) == order else 1
        if data.shape != tuple(wanted):
            raise ValueError(
                f"the new samples must have a shape such as {tuple(wanted)}, not {data.shape}"
            )
        rows = [np.flatnonzero(~np.isnan(factor[:, 0])) for factor in self._loadings.cp.factors]
        for mode in set(range(order)) - {along}:
            tensor = tensor if len(rows[mode]) == wanted[mode] else tensor.take(rows[mode], mode)
        whole = replace(data, tensor=tensor, shape=tensor.shape, kept=None)
        study = self._study(fields | {"data": whole, "tensor": tensor, "along": along})
        start = study.as_fit(self.model.take(rows))
        fit = study.scored(start, start_run(0, None, None))
        scores = np.where(study.counts[:, None], study.scores(fit) * data.scale, np.nan)
        own, usual = study.scores_a_sample(fit), (self._noise_level / data.scale) ** 2
        residuals = Residuals(study.losses(fit), study.counts, own, usual, scale=data.scale)
        table = sample_table(scores, samples, "component")
        return with_diagnostics(table, scores, self._scores(), residuals)
