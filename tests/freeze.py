"""The kinds of saved file in `saved`. Run this file to freeze those that `saved/3` lacks."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from cases import CASES, case
from scipy.sparse import coo_array

import polyad
from polyad import datasets

FOLDER = Path(__file__).with_name("saved") / "3"
ROWS, KEPT_ROWS = 400, 40


class Kind(NamedTuple):
    """`make` returns what is saved and some data. `use` gives an array from the two."""

    make: Callable
    use: Callable


def posteriors(model, X):
    return (model.predict_proba if hasattr(model, "predict_proba") else model.transform)(X)


def fitted(name, method):
    model, X, _ = case(name)
    getattr(model, method)(X[:ROWS])
    if method == "fit":
        assert model.certificate_.error_bars  # they are saved once they have been computed
    return model, X[:KEPT_ROWS]


def tensor(**options):
    return datasets.make_tensor((12, 5, 4), 2, noise=0.02, random_state=0, **options)[0]


def transformer(**options):
    X = tensor(nonnegative=True)
    return polyad.CPDecomposition(2, random_state=0, **options).fit(X), X[:3]


def described(result, _):
    """A result's fit, its verdict and its bars, as one array."""
    certificate = result.certificate
    parts = [cp.to_tensor() for cp in getattr(result, "cps", None) or [result.cp]]
    parts.append(certificate.verdict == "unique")
    if certificate.error_bars:
        parts.append(certificate.error_bars.weights)
    return np.concatenate([np.ravel(part) for part in parts])


def decomposed(make, rank=2, **options):
    return Kind(lambda: (polyad.decompose(make(), rank, random_state=0, **options), 0), described)


def counts():
    return np.random.default_rng(0).poisson(100 * tensor(nonnegative=True).clip(0))


def coupled():
    X = tensor()
    return polyad.decompose_coupled([X, X[:, :, 0]], 2, random_state=0), 0


def ratings():
    answers = datasets.make_ratings(100, 5, 3, random_state=0)[0].to_numpy(int)
    return polyad.DawidSkene(random_state=0).fit(answers), answers[:KEPT_ROWS]


def survey():
    """Items, then a continuous item, then a covariate."""
    X, truth = datasets.make_classes(ROWS, 6, 2, random_state=0)
    rng = np.random.default_rng(0)
    X = np.column_stack([X, truth.labels[:, None] + rng.standard_normal((ROWS, 2))])
    model = polyad.LatentClassModel(2, continuous=[6], random_state=0)
    model.fit(X[:, :7], covariates=X[:, 7:], survey_weight=rng.uniform(1, 3, ROWS))
    assert model.certificate_.error_bars
    return model, X[:KEPT_ROWS]


def chosen():
    X = datasets.make_classes(ROWS, 6, 2, random_state=0)[0]
    return polyad.LatentClassModel("auto", random_state=0).fit(X), 0


KINDS = {
    type(CASES[name][0]).__name__ + suffix: Kind(lambda n=name, m=method: fitted(n, m), posteriors)
    for name in CASES
    for method, suffix in [("fit", ""), ("partial_fit", "-partial")]
    if name != "long classes"
} | {
    "DawidSkene": Kind(ratings, posteriors),
    "LatentClassModel-survey": Kind(
        survey, lambda model, X: model.predict_proba(X[:, :7], covariates=X[:, 7:])
    ),
    "LatentClassModel-selection": Kind(chosen, lambda model, _: model.selection_["bic"].to_numpy()),
    "CPDecomposition": Kind(transformer, posteriors),
    "CPDecomposition-prepared": Kind(lambda: transformer(center=0, scale=1), posteriors),
    "CPDecomposition-huber": Kind(lambda: transformer(loss="huber", ridge=0.01), posteriors),
    "CoupledDecomposition": Kind(coupled, described),
    "Decomposition-samples": decomposed(lambda: tensor(missing=0.1), "auto", sample_mode=0),
    "Decomposition-poisson": decomposed(counts, loss="poisson", sample_mode=0),
    "Decomposition-bernoulli": decomposed(lambda: counts() > 3, loss="bernoulli"),
    "Decomposition-weights": decomposed(tensor, weights=np.arange(1.0, 5)),
    "Decomposition-complex": decomposed(lambda: tensor() * np.exp(1j * np.arange(4))),
    "Decomposition-shapes": decomposed(counts, constraints={1: "unimodal", 2: "simplex"}),
    "Decomposition-tied": decomposed(lambda: tensor() @ tensor().mT, symmetric=[(1, 2)]),
    "Decomposition-listed": decomposed(lambda: coo_array(counts()), absent="missing"),
}


def in_full(result, X):
    """What a result of any tensor model says, and its scores of some samples."""
    bars = result.certificate.error_bars
    tables = [*result._tables().values(), result.project(X)]
    numbers = [table.select_dtypes(["number", "bool"]).to_numpy(float) for table in tables]
    parts = [*numbers, bars.weights, *bars.factors, result.certificate.verdict == "unique"]
    return np.concatenate([np.ravel(part) for part in parts])


def other_model(function, size, make=tensor):
    return Kind(
        lambda: (function(make(), size, sample_mode=0, random_state=0), make()[:3]), in_full
    )


def peaks():
    return np.array(
        [x[:50] for x in datasets.make_shifted_peaks(6, 2, channels=5, random_state=0)[0]]
    )


def fluorescence():
    """A fit with a choice of slices, every correction, a known spectrum and smooth ones."""
    nm = {"sample": [*"abcdefghijkl"], "em": np.arange(360, 460, 20), "ex": np.arange(330, 370, 10)}
    X = xr.DataArray(1 + tensor(nonnegative=True), nm)
    absorbance = pd.DataFrame(0.1, [300, 500], nm["sample"])
    model = polyad.CPDecomposition(
        2,
        blank=np.full((5, 4), 0.5),
        absorbance=absorbance,
        raman_area="blank",
        scale=0,
        known={"em": np.ones((5, 1))},
        constraints={"ex": "sparse"},
        random_state=0,
    )
    return model.fit(polyad.subset(X, drop={"sample": "b"})).result_, 0


KINDS_OF_VERSION_3 = {name: kind for name, kind in KINDS.items() if "Decomposition" in name} | {
    "Decomposition-fluorescence": Kind(fluorescence, lambda r, _: r.amounts().to_numpy()),
    "Parafac2Decomposition": other_model(polyad.decompose_parafac2, "auto", peaks),
    "TuckerDecomposition": other_model(polyad.decompose_tucker, (2, 2, 2)),
    "BlockTermDecomposition": other_model(
        polyad.decompose_block_terms,
        [1, 2],
        lambda: datasets.make_block_terms((12, 5, 4), [1, 2], noise=0.02, random_state=0)[0],
    ),
}
"""`KINDS` are those of version 2."""


def main():
    FOLDER.mkdir(exist_ok=True)
    table = FOLDER / "expected.npz"
    expected = dict(np.load(table)) if table.exists() else {}
    for name, kind in KINDS_OF_VERSION_3.items():
        if not (path := FOLDER / f"{name}.npz").exists():
            with warnings.catch_warnings(action="ignore"):
                saved, X = kind.make()
            polyad.save(saved, path)
            expected |= {name: kind.use(saved, X), f"{name}/data": X}
    np.savez_compressed(table, **expected)


if __name__ == "__main__":
    main()
