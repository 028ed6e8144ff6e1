"""Find the basin of the best chain for sequences of vectors: race starts, then split and merge."""

from collections.abc import Callable

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.data.sequences import Sequences
from polyad.data.table import COUNTING_BLOCK, Table
from polyad.distributions.base import Family, mean_features, shares
from polyad.latent.base import Effort, Fitting
from polyad.latent.kmeans import kmeans
from polyad.latent.markov.baum_welch import BaumWelch, chain_statistics, parts
from polyad.latent.markov.method import FoundChains
from polyad.latent.markov.moves import cheapest_merges, with_state
from polyad.latent.merging import has_spare
from polyad.latent.mixture.em import EM
from polyad.latent.mixture.search import MixtureSearch
from polyad.latent.mixture.starts import from_labels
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
_SETTLED, _AGREEMENT = 0.02, 1.0
"""In nats: a climb ends at a smaller gain, and optima that differ by less are the same."""
_EVEN_MOVES = 1e-3
_SPLITS, _PATIENCE = 12, 2
_SPLIT_STEPS = 20


def search_chain(
    family: Family,
    data: Sequences,
    k: int,
    starts: list[HostArray],
    clustering: Callable[[Family, Sequences], tuple[Family, Rows]],
    run: Fitting,
    effort: Effort,
) -> FoundChains:
    """Return the best chains from these starts, those of two mixtures, and some random ones."""
    excerpt = data.excerpt(max(_EXCERPT, _EXCERPT_A_STATE * k))
    em, engine = EM(family, Table(excerpt.rows)), BaumWelch(family, excerpt)
    if k == 1:
        return FoundChains(
            chain_statistics(np.ones((1, 1)), em.average[:, 1:])[None], np.zeros(1), excerpt
        )
    work = excerpt.steps * k * (k + em.average.size + _STEP_COST)
    affordable = min(int(_BUDGET / work), _MOST_STARTS)
    simple, rows = clustering(family, excerpt)
    clusters = EM(simple, Table(rows), rough=True)
    with serial_blas():
        labels = [_labels(clusters, k, run, affordable >= _MANY_STARTS, effort) for _ in range(2)]
        starts = starts + [_from_labels(em, found, k) for found in labels]
        starts += [_random_chain(em, k, run.rng) for _ in range(affordable)]
    run.say("comparing starts on the sequences")
    fewest = 1 if effort == Effort.ROUGH else 2
    rounds = [(steps, max(int(share * len(starts)), fewest)) for steps, share in _RACE]
    tol = _SETTLED / excerpt.steps
    found = engine.race(np.stack(starts), engine.affordable(rounds, k), tol)
    chains, scores = list(found.states), list(found.scores)
    agreed = (scores[0] - scores[1]) * excerpt.steps < _AGREEMENT
    emissions = parts(chains[0])[2]
    is_sound = not (
        has_spare(family, emissions, excerpt.steps) or family.collapsed(emissions).any()
    )
    misses = _PATIENCE if (agreed and is_sound) or effort == Effort.ROUGH else 0
    for _ in range(_SPLITS):
        if misses == _PATIENCE:
            break
        chain, score = _split_and_merged(engine, em, chains[int(np.argmax(scores))], tol, run.rng)
        misses = 0 if (score - max(scores)) * excerpt.steps > _AGREEMENT else misses + 1
        chains.append(chain)
        scores.append(score)
    order = np.argsort(-np.array(scores), kind="stable")
    return FoundChains(np.stack(chains)[order], np.array(scores)[order], excerpt)


def _labels(em: EM, k: int, run: Fitting, is_rough: bool, effort: Effort) -> HostArray:
    """Cluster the steps without regard to time: by a mixture, or if `is_rough` by k-means."""
    if not is_rough:
        some = em.table.subsample(max(_CLUSTERED, _CLUSTERED_A_STATE * k), run.rng)
        search = MixtureSearch(EM(em.family.on(some.rows, None), some, rough=True), k, run)
        return em.likeliest(search.from_start(None, races=False, effort=effort))[0]
    points = np.nan_to_num(em.family.locations(em.table.rows.collect(np.asarray, COUNTING_BLOCK)))
    return kmeans(points.astype(float), em.table.row_weights, k, run.rng)


def _from_labels(em: EM, labels: HostArray, k: int) -> HostArray:
    """Return the chain that a state for each step gives."""
    moves = np.bincount(k * labels[:-1] + labels[1:], minlength=k * k).reshape(k, k) + 1 / k
    transitions = blended(moves / moves.sum(axis=1, keepdims=True), _EVEN_MOVES)
    return chain_statistics(transitions, mean_features(from_labels(em, labels, k)))


def _seed(em: EM, begin: int, rng: np.random.Generator) -> HostArray:
    end = min(begin + rng.choice(_SEED_LENGTHS), em.table.rows.count)
    return np.asarray(em.features(np.arange(begin, end)).mean(axis=0))


def _random_chain(em: EM, k: int, rng: np.random.Generator) -> HostArray:
    seeds = np.array([_seed(em, begin, rng) for begin in rng.integers(em.table.rows.count, size=k)])
    moves = blended(rng.dirichlet(np.ones(k), k), rng.random(), np.eye(k))
    return chain_statistics(moves, blended(seeds, 1 - _SEED, em.average[:, 1:]))


def _split_and_merged(
    engine: BaumWelch, em: EM, stats: HostArray, tol: float, rng: np.random.Generator
) -> tuple[HostArray, float]:
    """Add two states, one at a poorly fitted step, let them settle, and merge back to k."""
    emissions, k = parts(stats)[2], len(stats)
    owners, fits = em.likeliest(emissions)
    poor = rng.choice(np.argsort(fits)[: len(fits) // k + 1])
    for step in (poor, rng.integers(len(fits))):
        features = 0.5 * (_seed(em, int(step), rng) + mean_features(emissions)[owners[step]])
        stats = with_state(stats, features, 0.5 * shares(emissions)[owners[step]])
    wide = engine.climb(stats[None], _SPLIT_STEPS, tol).states[0]
    narrow = cheapest_merges(engine.family, engine.merged(wide, k + 1), 2)
    result = engine.race(np.stack(narrow), [(3, 1), (_SPLIT_STEPS, 1)], tol)
    return result.states[0], float(result.scores[0])
