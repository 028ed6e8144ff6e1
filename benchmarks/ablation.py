"""What each part of the default solver is for: python -m benchmarks.ablation [PART ...].

Each part is switched off in turn, on several kinds of problem. A fit succeeds if its error is
within a thousandth of the least that any fit of that problem reached. The work is counted, in the
multiplications by which the search is budgeted, so the table is the same on every machine. The
rivals are the other optima within 1% of the error. A part that changes none of the three for any
kind should be deleted.

The passes that compress a tensor and the algebraic starts are not counted, so the narrow core shows
its worth only in `speed.py`.
"""

import argparse
import warnings
from contextlib import nullcontext, suppress
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import scipy.sparse
from tensorly import datasets as measured

import polyad
from benchmarks.problems import event_counts
from benchmarks.sweep_tensors import columns, full
from polyad.solvers import auto, compressed
from polyad.solvers.local import compiled, levenberg_marquardt, linearization
from polyad.solvers.search import grow_and_prune, starts, strategies
from polyad.trust.tensor_study import TIE_ERROR


def planted(shape, rank, kind="signed", spread=1, noise=0.0, gaps=0.0, spare=0, **options):
    def draw(rng):
        factors = [columns(rng, kind, n, rank) for n in shape]
        factors = factors[:1] * len(shape) if options.get("symmetric") else factors
        values = full(np.geomspace(1, 1 / spread, rank), factors)
        values += noise * values.std() * rng.standard_normal(shape)
        return np.where(rng.random(shape) < gaps, np.nan, values), rank + spare, options

    return draw


def like_fluorescence(rng):
    """Peaks that shift from sample to sample, a ridge of scatter, and a corner never measured."""
    emission, excitation = np.linspace(0, 1, 50)[:, None, None], np.linspace(0, 1, 25)[:, None]
    centres = rng.uniform(0.2, 0.9, 7) + 0.02 * rng.standard_normal((60, 1, 1, 7))
    peaks = np.exp(
        -(((emission - centres) / 0.15) ** 2) - ((excitation - rng.random(7)) / 0.3) ** 2
    )
    values = (peaks * rng.gamma(2, 0.6 ** np.arange(7), (60, 1, 1, 7))).sum(axis=-1)
    stokes = (emission - excitation)[..., 0]
    values += rng.exponential(0.1, (60, 1, 1)) * np.exp(-((stokes / 0.05) ** 2))
    values += 0.01 * rng.standard_t(3, values.shape)
    return np.where(stokes < -0.3, np.nan, values), 5, {"nonnegative": True}


def like_mass_spectra(rng):
    """Many peaks that overlap in time, and a long mode in which most entries are nearly zero."""
    times = np.linspace(0, 1, 36)[:, None] - rng.uniform(0.1, 0.9, 12)
    factors = [rng.random((14, 12)), np.exp(-((times / 0.08) ** 2)), rng.random((4000, 12)) ** 16]
    values = full(np.ones(12), factors)
    values += 0.01 * values.std() * rng.standard_normal(values.shape)
    return values, 12, {"nonnegative": True}


def mostly_missing_slices(rng):
    """So many gaps in some slices that imputing them puts a false term in the core."""
    values, rank, options = planted((90, 80, 80), 5, "positive", spread=1000, noise=1e-5)(rng)
    shares = np.where(np.arange(90) < 10, 0.995, 0.35)[:, None, None]
    values[rng.random(values.shape) < shares] = np.nan
    return values, rank, options


def matrix_product(_):
    return np.einsum("ai,bj,ck->abjcki", np.eye(2), np.eye(3), np.eye(3)).reshape(6, 9, 6), 15, {}


def sparse_blocks(rng):
    factors = [rng.random((200, 10)) * (rng.random((200, 10)) < 0.05) for _ in range(3)]
    return scipy.sparse.coo_array(full(np.geomspace(1, 0.02, 10), factors)), 10, {}


def shipped(load, rank):
    return lambda _: (np.array(load().tensor), rank, {})


KINDS = {
    "easy": planted((60, 50, 40), 8, noise=0.05),
    "alike": planted((30, 30, 30), 10, "alike", spread=30, noise=1e-3),
    "few, overcomplete": planted((10, 9, 8), 13, spread=300, noise=1e-3),
    "gaps": planted((15, 12, 10), 8, "alike", spread=30, noise=1e-3, gaps=0.45),
    "spare terms": planted((8, 8, 8), 9, spare=2),
    "many, uneven": planted((16, 16, 16), 44, spread=300, noise=1e-4),
    "crowded, uneven": planted((20, 20, 20), 90, spread=30),
    "many, positive": planted((16, 16, 16), 60, "positive", nonnegative=True),
    "many, gaps": planted((16, 16, 16), 48, gaps=0.2),
    "frontier": planted((20, 20, 20), 115),
    "symmetric": planted((10,) * 4, 35, symmetric=True),
    "matrix product": matrix_product,
    "sparse": sparse_blocks,
    "imputed": mostly_missing_slices,
    "counts": lambda rng: (event_counts((40, 30, 20), 8, 20_000, rng)[0], 8, {"loss": "poisson"}),
    "like fluorescence": like_fluorescence,
    "like mass spectra": like_mass_spectra,
    "serology": shipped(measured.load_covid19_serology, 6),
    "serology, rank 8": shipped(measured.load_covid19_serology, 8),
    "serology, rank 24": shipped(measured.load_covid19_serology, 24),
    "IL-2": shipped(measured.load_IL2data, 3),
    "IL-2, rank 5": shipped(measured.load_IL2data, 5),
}


