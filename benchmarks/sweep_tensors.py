"""Random problems over the options of `decompose`, each held to a plain reference.

The reference is mostly the planted model: it obeys every constraint, so the best fit is at least
as good. Losses and constraints are worked out here, from the arrays alone.
"""

import math
import tempfile
from functools import reduce
from pathlib import Path

import numpy as np
import scipy.sparse
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit, huber, xlogy

import polyad
from benchmarks.trials import families

FAMILIES, family = families("tensor")


# Planted models


def columns(rng, kind, length, rank):
    if kind == "peaks":
        centres, widths = rng.uniform(0, 1, rank), rng.uniform(0.08, 0.3, rank)
        found = np.exp(-0.5 * ((np.linspace(0, 1, length)[:, None] - centres) / widths) ** 2)
    elif kind == "positive":
        found = rng.gamma(rng.choice([0.5, 1, 3]), size=(length, rank)) + 1e-6
    elif kind == "complex":
        found = rng.standard_normal((length, rank)) + 1j * rng.standard_normal((length, rank))
    else:
        shared = 1.5 * (kind == "alike") * rng.standard_normal((length, 1))
        found = rng.standard_normal((length, rank)) + shared
    return found / np.linalg.norm(found, axis=0)


def full(weights, factors):
    terms = zip(weights, *(np.asarray(factor).T for factor in factors), strict=True)
    return sum(weight * reduce(np.multiply.outer, vectors) for weight, *vectors in terms)


def rms(array):
    return float(np.sqrt(np.nanmean(np.abs(array) ** 2)))


def plant(trial, shape, rank, kinds, spreads=(1, 1, 10, 300), tied=()):
    """Return factors, and their tensor at a root mean square of 1."""
    factors = [columns(trial.rng, k, n, rank) for k, n in zip(kinds, shape, strict=True)]
    factors = [factors[tied[0]] if mode in tied else f for mode, f in enumerate(factors)]
    clean = full(np.geomspace(1, 1 / trial.choose("spread", *spreads), rank), factors)
    return factors, clean / rms(clean)


def noise_like(rng, clean):
    noise = rng.standard_normal(clean.shape)
    if np.iscomplexobj(clean):
        noise = (noise + 1j * rng.standard_normal(clean.shape)) / math.sqrt(2)
    return noise


def observed(trial, shape):
    """Return flags for the entries that are seen. Every slice keeps some."""
    rng = trial.rng
    kind = trial.choose("gaps", "none", "none", "scattered", "shared", "fibres", "one sample")
    share = 0 if kind == "none" else trial.number("missing", 0.01, 0.6)
    pattern = {"shared": (1, *shape[1:]), "fibres": (*shape[:-1], 1)}.get(kind, shape)
    seen = np.broadcast_to(rng.random(pattern if len(shape) > 2 else shape) >= share, shape).copy()
    if kind == "one sample":
        seen[1:], seen[0] = True, rng.random(shape[1:]) < share
    seen[tuple(np.arange(max(shape)) % n for n in shape)] = True
    return seen


def deviations(trial, clean):
    """Return the noise's relative size at each entry, or None if it is even."""
    kind = trial.choose("weights", "none", "none", "channels", "entries", "signal")
    if kind == "none":
        return None
    span = trial.number("span", 2, 300)
    if kind == "signal":
        return 1 / span + np.abs(clean)
    return span ** -trial.rng.random(clean.shape[-1] if kind == "channels" else clean.shape)


def as_given(trial, values, seen, options):
    """Return the tensor in one of the forms that say which entries are missing."""
    form = trial.choose("form", "nan", "nan", "mask", "masked", "listed")
    if form == "listed":
        options["absent"] = "missing"
        return scipy.sparse.coo_array((values[seen], np.nonzero(seen)), values.shape)
    if form == "mask":
        options["mask"] = seen
        return np.where(seen, values, 0)
    return np.ma.array(values, mask=~seen) if form == "masked" else np.where(seen, values, np.nan)


