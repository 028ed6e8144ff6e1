"""Random problems for the mixtures, chains, raters and topics, each held to a plain reference.

The reference is mostly the planted model, since the maximum of a likelihood is at least as likely.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.neighbors import NearestCentroid

import polyad
from benchmarks.trials import families

NATS = 3.0
"""A fit may be this much less likely than the planted model."""

FAMILIES, family = families("model")


def planted(model, **parameters):
    for name, value in parameters.items():
        setattr(model, f"{name}_", value)
    return model


def shares(trial, k):
    weights = trial.number("imbalance", 1, 30) ** -np.linspace(0, 1, k)
    return weights / weights.sum()


def categories(rng, chances):
    """Draw one category from each row."""
    drawn = (chances.cumsum(axis=-1) < rng.random((*chances.shape[:-1], 1))).sum(axis=-1)
    return np.minimum(drawn, chances.shape[-1] - 1)


def with_gaps(trial, X):
    hidden = trial.rng.random(X.shape) < trial.choose("gaps", 0, 0, 0.1, 0.4)
    hidden[0], hidden[:, 0] = False, False
    return np.where(hidden, np.nan, X) if hidden.any() else X


def require_likely(trial, model, truth, X, **arguments):
    gain = model.score(X, **arguments) - truth.score(X, **arguments)
    gain *= 1 if hasattr(model, "transmat_") else len(X)
    trial.figures.append(f"{gain:.4g} nats over the planted model")
    trial.require(gain > -NATS, "the fit is less likely")


def agreement(found, labels):
    table = np.zeros((max(found.max(), labels.max()) + 1,) * 2)
    np.add.at(table, (found, labels), 1)
    return table[linear_sum_assignment(table, maximize=True)].sum() / len(labels)


def clusters(trial, k, width, kind):
    """Return rows, their labels and the planted mixture."""
    rng, weights = trial.rng, shares(trial, k)
    rows = min(round(trial.count("rows a column", 8, 200) * (width + 1) / weights.min()), 30_000)
    means = trial.number("apart", 1, 12) * rng.standard_normal((k, width))
    roots = rng.standard_normal((k, width, 2 * width)) / np.sqrt(2 * width)
    matrices = roots @ roots.mT + 0.05 * np.eye(width)
    variances = np.einsum("kii->ki", matrices)
    covariances = {"full": matrices, "tied": matrices[0], "diag": variances}
    truth = planted(
        polyad.GaussianMixture(k, covariance_type=kind),
        weights=weights,
        means=means,
        covariances=covariances.get(kind, variances[:, 0]),
    )
    return *truth.sample(rows, random_state=trial.seed), truth


@family
def gaussians(trial):
    kind = trial.choose("kind", "full", "tied", "diag", "spherical")
    k, width = trial.count("k", 2, 20), trial.count("columns", 1, 20)
    X, _, truth = clusters(trial, k, width, kind)
    X = with_gaps(trial, X)
    model = polyad.GaussianMixture(k, covariance_type=kind, random_state=trial.seed)
    require_likely(trial, model.fit(X), truth, X)


@family
def round_gaussians(trial):
    k, width = trial.count("k", 2, 60), trial.count("columns", 2, 50)
    X, _, truth = clusters(trial, k, width, "spherical")
    model = polyad.SphericalGaussianMixture(k, covariance="separate", random_state=trial.seed)
    require_likely(trial, model.fit(X), truth, X)


@family
def views(trial):
    rng, k = trial.rng, trial.count("k", 2, 30)
    sizes = [trial.size(2, 15) for _ in range(trial.choose("views", 3, 3, 5))]
    weights, apart = shares(trial, k), trial.number("apart", 0.5, 4)
    roots = [rng.standard_normal((n, 3 * n)) / np.sqrt(3 * n) for n in sizes]
    truth = planted(
        polyad.MultiViewMixture(k, view_sizes=sizes),
        weights=weights,
        means=[apart * rng.standard_normal((k, n)) for n in sizes],
        covariances=[root @ root.T for root in roots],
    )
    rows = min(round(trial.count("rows of the rarest", 20, 500) / weights.min()), 20_000)
    X, _ = truth.sample(rows, random_state=trial.seed)
    lacking = rng.random((rows, len(sizes))) < trial.choose("views lacking", 0, 0, 0.2)
    X = np.where(np.repeat(lacking, sizes, axis=1), np.nan, X)
    model = polyad.MultiViewMixture(k, view_sizes=sizes, random_state=trial.seed)
    require_likely(trial, model.fit(X), truth, X)


def any_mixture(trial, k):
    options = trial.choose("model", "full", "diag", "views")
    if options == "views":
        return polyad.MultiViewMixture(k, random_state=trial.seed)
    return polyad.GaussianMixture(k, covariance_type=options, random_state=trial.seed)


@family
def nearly_constant_columns(trial):
    """They leave the clusters as they are without them."""
    rng, k, width = trial.rng, trial.count("k", 2, 10), trial.count("columns", 6, 30)
    labels = rng.integers(k, size=k * trial.count("rows a cluster", 100, 1000))
    X = 2 * rng.standard_normal((k, width))[labels] + rng.standard_normal((len(labels), width))
    shape = len(X), trial.count("stray columns", 1, 12)
    values = 1.0 if trial.choose("binary", False, True) else rng.exponential(size=shape)
    stray = values * (rng.random(shape) < trial.number("share of others", 0.001, 0.1))
    model = any_mixture(trial, k)
    found, plain = (
        agreement(model.fit_predict(rows), labels)
        for rows in (rng.permutation(np.hstack([X, stray]), axis=1), X)
    )
    trial.figures.append(f"{found:.2f} right, and {plain:.2f} without them")
    trial.require(found > plain - 0.05, "the columns drew clusters")


@family
def few_labels(trial):
    """They do as well as the nearest centroid, also where other clusters cut across the classes."""
    rng, k, width = trial.rng, trial.count("k", 2, 8), trial.count("columns", 3, 30)
    labels = np.arange(k * trial.count("rows a class", 100, 1000)) % k
    X = trial.number("apart", 0.7, 3) * rng.standard_normal((k, width))[labels]
    X += rng.standard_t(trial.choose("tails", 3, 100), X.shape)
    X += (
        trial.choose("other clusters", 0, 2)
        * rng.standard_normal((3, width))[rng.integers(3, size=len(X))]
    )
    known = k * trial.count("labels a class", 5, 30)
    given = np.where(np.arange(len(X)) < known, labels, -1)
    found = np.mean(any_mixture(trial, k).fit(X, labels=given).predict(X) == labels)
    X = X / X.std(axis=0)  # the mixtures do not depend on the columns' units
    plain = NearestCentroid().fit(X[:known], labels[:known]).score(X, labels)
    trial.figures.append(f"{found:.2f} right, and the nearest centroid {plain:.2f}")
    trial.require(found > plain - 0.05, "the other rows did harm")


@family
def classes(trial):
    rng, k, items = trial.rng, trial.count("k", 2, 12), trial.count("items", 4, 60)
    flatness, levels = trial.number("flatness", 0.2, 8), trial.count("levels", 2, 8)
    tables, weights = rng.dirichlet(np.full(levels, flatness), (items, k)), shares(trial, k)
    labels = rng.choice(k, trial.count("rows", 150, 30_000), p=weights)
    codes = categories(rng, tables[:, labels]).T
    X = with_gaps(trial, codes)
    logs = np.log(tables.transpose(0, 2, 1)[np.arange(items), codes] + 1e-300)
    logs = np.einsum("nj,njk->nk", ~np.isnan(X), logs) + np.log(weights)
    model = polyad.LatentClassModel(k, random_state=trial.seed).fit(X)
    gain = model.score(X) * len(X) - np.logaddexp.reduce(logs, axis=1).sum()
    trial.figures.append(f"{gain:.4g} nats over the planted model")
    trial.require(gain > -NATS, "the fit is less likely")


@family
def chains(trial):
    """Each state has a length of stay of its own, so quick states mix with long regimes."""
    rng, k, width = trial.rng, trial.count("k", 2, 10), trial.count("columns", 1, 10)
    kind = getattr(polyad, trial.choose("kind", "GaussianHMM", "PoissonHMM", "CategoricalHMM"))
    apart, steps = trial.number("apart", 0.1, 4), trial.count("steps", 500, 400_000)
    stays = trial.number("stay", 1, 5000) * trial.choose("uneven stays", 1, 30) ** -rng.random(k)
    leaving = np.minimum(1 / stays, 1)[:, None]
    moves = (1 - leaving) * np.eye(k) + leaving * rng.dirichlet(np.ones(k), k)
    offsets = apart * rng.standard_normal((k, width + 2))
    emissions = {
        polyad.GaussianHMM: {"means": offsets[:, :width], "covars": np.ones((k, width))},
        polyad.PoissonHMM: {"lambdas": 2 * np.exp(offsets[:, :width] / 2)},
        polyad.CategoricalHMM: {"emissionprob": np.exp(offsets) / np.exp(offsets).sum(1)[:, None]},
    }
    truth = planted(kind(k), startprob=np.full(k, 1 / k), transmat=moves, **emissions[kind])
    pieces = trial.choose("sequences", 1, 1, 20)
    X = np.concatenate([truth.sample(steps // pieces, random_state=rng)[0] for _ in range(pieces)])
    lengths = [steps // pieces] * pieces
    model = kind(k, random_state=trial.seed).fit(X, lengths=lengths)
    require_likely(trial, model, truth, X, lengths=lengths)


@family
def raters(trial):
    """The labels are as often right as the vote's, with spammers and labels that are confused."""
    rng, k, workers = trial.rng, trial.count("labels", 2, 50), trial.count("workers", 6, 2000)
    truth = rng.choice(k, trial.count("tasks", 300, 5000), p=shares(trial, k))
    each, skills = trial.count("each", 2, 6), rng.beta(trial.number("skill", 3, 20), 2, workers)
    activity = rng.lognormal(0, trial.choose("uneven activity", 0, 1), workers)
    worker = np.argsort(rng.exponential(size=(len(truth), workers)) / activity)[:, :each]
    errors = rng.dirichlet(np.full(k, trial.number("evenness of errors", 0.3, 30)), k)
    wrong = categories(rng, np.repeat(errors[truth, None], each, axis=1))
    label = np.where(rng.random(worker.shape) < skills[worker], truth[:, None], wrong)
    is_spammer = np.arange(workers) < int(trial.choose("spammers", 0, 0.2) * workers)
    label = np.where(is_spammer[worker], worker % k, label)
    votes = np.eye(k)[label].sum(axis=1) + rng.random((len(truth), k))
    table = np.column_stack([np.repeat(np.arange(len(truth)), each), worker.ravel(), label.ravel()])
    found = np.mean(polyad.DawidSkene(random_state=trial.seed).fit(table).labels_ == truth)
    plain = np.mean(votes.argmax(axis=1) == truth)
    trial.figures.append(f"{found:.2f} right, and the vote {plain:.2f}")
    trial.require(found > plain - 0.03, "the vote is better")


