"""The block-term model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from polyad.algebra.cp import CP
from polyad.algebra.namespace import HostArray
from polyad.runtime.arguments import check_count


class BlockTerm(NamedTuple):
    """The tensor `outer(A @ B.T, c)`. Only the product of A and B is determined."""

    A: HostArray
    B: HostArray
    c: HostArray


@dataclass(frozen=True, eq=False, repr=False)
class BlockTerms(Sequence[BlockTerm]):
    """A sum of terms `outer(A @ B.T, c)`, which it gives in turn as `(A, B, c)`.

    In a fit `A @ B.T` is a singular value decomposition, with the values in A, and c has length 1.

    Attributes
    ----------
    A, B : arrays of shape (length of the mode, sum of the sizes)
        The terms' columns, side by side.
    C : array of shape (length of the last mode, terms)
    sizes : tuple of int

    Examples
    --------
    >>> import polyad
    >>> tensor, truth = polyad.datasets.make_block_terms((8, 7, 4), [2, 3], random_state=0)
    >>> [(A.shape, B.shape, c.shape) for A, B, c in truth]
    [((8, 2), (7, 2), (4,)), ((8, 3), (7, 3), (4,))]
    """

    A: HostArray
    B: HostArray
    C: HostArray
    sizes: tuple[int, ...]

    @classmethod
    def of(cls, terms: Sequence[tuple[HostArray, HostArray, HostArray]]) -> "BlockTerms":
        """Join some terms."""
        A, B, C = map(np.column_stack, zip(*terms, strict=True))
        return cls(A, B, C, tuple(term[0].shape[1] for term in terms))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]

    def __iter__(self) -> Iterator[BlockTerm]:
        cuts = np.cumsum(self.sizes)[:-1]
        return map(BlockTerm, np.hsplit(self.A, cuts), np.hsplit(self.B, cuts), self.C.T)

    def __repr__(self) -> str:
        return f"BlockTerms(shape={self.shape}, sizes={self.sizes})"

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the tensor."""
        return len(self.A), len(self.B), len(self.C)

    def take(self, rows: Sequence[HostArray]) -> "BlockTerms":
        """Return the model of some slices of each mode, with zeros for those never observed."""
        pairs = zip((self.A, self.B, self.C), rows, strict=True)
        A, B, C = (np.nan_to_num(factor[own]) for factor, own in pairs)
        return BlockTerms(A, B, C, self.sizes)

    def to_cp(self) -> CP:
        """Return the same tensor as a CP model, whose last factor repeats its columns."""
        return CP(np.ones(sum(self.sizes)), [self.A, self.B, self.C.repeat(self.sizes, axis=1)])

    def to_tensor(self) -> HostArray:
        """Return the dense tensor."""
        return np.asarray(self.to_cp().to_tensor())


def membership(sizes: Sequence[int]) -> HostArray:
    """Return the `(terms, columns)` matrix that is 1 where a column belongs to a term."""
    return np.eye(len(sizes)).repeat(sizes, axis=1)


def matrix_products(first: BlockTerms, second: BlockTerms) -> HostArray:
    """Return the inner products of the terms' matrices `A @ B.T`, which are never formed."""
    columns = (first.A.T @ second.A) * (first.B.T @ second.B)
    return np.asarray(membership(first.sizes) @ columns @ membership(second.sizes).T)


def singular_form(term: BlockTerm) -> BlockTerm:
    """Return the same term with orthogonal columns, the largest first, and its size in A."""
    (left, first), (right, second) = np.linalg.qr(term.A), np.linalg.qr(term.B)
    length = float(np.linalg.norm(term.c)) * (1 if term.c @ np.abs(term.c) >= 0 else -1)
    u, values, vt = np.linalg.svd(first @ second.T * length, full_matrices=False)
    blank = (0, 0), (0, term.A.shape[1] - len(values))  # a few samples may not hold every column
    A, B = np.pad(left @ u * values, blank), np.pad(right @ vt.T, blank)
    signs = np.where(np.vecdot(B.T, np.abs(B.T)) < 0, -1, 1)
    return BlockTerm(A * signs, B * signs, term.c / (length or 1.0))


def parameter_count(shape: Sequence[int], sizes: Sequence[int]) -> int:
    """Return the number of free parameters."""
    return sum(size * (shape[0] + shape[1] - size) + shape[2] - 1 for size in sizes)


def check_sizes(sizes: Any, shape: Sequence[int]) -> tuple[int, ...]:
    """Return the rank of each term's matrix. Refuse those that do not fit the shape."""
    if len(shape) != 3:
        raise ValueError(f"block terms need a tensor with 3 modes, but its shape is {tuple(shape)}")
    if isinstance(sizes, str) or not np.iterable(sizes) or not (given := list(sizes)):
        raise ValueError(
            f"sizes must list the rank of each term's matrix, such as [2, 3, 3], not {sizes!r}"
        )
    checked = tuple(check_count(size, "each of the sizes", "") for size in given)
    if max(checked) > min(shape[:2]):
        raise ValueError(
            f"a term of size {max(checked)} is too large for matrices of {shape[0]} by {shape[1]}; "
            "the first two modes hold those, and the last holds the vectors"
        )
    return checked
