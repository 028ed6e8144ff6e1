"""Arrays of another library stay on their device, and the loops move none to or from it."""

from collections import Counter

import array_api_strict
import numpy as np
import pytest
from cases import case
from helpers import worst_row_error
from sklearn.base import clone

import polyad
from polyad import datasets, solvers
from polyad.solvers.local.linearization import conjugate_gradients

pytestmark = pytest.mark.filterwarnings("ignore::polyad.PolyadWarning")


def placed(array):
    return array_api_strict.asarray(array, device=array_api_strict.Device("device1"))


@pytest.fixture
def transfers(monkeypatch):
    """Count the arrays that go to and come from the device, and the scalars that are read."""
    counts, upload = Counter(), array_api_strict.asarray
    kind = type(placed(0.0))

    def counted(name, function, applies=lambda first: True):
        def wrapper(first, *arguments, **options):
            counts[name] += applies(first)
            return function(first, *arguments, **options)

        return wrapper

    from_host = counted("arrays", upload, lambda first: not isinstance(first, kind))
    monkeypatch.setattr(array_api_strict, "asarray", from_host)
    monkeypatch.setattr(kind, "__dlpack__", counted("arrays", kind.__dlpack__))
    for method in ("__float__", "__bool__", "__int__"):
        monkeypatch.setattr(kind, method, counted("scalars", getattr(kind, method)))

    def during(function, *arguments, **options):
        counts.clear()
        function(*arguments, **options)
        return counts.copy()

    return during


@pytest.mark.parametrize("name", ["gaussians", "multiview", "ica"])
@pytest.mark.parametrize("library", ["strict", "torch"])
def test_samples_on_a_device_stay_there(name, library):
    model, X, learned = case(name)
    data = pytest.importorskip("torch").asarray(X) if library == "torch" else placed(X)
    fitted = clone(model).fit(data)
    assert worst_row_error(learned(model.fit(X)), learned(fitted)) < 2e-3
    output = (fitted.transform if name == "ica" else fitted.predict_proba)(data)
    assert (type(output), output.device) == (type(data), data.device)


@pytest.mark.parametrize("rank", [3, 14], ids=["direct", "iterative"])
@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("solver", [solvers.GaussNewton, solvers.ALS])
def test_more_steps_of_a_solver_move_no_more_arrays(transfers, solver, missing, rank):
    tensor, _ = datasets.make_tensor((8, 9, 10), 20, missing=missing, random_state=0)
    start = datasets.make_tensor((8, 9, 10), rank, random_state=1)[1]
    _, few, many = (
        transfers(polyad.decompose, placed(tensor), rank, solver=solver(max_iter=n), init=start)
        for n in (2, 2, 8)
    )
    assert many["arrays"] == few["arrays"]
    assert 0 < many["scalars"] - few["scalars"] <= 6 * 7


def test_conjugate_gradients_read_nothing_until_they_end(transfers):
    rng = np.random.default_rng(0)
    root, rhs = rng.standard_normal((30, 20)), rng.standard_normal((20, 1))

    def solve(place, limit):
        matrix = place(root.T @ root)
        return conjugate_gradients(lambda v: matrix @ v, lambda v: v, place(rhs), limit, None)

    assert transfers(solve, placed, 2) == transfers(solve, placed, 40)
    on_host, on_device = solve(np.asarray, 40), solve(placed, 40)
    assert on_device.iterations == on_host.iterations < 40
    assert on_device.predicted == pytest.approx(on_host.predicted)


@pytest.mark.parametrize(
    "model",
    [
        polyad.SphericalGaussianMixture(3),
        polyad.SphericalGaussianMixture(3, covariance=1.0),
        polyad.MultiViewMixture(3),
    ],
)
def test_a_pass_of_em_moves_only_coefficients_and_sums(transfers, model):
    X = placed(np.random.default_rng(0).standard_normal((300, 6)))
    few, many = (
        transfers(clone(model).set_params(max_iter=n, tol=1e-300, random_state=0).fit, X)
        for n in (1, 7)
    )
    assert 0 < many["arrays"] - few["arrays"] <= 6 * 4
    assert many["scalars"] == few["scalars"]
