"""Find the basin of the best chain for sequences of symbols.

The windows' likelihood is cheap, so many starts climb it. Where it does not explain the table,
its optimum may not be the sequences' own, and the best few starts race by Baum-Welch.
"""

import math
from functools import partial

import numpy as np
from scipy.special import rel_entr

from polyad.algebra.namespace import HostArray
from polyad.data.categories import distinct_rows
from polyad.data.sequences import Sequences
from polyad.distributions.categorical import SymbolsFamily
from polyad.latent.acceleration import Ascents, Climb
from polyad.latent.base import Fitting
from polyad.latent.climbing import distinct_optima
from polyad.latent.markov.baum_welch import BaumWelch, chain_statistics
from polyad.latent.markov.window_likelihood import window_chances, window_step
from polyad.latent.search import Candidate, Search
from polyad.latent.spectral.decomposing import blended
from polyad.latent.spectral.symbols import count_windows, estimate_chain, window_table
from polyad.runtime.threads import serial_blas

_EXCERPT, _EXCERPT_A_PROBABILITY = 50_000, 20
"""The steps on which starts race. A large alphabet needs some for each emission probability."""
_MOST_CELLS, _CELLS_A_STEP, _FEWEST_CELLS = 2.5e4, 0.1, 100
"""The table of windows is widened up to this size. A larger one would be mostly noise."""
_MOST_WIDENING, _LARGEST_TABLE = 12, 2e5
_WINDOWS_A_STATE = 20
"""With fewer, the moment is not worth decomposing."""
_EVEN_MOVES, _COMMON_SYMBOLS = 0.1, 0.05
_RANDOM_STARTS, _SHORT_STARTS, _WIDE_STARTS, _TABLE_SURVIVORS = 24, 15, 8, 12
"""How many are drawn; and how many race on short data, without a table, and after the table."""
_RACE, _RACE_TOLERANCE = [(6, 6), (24, 2), (45, 2)], 1e-5
_WAVES = [1, 4, 8, 16]
"""The table is climbed by growing groups of starts, since the first often explains it."""
_PROMISING, _EXPLAINED = 30, 4
"""The misfit of the table, in deviations, under which a chain is worth finishing, and is right."""
_DISTINCT = 1e-4
"""Chains whose scores differ by less are taken to be the same."""


def search_chain(
    family: SymbolsFamily, data: Sequences, k: int, width: int, run: Fitting
) -> tuple[Search[BaumWelch], bool]:
    """Return the best chains found, and whether the moment of `width` steps gave a start."""
    size = family.size
    excerpt = data.excerpt(max(_EXCERPT, _EXCERPT_A_PROBABILITY * k * size))
    frequencies = np.bincount(excerpt.rows.source + 1, minlength=size + 1)[1:] + 0.5
    frequencies /= frequencies.sum()
    cells = min(_MOST_CELLS, _CELLS_A_STEP * data.steps + _FEWEST_CELLS)
    wide = min(
        max(int(math.log(cells, max(size, 2))), width),
        int(data.lengths.max()),
        width + _MOST_WIDENING,
    )
    windows, counts = count_windows(data, size, wide)
    chains = randoms = [
        _random_chain(k, frequencies, run.rng) for _ in range(_RANDOM_STARTS if k > 1 else 1)
    ]
    if has_moment := wide >= width and k > 1 and counts.sum() > _WINDOWS_A_STATE * k:
        run.say("decomposing the windows")
        moves, emits = estimate_chain(
            *distinct_rows(windows[:, :width], counts), size, k, run, True, None
        )
        first = chain_statistics(
            blended(moves, _EVEN_MOVES), blended(emits, _COMMON_SYMBOLS, frequencies)
        )
        chains = [first, *randoms]
    with serial_blas():
        if k > 1 and size**wide <= _LARGEST_TABLE and len(windows) and wide > 2:
            chains, explained = _climb_windows(
                window_table(windows, counts, size), counts.sum(), chains, run
            )
        else:
            chains, explained = chains[:_WIDE_STARTS], False
    if explained and excerpt.steps == data.steps:  # a wrong chain can explain so few windows too
        chains, explained = [*chains, *randoms[:_SHORT_STARTS]], False
    search = Search(engine := BaumWelch(family, excerpt), k, run)
    if explained:
        search.found.append(Candidate(chains[0], 0.0))
    else:
        run.say("comparing starts on the sequences")
        search.race(np.stack(chains), engine.affordable(_RACE, k), _RACE_TOLERANCE)
    return search, has_moment


def _climb_windows(
    table: HostArray, count: float, chains: list[HostArray], run: Fitting
) -> tuple[list[HostArray], bool]:
    """Return one chain that explains the table to within noise, or else the best few."""
    step = window_step(table)
    tol = max(0.05 / count, 1e-9)  # a twentieth of a nat, unless rounding would hide that
    found = []

    def climb(starts: HostArray, steps: int, tol: float) -> Climb:
        ascents = Ascents.at(starts, starts.shape[-1], steps, tol)
        return ascents.finished(partial(ascents.stepped, step))

    for wave in filter(len, np.split(np.array(chains), _WAVES)):
        # Ever longer and finer climbs, each only for a chain that the last has left promising.
        result = climb(wave, 60, 30 * tol)
        leader = climb(result.states[[result.scores.argmax()]], 150, 10 * tol)
        run.say(f"windows: log-likelihood {leader.scores[0]:.5f} a step")
        if _excess(table, count, leader.states[0], run) < _PROMISING:
            leader = climb(leader.states, 300, tol)
            if _excess(table, count, leader.states[0], run) < _EXPLAINED:
                return [leader.states[0]], True
        found += [result[:2], leader[:2]]
    states, scores = map(np.concatenate, zip(*found, strict=True))
    return list(states[distinct_optima(scores, _DISTINCT)[:_TABLE_SURVIVORS]]), False


def _excess(table: HostArray, count: float, state: HostArray, run: Fitting) -> float:
    """Return by how many deviations the table is further from a chain than its own draws are."""
    chances = window_chances(state, table.ndim).ravel()
    drawn = run.rng.multinomial(int(count), chances / chances.sum()) / int(count)
    given, typical = (count * rel_entr(shares, chances).sum() for shares in (table.ravel(), drawn))
    return float((given - typical) / math.sqrt(table.ndim * typical + 1))  # windows overlap


def _random_chain(k: int, frequencies: HostArray, rng: np.random.Generator) -> HostArray:
    emissions = frequencies * rng.standard_exponential((k, len(frequencies)))
    return chain_statistics(
        rng.dirichlet(np.ones(k), k), emissions / emissions.sum(axis=1, keepdims=True)
    )
