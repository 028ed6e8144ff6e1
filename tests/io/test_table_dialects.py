"""No row, column or value of a table changes by a guess, however its file was written."""

import csv
import io
import warnings

import numpy as np
import pandas as pd
import pytest

from polyad import PolyadWarning
from polyad.io import read_sequences, read_table, read_tensor
from polyad.io.tables.partitions import read_partitions


@pytest.fixture
def file(tmp_path):
    def write(text, name="t.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8", newline="")
        return tmp_path / name

    return write


def cells(table):
    return table.astype(object).where(table.notna(), None).to_numpy().tolist()


COLUMNS = {
    "weight": lambda rng, n: rng.normal(0, 50, n).round(rng.integers(1, 5)).tolist(),
    "ratio": lambda rng, n: rng.uniform(1, 9, n).round(3).tolist(),
    "price": lambda rng, n: rng.uniform(0, 9000, n).round(2).tolist(),
    "people": lambda rng, n: rng.integers(0, 30_000, n).tolist(),
    "score": lambda rng, n: rng.integers(1, 6, n).tolist(),
    "smokes": lambda rng, n: rng.choice(["yes", "no", "None"], n, p=[0.5, 0.45, 0.05]).tolist(),
    "drink": lambda rng, n: rng.choice(["tea, hot", 'a "pint"', "café; au lait"], n).tolist(),
    "continent": lambda rng, n: rng.choice(["AF", "EU", "NA", "OC"], n).tolist(),
    "ward": lambda rng, n: ["007", *rng.choice(["007", "7", "12"], n - 1).tolist()],
    "who": lambda rng, n: [f"P{j}" for j in rng.permutation(900)[:n]],
}


def random_table(rng):
    """Return names and rows. None is a gap, but no row or column has only gaps."""
    names = rng.choice(list(COLUMNS), rng.integers(2, 7), replace=False).tolist()
    count, share = rng.integers(12, 40), rng.choice([0, 0.1, 0.3])
    rows = [list(row) for row in zip(*(COLUMNS[name](rng, count) for name in names), strict=True)]
    for row in rows:
        for j in rng.permutation(len(row))[1:]:
            row[j] = None if rng.random() < share and row[j] != "007" else row[j]
    return names, rows


def random_file(rng, names, rows):
    """Return the text, the options that would settle every doubt, and whether it has a title."""
    separator, decimal = rng.choice([",.", ";.", ";,", "\t.", "\t,", "|.", ",,"])
    header = bool(rng.random() < 0.7)
    # Without a semicolon or another number to say otherwise, 1.200 is what it is in Python.
    grouping = rng.choice(["", ","]) if separator == ";" or "price" in names else ""
    gap = "" if "continent" in names else rng.choice(["", "NA"])

    def spelled(cell):
        if cell is None or isinstance(cell, str):
            return cell or gap
        return format(cell, grouping).translate(str.maketrans(".,", ",.") if decimal == "," else {})

    lines = [names] * header + [[*map(spelled, row)] for row in rows]
    if header and rng.random() < 0.1:
        lines[0] = [f"# {names[0]}", *names[1:]]
    if rng.random() < 0.2:
        lines.insert(rng.integers(1, len(lines)), [])
    if has_title := rng.random() < 0.3:
        lines = [["Spring survey", *[""] * rng.choice([0, len(names) - 1])], [], *lines]
    text = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]).item()
    ending = rng.choice(["\n", "\r\n"])
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=ending).writerows(lines)
    options = {"header": header, "decimal": decimal, "separator": separator}
    options["missing"] = ["", gap] if "continent" in names else []
    return rng.choice(["", "\ufeff"]) + text.getvalue(), options, has_title


def test_a_random_table_is_read_back_equal_or_refused_with_the_option_that_settles_it(file):
    trials, refused = 200, 0
    for seed in range(trials):
        rng = np.random.default_rng(seed)
        names, rows = random_table(rng)
        text, options, has_title = random_file(rng, names, rows)
        with warnings.catch_warnings(record=True, action="always") as said:
            try:
                table = read_table(file(text))
            except ValueError as error:
                assert any(f"--{option}" in str(error) for option in options), (seed, error)
                refused += "continent" not in names
                table = read_table(file(text), **options)
        assert cells(table) == rows, (seed, text)
        found = [str(name).removeprefix("# ") for name in table.columns]
        assert found == (names if options["header"] else [*map(str, range(len(names)))]), seed
        assert any("left out line 1" in str(one.message) for one in said) == has_title, seed
    assert refused < 0.2 * trials


RECORDS = "tea,rye,3,1.5\nmilk,oat,1,2.5\ntea,oat,2,0.5\nmilk,rye,3,4.5\n" * 3
NAMES = "drink,bread,cups,hours\n"


