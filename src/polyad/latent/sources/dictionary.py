"""Dictionary learning with no penalty to tune."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri

from polyad.algebra.namespace import HostArray, take, to_host
from polyad.algebra.products import unit_columns
from polyad.data.columns import Columns
from polyad.data.samples import Samples
from polyad.latent.base import Fitting, Stage
from polyad.latent.sources.directions import Directions, hides_noise
from polyad.latent.sources.method import SourcesMethod
from polyad.latent.sources.model import Sources
from polyad.latent.sources.pursuit import sparse_codes
from polyad.runtime.blocks import Rows

_BLOCK = 2048
_FIRST_NOISE, _LEAST_NOISE = 0.03, 1e-10
"""The first guess at the noise, as a share of the data's variance, and the least share of that."""
_ATOM_ERROR = 100
"""Over the rows, this many first guesses are the noise that the error of the atoms makes."""
_NOISE_ROWS, _NOISE_ROWS_AN_ATOM, _NOISE_STEPS, _NOISE_CHANGE = 4000, 50, 12, 0.03
"""The subsample on which the noise of the final atoms is found, and when that search ends."""
_ROWS_AN_ATOM = 200
"""The subsample on which the atoms go most of the way."""
_RESEED_EVERY, _RESEED_UNTIL = 3, 30
_PLATEAU, _PROGRESS = 6, 0.8
"""Codes that flip between supports keep the atoms trembling. They have settled when the least of
this many moves is not below this share of the least before."""
_REPEATED, _UNUSED = 0.98, 0.05
"""An atom is replaced at a larger cosine with another, or under this share of the median use."""
_TOGETHER = 0.75
"""Atoms that share this much of their use may share it all, as small coefficients round to 0."""
_CANDIDATES_AN_ATOM = 20
_RIDGE = 1e-6
"""Keeps an atom that no code uses where it is."""


@dataclass(frozen=True, eq=False)
class Dictionary(Sources):
    """`activity` is the share of the samples that use each atom."""

    activity: HostArray

    @property
    def sizes(self) -> HostArray:
        return self.activity * self.count

    def parameters(self) -> dict[str, Any]:
        return {"components": self.mixing.T, "activity": self.activity, **super().parameters()}

    def transform(self, rows: Rows) -> HostArray:
        atoms, lengths = unit_columns(self.mixing[self.kept])
        threshold = _threshold(self.noise, len(lengths))

        def on_block(block: HostArray) -> HostArray:
            return np.asarray(sparse_codes(block, atoms.T, threshold).toarray() / lengths)

        return np.asarray(_kept_rows(rows, self.kept).collect(on_block, _BLOCK))

    def inseparable(self, data: Samples) -> HostArray:
        """Two atoms are told apart by the samples that use one of them without the other."""
        k = len(self.activity)
        rows = data.rows.sample(_NOISE_ROWS + _NOISE_ROWS_AN_ATOM * k, np.random.default_rng(0))
        used = (self.transform(Rows(rows)) != 0) * 1.0
        both, own = used.T @ used, used.sum(axis=0)
        is_tied = both > _TOGETHER * np.maximum.outer(own, own)
        return np.flatnonzero((is_tied & ~np.eye(k, dtype=bool)).any(axis=1))

    def draw_sources(self, count: int, rng: np.random.Generator) -> HostArray:
        shape = (count, len(self.activity))
        values = rng.standard_normal(shape) * np.sqrt(self.variances / self.activity)
        return np.asarray(values * (rng.random(shape) < self.activity))


class _Atoms(NamedTuple):
    """Unit `(k, d)` atoms, the variance of the noise, and how often each atom is used."""

    atoms: HostArray
    noise: float
    usage: HostArray


@dataclass(frozen=True, eq=False, kw_only=True)
class DictionaryMethod(SourcesMethod):
    """Alternates between coding the samples and refitting the atoms."""

    rough_start = True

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
        noise = max(fields["noise"], _ATOM_ERROR * _first_noise(columns) / fields["count"])
        if data is not None:
            noise, activity = _noise_and_activity(data, columns, atoms.T, run)
            if not fields["noise"] and hides_noise(atoms, np.eye(len(atoms)), fields["count"]):
                # The covariance gave the noise to the sources, and the codes have told it apart.
                own = np.maximum(fields["variances"] - noise / lengths**2, noise)
                fields |= {
                    "variances": own,
                    "kurtosis": fields["kurtosis"] * (fields["variances"] / own) ** 2,
                }
        mean = columns.mean - columns.extended(columns.mean[None, columns.kept])[0]
        return Dictionary(**fields | {"noise": noise, "mean": mean}, activity=activity)

    def refined(
        self, data: Samples, columns: Columns, directions: Directions, run: Fitting
    ) -> Directions:
        rows = _kept_rows(data.rows, columns.kept)
        atoms = unit_columns((directions.vectors.T @ directions.backward).T)[0].T
        found, steps = _Atoms(atoms, _first_noise(columns), np.zeros(len(atoms))), 0
        sample = Rows(rows.sample(_ROWS_AN_ATOM * len(atoms), run.rng))
        for part in (sample, rows)[: 1 + (rows.count > sample.count)]:
            moves = [math.inf]
            while moves[-1] > self.tol and steps < self.max_iter:
                before, found, steps = found, _alternate(part, found, columns), steps + 1
                if part is sample and steps % _RESEED_EVERY == 0 and steps < _RESEED_UNTIL:
                    found = _reseeded(found, sample.source, run)
                moves.append(float(np.mean((found.atoms - before.atoms) ** 2) * atoms.shape[1]))
                run.say(f"refining: the atoms moved by {moves[-1] ** 0.5:.2g}")
                if len(moves) > 2 * _PLATEAU and min(moves[-_PLATEAU:]) > _PROGRESS * min(
                    moves[:-_PLATEAU]
                ):
                    moves.append(0.0)
        run.stages.append(Stage("alternation of codes and atoms", moves[-1] <= self.tol, steps))
        return directions._replace(vectors=unit_columns((found.atoms @ directions.forward).T)[0])


