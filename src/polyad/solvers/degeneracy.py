"""Terms that grow without bound while they cancel: the sign that no best fit exists."""

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import to_host
from polyad.solvers.base import Fit, Problem, Status
from polyad.solvers.levenberg_marquardt import Descent

CANCELLING = 0.3
"""Two terms of equal weight reach this at a congruence of -0.91."""

DIVERGED = 0.01
"""Past this, further steps only make the weights larger and less accurate."""

_ROUND = 25


def cancellation(problem: Problem, cp: CP) -> float:
    """Return the least ratio of a group's sum to its parts, in norm. Unrelated terms give 1.

    The groups are the whole model, and each term with those that point nearly its way.
    """
    weights = to_host(cp.weights).astype(float) / problem.unit
    gram = to_host(problem.tensor.term_gram(cp.factors)).astype(float) / problem.fraction
    lengths = np.sqrt(np.abs(np.diag(gram)))
    near = np.abs(gram) >= 0.6 * np.outer(lengths, lengths)
    groups = np.vstack([near, np.ones(cp.rank)]) * weights
    sums = ((groups @ gram) * groups).sum(axis=1)
    parts = (groups**2).sum(axis=1)
    return float(np.sqrt(np.min((np.abs(sums) + 1e-20) / (parts + 1e-20))))


def with_degeneracy(problem: Problem, fit: Fit) -> Fit:
    """Mark a fit whose terms cancel, unless it came to rest that way."""
    if fit.status == Status.TIME_LIMIT:
        return fit
    at_rest = fit.status == Status.CONVERGED
    limit = (0.0 if problem.bound else DIVERGED) if at_rest else CANCELLING
    degenerate = cancellation(problem, fit.cp) < limit
    return fit._replace(status=Status.DEGENERATE) if degenerate else fit


def converge(descent: Descent, steps: int, patience: float = 1e-6) -> Fit:
    """Descend until convergence or divergence.

    Cancelling terms are followed while a round of steps gains `patience` times the error.
    """
    problem = descent.problem
    for done in range(0, steps, _ROUND):
        before = descent.rough_error
        if descent.advance(min(_ROUND, steps - done)).converged or descent.run.expired:
            break
        stalled = descent.rough_error > before * (1 - patience)
        if cancellation(problem, descent.model) < (CANCELLING if stalled else 2 * DIVERGED):
            break
    return with_degeneracy(problem, descent.fit())
