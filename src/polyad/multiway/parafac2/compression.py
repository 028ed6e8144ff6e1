"""Shorten the slices once, so that a sweep depends on neither their lengths nor their width."""

from dataclasses import dataclass

import numpy as np

from polyad.algebra.namespace import HostArray
from polyad.tensors.compression import mode_basis
from polyad.tensors.ragged import RaggedTensor

_IMPUTATIONS = 4
"""Rounds of filling the gaps for each direction that is admitted. The fit imputes them anew."""


@dataclass(frozen=True, eq=False)
class CompressedSlices:
    """Slices, and their coordinates in the leading directions of the mode that they share."""

    tensor: RaggedTensor
    rank: int
    """The highest that it serves."""
    filled: RaggedTensor
    """The slices with a first guess in their gaps."""
    basis: HostArray
    """Orthonormal `(columns, m)` directions."""
    narrow: RaggedTensor
    """The filled slices times the basis."""
    triangles: RaggedTensor
    """The R of each narrow slice's QR. It has the same fit, since P_k takes up the Q."""

    def take(self, indices: HostArray) -> "CompressedSlices":
        """Return some of the slices, in the same basis."""
        tensor = self.tensor.take(indices)
        filled = tensor if self.filled is self.tensor else self.filled.take(indices)
        small = self.narrow.take(indices), self.triangles.take(indices)
        return CompressedSlices(tensor, self.rank, filled, self.basis, *small)


def compress(tensor: RaggedTensor, rank: int, rng: np.random.Generator) -> CompressedSlices:
    """Keep enough directions for any fit of up to `rank` components."""
    filled = _imputed(tensor, rank, rng) if len(tensor.gaps) else tensor
    basis = mode_basis(filled.values, 1, 3 * rank + 2, rng)
    narrow = RaggedTensor(filled.values @ basis, tensor.offsets)
    triangles = [np.asarray(np.linalg.qr(part, "r")) for part in narrow.split(narrow.values)]
    return CompressedSlices(tensor, rank, filled, basis, narrow, RaggedTensor.of(triangles))


def _imputed(tensor: RaggedTensor, rank: int, rng: np.random.Generator) -> RaggedTensor:
    """Fill the gaps from the stacked slices' leading directions, of which the model has `rank`.

    They are admitted one by one, since the weaker ones would fit the empty gaps too.
    """
    values = np.nan_to_num(tensor.values)
    for count in np.arange(1, rank + 1).repeat(_IMPUTATIONS).tolist():
        basis = mode_basis(values, 1, count, rng)
        values.put(tensor.gaps, (values @ basis @ basis.T).take(tensor.gaps))
    return RaggedTensor(values, tensor.offsets)
