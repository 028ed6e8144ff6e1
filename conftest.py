"""Examples draw without a screen, run in a folder of their own, and do the same on every run."""

import os
import shutil
import sys
import zlib

import pytest

os.environ["MPLBACKEND"] = "agg"
# The tests run in two processes, which threads would slow. `test_threads` raises the limit again.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_addoption(parser):
    parser.addoption("--keep-figures", action="store_true", help="copy examples' PNGs to the docs")


@pytest.fixture(autouse=True)
def _examples_leave_no_files(request, tmp_path, monkeypatch):
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(tmp_path)
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
    if request.config.getoption("--keep-figures"):
        for figure in tmp_path.glob("*.png"):
            shutil.copy(figure, request.config.rootpath / "docs" / "figures")


@pytest.fixture(autouse=True)
def _no_test_is_left_to_chance(request, monkeypatch):
    """Where a test gives no seed, draw one from its name. Two such calls still differ."""
    import numpy as np  # after the thread limits above

    make = np.random.default_rng
    seeds = make(zlib.crc32(request.node.nodeid.encode()))
    monkeypatch.setattr(
        np.random,
        "default_rng",
        lambda seed=None: make(seeds.integers(2**63) if seed is None else seed),
    )
