"""Recovery and time beside the peers, on tensors."""

from functools import partial

import numpy as np

import polyad
from benchmarks.problems import event_counts
from benchmarks.tools import keep, panels, timed
from polyad import datasets

SEEDS = (1, 2, 3)
HEADER = ("Problem", "polyad: recovered", "Time", "Best peer", "Recovered", "Time", "Ratio")
QUICK = ("TensorLy", "pyttb", "GenTen")
ALL = (*QUICK, "TensorLy, patient", "GenTen, patient", "GenTen L-BFGS")


def contest(name, problems, ours, rivals, score):
    """Return a row for polyad and the best peer: the quickest that finds all, else the nearest."""
    ours(*problems[0])  # imports and compilation are not timed

    def trial(solve):
        runs = [(problem, *timed(solve, *problem)) for problem in problems]
        return np.mean([score(p, answer) for p, answer, _ in runs]), np.mean([t for *_, t in runs])

    share, seconds = trial(ours)
    results = {peer: trial(solve) for peer, solve in rivals.items()}
    peer = max(results, key=lambda peer: (results[peer][0], -results[peer][1]))
    found, time = results[peer]
    return (
        name,
        f"{share:.0%}",
        f"{seconds:.3g} s",
        peer,
        f"{found:.0%}",
        f"{time:.3g} s",
        f"{time / seconds:.3g}×",
    )


def _terms_found(problem, cp, least=0.99):
    try:
        return np.mean(polyad.match(problem[1], cp).scores > least)
    except ValueError:  # a peer returned NaN
        return 0.0


def _tensor_problems(shape, rank, seeds=SEEDS, **kind):
    return [(*datasets.make_tensor(shape, rank, random_state=seed, **kind), seed) for seed in seeds]


def _as_solver(decompose):
    return lambda tensor, truth, seed: decompose(tensor, truth.rank, seed + 100)


def _default(tensor, rank, seed, **options):
    return polyad.decompose(tensor, rank, random_state=seed, **options).cp


def tensors():
    from benchmarks.peers import SOLVERS

    yield HEADER
    for name, shape, rank, kind, rivals in [
        ("100³, rank 10, 5% noise", (100,) * 3, 10, {"noise": 0.05}, QUICK),
        (
            "250³, rank 20, 10% noise",
            (250,) * 3,
            20,
            {"noise": 0.1, "seeds": [1]},
            (*QUICK[1:], ALL[-1]),
        ),
        ("60³, rank 12, cosines 0.9", (60,) * 3, 12, {"correlation": 0.9, "noise": 1e-3}, ALL),
        ("60³, rank 20, weights 100:1", (60,) * 3, 20, {"spread": 100, "noise": 1e-3}, QUICK),
        ("20³, rank 40", (20,) * 3, 40, {"noise": 1e-3}, ALL),
        ("20³, rank 50, weights 100:1", (20,) * 3, 50, {"spread": 100, "noise": 1e-4}, ALL),
        (
            "40³, rank 10, 90% missing",
            (40,) * 3,
            10,
            {"missing": 0.9, "noise": 0.01},
            ("TensorLy", ALL[3]),
        ),
        (
            "50³, rank 15, nonnegative",
            (50,) * 3,
            15,
            {"nonnegative": True, "noise": 0.01},
            ("TensorLy HALS",),
        ),
        ("20³, rank 100, nonnegative", (20,) * 3, 100, {"nonnegative": True}, ALL[3:4]),
        ("20³, rank 80, 20% missing", (20,) * 3, 80, {"missing": 0.2}, ALL[3:4]),
        ("20³, rank 105, cosines 0.3", (20,) * 3, 105, {"correlation": 0.3}, ALL[3:4]),
        ("5×6×7, rank 2", (5, 6, 7), 2, {"noise": 0.01}, QUICK),
    ]:
        ours = _as_solver(partial(_default, nonnegative=kind.get("nonnegative", False)))
        peers = {peer: _as_solver(SOLVERS[peer]) for peer in rivals}
        yield contest(name, _tensor_problems(shape, rank, **kind), ours, peers, _terms_found)


def measured():
    """Real tensors that TensorLy ships. Their components are not known, so compare the errors."""
    from tensorly import datasets as shipped

    from benchmarks.peers import SOLVERS

    kinetic = shipped.load_kinetic()
    solvers = {"polyad": _default} | {name: SOLVERS[name] for name in ("TensorLy", ALL[3])}
    yield "Data", *solvers
    for name, tensor, rank in [
        ("COVID-19 serology", shipped.load_covid19_serology().tensor, 8),
        ("IL-2 signalling", shipped.load_IL2data().tensor, 3),
        (
            "Kinetic fluorescence",
            np.where(kinetic.missing_values_position, np.nan, kinetic.tensor),
            4,
        ),
    ]:
        cells, seen = [], ~np.isnan(tensor)
        for solve in solvers.values():
            runs = [timed(solve, tensor, rank, seed) for seed in SEEDS]
            residuals = [
                np.linalg.norm((tensor - polyad.CP(*cp).to_tensor())[seen]) for cp, _ in runs
            ]
            worst = max(residuals) / np.linalg.norm(tensor[seen])
            cells.append(f"{worst:.5f} in {np.mean([seconds for _, seconds in runs]):.2g} s")
        yield f"{name}, {'×'.join(map(str, tensor.shape))}, rank {rank}", *cells


def recovery():
    from benchmarks.peers import SOLVERS

    solvers = {"polyad": _default} | {name: SOLVERS[name] for name in ("TensorLy", ALL[3], ALL[4])}
    ranks, shares = (40, 60, 70, 80, 95, 105, 115, 120, 125), {name: [] for name in solvers}
    yield "Rank", *solvers
    for rank in ranks:
        cells = []
        for name, solve in solvers.items():
            problems = _tensor_problems((20, 20, 20), rank)
            runs = [timed(_as_solver(solve), *problem, patience=0) for problem in problems]
            found = [_terms_found(p, cp) for p, (cp, _) in zip(problems, runs, strict=True)]
            shares[name].append(100 * np.mean(found))
            cells.append(f"{found.count(1)} of {len(found)}, {np.mean([t for _, t in runs]):.2g} s")
        yield rank, *cells
    (ax,) = panels(1, 7)
    for name, values in shares.items():
        ax.plot(
            ranks,
            values,
            "o-",
            label=name,
            linewidth=3 if name == "polyad" else 1.2,
            zorder=3 * (name == "polyad") + 2,
        )
    ax.set(xlabel="rank of a planted 20×20×20 tensor", ylabel="components recovered (%)")
    ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    keep(ax, "recovery")


def poisson():
    from benchmarks.peers import POISSON_SOLVERS

    solvers = {"polyad": partial(_default, loss="poisson")} | POISSON_SOLVERS
    for solve in solvers.values():  # compilation is not timed
        solve(event_counts((9, 8, 7), 2, 300, 0)[0], 2, 0)
    yield "Problem", *solvers
    for shape, rank, events in [((60, 50, 40), 5, 20_000), ((300, 200, 100), 10, 60_000)]:
        problems = [(*event_counts(shape, rank, events, seed), seed) for seed in SEEDS[:2]]
        cells = []
        for solve in solvers.values():
            runs = [timed(_as_solver(solve), *problem) for problem in problems]
            found = [_terms_found(p, cp, 0.9) for p, (cp, _) in zip(problems, runs, strict=True)]
            cells.append(f"{np.mean(found):.0%} in {np.mean([t for _, t in runs]):.3g} s")
        yield f"{'×'.join(map(str, shape))}, rank {rank}, {events:,} events", *cells
