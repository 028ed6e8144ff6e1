"""The compiled sweeps against the array ones, and fits on a remembered core."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import full, quick, seeds, worst_cosine
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import nnls

import polyad
from polyad.runtime import threads
from polyad.solvers.auto import refit_on_core, search_on_core
from polyad.solvers.base import Objective, Problem, Run
from polyad.solvers.compressed import compress
from polyad.solvers.constraints import Nonnegative
from polyad.solvers.local.alternation import ArraySweeps
from polyad.solvers.local.compiled import CompiledSweeps
from polyad.solvers.search.starts import random_start
from polyad.tensors.dense import DenseTensor
from polyad.tensors.sparse import SparseTensor
from polyad.tensors.weighted import WeightedArray


def run_of(seed=0):
    return Run(np.random.default_rng(seed))


def planted(shape, rank, seed, noise=0.1):
    rng = np.random.default_rng(seed)
    factors = [rng.exponential(size=(n, rank)) for n in shape]
    return full(np.ones(rank), factors) + noise * rng.standard_normal(shape), factors


@quick(40)
@given(seeds, st.lists(st.integers(3, 14), min_size=2, max_size=4), st.booleans(), st.booleans())
def test_compiled_sweeps_take_the_steps_of_the_array_ones(seed, shape, has_ridge, is_compressed):
    rng, run = np.random.default_rng(seed), run_of(seed)
    values, _ = planted(shape, 2, seed)
    varying = [n if rng.random() < 0.5 else 1 for n in shape]
    weights = rng.uniform(0.5, 1, varying) * (rng.random(varying) < 0.95)
    weights.flat[0] = 1
    signed = tuple(int(j) for j in np.flatnonzero(rng.random(len(shape)) < 0.5))
    problem = Problem(
        WeightedArray(values * (weights > 0), weights),
        2,
        constraints=(Nonnegative(signed),) if signed else (),
        objective=Objective(penalty=0.1 * has_ridge),
    )
    if is_compressed:
        problem = compress(problem, 3, run, thorough=False).problem
    start = random_start(problem, 2, run)
    arrays, compiled = (
        kind(problem, start, run).hold(0.05, 7).advance(1) for kind in (ArraySweeps, CompiledSweeps)
    )
    for error in (arrays.rough_error, problem.error_of(compiled.model)):
        assert compiled.rough_error == pytest.approx(error, abs=1e-6 * problem.null_error)


@quick(20)
@given(seeds)
def test_compiled_sweeps_skip_a_corner_of_gaps_at_any_rank(seed):
    rng, run = np.random.default_rng(seed), run_of(seed)
    shape, rank = rng.integers(15, 40, 3).tolist(), int(rng.integers(1, 15))
    values, _ = planted(shape, rank, seed)
    seen = (
        1.0 * (np.arange(shape[1])[:, None] > np.arange(shape[2]) * shape[1] / shape[2] - 10)[None]
    )
    problem = Problem(WeightedArray(values * seen, seen), rank)
    start = random_start(problem, rank, run)
    arrays, compiled = (
        kind(problem, start, run).hold(0.05, 7).model for kind in (ArraySweeps, CompiledSweeps)
    )
    np.testing.assert_allclose(compiled.to_tensor(), arrays.to_tensor(), atol=1e-6 * problem.unit)


@quick(20)
@given(seeds)
def test_listed_counts_are_shared_as_an_array_s_are(seed):
    rng = np.random.default_rng(seed)
    shape, rank = rng.integers(1, 9, rng.integers(2, 5)), rng.integers(1, 20)
    counts, factors = rng.poisson(1, shape) + 0.0, [rng.random((n, rank)) for n in shape]
    counts.flat[0] = 1
    listed = SparseTensor(places := np.nonzero(counts), counts[places], counts.shape)
    (shares, logs), (expected, total) = (
        t.share_counts(factors) for t in (listed, DenseTensor(counts))
    )
    np.testing.assert_allclose([*np.vstack(shares).flat, logs], [*np.vstack(expected).flat, total])


@pytest.mark.parametrize(("count", "rank"), [(1, 5), (300, 5), (1, 40)])
def test_nonnegative_rows_reach_the_optimum_of_lawson_and_hanson(count, rank):
    rng = np.random.default_rng(0)
    design, targets = rng.standard_normal((count, 99, rank)), rng.standard_normal((300, 99, 1))
    normal, product, rows = design.mT @ design, (design.mT @ targets)[..., 0], np.ones((300, rank))
    for _ in range(12):
        rows = Nonnegative().refit_factor(normal, product, rows)
    best = [nnls(design[i % count], targets[i, :, 0])[0] for i in range(300)]
    np.testing.assert_allclose(rows, best, atol=1e-8)


def test_a_race_gives_the_same_bits_on_any_number_of_threads(monkeypatch):
    values, _ = planted((30, 8, 7), 9, 0, noise=1.0)
    fits = []
    for workers in (1, 3):
        monkeypatch.setattr(threads, "worker_count", lambda count=workers: count)
        fits.append(search_on_core(Problem(DenseTensor(values), 4), run_of(), 1.0))
    assert fits[0].search.starts >= 12
    np.testing.assert_array_equal(fits[0].cp.to_tensor(), fits[1].cp.to_tensor())


@pytest.mark.parametrize("signs", [(), (Nonnegative((0, 1, 2)),)])
@pytest.mark.parametrize("has_gaps", [False, True])
def test_fits_on_the_core_are_those_of_the_whole_tensor(signs, has_gaps):
    values, factors = planted((80, 30, 25), 3, 1, noise=0.5)
    seen = np.random.default_rng(0).random((1, 30, 25)) >= 0.3 * has_gaps
    whole = polyad.decompose(
        np.where(seen, values, np.nan), 3, nonnegative=bool(signs), random_state=0
    )
    problem = Problem(WeightedArray(values * seen, 1.0 * seen), 3, constraints=signs)
    cold = search_on_core(problem, run_of(), 0.5)
    warm = refit_on_core(problem, polyad.CP(np.ones(3), factors), run_of(), 1e-7, 100)
    for fit in (cold, warm):
        # The noise turns the columns fifty times further, in the square.
        assert 1 - worst_cosine(whole.cp.factors, fit.cp.factors) < 0.02 * (
            1 - worst_cosine(factors, whole.cp.factors)
        )
        assert fit.error == pytest.approx(problem.error_of(fit.cp), rel=1e-4)


def test_one_compression_serves_several_ranks_whatever_their_order(monkeypatch):
    values, _ = planted((60, 40, 40), 4, 2)
    passes, compress_once = [], DenseTensor.compress
    monkeypatch.setattr(
        DenseTensor, "compress", lambda *a, **k: passes.append(1) or compress_once(*a, **k)
    )
    problem = Problem(DenseTensor(values), 3)
    last = [search_on_core(replace(problem, rank=rank), run_of(), 0.5) for rank in (5, 3, 4)][-1]
    assert len(passes) == 1
    alone = search_on_core(Problem(DenseTensor(values), 4), run_of(), 0.5)
    np.testing.assert_array_equal(last.cp.weights, alone.cp.weights)
