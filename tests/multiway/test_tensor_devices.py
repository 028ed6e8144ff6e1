"""Tensors on a device: every call takes them, and copies no more than docs/large-data.md says."""

import array_api_strict
import numpy as np
import pytest

import polyad
from polyad.algebra.namespace import to_host
from polyad.datasets import make_tensor


def placed(array):
    return array_api_strict.asarray(array, device=array_api_strict.Device("device1"))


@pytest.fixture(params=["strict", "torch"])
def place(request):
    return pytest.importorskip("torch").asarray if request.param == "torch" else placed


def test_validate_takes_gaps_and_weights(place):
    X = make_tensor((12, 5, 4), 1, noise=0.02, missing=0.1, random_state=0)[0]
    weights = np.linspace(1, 2, 4)
    reports = [
        polyad.validate(polyad.decompose(data, 1, weights=w, random_state=0), data, random_state=0)
        for data, w in ((X, weights), (place(X), place(weights)))
    ]
    assert reports[1].components.replicates.all()
    assert np.allclose(reports[0].samples.residual, reports[1].samples.residual, rtol=1e-3)


@pytest.mark.parametrize("shape", [(12, 5, 4), (12, 5)])
def test_the_transforms_answer_on_the_device_that_they_were_asked_on(place, shape):
    X = make_tensor(shape, 2, random_state=0)[0]
    model, data = polyad.CPDecomposition(2, center=0, random_state=0), place(X)
    for scores in model.fit_transform(data), model.transform(data):
        rebuilt = model.inverse_transform(scores)
        assert (type(rebuilt), rebuilt.device) == (type(data), data.device)
        assert np.allclose(to_host(rebuilt), X)


@pytest.mark.parametrize(
    ("missing", "weighted", "most"), [(0, False, 0.2), (0.1, False, 1.3), (0, True, 2.3)]
)
def test_a_fit_copies_only_flags_and_weights_to_the_host(monkeypatch, missing, weighted, most):
    X = make_tensor((80, 50, 40), 1, noise=0.02, missing=missing, random_state=0)[0]
    weights = 1 + np.random.default_rng(0).random(X.shape) if weighted else None
    kind, sizes = type(placed(0.0)), []
    export = kind.__dlpack__
    monkeypatch.setattr(
        kind,
        "__dlpack__",
        lambda self, **options: sizes.append(self.size) or export(self, **options),
    )
    polyad.decompose(placed(X), 1, weights=weights, random_state=0)
    assert 0 < sum(sizes) < most * X.size
