import errno
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.io.wavfile
from commands import run

import polyad
from polyad import datasets

LABELS = ["<b>x</b>", "[red]", "$a^$", "=1+1", "\x1b[2J"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", datasets.make_tensor((5, 6, 7), 3, noise=0.01, random_state=0)[0])
    return tmp_path


def test_help_loads_no_numerical_library():
    code = (
        "import sys, polyad.cli as c\ntry: c.main()\nfinally: print({'numpy', 'scipy', "
        "'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code, "--help"], text=True).endswith(
        "set()\n"
    )
    for command in ("decompose", "fit", "apply", "certify", "validate", "identifiable"):
        assert "Example: polyad" in run(f"{command} --help")


def test_decompose_save_certify_and_apply():
    facts = run("decompose x.npy --rank auto --seed 0 --json -o m.npz --tables t --report r.html")
    assert (facts["rank"], facts["status"], facts["verdict"]) == (3, "converged", "unique")
    assert facts["relative_error"] == polyad.load("m.npz").relative_error
    assert run("certify m.npz --tensor x.npy --tau 100 --json")["robust"]["holds"]
    run("apply m.npz x.npy -o s.csv")
    scores = (
        pd.read_csv("t/factor-0.csv", index_col=0)
        * pd.read_csv("t/components.csv").weight.to_numpy()
    )
    np.testing.assert_allclose(pd.read_csv("s.csv").filter(like="component"), scores, atol=1e-6)
    assert "For generic factors: unique" in run("identifiable 10x10x10 --rank 17")


def assert_inert(folder, printed):
    page = (folder / "r.html").read_text()
    assert "<b>x" not in page and "&lt;b&gt;x" in page and "<script" not in page
    assert (
        page.index('class="verdict') < page.index("<h2>Components") < page.index("<h2>Diagnostics")
    )
    cells = [
        line
        for path in (folder / "t").iterdir()
        for line in path.read_text().replace(",", "\n").split("\n")
    ]
    assert "'=1+1" in cells and "=1+1" not in cells
    assert "\x1b" not in printed


def test_a_long_tables_labels_reach_every_output_as_text(folder):
    tensor = np.load("x.npy")
    tensor[4] = np.nan
    index = pd.MultiIndex.from_product(
        [LABELS, [*"abcdef"], range(7)], names=["../$x^$", "dose", "day"]
    )
    table = pd.Series(tensor.ravel(), index, name="y")
    table.to_csv("long.csv")
    printed = run("decompose long.csv --rank 3 --tables t --report r.html -o m.npz")
    assert_inert(folder, printed)
    assert "never observed" in printed
    table[::-1].drop("c", level="dose").to_csv("new.csv")
    run("apply m.npz long.csv -o old-scores.csv")
    run("apply m.npz new.csv -o new-scores.csv")
    old, new = (
        pd.read_csv(f"{name}-scores.csv", index_col=0).sort_index() for name in ("old", "new")
    )
    pd.testing.assert_frame_equal(old, new, atol=0.02)


def write_samples(kind):
    if kind in ("topics", "lda"):
        X = datasets.make_topics(600, 5, 2, concentration=kind == "lda", random_state=0)[
            0
        ].toarray()
    else:
        X = {
            "classes": lambda: datasets.make_classes(600, 5, 2, random_state=0),
            "ica": lambda: datasets.make_sources(3000, 5, 2, random_state=0),
            "sparse-coding": lambda: datasets.make_sparse_codes(
                3000, 5, 2, active=0.5, noise=0.01, random_state=0
            ),
            "gaussian-hmm": lambda: datasets.make_gaussian_hmm(600, 5, 2, random_state=0),
            "hmm": lambda: (
                np.array(LABELS)[datasets.make_categorical_hmm(2000, 5, 2, random_state=0)[0]][
                    :, None
                ],
            ),
        }.get(kind, lambda: datasets.make_gaussians(600, 5, 2, random_state=0))()[0]
    table = pd.DataFrame(
        X,
        pd.Index(range(len(X)), name="id").map("p{}".format),
        LABELS[: X.shape[1]] if kind != "hmm" else ["s"],
    )
    table.to_csv("d.csv")
    return table


@pytest.mark.parametrize(
    "kind",
    [
        "gaussians",
        "multiview",
        "ica",
        "sparse-coding",
        "classes",
        "topics",
        "lda",
        "hmm",
        "gaussian-hmm",
    ],
)
def test_every_model_goes_from_a_table_to_a_report_and_back(folder, kind):
    table = write_samples(kind)
    assert_inert(
        folder,
        run(f"fit {kind} d.csv -k 2 --index id --seed 0 -o m.npz --tables t --report r.html"),
    )
    table.iloc[:, ::-1].rename(columns=str.upper).assign(extra=1).to_csv("new.csv")
    run("apply m.npz new.csv --index id -o out.csv")
    out, model = pd.read_csv("out.csv", index_col=0), polyad.load("m.npz")
    assert out.index.equals(table.index)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        expected = (
            model.predict(table) if hasattr(model, "predict") else model.transform(table)[:, 0]
        )
    np.testing.assert_allclose(out.iloc[:, 0], expected, atol=1e-9)


def test_weights_and_labels_come_from_columns():
    table = write_samples("classes")
    table.value_counts().to_csv("counts.csv")
    plain, counted = (
        run(f"fit classes {given} -k 2 --json")
        for given in ("d.csv --ignore id", "counts.csv --sample-weight count")
    )
    assert counted["bic"] == pytest.approx(plain["bic"])
    X, truth = datasets.make_gaussians(500, 4, 3, noise=0.2, random_state=0)
    pd.DataFrame(X, columns=[*"abcd"]).assign(kind=pd.Series(truth.labels[:20])).to_csv(
        "g.csv", index=False
    )
    run("fit gaussians g.csv -k 3 --labels kind -o m.npz")
    np.testing.assert_allclose(polyad.load("m.npz").means_, truth.means, atol=0.05)


def test_parquet_parts_stream_in_process_or_through_a_scheduler():
    from distributed import LocalCluster

    table = write_samples("gaussians").reset_index(drop=True)
    for part, rows in enumerate((slice(0, 100), slice(0, 0), slice(100, None))):
        table[rows].to_parquet(f"part{part}.parquet")
    run("fit gaussians d.csv --ignore id -k 2 --seed 0 -o whole.npz")
    with LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        for option in ("", f"--scheduler {cluster.scheduler_address}"):
            run(f"fit gaussians part*.parquet -k 2 --seed 0 -o parts.npz {option}")
            np.testing.assert_allclose(
                polyad.load("parts.npz").means_, polyad.load("whole.npz").means_, atol=1e-6
            )
        address = cluster.scheduler_address
    assert "no Dask scheduler answers" in run(
        f"fit gaussians part*.parquet -k 2 --scheduler {address}", 2
    )
    table.iloc[:, 1:].to_parquet("part3.parquet")
    assert "part3.parquet: it has the columns" in run("fit gaussians part*.parquet -k 2", 2)


@pytest.mark.parametrize(
    ("module", "arguments", "extra"),
    [
        ("pyarrow", "d.parquet", "formats"),
        ("openpyxl", "d.xlsx", "formats"),
        ("dask.dataframe", "*.parquet", "dask"),
        ("distributed", "*.parquet --scheduler tcp://127.0.0.1:1", "dask"),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, module, arguments, extra):
    table = pd.DataFrame(np.eye(3), columns=[*"abc"])
    table.to_parquet("d.parquet")
    table.to_excel("d.xlsx")
    monkeypatch.setitem(sys.modules, module, None)
    assert f"install polyad's '{extra}' extra" in run(f"fit gaussians {arguments} -k 2", 2)


def test_three_voices_are_separated_from_two_channels():
    rng, time = np.random.default_rng(0), np.arange(32_000) / 8000
    notes = np.repeat(rng.uniform(100, 3800, (3, 40)), 800, axis=1)
    voices = np.sin(2 * np.pi * notes * time) * np.repeat(rng.random((3, 40)), 800, axis=1)
    mixed = voices.T @ np.array([[1, 0.1], [0.5, 0.85], [-0.5, 0.85]])
    scipy.io.wavfile.write("mix.wav", 8000, (10_000 * mixed).astype(np.int16))
    run("fit ica mix.wav -k 3 --seed 0 -o m.npz")
    found = [
        scipy.io.wavfile.read(path)[1]
        for path in run("apply m.npz mix.wav -o voice.wav --json")["files"]
    ]
    assert np.abs(np.corrcoef(voices, found)[:3, 3:]).max(axis=1).min() > 0.95


def test_a_torch_device_gives_the_same_fit():
    pytest.importorskip("torch")
    plain, placed = (
        run(f"decompose x.npy --rank 3 --json {option}") for option in ("", "--device cpu")
    )
    assert placed["weights"] == pytest.approx(plain["weights"], rel=1e-5)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("decompose none.npy --rank 2", "does not exist"),
        ("decompose x.npy --rank 0", "rank must be"),
        ("decompose x.npy --rank 2.5", "whole number"),
        ("decompose x.npy --rank 2 --key Y", "there is no 'Y'"),
        ("decompose x.npy --rank 2 --symmetric", "differ in length"),
        ("decompose x.npy --rank 2 --absent zero", "--absent does not apply"),
        ("decompose x.npy --rank 2 --report x.npy", "is an input"),
        ("decompose x.npy --rank 2 --report no/r.html", "does not exist"),
        ("fit gaussians x.npy -k 2", "no matrix"),
        ("fit clusters x.npy -k 2", "must be one of gaussians"),
        ("fit ica x.npy -k 2 --sample-weight n", "--sample-weight does not apply"),
        ("apply x.npy x.npy", "not a saved polyad model"),
    ],
)
def test_bad_input_gives_one_line_and_keeps_earlier_output(folder, command, message):
    (folder / "m.npz").write_text("earlier")
    output = run(f"{command} -o m.npz", 2)
    assert message in output and output.count("\n") == 1
    assert (folder / "m.npz").read_text() == "earlier"


