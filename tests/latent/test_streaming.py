"""Mapped files and Dask clusters give what memory gives."""

import os

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from cases import CASES, MOMENT_CASES, N, case
from distributed import Client, LocalCluster
from helpers import assert_same_model
from sklearn.base import clone

import polyad
from polyad import datasets


def uneven(X):
    return da.from_array(X, chunks=((5000, 0, 1, N - 5001), *X.shape[1:]))


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=True) as connection:
        yield connection


@pytest.mark.parametrize("name", CASES)
def test_a_mapped_file_fits_like_an_array(name, tmp_path):
    model, X, learned = case(name)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    np.testing.assert_allclose(learned(clone(model).fit(mapped)), learned(model.fit(X)), atol=2e-3)


@pytest.mark.xdist_group("cluster")
@pytest.mark.parametrize(
    ("name", "refine"), [(name, False) for name in MOMENT_CASES] + [(name, True) for name in CASES]
)
def test_a_cluster_fits_like_memory(client, name, refine):
    model, X, learned = case(name) if refine else case(name, refine=False)
    frame = pd.DataFrame(X).rename(columns=str)
    data = dd.from_pandas(frame, npartitions=3) if refine else uneven(X)
    found = learned(clone(model).fit(data))
    np.testing.assert_allclose(found, learned(model.fit(X)), atol=5e-3 if refine else 1e-4)


@pytest.mark.xdist_group("cluster")
def test_a_tensor_on_a_cluster_is_decomposed_by_blocks(client):
    tensor, _ = datasets.make_tensor((40, 30, 20), 4, noise=0.05, spread=2, random_state=0)
    blocked = polyad.decompose(
        da.from_array(tensor * 1e100, chunks=((15, 0, 25), 16, 20)), 4, random_state=0
    )
    plain = polyad.decompose(tensor, 4, random_state=0)
    assert_same_model(blocked.cp._replace(weights=blocked.cp.weights / 1e100), plain.cp, 1e-6)
    assert blocked.relative_error == pytest.approx(plain.relative_error)


@pytest.mark.xdist_group("cluster")
def test_a_worker_that_dies_in_mid_fit_changes_nothing(client, tmp_path):
    model, X, learned = case("gaussians", refine=False)
    reads = tmp_path / "reads"

    def fragile(block):
        with open(reads, "a") as log:
            log.write("x")
            fatal = log.tell() == 9
        if fatal:
            os._exit(1)
        return block

    before = set(client.run(os.getpid).values())
    found = learned(clone(model).fit(uneven(X).map_blocks(fragile, meta=X[:0])))
    client.wait_for_workers(2)
    assert set(client.run(os.getpid).values()) != before
    np.testing.assert_allclose(found, learned(model.fit(X)), atol=1e-5)


def test_a_partition_with_other_columns_is_refused():
    frame = pd.DataFrame(case("gaussians")[1]).rename(columns=str)
    parts = dd.from_map(
        lambda part: part,
        [frame, frame.rename(columns={"2": "z"})],
        meta=frame[:0],
        enforce_metadata=False,
    )
    with pytest.raises(ValueError, match=r"partition has the columns.*'z'"):
        polyad.SphericalGaussianMixture(2).fit(parts)
