"""Ragged slices as a study. A component is its scores and its loadings."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from polyad.algebra.caching import cached_property
from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.algebra.products import unit_columns
from polyad.inputs.ragged import CheckedSlices, as_slices, check_slices
from polyad.multiway.momentum import EXACT, SweptFit
from polyad.multiway.parafac2 import fit as method
from polyad.multiway.parafac2.compression import CompressedSlices, compress
from polyad.multiway.parafac2.model import Parafac2
from polyad.multiway.parafac2.sweeps import Factors
from polyad.multiway.sliced import NOISE_SLACK, SweptStudy, structure_check
from polyad.runtime.arguments import check_flag
from polyad.solvers.base import Run
from polyad.tensors.labelled import Axis
from polyad.tensors.ragged import RaggedTensor
from polyad.trust.scan import Scan
from polyad.trust.study import Check, Part, matched
from polyad.trust.tensor_study import CLEAR_DROP, TensorStudy

if TYPE_CHECKING:
    from polyad.trust.bars import SampleBars

Parafac2Fit = SweptFit[Parafac2]

_BIAS_ALLOWANCE = 2.0
"""Fitted profiles already hold noise where the true ones are zero, so a simulation from them shows
only a part of the bias."""

_MISFIT = 1.2
"""Where equal cross-products cost less than this ratio of the residual's variance, they hold."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Parafac2Study(SweptStudy[Parafac2Fit]):
    """The slices in `tensor`: all that `data` has, or some."""

    data: CheckedSlices
    tensor: RaggedTensor
    nonnegative: bool
    compressed: CompressedSlices | None = None

    @property
    def axis(self) -> Axis:
        return self.data.labelled.axes[0]

    @cached_property
    def counts(self) -> HostArray:
        rows, columns = self.tensor.values.shape
        gaps = np.bincount(self.tensor.gaps // columns, minlength=rows)
        return self.tensor.slice_sums(columns - gaps)

    @property
    def null_error(self) -> float:
        return math.sqrt(self.tensor.squares)

    @property
    def scale(self) -> float:
        return self.data.scale

    @property
    def precision(self) -> float:
        return float(EXACT**0.5)

    @property
    def shape(self) -> tuple[int, ...]:
        """A component can take any profiles, so it gains what a singular vector does."""
        return tuple(self.tensor.values.shape)

    def parameters(self, size: int) -> int:
        shared = size * (self.tensor.values.shape[1] - 1) + size * (size - 1) // 2
        return int(shared + self.own_parameters(size).sum())

    def at(self, size: int, run: Run) -> Self:
        return replace(self, compressed=self._compressed(size, run))

    def _compressed(self, rank: int, run: Run) -> CompressedSlices:
        if self.compressed and self.compressed.rank >= rank:
            return self.compressed
        return compress(self.tensor, rank, run.rng)

    def fit(self, size: int, run: Run, is_alone: bool = False) -> Parafac2Fit:
        data, is_rough = self._compressed(size, run), self.is_rough
        return method.fit(data, size, self.nonnegative, run, is_rough, is_alone or is_rough)

    def search(self, like: Parafac2Fit, run: Run) -> Parafac2Fit:
        return self.fit(like.model.rank, run.quiet(), is_alone=True)

    def refit(self, start: Parafac2Fit, run: Run) -> Parafac2Fit:
        data = self._compressed(start.model.rank, run)
        return method.refit(data, Factors.of(start.model), self.nonnegative, run, self.is_rough)

    def polish(self, rough: Parafac2Fit, run: Run) -> Parafac2Fit:
        """A rough fit had few starts, so search again."""
        return min(self.refit(rough, run), self.fit(rough.model.rank, run), key=self.cost)

    def pruned(self, fit: Parafac2Fit, run: Run) -> Parafac2Fit | None:
        if fit.model.rank == 1:
            return None
        scores, profiles, loadings = fit.model
        kept = np.arange(fit.model.rank) != _own_squares(fit.model).argmin()
        fewer = Parafac2(scores[:, kept], [b[:, kept] for b in profiles], loadings[:, kept])
        return self.refit(replace(fit, model=fewer), run)

    def terms(self, fit: Parafac2Fit) -> CP:
        scores, weights = unit_columns(fit.model.scores)
        return CP(weights, [scores, fit.model.loadings])

    def part(self, fit: Parafac2Fit, rows: HostArray) -> Part[Parafac2Fit]:
        if not len(rows):
            raise ValueError("halves need two slices or more, and there is only one")
        compressed = self.compressed and self.compressed.take(rows)
        tensor = compressed.tensor if compressed else self.tensor.take(rows)
        scores, profiles, loadings = fit.model
        model = Parafac2(scores[rows], [profiles[k] for k in rows], loadings)
        study = replace(self, tensor=tensor, compressed=compressed)
        return Part(study, replace(fit, model=model, others=()))

    def losses(self, fit: Parafac2Fit) -> HostArray:
        return method.slice_squares(self.tensor, fit.model)

    def unseen_deviance(self, fit: Parafac2Fit, run: Run) -> float:
        scored = method.score(self.tensor, fit.model, self.nonnegative, run)
        return self.cross_validated(scored, self.own_parameters(fit.model.rank))

    def own_parameters(self, rank: int) -> HostArray:
        """Return how many each slice has to itself, in its scores and profiles."""
        return np.asarray(self.tensor.lengths * rank - rank * (rank - 1) // 2)

    def _score_errors(self, fit: Parafac2Fit) -> tuple[HostArray, HostArray]:
        """Return the `(K, R)` variances of the scores, and by how much noise has raised them.

        A score is the norm of a profile, every entry of which has noise of its own.
        """
        scores, _, loadings = fit.model
        lengths = self.tensor.lengths[:, None]
        observed = self.counts[:, None] / (lengths * len(loadings))
        noise = self.variance(fit) * _inverse_diagonal(loadings.T @ loadings) / observed
        return noise, scores - np.sqrt(np.maximum(scores**2 - lengths * noise, 0))

    def score_variances(self, fit: Parafac2Fit) -> HostArray:
        noise, bias = self._score_errors(fit)
        return np.asarray((noise + bias**2) / (np.sum(fit.model.scores**2, axis=0) + 1e-100))

    def own_bars(
        self, fit: Parafac2Fit, lean: Parafac2Fit, rivals: list[Parafac2Fit], run: Run
    ) -> "SampleBars":
        """Add the bias that comes from fitting each profile to noise, which all subsets share."""
        from polyad.trust.bars import WIDEST, SampleBars, sample_bars

        bars, entry_bars, doubts = sample_bars(self, fit, lean, rivals, run)
        bias, sizes = self._loadings_bias(fit, run), np.linalg.norm(fit.model.scores, axis=0)
        radii = bars.factors[1] + np.linalg.norm(bias, axis=0)
        unbiased = np.linalg.norm(fit.model.scores - self._score_errors(fit)[1], axis=0)
        weights = bars.weights + sizes - unbiased
        terms = np.max([bars.terms, radii, weights / (sizes + 1e-100)], axis=0)
        bars = type(bars)(weights, [bars.factors[0], radii], terms, radii <= WIDEST)
        return SampleBars(bars, entry_bars and [entry_bars[0], entry_bars[1] + bias], doubts)

    def _loadings_bias(self, fit: Parafac2Fit, run: Run) -> HostArray:
        """Refit the model plus and minus some noise. In the mean, the first-order moves cancel."""
        clean = np.concatenate(fit.model.to_slices()) + 0 * self.tensor.values  # with its gaps
        noise = math.sqrt(self.variance(fit)) * run.rng.standard_normal(clean.shape)
        mean = np.zeros_like(fit.model.loadings)
        for values in (clean + noise, clean - noise):
            study = replace(self, tensor=RaggedTensor(values, self.tensor.offsets), compressed=None)
            moved = study.refit(fit, run)
            loadings = moved.model.loadings[:, matched(self.congruences(fit, moved))[0]]
            mean += loadings * np.sign(np.vecdot(loadings.T, fit.model.loadings.T)) / 2
        return np.asarray(_BIAS_ALLOWANCE * np.abs(mean - fit.model.loadings))

    def unsound(self, fit: Parafac2Fit) -> dict[int, str]:
        floor = max(NOISE_SLACK * self.noise_gain * self.variance(fit), EXACT * self.tensor.squares)
        weak = np.flatnonzero(_own_squares(fit.model) <= floor).tolist()
        return dict.fromkeys(weak, "noise alone would add as much to the other components")

    def checks(self, fit: Parafac2Fit, run: Run) -> Iterator[Check]:
        if fit.relative_error <= self.precision:
            return
        model, rank = np.concatenate(fit.model.to_slices()), fit.model.rank
        residual = np.nan_to_num(self.tensor.values - model)
        observed = self.equations / residual.size
        noise = observed * self.noise_gain * self.variance(fit)
        yield structure_check(_squared_values(residual)[0] / noise, "a component may be missing")
        if (spare := self.equations - rank * (sum(residual.shape) - rank)) > 0:
            free = _squared_values(model + residual)[rank:].sum() / spare
            ratio = self.variance(fit) / max(free, EXACT * self.tensor.squares / spare)
            meaning = (
                "The residual's variance, over that under profiles which are wholly free. If it is "
                "high, the peaks of a sample shift apart or change shape: fit narrower windows."
            )
            yield Check("equal cross-products", ratio, math.nan, ratio < _MISFIT, meaning)

    def widened(self, factors: list[HostArray]) -> list[HostArray]:
        return [factors[0], self.data.with_all_columns(factors[1])]

    def published(self, fit: Parafac2Fit) -> tuple[Parafac2, float]:
        scores, profiles, loadings = fit.model
        loadings = self.data.with_all_columns(loadings)
        model = Parafac2(scores * self.data.scale, self.data.widened(profiles), loadings)
        return model, fit.relative_error


class Parafac2Scan(Scan[Parafac2Fit]):
    """A scan that allows for the freedom of the profiles."""

    def __init__(self, study: TensorStudy[Parafac2Fit], run: Run) -> None:
        """A component has a parameter for each row, which at the BIC's price few could pay."""
        super().__init__(study, run)
        self.observations = math.exp(NOISE_SLACK * study.noise_gain / study.parameters(1) - 1)

    def drop(self, rank: int) -> float:
        """One free profile fits all peaks of like spectra, so it suffices only if noise follows."""
        is_followed = rank == 1 and 2 in self.trials and not (self.is_exact(1) or self.is_noise(2))
        return min(super().drop(rank), CLEAR_DROP) if is_followed else super().drop(rank)

    @cached_property
    def spectrum(self) -> HostArray | None:
        """That of the stacked slices, unless they have gaps."""
        study: Any = self.study
        return None if len(study.tensor.gaps) else _squared_values(study.tensor.values)

    def most_terms(self) -> int:
        """Go as high as the slices allow."""
        study: Any = self.study
        most = min(study.tensor.values.shape[1], int(study.tensor.lengths.min()))
        return max(
            (r for r in range(1, most + 1) if self.parameters(r) < self.equations), default=1
        )


def study_of(slices: Any, rank: int, sample_mode: Any, nonnegative: Any) -> Parafac2Study:
    """Check the slices and the options of `decompose_parafac2`."""
    nonnegative = check_flag(nonnegative, "nonnegative")
    data = check_slices(as_slices(slices, sample_mode))
    if not data.tensor.squares:
        raise ValueError("the slices are all zeros, so there is nothing to fit")
    if rank > (columns := data.tensor.values.shape[1]):
        raise ValueError(
            f"the rank {rank} is above the {columns} columns with data that the slices share; "
            "lower it, or transpose the slices if their rows are what they share"
        )
    data.check_rank(rank)
    return Parafac2Study(
        data=data, tensor=data.tensor, nonnegative=nonnegative, has_samples=sample_mode is not None
    )


def _own_squares(model: Parafac2) -> HostArray:
    """Return the part of each component's sum of squares that no change of the others can give."""
    scores, _, loadings = model
    profiles = (scores.T @ scores) * model.cross_products
    return np.asarray(1 / (_inverse_diagonal(profiles) * _inverse_diagonal(loadings.T @ loadings)))


def _inverse_diagonal(gram: HostArray) -> HostArray:
    return np.diag(np.linalg.inv(gram + (1e-14 * np.trace(gram) + 1e-100) * np.eye(len(gram))))


def _squared_values(matrix: HostArray) -> HostArray:
    """Return the squared singular values, the largest first."""
    gram = matrix.T @ matrix if matrix.shape[0] > matrix.shape[1] else matrix @ matrix.T
    return np.maximum(np.linalg.eigvalsh(gram)[::-1], 0)
