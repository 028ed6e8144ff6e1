"""A whole study, with its size chosen, its error bars and its validation, beside one peer's fit."""

import numpy as np

import polyad
from benchmarks.tools import in_new_process, timed
from polyad import datasets

SEEDS = (1, 2, 3)


def spectra(samples):
    """Five overlapping fluorophores whose peaks waver, under a mask for scatter."""
    rng, em, ex = np.random.default_rng(0), np.arange(290, 580, 4), np.arange(250, 460, 5)

    def peaks(nm, centres, width):
        centres = centres + rng.normal(0, 0.5, (samples, 1, 5))
        return np.exp(-0.5 * ((nm[:, None] - centres) / width) ** 2)

    amounts = rng.lognormal(0, 0.5, (samples, 5)) * np.geomspace(1, 0.2, 5)
    emission, excitation = (
        peaks(em, [430, 500, 465, 380, 330], 35),
        peaks(ex, [310, 380, 355, 295, 275], 30),
    )
    light = np.einsum("sr,sir,sjr->sij", amounts, emission, excitation)
    light += rng.normal(0, 0.002 + 0.005 * light)
    return np.where(np.abs(em[:, None] - ex) > 15, light, np.nan)


def serology(_):
    from tensorly.datasets import load_covid19_serology

    return load_covid19_serology().tensor


def tensor_study(X, seed, **options):
    result = polyad.decompose(X, "auto", sample_mode=0, random_state=seed, **options)
    return polyad.validate(result, X, random_state=seed)


def model_study(kind):
    def study(X, seed):
        return polyad.validate(kind("auto", random_state=seed).fit(X), X, random_state=seed)

    return study


def spectra_study(X, seed):
    return tensor_study(X, seed, nonnegative=True)


def _tensorly(X, k, seed):
    from benchmarks.peers import SOLVERS

    return SOLVERS["TensorLy, patient"](X, k, seed)


def _tensortools(X, k, seed):
    import tensortools

    seen = ~np.isnan(X)
    return tensortools.ncp_hals(np.nan_to_num(X), k, mask=seen, random_state=seed, verbose=False)


def _stepmix(X, k, seed):
    from stepmix.stepmix import StepMix

    return StepMix(k, measurement="categorical", random_state=seed, verbose=0, progress_bar=0).fit(
        X
    )


def _sklearn(X, k, seed):
    from sklearn.mixture import GaussianMixture

    return GaussianMixture(k, random_state=seed).fit(X)


def _hmmlearn(X, k, seed):
    from hmmlearn.hmm import GaussianHMM

    return GaussianHMM(k, n_iter=100, implementation="scaling", random_state=seed).fit(X)


CASES = {
    "Fluorescence, 200×73×42, nonnegative": (
        spectra,
        200,
        spectra_study,
        5,
        "tensortools",
        _tensortools,
    ),
    "COVID-19 serology, 438×6×11": (serology, 0, tensor_study, 3, "TensorLy, patient", _tensorly),
    "4 classes, 3,000 × 10 items": (
        lambda n: datasets.make_classes(n, 10, 4, random_state=0)[0],
        3000,
        model_study(polyad.LatentClassModel),
        4,
        "StepMix",
        _stepmix,
    ),
    "5 Gaussians, 5,000 × 8": (
        lambda n: datasets.make_gaussians(n, 8, 5, random_state=0)[0],
        5000,
        model_study(polyad.GaussianMixture),
        5,
        "scikit-learn",
        _sklearn,
    ),
    "4 Gaussian states, 10,000 × 3": (
        lambda n: datasets.make_gaussian_hmm(n, 3, 4, random_state=0)[0],
        10_000,
        model_study(polyad.GaussianHMM),
        4,
        "hmmlearn",
        _hmmlearn,
    ),
}
"""The data by its number of samples, that number, the study, the peer's size, and the peer."""


def beside_one_fit():
    yield "Data", "Components", "That replicate", "Study", "Peer", "Its one fit", "Ratio"
    for title, (make, samples, study, k, name, peer) in CASES.items():
        X = make(samples)
        study(X[:40], 0), peer(X[:40], 2, 0)  # imports and compilation are not timed
        reports, seconds = zip(*(timed(study, X, seed) for seed in SEEDS), strict=True)
        ours, theirs = np.mean(seconds), np.mean([timed(peer, X, k, seed)[1] for seed in SEEDS])
        flags = [report.components["replicates"] for report in reports]
        counts = (", ".join(str(count(own)) for own in flags) for count in (len, sum))
        yield title, *counts, f"{ours:.2g} s", name, f"{theirs:.2g} s", f"{theirs / ours:.2g}×"


def _grown(title, scale):
    make, samples, study, *_ = CASES[title]
    X = make(samples * scale)
    study(X[:40], 0)
    report, seconds = timed(study, X, 1, patience=0)
    return X.nbytes, report.components["replicates"].sum(), seconds


def growth():
    yield "Study", "Data", "Components that replicate", "Time", "Peak memory"
    for title in (title for title, (_, samples, *_) in CASES.items() if samples):
        runs = (in_new_process(_grown, title, scale) for scale in (1, 10))
        columns = [
            (f"{size / 1e6:.2g} MB", f"{count}", f"{seconds:.2g} s", f"{peak / 1e9:.2f} GB")
            for (size, count, seconds), peak in runs
        ]
        yield title, *map(" → ".join, zip(*columns, strict=True))
