"""Fit block terms by alternating least squares, as a CP model whose last factor repeats columns."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from polyad.algebra.cp import placed_like
from polyad.algebra.namespace import HostArray, like, to_host
from polyad.algebra.products import grams, hadamard, pad_rows, unit_columns
from polyad.multiway.block_terms.model import (
    BlockTerm,
    BlockTerms,
    matrix_products,
    membership,
    singular_form,
)
from polyad.multiway.momentum import ROUGH, SweptFit, descend, restarted, runners_up
from polyad.solvers.base import Run
from polyad.tensors.base import Tensor, cp_mttkrp
from polyad.tensors.dense import DenseTensor
from polyad.tensors.projected import out_of_bases

_RIDGE = 1e-13
"""Keeps the normal equations regular where the data has fewer terms than were asked for."""

_WARM_UP = 60
"""Sweeps of a CP model, after which the columns of a term are nearly parallel in the last mode."""


class BlockTermSweeps:
    """Sweeps over A, B and C, held in one vector. Gaps are filled from the model before each.

    `total` is the squared norm of the data, of which `tensor` may be a compression.
    """

    def __init__(
        self, tensor: Tensor, sizes: Sequence[int], total: float, modes: Sequence[int] = (0, 1, 2)
    ) -> None:
        self.tensor, self.sizes, self.total, self.modes = tensor, tuple(sizes), total or 1.0, modes
        self._members = membership(sizes)

    def start(self, model: BlockTerms) -> HostArray:
        """Return a model as a point."""
        return np.concatenate([model.A.ravel(), model.B.ravel(), model.C.ravel()])

    def model(self, point: HostArray) -> BlockTerms:
        """Return a model made of views of a point."""
        (first, second, third), columns = self.tensor.shape, sum(self.sizes)
        cut = (first + second) * columns
        both = point[:cut].reshape(-1, columns)
        return BlockTerms(both[:first], both[first:], point[cut:].reshape(third, -1), self.sizes)

    def term_products(self, point: HostArray) -> HostArray:
        """Return the inner products of a point's terms."""
        model = self.model(point)
        return np.asarray(matrix_products(model, model) * (model.C.T @ model.C))

    def __call__(self, point: HostArray) -> tuple[HostArray, float]:
        model, tensor = self.model(point), self.tensor
        factors = [model.A, model.B, model.C @ self._members]
        squares, filling = grams(factors), None
        if tensor.is_weighted:  # the filled tensor is the model plus its residual
            filling = self.model(point.copy()).to_cp()
            tensor = tensor.minus(placed_like(filling, tensor.prototype))
        total = tensor.magnitude**2
        for mode in self.modes:
            placed = [like(factor, tensor.prototype) for factor in factors]
            product, normal = to_host(tensor.mttkrp(placed, mode)), hadamard(squares, mode)
            if filling is not None:
                own = cp_mttkrp(filling, factors, mode)
                if mode == self.modes[0]:
                    total += float(np.vdot(factors[mode], own + 2 * product))
                product = product + own
            factor = (model.A, model.B, model.C)[mode]
            if mode == 2:
                product, normal = (
                    product @ self._members.T,
                    self._members @ normal @ self._members.T,
                )
            ridge = (_RIDGE * np.trace(normal) + 1e-150) * np.eye(len(normal))
            factor += np.linalg.solve(normal + ridge, (product - factor @ normal).T).T
            factors[2] = model.C @ self._members
            squares[mode] = factors[mode].T @ factors[mode]
        return point, (total - float(np.vdot(factor, 2 * product - factor @ normal))) / self.total