@pytest.mark.parametrize(
    ("above", "lines"),
    [
        ("Breakfast\n", "line 1,"),
        ("Breakfast, in May, by post\n", "line 1,"),
        ("Breakfast,,,\n,,,\n", "line 1,"),
        ("Exported:,2024-05-01,,\nRows:,12,,\n\n", "lines 1, 2,"),
        ("# one, two, three, four\n# five\n", "lines 1, 2,"),
        ("Food,,Amounts,\n", "line 1,"),
    ],
)
def test_the_lines_above_a_header_are_named(file, above, lines):
    with pytest.warns(PolyadWarning, match=f"left out {lines}"):
        table = read_table(file(above + NAMES + RECORDS))
    pd.testing.assert_frame_equal(table, read_table(file(NAMES + RECORDS)))


@pytest.mark.parametrize("first", ["tea,,,\n,,2,\n", ",,,0.25\n", "NA,NA,NA,NA\n", "tea\n"])
@pytest.mark.parametrize("header", [None, False])
def test_first_records_with_gaps_are_kept(file, first, header):
    assert len(read_table(file(first + RECORDS), header=header)) == 12 + first.count("\n")


@pytest.mark.parametrize(
    "text",
    [
        "cocoa,oat,2,1.5\n" + RECORDS,
        "cocoa,,,\n" + RECORDS,
        "ann,4\nbob,7\ncy,2\n",
        "A,B,C\nA,C,C\nB,B,A\n",
        "name,other\nann,other\nbob,none\n",
        "5,10,50\n0.1,0.7,0.2\n0.4,0.3,0.9\n",
        "400.5,410.5,420.5\n" + "0.1,0.7,0.2\n0.4,0.3,0.9\n" * 2,
        "2000,2005,2020\n" + "12,480,7\n300,41,95\n" * 2,
        "630,450\n" + "0.1,0.7\n0.4,0.3\n" * 2,
        "S9,T9\nS10,T10\nS11,T11\n",
        "V1,V2\n" + "V5,V7\nV7,V6\n" * 3,
    ],
)
def test_a_first_row_that_may_be_a_record_is_not_taken_for_names(file, text):
    with pytest.raises(ValueError, match="--header or --no-header"):
        read_table(file(text))
    assert len(read_table(file(text), header=False)) == text.count("\n")


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("# of rooms,rent\n2,700\n3,950\n", ["# of rooms", "rent"]),
        ("#,rent\n1,700\n2,950\n", ["#", "rent"]),
        ("# x y\n2 700\n3 950\n", ["x", "y"]),
        (",0,1\n0,0.5,0.7\n1,0.1,0.2\n", ["0", "1"]),
        ('"x" "y"\n"1" 2 700\n"2" 3 950\n', ["x", "y"]),
        ("bus,car\nbus,\n,car\n", ["bus", "car"]),
        ("x,y,note\n1,2\n3,4\n", ["x", "y", "note"]),
        ("no,yes,no\nno,yes,no\n", [0, 1, 2]),
        ("P17,0.5\nP4,0.25\n", [0, 1]),
    ],
)
def test_a_header_is_told_from_a_record(file, text, names):
    table = read_table(file(text, "t.txt"))
    assert (list(table), len(table)) == (names, 2)


def test_details_above_a_narrow_table_and_comments_within_one(file):
    for text in ("Site:,lake\nDate:,2024-05-01\nx,y\n1,2\n3,5\n", "Lake\n\nx\n1\n3\n"):
        with pytest.warns(PolyadWarning, match="left out"):
            assert read_table(file(text)).x.tolist() == [1, 3]
    with pytest.raises(ValueError, match="'# wave 2' stands among"):
        read_table(file(f"{NAMES}{RECORDS}# wave 2\n{RECORDS}"))


def test_commas_that_are_no_decimal_marks_or_no_separators(file):
    assert read_table(file('owns,x\n"1,3",0.5\n2,0.25\n')).owns.tolist() == ["1,3", "2"]
    with pytest.raises(ValueError, match=r"'x'.*--header"):
        read_table(file("x,y\n1,5,2,5\n3,5,4,5\n"))


def test_a_short_row_between_spaces_is_refused_since_its_cells_would_shift(file):
    with pytest.raises(ValueError, match="'4 6' lacks a cell"):
        read_table(file("a b c\n1 2 3\n4   6\n7 8 9\n", "t.txt"))


def test_a_row_of_gaps_is_a_step_and_an_empty_row_is_named(file):
    steps = read_sequences(file("x,y\n0.5,1\nNA,NA\n2.5,3\n"), numeric=True)[0]
    assert cells(steps) == [[0.5, 1], [None, None], [2.5, 3]]
    with pytest.warns(PolyadWarning, match="empty: 2, 4"):
        assert len(read_table(file("x,y\n0.5,1\n,\n2.5,3\n,\n"))) == 2


