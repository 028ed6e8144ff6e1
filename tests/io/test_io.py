import gzip
import json
import pickle
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import pyttb
import scipy.io
import scipy.sparse
from helpers import assert_same_model, full, gaussian_factors, quick
from hypothesis import given
from hypothesis import strategies as st

import polyad
from polyad.io import read_documents, read_sequences, read_table, read_tensor, write_tensor

CP = polyad.CP(np.array([2.0, 1.0]), gaussian_factors((2, 3, 4), 2))
T = full(*CP)
SPARSE = scipy.sparse.coo_array(T * (T > 0.1))


@pytest.fixture
def file(tmp_path):
    def write(name, content):
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return tmp_path / name

    return write


def dense(tensor):
    return (
        tensor.to_tensor()
        if isinstance(tensor, polyad.CP)
        else scipy.sparse.coo_array(tensor).toarray()
    )


ONE = scipy.sparse.coo_array(([2.5], ([1], [0], [2])), (3, 3, 4))
NONE = scipy.sparse.coo_array((2, 3, 4))


@pytest.mark.parametrize("name", ["x.tns", "x.tns.gz"])
@pytest.mark.parametrize("format", ["toolbox", "frostt"])
@pytest.mark.parametrize("tensor", [T, SPARSE, ONE, NONE])
def test_text_tensors_survive_a_round_trip(tmp_path, name, format, tensor):
    write_tensor(tensor, tmp_path / name, format=format)
    assert np.array_equal(dense(read_tensor(tmp_path / name)), dense(tensor))


def test_pyttb_reads_what_we_write_and_the_reverse(tmp_path):
    path = str(tmp_path / "x.tns")
    for ours, theirs in (
        (T, pyttb.tensor(T)),
        (SPARSE, pyttb.tensor(dense(SPARSE)).to_sptensor()),
        (CP, CP.to_pyttb()),
    ):
        pyttb.export_data(theirs, path)
        np.testing.assert_allclose(dense(read_tensor(path)), dense(ours))
        write_tensor(ours, path)
        np.testing.assert_allclose(pyttb.import_data(path).full().data, dense(ours))


def test_frostt_files_take_comments_and_either_base(file):
    expected = [[[0, 1.5]], [[-2, 0]]]
    assert (
        dense(read_tensor(file("a.tns.gz", "# note\n1 1 2 1.5\r\n\n2\t1 1 -2 # b\n"))).tolist()
        == expected
    )
    assert (
        dense(read_tensor(file("b.tns", "0 0 1 1.5\n1 0 0 -2\n"), zero_based=True)).tolist()
        == expected
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 1 1 2\n# c\n1 0 2 3\n", "line 3 .* index 0.*--zero-based"),
        ("1 1 1000000000000 1.0\n", "line 1 .* limit of 1,000,000,000"),
        ("1 1 1 2\n1 1 3\n", "line 2 .* 3 indices"),
        ("1 1 1 2,5\n", "line 1 .* point for decimals"),
        ("sptensor\n3\n2 2 2\n2\n1 1 1 1\n", "promises 2"),
        ("tensor\n3\n9999 9999 9999\n1\n", "there are 1"),
        ("", "no entries"),
    ],
)
def test_a_bad_text_tensor_names_its_fault(file, text, message):
    with pytest.raises(ValueError, match=message):
        read_tensor(file("x.tns", text))


WORDS = [
    "tensor",
    "sptensor",
    "ktensor",
    "matrix",
    "0",
    "1",
    "2",
    "3",
    "-1",
    "1.5",
    "1e99",
    "nan",
    "²",
    "#",
    ">a",
    "x",
    '"',
    ",",
    ";",
    "\t",
    "\n",
    "\n",
    "\n",
]


@pytest.mark.filterwarnings("ignore::polyad.PolyadWarning")
@quick(400)
@given(
    st.lists(st.sampled_from(WORDS), max_size=25),
    st.sampled_from([" ", ""]),
    st.sampled_from(["tns", "csv", "fasta"]),
)
def test_any_text_gives_a_result_or_an_error_that_names_the_file(
    tmp_path_factory, words, joiner, suffix
):
    path = tmp_path_factory.getbasetemp() / f"fuzz.{suffix}"
    path.write_text(joiner.join(words), encoding="utf-8")
    for read in {"tns": [read_tensor], "csv": [read_tensor, read_table], "fasta": [read_sequences]}[
        suffix
    ]:
        try:
            assert read(path) is not None
        except ValueError as error:
            assert str(error).startswith(str(path))


