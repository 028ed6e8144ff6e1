import dask.array as da
import numpy as np
import pytest
from helpers import full, gaussian_factors

import polyad
from polyad.solvers.base import Problem
from polyad.solvers.local.linearization import linearize
from polyad.tensors import blocked, coordinates, dense
from polyad.tensors.factored import FactoredTensor
from polyad.tensors.listed import WeightedList
from polyad.tensors.sparse import SparseTensor
from polyad.tensors.weighted import WeightedArray


def as_sparse(data):
    order = np.random.default_rng(0).permutation(data.size)
    return SparseTensor(np.unravel_index(order, data.shape), data.ravel()[order], data.shape)


KINDS = {
    "dense": lambda cp: dense.DenseTensor(full(*cp)),
    "reversed": lambda cp: dense.ReversedTensor(dense.DenseTensor(full(*cp).T.copy())),
    "factored": FactoredTensor,
    "sparse": lambda cp: as_sparse(full(*cp)),
    "blocked": lambda cp: blocked.BlockedTensor(full(*cp)),
    "dask": lambda cp: blocked.BlockedTensor(da.from_array(full(*cp), chunks=2)),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(5, 4), (3, 4, 5), (30, 2, 3), (2, 3, 1, 4), (2, 3, 2, 3, 2)])
def test_every_kind_contracts_like_einsum(kind, shape, monkeypatch):
    monkeypatch.setattr(blocked, "SLAB", 20)
    cp = polyad.CP(np.arange(1.0, 7), gaussian_factors(shape, 6))
    tensor, data, factors = KINDS[kind](cp), full(*cp), gaussian_factors(shape, 3, seed=1)
    modes, rank = range(len(shape)), len(shape)
    for mode, product in enumerate(tensor.mttkrps(factors)):
        others = [x for j in modes if j != mode for x in (factors[j], [j, rank])]
        expected = np.einsum(data, list(modes), *others, [mode, rank])
        np.testing.assert_allclose(product, expected, atol=1e-12)
        np.testing.assert_allclose(tensor.mttkrp(factors, mode), expected, atol=1e-12)
    model = polyad.CP(np.ones(3), factors)
    assert tensor.norm == pytest.approx(np.linalg.norm(data))
    assert tensor.distance(model) == pytest.approx(np.linalg.norm(data - full(*model)))
    np.testing.assert_allclose(tensor.entries(), data, atol=1e-12)


def test_wide_factors_are_contracted_in_column_blocks(monkeypatch):
    data, factors = np.random.default_rng(0).random((4, 5, 6)), gaussian_factors((4, 5, 6), 9)
    expected = dense.DenseTensor(data).mttkrps(factors)
    monkeypatch.setattr(dense, "BLOCK", 8)
    for product, whole in zip(dense.DenseTensor(data).mttkrps(factors), expected, strict=True):
        np.testing.assert_allclose(product, whole)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("limit", [1, 2])
