"""Options of `decompose` and `CPDecomposition` together, and what their results say."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from helpers import full, gaussian_factors
from hypothesis import given, settings
from hypothesis import strategies as st

import polyad
from polyad import CPDecomposition, PolyadWarning, decompose
from polyad.certificates.terracini import Terracini
from polyad.datasets import make_tensor
from polyad.tensors.array_weights import DenseWeights


def bells(places, centres, width):
    return np.exp(-0.5 * ((np.asarray(places)[:, None] - np.asarray(centres)) / width) ** 2)


def complex_normal(rng, shape):
    return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)


def test_huber_with_weights_is_huber_on_the_standardised_tensor():
    rng, sd = np.random.default_rng(1), np.geomspace(1e-3, 0.3, 7)
    clean = full([30.0, 20], gaussian_factors((15, 9, 7), 2))
    X = clean + sd * (rng.standard_normal(clean.shape) + 60 * (rng.random(clean.shape) < 0.04))
    weighted = CPDecomposition(2, loss="huber", random_state=0).fit(X, weights=sd**-2)
    plain = CPDecomposition(2, loss="huber", random_state=0).fit(X / sd)
    assert np.abs(weighted.cp_.to_tensor() / sd - plain.cp_.to_tensor()).max() < 0.05
    assert weighted.result_.loss == pytest.approx(plain.result_.loss, rel=1e-2)
    scores = weighted.cp_.factors[0] * weighted.cp_.weights
    assert np.allclose(weighted.transform(X), scores, atol=1e-4)


def test_huber_fits_peaks_far_above_the_median_entry():
    rng = np.random.default_rng(0)
    clean = full([1.0], [bells(range(12), [5], 1.5)] * 3)
    X = clean + rng.normal(0, 1e-5, clean.shape)
    result = decompose(X, 1, loss="huber", random_state=0)
    assert np.abs(result.cp.to_tensor() - clean).max() < 1e-4


def test_weights_that_are_low_where_the_signal_is_do_not_look_like_degeneracy():
    rng = np.random.default_rng(0)
    factors = [rng.uniform(1, 2, (12, 2)), *[bells(range(16), [4, 11], 1.5)] * 2]
    clean = full([1.0, 0.8], factors)
    sd = 1e-4 + 0.02 * clean
    X = rng.normal(clean, sd)
    result = decompose(X, 2, weights=sd**-2, random_state=0)
    assert result.status == "converged"
    assert polyad.validate(result, X, random_state=0).checks.passed["no cancellation"]


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.integers(3, 5), min_size=2, max_size=4), st.integers(1, 3), st.integers(0, 99))
def test_the_normal_matrix_of_complex_terms_with_weights_is_that_of_their_jacobian(
    shape, rank, seed
):
    rng = np.random.default_rng(seed)
    factors = [complex_normal(rng, (n, rank)) for n in shape]
    factors = [f / np.linalg.norm(f, axis=0) for f in factors]
    weights = DenseWeights(rng.random(shape) * (rng.random(shape) < 0.8) + 0j)
    jacobian = np.column_stack(
        [
            full(
                [1.0], [row[:, None] if j == mode else f[:, [r]] for j, f in enumerate(factors)]
            ).ravel()
            for mode, n in enumerate(shape)
            for row in np.eye(n)
            for r in range(rank)
        ]
    )
    assert np.allclose(
        weights.matrix(factors), jacobian.conj().T @ (weights.array.reshape(-1, 1) * jacobian)
    )
    tangents = Terracini(factors, False, weights)
    move = complex_normal(rng, tangents.size)
    assert np.allclose(tangents.matrix() @ move, tangents.product(move))


def test_a_complex_tensor_takes_gaps_weights_and_the_choice_of_rank_together():
    rng = np.random.default_rng(0)
    truth = polyad.CP(np.ones(2), [complex_normal(rng, (n, 2)) for n in (12, 6, 5)])
    sd = np.geomspace(0.01, 0.1, 5)
    X = truth.to_tensor() + sd * complex_normal(rng, truth.shape)
    X[rng.random(X.shape) < 0.1] = np.nan
    result = decompose(X, "auto", weights=sd**-2, random_state=0)
    assert result.cp.rank == 2 and polyad.match(truth, result.cp).scores.min() > 0.999
    assert str(result).startswith("Interpret:  components 0 and 1.")


def test_a_weak_term_of_a_sparse_tensor_is_found():
    factors = gaussian_factors((30, 30, 30), 3)
    factors = [f * (np.arange(30)[:, None] // 5 == np.arange(3)) for f in factors]
    X = scipy.sparse.coo_array(full([1, 0.1, 1e-3], factors))
    assert decompose(X, 3, random_state=0).relative_error < 1e-7


def test_cells_that_only_one_sample_has_do_not_spoil_the_fit():
    rng = np.random.default_rng(0)
    X = full([10.0, 0.5], gaussian_factors((40, 30, 20), 2))
    lost = np.broadcast_to(rng.random(X.shape[1:]) < 0.3, X.shape).copy()
    lost[0] &= rng.random(X.shape[1:]) < 0.9
    assert decompose(X, 2, mask=~lost, random_state=0).relative_error < 1e-7


@pytest.mark.parametrize(
    ("options", "from_start", "names"),
    [
        ({}, True, ["gauss_newton"]),
        ({"nonnegative": True}, True, ["als", "gauss_newton"]),
        ({"constraints": {1: "unimodal"}}, True, ["als"]),
        ({"loss": "poisson"}, True, ["em"]),
        ({"loss": "huber"}, True, ["reweight"]),
        ({"nonnegative": True}, False, ["jennrich", "als", "polish"]),
    ],
)
def test_stages_name_the_methods_that_ran(options, from_start, names):
    X, truth = make_tensor((6, 5, 4), 2, nonnegative=True, random_state=0)
    with warnings.catch_warnings(action="ignore", category=PolyadWarning):
        result = decompose(X, 2, init=truth if from_start else None, random_state=0, **options)
    assert [stage.name for stage in result.stages] == names


# Trust


def test_a_term_among_the_gaps_is_unstable_and_does_not_replicate():
    rng = np.random.default_rng(0)
    early, late = np.linspace(1, 0, 10) ** 6, np.linspace(0, 1, 10) ** 6
    loadings = [np.column_stack([rng.uniform(1, 2, 10), edge]) for edge in (early, late)]
    truth = polyad.CP(np.array([1.0, 30]), [rng.uniform(1, 2, (20, 2)), *loadings])
    seen = np.subtract.outer(range(10), range(10)) > -6
    seen[0, 9] = False
    X = np.where(seen, truth.to_tensor() + rng.normal(0, 1e-4, truth.shape), np.nan)
    with warnings.catch_warnings(action="ignore", category=PolyadWarning):
        result = decompose(X, 2, init=truth, random_state=0)
    assert "nothing was observed" in result.certificate.why_unstable[0]
    report = polyad.validate(result.cp, X, random_state=0)
    assert report.components.replicates.tolist() == [False, True]


def test_terms_that_cancel_in_a_degenerate_fit_do_not_replicate():
    rng = np.random.default_rng(0)
    (a, b, c), (x, y, z) = ([rng.standard_normal(n) for n in (20, 5, 4)] for _ in range(2))
    X = sum(np.einsum("i,j,k", *vectors) for vectors in [(x, b, c), (a, y, c), (a, b, z)])
    with pytest.warns(PolyadWarning, match="degenerate"):
        result = decompose(X, 2, random_state=0)
    assert polyad.validate(result, X, random_state=0).components.reason.str.contains("cancel").all()


def test_the_bars_of_weights_hold_under_skewed_scores():
    rng, held = np.random.default_rng(3), []
    pattern = np.full((3, 3), 1 / 3)
    for _ in range(30):
        X = rng.lognormal(0, 1, (80, 1, 1)) * pattern + rng.normal(0, 0.01, (80, 3, 3))
        result = decompose(X, 1, sample_mode=0, random_state=0)
        error = abs(result.cp.weights[0] - np.sqrt(80) * np.e)  # a squared score has the mean e²
        held.append(error <= result.certificate.error_bars.weights[0])
    assert np.mean(held) >= 0.9


@pytest.mark.parametrize("loss", ["gaussian", "huber", "poisson"])
def test_transform_names_a_sample_with_something_that_the_model_lacks(loss):
    rng = np.random.default_rng(0)
    spectra = [bells(range(n), np.array([0.3, 0.7, 0.4]) * n, n / 6) for n in (14, 10)]
    amounts = 2000 * rng.uniform(0.5, 2, (24, 3)) * [1, 1, 0]
    amounts[20], amounts[21], amounts[22, 2] = 0, 20 * amounts[21], 2000
    X = xr.DataArray(1.0 * rng.poisson(full(np.ones(3), [amounts, *spectra])))
    X = X.assign_coords(dim_0=[f"vial {number}" for number in range(24)])
    model = CPDecomposition(2, loss=loss, random_state=0).fit(X[:18])
    model.transform(X[:22])  # a blank and a strong sample are no strangers
    with pytest.warns(PolyadWarning, match=r"1 of 6 samples \('vial 22'\)"):
        model.transform(X[18:])


def test_a_fit_to_a_tensor_forgets_the_columns_of_an_earlier_table():
    X = make_tensor((9, 4, 3), 1, noise=0.01, random_state=0)[0]
    model = CPDecomposition(1, random_state=0).fit(pd.DataFrame(X[:, 0], columns=[*"xyz"]))
    assert not hasattr(model.fit(X), "feature_names_in_")


# Scatter

EMISSION, EXCITATION = np.arange(250, 520, 10), np.arange(240, 560, 12)


def scans():
    rng = np.random.default_rng(0)
    spectra = bells(EMISSION, [440, 340], 25), bells(EXCITATION, [330, 270], 15)
    truth = polyad.CP(np.ones(2), [rng.uniform(1, 3, (8, 2)), *spectra])
    light = truth.to_tensor() + rng.normal(0, 0.01, truth.shape)
    return xr.DataArray(light, [range(8), EMISSION, EXCITATION], ["sample", "a", "b"]), truth


def test_the_emission_is_found_by_the_light_and_not_by_the_range_of_wavelengths():
    data = scans()[0]
    assert EXCITATION.mean() > EMISSION.mean()
    named = polyad.scatter_mask(data, emission="a", excitation="b")
    assert np.array_equal(polyad.scatter_mask(data + 5), named)
    assert np.array_equal(polyad.scatter_mask(data.transpose()), named.T)
    with pytest.raises(ValueError, match="name the modes 'emission' and 'excitation'"):
        polyad.scatter_mask(data.copy(data=np.random.default_rng(0).random(data.shape)))


@pytest.mark.parametrize("form", ["dense", "listed", "dask"])
def test_scatter_takes_gaps_in_the_dark_corner_for_zeros(form):
    data, truth = scans()
    data = data.where(data.a > data.b).where(data["sample"] != 3)
    expected = data.where((data.a >= data.b - 40) | (data["sample"] == 3), 0)
    expected = expected.where(data.notnull().any("a") & data.notnull().any("b"))
    if form == "listed":
        seen = data.notnull().to_numpy()
        listed = scipy.sparse.coo_array((data.to_numpy()[seen], seen.nonzero()), data.shape)
        axes = polyad.tensors.labelled.as_labelled(data).axes
        data = polyad.tensors.labelled.LabelledTensor(listed, axes, "missing")
    data = data.chunk() if form == "dask" else data
    with pytest.warns(PolyadWarning, match="never observed"):
        found, filled = (
            CPDecomposition(2, scatter=15, nonnegative=True, random_state=0).fit(X).cp_
            for X in (data, expected)
        )
    assert np.allclose(found.to_tensor(), filled.to_tensor(), atol=1e-4, equal_nan=True)
    assert np.isnan(found.factors[0][3]).all()
    assert polyad.match(truth, found).scores.min() > 0.99


# Containers


@pytest.mark.parametrize("dtype", ["Float64", "Int64", "double[pyarrow]", object])
def test_a_frame_of_any_numbers_has_gaps_where_it_is_null(dtype):
    X = np.outer(range(1, 7), range(1, 5)).astype(float)
    X[2, 1] = np.nan
    frame = pd.DataFrame(X).astype("Float64").astype(dtype)
    given = {"mask": frame.notna().astype("boolean"), "weights": frame.fillna(1)}
    for data, options in [(frame, {}), (frame, given), ([frame, frame], {})]:
        model = decompose(data, 1, random_state=0, **options).cp.to_tensor()
        assert np.allclose(model[..., 2, 1], 6)


def test_a_list_of_masked_slices_keeps_its_masks():
    X = make_tensor((4, 5, 6), 1, random_state=0)[0]
    hidden = np.random.default_rng(0).random(X.shape) < 0.1
    slices = list(np.ma.array(np.where(hidden, 99, X), mask=hidden))
    assert np.allclose(decompose(slices, 1, random_state=0).cp.to_tensor(), X)


def test_slices_that_do_not_stack_are_named():
    ragged = [np.ones((4, 3)), np.ones((4, 3)), np.ones((5, 3))]
    for call in (
        lambda: decompose(ragged, 1),
        lambda: decompose(np.array(ragged, object), 1),
        lambda: polyad.select_rank([part.tolist() for part in ragged]),
        lambda: CPDecomposition(1, center=0).fit(ragged),
    ):
        with pytest.raises(ValueError, match=r"slice 0 has \(4, 3\), and slice 2 has \(5, 3\)"):
            call()
    frame = pd.DataFrame(np.eye(3), columns=[*"xyz"])
    with pytest.raises(ValueError, match="columns in different orders"):
        decompose([frame, frame[[*"zyx"]]], 1)


@pytest.mark.parametrize("weights", [None, np.arange(1, 7)])
def test_a_flag_that_is_listed_twice_is_true(weights):
    flags = np.random.default_rng(0).random((8, 7, 6)) < 0.4
    twice = np.tile(flags.nonzero(), 2)
    listed = scipy.sparse.coo_array((np.ones(twice.shape[1], bool), tuple(twice)), flags.shape)
    found, dense = (decompose(X, 1, weights=weights, random_state=0) for X in (listed, flags))
    assert found.loss == pytest.approx(dense.loss, rel=1e-3)
    assert listed.nnz == twice.shape[1]


@pytest.mark.parametrize("spelled", [str, "{:05}".format, float, lambda n: str(n).encode()])
def test_coupled_blocks_match_numbers_with_the_text_that_spells_them(spelled):
    tensor, truth = make_tensor((8, 4, 3), 1, random_state=0)
    ids = np.arange(100, 108)
    first = xr.DataArray(tensor, {"id": ids}, ["id", "a", "b"])
    second = pd.DataFrame(truth.factors[0] * [1, 2], [spelled(n) for n in ids.tolist()])[::-1]
    result = polyad.decompose_coupled([first, second], 1, random_state=0)
    assert max(result.relative_errors) < 1e-7
    assert result.to_dataframes()[0]["id"].index.tolist() == ids.tolist()
    with pytest.raises(ValueError, match="such as 100 and 'S107'"):
        polyad.decompose_coupled([first, second.set_axis([f"S{n}" for n in ids[::-1]])], 1)