@pytest.mark.parametrize("numeric", [False, True])
def test_an_empty_row_between_steps_does_not_join_them(file, numeric):
    path = file("a,b\n1.5,2.5\n,\n,\n3.5,4.1\n")
    with pytest.warns(PolyadWarning, match="steps without values: 2, 3"):
        assert read_sequences(path, numeric=numeric)[0].a.isna().tolist() == [0, 1, 1, 0]
    with pytest.warns(PolyadWarning, match="empty: 2"):
        assert len(read_sequences(file("a,b\n1,2\n,\n3,5\n"), by="a", numeric=numeric)) == 2


def test_measurements_may_spell_a_number_in_two_ways(file):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 2)).round(1), columns=[*"xy"])
    pd.testing.assert_frame_equal(read_table(file(table.to_csv(index=False))), table)
    doses = read_table(file("x\n" + "0\n0.0\n-0.0\n0.5\n1\n1.0\n" * 3))
    assert doses.x.tolist() == [0, 0, 0, 0.5, 1, 1] * 3
    assert read_table(file("x\n" + "9.5\n9.50\n-0.5\n" * 3)).x.tolist() == [9.5, 9.5, -0.5] * 3
    with pytest.warns(PolyadWarning, match="'x'; if they are codes, use --case keep"):
        assert read_table(file("x\n9.5\n9.50\n7.25\n")).x.tolist() == [9.5, 9.5, 7.25]


@pytest.mark.parametrize("names", ["A1,A2,A3", "A1,A2,class"])
@pytest.mark.parametrize("copies", [2, 10])
def test_numbered_names_above_numbered_answers(file, names, copies):
    table = read_table(file(f"{names}\n" + "A11,A21,A32\nA12,A22,A31\n" * copies))
    assert (list(table), len(table)) == (names.split(","), 2 * copies)


@pytest.mark.parametrize("header", [None, False])
@pytest.mark.parametrize(
    ("comment", "records"),
    [
        ("# Smith, Jones, 2019", "1.5,0.5,3\n2.5,7,1\n"),
        ("# 1.5,2.5,3.5", "1.5,0.5,3\n2.5,7,1\n"),
        ("# 1.5,2.5,3.5\n# 4.5,2.5,1", "1.5,0.5,3\n2.5,7,1\n"),
        ("# 1.5 2.5 3.5", "1.5 0.5 3\n2.5 7 1\n"),
        ("# tea,rye", "tea,rye\nmilk,oat\ntea,oat\nmilk,rye\n"),
    ],
)
def test_a_comment_that_holds_data_is_no_header(file, comment, records, header):
    with pytest.warns(PolyadWarning, match="left out lines? 1"):
        table = read_table(file(f"{comment}\n{records}", "t.txt"), header=header)
    pd.testing.assert_frame_equal(table, read_table(file(records, "t.txt")))


def test_a_bare_na_among_quoted_words_is_a_gap(file):
    text = '"","state","n"\n"1","CA",1\n"2",NA,5\n"3","NY",2\n'
    assert cells(read_table(file(text))) == [["CA", 1], [None, 5], ["NY", 2]]
    with pytest.raises(ValueError, match="--missing NA"):
        read_table(file(text + '"4","NA",2\n'))


def test_the_last_respondent_may_have_answered_nothing(file):
    assert len(read_table(file("who,q\nP1,yes\nP2,no\nP3,\n"))) == 3


@pytest.mark.parametrize("numeric", [False, True])
def test_thousands_are_read_only_where_they_are_certain(file, numeric):
    path = file("flats;share\n2.400;0,25\n310;0,5\n")
    with pytest.raises(ValueError, match=r"'2\.400'.*--decimal"):
        read_table(path, numeric=numeric)
    assert cells(read_table(path, numeric=numeric, decimal=",")) == [[2400, 0.25], [310, 0.5]]
    assert cells(read_table(path, numeric=numeric, columns="share")) == [[0.25], [0.5]]
    assert cells(read_table(file("x;y\n2.400,5;1\n3.100;2\n"), numeric=numeric))[1] == [3100, 2]
    with pytest.raises(ValueError, match=r"'0\.5' is no number with --decimal ,"):
        read_table(file("x;y\n0.5;1\n3.100;2\n"), numeric=numeric, decimal=",")


