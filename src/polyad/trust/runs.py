"""The clock and the random numbers of a call, and of the jobs within it."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from polyad.runtime.arguments import check_positive, make_generator
from polyad.runtime.progress import reporter
from polyad.runtime.threads import map_threads
from polyad.solvers.base import Run

S = TypeVar("S")
T = TypeVar("T")


def start_run(random_state: Any, max_time: Any, report: Callable[[str], None] | None) -> Run:
    """Start the clock."""
    seconds = check_positive(max_time, "max_time") or math.inf
    # A stream of its own: data that was drawn from the same seed must not meet its own numbers as
    # a start, which would make every planted problem look easy.
    rng = np.random.default_rng(make_generator(random_state).integers(2**63, size=2))
    return Run(rng, time.perf_counter() + seconds, report)


@contextmanager
def running(title: str, random_state: Any, max_time: Any, progress: bool) -> Iterator[Run]:
    """Yield the run of a public call, which shows its progress under a title if asked to."""
    with reporter(progress, title) as report:
        yield start_run(random_state, max_time, report)


def each(
    job: Callable[[S, Run], T], items: Sequence[S], run: Run, title: str, is_threaded: bool
) -> list[T]:
    """Run a job on each item, with random numbers of its own, so that threads change nothing."""
    generators, done = run.rng.spawn(len(items)), []

    def one(number: int) -> T:
        answer = job(items[number], replace(run.quiet(), rng=generators[number]))
        done.append(number)
        run.say(f"{title} {len(done)} of {len(items)}")
        return answer

    return map_threads(one, range(len(items)), is_threaded)
