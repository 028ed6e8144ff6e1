"""A problem moved to a small core, and the way back."""

import math
from dataclasses import replace
from typing import NamedTuple

from polyad.algebra.cp import CP
from polyad.algebra.namespace import in_c_order
from polyad.solvers.base import Fit, Problem, Run, Solver
from polyad.tensors.base import CORE_LIMIT, Compression, Tensor
from polyad.tensors.compression import mode_product
from polyad.tensors.dense import DenseTensor
from polyad.tensors.projected import Bases, ProjectedTensor, into_bases, out_of_bases
from polyad.tensors.weighted import WeightedArray


class Compressed(NamedTuple):
    """A cheaper problem that stands in for another, or that problem itself."""

    problem: Problem
    bases: Bases | None = None
    """The bases in which the factors of `problem` are stated, unless they are the original ones."""
    free: "Compressed | None" = None
    """Where constraints keep the factors in their own coordinates, the core without them."""
    is_imputed: bool = False
    """As in `Compression`."""

    @property
    def is_whole(self) -> bool:
        """Whether nothing was compressed."""
        return self.bases is None and self.free is None

    def expand(self, cp: CP) -> CP:
        """Return a model of `problem` as a model of the original tensor."""
        return cp if self.bases is None else CP(cp.weights, out_of_bases(cp.factors, self.bases))

    def project(self, cp: CP) -> CP:
        """Return a model of the original tensor as a model of `problem`."""
        return cp if self.bases is None else CP(cp.weights, into_bases(cp.factors, self.bases))

    def expand_fit(self, fit: Fit) -> Fit:
        """Expand a fit's model, and add to its error what compression left out."""
        error = math.sqrt(fit.error**2 + self.problem.discarded)
        return fit._replace(cp=self.expand(fit.cp), error=error)


def dense_core(
    solver: Solver, problem: Problem, size: int, run: Run
) -> tuple[Compressed, DenseTensor]:
    """Compress for a solver that needs the entries; it refuses if there are too many."""
    compressed = compress(problem, size, run, thorough=True)
    tensor = compressed.problem.tensor
    shape, entries = tensor.shape, tensor.array
    if entries is None:
        if max(shape) * math.prod(shape[1:]) > CORE_LIMIT:  # the unit vectors that form it
            raise solver._refuse(f"would have to form a tensor of shape {shape}")
        entries = tensor.entries()
    core = DenseTensor(in_c_order(entries), precision=tensor.precision)
    return compressed._replace(problem=replace(compressed.problem, tensor=core)), core


def compress(problem: Problem, size: int, run: Run, *, thorough: bool) -> Compressed:
    """Keep at most `size` directions a mode, unless that saves little."""
    tensor = problem.tensor
    kept = math.prod(min(n, size) for n in tensor.shape)
    futile = tensor.array is not None and 2 * kept > tensor.observed
    if futile or (problem.groups and tensor.is_weighted):
        return Compressed(problem)
    if thorough and tensor.norm is not None:
        compression = tensor.remembered_compression(size, problem.symmetric)
    else:
        compression = tensor.compress(size, run.rng, symmetric=problem.symmetric, thorough=thorough)
    if compression is None:
        return Compressed(problem)
    for group in problem.groups:
        compression = _with_one_basis(compression, group)
    core: Tensor = DenseTensor(compression.core, tensor.prototype.dtype, tensor.precision)
    if compression.weights is not None:
        core = WeightedArray(compression.core, compression.weights, tensor.precision)
    discarded = tensor.left_out_by(core) if compression.discarded is None else compression.discarded
    invariant = tuple(c for c in problem.constraints if c.is_rotation_invariant)
    on_core = replace(problem, tensor=core, discarded=discarded, constraints=invariant)
    run.record("compress", on_core.relative(0.0))
    small = Compressed(on_core, compression.bases, is_imputed=compression.is_imputed)
    if invariant == problem.constraints:
        return small
    projected = ProjectedTensor(core, compression.bases, core.weights.lengthened(tensor.shape))
    constrained = replace(problem, tensor=projected, discarded=discarded)
    return Compressed(constrained, free=small, is_imputed=small.is_imputed)


def _with_one_basis(compression: Compression, group: tuple[int, ...]) -> Compression:
    """Give modes that share a factor the basis of the first. Theirs span nearly the same space."""
    core, bases = compression.core, list(compression.bases)
    for mode in group[1:]:
        core = mode_product(core, bases[mode].T @ bases[group[0]], mode)
        bases[mode] = bases[group[0]]
    return Compression(core, bases)
