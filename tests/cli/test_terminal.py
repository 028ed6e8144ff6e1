"""What the command line writes and prints, also on Windows and in a container."""

import csv
import io
import json
import sys

import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import KilledWorker
from typer.testing import CliRunner

import polyad
from polyad import cli
from polyad.io.export import csv_bytes
from polyad.runtime import limits


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", polyad.datasets.make_tensor((4, 4, 3), 2, random_state=0)[0])
    return tmp_path


def run(command, status=0, charset="utf-8"):
    result = CliRunner(charset).invoke(cli.app, command.split(), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.mark.parametrize("label", ["=1", " +1", "a\r=1", "a\n@1", "a\r\n-1", "a;=1", "\t=1"])
@pytest.mark.parametrize("separator", ",;\t")
def test_no_cell_starts_a_formula_however_it_is_cut(label, separator):
    table = pd.DataFrame({label: [label]}, pd.Index([label], name=label))
    text = csv_bytes(table).decode()
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_NONE):
        rows = csv.reader(io.StringIO(text, None), delimiter=separator, quoting=quoting)
        assert not [cell for row in rows for cell in row if cell.lstrip().startswith((*"=+-@",))]
    assert pd.read_csv(io.StringIO(text, "")).shape == (1, 2)


def test_a_second_run_removes_only_the_first_runs_own_tables(folder):
    np.save("four.npy", polyad.datasets.make_tensor((3, 3, 3, 3), 1, random_state=0)[0])
    run("decompose four.npy --rank auto --tables t")
    (folder / "t/mine.csv").write_text("mine")
    (folder / "t/factor-3.csv").write_text("edited")
    warnings = json.loads(run("decompose x.npy --rank 2 --tables t --json").stdout)["warnings"]
    left = {path.stem for path in (folder / "t").glob("*.csv")}
    assert {"mine", "factor-3"} < left and "ranks" not in left
    assert warnings == ["t: it also holds 'factor-3.csv', which this run did not write"]


def test_a_readers_warning_is_printed_once_and_reaches_the_json():
    np.save("coded.npy", np.where(np.arange(48).reshape(4, 4, 3) == 7, -9999, np.load("x.npy")))
    result = run("decompose coded.npy --rank 1 --json")
    assert result.stderr.count("-9999") == 2 and result.stderr.startswith("Warning:")
    assert "--missing -9999" in json.loads(result.stdout)["warnings"][0]
    mended = run("decompose coded.npy --rank 2 --missing -9999 --json")
    assert json.loads(mended.stdout)["relative_error"] < 1e-6


def test_a_narrow_encoding_prints_every_message():
    run("decompose x.npy --rank 2 -o m.npz", charset="ascii")
    assert "rho is" in run("certify m.npz --tau 100", charset="cp1252").stdout
    assert "bound=rho" in run("decompose x.npy --rank 1 --solver net", 2, "cp1252").stderr
    assert "--tau" in run("certify --help", charset="cp1252").stdout


def test_a_pattern_reaches_the_command_unexpanded(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["polyad", "decompose", "*.npy"])
    monkeypatch.setattr(cli, "app", lambda words, **_: seen.extend(words))
    seen = []
    cli.main()
    assert seen == ["decompose", "*.npy"]


def test_a_pattern_that_the_shell_expanded_is_explained():
    assert "quotation marks" in run("decompose a.csv b.csv --rank 2", 2).stderr


def test_errors_of_a_device_or_a_cluster_are_messages_but_a_bug_is_not(monkeypatch):
    def failing(error):
        def decompose(*_, **__):
            raise error

        monkeypatch.setattr("polyad.multiway.cp.decompose.fit_tensor", decompose)

    failing(KilledWorker("sums", type("Worker", (), {"address": "a worker"}), 3))
    assert "distributed failed with KilledWorker" in run("decompose x.npy --rank 2", 2).stderr
    failing(RuntimeError("CUDA error: out of memory"))
    with pytest.raises(RuntimeError):
        run("decompose x.npy --rank 2")
    pytest.importorskip("torch")
    assert "out of memory" in run("decompose x.npy --rank 2 --device cpu", 2).stderr


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": 5e8}),
        ("0::/job/step", {"job/memory.max": 5e8, "job/step/memory.max": "max"}),
        ("5:cpu:/x\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 5e8}),
    ],
)
def test_a_containers_memory_limit_is_seen(folder, monkeypatch, groups, files):
    monkeypatch.setattr(limits, "_SYSTEM", folder)
    assert limits.memory_limit() == psutil.virtual_memory().total  # as on Windows and macOS
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in files.items()}
    for name, content in (files | {"proc/self/cgroup": groups}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{content}\n".replace(".0", ""))
    limits.require_memory(4e8, "this", "do less")
    with pytest.raises(ValueError, match=r"about 0\.6 GB .* has 0\.5 GB"):
        limits.require_memory(6e8, "this", "do less")
