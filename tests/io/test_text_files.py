"""Documents, sequences and sound, as their archives hold them."""

import gzip
import re

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.io.wavfile
import scipy.sparse

from polyad import PolyadWarning
from polyad.io import read_audio, read_documents, read_sequences

COUNTS = [[3, 0, 1], [0, 2, 6]]
ENTRIES = "1 1 3\n1 3 1\n2 2 2\n2 3 6\n"
MATRIX_MARKET = "%%MatrixMarket matrix coordinate integer general\n"


@pytest.fixture
def file(tmp_path):
    def write(name, text):
        pack = gzip.compress if name.endswith(".gz") else bytes
        (tmp_path / name).write_bytes(pack(text.encode()))
        return tmp_path / name

    return write


@pytest.mark.parametrize("text", ["नदी पहाड़ बारिश", "தமிழ் மொழி நூல்", "كِتَاب قَلَم", "我 喜欢 苹果"])
def test_words_stay_whole_in_any_script(file, text):
    assert sorted(read_documents(file("d.txt", f"{text}.\n"))[1]) == sorted(text.split())


@pytest.mark.parametrize(
    "text", ["今天天气很好，我们去公园。", "私は毎朝 コーヒーを飲みます。", "ฉันชอบกินข้าว"]
)
def test_a_script_without_spaces_is_refused(file, text):
    with pytest.raises(ValueError, match="split it into words first"):
        read_documents(file("d.txt", f"{text}\n" * 3))


@pytest.mark.parametrize(
    ("name", "text", "vocabulary"),
    [
        ("docword.news.txt.gz", f"2\n3\n4\n{ENTRIES}", "vocab.news.txt"),
        ("news.ldac", "2 0:3 2:1\n2 1:2 2:6\n", "news.tokens"),
        ("news.dat", "2 0:3 2:1\n2 1:2 2:6\n", "vocab.txt"),
        ("news.mm", f"{MATRIX_MARKET}2 3 4      \n{ENTRIES}", "news.mm.vocab"),
    ],
)
def test_a_bag_of_words_is_read_with_the_vocabulary_beside_it(file, name, text, vocabulary):
    assert read_documents(file(name, text))[1] is None
    file(vocabulary, "ant\nbee\ncat\n")
    counts, words = read_documents(file(name, text))
    assert (counts.toarray().tolist(), words.tolist()) == (COUNTS, ["ant", "bee", "cat"])


def test_a_10x_folder_has_a_row_for_each_cell(file, tmp_path):
    file("matrix.mtx.gz", f"{MATRIX_MARKET}3 2 4\n1 1 3\n3 1 1\n2 2 2\n3 2 6\n")
    file("barcodes.tsv.gz", "AAAC-1\nAAAG-1\n")
    file("features.tsv.gz", "E1\tCD4\tGene Expression\nE2\tY\tGene Expression\nE3\tY\n")
    counts, words = read_documents(tmp_path)
    assert (counts.toarray().tolist(), words.tolist()) == (COUNTS, ["CD4", "Y (E2)", "Y (E3)"])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("docword.txt", f"2\n3\n5\n{ENTRIES}", "promises 5"),
        ("docword.txt", f"2\n2\n4\n{ENTRIES}", "line 5 .* limit of 2"),
        ("docword.txt", f"{10**14}\n3\n4\n{ENTRIES}", "GB of memory"),
        ("d.ldac", "2 0:3 2:1\n3 1:2 2:6\n", "line 2"),
        ("d.mm", f"{MATRIX_MARKET}2 3 5\n{ENTRIES}", "cut short"),
    ],
)
def test_a_bad_bag_of_words_names_its_fault(file, name, text, message):
    with pytest.raises(ValueError, match=message):
        read_documents(file(name, text))


def test_weights_in_place_of_counts_give_a_warning(file):
    with pytest.warns(PolyadWarning, match="tf-idf"):
        read_documents(file("d.csv", "ant,bee\n0.3,0\n0.1,0.7\n"))


