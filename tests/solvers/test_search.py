"""Exact tensors on which a descent from a random start ends in a local minimum."""

import array_api_strict
import numpy as np
import pytest
from helpers import worst_cosine

import polyad
from polyad.solvers.base import Problem, Run
from polyad.solvers.search.langevin import Langevin
from polyad.solvers.search.stand_ins import with_gaps_filled
from polyad.tensors.dense import DenseTensor
from polyad.tensors.weighted import WeightedArray


def unit_terms(shape, rank, seed, shift=0.0):
    rng = np.random.default_rng(seed)
    factors = [rng.standard_normal((n, rank)) + shift for n in shape]
    factors = [factor / np.linalg.norm(factor, axis=0) for factor in factors]
    return polyad.CP(np.ones(rank), factors)


@pytest.mark.parametrize(("shape", "rank"), [((20, 20, 20), 115), ((7, 7, 7, 7), 75)])
def test_terms_are_recovered_with_four_parameters_for_five_entries(shape, rank):
    truth = unit_terms(shape, rank, seed=3)
    result = polyad.decompose(1e-7 * truth.to_tensor(), rank, random_state=0)
    assert worst_cosine(truth.factors, result.cp.factors) > 0.999


@pytest.mark.parametrize("library", [np, array_api_strict])
@pytest.mark.parametrize("kind", ["positive", "gaps"])
def test_many_terms_are_recovered_where_they_are_alike_or_entries_are_missing(kind, library):
    rng, shape = np.random.default_rng(0), (12, 12, 12)
    if kind == "positive":
        truth = polyad.CP(np.ones(34), [rng.exponential(size=(12, 34)) for _ in shape])
    else:
        truth = unit_terms(shape, 28, seed=0)
    tensor = np.where(rng.random(shape) < 0.2 * (kind == "gaps"), np.nan, truth.to_tensor())
    result = polyad.decompose(
        library.asarray(tensor),
        truth.rank,
        nonnegative=kind == "positive" and library is np,
        random_state=0,
    )
    assert worst_cosine(truth.factors, map(np.from_dlpack, result.cp.factors)) > 0.999


def test_langevin_dynamics_shortens_its_step_among_correlated_terms():
    tensor = unit_terms((12, 12, 12), 45, seed=0, shift=3.0).to_tensor()
    dynamics = Langevin(Problem(DenseTensor(tensor), 45, False), Run(np.random.default_rng(0)))
    first_step = dynamics.step
    residual = dynamics.settle(8).to_tensor() - tensor
    assert dynamics.step < first_step
    assert np.linalg.norm(residual) < 0.2 * np.linalg.norm(tensor)


@pytest.mark.parametrize(("side", "rank"), [(2, 7), (3, 23)])
def test_the_matrix_product_has_the_ranks_of_strassen_and_laderman(side, rank):
    one = np.eye(side)
    tensor = np.einsum("ai,bj,ck->abjcki", one, one, one).reshape((side**2,) * 3)
    result = polyad.decompose(tensor, rank, random_state=0)
    assert np.abs(result.cp.to_tensor() - tensor).max() < 1e-8
    assert result.status == "converged"


def test_filled_gaps_give_the_gradient_of_the_observed_entries():
    rng, shape, rank = np.random.default_rng(0), (7, 8, 9), 21
    seen = rng.random(shape) < 0.8
    problem = Problem(WeightedArray(rng.standard_normal(shape) * seen, 1.0 * seen), rank)
    factors = [rng.standard_normal((n, rank)) for n in shape]
    model = np.einsum("ir,jr,kr->ijk", *factors) * problem.unit
    filled = model + seen * (problem.tensor.values - model) / seen.mean()
    product = next(with_gaps_filled(problem).problem.tensor.sweep(factors))
    np.testing.assert_allclose(product, np.einsum("ijk,jr,kr->ir", filled, *factors[1:]))
