"""What the figures draw is what the model and the data say."""

import itertools

import numpy as np
import pandas as pd
import pytest
from cases import ellipsoids, spikes
from matplotlib.figure import Figure
from scipy.integrate import trapezoid

import polyad
from polyad import plots
from polyad.plots.drawing import plain


@pytest.fixture
def ax():
    return Figure(layout="constrained").add_subplot()


@pytest.fixture(scope="module")
def mixture():
    X = pd.DataFrame(ellipsoids(600, 3, 3)[0], columns=["price in $", "cost in $", "age"])
    return polyad.GaussianMixture(3, random_state=0).fit(X), X


@pytest.fixture(scope="module")
def chain():
    X = spikes(600, 3, 2)[0]
    return polyad.PoissonHMM(2, random_state=0).fit(X, lengths=[400, 200]), X


def test_an_ellipse_holds_95_percent_of_its_component(mixture, ax):
    model, X = mixture
    plots.clusters(model, X, features=["age", 0], ax=ax)
    np.testing.assert_allclose(ax.collections[0].get_offsets(), X.iloc[:, [2, 0]])
    for line, mean, matrix in zip(ax.lines, model.means_, model.covariances_, strict=True):
        offsets = line.get_xydata() - mean[[2, 0]]
        squares = np.sum(offsets @ np.linalg.inv(matrix[np.ix_([2, 0], [2, 0])]) * offsets, axis=1)
        np.testing.assert_allclose(1 - np.exp(-squares / 2), 0.95)


def test_discriminant_directions_have_unit_variance_within_components(mixture, ax):
    model, X = mixture
    points = pd.DataFrame(plots.clusters(model, X, ax=ax).collections[0].get_offsets().data)
    within = points - points.groupby(model.predict(X)).transform("mean")
    np.testing.assert_allclose(within.cov(), np.eye(2), atol=0.1)


def test_a_histogram_of_rounded_values_has_no_comb(ax):
    rng = np.random.default_rng(0)
    X = np.round(rng.normal(50, 12, (2000, 1)))
    plots.clusters(polyad.GaussianMixture(1).fit(X), X, ax=ax)
    assert all(bar.get_width() % 1 == 0 for bar in ax.patches)
    assert trapezoid(*ax.lines[-1].get_data()[::-1]) == pytest.approx(1, abs=0.01)


def test_the_shading_is_the_decoded_path_of_the_chosen_sequence(chain, ax):
    model, X = chain
    plots.decoded_path(model, X, [400, 200], sequence=1, steps=(20, 150), ax=ax)
    mesh = ax.collections[0]
    widths = np.diff(mesh.get_coordinates()[0, :, 0]).astype(int)
    np.testing.assert_array_equal(
        np.repeat(mesh.get_array().ravel(), widths), model.predict(X[400:])[20:150]
    )


def test_dwell_times_count_the_stays_within_each_sequence(chain, ax):
    model, X = chain
    paths = model.predict(X[:400]), model.predict(X[400:])
    stays = [(state, len(list(run))) for path in paths for state, run in itertools.groupby(path)]
    plots.dwell_times(model, X, [400, 200], ax=ax)
    for state, line in enumerate(ax.lines[:2]):
        lengths = np.array([length for owner, length in stays if owner == state])
        np.testing.assert_allclose(line.get_ydata(), (lengths >= line.get_xdata()[:, None]).mean(1))


def test_an_atom_is_an_image_filled_row_by_row(ax):
    model = polyad.SphericalGaussianMixture(2, random_state=0)
    model.fit(polyad.datasets.make_gaussians(300, 6, 2, random_state=0)[0])
    canvas = plots.atoms(model, components=[1], shape=(2, 3), ax=ax).images[0].get_array()
    np.testing.assert_allclose(canvas.compressed(), model.means_[1] / abs(model.means_[1]).max())


def drawn(ax):
    return ax.collections[0].get_array().filled(np.nan)


@pytest.mark.parametrize("modes", [None, (2, 0), (0, 1)])
@pytest.mark.parametrize("model", ["cp", "tucker", "block terms", "parafac2"])
@pytest.mark.filterwarnings("ignore::polyad.PolyadWarning")
def test_the_residual_of_every_model_is_the_root_mean_square(model, modes, ax):
    X = 1e3 * polyad.datasets.make_tensor((8, 7, 6), 2, noise=0.1, missing=0.05, random_state=0)[0]
    X[:, :, 3] = np.nan
    fit, size = {
        "cp": (polyad.decompose, 2),
        "tucker": (polyad.decompose_tucker, (2, 2, 2)),
        "block terms": (polyad.decompose_block_terms, [1, 1]),
        "parafac2": (polyad.decompose_parafac2, 2),
    }[model]
    result = fit(X, size, random_state=0)
    fitted = result.model.to_slices() if model == "parafac2" else result.model.to_tensor()
    squares = np.ma.masked_invalid(np.moveaxis((X - fitted) ** 2, modes or (1, 2), (0, 1)))
    expected = np.sqrt(squares.mean(axis=2)).filled(np.nan)
    np.testing.assert_allclose(drawn(plots.residual(result, X, modes=modes, ax=ax)), expected)


def test_the_residual_of_a_coupled_fit_is_that_of_one_block(ax):
    X, truth = polyad.datasets.make_tensor((8, 7, 6), 2, noise=0.1, random_state=0)
    blocks = [X, 50 * np.random.default_rng(0).normal(size=(5, 2)) @ truth.factors[1].T]
    result = polyad.decompose_coupled(blocks, 2, shared=1, random_state=0)
    first, second = (block - cp.to_tensor() for block, cp in zip(blocks, result.cps, strict=True))
    plots.residual(result, blocks, ax=ax)
    np.testing.assert_allclose(drawn(ax), np.sqrt(np.mean(first**2, axis=1)))
    other = plots.residual(result, blocks, modes=(3, 0), ax=Figure().add_subplot())
    np.testing.assert_allclose(drawn(other), abs(second), atol=1e-9)
    with pytest.raises(ValueError, match="two of one block"):
        plots.residual(result, blocks, modes=(1, 3), ax=ax)


def test_long_labels_that_differ_at_the_end_stay_apart():
    stem = "How satisfied are you with the following aspects of your job: "
    assert len({plain((stem + end, "yes")) for end in ("pay", "hours", "boss")}) == 3


def test_a_plot_names_what_it_cannot_draw(mixture, chain, ax):
    with pytest.raises(ValueError, match="features must be names or positions"):
        plots.clusters(*mixture, features=["weight"], ax=ax)
    with pytest.raises(TypeError, match="no Gaussian components"):
        plots.clusters(*chain, ax=ax)
    with pytest.raises(TypeError, match="hidden Markov model"):
        plots.dwell_times(*mixture, ax=ax)
    with pytest.raises(ValueError, match="within the 600 steps"):
        plots.decoded_path(*chain, steps=(700, 800), ax=ax)
    with pytest.raises(ValueError, match="image of 3 pixels"):
        plots.atoms(mixture[0], shape=(2, 2), ax=ax)
