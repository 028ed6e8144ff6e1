"""Check the options of `decompose`, and state them as a study."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any

from polyad import solvers
from polyad.algebra.namespace import is_complex
from polyad.inputs.checked import Input
from polyad.inputs.given import Given
from polyad.inputs.modes import check_modes, modes_of
from polyad.inputs.prepare import prepare
from polyad.multiway.cp.known import check_known, known_modes, unit_spectra
from polyad.multiway.cp.structure import (
    TUNED_SHAPES,
    Structure,
    check_groups,
    check_init,
    check_structure,
)
from polyad.multiway.cp.study import CPStudy
from polyad.runtime.arguments import check_positive
from polyad.solvers.base import Objective, Problem, Run, Solver
from polyad.solvers.losses import LOSSES
from polyad.solvers.ridge import with_ridge


def check_solver(solver: Any) -> Solver:
    """Return the solver that a name stands for, or the one given."""
    if isinstance(solver, Solver):
        return solver
    if not isinstance(solver, str) or solver not in solvers._BY_NAME:
        names = ", ".join(map(repr, solvers._BY_NAME))
        raise ValueError(f"solver must be one of {names} or from polyad.solvers, not {solver!r}")
    return solvers._BY_NAME[solver]()


def study_of(
    tensor: Given,
    rank: int,
    run: Run,
    *,
    init: Any = None,
    sample_mode: int | str | None = None,
    loss: str = "gaussian",
    ridge: float | str = 0,
    symmetric: Any = False,
    nonnegative: Any = False,
    constraints: Any = None,
    fixed_modes: Iterable[int | str] = (),
    bound: float | None = None,
    known: Any = None,
    strengths: dict[int, Any] | None = None,
) -> CPStudy:
    """Check a tensor and the options of `decompose`. Every fit and every refit begins here."""
    if not isinstance(loss, str) or loss not in LOSSES:
        raise ValueError(f"loss must be one of {', '.join(map(repr, LOSSES))}, not {loss!r}")
    ridge, bound = check_ridge(ridge), check_positive(bound, "bound")
    if loss == "poisson" and bound:
        raise ValueError("loss='poisson' needs no bound, since its terms cannot cancel")
    names = tensor.axes
    fixed, groups = check_modes(fixed_modes, names, "fixed_modes"), check_groups(symmetric, names)
    data = prepare(tensor, rank, groups, [*fixed, *known_modes(known, names)], loss)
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
    mode = None if sample_mode is None else _check_sample_mode(sample_mode, data, problem)
    options = {"sample_mode": mode, "loss": loss, "ridge": ridge, "absent": tensor.absent}
    problem = problem if isinstance(ridge, str) else with_ridge(problem, ridge)
    study = CPStudy(
        problem=problem,
        mode=mode or 0,
        has_samples=sample_mode is not None,
        data=data,
        options=structure._asdict() | options,
    )
    is_tuned = any(map(structure.modes_that_are, TUNED_SHAPES))
    return _with_shaped_columns(study, structure, known, strengths) if known or is_tuned else study


def _with_shaped_columns(
    study: CPStudy, structure: Structure, known: Any, strengths: dict[int, Any] | None
) -> CPStudy:
    from polyad.multiway.cp.shaped import ShapedStudy  # a plain fit needs no SciPy

    data, problem = study.data, study.problem
    tables = check_known(known, data) if known else {}
    others = {
        "symmetric": structure.symmetric,
        "bound": structure.bound,
        "fixed_modes": structure.fixed_modes,
        "loss='poisson'": problem.loss.name == "poisson",
        "complex entries": is_complex(data.tensor.prototype),
        "a moment or a model": not data.is_measured,
        "a unimodal shape in their mode": set(tables) & {*structure.modes_that_are("unimodal")},
    }
    if clashes := [name for name, is_given in others.items() if is_given]:
        raise ValueError(f"known, smooth and sparse columns cannot go with {clashes[0]}")
    if negative := [j for j in tables if j in problem.nonnegative and tables[j].min().min() < 0]:
        raise ValueError(
            f"{data.axes[negative[0]].name} is nonnegative, but known has negative entries there; "
            "set them to 0"
        )
    shaped = ShapedStudy(**vars(study), known=unit_spectra(tables, data.kept))
    shaped.options.update(known=tables or None, strengths=strengths)
    if study.has_samples and study.mode in shaped.whole_modes:
        raise ValueError("the samples are independent, so their mode cannot be smooth or known")
    return shaped


def _check_sample_mode(sample_mode: int | str, data: Input, problem: Problem) -> int:
    (mode,) = modes_of([sample_mode], data.axes, "sample_mode")
    if any(mode in group for group in problem.tied_modes):
        raise ValueError(f"symmetric ties mode {mode} to another, so it cannot be the sample_mode")
    if not data.is_measured:
        raise ValueError("sample_mode needs the measured tensor, not a moment or a CP model")
    return mode


def check_ridge(ridge: Any) -> float | str:
    """Return a number of 0 or more, or "auto"."""
    if isinstance(ridge, str) and ridge == "auto":
        return ridge
    if isinstance(ridge, bool) or not isinstance(ridge, Real) or not 0 <= float(ridge) < math.inf:
        raise ValueError(f"ridge must be a number of 0 or more, or 'auto', not {ridge!r}")
    return float(ridge)