def toolbox_fields():
    cells = np.empty(3, dtype=object)
    cells[:] = CP.factors
    size = np.array([T.shape], dtype=float)
    return {
        "tensor": ({"data": T, "size": size}, T),
        "sptensor": (
            {
                "subs": np.column_stack(SPARSE.coords) + 1.0,
                "vals": SPARSE.data[:, None],
                "size": size,
            },
            SPARSE,
        ),
        "ktensor": ({"lambda": CP.weights[:, None], "u": cells}, CP),
    }


@pytest.mark.parametrize("kind", ["tensor", "sptensor", "ktensor"])
def test_toolbox_objects_are_read_from_both_mat_versions(tmp_path, kind):
    fields, expected = toolbox_fields()[kind]
    record = np.array([[tuple(fields.values())]], dtype=[(name, object) for name in fields])
    scipy.io.savemat(
        tmp_path / "old.mat", {"X": scipy.io.matlab.MatlabObject(record, kind), "note": "text"}
    )
    with h5py.File(tmp_path / "new.mat", "w", userblock_size=512) as new:
        new["plain"] = (2 * T).T
        for name, value in fields.items():
            cells = name == "u" and [
                new.create_dataset(f"#refs#/{j}", data=f.T).ref for j, f in enumerate(value)
            ]
            new[f"X/{name}"] = np.array([cells], dtype=h5py.ref_dtype) if cells else value.T
    with open(tmp_path / "new.mat", "r+b") as new:
        new.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    np.testing.assert_allclose(dense(read_tensor(tmp_path / "old.mat")), dense(expected))
    np.testing.assert_allclose(dense(read_tensor(tmp_path / "new.mat", key="X")), dense(expected))
    np.testing.assert_allclose(read_tensor(tmp_path / "new.mat", key="plain"), 2 * T)


def test_the_only_tensor_is_taken_with_its_labels(tmp_path):
    np.savez(tmp_path / "one.npz", X=T, other=np.eye(5), dose=["a", "b", "c"])
    assert read_tensor(tmp_path / "one.npz").axes[1].name == "dose"
    np.savez(tmp_path / "two.npz", X=T, Y=T)
    with pytest.raises(ValueError, match=r"--key from: X \(2, 3, 4\), Y"):
        read_tensor(tmp_path / "two.npz")


def test_a_long_table_is_a_labelled_tensor(file):
    text = "who;dose;y\n007;10;1,5\n7;2;2\n007;2;3\n"
    with pytest.raises(ValueError, match=r"3 of the 4 cells.*--absent"):
        read_tensor(file("a.csv", text))
    data = read_tensor(file("a.csv", text), absent="missing")
    who, dose = data.axes
    np.testing.assert_array_equal(data, [[3, 1.5], [2, np.nan]])
    assert (who.labels.tolist(), dose.labels.tolist()) == (["007", "7"], [2, 10])
    assert read_tensor(file("a.csv", text), absent="zero").data[1, 1] == 0
    with pytest.raises(ValueError, match="who='7', dose=2 is listed more than once"):
        read_tensor(file("a.csv", text + "7;2;9\n"))


CLEAN = "size,Answer,n\n1.5,None,3\n2.25,yes,\n-4,None,5\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("size,Answer", "SIZE,answer").replace("yes,", "yes,NA"),
    ],
)
def test_a_table_as_people_save_it_reads_like_the_clean_one(file, text):
    table = read_table(file("x.csv", text), columns=["size", "Answer", "n"])
    assert table.fillna(0).to_numpy().tolist() == [
        [1.5, "None", 3],
        [2.25, "yes", 0],
        [-4, "None", 5],
    ]


def test_spreadsheets_parquet_and_row_names(file, tmp_path):
    clean = read_table(file("x.csv", CLEAN))
    clean.to_parquet(tmp_path / "x.parquet")
    clean.to_excel(tmp_path / "x.xlsx", startrow=2, startcol=1, index=False)
    for name in ("x.parquet", "x.xlsx"):
        pd.testing.assert_frame_equal(read_table(tmp_path / name), clean, check_dtype=False)
    assert read_table(
        file("r.csv", '"","a","b"\n"p",1,2\n"q",3,4\n'), numeric=True
    ).index.tolist() == ["p", "q"]
    assert read_table(file("n.csv", "0.3,0.1\n0.2,0.9\n")).shape == (2, 2)
    assert read_table(file("c.csv", "q\nYes\nyes\n"), case="fold").q.tolist() == ["Yes", "Yes"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a;b\n1,234;2\n", "decimals or thousands"),
        ("400,405,410\n1,7,3\n", "--header or --no-header"),
        ("a,b\n1,2\n3,4\nTotal,6\n", "total"),
        ("a,b\n1,2\n1,2\n3,4,5\n", "line 4"),
        ("a,a\n1,2\n", "twice"),
        ("a,b\nx,y\na,b\nx,z\n", "header comes again"),
        ("a,b\nYes,1\nyes,2\n", "'Yes' and 'yes'"),
        ("a,b\né,1\n".encode("cp1252"), "--encoding"),
        ("a,b\n1,2\n".encode("utf-16-le"), "--encoding"),
        ("a,b\n", "no data"),
        ("a,b\nx,#REF!\ny,2\n", "spreadsheet error"),
        ("a,b\n,kg\nx,1\ny,2\n", "row of units"),
    ],
)
def test_an_ambiguous_table_names_the_cause(file, content, message):
    with pytest.raises(ValueError, match=message):
        read_table(file("x.csv", content))


