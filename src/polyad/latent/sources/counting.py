"""Choose the number of independent sources.

Sources that are loud together give the cumulant a direction for each pair of them as well. So
count the unmixed rows that are not Gaussian, and go past that number only on further evidence.
"""

from typing import Any

import numpy as np

from polyad.algebra.monomials import monomial_count
from polyad.algebra.namespace import HostArray, to_host
from polyad.data.columns import Columns
from polyad.data.samples import Samples
from polyad.latent.base import Fitting
from polyad.latent.sources.directions import (
    CHOICE_ROWS,
    FORMED,
    Directions,
    by_chance,
    count_directions,
)
from polyad.latent.sources.lines import count_lines
from polyad.latent.sources.method import white_cumulant, white_rows
from polyad.latent.sources.square import by_scores
from polyad.latent.spectral.decomposing import decompose_moment
from polyad.moments.hermite import Cumulant
from polyad.tensors.dense import DenseTensor

_FIRST_SIZE = 32
"""Wider data is searched in its leading directions, and in twice as many if all hold sources."""
_STEPS, _TOLERANCE = 12, 1e-4
_MOST_STEPS, _STEP_ROWS = 60, 300_000
"""Few rows give the cumulant a poor start, and make further steps cheap."""
_CLEAR = 1.75
"""Noise into which a loud source leaks looks up to this much less Gaussian than pure noise."""
_FEW_ROWS = 20
"""Over the root of the rows, how much further a search of few rows gets than theory says."""


def count_sources(data: Samples, run: Fitting) -> tuple[int, list[dict[str, Any]]]:
    """Return the number of sources, and a row of evidence for each number."""
    columns, size = data.columns(), _FIRST_SIZE
    if data.rows.count > CHOICE_ROWS:
        data = data.select(data.draw(CHOICE_ROWS, run.rng)[0])
    while True:
        found, strengths = _unmixed(white_cumulant(data, columns, size), run)
        count = len(found.vectors.T)
        if count < size or size >= len(columns.kept):
            break
        size *= 2
    table = [{"n_components": j + 1, "non_gaussianity": s} for j, s in enumerate(strengths)]
    if len(strengths) <= FORMED:
        more, directions = count_directions(found.rows, run.rng)
        by_count = {row["n_components"]: row for row in table}
        table = [by_count.pop(row["n_components"], {}) | row for row in directions]
        table += by_count.values()
        if count < more and _predicts_better(data, columns, found, more, run):
            count = more
        elif count == len(strengths):
            count = max(count, count_lines(found, run))
    return count, table + [{"n_components": j + 1} for j in range(len(table), count)]


def _unmixed(blank: Directions, run: Fitting) -> tuple[Directions, HostArray]:
    """Return the directions of a white frame that are not Gaussian, and the evidence for each."""
    size = blank.forward.shape[1]
    steps = min(max(_STEP_ROWS // blank.rows.count, _STEPS), _MOST_STEPS)
    refined = by_scores(blank._replace(vectors=np.eye(size)), steps, _TOLERANCE, run)
    order = np.argsort(-refined.scores.information)
    # Each is the best of a search in the dimensions that the stronger ones leave.
    left = np.arange(size, 0, -1)
    margins = _CLEAR + _FEW_ROWS * (1 - 1 / left) / blank.count**0.5
    chance = margins * np.array([by_chance(dimensions) for dimensions in left.tolist()])
    strengths = np.sqrt(refined.scores.information[order] * blank.count) / chance
    count = 1 + np.flatnonzero(strengths > 1).max(initial=0)
    return blank._replace(vectors=refined.vectors[:, order[:count]]), strengths


def _predicts_better(
    data: Samples, columns: Columns, fewer: Directions, k: int, run: Fitting
) -> bool:
    """Whether k independent sources predict a held-out cumulant better than `fewer` in pairs."""
    size = fewer.vectors.shape[1]
    if k >= monomial_count(size, 2) or k * size > monomial_count(size, 4):
        return False  # they would fit any cumulant
    first, second = (
        DenseTensor(to_host(Cumulant(white_rows(half, columns, fewer.forward)).formed()))
        for half in data.halves(run.rng)
    )
    cp = decompose_moment(first.array, k, run.inner(), symmetric=True, rough=False)
    gain = fewer._replace(cumulant=first).misfit_of_pairs(second) - second.distance(cp)
    return gain > 0 and fewer._replace(vectors=cp.factors[0]).explains_covariance()