def fit(tensor: Tensor, sizes: Sequence[int], run: Run) -> SweptFit[BlockTerms]:
    """Try some starts on a compression of the tensor, and finish the best on the data."""
    small, bases = tensor, list[HostArray | None]([None] * 3)
    if not tensor.is_weighted and (
        found := tensor.compress(sum(sizes) + 2, run.rng, symmetric=False, thorough=True)
    ):
        small = DenseTensor(to_host(found.core))
        bases = [None if basis is None else to_host(basis) for basis in found.bases]
    sweeps = BlockTermSweeps(small, sizes, tensor.magnitude**2)
    ends = restarted(sweeps, map(sweeps.start, _starts(small, sizes, sweeps.total, run)), run)
    run.record("search", max(ends[0].squares, 0.0) ** 0.5)
    best = descend(sweeps, ends[0].point, run, term_products=sweeps.term_products)
    models = []
    for model in (sweeps.model(end.point) for end in (best, *runners_up(ends))):
        A, B, C = out_of_bases([model.A, model.B, model.C], bases)
        models.append(BlockTerms(A, B, C, model.sizes))
    result = refit(tensor, models[0], run)
    run.record("refinement", result.relative_error)
    return replace(result, others=[refit(tensor, model, run) for model in models[1:]])


def refit(
    tensor: Tensor, start: BlockTerms, run: Run, modes: Sequence[int] = (0, 1, 2)
) -> SweptFit[BlockTerms]:
    """Descend from a model. The terms keep their order, and only the factors of `modes` move."""
    sweeps = BlockTermSweeps(tensor, start.sizes, tensor.magnitude**2, modes)
    end = descend(sweeps, sweeps.start(start), run, term_products=sweeps.term_products)
    model = sweeps.model(end.point)
    if len(modes) == 3:
        model = BlockTerms.of([singular_form(term) for term in model])
    error = tensor.distance(placed_like(model.to_cp(), tensor.prototype))
    return SweptFit(model, error / (tensor.magnitude or 1.0), end.status, tensor.magnitude)


def _starts(tensor: Tensor, sizes: Sequence[int], total: float, run: Run) -> Iterator[BlockTerms]:
    """Yield rough CP models with their terms gathered. Random block terms seldom do as well."""
    count = sum(sizes)
    sweeps = BlockTermSweeps(tensor, [1] * count, total, modes=(2, 0, 1))
    has_pencil = tensor.array is not None and count <= min(tensor.shape[:2]) and tensor.shape[2] > 1
    for attempt in itertools.count():
        A, B = (run.rng.standard_normal((n, count)) for n in tensor.shape[:2])
        if has_pencil and attempt % 2 == 0:
            A, B = _from_pencil(to_host(tensor.array), count, len(sizes), run.rng)
        start = sweeps.start(BlockTerms(A, B, np.zeros((tensor.shape[2], count)), sweeps.sizes))
        yield _grouped(sweeps.model(descend(sweeps, start, run, ROUGH, _WARM_UP).point), sizes)


def _from_pencil(
    core: HostArray, count: int, terms: int, rng: np.random.Generator
) -> tuple[HostArray, HostArray]:
    """Return A and B from the eigenvectors of two mixtures of a compressed tensor's first slices.

    A term's eigenvalue repeats, so noise may make a complex pair of it, which spans two columns.
    """
    leading = core[:count, :count, : max(terms, 2)]
    first, second = np.moveaxis(leading @ rng.standard_normal((leading.shape[2], 2)), 2, 0)
    values, vectors = np.linalg.eig(first @ np.linalg.pinv(second))
    A = np.where(values.imag < 0, vectors.imag, vectors.real)
    B = (np.linalg.pinv(A) @ second).T
    return pad_rows(A, core.shape[0]), pad_rows(unit_columns(B)[0], core.shape[1])


def _grouped(cp: BlockTerms, sizes: Sequence[int]) -> BlockTerms:
    """Gather rank-one terms whose last columns are most nearly parallel, large groups first."""
    cp = BlockTerms.of([singular_form(term) for term in cp])
    cosines, left = cp.C.T @ cp.C, np.arange(len(cp))
    terms: dict[int, BlockTerm] = {}
    for r in np.argsort(sizes, kind="stable")[::-1]:
        among = np.abs(cosines[np.ix_(left, left)])
        nearest = np.argsort(-among, axis=1)[:, : sizes[r]]
        centre = np.take_along_axis(among, nearest, axis=1).sum(axis=1).argmax()
        group, centre = left[nearest[centre]], left[centre]
        terms[r] = BlockTerm(
            cp.A[:, group] * cosines[centre, group], cp.B[:, group], cp.C[:, centre]
        )
        left = np.setdiff1d(left, group)
    return BlockTerms.of([terms[r] for r in range(len(sizes))])
