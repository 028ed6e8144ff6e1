"""What ICA and sparse coding share: mixing directions from the fourth cumulant."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from polyad.algebra.cp import CP, on_host, placed_like
from polyad.algebra.namespace import HostArray, to_host
from polyad.algebra.products import unit_columns
from polyad.data.columns import (
    Columns,
    in_single_precision,
    standardized,
    whitening,
    with_covariance,
)
from polyad.data.samples import Samples
from polyad.data.table import COUNTING_BLOCK
from polyad.latent.base import Fitted, Fitting, Method
from polyad.latent.checks import MATTERS
from polyad.latent.sources.directions import (
    FORMED,
    Directions,
    arranged,
    count_directions,
    energies,
)
from polyad.latent.sources.model import Sources
from polyad.latent.sources.outliers import without_outliers
from polyad.latent.spectral.batches import SampleSums
from polyad.latent.spectral.decomposing import decompose_moment, logged, sharpened
from polyad.latent.spectral.views import BYTES_AN_ENTRY
from polyad.moments.hermite import Cumulant, cumulant_tensor
from polyad.runtime.blocks import Rows
from polyad.runtime.limits import require_memory
from polyad.solvers import Rank1
from polyad.solvers.base import Problem, Run, solve
from polyad.solvers.search.starts import greedy_terms
from polyad.tensors.dense import DenseTensor
from polyad.trust.study import Check

_ALL_DIRECTIONS, _SPARE = 32, 8
"""Of more columns than the first, only k principal directions and the second are kept."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SourcesMethod(Method):
    """`tol` is the mean squared move of the directions."""

    held_out_measure = "relative error of the cumulant"

    def refined(self, found: Directions, run: Fitting) -> Directions:
        """Improve the cumulant's directions on the rows."""
        return found

    @abstractmethod
    def model(
        self,
        found: Directions,
        fields: dict[str, Any],
        columns: Columns,
        data: Samples | None,
        run: Fitting,
    ) -> Sources:
        """Return the model with these fields of `Sources`, and its own."""

    def fit(self, data: Samples, k: int, run: Fitting) -> Fitted:
        if data.rows.count < 2:
            raise ValueError(f"n_samples={data.rows.count} is too few for a cumulant")
        data = without_outliers(data, k)
        columns = data.columns()
        start = self.init if data.labels is None else _labelled_directions(data, columns, k)
        return self._fit(data, columns, k, run, start, True)

    def refit(self, data: Samples, start: Sources, run: Fitting) -> Fitted:
        data = without_outliers(data, start.n_components)
        columns = data.columns(kept=start.kept)
        return self._fit(data, columns, start.n_components, run, start.mixing.T, False)

    def with_tolerance(self, nats: float, count: float) -> Self:
        return self

    def choose(self, data: Samples, run: Fitting) -> tuple[int, list[dict[str, Any]]]:
        columns = (data := without_outliers(data)).columns()
        white = white_rows(data, columns, whitening(columns.inner, FORMED)[0])
        return count_directions(white, run.rng)

    def add_batch(self, sums: SampleSums | None, data: Samples, k: int, run: Fitting) -> SampleSums:
        size = k + _SPARE
        require_memory(BYTES_AN_ENTRY * min(size, data.width) ** 4, "the cumulant", "use fit")

        def leading(head: Rows) -> HostArray:
            columns = with_covariance(head)
            return columns.padded(whitening(columns.inner, size)[0].T).T

        return (sums or SampleSums()).extended(data.rows, k, 4, size, leading)

    def fit_sums(self, sums: SampleSums, k: int, run: Fitting) -> Fitted:
        columns = sums.columns()
        if (frame := sums.frame(columns)) is None:
            forward, backward = whitening(columns.inner, _frame_size(columns, k))
        else:
            forward = frame @ whitening(frame.T @ columns.inner @ frame)[0]
            backward = forward.T @ columns.inner
        cumulant = DenseTensor(cumulant_tensor(sums.along(columns, forward)))
        blank = Directions(cumulant, forward, backward, sums.count)
        found = _decomposed(blank, columns, k, run, self.init, searching=True)
        return run.fitted(self.model(found, _fields(found, columns, self.init), columns, None, run))

    def held_out_score(self, model: Sources, data: Samples) -> float:
        found = _in_cumulant(model, data)
        return float(found.misfit() / (found.cumulant.norm or 1.0)) if found else np.nan

    def influence(self, model: Sources, data: Samples) -> tuple[HostArray, HostArray, HostArray]:
        """The loss is the log of the loudness. The leverage is the share of the fourth moment."""
        columns = data.columns(kept=model.kept)
        white = white_rows(data, columns, whitening(columns.inner, model.dimension)[0])
        energy = white.collect(energies, COUNTING_BLOCK)
        return np.log1p(energy), np.ones(len(energy)), energy**2 / (energy @ energy + 1e-300)

    def checks(self, model: Sources, data: Samples, rng: np.random.Generator) -> Iterable[Check]:
        if not (found := _in_cumulant(model, data)):
            return
        beyond_noise = max(found.misfit() ** 2 - found.sampling_error() ** 2, 0)
        left = beyond_noise**0.5 / (found.cumulant.norm or 1.0)
        meaning = (
            "The share of the fourth cumulant that the sources leave, beyond its sampling error. "
            "If it is large, there are more sources, or they are not independent."
        )
        yield Check("structure left", left, np.nan, left < MATTERS["cumulant"], meaning)

    def _fit(
        self, data: Samples, columns: Columns, k: int, run: Fitting, start: Any, searching: bool
    ) -> Fitted:
        run.say("summing the cumulant")
        blank = white_cumulant(data, columns, _frame_size(columns, k))
        found = _decomposed(blank, columns, k, run, start, searching)
        found = self.refined(found, run) if self.refine else found
        return run.fitted(self.model(found, _fields(found, columns, start), columns, data, run))


