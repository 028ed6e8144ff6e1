"""Tables as survey tools and statistical packages write them."""

import csv
import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from polyad import PolyadWarning
from polyad.io import read_table
from polyad.io.tables.partitions import read_partitions

N = 40
ANSWERS = pd.DataFrame(np.random.default_rng(0).integers(1, 5, (N, 3)), columns=["Q1", "Q2", "Q3"])
HIDDEN = np.random.default_rng(1).random(ANSWERS.shape) < 0.2


def assert_same(table, expected):
    assert list(table.columns) == list(expected.columns)
    np.testing.assert_array_equal(table.to_numpy(float, na_value=np.nan), expected.to_numpy(float))


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_a_qualtrics_export_gives_its_answers(tmp_path, suffix):
    own = {
        "StartDate": pd.date_range("2024-03-01", periods=N, freq="47min").astype(str),
        "Status": "IP Address",
        "Progress": 100,
        "Duration (in seconds)": np.arange(N) % 7 * 13,
        "ResponseId": [f"R_{7 * n:04x}" for n in range(N)],
    }
    table = pd.concat([pd.DataFrame(own), ANSWERS.assign(Q3_4_TEXT=None)], axis=1)
    questions = ["Start Date", "Type", "Progress", "Duration", "Response ID", *["How,\nmuch?"] * 4]
    ids = [json.dumps({"ImportId": name}) for name in table]
    path = tmp_path / f"export.{suffix}"
    if suffix == "csv":
        with open(path, "w", newline="") as file:
            csv.writer(file).writerows([table.columns, questions, ids, *table.to_numpy()])
    else:  # which has no row of ids
        pd.DataFrame([questions, *table.to_numpy()], columns=table.columns).to_excel(
            path, index=False
        )
    with (
        pytest.warns(PolyadWarning, match="left out lines? 2"),
        pytest.warns(PolyadWarning, match="set aside 'StartDate', 'Status'.*--keep"),
    ):
        assert_same(read_table(path, set_aside=True), ANSWERS)


@pytest.mark.parametrize(
    ("column", "kind"),
    [
        ([f"p-{n * 37 % 101}" for n in range(N)], "ids"),
        (np.random.default_rng(0).permutation(9000)[:N] + 1000, "ids"),
        (np.arange(N) + 1, "row numbers"),
        (pd.date_range("2024-01-01", periods=N, freq="7h").strftime("%d/%m/%Y %H:%M"), "times"),
        ([f"I liked part {n} best" if n % 2 else None for n in range(N)], "free text"),
    ],
)
def test_a_column_that_holds_no_answers_is_set_aside_unless_kept(tmp_path, column, kind):
    ANSWERS.assign(other=column).to_csv(path := tmp_path / "s.csv", index=False)
    with pytest.warns(PolyadWarning, match=rf"'other' \({kind}"):
        assert_same(read_table(path, set_aside=True), ANSWERS)
    assert "other" in read_table(path, set_aside=True, keep=["OTHER"])
    assert "other" in read_table(path)


def test_measurements_that_all_differ_are_not_taken_for_ids(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"mass": rng.permutation(5000)[:N], "sorted": np.sort(rng.random(N))})
    table.to_csv(path := tmp_path / "m.csv", index=False)
    assert read_table(path, numeric=True, set_aside=True).shape == (N, 2)


def test_row_names_that_were_saved_twice_are_no_items(tmp_path):
    ANSWERS.to_csv(path := tmp_path / "s.csv")
    pd.read_csv(path).to_csv(path)
    with pytest.warns(PolyadWarning, match="row names"):
        assert_same(read_table(path), ANSWERS)


@pytest.mark.parametrize("code", [-999, -9, -1, 9, 99, ".", ".a", "-"])
def test_a_code_for_gaps_is_obeyed_or_pointed_out(tmp_path, code):
    ANSWERS.astype(object).mask(HIDDEN, code).to_csv(path := tmp_path / "s.csv", index=False)
    assert_same(read_table(path, missing=code), ANSWERS.mask(HIDDEN))
    with pytest.warns(PolyadWarning, match=f"add --missing {code}$"):
        read_table(path)


