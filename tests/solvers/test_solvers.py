import numpy as np
import pytest
from helpers import full, gaussian_factors, worst_cosine

import polyad
from polyad import decompose, solvers
from polyad.datasets import make_tensor
from polyad.solvers.algebraic.jennrich import pencil_start
from polyad.tensors.dense import DenseTensor


@pytest.mark.parametrize(
    ("solver", "shape", "rank", "symmetric"),
    [
        ("als", (10, 11, 12), 13, False),
        ("als", (5, 6, 5, 6), 8, False),
        ("gauss_newton", (10, 11, 12), 15, False),
        ("jennrich", (10, 2, 12), 10, False),
        ("jennrich", (4, 4, 4, 4, 3), 14, False),
        ("rank1", (30, 30, 30), 45, False),
        ("rank1", (30, 30, 30), 35, True),
        ("rank1", (12, 12, 12, 12), 30, False),
        (solvers.Rank1(start="svd"), (25, 25, 25), 25, False),
        ("power", (20, 20, 20), 20, True),
        ("power", (30, 30, 30), 7, True),
        ("power", (7, 7, 7, 7), 7, True),
        ("subspace", (10,) * 4, 38, True),
        ("subspace", (20,) * 4, 4, True),
        ("subspace", (5,) * 6, 22, True),
    ],
)
def test_a_named_solver_recovers_planted_components(solver, shape, rank, symmetric):
    factors = gaussian_factors(shape, rank)
    factors = factors[:1] * len(shape) if symmetric else factors
    weights = np.linspace(2, 1, rank) * (-1.0) ** np.arange(rank)
    result = decompose(
        full(weights, factors), rank, solver=solver, symmetric=symmetric, random_state=0
    )
    assert result.status == "converged"
    assert result.relative_error < 1e-6
    assert worst_cosine(factors, result.cp.factors) > 0.99999


def test_power_withstands_noise():
    tensor, truth = make_tensor((20, 20, 20), 8, symmetric=True, noise=0.02, random_state=0)
    cp = decompose(tensor, 8, solver="power", random_state=0).cp
    assert worst_cosine(truth.factors, cp.factors) > 0.995


def test_unrefined_rank1_updates_stop_near_root_k_over_d():
    tensor, truth = make_tensor((60, 60, 60), 60, random_state=0)
    cp = decompose(tensor, 60, solver=solvers.Rank1(refine=False), random_state=0).cp
    order = polyad.match(truth, cp).permutation
    cosines = np.abs((truth.factors[0] * cp.factors[0][:, order]).sum(axis=0))
    assert 0.5 < np.median(np.sqrt(2 - 2 * cosines)) / (np.sqrt(60) / 60) < 1.5


def test_rank1_climbs_from_given_starts():
    tensor, truth = make_tensor((40, 40, 40), 50, random_state=0)
    rough = [
        f + 0.8 * e
        for f, e in zip(truth.factors, gaussian_factors(tensor.shape, 50, 9), strict=True)
    ]
    assert decompose(tensor, 50, solver="rank1", init=(None, rough)).relative_error < 1e-12


@pytest.mark.parametrize("given", [True, False])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("shape", "rank"), [((5, 6, 7), 1), ((5, 6, 7), 2), ((3, 4, 3, 4), 2)])
def test_net_meets_its_guarantee_inside_the_ball(shape, rank, seed, given):
    tensor, truth = make_tensor(shape, rank, noise=0.05, correlation=0.3, random_state=seed)
    epsilon = np.linalg.norm(tensor - full(*truth))
    net = solvers.Net(epsilon=epsilon if given else None, refine=False)
    cp = decompose(tensor, rank, solver=net, bound=1.0).cp
    assert np.linalg.norm(tensor - full(*cp)) <= np.sqrt(len(shape) + 4) * epsilon
    assert cp.weights.max() <= 1 + 1e-12


@pytest.mark.parametrize(
    ("shape", "rank", "options", "message"),
    [
        ((6, 6, 6), 4, {"solver": "net", "bound": 1.0}, r"'net' cannot finish: its net has 10\^\d"),
        ((6, 6, 6), 2, {"solver": "net"}, "'net' needs bound"),
        ((6, 6, 6), 7, {"solver": "power"}, "'power' cannot go past the dimension 6"),
        ((6, 6, 6), 3, {"solver": "power"}, "'power' needs a symmetric tensor"),
        ((6, 6, 6), 3, {"solver": "subspace"}, "'subspace' needs an even order"),
        ((4, 4, 4, 4), 3, {"solver": "subspace"}, "'subspace' needs a symmetric tensor"),
        ((4, 4, 4, 4), 7, {"solver": "subspace"}, "'subspace' reaches rank 6"),
    ],
)
def test_a_solver_refuses_by_name(shape, rank, options, message):
    with pytest.raises(ValueError, match=message):
        decompose(make_tensor(shape, rank, random_state=0)[0], rank, **options)


@pytest.mark.parametrize(
    "options", [{"max_iter": 0}, {"max_iter": 2.5}, {"tol": -1.0}, {"tol": "a"}]
)
def test_solver_options_are_checked(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        solvers.ALS(**options)


def test_the_best_of_three_pencils_is_seldom_far_from_the_planted_terms():
    def far_starts(draws):
        count = 0
        for seed in range(60):
            tensor, truth = make_tensor((12, 12, 12), 10, noise=0.003, random_state=seed)
            start = pencil_start(DenseTensor(tensor), 10, np.random.default_rng(seed), draws)
            count += worst_cosine(truth.factors, start.factors) < 0.95
        return count

    assert 3 * far_starts(3) < far_starts(1)
