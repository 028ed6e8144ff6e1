"""Dictionary learning with no penalty to tune."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from polyad.algebra.namespace import HostArray, take, to_host
from polyad.algebra.products import unit_columns
from polyad.data.columns import Columns, from_variances, whitening
from polyad.data.samples import Samples
from polyad.latent.base import FitStage, Fitted, Fitting
from polyad.latent.sources.atoms import (
    LEAST_LEVEL,
    Atoms,
    Coder,
    Learner,
    costs,
    for_texture,
    least_squares_step,
    leaves_texture,
    normal_equations,
    own_level,
    unit_rows,
)
from polyad.latent.sources.directions import Directions, arranged, hides_noise, significance_alone
from polyad.latent.sources.method import SourcesMethod, white_rows
from polyad.latent.sources.model import Sources
from polyad.latent.sources.noise import in_quiet_rows, left_by_codes, most_left, threshold_of
from polyad.latent.sources.outliers import without_outliers
from polyad.latent.sources.pursuit import Codes, sparse_codes
from polyad.runtime.blocks import Rows

_BLOCK = 2048
_ROWS, _ROWS_AN_ATOM = 20_000, 300
"""The rows in memory, from which batches are drawn."""
_FEW_ROWS, _FEW_ROWS_AN_ATOM = 1000, 8
"""The rows that are coded to find the noise, or how the atoms are used where codes are long."""
_ATOM_ERROR = 3
"""Over the rows, this much of the data's variance is the noise that the atoms' error makes."""
_SHORT_CODE = 16
"""While atoms are learned, a code may have this many, or half as many as there are columns."""
_REFIT_TOLERANCE, _REFIT_PASSES = 1e-8, 6
"""A refit that stopped early would understate errors. In texture the atoms drift for ever."""
_TOLERATED_ROWS = 100_000
"""With more rows the atoms' squared error falls as one over their number, and so must the move."""
_TOGETHER = 0.75
"""Atoms that share this much of their use may share it all, as small coefficients round to 0."""


@dataclass(frozen=True, eq=False)
class Dictionary(Sources):
    """Atoms, and the rule by which rows are coded.

    Attributes
    ----------
    activity : array of shape (k,)
        The share of the samples that use each atom.
    most : int or None
        The most atoms in a code.
    bounded : bool
        Whether a code also takes weak atoms, until what it leaves could be noise.
    """

    activity: HostArray
    most: int | None
    bounded: bool = True

    @property
    def sizes(self) -> HostArray:
        return self.activity * self.count

    def parameters(self) -> dict[str, Any]:
        return {"components": self.mixing.T, "activity": self.activity, **super().parameters()}

    def transform(self, rows: Rows) -> HostArray:
        atoms, lengths = unit_columns(self.mixing[self.kept])

        def on_block(block: HostArray) -> HostArray:
            codes = _denoising_codes(block, Atoms(atoms.T, self.noise), self.most, self.bounded)
            return np.asarray(codes.dense(len(lengths)) / lengths)

        return np.asarray(_kept_rows(rows, self.kept).collect(on_block, _BLOCK))

    def inseparable(self, data: Samples) -> HostArray:
        """Two atoms are told apart by the samples that use one of them without the other."""
        k = len(self.activity)
        rows = data.rows.sample(_ROWS, np.random.default_rng(0))
        used = (self.transform(Rows(rows)) != 0) * 1.0
        both, own = used.T @ used, used.sum(axis=0)
        is_tied = both > _TOGETHER * np.maximum.outer(own, own)
        return np.flatnonzero((is_tied & ~np.eye(k, dtype=bool)).any(axis=1))

    def draw_sources(self, count: int, rng: np.random.Generator) -> HostArray:
        shape = (count, len(self.activity))
        values = rng.standard_normal(shape) * np.sqrt(self.variances / self.activity)
        return np.asarray(values * (rng.random(shape) < self.activity))


