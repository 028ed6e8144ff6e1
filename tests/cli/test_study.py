"""Choosing slices, known spectra and remedies, on the command line."""

import re

import numpy as np
import pandas as pd
import pytest
from commands import run
from helpers import full, gaussian_factors

import polyad
from polyad.cli.remedies import in_shell_words

FACTORS = [np.abs(factor) for factor in gaussian_factors((14, 9, 8), 2)]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tensor = 50 * full(np.ones(2), FACTORS) + np.random.default_rng(0).normal(0, 0.01, (14, 9, 8))
    np.save("x.npy", tensor)
    np.save("w.npy", np.linspace(1, 2, 72).reshape(1, 9, 8))
    pd.DataFrame({"dye": FACTORS[1][:, 0]}).rename_axis("channel").to_csv("dye.csv")


@pytest.mark.parametrize("model", ["cp --weights w.npy", "tucker", "parafac2"])
def test_a_choice_of_slices_is_remembered_by_every_model(model):
    run(f"decompose x.npy --model {model} --rank 2 --drop 0=3,5:6 --select 1=2: -o m.npz --seed 0")
    assert "without '3', from 5 to 6" in repr(polyad.load("m.npz"))
    assert " 11 samples" in run("validate m.npz x.npy --seed 0")
    run("apply m.npz x.npy -o new.csv")
    assert len(pd.read_csv("new.csv")) == 14


def test_a_fit_goes_on_from_a_saved_one_and_keeps_known_spectra():
    stopped = run("decompose x.npy --rank 2 --max-time 1e-9 -o m.npz")
    assert "--init" in stopped and "--max-time" in stopped
    assert run("decompose x.npy --rank 2 --init m.npz --json")["relative_error"] < 0.02
    assert "is the known 'dye'" in run("decompose x.npy --rank 2 --known 1=dye.csv --budget 2")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--drop 3", "needs a mode and labels"),
        ("--drop 0=14", "has no label '14'"),
        ("--modes a,b", "needs 3 different names"),
        ("--known dye.csv", "needs a mode"),
        ("--known 1=dye.csv -o dye.csv", "is an input"),
        ("--budget 2 --solver als", "default search"),
        ("--raman-area 3", "--raman-area need"),
        ("--openfluor o.txt", "wavelengths"),
        ("--model tucker --blank dye.csv", "blank"),
    ],
)
def test_flags_that_cannot_be_honoured_are_refused(flags, message):
    assert message in run(f"decompose x.npy --rank 2 {flags}", status=2)


def test_remedies_name_flags_that_exist():
    np.save("counts.npy", np.random.default_rng(0).poisson(30 * full(np.ones(2), FACTORS)))
    printed = run("decompose counts.npy --rank 3 --validate --seed 0")
    assert not re.search(r"\w='|=True|sample_mode|polyad\.", printed)
    flags = set(re.findall(r"--[a-z-]+", printed))
    assert "--loss" in flags and flags <= set(re.findall(r"--[a-z-]+", run("decompose --help")))


@pytest.mark.parametrize(
    ("python", "shell"),
    [
        ("Raise max_iter or `tol`.", "Raise --max-iter or --tol."),
        ("Try ridge='auto', or nonnegative=True.", "Try --ridge auto, or --nonnegative."),
        ("another random_state, or n_components='auto'", "another --seed, or -k auto"),
        ("with solver=polyad.solvers.Auto(budget=5), or --budget 5", "with --budget 5"),
        ("the column 'max_time' of max_time.csv or a boundary", None),
        ("the cell device='a', time=3 is listed twice", None),
        ("the cell case=2, rank=3, value='A' or case='yes'", None),
        ("survey_weight-2020.csv does not exist", None),
    ],
)
def test_arguments_become_flags_and_a_users_own_words_stay(python, shell):
    assert in_shell_words(python) == (shell or python)


def test_a_topics_words_stay_though_they_are_named_like_arguments(tmp_path):
    topics, rng = [["max_iter", "random_state"], ["cat", "dog"]], np.random.default_rng(0)
    lines = [" ".join(rng.choice(topics[row % 2], 12)) for row in range(60)]
    (tmp_path / "notes.txt").write_text("\n".join(lines))
    assert "random_state" in run("fit topics notes.txt -k 2 --seed 0")


def test_every_model_takes_the_default_solver():
    assert "Tucker" in run("decompose x.npy --model tucker --rank 2 --solver auto")


def test_modes_are_put_in_another_order_for_the_fit_and_for_new_samples():
    run("decompose x.npy --rank 2 --modes 0,2,1 -o m.npz --seed 0")
    assert polyad.load("m.npz").cp.shape == (14, 8, 9)
    run("apply m.npz x.npy -o new.csv")
    assert pd.read_csv("new.csv")["residual"].max() < 2e-4


def test_one_sample_is_applied_from_its_own_file(tmp_path):
    (tmp_path / "each").mkdir()
    for number, matrix in enumerate(np.load("x.npy")):
        pd.DataFrame(matrix, range(400, 409), range(300, 308)).to_csv(f"each/s{number}.csv")
    run("decompose each --rank 2 --modes site,em,ex --select ex=302: -o m.npz --tables t")
    run("apply m.npz each/s3.csv --select em=:407 -o new.csv")
    found, fitted = (pd.read_csv(name, index_col=0) for name in ("new.csv", "t/amounts.csv"))
    np.testing.assert_allclose(found[fitted.columns], fitted.loc[["s3"]], rtol=0.01)
    assert "known" in run("decompose each --rank 2 --known row=t/factor-1-em.csv")