@pytest.mark.parametrize(
    ("failure", "status"), [(OSError(errno.ENOSPC, "No space left"), 2), (KeyboardInterrupt(), 130)]
)
def test_a_failure_while_writing_tables_keeps_the_old_ones_and_the_fit(
    folder, monkeypatch, failure, status
):
    run("decompose x.npy --rank 3 -o m.npz --tables t")
    before = {path: path.read_bytes() for path in folder.rglob("t/*")}

    def fail(*_, **__):
        raise failure

    monkeypatch.setattr(pd.DataFrame, "to_csv", fail)
    run("decompose x.npy --rank 2 -o m.npz --tables t", status)
    assert {path: path.read_bytes() for path in folder.rglob("t/*")} == before
    assert polyad.load("m.npz").cp.rank == 2


def test_a_pattern_of_csv_files_is_read_like_one_file():
    table = write_samples("gaussians")
    table[:100].to_csv("part0.csv")
    table[100:].to_csv("part1.csv")
    for name, file in (("whole", "d.csv"), ("parts", "part*.csv")):
        run(f"fit gaussians {file} --ignore id -k 2 --seed 0 -o {name}.npz")
    whole, parts = polyad.load("whole.npz"), polyad.load("parts.npz")
    np.testing.assert_allclose(parts.means_, whole.means_, atol=1e-6)
    assert "one file at a time" in run("apply whole.npz part*.csv -o out.csv", 2)
    assert "OUT.csv" in run("apply whole.npz d.csv -o out.xlsx", 2)


