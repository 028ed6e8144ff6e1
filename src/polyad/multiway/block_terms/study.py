"""A tensor as the study of block terms. A component is a whole term."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polyad.algebra.cp import CP, placed_like
from polyad.algebra.namespace import HostArray
from polyad.algebra.products import unit_columns
from polyad.multiway.block_terms import fit as method
from polyad.multiway.block_terms.model import (
    BlockTerms,
    matrix_products,
    membership,
    parameter_count,
    singular_form,
)
from polyad.multiway.momentum import EXACT, SweptFit
from polyad.multiway.sliced import NOISE_SLACK, SlicedStudy
from polyad.solvers.base import Run, Status
from polyad.trust.study import Check

BlockFit = SweptFit[BlockTerms]


@dataclass(frozen=True, kw_only=True, eq=False)
class BlockTermStudy(SlicedStudy[BlockFit]):
    """The terms have the ranks `sizes`, in this order."""

    sizes: tuple[int, ...]

    def fit(self, size: Any, run: Run) -> BlockFit:
        """Of terms with the same size, the largest comes first."""
        found = method.fit(self.tensor, self._sizes, run)
        terms, order = list(found.model), np.empty(len(self.sizes), int)
        weights = weights_of(found.model)
        order[np.argsort(self._sizes, kind="stable")] = np.lexsort(
            [-weights, np.array(self._sizes)]
        )
        return replace(found, model=BlockTerms.of([terms[r] for r in order]))

    @property
    def _sizes(self) -> tuple[int, ...]:
        """A part may have fewer samples than a term has columns."""
        return tuple(min(size, *self.tensor.shape[:2]) for size in self.sizes)

    def size_of(self, fit: BlockFit) -> tuple[int, ...]:
        return self.sizes

    def refit(self, start: BlockFit, run: Run) -> BlockFit:
        return method.refit(self.tensor, start.model, run)

    def scored(self, fit: BlockFit, run: Run) -> BlockFit:
        factors = [fit.model.A, fit.model.B, fit.model.C]
        factors[self.along] = np.zeros((self.count, factors[self.along].shape[1]))
        A, B, C = factors
        return method.refit(self.tensor, BlockTerms(A, B, C, fit.model.sizes), run, [self.along])

    def scores(self, fit: BlockFit) -> HostArray:
        return scores_of(fit.model, self.along)

    def scores_a_sample(self, fit: BlockFit) -> int:
        return len(self.sizes) if self.along == 2 else sum(self.sizes)

    def as_fit(self, model: BlockTerms) -> BlockFit:
        return SweptFit(replace(model, A=model.A / self.data.scale), 1.0, Status.CONVERGED)

    def published(self, fit: BlockFit) -> tuple[BlockTerms, float]:
        A, B, C = self.widened([fit.model.A * self.data.scale, fit.model.B, fit.model.C])
        return BlockTerms(A, B, C, fit.model.sizes), fit.relative_error

    def losses(self, fit: BlockFit) -> HostArray:
        return self.tensor.slice_losses(lambda x, m: (x - m) ** 2, fit.model.to_cp(), self.along)

    def parameters(self, size: int) -> int:
        return parameter_count(self.tensor.shape, self._sizes)

    def terms(self, fit: BlockFit) -> CP:
        """The scores, and then what other samples must find again.

        That is a term's matrix if the samples lie along the last mode. Otherwise it is the
        projector on the span of its other factor, and its vector.
        """
        terms = [singular_form(term) for term in fit.model]
        if self.along == 2:
            shared = [[(A @ B.T).ravel() for A, B, _ in terms]]
        else:
            bases = (unit_columns(term[1 - self.along])[0] for term in terms)
            shared = [[(basis @ basis.T).ravel() for basis in bases], list(fit.model.C.T)]
        scores, weights = unit_columns(self.scores(fit))
        return CP(weights, [scores, *(unit_columns(np.column_stack(own))[0] for own in shared)])

    def score_variances(self, fit: BlockFit) -> HostArray:
        model = fit.model
        if self.along == 2:
            variances = np.diag(np.linalg.pinv(matrix_products(model, model), hermitian=True))
            variances = variances * np.diag(matrix_products(model, model))
        else:
            members, other = (
                membership(model.sizes),
                unit_columns((model.B, model.A)[self.along])[0],
            )
            vectors = unit_columns(model.C)[0] @ members
            normal = (other.T @ other) * (vectors.T @ vectors)
            variances = members @ np.diag(np.linalg.pinv(normal, hermitian=True))
        whole = math.prod(self.tensor.shape) / self.count
        each = self.variance(fit) * whole / np.maximum(self.counts, 1)
        return np.outer(each, variances / (weights_of(model) ** 2 + 1e-100))

    def own_bars(self, fit: BlockFit, lean: BlockFit, rivals: list[BlockFit], run: Run) -> Any:
        """Give the radii in the order of the modes, of which the first two may share a matrix."""
        from polyad.trust.bars import sample_bars  # a plain fit needs no SciPy

        found = sample_bars(self, fit, lean, rivals, run)
        scores, shared, *vector = found.bars.factors
        by_mode = [[scores, shared, *vector], [shared, scores, *vector], [shared, shared, scores]]
        return found._replace(
            bars=found.bars._replace(factors=by_mode[self.along]), entry_bars=None
        )

    def unsound(self, fit: BlockFit) -> dict[int, str]:
        noise = NOISE_SLACK * self.noise_gain * self.variance(fit)
        floor = max(
            noise * math.prod(self.tensor.shape) / self.tensor.observed, EXACT * fit.norm**2
        )
        weakest = (np.sum(singular_form(term).A[:, -1] ** 2) for term in fit.model)
        reason = "the weakest column is no stronger than noise, so the size is too high"
        return {r: reason for r, squares in enumerate(weakest) if squares <= floor}

    def checks(self, fit: BlockFit, run: Run) -> Iterator[Check]:
        residual = self.tensor.minus(placed_like(fit.model.to_cp(), self.tensor.prototype))
        yield from self.structure(residual, fit, "a term is missing, or too small", run)


def weights_of(model: BlockTerms) -> HostArray:
    """Return the norm of each term."""
    return np.asarray(np.linalg.norm(scores_of(model, 2), axis=0))


def scores_of(model: BlockTerms, mode: int) -> HostArray:
    """Return the norm of each term in each slice along a mode: in the last, with its sign."""
    if mode == 2:
        return np.asarray(model.C * np.sqrt(np.abs(np.diag(matrix_products(model, model)))))
    return np.column_stack(
        [
            np.linalg.norm(term[mode] @ np.linalg.qr(term[1 - mode]).R.T, axis=1)
            * np.linalg.norm(term.c)
            for term in model
        ]
    )