def test_a_cell_that_is_no_number_is_named(file):
    with pytest.raises(ValueError, match=r"'n\.d\.', in row 2 .* column 'b'"):
        read_table(file("x.csv", "a,b\n1,2\n3,n.d.\n5,6\n"), numeric=True)


def test_documents_and_sequences(file, tmp_path):
    scipy.io.mmwrite(tmp_path / "x.mtx", scipy.sparse.coo_array([[0, 2], [1, 0]]))
    assert read_documents(tmp_path / "x.mtx")[0].toarray().tolist() == [[0, 2], [1, 0]]
    assert read_documents(file("x.txt", "the cat\n\nthe hat"), stop_words="english")[
        1
    ].tolist() == ["cat", "hat"]
    assert [*map(list, read_sequences(file("x.txt.gz", "a b\r\n\nc\n")).values())] == [
        ["a", " ", "b"],
        ["c"],
    ]
    found = read_sequences(file("x.csv", "id,s\np,a\nq,b\np,c\n"), by="ID")
    assert {name: steps.s.tolist() for name, steps in found.items()} == {
        "p": ["a", "c"],
        "q": ["b"],
    }
    with pytest.raises(ValueError, match="line 2"):
        read_sequences(file("x.fa", ">a\n12 ACGT\n"))


def test_a_result_opens_whole(tmp_path):
    tensor = polyad.datasets.make_tensor((5, 6, 7), 2, noise=0.05, missing=0.1, random_state=0)[0]
    result = polyad.decompose(tensor, "auto", random_state=0)
    polyad.save(result, tmp_path / "any name")
    loaded = polyad.load(tmp_path / "any name")
    assert_same_model(loaded.cp, result.cp, 0)
    assert str(loaded) == str(result)
    pd.testing.assert_frame_equal(loaded.rank_table, result.rank_table)


class Bomb:
    def __reduce__(self):
        return pytest.fail, ("a pickle was executed",)


def test_damaged_foreign_and_newer_files_are_refused(file, tmp_path):
    polyad.save(CP, tmp_path / "good.npz")
    header = json.dumps({"format": "polyad", "version": 99}).encode()
    np.savez(tmp_path / "newer.npz", header=np.frombuffer(header, np.uint8))
    np.savez(tmp_path / "objects.npz", header=np.array([Bomb()]))
    for path, message in (
        (file("cut.npz", (tmp_path / "good.npz").read_bytes()[:-40]), "cut short"),
        (file("pickle.npz", pickle.dumps(Bomb())), "not a saved"),
        (tmp_path / "objects.npz", "allow_pickle"),
        (tmp_path / "newer.npz", "version 99"),
    ):
        with pytest.raises(ValueError, match=message):
            polyad.load(path)
        with pytest.raises(ValueError):
            read_tensor(path)


def test_files_that_matlab_itself_wrote_keep_their_axes():
    folder = Path(scipy.io.matlab.__file__).with_name("tests") / "data"
    cube = read_tensor(folder / "test3dmatrix_7.4_GLNX86.mat")
    np.testing.assert_array_equal(cube, np.arange(1, 25).reshape((2, 3, 4), order="F"))
    row = polyad.io.read_table(folder / "testhdf5_7.4_GLNX86.mat", numeric=True)  # version 7.3
    np.testing.assert_allclose(row, [np.pi / 4 * np.arange(9)])


@pytest.mark.parametrize("odd", ["ｙｅｓ", "yes."])
def test_a_second_spelling_of_an_answer_is_not_silently_another(file, odd):
    path = file("a.csv", f"smokes,n\nyes,1\nno,2\n{odd},3\nno,4\n")
    with pytest.raises(ValueError, match="has both"):
        polyad.io.read_table(path)
    assert polyad.io.read_table(path, case="fold").smokes.tolist() == ["yes", "no", "yes", "no"]
