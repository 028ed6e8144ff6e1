"""Figures of results. Each function draws on `ax`, or on new axes, and returns them."""

from polyad.plots.decompositions import convergence, factors, rank_table
from polyad.plots.models import atoms, class_profiles, emissions, top_words, transitions

__all__ = [
    "atoms",
    "class_profiles",
    "convergence",
    "emissions",
    "factors",
    "rank_table",
    "top_words",
    "transitions",
]