# What holds for every result


def fit(trial, tensor, rank, truth=None, **options):
    """Decompose, and check what the result says of itself, also once it is saved and loaded."""
    result = polyad.decompose(tensor, rank, random_state=trial.seed, **options)
    trial.figures.append(str(result.status))
    with tempfile.TemporaryDirectory() as folder:
        polyad.save(result, Path(folder, "fit.npz"))
        trial.require(str(polyad.load(Path(folder, "fit.npz"))) == str(result), "saving changes it")
    if truth is not None:
        trusted = list(result.certificate.interpretable_components)
        false = np.sum(congruences(truth, result.cp)[:, trusted].max(axis=0) < 0.9)
        trial.require(not false, f"{false} components to interpret are false")
    return result


def congruences(truth, cp):
    units = (np.nan_to_num(f) / np.linalg.norm(np.nan_to_num(f), axis=0) for f in cp.factors)
    return math.prod(np.abs(a.conj().T @ b) for a, b in zip(truth, units, strict=True))


def squares(values, model, weights):
    return float(np.sum(weights * np.abs(values - model) ** 2))


def noisy_fit(trial, truth, clean, rank, **options):
    """Add noise, gaps, weights and units to a tensor, and hold its least-squares fit to it."""
    seen, sizes = observed(trial, clean.shape), deviations(trial, clean)
    unit, level = trial.choose("unit", 1, 1, 1e-12, 1e15), trial.number("noise", 1e-5, 0.7)
    values = clean + level * noise_like(trial.rng, clean) * (1 if sizes is None else sizes)
    if level > 1e-3 and trial.choose("bits", 64, 64, 32) == 32:
        values = values.astype(np.complex64 if np.iscomplexobj(values) else np.float32)
    weights = None if sizes is None else (unit * level * sizes) ** -2.0
    tensor = as_given(trial, unit * values, seen, options)
    result = fit(trial, tensor, rank, truth, weights=weights, **options)
    counted = seen * (1.0 if sizes is None else sizes**-2.0)
    model = full(*result.cp) / unit
    trial.compare(squares(values, model, counted), squares(values, clean, counted))
    error = math.sqrt(squares(values, model, seen) / squares(values, 0, seen))
    trial.require(
        math.isclose(result.relative_error, error, rel_tol=1e-2), "its error is misstated"
    )
    return result


def some_samples(trial):
    return {"sample_mode": trial.choose("sample_mode", None, None, None, 0)}


# The families


@family
def least_squares(trial):
    shape = trial.shape()
    rank = trial.rank(shape, 40, share=0.6)
    kind = trial.choose("kind", "signed", "alike", "positive", "complex")
    truth, clean = plant(trial, shape, rank, [kind] * len(shape))
    noisy_fit(trial, truth, clean, rank, **(some_samples(trial) if rank < 8 else {}))


@family
def constraints(trial):
    shape = trial.shape(least=6, most=80)
    rank = trial.rank(shape, 10, share=0.5)
    names = (None, "nonnegative", "nonnegative", "unimodal", "simplex")
    shapes = [trial.choose(f"mode {mode}", *names) for mode in range(len(shape))]
    kinds = [{None: "signed", "unimodal": "peaks"}.get(name, "positive") for name in shapes]
    truth, clean = plant(trial, shape, rank, kinds, spreads=(1, 10))
    asked = {mode: name for mode, name in enumerate(shapes) if name}
    result = noisy_fit(trial, truth, clean, rank, constraints=asked)
    for mode, name in asked.items():
        factor = result.cp.factors[mode]
        trial.require(factor.min() >= 0, f"mode {mode} has a negative entry")
        if name == "simplex":
            trial.require(np.allclose(factor.sum(axis=0), 1), f"mode {mode} is off the simplex")
        if name == "unimodal":
            steps = np.diff(factor, axis=0)
            has_fallen = np.maximum.accumulate(steps < -1e-12, axis=0)
            trial.require(not (has_fallen & (steps > 1e-12)).any(), f"mode {mode} has two peaks")


