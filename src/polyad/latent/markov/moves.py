"""Changes to a chain that EM cannot make: merge states, split one, or add one for a poor fit."""

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.data.sequences import Sequences
from polyad.data.table import Table
from polyad.distributions.base import Family, shares, statistics
from polyad.latent.markov.baum_welch import BaumWelch, parts, regrouped
from polyad.latent.merging import merge_costs
from polyad.latent.mixture.em import EM
from polyad.latent.spectral.decomposing import blended

_STRETCH = 128
"""The steps over which the fit is averaged. A regime shows in them, and a lone outlier hardly."""
_MOST_STRETCHES = 16
"""This many of the worst stretches join the excerpt."""
_POOR = 4.0
"""A stretch is poorly fitted if it scores this many robust deviations below the median."""
_NORMAL_MAD = 0.6745
_NEW_SHARE, _NEW_STAY = 0.01, 0.9
"""The share of the steps that a new state starts with, and its chance of staying."""
_MERGES = 2
"""The cheapest merges that are tried. Their cost is that of the emissions alone, so it may err."""
_SETTLING_STEPS = 15


def cheapest_merges(family: Family, stats: HostArray, count: int) -> list[HostArray]:
    """Return chains of one state fewer, in which two that emit nearly alike are joined."""
    costs, pairs = merge_costs(family, parts(stats)[2]), np.triu_indices(len(stats), 1)
    units, chains = np.eye(len(stats)), []
    for a, b in np.column_stack(pairs)[np.argsort(costs[pairs])[:count]]:
        chains.append(regrouped(stats, np.delete(units + np.outer(units[a], units[b]), b, axis=0)))
    return chains


def with_state(stats: HostArray, features: HostArray, share: float = _NEW_SHARE) -> HostArray:
    """Add a state with these mean features, which every other may lead to and follow."""
    starts, moves, emissions = parts(stats)
    flows = (1 - _NEW_STAY) * share * shares(emissions)
    moves = np.block([[moves, flows[:, None]], [flows, _NEW_STAY * share]])
    emissions = np.vstack([emissions, statistics(np.array([share]), features[None])])
    return np.column_stack([np.r_[starts, 0], moves, emissions])


def split(stats: HostArray, state: int, features: HostArray) -> HostArray:
    """Replace a state by two with these `(2, f)` mean features, each of which keeps its stays."""
    twins = [state, len(stats)]
    stats = regrouped(stats, np.eye(len(stats))[[*range(len(stats)), state]])
    starts, moves, emissions = parts(stats)
    stays = moves[state, state] / 2
    starts[twins], moves[twins] = starts[twins] / 2, moves[twins] / 2
    moves[:, twins] /= 2
    moves[np.ix_(twins, twins)] = stays * blended(np.eye(2), 1 - stays / moves[state].sum())
    emissions[twins] = statistics(emissions[twins, 0] / 2, features)
    return stats


def with_missed_state(
    whole: BaumWelch, excerpt: Sequences, stats: HostArray, tol: float
) -> HostArray | None:
    """Return a better chain, if the worst stretches of all steps repay a state of their own."""
    family, emissions = whole.family, parts(stats)[2]
    begins, scores = whole.stretch_scores(stats, _STRETCH).T
    deviation = np.median(np.abs(scores - np.median(scores))) / _NORMAL_MAD
    shortfalls = np.maximum(np.median(scores) - _POOR * deviation - scores, 0)
    if shortfalls.mean() <= merge_costs(family, emissions).min():
        return None
    worst = np.argsort(-shortfalls)[: min(_MOST_STRETCHES, np.count_nonzero(shortfalls))]
    begins = begins[worst].astype(int)
    poor = whole.data.stretches(begins, np.minimum(begins + _STRETCH, whole.data.steps))
    first = Table(poor.rows).select(np.arange(poor.bounds[1]))
    seed = EM(family, first).average[0, 1:]
    if family.positive:  # one stretch does not show every symbol
        seed = seed + _NEW_SHARE * (emissions[:, 1:].sum(axis=0) - seed)
    starts = np.stack(
        [with_state(fewer, seed) for fewer in cheapest_merges(family, stats, _MERGES)]
    )
    found = BaumWelch(family, excerpt.joined(poor)).climb(starts, _SETTLING_STEPS, tol).states
    result = whole.climb(np.stack([stats, *found]), 2, tol)
    best = int(result.scores.argmax())
    return result.states[best] if result.scores[best] > result.scores[0] + tol else None
