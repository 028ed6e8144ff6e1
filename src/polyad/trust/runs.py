"""Start the clock and the random numbers of a call."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from polyad.runtime.arguments import check_positive, make_generator
from polyad.solvers.base import Run


def start_run(random_state: Any, max_time: Any, report: Callable[[str], None] | None) -> Run:
    """Start the clock."""
    seconds = check_positive(max_time, "max_time") or math.inf
    # A stream of its own: data that was drawn from the same seed must not meet its own numbers as
    # a start, which would make every planted problem look easy.
    rng = np.random.default_rng(make_generator(random_state).integers(2**63, size=2))
    return Run(rng, time.perf_counter() + seconds, report)
