"""`validate` on each kind of latent model."""

import pytest
from cases import case

import polyad
from polyad.latent.resampling import Bootstrap


@pytest.mark.parametrize(
    ("name", "check"),
    [
        ("ellipsoids", "tails"),
        ("classes", "bivariate residuals"),
        ("topics", "repeated words"),
        ("ica", "structure left"),
    ],
)
def test_a_planted_model_replicates_on_the_refits_of_its_certificate(name, check, monkeypatch):
    model, X, _ = case(name)
    assert model.fit(X[:4000]).certificate_.error_bars
    monkeypatch.delattr(Bootstrap, "__init__")
    report = polyad.validate(model, X[:4000], random_state=0)
    assert report.components["replicates"].all()
    assert report.checks.loc[check, "passed"]
