"""Keep BLAS from spreading work over threads where that costs more than it saves."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

T = TypeVar("T")

_owner = threading.Lock()
_held_count = 0
"""The threads that BLAS had, while it is held to one."""
_local = threading.local()


def _blas() -> ThreadpoolController:
    # Finding the libraries takes as long as a small decomposition, so it is done again only when
    # SciPy has brought its own BLAS.
    return _find_blas("scipy.linalg" in sys.modules)


@cache
def _find_blas(with_scipy: bool) -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _keep_heap() -> None:
    """Stop glibc from returning each step's temporaries to the system, only to fault them back in.

    It keeps twice the largest block that was ever freed. In a new process that is so little that
    a small decomposition spends over half its time in page faults.
    """
    np.empty(2**24, np.uint8)


def worker_count() -> int:
    """Return how many threads to use: as many as the caller allows BLAS."""
    if getattr(_local, "is_worker", False):
        return 1  # a worker that waited for its own pool could wait for ever
    if _held_count:
        return _held_count
    counts = [library.num_threads for library in _blas().lib_controllers]
    return int(max(counts, default=os.cpu_count() or 1))


@contextmanager
def serial_blas(when: bool = True) -> Iterator[None]:
    """Hold BLAS to one thread.

    The limit belongs to the whole process, so only the first caller sets and restores it.
    """
    global _held_count
    _keep_heap()
    if not (when and _owner.acquire(blocking=False)):
        yield
        return
    try:
        _held_count = worker_count()
        with _blas().limit(limits=1):
            yield
    finally:
        _held_count = 0
        _owner.release()


def _mark_worker() -> None:
    _local.is_worker = True


@cache
def _pool(workers: int, process: int) -> ThreadPoolExecutor:
    """Keep the threads, which take longer to start than a short pass. A fork needs its own."""
    return ThreadPoolExecutor(workers, "polyad", initializer=_mark_worker)


def map_threads(function: Callable[[Any], T], items: Sequence[Any], when: bool = True) -> list[T]:
    """Apply a function that releases the GIL to each item, with one BLAS thread in each worker.

    That keeps every core busy through the entrywise work between the matrix products too. To hand
    over the GIL takes tens of microseconds, so threads pay only `when` it is released for longer.
    """
    _keep_heap()
    workers = worker_count() if when and len(items) > 1 else 1
    if workers < 2:
        return [function(item) for item in items]
    with serial_blas():
        # If an item fails or Ctrl-C comes, `map` cancels those that have not begun.
        return list(_pool(workers, os.getpid()).map(function, items))