def test_a_code_of_one_column_leaves_the_others(tmp_path):
    table = ANSWERS.mask(HIDDEN, 99).assign(age=np.arange(N) + 70)
    table.to_csv(path := tmp_path / "s.csv", index=False)
    found = read_table(path, missing=["q1=99", "Q2=98,99", "Q3=99"])
    assert_same(found, ANSWERS.mask(HIDDEN).assign(age=table.age))


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_stata_and_spss_give_value_labels_and_declared_gaps(tmp_path, suffix):
    path, labels = str(tmp_path / f"s.{suffix}"), {"vote": {1: "yes", 2: "no"}}
    if suffix == "sav":
        table = pd.DataFrame({"vote": [1.0, 2, 8, 1]})
        pyreadstat.write_sav(
            table, path, variable_value_labels=labels, missing_ranges={"vote": [8]}
        )
    else:
        table = pd.DataFrame({"vote": [1, 2, "a", 1]})
        pyreadstat.write_dta(
            table, path, variable_value_labels=labels, missing_user_values={"vote": ["a"]}
        )
    vote = read_table(path).vote
    assert vote.astype(object).fillna("gap").tolist() == ["yes", "no", "gap", "yes"]
    assert vote.cat.categories.tolist() == ["yes", "no"]
    assert_same(read_table(path, numeric=True), pd.DataFrame({"vote": [1, 2, np.nan, 1]}))


def test_a_name_with_a_comma_can_be_listed_among_others(tmp_path):
    ANSWERS.assign(**{"Age, in years": 3, "Age": 4}).to_csv(path := tmp_path / "s.csv", index=False)
    assert list(read_table(path, ignore=["q1, age, in years,Q3"])) == ["Q2", "Age"]


@pytest.mark.parametrize(
    "columns",
    [
        ([1, 2, 1], [2, "other", 1]),
        ([1, 2, 1], [2, None, 1]),
        ([None, None, None], ["a", "b", "a"]),
        ([True, False, True], [True, "unsure", "unsure"]),
        (["Yes", "No", "No"], ["yes", "no", "no"]),
    ],
)
def test_partitions_have_the_cells_of_the_whole(tmp_path, columns):
    parts = [pd.DataFrame({"q": column, "r": [1, 2, 1]}, dtype=object) for column in columns]
    for number, part in enumerate(parts):
        part.to_csv(tmp_path / f"part{number}.csv", index=False)
    pd.concat(parts).to_csv(tmp_path / "whole.csv", index=False)
    streamed = read_partitions(str(tmp_path / "part*.csv"), numeric=False, case="fold")
    cells = [cell for part in streamed.partitions for cell in part.compute().q.dropna()]
    assert cells == read_table(tmp_path / "whole.csv", case="fold").q.dropna().tolist()


def test_nullable_columns_stream_as_numbers(tmp_path):
    table = ANSWERS.mask(HIDDEN).astype({"Q1": "Int64", "Q2": "Float32", "Q3": "int8[pyarrow]"})
    table.to_parquet(tmp_path / "part0.parquet")
    streamed = read_partitions(str(tmp_path), numeric=True).compute()
    assert_same(streamed, ANSWERS.mask(HIDDEN))
    assert all(isinstance(dtype, np.dtype) for dtype in streamed.dtypes)


def test_a_column_and_a_sheet_of_remarks_are_passed_over(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "s.xlsx") as book:
        pd.DataFrame({"Collected in May": ["by post"]}).to_excel(book, sheet_name="Read me")
        ANSWERS.assign(Comments="fine").to_excel(book, sheet_name="wave 1", index=False)
    with pytest.warns(match="'Comments'"), pytest.warns(match="sheet 'Read me'"):
        assert_same(read_table(path, numeric=True, set_aside=True), ANSWERS)


def test_numbers_as_they_are_typed(tmp_path):
    (path := tmp_path / "s.csv").write_text("a,b\n−1.5,2\n３．５,4\n", encoding="utf-8")
    assert read_table(path, numeric=True).a.tolist() == [-1.5, 3.5]
    path.write_text("a;b\n1,5;2\n;3\nlow;4\n2,5;1\n")
    with pytest.raises(ValueError, match="'low', in row 3"):
        read_table(path, numeric=True)