class _Scaled(NamedTuple):
    """The kept columns over their root mean square `unit`: all rows, and some in memory.

    `quiet` is the noise that the quietest rows show.
    """

    rows: Rows
    sample: HostArray
    unit: float
    quiet: float

    @classmethod
    def of(cls, data: Samples, columns: Columns, k: int, run: Fitting) -> "_Scaled":
        unit = math.sqrt(np.mean((columns.variances + columns.mean**2)[columns.kept])) or 1.0
        rows = _kept_rows(data.rows, columns.kept).map(lambda x: (x / unit).astype(np.float32))
        sample = rows.sample(max(_ROWS, _ROWS_AN_ATOM * k), run.rng)
        rows = Rows(sample) if len(sample) == rows.count else rows
        return cls(rows, sample, unit, max(in_quiet_rows(sample), LEAST_LEVEL))

    def few(self, k: int) -> HostArray:
        return self.sample[: _FEW_ROWS + _FEW_ROWS_AN_ATOM * k]


@dataclass(frozen=True, eq=False, kw_only=True)
class DictionaryMethod(SourcesMethod):
    """Alternates between coding the samples and refitting the atoms.

    `noise` is the variance of the noise and `most` the most atoms in a code, where they are known.
    """

    noise: float | None = None
    most: int | None = None

    def with_tolerance(self, nats: float, count: float) -> Self:
        return replace(self, tol=_REFIT_TOLERANCE, max_iter=min(self.max_iter, _REFIT_PASSES))

    def choose(self, data: Samples, run: Fitting) -> tuple[int, list[dict[str, Any]]]:
        if not self.refine:
            return super().choose(data, run)
        columns = _varying((data := without_outliers(data)).columns())
        scaled = _Scaled.of(data, columns, 4 * len(columns.kept), run)
        return Learner(scaled.sample, self._coder(scaled), run).count()

    def model(
        self,
        found: Directions,
        fields: dict[str, Any],
        columns: Columns,
        data: Samples | None,
        run: Fitting,
    ) -> Dictionary:
        atoms, lengths = unit_columns(fields["mixing"][columns.kept])
        activity = 3 / (3 + np.maximum(fields["kurtosis"], 0))  # that of Gaussian coefficients
        least = _ATOM_ERROR * np.mean(columns.variances[columns.kept]) / fields["count"]
        noise = max(fields["noise"], float(least)) if self.noise is None else self.noise
        if data is not None:
            scaled = _Scaled.of(data, columns, len(lengths), run)
            coder = self._coder(scaled)
            level = coder.clipped(own_level(scaled.few(len(lengths)), atoms.T, coder.most))
            activity = self._usage(Atoms(atoms.T, level), Rows(scaled.sample))[0]
            noise = level * scaled.unit**2 if self.noise is None else self.noise
            if not fields["noise"] and hides_noise(atoms, np.eye(len(atoms)), fields["count"]):
                # The covariance gave the noise to the sources, and the codes have told it apart.
                own = np.maximum(fields["variances"] - noise / lengths**2, noise + 1e-300)
                kurtosis = fields["kurtosis"] * (fields["variances"] / own) ** 2
                fields |= {"variances": own, "kurtosis": kurtosis}
        return self._dictionary(fields | {"noise": noise, "activity": activity}, columns)

    def _fit(
        self, data: Samples, columns: Columns, k: int, run: Fitting, start: Any, searching: bool
    ) -> Fitted:
        if not self.refine:
            return super()._fit(data, columns, k, run, start, searching)
        scaled = _Scaled.of(data, columns := _varying(columns), k, run)
        coder, given = self._coder(scaled), np.empty((0, len(columns.kept)))
        if start is not None:
            given = unit_rows(start[~np.isnan(start[:, 0])][:, columns.kept])
        if searching:
            given = Learner(scaled.sample, coder, run).learn(given, k).vectors
        level = own_level(scaled.few(k), given, coder.most)
        atoms = Atoms(given, coder.clipped(level))
        if not self.most and leaves_texture(level, coder):
            atoms = for_texture(Atoms(given, level), coder)
            coder = Coder(coder.most, atoms.level, atoms.level)
        atoms = self._polished(atoms, scaled.rows, coder, run)
        fields = arranged(self._fields(atoms, scaled, data, columns), start)
        return run.fitted(self._dictionary(fields, columns))

    def _coder(self, scaled: _Scaled) -> Coder:
        most = self.most or max(scaled.sample.shape[1] // 2, _SHORT_CODE)
        if self.noise is None:
            return Coder(most, LEAST_LEVEL, scaled.quiet)
        return Coder(most, known := max(self.noise / scaled.unit**2, LEAST_LEVEL), known)

    def _polished(self, atoms: Atoms, rows: Rows, coder: Coder, run: Fitting) -> Atoms:
        """Pass over all rows until the atoms hardly move, or their move hardly cuts the cost."""
        steps, converged = 0, False
        least_move = self.tol * min(_TOLERATED_ROWS / rows.count, 1)
        while steps < self.max_iter and not converged:
            gram, pull, cost, left = rows.total(partial(_pass_sums, atoms, coder), _BLOCK)
            step = least_squares_step(gram, pull)
            before, moved = atoms, unit_rows(atoms.vectors + step)
            atoms = Atoms(moved, coder.level(left, atoms.level), atoms.relative)
            move = float(np.sum((atoms.vectors - before.vectors) ** 2) / len(step))
            run.say(f"refining: the atoms moved by {move**0.5:.2g}")
            gain = np.vdot(step, pull) / (cost + 1e-300)
            is_flat = gain**2 < self.tol and atoms.level > before.level / 2
            steps, converged = steps + 1, move < least_move or bool(is_flat)
        run.stages.append(FitStage("alternation of codes and atoms", converged, steps))
        return atoms

    def _usage(self, atoms: Atoms, rows: Rows) -> tuple[HostArray, HostArray, HostArray]:
        """Return how often each atom is used, and its coefficient's variance and kurtosis."""
        k = len(atoms.vectors)

        def on_block(X: HostArray) -> HostArray:
            codes = _denoising_codes(X, atoms, self.most)
            is_used = codes.values != 0
            used, values = codes.supports[is_used], codes.values[is_used].astype(float)
            return np.array([np.bincount(used, values**power, k) for power in range(5)], float)

        share, mean, second, third, fourth = rows.total(on_block, _BLOCK) / rows.count
        variances = np.maximum(second - mean**2, LEAST_LEVEL)
        fourth += -4 * third * mean + 6 * second * mean**2 - 3 * mean**4
        kurtosis = np.maximum(fourth / variances**2, 1) - 3
        return np.maximum(share, 1 / rows.count), variances, kurtosis

    def _fields(
        self, atoms: Atoms, scaled: _Scaled, data: Samples, columns: Columns
    ) -> dict[str, Any]:
        """Return the fields of `Dictionary`, as the codes that `transform` gives show them."""
        noise = self._coder(scaled).clipped(atoms.level)
        rows = scaled.rows if noise > atoms.level / 2 else Rows(scaled.few(len(atoms.vectors)))
        activity, variances, kurtosis = self._usage(Atoms(atoms.vectors, noise), rows)
        mixing, lengths = unit_columns(columns.extended(atoms.vectors).T)
        forward = whitening(columns.inner)[0]
        white = unit_columns(forward.T @ atoms.vectors.T)[0]
        return {
            "mixing": mixing,
            "variances": variances * (lengths * scaled.unit) ** 2,
            "kurtosis": kurtosis,
            "activity": activity,
            "noise": noise * scaled.unit**2 if self.noise is None else self.noise,
            "kept": columns.kept,
            "dimension": forward.shape[1],
            "significance": significance_alone(white_rows(data, columns, forward), white),
            "count": data.count,
        }

    def _dictionary(self, fields: dict[str, Any], columns: Columns) -> Dictionary:
        mean = columns.mean - columns.extended(columns.mean[None, columns.kept])[0]
        return Dictionary(**fields | {"mean": mean}, most=self.most)


def _denoising_codes(X: HostArray, atoms: Atoms, most: int | None, bounded: bool = True) -> Codes:
    k, size = atoms.vectors.shape
    enough = most_left(size) * atoms.level if bounded else math.inf
    return sparse_codes(X, atoms.vectors, threshold_of(atoms.level, k), most, enough=enough)


def _pass_sums(atoms: Atoms, coder: Coder, X: HostArray) -> tuple[Any, ...]:
    codes = coder.codes(X, atoms)
    cost, left = float(costs(X, codes, atoms).sum()), left_by_codes(codes, X.shape[1])
    return *normal_equations(X, codes, atoms.vectors), cost, left


def _varying(columns: Columns) -> Columns:
    """Keep every column that is not constant. Coding does not mind dependent ones."""
    return columns._replace(kept=np.union1d(columns.kept, from_variances(*columns[:2]).kept))


def _kept_rows(rows: Rows, kept: HostArray) -> Rows:
    return rows.map(lambda block: to_host(take(block, kept)).astype(float, copy=False))
