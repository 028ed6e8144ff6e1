"""A problem moved to a small core, and the way back."""

import math
from dataclasses import replace
from typing import NamedTuple

from polyad.algebra.cp import CP
from polyad.algebra.namespace import Array
from polyad.solvers.base import Problem, Run, Solver
from polyad.tensors.dense import DenseTensor


class Compressed(NamedTuple):
    """A problem on a core, with the bases of its modes; or the problem as it was, with None."""

    problem: Problem
    bases: list[Array] | None

    def expand(self, cp: CP) -> CP:
        """Return a model of the core as a model of the original tensor."""
        if self.bases is None:
            return cp
        return CP(cp.weights, [b @ f for b, f in zip(self.bases, cp.factors, strict=True)])

    def project(self, cp: CP) -> CP:
        """Return a model of the original tensor as a model of the core."""
        if self.bases is None:
            return cp
        return CP(cp.weights, [b.T @ f for b, f in zip(self.bases, cp.factors, strict=True)])


def dense_core(
    solver: Solver, problem: Problem, size: int, run: Run
) -> tuple[Compressed, DenseTensor]:
    """Compress for a solver that needs the entries; it refuses if there are too many."""
    compressed = compress(problem, size, run, thorough=True)
    tensor = compressed.problem.tensor
    if not isinstance(tensor, DenseTensor):
        if (
            math.prod(tensor.shape) > 2**20
            or max(tensor.shape) * math.prod(tensor.shape[1:]) > 2**24
        ):
            raise solver._refuse(f"would have to form a tensor of shape {tensor.shape}")
        tensor = DenseTensor(tensor.entries(), precision=tensor.precision)
    return compressed._replace(problem=replace(compressed.problem, tensor=tensor)), tensor


def compress(problem: Problem, size: int, run: Run, *, thorough: bool) -> Compressed:
    """Keep at most `size` directions a mode, unless that saves little or breaks a constraint."""
    tensor = problem.tensor
    kept = math.prod(min(n, size) for n in tensor.shape)
    futile = isinstance(tensor, DenseTensor) and 2 * kept > tensor.observed
    if futile or problem.nonnegative or problem.fixed_modes:
        return Compressed(problem, None)
    compression = tensor.compress(size, run.rng, symmetric=problem.symmetric, thorough=thorough)
    if compression is None:
        return Compressed(problem, None)
    core = DenseTensor(compression.core, tensor.prototype.dtype, tensor.precision)
    discarded = max(tensor.magnitude**2 - core.norm**2, 0.0)
    if discarded < 100 * tensor.rounding * core.norm**2:
        discarded = 0.0  # the difference of two squares says nothing below this
    small = replace(problem, tensor=core, discarded=discarded)
    run.record("compress", small.relative(0.0))
    return Compressed(small, compression.bases)