def test_a_code_just_beyond_the_values_is_pointed_out_but_the_top_of_a_scale_is_not(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"age": rng.integers(18, 85, 900), "percentile": rng.integers(0, 100, 900)}
    )
    table.assign(age=table.age.mask(table.index < 9, 99)).to_csv(path := tmp_path / "s.csv")
    with pytest.warns(PolyadWarning, match="'99' in 'age' may"):
        read_table(path)


def test_falling_wavenumbers_are_not_taken_for_a_spectrum(tmp_path):
    spectra = pd.DataFrame(np.random.default_rng(0).random((5, 30)), columns=range(4000, 3940, -2))
    spectra.to_csv(path := tmp_path / "ir.csv", index=False)
    with pytest.raises(ValueError, match=r"falling numbers.*--header"):
        read_table(path)
    assert read_table(path, header=True).shape == spectra.shape


def write_rows(path, *rows):
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows(rows)


def test_surveymonkeys_parts_are_joined_to_their_questions(tmp_path):
    own = ["Respondent ID", "Collector ID", "IP Address", "First Name"]
    rows = [[11400 + 7 * n, 43, f"10.0.{n}.3", "", *ANSWERS.iloc[n]] for n in range(N)]
    parts = [*[""] * 4, "Figs", "Pears", "Response"]
    write_rows(path := tmp_path / "s.csv", [*own, "Like?", "", "Age"], parts, *rows)
    with pytest.warns(PolyadWarning, match="'Collector ID'"):
        table = read_table(path, set_aside=True)
    assert_same(table, ANSWERS.set_axis(["Like?: Figs", "Like?: Pears", "Age"], axis=1))


def test_an_older_qualtrics_export_names_its_own_columns_in_the_second_row(tmp_path):
    rows = [[f"R_{n}", *ANSWERS.iloc[n]] for n in range(N)]
    write_rows(path := tmp_path / "s.csv", ["V1", *ANSWERS], ["ResponseID", *"abc"], *rows)
    assert_same(read_table(path, index="ResponseID"), ANSWERS)


def test_a_row_of_questions_above_answers_in_words_is_pointed_out(tmp_path):
    words = np.where(ANSWERS > 2, "agree", "disagree")
    write_rows(path := tmp_path / "s.csv", ANSWERS, ["Why?", "How?", "When?"], *words)
    with pytest.warns(PolyadWarning, match=r"'Why.*second header"):
        read_table(path)


@pytest.mark.parametrize("numeric", [False, True])
@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("participant", np.random.default_rng(0).permutation(N) // 2),
        ("visit date", np.random.default_rng(0).integers(45_000, 45_009, N)),
        ("sent", 1_700_000_000 + np.arange(N) ** 2),
        ("t", np.round(np.arange(N) / 360, 3)),
        ("from", [f"10.0.{n}.3" for n in range(N)]),
        ("day", [f"{1 + n % 5} March 2024" for n in range(N)]),
        ("unused", None),
    ],
)
def test_ids_and_times_in_other_spellings_are_set_aside(tmp_path, name, column, numeric):
    ANSWERS.assign(**{name: column}).to_csv(path := tmp_path / "s.csv", index=False)
    with pytest.warns(PolyadWarning, match=f"set aside '{name}'"):
        assert_same(read_table(path, numeric=numeric, set_aside=True), ANSWERS)


def test_a_column_that_is_empty_in_the_first_partition_is_kept(tmp_path):
    ANSWERS.assign(Q3=None).to_csv(tmp_path / "part0.csv", index=False)
    ANSWERS.to_csv(tmp_path / "part1.csv", index=False)
    assert read_partitions(str(tmp_path), False, set_aside=True).compute().Q3.count() == N


def test_rows_longer_than_the_csv_modules_longest_cell(tmp_path):
    signal = np.random.default_rng(0).normal(size=(2, 1500))
    np.savetxt(path := tmp_path / "s.csv", signal, "%.90f", ",")
    np.testing.assert_allclose(read_table(path, transpose=True), signal.T, atol=1e-12)


def test_decimal_commas_that_were_pasted_into_a_sheet(tmp_path):
    pd.DataFrame({"a": ["1,5", 2, "-0,25"], "b": 1}).to_excel(tmp_path / "s.xlsx", index=False)
    assert read_table(tmp_path / "s.xlsx", numeric=True).a.tolist() == [1.5, 2, -0.25]
