"""What to tell the caller about a fit: what is wrong with it, and what would mend that."""

from collections.abc import Iterator

import numpy as np

from polyad.algebra.namespace import is_complex, to_host
from polyad.multiway.cp.other_models import better_model
from polyad.multiway.cp.study import CPStudy
from polyad.solvers.base import Fit, Problem, Status
from polyad.solvers.search.judge import is_exact

_LIMITS = {
    Status.ITERATION_LIMIT: "The fit was still improving at the iteration limit. Save the result "
    "and give it as `init` to go on, or lower the rank.",
    Status.TIME_LIMIT: "The time limit was reached, and this is the best fit so far. Raise "
    "max_time, or save the result and give it as `init` to go on.",
}

_SMALL_COUNT = 10
"""Where most counts are below this, their noise is too skewed and uneven for least squares."""

_INSPECTED = 10_000
"""This many entries show whether the data is counts."""


def warnings_about(problem: Problem, fit: Fit) -> Iterator[str]:
    """Yield the reasons not to take a fit at face value, each with a remedy that suits the call."""
    if fit.status == Status.DEGENERATE:
        yield _degeneracy(problem)
    elif fit.status != Status.CONVERGED:
        yield _LIMITS[fit.status]
    elif fit.search and fit.search.is_doubtful:
        yield (
            f"No other start reached this fit, of {fit.search.starts} that were tried, and its "
            "residual still holds structure, so a better one may exist. Search for longer with "
            "solver=polyad.solvers.Auto(budget=5), or --budget 5; or try another rank."
        )
    used = int(np.count_nonzero(fit.cp.weights))
    if used < problem.rank and fit.status != Status.TIME_LIMIT:
        yield _unused_terms(problem, fit, used)
    if len(problem.nonnegative) == problem.tensor.order and problem.as_least_squares().mean < 0:
        yield "The data is mostly negative, so nonnegative factors cannot fit it."


def _degeneracy(problem: Problem) -> str:
    is_positive = len(problem.nonnegative) == problem.tensor.order
    how = "while they cancel"
    if problem.tensor.is_weighted:
        how = "where nothing is observed" if is_positive else f"{how}, or where nothing is observed"
    remedies = ["another rank", "a larger `ridge`" if problem.objective.penalty else "ridge='auto'"]
    if not (is_positive or is_complex(problem.tensor.prototype) or not problem.loss.degree):
        remedies.append("nonnegative for more modes" if problem.nonnegative else "nonnegative=True")
    if problem.loss.name != "poisson" and "unimodal" not in problem.demands:
        remedies.append("a smaller `bound`" if problem.bound else "a `bound`")
    return (
        f"The fit is degenerate: some terms grow {how}, so no best fit of this rank seems to exist "
        f"and those terms mean nothing. Try {', '.join(remedies[:-1])}, or {remedies[-1]}."
    )


def _unused_terms(problem: Problem, fit: Fit, used: int) -> str:
    if problem.objective.penalty:
        return (
            f"The ridge leaves only {used} of the {problem.rank} terms, and the rest have "
            "weight 0. Lower the rank, or the ridge."
        )
    how = "fit the tensor exactly" if is_exact(problem, fit) else "were of use"
    return f"The rank {problem.rank} is too high: {used} terms {how}, and the rest have weight 0."


def advice_on(study: CPStudy, fit: Fit) -> Iterator[str]:
    """Yield the options that would suit the data better, though the fit is sound as asked."""
    problem = study.problem
    yield from filter(None, [better_model(problem, fit, study.data.axes)])
    if not problem.loss.is_least_squares or study.data.scale != 1 or is_exact(problem, fit):
        return
    values = to_host(problem.tensor.some_values(_INSPECTED))
    if not len(values) or is_complex(values) or values.min() < 0 or (values % 1).any():
        return
    if values.max() == 1:
        yield (
            "The entries look like yes and no. loss='bernoulli' models their log-odds, and "
            "loss='poisson' suits rare events."
        )
    elif np.median(values) < _SMALL_COUNT:
        yield "The entries look like counts, for which loss='poisson' finds weaker components."