def test_apply_reads_a_file_as_fit_did(folder):
    table = write_samples("gaussian-hmm").reset_index(drop=True)
    table.assign(who=[f"{i % 3:03}" for i in range(len(table))]).to_csv("s.csv", index=False)
    run("fit gaussian-hmm s.csv --by who -k 2 -o m.npz")
    run("apply m.npz s.csv -o plain.csv")
    run("apply m.npz s.csv --by who -o told.csv")
    assert (folder / "plain.csv").read_text() == (folder / "told.csv").read_text()
    assert (folder / "plain.csv").read_text().splitlines()[1].startswith("000,0,")

    (folder / "w.txt").write_text("red fish blue fish " * 50)
    run("fit hmm w.txt --words -k 2 -o w.npz")
    run("apply w.npz w.txt -o words.csv")
    assert len(pd.read_csv("words.csv")) == 200


@pytest.fixture
def counts():
    rng = np.random.default_rng(0)
    rates = polyad.CP(np.full(2, 5.0), [rng.gamma(1, size=(n, 2)) for n in (40, 8, 6)]).to_tensor()
    tensor = 1.0 * rng.poisson(rates)
    tensor[5] += rng.normal(0, 20, (8, 6))
    np.save("counts.npy", tensor)


def test_validate_gives_the_same_as_a_command_and_as_a_flag(counts, folder):
    fit = "decompose counts.npy --rank 2 --sample-mode 0 --seed 0 --json -o m.npz --tables t"
    facts = run(f"{fit} --validate --report r.html")
    assert (facts["error_model"], facts["interpretable_components"]) == ("samples", [0, 1])
    assert polyad.load("m.npz").certificate.error_model == "samples"
    alone = run("validate m.npz counts.npy --seed 0 --json --tables t --report v.html")
    assert 5 in alone["outliers"] and alone["outliers"] == facts["validation"]["outliers"]
    assert alone["held_out"] == facts["validation"]["held_out"]
    assert pd.read_csv("t/samples.csv").outlier[5] and (folder / "t/components.csv").exists()
    assert "even noise" in (folder / "v.html").read_text()


def test_nothing_is_green_or_stable_unless_it_was_checked(counts, folder):
    text = run("decompose counts.npy --rank 2 --seed 0 --report r.html --tables t")
    assert text.index("Interpret:") < text.index("Fit:") < text.index("Uniqueness:")
    assert 'class="verdict">No component is confirmed' in (folder / "r.html").read_text()
    assert "yes" not in set(pd.read_csv("t/components.csv").stable)
    run("decompose x.npy --rank 3 --seed 0 --report r.html")
    assert 'class="verdict good">You can interpret' in (folder / "r.html").read_text()


def test_the_fit_is_saved_before_any_refit(counts, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("polyad.trust.bars.sample_bars", interrupt)
    run("decompose counts.npy --rank 2 --sample-mode 0 -o m.npz", status=130)
    assert polyad.load("m.npz").cp.rank == 2
