"""The public call for tensors and matrices that share a mode."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.canonical import column_signs
from polyad.algebra.cp import CP, select_terms
from polyad.algebra.namespace import HostArray, is_complex
from polyad.inputs.checked import Input, from_container
from polyad.inputs.modes import mode_number, modes_of
from polyad.inputs.prepare import prepare
from polyad.multiway.coupled.result import CoupledDecomposition, Coverage
from polyad.multiway.cp.advice import unseen_slices, warnings_about
from polyad.multiway.cp.finishing import canonical_model
from polyad.multiway.cp.options import Posed, check_ridge, check_solver
from polyad.runtime.arguments import check_count, check_flag, check_positive
from polyad.runtime.progress import reporter
from polyad.runtime.warnings import warn
from polyad.solvers.base import Fit, Problem, Run, Solver, solve
from polyad.solvers.constraints import Nonnegative
from polyad.solvers.ridge import with_ridge
from polyad.tensors.coupled import CoupledTensor
from polyad.tensors.labelled import Axis, LabelledTensor, as_labelled, on_common_labels
from polyad.tensors.weighted import slice_counts
from polyad.trust.runs import start_run


def decompose_coupled(
    tensors: Sequence[Any],
    rank: int,
    shared: int | str | Sequence[int | str] = 0,
    *,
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
    rank : int
    shared : mode, or one for each block
        The mode that they have in common, by its number or its name.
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
    method, rank = check_solver(solver), check_count(rank, "rank", "")
    if check_ridge(ridge) == "auto":
        raise ValueError("coupled blocks need a number for ridge, not 'auto'")
    with reporter(progress, "decompose") as report:
        run = start_run(random_state, max_time, report)
        blocks = _read(tensors, shared, rank, absent)
        tensor = _joined(blocks, weights)
        signs = [Nonnegative(tuple(range(tensor.order)))] * check_flag(nonnegative, "nonnegative")
        problem = with_ridge(Problem(tensor, rank, constraints=tuple(signs)), ridge)
        result = _result(blocks, tensor, problem, solve(method, problem, run), run)
    for message in result.warnings:
        warn(message)
    return replace(result, options={"nonnegative": nonnegative, "ridge": ridge, "absent": absent})


class _Block(NamedTuple):
    data: Input
    mode: int

    @property
    def coverage(self) -> Coverage:
        """Which samples the block has, and whether it has all of each."""
        tensor = self.data.tensor
        length, seen = tensor.shape[self.mode], slice_counts(tensor, self.mode) > 0
        return Coverage(
            seen, tensor.observed * length == int(seen.sum()) * math.prod(self.data.shape)
        )


def _read(tensors: Any, shared: Any, rank: int, absent: str) -> list[_Block]:
    if not isinstance(tensors, list | tuple) or len(tensors) < 2:
        raise ValueError("tensors must be a list of two or more arrays; for one, call decompose")
    modes = list(shared) if isinstance(shared, list | tuple) else [shared] * len(tensors)
    if len(modes) != len(tensors):
        raise ValueError(f"shared lists {len(modes)} modes, but there are {len(tensors)} blocks")
    tensors = list(map(_with_labels, tensors))
    names = [tensor.axes if isinstance(tensor, LabelledTensor) else () for tensor in tensors]
    modes = [mode_number(mode, axes, "shared") for mode, axes in zip(modes, names, strict=True)]
    if all(names):
        modes = [
            modes_of([mode], axes, "shared")[0] for mode, axes in zip(modes, names, strict=True)
        ]
        tensors = on_common_labels(tensors, modes, absent == "zero")
    blocks = []
    for number, (tensor, mode) in enumerate(zip(tensors, modes, strict=True)):
        try:
            data = prepare(tensor, None, rank, whole_modes=[mode], absent=absent)
            blocks.append(_Block(data, *modes_of([mode], data.axes, "shared")))
        except (TypeError, ValueError) as error:
            raise type(error)(f"block {number}: {error}") from None
        prototype = data.tensor.prototype
        if not (data.is_measured and isinstance(prototype, np.ndarray)) or is_complex(prototype):
            raise TypeError(f"block {number} must hold real numbers, in NumPy or a sparse array")
        if not data.tensor.magnitude:
            raise ValueError(f"block {number} is all zeros; leave it out")
    if len(set(lengths := [block.data.shape[block.mode] for block in blocks])) > 1:
        raise ValueError(
            f"the shared mode has the lengths {lengths}; give a block slices of NaN for the "
            "samples that it lacks, or label them in every block"
        )
    return blocks


def _with_labels(tensor: Any) -> Any:
    """Return a labelled block or a DataFrame as a `LabelledTensor`, and any other as it is."""
    if not (hasattr(tensor, "columns") and hasattr(tensor, "index")):
        return as_labelled(tensor) or tensor
    axes = [
        Axis(f"mode {mode}" if index.name is None else str(index.name), index.to_numpy())
        for mode, index in enumerate((tensor.index, tensor.columns))
    ]
    if type(tensor.index).__name__ == "RangeIndex":  # these are positions, not labels
        axes[0] = axes[0]._replace(labels=None)
    return LabelledTensor(from_container(tensor), tuple(axes))


def _joined(blocks: list[_Block], weights: Any) -> CoupledTensor:
    weights = [1.0] * len(blocks) if weights is None else weights
    if np.shape(weights) != (len(blocks),):
        raise ValueError(f"weights must list a number for each of the {len(blocks)} blocks")
    shares = np.array([check_positive(w, "each block's weight") or np.inf for w in weights])
    if np.isinf(shares).any():
        raise ValueError(f"each block's weight must be a finite number, not {weights!r}")
    tensors = [block.data.tensor for block in blocks]
    scales = np.sqrt(shares / shares.max()) / [tensor.magnitude for tensor in tensors]
    return CoupledTensor(tensors, [block.mode for block in blocks], scales.tolist())


def _result(
    blocks: list[_Block], tensor: CoupledTensor, problem: Problem, fit: Fit, run: Run
) -> CoupledDecomposition:
    fit = fit._replace(cp=canonical_model(problem, fit.cp))
    coverage = [block.coverage for block in blocks]
    seen = np.any([part.samples for part in coverage], axis=0)
    known = CP(fit.cp.weights, [fit.cp.factors[0] * seen[:, None], *fit.cp.factors[1:]])
    parts = tensor.split(known)
    sizes = sum((cp.weights * s) ** 2 for cp, s in zip(parts, tensor.scales, strict=True))
    order, cps, errors = np.argsort(-sizes, kind="stable"), [], []
    for (data, mode), part in zip(blocks, parts, strict=True):
        errors.append(data.tensor.distance(part) / data.tensor.magnitude)
        cp = data.widened(_with_fixed_signs(select_terms(part, order), mode))
        cp.factors[mode][~seen] = np.nan
        cps.append(data.delivered(cp))
    first = blocks[0]
    samples = Input(
        tensor,
        (len(seen),),
        kept=[np.flatnonzero(seen)],
        axes=(first.data.axes[first.mode],),
        has_gaps=True,
    )
    warnings = [*warnings_about(Posed(samples, problem, {}), fit)]
    for number, (data, _) in enumerate(blocks):
        warnings += [f"Block {number}: {w}" for w in (*data.warnings, *unseen_slices(data))]
    return CoupledDecomposition(
        cps=cps,
        relative_errors=tuple(errors),
        status=fit.status,
        stages=tuple(run.stages),
        warnings=tuple(warnings),
        axes=tuple(block.data.axes for block in blocks),
        shared=tuple(block.mode for block in blocks),
        _coverage=tuple((part.samples, part.is_complete) for part in coverage),
    )


def _with_fixed_signs(cp: CP, shared: int) -> CP:
    """Turn every column to its heavier side, but those of the first mode that is not shared."""
    factors, carrier = list(cp.factors), int(shared == 0)
    signs: HostArray = np.where(cp.weights < 0, -1.0, 1.0)
    for mode in set(range(len(factors))) - {carrier}:
        turns = column_signs(factors[mode])
        factors[mode], signs = factors[mode] * turns, signs * turns
    factors[carrier] = factors[carrier] * signs
    return CP(np.abs(cp.weights), factors)
