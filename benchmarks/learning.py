"""The error of the moment estimates against the number of samples."""

import numpy as np

import polyad
from benchmarks.tools import direction_errors, keep, panels, row_errors, slope
from polyad import datasets

SIZES = (10_000, 40_000, 160_000, 640_000)


def _gaussians(n):
    X, truth = datasets.make_gaussians(n, 20, 30, noise=1, random_state=1)
    model = polyad.SphericalGaussianMixture(30, covariance=1 / 20)
    return model, X, truth.labels, lambda: row_errors(truth.means, model.means_), (30 / n) ** 0.5


def _multiview(n):
    X, truth = datasets.make_multiview(n, (20,) * 3, 40, noise=1, random_state=1)
    model = polyad.MultiViewMixture(40)
    return (
        model,
        X,
        truth.labels,
        lambda: row_errors(truth.means[0], model.means_[0]),
        (40 / n) ** 0.5,
    )


def _dominant(sources):
    """Label the three samples that each source dominates most."""
    labels = np.full(len(sources), -1)
    dominance = np.abs(sources) / (1 + np.linalg.norm(sources, axis=1, keepdims=True))
    for source, column in enumerate(dominance.T):
        labels[np.argsort(-column)[:3]] = source
    return labels


def _ica(n):
    X, truth = datasets.make_sources(n, 10, 15, random_state=1)
    model, rate = polyad.OvercompleteICA(15), 15**2 / min(n, (10**3 * n) ** 0.5)
    return (
        model,
        X,
        _dominant(truth.sources),
        lambda: direction_errors(truth.mixing, model.mixing_),
        rate,
    )


def _codes(n):
    X, truth = datasets.make_sparse_codes(n, 10, 20, active=3, random_state=1)
    model, rate = polyad.SparseCoding(20), 3 * 20 / min(n, (10**3 * n) ** 0.5)
    return (
        model,
        X,
        _dominant(truth.codes),
        lambda: direction_errors(truth.components.T, model.components_.T),
        rate,
    )


def errors():
    cases = {
        "30 Gaussians, d = 20": _gaussians,
        "40 components, 3 views of 20": _multiview,
        "ICA, 15 sources, d = 10": _ica,
        "20 atoms, d = 10": _codes,
    }
    yield (
        "Model",
        "Estimate",
        f"Worst error at n = {SIZES[0]:,}",
        f"at {SIZES[-1]:,}",
        "Exponent in n",
    )
    for (name, make), ax in zip(cases.items(), panels(4), strict=True):
        curves, rates = {"unsupervised": [], "3 labels each": [], "refined": []}, []
        for n in SIZES:
            model, X, labels, measure, rate = make(n)
            few = np.full(n, -1)
            for label in range(model.n_components):
                few[np.flatnonzero(labels == label)[:3]] = label
            for kind, curve in curves.items():
                model.set_params(refine=kind == "refined", random_state=0).fit(
                    X, labels=few if "labels" in kind else None
                )
                curve.append(measure().max())
            rates.append(rate)
        for kind, curve in curves.items():
            ax.loglog(SIZES, curve, "o-", label=kind)
            yield name, kind, f"{curve[0]:.2g}", f"{curve[-1]:.2g}", f"{slope(SIZES, curve):.2f}"
        ax.loglog(SIZES, rates, color="0.6", linestyle="--", label="the slides' rate")
        ax.set(title=name, xlabel="samples", ylabel="worst error")
    ax.legend(frameon=False, fontsize=8)
    keep(ax, "samples")
