"""Coupled blocks as a study. The solvers see one tensor, and the drivers each block's columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from polyad.algebra.canonical import column_signs
from polyad.algebra.cp import CP, select_terms
from polyad.algebra.namespace import HostArray
from polyad.inputs.modes import modes_of
from polyad.multiway.coupled.blocks import Block, joined, read_blocks
from polyad.multiway.cp.held_out import shrunk_scores
from polyad.multiway.cp.options import check_ridge
from polyad.multiway.cp.problem_study import ProblemStudy
from polyad.runtime.arguments import check_flag
from polyad.solvers.base import Fit, Problem, Run
from polyad.solvers.constraints import Nonnegative
from polyad.solvers.ridge import with_ridge
from polyad.tensors.coupled import CoupledTensor
from polyad.tensors.labelled import Axis

_ROTATING = "matrices alone leave their components free to rotate"


@dataclass(frozen=True, kw_only=True, eq=False)
class CoupledStudy(ProblemStudy):
    """The samples are the slices along the shared mode, which is the first of the whole."""

    blocks: list[Block]
    whole: CoupledTensor
    """That of all samples, which says where each block lies."""
    options: dict[str, Any]

    @property
    def axis(self) -> Axis:
        return self.blocks[0].data.axes[self.blocks[0].mode]

    def in_final_order(self, fit: Fit) -> Fit:
        """Order the terms by their share of the blocks, and clear the scores of unseen samples."""
        weights, (scores, *others) = super().in_final_order(fit).cp
        fit = fit._replace(cp=CP(weights, [scores * (self.counts > 0)[:, None], *others]))
        order = np.argsort(-self.terms(fit).weights, kind="stable")
        return fit._replace(cp=select_terms(fit.cp, order))

    def terms(self, fit: Fit) -> CP:
        """The scores, and then each block's other factors."""
        parts = self._parts(fit)
        sizes = np.linalg.norm([part.weights for part in parts], axis=0)
        return CP(sizes, [fit.cp.factors[0], *(f for part in parts for f in part.factors)])

    def importances(self, fit: Fit) -> HostArray:
        """A block that lacks a component has any columns for it, which must not count."""
        parts = self._parts(fit, is_unit=True)
        own = [np.abs(part.weights) for part in parts for _ in part.factors]
        return np.array([np.ones(fit.cp.rank), *own])

    def congruences(self, fit: Fit, other: Fit) -> HostArray:
        """The cosines between whole terms, over all the entries of a sample."""
        pairs = zip(self._parts(fit, is_unit=True), self._parts(other, is_unit=True), strict=True)
        products = [
            np.outer(a.weights, b.weights)
            * np.prod([f.T @ g for f, g in zip(a.factors, b.factors, strict=True)], axis=0)
            for a, b in pairs
        ]
        return np.asarray(np.minimum(np.abs(np.sum(products, axis=0)), 1))

    def unsound(self, fit: Fit) -> dict[int, str]:
        """A few refits might by chance agree on a rotation that nothing fixes."""
        is_free = self.whole.order == 2 and not self.problem.nonnegative and fit.cp.rank > 1
        return dict.fromkeys(range(fit.cp.rank), _ROTATING) if is_free else super().unsound(fit)

    def unseen_deviance(self, fit: Fit, run: Run) -> float:
        scores = shrunk_scores(self.problem, fit, list(fit.cp.factors), 0)
        scored = fit._replace(cp=CP(np.ones(fit.cp.rank), [scores, *fit.cp.factors[1:]]))
        return self.cross_validated(scored, fit.cp.rank)

    def widened(self, factors: list[HostArray]) -> list[HostArray]:
        scores, *others = factors
        widened = [scores]
        for data, mode in self.blocks:
            own = [scores if j == mode else others.pop(0) for j in range(len(data.shape))]
            widened += [factor for j, factor in enumerate(data.with_all_rows(own)) if j != mode]
        return widened

    def published(self, fit: Fit) -> tuple[list[CP], float]:
        cps = []
        for (data, mode), part in zip(self.blocks, self.whole.split(fit.cp), strict=True):
            cp = data.widened(_with_fixed_signs(part, mode))
            cp.factors[mode][self.counts == 0] = np.nan
            cps.append(data.delivered(cp))
        return cps, self.relative(fit.error)

    def _parts(self, fit: Fit, is_unit: bool = False) -> list[CP]:
        """Return each scaled block's model of a sample whose scores are all 1."""
        parts = [
            CP(part.weights * scale, [f for j, f in enumerate(part.factors) if j != mode])
            for part, mode, scale in zip(
                self.whole.split(fit.cp), self.whole.shared, self.whole.scales, strict=True
            )
        ]
        sizes = np.linalg.norm([part.weights for part in parts], axis=0) if is_unit else 1.0
        return [CP(part.weights / np.where(sizes, sizes, 1), part.factors) for part in parts]


def study_of(
    tensors: Any,
    rank: int,
    shared: Any,
    *,
    sample_mode: Any = None,
    weights: Any = None,
    ridge: float = 0,
    absent: str = "zero",
    nonnegative: bool = False,
) -> CoupledStudy:
    """Check the blocks and the options of `decompose_coupled`."""
    if check_ridge(ridge) == "auto":
        raise ValueError("coupled blocks need a number for ridge, not 'auto'")
    blocks = read_blocks(tensors, shared, rank, absent)
    whole, (first, mode) = joined(blocks, weights), blocks[0]
    if sample_mode is not None and modes_of([sample_mode], first.axes, "sample_mode") != (mode,):
        raise ValueError(
            f"the samples of coupled blocks are their shared mode, so sample_mode must be {mode}, "
            f"as in the first block, not {sample_mode!r}"
        )
    signs = [Nonnegative(tuple(range(whole.order)))] * check_flag(nonnegative, "nonnegative")
    options = {
        "sample_mode": None if sample_mode is None else mode,
        "weights": None if weights is None else [float(weight) for weight in weights],
        "ridge": ridge,
        "absent": absent,
        "nonnegative": nonnegative,
    }
    return CoupledStudy(
        problem=with_ridge(Problem(whole, rank, constraints=tuple(signs)), ridge),
        has_samples=sample_mode is not None,
        blocks=blocks,
        whole=whole,
        options=options,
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
