"""Fit PARAFAC2: try some starts on the compressed slices, then finish the best on the data."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.algebra.products import unit_columns
from polyad.multiway.momentum import ROUGH, SweptFit, descend, restarted, runners_up
from polyad.multiway.parafac2.compression import CompressedSlices
from polyad.multiway.parafac2.model import Parafac2
from polyad.multiway.parafac2.nonnegative import NonnegativeSweeps
from polyad.multiway.parafac2.sweeps import Factors, Parafac2Sweeps
from polyad.solvers.base import Run, Status
from polyad.tensors.ragged import RaggedTensor

_ROUGH_STARTS = 2

_WARM_UP = 30
"""Sweeps without signs, after which the components of a nonnegative start have come apart."""


def fit(
    data: CompressedSlices, rank: int, nonnegative: bool, run: Run, is_rough: bool, is_alone: bool
) -> SweptFit[Parafac2]:
    """Return the best fit that some starts find, and its runners-up unless it `is_alone`.

    A rough one only has to compare ranks.
    """
    total, basis = data.filled.squares or 1.0, data.basis
    sweeps = free = Parafac2Sweeps(data.triangles, rank, total)
    starts = (free.start(start) for start in _starts(data.triangles, rank, run.rng))
    if nonnegative:  # the triangles have lost the profiles' signs, so they give only the starts
        sweeps = NonnegativeSweeps(data.narrow, rank, total, basis=basis)
        warm = (descend(free, start, run, ROUGH, _WARM_UP).point for start in starts)
        starts = (sweeps.start(_widened(free, point, basis)) for point in warm)
    ends = restarted(sweeps, islice(starts, _ROUGH_STARTS if is_rough else None), run)
    run.record("search", max(ends[0].squares, 0.0) ** 0.5)
    optima = [sweeps.factors(end.point) for end in (ends[0], *runners_up(ends))]
    if not nonnegative:
        optima = [own._replace(loadings=basis @ own.loadings) for own in optima]
    found = refit(data, optima[0], nonnegative, run, is_rough)
    run.record("refinement", found.relative_error)
    others = [refit(data, own, nonnegative, run, True) for own in optima[1:] if not is_alone]
    return replace(found, others=others)


def refit(
    data: CompressedSlices, start: Factors, nonnegative: bool, run: Run, is_rough: bool = False
) -> SweptFit[Parafac2]:
    """Descend from some factors, which have a row of scores for each of the slices."""
    rank, status = start.scores.shape[1], Status.CONVERGED
    if not nonnegative:
        sweeps = Parafac2Sweeps(data.triangles, rank, data.filled.squares or 1.0)
        small = start._replace(loadings=data.basis.T @ start.loadings)
        point, _, status, _ = sweeps.settle(sweeps.start(small), run, is_rough)
        start = _widened(sweeps, point, data.basis)
    # Only the data itself has the gaps, and the noise outside the basis.
    kind = NonnegativeSweeps if nonnegative else Parafac2Sweeps
    sweeps = kind(data.tensor, rank, data.tensor.squares or 1.0)
    point = sweeps.start(start, data.filled.values)
    if status == Status.DEGENERATE and not len(data.tensor.gaps):  # no optimum to settle in
        point = descend(sweeps, point, run, ROUGH).point
    else:
        point, _, status, _ = sweeps.settle(point, run, is_rough)
    return _measured(data.tensor, _canonical(sweeps.model(point)), status)


def score(tensor: RaggedTensor, model: Parafac2, nonnegative: bool, run: Run) -> SweptFit[Parafac2]:
    """Fit the scores and profiles of new slices, under a model's loadings and cross-products."""
    factors = Factors.of(model)
    profiles = _regressed(tensor, model.loadings)
    factors = factors._replace(scores=np.sqrt(tensor.slice_sums(profiles**2)))
    kind = NonnegativeSweeps if nonnegative else Parafac2Sweeps
    sweeps = kind(tensor, model.rank, tensor.squares or 1.0, scores_only=True)
    end = sweeps.settle(sweeps.start(factors, profiles @ model.loadings.T), run)
    return _measured(tensor, sweeps.model(end.point), end.status)


def slice_squares(tensor: RaggedTensor, model: Parafac2) -> HostArray:
    """Return the sum of each slice's squared residuals, over its observed entries."""
    pairs = zip(tensor.split(tensor.values), model.scores, model.profiles, strict=True)
    residuals = ((part - b * a @ model.loadings.T).ravel() for part, a, b in pairs)
    return np.array([np.nansum(own**2) if len(tensor.gaps) else own @ own for own in residuals])


def _starts(tensor: RaggedTensor, rank: int, rng: np.random.Generator) -> Iterator[Factors]:
    """Yield random rotations of the principal components, which all fit as well as those do."""
    _, values, directions = np.linalg.svd(tensor.values, full_matrices=False)
    principal = directions[:rank].T * (values[:rank] + 1e-8 * values[0] + 1e-100)
    while True:
        loadings = unit_columns(principal @ np.linalg.qr(rng.standard_normal((rank, rank)))[0])[0]
        scores = np.sqrt(tensor.slice_sums(_regressed(tensor, loadings) ** 2))
        yield Factors(scores, np.eye(rank), loadings)


def _regressed(tensor: RaggedTensor, loadings: HostArray) -> HostArray:
    """Return the `(rows, R)` least-squares coefficients of each row, on its observed entries."""
    if not len(tensor.gaps):
        return np.asarray(tensor.values @ np.linalg.pinv(loadings).T)
    seen, rank = ~np.isnan(tensor.values), loadings.shape[1]
    pairs = (loadings[:, :, None] * loadings[:, None]).reshape(-1, rank**2)
    inverses = np.linalg.pinv((seen @ pairs).reshape(-1, rank, rank), 1e-8, hermitian=True)
    return np.asarray((inverses @ (np.nan_to_num(tensor.values) @ loadings)[..., None])[..., 0])


def _widened(sweeps: Parafac2Sweeps, point: HostArray, basis: HostArray) -> Factors:
    factors = sweeps.factors(point)
    return factors._replace(loadings=basis @ factors.loadings)


def _measured(tensor: RaggedTensor, model: Parafac2, status: Status) -> SweptFit[Parafac2]:
    squares = float(slice_squares(tensor, model).sum()) / (tensor.squares or 1.0)
    return SweptFit(model, squares**0.5, status, tensor.squares**0.5)


def _canonical(model: Parafac2) -> Parafac2:
    """Put the largest component first, and turn each loading to be mostly positive."""
    scores, profiles, loadings = model
    order = np.argsort(-np.linalg.norm(scores, axis=0), kind="stable")
    signs = np.where(np.vecdot(loadings.T, np.abs(loadings.T)) < 0, -1.0, 1.0)
    turned = [(profile * signs)[:, order] for profile in profiles]
    return Parafac2(scores[:, order], turned, (loadings * signs)[:, order])
