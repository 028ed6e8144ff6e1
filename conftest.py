"""Examples draw without a screen, and run in a folder of their own."""

import os

import pytest

os.environ["MPLBACKEND"] = "agg"
# Idle BLAS threads spin by default, which takes a core from the other test process.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


@pytest.fixture(autouse=True)
def _examples_leave_no_files(request, tmp_path, monkeypatch):
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(tmp_path)
