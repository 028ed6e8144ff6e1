"""Data that is never in memory: a mapped file, and Dask workers."""

import os
import tempfile
from pathlib import Path

import numpy as np

import polyad
from benchmarks.tools import in_new_process, row_errors, timed
from polyad import datasets

ROWS, COLUMNS, BLOCK = 50_000_000, 20, 500_000
KEEP_HEAP = {"MALLOC_MMAP_THRESHOLD_": "33554432", "MALLOC_TRIM_THRESHOLD_": "134217728"}


def _block(means, seed):
    rng = np.random.default_rng(seed)
    return means[rng.integers(len(means), size=BLOCK)] + 0.15 * rng.standard_normal(
        (BLOCK, COLUMNS), "f4"
    )


def _fit_mapped(path, rows):
    X = np.load(path, mmap_mode="r")[:rows]
    model = polyad.SphericalGaussianMixture(30, random_state=0)
    return timed(lambda: model.fit(X).means_, patience=0)


def _read(path, start):
    return np.array(np.load(path, mmap_mode="r")[start : start + BLOCK])


def _moment_pass(path, workers, environment):
    import dask
    import dask.array as da
    from distributed import Client, LocalCluster

    os.environ.update(environment)
    parts = [
        da.from_delayed(dask.delayed(_read)(path, start), (BLOCK, COLUMNS), float)
        for start in range(0, 8 * BLOCK, BLOCK)
    ]
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster):
        polyad.moments.cumulant(da.concatenate(parts[:2]), implicit=False)
        X = da.concatenate(parts)
        # A ratio of two single runs is mostly noise on shared cores, so take the best of three.
        return min(timed(lambda: polyad.moments.cumulant(X, implicit=False))[1] for _ in range(3))


def streaming():
    yield "Problem", "Measured"
    means = datasets.make_gaussians(1, COLUMNS, 30, random_state=1)[1].means
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "X.npy")
        X = np.lib.format.open_memmap(path, "w+", float, (ROWS, COLUMNS))
        for start in range(0, ROWS, BLOCK):
            X[start : start + BLOCK] = _block(means, start)
        X.flush()
        del X
        for rows in (ROWS // 10, ROWS):
            (found, seconds), peak = in_new_process(_fit_mapped, path, rows)
            error = row_errors(means, found).max()
            yield (
                f"30 Gaussians from {8 * rows * COLUMNS / 1e9:g} GB on disk",
                f"worst error {error:.2g} in {seconds:.3g} s; peak memory {peak / 1e9:.2f} GB",
            )
        for name, environment in (("Dask's", {}), ("the manual's", KEEP_HEAP)):
            one, two = (_moment_pass(path, workers, environment) for workers in (1, 2))
            yield (
                f"A cumulant of 4 million × 20, on one and two workers with {name} malloc settings",
                f"{one:.3g} s and {two:.3g} s: {one / two:.2f} times as fast",
            )
        for name in KEEP_HEAP:
            del os.environ[name]