def without(name):
    rows = tuple(row for row in strategies.STRATEGIES if row.name != name)
    return patch.object(strategies, "STRATEGIES", rows)


def returning(owner, name, value):
    return patch.object(owner, name, lambda *_, **__: value)


def unchanged(problem, *_, **__):
    return compressed.Compressed(problem)


PARTS = {row.name: without(row.name) for row in strategies.STRATEGIES} | {
    "compression": patch.object(auto, "compress", unchanged),
    "narrow core": patch.object(auto, "_narrow_core", lambda p, run: auto._wide_core(p, run)),
    "wide core": patch.object(auto, "_wide_core", lambda p, run: auto._narrow_core(p, run)),
    "pencil": returning(starts, "pencil_start", None),
    "free start": returning(auto, "_starts_free", False),
    "no start if crowded": returning(auto, "is_crowded", False),
    "check of imputed": patch.object(
        auto.Auto, "_confirmed", lambda self, problem, fit, run: (fit, False)
    ),
    "redundant terms": patch("polyad.solvers.search.redundant_terms._NEARLY_EXACT", -1.0),
    "whitening": patch.object(strategies, "whitened", strategies.with_gaps_filled),
    "filled gaps": patch("polyad.solvers.search.stand_ins._Filled", lambda v, g, p: p.tensor),
    "extra terms": patch.object(grow_and_prune, "_EXTRA", 0.0),
    "compiled sweeps": patch.object(compiled, "_MOST_WORK", 0),
    "secants": patch.object(levenberg_marquardt, "_SLOW", 0.0),
    "direct solves": patch.object(linearization, "_DIRECT_SIZE", 0),
}


class Solved(Exception):
    """Ends a call of `decompose` before its checks of the fit."""


def outcome(tensor, rank, options, seed):
    """Return the default solver's error, number of terms, work and number of rivals."""
    works, solve = [(np.inf, rank, 0.0, 0)], auto.Auto._solve

    def counted(solver, problem, run):
        before, fit = run.work, solve(solver, problem, run)
        others = fit.search.others if fit.search else ()
        rivals = sum(other.error <= TIE_ERROR * fit.error for other in others)
        works.append((problem.relative(fit.error), fit.cp.rank, run.work - before, rivals))
        raise Solved

    # Without the only strategy that applies, the search asserts that it has no fit.
    with patch.object(auto.Auto, "_solve", counted), suppress(Solved, AssertionError):
        polyad.decompose(tensor, rank, random_state=seed, **options)
    return works[-1]


class Totals(NamedTuple):
    solved: int
    work: float
    rivals: float


def change(part, base, without):
    """Say what is different without a part, if anything is."""
    ratio, is_blind = without.work / base.work, without.rivals + 1 < 2 / 3 * base.rivals
    if without.solved == base.solved and 0.75 < ratio < 1.3 and not is_blind:
        return ""
    rivals = f", {without.rivals:.0f} rivals" if is_blind else ""
    return f"{part} {without.solved}, {ratio:.2g}×{rivals}"


def table(parts=PARTS, kinds=KINDS, draws=4):
    """Yield for each kind the successes and work with everything, and where a part matters."""
    yield (
        "Problem",
        "Solved",
        "Work, 10⁹",
        "Rivals",
        "Without a part: solved, and the multiple of the work",
    )
    switches = [nullcontext(), *(PARTS[part] for part in parts)]
    for kind in kinds:
        found = np.empty((len(switches), draws, 4))
        for seed in range(draws):
            problem = KINDS[kind](np.random.default_rng(seed))
            for row, switch in zip(found, switches, strict=True):
                with switch:
                    row[seed] = outcome(*problem, seed)
        errors, ranks, work, rivals = np.moveaxis(found, 2, 0)
        is_best = errors <= 1.001 * errors.min(axis=0) + 1e-8
        is_best &= ranks == np.where(is_best, ranks, np.inf).min(axis=0)
        totals = zip(is_best.sum(axis=1), work.mean(axis=1), rivals.sum(axis=1), strict=True)
        base, *others = (Totals(*row) for row in totals)
        changes = (change(part, base, own) for part, own in zip(parts, others, strict=True))
        solved, work = f"{base.solved} of {draws}", f"{base.work / 1e9:.2g}"
        yield kind, solved, work, f"{base.rivals:.0f}", "; ".join(filter(None, changes))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--kinds", nargs="+", default=KINDS, choices=KINDS)
    parser.add_argument("--draws", type=int, default=4)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    warnings.simplefilter("ignore")
    for row in table(options.parts or PARTS, options.kinds, options.draws):
        print(*row, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
