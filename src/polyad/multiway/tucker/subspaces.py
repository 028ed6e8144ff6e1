"""How firmly the data fixes each subspace of a Tucker model, which is all that it can fix."""

import math
from typing import NamedTuple

from polyad.algebra.namespace import HostArray
from polyad.multiway.tucker.model import Tucker


class Subspace(NamedTuple):
    """The singular values of a mode, once the other modes are projected on their subspaces."""

    kept: HostArray
    next: float
    """The largest that is left out."""


def largest_angles(first: Tucker, second: Tucker) -> list[float]:
    """Return for each mode the largest principal angle between two models' subspaces."""
    from scipy.linalg import subspace_angles

    pairs = zip(first.factors, second.factors, strict=True)
    return [float(subspace_angles(a, b).max()) if len(a) == len(b) else math.nan for a, b in pairs]
