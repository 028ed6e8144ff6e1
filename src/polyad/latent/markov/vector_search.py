"""Find the basin of the best chain for sequences of vectors: race starts, then re-seed."""

from collections.abc import Callable

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.data.sequences import Sequences
from polyad.data.table import COUNTING_BLOCK, Table
from polyad.distributions.base import Family, mean_features
from polyad.latent.base import Effort, Fitting
from polyad.latent.kmeans import kmeans
from polyad.latent.markov.baum_welch import BaumWelch, chain_statistics
from polyad.latent.mixture.em import EM
from polyad.latent.mixture.search import MixtureSearch
from polyad.latent.mixture.starts import from_labels
from polyad.latent.search import BETTER, Candidate, Search
from polyad.latent.spectral.decomposing import blended
from polyad.runtime.blocks import Rows
from polyad.runtime.threads import serial_blas

_EXCERPT, _EXCERPT_A_STATE = 20_000, 1500
_CLUSTERED, _CLUSTERED_A_STATE = 4000, 500
"""The steps to which a mixture is fitted for a start."""
_BUDGET, _MOST_STARTS = 2e6, 32
"""The multiplications of one step of all random starts. Only short data affords any."""
_MANY_STARTS = 8
"""Beside this many, a start is not worth a whole search for a mixture."""
_STEP_COST = 20
"""In multiplications, of one state's density at one step."""
_SEED_LENGTHS = 1, 3, 10
"""A random state starts at the mean of this many steps in a row."""
_SEED = 0.7
"""The share of those steps in it. The rest is the average, which keeps the start broad."""
_RACE = (15, 1 / 4), (45, 1 / 8)
"""The steps of each round, and the share of the starts that survive it, but at least two."""
_EVEN_MOVES = 1e-3
_PATIENCE = 2


def search_chain(
    family: Family,
    data: Sequences,
    k: int,
    starts: list[HostArray],
    clustering: Callable[[Family, Sequences], tuple[Family, Rows]],
    run: Fitting,
    effort: Effort,
) -> Search[BaumWelch]:
    """Return the best chains from these starts, those of two mixtures, and some random ones."""
    excerpt = data.excerpt(max(_EXCERPT, _EXCERPT_A_STATE * k))
    search = Search(engine := BaumWelch(family, excerpt), k, run)
    em = engine.unordered
    if k == 1:
        search.found.append(Candidate(chain_statistics(np.ones((1, 1)), em.average[:, 1:]), 0.0))
        return search
    work = excerpt.steps * k * (k + em.average.size + _STEP_COST)
    affordable = min(int(_BUDGET / work), _MOST_STARTS)
    simple, rows = clustering(family, excerpt)
    clusters = EM(simple, Table(rows), rough=True)
    with serial_blas():
        labels = [_labels(clusters, k, run, affordable >= _MANY_STARTS, effort) for _ in range(2)]
        starts = starts + [labelled_chain(em, found, k) for found in labels]
        starts += [_random_chain(em, k, run.rng) for _ in range(affordable)]
    run.say("comparing starts on the sequences")
    fewest = 1 if effort == Effort.ROUGH else 2
    rounds = [(steps, max(int(share * len(starts)), fewest)) for steps, share in _RACE]
    search.race(np.stack(starts), engine.affordable(rounds, k), search.tol)
    agreed, best = search.nats[0] - search.nats[1] < BETTER, search.best.stats
    is_sound = agreed and not (engine.has_spare(best) or engine.has_collapsed(best))
    if effort > Effort.ROUGH and not is_sound:
        search.reseed(_PATIENCE)
    return search


def _labels(em: EM, k: int, run: Fitting, is_rough: bool, effort: Effort) -> HostArray:
    """Cluster the steps without regard to time: by a mixture, or if `is_rough` by k-means."""
    if not is_rough:
        some = em.table.subsample(max(_CLUSTERED, _CLUSTERED_A_STATE * k), run.rng)
        search = MixtureSearch(EM(em.family.on(some.rows, None), some, rough=True), k, run)
        return em.likeliest(search.from_start(None, races=False, effort=effort))[0]
    points = np.nan_to_num(em.family.locations(em.rows.collect(np.asarray, COUNTING_BLOCK)))
    return kmeans(points.astype(float), em.table.row_weights, k, run.rng)


def labelled_chain(em: EM, labels: HostArray, k: int, stay: float = 0) -> HostArray:
    """Return the chain that a state for each step gives, with a further chance to `stay`."""
    counts = np.bincount(k * labels[:-1] + labels[1:], minlength=k * k).reshape(k, k) + 1 / k
    moves = blended(counts / counts.sum(axis=1, keepdims=True), _EVEN_MOVES)
    features = mean_features(from_labels(em, labels, k))
    return chain_statistics(blended(moves, stay, np.eye(k)), features)


def _random_chain(em: EM, k: int, rng: np.random.Generator) -> HostArray:
    begins = rng.integers(em.rows.count, size=k)
    runs = [np.arange(at, min(at + rng.choice(_SEED_LENGTHS), em.rows.count)) for at in begins]
    seeds = np.array([em.features(steps).mean(axis=0) for steps in runs])
    moves = blended(rng.dirichlet(np.ones(k), k), rng.random(), np.eye(k))
    return chain_statistics(moves, blended(seeds, 1 - _SEED, em.average[:, 1:]))