@family
def topics(trial):
    """The words are as likely under the fitted topics as under the planted ones."""
    rng, k, words = trial.rng, trial.count("k", 2, 25), trial.count("words", 30, 3000)
    planted_topics = rng.dirichlet(np.full(words, trial.number("flatness", 0.03, 1)), k)
    documents, length = trial.count("documents", 500, 5000), trial.count("length", 10, 200)
    weights = shares(trial, k)
    if trial.choose("mixed", False, True):
        model = polyad.LatentDirichletAllocation(k, random_state=trial.seed)
        mixes = rng.dirichlet(trial.number("alpha0", 0.1, 3) * weights, documents)
    else:
        model = polyad.TopicModel(k, random_state=trial.seed)
        mixes = np.eye(k)[rng.choice(k, documents, p=weights)]
    X = rng.multinomial(length, mixes @ planted_topics)
    fitted = model.fit(X).components_ / model.components_.sum(axis=1, keepdims=True)
    found, reference = (
        np.sum(X * np.log(chances + 1e-300)) / X.sum()
        for chances in (model.transform(X) @ fitted, mixes @ planted_topics)
    )
    trial.figures.append(f"{found - reference:.3g} nats a word over the planted topics")
    trial.require(found > reference - 0.02, "the words are less likely")


@family
def numbers_of_components(trial):
    """The chosen mixture has a BIC as low as that of the planted number."""
    k, width = trial.count("k", 1, 10), trial.count("columns", 1, 8)
    X, _, _ = clusters(trial, k, width, "full")
    chosen, given = (polyad.GaussianMixture(n, random_state=trial.seed).fit(X) for n in ("auto", k))
    excess = chosen.bic(X) - given.bic(X)
    trial.figures.append(f"{chosen.n_components_} chosen, with a BIC higher by {excess:.3g}")
    trial.require(excess < 2 * NATS, "the planted number is better")
