"""The models on planted problems: beside their peers, and without their moment start."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import polyad
from benchmarks.problems import ellipsoids, faint_regimes, spike_counts
from benchmarks.speed import HEADER, SEEDS, contest
from benchmarks.tools import row_errors, timed
from polyad import datasets


class Kind(NamedTuple):
    """An estimator, and how near a row of its `attribute` must be to count as recovered."""

    model: type
    attribute: str
    most: float
    metric: str
    switch: tuple[str, Any]
    """A name in `polyad.latent`, and the value with which the fit does without moments."""

    def solve(self, X, truth, k):
        return _learned(self.model(k, random_state=0).fit(X), self.attribute)

    def score(self, problem, rows):
        return np.mean(row_errors(problem[1], rows, self.metric) < self.most)


def _never(*arguments):
    return None


def _learned(model, attribute):
    value = getattr(model, attribute)
    return np.hstack(value) if isinstance(value, list) else value


_NO_WORD_MOMENTS = "topics.TopicalMethod.moments", _never
_NO_CHAIN_MOMENT = "markov.vectors._START_STEPS_A_STATE", np.inf
ROUND = Kind(
    polyad.SphericalGaussianMixture,
    "means_",
    0.3,
    "euclidean",
    ("mixture.round_moments.are_worthwhile", _never),
)
TILTED = Kind(
    polyad.GaussianMixture,
    "means_",
    0.5,
    "chebyshev",
    ("mixture.gaussian._COLUMNS_A_COMPONENT", np.inf),
)
VIEWS = Kind(
    polyad.MultiViewMixture,
    "means_",
    0.3,
    "euclidean",
    ("mixture.multiview.ViewsMethod.start", _never),
)
CLASSES = Kind(
    polyad.LatentClassModel,
    "probabilities_",
    0.1,
    "chebyshev",
    ("mixture.class_method.ClassesMethod.start", _never),
)
TOPICS = Kind(polyad.TopicModel, "components_", 0.2, "cityblock", _NO_WORD_MOMENTS)
LDA = TOPICS._replace(model=polyad.LatentDirichletAllocation)
SYMBOLS = Kind(
    polyad.CategoricalHMM,
    "emissionprob_",
    0.1,
    "chebyshev",
    ("markov.symbol_search._WINDOWS_A_STATE", np.inf),
)
VECTORS = Kind(polyad.GaussianHMM, "means_", 0.1, "euclidean", _NO_CHAIN_MOMENT)
REGIMES = VECTORS._replace(most=0.04, switch=("markov.regimes._ladder", lambda *arguments: ()))
COUNTS = Kind(polyad.PoissonHMM, "lambdas_", 0.5, "chebyshev", _NO_CHAIN_MOMENT)


class Problem(NamedTuple):
    """`make` takes a seed, and returns the data and the true rows."""

    title: str
    kind: Kind
    make: Callable


def _planted(make, field, *sizes, **options):
    def made(seed):
        X, truth = make(*sizes, random_state=seed, **options)
        return X.reshape(-1, 1) if X.ndim == 1 else X, _learned(truth, field)

    return made


_round = partial(_planted, datasets.make_gaussians, "means")
_words = partial(_planted, datasets.make_topics, "components", 10_000, 2000, 30, length=100)
_symbols = partial(_planted, datasets.make_categorical_hmm, "emissionprob")
_vectors = partial(_planted, datasets.make_gaussian_hmm, "means")
LARGE = [
    Problem("200 round Gaussians, 50,000 × 50", ROUND, _round(50_000, 50, 200, noise=1)),
    Problem(
        "8 Gaussians, full covariances, 50,000 × 40", TILTED, partial(ellipsoids, 50_000, 40, 8)
    ),
    Problem(
        "50 components, 3 views of 20",
        VIEWS,
        _planted(datasets.make_multiview, "means", 100_000, (20,) * 3, 50, noise=1),
    ),
    Problem(
        "12 classes, 30,000 × 15 binary items",
        CLASSES,
        _planted(datasets.make_classes, "probabilities", 30_000, 15, 12),
    ),
    Problem("LDA, 30 topics, 10,000 documents", LDA, _words(concentration=1)),
    Problem("12 states, 6 symbols, 200,000 steps", SYMBOLS, _symbols(200_000, 6, 12)),
    Problem("12 Gaussian states, 200,000 × 6", VECTORS, _vectors(200_000, 6, 12, noise=1)),
    Problem("8 Poisson states, 50,000 × 10", COUNTS, partial(spike_counts, 50_000, 10, 8)),
]
SMALL = [
    Problem("4 round Gaussians, 2,000 × 5", ROUND, _round(2000, 5, 4, noise=0.3)),
    Problem("3 Gaussians, full covariances, 500 × 4", TILTED, partial(ellipsoids, 500, 4, 3)),
    Problem("2 states, 6 symbols, 1,000 steps", SYMBOLS, _symbols(1000, 6, 2, stay=0.8)),
    Problem("3 Gaussian states, 1,000 × 3", VECTORS, _vectors(1000, 3, 3, stay=0.8)),
]


def _peers():
    """Return the peer's name and its solver, by polyad's estimator."""
    from hmmlearn import hmm
    from sklearn.decomposition import LatentDirichletAllocation
    from sklearn.mixture import GaussianMixture
    from stepmix.stepmix import StepMix

    def like(kind, model, **options):
        return kind._replace(model=partial(model, **options)).solve

    def stepmix(X, truth, k):
        model = StepMix(k, measurement="categorical", random_state=0, verbose=0, progress_bar=0)
        return model.fit(X).get_parameters()["measurement"]["pis"]

    def variational(X, truth, k):
        topics = LatentDirichletAllocation(k, random_state=0).fit(X).components_
        return topics / topics.sum(axis=1, keepdims=True)

    def chain(model):
        return lambda k, **options: model(n_components=k, **options)

    patient = {"n_iter": 100, "implementation": "scaling"}
    spherical = {"scikit-learn": like(ROUND, GaussianMixture, covariance_type="spherical")}
    return {
        ROUND.model: spherical,
        VIEWS.model: spherical,
        TILTED.model: {"scikit-learn": like(TILTED, GaussianMixture)},
        CLASSES.model: {"StepMix": stepmix},
        LDA.model: {"scikit-learn": variational},
    } | {
        kind.model: {"hmmlearn": like(kind, chain(getattr(hmm, kind.model.__name__)), **patient)}
        for kind in (SYMBOLS, VECTORS, COUNTS)
    }


def _instances(problem, seeds):
    return [(X, truth, len(truth)) for X, truth in map(problem.make, seeds)]


def beside_peers():
    yield HEADER
    peers = _peers()
    for problem in [*LARGE, *SMALL]:
        kind, instances = problem.kind, _instances(problem, SEEDS if problem in SMALL else [1])
        yield contest(problem.title, instances, kind.solve, peers[kind.model], kind.score)


def moment_starts():
    def cell(kind, instances):
        runs = [timed(kind.solve, *instance, patience=1) for instance in instances]
        found = np.mean([kind.score(i, rows) for i, (rows, _) in zip(instances, runs, strict=True)])
        return f"{found:.0%} in {np.mean([seconds for _, seconds in runs]):.2g} s"

    yield "Problem", "With the moment start", "Without"
    for problem in [
        Problem("30 round Gaussians, 50,000 × 20", ROUND, _round(50_000, 20, 30, noise=1)),
        *LARGE[1:4],
        Problem("30 single topics, 10,000 documents", TOPICS, _words()),
        *LARGE[4:],
        Problem("4 long regimes, 200,000 × 3", REGIMES, partial(faint_regimes, 200_000, 3, 4)),
    ]:
        kind, instances = problem.kind, _instances(problem, SEEDS)
        kind.solve(*instances[0])  # imports and compilation are not timed
        started, (name, value) = cell(kind, instances), kind.switch
        with mock.patch(f"polyad.latent.{name}", value):
            yield problem.title, started, cell(kind, instances)