@family
def starts_and_bounds(trial):
    """A start near the truth, fixed modes, a bound and a named solver are all obeyed."""
    shape = trial.shape(most=50, orders=(3, 3, 4))
    rank, signs = trial.rank(shape, 10, share=0.5), trial.choose("nonnegative", False, True)
    factors = [columns(trial.rng, "positive" if signs else "signed", n, rank) for n in shape]
    weights = np.geomspace(1, 0.2, rank) * trial.choose("unit", 1, 1e-6, 1e12)
    clean, fixed = full(weights, factors), trial.choose("fixed", (), (1,), (1, 2))
    values = clean + trial.number("noise", 1e-4, 0.3) * rms(clean) * noise_like(trial.rng, clean)
    near = [
        f * trial.rng.uniform(0.8, 1.2, f.shape) ** (j not in fixed) for j, f in enumerate(factors)
    ]
    solver = trial.choose("solver", "auto", "als", "gauss_newton")
    largest = weights[0] * trial.choose("room", 0, 1.01, 3) * (solver != "als") or None
    seen = observed(trial, shape)
    result = fit(
        trial,
        np.where(seen, values, np.nan),
        rank,
        factors,
        init=(weights, near),
        fixed_modes=fixed,
        nonnegative=signs,
        solver=solver,
        bound=largest and largest ** (1 / len(shape)),
    )
    trial.compare(squares(values, full(*result.cp), seen), squares(values, clean, seen))
    trial.require(result.cp.weights.max() <= 1.000001 * (largest or np.inf), "it breaks the bound")
    for mode in fixed:
        kept = np.abs(factors[mode].T @ result.cp.factors[mode]).max(axis=1)
        trial.require(np.allclose(kept, 1), f"mode {mode} has moved")


@family
def symmetric(trial):
    order = trial.choose("order", 3, 3, 4)
    tied = tuple(range(trial.choose("tied modes", 2, order)))
    length, others = (trial.size(5, 40 if order == 3 else 14) for _ in range(2))
    shape = trial.settings["shape"] = tuple(length if j in tied else others for j in range(order))
    rank = trial.rank(shape, 20, share=0.5 / math.factorial(len(tied) - 1))
    signs = trial.choose("nonnegative", False, True)
    truth, clean = plant(trial, shape, rank, ["positive" if signs else "signed"] * order, tied=tied)
    places = np.indices(shape)
    places[list(tied)] = np.sort(places[list(tied)], axis=0)
    noise = trial.number("noise", 1e-5, 0.3) * noise_like(trial.rng, clean)[tuple(places)]
    seen = (trial.rng.random(shape) >= trial.choose("missing", 0, 0, 0.1, 0.4))[tuple(places)]
    values = clean + noise
    tensor = np.where(seen, values, np.nan)
    result = fit(trial, tensor, rank, truth, symmetric=[tied], nonnegative=signs)
    trial.compare(squares(values, full(*result.cp), seen), squares(values, clean, seen))
    first, *rest = (result.cp.factors[mode] for mode in tied)
    trial.require(all(np.array_equal(first, other) for other in rest), "the tied modes differ")


@family
def gross_errors(trial):
    """In units of each entry's noise, Huber's loss is no higher than the truth's."""
    shape = trial.shape(least=10, most=40, orders=(3, 3, 3, 4))
    rank, signs = trial.rank(shape, 6, share=0.15), trial.choose("nonnegative", False, True)
    kinds = ["positive" if signs else "signed"] * len(shape)
    clean = plant(trial, shape, rank, kinds, spreads=(1, 5))[1]
    seen, sizes = observed(trial, shape), deviations(trial, clean)
    sd = trial.number("noise", 1e-3, 0.3) * (1 if sizes is None else sizes)
    is_gross = trial.rng.random(shape) < trial.number("gross", 0.002, 0.06)
    errors = is_gross * trial.number("size", 10, 1000) * trial.rng.choice([-1, 1, 1], shape)
    values = clean + sd * (noise_like(trial.rng, clean) + errors)
    options = {"weights": None if sizes is None else sd**-2.0, "nonnegative": signs}
    tensor = as_given(trial, values, seen, options)
    result = fit(trial, tensor, rank, loss="huber", **options)
    found, planted = (
        2 * huber(1.345, (values - model) / sd)[seen].mean() for model in (full(*result.cp), clean)
    )
    trial.compare(1 + found - planted, 1)  # the gross errors' own loss would hide a difference


