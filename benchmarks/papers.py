"""The claims of the two papers about their algorithms."""

import time

import numpy as np

import polyad
from benchmarks.tools import direction_errors, keep, panels, slope, timed
from polyad.algebra.products import random_factors, unit_columns
from polyad.datasets import make_multiview, make_tensor
from polyad.moments import cross_moment
from polyad.moments.base import moment_tensor
from polyad.solvers import Net, Rank1
from polyad.solvers.terms import rank1_updates
from polyad.tensors.dense import DenseTensor
from polyad.tensors.factored import FactoredTensor

RNG = np.random.default_rng(1)


def claims():
    axes = panels(4)
    yield "Claim", "Measured"
    for claim, ax in zip((_fixed_points, _convergence, _noise, _cost), axes, strict=True):
        yield from claim(ax)
        ax.legend(frameon=False, fontsize=8)
    keep(axes[0], "papers")
    yield from _net()
    yield from _rate()


def _median_error(tensor, truth):
    cp = polyad.decompose(
        tensor, truth.rank, solver=Rank1(refine=False, max_iter=40), random_state=0
    ).cp
    return np.median(direction_errors(truth.factors[0], cp.factors[0]))


def _fixed_points(ax):
    sizes = [(50, 25), (50, 50), (100, 50), (100, 200), (200, 100), (200, 400)]
    models = [polyad.CP(np.ones(k), random_factors([d] * 3, k, RNG, np.empty(0))) for d, k in sizes]
    errors = np.array([_median_error(cp, cp) for cp in models])
    rates = np.array([k**0.5 / d for d, k in sizes])
    ax.plot(rates, errors, "o", label="median error")
    ax.plot([0, rates.max()], [0, rates.max()], color="0.6", label="√k/d")
    ax.set(xlabel="√k/d", ylabel="error of a fixed point")
    ratios = errors / rates
    yield (
        "The fixed points of `rank1` are off by √k/d (d from 50 to 200)",
        f"median error {ratios.min():.2f} to {ratios.max():.2f} times that",
    )


def _convergence(ax):
    overcomplete = make_tensor((100,) * 3, 200, random_state=1)[1]
    orthogonal = polyad.CP(np.ones(50), [np.linalg.qr(RNG.standard_normal((50, 50)))[0]] * 3)
    for name, cp, order in (
        ("rank1", overcomplete, "linearly"),
        ("power", orthogonal, "quadratically"),
    ):
        tensor, symmetric = FactoredTensor(cp), name == "power"
        starts = [
            unit_columns(f[:, :1] + RNG.standard_normal((len(f), 1)) / len(f) ** 0.5)[0]
            for f in cp.factors
        ]
        path = [
            rank1_updates(tensor, starts, steps, symmetric).factors[0]
            for steps in (*range(1, 13), 200)
        ]
        errors = np.array([np.linalg.norm(point - path[-1]) for point in path[:-1]])
        errors = errors[errors > 1e-14]
        ax.semilogy(range(1, len(errors) + 1), errors, "o-", label=name)
        yield (
            f"`{name}` converges {order}",
            f"each error is the last to the power {slope(errors[:-1], errors[1:]):.2f}",
        )
    ax.set(xlabel="updates", ylabel="distance from the fixed point")


def _noise(ax):
    levels = (0, 0.5, 1, 2, 3)
    errors = [
        _median_error(*make_tensor((60,) * 3, 30, noise=level, random_state=1)) for level in levels
    ]
    ax.plot(levels, errors, "o-", label="60³, rank 30")
    ax.set(xlabel="norm of the noise, over the tensor's", ylabel="median error", ylim=0)
    yield (
        f"The error grows with the noise: at {', '.join(map(str, levels))} times the tensor's norm",
        ", ".join(f"{e:.3f}" for e in errors),
    )


def _cost(ax):
    def seconds(tensor, starts):
        return timed(
            rank1_updates, tensor, random_factors(tensor.shape, starts, RNG, np.empty(0)), 2
        )[1]

    def factored(d, k):
        return FactoredTensor(polyad.CP(np.ones(k), random_factors([d] * 3, k, RNG, np.empty(0))))

    def moment(d):
        views = np.split(make_multiview(10_000, [d] * 3, 10, random_state=1)[0], 3, axis=1)
        return moment_tensor(cross_moment(views, implicit=True), 1)

    times = {
        "dimension": [seconds(factored(400 * m, 400), 400) for m in (1, 2, 4, 8)],
        "rank": [seconds(factored(400, 400 * m), 400) for m in (1, 2, 4, 8)],
        "starts": [seconds(factored(400, 400), 400 * m) for m in (1, 2, 4, 8)],
        "dimension of samples": [seconds(moment(100 * m), 100) for m in (1, 2, 4, 8)],
    }
    for name, values in times.items():
        ax.plot((1, 2, 4, 8), np.divide(values, values[0]), "o-", label=name)
    ax.set(xlabel="size, as a multiple", ylabel="time, as a multiple")
    yield (
        "On implicit tensors the cost is linear",
        "exponents: "
        + ", ".join(f"{name} {slope((1, 2, 4, 8), v):.2f}" for name, v in times.items()),
    )


def _net():
    ratios, lengths = [], []
    for seed in range(20):
        tensor, truth = make_tensor((8, 9, 10), 1 + seed % 2, noise=0.05, random_state=seed)
        epsilon = np.linalg.norm(tensor - truth.to_tensor())
        cp = polyad.decompose(
            tensor, truth.rank, solver=Net(epsilon=epsilon, refine=False), bound=1
        ).cp
        ratios.append(np.linalg.norm(tensor - cp.to_tensor()) / epsilon)
        lengths.append(cp.weights.max() ** (1 / 3))
    yield (
        "`net` is within 5ε, inside the ρ-ball (20 tensors of rank 1 and 2)",
        f"at most {max(ratios):.2f}ε and {max(lengths):.3f}ρ",
    )


def _rate():
    square, tensor = RNG.random((2500, 2500)), DenseTensor(RNG.random((100,) * 3))
    starts, times = random_factors(tensor.shape, 2000, RNG, np.empty(0)), []
    for _ in range(7):  # in turn, so that both meet the same load
        gemm = timed(np.matmul, square, square, patience=0)[1]
        time.sleep(0.3)  # BLAS threads spin for a while after a product
        times.append((gemm, timed(rank1_updates, tensor, starts, 3, patience=0)[1]))
    gemm, updates = np.median(times, axis=0)
    share = (3 * 4 * 100**3 * 2000 / updates) / (2 * 2500**3 / gemm)
    yield "2,000 starts at d = 100 run near the speed of GEMM", f"{share:.0%} of its rate"
