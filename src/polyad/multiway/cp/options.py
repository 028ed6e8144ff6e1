"""Check the options of `decompose`, and state them as a problem for the solvers."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any, NamedTuple

from polyad import solvers
from polyad.inputs.checked import Input
from polyad.inputs.modes import check_modes, modes_of
from polyad.inputs.prepare import prepare
from polyad.multiway.cp.preprocessing import Preprocessing
from polyad.multiway.cp.structure import check_groups, check_init, check_structure
from polyad.runtime.arguments import check_positive
from polyad.solvers.base import Objective, Problem, Run, Solver
from polyad.solvers.losses import LOSSES
from polyad.solvers.ridge import held_out_ridge, with_ridge
from polyad.tensors.labelled import as_labelled


def check_solver(solver: Any) -> Solver:
    """Return the solver that a name stands for, or the one given."""
    if isinstance(solver, Solver):
        return solver
    if not isinstance(solver, str) or solver not in solvers._BY_NAME:
        names = ", ".join(map(repr, solvers._BY_NAME))
        raise ValueError(f"solver must be one of {names} or from polyad.solvers, not {solver!r}")
    return solvers._BY_NAME[solver]()


class Posed(NamedTuple):
    """A checked call: the data, the problem for the solvers, and the options that state it."""

    data: Input
    problem: Problem
    options: dict[str, Any]
    """As plain values that can be saved. `pose` takes them again, for a refit to other data."""
    preprocessing: Preprocessing | None = None
    """What was done to the tensor before it was posed."""


def pose(
    tensor: Any,
    rank: int,
    run: Run,
    *,
    mask: Any = None,
    weights: Any = None,
    init: Any = None,
    sample_mode: int | str | None = None,
    loss: str = "gaussian",
    ridge: float | str = 0,
    absent: str = "zero",
    symmetric: Any = False,
    nonnegative: Any = False,
    constraints: Any = None,
    fixed_modes: Iterable[int | str] = (),
    bound: float | None = None,
) -> Posed:
    """Check a tensor and the options of `decompose`. Every fit and every refit begins here.

    `ridge="auto"` is left for `settle_ridge`, since it depends on the rank.
    """
    if not isinstance(loss, str) or loss not in LOSSES:
        raise ValueError(f"loss must be one of {', '.join(map(repr, LOSSES))}, not {loss!r}")
    ridge, bound = check_ridge(ridge), check_positive(bound, "bound")
    if loss == "poisson" and bound:
        raise ValueError("loss='poisson' needs no bound, since its terms cannot cancel")
    names = labelled.axes if (labelled := as_labelled(tensor)) else ()
    absent = "missing" if labelled and labelled.absent == "missing" else absent
    fixed, groups = check_modes(fixed_modes, names, "fixed_modes"), check_groups(symmetric, names)
    data = prepare(tensor, mask, rank, groups, fixed, weights=weights, absent=absent, loss=loss)
    if isinstance(ridge, str) and not data.is_measured:
        raise ValueError("ridge='auto' needs measured entries to hold out; give it a number")
    if loss == "poisson":
        nonnegative = True
    structure = check_structure(data, groups, nonnegative, constraints, fixed, bound)
    problem = Problem(
        data.tensor,
        rank,
        structure.symmetric is True,
        structure.as_constraints(data),
        Objective(LOSSES[loss]),
        check_init(init, data, rank, structure, run),
        data.scale,
    )
    if sample_mode is not None:
        (sample_mode,) = modes_of([sample_mode], data.axes, "sample_mode")
        _check_sample_mode(sample_mode, data, problem)
    options = {"sample_mode": sample_mode, "loss": loss, "ridge": ridge, "absent": absent}
    problem = problem if isinstance(ridge, str) else with_ridge(problem, ridge)
    return Posed(data, problem, structure._asdict() | options)


def _check_sample_mode(mode: int, data: Input, problem: Problem) -> None:
    if any(mode in group for group in problem.tied_modes):
        raise ValueError(f"symmetric ties mode {mode} to another, so it cannot be the sample_mode")
    if not data.is_measured:
        raise ValueError("sample_mode needs the measured tensor, not a moment or a CP model")


def check_ridge(ridge: Any) -> float | str:
    """Return a number of 0 or more, or "auto"."""
    if isinstance(ridge, str) and ridge == "auto":
        return ridge
    if isinstance(ridge, bool) or not isinstance(ridge, Real) or not 0 <= float(ridge) < math.inf:
        raise ValueError(f"ridge must be a number of 0 or more, or 'auto', not {ridge!r}")
    return float(ridge)


def settle_ridge(posed: Posed, run: Run) -> Posed:
    """Replace `ridge="auto"` by the number that predicts held-out entries best at this rank."""
    if posed.options["ridge"] != "auto":
        return posed
    ridge = held_out_ridge(posed.problem, run)
    problem = with_ridge(posed.problem, ridge)
    return posed._replace(problem=problem, options=posed.options | {"ridge": ridge})