@family
def counts(trial):
    shape = trial.shape(least=6, most=80, orders=(2, 3, 3, 3, 4))
    rank = trial.rank(shape, 10, share=0.3)
    rates = plant(trial, shape, rank, ["positive"] * len(shape), spreads=(1, 10))[1]
    rates *= trial.number("mean count", 0.05, 1000) / rates.mean()
    values, seen, options = 1.0 * trial.rng.poisson(rates), observed(trial, shape), {}
    weights = trial.rng.uniform(0.1, 3, shape[-1]) if trial.choose("weights", 0, 0, 1) else None
    tensor = as_given(trial, values, seen, options)
    if seen.all() and trial.choose("sparse", False, True):
        tensor, options = scipy.sparse.coo_array(values), {}
    options |= some_samples(trial) if rank < 4 else {}
    result = fit(trial, tensor, rank, loss="poisson", weights=weights, **options)
    counted = seen * (1 if weights is None else weights)

    def deviance(model):
        return 2 * np.sum(counted * (xlogy(values, values / model) - values + model))

    trial.compare(deviance(full(*result.cp)), deviance(rates))
    stated = result.loss * seen.sum()
    trial.require(
        np.isclose(stated, deviance(full(*result.cp)), rtol=1e-3), "its loss is misstated"
    )


@family
def yes_and_no(trial):
    shape = trial.shape(least=10, most=40, orders=(2, 3, 3, 3))
    rank = trial.rank(shape, 5, share=0.15)
    odds = plant(trial, shape, rank, ["signed"] * len(shape), spreads=(1, 3))[1]
    odds *= trial.number("log-odds", 0.5, 6)
    values, seen = 1.0 * (trial.rng.random(shape) < expit(odds)), observed(trial, shape)
    weights = trial.rng.uniform(0.1, 3, shape) if trial.choose("weights", 0, 0, 1) else None
    options = {}
    tensor = as_given(trial, values, seen, options)
    result = fit(trial, tensor, rank, loss="bernoulli", weights=weights, **options)
    counted = seen * (1 if weights is None else weights)
    found, planted = (
        np.sum(counted * (np.logaddexp(0, model) - values * model))
        for model in (full(*result.cp), odds)
    )
    trial.compare(found, planted)


@family
def sparse(trial):
    """Terms on a few slices each, among zeros."""
    shape = trial.shape(least=20, most=150, orders=(3,))
    rank, support = trial.rank(shape, 15), trial.choose("support", 3, 6, 12)
    kind = trial.choose("kind", "signed", "positive", "complex")
    factors = [columns(trial.rng, kind, n, rank) for n in shape]
    for factor in factors:
        factor *= trial.rng.random(factor.shape).argsort(axis=0) < support
    factors = [factor / np.linalg.norm(factor, axis=0) for factor in factors]
    clean = full(np.geomspace(1, 1 / trial.choose("spread", 1, 10, 100), rank), factors)
    values = clean * (1 + trial.number("noise", 1e-5, 0.3) * noise_like(trial.rng, clean))
    result = fit(trial, scipy.sparse.coo_array(values), rank, nonnegative=kind == "positive")
    trial.compare(squares(values, full(*result.cp), 1), squares(values, clean, 1))


