"""Random problems for ICA and sparse coding, each held to a plain reference."""

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.decomposition import FastICA

import polyad
from benchmarks.trials import families

HOPELESS = 25
"""Where the references are this many degrees off, the data does not hold the directions."""

FAMILIES, family = families("source")

LAWS = {
    "laplace": lambda rng, shape: rng.laplace(0, 0.5**0.5, shape),
    "uniform": lambda rng, shape: rng.uniform(-(3**0.5), 3**0.5, shape),
    "skewed": lambda rng, shape: rng.gamma(2, 0.5**0.5, shape),
    "coin": lambda rng, shape: rng.choice([-1.0, 1.0], shape),
    "bursts": lambda rng, shape: rng.normal(0, 5**0.5, shape) * (rng.random(shape) < 0.2),
}


def unit(columns):
    return columns / np.linalg.norm(columns, axis=0)


def degrees(truth, found):
    """Return the widest angle between a true column and its partner."""
    cosines = np.abs(unit(truth).T @ unit(found))
    worst = cosines[linear_sum_assignment(-cosines)].min()
    return float(np.degrees(np.arccos(min(worst, 1))))


def spread_out(rng, d, k, steps):
    """Draw unit columns, and move them some steps towards a tight frame."""
    columns = unit(rng.standard_normal((d, k)))
    for _ in range(steps):
        left, values, right = np.linalg.svd(columns, full_matrices=False)
        columns = unit(left * np.sqrt(values) @ right)
    return columns


def apart(rng, d, k):
    """Return the columns of least coherence among twenty draws."""
    draws = [spread_out(rng, d, k, 3) for _ in range(20)]
    return min(draws, key=lambda columns: np.abs(np.triu(columns.T @ columns, 1)).max())


def mixed(trial, mixing, n, *noises):
    """Return independent sources, and their mixture under noise."""
    rng, (d, k), law = trial.rng, mixing.shape, trial.choose("law", *LAWS, "all")
    names = rng.choice(list(LAWS), k) if law == "all" else [law] * k
    sources = np.column_stack([LAWS[name](rng, n) for name in names])
    noise = rng.standard_normal((n, d))
    shape = trial.choose("shape of noise", "round", "round", "uneven", "correlated")
    if shape != "round":
        noise = noise * rng.uniform(0.3, 1.3, d)
    if shape == "correlated":
        noise = noise @ np.linalg.qr(rng.standard_normal((d, d)))[0]
    return sources, sources @ mixing.T + trial.choose("noise", *noises) * noise


def with_loud_rows(trial, X):
    X, rows = X.copy(), trial.choose("loud rows", 0, 0, 1, 3)
    directions = unit(trial.rng.standard_normal((X.shape[1], rows))).T
    X[:rows] += trial.number("loudness", 30, 1e4) * directions
    return X


def ica(trial, k, **options):
    return polyad.OvercompleteICA(k, random_state=trial.seed, **options)


@family
def ica_directions(trial):
    """With loud rows, as close as FastICA and the cumulant come without them."""
    k, n = trial.count("k", 2, 20), trial.count("n", 1000, 200_000)
    d = k + trial.choose("more sensors", 0, 0, 1, 4, 40)
    mixing = spread_out(trial.rng, d, k, trial.choose("conditioning", 0, 1, 2))
    X = mixed(trial, mixing, n, 0, 0.05, 0.3, 0.6)[1]
    ours = degrees(mixing, ica(trial, k).fit(with_loud_rows(trial, X)).mixing_)
    peers = ica(trial, k, refine=False), FastICA(k, random_state=trial.seed)
    best = min(degrees(mixing, peer.fit(X).mixing_) for peer in peers)
    trial.figures.append(f"{ours:.1f}° off, for {best:.1f}°")
    trial.require(ours < 1.5 * best + 3 or best > HOPELESS, "a direction is too far off")


@family
def ica_overcomplete(trial):
    """The sources are nearly as good as the best linear estimate, which is fitted to the truth."""
    d = trial.count("d", 4, 10)
    k = trial.settings["k"] = d + trial.size(1, d - 1)
    sources, X = mixed(trial, apart(trial.rng, d, k), 10_000 * k * d // 3, 0, 0.1, 0.3)
    found = ica(trial, k).fit(with_loud_rows(trial, X)).transform(X)
    X = X - X.mean(axis=0)
    best = X @ np.linalg.lstsq(X, sources)[0]
    ours, reference = (degrees(sources - sources.mean(0), y - y.mean(0)) for y in (found, best))
    trial.compare(ours, reference, "angle to the sources", 1.1)


@family
def ica_auto(trial):
    """The count is that of the planted sources, even if they are loud together."""
    k = trial.count("k", 1, 12)
    d, n = (
        k + trial.choose("more sensors", 0, 0, 1, 6),
        k * trial.count("rows a source", 500, 9000),
    )
    mixing = spread_out(trial.rng, d, k, 2)
    sources, X = mixed(trial, mixing, n, 0, 0.05, 0.3)
    if trial.choose("loud together", False, True) and trial.settings["law"] in (
        "laplace",
        "bursts",
    ):
        X += (sources * trial.rng.uniform(-0.7, 0.7, (n, 1))) @ mixing.T
    found = ica(trial, "auto").fit(with_loud_rows(trial, X)).n_components_
    trial.require(found == k, f"{found} sources")


def coded(trial):
    """Return unit atoms as columns, sums of a few of them, and the same under noise."""
    rng, d = trial.rng, trial.count("d", 12, 64)
    k = trial.settings["k"] = round(d * trial.choose("atoms a column", 0.5, 1, 1.5, 2.5))
    n, active = k * trial.count("rows an atom", 200, 1500), trial.number("active", 1, 1 + k / 24)
    atoms = apart(rng, d, k)
    law = trial.choose("coefficients", "bursts", "laplace", "coin", "skewed")
    values = rng.standard_normal((n, k)) if law == "bursts" else LAWS[law](rng, (n, k))
    values *= trial.choose("imbalance", 1, 1, 3) ** rng.uniform(-0.5, 0.5, k)
    clean = (values * (rng.random((n, k)) < active / k)) @ atoms.T
    noise = trial.choose("noise", 0, 0.05, 0.3) / d**0.5
    return atoms, clean, clean + noise * rng.standard_normal((n, d)), noise**2


@family
def codes_atoms(trial):
    """Every planted atom is found, the noise is measured, and the codes remove some of it."""
    atoms, clean, X, noise = coded(trial)
    model = polyad.SparseCoding(atoms.shape[1], random_state=trial.seed)
    angle = degrees(atoms, model.fit(with_loud_rows(trial, X)).components_.T)
    trial.figures.append(f"{angle:.1f}° off")
    trial.require(angle < 8, "an atom is too far off")
    if noise:
        ratio = model.noise_variance_ / noise
        trial.require(0.7 < ratio < 1.4, f"the noise is {ratio:.2g} times the true one")
        error = np.mean((model.inverse_transform(model.transform(X)) - clean) ** 2)
        trial.compare(error, noise, "squared error", 0.9)


@family
def codes_auto(trial):
    """The count is within a tenth of that of the planted atoms."""
    atoms, _, X, _ = coded(trial)
    found = polyad.SparseCoding(random_state=trial.seed).fit(X).n_components_
    trial.require(abs(found / atoms.shape[1] - 1) <= 0.1, f"{found} atoms")
