"""ICA under Gaussian noise and dictionaries of image patches, beside their peers."""

import numpy as np
from sklearn.datasets import load_sample_images
from sklearn.decomposition import FastICA, MiniBatchDictionaryLearning
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.linear_model import orthogonal_mp_gram

import polyad
from benchmarks.sweep_sources import degrees, spread_out, unit
from benchmarks.tools import timed

MIXTURES, SOURCES, ROWS = 9, 6, 50_000
ATOMS, ATOMS_A_PATCH = 128, 5


def _picard(X):
    from picard import Picard

    return Picard(SOURCES, ortho=False, extended=True, random_state=0).fit(X)


def _spams(X):
    import spams

    options = {"lambda1": 0.15, "iter": 200, "batchsize": 256, "verbose": False}
    return spams.trainDL(np.asfortranarray(X.T), K=ATOMS, **options).T


SEPARATORS = {
    "polyad": polyad.OvercompleteICA(SOURCES, random_state=0).fit,
    "Its cumulant alone": polyad.OvercompleteICA(SOURCES, refine=False, random_state=0).fit,
    "FastICA": FastICA(SOURCES, random_state=0).fit,
    "Picard": _picard,
}

LEARNERS = {
    "polyad": lambda X: polyad.SparseCoding(ATOMS, random_state=0).fit(X).components_,
    "polyad, `max_atoms=5`": lambda X: (
        polyad.SparseCoding(ATOMS, max_atoms=ATOMS_A_PATCH, random_state=0).fit(X).components_
    ),
    "SPAMS": _spams,
    "scikit-learn": lambda X: (
        (
            MiniBatchDictionaryLearning(ATOMS, alpha=0.15, max_iter=3, random_state=0).fit(X)
        ).components_
    ),
}


def _mixture(seed, noise, uneven):
    rng = np.random.default_rng(seed)
    mixing = spread_out(rng, SOURCES, SOURCES, 1)
    deviations = noise * (np.linspace(0.2, 1.8, SOURCES) if uneven else 1)
    X = rng.laplace(0, 0.5**0.5, (ROWS, SOURCES)) @ mixing.T
    return X + deviations * rng.standard_normal(X.shape), mixing


def under_noise():
    """The median over some mixtures of the worst direction's error, and the median time."""
    yield ("Deviation of the noise", *SEPARATORS)
    for noise, uneven in [(0, False), (0.2, False), (0.5, False), (0.8, False), (0.5, True)]:
        problems, cells = [_mixture(seed, noise, uneven) for seed in range(MIXTURES)], []
        for fit in SEPARATORS.values():
            runs = []
            for X, mixing in problems:
                model, seconds = timed(fit, X, patience=0)
                runs.append((degrees(mixing, model.mixing_), seconds))
            cells.append("{:.1f}° in {:.2g} s".format(*np.median(runs, axis=0)))
        yield (f"{0.2 * noise:g} to {1.8 * noise:g}, by sensor" if uneven else noise, *cells)


def dictionaries():
    """Atoms from 20,000 patches of two photographs, and what five leave of other patches."""
    images = [image.mean(axis=2) / 255 for image in load_sample_images().images]
    patches = [extract_patches_2d(x, (8, 8), max_patches=12_000, random_state=1) for x in images]
    X = np.random.default_rng(0).permutation(np.vstack(patches).reshape(-1, 64))
    X, held = np.split(X - X.mean(axis=1, keepdims=True), [20_000])
    yield "Learner", "Relative error", "Time"
    LEARNERS["polyad"](X)  # compilation is not timed
    for name, learn in LEARNERS.items():
        atoms, seconds = timed(learn, X)
        atoms = unit(atoms.T)
        codes = orthogonal_mp_gram(atoms.T @ atoms, (held @ atoms).T, n_nonzero_coefs=ATOMS_A_PATCH)
        error = np.linalg.norm(held.T - atoms @ codes) / np.linalg.norm(held)
        yield name, f"{error:.3f}", f"{seconds:.2g} s"
