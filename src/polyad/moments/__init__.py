"""Moment tensors for `polyad.decompose`: formed where that is cheaper, else implicit."""

from polyad.moments.base import Moment
from polyad.moments.cross import cross_moment
from polyad.moments.hermite import cumulant, gaussian_moment

__all__ = ["Moment", "cross_moment", "cumulant", "gaussian_moment"]
