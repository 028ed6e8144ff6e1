"""Tensors as instruments, logs and archives write them."""

from contextlib import nullcontext

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray

from polyad import PolyadWarning
from polyad.io import read_table, read_tensor

T = np.random.default_rng(0).random((3, 7, 4)).round(4)
EMISSION, EXCITATION = np.arange(300, 335, 5), np.array([250, 255, 260, 265])
NAMES = ["lake2", "lake10", "river1"]


def lines(rows, separator):
    return "".join(separator.join(map(str, row)) + "\r\n" for row in rows)


def body(matrix):
    return [[wavelength, *row] for wavelength, row in zip(EMISSION, matrix, strict=True)]


def plain(matrix, corner=("",)):
    return lines([[*corner, *EXCITATION], *body(matrix)], ",")


def cary_eclipse(matrix):
    names = [cell for n in EXCITATION for cell in (f"s 3_EX_{n}.00", "")]
    units = ["Wavelength (nm)", "Intensity (a.u.)"] * len(EXCITATION)
    pairs = [[cell for value in row[1:] for cell in (row[0], value)] for row in body(matrix)]
    notes = 's 3_EX_250.00,\r\nTime: 1/2/2024 3:04 PM\r\nSlit (nm)  5\r\n20 °C, 2" cell'
    return lines([[*row, ""] for row in (names, units, *pairs)], ",") + "\r\n" + notes


def aqualog(matrix):
    falling = [[row[0], *row[:0:-1]] for row in body(matrix)]
    units = [["nm", *["µV"] * 4], ["", *["Normalized by"] * 4]]
    return lines([["Wavelength", *EXCITATION[::-1]], *units, *falling], "\t")


def hitachi(matrix):
    preamble = [
        ["Sample:", "site 12, 10 m deep, 1 of 3"],
        ["EX Start WL:", "250.0 nm"],
        ["Peaks"],
        [1, 255, 310, 0.9],
        [],
    ]
    return lines([*preamble, ["Data Points"], ["", *EXCITATION], *body(matrix)], "\t")


LAYOUTS = {
    "plain": plain,
    "no corner": lambda matrix: plain(matrix, ()),
    "a zero in the corner": lambda matrix: plain(matrix, (0,)),
    "decimal commas": lambda matrix: plain(matrix).replace(",", ";").replace(".", ","),
    "falling rows": lambda matrix: lines([["nm", *EXCITATION], *body(matrix)[::-1]], " "),
    "a line for each cell": lambda matrix: lines(
        [
            ["em", "ex", "I"],
            *([EMISSION[i], EXCITATION[j], v] for (j, i), v in np.ndenumerate(matrix.T)),
        ],
        ",",
    ),
    "units": lambda matrix: lines(
        [["", *EXCITATION], *([f"{row[0]} nm", *row[1:]] for row in body(matrix))], ","
    ),
    "cary eclipse": cary_eclipse,
    "aqualog": aqualog,
    "hitachi": hitachi,
}


