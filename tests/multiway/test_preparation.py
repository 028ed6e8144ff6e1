"""Centring, scaling and scatter; scores of new samples; and every option on every route."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from commands import run
from scipy.optimize import minimize

import polyad
from polyad import CPDecomposition

pytestmark = pytest.mark.filterwarnings("ignore::polyad.PolyadWarning")


def planted(shape=(24, 7, 6), noise=0.01, seed=0):
    rng = np.random.default_rng(seed)
    X = polyad.CP(np.ones(2), [rng.gamma(1, size=(n, 2)) for n in shape]).to_tensor()
    return X + noise * rng.standard_normal(shape), rng


def by_hand(X, center, scale):
    def scaled(X):
        others = tuple(j for j in range(3) if j != scale)
        return X if scale is None else X / np.sqrt(np.nanmean(X**2, others, keepdims=True))

    def centred(X):
        return X if center is None else X - np.nanmean(X, center, keepdims=True)

    return centred(scaled(X)) if center == scale else scaled(centred(X))


@pytest.mark.parametrize(("center", "scale"), [(0, None), (0, 1), (0, 0), (2, 1), (None, 0)])
def test_preparation_is_what_users_do_by_hand_and_new_samples_get_it(center, scale, tmp_path):
    X, rng = planted()
    X[rng.random(X.shape) < 0.1] = np.nan
    model = CPDecomposition(2, center=center, scale=scale, random_state=0).fit(X)
    plain = polyad.decompose(by_hand(X, center, scale), 2, random_state=0)
    assert model.result_.relative_error == pytest.approx(plain.relative_error, rel=1e-6)
    polyad.save(model, tmp_path / "m.npz")
    scores = polyad.load(tmp_path / "m.npz").transform(X[:3])
    assert np.allclose(scores, (model.cp_.factors[0] * model.cp_.weights)[:3], atol=1e-3)


def test_the_inverse_and_the_checks_take_the_data_as_it_was():
    X = planted(noise=1e-4)[0] * np.geomspace(1, 1e3, 7)[:, None] + 50
    model = CPDecomposition(2, center=0, scale=1, random_state=0).fit(X[:18])
    assert np.allclose(model.inverse_transform(model.transform(X[18:])), X[18:], rtol=1e-2)
    assert polyad.validate(model, X[:18], random_state=0).held_out < 0.01
    assert "centred across mode 0, then scaled within mode 1" in repr(model.result_)


def test_every_way_to_give_gaps_gives_the_same_means():
    import dask.array

    X, rng = planted()
    seen = rng.random(X.shape) < 0.8
    gaps, spoiled = np.where(seen, X, np.nan), np.where(seen, X, 1e6)
    listed = scipy.sparse.coo_array((X[seen], np.nonzero(seen)), X.shape)
    model = CPDecomposition(2, center=0, scale=2, absent="missing", random_state=0)
    wanted = model.fit_transform(gaps)
    for data, options in [
        (spoiled, {"mask": seen}),
        (spoiled, {"weights": 1.0 * seen}),
        (np.ma.array(spoiled, mask=~seen), {}),
        (dask.array.from_array(gaps), {}),
        (listed, {}),
    ]:
        assert np.allclose(model.fit_transform(data, **options), wanted, atol=1e-3)


def test_a_constant_slice_is_not_scaled_up_to_noise():
    X = planted(noise=0)[0]
    X[:, 2] = 0.1
    assert CPDecomposition(2, center=0, scale=1).fit(X).result_.relative_error < 1e-8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"center": 0, "nonnegative": True}, "both signs"),
        ({"scale": 1, "loss": "poisson"}, "as they are"),
        ({"center": "subject"}, "lacks"),
        ({"scatter": 10}, "no labels"),
        ({"scale": 1, "symmetric": [(1, 2)]}, "symmetry"),
    ],
)
def test_preparation_that_cannot_be_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        CPDecomposition(2, **options).fit(np.ones((4, 3, 3)))


def test_scatter_is_found_whichever_way_the_modes_lie():
    em, ex = np.arange(280, 600, 8), np.arange(240, 400, 10)
    light = planted((12, len(em), len(ex)), noise=0)[0]
    raman = 1e7 / (1e7 / ex - 3400)
    for band in (ex, 2 * ex, raman, 2 * raman):
        light += 100 * (abs(em[:, None] - band) < 9)
    data = xr.DataArray(light, [range(12), em, ex], ["sample", "row", "column"])
    mask = polyad.scatter_mask(data, 10)
    assert np.array_equal(polyad.scatter_mask(data.transpose(), 10), mask.T)
    assert 0.5 < mask.mean() < polyad.scatter_mask(data, 10, raman=0).mean()
    model = CPDecomposition(2, scatter=10, nonnegative=True, random_state=0).fit(data[:9])
    assert np.allclose(
        model.inverse_transform(model.transform(data[9:]))[mask[9:]], light[9:][mask[9:]], atol=1e-4
    )
    with pytest.raises(ValueError, match="wavelengths in nm"):
        polyad.scatter_mask(data.assign_coords(row=range(len(em))))


def test_the_dark_corner_keeps_a_short_wavelength_component_from_growing():
    """No observed cell pairs this emission with the last excitations, unless the corner is kept."""
    rng = np.random.default_rng(0)
    em, ex = np.arange(290, 545, 10), np.arange(240, 440, 10)
    emission = np.exp(-0.5 * ((em[:, None] - [450, 330]) / [40, 15]) ** 2)
    excitation = np.exp(-0.5 * ((ex[:, None] - [330, 275]) / [35, 15]) ** 2)
    truth = polyad.CP(np.ones(2), [rng.lognormal(size=(12, 2)), emission, excitation])
    light = truth.to_tensor() + 0.02 * rng.standard_normal(truth.shape)
    data = xr.DataArray(light, [range(12), em, ex], ["sample", "emission", "excitation"])
    result = CPDecomposition(2, scatter=15, nonnegative=True, random_state=0).fit(data).result_
    assert result.status == "converged"
    assert np.abs(result.cp.to_tensor() - truth.to_tensor()).max() < 0.05 * light.max()


def data_for(loss):
    X, rng = planted((20, 12, 10), noise=0)
    if loss == "poisson":
        return 1.0 * rng.poisson(X)
    if loss == "bernoulli":
        return 1.0 * (rng.random(X.shape) < 1 / (1 + np.exp(-X * rng.choice([-1, 1], 10) / 2)))
    return X + 0.1 * rng.standard_t(2, X.shape)


@pytest.mark.parametrize("ridge", [0, 2])
@pytest.mark.parametrize("loss", ["gaussian", "poisson", "bernoulli", "huber"])
def test_the_scores_of_fitted_samples_are_their_factor(loss, ridge):
    X = data_for(loss) * (1 if loss == "bernoulli" else 1e9 if ridge else 1)
    weights = np.linspace(1, 5, 10)
    model = CPDecomposition(2, loss=loss, ridge=ridge, random_state=0).fit(X, weights=weights)
    wanted = model.cp_.factors[0] * model.cp_.weights
    assert np.allclose(model.transform(X[:5]), wanted[:5], atol=0.01 * abs(wanted).max())


def test_poisson_scores_maximise_the_likelihood():
    X = data_for("poisson")
    model = CPDecomposition(2, loss="poisson", random_state=0).fit(scipy.sparse.coo_array(X[1:]))

    def loss(scores):
        rates = model.inverse_transform(scores[None])
        return np.sum(rates - X[0] * np.log(rates))

    best = minimize(loss, np.ones(2), bounds=[(1e-6, None)] * 2).x
    assert np.allclose(model.transform(X[:1]), best, atol=0.01 * best.max())


def test_complex_samples_come_back():
    rng = np.random.default_rng(0)
    factors = [rng.standard_normal((n, 2, 2)) @ [1, 1j] for n in (9, 4, 5)]
    X = polyad.CP(np.ones(2), factors).to_tensor()
    model = CPDecomposition(2, random_state=0).fit(X[:6])
    gaps = np.where(rng.random((3, 4, 5)) < 0.2, np.nan, X[6:])
    for new in (X[6:], gaps):
        assert np.allclose(model.inverse_transform(model.transform(new)), X[6:])


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--loss poisson", {"loss": "poisson"}),
        ("--loss huber --ridge 0.5", {"loss": "huber", "ridge": 0.5}),
        ("--center 0 --scale 2 --ridge auto", {"center": 0, "scale": 2, "ridge": "auto"}),
        (
            "--constraint 1=unimodal --constraint 2=simplex",
            {"constraints": {1: "unimodal", 2: "simplex"}},
        ),
        ("--tie 1,2", {"symmetric": [(1, 2)]}),
        ("--weights w.npy", {}),
    ],
)
def test_the_command_line_does_what_the_estimator_does(flags, options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    A, B = rng.gamma(2, size=(12, 2)), np.exp(-((np.arange(5)[:, None] - [1, 3]) ** 2) / 2)
    X = rng.poisson(polyad.CP(np.full(2, 20), [A, B, B]).to_tensor())
    X = X + X.mT
    weights = 1 / (X + 1) if "weights" in flags else None
    np.save("x.npy", X)
    np.save("w.npy", 1 / (X + 1))
    facts = run(f"decompose x.npy --rank 2 --seed 0 -o m.npz --json {flags}")
    model = CPDecomposition(2, random_state=0, **options).fit(X, weights=weights)
    assert facts["loss"] == pytest.approx(model.result_.loss)
    run("apply m.npz x.npy -o s.csv")
    assert np.allclose(pd.read_csv("s.csv").filter(like="component"), model.transform(X))
    assert run("validate m.npz x.npy --seed 0 --json")["held_out"] < 0.5


def test_listed_entries_and_coupled_blocks_on_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, rng = planted(noise=0)
    seen = rng.random(X.shape) < 0.6
    np.savetxt("x.tns", np.column_stack([np.argwhere(seen) + 1, X[seen]]), "%d %d %d %.17g")
    assert run("decompose x.tns --rank 2 --absent missing -o m.npz --json")["relative_error"] < 1e-8
    assert "--absent missing" in run("apply m.npz x.tns --absent zero -o s.csv", status=2)
    np.save("x.npy", X)
    pd.DataFrame(X[:, 0, :4], columns=list("abcd")).to_csv("y.csv", index=False)
    facts = run("couple x.npy --matrix y.csv --rank 2 -o c.npz --tables t --json")
    assert max(facts["relative_errors"]) < 1e-8
    assert np.allclose(polyad.load("c.npz").cps[0].to_tensor(), X)
    assert run("certify c.npz --json")["verdict"] == "unique"
    assert "coupled blocks" in run("apply c.npz x.npy -o s.csv", status=2)


def test_a_long_table_of_few_entries_is_not_made_dense(tmp_path):
    index = np.arange(500)
    pd.DataFrame({"a": index, "b": index, "c": index, "y": 1.0}).to_csv(
        tmp_path / "x.csv", index=False
    )
    tensor = polyad.io.read_tensor(tmp_path / "x.csv", absent="missing")
    assert tensor.data.nnz == 500
    assert polyad.decompose(tensor, 1, solver="als", random_state=0).relative_error < 1e-3