def _noise_and_activity(
    data: Samples, columns: Columns, atoms: HostArray, run: Fitting
) -> tuple[float, HostArray]:
    """Return the noise that some atoms leave, their own error included, and each one's use."""
    size = _NOISE_ROWS + _NOISE_ROWS_AN_ATOM * len(atoms)
    sample = Rows(_kept_rows(data.rows, columns.kept).sample(size, run.rng))
    found = _Atoms(atoms, _first_noise(columns), np.zeros(len(atoms)))
    for _ in range(_NOISE_STEPS):
        before, found = found.noise, _alternate(sample, found, columns)._replace(atoms=atoms)
        if abs(found.noise - before) < _NOISE_CHANGE * before:
            break
    return found.noise, np.maximum(found.usage, 1 / sample.count)


def _kept_rows(rows: Rows, kept: HostArray) -> Rows:
    return rows.map(lambda block: to_host(take(block, kept)).astype(float, copy=False))


def _first_noise(columns: Columns) -> float:
    return _FIRST_NOISE * float(np.mean(np.diag(columns.inner))) + 1e-300


def _threshold(noise: float, k: int) -> float:
    """Return a little more than the best of k atoms gains on noise alone."""
    return (2 * math.log(k) + 3) * noise


def _alternate(rows: Rows, dictionary: _Atoms, columns: Columns) -> _Atoms:
    """Code the rows, then refit the atoms by least squares and the noise by a median."""
    atoms, noise, _ = dictionary
    k, size = atoms.shape
    threshold = _threshold(noise, len(atoms))
    medians = np.r_[np.nan, chdtri(np.arange(1, size + 1), 0.5)]

    def on_block(X: HostArray) -> tuple[HostArray, HostArray, HostArray, list[float]]:
        codes = sparse_codes(X, atoms, threshold)
        residual, counts = X - codes @ atoms, np.diff(codes.indptr)
        levels = (np.einsum("ij,ij->i", residual, residual) / medians[size - counts])[
            (counts > 0) & (counts < size)
        ]
        # A code of more than half the dimension is as likely wrong as right.
        trusted = codes.T.multiply(counts <= max(size // 2, np.median(counts))).tocsr()
        usage = np.bincount(codes.indices, minlength=k)
        return (
            (trusted @ codes).toarray(),
            trusted @ residual,
            usage,
            [np.median(levels)] if len(levels) else [],
        )

    gram, pull, usage, levels = rows.total(on_block, _BLOCK)
    moved = atoms + np.linalg.solve(gram + (_RIDGE * np.trace(gram) / k + 1e-300) * np.eye(k), pull)
    floor = _LEAST_NOISE * _first_noise(columns) + 1e-300
    return _Atoms(
        unit_columns(moved.T)[0].T,
        max(float(np.median(levels or [0.0])), floor),
        usage / rows.count,
    )


def _reseeded(dictionary: _Atoms, X: HostArray, run: Fitting) -> _Atoms:
    """Replace atoms that are hardly used, or repeat another, from the samples that code worst."""
    atoms, noise, usage = dictionary
    repeated = (np.triu(np.abs(atoms @ atoms.T), 1) > _REPEATED).any(axis=0)
    idle = np.flatnonzero(repeated | (usage < _UNUSED * np.median(usage)))
    if not len(idle) or len(idle) == len(atoms):
        return dictionary
    others = np.delete(atoms, idle, axis=0)
    counts = np.diff(sparse_codes(X, others, _threshold(noise, len(atoms))).indptr)
    # A sample that is mostly one missing atom is long, and still needs many of the others.
    worst = np.argsort(-counts * np.linalg.norm(X, axis=1) ** 0.5)[
        : _CANDIDATES_AN_ATOM * len(idle)
    ]
    atoms = atoms.copy()
    atoms[idle] = unit_columns(X[run.rng.choice(worst, len(idle))].T + 1e-300)[0].T
    return dictionary._replace(atoms=atoms)