def test_an_unknown_letter_is_a_gap_in_dna_but_n_is_an_amino_acid(file):
    dna = read_sequences(file("g.fa", ">g one\nACGTacgtAC\nnNRT\n"))["g"]
    assert dna.tolist() == [*"ACGTACGTAC", None, None, None, "T"]
    assert read_sequences(file("p.fa", ">p\nMKNLXW\n"))["p"].tolist() == [*"MKNL", None, *"W"]


@pytest.mark.parametrize(
    "text",
    [
        "id,t1,t2,t3\np,a,b,a\nq,b,b,\n",
        "id,t1,t2\np,a,b,a\nq,b,b\n",
        "id,s\np,aba\nq,bb\n",
        "Diary\n# in May\nid,t1,t2\np,a,b,a\nq,b,b\n",
    ],
)
@pytest.mark.filterwarnings("ignore:.*left out lines 1, 2")
def test_a_table_may_have_one_sequence_in_each_row(file, text):
    found = read_sequences(file("s.csv", text), wide=True, index="id")
    assert {name: "".join(np.ravel(steps)) for name, steps in found.items()} == {
        "p": "aba",
        "q": "bb",
    }


def test_whole_sequences_in_cells_are_not_taken_for_symbols(tmp_path):
    texts = ["".join(row) for row in np.random.default_rng(0).choice([*"ACGT"], (20, 50))]
    pd.DataFrame({"read": texts}).to_csv(tmp_path / "s.csv", index=False)
    with pytest.raises(ValueError, match="--wide"):
        read_sequences(tmp_path / "s.csv")


def test_a_truncated_wav_file_says_so(tmp_path):
    scipy.io.wavfile.write(path := tmp_path / "s.wav", 8000, np.ones((500, 2), np.int16))
    content = path.read_bytes()
    path.write_bytes(content[:-400])
    with pytest.warns(PolyadWarning, match="truncated"):
        assert len(read_audio(path)[0]) == 400
    path.write_bytes(content[:-402])  # in the middle of a frame
    with pytest.warns(PolyadWarning, match="402 bytes"):
        assert len(read_audio(path)[0]) == 399


@pytest.mark.parametrize(
    "text",
    [
        "job,job,school\nschool,job,job,job,school\n" * 5,
        "job-job-school\nschool-job-job-job-school\n" * 5,
    ],
    ids=["in cells", "in one cell"],
)
def test_rows_of_any_length_are_sequences(tmp_path, text):
    (path := tmp_path / "s.csv").write_text(text)
    found = [np.ravel(steps).tolist() for steps in read_sequences(path, wide=True).values()]
    assert found == [re.split("[,-]", line) for line in text.split()]


def test_a_symbol_on_each_line_is_one_sequence(tmp_path):
    (path := tmp_path / "s.txt").write_text("sun\nrain\nrain\n" * 5)
    with pytest.warns(PolyadWarning, match="use --words"):
        read_sequences(path)
    assert read_sequences(path, words=True)[1].tolist() == ["sun", "rain", "rain"] * 5


def test_a_column_that_may_tell_sequences_apart_is_pointed_out(tmp_path):
    (path := tmp_path / "s.csv").write_text("id,x\n1,0.5\n1,0.25\n2,3\n2,4\n")
    with pytest.warns(PolyadWarning, match="'id' tells several sequences apart"):
        read_sequences(path, numeric=True, set_aside=True)


def test_documents_in_lines_in_files_and_in_a_column_are_the_same(tmp_path):
    texts = ["Red fish, blue fish", "the sky is blue", "one red sky"]
    (tmp_path / "lines.txt").write_text("\n".join(texts))
    (tmp_path / "files").mkdir()
    for number, text in enumerate(texts):
        (tmp_path / "files" / f"{number}.txt").write_text(text.replace(" ", "\n", 1))
    pd.DataFrame({"stars": [5, 1, 2], "review": texts}).to_csv(tmp_path / "t.csv", index=False)
    counts, words = read_documents(tmp_path / "lines.txt")
    for name, options in [("files", {}), ("t.csv", {"columns": ["review"]})]:
        found = read_documents(tmp_path / name, **options)
        assert (found[0] != counts).nnz == 0 and found[1].tolist() == words.tolist()
    with pytest.raises(ValueError, match="'review' holds text"):
        read_documents(tmp_path / "t.csv", set_aside=True)