def test_thousands_in_long_tables_matrix_files_and_sheets(file, tmp_path):
    long = file("i;j;y\na;x;2.400\na;y;0,5\nb;x;1\nb;y;2\n")
    matrix = file("nm;250;260\n300;2.400;0,5\n310;1;2\n", "scans/a.csv")
    pd.DataFrame({"x": ["2.400", 1.125], "y": ["0,5", 2]}).to_excel(
        tmp_path / "s.xlsx", index=False
    )
    assert read_tensor(long).data.tolist() == [[2400, 0.5], [1, 2]]
    assert read_tensor(matrix.parent).data.tolist() == [[[2400, 0.5], [1, 2]]]
    assert cells(read_table(tmp_path / "s.xlsx", decimal=",")) == [[2400, 0.5], [1.125, 2]]


def test_one_column_of_decimal_commas_is_not_cut_in_two(file):
    with pytest.raises(ValueError, match="--decimal , or --separator"):
        read_table(path := file("depth\n1,5\n2,25\n"))
    assert cells(read_table(path, decimal=",")) == [[1.5], [2.25]]


def test_na_is_a_gap_unless_it_stands_among_abbreviations(file):
    assert read_table(file("q,n\nyes,1\nNA,NA\nno,2\n")).count().tolist() == [2, 2]
    path = file("market,n\nEMEA,1\nNA,NA\nAPAC,2\n")
    with pytest.raises(ValueError, match=r"--missing NA .* --missing 'market='"):
        read_table(path)
    assert read_table(path, missing="NA").count().tolist() == [2, 2]
    assert read_table(path, missing="market=").count().tolist() == [3, 2]
    log = file("market,day\nEMEA,1\nNA,2\n")
    assert read_tensor(log, count=True, missing="").axes[0].labels.tolist() == ["EMEA", "NA"]


def test_codes_that_are_one_number_stay_apart(file):
    long = ["12345678901234567", "12345678901234568"]
    table = read_table(file(f"zip,card,n\n0150,{long[0]},1\n150,{long[1]},1.0\n"))
    assert cells(table) == [["0150", long[0], 1], ["150", long[1], 1]]
    path = file("section,x\n" + "3.1,5\n3.10,6\n" * 2)
    for read in (read_table, lambda path: read_tensor(path, count=True)):
        with pytest.raises(ValueError, match=r"both '3\.1' and '3\.10'; use --case"):
            read(path)
    assert read_table(path, case="keep").section.tolist() == ["3.1", "3.10"] * 2
    assert read_table(path, case="fold").section.tolist() == [3.1] * 4
    assert list(read_sequences(path, by="section", numeric=True)) == ["3.1", "3.10"]
    file("section,x\n3.1,5\n", "parts/1.csv")
    with pytest.raises(ValueError, match="--case"):
        read_partitions(str(file("section,x\n3.10,5\n", "parts/2.csv").parent), numeric=False)


def test_a_long_column_of_measurements_may_have_a_word_far_down(file):
    values = np.random.default_rng(0).normal(size=1500).round(6).tolist()
    path = file("x;n\n" + "".join(f"{x};1\n" for x in [*values, "lost"]).replace(".", ","))
    assert read_table(path, missing="lost").x.dropna().tolist() == values


@pytest.mark.parametrize(
    ("name", "column", "is_certain"),
    [
        ("dilution", 25 * np.arange(1, 21), False),
        ("pH", 4 + 0.25 * np.arange(20), False),
        ("year", 1990 + np.arange(20), True),
        ("time (s)", 0.02 * np.arange(20), True),
    ],
)
def test_even_steps_are_set_aside_only_if_they_are_named_as_times(file, name, column, is_certain):
    path = file(pd.DataFrame({name: column, "y": np.cos(column)}).to_csv(index=False))
    with pytest.warns(match="--keep") if is_certain else pytest.raises(ValueError, match="--keep"):
        assert list(read_table(path, numeric=True, set_aside=True)) == ["y"]
    assert name in read_table(path, numeric=True, set_aside=True, keep=[name])


@pytest.mark.parametrize(
    ("names", "message", "odd"),
    [
        ("drink,Other,cups,Other", "twice", "Other (1),Other (2)"),
        ("drink,,cups,x", "no name", "column 2"),
    ],
)
def test_a_repeated_or_lacking_name_stops_only_a_table_that_uses_it(file, names, message, odd):
    path = file(f"{names}\n{RECORDS}")
    with pytest.raises(ValueError, match=f"{message}.*--ignore or in --keep"):
        read_table(path)
    assert read_table(path, columns="drink,cups").shape == (12, 2)
    assert read_table(path, keep=odd).shape == (12, 4)


def test_questions_above_their_parts_are_known_by_the_word_response(file):
    text = "Person,Pets?,,Age?\n,Cat,Dog,Response\n71,Cat,,young\n75,,Dog,old\n72,Cat,Dog,old\n"
    assert list(read_table(file(text))) == ["Person", "Pets?: Cat", "Pets?: Dog", "Age?"]
