"""PARAFAC2, Tucker and block terms on the command line, and the files of ragged slices."""

import numpy as np
import pandas as pd
import pytest
from commands import run

import polyad
from polyad import datasets

SLICES = datasets.make_shifted_peaks(6, 2, channels=4, random_state=0)[0]


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    """The slices as a table, as a long one and as a folder; and a tensor."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    frames = {
        f"run{k}": pd.DataFrame(x, 0.5 * np.arange(len(x)) + k, [210, 220, 230, 240])
        for k, x in enumerate(SLICES)
    }
    for name, frame in frames.items():
        frame.rename_axis("minute").to_csv(f"runs/{name}.csv")
    table = pd.concat(frames, names=["run", "minute"]).reset_index()
    table.to_csv("wide.csv", index=False)
    table.melt(["run", "minute"], var_name="nm").to_csv("long.csv", index=False, sep=";")
    np.save("X.npy", datasets.make_block_terms((9, 8, 6), [1, 2], noise=0.01, random_state=0)[0])
    return table


@pytest.mark.parametrize("path", ["runs", "wide.csv", "long.csv"])
def test_each_layout_gives_the_same_slices(path):
    slices = polyad.io.read_slices(path)
    assert slices.axes[0].labels.tolist() == [f"run{k}" for k in range(6)]
    assert slices.axes[2].labels.tolist() == [210, 220, 230, 240]
    assert slices.row_labels[3][:2].tolist() == [3, 3.5]
    for found, own in zip(slices, SLICES, strict=True):
        np.testing.assert_allclose(found, own)


def test_columns_that_do_not_look_like_samples_and_times_must_be_named(table):
    table.drop(columns="minute").to_csv("untimed.csv", index=False)
    with pytest.raises(ValueError, match=r"'210' rises and falls .* --time none"):
        polyad.io.read_slices("untimed.csv", header=True)
    np.testing.assert_allclose(
        polyad.io.read_slices("untimed.csv", header=True, time="none")[1], SLICES[1]
    )
    table.sample(frac=1, random_state=0).iloc[:, ::-1].to_csv("mixed.csv", index=False)
    with pytest.raises(ValueError, match="does not name the samples"):
        polyad.io.read_slices("mixed.csv")
    mixed = polyad.io.read_slices("mixed.csv", sample="RUN", time="minute")
    np.testing.assert_allclose(
        mixed[mixed.axes[0].labels.tolist().index("run1")][:, ::-1], SLICES[1]
    )
    pd.concat([table, table[:1]]).to_csv("twice.csv", index=False)
    with pytest.raises(ValueError, match=r"run='run0', minute=0.0 is listed more than once"):
        polyad.io.read_slices("twice.csv", time="minute")


def test_a_file_with_other_columns_is_named():
    pd.read_csv("runs/run2.csv").iloc[:, :-1].to_csv("runs/run2.csv", index=False)
    assert "run2.csv" in run("decompose runs --model parafac2 --rank 2", status=2)


@pytest.mark.parametrize(
    ("arguments", "verdict", "a_table"),
    [
        ("wide.csv --model parafac2 --rank 2 --sample-mode run", "unique", "factor-1-minute"),
        ("X.npy --model tucker --max-error 0.02 --sample-mode 0", "not_unique", "core"),
        ("X.npy --model block-terms --rank 1,2 --sample-mode 2", "unique", "factor-2"),
    ],
)
def test_fit_then_certify_validate_and_apply(arguments, verdict, a_table, tmp_path):
    facts = run(f"decompose {arguments} --seed 0 -o m.npz --tables t --report r.html --json")
    assert facts["relative_error"] < 0.03 and facts["interpretable_components"]
    assert (tmp_path / "t" / f"{a_table}.csv").exists()
    assert (tmp_path / "r.html").read_text().count("<img") >= 4
    assert run("certify m.npz --json")["verdict"] == verdict
    data = arguments.split()[0]
    assert run(f"validate m.npz {data} --seed 0 --json")["held_out"] < 0.05
    run(f"apply m.npz {data} -o new.csv")
    assert not pd.read_csv("new.csv")["residual"].hasnans


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("runs --rank 2", "--model parafac2 lets the rows differ"),
        ("X.npy", "--rank is needed"),
        ("X.npy --model pca --rank 2", "must be one of cp, parafac2, tucker, block-terms"),
        ("X.npy --model tucker", "either --rank or --max-error"),
        ("X.npy --model tucker --rank auto", "such as 4,3,2"),
        ("X.npy --model tucker --rank 2 --loss poisson", "--loss does not apply"),
        ("X.npy --model block-terms --rank 2 --nonnegative", "--nonnegative does not apply"),
        ("X.npy --rank 2 --max-error 0.1", "--max-error does not apply"),
        ("X.npy --rank 2 --time minute", "--time does not apply"),
    ],
)
def test_what_a_model_does_not_take_is_refused(arguments, message):
    assert message in " ".join(run(f"decompose {arguments}", status=2).split())
