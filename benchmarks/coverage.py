"""How often the 95% error bars of the models hold the planted parameters."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import polyad
from polyad import datasets

RUNS = 12
CASES = [
    (
        "6 Gaussians, 3,000 × 4",
        polyad.SphericalGaussianMixture(6),
        "means",
        datasets.make_gaussians,
        (3000, 4, 6),
        {},
    ),
    (
        "6 components, 3 views of 4",
        polyad.MultiViewMixture(6),
        "means",
        datasets.make_multiview,
        (3000, (4, 4, 4), 6),
        {},
    ),
    (
        "ICA, 6 sources, 50,000 × 5",
        polyad.OvercompleteICA(6),
        "mixing",
        datasets.make_sources,
        (50_000, 5, 6),
        {},
    ),
    (
        "10 atoms, 10,000 × 8",
        polyad.SparseCoding(10),
        "components",
        datasets.make_sparse_codes,
        (10_000, 8, 10),
        {"active": 1.5, "noise": 0.1},
    ),
    (
        "3 classes, 3,000 × 8",
        polyad.LatentClassModel(3),
        "probabilities",
        datasets.make_classes,
        (3000, 8, 3),
        {},
    ),
    (
        "4 topics, 10 words",
        polyad.TopicModel(4),
        "components",
        datasets.make_topics,
        (3000, 10, 4),
        {},
    ),
    (
        "LDA, 4 topics, 30 words",
        polyad.LatentDirichletAllocation(4),
        "components",
        datasets.make_topics,
        (3000, 30, 4),
        {"concentration": 1},
    ),
    (
        "3 states, 3 symbols, 5,000 steps",
        polyad.CategoricalHMM(3),
        "emissionprob",
        datasets.make_categorical_hmm,
        (5000, 3, 3),
        {},
    ),
    (
        "4 states, 8 symbols, 20,000 steps",
        polyad.CategoricalHMM(4),
        "emissionprob",
        datasets.make_categorical_hmm,
        (20_000, 8, 4),
        {},
    ),
    (
        "3 Gaussian states, 5,000 × 3",
        polyad.GaussianHMM(3),
        "means",
        datasets.make_gaussian_hmm,
        (5000, 3, 3),
        {},
    ),
]


def _covered(model, name, truth):
    """Flag the entries that lie within their bars, for the components that are called stable."""
    certificate = model.certificate_
    values = getattr(truth, name), getattr(model, f"{name}_"), certificate.error_bars[f"{name}_"]
    true, found, bars = (np.hstack(v) if isinstance(v, list) else v for v in values)
    if name == "mixing":
        true, found, bars = true.T, found.T, bars.T
    if hasattr(model, "kurtosis_"):  # a source has no sign
        nearest = np.abs(found @ true.T).argmax(axis=1)
        found = found * np.sign((found * true[nearest]).sum(axis=1, keepdims=True))
    order = linear_sum_assignment(cdist(found, true))[1]
    return np.delete(np.abs(found - true[order]) <= bars, certificate.unstable_components, axis=0)


def coverage():
    yield "Model", "Parameter", "Components called stable", "Their entries within the bars"
    for title, model, name, make, sizes, options in CASES:
        flags = []
        for seed in range(RUNS):
            X, truth = make(*sizes, random_state=seed, **options)
            flags.append(_covered(model.set_params(random_state=seed).fit(X), name, truth))
        flags = np.vstack(flags)
        stable = len(flags) / (RUNS * model.n_components)
        yield title, f"`{name}_`", f"{stable:.0%}", f"{flags.mean():.0%}"
