"""Timing, peak memory, scores and figures."""

import multiprocessing
import re
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

DOCS = Path(__file__).resolve().parent.parent / "docs"


def timed(function, *arguments, patience=0.5):
    """Return a call's result and its seconds: the best of up to five, if it is short."""
    times = []
    while not times or (len(times) < 5 and sum(times) < patience):
        start = time.perf_counter()
        result = function(*arguments)
        times.append(time.perf_counter() - start)
    return result, min(times)


def in_new_process(function, *arguments):
    """Return a call's result, and the peak bytes of the process that made it. Needs Linux."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, function, *arguments).result()


def _with_peak(function, *arguments):
    warnings.simplefilter("ignore")
    result = function(*arguments)
    return result, 1024 * int(
        re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    )


def row_errors(truth, estimate, metric="euclidean"):
    """Return each true row's distance from its partner."""
    distances = cdist(truth, estimate, metric)
    return distances[linear_sum_assignment(distances)]


def direction_errors(truth, estimate):
    """Return each true unit column's distance from its partner, up to sign."""
    cosines = np.abs(truth.T @ (estimate / np.linalg.norm(estimate, axis=0)))
    return np.sqrt(np.abs(2 - 2 * cosines[linear_sum_assignment(cosines, maximize=True)]))


def panels(count, width=3.3):
    """Return a row of axes."""
    axes = Figure((width * count, 3.2), layout="constrained").subplots(1, count, squeeze=False)[0]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return axes


def keep(ax, name):
    """Save the figure that some axes are in."""
    ax.figure.savefig(DOCS / "figures" / f"{name}.png", dpi=110)


def slope(x, y):
    """Return the exponent of the power law that fits best."""
    return np.polyfit(np.log(x), np.log(y), 1)[0]