@family
def ridge(trial):
    """The chosen ridge predicts the missing entries about as well as none, or better."""
    shape = trial.shape(least=8, most=30, orders=(3,))
    rank, kind = trial.rank(shape, 6, share=0.4), trial.choose("kind", "signed", "complex")
    clean = plant(trial, shape, rank, [kind] * 3, spreads=(1, 10))[1]
    values = clean + trial.number("noise", 0.01, 1) * noise_like(trial.rng, clean)
    seen = trial.rng.random(shape) > trial.number("missing", 0.1, 0.6)
    chosen, plain = (fit(trial, values, rank, mask=seen, ridge=size) for size in ("auto", 0))
    found, reference = (rms((full(*result.cp) - clean)[~seen]) for result in (chosen, plain))
    trial.compare(found, reference, "error in the gaps", slack=1.25)


@family
def prepared(trial):
    """New samples are centred, scaled and scored as the fitted ones, whatever their units."""
    shape = trial.shape(least=8, most=50, orders=(3, 3, 4))
    shape = (2 * shape[0], *shape[1:])
    rank = trial.rank(shape, 6, share=0.1)
    signal = plant(trial, shape, rank, ["signed"] * len(shape), spreads=(1, 5))[1]
    signal /= np.sqrt(np.mean(signal.reshape(-1, shape[-1]) ** 2, axis=0))  # the noise stays even
    center, scale = trial.choose("center", None, 0), trial.choose("scale", None, len(shape) - 1)
    units = 1000 ** trial.rng.random(shape[-1]) if scale else 1
    clean = signal + (center == 0) * 10 * trial.rng.standard_normal(shape[1:])
    values = clean + trial.number("noise", 1e-4, 0.2) * noise_like(trial.rng, clean)
    loss = trial.choose("loss", "gaussian", "gaussian", "huber")
    model = polyad.CPDecomposition(rank, center=center, scale=scale, loss=loss, random_state=0)
    scores = model.fit(units * values[::2]).transform(units * values[1::2])
    rebuilt = model.inverse_transform(scores) / units
    new = values[1::2]
    trial.compare(squares(new, rebuilt, 1), squares(new, clean[1::2], 1), slack=2)


@family
def trust(trial):
    """Plain components replicate, and a spare one does not."""
    shape = trial.settings["shape"] = (
        trial.size(30, 200),
        *trial.shape(least=6, most=25, orders=(2, 2, 3)),
    )
    rank, spare = trial.rank(shape, 4, share=0.2), trial.choose("spare", 0, 1)
    kind = trial.choose("kind", "signed", "positive", "complex")
    truth, clean = plant(trial, shape, rank, [kind] * len(shape), spreads=(1, 3))
    sizes, seen = deviations(trial, clean), observed(trial, shape)
    sd = trial.number("noise", 1e-3, 0.03) * (1 if sizes is None else sizes)
    values = np.where(seen, clean + sd * noise_like(trial.rng, clean), np.nan)
    options = some_samples(trial) | {"weights": None if sizes is None else sd**-2.0}
    result = fit(trial, values, rank + spare, truth, nonnegative=kind == "positive", **options)
    replicates = polyad.validate(result, values, random_state=trial.seed).components["replicates"]
    nearest = congruences(truth, result.cp).max(axis=0)[replicates.to_numpy()]
    trial.figures.append(f"{len(nearest)} replicate")
    trial.require(len(nearest) <= rank and (nearest > 0.9).all(), "a false component replicates")
    trial.require(spare or len(nearest) == rank, "a plain component does not replicate")