@pytest.mark.parametrize(
    ("shape", "rank", "symmetric"),
    [((3, 4, 5), 2, False), ((40, 3, 4), 11, False), ((3, 2, 4, 3), 3, False), ((4,) * 4, 3, True)],
)
def test_a_step_agrees_with_a_finite_difference_jacobian(shape, rank, symmetric, gaps, limit):
    rng = np.random.default_rng(0)
    factors, other = gaussian_factors(shape, rank), gaussian_factors(shape, 4, seed=1)
    if symmetric:
        factors, other = factors[:1] * len(shape), other[:1] * len(shape)
    mask = 1.0 * (rng.random(shape) < (0.7 if gaps else 2))
    data = full(np.ones(4), other) * mask
    tensor = dense.DenseTensor(data)
    tensor = WeightedArray(data, mask) if gaps else tensor
    problem = Problem(tensor, rank, symmetric)
    layout = problem.layout(polyad.CP((-1.0) ** np.arange(rank), factors))
    point = layout.start

    def residual(x):
        model = full(np.ones(rank), layout.factors(x.reshape(point.shape)))
        return ((model - data / layout.unit) * mask).ravel() / np.sqrt(mask.mean())

    x, steps = point.ravel(), 1e-5 * np.eye(point.size)
    jacobian = np.array([residual(x + h) - residual(x - h) for h in steps]).T / 2e-5
    here = linearize(problem, layout, point)
    assert here.loss == pytest.approx(0.5 * residual(x) @ residual(x))
    np.testing.assert_allclose(here.descent.ravel(), -jacobian.T @ residual(x), atol=1e-7)
    exact = np.linalg.solve(jacobian.T @ jacobian + np.eye(x.size), here.descent.ravel())
    # The identity as a restriction forces the plain conjugate-gradient path.
    step = here.solver(1.0, 50, None if limit == 1 else lambda v: v)(here.descent)
    assert np.linalg.norm(step.move.ravel() - exact) < 0.06 * np.linalg.norm(exact)
    assert step.predicted == pytest.approx(0.5 * exact @ here.descent.ravel(), rel=1e-3)


@pytest.mark.parametrize("kind", ["dense", "reversed", "sparse", "blocked", "dask", "weighted"])
@pytest.mark.parametrize("mode", range(3))
def test_every_kind_gives_up_slices_and_their_losses(kind, mode, monkeypatch):
    monkeypatch.setattr(blocked, "SLAB", 20)
    cp = polyad.CP(np.ones(2), [np.maximum(f, 0) for f in gaussian_factors((5, 4, 6), 2)])
    data, weights, rows = full(*cp), np.ones(cp.shape), np.array([0, 2, 3])
    if kind == "weighted":
        weights = np.random.default_rng(0).random((1, 4, 6))
        tensor = WeightedArray(data, weights)
    elif kind == "sparse":
        tensor = SparseTensor(np.nonzero(data), data[data > 0], data.shape)
    else:
        tensor = KINDS[kind](cp)
    model = polyad.CP(np.ones(3), gaussian_factors(cp.shape, 3, seed=1))
    losses = np.moveaxis(weights * ((data - full(*model)) ** 2 + full(*model)), mode, 0)
    found = tensor.slice_losses(lambda x, m: (x - m) ** 2 + m, model, mode)
    np.testing.assert_allclose(found, losses.sum(axis=(1, 2)))
    expected = (data * weights).take(rows, mode)
    np.testing.assert_allclose(tensor.take(rows, mode).entries(), expected, atol=1e-12)


@pytest.mark.parametrize("unit", [1, 1j])
@pytest.mark.parametrize("is_sorted", [True, False])
@pytest.mark.parametrize("shape", [(9, 8), (5, 6, 7), (3, 4, 2, 5)])
def test_a_list_of_entries_agrees_with_an_array_of_weights(shape, is_sorted, unit, monkeypatch):
    monkeypatch.setattr(coordinates, "_LEAST_SHARE", 1)
    rng = np.random.default_rng(0)
    weights = rng.random(shape) * (rng.random(shape) < 0.8)
    values = rng.standard_normal(shape) * unit * (weights > 0)
    listed = np.argwhere(weights)
    at = tuple((listed if is_sorted else rng.permutation(listed)).T)
    factors, moves = (
        [f + unit * f[::-1] for f in gaussian_factors(shape, 3, seed=seed)] for seed in (1, 2)
    )
    cp, places = polyad.CP(np.arange(1.0, 4), factors), coordinates.Coordinates(at, shape)
    np.testing.assert_array_equal(places.indices(), at)
    found, expected = (
        [*tensor.mttkrps(factors), *tensor.weights.gramian(factors)(moves), tensor.distance(cp)]
        for tensor in (
            WeightedList(places, values[at], weights[at]),
            WeightedArray(values, weights),
        )
    )
    for own, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, other, atol=1e-10)
