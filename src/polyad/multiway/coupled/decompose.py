"""The public call for tensors and matrices that share a mode."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from polyad.inputs.checked import never_observed
from polyad.multiway.coupled.result import CoupledDecomposition
from polyad.multiway.coupled.study import CoupledStudy, study_of
from polyad.multiway.cp.advice import warnings_about
from polyad.multiway.cp.growth import GrowingScan
from polyad.multiway.cp.options import check_solver
from polyad.multiway.fitting import check_rank, fit_study, warned
from polyad.solvers.base import Fit, Solver
from polyad.trust.findings import Findings
from polyad.trust.runs import running


def decompose_coupled(
    tensors: Sequence[Any],
    rank: int | Literal["auto"],
    shared: int | str | Sequence[int | str] = 0,
    *,
    sample_mode: int | str | None = None,
    weights: Sequence[float] | None = None,
    ridge: float = 0,
    absent: str = "zero",
    nonnegative: bool = False,
    solver: str | Solver = "auto",
    max_time: float | None = None,
    random_state: Any = None,
    progress: bool = False,
) -> CoupledDecomposition:
    """Fit tensors and matrices together by least squares, with one factor in common.

    A sample that one block lacks gets its scores from the others, and a tensor fixes components
    that a matrix alone leaves free to rotate.

    Parameters
    ----------
    tensors : sequence of real arrays
        Of NumPy; or masked, sparse, xarray or DataFrame. NaN is missing. If all have labels along
        the shared mode, they are matched by those, and a block may lack some.
    rank : int or "auto"
    shared : mode, or one for each block
        The mode that they have in common, by its number or its name.
    sample_mode : mode
        The first block's shared mode, if its slices are independent samples. It gives error bars.
    weights : sequence of float
        How much each block counts. Each is first scaled to a norm of 1, so that neither its size
        nor its units decide.
    ridge : float
    absent, nonnegative, solver, max_time, random_state, progress
        As for `decompose`, and the same for every block.

    Returns
    -------
    CoupledDecomposition

    Examples
    --------
    >>> import numpy as np, polyad
    >>> tensor, truth = polyad.datasets.make_tensor((20, 6, 5), 3, random_state=0)
    >>> matrix = truth.factors[0] @ np.random.default_rng(0).standard_normal((3, 8))
    >>> gaps = np.where(np.arange(20)[:, None, None] < 5, np.nan, tensor)
    >>> coupled = polyad.decompose_coupled([gaps, matrix], 3, random_state=0)
    >>> np.allclose(coupled.cps[0].to_tensor(), tensor), str(coupled.certificate.verdict)
    (True, 'unique')
    """
    method, size = check_solver(solver), check_rank(rank)
    if size is None and method.name != "auto":
        raise ValueError("rank='auto' needs solver='auto'")
    with running("decompose", random_state, max_time, progress) as run:
        study = study_of(
            tensors,
            size or 1,
            shared,
            sample_mode=sample_mode,
            weights=weights,
            ridge=ridge,
            absent=absent,
            nonnegative=nonnegative,
        )
        chosen = [
            one._replace(block=number)
            for number, block in enumerate(tensors)
            for one in getattr(block, "selections", ())
        ]
        study = replace(study, solver=method)
        result, _ = fit_study(study, size, run, _result, scan=GrowingScan)
    return warned(replace(result, _selections=tuple(chosen)))


def _result(study: CoupledStudy, fit: Fit, findings: Findings) -> CoupledDecomposition:
    parts = zip(study.whole.blocks, study.whole.split(fit.cp), strict=True)
    errors = [block.distance(part) / block.magnitude for block, part in parts]
    warnings = [*warnings_about(study.problem, fit)]
    if len(unseen := np.flatnonzero(study.counts == 0)):
        warnings.append(never_observed(study.axis, unseen))
    for number, (data, _) in enumerate(study.blocks):
        warnings += [f"Block {number}: {w}" for w in (*data.warnings, *data.unseen_slices())]
    return CoupledDecomposition(
        cps=study.published(fit)[0],
        relative_error=math.sqrt(np.mean(np.square(errors))),
        relative_errors=tuple(errors),
        status=fit.status,
        warnings=tuple(warnings),
        axes=tuple(block.data.axes for block in study.blocks),
        shared=tuple(block.mode for block in study.blocks),
        options=study.options,
        _findings=findings,
        _coverage=tuple(block.coverage for block in study.blocks),
        _scales=tuple(
            s / b.data.scale for s, b in zip(study.whole.scales, study.blocks, strict=True)
        ),
    )
