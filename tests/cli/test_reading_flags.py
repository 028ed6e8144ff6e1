"""The options for reading a file, on `fit`, and what `apply` and `validate` remember of them."""

import commands
import numpy as np
import pandas as pd
import pytest
import scipy.io.wavfile

import polyad
from polyad import datasets

SURVEY = pd.DataFrame(datasets.make_classes(200, 4, 2, random_state=0)[0], columns=[*"abcd"])
HIDDEN = np.random.default_rng(0).random(SURVEY.shape) < 0.1
SIGNAL = datasets.make_sources(1200, 3, 2, random_state=0)[0]
STEPS = datasets.make_categorical_hmm(600, 3, 2, random_state=0)[0].reshape(20, 30)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def run(command, status=0):
    return " ".join(commands.run(command, status).split())


def fit(command):
    run(f"fit {command} -k 2 --seed 0 -o m.npz")
    return polyad.load("m.npz")


def applied(arguments):
    run(f"apply m.npz {arguments} -o out.csv")
    return pd.read_csv("out.csv")


def test_ids_are_set_aside_and_codes_are_gaps_also_in_new_files():
    ids = [f"R_{n:03x}" for n in range(len(SURVEY))]
    table = SURVEY.mask(HIDDEN, -9).assign(who=ids, age=99)
    table.to_csv("s.csv", index=False)
    printed = run("fit classes s.csv -k 1 --ignore age")
    assert "set aside 'who'" in printed and "--missing -9" in printed
    model = fit("classes s.csv --missing -9 --missing age=99 --ignore age")
    clean = polyad.LatentClassModel(2, random_state=0).fit(SURVEY.mask(HIDDEN))
    assert model.score(SURVEY) == pytest.approx(clean.score(SURVEY))
    table.drop(columns="age").to_csv("new.csv", index=False)
    np.testing.assert_allclose(
        applied("new.csv").log_likelihood, clean.score_samples(SURVEY.mask(HIDDEN)), atol=1e-6
    )


def test_a_column_that_an_option_names_is_read_whatever_it_looks_like():
    counted = SURVEY.drop_duplicates().assign(n=lambda table: np.arange(len(table)) + 20)
    counted.to_csv("s.csv", index=False)
    for option in ("", "--columns a,b,c,d"):
        assert fit(f"classes s.csv --sample-weight n {option}").n_samples_ == counted.n.sum()


def test_columns_without_names_are_set_aside_alike_in_new_files():
    X = datasets.make_gaussians(200, 3, 2, random_state=0)[0]
    np.savetxt("x.csv", np.c_[np.arange(200), X], delimiter=",")
    assert fit("gaussians x.csv").n_features_in_ == 3 and len(applied("x.csv")) == 200
    assert fit("gaussians x.csv --keep 0").n_features_in_ == 4 and len(applied("x.csv")) == 200


def test_channels_in_rows_are_refused_until_they_are_transposed():
    table = pd.DataFrame(SIGNAL, columns=["Fp1", "Cz", "O2"])
    table.T.to_csv("rows.csv", header=False)
    table.to_csv("columns.csv", index=False)
    np.save("rows.npy", SIGNAL.T)
    for arguments in ("ica rows.csv", "ica rows.npy", "gaussian-hmm rows.npy"):
        assert "use --transpose" in run(f"fit {arguments} -k 2", 2)
    for model in (polyad.OvercompleteICA, polyad.SparseCoding, polyad.GaussianHMM):
        with pytest.raises(ValueError, match=r"X\.T"):
            model(2).fit(SIGNAL.T)
    model = fit("ica rows.csv --transpose --unmixing sparse")
    assert (list(model.feature_names_in_), model.unmixing) == (list(table), "sparse")
    pd.testing.assert_frame_equal(
        applied("rows.csv").iloc[:, 1:], applied("columns.csv --no-transpose").iloc[:, 1:]
    )


def test_one_sequence_in_each_row():
    table = pd.DataFrame(STEPS).add_prefix("t").assign(group="control")
    table.rename("p{}".format).to_csv("wide.csv", index_label="person")
    assert "use --wide" in run("fit hmm wide.csv -k 2", 2)
    assert "use --wide" in run("fit gaussian-hmm wide.csv -k 1 --ignore group")
    model = fit("hmm wide.csv --wide --index person --ignore group")
    assert model.symbols_.tolist() == [0, 1, 2] and model.n_samples_ == STEPS.size
    states = applied("wide.csv")
    assert states.sequence.iloc[-1] == "p19"
    np.testing.assert_array_equal(states.state, model.predict(list(STEPS)))


def test_symbols_between_spaces_are_pointed_out_and_may_have_a_code_for_gaps():
    np.savetxt("s.txt", np.where(np.arange(30) == 7, 9, STEPS), "%d")
    assert "use --words" in run("fit hmm s.txt -k 1")
    assert fit("hmm s.txt --words --missing 9").symbols_.tolist() == ["0", "1", "2"]
    assert len(applied("s.txt")) == STEPS.size


def test_counts_in_a_text_file_are_applied_as_counts(folder):
    counts = datasets.make_topics(100, 6, 2, random_state=0)[0].tocoo()
    entries = np.c_[counts.row + 1, counts.col + 1, counts.data]
    np.savetxt("docword.a.txt", entries, "%d", header=f"100\n6\n{counts.nnz}", comments="")
    (folder / "vocab.a.txt").write_text("\n".join("uvwxyz"))
    model = fit("topics docword.a.txt")
    np.testing.assert_array_equal(applied("docword.a.txt").component, model.predict(counts))
    (folder / "new").mkdir()
    (folder / "new/few.ldac").write_text("2 0:3 1:1\n")
    assert applied("new/few.ldac").component[0] == model.predict([[3, 1, 0, 0, 0, 0]])


def test_a_new_file_may_begin_with_another_spelling(folder):
    words = SURVEY.map(["no", "yes"].__getitem__)
    pd.concat([words, words.map(str.title)]).to_csv("s.csv", index=False)
    words.map(str.upper).to_csv("new.csv", index=False)
    model = fit("classes s.csv --case fold")
    np.testing.assert_array_equal(applied("new.csv").component, model.predict(words))


def test_the_sources_of_a_sound_replace_no_file(folder):
    scipy.io.wavfile.write("mix.wav", 8000, SIGNAL.astype("f4"))
    polyad.save(polyad.OvercompleteICA(2, random_state=0).fit(SIGNAL), "m.npz")
    (folder / "voice-1.wav").write_text("mine")
    assert "voice-1.wav exists" in run("apply m.npz mix.wav -o voice.wav", 2)
    assert [path.read_text() for path in folder.glob("voice*")] == ["mine"]
