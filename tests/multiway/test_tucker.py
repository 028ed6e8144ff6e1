"""Tucker models against planted ones, the singular value decomposition and the peers."""

import dask.array as da
import numpy as np
import pytest
import tensorly
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import subspace_angles
from scipy.sparse import coo_array
from tensorly.decomposition import non_negative_tucker, tucker

import polyad
from polyad.datasets import make_tucker
from polyad.multiway.tucker import sources
from polyad.multiway.tucker.model import attainable


def fit(tensor, ranks=None, **options):
    return polyad.decompose_tucker(tensor, ranks, random_state=0, **options)


def distance(tensor, model):
    return np.linalg.norm(tensorly.tucker_to_tensor(model) - tensor) / np.linalg.norm(tensor)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(2, 30), st.integers(1, 5)), min_size=2, max_size=3),
    st.sampled_from([0.01, 1.0]),
)
def test_it_fits_as_well_as_tensorly_and_max_error_needs_no_larger_core(modes, noise):
    shape, ranks = zip(*modes, strict=True)
    ranks = attainable(ranks, shape)
    X = make_tucker(shape, ranks, noise=noise, random_state=0)[0]
    core, factors = model = (result := fit(X, ranks)).model
    assert result.relative_error == pytest.approx(distance(X, model), abs=1e-9)
    assert result.relative_error <= 1.0002 * distance(X, tucker(X, list(ranks), tol=1e-8)) + 1e-9
    assert all(np.allclose(f.T @ f, np.eye(f.shape[1])) for f in factors)
    small = fit(X, max_error=(limit := 1.01 * result.relative_error + 1e-6)).model
    assert distance(X, small) <= limit and small.core.size <= core.size


def test_a_matrix_gives_its_singular_values():
    X = np.random.default_rng(0).standard_normal((12, 7))
    np.testing.assert_allclose(
        np.abs(np.diag(fit(X, 3).model.core)), np.linalg.svdvals(X)[:3], 1e-6
    )


@pytest.mark.parametrize("kind", ["fortran", "dask", "mapped", "sparse", "huge"])
def test_every_kind_of_tensor_gives_the_same_model(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "CHEAP_COPY", 0)  # so that a sparse tensor stays sparse
    X = make_tucker((40, 30, 25), (3, 4, 2), noise=0.1, random_state=0)[0]
    X[np.abs(X) < X.std()] = 0
    np.save(tmp_path / "X.npy", X)
    other = {
        "fortran": np.asfortranarray(X),
        "dask": da.from_array(X, 15),
        "mapped": np.load(tmp_path / "X.npy", mmap_mode="r"),
        "sparse": coo_array(X),
        "huge": 1e200 * X,
    }[kind]
    found = fit(other, (3, 4, 2)).model.to_tensor() / (1e200 if kind == "huge" else 1)
    assert np.linalg.norm(found - fit(X, (3, 4, 2)).model.to_tensor()) < 0.01 * np.linalg.norm(X)


@pytest.mark.parametrize("kind", ["nan", "dask", "listed"])
def test_gaps_are_filled(kind):
    X, truth = make_tucker((20, 18, 16), (3, 2, 3), noise=0.01, missing=0.7, random_state=1)
    seen = np.nonzero(~np.isnan(X))
    data = {"nan": X, "dask": da.from_array(X, 20), "listed": coo_array((X[seen], seen), X.shape)}
    model = fit(data[kind], (3, 2, 3), absent="missing").model
    assert distance(truth.to_tensor(), model) < 0.005


def test_max_error_finds_the_ranks_despite_gaps_and_a_slice_that_was_never_observed():
    X = make_tucker((15, 14, 13), (3, 2, 2), noise=0.05, missing=0.3, random_state=2)[0]
    X[:, 4] = np.nan
    with pytest.warns(polyad.PolyadWarning, match="never observed"):
        result = fit(X, max_error=0.055)
    assert result.model.ranks == (3, 2, 2) and np.isnan(result.model.factors[1][4]).all()
    scores = result.model.factors[0][:3] * np.linalg.norm(result.model.core, axis=(1, 2))
    np.testing.assert_allclose(result.project(X[:3]).iloc[:, :3], scores, atol=1e-3)


def test_nonnegative_fits_as_well_as_tensorly():
    X = make_tucker((14, 12, 10), (3, 2, 3), noise=0.05, nonnegative=True, random_state=0)[0]
    core, factors = model = fit(X, (3, 2, 3), nonnegative=True).model
    assert min(part.min() for part in (core, *factors)) >= 0
    theirs = non_negative_tucker(X, [3, 2, 3], n_iter_max=100, random_state=0)
    assert distance(X, model) <= min(distance(X, theirs), 0.05)
    np.testing.assert_allclose(model.to_pyttb().full().data, model.to_tensorly().to_tensor())


def test_only_the_subspaces_are_determined_and_their_angles_hold():
    X, truth = make_tucker((40, 20, 15), (4, 3, 2), noise=0.15, random_state=3)
    result = fit(X, (4, 3, 2), sample_mode=0)
    pairs = zip(truth.factors, result.model.factors, strict=True)
    angles = np.array([subspace_angles(*pair).max() for pair in pairs])
    np.testing.assert_allclose(result.noise_angles, np.degrees(angles), rtol=0.6)
    bars = result.certificate.error_bars.terms[1:]
    assert (angles[1:] < bars).all() and (bars < 4 * angles[1:]).all()
    assert result.certificate.verdict == "not_unique" and "only they are determined" in str(result)
    assert polyad.validate(result, X, random_state=0).components.replicates.all()
    report = polyad.validate(fit(X, (4, 4, 2)), X, random_state=0)
    assert report.components.replicates.tolist()[1:] == [False, True]
    assert not polyad.validate(fit(X, (3, 3, 2)), X, random_state=0).checks.passed.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ranks": (5, 2, 2)}, "no core has the ranks .* cannot be above 4"),
        ({"ranks": (2, 6, 4)}, "rank 6 of mode 1 is above the 5 slices"),
        ({"ranks": (2, 2)}, "has 3 modes"),
        ({"ranks": (2, 0, 2)}, "each of the ranks"),
        ({"ranks": "auto"}, "max_error to have them chosen"),
        ({"ranks": 2, "max_error": 0.1}, "either ranks"),
        ({"max_error": 5}, "below 1"),
        ({"max_error": 1e-12}, "at least 5e-07"),
        ({"max_error": 0.1, "nonnegative": True}, "needs ranks"),
    ],
)
def test_bad_ranks_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        fit(np.ones((6, 5, 4)), **options)
