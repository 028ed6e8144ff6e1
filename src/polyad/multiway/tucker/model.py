"""The Tucker model."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.runtime.arguments import check_count
from polyad.tensors.compression import project, unfold


class Tucker(NamedTuple):
    """The tensor `core ×₀ factors[0] ×₁ factors[1] ...`. TensorLy takes it as it is.

    Attributes
    ----------
    core : array of shape ranks
    factors : list of arrays of shape (length of the mode, its rank)
        Orthonormal columns, the strongest first; or nonnegative columns of length 1.

    Examples
    --------
    >>> import polyad
    >>> tensor, truth = polyad.datasets.make_tucker((6, 7, 8), (2, 3, 4), random_state=0)
    >>> truth.shape, truth.ranks, bool((truth.to_tensor() == tensor).all())
    ((6, 7, 8), (2, 3, 4), True)
    """

    core: HostArray
    factors: list[HostArray]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the tensor."""
        return tuple(len(factor) for factor in self.factors)

    @property
    def ranks(self) -> tuple[int, ...]:
        """The shape of the core."""
        return tuple(self.core.shape)

    def to_tensor(self) -> HostArray:
        """Return the dense tensor."""
        return times(self.core, self.factors)

    def take(self, rows: Sequence[HostArray]) -> "Tucker":
        """Return the model of some slices of each mode, with zeros for those never observed."""
        pairs = zip(self.factors, rows, strict=True)
        return Tucker(self.core, [np.nan_to_num(factor[own]) for factor, own in pairs])

    def to_tensorly(self) -> Any:
        """Return the model as TensorLy's `TuckerTensor`. Needs TensorLy."""
        from tensorly.tucker_tensor import TuckerTensor  # type: ignore

        return TuckerTensor((self.core, list(self.factors)))

    def to_pyttb(self) -> Any:
        """Return the model as a `pyttb.ttensor`. Needs pyttb."""
        import pyttb

        core, *factors = map(np.asfortranarray, (self.core, *self.factors))
        return pyttb.ttensor(pyttb.tensor(core), factors)


def times(core: HostArray, matrices: Sequence[HostArray | None]) -> HostArray:
    """Multiply each mode that has a matrix by it, from the left."""
    return np.asarray(project(core, [None if m is None else m.T for m in matrices]))


def corner(model: Tucker, ranks: Sequence[int]) -> Tucker:
    """Return the model that has only the first directions of each mode."""
    factors = [factor[:, :rank] for factor, rank in zip(model.factors, ranks, strict=True)]
    return Tucker(model.core[tuple(map(slice, ranks))], factors)


def as_terms(model: Tucker) -> CP:
    """Return the same tensor as a CP model, with a term for each of the core's longest fibres."""
    mode = int(np.argmax(model.ranks))
    factors = all_combinations(model.factors, mode)
    factors[mode] = model.factors[mode] @ unfold(model.core, mode)
    return CP(np.ones(factors[mode].shape[1]), factors)


def all_combinations(factors: Sequence[Any], mode: int) -> list[Any]:
    """Repeat the columns of all factors but one, to make their Khatri-Rao product Kronecker's."""
    others = [factor for j, factor in enumerate(factors) if j != mode]
    places = np.indices([factor.shape[1] for factor in others]).reshape(len(others), -1)
    repeated = [factor.take(own, axis=1) for factor, own in zip(others, places, strict=True)]
    return [*repeated[:mode], None, *repeated[mode:]]


def parameter_count(shape: Sequence[int], ranks: Sequence[int]) -> int:
    """Return the number of free parameters: the core's, and those of a subspace for each mode."""
    return math.prod(ranks) + sum(r * (n - r) for n, r in zip(shape, ranks, strict=True))


def check_ranks(ranks: Any, shape: Sequence[int], names: Sequence[str] = ()) -> tuple[int, ...]:
    """Return a rank for each mode, given those or one for all. Refuse ranks that no tensor has."""
    names = names or [f"mode {mode}" for mode in range(len(shape))]
    is_one = isinstance(ranks, str) or not np.iterable(ranks)
    given = [ranks] * len(shape) if is_one else list(ranks)
    ranks = tuple(check_count(rank, "each of the ranks", "") for rank in given)
    if len(ranks) != len(shape):
        raise ValueError(f"the tensor has {len(shape)} modes, but there are the ranks {ranks}")
    for rank, length, name in zip(ranks, shape, names, strict=True):
        if rank > length:
            raise ValueError(
                f"the rank {rank} of {name} is above the {length} slices that hold data there; "
                f"lower it to at most {length}"
            )
    for rank, name in zip(ranks, names, strict=True):
        if rank > (most := math.prod(ranks) // rank):
            raise ValueError(
                f"no core has the ranks {tuple(ranks)}: that of {name} cannot be above {most}, "
                "the product of the others; lower it, or raise another"
            )
    return cast(tuple[int, ...], ranks)


def attainable(ranks: Sequence[int], shape: Sequence[int]) -> tuple[int, ...]:
    """Lower each rank to its mode's length, and to the product of the others."""
    ranks = [int(max(min(rank, length), 1)) for rank, length in zip(ranks, shape, strict=True)]
    return tuple(min(rank, math.prod(ranks) // rank) for rank in ranks)
