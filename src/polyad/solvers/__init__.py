"""The solvers, as frozen objects that hold their options. Pass one as `solver=` to `decompose`."""

from polyad.solvers.algebraic.jennrich import Jennrich
from polyad.solvers.algebraic.net import Net
from polyad.solvers.algebraic.power import Power
from polyad.solvers.algebraic.rank1 import Rank1
from polyad.solvers.als import ALS
from polyad.solvers.auto import Auto
from polyad.solvers.gauss_newton import GaussNewton
from polyad.solvers.subspace import Subspace

__all__ = ["ALS", "Auto", "GaussNewton", "Jennrich", "Net", "Power", "Rank1", "Subspace"]

_BY_NAME = {s.name: s for s in (Auto, GaussNewton, ALS, Jennrich, Power, Rank1, Subspace, Net)}