def write_samples(folder, layout=plain):
    for name, matrix in zip(NAMES, T, strict=True):
        (folder / f"{name}.txt").write_bytes(layout(matrix).encode("cp1252"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_matrix_file_for_each_sample_is_one_tensor(tmp_path, layout):
    write_samples(tmp_path, LAYOUTS[layout])
    for name in (tmp_path, tmp_path / "*.txt"):
        has_notes = layout in ("cary eclipse", "aqualog", "hitachi")
        with pytest.warns(PolyadWarning, match="left out lines") if has_notes else nullcontext():
            tensor = read_tensor(name)
        np.testing.assert_array_equal(tensor, T)
        assert [list(axis.labels) for axis in tensor.axes] == [NAMES, [*EMISSION], [*EXCITATION]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("255", "257", "another grid than lake10.txt: it has the column 257 in place of 255"),
        ("255", "", "no row above the numbers labels their 4 columns"),
        ("\n310", "\nOops\n310", r"line 4 \('Oops'\) interrupts the matrix"),
        (str(T[0, 2, 1]), "OVER", "line 4, 'OVER' is not a number.*--missing"),
    ],
)
def test_a_matrix_file_that_is_at_fault_is_named(tmp_path, old, new, message):
    write_samples(tmp_path)
    (tmp_path / "lake2.txt").write_text(plain(T[0]).replace(old, new, 1), newline="")
    with pytest.raises(ValueError, match=f"lake2.txt.*{message}"):
        read_tensor(tmp_path)


def test_a_blank_label_is_not_replaced_by_the_corner(tmp_path):
    (tmp_path / "lake.csv").write_text(plain(T[0], ["nm"]).replace("250", "", 1), newline="")
    with pytest.raises(ValueError, match="no row above the numbers labels their 4 columns"):
        read_tensor(tmp_path)


def test_a_wavelength_that_is_no_number_is_pointed_out(tmp_path):
    (tmp_path / "lake.csv").write_text(plain(T[0]).replace("255", "2S5", 1), newline="")
    with pytest.warns(PolyadWarning, match="'2S5' is no number"):
        read_tensor(tmp_path)


def test_an_event_log_is_counted_or_summed(tmp_path):
    rng = np.random.default_rng(0)
    places, sizes = rng.integers(0, 3, (3, 60)), rng.integers(1, 5, 60)
    log = pd.DataFrame({"user": places[0], "hour": places[1], "page": places[2]})
    log.assign(at=pd.date_range("2024", periods=60, freq="s")).to_csv(
        tmp_path / "a.csv", index=False
    )
    log.assign(n=sizes).to_csv(tmp_path / "b.csv", index=False)
    counts, sums = np.zeros((2, 3, 3, 3))
    np.add.at(counts, tuple(places), 1)
    np.add.at(sums, tuple(places), sizes)
    with pytest.warns(PolyadWarning, match="set aside 'at'"):
        np.testing.assert_array_equal(read_tensor(tmp_path / "a.csv", count=True), counts)
    np.testing.assert_array_equal(read_tensor(tmp_path / "b.csv", sum=True), sums)
    with pytest.warns(PolyadWarning, match="use --sum"):
        read_tensor(tmp_path / "b.csv", count=True)
    for name in ("a.csv", "b.csv"):
        with pytest.raises(ValueError, match="--count"):
            read_tensor(tmp_path / name)


@pytest.mark.parametrize("engine", ["scipy", "netcdf4"])
def test_netcdf_gives_dimensions_coordinates_and_gaps(tmp_path, engine):
    values = np.where(T < 0.1, np.nan, T)
    variables = {"x": (["site", "nm", "month"], values), "depth": (["site", "month"], T[:, 0])}
    xarray.Dataset(variables, {"site": NAMES, "nm": EMISSION}).to_netcdf(
        path := tmp_path / "t.nc", engine=engine, encoding={"x": {"_FillValue": -9999.0}}
    )
    tensor = read_tensor(path)
    np.testing.assert_array_equal(tensor, values)
    assert [axis.name for axis in tensor.axes] == ["site", "nm", "month"]
    assert [list(axis.labels) for axis in tensor.axes[:2]] == [NAMES, [*EMISSION]]


def test_a_code_in_an_array_is_obeyed_or_pointed_out(tmp_path):
    np.save(path := tmp_path / "t.npy", np.where(T < 0.1, -999.9, T).astype(np.float32))
    np.testing.assert_array_equal(np.isnan(read_tensor(path, missing=-999.9)), T < 0.1)
    with pytest.warns(PolyadWarning, match="--missing -999.9"):
        read_tensor(path)


def cells(*rows):
    array = np.empty((len(rows), len(rows[0])), object)
    for place in np.ndindex(array.shape):
        array[place] = rows[place[0]][place[1]]
    return array


def matlab_object(kind, **fields):
    record = np.empty((1, 1), [(name, object) for name in fields])
    record[0, 0] = tuple(fields.values())
    return scipy.io.matlab.MatlabObject(record, kind)


def test_matlab_clutter_is_passed_over_and_an_unfolded_matrix_is_folded(tmp_path):
    clutter = {"options": {}, "none": np.zeros((0, 0), [("a", "O")]), "c": cells([1, "a"])}
    clutter["f"] = matlab_object("inline", expr="x")
    unfolded = np.hstack([T[:, :, k] for k in range(4)])
    scipy.io.savemat(path := tmp_path / "t.mat", {"X": unfolded, "DimX": [3.0, 7, 4], **clutter})
    np.testing.assert_array_equal(read_tensor(path), T)
    scipy.io.savemat(path, {"X": unfolded, "DimX": [3, 7, 5]})
    with pytest.raises(ValueError, match="no unfolding"):
        read_tensor(path)


def test_a_dataset_object_gives_its_labels_and_only_what_it_includes(tmp_path):
    dataset = matlab_object(
        "dataset",
        data=T,
        label=cells([np.array(NAMES), "site"], ["", ""], ["", ""]),
        axisscale=cells([[], ""], [EMISSION, "emission"], [[], ""]),
        include=cells([[1.0, 3]], [np.arange(2.0, 8)], [np.arange(1.0, 5)]),
    )
    scipy.io.savemat(path := tmp_path / "t.mat", {"X": dataset})
    tensor = read_tensor(path)
    np.testing.assert_array_equal(tensor, T[[0, 2], 1:])
    assert [axis.name for axis in tensor.axes] == ["site", "emission", "mode 2"]
    assert [list(axis.labels) for axis in tensor.axes[:2]] == [NAMES[::2], [*EMISSION[1:]]]


TABLE = pd.DataFrame(T[0], columns=[*"abcd"])
WRITERS = {
    "t.npy": lambda path: np.save(path, T),
    "t.npz": lambda path: np.savez_compressed(path, X=T),
    "t.mat": lambda path: scipy.io.savemat(path, {"X": T}, do_compression=True),
    "t.nc": lambda path: xarray.DataArray(T).to_netcdf(path, engine="scipy"),
    "t.nc4": lambda path: xarray.DataArray(T).to_netcdf(path, engine="netcdf4"),
    "s.parquet": TABLE.to_parquet,
    "s.xlsx": TABLE.to_excel,
    "s.dta": TABLE.to_stata,
    "s.csv.gz": TABLE.to_csv,
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_was_cut_short_is_refused_by_name(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    content = path.read_bytes()
    for share in (0, 0.02, 0.5, 0.9):
        path.write_bytes(content[: int(share * len(content))])
        with pytest.raises(ValueError, match=name):
            (read_tensor if name.startswith("t") else read_table)(path)


def test_a_logs_dates_and_numbered_names_are_sorted(tmp_path):
    rows = "u10,2024-02-01,Tue\nu9,2024-01-31,Mon\nu10,2024-02-01,Tue\n"
    (path := tmp_path / "log.csv").write_text(f"user,day,weekday\n{rows}")
    counts = read_tensor(path, count=True)
    assert [axis.labels[0] for axis in counts.axes] == ["u9", "2024-01-31", "Mon"]
    assert (counts.data[0, 0, 0], counts.data[1, 1, 1]) == (1, 2)


@pytest.mark.parametrize("spelling", ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%a", "%B"])
def test_the_days_of_a_log_are_sorted_in_any_spelling(tmp_path, spelling):
    days = pd.to_datetime(["2024-01-15", "2024-02-01", "2024-04-05"]).strftime(spelling)
    pd.DataFrame({"who": [*"abab"], "day": days[[2, 0, 1, 2]]}).to_csv(
        tmp_path / "l.csv", index=False
    )
    counts = read_tensor(tmp_path / "l.csv", count=True)
    assert counts.axes[1].labels.tolist() == days.tolist()
    assert counts.data.tolist() == [[0, 1, 1], [1, 0, 1]]


def test_days_that_may_be_months_are_not_sorted_in_silence(tmp_path):
    (tmp_path / "l.csv").write_text("who,day\na,01/02/2024\nb,02/01/2024\n")
    with pytest.warns(PolyadWarning, match="day or the month first"):
        read_tensor(tmp_path / "l.csv", count=True)


def test_a_column_named_value_need_not_be_the_last(tmp_path):
    (tmp_path / "l.csv").write_text("value,i,j\n1,a,x\n2,a,y\n3,b,x\n4,b,y\n")
    assert read_tensor(tmp_path / "l.csv").data.tolist() == [[1, 2], [3, 4]]


def test_a_folder_of_arrays_with_a_note_beside_them(tmp_path):
    for name, matrix in zip(NAMES, T, strict=True):
        np.save(tmp_path / name, matrix)
    (tmp_path / "README.txt").write_text("Measured in May")
    with pytest.warns(PolyadWarning, match="README"):
        np.testing.assert_array_equal(read_tensor(tmp_path).data, T)


def test_a_log_in_several_files_whose_rows_may_lack_a_label(tmp_path):
    (tmp_path / "mon.csv").write_text("who,page\na,x\nb,y\n,x\n")
    (tmp_path / "tue.csv").write_text("page,who\nx,a\nx,b\n")
    with pytest.warns(PolyadWarning, match=r"1 of the 5 rows are left out.*'who'"):
        assert read_tensor(tmp_path, count=True).data.tolist() == [[2, 0], [1, 1]]
    (tmp_path / "wed.csv").write_text("who,site\na,x\n")
    with pytest.raises(ValueError, match=r"wed.csv: it has the columns"):
        read_tensor(tmp_path / "*.csv", count=True)


def test_a_variable_in_a_group_of_netcdf_or_of_plain_hdf5(tmp_path):
    xarray.DataArray(T, dims=[*"abc"], name="x").to_netcdf(tmp_path / "t.nc", group="run")
    with h5py.File(tmp_path / "t.h5", "w") as file:
        file["run/x"], file["other"] = T, T + 1
    for name, first in (("t.nc", "a"), ("t.h5", "mode 0")):
        tensor = read_tensor(tmp_path / name, key="/run/x")
        assert tensor.axes[0].name == first and np.array_equal(tensor.data, T)