@family
def rank(trial):
    """Terms far above the noise are counted rightly."""
    shape = trial.shape(least=8, most=25, orders=(2, 3, 3, 3, 3))
    planted = trial.rank(shape, 8, share=0.4)
    kind = trial.choose("kind", "signed", "signed", "positive", "complex")
    clean = plant(trial, shape, planted, [kind] * len(shape), spreads=(1, 4))[1]
    sizes, seen = deviations(trial, clean), observed(trial, shape)
    sd = trial.number("noise", 1e-5, 0.02) * (1 if sizes is None else sizes)
    options = some_samples(trial) | {"weights": None if sizes is None else sd**-2.0}
    tensor = as_given(trial, clean + sd * noise_like(trial.rng, clean), seen, options)
    options["nonnegative"] = kind == "positive"
    if kind != "complex":
        options["loss"] = trial.choose("loss", "gaussian", "gaussian", "gaussian", "huber")
    if trial.choose("listed", False, True):
        ranks = range(max(planted - trial.choose("below", 0, 1, 2), 1), planted + 3)
        found = polyad.select_rank(tensor, ranks, random_state=trial.seed, **options).rank
    else:
        found = fit(trial, tensor, "auto", **options).cp.rank
    trial.figures.append(f"chose {found}")
    trial.require(found == planted, "the rank is wrong")


@family
def rank_of_dependent_entries(trial):
    """Where slices were interpolated, repeated or smoothed, a clear rank is the right one."""
    shape = (trial.size(12, 24), trial.size(4, 8), trial.size(4, 6))
    planted, mode = trial.choose("rank", 0, 1, 2, 3), trial.choose("mode", 0, 1, 1, 2)
    values = trial.number("noise", 0.02, 0.2) * trial.rng.standard_normal(shape)
    if planted:
        values += plant(trial, shape, planted, ["signed"] * 3, spreads=(1, 2))[1]
    how, times = trial.choose("how", "interpolate", "repeat", "smooth"), trial.choose("times", 2, 4)
    length, trial.settings["shape"] = shape[mode], shape
    if how == "interpolate":
        places = np.linspace(0, length - 1, times * length)
        values = np.apply_along_axis(lambda y: np.interp(places, range(length), y), mode, values)
    else:
        values = values.repeat(times, mode)
        values = gaussian_filter1d(values, times / 2, mode) if how == "smooth" else values
    values = values.round(trial.choose("decimals", 4, 15))
    samples = trial.choose("sample_mode", None, 0) if mode else None
    choice = polyad.select_rank(values, sample_mode=samples, random_state=trial.seed)
    trial.figures.append(f"chose {choice.rank}, {'clear' if choice.is_clear else 'not clear'}")
    trial.require(choice.rank == planted or not choice.is_clear, "a wrong rank is clear")


@family
def coupled(trial):
    first = trial.shape(least=6, most=50, orders=(3, 3, 4))
    rank, signs = trial.rank(first, 8, share=0.4), trial.choose("nonnegative", False, True)
    kind, blocks, seen, clean = "positive" if signs else "signed", [], [], []
    scores, level = columns(trial.rng, kind, first[0], rank), trial.number("noise", 1e-4, 0.3)
    orders = trial.choose("other orders", (2,), (3,), (2, 2), (2, 3))
    for lengths in (first[1:], *([trial.size(5, 30) for _ in range(n - 1)] for n in orders)):
        factors = [scores, *(columns(trial.rng, kind, n, rank) for n in lengths)]
        clean.append(full(trial.rng.uniform(0.2, 1, rank) * 1e6 ** trial.rng.random(), factors))
        blocks.append(clean[-1] + level * rms(clean[-1]) * noise_like(trial.rng, clean[-1]))
        seen.append(trial.rng.random(clean[-1].shape) >= trial.choose("missing", 0, 0, 0.2))
    seen[-1][: first[0] // 4 * trial.choose("lacks samples", 0, 1)] = False
    given = [np.where(flags, block, np.nan) for flags, block in zip(seen, blocks, strict=True)]
    result = polyad.decompose_coupled(given, rank, nonnegative=signs, random_state=trial.seed)
    trial.figures.append(str(result.status))
    str(result)
    found, planted = (
        sum(
            squares(block, model, flags) / squares(block, 0, flags)
            for block, model, flags in zip(blocks, models, seen, strict=True)
        )
        for models in ([full(*cp) for cp in result.cps], clean)
    )
    trial.compare(found, planted)
