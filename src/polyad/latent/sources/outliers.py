"""Keep a few loud rows, such as clicks and glitches, from owning the moments."""

import math
from dataclasses import replace

import numpy as np

from polyad.algebra.namespace import Array, HostArray, like, namespace, to_host
from polyad.algebra.products import column_norms
from polyad.data.columns import standardized, whitening
from polyad.data.samples import Samples
from polyad.data.table import COUNTING_BLOCK
from polyad.runtime.blocks import Rows

_FALSE_ALARMS = 1e-3
"""An exponential tail, such as that of Laplace sources, passes the limit this often."""
_FEWEST_ROWS, _ROUNDS = 100, 3
"""A tail needs this many rows. A huge row hides lesser ones until it is gone."""


def without_outliers(data: Samples, k: int = 0) -> Samples:
    """Replace the rows that lie far beyond the tail of the others by the quietest row.

    At most √n / 4 go in a round, so the moments still converge and a rare source stays. None goes
    if that would leave too few dimensions for `k` sources.
    """
    for _ in range(_ROUNDS if data.rows.count >= _FEWEST_ROWS else 0):
        if (rows := _replaced(data)) is None:
            break
        cleaned = replace(data, rows=rows)
        if len(cleaned.columns().kept) < min(k, len(data.columns().kept)):
            break
        data = cleaned
    return data


def _replaced(data: Samples) -> Rows | None:
    columns, count = data.columns(), data.rows.count
    most, forward = math.isqrt(count) // 4 + 1, whitening(columns.inner)[0]
    whitened = standardized(data.rows, columns.mean, columns.kept, forward).transforms[-1]

    def lengths(block: Array) -> Array:
        return column_norms(whitened(block).T)

    def longest(block: Array) -> HostArray:
        return np.sort(to_host(lengths(block)))[-8 * most :]

    top = np.sort(data.rows.collect(longest, COUNTING_BLOCK))[::-1]
    scale = (top[most - 1] - top[8 * most - 1]) / math.log(8)
    # Bounded sources have no tail to extend, and twice their length does no harm.
    limit = max(top[most - 1] + scale * math.log(most / _FALSE_ALARMS), 2 * top[most - 1])
    if top[0] <= limit or not top[8 * most - 1]:
        return None
    head = data.rows.select(np.arange(_FEWEST_ROWS))
    quiet = to_host(head)[to_host(lengths(head)).argmin()]
    return data.rows.map(
        lambda x: namespace(x).where(lengths(x)[:, None] > float(limit), like(quiet, x), x)
    )
