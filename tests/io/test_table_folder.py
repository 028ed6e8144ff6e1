"""`--tables` never replaces a file that polyad did not write, or one that was edited since."""

import numpy as np
import pandas as pd
import pytest
from commands import run

import polyad
from polyad.io.table_folder import plan_tables

COMMAND = "decompose x.npy --rank 2 --seed 0 --tables . --json"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", polyad.datasets.make_tensor((6, 5, 4), 2, noise=0.01, random_state=0)[0])
    return tmp_path


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_users_file_stays_and_the_table_gets_the_next_name(folder, is_edited):
    if is_edited:
        run(COMMAND)
    (folder / "components.csv").write_text("mine")
    for _ in range(2):
        warnings = run(COMMAND)["warnings"]
        assert (folder / "components.csv").read_text() == "mine"
        assert len(pd.read_csv("components-2.csv")) == 2
        assert "'components-2.csv'" in warnings[0]
    assert not (folder / "components-3.csv").exists()


def test_a_run_replaces_its_own_tables_without_a_word():
    run(COMMAND)
    assert run(COMMAND.replace("rank 2", "rank 1"))["warnings"] == []
    assert len(pd.read_csv("components.csv")) == 1


def test_tables_whose_names_would_meet_get_a_file_each(folder):
    tables = {name: pd.DataFrame({"x": [j]}) for j, name in enumerate(["a b", "a/b", "A-B"])}
    with pytest.warns(polyad.PolyadWarning):
        files = plan_tables(folder, tables, keep_earlier=False)[0]
    assert len({path.name.casefold() for path in files if path.suffix == ".csv"}) == 3
