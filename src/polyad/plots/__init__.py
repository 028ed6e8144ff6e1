"""Figures of results. Each function draws on `ax`, or on new axes, and returns them.

`components` fills a whole figure.
"""

from polyad.plots.classes import class_means, distal_outcome, odds_ratios, selection
from polyad.plots.decompositions import (
    convergence,
    factors,
    landscape,
    profiles,
    rank_table,
    residual,
    scores,
    singular_values,
)
from polyad.plots.gaussians import clusters
from polyad.plots.grid import components
from polyad.plots.models import atoms, class_profiles, emissions, top_words, transitions
from polyad.plots.raters import confusion, workers
from polyad.plots.sequences import decoded_path, dwell_times
from polyad.plots.validation import outliers, replication

__all__ = [
    "atoms",
    "class_means",
    "class_profiles",
    "clusters",
    "components",
    "confusion",
    "convergence",
    "decoded_path",
    "distal_outcome",
    "dwell_times",
    "emissions",
    "factors",
    "landscape",
    "odds_ratios",
    "outliers",
    "profiles",
    "rank_table",
    "replication",
    "residual",
    "scores",
    "selection",
    "singular_values",
    "top_words",
    "transitions",
    "workers",
]