def white_rows(data: Samples, columns: Columns, forward: HostArray) -> Rows:
    """Return the rows in whitened coordinates."""
    return in_single_precision(standardized(data.rows, columns.mean, columns.kept, forward))


def white_cumulant(data: Samples, columns: Columns, size: int) -> Directions:
    """Return the cumulant in up to `size` leading white coordinates, with no directions yet."""
    forward, backward = whitening(columns.inner, size)
    rows = white_rows(data, columns, forward)
    implicit = Cumulant(rows)
    tensor = DenseTensor(to_host(implicit.formed())) if forward.shape[1] <= FORMED else implicit
    return Directions(tensor, forward, backward, data.count, rows)


def _in_cumulant(model: Sources, data: Samples) -> Directions | None:
    """Return the model's directions with the cumulant of some data, unless that is too large."""
    if model.dimension > FORMED:
        return None
    columns = (data := without_outliers(data, model.n_components)).columns(kept=model.kept)
    blank = white_cumulant(data, columns, model.dimension)
    return blank._replace(vectors=unit_columns(blank.forward.T @ model.mixing[model.kept])[0])


def _frame_size(columns: Columns, k: int) -> int:
    return len(columns.kept) if len(columns.kept) <= _ALL_DIRECTIONS else k + _SPARE


def _labelled_directions(data: Samples, columns: Columns, k: int) -> HostArray:
    """Return the leading direction of the rows with each label, or NaN where there are none."""
    assert data.labels is not None
    positions, rough = np.flatnonzero(data.labels >= 0), np.full((k, data.width), np.nan)
    rows, labels = to_host(data.rows.select(positions)) - columns.mean, data.labels[positions]
    for label in np.unique(labels):
        rough[label] = np.linalg.svd(rows[labels == label], full_matrices=False)[2][0]
    return rough


def _decomposed(
    blank: Directions, columns: Columns, k: int, run: Fitting, start: Any, searching: bool
) -> Directions:
    tensor, begin = blank.cumulant, None
    if start is not None:
        known = unit_columns((start[~np.isnan(start[:, 0])][:, columns.kept] @ blank.forward).T)[0]
        begin = CP(np.ones(known.shape[1]), [known] * 4)
    if isinstance(tensor, DenseTensor):
        # Rank-1 updates sharpen rough directions, unless the directions are too crowded.
        steps = int(searching and k <= 2 * tensor.shape[0])
        begin = begin and sharpened(tensor.array, begin.factors[0], steps)
        cp = decompose_moment(tensor.array, k, run, symmetric=True, rough=False, start=begin)
    else:
        inner = Run(run.rng)
        init = begin and greedy_terms(
            Problem(tensor, k, True), inner, placed_like(begin, tensor.prototype)
        )
        cp = on_host(logged(solve(Rank1(), Problem(tensor, k, True, init=init), inner), run))
    return blank._replace(vectors=cp.factors[0], given=None if searching else known)


def _fields(found: Directions, columns: Columns, start: Any) -> dict[str, Any]:
    """Return the fields of `Sources`: by falling variance, or in the order of `start`."""
    weights, (variances, noise) = found.weights(), found.variances()
    mixing, lengths = unit_columns(columns.extended(found.vectors.T @ found.backward).T)
    fields = {
        "mixing": mixing,
        "variances": variances * lengths**2,
        "kurtosis": weights / variances**2,
        "noise": noise,
        "mean": columns.mean,
        "kept": columns.kept,
        "dimension": len(found.vectors),
        "significance": found.significance(weights),
        "count": found.count,
    }
    return arranged(fields, start, columns.padded(found.forward.T).T)
