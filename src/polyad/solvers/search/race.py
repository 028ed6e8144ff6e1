"""Advance descents side by side, each for as long as that can change which is the best."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polyad.algebra.cp import CP
from polyad.runtime.threads import map_threads
from polyad.solvers.base import CALL_COST, Fit, Problem
from polyad.solvers.local.compiled import compiled_work
from polyad.solvers.local.degeneracy import ROUND, with_degeneracy
from polyad.solvers.local.iteration import Iteration
from polyad.solvers.terms import congruences

MANY_TERMS = 20
"""Above this rank a wrong fit has only a few terms wrong, and steps are too dear to spend on it."""

SAME_ERROR = 2e-4
"""Errors that differ by less than this share come from the same optimum, for all we can tell."""

_ROUNDS, _HORIZON = 12, 15
"""The most rounds. A descent is given up if the second number of rounds like its last would not
put it in the lead."""

_CRAWL = 0.01
"""A round that gains less than this share of the error will not mend a fit of many terms."""

_MET = 0.98
"""Two descents have met if each term of one has at least this congruence with one of the other."""


class Finish(NamedTuple):
    """Where some starts have ended."""

    fit: Fit
    starts: int = 1
    is_optimum: bool = True
    """False if it was still on its way, and so is no rival of the best fit."""


def race(descents: Sequence[Iteration], best: Fit | None = None) -> list[Finish]:
    """Return where the descents ended, the best first. Those that met have one entry.

    They also compete with `best`. Of several, the last one left is not taken any further.
    """
    problem, running = descents[0].problem, dict.fromkeys(descents, 1)
    target = problem.cost(best.error, best.cp) if best else math.inf
    stopped: dict[Iteration, int] = {}
    crawl = _CRAWL if problem.rank > MANY_TERMS else SAME_ERROR / _HORIZON
    costs = {descent: descent.rough_cost for descent in descents}
    is_threaded = len(descents) > 1 and is_worth_threads(problem)
    for _ in range(_ROUNDS):
        before = dict(costs)
        map_threads(lambda descent: descent.advance(ROUND), list(running), is_threaded)
        costs |= {descent: descent.rough_cost for descent in running}
        lead, models = min(target, *costs.values()), {}
        for descent in sorted([*running, *stopped], key=costs.__getitem__):
            cost, fall, model = costs[descent], before[descent] - costs[descent], descent.model
            if descent not in running:
                models[descent] = model
            elif ahead := next((d for d, cp in models.items() if have_met(model, cp)), None):
                (running if ahead in running else stopped)[ahead] += running.pop(descent)
            else:
                models[descent] = model
                is_hopeless = cost - _HORIZON * fall > lead * (1 + SAME_ERROR)
                has_returned = best and cost > target and have_met(model, best.cp)
                if descent.converged or fall < crawl * cost or is_hopeless or has_returned:
                    stopped[descent] = running.pop(descent)
        is_won = len(descents) > 1 and [costs[descent] for descent in running] == [lead]
        if is_won or not running or descents[0].run.expired:
            break
    ended = sorted((stopped | running).items(), key=lambda pair: costs[pair[0]])
    return [Finish(with_degeneracy(problem, d.fit()), n, d in stopped) for d, n in ended]


def is_worth_threads(problem: Problem) -> bool:
    """Whether the sweeps of a round take much longer than the calls around them."""
    return compiled_work(problem, problem.rank) > CALL_COST / 2


def have_met(one: CP, other: CP, congruence: float = _MET) -> bool:
    """Whether each term of either model has a partner in the other, of at least this congruence."""
    table = congruences(one, other)
    return bool(min(np.max(table, axis=0).min(), np.max(table, axis=1).min()) >= congruence)


def is_crowded(problem: Problem) -> bool:
    """Whether the terms are so many that a plain descent all but never finds them."""
    is_overcomplete = problem.rank > max(MANY_TERMS, 2 * max(problem.tensor.shape))
    return is_overcomplete and problem.parameters < problem.equations < 2 * problem.parameters
